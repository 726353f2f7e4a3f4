"""Hybrid search: the scale on which a row's vector score and its BM25 add up.

Each is scaled so that its best row gets 1. BM25 gets 0 at 0, and the vector's score at that of the worst
*anchor*: the anchors are the best few rows of each side. The score is their weighted mean.
"""

import math
from array import array
from collections.abc import Callable, Mapping

import numpy as np

from pqdb.indexes.text.corpus import Query
from pqdb.query import keywords, scored, sides
from pqdb.query.found import Found
from pqdb.query.request import Request, Scale
from pqdb.query.score import engine
from pqdb.query.source import Source
from pqdb.rows import packed
from pqdb.rows.head import Shape
from pqdb.rows.selection import Scope
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction

# Over a half, so that the one row with an error code beats every row without it, whatever its vector.
TEXT_WEIGHT = 0.55
_ANCHORS = 20  # however many hits are asked for, so that a row's score does not depend on k
_DEEPER = 4
# Few rows are just past both ends. On real text a lead of about 4 x missed x the lesser weight is the limit.
_LEAD = 3.6


def depth_for(k: int) -> int:
    """How many candidates each side gives to the shortcut."""
    return max(_ANCHORS, 2 * k)


def _scale(scores: list[float], best_bm25: float, weight: float | None) -> Scale:
    """From the anchors' vector scores."""
    weight, scores = weight or TEXT_WEIGHT, [score for score in scores if score > -math.inf] or [0.0]
    per_vector = (1 - weight) / (max(scores) - min(scores) or 1)
    return Scale(1 - weight - per_vector * max(scores), per_vector, weight / (best_bm25 or 1))


def with_scales(rank: Callable[[Request], Found], spaces: Mapping[str, Shape], request: Request) -> Request:
    """The request with its scales fixed. They depend on the rows it may find, not on boosts or bounds."""
    anchors = request.but(k=_ANCHORS, boost=(), min_score=-math.inf, max_distance=math.inf)
    by_text = rank(anchors.but(vectors={}, weights={}, examples=None))
    anchors, metric = anchors.but(texts=None), spaces[request.space].metric
    worded = rank(anchors.but(where=None, where_each=None, among_each=packed.ids_of_each(by_text)))
    scales = [
        _scale(
            [*packed.scores(near, metric), *packed.scores(others, metric)],
            -float(packed.distances(hits).min(initial=0)),
            request.text_weight,
        )
        for near, others, hits in zip(rank(anchors), worded, by_text, strict=True)
    ]
    return request.but(scales=scales)


def with_sides(request: Request) -> Request:
    """With a text for each vector, and without a side that has no weight."""
    if not request.is_hybrid:
        return request
    if request.text_weight == 0:
        return request.but(texts=None)
    if len(texts := list(request.texts or ())) != request.queries:
        request = request.but(texts=texts * request.queries)
    if request.text_weight == 1:
        request = request.but(vectors={}, weights={}, examples=None)
    return request


def settled(source: Source, request: Request) -> Request:
    """With all that the score depends on, where its hits will come from several shards, searches or pages."""
    request = with_sides(request)
    if source.is_sharded and request.texts is not None:
        request = request.but(statistics=source.statistics(request.texts))
    is_split = source.is_sharded or request.seen.ids or request.group_by is not None or request.shares
    return with_scales(source.rank, source.spaces, request) if request.is_hybrid and is_split else request


def has_shortcut(request: Request) -> bool:
    """Whether the anchors, or a few more like them, may well hold the hits too."""
    return not (request.is_weighted or request.is_bounded or request.exact)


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
    is_plain, factors = space.is_whole and space.keep != "codes", array("d", scale or Scale())
    measured = None if is_plain else scored.distances(txn, space, vector, packed.slots(by_text)).tobytes()
    rows = scored.kernel_vectors(txn, space).address  # which begins with the fields of its records
    sides = rows, rows, vector.tobytes(), by_vector, by_text, measured
    scaling = factors.buffer_info()[0], 0 if scale else _ANCHORS, weight or TEXT_WEIGHT

    def read_blocks() -> None:
        scored.distances(txn, space, vector, packed.slots(by_text))
        scored.read_records(txn, space.view, np.append(packed.slots(by_vector), packed.slots(by_text)))

    arguments, count = (
        (*sides, query.address, *scaling, k),
        packed.count(by_vector) + packed.count(by_text),
    )
    return scored.written_hits("query.fusion_kernels.fuse", arguments, count, read_blocks), Scale(*factors)


def is_in_doubt(
    space: SpaceView,
    hits: bytes,
    by_vector: bytes,
    by_text: bytes,
    depth: int,
    scale: Scale,
    weight: float | None,
    recall: float | None,
) -> bool:
    """Whether a row just past both sides' hits would beat the last hit by more than the target allows."""
    has_near, has_worded = packed.count(by_vector) == depth, packed.count(by_text) == depth
    if not (has_near or (has_worded and not space.is_whole)):
        return False
    (offset, per_vector, per_bm25), most = scale, 0.0
    if has_near:
        most = offset + per_vector * ((space.metric == "cosine") - packed.last_distance(by_vector))
    if has_worded:
        most = (most if space.is_whole else max(most, 0)) - per_bm25 * packed.last_distance(by_text)
    if (lead := most + packed.last_distance(hits)) <= 0:
        return False
    weight, recall = weight or TEXT_WEIGHT, recall or space.view.head.vector_index(space.blocks.owner).recall
    return lead > _LEAD * (1 - recall) * min(weight, 1 - weight)


def has_more(by_vector: bytes, by_text: bytes, k: int) -> bool:
    if max(packed.count(by_vector), packed.count(by_text)) > k:
        return True
    return len(np.union1d(packed.slots(by_vector), packed.slots(by_text))) > k


def rank(txn: Transaction, view: View, request: Request, scope: Scope) -> Found:
    """By the shortcut. It looks deeper once the scale is known, and then leaves doubts to the kernel."""
    space, k = SpaceView(view, view.head.spaces[request.space]), request.k
    depth = depth_for(k) * (_DEEPER if request.scales else 1)
    near = sides.by_vector(txn, space, request.but(k=depth), scope)
    found, doubts = Found(steps=near.steps), dict[int, Scale]()
    rows = view.count if scope.allowed is None else scope.allowed.count
    for number, (query, by_text) in enumerate(keywords.each_best(txn, view, request, scope, depth)):
        both, given = (near[number], by_text), request.scales[number] if request.scales else None
        vector, weight = request.vectors[request.space][number], request.text_weight
        hits, scale = fused(txn, space, vector, query, *both, k, weight, given)
        found.add(hits, has_more(*both, k), [sides.keyword_step(rows, query.entries)])
        if is_in_doubt(space, hits, *both, depth, scale, weight, request.recall):
            doubts[number] = scale
    if numbers := list(doubts):
        own = scope._replace(excluded=scope.excluded and scope.excluded.part(np.array(numbers)))
        again = request.only(numbers).but(scales=list(doubts.values()))
        found.put(numbers, (engine.rank if request.scales else rank)(txn, view, again, own))
    return found
