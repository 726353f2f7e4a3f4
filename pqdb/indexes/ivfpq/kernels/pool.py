"""Keeping the best estimates of the allowed rows, in a pool that is sifted and cut down in bulk."""

from pqdb.indexes.ivfpq.kernels.allowed import judge
from pqdb.indexes.ivfpq.kernels.graph_structs import SEGMENT_ROWS, SEGMENT_SHIFT, SLOTS_START
from pqdb.indexes.ivfpq.kernels.selecting import append_chosen, cutoff
from pqdb.indexes.ivfpq.kernels.structs import (
    BATCH,
    BROAD,
    MERGED,
    OPEN,
    POOL_SPARE,
    WALKED,
    Index,
    Job,
    Pool,
    Route,
    Rows,
)
from pqdb.kernels.abi import FAR, Float32s, Int32s, Int64s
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
    prefetch,
    store,
)

_SCATTERING = 0x9E3779B1  # of slots over the hash table


@helper
def empty_route(job: Job, index: Index) -> None:
    """Forget every estimate. The cells stay in their order."""
    route, pool = job.route, job.pool
    route.rows, route.length, route.gaps, route.gap_squares = 0, 0, 0.0, 0.0
    route.first_state, route.last_state, job.cells.taken = MERGED, index.last_state, 0
    route.segments = index.graph.segments
    pool.count, pool.sifted, pool.size, pool.bound = 0, 0, job.effort.pool_size, OPEN
    pool.is_wary = job.effort.matching < BROAD


@helper
def shrink_pool(pool: Pool, keep: int) -> None:
    """Drop all but so many of the best estimates, or up to a quarter more. They stay in the route's order."""
    scores, places, count, slack = pool.scores, pool.places, pool.count, keep >> 2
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
def segment_address(segments: Int64s, number: int, start: int, size: int) -> int:
    """Of a slot's or a vertex's item in the graph, where a segment's items have that start and size."""
    return segments[number >> SEGMENT_SHIFT] + start + size * (number & SEGMENT_ROWS - 1)


@helper
def slot_address(route: Route, place: int) -> int:
    address = route.stops[2 * (place >> 6)] + 4 * (place & 63)
    if route.stops[2 * (place >> 6) + 1] & WALKED:
        return segment_address(route.segments, int64(int32s_at(address)[0]), int64(SLOTS_START), int64(4))
    return address


@helper
def slot_at(route: Route, place: int) -> int:
    return int64(int32s_at(slot_address(route, place))[0])


@helper
def sift_pool(job: Job, rows: Rows, blocks: int) -> None:
    """After so many blocks, drop the entries whose rows may not be found or whose codes are out of date."""
    pool, route, slots, verdicts = job.pool, job.route, job.best.batch, job.best.verdicts
    scores, places, kept = pool.scores, pool.places, pool.count
    while kept and places[kept - 1] >= pool.sifted:
        kept -= 1
    for start in range(kept, pool.count, BATCH):
        count = min(BATCH, pool.count - start)
        for i in range(count):
            slots[i] = slot_at(route, int64(places[start + i]))
        judge(job.allowed, slots, count, job.effort.by_slot != 0, verdicts)
        for i in range(count if route.may_be_stale else 0):
            verdicts[i] &= rows.states[slots[i]] == route.stops[2 * (places[start + i] >> 6) + 1] & 3
        for i in range(count):
            scores[kept], places[kept] = scores[start + i], places[start + i]
            kept += verdicts[i]
    pool.count, pool.sifted = kept, 64 * blocks


@helper
def cut_pool(job: Job, rows: Rows, blocks: int) -> None:
    """Where few rows are turned away, it is quicker to keep a few more and to test only those that stay."""
    pool, keep = job.pool, job.pool.size
    if job.route.is_selective and pool.is_wary:
        sift_pool(job, rows, blocks)
    elif job.route.is_selective:
        keep = int64(keep / job.effort.matching) + 8
    shrink_pool(pool, keep)


@helper
def admit(job: Job, rows: Rows, block: int, promising: int) -> None:
    """Pool the rows of a block on the route whose bit is set."""
    pool, estimates = job.pool, advance(job.route.estimates, 64 * block)
    pool.count = append_chosen(pool.scores, pool.places, pool.count, estimates, 64 * block, promising)
    if pool.count >= 2 * pool.size + POOL_SPARE:
        cut_pool(job, rows, block + 1)


@helper
def fill_pool(job: Job, rows: Rows, size: int) -> None:
    """Start the pool afresh, from the estimates on the route."""
    pool, length = job.pool, job.route.length
    pool.count, pool.sifted, pool.is_wary, pool.size, pool.bound = 0, 0, 1, size, OPEN
    for block in range(length):
        admit(job, rows, block, load_floats64(job.route.estimates, 64 * block) < pool.bound)
    cut_pool(job, rows, length)


@helper
def settle_pool(job: Job, rows: Rows) -> None:
    """After the last `admit`. Leaves only allowed rows, and at least 2 k + 16 if the route has so many."""
    pool = job.pool
    cut_pool(job, rows, job.route.length)
    if job.route.is_selective and not pool.is_wary:
        sift_pool(job, rows, job.route.length)
        if pool.count < 2 * job.effort.k + 16 and pool.bound < OPEN:
            fill_pool(job, rows, pool.size)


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
