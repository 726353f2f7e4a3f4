"""Hybrid search: one score from a row's distance to a vector and its BM25.

Each is scaled so that its best row gets 1. BM25 gets 0 at 0, and the distance at that of the farthest
*anchor*: the anchors are the best few rows of each side. The score is their weighted mean.
"""

from collections.abc import Callable

import numpy as np

from pqdb.indexes.text.corpus import Query
from pqdb.kernels.shapes import address_of
from pqdb.query import keywords, scored
from pqdb.query.request import Request, Scale
from pqdb.query.source import Source
from pqdb.rows import packed
from pqdb.rows.selection import Scope
from pqdb.rows.view import SpaceView
from pqdb.store.transaction import Transaction

# Over a half, so that the one row with an error code beats every row without it, whatever its vector.
TEXT_WEIGHT = 0.55
_ANCHORS = 20  # however many hits are asked for, so that a row's score does not depend on k
_BY_TEXT = Scale(0.0, 0.0, 1.0)

Nearest = Callable[[Request, Scope], list[bytes]]


def depth_for(k: int) -> int:
    """How many candidates each side gives."""
    return max(_ANCHORS, 2 * k)


def _scale(near: list[float], others: list[float], best_bm25: float, weight: float) -> Scale:
    """From the distances of each side's anchors."""
    found = near + [distance for distance in others if distance < np.inf] or [0.0]
    per_distance = (1 - weight) / (max(found) - min(found) or 1)
    return Scale(1 - weight + per_distance * min(found), per_distance, weight / (best_bm25 or 1))


def with_scales(source: Source, request: Request) -> Request:
    """The request with its scales fixed, for when its hits will come from several searches or shards."""
    anchors, scales = request.but(k=_ANCHORS), []
    by_text = source.rank(anchors.but(scales=[_BY_TEXT] * request.queries, exact=False))
    for near, hits in zip(source.rank(anchors.but(texts=None)), by_text, strict=True):
        bm25 = -packed.distances(hits)
        others = packed.details(hits)[bm25 > 0, :1].ravel().tolist()
        weight = request.text_weight or TEXT_WEIGHT
        scales.append(_scale(packed.distances(near).tolist(), others, float(bm25.max(initial=0)), weight))
    return request.but(scales=scales)


def fused(
    txn: Transaction,
    space: SpaceView,
    vector: np.ndarray,
    query: Query,
    by_vector: bytes,
    by_text: bytes,
    k: int,
    weight: float | None = None,
    scale: Scale | None = None,
) -> tuple[bytes, Scale]:
    """The best k of both sides' hits, each with both of its true scores."""
    near_slots, text_slots = packed.slots(by_vector), packed.slots(by_text)
    bm25, distances = query.scores(near_slots), scored.distances(txn, space, vector, text_slots)
    if scale is None:
        best_bm25 = -float(packed.distances(by_text)[0]) if len(text_slots) else 0.0
        near = packed.distances(by_vector)[:_ANCHORS].tolist()
        scale = _scale(near, distances[:_ANCHORS].tolist(), best_bm25, weight or TEXT_WEIGHT)
    arguments = by_vector, address_of(bm25), by_text, address_of(distances), *scale, k
    count, slots = len(bm25) + len(distances), lambda: np.concatenate([near_slots, text_slots])
    return scored.written_hits(txn, space.view, "query.kernels.fuse", arguments, count, slots), scale


def _is_sure(
    space: SpaceView, hits: bytes, by_vector: bytes, by_text: bytes, depth: int, scale: Scale
) -> bool:
    """Whether no row that both sides left out could be among the hits."""
    near, worded = packed.distances(by_vector), packed.distances(by_text)
    if len(near) < depth and (len(worded) < depth or space.is_whole):
        return True
    most = scale.offset - scale.per_distance * near[-1] if len(near) == depth else -np.inf
    if len(worded) == depth:
        most = (most if space.is_whole else max(most, 0)) - scale.per_bm25 * worded[-1]
    return -packed.distances(hits)[-1] > most


def rank(
    txn: Transaction, space: SpaceView, request: Request, scope: Scope, nearest: Nearest, depth: int = 0
) -> list[bytes]:
    depth, found = depth or depth_for(request.k), []
    sides = nearest(request.but(k=depth), scope), keywords.each_best(txn, space.view, request, scope, depth)
    for number, (by_vector, (query, by_text)) in enumerate(zip(*sides, strict=True)):
        vector, scale = (
            request.vectors[request.space][number],
            request.scales[number] if request.scales else None,
        )
        hits, scale = fused(
            txn, space, vector, query, by_vector, by_text, request.k, request.text_weight, scale
        )
        if request.exact and not _is_sure(space, hits, by_vector, by_text, depth, scale):
            part = slice(number, number + 1)
            own = scope._replace(excluded=scope.excluded and scope.excluded.part(part))
            (hits,) = rank(txn, space, request.only(part).but(scales=[scale]), own, nearest, 8 * depth)
        found.append(hits)
    return found
