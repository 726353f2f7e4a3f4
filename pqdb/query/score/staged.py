"""Ranking by a score of several parts, of which one at least is a MaxSim.

The search goes through the same stages as for that space alone. At each, the other parts are exact.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pqdb.indexes.maxsim.scoring import Estimates, Exact
from pqdb.indexes.maxsim.search import Remembered, Scores, Search, Work
from pqdb.query.found import Found, Ranking
from pqdb.query.request import Request
from pqdb.query.retrievers.base import Ranker
from pqdb.query.retrievers.matrices import MatrixRetriever
from pqdb.query.score.formula import Formula, Scorer
from pqdb.rows import packed
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction


class _Query:
    """One query's whole score at each stage. Its dicts are by the place of a space in the formula."""

    def __init__(
        self, txn: Transaction, view: View, spaces: dict[int, MatrixRetriever], queries: Sequence[Any]
    ) -> None:
        self._txn, self._view, self._spaces = txn, view, spaces
        self.indexes = {place: space.index(txn, view) for place, space in spaces.items()}
        every_slot = np.arange(view.slot_limit)
        self._exact = {
            place: Remembered(Exact(txn, index, queries[place]), every_slot)
            for place, index in self.indexes.items()
        }

    def distances(self, slots: np.ndarray, estimators: Mapping[int, Scores]) -> dict[int, np.ndarray]:
        """Exact, in the spaces that have no estimator. Minus infinity for a row that lacks codes."""
        return {
            place: space.measure(self._txn, self._view, estimators.get(place, self._exact[place]), slots)
            for place, space in self._spaces.items()
        }

    def stage(self, scorer: Scorer, estimators: Mapping[int, Scores]) -> Scores:
        def scores(slots: np.ndarray) -> np.ndarray:
            distances, lacks_codes = self.distances(slots, estimators), np.zeros(len(slots), bool)
            for own in distances.values():
                lacks_codes |= own == -np.inf
                own[own == -np.inf] = 0
            return np.where(lacks_codes, np.inf, scorer.scores(slots, distances))

        return scores


class Staged(Ranker):
    def __init__(self, formula: Formula) -> None:
        self._formula = formula
        self._spaces = {
            place: space for place, space in enumerate(formula.spaces) if isinstance(space, MatrixRetriever)
        }

    def rank(
        self,
        txn: Transaction,
        view: View,
        request: Request,
        queries: Sequence[Any],
        scope: Scope,
        number: int = 0,
    ) -> Ranking:
        """`number` says which of the request's queries it is."""

        def scorer(**changes: float) -> Scorer:
            return Scorer(self._formula, txn, view, request.but(**changes), number, queries)

        for space, own in zip(self._formula.spaces, queries, strict=False):
            space.check(own)
        query, k = _Query(txn, view, self._spaces, queries), request.k
        slots = np.flatnonzero(scope.mask(txn, view))
        work, tolerance, estimates = Work(len(slots), 0, len(slots)), 1.0, {}
        for place, index in query.indexes.items():
            if wanted := self._spaces[place].tolerance(index, len(slots), k):
                tolerance, estimates[place] = min(tolerance, wanted), Estimates(txn, index, queries[place])
        if estimates:
            # A bound would turn an estimate that is a little low into no hit. The best rows are the same
            # with `min_score` as without, so that is applied last.
            unbounded = scorer(min_score=-math.inf, max_distance=math.inf)
            search = Search(
                slots,
                query.stage(unbounded, {place: each.by_centroids for place, each in estimates.items()}),
                query.stage(unbounded, {place: each.by_codes for place, each in estimates.items()}),
                query.stage(scorer(min_score=-math.inf), {}),
            )
            slots, work = search.candidates(k, tolerance)[0], search.work
        hits = scorer().best(slots, k + 1, query.distances(slots, {}))
        steps = [self._spaces[place].step(index, work) for place, index in query.indexes.items()]
        return packed.first(hits, k), packed.count(hits) > k, steps

    def rank_batch(self, txn: Transaction, view: View, request: Request, scope: Scope) -> Found:
        found, each_part = Found(), [each.queries(txn, view, request) for each in self._formula.retrievers]
        for number, queries in enumerate(zip(*each_part, strict=True)):
            found.add(*self.rank(txn, view, request, queries, scope.of_query(number), number))
        return found
