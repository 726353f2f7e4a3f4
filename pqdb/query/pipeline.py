"""A search, from a checked request to each query's packed hits.

`search` runs wherever the caller is. `rank` runs beside the rows, so on each shard of a sharded collection.
"""

from functools import partial

from pqdb.query import examples, fusion, scope, sides, variety
from pqdb.query.found import Found
from pqdb.query.request import Request
from pqdb.query.score import engine
from pqdb.query.source import Source
from pqdb.rows import packed
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction


def search(source: Source, request: Request) -> Found:
    """Fix the score, then rank the rows that no earlier page gave, and vary them."""
    if request.texts is not None:
        request = fusion.settled(source, request)
    if request.seen.ids:
        request = request.but(exclude=[*request.exclude, *request.seen.ids])
    return variety.varied(source, request) if request.shares is None else variety.spread(source, request)


def rank(txn: Transaction, view: View, request: Request) -> Found:
    """Select the rows that may be found, and retrieve the best of them."""
    if request.where_each or request.among_each:
        return _rank_by_filter(txn, view, request)
    if request.is_hybrid and request.scales is None and not fusion.has_shortcut(request):
        request = fusion.with_scales(partial(rank, txn, view), view.head.spaces, request)
    return _retrieve(txn, view, request, scope.select(txn, view, request))


def _retrieve(txn: Transaction, view: View, request: Request, selected: Scope) -> Found:
    if request.examples:
        return examples.rank(txn, view, request, selected, partial(_retrieve, txn, view))
    if request.is_hybrid and fusion.has_shortcut(request):
        return fusion.rank(txn, view, request, selected)
    if request.is_weighted or request.is_hybrid or request.scales:
        return engine.rank(txn, view, request, selected)
    return sides.rank(txn, view, request, selected)


def _rank_by_filter(txn: Transaction, view: View, request: Request) -> Found:
    """The queries that share a filter go together."""
    sharing: dict[int, list[int]] = {}
    for number, each in enumerate(request.among_each or request.where_each or ()):
        sharing.setdefault(number if request.among_each else id(each), []).append(number)
    found = Found([packed.EMPTY] * request.queries, [False] * request.queries)
    for numbers in sharing.values():
        among = request.among_each[numbers[0]] if request.among_each else request.among
        shared = {
            "where": request.filter_of(numbers[0]),
            "where_each": None,
            "among": among,
            "among_each": None,
        }
        own = rank(txn, view, request.only(numbers).but(**shared))
        found.put(numbers, own)
    return found


def within(source: Source, request: Request, limit: float) -> Found:
    """Exactly the hits of one query up to a distance."""
    request = request.but(k=1024, exact=True, max_distance=limit)
    while (found := source.rank(request)).more[0]:
        request = request.but(k=16 * request.k)
    return found
