"""Ranking by one part alone, a vector or a text, which its own index answers."""

import numpy as np

from pqdb.indexes.ivfpq.search.engine import Work
from pqdb.indexes.ivfpq.search.nearest import Lookup, nearest, prepared
from pqdb.indexes.ivfpq.search.plan import Need, roughly
from pqdb.indexes.text.view import corpus_of
from pqdb.query import keywords
from pqdb.query.found import Found, Step
from pqdb.query.request import Request, widened
from pqdb.query.scope import matches as rows_matching
from pqdb.rows import packed
from pqdb.rows.selection import Scope
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import Filter


def need_of(request: Request) -> Need:
    habits = request.nprobe, request.candidates, request.like_rows, request.parts
    return Need(request.k, request.recall, None, *habits)


def _have_more(txn: Transaction, space: SpaceView, scope: Scope, k: int, queries: int) -> list[bool]:
    """Whether each query may find over k rows. As a rule the counts alone tell."""
    allowed, lists = scope.allowed, scope.excluded
    rows = space.count if allowed is None else allowed.count - (space.view.count - space.count)
    if allowed is not None and allowed.count <= k:
        return [False] * queries
    if rows > k + (0 if lists is None else len(lists.slots)):
        return [True] * queries
    mask = space.present(txn)
    if allowed is not None:
        mask &= allowed.mask[: len(mask)]
    rows = int(np.count_nonzero(mask))
    if lists is None:
        return [rows > k] * queries
    spans = enumerate(lists.spans.tolist())
    return [
        rows - k > end - start or rows - k > mask[np.unique(lists.row(n))].sum() for n, (start, end) in spans
    ]


def vector_step(space: str, queries: int, rows: int, work: Work) -> Step:
    if work.plan is None or work.plan.exact:
        return Step(f"every matching vector of {space!r}", queries, rows * queries, measured=rows * queries)
    way = f"the matching rows' codes in {space!r}" if work.plan.by_slot else f"the nearest cells of {space!r}"
    return Step(way, queries, rows * queries, work.scanned, work.measured)


def by_vector(txn: Transaction, space: SpaceView, request: Request, scope: Scope) -> Found:
    queries, work = request.vectors[request.space], Work()
    hits = nearest(txn, space, queries, scope, need_of(request), request.exact, request.threads, work)
    rows = space.count if scope.allowed is None else min(scope.allowed.count, space.count)
    step = vector_step(request.space, len(queries), rows, work)
    return Found(hits, _have_more(txn, space, scope, request.k, len(queries)), [step])


class Filtered:
    """A request's queries under many filters. Those that keep about as many rows share a prepared search."""

    def __init__(self, txn: Transaction, view: View, request: Request) -> None:
        self._txn, self._request, self._space = txn, request, SpaceView(view, view.head.spaces[request.space])
        self._lookups: dict[int, Lookup | None] = {}

    @staticmethod
    def serves(view: View, request: Request) -> bool:
        names_rows = (
            request.among is not None or request.among_each or request.exclude or request.exclude_each
        )
        if names_rows or request.texts or request.is_weighted or request.is_bounded or request.exact:
            return False
        return SpaceView(view, view.head.spaces[request.space]).is_whole

    def rank(self, numbers: list[int], where: Filter) -> Found | None:
        """None while NumPy serves the collection."""
        txn, request, view = self._txn, self._request, self._space.view
        allowed = rows_matching(txn, view, where)
        if (matches := roughly(allowed.count)) not in self._lookups:
            self._lookups[matches] = prepared(txn, self._space, need_of(request)._replace(matches=matches))
        if (lookup := self._lookups[matches]) is None:
            return None
        found, queries = Found(), request.vectors[request.space]
        for number in numbers:
            hits, work = lookup(txn, view, queries[number], allowed)
            found.add(
                hits, allowed.count > request.k, [vector_step(request.space, 1, allowed.count, Work(*work))]
            )
        return found


def keyword_step(rows: int, entries: int) -> Step:
    return Step("the text index, exactly", 1, rows, entries=entries)


def _by_text(txn: Transaction, view: View, request: Request, scope: Scope) -> Found:
    corpus_of(txn, view)  # refuses a collection without an index, even for no queries
    found, rows = Found(), view.count if scope.allowed is None else scope.allowed.count
    for query, hits in keywords.each_best(txn, view, request, scope, request.k + 1):
        found.add(hits, False, [keyword_step(rows, query.entries)])
    return found.cut(request.k)


def rank(txn: Transaction, view: View, request: Request, scope: Scope) -> Found:
    space = SpaceView(view, view.head.spaces[request.space]) if request.vectors else None
    asked = request.but(k=request.k + 1) if request.is_bounded else request
    found = _by_text(txn, view, asked, scope) if space is None else by_vector(txn, space, asked, scope)
    if not request.is_bounded:
        return found
    top = space is not None and space.metric == "cosine"  # the score at distance 0
    limit = widened(min(request.max_distance, top - request.min_score), top)
    inside = (packed.first(hits, int(packed.distances(hits).searchsorted(limit, "right"))) for hits in found)
    return Found(inside, (), found.steps).cut(request.k)
