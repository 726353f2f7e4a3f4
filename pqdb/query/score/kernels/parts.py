"""The parts of a score: seeing rows in the order of one space's index, and scoring any row in each space."""

import math

from pqdb.indexes.ivfpq.kernels.sparse import estimate_slots
from pqdb.indexes.ivfpq.kernels.stream import (
    count_up_to,
    distance_of,
    estimate_of,
    is_coded,
    rows_between,
    scan_further,
    slot_at,
)
from pqdb.indexes.ivfpq.kernels.structs import ABSENT, OPEN, UNCODED
from pqdb.kernels.abi import Float64s
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    count_bits,
    floats64,
    larger,
    least,
    load_floats64,
    lowest_bit,
    most,
    prefetch,
    smaller,
    square_root,
    where,
)
from pqdb.query.retrievers.kernels import measure_into, place_in_tail
from pqdb.query.score.kernels.candidates import keep_best, list_noted, note_lanes, see
from pqdb.query.score.kernels.products import sum_needed
from pqdb.query.score.kernels.structs import BATCH, BLOCK_SHIFT, PART_SHIFT, TOP, Part, Ranking, Term
from pqdb.query.score.kernels.terms import add_terms, apply_later_terms
from pqdb.rows.structs import COSINE, DOT, L2, NEEDS_BLOCKS, NEEDS_ROOM

_LEFT_OUT = -1e305  # for rows in cells that the caller chose not to scan: lower than any score, but finite


@helper
def mirrored(part: Part, distance: float) -> float:
    """Between the distance to the query and that to what the index was asked for."""
    if part.gain >= 0:
        return distance
    return 2.0 - distance if part.rows.metric == COSINE else -distance


@helper
def share_of(part: Part, distance: float) -> float:
    return part.base - part.gain * (distance * abs(distance) if part.is_squared else distance)


@helper
def distance_for(part: Part, share: float) -> float:
    """The inverse of `share_of`."""
    loss = (part.base - share) / part.gain
    if not part.is_squared:
        return loss
    return square_root(loss) if loss >= 0 else -square_root(-loss)


@helper
def share_at(part: Part, estimate: float) -> float:
    return share_of(part, mirrored(part, distance_of(part.job, part.rows, estimate)))


@helper
def to_distances(part: Part, values: Float64s, count: int) -> None:
    """From estimates, as `distance_of` and `mirrored` would, in loops that take many rows a step."""
    stretch, shift, metric = part.job.query.stretch, part.job.query.shift, part.rows.metric
    lowest = -math.inf if metric == DOT else 0.0
    for i in range(count):
        values[i] = max(values[i] * stretch + shift, lowest)
    if metric == L2:
        for i in range(count):
            values[i] = square_root(values[i])
    if part.gain < 0:
        for i in range(count):
            values[i] = mirrored(part, values[i])


@helper
def add_shares(part: Part, distances: Float64s, scores: Float64s, count: int) -> None:
    """`share_of` each finite distance, likewise."""
    base, gain, is_squared = part.base, part.gain, part.is_squared
    for i in range(count):
        scores[i] += base - gain * (distances[i] * abs(distances[i]) if is_squared else distances[i])


@helper
def cut_for(part: Part, share: float) -> float:
    return estimate_of(part.job, part.rows, mirrored(part, distance_for(part, share)))


@helper
def farthest_allowed(ranking: Ranking, part: Part, are_estimates: bool) -> float:
    """In the first space. An estimate may be too high by the margin, and by anything until that is known."""
    if not are_estimates or ranking.max_distance == math.inf:
        return ranking.max_distance
    if not (ranking.margin and part.gain):
        return 1e308
    slack = 2 * ranking.margin if part.gain > 0 else -2 * ranking.margin
    return distance_for(part, share_of(part, ranking.max_distance) - slack)


@helper
def find_distances(ranking: Ranking, part: Part, first: int, last: int) -> bool:
    """Of some seen rows; infinite without a vector. Estimates will do for those past the measured ones.

    Returns whether all are estimates, and so finite.
    """
    slots, distances, rows, count = ranking.slots, ranking.distances, part.rows, int64(0)
    by_code = (first >= ranking.measured or part.is_coded) and part.index.entry_count > 0
    if by_code:
        ranking.scanned += last - first
        own, uncoded = advance(distances, first), 0
        estimate_slots(part.job, rows, part.index, advance(slots, first), last - first, own)
        for i in range(last - first):
            uncoded += own[i] >= OPEN
        to_distances(part, own, last - first)
        if not uncoded:
            return True
    # What is left to measure is listed after all the rows.
    listed = advance(slots, ranking.count)
    for i in range(first, last):
        slot = slots[i]
        if by_code and is_coded(rows, slot):
            continue
        if (slot < rows.slots and rows.states[slot] != ABSENT) or place_in_tail(rows, slot) >= 0:
            listed[count], distances[i], count = slot, -math.inf, count + 1
        else:
            distances[i] = math.inf
    found = advance(distances, ranking.count)
    if count and not ranking.failure and measure_into(rows, part.query, listed, count, found):
        ranking.failure = NEEDS_BLOCKS
        ranking.first_wanted, ranking.last_wanted = ranking.count, ranking.count + count
    ranking.vectors += count
    for i in range(first, last):
        if distances[i] == -math.inf:
            distances[i], found = found[0], advance(found, 1)
    return False


@helper
def add_parts(ranking: Ranking, parts: Part, terms: Term, first: int, last: int, known: int) -> None:
    """To the scores of some seen rows, but for the part whose share they have. This completes them."""
    scores, distances = ranking.scores, ranking.distances
    for number in range(ranking.part_count):
        part = advance(parts, number)
        if number == known or ranking.failure:
            continue
        are_finite = find_distances(ranking, part, first, last)
        limit = farthest_allowed(ranking, part, first >= ranking.measured) if number == 0 else math.inf
        if are_finite and limit == math.inf:
            add_shares(part, advance(distances, first), advance(scores, first), last - first)
            continue
        for i in range(first, last):
            if distances[i] > limit:
                scores[i] = -math.inf
            elif distances[i] < math.inf:
                scores[i] += share_of(part, distances[i])
            elif ranking.needs_either and not terms.buckets[ranking.slots[i]]:
                scores[i] = -math.inf
            else:
                scores[i] += part.absent
    apply_later_terms(ranking, terms, first, last)


@helper
def see_uncoded(ranking: Ranking, parts: Part, terms: Term, part: Part) -> None:
    """The rows that have a vector which no scan would show."""
    rows, first = part.rows, ranking.count
    for i in range(rows.tail_count):
        see(ranking, int64(rows.tail_slots[i]))
    if part.index.cells:
        for i in range(rows.uncoded_count):
            if rows.states[rows.uncoded[i]] == UNCODED:
                see(ranking, int64(rows.uncoded[i]))
    else:
        for slot in range(rows.slots):
            if rows.states[slot] != ABSENT:
                see(ranking, slot)
    add_terms(ranking, terms, first, ranking.count)
    add_parts(ranking, parts, terms, first, ranking.count, int64(-1))
    keep_best(ranking, first)


@helper
def see_scanned(ranking: Ranking, parts: Part, terms: Term, number: int, last: int) -> None:
    """See the scanned rows whose places in the route are in `origins`, from the count up to `last`.

    Those whose levels leave them no chance are let go at once.
    """
    part, first = advance(parts, number), ranking.count
    job, rows, estimates = part.job, part.rows, part.job.route.estimates
    slots, scores, origins, levels = ranking.slots, ranking.scores, ranking.origins, ranking.levels
    distances, step = ranking.distances, ranking.step
    for i in range(first, last):
        slots[i] = slot_at(job, rows, origins[i] >> 6, origins[i] & 63)
        distances[i], scores[i] = estimates[origins[i]], 0.0
        prefetch(address_of(levels) + slots[i])
    to_distances(part, advance(distances, first), last - first)
    add_shares(part, advance(distances, first), advance(scores, first), last - first)
    needed = sum_needed(ranking, ranking.bar) - ranking.floor
    for other in range(ranking.part_count):
        if other != number:
            needed -= unseen_bound(ranking, advance(parts, other), other)
    kept = first
    for i in range(first, last):
        slot, share = slots[i], scores[i]
        if slot >= 0:
            level = int64(levels[slot])
            levels[slot], slots[kept], scores[kept] = 0, slot, share
            origins[kept] = (origins[i] >> 6) << BLOCK_SHIFT | number << PART_SHIFT | level
            is_hopeless = (share + step * level < needed) & (level < TOP)
            kept += (level > 0) & (not is_hopeless)
    part.depth += last - first
    ranking.count = kept
    add_terms(ranking, terms, first, kept)
    add_parts(ranking, parts, terms, first, kept, number)
    keep_best(ranking, first)


@helper
def sweep(ranking: Ranking, parts: Part, terms: Term, number: int, cut: float) -> None:
    """See the scanned rows whose estimates are up to `cut`."""
    part, noted, block = advance(parts, number), ranking.noted, 0
    job, length, swept, earlier_cut = part.job, part.job.route.length, part.swept, part.cut
    if cut == earlier_cut:
        block = swept
    while block < length and not ranking.failure:
        last, masks = ranking.count, 0
        enough = min(last + BATCH, ranking.room - 64)
        if last >= enough:
            ranking.failure = NEEDS_ROOM
        while block < length and last < enough:
            lanes = rows_between(job, block, earlier_cut if block < swept else -math.inf, cut)
            prefetch(job.route.stops[2 * block] + 4 * (lowest_bit(lanes) & 63))
            masks = note_lanes(noted, masks, lanes, 64 * block)
            last += count_bits(lanes)
            block += 1
        list_noted(noted, masks, advance(ranking.origins, ranking.count))
        see_scanned(ranking, parts, terms, number, last)
    part.cut, part.swept = cut, length


@helper
def can_scan(ranking: Ranking, part: Part) -> bool:
    return part.job.route.rows < part.index.code_count and not ranking.keeps_cells


@helper
def scan_on(ranking: Ranking, parts: Part, terms: Term, number: int) -> None:
    part = advance(parts, number)
    before = part.job.route.rows
    scan_further(part.job, part.rows, part.index, before + before // 2 + 1)
    ranking.scanned += part.job.route.rows - before
    sweep(ranking, parts, terms, number, part.cut)


@helper
def cut_at(part: Part, depth: int, highest: float) -> tuple[float, int]:
    """A cut with about so many scanned rows up to it, or `highest` if that has no more; and how many."""
    job, length, low, high = part.job, part.job.route.length, part.cut, highest
    most_rows = count_up_to(job, int64(0), length, high)
    if most_rows > 2 * depth and (low == -math.inf or high >= OPEN):
        lows, highs = floats64(OPEN), floats64(-OPEN)
        for block in range(length):
            some = load_floats64(job.route.estimates, 64 * block)
            lows, highs = smaller(lows, some), larger(highs, where(some < OPEN, some, highs))
        low, high = max(low, least(lows)), min(high, most(highs))
    while most_rows > 2 * depth:
        middle = float32(0.5 * (low + high))
        if not low < middle < high:
            break
        count = count_up_to(job, int64(0), length, middle)
        if count < depth - depth // 4:
            low = middle
        else:
            high, most_rows = middle, count
    return high, most_rows


@helper
def deepen(
    ranking: Ranking, parts: Part, terms: Term, number: int, depth: int, needed: float, most_late: float
) -> None:
    """Go down to so many rows or to the needed cut, or first add cells if the later half holds many."""
    part = advance(parts, number)
    (cut, count), length = cut_at(part, depth, float32(min(needed, OPEN))), part.job.route.length
    if can_scan(ranking, part) and (
        cut >= OPEN or count_up_to(part.job, length // 2, length, cut) > most_late * count
    ):
        scan_on(ranking, parts, terms, number)
    else:
        sweep(ranking, parts, terms, number, cut)
        part.depth += 1 + part.depth // 16  # so that a source that gets nowhere gives way to the others


@helper
def last_cut(ranking: Ranking, part: Part, number: int) -> float:
    """Rows beyond it are too far to be hits, or get less than a row without a vector."""
    cut = cut_for(part, part.least - ranking.margin) if part.least > -math.inf else OPEN
    if number == 0 and part.gain > 0 and ranking.max_distance < math.inf:
        cut = min(cut, cut_for(part, share_of(part, ranking.max_distance) - ranking.margin))
    return float32(min(cut, OPEN))


@helper
def is_exhausted(ranking: Ranking, part: Part, number: int) -> bool:
    return not (part.index.cells and part.gain) or part.cut >= last_cut(ranking, part, number)


@helper
def unseen_bound(ranking: Ranking, part: Part, number: int) -> float:
    """The highest share that a row which has not been seen is likely to get."""
    if not part.index.cells:
        return part.least
    if not part.gain:
        return max(part.base, part.least)
    if is_exhausted(ranking, part, number):
        return max(part.least, _LEFT_OUT if ranking.keeps_cells else -math.inf)
    return max(share_at(part, part.cut), part.least) if part.cut > -math.inf else math.inf
