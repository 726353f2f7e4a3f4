"""Keeping the best estimates of the allowed rows, in a pool that is cut down in bulk."""

from pqdb.indexes.ivfpq.kernels.exact import is_excluded
from pqdb.indexes.ivfpq.kernels.shapes import ABSENT, MERGED, OPEN, Job, Pool, Rows
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.isa import HAS_COMPRESS, store_chosen
from pqdb.kernels.lanes import (
    advance,
    count_bits,
    floats16,
    int32s_at,
    ints16,
    larger,
    least,
    load_floats16,
    load_floats64,
    load_ints16,
    load_ints64,
    lowest_bit,
    most,
    smaller,
    store,
    where,
)
from pqdb.kernels.shapes import FAR, Float32s


@helper
def cutoff(scores: Float32s, count: int, keep: int, slack: int) -> tuple[float, int]:
    """A score with `keep` to `keep + slack` scores at or under it (more if tied), and how many are under."""
    store(scores, count, floats16(FAR))
    lows, highs = floats16(FAR), floats16(-FAR)
    for i in range(0, count, 16):
        some = load_floats16(scores, i)
        lows, highs = smaller(lows, some), larger(highs, where(some == FAR, -FAR, some))
    low, high = least(lows), most(highs)
    middle = low
    while True:
        within = 0
        for i in range(0, count, 16):
            within += count_bits(load_floats16(scores, i) <= middle)
        if within < keep:
            low = middle
        else:
            high = middle
            if within <= keep + slack:
                break
        middle = (low + high) * float32(0.5)
        if not low < middle < high:
            break
    under = 0
    for i in range(0, count, 16):
        under += count_bits(load_floats16(scores, i) < high)
    return high, under


@helper
def shrink_pool(pool: Pool) -> None:
    """Drop all but the best `pool.size` estimates, or up to a quarter more."""
    keep, slack = pool.size, pool.size >> 2
    scores, slots, blocks, count = pool.scores, pool.slots, pool.blocks, pool.count
    if count <= keep + slack:
        return
    bound, under = cutoff(scores, count, keep, slack)
    kept, ties = 0, keep - under
    if HAS_COMPRESS and ties <= 0:
        for i in range(0, count, 16):
            some = load_floats16(scores, i)
            chosen = some < bound
            store_chosen(scores, kept, some, chosen)
            store_chosen(slots, kept, load_ints16(slots, i), chosen)
            store_chosen(blocks, kept, load_ints16(blocks, i), chosen)
            kept += count_bits(chosen)
    else:
        for i in range(count):
            score = scores[i]
            scores[kept], slots[kept], blocks[kept] = score, slots[i], blocks[i]
            kept += score < bound
            if score == bound and ties > 0:
                kept, ties = kept + 1, ties - 1
    pool.count, pool.bound = kept, bound


@helper
def admit(job: Job, rows: Rows, block: int, promising: int) -> None:
    """Pool the allowed rows of a block on the route, among those whose bit is set.

    A block whose state is ABSENT comes from a list of allowed rows, which needs no further check.
    """
    pool, allowed, stop = job.pool, job.allowed, advance(job.route.stops, 2 * block)
    scores, slots, state = advance(job.route.estimates, 64 * block), int32s_at(stop[0]), stop[1] & 3
    pool_scores, pool_slots, pool_blocks, count = pool.scores, pool.slots, pool.blocks, pool.count
    is_current = state == MERGED and rows.all_merged_current
    untested = promising if allowed.masked and state != ABSENT else 0
    while untested:  # with no branch on the mask, its cache misses overlap
        lane = lowest_bit(untested)
        promising ^= (1 - int64(allowed.mask[slots[lane]])) << lane
        untested &= untested - 1
    if not promising:
        return
    all_allowed = is_current and allowed.end - allowed.start <= 1
    if all_allowed and allowed.end > allowed.start:  # as a rule the query's own row
        promising &= ~(load_ints64(slots, 0) == allowed.lists[allowed.start])
    if HAS_COMPRESS and all_allowed:
        for lane in range(0, 64, 16):
            chosen = promising >> lane & 0xFFFF
            store_chosen(pool_scores, count, load_floats16(scores, lane), chosen)
            store_chosen(pool_slots, count, load_ints16(slots, lane), chosen)
            store(pool_blocks, count, ints16(block))
            count += count_bits(chosen)
        promising = 0
    is_sure = is_current or state == ABSENT
    while promising:
        lane = lowest_bit(promising)
        promising &= promising - 1
        slot = int64(slots[lane])
        if all_allowed or ((is_sure or rows.states[slot] == state) and not is_excluded(allowed, slot)):
            pool_scores[count], pool_slots[count], pool_blocks[count] = scores[lane], slot, block
            count += 1
    pool.count = count
    if count >= 2 * pool.size + 16:
        shrink_pool(pool)


@helper
def fill_pool(job: Job, rows: Rows, size: int) -> None:
    """Start the pool afresh, from the estimates on the route."""
    pool = job.pool
    pool.count, pool.size, pool.bound = 0, size, OPEN
    for block in range(job.route.length):
        promising = load_floats64(job.route.estimates, 64 * block) < pool.bound
        if promising:
            admit(job, rows, block, promising)


@helper
def edge_of_best(job: Job, rows: Rows, goal: int) -> float:
    """A score that about `goal` estimates reach, or OPEN for all. The pool grows until it has every one of
    them, ties included, unless they are more than `most_candidates`."""
    pool, edge = job.pool, float32(OPEN)
    while True:
        if pool.count > goal:
            edge, _ = cutoff(pool.scores, pool.count, goal, goal >> 4)
        if edge < pool.bound or pool.bound == OPEN or max(pool.size, goal) > job.effort.most_candidates:
            return edge
        fill_pool(job, rows, 2 * max(pool.size, goal))


@helper
def mark(pool: Pool, slot: int) -> int:
    """Returns 1 if the slot was marked already."""
    byte = pool.marks[slot >> 3]
    pool.marks[slot >> 3] = byte | 1 << (slot & 7)
    return byte >> (slot & 7) & 1
