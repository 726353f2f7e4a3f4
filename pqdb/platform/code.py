"""The processor, and loading machine code for it without importing Numba."""

import os
import sys
import sysconfig
from typing import Any


def architecture() -> str:
    """Such as "x86_64" or "aarch64", under one name on every system."""
    # On Windows, `platform.machine` starts a shell, or names the host's processor to an emulated Python.
    name = sysconfig.get_platform().removeprefix("win-") if sys.platform == "win32" else os.uname().machine
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)


def processor_name() -> str:
    """As LLVM knows it."""
    import llvmlite.binding as llvm

    return llvm.get_host_cpu_name()


def processor_features() -> str:
    import llvmlite.binding as llvm

    try:
        return llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list features on every system; the name then implies them
        return ""


def target_machine(name: str, features: str) -> Any:
    """LLVM's generator of code that `load` accepts."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = llvm.Target.from_triple(llvm.get_process_triple())
    return host.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)


def load(machine: Any, code: bytes, symbol: str) -> tuple[int, Any]:
    """The address of a function of an object file, and the engine that owns its memory.

    Numba loads its code with the same engine. On 64-bit ARM, llvmlite gives that its own memory manager,
    which keeps code and data within reach of each other.
    """
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    if not (address := engine.get_function_address(symbol)):
        raise LookupError(f"the object file has no {symbol}")
    return address, engine
