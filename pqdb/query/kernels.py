"""Ordering scored rows, measuring given ones, and fusing a vector's candidates with the keywords'."""

import math
from typing import Any

from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    doubles16,
    doubles_at,
    floats_at,
    int64s_at,
    load_doubles16,
    load_row1,
    load_row16,
    prefetch,
    square_root,
    total,
    uint16s_at,
)
from pqdb.kernels.shapes import Float32s, Float64s, Int64s, UInt8s
from pqdb.rows.kernels import fill_hits, find_block, id_precedes, start_hits
from pqdb.rows.shapes import COSINE, DOT, L2, NEEDS_BLOCKS, NEEDS_ROOM, Records, Vectors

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
            right = (
                precedes(records, slots, scores, order[last - child - 1], order[last - child])
                if child + 1 < size
                else 0
            )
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


write_best = helper(best_hits)


@helper
def is_new(seen: Int64s, size: int, slot: int) -> bool:
    cell = slot * 2654435761 % size
    while seen[cell] >= 0 and seen[cell] != slot:
        cell = (cell + 1) % size
    was, seen[cell] = seen[cell], slot
    return was < 0


def fuse(
    records: Records,
    by_vector: UInt8s,
    their_bm25: Float64s,
    by_text: UInt8s,
    their_distances: Float64s,
    offset: float,
    per_distance: float,
    per_bm25: float,
    k: int,
    work: Int64s,
    out: int,
    room: int,
) -> int:
    """Write the best k of two packed hits, with details. `work` has eight words a hit, and one more."""
    most = int64s_at(address_of(by_vector))[0] + int64s_at(address_of(by_text))[0]
    slots, order, seen = work, advance(work, most), advance(work, 6 * most)
    scores, details, count = (
        doubles_at(address_of(work) + 16 * most),
        doubles_at(address_of(work) + 24 * most),
        0,
    )
    for cell in range(2 * most + 1):
        seen[cell] = -1
    for side in range(2):
        hits = address_of(by_text if side else by_vector)
        size = int64s_at(hits)[0]
        keys, hit_slots = doubles_at(hits + 8 + 8 * size), int64s_at(hits + 8 + 16 * size)
        for i in range(size):
            if is_new(seen, 2 * most + 1, hit_slots[i]):
                distance, bm25 = (their_distances[i], -keys[i]) if side else (keys[i], their_bm25[i])
                shares = offset - per_distance * distance if distance < math.inf else 0.0, per_bm25 * bm25
                details[3 * count], details[3 * count + 1], details[3 * count + 2] = (
                    distance,
                    shares[0],
                    shares[1],
                )
                slots[count], scores[count], count = hit_slots[i], shares[0] + shares[1], count + 1
    used = write_best(records, slots, scores, count, k, order, out, room)
    if used < 0 or used + 24 * min(k, count) > room:
        return used if used < 0 else NEEDS_ROOM
    for i in range(3 * min(k, count)):
        doubles_at(out + used)[i] = details[3 * order[i // 3] + i % 3]
    return used + 24 * min(k, count)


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
    """0 if the block is yet to be checked."""
    block = space.vector_blocks[slot // space.vector_rows] if slot < space.slots else 0
    return block + slot % space.vector_rows * space.dim * (2 if space.halves else 4) if block else 0


def measure(space: Vectors, query: Float32s, slots: Int64s, count: int, out: Float64s) -> int:
    """The distance of each slot, all of which have a kept vector."""
    metric, dim, query_square = space.metric, space.dim, -distance_between(DOT, space.dim, query, 0.0, query)
    for i in range(-_PREFETCH_ROWS, count):
        if i + _PREFETCH_ROWS < count:
            ahead = stored_at(space, slots[i + _PREFETCH_ROWS])
            for offset in range(
                0, min(dim * (2 if space.halves else 4), _PREFETCH_BYTES) if ahead else 0, 64
            ):
                prefetch(ahead + offset)
        if i < 0:
            continue
        row, is_half = stored_at(space, slots[i]), space.halves != 0
        for place in range(space.tail_count):
            if space.tail_slots[place] == slots[i]:
                row, is_half = address_of(advance(space.tail_vectors, place * dim)), False
        if not row:
            return NEEDS_BLOCKS
        if is_half:
            out[i] = distance_between(metric, dim, query, query_square, uint16s_at(row))
        else:
            out[i] = distance_between(metric, dim, query, query_square, floats_at(row))
    return 0
