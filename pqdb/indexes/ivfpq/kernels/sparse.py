"""Estimating distances for a filter's rows alone, where they are too few to be worth scanning cells for."""

from pqdb.indexes.ivfpq.kernels.exact import is_excluded
from pqdb.indexes.ivfpq.kernels.pool import shrink_pool
from pqdb.indexes.ivfpq.kernels.shapes import ABSENT, CODE_STEP, LOOSE, Index, Job, Rows
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    bytes_at,
    copy_bytes,
    floats_at,
    int32s_at,
    load_bfloat1,
    load_ints16,
    prefetch,
    store,
    uint16s_at,
)
from pqdb.kernels.shapes import ENTRY_CODE, ENTRY_GAIN, ENTRY_OFFSET

_LEAD_ROWS = 64  # between the entry being fetched and the one being summed


@helper
def join_tables(job: Job, index: Index) -> None:
    """One table for each byte of a code, so that two 4-bit codes take one look-up."""
    tables, joined = job.tables, job.byte_tables
    if index.codewords == 256:
        copy_bytes(address_of(joined), address_of(tables), 256 * index.code_bytes)
        return
    for i in range(index.code_bytes):
        for high in range(16):
            store(joined, 256 * i + 16 * high, load_ints16(tables, 32 * i) + tables[32 * i + 16 + high])


@helper
def scan_listed(job: Job, rows: Rows, index: Index, number: int, candidates: int) -> None:
    """Pool the promising rows among those that are listed and coded."""
    join_tables(job, index)
    slots, count, tables, code_bytes = job.listed, job.listed_count, job.byte_tables, index.code_bytes
    first, size, step = address_of(index.entries), ENTRY_CODE + code_bytes, float32(job.table_step)
    cell_scores, biases = job.cell_scores, index.centroid_biases
    for i in range(count):
        slot = int64(slots[i])
        entry, ahead = first + slot * size, first + slots[min(i + _LEAD_ROWS, count - 1)] * size
        prefetch(ahead)
        if slot >= index.entry_count or int32s_at(entry)[0] < 0:  # it has no cell
            continue
        found, place = int64(0), 0
        while place < code_bytes:  # bytes past the code's end meet tables of zeros
            code, table = bytes_at(entry + ENTRY_CODE + place), advance(tables, 256 * place)
            for byte in range(CODE_STEP):
                found += int64(advance(table, 256 * byte)[code[byte]])
            place += CODE_STEP
            prefetch(ahead + ENTRY_CODE + place)
        cell, gain = int32s_at(entry)[0], load_bfloat1(uint16s_at(entry + ENTRY_GAIN))
        estimate = floats_at(entry + ENTRY_OFFSET)[0] + (cell_scores[cell] - biases[cell])
        estimate += float32(found - 128 * code_bytes) * step * gain
        is_promising = estimate < job.pool_bound and ABSENT < rows.states[slot] < LOOSE
        if is_promising and not is_excluded(job, number, slot):
            place = job.pool_count
            job.pool_scores[place], job.pool_slots[place], job.pool_befores[place] = estimate, slot, 0
            job.pool_count += 1
            if job.pool_count >= 2 * candidates + 16:
                shrink_pool(job, candidates, candidates >> 2)
