"""A search, from a checked request to each query's packed hits.

`search` runs wherever the caller is. `rank` runs beside the rows, so on each shard of a sharded collection.
"""

from pqdb.indexes.ivfpq.search.nearest import nearest
from pqdb.indexes.ivfpq.search.plan import Need
from pqdb.query import scope, variety
from pqdb.query.request import Request
from pqdb.query.source import Source
from pqdb.rows import packed
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction


def search(source: Source, request: Request) -> list[bytes]:
    """Rank, then group, then diversify."""
    pool = request.but(k=variety.pool_size(request.k)) if request.diversity else request
    found = source.rank(pool) if request.group_by is None else variety.grouped(source, pool)
    return variety.diversified(source, request, found) if request.diversity else found


def rank(txn: Transaction, view: View, request: Request) -> list[bytes]:
    """Select the rows that may be found, and retrieve the best of them."""
    selected, space = scope.select(txn, view, request), SpaceView(view, view.head.spaces[request.space])
    queries = request.vectors[request.space]
    return nearest(txn, space, queries, selected, need_of(request), request.exact, request.threads)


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
