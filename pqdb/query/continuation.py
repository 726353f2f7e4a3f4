"""The pages after the first. A search that is paged through is ranked ahead, so each page costs the same.

A cursor alone gives the next page, by a search that leaves out every earlier row. That search grows with
those rows, so while nothing is written it fetches as many hits again, and later pages are cut from them.
"""

import contextlib
import pickle
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pqdb.errors import InvalidInput
from pqdb.query import cursor, pipeline
from pqdb.query.found import Ranking, Step
from pqdb.query.request import Request
from pqdb.query.source import Source
from pqdb.rows import packed

_MOST_BYTES_AHEAD = 4 << 20


class _Ahead(NamedTuple):
    after: str  # the cursor that asks for the hits from `start` on
    hits: bytes
    start: int
    more: bool  # beyond the hits
    steps: Sequence[Step]


def _depth(k: int, after: str, earlier: _Ahead | None) -> int:
    """How many hits to fetch. Only a search that was continued here before is likely to be again."""
    if earlier is None:
        return k
    bytes_a_hit = len(earlier.hits) // packed.count(earlier.hits)
    return max(k, min(cursor.rows_in(after), _MOST_BYTES_AHEAD // bytes_a_hit))


def next_page(
    source: Source, request: Request, after: str, fingerprint: Callable[[], cursor.Fingerprint]
) -> Ranking:
    # Diverse hits come from a pool that depends on k, so a longer page does not begin as a shorter one does.
    waiting, k = None if request.diversity else source.read_ahead, request.k
    search = pickle.dumps(request.but(k=0, after=None))
    ahead = None if waiting is None else waiting.pop((search, after[: cursor.HEADER_CHARACTERS]), None)
    if ahead is not None and ahead.after != after:
        ahead = None
    if ahead is None or (ahead.more and ahead.start + k > packed.count(ahead.hits)):
        seen = cursor.read(after, fingerprint())
        found = pipeline.search(source, request.but(k=_depth(k, after, ahead), seen=seen))
        ahead = _Ahead(after, found[0], 0, found.more[0], found.steps)
    stop = ahead.start + k
    hits, more = packed.between(ahead.hits, ahead.start, stop), ahead.more or stop < packed.count(ahead.hits)
    if more and waiting is not None and packed.count(hits) == k:
        with contextlib.suppress(InvalidInput):  # the hits say that it is too long, if they are asked for it
            following = cursor.following(after, hits, request.group_by)
            waiting.put(
                (search, following[: cursor.HEADER_CHARACTERS]), ahead._replace(after=following, start=stop)
            )
    return hits, more, ahead.steps
