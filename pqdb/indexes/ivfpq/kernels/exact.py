"""Exact distances to kept vectors. Sums are float64, in which no float32 input overflows or vanishes."""

from typing import Any

import numpy as np

from pqdb.indexes.ivfpq.kernels.pool import offer, want
from pqdb.indexes.ivfpq.kernels.shapes import ABSENT, LOOSE, Job, Rows
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    doubles16,
    floats_at,
    load_bytes64,
    load_doubles16,
    load_row1,
    load_row16,
    lowest_bit,
    prefetch,
    square_root,
    total,
    uint16s_at,
)
from pqdb.kernels.shapes import Float64s
from pqdb.rows.shapes import COSINE, L2

BATCH = 256  # rows gathered for one call of `measure_batch`; `job.batch` holds 64 more
_PREFETCH_BYTES = 6144


@helper
def products(query: Float64s, row: Any, dim: int, ahead: int, line: int) -> tuple[float, float]:
    """query . row and row . row, while fetching `line` bytes of the row at `ahead` every 16 steps."""
    dots, squares = doubles16(0), doubles16(0)
    for i in range(0, dim - 15, 16):
        prefetch(ahead + (i >> 4) * line)
        values = load_row16(row, i)
        dots += values * load_doubles16(query, i)
        squares += values * values
    dot, square = total(dots), total(squares)
    for i in range(dim & -16, dim):
        value = load_row1(row, i)
        dot, square = dot + value * query[i], square + value * value
    return dot, square


@helper
def distance_to(job: Job, rows: Rows, row: Any, ahead: int, line: int) -> float:
    """The public distance, except that l2 is squared."""
    query, dim = job.query, rows.dim
    if rows.metric == L2:
        squares = doubles16(0)
        for i in range(0, dim - 15, 16):
            prefetch(ahead + (i >> 4) * line)
            gaps = load_row16(row, i) - load_doubles16(query, i)
            squares += gaps * gaps
        square = total(squares)
        for i in range(dim & -16, dim):
            gap = load_row1(row, i) - query[i]
            square += gap * gap
        return square
    dot, square = products(query, row, dim, ahead, line)
    if rows.metric == COSINE:
        return min(max(1 - dot / square_root(square * job.query_square), 0.0), 2.0)
    return -dot


@helper
def is_excluded(job: Job, number: int, slot: int) -> bool:
    if not job.excluding:
        return False
    low, end = job.list_spans[2 * number], job.list_spans[2 * number + 1]
    size = end - low
    while size > 1:
        half = size >> 1
        low += half * (job.lists[low + half] <= slot)
        size -= half
    return low < end and job.lists[low] == slot


@helper
def measure_batch(job: Job, rows: Rows, count: int) -> None:
    """Offer the heap the rows of `job.batch`, whose low 32 bits are slots."""
    line = 32 if rows.halves else 64
    size, addresses = rows.dim * line >> 4, job.addresses
    for i in range(count):
        slot = np.uint32(job.batch[i])
        block = int64(slot // np.uint32(rows.vector_rows))
        start = rows.vector_blocks[block]
        if start == 0:
            want(job, block)
        addresses[i] = start + (int64(slot) - block * rows.vector_rows) * size
        prefetch(addresses[i])  # starts the walk of the page table early
    if job.wanted_count:
        return
    lead = 1 + min(_PREFETCH_BYTES // size, 15)
    for i in range(min(lead, count)):
        for offset in range(64, min(size, _PREFETCH_BYTES), 64):
            prefetch(addresses[i] + offset)
    for i in range(count):
        ahead = addresses[min(i + lead, count - 1)]
        if rows.halves:
            distance = distance_to(job, rows, uint16s_at(addresses[i]), ahead, line)
        else:
            distance = distance_to(job, rows, floats_at(addresses[i]), ahead, line)
        if job.best_count < job.best_room or distance <= job.best_distances[0]:
            offer(job, rows, distance, job.batch[i])


@helper
def measure_tail(job: Job, rows: Rows, number: int) -> None:
    for position in range(rows.tail_count):
        slot = int64(rows.tail_slots[position])
        if (not job.masked or job.mask[slot]) and not is_excluded(job, number, slot):
            row = advance(rows.tail_vectors, position * rows.dim)
            offer(job, rows, distance_to(job, rows, row, address_of(row), int64(0)), slot)


@helper
def measure_loose(job: Job, rows: Rows, number: int) -> None:
    count = int64(0)
    for i in range(rows.loose_count):
        slot = int64(rows.loose[i])
        if rows.states[slot] == LOOSE and (not job.masked or job.mask[slot]):
            job.batch[count] = slot
            count += not is_excluded(job, number, slot)
        if count == BATCH or i == rows.loose_count - 1:
            measure_batch(job, rows, count)
            count = 0


@helper
def measure_chosen(job: Job, rows: Rows, number: int) -> None:
    end = job.list_spans[2 * number + 1]
    for start in range(job.list_spans[2 * number], end, BATCH):
        count = min(BATCH, end - start)
        for i in range(count):
            job.batch[i] = job.lists[start + i]
        measure_batch(job, rows, count)


@helper
def measure_listed(job: Job, rows: Rows, number: int) -> None:
    count = int64(0)
    for i in range(job.listed_count):
        slot = job.batch[count] = int64(job.listed[i])
        count += slot < rows.slots and rows.states[slot] != ABSENT and not is_excluded(job, number, slot)
        if count == BATCH or i == job.listed_count - 1:
            measure_batch(job, rows, count)
            count = 0


@helper
def measure_all(job: Job, rows: Rows, number: int) -> None:
    count = int64(0)
    for start in range(0, rows.slots, 64):
        chosen = load_bytes64(job.mask, start) > 0 if job.masked else -1
        if chosen:
            chosen &= load_bytes64(rows.states, start) > ABSENT
        while chosen:
            slot = start + lowest_bit(chosen)
            job.batch[count] = slot
            count += not is_excluded(job, number, slot)
            chosen &= chosen - 1
        if count >= BATCH or start + 64 >= rows.slots:
            measure_batch(job, rows, count)
            count = 0
