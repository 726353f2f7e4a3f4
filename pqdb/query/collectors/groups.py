"""Groups: at most so many hits for each value of a field."""

from collections.abc import Iterator

from pqdb.query.found import Found
from pqdb.query.request import Request, Seen
from pqdb.query.source import Rank, Source
from pqdb.rows import packed
from pqdb.values.filters import All, Not, one_of
from pqdb.values.keys import NULL, OTHER, value_key
from pqdb.values.metadata import Id, unpack_metadata
from pqdb.values.paths import items_of, value_at

SPARE_HITS, _MOST_SPARE_HITS = 16, 256
_NO_GROUP = {NULL, OTHER}
Offer = tuple[int, tuple[Id, bytes]]  # a hit's place among all that a page was offered, its id and metadata


def groups_of(metadata: bytes, field: str | None) -> set[bytes]:
    if field is None:
        return set()
    return set(map(value_key, items_of(value_at(unpack_metadata(metadata), field)))) - _NO_GROUP


class PageBuilder:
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

    def fill(self, hits: bytes, size: int) -> bool:
        """Take hits in order until the page has so many. Says whether it has."""
        for offer in self.offered(hits):
            self.take(*offer)
            if len(self.taken) == size:
                return True
        return False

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


def applies(request: Request) -> bool:
    return request.group_by is not None


def collect(source: Source, request: Request, rank: Rank) -> Found:
    """Take a query's hits best first while their groups have room, and search again without full groups."""
    k = request.k + 1
    rest = PageBuilder(request).rest(request) if request.seen.groups else request
    first = rank(rest.but(k=2 * request.k + SPARE_HITS))
    found = Found(steps=first.steps)
    for number, (hits, more) in enumerate(zip(first, first.more, strict=True)):
        page, spare, rounds = PageBuilder(request), SPARE_HITS, 1
        while not page.fill(hits, k) and more:
            spare = min(2 * spare, _MOST_SPARE_HITS)  # where groups are tight clusters, a round fills few
            narrower = rank(page.rest(request.only([number])).but(k=2 * (k - len(page.taken)) + spare))
            hits, more, rounds = narrower[0], narrower.more[0] and packed.count(narrower[0]) > 0, rounds + 1
            found.steps += narrower.steps
        # A later round may find a better row that an earlier one missed.
        hits = (
            page.hits(request.k) if rounds == 1 or request.order else packed.merge([page.hits(k)], request.k)
        )
        found.add(hits, len(page.taken) == k)
    return found
