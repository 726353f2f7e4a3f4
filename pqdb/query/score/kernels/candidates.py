"""The candidates, which are the rows seen so far: adding them, finding the k-th best, and dropping some."""

import math

from pqdb.kernels.abi import Float64s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import (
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
from pqdb.query.score.kernels.structs import Ranking
from pqdb.rows.structs import NEEDS_ROOM

_WATCHED_A_HIT, _WATCHED_MISSES = (
    3,
    1.5,
)  # see `watched_rows`: for each hit, and enough to hold so many misses
_KEPT_A_WATCHED = 3
_MARGIN_GROWTH = 3  # the margin may grow so many times over, once rows far from the query are measured


@helper
def see(ranking: Ranking, slot: int, score: float, origin: int) -> None:
    """Unless the row has been seen, or is not allowed."""
    level, count = int64(ranking.levels[slot]), ranking.count
    ranking.slots[count], ranking.scores[count], ranking.origins[count] = slot, score, origin | level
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
    while start < size and count < enough:
        lanes = load_bytes64(levels, start) > level
        found = count_bits(lanes)
        # Four at a time, whether there are so many or not: counting them one by one is hard to predict.
        for i in range(count, count + found, 4):
            for place in range(4):
                slots[i + place], lanes = start + lowest_bit(lanes), lanes & lanes - 1
        count, start = count + found, start + 64
    for i in range(first, count):
        levels[slots[i]], ranking.scores[i], ranking.origins[i] = 0, 0.0, 255
    ranking.count = count
    return start


@helper
def kth_best(scores: Float64s, count: int, k: int) -> float:
    """Minus infinity if fewer than k are above that. It writes past the end of the scores."""
    store(scores, count, doubles16(-math.inf))
    lows, highs, above = doubles16(math.inf), doubles16(-math.inf), 0
    for i in range(0, count, 16):
        some = load_doubles16(scores, i)
        lows, highs = smaller(lows, where(some > -math.inf, some, lows)), larger(highs, some)
        above += count_bits(some > -math.inf)
    if above < k:
        return -math.inf
    # The answer stays from `low` to `high`, which are both scores.
    low, high = least(lows), most(highs)
    while low < high and above > k:
        middle, within = min(0.5 * low + 0.5 * high, high), 0
        middle = middle if middle > low else high
        lows, highs = doubles16(math.inf), doubles16(-math.inf)
        for i in range(0, count, 16):
            some = load_doubles16(scores, i)
            under = some < middle
            within += 16 - count_bits(under)
            lows, highs = (
                smaller(lows, where(under, math.inf, some)),
                larger(highs, where(under, some, highs)),
            )
        if within >= k:
            low, above = least(lows), within
        else:
            high = most(highs)
    return low


@helper
def bring_forward(ranking: Ranking, first: int, bar: float) -> int:
    """Move the hits from `first` on that reach the bar to the front of them. Returns where they end."""
    slots, scores, origins = ranking.slots, ranking.scores, ranking.origins
    for i in range(first, ranking.count):
        if scores[i] >= bar and scores[i] > -math.inf:
            slots[first], slots[i], scores[first], scores[i] = (
                slots[i],
                slots[first],
                scores[i],
                scores[first],
            )
            origins[first], origins[i], first = origins[i], origins[first], first + 1
    return first


@helper
def watched_rows(ranking: Ranking) -> int:
    """How many of the best rows tell, by where they were seen, whether to scan on."""
    return max(_WATCHED_A_HIT * ranking.k, int64(_WATCHED_MISSES / ranking.missed))


@helper
def set_thresholds(ranking: Ranking) -> None:
    """A bound on the distance may yet rule out any estimate, so it lets none go."""
    scores, count = ranking.scores, ranking.count
    ranking.kth = ranking.bar = max(kth_best(scores, count, ranking.k), ranking.min_score)
    if not ranking.exhaustive:
        kept = max(_KEPT_A_WATCHED * watched_rows(ranking), ranking.candidates)
        ranking.bar = min(kth_best(scores, count, kept), ranking.kth - _MARGIN_GROWTH * ranking.margin)
        ranking.bar = ranking.bar if ranking.max_distance == math.inf else -math.inf


@helper
def keep_best(ranking: Ranking, first: int) -> None:
    """Once the rows from `first` on have their scores."""
    ranking.count = bring_forward(ranking, first, ranking.bar)
    if ranking.count > first:
        set_thresholds(ranking)
        ranking.count = bring_forward(
            ranking, int64(0) if ranking.exhaustive else ranking.measured, ranking.bar
        )
