"""Merging two retrievers' hits by the sum of their shares, in one call."""

import math

from pqdb.kernels.abi import Float64s, Int64s, UInt8s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import address_of, advance, doubles_at, int64s_at
from pqdb.query.hybrid.structs import Blend
from pqdb.query.retrievers.kernels import write_best
from pqdb.rows.structs import NEEDS_ROOM, Records

_SCATTERING = 2654435761  # of slots over the hash table
_DISTANCE, _SPACE_SHARE, _TEXT_SHARE, _DETAILS = range(4)  # of each hit; the last is how many they are


@helper
def opened(hits: UInt8s) -> tuple[int, Float64s, Int64s]:
    """The count, distances and slots of packed hits."""
    at = address_of(hits)
    count = int64s_at(at)[0]
    return count, doubles_at(at + 8 + 8 * count), int64s_at(at + 8 + 16 * count)


@helper
def is_new(seen: Int64s, size: int, slot: int) -> bool:
    cell = slot * _SCATTERING % size
    while seen[cell] >= 0 and seen[cell] != slot:
        cell = (cell + 1) % size
    was, seen[cell] = seen[cell], slot
    return was < 0


@helper
def share_of(base: float, gain: float, is_squared: float, distance: float) -> float:
    if distance == math.inf:
        return 0.0
    return base - gain * (distance * distance if is_squared else distance)


@helper
def spread_of(shares: Float64s, count: int) -> float:
    """Of one part's shares in the details."""
    low, high = math.inf, -math.inf
    for i in range(count):
        low, high = min(low, shares[_DETAILS * i]), max(high, shares[_DETAILS * i])
    return max(high - low, 0.0)


def fuse(
    records: Records,
    blend: Blend,
    near: UInt8s,
    near_in_text: Float64s,
    matching: UInt8s,
    matching_in_space: Float64s,
    k: int,
    work: Int64s,
    out: int,
    room: int,
) -> int:
    """Write the best k of the space's and the text's hits, with details.

    Each part's hits come with their distances in the other. `work` has nine words a hit, and one more.
    """
    near_count, near_distances, near_slots = opened(near)
    matching_count, matching_distances, matching_slots = opened(matching)
    most, count = near_count + matching_count, 0
    slots = work
    order = advance(slots, most)
    scores = doubles_at(address_of(advance(order, most)))
    details = advance(scores, most)
    seen, seen_size = int64s_at(address_of(advance(details, _DETAILS * most))), 2 * most + 1
    for cell in range(seen_size):
        seen[cell] = -1
    for i in range(most):
        if i < near_count:
            slot, in_space, in_text = near_slots[i], near_distances[i], near_in_text[i]
        else:
            at = i - near_count
            slot, in_space, in_text = matching_slots[at], matching_in_space[at], matching_distances[at]
        if in_space <= blend.max_distance and is_new(seen, seen_size, slot):
            own = advance(details, _DETAILS * count)
            own[_DISTANCE] = in_space
            own[_SPACE_SHARE] = share_of(blend.space_base, blend.space_gain, blend.space_is_squared, in_space)
            own[_TEXT_SHARE] = share_of(blend.text_base, blend.text_gain, blend.text_is_squared, in_text)
            slots[count], scores[count] = slot, own[_SPACE_SHARE] + own[_TEXT_SHARE]
            count += 1
    space_spread = spread_of(advance(details, _SPACE_SHARE), count)
    blend.spread = min(space_spread, spread_of(advance(details, _TEXT_SHARE), count))
    used = write_best(records, slots, scores, count, k, int64(0), order, out, room)
    if used < 0:
        return used
    values = _DETAILS * min(k, count)
    if used + 8 * values > room:
        return NEEDS_ROOM
    for i in range(values):
        doubles_at(out + used)[i] = details[_DETAILS * order[i // _DETAILS] + i % _DETAILS]
    return used + 8 * values
