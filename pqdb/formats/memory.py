"""Tables in memory as a source of rows: data frames, Arrow streams and matrices."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.formats import arrow
from pqdb.formats.batches import Batch, Layout, rows_per_batch
from pqdb.formats.columns import PANDAS_INDEX, refuse_repeats
from pqdb.formats.streams import Source, pyarrow
from pqdb.values.arrays import describe
from pqdb.values.scalars import plain_scalar

_ROWS_FOR_SIZE = 16


def _is_pandas(table: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(table, pandas.DataFrame)


def _of_array(array: np.ndarray, name: str) -> Any:
    """A table whose one column has the array's vectors or matrices."""
    if array.dtype.kind not in "fiu":
        raise InvalidInput(f"expected an array of numbers, got one of {array.dtype}", argument=name)
    pa = pyarrow()
    column = pa.array(array.astype(array.dtype.newbyteorder("="), copy=False).ravel())
    for size in reversed(array.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return pa.table({"vector": column})


class Table(Source):
    """`name` is what messages call it."""

    def __init__(self, table: Any, name: str, say: Callable[[str], None]) -> None:
        if isinstance(table, np.ndarray) and table.ndim > 1 and all(table.shape[1:]):
            table = _of_array(table, name)
        if not _is_pandas(table) and not hasattr(table, "__arrow_c_stream__"):
            problem = f"expected a path, a data frame, an Arrow stream or a matrix, got {describe(table)}"
            advice = "call its collect() first" if hasattr(table, "collect") else "insert takes other rows"
            raise InvalidInput(problem, argument=name, advice=advice)
        super().__init__(None, say)
        self.name, self._table = name, table
        self.can_be_read_again = isinstance(table, Sized)  # a mere stream is used up

    def batches(self, layout: Layout) -> Iterator[Batch]:
        total: int | None
        if _is_pandas(self._table):
            frame = _with_index_as_column(self._table)
            schema, total = _schema_of(frame, self._table.index), len(frame)
            parts: Iterator[Any] = _frame_parts(frame)
        else:
            stream = self._files.enter_context(pyarrow().RecordBatchReader.from_stream(self._table))
            stream = _with_json_types(stream, self._table)
            schema, total = stream.schema, getattr(self._table, "num_rows", None)
            refuse_repeats(schema.names)
            parts = _regrouped(stream)
        if (first := next(parts, None)) is not None:
            first_row = arrow.first_row(first, schema.names) if layout.may_lack_vectors else {}
            reader = arrow.Reader(self, layout, schema, total, {}, first_row)
            yield from map(reader.batch, itertools.chain([first], parts))


def read(source: Source, layout: Layout) -> Iterator[Batch]:
    assert isinstance(source, Table)
    return source.batches(layout)


def _with_json_types(stream: Any, table: Any) -> Any:
    """DuckDB hands a JSON column on as plain text, though its relation knows better."""
    pa, duckdb = pyarrow(), sys.modules.get("duckdb")
    if duckdb is None or not isinstance(table, duckdb.DuckDBPyRelation):
        return stream
    pairs = zip(stream.schema, map(str, table.types), strict=True)
    return stream.cast(
        pa.schema([field.with_type(pa.json_()) if type == "JSON" else field for field, type in pairs])
    )


def _regrouped(parts: Iterable[Any]) -> Iterator[Any]:
    """Record batches of the size that suits a write, whatever size their producer chose."""
    held: list[Any] = []
    held_rows = 0
    for part in filter(len, parts):
        size = rows_per_batch(arrow.BYTES_PER_CELL * part.num_columns + part.nbytes // len(part))
        for start in range(0, len(part), size):
            held.append(part.slice(start, size))
            held_rows += len(held[-1])
            if 2 * held_rows >= size:
                yield held[0] if len(held) == 1 else pyarrow().concat_batches(held)
                held, held_rows = [], 0
    if held:
        yield pyarrow().concat_batches(held)


def _with_index_as_column(frame: Any) -> Any:
    """The index is left out if it only numbers the rows, or repeats a column."""
    frame = frame.rename(columns=str)
    refuse_repeats(frame.columns)
    index = frame.index
    if index.names == [None] and index.equals(sys.modules["pandas"].RangeIndex(len(index))):
        return frame
    names = [
        f"__index_level_{level}__" if name is None else str(name) for level, name in enumerate(index.names)
    ]
    levels = {name: index.get_level_values(level) for level, name in enumerate(names)}
    return frame.assign(**{name: values for name, values in levels.items() if name not in frame.columns})


def _holds_objects(column: Any) -> bool:
    """Periods and intervals count, since Arrow would give their inner numbers in place of their text."""
    pandas, dtype = sys.modules["pandas"], column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return _holds_objects(dtype.categories)
    return isinstance(dtype, np.dtypes.ObjectDType | pandas.PeriodDtype | pandas.IntervalDtype)


def _type_of(column: Any) -> Any:
    """For a column of objects, it only tells whether the first is a vector or a matrix."""
    pa = pyarrow()
    if not _holds_objects(column):
        return _as_arrow(column.iloc[:1]).type
    first: Any = next(iter(column.dropna()), None)
    depth = 0
    while isinstance(first, list | tuple) or getattr(first, "ndim", 0) > 0:
        first, depth = next(iter(first), None), depth + 1
    type = pa.float64() if depth and isinstance(plain_scalar(first), int | float) else pa.null()
    for _ in range(depth):
        type = pa.list_(type)
    return type


def _schema_of(frame: Any, index: Any) -> Any:
    name = PANDAS_INDEX if index.name is None else str(index.name)
    columns = {name: _type_of(column) for name, column in frame.items()}
    return pyarrow().schema(columns, arrow.naming_the_index(name))


def _as_arrow(column: Any) -> Any:
    pa = pyarrow()
    array = pa.array(column, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


class _FramePart:
    """Some rows of a pandas frame, read as a record batch is."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __len__(self) -> int:
        return len(self._frame)

    def column(self, name: str) -> Any:
        """Objects may have any types, which Arrow would refuse or convert, so they come as a list."""
        column = self._frame[name]
        if not _holds_objects(column):
            return _as_arrow(column)
        return [None if is_gap else value for value, is_gap in zip(column, column.isna(), strict=True)]


def _frame_parts(frame: Any) -> Iterator[_FramePart]:
    if sample := len(first := frame.iloc[:_ROWS_FOR_SIZE]):
        data_bytes = int(first.memory_usage(deep=True).sum()) // sample
        vector_bytes = sum(getattr(cell, "nbytes", 0) for cell in first.iloc[0])  # which views leave out
        size = rows_per_batch(arrow.BYTES_PER_CELL * frame.shape[1] + data_bytes + vector_bytes)
        yield from (_FramePart(frame.iloc[start : start + size]) for start in range(0, len(frame), size))
