"""Ranking rows by the liked example that suits each best.

A row among the best k is among the best k of that example alone, so the examples are searched one by one, and
more deeply while rows that an unliked example rules out leave a gap.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pqdb.query.found import Found, Ranking, Step
from pqdb.query.request import Examples, Request
from pqdb.query.retrievers.base import Ranker
from pqdb.query.score.formula import Formula, Scorer
from pqdb.rows import packed
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_CANDIDATE_COST = 8  # rows that can be scored in sequence, in the time of finding and scoring one
_FEWEST_ROWS, _ROWS_A_HIT = 10, 4  # that each example gives at first, and that all give for each hit
_DEEPER = 4  # times as many, in each further round
RankBatch = Callable[[Transaction, View, Request, Scope], Found]


def _one_by_one(request: Request, examples: Examples) -> tuple[Request, np.ndarray]:
    """A request with a query for each liked example, and what its scores are to be multiplied by."""
    weights, vectors = examples
    liked = {name: rows[: len(weights)] for name, rows in vectors.items()}
    each = request.only([0] * len(weights)).but(vectors=liked, examples=None, min_score=-math.inf)
    if not request.boost and request.texts is None:  # then a weight does not change an example's own order
        return each, weights
    return each.but(factors=weights.tolist()), np.ones(len(weights))


def _best_first(found: Found, scores: list[np.ndarray]) -> np.ndarray:
    """The distinct slots of several queries' hits."""
    order = np.argsort(-np.concatenate(scores), kind="stable")
    slots = np.concatenate(list(map(packed.slots, found)))[order]
    return slots[np.sort(np.unique(slots, return_index=True)[1])]


class BestExample(Ranker):
    def __init__(self, formula: Formula, rank_batch: RankBatch) -> None:
        """`rank_batch` takes a request of any shape."""
        self._formula, self._rank_batch = formula, rank_batch

    def rank(
        self, txn: Transaction, view: View, request: Request, queries: Sequence[Any], scope: Scope
    ) -> Ranking:
        steps: list[Step] = []
        scorer = Scorer(self._formula, txn, view, request, 0, queries)
        hits = self._best(txn, view, request, scorer, scope, request.k + 1, steps)
        return packed.first(hits, request.k), packed.count(hits) > request.k, steps

    def rank_batch(self, txn: Transaction, view: View, request: Request, scope: Scope) -> Found:
        found = Found()
        each_part = [each.queries(txn, view, request) for each in self._formula.retrievers]
        for number, queries in enumerate(zip(*each_part, strict=True)):
            found.add(*self.rank(txn, view, request.only([number]), queries, scope.of_query(number)))
        return found

    def _best(
        self,
        txn: Transaction,
        view: View,
        request: Request,
        scorer: Scorer,
        scope: Scope,
        k: int,
        steps: list[Step],
    ) -> bytes:
        (examples,) = request.examples or ()
        (each, factors), best_score = _one_by_one(request, examples), self._formula.spaces[0].best_score
        has_unliked = len(examples.vectors[request.space]) > len(factors)
        may_drop_hits = has_unliked or self._formula.bounds(request) != (-math.inf, math.inf)
        depth = min(k, _FEWEST_ROWS + _ROWS_A_HIT * k // len(factors))
        unsure, slots = list(range(len(factors))), np.empty(0, np.int64)
        while not request.exact and _CANDIDATE_COST * depth * len(unsure) < scope.rows(view):
            found = self._rank_batch(txn, view, each.only(unsure).but(k=depth), scope)
            scores = [
                factors[n] * packed.scores(own, best_score) for n, own in zip(unsure, found, strict=True)
            ]
            seen = _best_first(found, scores)
            slots = np.union1d(slots, seen if may_drop_hits else seen[: 2 * k])
            hits = scorer.best(slots, k)
            steps += [*found.steps, ("candidates against every example", 1, len(slots), 0, len(slots), 0)]
            least = -packed.distances(hits)[-1] if packed.count(hits) == k else request.min_score
            outcomes = zip(unsure, scores, found.more, strict=True)
            unsure = [number for number, own, more in outcomes if more and own[-1] > least]
            if not unsure:
                return hits
            depth *= _DEEPER
        slots = np.flatnonzero(scope.mask(txn, view))
        steps.append(("every row against every example", 1, len(slots), 0, len(slots), 0))
        return scorer.best(slots, k)
