"""Choosing among scores, with few branches. Each array has room for 64 values past its count."""

from pqdb.kernels.abi import FAR, Float32s, Int32s
from pqdb.kernels.compiler import float32, helper
from pqdb.kernels.isa import HAS_COMPRESS, store_chosen
from pqdb.kernels.lanes import (
    count_bits,
    floats16,
    floats64,
    ints64,
    lane_numbers64,
    larger,
    least,
    load_floats16,
    load_floats64,
    lowest_bit,
    most,
    smaller,
    store,
    where,
)


@helper
def count_up_to(scores: Float32s, count: int, limit: float) -> int:
    """The scores are followed by FAR."""
    within = 0
    for i in range(0, count, 64):
        within += count_bits(load_floats64(scores, i) <= limit)
    return within


@helper
def cutoff(scores: Float32s, count: int, keep: int, slack: int) -> float:
    """A score with `keep` to `keep + slack` scores at or under it, or more if they are tied."""
    store(scores, count, floats64(FAR))
    lows, highs = floats16(FAR), floats16(-FAR)
    for i in range(0, count, 16):
        some = load_floats16(scores, i)
        lows, highs = smaller(lows, some), larger(highs, where(some == FAR, -FAR, some))
    low, high = least(lows), most(highs)
    middle = low
    while True:
        within = count_up_to(scores, count, middle)
        low, high = middle if within < keep else low, high if within < keep else middle
        middle = (low + high) * float32(0.5)
        if (keep <= within) & (within <= keep + slack) | (middle <= low) | (middle >= high):
            return high


@helper
def append_chosen(
    scores: Float32s, numbers: Int32s, count: int, source: Float32s, first: int, chosen: int
) -> int:
    """Add those of 64 scores whose bit is set, numbered from `first`. Returns the new count."""
    if HAS_COMPRESS:
        store_chosen(scores, count, load_floats64(source, 0), chosen)
        store_chosen(numbers, count, lane_numbers64() + first, chosen)
        return count + count_bits(chosen)
    while chosen:
        lane = lowest_bit(chosen)
        scores[count], numbers[count] = source[lane], first + lane
        count, chosen = count + 1, chosen & (chosen - 1)
    return count


@helper
def order_by(scores: Float32s, numbers: Int32s, count: int, ranks: Int32s, out: Int32s) -> None:
    """The numbers, by their scores. Counting how many precede each is quickest for up to a few hundred."""
    for start in range(0, count, 64):
        own, preceding = load_floats64(scores, start), ints64(0)
        for i in range(count):
            preceding = where(own > scores[i], preceding + 1, preceding)
        store(ranks, start, preceding)
        store(out, start, ints64(-1))
    for i in range(count):
        place = ranks[i]
        while out[place] >= 0:  # taken by an equal score
            place += 1
        out[place] = numbers[i]
