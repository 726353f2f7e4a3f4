"""Turn annotated Python functions into self-contained machine code, with Numba."""

import importlib
import json
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.extending import models, register_model

from pqdb.kernels.loader import target_machine
from pqdb.kernels.shapes import Struct, kind_of

# Kernels never allocate or raise, so their code needs nothing of Numba at run time.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_C_LIBRARY = {"memcpy", "memmove", "memset"}
Function = TypeVar("Function", bound=Callable[..., Any])

# Conversions inside kernels. To a type checker their results are plain numbers.
int64: Callable[[Any], int] = cast(Any, np.int64)
float32: Callable[[Any], float] = cast(Any, np.float32)
float64: Callable[[Any], float] = cast(Any, np.float64)


def helper(function: Function) -> Function:
    """Mark a function that only kernels call."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
    return cast(Function, numba.njit(**options)(function))


class _StructType(types.Record):
    """A record whose fields may be pointers, which NumPy has no type for."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))

    def can_convert_to(self, typingctx: Any, other: Any) -> None:
        """Numba would pass one as its base struct if a helper was compiled for that, and warn the user."""


register_model(_StructType)(models.RecordModel)


@cache
def _numba_type(annotation: Any) -> Any:
    kind = kind_of(annotation)
    if kind == "struct":
        struct: type[Struct] = annotation
        fields: list[Any] = [
            (name, {"type": _numba_type(field), "offset": 8 * position})
            for position, (name, field) in enumerate(struct.annotations.items())
        ]
        record = _StructType(fields, 8 * len(fields), True)
        record.name = struct.__name__  # symbols and messages would otherwise spell out every field
        return record
    if kind in ("int", "float"):
        return getattr(types, kind + "64")
    return types.CPointer(getattr(types, kind))


def compile_kernel(name: str) -> bytes:
    """A line of JSON with the symbol and its parameters, followed by object code."""
    module_name, function_name = name.rsplit(".", 1)
    function = getattr(importlib.import_module(f"pqdb.{module_name}"), function_name)
    parameters = [kind for parameter, kind in function.__annotations__.items() if parameter != "return"]
    compiled = numba.cfunc(types.int64(*map(_numba_type, parameters)), **_OPTIONS)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    machine = target_machine()
    # Once the helpers are private, LLVM sees that none can fail and removes Numba's error paths.
    for part in module.functions:
        if not part.is_declaration and part.name != compiled.native_name:
            part.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    outside = {f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")}
    if outside - _C_LIBRARY:
        raise RuntimeError(f"kernel {name} would need Numba's run time for {sorted(outside)}")
    header = json.dumps([compiled.native_name, [kind_of(kind) for kind in parameters]])
    return header.encode() + b"\n" + machine.emit_object(module)
