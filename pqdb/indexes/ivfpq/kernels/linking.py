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
from pqdb.indexes.ivfpq.kernels.graph_structs import DEGREE, POINT_TRAILER, REACH, Linking
from pqdb.indexes.ivfpq.kernels.selecting import append_chosen, cutoff, order_by
from pqdb.kernels.abi import FAR, Float32s, Int8s, Int32s, Int64s, UInt8s
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.isa import add_byte_products
from pqdb.kernels.lanes import (
    address_of,
    advance,
    floats64,
    floats_at,
    ints16,
    ints64,
    load_bytes64,
    load_floats64,
    prefetch,
    store,
    total,
)

_STEP, _SQUARE, _SUM = range(3)  # in a point's trailer
_LEAD = 24  # points between the one being fetched and the one being measured


@helper
def point_of(graph: Linking, slot: int) -> Int8s:
    return advance(graph.points, slot * graph.stride)


@helper
def trailer_of(point: Int8s, stride: int) -> Float32s:
    return floats_at(address_of(point) + stride - POINT_TRAILER)


@helper
def make_probe(point: Int8s, stride: int, probe: UInt8s) -> None:
    """The point's coordinates plus REACH, with zeros over its trailer."""
    for i in range(0, stride, 64):
        store(probe, i, load_bytes64(point, i) + REACH)
    for i in range(stride - POINT_TRAILER, stride):
        probe[i] = 0


@helper
def squared_gap(sums: Any, own: Float32s, other: Float32s) -> float:
    """Between the points with two trailers, from their byte products."""
    product = (float32(total(sums)) - float32(REACH) * other[_SUM]) * own[_STEP] * other[_STEP]
    return own[_SQUARE] + other[_SQUARE] - float32(2) * product


@helper
def measure_four(
    graph: Linking, probe: UInt8s, own: Float32s, slots: Int32s, ahead: Int32s, out: Float32s
) -> None:
    """Squared distances from a probe with its point's trailer. Each sum hides the latency of the others.

    Meanwhile it sends for the points of four slots `ahead`.
    """
    stride, points = graph.stride, graph.points
    a, b = advance(points, slots[0] * stride), advance(points, slots[1] * stride)
    c, d = advance(points, slots[2] * stride), advance(points, slots[3] * stride)
    sums_a = sums_b = sums_c = sums_d = ints16(0)
    for i in range(0, stride, 64):
        for j in range(4):
            prefetch(address_of(points) + ahead[j] * stride + i)
        sums_a = add_byte_products(sums_a, advance(probe, i), advance(a, i))
        sums_b = add_byte_products(sums_b, advance(probe, i), advance(b, i))
        sums_c = add_byte_products(sums_c, advance(probe, i), advance(c, i))
        sums_d = add_byte_products(sums_d, advance(probe, i), advance(d, i))
    out[0], out[1], out[2], out[3] = (
        squared_gap(sums_a, own, trailer_of(a, stride)),
        squared_gap(sums_b, own, trailer_of(b, stride)),
        squared_gap(sums_c, own, trailer_of(c, stride)),
        squared_gap(sums_d, own, trailer_of(d, stride)),
    )


@helper
def fetch_point(graph: Linking, slot: int) -> None:
    for i in range(0, graph.stride, 64):
        prefetch(address_of(graph.points) + slot * graph.stride + i)


@helper
def measure_met(graph: Linking, row: int) -> None:
    """The frontier's rows that have no score yet."""
    frontier, stride, distances = graph.frontier, graph.stride, graph.distances
    first = frontier.scored
    slots, count, own = frontier.met, frontier.count, trailer_of(point_of(graph, row), stride)
    store(slots, count, ints64(row))  # so that there are whole fours, and as many ahead
    for i in range(first, min(first + _LEAD, count)):
        fetch_point(graph, int64(slots[i]))
    for i in range(first, count, 4):
        measure_four(
            graph, graph.probes, own, advance(slots, i), advance(slots, i + _LEAD), advance(distances, i)
        )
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
    stride, probe, gaps, kept, spare = graph.stride, advance(graph.probes, graph.stride), graph.gaps, 0, 0
    for i in range(count):
        slot, gap = int64(graph.frontier.met[graph.order[i]]), graph.distances[graph.order[i]]
        point, limit, passed = point_of(graph, slot), gap / float32(graph.slack), 0
        make_probe(point, stride, probe)
        while passed < kept:
            four = advance(edges, passed)
            measure_four(graph, probe, trailer_of(point, stride), four, four, gaps)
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
    graph: Linking, rows: Int32s, count: int, offers: Int32s, spans: Int64s, spans_a_row: int, out: Int32s
) -> int:
    """out [count][DEGREE]: new edges for some rows.

    A row's search starts from its edges, and from the `offers` in its spans [count][spans_a_row][2].
    """
    frontier = graph.frontier
    for number in range(count):
        row = int64(rows[number])
        start_frontier(frontier)
        mark(frontier.seen, row)
        meet(frontier, advance(graph.edges, DEGREE * row), int64(DEGREE))
        for span in range(number * spans_a_row, (number + 1) * spans_a_row):
            meet(frontier, advance(offers, spans[2 * span]), spans[2 * span + 1] - spans[2 * span])
        make_probe(point_of(graph, row), graph.stride, graph.probes)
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
