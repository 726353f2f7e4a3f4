"""The retriever of one space, which reads its vector index."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pqdb.indexes.ivfpq.search import engine
from pqdb.indexes.ivfpq.search.nearest import PreparedSearch, nearest
from pqdb.indexes.ivfpq.search.plan import Need, Plan, roughly
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.query.found import Found, Ranking, Step
from pqdb.query.request import Request
from pqdb.query.retrievers import scored
from pqdb.query.retrievers.base import Retriever
from pqdb.rows import packed
from pqdb.rows.cache import Cache
from pqdb.rows.head import Head
from pqdb.rows.selection import Scope, Selection, without
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction
from pqdb.values.forms import FORMS
from pqdb.values.metrics import Share

_MOST_ONE_BY_ONE = 3  # queries, for which that takes less Python than a batch
_FEW_EXCLUDED = 4  # rows, which make a search no harder than leaving out the query's own row does
# Exclusions over this number, and this share of the rows, are planned for as a filter is. If they are the
# nearest rows, the search is exact: codes cannot tell which rows lie just past so many.
_MANY_EXCLUDED, _LARGE_SHARE = 1000, 1 / 4
_NEAREST_TRIED = 10


class VectorRetriever(Retriever[np.ndarray]):
    tests_rows_lazily = True

    def __init__(self, head: Head, space: str, request: Request) -> None:
        self.name, self._blocks, self._exact = space, head.spaces[space], request.exact
        self.metric = self._blocks.measure
        self.unit = self.metric.unit
        self.best_score, self._is_bare = self.metric.best_score, request.is_hybrid
        self._recall = request.recall or head.vector_index(self._blocks.owner).recall
        effort = request.nprobe, request.candidates, request.like_rows, request.parts
        self.need = Need(request.k, request.recall, None, *effort)
        self._may_be_exact = FORMS[self._blocks.keep].has_vectors and not (
            request.nprobe or request.candidates
        )
        self._searches: Cache[Any, PreparedSearch] = Cache(64)
        self._by_rows = f"every matching vector of {space!r}"
        self._by_codes = f"the matching rows' codes in {space!r}"
        self._by_cells = f"the nearest cells of {space!r}"
        self._by_graph = f"the nearest cells and the graph of {space!r}"

    def space(self, view: View) -> SpaceView:
        return SpaceView(view, self._blocks)

    def check(self, query: np.ndarray) -> None:
        """Refuse a query whose values were not checked, and are bad."""
        self.metric.check(query)

    def queries(self, txn: Transaction, view: View, request: Request) -> Any:
        return request.vectors[self.name]

    def distances(self, txn: Transaction, view: View, query: np.ndarray, slots: np.ndarray) -> np.ndarray:
        return scored.distances(txn, self.space(view), query, slots)

    def similarity(self, query: np.ndarray, weight: float) -> Share:
        return self.metric.similarity(query, weight)

    def covers(self, view: View) -> bool:
        return self._blocks.count + view.tail.space_growth.get(self._blocks.owner, 0) == view.count

    def miss_rate(self, txn: Transaction, view: View, k: int, scope: Scope) -> float:
        allowed = self._with_vectors(txn, view, scope.allowed)
        search = self.prepared(txn, view, k, allowed, scope.excluded, self._exact)
        return 0.0 if search is None or search.plan.exact else 1 - self._recall

    def best(self, txn: Transaction, view: View, query: np.ndarray, k: int, scope: Scope) -> Ranking:
        allowed, excluded, exact = scope.allowed, scope.excluded, self._exact
        if (
            excluded is not None
            and len(excluded) > _MANY_EXCLUDED
            and len(excluded) > _LARGE_SHARE * scope.rows(view)
        ):
            exact = exact or (self._may_be_exact and self._are_nearest_excluded(txn, view, query, scope))
            allowed, excluded = without(txn, view, allowed, excluded), None
        if allowed is not None and not self.covers(view):
            allowed = self._with_vectors(txn, view, allowed)
        search = self.prepared(txn, view, k, allowed, excluded, exact)
        if search is None:
            self.metric.check(query)
            found = self._batch(txn, view, query[None].copy(), k, scope, 1)
            return found[0], found.more[0], found.steps
        hits, scanned, measured = search.run(txn, view, query.tobytes(), allowed, excluded)
        if search.outdated is not None and not search.outdated.isdisjoint(packed.slot_list(hits)):
            self._searches.clear()
            return self.best(txn, view, query, k, scope)
        rows = search.count if allowed is None else allowed.count
        surely_left = rows if excluded is None else rows - len(excluded)
        more = surely_left > k or self._has_more(txn, view, k, scope)
        return hits, more, [self._step(search.plan, 1, rows, scanned, measured)]

    def best_of_each(
        self,
        txn: Transaction,
        view: View,
        queries: Sequence[np.ndarray],
        k: int,
        scope: Scope,
        threads: int | None,
    ) -> Found:
        if len(queries) <= _MOST_ONE_BY_ONE:
            return super().best_of_each(txn, view, queries, k, scope, threads)
        return self._batch(txn, view, np.asarray(queries), k, scope, threads)

    def _batch(
        self, txn: Transaction, view: View, queries: np.ndarray, k: int, scope: Scope, threads: int | None
    ) -> Found:
        space, count, work = self.space(view), len(queries), engine.Work()
        allowed, lists = self._with_vectors(txn, view, scope.allowed), scope.lists(count)
        hits = nearest(
            txn, space, queries, allowed, lists, self.need._replace(k=k), self._exact, threads, work
        )
        rows = space.count if allowed is None else allowed.count
        excluded = [0] * count if lists is None else np.diff(lists.spans).ravel().tolist()
        more = [
            rows - size > k or (rows > k and self._has_more(txn, view, k, scope.of_query(number)))
            for number, size in enumerate(excluded)
        ]
        return Found(hits, more, [self._step(work.plan, count, rows * count, work.scanned, work.measured)])

    def _are_nearest_excluded(self, txn: Transaction, view: View, query: np.ndarray, scope: Scope) -> bool:
        nearest_rows = self.best(txn, view, query, _NEAREST_TRIED, Scope(scope.allowed))[0]
        return not scope.mask(txn, view)[packed.slots(nearest_rows)].any()

    def _with_vectors(self, txn: Transaction, view: View, allowed: Selection | None) -> Selection | None:
        if allowed is None or self.covers(view):
            return allowed
        return Selection(view, slots=allowed.slots[self.space(view).has(txn, allowed.slots)])

    def prepared(
        self,
        txn: Transaction,
        view: View,
        k: int,
        allowed: Selection | None = None,
        excluded: np.ndarray | None = None,
        exact: bool = False,
    ) -> PreparedSearch | None:
        """None while NumPy serves the space. Filters that keep about as many rows share one."""
        matches = None if allowed is None else roughly(allowed.count)
        excludes = excluded is not None and len(excluded) > _FEW_EXCLUDED
        key = k if matches is None and not excludes else (k, matches, excludes, exact)
        search = self._searches.get(key)
        if search is not None and search.tail is view.tail and search.caution == search.audit.caution:
            return search
        search = search and search.following(txn, view)
        if search is None:
            space = self.space(view)
            if engine.stays_plain(IndexView(space)):
                return None
            need = self.need._replace(k=k, matches=matches, excludes=excludes)
            search = PreparedSearch(txn, space, need, exact, self._is_bare)
        return self._searches.put(key, search)

    def _has_more(self, txn: Transaction, view: View, k: int, scope: Scope) -> bool:
        """Whether one query may find over k rows, where their counts do not show that it may."""
        if scope.excluded is None or scope.rows(view) <= k:
            return False
        return (
            int(np.count_nonzero(scope.mask(txn, view)[: view.slot_limit] & self.space(view).present(txn)))
            > k
        )

    def way_of(self, plan: Plan | None) -> str:
        """In the words of `explain`."""
        if plan is None or plan.exact:
            return self._by_rows
        return self._by_codes if plan.by_slot else self._by_graph if plan.first_walked else self._by_cells

    def _step(self, plan: Plan | None, queries: int, rows: int, scanned: int, measured: int) -> Step:
        if plan is None or plan.exact:
            return self._by_rows, queries, rows, 0, rows, 0
        return self.way_of(plan), queries, rows, scanned, measured, 0
