"""Counting given rows into the bins of `bins.py`, for several facets in one call."""

import math
from typing import Any

from pqdb.indexes.columns.kernels import code_at, places_of_row, row_of
from pqdb.indexes.columns.structs import (
    EVERY_COUNT,
    FULLEST,
    NO_RUN,
    STATISTICS,
    Counters,
    Counting,
    Extent,
    FieldTable,
    Inverted,
)
from pqdb.kernels.abi import Int32s, Int64s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    bytes_at,
    count_bits,
    doubles_at,
    int32s_at,
    load_ints16,
    prefetch,
    uint16s_at,
)
from pqdb.kernels.structs import struct_at

_counting_at, _inverted_at, _extent_at = struct_at(Counting), struct_at(Inverted), struct_at(Extent)
_STRETCH = 256  # rows whose codes are sent for together
_DENSE = 64  # slots for each row, under which nearly all codes are read, and so are sent for in sequence
_BYTES_AHEAD = 2048
_BINS_A_ROW = 2  # with more, noting each bin as it comes into use is quicker than going through all
_LOW_HALF = 0xFFFFFFFF


@helper
def end_of_stretch(table: FieldTable, run: int, slots: Int32s, start: int, stop: int) -> int:
    """Where the slots from `start` on cease to be current in a run of consecutive slots."""
    extent, at = _extent_at(table.extents[run]), start
    first, last = extent.first, extent.first + extent.rows - 1
    while at + 16 <= stop:
        some = load_ints16(slots, at)
        if count_bits((some > first - 1) & (some <= last)) < 16:
            break
        at += 16
    while at < stop and first <= slots[at] <= last:
        at += 1
    if table.has_stale:
        for place in range(start, at):
            if table.run_of[slots[place]] != run:
                return place
    return at


@helper
def count_codes(work: Counters, codes: Any, bins: Int32s, slots: Int32s, size: int, notes_bins: bool) -> None:
    """`codes` has one for each slot."""
    counts, in_use, in_use_count = work.counts, work.in_use, work.in_use_count
    is_dense = 0 < slots[size - 1] - slots[0] < _DENSE * size
    if not is_dense:
        for i in range(size):
            prefetch(address_of(advance(codes, slots[i])))
    if notes_bins:
        for i in range(size):
            bin = in_use[in_use_count] = bins[codes[slots[i]]]
            in_use_count += counts[bin] == 0
            counts[bin] += 1
        work.in_use_count = in_use_count
    else:
        for i in range(size):
            if is_dense:
                prefetch(address_of(advance(codes, slots[i])) + _BYTES_AHEAD)
            counts[bins[codes[slots[i]]]] += 1


@helper
def count_stretch(
    facet: Counting, work: Counters, run: int, slots: Int32s, size: int, notes_bins: bool
) -> None:
    """Slots of a run that has one code for each."""
    codes, width = facet.table.by_slot[2 * run], facet.table.by_slot[2 * run + 1]
    bins = int32s_at(facet.maps[2 * run])
    if width == 1:
        count_codes(work, bytes_at(codes), bins, slots, size, notes_bins)
    elif width == 2:
        count_codes(work, uint16s_at(codes), bins, slots, size, notes_bins)
    else:
        count_codes(work, int32s_at(codes), bins, slots, size, notes_bins)


@helper
def count_row(facet: Counting, work: Counters, run: int, slot: int, notes_bins: bool) -> None:
    """A row with any number of codes. It counts once in a bin, but each of its numbers in statistics."""
    table, visit = facet.table, slot + 1
    row = row_of(_extent_at(table.extents[run]), slot)
    for number in range(2 * run, 2 * run + 2):
        if not table.columns[number]:
            continue
        column, bins = _inverted_at(table.columns[number]), int32s_at(facet.maps[number])
        first, stop = places_of_row(column, row)
        for place in range(first, stop):
            bin = bins[code_at(address_of(column.codes), column.code_bytes, place)]
            if work.visits[bin] != visit or facet.report == STATISTICS:
                if notes_bins and not work.counts[bin]:
                    work.in_use[work.in_use_count] = bin
                    work.in_use_count += 1
                work.counts[bin] += 1
                work.visits[bin] = visit


@helper
def count_rows(facet: Counting, work: Counters, slots: Int32s, size: int) -> None:
    """Fill in the counts and the bins in use, which may include the spare one."""
    table, notes_bins = facet.table, facet.bins > _BINS_A_ROW * size
    at = work.in_use_count = int64(0)
    while at < size:
        run = int64(table.run_of[slots[at]])
        if run >= NO_RUN:
            at += 1
        elif table.by_slot[2 * run + 1]:
            stop = end_of_stretch(table, run, slots, at, min(at + _STRETCH, size))
            count_stretch(facet, work, run, advance(slots, at), stop - at, notes_bins)
            at = stop
        else:
            count_row(facet, work, run, int64(slots[at]), notes_bins)
            at += 1
    if not notes_bins:
        counts, in_use, in_use_count = work.counts, work.in_use, 0
        for bin in range(facet.bins + 1):
            in_use[in_use_count] = bin
            in_use_count += counts[bin] != 0
        work.in_use_count = in_use_count


@helper
def report_fullest(facet: Counting, work: Counters, out: Int64s) -> None:
    """By insertion. Of equally full bins the lower comes first, so the key holds its complement."""
    limit, kept = facet.limit, 0
    keys, counts = advance(out, 1), advance(out, 1 + limit)
    for i in range(work.in_use_count):
        bin = work.in_use[i]
        key = int64(work.counts[bin]) << 32 | _LOW_HALF - bin
        if bin == facet.bins or (kept == limit and key < keys[limit - 1]):
            continue
        kept = min(kept + 1, limit)
        place = kept - 1
        while place and keys[place - 1] < key:
            keys[place] = keys[place - 1]
            place -= 1
        keys[place] = key
    out[0] = kept
    for i in range(kept):
        counts[i] = keys[i] >> 32
        keys[i] = _LOW_HALF - (keys[i] & _LOW_HALF)


@helper
def report_in_use(facet: Counting, work: Counters, out: Int64s) -> None:
    out[0] = 0
    for i in range(work.in_use_count):
        bin = work.in_use[i]
        if bin < facet.bins:
            out[0] += 1
            out[out[0]] = bin << 32 | work.counts[bin]


@helper
def report_statistics(facet: Counting, work: Counters, out: Int64s) -> None:
    size, least, most, total = 0, math.inf, -math.inf, 0.0
    for i in range(work.in_use_count):
        bin = work.in_use[i]
        if bin < facet.bins:
            number, count = facet.numbers[bin], work.counts[bin]
            least, most = min(least, number), max(most, number)
            size += count
            total += count * number
    reals = doubles_at(address_of(out))
    out[0], reals[1], reals[2], reals[3] = size, least, most, total


def count_facets(facets: Int64s, facet_count: int, slots: Int32s, size: int, work: Counters) -> int:
    """Count some live slots for each `Counting` whose address is given, and write the reports."""
    out = work.out
    for number in range(facet_count):
        facet = _counting_at(facets[number])
        count_rows(facet, work, slots, size)
        if facet.report == EVERY_COUNT:
            for bin in range(facet.bins):
                out[bin] = work.counts[bin]
        elif facet.report == FULLEST:
            report_fullest(facet, work, out)
        elif facet.report == STATISTICS:
            report_statistics(facet, work, out)
        else:
            report_in_use(facet, work, out)
        for i in range(work.in_use_count):
            work.counts[work.in_use[i]] = work.visits[work.in_use[i]] = 0
        out = advance(out, facet.report_words)
    return 0
