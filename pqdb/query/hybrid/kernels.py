"""Merging two retrievers' hits by the sum of their shares, in one call."""

import math

from pqdb.kernels.abi import Float64s, Int64s, UInt8s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import address_of, advance, doubles_at, int64s_at
from pqdb.query.hybrid.structs import Blend
from pqdb.query.retrievers.kernels import write_best
from pqdb.rows.structs import NEEDS_ROOM, Records

_SCATTERING = 2654435761  # of slots over the hash table
_DETAILS = 3  # for each hit: the first part's distance, and each part's share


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
def share_of(part: Blend, distance: float) -> float:
    if distance == math.inf:
        return 0.0
    return part.base - part.gain * (distance * distance if part.is_squared else distance)


@helper
def spread_of(shares: Float64s, count: int) -> float:
    """Of one part's shares in the details."""
    low, high = math.inf, -math.inf
    for i in range(count):
        low, high = min(low, shares[_DETAILS * i]), max(high, shares[_DETAILS * i])
    return max(high - low, 0.0)


def fuse(
    records: Records,
    parts: Blend,
    first_hits: UInt8s,
    first_in_second: Float64s,
    second_hits: UInt8s,
    second_in_first: Float64s,
    k: int,
    work: Int64s,
    out: int,
    room: int,
) -> int:
    """Write the best k of two parts' hits, with details. `work` has nine words a hit, and one more.

    Each part's hits come with their distances in the other part.
    """
    first, second = parts, advance(parts, 1)
    first_count, first_distances, first_slots = opened(first_hits)
    second_count, second_distances, second_slots = opened(second_hits)
    most, reals, count = first_count + second_count, doubles_at(address_of(work)), 0
    slots, order, seen = work, advance(work, most), advance(work, 6 * most)
    scores, details = advance(reals, 2 * most), advance(reals, 3 * most)
    for cell in range(2 * most + 1):
        seen[cell] = -1
    for i in range(most):
        if i < first_count:
            slot, in_first, in_second = first_slots[i], first_distances[i], first_in_second[i]
        else:
            place = i - first_count
            slot, in_first, in_second = second_slots[place], second_in_first[place], second_distances[place]
        if in_first <= first.max_distance and is_new(seen, 2 * most + 1, slot):
            own = advance(details, _DETAILS * count)
            own[0], own[1], own[2] = in_first, share_of(first, in_first), share_of(second, in_second)
            slots[count], scores[count], count = slot, own[1] + own[2], count + 1
    first.spread, second.spread = spread_of(advance(details, 1), count), spread_of(advance(details, 2), count)
    used = write_best(records, slots, scores, count, k, int64(0), order, out, room)
    if used < 0:
        return used
    values = _DETAILS * min(k, count)
    if used + 8 * values > room:
        return NEEDS_ROOM
    for i in range(values):
        doubles_at(out + used)[i] = details[_DETAILS * order[i // _DETAILS] + i % _DETAILS]
    return used + 8 * values
