"""Exact distances to kept vectors."""

from pqdb.indexes.ivfpq.kernels.allowed import judge
from pqdb.indexes.ivfpq.kernels.heap import offer, want
from pqdb.indexes.ivfpq.kernels.structs import ABSENT, BATCH, UNCODED, Job, Rows
from pqdb.kernels.abi import Float64s, Int32s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    bytes_at,
    load_bytes64,
    lowest_bit,
    prefetch,
)
from pqdb.kernels.popcount import RUN, near_in_run
from pqdb.rows.distances import to_recent, to_stored
from pqdb.rows.kernels import find_vector, request

_PREFETCH_BYTES = 6144
_HASH_LEAD = 16384  # bytes that are fetched ahead of a pass over hashes, which only waits for memory
_SCAN_STEP = 65536  # rows that follow within so many bytes are left to the system's readahead


@helper
def measure_batch(job: Job, rows: Rows, slots: Int32s, distances: Float64s, count: int) -> None:
    """Note the distances of up to BATCH + 64 stored rows, and offer them to the heap."""
    best, query, size, addresses = job.best, job.query, rows.row_bytes, job.best.addresses
    for i in range(count):
        addresses[i] = find_vector(rows, int64(slots[i]))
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
        distance = to_stored(rows, query.vector, query.square, query.prepared, addresses[i], ahead)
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
                distance = to_recent(rows, job.query.vector, job.query.square, row)
                offer(job.best, rows, distance, int64(slots[i]))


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


@helper
def measure_hashes(job: Job, rows: Rows) -> None:
    """`measure_all` for hashes: whole blocks are screened against the worst hit so far."""
    best, mask, size = job.best, job.allowed.mask, rows.row_bytes
    query, count, most = bytes_at(address_of(job.query.prepared)), int64(0), rows.bit_count
    for first in range(0, rows.slots, rows.vector_rows):
        block, end = rows.vector_blocks[first // rows.vector_rows], min(first + rows.vector_rows, rows.slots)
        following = rows.vector_blocks[min(end, rows.slots - 1) // rows.vector_rows]
        for start in range(first, end, RUN):
            if block > 0:
                ahead = (start - first) * size + _HASH_LEAD
                past = ahead - rows.vector_rows * size
                for offset in range(0, RUN * size, 64):
                    prefetch((block + ahead if past < 0 else following + past) + offset)
                near = near_in_run(bytes_at(block + (start - first) * size), end - start, query, size, most)
            else:  # it is unchecked, or does not exist
                near = (1 << min(RUN, end - start)) - 1
            while near:
                slot = best.batch[count] = start + lowest_bit(near)
                count += rows.states[slot] != ABSENT and (not address_of(mask) or mask[slot] != 0)
                near &= near - 1
            if count >= RUN:
                measure_allowed(job, rows, count, address_of(mask) != 0)
                count = 0
                if best.count == best.room:
                    most = int64(best.distances[0] * rows.bit_count + 0.5)
    measure_allowed(job, rows, count, address_of(mask) != 0)
