"""Walking the graph: start from the best rows of the nearest cells, and follow the edges of the best so far.

Every row that is met gets an estimate on the route, as a scanned row does, so the pool treats both alike. A
row that is filtered out, deleted or changed is walked through, and only the pool turns it away.
"""

from pqdb.indexes.ivfpq.kernels.frontier import add_unseen, best_waiting, choose, mark, note_scores, pad
from pqdb.indexes.ivfpq.kernels.graph_structs import DEGREE, SEGMENT_SHIFT, SEGMENT_SLOTS
from pqdb.indexes.ivfpq.kernels.pool import admit, settle_pool, slot_address
from pqdb.indexes.ivfpq.kernels.scan import estimate_blocks, extend_route
from pqdb.indexes.ivfpq.kernels.selecting import cutoff
from pqdb.indexes.ivfpq.kernels.sparse import estimate_nodes, fetch_node
from pqdb.indexes.ivfpq.kernels.structs import BATCH, MERGED, OPEN, Index, Job, Rows
from pqdb.kernels.abi import FAR, Int32s
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    floats64,
    int32s_at,
    load_floats64,
    lowest_bit,
    prefetch,
    smaller,
    store,
)

_SEEDS = 20
_LEAD_ROWS = 160  # that have been sent for when the first 64 of them are estimated, while the rest arrive
_LEAST_NOVELTY = 4.0


@helper
def edges_of(index: Index, slot: int) -> int:
    """Their address."""
    return index.graph.segments[slot >> SEGMENT_SHIFT] + 4 * DEGREE * (slot & SEGMENT_SLOTS - 1)


@helper
def meet_rows(job: Job, index: Index, slots: Int32s, count: int) -> None:
    """Add the new ones to the frontier, and send for their nodes."""
    frontier, first, addresses = job.frontier, job.frontier.count, job.gathered.addresses
    seen, met, segments, size = frontier.seen, frontier.slots, index.graph.segments, index.node_bytes
    add_unseen(frontier, slots, count)
    for i in range(first, frontier.count):
        slot = int64(met[i])
        mark(seen, slot)
        nodes = segments[slot >> SEGMENT_SHIFT] + 4 * DEGREE * SEGMENT_SLOTS
        addresses[i] = fetch_node(nodes + size * (slot & SEGMENT_SLOTS - 1), size)


@helper
def estimate_block(job: Job, rows: Rows, index: Index) -> None:
    """Add up to 64 more of the frontier's rows to the route, and pool the promising ones."""
    frontier, route, block = job.frontier, job.route, job.route.length
    first, count = 64 * block, min(64, frontier.count - 64 * block)
    estimate_nodes(job, index, advance(job.gathered.addresses, first), count, advance(route.estimates, first))
    route.stops[2 * block], route.stops[2 * block + 1] = address_of(frontier.slots) + 4 * first, MERGED
    route.rows, route.length = route.rows + count, block + 1
    admit(job, rows, block, load_floats64(route.estimates, first) < job.pool.bound)


@helper
def estimate_met(job: Job, rows: Rows, index: Index, first: int) -> None:
    """Finish a step that began when the frontier had so many rows."""
    while 64 * job.route.length < job.frontier.count:
        estimate_block(job, rows, index)
    note_scores(job.frontier, job.route.estimates, first)
    pad(job.frontier, int64(job.frontier.slots[0]))


@helper
def hide_excluded(job: Job, index: Index, is_hidden: bool) -> None:
    """Calibration's queries are stored rows, whose own edges would lead straight to the answer."""
    allowed, seen = job.allowed, job.frontier.seen
    for i in range(allowed.start, allowed.end if job.effort.hides_excluded else 0):
        slot = min(int64(allowed.lists[i]), index.graph.slots)
        if is_hidden:
            mark(seen, slot)
        else:
            seen[slot >> 3] = 0


@helper
def seed_bound(job: Job, first: int, last: int) -> float:
    """A score that a few dozen of some blocks' estimates reach, or else all that would be expanded next."""
    minima, scratch = floats64(FAR), job.frontier.chosen_scores
    for block in range(first, last):
        minima = smaller(minima, load_floats64(job.route.estimates, 64 * block))
    store(scratch, 0, minima)
    bound = cutoff(scratch, int64(64), int64(_SEEDS), int64(_SEEDS // 2))
    return min(max(bound, best_waiting(job.frontier)) if job.frontier.count else bound, float32(OPEN))


@helper
def add_seeds(job: Job, rows: Rows, index: Index, goal: int) -> None:
    """Scan cells up to so many rows in all, and meet the best of the new ones.

    Some neighbours lie where no edge from the others leads. The longer a walk, the likelier that is, so the
    scan grows with it. The scanned blocks borrow the end of the route.
    """
    route, frontier, places = job.route, job.frontier, job.best.batch
    first, walked, met, count = route.length, route.rows, frontier.count, int64(0)
    route.last_state = MERGED
    extend_route(job, rows, index, walked + goal - frontier.scanned, index.cells)
    last, frontier.scanned = route.length, frontier.scanned + route.rows - walked
    if last > first and not job.best.wanted_count:
        estimate_blocks(job, rows, index, first, False)
        bound = seed_bound(job, first, last)
        for block in range(first, last):
            chosen = load_floats64(route.estimates, 64 * block) <= bound
            while chosen and count < BATCH:
                places[count] = 64 * block + lowest_bit(chosen)
                prefetch(slot_address(route, int64(places[count])))
                count, chosen = count + 1, chosen & (chosen - 1)
        for i in range(count):
            places[i] = int32s_at(slot_address(route, int64(places[i])))[0]
    route.length, route.rows, route.last_state = first, walked, index.last_state
    for i in range(count):  # singly, since a row may have come from both of its cells
        meet_rows(job, index, advance(places, i), int64(1))
    estimate_met(job, rows, index, met)


@helper
def walk_more(job: Job, rows: Rows, index: Index, goal: int) -> bool:
    """Go on until so many rows are met. False if there are no more, or no room for them."""
    frontier = job.frontier
    add_seeds(job, rows, index, int64(goal * job.effort.seed_scan))
    while job.route.rows < goal and not job.best.wanted_count:
        lacking = 1 + int64((goal - job.route.rows) / max(frontier.novelty, _LEAST_NOVELTY))
        count, first = choose(frontier, frontier.expanded + lacking), frontier.count
        if not count:
            return False
        for i in range(count):
            edges = edges_of(index, int64(frontier.slots[frontier.chosen[i]]))
            for offset in range(0, 4 * DEGREE, 64):
                prefetch(edges + offset)
        for i in range(count):
            meet_rows(
                job,
                index,
                int32s_at(edges_of(index, int64(frontier.slots[frontier.chosen[i]]))),
                int64(DEGREE),
            )
            if frontier.count >= 64 * job.route.length + _LEAD_ROWS:
                estimate_block(job, rows, index)
        frontier.novelty = (frontier.count - first) / count
        estimate_met(job, rows, index, first)
    settle_pool(job, rows)
    return job.best.wanted_count == 0
