"""Which processor the kernels are compiled for. Numba's own two variables override the host."""

import os
from functools import cache
from typing import NamedTuple

from pqdb.platform import code

# These names imply features that an empty NUMBA_CPU_FEATURES does not spell out.
_IMPLIED = {"x86-64-v3": "+avx2,+f16c", "haswell": "+avx2,+f16c", "x86-64-v4": "+avx2,+f16c,+avx512bw"}


class Target(NamedTuple):
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in f"{self.features},{_IMPLIED.get(self.name, '')}".split(",")


@cache
def target() -> Target:
    name = os.environ.get("NUMBA_CPU_NAME") or code.processor_name()
    if "NUMBA_CPU_FEATURES" in os.environ or name == "generic":
        return Target(name, os.environ.get("NUMBA_CPU_FEATURES", ""))
    return Target(name, code.processor_features())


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
