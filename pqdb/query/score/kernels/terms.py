"""The terms of a score: each row's value, and a bound on their sum as one byte a row."""

import math
from typing import Any

from pqdb.kernels.abi import Float64s, Int64s, UInt8s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.isa import look_up_bytes
from pqdb.kernels.lanes import (
    address_of,
    advance,
    bytes64,
    doubles16,
    larger,
    load_bytes64,
    load_doubles16,
    most,
    prefetch,
    smaller,
    store,
    uint16s_at,
    where,
    words32,
)
from pqdb.query.score.kernels.functions import halved, metres, signed_logarithm
from pqdb.query.score.kernels.products import LEAST_FACTOR, multiplier_range, note_factors
from pqdb.query.score.kernels.structs import MATCH, NEAR, PLACE, PLAIN, TOP, WORDS, Ranking, Term
from pqdb.values.boosts import LEAST_DIVISOR, MOST_SCORE

_FEWEST_TYPICAL = 32  # rows in a bucket that helps to set the scale of the levels
_SAMPLES = 1024  # rows whose levels are counted
_WORD_STEPS = 254  # buckets of BM25, after that of the rows without a word
_AHEAD = 32  # rows whose places are sent for
_SHARE_OF_HITS = 0.7  # about how far up its range a term is for the best rows


@helper
def to_shares(term: Term, found: Float64s, count: int) -> None:
    """From values, gaps or squared chords. These loops have no branches, so they take many rows a step."""
    weight, per_unit = term.weight, 1 / term.half if term.half else 0.0
    if term.kind == PLACE:
        for i in range(count):
            found[i] = metres(found[i])
    if term.kind == PLACE or term.kind == NEAR:
        for i in range(count):
            found[i] = halved(found[i] * per_unit)
    for i in range(count):
        found[i] *= weight


@helper
def find_shares(term: Term, slots: Int64s, count: int, out: Float64s) -> None:
    values, buckets, x, y, z = term.values, term.buckets, term.x, term.y, term.z
    if term.kind == MATCH:
        for i in range(count):
            out[i] = buckets[slots[i]]
    elif term.kind == NEAR:
        for i in range(count):
            out[i] = abs(values[slots[i]] - x) if buckets[slots[i]] else math.inf
    elif term.kind == PLACE:
        for i in range(count):
            prefetch(address_of(advance(values, 3 * slots[min(i + _AHEAD, count - 1)])))
            point = advance(values, 3 * slots[i])
            square = (point[0] - x) ** 2 + (point[1] - y) ** 2 + (point[2] - z) ** 2
            out[i] = square if buckets[slots[i]] else math.inf
    else:
        for i in range(count):
            out[i] = values[slots[i]]
    to_shares(term, out, count)


@helper
def add_terms(ranking: Ranking, terms: Term, first: int, last: int) -> None:
    """Those before the first that multiplies."""
    scores, shares = advance(ranking.scores, first), ranking.distances
    for number in range(ranking.added_terms):
        find_shares(advance(terms, number), advance(ranking.slots, first), last - first, shares)
        for i in range(last - first):
            scores[i] += shares[i]


@helper
def gain_from(ranking: Ranking, term: Term, share: float, score: float) -> float:
    """What a term adds to the score so far. `boosts.gains_by_factor` is the same in NumPy."""
    if not term.multiplies:
        return share
    if ranking.divides:
        factor = max(1 + share, LEAST_DIVISOR)
        share = (1 / factor if score < 0 else factor) - 1
    return min(max(score * share, -MOST_SCORE), MOST_SCORE)


@helper
def apply_later_terms(ranking: Ranking, terms: Term, first: int, last: int) -> None:
    """The others, in their order, once the scores have all their parts."""
    scores, shares = advance(ranking.scores, first), ranking.distances
    for number in range(ranking.added_terms, ranking.term_count):
        term = advance(terms, number)
        find_shares(term, advance(ranking.slots, first), last - first, shares)
        for i in range(last - first):
            if scores[i] > -math.inf:
                scores[i] += gain_from(ranking, term, shares[i], scores[i])


@helper
def gap_to(term: Term, origin: float, place: int, dims: int, is_nearest: bool) -> float:
    """Along one axis, from the origin to the nearest point of a box, or to the farthest."""
    low, high = term.boxes[place], term.boxes[256 * dims + place]
    return max(low - origin, origin - high, 0.0) if is_nearest else max(origin - low, high - origin)


@helper
def extreme_in(term: Term, bucket: int, is_highest: bool) -> float:
    """What `to_shares` takes, for the bucket's highest value or its lowest."""
    if term.kind == NEAR:
        return gap_to(term, term.x, bucket, 1, is_highest)
    if term.kind == PLACE:
        x = gap_to(term, term.x, 3 * bucket, 3, is_highest)
        y = gap_to(term, term.y, 3 * bucket + 1, 3, is_highest)
        z = gap_to(term, term.z, 3 * bucket + 2, 3, is_highest)
        return x**2 + y**2 + z**2
    return term.boxes[256 + bucket] if is_highest else term.boxes[bucket]


@helper
def sort_words(term: Term, size: int) -> float:
    """Put the rows into buckets of even steps of BM25, and return the highest."""
    values, highs = term.values, doubles16(1e-300)
    for i in range(0, size, 16):
        highs = larger(highs, load_doubles16(values, i))
    for i in range(0, size, 16):
        some = load_doubles16(values, i)
        store(term.buckets, i, where(some > 0.0, some * (_WORD_STEPS / most(highs)) + 1.0, some))
    return most(highs)


@helper
def bound_buckets(ranking: Ranking, term: Term, bounds: Float64s, from_above: bool) -> None:
    """Note the highest share in each bucket, or the lowest. The text's is only ever bounded from above."""
    if term.kind == MATCH:
        for bucket in range(256):
            bounds[bucket] = term.weight if bucket else 0.0
        return
    if term.kind == WORDS:
        highest = term.weight * sort_words(term, ranking.size)
        for bucket in range(256):
            bounds[bucket] = highest * min(bucket / _WORD_STEPS, 1.0)
        return
    is_highest = from_above == (term.weight > 0)
    for bucket in range(256):
        bounds[bucket] = extreme_in(term, bucket, is_highest) if term.sizes[bucket] else 0.0
    to_shares(term, bounds, int64(256))
    for bucket in range(256):
        bounds[bucket] = bounds[bucket] if bucket and term.sizes[bucket] else 0.0


@helper
def bound_later_term(ranking: Ranking, term: Term, bounds: Float64s) -> None:
    """For one that multiplies, or follows such a term: the most that it adds to the sum of `products.py`."""
    bound_buckets(ranking, term, bounds, True)
    if not term.multiplies:
        ranking.exhaustive |= ranking.may_vanish
        least, most = multiplier_range(ranking)
        for bucket in range(256):
            bounds[bucket] /= least if bounds[bucket] > 0 else most
        return
    if ranking.divides:  # a higher factor then raises any score
        ranking.slope = abs(ranking.slope) + 1e-300
    lows, least_share, most_share = ranking.distances, 0.0, 0.0
    # A share that is never below 0 needs no lower bounds, unless the slope turns them into upper ones.
    if term.kind == PLAIN or term.weight < 0 or ranking.slope <= 0:
        bound_buckets(ranking, term, lows, False)
    else:
        lows = bounds
    share = bound = 0.0
    for bucket in range(256):
        least_share, most_share = min(least_share, lows[bucket]), max(most_share, bounds[bucket])
        before = share
        share = bounds[bucket] if ranking.slope > 0 else lows[bucket]
        if share != before:  # many buckets are alike, and a logarithm is slow
            bound = ranking.slope * signed_logarithm(max(1 + share, LEAST_FACTOR))
        bounds[bucket] = bound
    note_factors(ranking, 1 + least_share, 1 + most_share)


@helper
def usual_range(ranking: Ranking, term: Term, bounds: Float64s) -> tuple[float, float]:
    """Of the bounds, without the buckets of a few outliers."""
    if term.kind == MATCH or term.kind == WORDS:
        return min(bounds[0], bounds[255]), max(bounds[0], bounds[255])
    low, high, fewest = math.inf, -math.inf, min(_FEWEST_TYPICAL, 1 + ranking.size // 1024)
    for bucket in range(256):
        if term.sizes[bucket] >= fewest:
            low, high = min(low, bounds[bucket]), max(high, bounds[bucket])
    return (low, high) if low <= high else (0.0, 0.0)


@helper
def build_tables(ranking: Ranking, terms: Term) -> None:
    floor = extent = size = 0.0
    for number in range(ranking.term_count):
        bounds = advance(ranking.bounds, 256 * number)
        term = advance(terms, number)
        if number < ranking.added_terms:
            bound_buckets(ranking, term, bounds, True)
        else:
            bound_later_term(ranking, term, bounds)
        low, high = usual_range(ranking, term, bounds)
        if number < ranking.added_terms:
            ranking.slope += low + _SHARE_OF_HITS * (high - low)
        floor, extent, size = floor + low, extent + high - low, size + abs(low) + abs(high)
        for bucket in range(256):
            bounds[bucket] -= low
    # Each term rounds up, and what is left over covers the rounding of sums.
    step = max(extent / max(TOP - 2 - ranking.term_count, 64), 1e-12 * size, 1e-290)
    ranking.floor, ranking.step = floor - step + 1e-13 * size, step
    bounds, tables = ranking.bounds, ranking.tables
    for i in range(256 * ranking.term_count):
        steps = min(max(bounds[i] / step, 0.0), TOP - 1)
        tables[i] = int64(steps) + (int64(steps) < steps)


@helper
def level_of(ranking: Ranking, terms_sum: float) -> int:
    return int64(min(max((terms_sum - ranking.floor) / ranking.step + 1, 1.0), TOP))


@helper
def summed_levels(tables: UInt8s, terms: Term, count: int, start: int) -> Any:
    """Of 64 rows, two to a word."""
    evens, odds = words32(1), words32(1)
    for number in range(count):
        found = look_up_bytes(advance(tables, 256 * number), advance(advance(terms, number).buckets, start))
        evens, odds = evens + (found & 255), odds + (found >> 8)
    return smaller(evens, TOP) + (smaller(odds, TOP) << 8)


@helper
def set_levels(ranking: Ranking, terms: Term) -> None:
    build_tables(ranking, terms)
    levels, allowed, tables, count = ranking.levels, ranking.allowed, ranking.tables, ranking.term_count
    first_buckets = terms.buckets if count else allowed
    needs_words = ranking.needs_either and not ranking.part_count
    for start in range(0, ranking.size, 64):
        if count == 1:  # no entry of a table is over TOP - 1, so no byte carries into the next
            pairs = look_up_bytes(tables, advance(first_buckets, start)) + 0x101
        else:
            pairs = summed_levels(tables, terms, count, start)
        store(uint16s_at(address_of(levels) + start), 0, pairs)
        kept = load_bytes64(allowed, start) > 0
        if needs_words:
            kept &= load_bytes64(first_buckets, start) > 0
        store(levels, start, where(kept, load_bytes64(levels, start), bytes64(0)))
    for i in range(ranking.excluded_count):
        levels[ranking.excluded[i]] = 0
    counts, stride = ranking.counts, ranking.size // _SAMPLES | 1
    for level in range(256):
        counts[level] = 0
    for slot in range(stride >> 1, ranking.size, stride):
        counts[levels[slot]] += stride
