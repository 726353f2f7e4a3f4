"""Ranking by the sum of a space's similarity and the text's, from the best rows of each.

This is the threshold algorithm. Each retriever gives its best rows, and measures the other's. A row that
neither gave scores at most the sum of their last rows' shares, so they go deeper while that could be a hit.
Where giving every row its BM25 costs less than the next round would, `WeightedSum` takes over.
"""

import math
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from pqdb.query.found import Found, Ranking, Step
from pqdb.query.request import Request
from pqdb.query.retrievers import scored
from pqdb.query.retrievers.base import Ranker, first_within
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
_FIRST_SPREAD, _SECOND_SPREAD = 4, 9  # their places in two `Blend` structs


def _first_depth(k: int) -> int:
    return max(_FEWEST_ROWS, _ROWS_A_HIT * k)


def _lead(near: bytes, matching: bytes, depth: int) -> float:
    overlap = len(set(packed.slot_list(near)).intersection(packed.slot_list(matching))) / depth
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
            found.add(
                *self._finish(txn, view, request, number, scope.of_query(number), queries, near, matching)
            )
        return found

    def _finish(
        self,
        txn: Transaction,
        view: View,
        request: Request,
        number: int,
        scope: Scope,
        queries: tuple[Any, Any],
        near: Ranking,
        matching: Ranking,
    ) -> Ranking:
        """From one query's first hits of the space and of the text."""
        space, text, (vector, words) = self._space, self._text, queries
        shares = self._formula.shares(request, number, queries)
        min_score, max_distance = self._formula.bounds(request)
        is_bounded = min_score > -math.inf or max_distance < math.inf
        k = request.k + 1 if is_bounded else request.k
        blend = array("d", (*shares[0], max_distance, 0, *shares[1], math.inf, 0))
        steps: list[Step] = [*near[2], *matching[2]]
        near_in_text = text.distances(txn, view, words, packed.slots(near[0]))
        matching_in_space = space.distances(txn, view, vector, packed.slots(matching[0]))
        depth, tolerance = _first_depth(request.k), None
        while True:
            hits = _fused(txn, view, blend, near[0], near_in_text, matching[0], matching_in_space, k)
            keys = packed.distance_list(hits)
            kth = max(-keys[-1], min_score) if len(keys) == k else min_score
            bound = self._bound(view, shares, near, matching, max_distance)
            if bound == -math.inf or bound < kth - _ROUNDING:
                break
            if tolerance is None:
                miss_rate = space.miss_rate(txn, view, depth, scope)
                spread = min(blend[_FIRST_SPREAD], blend[_SECOND_SPREAD])
                tolerance = _lead(near[0], matching[0], depth) * miss_rate * spread
            if bound < kth + tolerance - _ROUNDING:
                break
            depth *= _DEEPER
            tolerance /= 2  # more rows lie just past the ends of longer lists
            if self._sum.costs_less(view, words, _ROW_COST * depth):
                hits, more, last_steps = self._sum.rank(txn, view, request, queries, scope, number)
                return hits, more, [*steps, *last_steps]
            # An exact search of a space reads every row again, so it goes deeper only once the text cannot.
            if near[1] and (miss_rate or not matching[1]):
                near = space.best(txn, view, vector, _DEEPER * packed.count(near[0]), scope)
                near_in_text = text.distances(txn, view, words, packed.slots(near[0]))
                steps += near[2]
            if matching[1]:
                matching = text.best(txn, view, words, _DEEPER * packed.count(matching[0]), scope)
                matching_in_space = space.distances(txn, view, vector, packed.slots(matching[0]))
                steps += matching[2]
        if is_bounded:
            return *first_within(hits, -min_score, request.k), steps
        more = near[1] or matching[1] or len(np.union1d(packed.slots(near[0]), packed.slots(matching[0]))) > k
        return hits, more, steps

    def _bound(
        self, view: View, shares: Sequence[Share], near: Ranking, matching: Ranking, max_distance: float
    ) -> float:
        """The highest score of a hit that neither retriever has given; minus infinity if there is none."""
        by_text = shares[1].at(packed.distance_list(matching[0])[-1]) if matching[1] else 0.0
        bound = -math.inf
        if near[1] and (distance := packed.distance_list(near[0])[-1]) <= max_distance:
            bound = shares[0].at(distance) + by_text
        if matching[1] and max_distance == math.inf and not self._space.covers(view):
            bound = max(bound, by_text)  # for a row without a vector
        return bound


def _fused(
    txn: Transaction,
    view: View,
    blend: "array[float]",
    near: bytes,
    near_in_text: np.ndarray,
    matching: bytes,
    matching_in_space: np.ndarray,
    k: int,
) -> bytes:
    slots = packed.slot_list(near).tobytes() + packed.slot_list(matching).tobytes()
    lists = near, near_in_text.tobytes(), matching, matching_in_space.tobytes()
    return scored.written_hits(_FUSE, txn, view, slots, blend.buffer_info()[0], *lists, k)
