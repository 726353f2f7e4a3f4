"""The calls that give a collection as a table, and that load one."""

from __future__ import annotations  # so that help() shows the types by their names

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack, cast

import numpy as np

from pqdb import inputs
from pqdb.collection.base import Handle
from pqdb.collection.siblings import Siblings
from pqdb.connection import Connection
from pqdb.operations import describing, reading
from pqdb.query.local import Local
from pqdb.query.paging import Pin
from pqdb.types import Filter, Progress

Result = TypeVar("Result")


class LoadOptions(TypedDict, total=False):
    """The options of `load` that say how to read its source."""

    vectors: Any
    first_id: int | None
    text_ids: bool
    ignore: str | Sequence[str]
    types: Mapping[str, str]
    format: str | None
    encoding: str
    sheet: str | None
    delimiter: str | None
    decimal: Literal[".", ","] | None
    date_order: Literal["dmy", "mdy"] | None
    header: bool | None
    escapes: bool | None
    skip_lines: int
    keep_case: bool


class StreamSnapshot:
    """A snapshot that no code is inside, since a stream's consumer may use any thread, and may write.

    It ends with its iterator, when it is freed, or when the database is closed.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._manager = connection.environment.snapshot(None, lambda block: block)
        self._manager.owner.detach()
        self._block = self._manager.begin()
        connection.streams.add(self)

    def run(self, call: Callable[[], Result]) -> Result:
        try:
            return self._connection.environment.run_inside(self._block, call)
        except BaseException:
            self.close()
            raise

    def iterate(self, items: Iterator[Result]) -> Iterator[Result]:
        while (item := self.run(lambda: next(items, None))) is not None:
            yield item
        self.close()

    def close(self) -> None:
        with self._block.session.lock:  # two threads cannot close one generator at once
            self._manager.undo()


class Tables(Handle):
    """Tables"""

    # Each call imports the file formats itself, since they would slow down `import pqdb`.

    def _sibling(self, name: str) -> Self:
        """A handle like this one, and so in the same block, for another name."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), name=name)
        return other

    def _packed_pages(self, where: Any, read_page: Callable[[Local, np.ndarray], Result]) -> Iterator[Result]:
        return reading.pages(self._read(Pin.of, None).around(self._read), where, read_page)

    def to_arrow(
        self, *, where: Filter | None = None, fields: Sequence[str] | None = None, vectors: bool = True
    ) -> Any:
        """Read rows into an Arrow table, as they are at one moment. This needs the `arrow` extra.

        The columns are `id`, the vectors and one for each field. The vectors are in `vector` or, if the
        spaces are named, in `vectors.NAME` for each. A null stands for a missing field or for None. A field
        that holds dicts, or values of several types, is a column of JSON.

        Args:
            where: A filter that the rows must match.
            fields: The metadata fields to return. By default, all of them.
            vectors: Whether to read the vectors.

        Returns:
            A `pyarrow.Table`, with the rows in no particular order.

        Example:
            >>> items.to_arrow().column_names
            ['id', 'vector', 'title', 'brand', 'price']
            >>> items.to_arrow(where={"brand": "Bos"}, fields=["price"], vectors=False).to_pylist()
            [{'id': 'clog', 'price': 45}]
        """
        from pqdb.operations import tables

        with self._connection.environment.snapshot():
            return tables.to_arrow(cast(Any, self), where, fields, vectors)

    def to_pandas(
        self, *, where: Filter | None = None, fields: Sequence[str] | None = None, vectors: bool = True
    ) -> Any:
        """Read rows into a pandas frame, with the columns of `to_arrow`. This needs the `pandas` extra.

        Each vector is a NumPy array. Lists, dicts and values of several types are Python objects, and ints
        stay ints where some rows lack the field.

        Args:
            where: A filter that the rows must match.
            fields: The metadata fields to return. By default, all of them.
            vectors: Whether to read the vectors.

        Returns:
            A `pandas.DataFrame`.

        Example:
            >>> items.to_pandas().groupby("brand")["price"].sum().to_dict()
            {'Alta': 129, 'Bos': 45}
        """
        from pqdb.formats import frames

        return frames.to_pandas(self.to_arrow(where=where, fields=fields, vectors=vectors))

    def to_polars(
        self, *, where: Filter | None = None, fields: Sequence[str] | None = None, vectors: bool = True
    ) -> Any:
        """Read rows into a Polars frame, with the columns of `to_arrow`. This needs the `polars` extra.

        Args:
            where: A filter that the rows must match.
            fields: The metadata fields to return. By default, all of them.
            vectors: Whether to read the vectors.

        Returns:
            A `polars.DataFrame`.

        Example:
            >>> items.to_polars(vectors=False).sort("price")["id"].to_list()
            ['sock', 'clog', 'boot']
        """
        from pqdb.formats import frames

        return frames.to_polars(self.to_arrow(where=where, fields=fields, vectors=vectors))

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """The table of `to_arrow` as an Arrow stream, which any thread may read, a batch at a time."""
        from pqdb.operations import tables

        snapshot = StreamSnapshot(self._connection)
        schema, batches = snapshot.run(lambda: tables.record_batches(cast(Any, self)))
        return tables.stream(schema, snapshot.iterate(batches), requested_schema)

    def load(
        self,
        source: Any,
        *,
        id_column: str | None = None,
        vector_column: str | Sequence[str] | Mapping[str, str] | None = None,
        space: str | None = None,
        upsert: bool = False,
        atomic: bool = True,
        progress: Progress | None = None,
        **options: Unpack[LoadOptions],
    ) -> int:
        """Add the rows of a file or a table, all or none, as `pqdb import` does.

        Columns other than the id and the vector become metadata, and a null gives no field. The choices that
        it makes for you, such as which column has the ids, go to the logger "pqdb" at the level INFO.

        Args:
            source: The path of a file or of a folder of Parquet files, a pandas or Polars frame, a NumPy
                matrix, or any Arrow stream, such as a pyarrow table, a DuckDB relation or a collection.
            id_column: The column with the ids. By default `id` or a like name, or else a pandas index, or
                else the row numbers.
            vector_column: The column with the vectors, a list of numeric columns, or a dict of the column
                for each space. By default it is found by its name or its type.
            space: The space that the vectors belong to, if there are several.
            upsert: Whether to replace rows whose ids are stored already.
            atomic: False saves memory when the collection has rows. After an error, the rows so far stay.
            progress: Called as `progress(stage, done, total)` as the work advances.

        Keyword Args:
            vectors: A second source, such as a matrix, with the vectors of the rows in the same order.
            first_id: Number the rows from this, and use those numbers as the ids.
            text_ids: Whether to store every id as text.
            ignore: The columns to leave out.
            types: For some columns, the type to read each as: "text", "number", "int", "bool", "json",
                "date" or "datetime".
            format: A file's format, such as "csv". By default its name tells.
            encoding: A text file's encoding. By default UTF-8, or UTF-16 with a byte order mark.
            sheet: The sheet to read, if a workbook has several tables.
            delimiter: The character between the cells of a CSV file.
            decimal: The decimal mark of numbers that are written as text: "." or ",".
            date_order: Whether 01/02/2024 starts with the day, "dmy", or with the month, "mdy".
            header: Whether the first row of a CSV file or a sheet names the columns.
            escapes: Whether a backslash in a TSV file starts an escape, as in PostgreSQL's COPY.
            skip_lines: How many lines to skip at the top of a file.
            keep_case: Whether to keep a CSV file's or a sheet's header Year, which otherwise becomes year.

        Returns:
            How many rows the source had.

        Raises:
            AlreadyExists: An id is stored already, and `upsert` is false.
            InvalidInput: The source cannot be read, could mean two things, or has a row that is refused.

        Example:
            >>> import pandas
            >>> items.load(pandas.DataFrame({"id": ["mule"], "vector": [[0.6, 0.8]], "price": [60]}))
            1
            >>> db.create_collection("copy", dim=2).load(items)
            4
        """
        from pqdb.operations import importing, tables

        connection, columns = self._connection, {"id_column": id_column, "vector_column": vector_column}
        database = Siblings(connection, self._sibling)
        job = importing.Import(
            name=self.name,
            settings={},
            upsert=inputs.flag(upsert, "upsert"),
            atomic=inputs.flag(atomic, "atomic"),
            progress=tables.reporter(progress),
            say=tables.say,
            is_in_transaction=connection.for_writing().is_inside_here,
        )
        with tables.reading(source, space=space, **columns, **options) as given:
            load, _ = job.run(given, self._read(describing.info), lambda: contextlib.nullcontext(database))
        return load.rows
