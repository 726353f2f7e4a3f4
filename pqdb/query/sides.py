"""Ranking by one part alone, a vector or a text, which its own index answers."""

import numpy as np

from pqdb.indexes.ivfpq.search.engine import Work
from pqdb.indexes.ivfpq.search.nearest import Lookup, nearest, prepared
from pqdb.indexes.ivfpq.search.plan import Need, roughly
from pqdb.indexes.ivfpq.search.worker import TALLY
from pqdb.indexes.text.view import corpus_of
from pqdb.query import keywords
from pqdb.query.found import Found, Step
from pqdb.query.request import Request, widened
from pqdb.rows import packed
from pqdb.rows.selection import Scope, Selection
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction

_MOST_ONE_BY_ONE, _MOST_REMEMBERED = 3, 256


def need_of(request: Request, matches: int | None = None) -> Need:
    habits = request.nprobe, request.candidates, request.like_rows, request.parts
    return Need(request.k, request.recall, matches, *habits)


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


def _lookup(txn: Transaction, space: SpaceView, request: Request, allowed: Selection | None) -> Lookup | None:
    """A prepared search, if one suits. Filters that keep about as many rows share one."""
    if request.exact or not (allowed is None or space.is_whole):
        return None
    need = need_of(request, None if allowed is None else roughly(allowed.count))
    known, key = space.view.lookups, (space.blocks.owner, need)
    if (lookup := known.get(key)) is None:
        if len(known) > _MOST_REMEMBERED:
            known.clear()
        lookup = known[key] = prepared(txn, space, need)
    return lookup


def by_vector(txn: Transaction, space: SpaceView, request: Request, scope: Scope) -> Found:
    """A few queries go one by one, which takes less Python than a batch."""
    queries, allowed, lists = request.vectors[request.space], scope.allowed, scope.excluded
    if len(queries) <= _MOST_ONE_BY_ONE and (lookup := _lookup(txn, space, request, allowed)):
        hits, work = [], Work()
        for number, query in enumerate(queries):
            own = lists.part(slice(number, number + 1)) if lists and len(queries) > 1 else lists
            found, memo, work.plan = lookup(txn, space.view, query, allowed, own)
            hits.append(found)
            scanned, measured = TALLY.unpack_from(memo)
            work.scanned, work.measured = work.scanned + scanned, work.measured + measured
    else:
        hits = nearest(
            txn, space, queries, scope, need_of(request), request.exact, request.threads, work := Work()
        )
    rows = space.count if allowed is None else min(allowed.count, space.count)
    step = vector_step(request.space, len(queries), rows, work)
    return Found(hits, _have_more(txn, space, scope, request.k, len(queries)), [step])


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
