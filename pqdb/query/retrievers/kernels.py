"""Ordering scored rows, and measuring given ones."""

from pqdb.kernels.abi import Float32s, Float64s, Int64s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.heap import push, sort_heap
from pqdb.kernels.lanes import (
    address_of,
    advance,
    doubles_at,
    int64s_at,
    prefetch,
    square_root,
)
from pqdb.rows.distances import products, to_recent, to_stored
from pqdb.rows.kernels import fill_hits, find_block, find_vector, id_precedes, position_of, start_hits
from pqdb.rows.structs import L2, NEEDS_BLOCKS, Records, Vectors

_PREFETCH_BYTES, _PREFETCH_ROWS = 2048, 4
_IDS_AHEAD = 32  # rows, whose ids are sent for in case they tie


@helper
def id_number(block: int, rows: int, place: int) -> int:
    """0 for a str. Unlike `read_record`, it reads one cache line."""
    return (block >> 1) + place if block & 1 else int64s_at(block)[place]


@helper
def send_for_id(records: Records, slot: int) -> None:
    block, _, place = find_block(records, slot)
    prefetch(block + 8 * place)


@helper
def wins_tie(context: tuple[Records, Int64s, Int64s], place: int, other: int) -> bool:
    """By id. If an id is not at hand, it sets the context's flag."""
    records, slots, is_lacking = context
    own_block, other_block = find_block(records, slots[place]), find_block(records, slots[other])
    if not (own_block[0] and other_block[0]):
        is_lacking[0] = 1
        return False
    number, other_number = id_number(*own_block), id_number(*other_block)
    if number and other_number:
        return number < other_number
    return id_precedes(records, slots[place], slots[other])


def best_hits(
    records: Records,
    slots: Int64s,
    scores: Float64s,
    count: int,
    k: int,
    bare: int,
    order: Int64s,
    out: int,
    room: int,
) -> int:
    """Write the best k as packed hits, and their places among the slots in `order`. Returns the hits' size.

    `room` suffices for them without records. If they are `bare`, they get none.
    """
    wanted, kept = min(k, count), int64(0)
    ids, distances, hit_slots, ends = start_hits(out, wanted)
    is_lacking = ids  # a spare word, until the ids are filled in
    is_lacking[0], context = 0, (records, slots, is_lacking)
    for place in range(min(count, _IDS_AHEAD)):
        send_for_id(records, slots[place])
    for place in range(count if wanted else 0):
        if place + _IDS_AHEAD < count:
            send_for_id(records, slots[place + _IDS_AHEAD])
        kept = push(distances, order, kept, wanted, -scores[place], place, wins_tie, context)
    sort_heap(distances, order, kept, wins_tie, context)
    if is_lacking[0]:
        return NEEDS_BLOCKS
    for i in range(kept):
        ids[i], hit_slots[i], ends[i] = 0, slots[order[i]], 0
    return 8 + 32 * kept if bare else fill_hits(records, out, room)


@helper
def stored_at(space: Vectors, slot: int) -> int:
    """0 if it is yet to be checked."""
    return find_vector(space, slot) if slot < space.slots else 0


@helper
def place_in_tail(space: Vectors, slot: int) -> int:
    """-1 if the tail has no vector for the slot."""
    return position_of(space.tail_slots, space.tail_count, slot)


def measure(space: Vectors, query: Float32s, slots: Int64s, count: int, out: Float64s) -> int:
    """The distance of each slot, all of which have a kept vector. See `SpaceView.query_packer`."""
    square = products(query, query, space.dim, address_of(query), int64(0))[1]
    prepared = doubles_at(address_of(advance(query, space.dim)))
    for i in range(count):
        for later in range(i + _PREFETCH_ROWS if i else 0, min(i + _PREFETCH_ROWS + 1, count)):
            ahead = stored_at(space, slots[later])
            if ahead:
                for offset in range(0, min(space.row_bytes, _PREFETCH_BYTES), 64):
                    prefetch(ahead + offset)
        row, place = stored_at(space, slots[i]), place_in_tail(space, slots[i])
        if place >= 0:
            distance = to_recent(space, query, square, advance(space.tail_vectors, place * space.dim))
        elif row:
            distance = to_stored(space, query, square, prepared, row, row)
        else:
            return NEEDS_BLOCKS
        out[i] = square_root(distance) if space.metric == L2 else distance
    return 0


write_best, measure_into = helper(best_hits), helper(measure)
