"""The candidates, which are the rows seen so far: adding them, finding the k-th best, and dropping some."""

import math
import sys

from pqdb.kernels.abi import Float64s, Int64s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import (
    advance,
    count_bits,
    doubles16,
    larger,
    least,
    load_bytes64,
    load_doubles16,
    lowest_bit,
    most,
    smaller,
    store,
    where,
)
from pqdb.query.score.kernels.structs import BATCH, TOP, Ranking
from pqdb.rows.structs import NEEDS_ROOM

_WATCHED_A_HIT = 3  # see `watched_rows`
_WATCHED_MISSES = 1.5  # that are to be expected among the watched rows
_KEPT_A_WATCHED = 2
_LOWEST_FLOAT = -sys.float_info.max
_CROWDED = 2  # times the rows that are to be kept, from which the bar is raised
_MARGIN_GROWTH = 3  # the margin may grow so many times over, once rows far from the query are measured


@helper
def note_lanes(noted: Int64s, count: int, lanes: int, first: int) -> int:
    """Add a mask of 64 rows and the number of its first, unless it is empty. Returns how many are noted.

    Listing the rows only afterwards spares a branch here that could not be predicted.
    """
    noted[2 * count], noted[2 * count + 1] = lanes, first
    return count + (lanes != 0)


@helper
def list_noted(noted: Int64s, count: int, out: Int64s) -> None:
    """The numbers of their rows. It writes up to three more."""
    for i in range(count):
        lanes, first = noted[2 * i], noted[2 * i + 1]
        size = count_bits(lanes)
        for four in range(0, size, 4):  # whether there are so many or not, for the same reason
            for place in range(four, four + 4):
                out[place] = first + lowest_bit(lanes)
                lanes &= lanes - 1
        out = advance(out, size)


@helper
def see(ranking: Ranking, slot: int) -> None:
    """Unless the row has been seen, or is not allowed."""
    level, count = int64(ranking.levels[slot]), ranking.count
    ranking.slots[count], ranking.scores[count], ranking.origins[count] = slot, 0.0, level
    if count < ranking.room:
        ranking.levels[slot], ranking.count = 0, count + (level > 0)
    elif not ranking.failure:
        ranking.failure = NEEDS_ROOM


@helper
def see_above(ranking: Ranking, level: int, start: int, wanted: int) -> int:
    """See about so many of the rows over a level, from one slot on. Returns the next slot."""
    levels, slots, first, size = ranking.levels, ranking.slots, ranking.count, ranking.size
    count, enough = first, min(first + wanted, ranking.room - 64)
    if count >= enough:
        ranking.failure = NEEDS_ROOM
    noted, masks = ranking.noted, 0
    while start < size and count < enough and masks < BATCH:
        lanes = load_bytes64(levels, start) > level
        masks = note_lanes(noted, masks, lanes, start)
        count += count_bits(lanes)
        start += 64
    list_noted(noted, masks, advance(slots, first))
    for i in range(first, count):
        levels[slots[i]], ranking.scores[i], ranking.origins[i] = 0, 0.0, TOP
    ranking.count = count
    return start


@helper
def count_from(scores: Float64s, count: int, bar: float) -> int:
    within = 0
    for i in range(count):
        within += scores[i] >= bar
    return within


@helper
def range_from(scores: Float64s, count: int, bar: float) -> tuple[float, float, int]:
    """The lowest and the highest of the scores that reach a bar, and how many they are."""
    lows, highs, within = doubles16(math.inf), doubles16(-math.inf), 0
    for i in range(0, count, 16):
        some = load_doubles16(scores, i)
        under = some < bar
        lows, highs = smaller(lows, where(under, math.inf, some)), larger(highs, some)
        within += 16 - count_bits(under)
    return least(lows), most(highs), within


@helper
def kth_best(scores: Float64s, count: int, k: int, spare: int, guess: float) -> float:
    """Or the score of up to `spare` rows later, which is quicker to find. Minus infinity with fewer hits.

    It is quickest if `guess` is just under the answer. It writes past the end of the scores.
    """
    store(scores, count, doubles16(-math.inf))
    low, high, above = range_from(scores, count, max(guess, _LOWEST_FLOAT))
    if above < k and guess > -math.inf:
        high = min(high, guess)
        low, _, above = range_from(scores, count, _LOWEST_FLOAT)
    if above < k:
        return -math.inf
    # The answer stays from `low` to `high`, and `above` scores reach `low`.
    while low < high and above > k + spare:
        middle, within = min(0.5 * low + 0.5 * high, high), 0
        middle = middle if middle > low else high
        lows, highs = doubles16(math.inf), doubles16(-math.inf)
        for i in range(0, count, 16):
            some = load_doubles16(scores, i)
            under = some < middle
            within += 16 - count_bits(under)
            lows = smaller(lows, where(under, math.inf, some))
            highs = larger(highs, where(under, some, highs))
        if within >= k:
            low, above = least(lows), within
        else:
            high = most(highs)
    return low


@helper
def bring_forward(ranking: Ranking, first: int, bar: float) -> int:
    """Move the hits from `first` on that reach the bar to the front of them. Returns where they end."""
    slots, scores, origins = ranking.slots, ranking.scores, ranking.origins
    bar = max(bar, _LOWEST_FLOAT)
    for i in range(first, ranking.count):
        if scores[i] >= bar:
            slots[first], slots[i] = slots[i], slots[first]
            scores[first], scores[i] = scores[i], scores[first]
            origins[first], origins[i] = origins[i], origins[first]
            first += 1
    return first


@helper
def watched_rows(ranking: Ranking) -> int:
    """How many of the best rows tell, by where they were seen, whether to scan on."""
    return max(_WATCHED_A_HIT * ranking.k, int64(_WATCHED_MISSES / ranking.missed))


@helper
def kept_rows(ranking: Ranking) -> int:
    if ranking.exhaustive:
        return ranking.k
    return max(_KEPT_A_WATCHED * watched_rows(ranking), ranking.candidates)


@helper
def set_kth(ranking: Ranking) -> None:
    kth = kth_best(ranking.scores, ranking.count, ranking.k, int64(0), ranking.kth)
    ranking.kth = max(kth, ranking.min_score)


@helper
def set_bar(ranking: Ranking) -> None:
    """From the k-th score. A bound on the distance may yet rule out any estimate, so it lets none go."""
    if ranking.exhaustive:
        ranking.bar = ranking.kth
    elif ranking.max_distance < math.inf:
        ranking.bar = -math.inf
    else:
        kept = kept_rows(ranking)
        last_kept = kth_best(ranking.scores, ranking.count, kept, kept // 2, -math.inf)
        ranking.bar = min(last_kept, ranking.kth - _MARGIN_GROWTH * ranking.margin)


@helper
def drop_under_bar(ranking: Ranking, first: int) -> None:
    """Of the rows from `first` on. Those that are no hits go too."""
    slots, scores, origins, kept = ranking.slots, ranking.scores, ranking.origins, first
    bar = max(ranking.bar, _LOWEST_FLOAT)
    for i in range(first, ranking.count):
        score = scores[i]
        slots[kept], scores[kept], origins[kept] = slots[i], score, origins[i]
        kept += score >= bar
    ranking.count = kept


@helper
def keep_best(ranking: Ranking, first: int) -> None:
    """Once the rows from `first` on have their scores. It may leave `kth` as it was."""
    drop_under_bar(ranking, first)
    is_crowded = ranking.count > _CROWDED * kept_rows(ranking)
    is_first_bar = ranking.bar == -math.inf and ranking.count >= kept_rows(ranking)
    if ranking.count > first and (is_crowded or is_first_bar):
        set_kth(ranking)
        set_bar(ranking)
        drop_under_bar(ranking, int64(0) if ranking.exhaustive else ranking.measured)
