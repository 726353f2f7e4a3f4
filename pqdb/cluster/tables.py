"""The shards of a collection as one table, and loading rows into them."""

from __future__ import annotations  # so that help() shows the types by their names

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import methodcaller
from typing import Any, Unpack

import dask
import numpy as np

from pqdb import inputs
from pqdb.cluster import bulk, worker
from pqdb.cluster.reading import ShardReader
from pqdb.collection import Collection
from pqdb.collection.docstrings import documented_as, with_options_of
from pqdb.collection.tables import LoadOptions
from pqdb.errors import InvalidInput
from pqdb.formats import frames
from pqdb.formats.batches import Page
from pqdb.operations import loading, reading, tables
from pqdb.query.local import Local
from pqdb.query.paging import Pin
from pqdb.types import Filter, Progress

ReadPage = Callable[[Local, np.ndarray], Page]


def _page_from(
    local: Local, start: int, pin: Pin, where: Any, read_page: ReadPage
) -> tuple[Page, int] | None:
    """The first page from that slot on, and the slot after it. A worker keeps nothing between pages."""

    def with_end(local: Local, slots: np.ndarray) -> tuple[Page, int]:
        return read_page(local, slots), int(slots[-1]) + 1

    pin.check(local)
    return next(reading.pages(lambda work: work(local), where, with_end, start=start), None)


class ShardTables(ShardReader):
    """Tables"""

    insert: Callable[..., None]
    upsert: Callable[..., None]
    add_space: Callable[..., None]

    def _definition(self) -> dict[str, Any]:
        return self._source.on_first(methodcaller("_definition"))

    def _packed_pages(self, where: Any, read_page: ReadPage) -> Iterator[Page]:
        pins = self._ask(functools.partial(Pin.of, spaces=None))
        for shard, pin in zip(self._shards, pins, strict=True):
            start = 0
            while True:
                question = functools.partial(
                    _page_from, start=start, pin=pin, where=where, read_page=read_page
                )
                (answer,) = self._dispatcher.each({shard: functools.partial(worker.ask, question)})
                if answer is None:
                    break
                page, start = answer
                yield page

    @documented_as(Collection.to_arrow)
    def to_arrow(
        self, *, where: Filter | None = None, fields: Sequence[str] | None = None, vectors: bool = True
    ) -> Any:
        """Shards have no common moment, so a row that is written meanwhile may or may not come."""
        return tables.to_arrow(self, where, fields, vectors)

    @documented_as(Collection.to_pandas)
    def to_pandas(
        self, *, where: Filter | None = None, fields: Sequence[str] | None = None, vectors: bool = True
    ) -> Any:
        return frames.to_pandas(self.to_arrow(where=where, fields=fields, vectors=vectors))

    @documented_as(Collection.to_polars)
    def to_polars(
        self, *, where: Filter | None = None, fields: Sequence[str] | None = None, vectors: bool = True
    ) -> Any:
        return frames.to_polars(self.to_arrow(where=where, fields=fields, vectors=vectors))

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """The table of `to_arrow` as an Arrow stream. It fails if a write adds a field or a type to it."""
        return tables.stream(*tables.record_batches(self), requested_schema)

    @with_options_of(Collection.load)
    def load(
        self,
        data: Any,
        *,
        ids: Any = None,
        id_column: str | None = None,
        vector_column: str | Sequence[str] | Mapping[str, Any] | None = None,
        space: str | None = None,
        upsert: bool = True,
        progress: Progress | None = None,
        **options: Unpack[LoadOptions],
    ) -> int:
        """Upsert the rows of a Dask array or DataFrame, or of any source that `Collection.load` takes.

        Dask's rows go from worker to worker, and the others through the client, a batch at a time. If an id
        is repeated, its last row wins. After an error some rows may be stored, and it is safe to load again.

        Args:
            data: A Dask array of vectors, a Dask DataFrame, a path, a data frame or an Arrow stream. A
                table's other columns become metadata, and a missing cell gives no field.
            ids: For a Dask array, a second one with the ids. By default they are the row numbers.
            id_column: The column with the ids. For a Dask DataFrame the default is "id".
            vector_column: One column of lists, a list of numeric columns, or a dict of those by space. For a
                Dask DataFrame the default is "vector".
            space: The space that the vectors belong to, if there are several.
            upsert: False refuses an id that is stored already. Neither this nor the options below are for
                Dask's arrays and frames.
            progress: Called as `progress(stage, done, total)` as the work advances.

        Returns:
            How many rows the data had.

        Example:
            >>> import dask.array
            >>> items.load(dask.array.ones((10, 2), chunks=5))
            10
        """
        upsert = inputs.flag(upsert, "upsert")
        if dask.is_dask_collection(data):
            if refused := list(options) or ([] if upsert else ["upsert=False"]):
                raise InvalidInput(f"load takes no {refused[0]} for a Dask array or DataFrame")
            columns = (
                "id" if id_column is None else id_column,
                "vector" if vector_column is None else vector_column,
            )
            source = bulk.source(data, ids, *columns, space, self._source.spaces)
            return bulk.load(self._dispatcher, self._shards, source, inputs.callback(progress))
        if ids is not None:
            raise InvalidInput("ids is for Dask arrays; a table's are in id_column")
        load, info = (
            loading.Load(upsert, tables.reporter(progress), tables.say, reports_training=False),
            self.info(),
        )
        with tables.reading(
            data, id_column=id_column, vector_column=vector_column, space=space, **options
        ) as given:
            load.write(self, given.batches(info))
        return load.rows
