"""Which processor the kernels are compiled for. Numba's own variables override the host."""

import os
from functools import cache
from typing import Any, NamedTuple

from pqdb.platform import code

# These names imply features that an empty NUMBA_CPU_FEATURES does not spell out.
_IMPLIED = {"x86-64-v3": "+avx2,+f16c", "haswell": "+avx2,+f16c", "x86-64-v4": "+avx2,+f16c,+avx512bw"}


class Target(NamedTuple):
    name: str
    features: str

    def enabled(self) -> set[str]:
        """The features that are known to be on."""
        listed = f"{self.features},{_IMPLIED.get(self.name, '')}".split(",")
        return {each[1:] for each in listed if each.startswith("+") and f"-{each[1:]}" not in listed}

    def has(self, feature: str) -> bool:
        return feature in self.enabled()


@cache
def target() -> Target:
    asked = os.environ.get("NUMBA_CPU_NAME")
    name = asked or code.processor_name()  # which is "generic" too for a processor that LLVM does not know
    if "NUMBA_CPU_FEATURES" in os.environ or asked == "generic":
        return Target(name, os.environ.get("NUMBA_CPU_FEATURES", ""))
    features = code.processor_features()
    if os.environ.get("NUMBA_ENABLE_AVX") == "0":
        features = features.replace("+avx", "-avx")
    return Target(name, features)


def target_machine() -> Any:
    return code.target_machine(*target())


@cache
def simd() -> str:
    """The look-up path in use: "avx512", "avx2", "neon" or "portable"."""
    if target().has("avx512bw"):
        return "avx512"
    if target().has("avx2"):
        return "avx2"
    if code.architecture() == "aarch64" and target().name != "generic":
        return "neon"
    return "neon" if target().has("neon") else "portable"


def tile() -> int:
    """Columns in a matrix tile: four rows of them must fit in the registers."""
    return 64 if simd() == "avx512" else 16
