"""What a plan runs, and what an index must offer to be searched."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from pqdb.query.found import Found, Ranking
from pqdb.query.request import Request, widened
from pqdb.rows import packed
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.metrics import Share

Query = TypeVar("Query")


class Ranker(ABC):
    """Ranks the rows for requests of one shape. Threads share it, and it must not keep a view."""

    tests_rows_lazily = False  # whether a filter may be left to test only the rows that a search comes to

    @abstractmethod
    def rank(
        self, txn: Transaction, view: View, request: Request, queries: Sequence[Any], scope: Scope
    ) -> Ranking:
        """The best k rows within the bounds, for one query, which `queries` has as each retriever takes it.

        Its vectors have the right type and shape. Their values may be unchecked, so refuse bad ones.
        """

    @abstractmethod
    def rank_batch(self, txn: Transaction, view: View, request: Request, scope: Scope) -> Found:
        """The same for any number of checked queries."""


class Retriever(Ranker, Generic[Query]):
    """Reads one index for one part of the score: a space, or the text.

    It gives the best rows, and measures given rows. The last of the best bounds all the rest.
    A *distance* is what a hit reports, and smaller is better.
    """

    best_score = 0.0  # a row's score is this less its distance
    unit = 1  # as in `Metric`

    @abstractmethod
    def queries(self, txn: Transaction, view: View, request: Request) -> Sequence[Query]:
        """The request's queries, in the form that the other methods take."""

    @abstractmethod
    def best(self, txn: Transaction, view: View, query: Query, k: int, scope: Scope) -> Ranking:
        """The k nearest rows in the scope, by distance and then by id.

        For one part of a hybrid score they may be *bare*: only their distances and slots are read.
        """

    @abstractmethod
    def distances(self, txn: Transaction, view: View, query: Query, slots: np.ndarray) -> np.ndarray:
        """float64, for live int64 slots. Infinite for a row without a vector, and 0 without the words."""

    @abstractmethod
    def similarity(self, query: Query, weight: float) -> Share:
        """Its part of a hybrid score, on a scale that means the same in every query."""

    def covers(self, view: View) -> bool:
        """Whether `best` could give any row of the view."""
        return False

    def miss_rate(self, txn: Transaction, view: View, k: int, scope: Scope) -> float:
        """The share of the true best k that `best` may miss."""
        return 0.0

    def best_of_each(
        self,
        txn: Transaction,
        view: View,
        queries: Sequence[Query],
        k: int,
        scope: Scope,
        threads: int | None,
    ) -> Found:
        """`best` for a batch. Override it to share work or to use threads."""
        found = Found()
        for number, query in enumerate(queries):
            found.add(*self.best(txn, view, query, k, scope.of_query(number)))
        return found

    def rank(
        self, txn: Transaction, view: View, request: Request, queries: Sequence[Any], scope: Scope
    ) -> Ranking:
        if request.min_score == -math.inf and request.max_distance == math.inf:
            return self.best(txn, view, queries[0], request.k, scope)
        hits, _, steps = self.best(txn, view, queries[0], request.k + 1, scope)
        return *first_within(hits, self._limit(request), request.k), steps

    def rank_batch(self, txn: Transaction, view: View, request: Request, scope: Scope) -> Found:
        queries, limit = self.queries(txn, view, request), self._limit(request)
        if limit == math.inf:
            return self.best_of_each(txn, view, queries, request.k, scope, request.threads)
        unbounded = self.best_of_each(txn, view, queries, request.k + 1, scope, request.threads)
        found = Found(steps=unbounded.steps)
        for hits in unbounded:
            found.add(*first_within(hits, limit, request.k))
        return found

    def _limit(self, request: Request) -> float:
        """The greatest distance within the request's bounds."""
        limit = min(request.max_distance / self.unit, self.best_score - request.min_score)
        return widened(limit, self.best_score)


def first_within(hits: bytes, limit: float, k: int) -> tuple[bytes, bool]:
    """Of hits asked for with one to spare: the first k up to a limit, and whether there are more."""
    inside = bisect_right(packed.distance_list(hits), limit)
    return packed.between(hits, 0, min(inside, k)), inside > k
