"""An offset: the first so many hits are left out."""

from pqdb.query.found import Found
from pqdb.query.request import Request
from pqdb.query.source import Rank, Source
from pqdb.rows import packed


def applies(request: Request) -> bool:
    return request.offset > 0 and request.after is None  # a cursor lies past them already


def collect(source: Source, request: Request, rank: Rank) -> Found:
    start, stop = request.offset, request.offset + request.k
    longer = rank(request.but(k=stop))
    pages = (packed.between(hits, min(start, packed.count(hits)), stop) for hits in longer)
    found = Found(pages, longer.more, longer.steps)
    found.skipped = [packed.first(hits, start) for hits in longer]
    return found
