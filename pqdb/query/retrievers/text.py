"""The retriever of keywords, which reads the text index. A row's distance is minus its BM25."""

from collections.abc import Sequence

import numpy as np

from pqdb.indexes.text.corpus import Query
from pqdb.kernels.threads import in_chunks
from pqdb.query.filtering import text_queries
from pqdb.query.found import Found, Ranking
from pqdb.query.request import Request
from pqdb.query.retrievers import scored
from pqdb.query.retrievers.base import Retriever
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.metrics import Share

Scored = tuple[bytes, bytes]  # int64 slots, and their BM25 as float64
WAY = "the text index, exactly"
_ENTRIES_WORTH_THREADS = 100_000  # a query; under that, threads mostly wait for the interpreter's lock


def _top_rows(txn: Transaction, view: View, query: Query, k: int, scope: Scope) -> Scored:
    """`Query.best` among the rows that one query may find."""
    allowed, excluded = scope.allowed, scope.excluded
    if allowed is not None and query.is_quicker_to_score(allowed.count):
        slots = allowed.slots if excluded is None else np.setdiff1d(allowed.slots, excluded)
        scores = query.scores(slots)
        least = np.partition(scores, -k)[-k] if len(scores) > k else 0
        chosen = np.flatnonzero(scores >= least if least else scores)
        return slots[chosen].astype(np.int64).tobytes(), scores[chosen].tobytes()
    if excluded is None or not len(excluded):
        return query.best(k, None if allowed is None else allowed.mask.view(np.uint8))
    mask = np.ones(view.slot_limit, np.uint8) if allowed is None else allowed.mask.astype(np.uint8)
    mask[excluded] = 0
    return query.best(k, mask)


class TextRetriever(Retriever[Query]):
    def __init__(self, request: Request) -> None:
        self._is_bare = request.is_hybrid

    def queries(self, txn: Transaction, view: View, request: Request) -> list[Query]:
        return text_queries(txn, view, request)

    def best(self, txn: Transaction, view: View, query: Query, k: int, scope: Scope) -> Ranking:
        return self._as_ranking(txn, view, query, k, scope, _top_rows(txn, view, query, k + 1, scope))

    def best_of_each(
        self,
        txn: Transaction,
        view: View,
        queries: Sequence[Query],
        k: int,
        scope: Scope,
        threads: int | None,
    ) -> Found:
        def top_rows(number: int, _: int) -> Scored:
            return _top_rows(txn, view, queries[number], k + 1, scope.of_query(number))

        is_light = sum(query.entries for query in queries) < _ENTRIES_WORTH_THREADS * len(queries)
        found, tops = Found(), in_chunks(top_rows, len(queries), 1, 1 if is_light else threads)
        for query, top in zip(queries, tops, strict=True):
            found.add(*self._as_ranking(txn, view, query, k, scope, top))
        return found

    def distances(self, txn: Transaction, view: View, query: Query, slots: np.ndarray) -> np.ndarray:
        scores = query.scores(slots)
        return np.negative(scores, out=scores)

    def similarity(self, query: Query, weight: float) -> Share:
        return Share(0.0, weight / (query.total_idf() or 1))

    def _as_ranking(
        self, txn: Transaction, view: View, query: Query, k: int, scope: Scope, top: Scored
    ) -> Ranking:
        """`top` was asked for with one row to spare."""
        slots, scores = top
        step = WAY, 1, scope.rows(view), 0, 0, query.entries
        return scored.best_hits(txn, view, slots, scores, k, self._is_bare), len(slots) > 8 * k, [step]
