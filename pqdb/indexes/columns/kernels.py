"""Passes over a filter's columns."""

from typing import Any

import numpy as np

from pqdb.indexes.columns.shapes import Order
from pqdb.kernels.compiler import helper
from pqdb.kernels.lanes import (
    address_of,
    bytes64,
    int32s_at,
    load_ints64,
    store,
    uint16s_at,
    where,
)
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


def mark_ordered(order: Order, low: int, high: int, out: UInt8s) -> int:
    """out = low <= codes < high, from a pass over bytes and the rows at the range's two edges."""
    count, rows, starts, coarse, shift = order.count, order.rows, order.starts, order.coarse, order.shift
    inner_low, inner_high = -(-low >> shift), high >> shift
    if inner_low >= inner_high:
        for i in range(count):
            out[i] = 0
        low_end = high_start = high
    else:
        least, most = np.uint8(inner_low), np.uint8(inner_high - 1)
        for i in range(count):
            out[i] = (coarse[i] >= least) & (coarse[i] <= most)
        low_end, high_start = inner_low << shift, inner_high << shift
    for i in range(starts[low], starts[low_end]):
        out[rows[i]] = 1
    for i in range(starts[high_start], starts[high]):
        out[rows[i]] = 1
    return 0
