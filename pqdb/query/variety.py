"""Varied hits: at most so many for each value of a field, unlike each other, or shared among queries."""

import heapq
from collections import Counter, deque
from collections.abc import Iterator

from pqdb.query import diversity
from pqdb.query.found import Found
from pqdb.query.request import Request, Seen
from pqdb.query.source import Source
from pqdb.rows import packed
from pqdb.values.filters import All, Not, one_of
from pqdb.values.keys import NULL, OTHER, flatten, value_key
from pqdb.values.metadata import Id, unpack_metadata

_SPARE_HITS, _MOST_SPARE_HITS = 16, 256
_MOST_PLANNED = 1 << 16  # turns, as k may be far above the number of rows
_NO_GROUP = {NULL, OTHER}
Offer = tuple[
    int, tuple[Id, bytes]
]  # a hit's place among all that a page was offered, its id and its metadata


def groups_of(metadata: bytes, field: str | None) -> set[bytes]:
    if field is None:
        return set()
    fields = unpack_metadata(metadata)
    value = fields[field] if field in fields else flatten(fields).get(field)
    return (set(map(value_key, value)) if type(value) is list else {value_key(value)}) - _NO_GROUP


class _Page:
    """One list of hits, as it is filled from several searches."""

    def __init__(self, request: Request) -> None:
        self._request, self._sizes = request, dict(request.seen.groups)
        self._offered: list[bytes] = []
        self._count = 0
        self.taken: dict[Id, int] = {}

    def offered(self, hits: bytes) -> Iterator[Offer]:
        first, self._count = self._count, self._count + packed.count(hits)
        self._offered.append(hits)
        return enumerate(packed.rows(hits), first)

    def take(self, place: int, row: tuple[Id, bytes]) -> bool:
        """Unless the page has it already, or one of its groups is full."""
        sizes = {group: self._sizes.get(group, 0) + 1 for group in groups_of(row[1], self._request.group_by)}
        if row[0] in self.taken or (sizes and max(sizes.values()) > self._request.per_group):
            return False
        self.taken[row[0]] = place
        self._sizes |= sizes
        return True

    def rest(self, request: Request) -> Request:
        """For the rows that could still be taken."""
        where = request.where
        if full := [group for group, size in self._sizes.items() if size >= request.per_group]:
            open_groups = Not(one_of(str(request.group_by), full))
            where = open_groups if where is None else All([where, open_groups])
        return request.but(
            where=where, exclude=[*request.exclude, *self.taken], seen=Seen((), self._sizes.copy())
        )

    def hits(self, k: int) -> bytes:
        return packed.gather(self._offered, list(self.taken.values())[:k])


def _grouped(source: Source, request: Request) -> Found:
    """Take a query's hits best first while their groups have room, and search again without full groups."""
    k = request.k + 1
    rest = _Page(request).rest(request) if request.seen.groups else request
    first = source.rank(rest.but(k=2 * request.k + _SPARE_HITS))
    found = Found(steps=first.steps)
    for number, (hits, more) in enumerate(zip(first, first.more, strict=True)):
        page, spare, rounds = _Page(request), _SPARE_HITS, 1
        while not any(page.take(*offer) and len(page.taken) == k for offer in page.offered(hits)) and more:
            spare = min(
                2 * spare, _MOST_SPARE_HITS
            )  # where groups are tight clusters, a round fills only a few
            narrower = source.rank(page.rest(request.only([number])).but(k=2 * (k - len(page.taken)) + spare))
            hits, more, rounds = narrower[0], narrower.more[0] and packed.count(narrower[0]) > 0, rounds + 1
            found.steps += narrower.steps
        # A later round may find a better row that an earlier one missed.
        hits = page.hits(request.k) if rounds == 1 else packed.merge([page.hits(k)], request.k)
        found.add(hits, len(page.taken) == k)
    return found


def varied(source: Source, request: Request) -> Found:
    """Rank, then group, then diversify."""
    pool = request.but(k=diversity.pool_size(request.k)) if request.diversity else request
    found = source.rank(pool) if request.group_by is None else _grouped(source, pool)
    return diversity.chosen(source, request, found) if request.diversity else found


def _pass_turn(turns: list[tuple[float, int, float]]) -> int:
    """Sainte-Laguë's rule: a query's turns come at 1, 3, 5 and so on over its share. Says whose it was."""
    due, number, share = turns[0]
    heapq.heapreplace(turns, (due + 2 / share, number, share))
    return number


def spread(source: Source, request: Request) -> Found:
    """One list, in which the queries take turns to add their best row that is left."""
    k, page, found = request.k + 1, _Page(request), Found()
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
            depth = min(due.total(), 2 * max(due.values()) + _SPARE_HITS)
            lists = varied(source, page.rest(request.only(numbers)).but(k=depth))
            found.steps += lists.steps
            for each, hits, more in zip(numbers, lists, lists.more, strict=True):
                waiting[each] += page.offered(hits)
                has_more[each] = more and bool(waiting[each])
    found.add(page.hits(request.k), len(page.taken) == k)
    return found
