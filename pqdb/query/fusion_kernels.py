"""Fusing a vector's hits with the keywords', in one call. `fusion.py` describes the score."""

import math

from pqdb.indexes.text.kernels.scoring import score_into
from pqdb.indexes.text.structs import Terms
from pqdb.kernels.abi import Float32s, Float64s, Int64s, UInt8s
from pqdb.kernels.compiler import helper
from pqdb.kernels.lanes import address_of, advance, doubles_at, int64s_at
from pqdb.query.kernels import measure_into, write_best
from pqdb.rows.structs import COSINE, NEEDS_BLOCKS, NEEDS_ROOM, Records, Vectors


@helper
def opened(hits: UInt8s) -> tuple[int, Float64s, Int64s]:
    """The count, distances and slots of packed hits."""
    at = address_of(hits)
    count = int64s_at(at)[0]
    return count, doubles_at(at + 8 + 8 * count), int64s_at(at + 8 + 16 * count)


@helper
def is_new(seen: Int64s, size: int, slot: int) -> bool:
    cell = slot * 2654435761 % size
    while seen[cell] >= 0 and seen[cell] != slot:
        cell = (cell + 1) % size
    was, seen[cell] = seen[cell], slot
    return was < 0


@helper
def widened(extent: tuple[float, float], distances: Float64s, count: int) -> tuple[float, float]:
    near, far = extent
    for i in range(count):
        if distances[i] < math.inf:
            near, far = min(near, distances[i]), max(far, distances[i])
    return near, far


@helper
def set_scale(scale: Float64s, worst: float, best: float, best_bm25: float, weight: float) -> None:
    """As `fusion._scale` does."""
    worst, best = (worst, best) if worst <= best else (0.0, 0.0)
    scale[1] = (1 - weight) / (best - worst or 1.0)
    scale[0], scale[2] = 1 - weight - scale[1] * best, weight / (best_bm25 or 1.0)


def fuse(
    records: Records,
    space: Vectors,
    vector: Float32s,
    by_vector: UInt8s,
    by_text: UInt8s,
    measured: Float64s,
    query: Terms,
    scale: Float64s,
    anchors: int,
    weight: float,
    k: int,
    work: Int64s,
    out: int,
    room: int,
) -> int:
    """Write the best k of two packed hits, with details. `work` has nine words a hit, and one more.

    `measured` has the distances of `by_text`, or is null. With `anchors`, the scale is set from so many.
    """
    near_count, near_distances, near_slots = opened(by_vector)
    text_count, text_keys, text_slots = opened(by_text)
    most, reals = near_count + text_count, doubles_at(address_of(work))
    slots, order, seen = work, advance(work, most), advance(work, 7 * most)
    scores, details, bm25s = advance(reals, 2 * most), advance(reals, 3 * most), advance(reals, 6 * most)
    distances = measured if address_of(measured) else advance(bm25s, near_count)
    if not address_of(measured) and measure_into(space, vector, text_slots, text_count, distances):
        return NEEDS_BLOCKS
    score_into(query, near_slots, near_count, bm25s)
    top, count = 1.0 if space.metric == COSINE else 0.0, 0
    if anchors:
        extent = widened((math.inf, -math.inf), near_distances, min(near_count, anchors))
        near, far = widened(extent, distances, min(text_count, anchors))
        set_scale(scale, top - far, top - near, -text_keys[0] if text_count else 0.0, weight)
    for cell in range(2 * most + 1):
        seen[cell] = -1
    for i in range(most):
        if i < near_count:
            slot, distance, bm25 = near_slots[i], near_distances[i], bm25s[i]
        else:
            slot, distance, bm25 = (
                text_slots[i - near_count],
                distances[i - near_count],
                -text_keys[i - near_count],
            )
        if is_new(seen, 2 * most + 1, slot):
            own = advance(details, 3 * count)
            own[0], own[2] = distance, scale[2] * bm25
            own[1] = scale[0] + top * scale[1] - scale[1] * distance if distance < math.inf else 0.0
            slots[count], scores[count], count = slot, own[1] + own[2], count + 1
    used, count = write_best(records, slots, scores, count, k, order, out, room), min(k, count)
    if used < 0 or used + 24 * count > room:
        return used if used < 0 else NEEDS_ROOM
    for i in range(3 * count):
        doubles_at(out + used)[i] = details[3 * order[i // 3] + i % 3]
    return used + 24 * count
