"""Benchmarks of pqdb beside other vector stores. See README.md in this folder.

Importing the package sets the environment, which must happen before NumPy or a peer is loaded.
"""

import os
from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""

os.environ.update(ANONYMIZED_TELEMETRY="False", OTEL_SDK_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.setdefault("LANCEDB_LOG", "error")

# FAISS ships an old OpenBLAS, which falls back to SSE kernels on a CPU newer than itself and then
# multiplies matrices at under a third of the speed. So name the best kernels that the CPU can run.
os.environ.pop("OPENBLAS_L2_SIZE", None)
os.environ.pop("OPENBLAS_CORETYPE", None)
if " avx2" in CPU_INFO:
    os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if " avx512bw" in CPU_INFO else "Haswell"

if os.environ.get("BENCH_AVX2"):
    os.environ.update(
        FAISS_SIMD_LEVEL="AVX2",
        OPENBLAS_CORETYPE="Haswell",
        NUMBA_CPU_NAME="haswell",
        NUMBA_CPU_FEATURES="+avx2,+fma,+f16c",
    )
