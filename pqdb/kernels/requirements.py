"""What kernels need in order to run. Unchecked, each lack ends the process with a signal, not an error."""

import os
import subprocess
import sys
from functools import cache

from pqdb.errors import Error
from pqdb.kernels import cpu
from pqdb.platform import code, package, processes

_SETTINGS = "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"
_COMMON_NAMES = {"x86_64": "x86-64-v3", "aarch64": "cortex-a72"}
# LLVM has no call that checks a name. It complains on stderr, and aborts later.
_TRY_TARGET = """
import sys
name, features, *sys.path[:] = sys.argv[1:]
import llvmlite.binding as llvm
llvm.initialize_native_target()
llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(name, features)
"""


def _refuse_settings(problem: str) -> Error:
    settings = " ".join(f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ)
    common = _COMMON_NAMES.get(code.architecture(), "generic")
    advice = f"unset that, or set NUMBA_CPU_NAME={common} with an empty NUMBA_CPU_FEATURES"
    return Error(f"{settings} {problem}", advice=advice)


def _is_overridden() -> bool:
    return cpu.target() != (code.processor_name(), code.processor_features())


def _llvm_knows_target() -> bool:
    """True also where no other Python can be started to find out."""
    if (python := processes.python_program()) is None:
        return True
    command = [python, "-P", "-c", _TRY_TARGET, *cpu.target(), *map(str, sys.path)]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, creationflags=processes.NO_WINDOW
        )
    except OSError:
        return True
    return b"is not a recognized" not in done.stderr


@cache
def check_compiling() -> None:
    """Raise unless Numba can compile for the chosen processor, which may be newer than this one."""
    code.require_executable_memory()
    is_foreign = cpu.target().has("avx2") and code.architecture() != "x86_64"
    if _is_overridden() and (is_foreign or not _llvm_knows_target()):
        raise _refuse_settings(f"is no {code.architecture()} processor that LLVM knows")


@cache
def check_running() -> None:
    """Raise unless this process can run code that was compiled for the chosen processor."""
    code.require_executable_memory()
    listed = code.processor_features().split(",")
    if lacking := sorted(feature for feature in cpu.target().enabled() if f"-{feature}" in listed):
        raise _refuse_settings(f"needs {', '.join(lacking)}, which this processor lacks")


def check_version() -> None:
    """Raise after an upgrade under this process: a new kernel would misread the old modules' structs."""
    if package.is_replaced():
        raise Error("another version of pqdb was installed while this process ran", advice="restart it")


def can_run() -> bool:
    try:
        check_running()
    except Error:
        return False
    return True
