"""Reading the stop rule's signals off a search. `signal_structs.py` says what each one means."""

from pqdb.indexes.ivfpq.kernels.frontier import best_waiting
from pqdb.indexes.ivfpq.kernels.pool import copy_between, forget_slots, is_repeat, slot_at
from pqdb.indexes.ivfpq.kernels.rough import exponentials
from pqdb.indexes.ivfpq.kernels.selecting import count_up_to, cutoff
from pqdb.indexes.ivfpq.kernels.structs import (
    OPEN,
    SAMPLE,
    WALKED,
    Groups,
    Index,
    Job,
    Pool,
    Query,
    Route,
    Rows,
)
from pqdb.kernels.abi import FAR
from pqdb.kernels.compiler import float32, float64, helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    count_bits,
    floats16,
    floats64,
    larger,
    least,
    load_floats16,
    load_floats64,
    load_ints16,
    smaller,
    square_root,
    total,
    where,
)
from pqdb.rows.structs import DOT

_LATER_CELL = 15  # its place in the order
_TINY = 1e-30
_MANY_LEFT_OUT, _MOSTLY_REFUSED = 8, 2.0  # rows, and times the filter's usual share
_MOST_SAMPLED = 200  # measured rows, from which the estimates' errors are judged


@helper
def depth_for(hits: int) -> int:
    """How many of the best estimates are looked at. The hits alone may be too few to tell much."""
    return 2 * hits + 16


@helper
def chances(
    groups: Groups, start: int, stop: int, edge: float, shift: float, width: float, pivot: float, step: float
) -> tuple[float, float, float, float]:
    """Rows, each weighed by its chance to score under `edge`, under four shapes of tail.

    Three fall with the widths from the group's mean to the edge, and one with its score alone.
    """
    slow, middling, fast, by_score = floats16(0), floats16(0), floats16(0), floats16(0)
    under, a_width, a_step = float32(edge), float32(-1 / width), float32(-1 / step)
    moved, middle = float32(shift * a_width), float32(pivot)
    for i in range(start, stop, 16):
        gaps = (load_floats16(groups.means, i) - under) * load_floats16(groups.sharpness, i)
        chance = exponentials(smaller(larger(gaps * a_width + moved, -20.0), 0.0))
        plain = exponentials(
            smaller(larger((load_floats16(groups.scores, i) - middle) * a_step, -60.0), 60.0)
        )
        sizes, squared = load_floats16(groups.sizes, i), chance * chance
        if stop - i < 16:
            sizes = where(-1 << (stop - i), 0.0, sizes)
        slow, middling = slow + sizes * chance, middling + sizes * squared
        fast, by_score = fast + sizes * squared * squared, by_score + sizes * plain
    return total(slow) + _TINY, total(middling) + _TINY, total(fast) + _TINY, total(by_score) + _TINY


@helper
def tail_of(route: Route) -> tuple[float, float, float]:
    """The mean, deviation and least of the later half's 64 minima by lane, allowed or not. They describe its
    tail where it has no hits."""
    minima = floats64(FAR)
    for block in range(route.length >> 1, route.length):
        minima = smaller(minima, load_floats64(route.estimates, 64 * block))
    lowest, unused = least(minima), minima > OPEN
    lanes, rises = 64 - count_bits(unused), where(unused, 0.0, minima - lowest)
    rise = total(rises) / lanes
    return lowest + rise, square_root(max(total(rises * rises) / lanes - rise * rise, 1e-16)), lowest


@helper
def count_best(pool: Pool, edge: float, length: int) -> tuple[int, int, int, int]:
    """The pool's estimates up to `edge`: all, and those met in the route's last 3/4, 1/2 and 1/4."""
    count = late = later = latest = 0
    for i in range(0, pool.count, 16):
        chosen = (load_floats16(pool.scores, i) <= edge) & ~(-1 << min(pool.count - i, 16))
        blocks = load_ints16(pool.places, i) >> 6
        count += count_bits(chosen)
        late += count_bits(chosen & ~(blocks < length >> 2))
        later += count_bits(chosen & ~(blocks < length >> 1))
        latest += count_bits(chosen & ~(blocks < 3 * length >> 2))
    return count, late, later, latest


@helper
def count_repeats(job: Job, hits: int, count: int) -> tuple[int, int]:
    """Among the first so many places on the shortlist, and among so many more."""
    places, repeats, repeated_hits = job.shortlist.slots, 0, 0
    forget_slots(job.pool, count)
    for i in range(count):
        repeats += is_repeat(job.pool, slot_at(job.route, int64(places[i])))
        repeated_hits = repeats if i < hits else repeated_hits
    return repeated_hits, repeats


@helper
def kth_and_last_good(job: Job) -> tuple[float, float]:
    """The pool holds at least `depth_for` the hits, and the heap the rows that were measured beforehand."""
    pool, best, query, k = job.pool, job.best, job.query, job.effort.own_hits
    last_good = cutoff(pool.scores, pool.count, depth_for(k), k >> 2)
    for i in range(best.count):
        pool.scores[pool.count + i] = min(max((best.distances[i] - query.shift) / query.stretch, -1e18), 1e18)
    return cutoff(pool.scores, pool.count + best.count, k, k >> 4), last_good


@helper
def unseen_share(query: Query) -> float:
    return query.lost_square / (query.cell_gap + query.lost_square)


@helper
def table_energy(query: Query, dim: int) -> float:
    return query.table_energy * dim / (query.point_square + query.lost_square + 1e-12)


@helper
def usual_error(query: Query, index: Index) -> float:
    """Of an estimate."""
    return square_root((query.cell_gap + query.lost_square) * index.code_error)


@helper
def read_cell_signals(job: Job, rows: Rows, index: Index) -> None:
    route, pool, query, signals = job.route, job.pool, job.query, job.rule.cell_signals
    k, length, cells, next_cell = job.effort.own_hits, route.length, job.cells.groups, job.cells.taken
    edge, deep = kth_and_last_good(job)
    if index.spilled:  # their slots arrive while the other signals are read
        scores, places = job.shortlist.scores, job.shortlist.slots
        copy_between(job, edge, deep, scores, places, copy_between(job, -FAR, edge, scores, places, int64(0)))
    hits, late_hits, later_hits, _ = count_best(pool, edge, length)
    good, late, later, latest = count_best(pool, deep, length)
    anywhere, later_anywhere = good, later  # the same among all rows, allowed or not
    if route.is_selective:
        half = 64 * (length >> 1)
        later_anywhere = count_up_to(advance(route.estimates, half), 64 * length - half, deep)
        anywhere = later_anywhere + count_up_to(route.estimates, half, deep)
    shift = route.gaps / route.rows
    width = square_root(max(route.gap_squares / route.rows - shift * shift, 1e-12))
    tail, step, lowest = tail_of(route)
    pivot, between = cells.scores[next_cell], (edge + deep) / 2
    early = chances(route.blocks, int64(0), length >> 1, between, shift, width, pivot, step)
    recent = chances(route.blocks, length >> 1, length, between, shift, width, pivot, step)
    unseen = chances(cells, next_cell, job.cells.listed + SAMPLE, between, shift, width, pivot, step)
    # A row met in both of its cells tells, as a recapture does, that few are unmet.
    repeated_hits, repeated = count_repeats(job, hits, good * index.spilled)
    sharpness = cells.sharpness[next_cell] / width
    signals.unscanned_slow_tail = unseen[0] / (early[0] + recent[0])
    signals.unscanned_middling_tail = unseen[1] / (early[1] + recent[1])
    signals.unscanned_fast_tail = unseen[2] / (early[2] + recent[2])
    signals.unscanned_by_score = unseen[3] / (early[3] + recent[3])
    signals.unscanned_to_later_half = unseen[1] / recent[1]
    signals.unscanned_to_later_half_by_score = unseen[3] / recent[3]
    signals.nearest_cell_distance = query.cell_gap * route.blocks.sharpness[0]
    signals.hits_in_last_three_quarters = (late_hits + 0.5) / k
    signals.hits_in_last_half = (later_hits + 0.5) / k
    signals.good_in_last_three_quarters = (late + 0.5) / good
    signals.good_in_last_half = (later + 0.5) / good
    signals.good_in_last_quarter = (latest + 0.5) / good
    signals.unfiltered_good_in_last_half = (later_anywhere + 0.5) / anywhere
    signals.good_met_once = index.spilled * (1 - 2 * repeated / good)
    signals.hits_met_once = index.spilled * (1 - 2 * repeated_hits / max(hits, 2))
    signals.k = k
    signals.refused_per_good = anywhere / good - 1
    signals.refused_per_row = 1 / job.effort.matching - 1
    signals.cells_scanned = next_cell
    signals.scanned_to_unscanned = route.rows / (index.code_count - route.rows + 1)
    signals.next_cell_past_kth_in_widths = (cells.means[next_cell] - edge) * sharpness + shift / width
    signals.first_cell_past_kth_in_widths = (
        (route.blocks.means[0] - edge) * route.blocks.sharpness[0] + shift
    ) / width
    signals.last_good_past_kth_in_widths = (deep - edge) * sharpness
    signals.step_in_widths = step * sharpness
    signals.later_half_past_kth_in_steps = (tail - edge) / step
    signals.best_of_later_half_past_kth_in_steps = (lowest - edge) / step
    signals.next_cell_past_kth_in_steps = (pivot - edge) / step
    signals.next_cell_past_first_in_steps = (pivot - route.blocks.scores[0]) / step
    signals.width = width
    signals.unseen_share = unseen_share(query)
    signals.is_dot = rows.metric == DOT
    signals.rows_in_two_cells = index.spilled


@helper
def count_from_edges(job: Job, kth: float, count: int) -> tuple[int, int, int]:
    """Of so many on the shortlist, those that edges led to: the hits, all, and those of later edges."""
    stops, places, scores, frontier = job.route.stops, job.shortlist.slots, job.shortlist.scores, job.frontier
    hits = good = later = 0
    for i in range(count):
        block = places[i] >> 6
        is_walked = stops[2 * block + 1] & WALKED != 0
        is_later = stops[2 * block] >= address_of(advance(frontier.met, frontier.count >> 1 & -64))
        hits += is_walked & (scores[i] <= kth)
        good, later = good + is_walked, later + (is_walked & is_later)
    return hits, good, later


@helper
def read_walk_signals(job: Job, rows: Rows, index: Index) -> None:
    route, pool, query, frontier, signals = (
        job.route,
        job.pool,
        job.query,
        job.frontier,
        job.rule.walk_signals,
    )
    k, met, expanded, cells = job.effort.own_hits, frontier.scored, max(frontier.expanded, 1), job.cells
    kth, last_good = kth_and_last_good(job)
    _, late_hits, later_hits, _ = count_best(pool, kth, route.length)
    good, _, later, latest = count_best(pool, last_good, route.length)
    copy_between(job, -FAR, last_good, job.shortlist.scores, job.shortlist.slots, int64(0))
    walked_hits, walked, walked_later = count_from_edges(job, kth, good)
    anywhere = count_up_to(route.estimates, met, last_good) if route.is_selective else good
    error, coming = usual_error(query, index), min(best_waiting(frontier), float32(1e18))
    best = cutoff(pool.scores, pool.count, int64(1), int64(0))
    reach = max(kth * query.pull + query.reach, 0.0) + query.lost_square + error
    signals.k = k
    signals.expanded = expanded
    signals.expanded_per_good = expanded / max(anywhere, 1)
    signals.met_per_expanded = (route.rows - frontier.scanned) / expanded
    signals.hits_from_edges = (walked_hits + 0.5) / k
    signals.good_from_edges = (walked + 0.5) / good
    signals.good_from_later_edges = (walked_later + 0.5) / good
    signals.cells_scanned = cells.taken
    signals.next_cell_past_kth_in_errors = (
        cells.groups.means[min(cells.taken, cells.listed - 1)] - kth
    ) / error
    signals.lately_met_per_expanded = frontier.novelty
    signals.hits_in_last_three_quarters = (late_hits + 0.5) / k
    signals.hits_in_last_half = (later_hits + 0.5) / k
    signals.good_in_last_half = (later + 0.5) / good
    signals.good_in_last_quarter = (latest + 0.5) / good
    signals.refused_per_good = anywhere / good - 1
    signals.refused_per_row = 1 / job.effort.matching - 1
    signals.next_past_kth_in_errors = (coming - kth) / error
    signals.next_past_last_good_in_errors = (coming - last_good) / error
    signals.last_good_past_kth_in_errors = (last_good - kth) / error
    signals.kth_past_best_in_errors = (kth - best) / error
    signals.next_past_kth = (coming - kth) / reach
    signals.last_good_past_kth = (last_good - kth) / reach
    signals.kth_against_nearest_cell = reach / (query.cell_gap + query.lost_square)
    waiting = frontier.waiting
    signals.waiting_within_an_error = count_up_to(waiting, met, float32(coming + error)) / expanded
    signals.waiting_within_two_errors = count_up_to(waiting, met, float32(coming + 2 * error)) / expanded
    signals.waiting_within_twice_the_gap = count_up_to(waiting, met, float32(2 * coming - kth)) / expanded
    first_cell, later_cell = cells.groups.scores[0], cells.groups.scores[min(_LATER_CELL, cells.listed - 1)]
    signals.later_cell_past_first_in_errors = (later_cell - first_cell) / error
    signals.last_good_past_first_cell_in_errors = (last_good - cells.groups.means[0]) / error
    signals.unseen_share = unseen_share(query)
    signals.table_energy = table_energy(query, rows.dim)
    signals.is_dot = rows.metric == DOT
    signals.good_met_once = 1 - 2 * count_repeats(job, int64(0), good * index.spilled)[1] / good


@helper
def refuses_the_best(job: Job) -> bool:
    """Whether far more of the best estimates were turned away than the filter's share explains."""
    route, shortlist = job.route, job.shortlist
    if job.effort.by_slot or (
        job.effort.matching == 1 and job.allowed.end - job.allowed.start <= _MANY_LEFT_OUT
    ):
        return False
    anywhere = count_up_to(route.estimates, 64 * route.length, float32(shortlist.edge))
    return anywhere * job.effort.matching > _MOSTLY_REFUSED * shortlist.taken


@helper
def read_candidate_signals(job: Job, rows: Rows, index: Index) -> float:
    """Returns how far past the k-th a row at the shortlist's edge should lie, in the codes' usual errors.

    The heap is full. Differences are taken in float64, which tells apart rows that scores cannot.
    """
    shortlist, query, signals, k = job.shortlist, job.query, job.rule.candidate_signals, job.effort.k
    count, kth, edge = shortlist.count, job.best.distances[0], shortlist.edge
    median = cutoff(shortlist.scores, count, (count >> 1) + 1, count >> 3)
    errors = error_squares = late = late_hits = last_hits = gaps = gap_squares = late_errors = 0.0
    rises = rise_squares = products = 0.0
    least_error = least_gap = nearest = 1e300
    for i in range(count):
        gap = shortlist.distances[i] - kth
        if gap < 0:
            nearest, score = min(nearest, gap), shortlist.scores[i]
            late_hits, last_hits = late_hits + (score >= median), last_hits + (2 * score >= median + edge)
            least_gap = min(least_gap, gap if score >= median else 1e300)
    stride = 1 + count // _MOST_SAMPLED
    for i in range(0, count, stride):
        score, gap = float64(shortlist.scores[i]), shortlist.distances[i] - kth
        rise, is_late = (score - edge) * query.stretch, float64(score >= median)
        error = gap - rise
        rises, rise_squares, products = rises + rise, rise_squares + rise * rise, products + rise * error
        errors, error_squares = errors + error, error_squares + error * error
        least_error, nearest = min(least_error, error), min(nearest, gap)
        late, late_errors = late + is_late, late_errors + is_late * error
        gaps, gap_squares = gaps + is_late * gap, gap_squares + is_late * gap * gap
        least_gap = min(least_gap, gap + (1 - is_late) * 1e300)
    sampled = (count + stride - 1) // stride
    # How far past the k-th a row estimated at the edge should lie, and how much that varies.
    margin, gap = errors / sampled, gaps / late
    noise = square_root(max(error_squares / sampled - margin * margin, 1e-300))
    late_noise = square_root(max(gap_squares / late - gap * gap, 1e-300))
    usual_noise = usual_error(query, index) * query.stretch
    span = (edge - median) * query.stretch
    # The rows that the codes fit worst may lie along what the rotation left out of the query.
    worst_noise = square_root((query.lost_square + 1e-3 * query.cell_gap) * index.worst_error) * query.stretch
    spread = square_root(max(rise_squares / sampled - (rises / sampled) ** 2, 1e-300))
    edge_past_kth = edge * query.stretch + query.shift - kth
    signals.k = k
    signals.measured_per_hit = count / k
    signals.repeats_per_measured = shortlist.taken / count - 1
    signals.hits_in_worse_half = (late_hits + 0.5) / k
    signals.hits_near_edge = (last_hits + 0.5) / k
    signals.margin_in_noise = margin / noise
    signals.span_in_noise = span / noise
    signals.largest_surprise_in_noise = (margin - least_error) / noise
    signals.worse_half_past_kth = gap / late_noise
    signals.best_of_worse_half_past_kth = least_gap / late_noise
    signals.worse_half_noise = late_noise / noise
    signals.worse_half_drift = (late_errors / late - margin) / noise
    signals.best_before_kth_in_noise = -nearest / noise
    signals.noise_in_usual = noise / usual_noise
    signals.margin_in_usual = margin / usual_noise
    signals.span_in_usual = span / usual_noise
    signals.edge_past_kth_in_usual = edge_past_kth / usual_noise
    signals.unseen_share = unseen_share(query)
    signals.is_dot = rows.metric == DOT
    signals.estimated_per_measured = job.route.rows * job.effort.matching / count
    signals.margin_in_worst = margin / worst_noise
    signals.span_in_worst = span / worst_noise
    signals.noise_in_worst = noise / worst_noise
    signals.edge_past_kth_in_worst = edge_past_kth / worst_noise
    signals.worst_to_usual_error = index.worst_error / (index.code_error * rows.dim)
    signals.measured = count
    signals.nearest_cell_in_code_errors = query.cell_gap / (index.code_error * rows.dim)
    signals.errors_follow_estimates = (products - rises * margin) / (sampled * spread * noise)
    signals.estimates_spread_in_noise = spread / noise
    signals.unseen_to_seen_length = square_root(query.lost_square / (query.point_square + 1e-12))
    signals.table_energy = table_energy(query, rows.dim)
    signals.leaves_many_out = job.allowed.end - job.allowed.start > _MANY_LEFT_OUT or refuses_the_best(job)
    return signals.margin_in_usual
