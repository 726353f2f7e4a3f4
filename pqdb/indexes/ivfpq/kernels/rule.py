"""The stop rule: find candidates, and then measure them, until what is unseen is unlikely to matter.

Candidates come from a scan of cells or from a walk of the graph. At each pause of any stage, a small network
turns the query's own signals into the odds that a true neighbour is still missing. Finding may miss
`missed_in_cells`, and measuring what is then left of `missed`.
"""

from typing import Any

from pqdb.indexes.ivfpq.kernels.cells import FEWEST_AHEAD, list_cells
from pqdb.indexes.ivfpq.kernels.exact import measure_batch
from pqdb.indexes.ivfpq.kernels.heap import want
from pqdb.indexes.ivfpq.kernels.pool import (
    copy_between,
    edge_of_best,
    empty_route,
    forget_slots,
    is_repeat,
    slot_at,
)
from pqdb.indexes.ivfpq.kernels.rough import exponential, logarithm, logarithms
from pqdb.indexes.ivfpq.kernels.scan import scan_more
from pqdb.indexes.ivfpq.kernels.signal_structs import BIASES, DIRECT, GAINS, LIMITS, OUTPUTS, SIGNALS, UNITS
from pqdb.indexes.ivfpq.kernels.signals import (
    depth_for,
    read_candidate_signals,
    read_cell_signals,
    read_walk_signals,
    refuses_the_best,
    unseen_share,
)
from pqdb.indexes.ivfpq.kernels.structs import (
    BATCH,
    ENERGY,
    FRESH,
    OPEN,
    TRAITS,
    WANTED_GRAPH,
    Index,
    Job,
    Rows,
)
from pqdb.indexes.ivfpq.kernels.walk import end_walk, start_walk, walk_more
from pqdb.kernels.abi import FAR, Float32s
from pqdb.kernels.compiler import float64, helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    doubles_at,
    floats16,
    floats64,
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
_WALK_POWER, _LARGEST_WALK_STEP, _SURE_WALK_STEP = 1.6, 2.5, 1.25
_CANDIDATE_POWER, _LARGEST_CANDIDATE_STEP, _SURE_CANDIDATE_STEP = 3.0, 3.0, 1.2
# Rows that lie closer together than the codes can tell err alike, which looks like no error at all.
_LEAST_MARGIN = 0.6
_BLIND_CAUTION = 4.0  # for candidates, where all of a query lies along axes that were left out
_USUAL_GAP, _SLIGHT_SHARE = 1.3, 0.05  # of a cell's mean squared residual, and of a query's energy
_CAUTION, _MOST_CAUTION = 2.5, 1.4


@helper
def log_odds(job: Job, weights: Float32s, signals: Any) -> float:
    """One layer of rectified units beside a linear term.

    Each signal is multiplied by its gain, squashed by sign(x) ln(1 + |x|), and held to the fitted range.
    """
    given, inputs = doubles_at(address_of(signals)), job.rule.squashed
    direct, limits = floats16(0), advance(weights, LIMITS * UNITS)
    for i in range(0, SIGNALS, 16):
        raw = load_floats16(given, i) * load_floats16(weights, GAINS * UNITS + i)
        squashed = logarithms(larger(raw, 0.0) + 1.0) - logarithms(larger(raw * -1.0, 0.0) + 1.0)
        squashed = smaller(larger(squashed, load_floats16(limits, i)), load_floats16(limits, SIGNALS + i))
        store(inputs, i, squashed)
        direct += squashed * load_floats16(weights, DIRECT * UNITS + i)
    even, odd = load_floats64(weights, BIASES * UNITS), floats64(0)
    for i in range(0, SIGNALS, 2):
        even += load_floats64(weights, i * UNITS) * inputs[i]
        odd += load_floats64(weights, (i + 1) * UNITS) * inputs[i + 1]
    units = larger(even + odd, 0.0) * load_floats64(weights, OUTPUTS * UNITS)
    return total(units) + total(direct) + weights[DIRECT * UNITS + SIGNALS]


@helper
def caution_for(job: Job, rows: Rows, index: Index) -> float:
    """Added to the log odds for a query unlike the rows, since calibration has tried only those like them.

    Such a query lies farther from its nearest cell than rows do, or more along the axes that were left out.
    """
    query, usual_gap = job.query, max(index.traits[TRAITS * job.cells.order[0] + ENERGY], index.mean_energy)
    unseen = query.lost_square / (query.point_square + query.lost_square + 1e-12)
    farther = query.pull * query.cell_gap / (_USUAL_GAP * usual_gap)
    strangeness = max(farther, unseen / (index.code_error * rows.dim + _SLIGHT_SHARE), 1.0)
    return min(_CAUTION * logarithm(strangeness), _MOST_CAUTION)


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
        read_cell_signals(job, rows, index)
        excess = log_odds(job, rule.cell_weights, rule.cell_signals) + effort.cell_bias - most_odds
        excess += caution_for(job, rows, index)
        if excess <= 0:
            return effort.missed_in_cells * exponential(excess)
        step = min(exponential(excess / _CELL_POWER), _LARGEST_CELL_STEP)
        goal = int64(route.rows * step) + 1
        if step <= _SURE_CELL_STEP or (step <= 2 and goal - route.rows <= _FEW_ROWS):
            scan_more(job, rows, index, goal, index.cells)
            return effort.missed_in_cells
    return -1.0


@helper
def walk_graph(job: Job, rows: Rows, index: Index) -> float:
    """Returns the share of the neighbours that is likely missed, or -1 if scanning cells is now cheaper."""
    effort, frontier, rule = job.effort, job.frontier, job.rule
    most_odds = logarithm(effort.missed_in_cells / (1 - effort.missed_in_cells))
    goal, is_last = effort.first_walked, False
    while goal <= effort.most_walked and walk_more(job, rows, index, goal):
        if is_last:
            return effort.missed_in_cells
        if job.pool.count < max(depth_for(effort.own_hits), effort.k):
            goal *= 2
            continue
        read_walk_signals(job, rows, index)
        excess = log_odds(job, rule.walk_weights, rule.walk_signals) + effort.walk_bias - most_odds
        excess += caution_for(job, rows, index)
        if excess <= 0:
            return effort.missed_in_cells * exponential(excess)
        step = min(exponential(excess / _WALK_POWER), _LARGEST_WALK_STEP)
        goal, is_last = int64(max(frontier.expanded, goal) * step) + 1, step <= _SURE_WALK_STEP
    return -1.0


@helper
def can_walk(job: Job, rows: Rows, index: Index) -> bool:
    """A walk touches hundreds of pages, so it is not for a cold file."""
    graph = index.graph
    if not job.effort.first_walked or job.effort.estimates or not graph.vertices or rows.paging[0]:
        return False
    if not graph.is_checked and not job.has_asked_for_graph:
        want(job.best, int64(WANTED_GRAPH))
    return graph.is_checked != 0


@helper
def find_candidates(job: Job, rows: Rows, index: Index) -> float:
    """Returns the share of the neighbours that is likely missed, or -1 if exact search is cheaper."""
    if can_walk(job, rows, index):
        start_walk(job, index)
        missed = walk_graph(job, rows, index)
        end_walk(job, index)
        job.tally[2] += job.frontier.expanded if missed >= 0 else 0
        if missed >= 0 and index.last_state == FRESH:  # such rows have no edges yet
            job.route.first_state, job.cells.taken = FRESH, 0
            goal = job.route.rows + int64(job.frontier.expanded * job.effort.fresh_scan)
            scan_more(job, rows, index, goal, index.cells)
        if missed >= 0:
            return missed
        empty_route(job, index)
    return 0.0 if job.best.wanted_count else probe_cells(job, rows, index)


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
        slot = slot_at(job.route, int64(slots[i]))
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
    blind = unseen_share(job.query)
    most_odds -= _BLIND_CAUTION * blind * blind
    shortlist.count, shortlist.taken, shortlist.edge = 0, 0, -FAR
    is_last, is_done = effort.candidates > 0, False
    is_mostly_scanned = 2 * job.route.rows > index.code_count and not effort.cells | effort.candidates
    while goal <= effort.most_candidates and not is_done:
        measure_best(job, rows, goal)
        step = _SURE_CANDIDATE_STEP
        if shortlist.edge >= job.pool.bound and job.pool.bound < OPEN:
            break
        if best.wanted_count or shortlist.edge == OPEN:
            is_done = True
        elif is_mostly_scanned and refuses_the_best(job):
            break  # the hits lie so far out that the codes hardly tell them apart
        elif best.count == best.room:
            is_done = is_last
            if not is_done:
                margin = read_candidate_signals(job, rows, index)
                odds = log_odds(job, rule.candidate_weights, rule.candidate_signals) + effort.candidate_bias
                excess = odds - most_odds if margin > _LEAST_MARGIN else _CANDIDATE_POWER
                step = min(exponential(excess / _CANDIDATE_POWER), _LARGEST_CANDIDATE_STEP)
                is_done, is_last = excess <= 0, step <= _SURE_CANDIDATE_STEP
        goal = int64(shortlist.taken * step) + 1
    job.tally[1] += shortlist.count
    return is_done
