"""Ranking rows by the liked example that suits each best.

A row among the best k is among the best k of that example alone, so the examples are searched one by one, and
more deeply while rows that an unliked example rules out leave a gap.
"""

import math
from collections.abc import Callable

import numpy as np

from pqdb.query.found import Found, Step
from pqdb.query.request import Request
from pqdb.query.score.formula import Formula
from pqdb.rows import packed
from pqdb.rows.selection import Lists, Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_CANDIDATE_COST = 8  # rows that can be scored in sequence, in the time of finding and scoring one
Retrieve = Callable[[Request, Scope], Found]


def _one_by_one(formula: Formula, number: int) -> tuple[Request, np.ndarray]:
    """A request with a query for each liked example, and what its scores are to be multiplied by."""
    request, scale = formula.request, formula.scale(number)
    weights, vectors = (request.examples or ())[number]
    liked = {name: rows[: len(weights)] for name, rows in vectors.items()}
    each = request.only([number] * len(weights)).but(vectors=liked, examples=None, min_score=-math.inf)
    if not request.boost and request.texts is None:  # then a weight does not change an example's own order
        return each, weights
    scales = [scale._replace(per_vector=scale.per_vector * weight) for weight in weights.tolist()]
    return each.but(scales=scales), np.ones(len(weights))


def _best(formula: Formula, number: int, scope: Scope, retrieve: Retrieve, steps: list[Step]) -> bytes:
    request, k = formula.request, formula.request.k + 1
    (each, factors), metric = _one_by_one(formula, number), formula.spaces[request.space].metric
    has_unliked = len((request.examples or ())[number].vectors[request.space]) > len(factors)
    rows = formula.view.count if scope.allowed is None else scope.allowed.count
    depth, unsure, slots = (
        min(k, 10 + 4 * k // len(factors)),
        list(range(len(factors))),
        np.empty(0, np.int64),
    )
    while not request.exact and _CANDIDATE_COST * depth * len(unsure) < rows:
        excluded = scope.excluded and Lists.shared(scope.excluded.row(number), len(unsure))
        found = retrieve(each.only(unsure).but(k=depth), scope._replace(excluded=excluded))
        scores = [
            factors[example] * packed.scores(hits, metric)
            for example, hits in zip(unsure, found, strict=True)
        ]
        met = np.concatenate(list(map(packed.slots, found)))[
            np.argsort(-np.concatenate(scores), kind="stable")
        ]
        distinct = met[np.sort(np.unique(met, return_index=True)[1])]
        slots = np.union1d(slots, distinct if has_unliked or request.is_bounded else distinct[: 2 * k])
        hits = formula.best(number, slots, k)
        steps += [*found.steps, Step("candidates against every example", 1, len(slots), measured=len(slots))]
        least = -packed.distances(hits)[-1] if packed.count(hits) == k else request.min_score
        unsure = [
            n for n, own, more in zip(unsure, scores, found.more, strict=True) if more and own[-1] > least
        ]
        if not unsure:
            return hits
        depth *= 4
    slots = formula.slots_in(scope, number)
    steps.append(Step("every row against every example", 1, len(slots), measured=len(slots)))
    return formula.best(number, slots, k)


def rank(txn: Transaction, view: View, request: Request, scope: Scope, retrieve: Retrieve) -> Found:
    formula, found = Formula(txn, view, request), Found()
    for number in range(request.queries):
        found.append(_best(formula, number, scope, retrieve, found.steps))
    return found.cut(request.k)
