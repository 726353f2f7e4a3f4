"""A search, from a checked request to each query's packed hits.

`search` runs wherever the caller is. `rank` runs beside the rows, so on each shard of a sharded collection.
"""

from pqdb.indexes.ivfpq.search.nearest import nearest
from pqdb.indexes.ivfpq.search.plan import Need
from pqdb.query import fusion, keywords, scope, variety
from pqdb.query.request import Request
from pqdb.query.source import Source
from pqdb.rows import packed
from pqdb.rows.selection import Scope
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction


def _with_sides(request: Request) -> Request:
    """With a text for each vector, and without a side that has no weight."""
    if not request.is_hybrid:
        return request
    if request.text_weight == 0:
        return request.but(texts=None)
    if len(texts := list(request.texts or ())) != request.queries:
        request = request.but(texts=texts * request.queries)
    return request.but(vectors={}) if request.text_weight == 1 else request


def search(source: Source, request: Request) -> list[bytes]:
    """Rank, then group, then diversify."""
    request = _with_sides(request)
    if request.is_hybrid and request.group_by is not None and request.scales is None:
        request = fusion.with_scales(source, request)
    pool = request.but(k=variety.pool_size(request.k)) if request.diversity else request
    found = source.rank(pool) if request.group_by is None else variety.grouped(source, pool)
    return variety.diversified(source, request, found) if request.diversity else found


def rank(txn: Transaction, view: View, request: Request) -> list[bytes]:
    """Select the rows that may be found, and retrieve the best of them."""
    selected = scope.select(txn, view, request)
    if not request.vectors:
        return keywords.rank(txn, view, request, selected)
    space = SpaceView(view, view.head.spaces[request.space])

    def by_vector(asked: Request, within: Scope) -> list[bytes]:
        queries = asked.vectors[asked.space]
        return nearest(txn, space, queries, within, need_of(asked), asked.exact, asked.threads)

    return (
        fusion.rank(txn, space, request, selected, by_vector)
        if request.is_hybrid
        else by_vector(request, selected)
    )


def need_of(request: Request) -> Need:
    habits = request.nprobe, request.candidates, request.like_rows, request.is_blend, request.parts
    return Need(request.k, request.recall, None, 0, *habits)


def within(source: Source, request: Request, limit: float) -> bytes:
    """Exactly the hits of one query up to a distance."""
    k = 1024
    while True:
        (hits,) = source.rank(request.but(k=k, exact=True))
        inside = int(packed.distances(hits).searchsorted(limit, "right"))
        if inside < k:
            return packed.take(hits, range(inside))
        k *= 16
