"""Exact distances to kept vectors. Sums are float64, in which no float32 input overflows or vanishes."""

from typing import Any

from pqdb.indexes.ivfpq.kernels.allowed import judge
from pqdb.indexes.ivfpq.kernels.heap import offer, want
from pqdb.indexes.ivfpq.kernels.structs import ABSENT, BATCH, UNCODED, Job, Query, Rows
from pqdb.kernels.abi import Float64s, Int32s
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
from pqdb.rows.kernels import find_vector, request
from pqdb.rows.structs import COSINE, L2

_PREFETCH_BYTES = 6144
_SCAN_STEP = 65536  # rows that follow within so many bytes are left to the system's readahead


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
def distance_to(query: Query, rows: Rows, row: Any, ahead: int, line: int) -> float:
    """The public distance, except that l2 is squared."""
    vector, dim = query.vector, rows.dim
    if rows.metric == L2:
        squares = doubles16(0)
        for i in range(0, dim - 15, 16):
            prefetch(ahead + (i >> 4) * line)
            gaps = load_row16(row, i) - load_doubles16(vector, i)
            squares += gaps * gaps
        square = total(squares)
        for i in range(dim & -16, dim):
            gap = load_row1(row, i) - vector[i]
            square += gap * gap
        return square
    dot, square = products(vector, row, dim, ahead, line)
    if rows.metric == COSINE:
        return min(max(1 - dot / square_root(square * query.square), 0.0), 2.0)
    return -dot


@helper
def measure_batch(job: Job, rows: Rows, slots: Int32s, distances: Float64s, count: int) -> None:
    """Note the distances of up to BATCH + 64 stored rows, and offer them to the heap."""
    best, line = job.best, 32 if rows.halves else 64
    size, addresses = rows.dim * line >> 4, best.addresses
    for i in range(count):
        addresses[i] = find_vector(rows, int64(slots[i]), size)
        if addresses[i] == 0:
            want(best, int64(slots[i]))
        prefetch(addresses[i])  # starts the walk of the page table early
    if best.wanted_count:
        return
    for i in range(count if rows.paging[0] else 0):
        if not 0 < addresses[i] - addresses[max(i - 1, 0)] < _SCAN_STEP:
            request(rows, addresses[i], size)
    lead = 1 + min(_PREFETCH_BYTES // size, 15)
    for i in range(min(lead, count)):
        for offset in range(64, min(size, _PREFETCH_BYTES), 64):
            prefetch(addresses[i] + offset)
    for i in range(count):
        ahead = addresses[min(i + lead, count - 1)]
        if rows.halves:
            distance = distance_to(job.query, rows, uint16s_at(addresses[i]), ahead, line)
        else:
            distance = distance_to(job.query, rows, floats_at(addresses[i]), ahead, line)
        distances[i] = distance
        if best.count < best.room or distance <= best.distances[0]:
            offer(best, rows, distance, int64(slots[i]))


@helper
def measure_allowed(job: Job, rows: Rows, count: int, have_passed: bool) -> None:
    """Among so many slots in the heap's batch."""
    slots, verdicts, kept = job.best.batch, job.best.verdicts, int64(0)
    judge(job.allowed, slots, count, have_passed, verdicts)
    for i in range(count):
        slots[kept] = slots[i]
        kept += verdicts[i]
    measure_batch(job, rows, slots, job.best.batch_distances, kept)


@helper
def measure_tail(job: Job, rows: Rows) -> None:
    for start in range(0, rows.tail_count, BATCH):
        slots, count = advance(rows.tail_slots, start), min(BATCH, rows.tail_count - start)
        judge(job.allowed, slots, count, False, job.best.verdicts)
        for i in range(count):
            if job.best.verdicts[i]:
                row = advance(rows.tail_vectors, (start + i) * rows.dim)
                offer(
                    job.best,
                    rows,
                    distance_to(job.query, rows, row, address_of(row), int64(0)),
                    int64(slots[i]),
                )


@helper
def measure_uncoded(job: Job, rows: Rows) -> None:
    count = int64(0)
    for i in range(rows.uncoded_count):
        slot = job.best.batch[count] = rows.uncoded[i]
        count += rows.states[slot] == UNCODED
        if count == BATCH or i == rows.uncoded_count - 1:
            measure_allowed(job, rows, count, False)
            count = 0


@helper
def measure_chosen(job: Job, rows: Rows) -> None:
    first, end = job.allowed.spans[2 * job.current], job.allowed.spans[2 * job.current + 1]
    for start in range(first, end, BATCH):
        slots = advance(job.allowed.lists, start)
        measure_batch(job, rows, slots, job.best.batch_distances, min(BATCH, end - start))


@helper
def measure_listed(job: Job, rows: Rows) -> None:
    allowed, count = job.allowed, int64(0)
    for i in range(allowed.listed_count):
        slot = job.best.batch[count] = allowed.listed[i]
        count += slot < rows.slots and rows.states[slot] != ABSENT
        if count == BATCH or i == allowed.listed_count - 1:
            measure_allowed(job, rows, count, True)
            count = 0


@helper
def measure_all(job: Job, rows: Rows) -> None:
    mask, count = job.allowed.mask, int64(0)
    for start in range(0, rows.slots, 64):
        chosen = load_bytes64(mask, start) > 0 if address_of(mask) else -1
        if chosen:
            chosen &= load_bytes64(rows.states, start) > ABSENT
        while chosen:
            job.best.batch[count] = start + lowest_bit(chosen)
            count, chosen = count + 1, chosen & (chosen - 1)
        if count >= BATCH or start + 64 >= rows.slots:
            measure_allowed(job, rows, count, address_of(mask) != 0)
            count = 0
