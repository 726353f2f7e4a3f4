"""Ordered scans and facets, for one collection or for the shards of one.

Each is a question that every part answers from its columns, and a merging of the answers.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.indexes.columns import counting, ordering
from pqdb.indexes.columns.counting import Tally
from pqdb.indexes.columns.first_pages import first_pages_of
from pqdb.indexes.columns.ordering import SortKey
from pqdb.indexes.columns.reading import values_at
from pqdb.operations import reading
from pqdb.operations.reading import Parts
from pqdb.query import scope, slips
from pqdb.query.local import Local
from pqdb.query.paging import Pin, Read, page_rows
from pqdb.query.source import Source
from pqdb.results.records import Record
from pqdb.rows.check import pages_of
from pqdb.rows.packed import id_order
from pqdb.rows.writer import MOST_ROWS
from pqdb.values.arrays import whole_number
from pqdb.values.filters import Filter
from pqdb.values.keys import value_key
from pqdb.values.metadata import Id

Ask = Callable[[Callable[[Local], Any]], list[Any]]  # runs a picklable question on each part
MOST_SORT_KEYS = 32


class Listing(NamedTuple):
    """A scan's options, checked."""

    where: Filter | None
    order: tuple[SortKey, ...] | None
    start: int
    stop: int
    parts: Parts

    @classmethod
    def of(cls, where: Any, order_by: Any, limit: Any, offset: Any, fields: Any, vectors: Any) -> "Listing":
        start = _row_count(offset, "offset", 0)
        stop = start + _row_count(limit, "limit", MOST_ROWS)
        order = None if order_by is None else _sort_keys(order_by)
        return cls(inputs.where_filter(where), order, start, stop, Parts.of(fields, vectors))

    @property
    def spaces(self) -> tuple[()] | None:
        """Those that it reads, as `Pin.of` takes them."""
        return None if self.parts.vectors else ()

    def warn(self, source: Source) -> None:
        slips.warn(source, self.where, order=[key.field for key in self.order or ()])


def _row_count(value: Any, name: str, default: int) -> int:
    if type(value) is int and 0 <= value <= MOST_ROWS:
        return value
    return default if value is None else min(whole_number(value, name, 0), MOST_ROWS)


def _sort_keys(order_by: Any) -> tuple[SortKey, ...]:
    if isinstance(order_by, dict | set | frozenset):
        raise InvalidInput('order_by is a field or a list of them, with "-" before one to descend by')
    names = [order_by] if type(order_by) is str else inputs.field_names(order_by, "order_by")
    if len(names) > MOST_SORT_KEYS:
        raise InvalidInput(f"order_by has {len(names):,} fields, over the limit of {MOST_SORT_KEYS}")
    return tuple([SortKey(name.removeprefix("-"), name.startswith("-")) for name in names])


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
    rows.sort(key=lambda row: id_order(row[0]))
    for place, key in reversed(list(enumerate(listing.order or (), 1))):
        having = [row for row in rows if row[place] is not None]
        having.sort(key=lambda row, place=place: row[place], reverse=key.descending)  # type: ignore[misc]
        rows = having + [row for row in rows if row[place] is None]
    return [row[0] for row in rows[listing.start : listing.stop]]


def _tally(local: Local, field: str, where: Filter | None) -> Tally:
    mask = None if where is None else scope.matches(local.txn, local.view, where).mask
    return counting.tally(scope.context_of(local.txn, local.view), field, mask)


def _values(local: Local, field: str, keys: np.ndarray) -> counting.Values:
    return counting.values_of(scope.context_of(local.txn, local.view), field, keys)


def _with_bools_as_numbers(tally: Tally) -> np.ndarray:
    """The counts as a dict can hold them, to which True is 1 and False is 0."""
    counts = tally.counts
    for flag in (False, True):
        pair = np.array([value_key(flag), value_key(int(flag))], tally.keys.dtype)
        places = np.minimum(tally.keys.searchsorted(pair), len(counts) - 1)
        if tally.keys[places].tolist() == [value_key(flag), value_key(int(flag))]:
            counts[places] = 0, counts[places].sum()
    return counts


def _most_frequent(counts: np.ndarray, limit: int) -> np.ndarray:
    """The places of the highest counts above 0, rising. Of equal counts, the first are taken."""
    if limit >= np.count_nonzero(counts):
        return np.flatnonzero(counts)
    least = np.partition(counts, -limit)[-limit]
    above = np.flatnonzero(counts > least)
    return np.sort(np.append(above, np.flatnonzero(counts == least)[: limit - len(above)]))


def _summed(values: list[Any], counts: list[int]) -> dict[Any, int]:
    found = dict(zip(values, counts, strict=True))
    if len(found) < len(values):  # Python takes some for one key, such as 0.1 and Decimal(0.1)
        found = dict.fromkeys(found, 0)
        for value, count in zip(values, counts, strict=True):
            found[value] += count
    return found


def facets(source: Source, ask: Ask, field: Any, where: Any, limit: Any) -> dict[Any, int]:
    field, where = inputs.field_name(field, "field"), inputs.where_filter(where)
    limit = _row_count(limit, "limit", MOST_ROWS)
    slips.warn(source, where, field)
    tally = Tally.merge(ask(partial(_tally, field=field, where=where)))
    if not limit or not len(tally.keys):
        return {}
    counts = _with_bools_as_numbers(tally)
    top = _most_frequent(counts, limit)
    found, *others = ask(partial(_values, field=field, keys=tally.keys[top]))
    for part in others:
        found.set(np.flatnonzero(part.is_known), part.values[part.is_known])
    counts = np.where(found.is_known, counts[top], 0)  # on a shard, a value may have gone meanwhile
    order = (-counts).argsort(kind="stable")[: np.count_nonzero(counts)]
    return _summed(found.values[order].tolist(), counts[order].tolist())


def local_facets(local: Local, field: Any, where: Any, limit: Any) -> dict[Any, int]:
    return facets(local, lambda question: [question(local)], field, where, limit)
