"""The half of a sharded collection's API that reads: ask the shards, and merge their answers."""

from __future__ import annotations  # so that help() shows the types by their names

import dataclasses
import functools
import itertools
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, methodcaller
from typing import Any, Unpack, overload

import numpy as np

from pqdb import inputs
from pqdb.cluster import worker
from pqdb.cluster.dispatch import Dispatcher
from pqdb.cluster.layout import Batch, Layout, Shard
from pqdb.cluster.shards import Shards
from pqdb.collection import Collection
from pqdb.collection.docstrings import documented_as
from pqdb.inputs.options import example_spaces, space_name, thread_count
from pqdb.inputs.options import request as checked_request
from pqdb.operations import browsing, describing, duplicates, evaluating, reading, recommending, searching
from pqdb.query import slips
from pqdb.query.paging import Pin
from pqdb.results.hits import BatchHits, Hits
from pqdb.results.records import Evaluation, Info, Observation, Record
from pqdb.types import (
    Edges,
    Examples,
    Filter,
    Id,
    Ids,
    OneId,
    PageOptions,
    Query,
    SearchOptions,
    Strategy,
    Vectors,
)

_TIMED_QUERIES, _ORDERED_PAGE_ROWS = 20, 1024


def _total(name: str, parts: list[Info]) -> Info:
    least = min(parts, key=lambda part: part.trainings if part.trained else -1)
    return dataclasses.replace(
        least,
        name=name,
        count=sum(part.count for part in parts),
        vectors=sum(part.vectors for part in parts),
        nlist=least.nlist and sum(part.nlist or 0 for part in parts),
        recall=min(part.recall for part in parts),
        ceiling=min(part.ceiling for part in parts),
        disk_bytes=sum(part.disk_bytes for part in parts),
        spaces={each: _total(each, [part.spaces[each] for part in parts]) for each in least.spaces},
    )


class ShardReader:
    """Reading and searching"""

    def __init__(self, dispatcher: Dispatcher, path: str, layout: Layout) -> None:
        self.path, self._dispatcher, self._layout = path, dispatcher, layout
        self._source = Shards(dispatcher, path, layout)
        self._shards = self._source.all

    # Rows

    @overload
    def get(  # type: ignore[overload-overlap]  # a str is one id, though it can be iterated
        self, ids: OneId, *, fields: Sequence[str] | None = None, vectors: bool = True
    ) -> Record | None: ...
    @overload
    def get(
        self, ids: Iterable[OneId], *, fields: Sequence[str] | None = None, vectors: bool = True
    ) -> list[Record | None]: ...
    @documented_as(Collection.get)
    def get(
        self, ids: Ids, *, fields: Sequence[str] | None = None, vectors: bool = True
    ) -> Record | list[Record | None] | None:
        wanted, asked = inputs.id_list(ids), reading.Parts.of(fields, vectors)._asdict()
        parts = self._source.by_id(wanted, lambda own: methodcaller("get", own, **asked))
        found = {record.id: record for part in parts for record in part if record}
        return found.get(wanted[0]) if inputs.is_one_id(ids) else list(map(found.get, wanted))

    def __contains__(self, id: Any) -> bool:
        return self.get(inputs.checked_id(id, "id")) is not None

    @documented_as(Collection.count)
    def count(self, where: Filter | None = None) -> int:
        condition = inputs.where_filter(where)
        slips.warn(self._source, condition)
        return sum(self._ask(functools.partial(reading.matching_rows, where=condition)))

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True

    def _pages(self, where: Any, limit: int, fields: Any = None, vectors: bool = True) -> Iterator[Batch]:
        listing = browsing.Listing.of(where, None, None, 0, fields, vectors)
        pins = self._ask(functools.partial(Pin.of, spaces=None if vectors else (), by_slot=False))

        def pages_of(shard: Shard, pin: Pin) -> Iterator[Batch]:
            scan, after = uuid.uuid4().hex, None
            while True:
                work = functools.partial(
                    worker.page, scan=scan, after=after, listing=listing, limit=limit, pin=pin
                )
                (page,) = self._dispatcher.each({shard: work})
                if not page.ids:
                    break
                after = page.ids[-1]
                yield page

        return itertools.chain.from_iterable(map(pages_of, self._shards, pins))

    def _rows_with(
        self, spaces: list[str], where: Any, k: int
    ) -> Iterator[tuple[list[Id], searching.Vectors]]:
        """Pages of rows to search around."""
        pages = (page.having(spaces) for page in self._pages(where, worker.queries_a_page(k), fields=()))
        return ((ids, vectors) for ids, vectors in pages if ids)

    @documented_as(Collection.missing)
    def missing(self, space: str) -> Iterator[Id]:
        name, pages = space_name(self._source.spaces, space), self._pages(None, worker.PAGE_ROWS, fields=())
        return (
            id
            for page in pages
            for id, each in zip(page.ids, page.vectors[name], strict=True)
            if each is None
        )

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the dict that is kept with the collection itself. `configure` replaces it."""
        return self._source.on_first(attrgetter("metadata"))

    def _ask(self, question: Callable[..., Any]) -> list[Any]:
        return self._source.everywhere(functools.partial(worker.ask, question))

    @documented_as(Collection.scan)
    def scan(
        self,
        *,
        where: Filter | None = None,
        order_by: str | Sequence[str] | None = None,
        limit: int | None = None,
        offset: int = 0,
        fields: Sequence[str] | None = None,
        vectors: bool = True,
    ) -> Iterator[Record]:
        """Without `order_by` it goes a shard at a time, in bounded memory."""
        listing = browsing.Listing.of(where, order_by, limit, offset, fields, vectors)
        listing.warn(self._source)
        if listing.order is None:
            pages = self._pages(where, min(worker.PAGE_ROWS, listing.stop), **listing.parts._asdict())
            records = (
                reading.record_of(id, dict(zip(page.vectors, own, strict=True)), metadata)
                for page in pages
                for id, metadata, *own in zip(
                    page.ids, page.metadata or (), *page.vectors.values(), strict=True
                )
            )
            return itertools.islice(records, listing.start, listing.stop)

        def read(own: list[Id]) -> Callable[..., Any]:
            return functools.partial(
                worker.ask, functools.partial(browsing.still_matching, ids=own, listing=listing)
            )

        def fetch(ids: list[Id]) -> list[Record]:
            found = {record.id: record for part in self._source.by_id(ids, read) for record in part}
            return [found[id] for id in ids if id in found]

        return browsing.in_pages(browsing.ordered_ids(self._ask, listing), _ORDERED_PAGE_ROWS, fetch)

    @documented_as(Collection.facets)
    def facets(
        self,
        field: str,
        *,
        where: Filter | None = None,
        limit: int | None = 20,
        ranges: Edges | None = None,
        stats: bool = False,
    ) -> Any:
        """The counts are exact, since each shard sends all of its own."""
        return browsing.facets(self._source, field, where, limit, ranges, stats)

    def __iter__(self) -> Iterator[Record]:
        return self.scan()

    def shard_info(self) -> dict[tuple[str, str], Info]:
        """Describe each shard.

        Returns:
            Each shard's `Info`, by its worker's name and its folder.

        Example:
            >>> sum(info.count for info in items.shard_info().values())
            3
        """
        places = [(shard.worker, shard.folder) for shard in self._shards]
        return dict(zip(places, self._source.everywhere(methodcaller("info")), strict=True))

    @documented_as(Collection.info)
    def info(self) -> Info:
        """Sizes are totals, `recall` is the lowest of any shard, and the rest is the least trained one's."""
        return _total(self.path, list(self.shard_info().values()))

    @documented_as(Collection.observed)
    def observed(self, *, space: str | None = None) -> Observation:
        """On shards, it covers the searches that the workers have run for any client."""
        work = functools.partial(worker.ask, functools.partial(describing.audits, space=space))
        return describing.observation(self._source.everywhere(work))

    # Searching

    @documented_as(Collection.search)
    def search(self, query: Query | None = None, k: int = 10, **options: Unpack[PageOptions]) -> Hits:
        return searching.search_source(self._source, query, checked_request(k, options))

    @documented_as(Collection.search_many)
    def search_many(
        self,
        queries: Vectors | None,
        k: int = 10,
        *,
        threads: int | None = None,
        where_each: Iterable[Filter | None] | None = None,
        exclude_each: Iterable[Ids] | None = None,
        text_each: Iterable[str] | None = None,
        parts: int = 1,
        **options: Unpack[SearchOptions],
    ) -> BatchHits:
        """It makes one round trip. `threads` is for each shard."""
        each = {"where_each": where_each, "exclude_each": exclude_each, "text_each": text_each}
        given = {**options, **each, "threads": threads, "parts": parts}
        return searching.search_many(self._source, queries, k, given)

    @documented_as(Collection.recommend)
    def recommend(
        self,
        like: Examples,
        unlike: Examples | None = (),
        k: int = 10,
        *,
        strategy: Strategy = "mean",
        skip_unknown: bool = False,
        space: str | None = None,
        **options: Unpack[PageOptions],
    ) -> Hits:
        given = {**options, "strategy": strategy, "skip_unknown": skip_unknown}
        return recommending.recommend(self._source, like, unlike, k, space, given)

    @documented_as(Collection.within)
    def within(
        self,
        query: Query,
        *,
        max_distance: float | None = None,
        min_score: float | None = None,
        where: Filter | None = None,
        space: str | None = None,
    ) -> Hits:
        return searching.within(self._source, query, max_distance, min_score, where, space)

    @documented_as(Collection.neighbors)
    def neighbors(
        self,
        k: int = 10,
        *,
        space: str | None = None,
        threads: int | None = None,
        **options: Unpack[SearchOptions],
    ) -> Iterator[tuple[Id, Hits]]:
        """All hits pass through the client, which `write_neighbors` avoids."""
        source = self._source
        request = searching.checked(source, k, options).but(threads=thread_count(threads))
        names = example_spaces(source.spaces, space, request)

        def pairs() -> Iterator[tuple[Id, Hits]]:
            for ids, vectors in self._rows_with(names, None, request.k):
                found = searching.answer(source, searching.around_rows(request, ids, vectors))
                yield from zip(ids, found, strict=True)

        return pairs()

    @documented_as(Collection.duplicates)
    def duplicates(
        self,
        *,
        max_distance: float | None = None,
        min_score: float | None = None,
        where: Filter | None = None,
        recall: float | None = None,
        space: str | None = None,
    ) -> Iterator[tuple[Id, Id, float]]:
        """Each matching row is searched for on all shards, through the client."""
        request, name, limit = duplicates.checked(self._source, max_distance, min_score, where, recall, space)
        return itertools.chain.from_iterable(
            duplicates.searched(self._source, request, name, limit, ids, vectors[name])
            for ids, vectors in self._rows_with([name], where, request.k)
        )

    @documented_as(Collection.evaluate)
    def evaluate(
        self,
        queries: Vectors | None = None,
        k: int = 10,
        *,
        space: str | None = None,
        **options: Unpack[SearchOptions],
    ) -> Evaluation:
        """The latency includes the round trip through Dask."""
        source, size = self._source, -(-evaluating.QUERIES // len(self._shards))

        def sample(name: str) -> tuple[list[Id], np.ndarray]:
            ids, vectors = zip(
                *source.everywhere(functools.partial(worker.sample, space=name, size=size)), strict=True
            )
            return [id for part in ids for id in part], np.concatenate(vectors)

        request = searching.checked(source, k, options)
        search = functools.partial(self.search, **evaluating.repeatable(options, request))
        return evaluating.evaluate(source, queries, request, space, sample, search, _TIMED_QUERIES)
