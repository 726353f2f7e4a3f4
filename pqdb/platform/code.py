"""The processor, and loading machine code for it without importing Numba."""

import os
import sys
import sysconfig
from functools import cache
from typing import Any

from pqdb.errors import Error
from pqdb.platform import signals


def _import_llvmlite() -> Any:
    import llvmlite.binding

    return llvmlite


@cache
def _llvmlite() -> Any:
    """Imported on first use, and so that no signal handler finds it half imported."""
    return signals.run_shielded(_import_llvmlite)


def llvmlite_version() -> str:
    return _llvmlite().__version__


def architecture() -> str:
    """Such as "x86_64" or "aarch64", under one name on every system."""
    # On Windows, `platform.machine` starts a shell, or names the host's processor to an emulated Python.
    name = sysconfig.get_platform().removeprefix("win-") if sys.platform == "win32" else os.uname().machine
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)


def processor_name() -> str:
    """As LLVM knows it."""
    return _llvmlite().binding.get_host_cpu_name()


def processor_features() -> str:
    try:
        return _llvmlite().binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list features on every system; the name then implies them
        return ""


def target_machine(name: str, features: str) -> Any:
    """LLVM's generator of code that `load` accepts."""
    llvm = _llvmlite().binding
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = llvm.Target.from_triple(llvm.get_process_triple())
    return host.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)


def require_executable_memory() -> None:
    """Where the system forbids it, LLVM would load code all the same, and the first call would crash."""
    try:
        _llvmlite().binding.check_jit_execution()
    except OSError as error:
        advice = "pqdb runs compiled kernels, so allow that: under systemd, set MemoryDenyWriteExecute=no"
        raise Error(str(error.strerror).removesuffix("."), advice=advice) from None


def load(machine: Any, code: bytes, symbol: str) -> int:
    """The address of a function of an object file. Its memory is never freed.

    Numba loads its code with the same engine. On 64-bit ARM, llvmlite gives that its own memory manager,
    which keeps code and data within reach of each other.
    """
    llvm = _llvmlite().binding
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    if not (address := engine.get_function_address(symbol)):
        raise LookupError(f"the object file has no {symbol}")
    engine.detach()  # freeing it as Python exits fails if llvmlite was first imported by an exit handler
    return address
