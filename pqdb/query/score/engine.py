"""Ranking by a score of several parts: in the kernel, or in NumPy while a collection is small."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pqdb.indexes.ivfpq.search.plan import roughly
from pqdb.indexes.text.corpus import Query
from pqdb.kernels.fallback import Fallback
from pqdb.kernels.threads import in_chunks
from pqdb.platform import locks
from pqdb.query.found import Found, Ranking
from pqdb.query.request import Request
from pqdb.query.retrievers.base import Ranker
from pqdb.query.score.compiled import EVERY_ROW, KERNEL, Compiled, can_rank
from pqdb.query.score.formula import Formula, Scorer
from pqdb.rows import packed
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_NUMPY = Fallback(KERNEL)
_SLOT_COST, _ENTRY_COST = 0.7, 2.0  # rough nanoseconds for each slot, and each entry of the words' lists


def stays_plain(formula: Formula, view: View) -> bool:
    """Whether NumPy scores every row, in place of the kernel."""
    return not can_rank(formula, view) or _NUMPY.applies(view.count)


class WeightedSum(Ranker):
    def __init__(self, formula: Formula) -> None:
        self._formula = formula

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
        compiled = self._compiled(txn, view, request, scope)
        if compiled is None:
            return self._rank_plainly(txn, view, request, number, queries, scope)
        return compiled.rank(txn, view, request, number, queries, compiled.terms(txn, view, request), scope)

    def rank_batch(self, txn: Transaction, view: View, request: Request, scope: Scope) -> Found:
        each_part = [each.queries(txn, view, request) for each in self._formula.retrievers]
        return self.rank_queries(txn, view, request, list(zip(*each_part, strict=True)), scope)

    def rank_queries(
        self, txn: Transaction, view: View, request: Request, queries: Sequence[Sequence[Any]], scope: Scope
    ) -> Found:
        found = Found()
        while len(found) < len(queries) and self._compiled(txn, view, request, scope) is None:
            number = len(found)
            found.add(
                *self._rank_plainly(txn, view, request, number, queries[number], scope.of_query(number))
            )
        done, compiled = len(found), self._compiled(txn, view, request, scope)
        if compiled is None:
            return found
        terms, lock = compiled.terms(txn, view, request), locks.Lock()

        def rank(compiled: Compiled, place: int, _: int) -> Ranking:
            number = done + place
            return compiled.rank(
                txn, view, request, number, queries[number], terms, scope.of_query(number), lock
            )

        threads = 1 if txn.writable else request.threads  # a write transaction stays on its thread
        for ranking in in_chunks(partial(rank, compiled), len(queries) - done, 1, threads):
            found.add(*ranking)
        return found

    def costs_less(self, view: View, words: Query, nanoseconds: float) -> bool:
        """Whether the kernel gives every row its BM25 in less than so long."""
        if _SLOT_COST * view.slot_limit + _ENTRY_COST * words.entries >= nanoseconds:
            return False
        return (self, view.count) in view.prepared or not stays_plain(self._formula, view)

    def _compiled(self, txn: Transaction, view: View, request: Request, scope: Scope) -> Compiled | None:
        """None while NumPy serves. Filters that keep about as many rows share one."""
        rows = view.count if scope.allowed is None else roughly(scope.allowed.count)
        compiled = view.prepared.get((self, rows))
        if compiled is not None and compiled.is_current():
            return compiled
        if stays_plain(self._formula, view):
            return None
        return view.prepared.put((self, rows), Compiled(self._formula, txn, view, request, rows))

    def _rank_plainly(
        self,
        txn: Transaction,
        view: View,
        request: Request,
        number: int,
        queries: Sequence[Any],
        scope: Scope,
    ) -> Ranking:
        spaces, k = self._formula.spaces, request.k
        for space, vector in zip(spaces, queries, strict=False):
            space.metric.check(vector)
        with _NUMPY.timed():
            slots = np.flatnonzero(scope.mask(txn, view))
            hits = Scorer(self._formula, txn, view, request, number, queries).best(slots, k + 1)
        step = EVERY_ROW, 1, len(slots), 0, len(slots) * len(spaces), 0
        return packed.first(hits, k), packed.count(hits) > k, [step]
