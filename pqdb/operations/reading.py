"""The calls that read rows: by id, or all of them a page at a time."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pqdb import inputs
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.inputs import options
from pqdb.operations import searching
from pqdb.operations.evaluating import MATRIX_QUERIES
from pqdb.query import scope, slips
from pqdb.query.local import Local
from pqdb.query.paging import Pager, Pin, Read
from pqdb.query.request import Request
from pqdb.results.hits import Hits
from pqdb.results.records import Record
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.rows.writer import MOST_ROWS
from pqdb.values.fields import trimmed
from pqdb.values.filters import Filter
from pqdb.values.metadata import Id, unpack_each

Result = TypeVar("Result")


class Parts(NamedTuple):
    """What of each row to read."""

    fields: frozenset[str] | None
    vectors: bool

    @classmethod
    def of(cls, fields: Any, vectors: Any) -> "Parts":
        return cls(inputs.wanted_fields(fields), inputs.flag(vectors, "vectors"))


def record_of(id: Id, vectors: Mapping[str, Any], metadata: dict[str, Any]) -> Record:
    """`vectors` has every space, with None where the row lacks it."""
    present = {name: each for name, each in vectors.items() if each is not None}
    return Record(id, vectors.get(options.main_space(vectors) or ""), metadata, present)


def records(local: Local, slots: np.ndarray, parts: Parts) -> list[Record]:
    return assembled(local, slots, *local.view.records(local.txn, slots), parts)


def assembled(
    local: Local, slots: np.ndarray, ids: Sequence[Id], metadata: Sequence[bytes], parts: Parts
) -> list[Record]:
    if parts.fields is not None:
        metadata = [trimmed(each, parts.fields) for each in metadata]
    vectors = {name: local.vectors_at(name, slots) for name in local.spaces if parts.vectors}
    if vectors.keys() <= {DEFAULT_SPACE}:
        return list(
            map(Record, ids, vectors.get(DEFAULT_SPACE, itertools.repeat(None)), unpack_each(metadata))
        )
    rows = zip(ids, unpack_each(metadata), *vectors.values(), strict=True)
    return [record_of(id, dict(zip(vectors, own, strict=True)), fields) for id, fields, *own in rows]


def get(local: Local, ids: list[Id], parts: Parts) -> list[Record | None]:
    slots = local.view.find(local.txn, ids)
    found = iter(records(local, slots[slots >= 0], parts))
    return [next(found) if slot >= 0 else None for slot in slots.tolist()]


def ids_matching(local: Local, ids: list[Id], where: Filter | None) -> list[Id]:
    chosen = scope.allowed_rows(local.txn, local.view, where, ids)
    return local.view.records(local.txn, chosen.slots)[0] if chosen else []


def matching_rows(local: Local, where: Filter | None) -> int:
    return local.view.count if where is None else scope.matches(local.txn, local.view, where).count


def count(local: Local, where: Filter | None) -> int:
    slips.warn(local, where)
    return matching_rows(local, where)


def pages(
    read: Read,
    where: Filter | None,
    work: Callable[[Local, np.ndarray], Result],
    records_a_row: int = 1,
    start: int = 0,
    near_in: str | None = None,
    window: range = range(MOST_ROWS),
) -> Iterator[Result]:
    """`work` on pages of the matching slots: in order from `start`, or with rows near in a space together.

    `read` must come from `Pin.around`, since slots mean other rows in another collection.
    """

    def begin(local: Local) -> Pager:
        order = None
        if near_in is not None and not local.spaces[near_in].multi:
            order = IndexView(local.space(near_in)).slots_by_cell(local.txn)
        return Pager(local.view, where, records_a_row, start, order, window)

    def page(local: Local) -> list[Result]:
        slots = pager.next_slots(local.txn, local.view)
        return [work(local, slots)] if len(slots) else []

    def all_pages() -> Iterator[Result]:
        while not pager.is_done:
            yield from read(page)

    pager = read(begin)
    return all_pages()


def rows_with(local: Local, space: str, slots: np.ndarray) -> tuple[list[Id], np.ndarray]:
    """The ids and vectors of those of the slots that have the space."""
    own = local.space(options.space_name(local.spaces, space))
    slots = slots[own.has(local.txn, slots)]
    return local.view.records(local.txn, slots)[0], own.read(local.txn, slots)


def sample(local: Local, space: str, size: int) -> tuple[list[Id], np.ndarray]:
    slots = np.flatnonzero(local.space(space).present(local.txn))
    size = min(size, MATRIX_QUERIES) if local.spaces[space].multi else size
    return rows_with(
        local, space, np.random.default_rng(1).choice(slots, min(len(slots), size), replace=False)
    )


def missing(read: Read, space: Any) -> Iterator[Id]:
    def page(local: Local, slots: np.ndarray) -> list[Id]:
        has = local.space(options.space_name(local.spaces, space)).has(local.txn, slots)
        return local.view.records(local.txn, slots[~has])[0]

    pin = read(lambda local: Pin.of(local, [options.space_name(local.spaces, space)]))
    return itertools.chain.from_iterable(pages(pin.around(read), None, page))


def neighbors(
    read: Read, k: Any, space: Any, threads: Any, given: Mapping[str, Any]
) -> Iterator[tuple[Id, Hits]]:
    def begin(local: Local) -> tuple[list[str], Request, Pin]:
        request = searching.checked(local, k, given).but(threads=options.thread_count(threads))
        names = options.example_spaces(local.spaces, space, request)
        local.check(searching.settled(local.spaces, request.but(vectors=dict.fromkeys(names, ()))))
        return names, request, Pin.of(local, names)

    def search(local: Local, slots: np.ndarray) -> Iterator[tuple[Id, Hits]]:
        for name in names:
            slots = slots[local.space(name).has(local.txn, slots)]
        ids = local.view.records(local.txn, slots)[0]
        vectors = {name: local.space(name).read(local.txn, slots) for name in names}
        return zip(ids, searching.answer(local, searching.around_rows(request, ids, vectors)), strict=True)

    names, request, pin = read(begin)
    return itertools.chain.from_iterable(
        pages(pin.around(read), None, search, 1 + request.k, near_in=names[0])
    )
