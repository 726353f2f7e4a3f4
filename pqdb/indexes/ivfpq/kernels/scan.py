"""Scanning cells: estimate 64 scores a step from codes, and pool the promising rows."""

from typing import Any

from pqdb.indexes.ivfpq.kernels.cells import FEWEST_AHEAD, list_cells
from pqdb.indexes.ivfpq.kernels.heap import want
from pqdb.indexes.ivfpq.kernels.pool import admit, settle_pool
from pqdb.indexes.ivfpq.kernels.prepare import dot
from pqdb.indexes.ivfpq.kernels.structs import (
    BLOCK_EXTRA_LINES,
    MERGED,
    OPEN,
    STEP,
    TRAITS,
    WANTED_CELL,
    Index,
    Job,
    Query,
    Rows,
)
from pqdb.kernels.compiler import float32, float64, helper, int64
from pqdb.kernels.isa import join, look_up_bytes, look_up_nibbles
from pqdb.kernels.lanes import (
    address_of,
    advance,
    bytes_at,
    floats16,
    floats64,
    floats_at,
    lane_numbers16,
    load_bfloats64,
    load_floats64,
    prefetch,
    smaller,
    store,
    total,
    uint16s_at,
    where,
    words32,
)
from pqdb.rows.kernels import request

_BYTES_A_SUM = 256  # entries stay under 256, so this many fit in 16 bits
_LEAD_LINES = 112  # cache lines between the block being fetched and the one being scanned
_GAINS, _SLOTS = 256, 384  # where these start, in bytes from a block's offsets
_SLOT_LINES = 4  # which are fetched with a block only where many of its slots will be read
_GROWTH = 4.0  # about how many times as far as its first step a scan goes


@helper
def take_cells(job: Job, index: Index, goal: int, most: int) -> None:
    """The best that are left, until the route would have so many rows or so many cells."""
    cells = job.cells
    taken, lacking = cells.taken, float64(goal - job.route.rows)
    while lacking > 0 and taken < most:
        if taken == cells.listed:
            likely = min(_GROWTH * lacking * index.cells / (index.code_count + 1), most - taken)
            list_cells(job.query, cells, index, likely + FEWEST_AHEAD)
        prefetch(address_of(index.merged) + 16 * cells.order[taken])
        taken, lacking = taken + 1, lacking - cells.groups.sizes[taken]
    cells.taken = taken


@helper
def extend_route(job: Job, rows: Rows, index: Index, goal: int, most: int) -> None:
    """Add the blocks of more cells. Taking all of those first lets their directory entries arrive."""
    route, first, groups = job.route, job.cells.taken, job.cells.groups
    stride, length, blocks = 64 * (index.code_bytes + BLOCK_EXTRA_LINES), route.length, route.blocks
    take_cells(job, index, goal, most)
    for place in range(first, job.cells.taken):
        cell = int64(job.cells.order[place])
        if route.first_state != MERGED and not index.fresh[2 * cell + 1]:
            continue
        prefetch(index.merged[2 * cell])  # starts the walk of the page table early
        for offset in range(0, index.width, 64):
            prefetch(address_of(index.centroids) + cell * index.width + offset)
        for state in range(route.first_state, route.last_state + 1):
            directory = index.merged if state == MERGED else index.fresh
            address, size = directory[2 * cell], directory[2 * cell + 1]
            slots, end = address + 64 * index.code_bytes + _SLOTS, length + (size + 63 >> 6)
            if size and not address:
                want(job.best, WANTED_CELL + cell)
            elif size and state == MERGED:
                request(rows, address, (end - length) * stride)
            for block in range(length, end, 16):
                store(blocks.scores, block, floats16(groups.scores[place]))
                store(blocks.means, block, floats16(groups.means[place]))
                store(blocks.sharpness, block, floats16(groups.sharpness[place]))
                rows_before = floats16(lane_numbers16() + (block - length)) * 64
                store(blocks.sizes, block, smaller(floats16(size) - rows_before, 64))
            while length < end:
                route.stops[2 * length], route.stops[2 * length + 1] = slots, cell << 3 | state
                slots, length = slots + stride, length + 1
            route.rows += size
    route.length = length


@helper
def table_sums(query: Query, index: Index, block: int, ahead: int) -> Any:
    """For each row of a block, what its code adds to a score for each unit of gain."""
    tables, code_bytes, sums = query.tables, index.code_bytes, floats64(0)
    for start in range(0, code_bytes, _BYTES_A_SUM):
        # Whole words are added as they come; taking the high bytes' sum out leaves the low bytes'.
        words, highs = words32(0), words32(0)
        stop = min(start + _BYTES_A_SUM, code_bytes)
        if index.codewords == 16:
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
    zero = float32(128 * code_bytes)  # the sum of entries that stands for 0, at either code width
    return (sums - zero) * float32(query.table_step)


@helper
def estimate_blocks(job: Job, rows: Rows, index: Index, first: int) -> None:
    """Estimate the rows of the route's blocks from `first` on, and pool the promising ones."""
    query, pool, route = job.query, job.pool, job.route
    stops, length, code_bytes = route.stops, route.length, index.code_bytes
    cell, cell_term, gap_sums, gap_squares = -1, float32(0), floats64(0), floats64(0)
    slot_lines = _SLOT_LINES * (pool.is_wary & route.is_selective)
    lines, to_slots = code_bytes + (_SLOTS >> 6) + slot_lines, 64 * code_bytes + _SLOTS
    lead = max(2, min(_LEAD_LINES // lines, 6))
    for block in range(first, min(first + lead, length)):
        for line in range(min(lines, _LEAD_LINES)):
            prefetch(stops[2 * block] - to_slots + 64 * line)
    for block in range(first, length):
        codes, ahead = stops[2 * block] - to_slots, stops[2 * min(block + lead, length - 1)] - to_slots
        if cell != stops[2 * block + 1] >> 3:
            cell = stops[2 * block + 1] >> 3
            centroid = advance(index.centroids, cell * index.width)
            cell_term = index.traits[TRAITS * cell + STEP] * dot(query.point, centroid, index.width)
        sums = table_sums(query, index, codes, ahead)
        for line in range(_SLOTS >> 6):
            prefetch(ahead + 64 * (code_bytes + line))
        for line in range(_SLOT_LINES if slot_lines else 0):
            prefetch(ahead + to_slots + 64 * line)
        offsets = codes + 64 * code_bytes
        estimates = sums * load_bfloats64(uint16s_at(offsets + _GAINS), 0)
        estimates += load_floats64(floats_at(offsets), 0) + cell_term
        store(route.estimates, 64 * block, estimates)
        gaps = (estimates - route.blocks.means[block]) * route.blocks.sharpness[block]
        gaps = where(estimates > OPEN, 0.0, gaps)
        gap_sums, gap_squares = gap_sums + gaps, gap_squares + gaps * gaps
        admit(job, rows, block, estimates < pool.bound)
    route.gaps, route.gap_squares = route.gaps + total(gap_sums), route.gap_squares + total(gap_squares)


@helper
def scan_more(job: Job, rows: Rows, index: Index, goal: int, most: int) -> None:
    """Nothing is scanned, and the route is of no use, if a cell is now wanted."""
    first = job.route.length
    extend_route(job, rows, index, goal, most)
    if not job.best.wanted_count:
        estimate_blocks(job, rows, index, first)
        settle_pool(job, rows)
