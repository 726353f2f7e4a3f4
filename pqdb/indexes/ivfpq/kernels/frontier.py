"""Best-first order without a heap: every row that was met stays in a flat list, which SIMD passes sift.

A walk expands several rows at a time, so that their cache misses overlap, and more as it gets longer, so
that all its passes together cost a few times the last.
"""

from pqdb.indexes.ivfpq.kernels.graph_structs import DEGREE, Frontier
from pqdb.indexes.ivfpq.kernels.selecting import append_chosen, cutoff
from pqdb.kernels.abi import FAR, Float32s, Int32s, Int64s
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.lanes import advance, floats64, least, load_floats64, smaller, store, where

_FEWEST_AT_ONCE, _MOST_LANES = 12, 40
_GROWTH_SHIFT = 2  # a step expands about a quarter of what went before
_NOTHING = 1e38  # no row scores this much


@helper
def start_frontier(frontier: Frontier) -> None:
    frontier.count = frontier.scored = frontier.expanded = frontier.scanned = 0
    frontier.novelty = DEGREE
    store(frontier.minima, 0, floats64(FAR))


@helper
def clear_frontier(frontier: Frontier) -> None:
    seen, met = frontier.seen, frontier.met
    for i in range(frontier.count):
        seen[met[i] >> 6] = 0


@helper
def mark(seen: Int64s, vertex: int) -> None:
    seen[vertex >> 6] |= 1 << (vertex & 63)


@helper
def meet(frontier: Frontier, vertices: Int32s, count: int) -> None:
    """Add the new ones to the frontier. None comes twice among them, unless it has been met.

    Reading all the bits before any is written keeps the reads from waiting for one another.
    """
    seen, met, end = frontier.seen, frontier.met, frontier.count
    for i in range(count):
        vertex = met[end] = vertices[i]
        end += ~seen[vertex >> 6] >> (vertex & 63) & 1
    for i in range(frontier.count, end):
        mark(seen, int64(met[i]))
    frontier.count = end


@helper
def note_scores(frontier: Frontier, scores: Float32s, end: int) -> None:
    """Let the rows up to a place be chosen. `scores` is padded as `waiting` is."""
    minima = load_floats64(frontier.minima, 0)
    for i in range(frontier.scored, end, 64):
        some = load_floats64(scores, i)
        store(frontier.waiting, i, some)
        minima = smaller(minima, some)
    store(frontier.minima, 0, minima)
    frontier.scored = (end + 63) & -64


@helper
def pad(frontier: Frontier, filler: int) -> None:
    """Fill the list up to a multiple of 64, with any vertex."""
    end = (frontier.count + 63) & -64
    for i in range(frontier.count, end):
        frontier.met[i] = filler
    frontier.count = end


@helper
def best_waiting(frontier: Frontier) -> float:
    return least(load_floats64(frontier.minima, 0))


@helper
def choose(frontier: Frontier, goal: int) -> int:
    """Take the next rows to expand into `chosen`, on the way to so many in all. Returns how many."""
    expanded = frontier.expanded
    wanted = min(max(expanded >> _GROWTH_SHIFT, _FEWEST_AT_ONCE), _MOST_LANES, goal - expanded)
    bound = min(cutoff(frontier.minima, int64(64), wanted, wanted >> 2), float32(_NOTHING))
    waiting, minima, count = frontier.waiting, floats64(FAR), int64(0)
    for i in range(0, frontier.scored, 64):
        some = load_floats64(waiting, i)
        taken = some <= bound
        if taken:
            count = append_chosen(
                frontier.chosen_scores, frontier.chosen, count, advance(waiting, i), i, taken
            )
            some = where(taken, FAR, some)
            store(waiting, i, some)
        minima = smaller(minima, some)
    store(frontier.minima, 0, minima)
    return max(min(count, (frontier.room - frontier.count) // DEGREE), 0)
