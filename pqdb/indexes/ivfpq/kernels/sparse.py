"""Estimating listed rows, which lie in many cells. Their entries are gathered into blocks for the scan."""

from typing import Any

from pqdb.indexes.ivfpq.kernels.scan import table_sums
from pqdb.indexes.ivfpq.kernels.structs import ABSENT, CODE_STEP, FRESH, MERGED, Index, Job, Rows
from pqdb.kernels.abi import ENTRY_CODE, ENTRY_GAIN, ENTRY_OFFSET, FAR
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.isa import transpose_bytes
from pqdb.kernels.lanes import (
    address_of,
    advance,
    copy_bytes,
    floats64,
    floats_at,
    int32s_at,
    ints64,
    load_bfloats64,
    load_floats64,
    prefetch,
    store,
    uint16s_at,
)


@helper
def send_for_entry(rows: Rows, index: Index, slot: int) -> int:
    """Returns its address. For a row that is not coded, that is 0 or the entry's cell is -1."""
    state, size = MERGED, ENTRY_CODE + index.code_bytes
    if index.last_state == FRESH or not rows.all_merged_current:
        state = rows.states[slot] if slot < rows.slots else ABSENT
    if state == MERGED and slot < index.entry_count:
        entry = address_of(index.entries) + slot * size
    elif state == FRESH:
        entry = address_of(index.fresh_entries) + index.fresh_places[slot] * size
    else:
        return 0
    line, last = entry, entry + ENTRY_CODE + ((index.code_bytes + CODE_STEP - 1) & -CODE_STEP) - 1
    prefetch(last)
    while line < last:
        prefetch(line)
        line += 64
    return entry


@helper
def gather_block(job: Job, rows: Rows, index: Index, slots: Any, first: int, count: int) -> None:
    """From the slots at `first`, with each piece of a code where `transpose_bytes` expects it."""
    codes, offsets, gains = address_of(job.gathered.codes), job.gathered.offsets, job.gathered.gains
    coming, code_bytes = job.gathered.coming, index.code_bytes
    scores, biases = job.cells.scores, index.fine_centroids.biases
    store(offsets, 0, floats64(FAR))
    store(gains, 0, ints64(0))
    for row in range(min(64, count - first)):
        entry = coming[row]
        if first + 64 + row < count:
            coming[row] = send_for_entry(rows, index, int64(slots[first + 64 + row]))
        if not entry or int32s_at(entry)[0] < 0:
            continue
        cell, gains[row] = int32s_at(entry)[0], uint16s_at(entry + ENTRY_GAIN)[0]
        offsets[row] = floats_at(entry + ENTRY_OFFSET)[0] + (scores[cell] - biases[cell])
        lane = 2 * (row & 31) + (row >> 5)  # a line of codes alternates between the block's halves
        target, start = codes + 64 * (lane & 15) + (lane & 48), 0
        while start < code_bytes:
            copy_bytes(target + 64 * start, entry + ENTRY_CODE + start, int64(CODE_STEP))
            start += CODE_STEP


@helper
def estimate_slots(job: Job, rows: Rows, index: Index, slots: Any, count: int, out: Any) -> None:
    """`out` is filled to a multiple of 64, with FAR for the rows that are not coded."""
    block = job.gathered
    for row in range(min(64, count)):
        block.coming[row] = send_for_entry(rows, index, int64(slots[row]))
    for first in range(0, count, 64):
        gather_block(job, rows, index, slots, first, count)
        for start in range(0, index.code_bytes, CODE_STEP):
            transpose_bytes(advance(block.codes, 64 * start))
        sums = table_sums(job.query, index, address_of(block.codes), address_of(block.codes))
        store(out, first, sums * load_bfloats64(block.gains, 0) + load_floats64(block.offsets, 0))


@helper
def scan_listed(job: Job, rows: Rows, index: Index) -> None:
    """Make a route of the listed rows, 64 a block."""
    route, slots, count = job.route, job.allowed.listed, job.allowed.listed_count
    route.rows, route.length = count, (count + 63) >> 6
    for block in range(route.length):
        route.stops[2 * block] = address_of(slots) + 256 * block
    estimate_slots(job, rows, index, slots, count, route.estimates)
