"""Ordered scans and facets, for one collection or for the shards of one.

Each is a question that every part answers from its columns, and a merging of the answers.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pqdb import inputs
from pqdb.indexes.columns import ordering
from pqdb.indexes.columns.first_pages import first_pages_of
from pqdb.indexes.columns.ordering import SortKey
from pqdb.indexes.columns.reading import values_at
from pqdb.inputs.page import facet, row_count, sort_keys
from pqdb.operations import reading
from pqdb.operations.reading import Parts
from pqdb.query import scope, slips
from pqdb.query.local import Local
from pqdb.query.page.facets import of_rows
from pqdb.query.paging import Pin, Read, page_rows
from pqdb.query.source import Source
from pqdb.results.records import Record
from pqdb.rows.check import pages_of
from pqdb.rows.packed import id_order
from pqdb.rows.writer import MOST_ROWS
from pqdb.values.filters import Filter
from pqdb.values.metadata import Id

Ask = Callable[[Callable[[Local], Any]], list[Any]]  # runs a picklable question on each part


class Listing(NamedTuple):
    """A scan's options, checked."""

    where: Filter | None
    order: tuple[SortKey, ...] | None
    start: int
    stop: int
    parts: Parts

    @classmethod
    def of(cls, where: Any, order_by: Any, limit: Any, offset: Any, fields: Any, vectors: Any) -> "Listing":
        start = row_count(offset, "offset", 0)
        stop = start + row_count(limit, "limit", MOST_ROWS)
        order = None if order_by is None else sort_keys(order_by)
        return cls(inputs.where_filter(where), order, start, stop, Parts.of(fields, vectors))

    @property
    def spaces(self) -> tuple[()] | None:
        """Those that it reads, as `Pin.of` takes them."""
        return None if self.parts.vectors else ()

    def warn(self, source: Source) -> None:
        slips.warn(source, self.where, order=[key.field for key in self.order or ()])


def _first_slots(local: Local, listing: Listing) -> np.ndarray:
    context, count = scope.context_of(local.txn, local.view), min(listing.stop, local.view.count)
    allowed = None if listing.where is None else scope.condition(context, listing.where)
    if listing.start >= count:
        return np.empty(0, np.int32)
    return first_pages_of(local.view).slots(context, listing.order or (), allowed, count)


def _ids_at(local: Local, slots: np.ndarray) -> list[Id]:
    return [id for page in pages_of(slots) for id in local.view.records(local.txn, page)[0]]


def still_matching(local: Local, ids: Sequence[Id], listing: Listing) -> list[Record]:
    """In the order of the ids."""
    slots = local.view.find(local.txn, ids).astype(np.int32)
    slots = slots[slots >= 0]
    if listing.where is not None and len(slots):
        slots = slots[scope.condition(scope.context_of(local.txn, local.view), listing.where).holds(slots)]
    return reading.records(local, slots, listing.parts)


def in_pages(ids: list[Id], rows: int, fetch: Callable[[list[Id]], list[Record]]) -> Iterator[Record]:
    return itertools.chain.from_iterable(fetch(ids[at : at + rows]) for at in range(0, len(ids), rows))


def _ordered(local: Local, read: Read, listing: Listing) -> Iterator[Record]:
    """The order is fixed now. Rows past the first page are found again by id, as a slot may be reused."""
    listing.warn(local)
    slots, rows = _first_slots(local, listing)[listing.start :], page_rows(local.view.head)
    if len(slots) <= rows:
        stored = first_pages_of(local.view).records(local.txn, local.view, slots)
        return iter(reading.assembled(local, slots, *stored, listing.parts))
    first = reading.records(local, slots[:rows], listing.parts)
    read = Pin.of(local, listing.spaces, by_slot=False).around(read)
    later = in_pages(_ids_at(local, slots[rows:]), rows, lambda ids: read(still_matching, ids, listing))
    return itertools.chain(first, later)


def unordered(read: Read, listing: Listing) -> Iterator[Record]:
    read = read(Pin.of, listing.spaces).around(read)
    page = partial(reading.records, parts=listing.parts)
    window = range(listing.start, listing.stop)
    return itertools.chain.from_iterable(reading.pages(read, listing.where, page, window=window))


def scan(read: Read, listing: Listing) -> Iterator[Record]:
    if listing.order is not None:
        return read(_ordered, read, listing)
    if listing.where is not None:
        read(listing.warn)
    return unordered(read, listing)


def _first_rows(local: Local, listing: Listing) -> list[tuple[Any, ...]]:
    """Each row's id, and then its sort values."""
    slots = _first_slots(local, listing._replace(start=0))
    columns = [
        [
            ordering.sort_value(each, key.descending)
            for each in values_at(local.txn, local.view, key.field, slots)
        ]
        for key in listing.order or ()
    ]
    return list(zip(_ids_at(local, slots), *columns, strict=True))


def ordered_ids(ask: Ask, listing: Listing) -> list[Id]:
    """Of several parts together."""
    rows = [row for part in ask(partial(_first_rows, listing=listing)) for row in part]
    if not rows:
        return []
    ids, *columns = zip(*rows, strict=True)
    by_id = sorted(range(len(ids)), key=lambda place: id_order(ids[place]))
    places = ordering.sorted_places(by_id, listing.order or (), columns)
    return [ids[place] for place in places[listing.start : listing.stop]]


def facets(source: Source, field: Any, where: Any, limit: Any, ranges: Any, stats: Any) -> Any:
    return of_rows(source, facet(field, limit, ranges, stats), inputs.where_filter(where))
