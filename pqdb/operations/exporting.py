"""Choosing what an export or a table holds. The formats write it."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.formats import Selection, description
from pqdb.formats.batches import Page, PageVectors, Progress, Record
from pqdb.inputs.options import Space, space_name
from pqdb.operations.loading import Rows
from pqdb.query.local import Local
from pqdb.results.records import Info
from pqdb.results.summaries import counted
from pqdb.rows import record_pages
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.values.fields import trimmed


def _mean_values(space: Info) -> int:
    """In a row that has the space."""
    return description.values_a_row(space) * max(1, space.vectors // max(space.count, 1))


def _vectors(local: Local, name: str, slots: np.ndarray) -> PageVectors:
    space = local.space(name)
    has_one = space.has(local.txn, slots)
    values = space.read(local.txn, slots[has_one])
    if space.blocks.multi:
        lengths = np.zeros(len(slots), np.int64)
        lengths[has_one] = list(map(len, values))
        return PageVectors(lengths, np.concatenate([np.empty((0, space.dim), np.float32), *values]))
    return PageVectors(
        has_one.astype(np.int64), values.astype(np.uint8) if space.blocks.bit_count else values
    )


def read_page(
    local: Local, slots: np.ndarray, spaces: Sequence[str], required: str | None, fields: Sequence[str] | None
) -> Page:
    """With the vectors of some `spaces`. Rows that lack the `required` space are left out."""
    if required is not None:
        slots = slots[local.space(required).has(local.txn, slots)]
    records = record_pages.read(local.txn, local.view, slots)
    if fields is not None:
        kept = [trimmed(each, frozenset(fields)) for each in records.metadata.to_list()]
        records = records._replace(metadata=record_pages.ByteStrings.of(kept))
    return Page(records, {name: _vectors(local, name, slots) for name in spaces}, local.view.count)


class Export:
    """The matching rows, to be read inside one snapshot. Packed pages are trimmed to any `fields`."""

    def __init__(
        self,
        rows: Rows,
        where: Any,
        progress: Progress = lambda stage, done, total: None,
        fields: Sequence[str] | None = None,
    ) -> None:
        self._rows, self._where, self._progress, self._fields = rows, where, progress, fields
        self._info, definition, self._count = rows.info(), rows._definition(), rows.count(where)
        self._spaces: dict[str, Space] = definition["spaces"] or {}
        self._options = description.options_beside_spaces(definition)

    def _pages(self, spaces: Sequence[str], required: str | None = None) -> Iterator[Page]:
        read = functools.partial(read_page, spaces=spaces, required=required, fields=self._fields)
        return filter(len, self._rows._packed_pages(inputs.where_filter(self._where), read))

    def _by_name(self, spaces: dict[str, Space], count: int, required: str | None = None) -> Selection:
        """The `count` rows that have the `required` space, or all, with their vectors in these spaces."""

        def scan() -> Iterator[Record]:
            for row in self._rows.scan(where=self._where):
                if required is None or required in row.vectors:
                    vectors = {name: own for name, own in row.vectors.items() if name in spaces}
                    yield row.id, vectors, row.metadata

        return Selection(
            scan=scan,
            read_pages=functools.partial(self._pages, required=required),
            count=count,
            dim=sum(_mean_values(self._info.spaces[name]) for name in spaces),
            plain_space=None,
            with_vectors=False,
            progress=self._progress,
            options={"spaces": spaces, **self._options},
        )

    def without_vectors(self) -> Selection:
        return dataclasses.replace(self._by_name({}, self._count), options=self._options)

    def every_space(self) -> Selection:
        """The vectors are plain if every row has just the default space. Otherwise each goes by its name."""
        counts = {name: own.count for name, own in self._info.spaces.items()}
        if counts == {DEFAULT_SPACE: self._info.count}:
            return self.one_space(DEFAULT_SPACE, lambda note: None)
        return self._by_name(self._spaces, self._count)

    def one_space(self, space: str | None, say: Callable[[str], None]) -> Selection:
        """The rows that have a vector in it. `say` is given notes for the user.

        The vectors are plain. Matrices go by the space's name, as only a description tells them from vectors.
        """
        if space is None and len(self._spaces) > 1:
            raise InvalidInput(
                f"that file holds one space; pass --space with one of {', '.join(self._spaces)}"
            )
        name, count = space_name(self._info.spaces, space), self._count
        if self._info.spaces[name].count < self._info.count:
            count = sum(map(len, self._pages((), required=name)))
        if count < self._count:
            say(f"left out {counted(self._count - count, 'row')} without a vector in {name!r}")
        named = self._by_name({name: self._spaces[name]}, count, required=name)
        if self._spaces[name].multi:
            return named
        return dataclasses.replace(
            named,
            scan=lambda: ((id, vectors[name], metadata) for id, vectors, metadata in named.scan()),
            plain_space=(name, self._spaces[name]),
            with_vectors=True,
            options=self._options,
        )
