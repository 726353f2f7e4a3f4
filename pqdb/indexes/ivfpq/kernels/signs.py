"""What the stop rule looks at: signs, from one query's own scan, of how much it still misses.

No sign has a unit, so the same weights serve any data. Each is taken through sign(x) ln(1 + |x|), and a
ratio is first multiplied by _RATIO, which makes that its logarithm. After any change here, fit the
weights again: python -m tools.stop_rule.
"""

from pqdb.indexes.ivfpq.kernels.pool import copy_between, forget_slots, is_repeat, slot_address
from pqdb.indexes.ivfpq.kernels.rough import exponentials
from pqdb.indexes.ivfpq.kernels.selecting import count_up_to, cutoff
from pqdb.indexes.ivfpq.kernels.structs import OPEN, SAMPLE, Groups, Index, Job, Pool, Route, Rows
from pqdb.kernels.abi import FAR
from pqdb.kernels.compiler import float32, float64, helper, int64
from pqdb.kernels.lanes import (
    advance,
    count_bits,
    floats16,
    floats64,
    int32s_at,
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

_RATIO = 1e5
_TINY = 1e-30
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
        repeats += is_repeat(job.pool, int64(int32s_at(slot_address(job.route, int64(places[i])))[0]))
        repeated_hits = repeats if i < hits else repeated_hits
    return repeated_hits, repeats


@helper
def read_cell_signs(job: Job, rows: Rows, index: Index) -> None:
    """The pool holds at least `depth_for` the hits, and the heap the rows that were measured beforehand."""
    route, pool, best, query, signs = job.route, job.pool, job.best, job.query, job.rule.cell_signs
    k, length, cells, next_cell = job.effort.own_hits, route.length, job.cells.groups, job.cells.taken
    deep = cutoff(pool.scores, pool.count, depth_for(k), k >> 2)
    for i in range(best.count):
        pool.scores[pool.count + i] = min(max((best.distances[i] - query.shift) / query.stretch, -1e18), 1e18)
    edge = cutoff(pool.scores, pool.count + best.count, k, k >> 4)
    if index.spilled:  # their slots arrive while the other signs are read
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
    for i in range(4):
        signs[i] = _RATIO * unseen[i] / (early[i] + recent[i])
    signs[4], signs[5] = _RATIO * unseen[1] / recent[1], _RATIO * unseen[3] / recent[3]
    signs[6] = 10 * query.cell_gap * route.blocks.sharpness[0]
    signs[7], signs[8] = (late_hits + 0.5) / k * 100, (later_hits + 0.5) / k * 100
    signs[9], signs[10] = (late + 0.5) / good * 1000, (later + 0.5) / good * 1000
    signs[11], signs[12] = (latest + 0.5) / good * 1000, (later_anywhere + 0.5) / anywhere * 1000
    signs[13] = index.spilled * 10 * (1 - 2 * repeated / good)
    signs[14] = index.spilled * 10 * (1 - 2 * repeated_hits / max(hits, 2))
    signs[15], signs[16], signs[17] = k, anywhere / good - 1, 1 / job.effort.matching - 1
    signs[18], signs[19] = next_cell, _RATIO * route.rows / (index.code_count - route.rows + 1)
    sharpness = cells.sharpness[next_cell] / width
    signs[20] = (cells.means[next_cell] - edge) * sharpness + shift / width
    signs[21] = ((route.blocks.means[0] - edge) * route.blocks.sharpness[0] + shift) / width
    signs[22], signs[23] = 30 * (deep - edge) * sharpness, 30 * step * sharpness
    signs[24], signs[25] = (tail - edge) / step, (lowest - edge) / step
    signs[26], signs[27] = (pivot - edge) / step, (pivot - route.blocks.scores[0]) / step
    signs[28], signs[29] = 100 * width, 30 * query.lost_square / (query.cell_gap + query.lost_square)
    signs[30], signs[31] = rows.metric == DOT, index.spilled


@helper
def read_candidate_signs(job: Job, rows: Rows, index: Index) -> float:
    """Returns how far past the k-th a row at the shortlist's edge should lie, in the codes' usual errors.

    The heap is full. Differences are taken in float64, which tells apart rows that scores cannot.
    """
    shortlist, query, signs, k = job.shortlist, job.query, job.rule.candidate_signs, job.effort.k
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
    usual_noise = square_root((query.cell_gap + query.lost_square) * index.code_error) * query.stretch
    span = (edge - median) * query.stretch
    signs[0], signs[1], signs[2] = k, 10 * count / k, 10 * (shortlist.taken / count - 1)
    signs[3], signs[4] = (late_hits + 0.5) / k * 1000, (last_hits + 0.5) / k * 1000
    signs[5], signs[6], signs[7] = margin / noise, 10 * span / noise, (margin - least_error) / noise
    signs[8], signs[9], signs[10] = gap / late_noise, least_gap / late_noise, 10 * late_noise / noise
    signs[11], signs[12] = (late_errors / late - margin) / noise, -nearest / noise
    signs[13], signs[14], signs[15] = 10 * noise / usual_noise, margin / usual_noise, 10 * span / usual_noise
    signs[16] = (edge * query.stretch + query.shift - kth) / usual_noise
    signs[17] = 30 * query.lost_square / (query.cell_gap + query.lost_square)
    signs[18], signs[19] = rows.metric == DOT, job.route.rows * job.effort.matching / count
    # The rows that the codes fit worst may lie along what the rotation left out of the query.
    worst_noise = square_root((query.lost_square + 1e-3 * query.cell_gap) * index.worst_error) * query.stretch
    signs[20], signs[21], signs[22] = (
        30 * margin / worst_noise,
        30 * span / worst_noise,
        30 * noise / worst_noise,
    )
    signs[23] = 30 * (edge * query.stretch + query.shift - kth) / worst_noise
    signs[24], signs[25] = index.worst_error / (index.code_error * rows.dim), count
    signs[26] = query.cell_gap / (index.code_error * rows.dim)
    spread = square_root(max(rise_squares / sampled - (rises / sampled) ** 2, 1e-300))
    signs[27], signs[28] = 3 * (products - rises * margin) / (sampled * spread * noise), 10 * spread / noise
    signs[29] = 30 * square_root(query.lost_square / (query.point_square + 1e-12))
    signs[30] = 3 * query.table_energy * rows.dim / (query.point_square + query.lost_square + 1e-12)
    signs[31] = job.allowed.end - job.allowed.start > 8  # those left out are often the nearest
    return margin / usual_noise
