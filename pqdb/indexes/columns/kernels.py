"""Testing one field against ranges of keys, in all runs at once."""

from typing import Any

import numpy as np

from pqdb.indexes.columns.structs import HOLDS, NO_RUN, Extent, FieldTable, Inverted, Ranges
from pqdb.kernels.abi import Int32s, UInt8s
from pqdb.kernels.bisecting import first_from
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import address_of, advance, bytes_at, int32s_at, int64s_at, prefetch, uint16s_at
from pqdb.kernels.structs import struct_at

_inverted_at, _extent_at, _ranges_at = struct_at(Inverted), struct_at(Extent), struct_at(Ranges)
_AHEAD = 256  # rows whose codes are sent for together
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
    if size <= width and bytes_at(edge)[size - 1] != 0:  # the key has all of the edge
        return False
    rest = 0
    for i in range(size, width):
        rest |= bytes_at(key)[i]
    return rest == 0


@helper
def bisect(column: Inverted, edges: UInt8s, count: int, step: int, lows: Int32s) -> bool:
    """Take one step towards the first key at or after each edge. Returns whether more are needed."""
    keys, width, edge = address_of(column.keys), column.key_bytes, address_of(edges)
    places = (column.key_count >> step) + 1  # that are left for each
    half, next_half = places >> 1, (places + 1) >> 2
    if not half:
        return False
    for i in range(count):
        size = int64(bytes_at(edge)[0])
        lows[i] += half * precedes(keys + (lows[i] + half - 1) * width, width, edge + 1, size)
        prefetch(keys + (lows[i] + next_half - 1) * width)
        edge += 1 + size
    return next_half > 0


def locate(test: Ranges, edges: UInt8s, sides: int) -> int:
    """Fill in a test's bounds, from 0. `edges` has its lows and highs in turn, each after a byte of its size.

    `sides` is 1 for the values, plus 2 for the elements. Returns how many rows match at most.
    """
    table, bounds, count, matches = test.table, test.bounds, test.edges, 0
    step, has_more = int64(0), True
    while has_more:  # all bisections take each step together, so that their cache misses overlap
        has_more = False
        for number in range(2 * table.runs):
            if table.columns[number] and sides >> (number & 1) & 1:
                has_more |= bisect(
                    _inverted_at(table.columns[number]), edges, count, step, advance(bounds, number * count)
                )
        step += 1
    for number in range(2 * table.runs):
        if not table.columns[number]:
            continue
        starts, high = _inverted_at(table.columns[number]).starts, 0
        for at in range(number * count, (number + 1) * count, 2):
            low = bounds[at] = max(bounds[at], high)
            high = bounds[at + 1] = max(bounds[at + 1], low)
            matches += starts[high] - starts[low]
    return matches


@helper
def slot_of(extent: Extent, row: int) -> int:
    return extent.first + row if extent.first >= 0 else int64(extent.slots[row])


def list_matches(test: Ranges, out: Int32s) -> int:
    """A row comes once for each of its keys that matches."""
    table, bounds, count, found = test.table, test.bounds, test.edges, 0
    for number in range(2 * table.runs):
        if not table.columns[number]:
            continue
        column, extent = _inverted_at(table.columns[number]), _extent_at(table.extents[number >> 1])
        rows, first = column.rows, extent.first
        for at in range(number * count, (number + 1) * count, 2):
            start, stop = int64(column.starts[bounds[at]]), int64(column.starts[bounds[at + 1]])
            if first >= 0 and not table.has_stale:  # a loop that LLVM can widen
                for i in range(stop - start):
                    out[found + i] = first + rows[start + i]
                found, start = found + stop - start, stop
            for i in range(start, stop):
                slot = out[found] = slot_of(extent, int64(rows[i]))
                found += not table.has_stale or table.run_of[slot] == number >> 1
    return found


@helper
def code_at(codes: int, width: int, place: int) -> int:
    if width == 1:
        return int64(bytes_at(codes)[place])
    return int64(uint16s_at(codes)[place]) if width == 2 else int64(int32s_at(codes)[place])


@helper
def row_of(extent: Extent, slot: int) -> int:
    return slot - extent.first if extent.first >= 0 else first_from(extent.slots, int64(0), extent.rows, slot)


@helper
def places_of_row(column: Inverted, row: int) -> tuple[int, int]:
    """Where its codes begin and end."""
    if column.is_dense:
        return row, row + 1
    return int64(column.firsts[row]), int64(column.firsts[row + 1])


@helper
def meets_in_run(test: Ranges, run: int, slot: int) -> int:
    table, bounds, count, matches = test.table, test.bounds, test.edges, 0
    for number in range(2 * run, 2 * run + 2):
        if not table.columns[number]:
            continue
        column, row = _inverted_at(table.columns[number]), row_of(_extent_at(table.extents[run]), slot)
        start, stop = places_of_row(column, row)
        for place in range(start, stop):
            code = code_at(address_of(column.codes), column.code_bytes, place)
            matches |= first_from(advance(bounds, number * count), int64(0), count, code + 1) & 1
    return matches


@helper
def meets(test: Ranges, slot: int) -> int:
    run, by_slot = int64(test.table.run_of[slot]), test.table.by_slot
    if run >= NO_RUN:
        return 0
    if test.edges > 2 or not by_slot[2 * run + 1]:
        return meets_in_run(test, run, slot)
    code = code_at(by_slot[2 * run], by_slot[2 * run + 1], slot)
    return (test.bounds[4 * run] <= code) & (code < test.bounds[4 * run + 1])


@helper
def send_for_codes(table: FieldTable, slots: Int32s, size: int) -> None:
    run_of, by_slot = table.run_of, table.by_slot
    for i in range(size):
        run = min(int64(run_of[slots[i]]), table.runs)
        prefetch(by_slot[2 * run] + by_slot[2 * run + 1] * slots[i])


def check_slots(first: int, slots: Int32s, size: int, out: UInt8s) -> int:
    """For each slot, follow the tests from the `first` to a verdict."""
    for start in range(0, size, _AHEAD):
        if first > HOLDS:
            send_for_codes(_ranges_at(first).table, advance(slots, start), min(_AHEAD, size - start))
        for i in range(start, min(start + _AHEAD, size)):
            address = first
            while address > HOLDS:
                test = _ranges_at(address)
                address = test.if_false + meets(test, int64(slots[i])) * (test.if_true - test.if_false)
            out[i] = address
    return 0


@helper
def mark_rows(column: Inverted, extent: Extent, low: int, high: int, value: int, out: UInt8s) -> None:
    rows, slots, first = column.rows, extent.slots, extent.first
    for i in range(column.starts[low], column.starts[high]):
        out[first + rows[i] if first >= 0 else int64(slots[rows[i]])] = value


@helper
def fill_run(extent: Extent, value: int, out: UInt8s) -> None:
    own, slots = advance(out, extent.first), extent.slots
    if extent.first >= 0:
        for row in range(extent.rows):
            own[row] = value
    else:
        for row in range(extent.rows):
            out[slots[row]] = value


@helper
def mark_bytes(
    coarse: UInt8s, rows: int, low: int, high: int, value: int, is_filled: bool, out: UInt8s
) -> None:
    least, most, inside, outside = np.uint8(low), np.uint8(high - 1), np.uint8(value), np.uint8(1 - value)
    if is_filled:
        for i in range(rows):
            out[i] = inside if (coarse[i] >= least) & (coarse[i] <= most) else out[i]
    else:
        for i in range(rows):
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


def mark_matches(test: Ranges, value: int, out: UInt8s) -> int:
    """`value` for the rows that match and its opposite for the others. A newer run writes over an older."""
    table, bounds, count = test.table, test.bounds, test.edges
    for run in range(table.runs):
        extent, is_filled = _extent_at(table.extents[run]), False
        for number in range(2 * run, 2 * run + 2):
            if not table.columns[number]:
                continue
            for at in range(number * count, (number + 1) * count, 2):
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
