"""The retriever of a space that has many vectors a row. A row's score is its MaxSim with the query."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.indexes.maxsim.scoring import NO_LOCK, Estimates, Exact
from pqdb.indexes.maxsim.search import Scores, Search, Work, tolerance_for
from pqdb.indexes.maxsim.state import FEWEST_VECTORS
from pqdb.indexes.maxsim.view import MatrixView
from pqdb.kernels.threads import in_chunks
from pqdb.platform import locks
from pqdb.query.found import Found, Ranking, Step
from pqdb.query.request import Request
from pqdb.query.retrievers.vector import VectorRetriever
from pqdb.rows.candidates import Candidates
from pqdb.rows.head import Head
from pqdb.rows.no_transaction import require
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.metrics import Share

_ROWS_A_HIT = 3  # about so many are measured anyway, so among no more the codes would spare nothing
_MOST_RERANKED = 1024  # rows of `among`; more are searched as those of a filter are


class MatrixRetriever(VectorRetriever):
    tests_rows_lazily = False

    def __init__(self, head: Head, space: str, request: Request) -> None:
        super().__init__(head, space, request)
        if (request.nprobe or request.candidates) and all(
            head.spaces[name].multi for name in request.vectors
        ):
            raise InvalidInput(
                f"nprobe and candidates do not apply to {space!r}, which has many vectors a row",
                advice="recall= sets how hard it is searched",
            )
        state = head.vector_index(self._blocks.owner)
        is_exact, self._reranks = request.exact or not state.model, request.reranks
        self._tolerance = 0.0 if is_exact else tolerance_for(self._recall, state.recalls)

    def index(self, txn: Transaction, view: View) -> MatrixView:
        require(txn)  # matrices are always read from the store
        return MatrixView(self.space(view))

    def check(self, query: np.ndarray) -> None:
        """Only a single float32 vector gets here unchecked."""
        if query.ndim != 2:
            raise InvalidInput("a query is not a matrix")

    def tolerance(self, index: MatrixView, rows: int, k: int) -> float:
        """For a search among so many rows. 0 if they are all to be measured."""
        are_few = rows <= _ROWS_A_HIT * k or rows * index.mean_length < FEWEST_VECTORS
        return 0.0 if are_few or (self._reranks and rows <= _MOST_RERANKED) else self._tolerance

    def measure(self, txn: Transaction, view: View, scores: Scores, slots: np.ndarray) -> np.ndarray:
        """`distances`, by exact or estimated scores."""
        found, has = np.full(len(slots), np.inf), self.space(view).has(txn, slots)
        found[has] = self.best_score - scores(slots[has].astype(np.int64, copy=False))
        return found

    def distances(self, txn: Transaction, view: View, query: np.ndarray, slots: np.ndarray) -> np.ndarray:
        return self.measure(txn, view, Exact(txn, self.index(txn, view), query), slots)

    def similarity(self, query: np.ndarray, weight: float) -> Share:
        """As for one vector, by the mean over the query's vectors and not by their sum."""
        if self.metric.normalises:
            return self.metric.similarity(query[0], weight / len(query))
        share = self.metric.similarity(query.ravel(), weight)  # which divides by all their squared lengths
        return share._replace(gain=share.gain / len(query)) if share.is_squared else share

    def miss_rate(self, txn: Transaction, view: View, k: int, scope: Scope) -> float:
        return self._tolerance

    def step(self, index: MatrixView, work: Work) -> Step:
        way = f"the centroids and codes of {self.name!r}" if work.refined else self._by_rows
        refined, measured = (round(rows * index.mean_length) for rows in (work.refined, work.measured))
        return way, 1, work.gathered, refined, measured, 0

    def best(
        self, txn: Transaction, view: View, query: np.ndarray, k: int, scope: Scope, lock: Any = NO_LOCK
    ) -> Ranking:
        """Threads that share the transaction pass a lock, under which it is read."""
        self.check(query)
        with lock:
            index = self.index(txn, view)
            slots = index.slots(txn)
            if scope.allowed is not None or scope.excluded is not None:
                slots = slots[scope.mask(txn, view)[slots]]
        exact, tolerance = Exact(txn, index, query, lock), self.tolerance(index, len(slots), k)
        if not tolerance:
            measured, scores, work = slots, exact(slots), Work(len(slots), 0, len(slots))
        else:
            estimates = Estimates(txn, index, query, lock)
            search = Search(slots, estimates.by_centroids, estimates.by_codes, exact)
            (measured, scores), work = search.candidates(k, tolerance), search.work
        with lock:
            hits = Candidates(measured, self.best_score - scores).best(txn, view, k).fetch(txn, view)
        return hits, len(slots) > k, [self.step(index, work)]

    def best_of_each(
        self,
        txn: Transaction,
        view: View,
        queries: Sequence[np.ndarray],
        k: int,
        scope: Scope,
        threads: int | None,
    ) -> Found:
        found, lock = Found(), locks.Lock()

        def best(number: int, _: int) -> Ranking:
            return self.best(txn, view, queries[number], k, scope.of_query(number), lock)

        for ranking in in_chunks(best, len(queries), 1, 1 if txn.writable else threads):
            found.add(*ranking)
        return found
