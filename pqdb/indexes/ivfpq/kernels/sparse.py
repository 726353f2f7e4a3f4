"""Estimating distances for a filter's rows alone, where they are too few to be worth scanning cells for."""

from pqdb.indexes.ivfpq.kernels.shapes import ABSENT, CODE_STEP, UNCODED, Index, Job, Query, Rows
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    bytes_at,
    copy_bytes,
    floats64,
    floats_at,
    int32s_at,
    load_bfloat1,
    load_ints16,
    prefetch,
    store,
    uint16s_at,
)
from pqdb.kernels.shapes import ENTRY_CODE, ENTRY_GAIN, ENTRY_OFFSET, FAR

_LEAD_ROWS = 64  # between the entry being fetched and the one being summed


@helper
def join_tables(query: Query, index: Index) -> None:
    """One table for each byte of a code, so that two 4-bit codes take one look-up."""
    tables, joined = query.tables, query.byte_tables
    if index.codewords == 256:
        copy_bytes(address_of(joined), address_of(tables), 256 * index.code_bytes)
        return
    for i in range(index.code_bytes):
        for high in range(16):
            store(joined, 256 * i + 16 * high, load_ints16(tables, 32 * i) + tables[32 * i + 16 + high])


@helper
def send_for_entry(entry: int, size: int) -> None:
    """With the bytes past its end that `entry_estimate` reads."""
    last = entry + ENTRY_CODE + ((size - ENTRY_CODE + CODE_STEP - 1) & -CODE_STEP) - 1
    prefetch(last)
    while entry < last:
        prefetch(entry)
        entry += 64


@helper
def entry_estimate(query: Query, index: Index, entry: int) -> float:
    """The score of the entry at an address, without its cell's term."""
    found, place, tables, code_bytes = int64(0), 0, query.byte_tables, index.code_bytes
    while place < code_bytes:  # bytes past the code's end meet tables of zeros
        code, table = bytes_at(entry + ENTRY_CODE + place), advance(tables, 256 * place)
        for byte in range(CODE_STEP):
            found += int64(advance(table, 256 * byte)[code[byte]])
        place += CODE_STEP
    gain = float32(query.table_step) * load_bfloat1(uint16s_at(entry + ENTRY_GAIN))
    return floats_at(entry + ENTRY_OFFSET)[0] + float32(found - 128 * code_bytes) * gain


@helper
def scan_listed(job: Job, rows: Rows, index: Index) -> None:
    """Make a route of the listed rows, 64 a block, and estimate those that are coded."""
    query, route, slots, count = job.query, job.route, job.allowed.listed, job.allowed.listed_count
    join_tables(query, index)
    first, size, estimates = address_of(index.entries), ENTRY_CODE + index.code_bytes, route.estimates
    cell_scores, biases = job.cells.scores, index.fine_centroids.biases
    route.rows, route.length = count, (count + 63) >> 6
    for block in range(route.length):
        route.stops[2 * block] = address_of(slots) + 256 * block
        store(estimates, 64 * block, floats64(FAR))
    for i in range(count):
        slot = int64(slots[i])
        entry = first + slot * size
        send_for_entry(first + slots[min(i + _LEAD_ROWS, count - 1)] * size, size)
        if slot >= index.entry_count or int32s_at(entry)[0] < 0 or not ABSENT < rows.states[slot] < UNCODED:
            continue
        cell = int32s_at(entry)[0]
        estimates[i] = cell_scores[cell] - biases[cell] + entry_estimate(query, index, entry)
