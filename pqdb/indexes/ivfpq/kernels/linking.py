"""Choosing a row's edges: gather near rows, and keep those that lead in different directions."""

from typing import Any

from pqdb.indexes.ivfpq.kernels.frontier import (
    choose,
    clear_frontier,
    mark,
    meet,
    note_scores,
    pad,
    start_frontier,
)
from pqdb.indexes.ivfpq.kernels.graph_structs import DEGREE
from pqdb.indexes.ivfpq.kernels.linking_structs import (
    POINT_EXCESS,
    POINT_SQUARE,
    POINT_STEP,
    POINT_TRAITS,
    Linking,
    Points,
)
from pqdb.indexes.ivfpq.kernels.screening import fetch_point
from pqdb.indexes.ivfpq.kernels.selecting import append_chosen, cutoff, order_by
from pqdb.kernels.abi import FAR, Float32s, Int32s
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.isa import add_byte_products
from pqdb.kernels.lanes import (
    address_of,
    advance,
    floats64,
    ints16,
    ints64,
    load_bytes64,
    load_floats64,
    prefetch,
    store,
    total,
)

_LEAD = 32  # points between the one being fetched and the one being measured


@helper
def add_nibble_products(sums: Any, first: Any, second: Any) -> Any:
    return add_byte_products(add_byte_products(sums, first & 15, second & 15), first >> 4, second >> 4)


@helper
def squared_gap(points: Points, sums: Any, slot: int, second: int) -> float:
    """Between two points, from the products of their nibbles."""
    own, other = advance(points.traits, POINT_TRAITS * slot), advance(points.traits, POINT_TRAITS * second)
    product = float32(total(sums)) - own[POINT_EXCESS] - other[POINT_EXCESS]
    product *= own[POINT_STEP] * other[POINT_STEP]
    return own[POINT_SQUARE] + other[POINT_SQUARE] - float32(2) * product


@helper
def measure_four(points: Points, slot: int, others: Int32s, out: Float32s) -> None:
    """Squared distances from one point to four others. Each sum hides the latency of the rest."""
    stride, nibbles = points.stride, points.nibbles
    a, b, c, d = int64(others[0]), int64(others[1]), int64(others[2]), int64(others[3])
    sums_a = sums_b = sums_c = sums_d = ints16(0)
    for i in range(0, stride, 64):
        own = load_bytes64(nibbles, slot * stride + i)
        sums_a = add_nibble_products(sums_a, own, load_bytes64(nibbles, a * stride + i))
        sums_b = add_nibble_products(sums_b, own, load_bytes64(nibbles, b * stride + i))
        sums_c = add_nibble_products(sums_c, own, load_bytes64(nibbles, c * stride + i))
        sums_d = add_nibble_products(sums_d, own, load_bytes64(nibbles, d * stride + i))
    out[0], out[1], out[2], out[3] = (
        squared_gap(points, sums_a, slot, a),
        squared_gap(points, sums_b, slot, b),
        squared_gap(points, sums_c, slot, c),
        squared_gap(points, sums_d, slot, d),
    )


@helper
def measure_met(graph: Linking, row: int) -> None:
    """The frontier's rows that have no score yet."""
    frontier, distances = graph.frontier, graph.distances
    slots, first, count = frontier.met, frontier.scored, frontier.count
    store(slots, count, ints64(row))  # so that there are whole fours, and as many ahead
    for i in range(first, min(first + _LEAD, count)):
        fetch_point(graph.points, int64(slots[i]))
    for i in range(first, count, 4):
        for ahead in range(i + _LEAD, i + _LEAD + 4):
            fetch_point(graph.points, int64(slots[ahead]))
        measure_four(graph.points, row, advance(slots, i), advance(distances, i))
    store(distances, count, floats64(FAR))
    note_scores(frontier, distances, count)
    pad(frontier, row)


@helper
def explore(graph: Linking, row: int) -> None:
    """Walk on from the rows that have been met, towards the row."""
    frontier = graph.frontier
    while frontier.expanded < graph.expansions:
        count = choose(frontier, graph.expansions)
        if not count:
            return
        frontier.expanded += count
        for i in range(count):
            edges = address_of(graph.edges) + 4 * DEGREE * frontier.met[frontier.chosen[i]]
            for offset in range(0, 4 * DEGREE, 64):
                prefetch(edges + offset)
        for i in range(count):
            slot = int64(frontier.met[frontier.chosen[i]])
            meet(frontier, advance(graph.edges, DEGREE * slot), int64(DEGREE))
        measure_met(graph, row)


@helper
def order_candidates(graph: Linking) -> int:
    """Put the places of the nearest rows that were met into `order`. Returns how many."""
    distances, met, most, count = graph.distances, graph.frontier.count, graph.most_candidates, int64(0)
    bound = float32(FAR / 2)
    if met > most:
        bound = min(cutoff(distances, met, most, most >> 3), bound)
    for i in range(0, met, 64):
        if count < 2 * most:  # which only ties pass
            near = load_floats64(distances, i) <= bound
            count = append_chosen(
                graph.candidate_distances, graph.candidates, count, advance(distances, i), i, near
            )
    order_by(graph.candidate_distances, graph.candidates, count, graph.ranks, graph.order)
    return count


@helper
def thin(graph: Linking, row: int, count: int, edges: Int32s) -> None:
    """Keep each candidate, nearest first, unless one that was kept is `slack` times nearer to it than the
    row is. The nearest of the others fill any room that is left."""
    gaps, kept, spare = graph.gaps, 0, 0
    for i in range(count):
        slot, gap = int64(graph.frontier.met[graph.order[i]]), graph.distances[graph.order[i]]
        limit, passed = gap / float32(graph.slack), 0
        while passed < kept:
            measure_four(graph.points, slot, advance(edges, passed), gaps)
            if min(min(gaps[0], gaps[1]), min(gaps[2], gaps[3])) <= limit:
                break
            passed += 4
        if passed >= kept:
            for j in range(kept, (kept | 3) + 1):  # the rest of its four, so that those are whole
                edges[j] = slot
            kept += 1
        elif spare < DEGREE:
            graph.spare[spare] = slot
            spare += 1
        if kept == DEGREE:
            break
    for i in range(DEGREE - kept):
        edges[kept + i] = graph.spare[i] if i < spare else row


def link(
    graph: Linking, rows: Int32s, count: int, offers: Int32s, room: int, counts: Int32s, out: Int32s
) -> int:
    """out [count][DEGREE]: new edges for some rows.

    A row's search starts from its edges, and from so many of its `offers` [count][room] as `counts` says.
    """
    frontier = graph.frontier
    for number in range(count):
        row = int64(rows[number])
        start_frontier(frontier)
        mark(frontier.seen, row)
        meet(frontier, advance(graph.edges, DEGREE * row), int64(DEGREE))
        meet(frontier, advance(offers, room * number), int64(counts[number]))
        measure_met(graph, row)
        explore(graph, row)
        thin(graph, row, order_candidates(graph), advance(out, DEGREE * number))
        clear_frontier(frontier)
        frontier.seen[row >> 6] = 0
    return 0


def reverse(edges: Int32s, rows: Int32s, count: int, room: int, sources: Int32s, counts: Int32s) -> int:
    """List in `sources` [slots][room] which of some rows lead to each slot. Their best edges come first."""
    for first in range(0, DEGREE, 8):
        for number in range(count):
            row = int64(rows[number])
            for rank in range(first, first + 8):
                target = int64(edges[DEGREE * row + rank])
                if counts[target] < room:
                    sources[target * room + counts[target]] = row
                    counts[target] += 1
    return 0
