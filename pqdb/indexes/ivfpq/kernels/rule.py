"""The stop rule: scan cells, and then measure candidates, until what is unseen is unlikely to matter.

At each pause a small network turns the query's own signs into the odds that a true neighbour is still
missing. Cells may miss `missed_in_cells`, and candidates what is then left of `missed`.
"""

from pqdb.indexes.ivfpq.kernels.cells import FEWEST_AHEAD, list_cells
from pqdb.indexes.ivfpq.kernels.exact import measure_batch
from pqdb.indexes.ivfpq.kernels.pool import (
    copy_between,
    edge_of_best,
    forget_slots,
    is_repeat,
    slot_address,
)
from pqdb.indexes.ivfpq.kernels.rough import exponential, logarithm, logarithms
from pqdb.indexes.ivfpq.kernels.scan import scan_more
from pqdb.indexes.ivfpq.kernels.signs import (
    depth_for,
    read_candidate_signs,
    read_cell_signs,
)
from pqdb.indexes.ivfpq.kernels.structs import (
    BATCH,
    BIASES,
    DIRECT,
    LIMITS,
    OPEN,
    OUTPUTS,
    SIGNS,
    UNITS,
    Index,
    Job,
    Rows,
)
from pqdb.kernels.abi import FAR, Float32s
from pqdb.kernels.compiler import float64, helper, int64
from pqdb.kernels.lanes import (
    advance,
    floats16,
    floats64,
    int32s_at,
    larger,
    load_floats16,
    load_floats64,
    smaller,
    store,
    total,
)

# For each stage: the power of its work by which misses fall, the largest step between two pauses, and a
# step so small that it is taken without asking again.
_CELL_POWER, _LARGEST_CELL_STEP, _SURE_CELL_STEP = 1.6, 3.0, 1.25
_FEW_ROWS = 1500  # cost about what asking does, so that up to a doubling by so many is also taken as sure
_CANDIDATE_POWER, _LARGEST_CANDIDATE_STEP, _SURE_CANDIDATE_STEP = 3.0, 3.0, 1.2
# Rows that lie closer together than the codes can tell err alike, which looks like no error at all.
_LEAST_MARGIN = 0.6


@helper
def log_odds(weights: Float32s, signs: Float32s) -> float:
    """One layer of rectified units beside a linear term. Signs are held to the range that was fitted."""
    direct, limits = floats16(0), advance(weights, LIMITS * UNITS)
    for i in range(0, SIGNS, 16):
        raw = load_floats16(signs, i)
        squashed = logarithms(larger(raw, 0.0) + 1.0) - logarithms(larger(raw * -1.0, 0.0) + 1.0)
        squashed = smaller(larger(squashed, load_floats16(limits, i)), load_floats16(limits, SIGNS + i))
        store(signs, i, squashed)
        direct += squashed * load_floats16(weights, DIRECT * UNITS + i)
    even, odd = load_floats64(weights, BIASES * UNITS), floats64(0)
    for i in range(0, SIGNS, 2):
        even += load_floats64(weights, i * UNITS) * signs[i]
        odd += load_floats64(weights, (i + 1) * UNITS) * signs[i + 1]
    units = larger(even + odd, 0.0) * load_floats64(weights, OUTPUTS * UNITS)
    return total(units) + total(direct) + weights[DIRECT * UNITS + SIGNS]


@helper
def probe_cells(job: Job, rows: Rows, index: Index) -> float:
    """Returns the share of the neighbours that is likely missed, or -1 if exact search is now cheaper."""
    effort, cells, route, pool, rule = job.effort, job.cells, job.route, job.pool, job.rule
    most_odds = logarithm(effort.missed_in_cells / (1 - effort.missed_in_cells))
    goal = effort.first_rows
    while goal <= effort.most_rows:
        scan_more(job, rows, index, goal, index.cells)
        if route.rows == index.code_count or job.best.wanted_count:
            return 0.0
        if pool.count < depth_for(effort.own_hits) or pool.count < effort.k << index.spilled:
            goal = 2 * route.rows
            continue
        if cells.listed < min(cells.taken + FEWEST_AHEAD // 2, index.cells):
            list_cells(job.query, cells, index, float64(cells.taken + FEWEST_AHEAD))
        read_cell_signs(job, rows, index)
        excess = log_odds(rule.cell_weights, rule.cell_signs) + effort.cell_bias - most_odds
        if excess <= 0:
            return effort.missed_in_cells * exponential(excess)
        step = min(exponential(excess / _CELL_POWER), _LARGEST_CELL_STEP)
        goal = int64(route.rows * step) + 1
        if step <= _SURE_CELL_STEP or (step <= 2 and goal - route.rows <= _FEW_ROWS):
            scan_more(job, rows, index, goal, index.cells)
            return effort.missed_in_cells
    return -1.0


@helper
def measure_best(job: Job, rows: Rows, goal: int) -> None:
    """Bring the shortlist up to the rows of the best `goal` estimates, and any that tie with them."""
    pool, shortlist = job.pool, job.shortlist
    edge, slots, scores = edge_of_best(job, rows, goal), shortlist.slots, shortlist.scores
    first = count = shortlist.count
    end = copy_between(job, shortlist.edge, edge, scores, slots, first)
    forget_slots(pool, end)
    for i in range(first):
        is_repeat(pool, int64(slots[i]))
    for i in range(first, end):
        slot = int64(int32s_at(slot_address(job.route, int64(slots[i])))[0])
        slots[count], scores[count] = slot, scores[i]
        count += not is_repeat(pool, slot)
    shortlist.count, shortlist.taken, shortlist.edge = count, shortlist.taken + end - first, edge
    for start in range(first, count, BATCH):
        distances = advance(shortlist.distances, start)
        measure_batch(job, rows, advance(slots, start), distances, min(BATCH, count - start))


@helper
def rerank(job: Job, rows: Rows, index: Index, missed: float) -> bool:
    """Measure candidates until they likely miss no more than `missed`. False if exact search is cheaper."""
    effort, shortlist, best, rule = job.effort, job.shortlist, job.best, job.rule
    most_odds, goal = logarithm(missed / (1 - missed)), effort.first_candidates
    # Estimates say nothing of what the rotation left out of a query, so much of that calls for more care.
    blind = job.query.lost_square / (job.query.cell_gap + job.query.lost_square)
    most_odds -= 2 * blind * blind
    shortlist.count, shortlist.taken, shortlist.edge = 0, 0, -FAR
    is_last, is_done = effort.candidates > 0, False
    while goal <= effort.most_candidates and not is_done:
        measure_best(job, rows, goal)
        step = _SURE_CANDIDATE_STEP
        if shortlist.edge >= job.pool.bound and job.pool.bound < OPEN:
            break
        if best.wanted_count or shortlist.edge == OPEN:
            is_done = True
        elif best.count == best.room:
            is_done = is_last
            if not is_done:
                margin = read_candidate_signs(job, rows, index)
                odds = log_odds(rule.candidate_weights, rule.candidate_signs) + effort.candidate_bias
                excess = odds - most_odds if margin > _LEAST_MARGIN else _CANDIDATE_POWER
                step = min(exponential(excess / _CANDIDATE_POWER), _LARGEST_CANDIDATE_STEP)
                is_done, is_last = excess <= 0, step <= _SURE_CANDIDATE_STEP
        goal = int64(shortlist.taken * step) + 1
    job.tally[1] += shortlist.count
    return is_done
