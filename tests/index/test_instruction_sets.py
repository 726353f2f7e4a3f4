"""The kernel tests on each narrower path that this processor can run. tools/test_neon.sh does NEON on x86."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pqdb.kernels import cpu

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("path", "name", "features"),
    [
        ("avx512", "skylake-avx512", "+avx2,+fma,+f16c,+avx512f,+avx512bw"),  # without VBMI and VNNI
        ("avx2", "haswell", "+avx2,+fma,+f16c"),
        ("portable", "generic", ""),
    ],
)
def test_kernels_on(path, name, features):
    if not all(cpu.target().has(feature[1:]) for feature in features.split(",") if feature):
        pytest.skip(f"this processor has no {path}")
    settings = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "PQDB_EXPECTED_SIMD": path}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/index/test_kernels.py"]
    command.append("tests/index/test_form_kernels.py")
    result = subprocess.run(command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]


@pytest.mark.needs("a JIT linker for Mach-O")
def test_a_kernel_compiles_and_links_for_apple_silicon():
    command = [sys.executable, "-m", "tools.apple_silicon", "kernels.matrix.nearest"]
    assert b"entry at 0x" in subprocess.check_output(command, cwd=ROOT)
