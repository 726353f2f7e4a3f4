"""Comparing a filter column's codes with a range, in one pass."""

from typing import Any

from pqdb.kernels.compiler import helper
from pqdb.kernels.lanes import address_of, bytes64, int32s_at, load_ints64, store, uint16s_at, where
from pqdb.kernels.shapes import UInt8s


@helper
def mark(codes: Any, count: int, low: int, high: int, out: UInt8s) -> None:
    for i in range(0, count - 63, 64):
        some = load_ints64(codes, i)
        store(out, i, where((some < high) & ~(some < low), 1, bytes64(0)))
    for i in range(count & -64, count):
        out[i] = low <= codes[i] < high


def mark_range(codes: UInt8s, code_bytes: int, count: int, low: int, high: int, out: UInt8s) -> int:
    """out = low <= codes < high, for codes of 1, 2 or 4 bytes."""
    if code_bytes == 1:
        mark(codes, count, low, high, out)
    elif code_bytes == 2:
        mark(uint16s_at(address_of(codes)), count, low, high, out)
    else:
        mark(int32s_at(address_of(codes)), count, low, high, out)
    return 0
