"""Scanning cells: estimate 64 distances a step from codes, and pool the promising rows."""

from typing import Any

from pqdb.indexes.ivfpq.kernels.exact import is_excluded
from pqdb.indexes.ivfpq.kernels.pool import shrink_pool
from pqdb.indexes.ivfpq.kernels.prepare import best_group, dot, take_cell
from pqdb.indexes.ivfpq.kernels.shapes import (
    BLOCK_EXTRA_LINES,
    FRESH,
    MERGED,
    MOST_WEIGHTED,
    STEPS_A_DOUBLING,
    Index,
    Job,
    Rows,
)
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.isa import HAS_COMPRESS, join, look_up_bytes, look_up_nibbles, store_chosen
from pqdb.kernels.lanes import (
    address_of,
    advance,
    bytes_at,
    count_bits,
    floats64,
    floats_at,
    int32s_at,
    ints16,
    load_bfloats64,
    load_floats16,
    load_floats64,
    load_ints16,
    load_ints64,
    lowest_bit,
    prefetch,
    store,
    uint16s_at,
    words32,
)
from pqdb.kernels.shapes import UInt8s

_BYTES_A_SUM = 256  # entries stay under 256, so this many fit in 16 bits
_LEAD_LINES = 112  # cache lines between the block being fetched and the one being scanned


@helper
def step_of(weighted: int) -> int:
    doublings = 0
    while weighted >= 2 * STEPS_A_DOUBLING:
        weighted, doublings = weighted >> 1, doublings + 1
    return STEPS_A_DOUBLING * doublings + weighted


@helper
def plan_route(
    job: Job, index: Index, cells: int, scanned: int, goal: int, most_cells: int, is_weighted: bool
) -> tuple[int, int, int]:
    """List the blocks of the next cells, up to `goal` rows. Returns blocks, and new cells and scanned.

    Weighted, the count is multiplied by the fourth power of how much farther the next cell is than the
    first. A query with a clear nearest cell then stops early, and one among many alike goes on.
    """
    route, stride, length = job.route, 64 * (index.code_bytes + BLOCK_EXTRA_LINES), 0
    while cells < most_cells:
        group, counted = best_group(job, index), scanned
        if is_weighted:
            ratio = 1 + (job.group_scores[group] - job.first_score) / job.first_scale
            counted = int64(min(scanned * (ratio * ratio) * (ratio * ratio), MOST_WEIGHTED))
        if counted >= goal:
            break
        cell, before = take_cell(job, group), scanned
        for offset in range(0, index.width, 64):
            prefetch(address_of(index.centroids) + cell * index.width + offset)
        for layer in range(MERGED, FRESH + 1):
            directory = index.merged if layer == MERGED else index.fresh
            for block in range((directory[2 * cell + 1] + 63) >> 6):
                route[3 * length] = directory[2 * cell] + block * stride
                route[3 * length + 1] = cell << 2 | layer
                route[3 * length + 2] = counted if job.trace else min(before, MOST_WEIGHTED)
                length += 1
            scanned += directory[2 * cell + 1]
        if job.trace:
            job.rows_by_step[step_of(counted)] += scanned - before
        cells += 1
    return length, cells, scanned


@helper
def sum_entries(tables: UInt8s, codewords: int, block: int, code_bytes: int, ahead: int) -> Any:
    """For each row of a block, the sum of its codes' table entries."""
    sums = floats64(0)
    for start in range(0, code_bytes, _BYTES_A_SUM):
        # Whole words are added as they come; taking the high bytes' sum out leaves the low bytes'.
        words, highs = words32(0), words32(0)
        stop = min(start + _BYTES_A_SUM, code_bytes)
        if codewords == 16:
            for i in range(start, stop):
                prefetch(ahead + 64 * i)
                found = look_up_nibbles(advance(tables, 32 * i), bytes_at(block + 64 * i))
                words, highs = words + found, highs + (found >> 8)
        else:
            for i in range(start, stop):
                prefetch(ahead + 64 * i)
                found = look_up_bytes(advance(tables, 256 * i), bytes_at(block + 64 * i))
                words, highs = words + found, highs + (found >> 8)
        sums += floats64(join(words - (highs << 8), highs))
    return sums


@helper
def scan_route(job: Job, rows: Rows, index: Index, number: int, length: int, candidates: int) -> None:
    route, code_bytes, scores = job.route, index.code_bytes, job.block_scores
    step = float32(job.table_step)
    zero = float32(128 * code_bytes)  # the sum of entries that stands for 0, at either code width
    cell, cell_term = -1, float32(0)
    lone = -1  # the one row to leave out, which is the query's own in an item-to-item search
    if job.excluding and not job.masked and rows.all_merged_current:
        start, end = job.list_spans[2 * number], job.list_spans[2 * number + 1]
        lone = job.lists[start] if end == start + 1 else -1
    lines = code_bytes + BLOCK_EXTRA_LINES
    lead = max(2, min(_LEAD_LINES // lines, 5))
    for position in range(min(lead, length)):
        for line in range(min(lines, _LEAD_LINES)):
            prefetch(route[3 * position] + 64 * line)
    for position in range(length):
        block, layer = route[3 * position], route[3 * position + 1] & 3
        ahead = route[3 * min(position + lead, length - 1)]
        if cell != route[3 * position + 1] >> 2:
            cell = route[3 * position + 1] >> 2
            centroid = advance(index.centroids, cell * index.width)
            cell_term = index.centroid_steps[cell] * dot(job.point, centroid, index.width)
        sums = sum_entries(job.tables, index.codewords, block, code_bytes, ahead)
        for line in range(BLOCK_EXTRA_LINES):
            prefetch(ahead + 64 * (code_bytes + line))
        extras = block + 64 * code_bytes
        estimates = (sums - zero) * step * load_bfloats64(uint16s_at(extras + 256), 0)
        estimates += load_floats64(floats_at(extras), 0) + cell_term
        promising = estimates < job.pool_bound
        if not promising:
            continue
        store(scores, 0, estimates)
        slots, before = int32s_at(extras + 384), route[3 * position + 2]
        pool_scores, pool_slots, befores = job.pool_scores, job.pool_slots, job.pool_befores
        count = job.pool_count
        all_allowed = not (job.masked or job.excluding) and layer == MERGED and rows.all_merged_current
        if lone >= 0 and layer == MERGED:
            promising &= ~(load_ints64(slots, 0) == lone)
            all_allowed = True
        if HAS_COMPRESS and all_allowed:
            for lane in range(0, 64, 16):
                chosen = promising >> lane & 0xFFFF
                store_chosen(pool_scores, count, load_floats16(scores, lane), chosen)
                store_chosen(pool_slots, count, load_ints16(slots, lane), chosen)
                store(befores, count, ints16(before))
                count += count_bits(chosen)
            promising = 0
        while promising:
            lane = lowest_bit(promising)
            promising &= promising - 1
            slot = int64(slots[lane])
            if all_allowed or (
                (not job.masked or job.mask[slot])
                and (rows.states[slot] == layer)
                and not is_excluded(job, number, slot)
            ):
                pool_scores[count], pool_slots[count], befores[count] = scores[lane], slot, before
                count += 1
        job.pool_count = count
        if count >= 2 * candidates + 16:
            shrink_pool(job, candidates, candidates >> 2)
