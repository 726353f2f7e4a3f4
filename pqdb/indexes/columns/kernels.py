"""Testing one field against ranges of keys, in all runs at once.

`locate` turns the ranges into `bounds`, which the others read: for each run, for its values and then its
elements, the low and high code of each range.
"""

from typing import Any

import numpy as np

from pqdb.indexes.columns.shapes import NO_RUN, Extent, FieldTable, Inverted
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import address_of, advance, bytes_at, int32s_at, int64s_at, prefetch, uint16s_at
from pqdb.kernels.shapes import Int32s, UInt8s
from pqdb.kernels.structs import struct_at

_inverted_at, _extent_at = struct_at(Inverted), struct_at(Extent)
_WORTH_A_PASS = 16  # a range with over one row in so many is quicker to find by going through all rows


@helper
def precedes(key: int, width: int, edge: int, size: int) -> bool:
    """Whether a key, which is padded with zeros and never ends in one, sorts before an edge."""
    common, start = min(width, size), 0
    while start + 8 <= common and int64s_at(key + start)[0] == int64s_at(edge + start)[0]:
        start += 8
    for i in range(start, common):
        if bytes_at(key)[i] != bytes_at(edge)[i]:
            return bytes_at(key)[i] < bytes_at(edge)[i]
    is_shorter = size > width or bytes_at(edge)[size - 1] == 0
    for i in range(size, width if is_shorter else 0):
        is_shorter &= bytes_at(key)[i] == 0
    return is_shorter


def locate(table: FieldTable, edges: UInt8s, count: int, sides: int, bounds: Int32s) -> int:
    """`edges` has `count` lows and highs in turn, each after a byte of its size.

    `sides` is 1 for the values, plus 2 for the elements. Returns how many rows match at most.
    """
    matches = 0
    for number in range(2 * table.runs):
        if not table.columns[number]:
            continue
        column, own = _inverted_at(table.columns[number]), advance(bounds, number * count)
        keys, width, edge, low = address_of(column.keys), column.key_bytes, address_of(edges), int64(0)
        for i in range(count):
            size, high = int64(bytes_at(edge)[0]), column.key_count if sides >> (number & 1) & 1 else 0
            while low < high:
                middle = (low + high) >> 1
                prefetch(keys + ((low + middle) >> 1) * width)
                prefetch(keys + ((middle + 1 + high) >> 1) * width)
                if precedes(keys + middle * width, width, edge + 1, size):
                    low = middle + 1
                else:
                    high = middle
            own[i], edge = low, edge + 1 + size
            matches += column.starts[low] if i & 1 else -column.starts[low]
    return matches


@helper
def slot_of(extent: Extent, row: int) -> int:
    return extent.first + row if extent.first >= 0 else int64(extent.slots[row])


def list_matches(table: FieldTable, bounds: Int32s, count: int, out: Int32s) -> int:
    """A row comes once for each of its keys that matches."""
    found = 0
    for number in range(2 * table.runs):
        if not table.columns[number]:
            continue
        column, extent = _inverted_at(table.columns[number]), _extent_at(table.extents[number >> 1])
        for at in range(number * count, (number + 1) * count, 2):
            for i in range(column.starts[bounds[at]], column.starts[bounds[at + 1]]):
                slot = out[found] = slot_of(extent, int64(column.rows[i]))
                found += not table.has_stale or table.run_of[slot] == number >> 1
    return found


@helper
def count_up_to(values: Int32s, count: int, value: int) -> int:
    """How many of some sorted values, at least one, are no more than `value`."""
    low = int64(0)
    while count > 1:
        half = count >> 1
        low += half * (values[low + half] <= value)
        count -= half
    return low + (values[low] <= value)


@helper
def code_at(column: Inverted, place: int) -> int:
    if column.code_bytes == 1:
        return int64(column.codes[place])
    if column.code_bytes == 2:
        return int64(uint16s_at(address_of(column.codes))[place])
    return int64(int32s_at(address_of(column.codes))[place])


def check_slots(table: FieldTable, bounds: Int32s, count: int, slots: Int32s, size: int, out: UInt8s) -> int:
    """Whether each of some live slots matches."""
    for i in range(size):
        slot, matches = int64(slots[i]), 0
        run = int64(table.run_of[slot])
        for number in range(2 * run, 2 * run + 2 if run != NO_RUN else 0):
            if not table.columns[number]:
                continue
            column, extent = _inverted_at(table.columns[number]), _extent_at(table.extents[run])
            row = (
                slot - extent.first if extent.first >= 0 else count_up_to(extent.slots, extent.rows, slot) - 1
            )
            start, stop = row, row + 1
            if not column.is_dense:
                start, stop = int64(column.firsts[row]), int64(column.firsts[row + 1])
            for place in range(start, stop):
                matches |= count_up_to(advance(bounds, number * count), count, code_at(column, place)) & 1
        out[i] = matches
    return 0


@helper
def mark_rows(column: Inverted, extent: Extent, low: int, high: int, value: int, out: UInt8s) -> None:
    rows, slots, first = column.rows, extent.slots, extent.first
    for i in range(column.starts[low], column.starts[high]):
        out[first + rows[i] if first >= 0 else int64(slots[rows[i]])] = value


@helper
def fill_run(extent: Extent, value: int, out: UInt8s) -> None:
    own, slots = advance(out, extent.first), extent.slots
    for row in range(extent.rows if extent.first >= 0 else 0):
        own[row] = value
    for row in range(extent.rows if extent.first < 0 else 0):
        out[slots[row]] = value


@helper
def mark_bytes(
    coarse: UInt8s, rows: int, low: int, high: int, value: int, is_filled: bool, out: UInt8s
) -> None:
    least, most, inside, outside = np.uint8(low), np.uint8(high - 1), np.uint8(value), np.uint8(1 - value)
    for i in range(rows if is_filled else 0):
        out[i] = inside if (coarse[i] >= least) & (coarse[i] <= most) else out[i]
    for i in range(0 if is_filled else rows):
        out[i] = inside if (coarse[i] >= least) & (coarse[i] <= most) else outside


@helper
def mark_range(
    column: Any, extent: Any, low: int, high: int, value: int, is_filled: bool, out: UInt8s
) -> None:
    """A wide range takes a pass over bytes, and only the rows at its two edges are marked one by one."""
    shift = column.shift
    inner_low, inner_high = -(-low >> shift), high >> shift
    is_wide = _WORTH_A_PASS * (column.starts[high] - column.starts[low]) > extent.rows
    if is_wide and column.is_dense and extent.first >= 0 and inner_low < inner_high:
        mark_bytes(
            column.coarse, extent.rows, inner_low, inner_high, value, is_filled, advance(out, extent.first)
        )
        mark_rows(column, extent, low, inner_low << shift, value, out)
        low = inner_high << shift
    elif not is_filled:
        fill_run(extent, 1 - value, out)
    mark_rows(column, extent, low, high, value, out)


def mark_matches(table: FieldTable, bounds: Int32s, count: int, value: int, out: UInt8s) -> int:
    """`value` for the rows that match and its opposite for the others. A newer run writes over an older."""
    for run in range(table.runs):
        extent, is_filled = _extent_at(table.extents[run]), False
        for number in range(2 * run, 2 * run + 2):
            for at in range(number * count, (number + 1) * count if table.columns[number] else 0, 2):
                if bounds[at] < bounds[at + 1]:
                    low, high = int64(bounds[at]), int64(bounds[at + 1])
                    mark_range(_inverted_at(table.columns[number]), extent, low, high, value, is_filled, out)
                    is_filled = True
        if not is_filled:
            fill_run(extent, 1 - value, out)
    for i in range(table.bare_count):
        out[table.bare[i]] = 1 - value
    for i in range(table.empty_count):
        out[table.empty[i]] = 0
    return 0
