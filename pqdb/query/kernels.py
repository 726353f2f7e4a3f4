"""Ordering scored rows, and measuring given ones."""

from typing import Any

from pqdb.kernels.abi import Float32s, Float64s, Int64s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    doubles16,
    floats_at,
    load_doubles16,
    load_row1,
    load_row16,
    prefetch,
    square_root,
    total,
    uint16s_at,
)
from pqdb.rows.kernels import fill_hits, find_block, find_vector, id_precedes, start_hits
from pqdb.rows.structs import COSINE, DOT, L2, NEEDS_BLOCKS, Records, Vectors

_PREFETCH_BYTES, _PREFETCH_ROWS = 2048, 4


@helper
def precedes(records: Records, slots: Int64s, scores: Float64s, one: int, other: int) -> int:
    """1 if one row ranks before another, 0 if not, NEEDS_BLOCKS if their ids decide and are not at hand."""
    if scores[one] != scores[other]:
        return int64(scores[one] > scores[other])
    if not (find_block(records, slots[one])[0] and find_block(records, slots[other])[0]):
        return NEEDS_BLOCKS
    return int64(id_precedes(records, slots[one], slots[other]))


@helper
def put_in_order(records: Records, slots: Int64s, scores: Float64s, count: int, k: int, order: Int64s) -> int:
    """Set order[:k] to the places of the best k, by score and then by id. `order` has room for all."""
    # A heap that grows down from the end of `order`, so that what is taken off its top fills the start.
    for place in range(count):
        order[place] = place
    last, size, parent = count - 1, count, count // 2
    while size > count - min(k, count):
        if parent:
            parent -= 1
        else:
            size -= 1
            order[last], order[last - size] = order[last - size], order[last]
        at = parent
        while 2 * at + 1 < size:
            child = 2 * at + 1
            right = 0
            if child + 1 < size:
                right = precedes(records, slots, scores, order[last - child - 1], order[last - child])
            child += right > 0
            rises = precedes(records, slots, scores, order[last - child], order[last - at])
            if min(right, rises) < 0:
                return NEEDS_BLOCKS
            if not rises:
                break
            order[last - at], order[last - child], at = order[last - child], order[last - at], child
    return count - size


def best_hits(
    records: Records, slots: Int64s, scores: Float64s, count: int, k: int, order: Int64s, out: int, room: int
) -> int:
    """Write the best k as packed hits, and return their size. `room` suffices for them without records."""
    count = put_in_order(records, slots, scores, count, k, order)
    if count < 0:
        return count
    _, distances, hit_slots, _ = start_hits(out, count)
    for i in range(count):
        distances[i], hit_slots[i] = -scores[order[i]], slots[order[i]]
    return fill_hits(records, out, room)


@helper
def distance_between(metric: int, dim: int, query: Float32s, query_square: float, row: Any) -> float:
    products, squares = doubles16(0), doubles16(0)
    for i in range(0, dim - 15, 16):
        values, asked = load_row16(row, i), load_doubles16(query, i)
        values = values - asked if metric == L2 else values
        products, squares = products + values * asked, squares + values * values
    dot, square = total(products), total(squares)
    for i in range(dim & -16, dim):
        value = load_row1(row, i) - (query[i] if metric == L2 else 0.0)
        dot, square = dot + value * query[i], square + value * value
    if metric == COSINE:
        return min(max(1 - dot / square_root(square * query_square), 0.0), 2.0)
    return square_root(square) if metric == L2 else -dot


@helper
def stored_at(space: Vectors, slot: int) -> int:
    """0 if it is yet to be checked."""
    return find_vector(space, slot, space.dim * (2 if space.halves else 4)) if slot < space.slots else 0


@helper
def place_in_tail(space: Vectors, slot: int) -> int:
    """-1 if the tail has no vector for the slot. Its slots are sorted."""
    low, size = int64(0), space.tail_count
    while size > 1:
        half = size >> 1
        low += half * (space.tail_slots[low + half] <= slot)
        size -= half
    return low if size and space.tail_slots[low] == slot else -1


def measure(space: Vectors, query: Float32s, slots: Int64s, count: int, out: Float64s) -> int:
    """The distance of each slot, all of which have a kept vector."""
    metric, dim, query_square = space.metric, space.dim, -distance_between(DOT, space.dim, query, 0.0, query)
    for i in range(count):
        for later in range(i + _PREFETCH_ROWS if i else 0, min(i + _PREFETCH_ROWS + 1, count)):
            ahead = stored_at(space, slots[later])
            if ahead:
                for offset in range(0, min(dim * (2 if space.halves else 4), _PREFETCH_BYTES), 64):
                    prefetch(ahead + offset)
        row, is_half = stored_at(space, slots[i]), space.halves != 0
        place = place_in_tail(space, slots[i])
        if place >= 0:
            row, is_half = address_of(advance(space.tail_vectors, place * dim)), False
        if not row:
            return NEEDS_BLOCKS
        if is_half:
            out[i] = distance_between(metric, dim, query, query_square, uint16s_at(row))
        else:
            out[i] = distance_between(metric, dim, query, query_square, floats_at(row))
    return 0


write_best, measure_into = helper(best_hits), helper(measure)
