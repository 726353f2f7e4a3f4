"""A search, from a checked request to each query's packed hits.

This runs wherever the caller is. `Source.rank` runs beside the rows, so on each shard if there are several.
"""

from functools import partial

from pqdb.query.collectors import diversity, groups, interleaving, pinning, skipping
from pqdb.query.found import Found
from pqdb.query.request import Request
from pqdb.query.source import Source

# Each has `applies(request)` and `collect(source, request, rank)`, where `rank` runs those before it.
_COLLECTORS = groups, diversity, interleaving, pinning, skipping
# The hits that `within` asks for, and how many times more while that is too few.
_FIRST_WITHIN, _GROWTH = 1024, 16


def with_statistics(source: Source, request: Request) -> Request:
    """So that each shard scores its rows by the words of all."""
    if not source.is_sharded or request.texts is None or request.statistics is not None:
        return request
    return request.but(statistics=source.statistics(request))


def search(source: Source, request: Request) -> Found:
    """Rank the rows that no earlier page gave, and collect the hits."""
    request = with_statistics(source, request)
    if request.seen.ids:
        request = request.but(exclude=[*request.exclude, *request.seen.ids])
    rank = source.rank
    for collector in _COLLECTORS:
        if collector.applies(request):
            rank = partial(collector.collect, source, rank=rank)
    return rank(request)


def within(source: Source, request: Request, limit: float) -> Found:
    """Exactly the hits of one query up to a distance."""
    request = request.but(
        k=_FIRST_WITHIN, exact=True, max_distance=limit * source.spaces[request.space].measure.unit
    )
    while True:
        found = source.rank(request)
        if not found.more[0]:
            return found
        request = request.but(k=_GROWTH * request.k)
