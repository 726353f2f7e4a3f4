"""Ranking by a score of several parts, of which one at least is a MaxSim.

The search goes through the same stages as for that space alone. At each, the other parts are exact.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pqdb.indexes.maxsim.scoring import Estimates
from pqdb.indexes.maxsim.search import Scores, Search, Work
from pqdb.query.found import Found, Ranking
from pqdb.query.request import Request
from pqdb.query.retrievers.base import Ranker
from pqdb.query.retrievers.matrices import MatrixRetriever
from pqdb.query.score.formula import Formula, Scorer
from pqdb.rows import packed
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction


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
        for space, query in zip(self._formula.spaces, queries, strict=False):
            space.check(query)
        indexes = {place: space.index(txn, view) for place, space in self._spaces.items()}
        slots, k = np.flatnonzero(scope.mask(txn, view)), request.k
        patiences = {
            place: space.patience(indexes[place], len(slots), k) for place, space in self._spaces.items()
        }
        patiences = {place: each for place, each in patiences.items() if each < math.inf}
        work = Work(len(slots), 0, len(slots))

        def scorer(request: Request) -> Scorer:
            return Scorer(self._formula, txn, view, request, number, queries)

        if patiences:
            # A bound would turn an estimate that is a little low into no hit at all.
            rough = scorer(request.but(min_score=-math.inf, max_distance=math.inf))
            estimates = {place: Estimates(txn, indexes[place], queries[place]) for place in patiences}
            search = Search(
                slots,
                partial(
                    self._estimate,
                    txn,
                    view,
                    rough,
                    {at: each.by_centroids for at, each in estimates.items()},
                ),
                partial(
                    self._estimate, txn, view, rough, {at: each.by_codes for at, each in estimates.items()}
                ),
                scorer(request.but(min_score=-math.inf)).scores,
            )
            (measured, scores), work = search.candidates(k + 1, max(patiences.values())), search.work
            slots = measured[scores >= np.sort(scores)[-k - 1 :].min(initial=np.inf)]
        hits = scorer(request).best(slots, k + 1)
        steps = [space.step(indexes[place], work) for place, space in self._spaces.items()]
        return packed.first(hits, k), packed.count(hits) > k, steps

    def _estimate(
        self, txn: Transaction, view: View, scorer: Scorer, estimators: dict[int, Scores], slots: np.ndarray
    ) -> np.ndarray:
        """The whole score, with some spaces' estimates. Infinite for a row that lacks codes in one."""
        distances, lacks_codes = {}, np.zeros(len(slots), bool)
        for place, estimator in estimators.items():
            own = distances[place] = self._spaces[place].measure(txn, view, estimator, slots)
            lacks_codes |= own == -np.inf
            own[own == -np.inf] = 0
        return np.where(lacks_codes, np.inf, scorer.scores(slots, distances))

    def rank_batch(self, txn: Transaction, view: View, request: Request, scope: Scope) -> Found:
        found, each_part = Found(), [each.queries(txn, view, request) for each in self._formula.retrievers]
        for number, queries in enumerate(zip(*each_part, strict=True)):
            found.add(*self.rank(txn, view, request, queries, scope.of_query(number), number))
        return found
