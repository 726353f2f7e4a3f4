"""Walking the graph: scan the nearest cells, and follow the edges of the best rows so far.

Every row that an edge leads to gets an estimate on the route, as a scanned row does, so the pool treats both
alike. A row that is filtered out, deleted or changed is walked through, and only the pool turns it away.
"""

from pqdb.indexes.ivfpq.kernels.allowed import is_excluded
from pqdb.indexes.ivfpq.kernels.frontier import (
    choose,
    clear_frontier,
    mark,
    meet,
    note_scores,
    pad,
    start_frontier,
)
from pqdb.indexes.ivfpq.kernels.graph_structs import DEGREE, EDGE_BYTES, NODES_START, RECENT_ROOM
from pqdb.indexes.ivfpq.kernels.pool import admit, segment_address, settle_pool, slot_address, slot_at
from pqdb.indexes.ivfpq.kernels.scan import estimate_blocks, extend_route
from pqdb.indexes.ivfpq.kernels.sparse import estimate_nodes, fetch_node
from pqdb.indexes.ivfpq.kernels.structs import MERGED, WALKED, Index, Job, Rows
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import address_of, advance, int32s_at, ints64, load_floats64, prefetch, store

_NEARLY = 3  # rows short of the goal, which are not worth a step
_LEAD_ROWS = 160  # that have been sent for when the first 64 of them are estimated, while the rest arrive


@helper
def start_walk(job: Job, index: Index) -> None:
    start_frontier(job.frontier)
    mark(job.frontier.seen, index.graph.vertices)  # to which unused edges lead
    for i in range(0, RECENT_ROOM, 64):
        store(job.frontier.recent, i, ints64(-1))
    job.route.last_state = MERGED


@helper
def end_walk(job: Job, index: Index) -> None:
    seen, starts = job.frontier.seen, index.graph.cell_starts
    clear_frontier(job.frontier)
    for place in range(job.cells.taken):
        cell = job.cells.order[place]
        for word in range(starts[cell] >> 6, starts[cell + 1] + 63 >> 6):
            seen[word] = 0
    job.route.last_state = index.last_state


@helper
def scan_seeds(job: Job, rows: Rows, index: Index, goal: int) -> None:
    """Scan cells up to so many codes in all. No edge need then be followed into them.

    Some neighbours lie where no edge from the others leads. The longer a walk, the likelier that is, so the
    scan grows with it.
    """
    route, frontier, seen, starts = job.route, job.frontier, job.frontier.seen, index.graph.cell_starts
    first_block, first_cell, earlier_rows = route.length, job.cells.taken, route.rows
    extend_route(job, rows, index, route.rows + goal - frontier.scanned, index.cells)
    if job.best.wanted_count:
        return
    for place in range(first_cell, job.cells.taken):
        cell = job.cells.order[place]
        start, stop = int64(starts[cell]), int64(starts[cell + 1])
        for first in range(start & -64, stop, 64):
            seen[first >> 6] |= (-1 << max(start - first, 0)) & ~(-2 << min(stop - first - 1, 63))
    estimate_blocks(job, rows, index, first_block)
    note_scores(frontier, route.estimates, 64 * route.length)
    frontier.scanned += route.rows - earlier_rows


@helper
def follow_edges(job: Job, index: Index, slot: int) -> None:
    """Meet the rows that a row's edges lead to, and send for the nodes of the new ones."""
    frontier, first, addresses = job.frontier, job.frontier.count, job.gathered.addresses
    met, segments, size = frontier.met, index.graph.segments, index.node_bytes
    edges = segment_address(segments, slot, int64(0), int64(EDGE_BYTES))
    meet(frontier, int32s_at(edges), int64(DEGREE))
    for i in range(first, frontier.count):
        addresses[i] = fetch_node(segment_address(segments, int64(met[i]), int64(NODES_START), size), size)


@helper
def estimate_met(job: Job, rows: Rows, index: Index, first: int) -> None:
    """Add up to 64 of the frontier's rows to the route, and pool the promising ones."""
    route, block, count = job.route, job.route.length, min(64, job.frontier.count - first)
    estimates = advance(route.estimates, 64 * block)
    estimate_nodes(job, index, advance(job.gathered.addresses, first), count, estimates)
    route.stops[2 * block] = address_of(job.frontier.met) + 4 * first
    route.stops[2 * block + 1] = WALKED | MERGED
    route.rows, route.length = route.rows + count, block + 1
    admit(job, rows, block, load_floats64(estimates, 0) < job.pool.bound)


@helper
def send_for_edges(job: Job, index: Index, count: int) -> int:
    """Turn the chosen places into the slots whose edges are to be followed. Returns how many.

    A row may have been scanned in both of its cells, and is expanded once. Calibration's queries are stored
    rows, which it hides, since their own edges would lead straight to the answer.
    """
    chosen, recent, kept = job.frontier.chosen, job.frontier.recent, int64(0)
    for i in range(count):
        prefetch(slot_address(job.route, int64(chosen[i])))
    for i in range(count):
        slot = chosen[kept] = slot_at(job.route, int64(chosen[i]))
        for offset in range(0, EDGE_BYTES, 64):
            prefetch(segment_address(index.graph.segments, slot, int64(offset), int64(EDGE_BYTES)))
        is_hidden = job.effort.hides_excluded and is_excluded(job.allowed, slot)
        kept += recent[slot % RECENT_ROOM] != slot and not is_hidden
        recent[slot % RECENT_ROOM] = slot
    return kept


@helper
def expand(job: Job, rows: Rows, index: Index, count: int) -> None:
    """Follow the edges of so many chosen slots, and estimate the rows that are new."""
    frontier, route = job.frontier, job.route
    first = waiting = frontier.count
    for i in range(count):
        follow_edges(job, index, int64(frontier.chosen[i]))
        if frontier.count >= waiting + _LEAD_ROWS:
            estimate_met(job, rows, index, waiting)
            waiting += 64
    frontier.novelty = (frontier.count - first) / max(count, 1)
    frontier.expanded += count
    for start in range(waiting, frontier.count, 64):
        estimate_met(job, rows, index, start)
    note_scores(frontier, route.estimates, 64 * route.length)
    pad(frontier, index.graph.vertices)


@helper
def walk_more(job: Job, rows: Rows, index: Index, goal: int) -> bool:
    """Go on until so many rows are expanded. False if there are no more, or no room for what they lead to."""
    scan_seeds(job, rows, index, int64(goal * job.effort.seed_scan))
    while job.frontier.expanded + _NEARLY < goal:
        count = 0 if job.best.wanted_count else choose(job.frontier, goal)
        if not count:
            return False
        expand(job, rows, index, send_for_edges(job, index, count))
    settle_pool(job, rows)
    return True
