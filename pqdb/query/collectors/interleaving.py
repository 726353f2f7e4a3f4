"""Interleaving several queries' hits into one list, in proportion to their shares."""

import heapq
from collections import Counter, deque

from pqdb.query.collectors.groups import SPARE_HITS, Offer, PageBuilder
from pqdb.query.found import Found
from pqdb.query.request import Request
from pqdb.query.source import Rank, Source

_MOST_PLANNED = 1 << 16  # turns, as k may be far above the number of rows


def _pass_turn(turns: list[tuple[float, int, float]]) -> int:
    """Sainte-Laguë's rule: a query's turns come at 1, 3, 5 and so on over its share. Says whose it was."""
    due, number, share = turns[0]
    heapq.heapreplace(turns, (due + 2 / share, number, share))
    return number


def applies(request: Request) -> bool:
    return request.shares is not None


def collect(source: Source, request: Request, rank: Rank) -> Found:
    """One list, in which the queries take turns to add their best row that is left."""
    k, page, found = request.k + 1, PageBuilder(request), Found()
    turns = sorted((1 / share, number, share) for number, share in enumerate(request.shares or ()))
    for _ in request.seen.ids:
        _pass_turn(turns)
    waiting, has_more = [deque[Offer]() for _ in turns], [True] * len(turns)
    while turns and len(page.taken) < k:
        number = turns[0][1]
        if waiting[number]:
            if page.take(*waiting[number].popleft()):
                _pass_turn(turns)
        elif not has_more[number]:
            heapq.heappop(turns)
        else:
            ahead = turns.copy()
            due = Counter(_pass_turn(ahead) for _ in range(min(k - len(page.taken), _MOST_PLANNED)))
            numbers = [each for each in due if has_more[each] and not waiting[each]]
            depth = min(due.total(), 2 * max(due.values()) + SPARE_HITS)
            lists = rank(page.rest(request.only(numbers)).but(k=depth))
            found.steps += lists.steps
            for each, hits, more in zip(numbers, lists, lists.more, strict=True):
                waiting[each] += page.offered(hits)
                has_more[each] = more and bool(waiting[each])
    found.add(page.hits(request.k), len(page.taken) == k)
    return found
