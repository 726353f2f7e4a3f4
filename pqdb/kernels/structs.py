"""Reaching a struct by its address inside a kernel, so that structs can point to one another."""

from typing import Any

from llvmlite import ir

from pqdb.kernels.compiler import _numba_type
from pqdb.kernels.lanes import I8, operation


def struct_at(struct: Any) -> Any:
    """A function for kernels, from an address to the struct there."""
    record = _numba_type(struct)

    def at(builder: Any, kinds: Any, address: Any) -> Any:
        return builder.inttoptr(address, ir.ArrayType(I8, record.size).as_pointer())

    return operation(record)(at)
