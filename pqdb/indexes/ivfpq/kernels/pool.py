"""Keeping the best estimates of the allowed rows, in a pool that is cut down in bulk."""

from pqdb.indexes.ivfpq.kernels.exact import is_excluded
from pqdb.indexes.ivfpq.kernels.selecting import append_chosen, cutoff
from pqdb.indexes.ivfpq.kernels.shapes import ABSENT, FRESH, MERGED, OPEN, Job, Pool, Route, Rows
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.isa import HAS_COMPRESS, store_chosen
from pqdb.kernels.lanes import (
    advance,
    count_bits,
    floats64,
    int32s_at,
    ints64,
    load_floats16,
    load_floats64,
    load_ints16,
    load_ints64,
    lowest_bit,
    prefetch,
    store,
)
from pqdb.kernels.shapes import FAR, Float32s, Int32s

_SCATTERING = 0x9E3779B1  # of slots over the hash table


@helper
def shrink_pool(pool: Pool) -> None:
    """Drop all but the best `pool.size` estimates, or up to a quarter more."""
    keep, slack = pool.size, pool.size >> 2
    scores, places, count = pool.scores, pool.places, pool.count
    if count <= keep + slack:
        return
    bound = cutoff(scores, count, keep, slack)
    kept, ties = 0, keep
    for i in range(0, count, 64):
        ties -= count_bits(load_floats64(scores, i) < bound)
    if HAS_COMPRESS and ties <= 0:
        for i in range(0, count, 16):
            some = load_floats16(scores, i)
            chosen = some < bound
            store_chosen(scores, kept, some, chosen)
            store_chosen(places, kept, load_ints16(places, i), chosen)
            kept += count_bits(chosen)
    else:
        for i in range(count):
            score = scores[i]
            scores[kept], places[kept] = score, places[i]
            kept += score < bound
            if score == bound and ties > 0:
                kept, ties = kept + 1, ties - 1
    pool.count, pool.bound = kept, bound


@helper
def allowed_lanes(job: Job, rows: Rows, block: int, lanes: int) -> int:
    """Those of some rows of a block that may be found.

    A block whose state is ABSENT comes from a list of current rows that pass the filter.
    """
    allowed, slots, state = (
        job.allowed,
        int32s_at(job.route.stops[2 * block]),
        job.route.stops[2 * block + 1] & 3,
    )
    untested = lanes if allowed.masked and state != ABSENT else 0
    while untested:  # with no branch on the mask, its cache misses overlap
        lane = lowest_bit(untested)
        lanes ^= (1 - int64(allowed.mask[slots[lane]])) << lane
        untested &= untested - 1
    untested = lanes if state == FRESH or (state == MERGED and not rows.all_merged_current) else 0
    while untested:
        lane = lowest_bit(untested)
        lanes ^= int64(rows.states[slots[lane]] != state) << lane
        untested &= untested - 1
    if allowed.end - allowed.start == 1 and state != ABSENT:  # as a rule the query's own row
        return lanes & ~(load_ints64(slots, 0) == allowed.lists[allowed.start])
    untested = lanes if allowed.end > allowed.start else 0
    while untested:
        lane = lowest_bit(untested)
        lanes ^= int64(is_excluded(allowed, int64(slots[lane]))) << lane
        untested &= untested - 1
    return lanes


@helper
def admit(job: Job, rows: Rows, block: int, promising: int) -> None:
    """Pool the allowed rows of a block on the route, among those whose bit is set."""
    pool, route = job.pool, job.route
    if route.is_selective or route.stops[2 * block + 1] & 3 == FRESH:
        promising = allowed_lanes(job, rows, block, promising)
    estimates = advance(route.estimates, 64 * block)
    pool.count = append_chosen(pool.scores, pool.places, pool.count, estimates, 64 * block, promising)
    if pool.count >= 2 * pool.size + 16:
        shrink_pool(pool)


@helper
def fill_pool(job: Job, rows: Rows, size: int) -> None:
    """Start the pool afresh, from the estimates on the route."""
    pool = job.pool
    pool.count, pool.size, pool.bound = 0, size, OPEN
    for block in range(job.route.length):
        admit(job, rows, block, load_floats64(job.route.estimates, 64 * block) < pool.bound)


@helper
def edge_of_best(job: Job, rows: Rows, goal: int) -> float:
    """A score that about `goal` estimates reach, or OPEN for all. The pool grows until it has every one of
    them, ties included, unless they are more than `most_candidates`."""
    pool, edge = job.pool, float32(OPEN)
    while True:
        if pool.count > goal:
            edge = cutoff(pool.scores, pool.count, goal, goal >> 4)
        if edge < pool.bound or pool.bound == OPEN or max(pool.size, goal) > job.effort.most_candidates:
            return edge
        fill_pool(job, rows, 2 * max(pool.size, goal))


@helper
def slot_address(route: Route, place: int) -> int:
    return route.stops[2 * (place >> 6)] + 4 * (place & 63)


@helper
def copy_between(job: Job, low: float, high: float, scores: Float32s, places: Int32s, count: int) -> int:
    """Add the pool's entries above one score and up to another, and send for their slots."""
    pool, first = job.pool, count
    store(pool.scores, pool.count, floats64(FAR))
    for i in range(0, pool.count, 64):
        some = load_floats64(pool.scores, i)
        count = append_chosen(
            scores, places, count, advance(pool.scores, i), i, (some > low) & (some <= high)
        )
    for i in range(first, count):
        places[i] = pool.places[places[i]]
        prefetch(slot_address(job.route, int64(places[i])))
    return count


@helper
def forget_slots(pool: Pool, coming: int) -> None:
    """Empty the hash table, and size it for so many."""
    size = 64
    while size < 8 * coming and size < pool.seen_room:
        size *= 2
    pool.seen_mask = size - 1
    for i in range(0, size, 64):
        store(pool.seen, i, ints64(-1))


@helper
def is_repeat(pool: Pool, slot: int) -> bool:
    at = slot * _SCATTERING >> 16 & pool.seen_mask
    while min(pool.seen[at] ^ slot, pool.seen[at] + 1) > 0:  # neither this slot nor empty, in one branch
        at = at + 1 & pool.seen_mask
    was_there, pool.seen[at] = pool.seen[at] == slot, slot
    return was_there
