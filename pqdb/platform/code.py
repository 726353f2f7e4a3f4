"""The processor, and loading machine code for it without importing Numba."""

import ctypes
import platform
from collections.abc import Sequence
from typing import Any


def architecture() -> str:
    """Such as "x86_64" or "aarch64", under one name on every system."""
    name = platform.machine().lower()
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


def load(machine: Any, code: bytes, symbol: str, parameters: Sequence[Any]) -> Any:
    """A function of an object file, which takes those ctypes, returns an int64 and releases the GIL."""
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(ctypes.c_int64, *parameters)(engine.get_function_address(symbol))
    function.engine = engine  # which owns the code
    return function
