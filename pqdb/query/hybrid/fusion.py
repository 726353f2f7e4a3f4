"""Ranking by the sum of a space's similarity and the text's, from the best rows of each.

This is the threshold algorithm. Each retriever gives its best rows, and measures the other's. A row that
neither gave scores at most the sum of their last rows' shares, so they go deeper while that could be a hit.
Where giving every row its BM25 costs less than the next round would, `WeightedSum` takes over.
"""

import math
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.query.found import Found, Ranking, Step
from pqdb.query.hybrid.structs import SPREAD
from pqdb.query.request import Request
from pqdb.query.retrievers import scored
from pqdb.query.retrievers.base import Ranker, Retriever, first_within
from pqdb.query.score.engine import WeightedSum
from pqdb.query.score.formula import Formula
from pqdb.rows import packed
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.metrics import Share

_FUSE = "query.hybrid.kernels.fuse"
_FEWEST_ROWS, _ROWS_A_HIT = 20, 2  # that each retriever gives at first
_DEEPER = 4  # times as many, in each further round
# Few rows lie just past the end of both lists. So the bound may beat the k-th hit by a *lead*, times the
# share that may be missed, times the lesser spread of the parts' shares. For unrelated words and vectors,
# the lead must be small. It grows as the lists overlap, up to this share of their rows.
_LEAST_LEAD, _MOST_LEAD, _FULL_OVERLAP = 2.5, 5.0, 0.1
_ROW_COST = 2500  # rough nanoseconds that a round takes for each row of its depth
_ROUNDING = 1e-12  # of a score; a row within it of the k-th hit may win the tie


def _first_depth(k: int) -> int:
    return max(_FEWEST_ROWS, _ROWS_A_HIT * k)


class _Listed(NamedTuple):
    """One retriever's best rows."""

    hits: bytes  # packed
    has_more: bool
    in_other: np.ndarray  # their distances by the other retriever

    @property
    def last_distance(self) -> float:
        return packed.distance_list(self.hits)[-1]


def _blend(space: Share, text: Share, max_distance: float) -> "array[float]":
    """A `Blend`, which is several times quicker to make this way."""
    return array("d", (*space, *text, max_distance, 0))


def _lead(near: _Listed, matching: _Listed, depth: int) -> float:
    overlap = len(set(packed.slot_list(near.hits)).intersection(packed.slot_list(matching.hits))) / depth
    return _LEAST_LEAD + (_MOST_LEAD - _LEAST_LEAD) * min(overlap / _FULL_OVERLAP, 1)


class Fusion(Ranker):
    def __init__(self, formula: Formula) -> None:
        """For a formula of one space with a positive weight, and a text."""
        self._formula, self._sum = formula, WeightedSum(formula)
        self._space, self._text = formula.retrievers

    def rank(
        self, txn: Transaction, view: View, request: Request, queries: Sequence[Any], scope: Scope
    ) -> Ranking:
        (vector, words), depth = queries, _first_depth(request.k)
        if self._sum.costs_less(view, words, _ROW_COST * depth):
            return self._sum.rank(txn, view, request, queries, scope)
        near = self._space.best(txn, view, vector, depth, scope)
        matching = self._text.best(txn, view, words, depth, scope)
        return self._finish(txn, view, request, 0, scope, (vector, words), near, matching)

    def rank_batch(self, txn: Transaction, view: View, request: Request, scope: Scope) -> Found:
        vectors, texts = self._space.queries(txn, view, request), self._text.queries(txn, view, request)
        depth, pairs = _first_depth(request.k), list(zip(vectors, texts, strict=True))
        if all(self._sum.costs_less(view, words, _ROW_COST * depth) for words in texts):
            return self._sum.rank_queries(txn, view, request, pairs, scope)
        by_space = self._space.best_of_each(txn, view, vectors, depth, scope, request.threads)
        by_text = self._text.best_of_each(txn, view, texts, depth, scope, request.threads)
        found = Found(steps=[*by_space.steps, *by_text.steps])
        for number, queries in enumerate(pairs):
            near, matching = ((each[number], each.more[number], ()) for each in (by_space, by_text))
            own_scope = scope.of_query(number)
            found.add(*self._finish(txn, view, request, number, own_scope, queries, near, matching))
        return found

    def _finish(
        self,
        txn: Transaction,
        view: View,
        request: Request,
        number: int,
        scope: Scope,
        queries: tuple[Any, Any],
        by_space: Ranking,
        by_text: Ranking,
    ) -> Ranking:
        """From one query's first hits of the space and of the text."""
        space, text, (vector, words) = self._space, self._text, queries
        space_share, text_share = self._formula.shares(request, number, queries)
        min_score, max_distance = self._formula.bounds(request)
        is_bounded = min_score > -math.inf or max_distance < math.inf
        k = request.k + 1 if is_bounded else request.k
        blend, steps = _blend(space_share, text_share, max_distance), list[Step]()

        def listed(ranking: Ranking, other: Retriever[Any], query: Any) -> _Listed:
            hits, has_more, own_steps = ranking
            steps.extend(own_steps)
            return _Listed(hits, has_more, other.distances(txn, view, query, packed.slots(hits)))

        near, matching = listed(by_space, text, words), listed(by_text, space, vector)
        depth, tolerance = _first_depth(request.k), None
        while True:
            hits = _fused(txn, view, blend, near, matching, k)
            keys = packed.distance_list(hits)
            kth = max(-keys[-1], min_score) if len(keys) == k else min_score
            bound = self._bound(view, space_share, text_share, near, matching, max_distance)
            if bound == -math.inf or bound < kth - _ROUNDING:
                break
            if tolerance is None:
                miss_rate = space.miss_rate(txn, view, depth, scope)
                tolerance = _lead(near, matching, depth) * miss_rate * blend[SPREAD]
            if bound < kth + tolerance - _ROUNDING:
                break
            depth *= _DEEPER
            tolerance /= 2  # more rows lie just past the ends of longer lists
            if self._sum.costs_less(view, words, _ROW_COST * depth):
                hits, more, last_steps = self._sum.rank(txn, view, request, queries, scope, number)
                return hits, more, [*steps, *last_steps]
            # An exact search of a space reads every row again, so it goes deeper only once the text cannot.
            if near.has_more and (miss_rate or not matching.has_more):
                by_space = space.best(txn, view, vector, _DEEPER * packed.count(near.hits), scope)
                near = listed(by_space, text, words)
            if matching.has_more:
                by_text = text.best(txn, view, words, _DEEPER * packed.count(matching.hits), scope)
                matching = listed(by_text, space, vector)
        if is_bounded:
            return *first_within(hits, -min_score, request.k), steps
        if near.has_more or matching.has_more:
            return hits, True, steps
        return hits, len(np.union1d(packed.slots(near.hits), packed.slots(matching.hits))) > k, steps

    def _bound(
        self,
        view: View,
        space_share: Share,
        text_share: Share,
        near: _Listed,
        matching: _Listed,
        max_distance: float,
    ) -> float:
        """The highest score of a hit that neither retriever has given; minus infinity if there is none."""
        by_text = text_share.at(matching.last_distance) if matching.has_more else 0.0
        bound = -math.inf
        if near.has_more and near.last_distance <= max_distance:
            bound = space_share.at(near.last_distance) + by_text
        if matching.has_more and max_distance == math.inf and not self._space.covers(view):
            bound = max(bound, by_text)  # for a row without a vector
        return bound


def _fused(
    txn: Transaction, view: View, blend: "array[float]", near: _Listed, matching: _Listed, k: int
) -> bytes:
    slots = packed.slot_list(near.hits).tobytes() + packed.slot_list(matching.hits).tobytes()
    lists = near.hits, near.in_other.tobytes(), matching.hits, matching.in_other.tobytes()
    address, _ = blend.buffer_info()
    return scored.written_hits(_FUSE, txn, view, slots, address, *lists, k)
