"""From Arrow's record batches to rows."""

import dataclasses
import datetime
import decimal
import json
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from pqdb.formats import description
from pqdb.formats.batches import Batch, Layout, stacked
from pqdb.formats.columns import PANDAS_INDEX, Columns, Kind
from pqdb.formats.jsonl import with_nested
from pqdb.formats.streams import Source, pyarrow
from pqdb.formats.values import from_json, parse_id, simplest_number
from pqdb.formats.vectors import SPARK_VECTOR, as_matrix, as_vector

BYTES_PER_CELL = 16  # what a value costs as a Python object beside its data, at least


class _RowError(ValueError):
    def __init__(self, row: int, cause: object) -> None:
        super().__init__(str(cause))
        self.row = row  # in the record batch


def _is_list(type: Any) -> bool:
    types = pyarrow().types
    return types.is_list(type) or types.is_large_list(type) or types.is_fixed_size_list(type)


def _kind(type: Any) -> Kind:
    types = pyarrow().types
    if types.is_integer(type) or types.is_floating(type):
        return "number"
    if types.is_struct(type) and {field.name for field in type} == SPARK_VECTOR:
        return "list"
    return "list" if _is_list(type) and _kind(type.value_type) == "number" else "other"


def _in_microseconds(type: Any) -> Any:
    """The same type with its times, however deep, no finer than Python's."""
    pa = pyarrow()
    if pa.types.is_map(type):
        return pa.map_(_in_microseconds(type.key_type), _in_microseconds(type.item_type))
    if pa.types.is_struct(type):
        return pa.struct([field.with_type(_in_microseconds(field.type)) for field in type])
    if _is_list(type):
        return pa.large_list(_in_microseconds(type.value_type))
    if getattr(type, "unit", None) != "ns":
        return type
    if pa.types.is_timestamp(type):
        return pa.timestamp("us", type.tz)
    return pa.time64("us") if pa.types.is_time(type) else pa.duration("us")


def _as_text(key: Any) -> str:
    return key.decode() if isinstance(key, bytes) else str(key)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_as_text(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, decimal.Decimal):
        return simplest_number(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return str(value) if isinstance(value, datetime.time | uuid.UUID) else value


def _each(convert: Callable[[Any], Any], cells: Iterable[Any]) -> list[Any]:
    """Its error names the row."""
    converted: list[Any] = []
    try:
        converted.extend(map(convert, cells))
    except ValueError as error:
        raise _RowError(len(converted), error) from None
    return converted


def _from_json(text: str | None) -> Any:
    return None if text is None else from_json(text)


def column_values(column: Any) -> list[Any]:
    """An Arrow array as ids or metadata values, with None for a null. A list has such values already."""
    if isinstance(column, list):
        return column
    if isinstance(column.type, pyarrow().JsonType):
        return _each(_from_json, column.to_pylist())
    if _kind(column.type) == "number" and not column.null_count:
        return column.to_numpy().tolist()
    if "[ns" in str(column.type):
        column = column.cast(_in_microseconds(column.type), safe=False)
    values = column.to_pylist(maps_as_pydicts="strict")
    return values if pyarrow().types.is_string(column.type) else list(map(_plain, values))


def first_row(part: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: column_values(part.column(name)[:1])[0] for name in names}


def _is_valid(column: Any) -> np.ndarray:
    if isinstance(column, list):
        return np.array([cell is not None for cell in column], bool)
    return column.is_valid().to_numpy(zero_copy_only=False)


def _refuse_nulls(column: Any) -> None:
    if not (is_valid := _is_valid(column)).all():
        raise _RowError(int(is_valid.argmin()), "the vector, or a part of it, is null")


def _vectors(columns: list[Any], is_list: bool, dim: int | None) -> np.ndarray:
    """A matrix, from one column of lists or from a column for each dimension."""
    for column in columns:
        _refuse_nulls(column)
    if not is_list:
        return np.stack(list(map(np.asarray, columns)), axis=1)
    column = getattr(columns[0], "storage", columns[0])  # a tensor column is a list underneath
    if isinstance(column, list) or not (_is_list(column.type) and _kind(column.type) == "list"):
        rows = _each(as_vector, column if isinstance(column, list) else column.to_pylist())
        lengths, values = np.array(list(map(len, rows))), np.concatenate(rows)
    else:
        lengths = column.value_lengths().to_numpy()
        values = column.flatten().to_numpy(zero_copy_only=False)
    dim = dim or int(lengths[0])
    if len(odd := np.flatnonzero((lengths != dim) | (lengths == 0))):
        raise _RowError(odd[0], f"the vector has {lengths[odd[0]]} values, not {dim or 'one or more'}")
    return values.reshape(-1, dim)


def _matrices(column: Any) -> list[np.ndarray]:
    """From a column of lists of vectors, without nulls."""
    if isinstance(column, list) or not (_is_list(column.type) and _is_list(column.type.value_type)):
        return _each(as_matrix, column if isinstance(column, list) else column.to_pylist())
    lengths = column.value_lengths().to_numpy()
    if not lengths.all():
        raise _RowError(int(lengths.argmin()), "the matrix has no vectors")
    ends = lengths.cumsum()
    try:
        return np.split(_vectors([column.flatten()], True, None), ends[:-1])
    except _RowError as error:
        raise _RowError(int(ends.searchsorted(error.row, "right")), error) from None


def vectors_or_gaps(column: Any, are_matrices: bool) -> list[np.ndarray | None]:
    found: list[np.ndarray | None] = [None] * len(column)
    if rows := np.flatnonzero(_is_valid(column)).tolist():
        present = [column[row] for row in rows] if isinstance(column, list) else column.drop_null()
        try:
            vectors = _matrices(present) if are_matrices else _vectors([present], True, None)
        except _RowError as error:
            raise _RowError(rows[error.row], error) from None
        for row, vector in zip(rows, vectors, strict=True):
            found[row] = vector
    return found


def naming_the_index(name: str) -> dict[str, str]:
    """A schema's metadata, which says as pandas does that this column was the index."""
    return {"pandas": json.dumps({"index_columns": [name]})}


def _pandas_index(schema: Any) -> tuple[str, range | None]:
    """Its column's name, and its values if they are a range, which pandas saves in place of a column."""
    index, *more = (schema.pandas_metadata or {}).get("index_columns") or [PANDAS_INDEX]
    if more:
        return PANDAS_INDEX, None
    if isinstance(index, str):
        return index, None
    is_default = index["name"] is None and (index["start"], index["step"]) == (0, 1)
    name = PANDAS_INDEX if index["name"] in (None, *schema.names) else str(index["name"])
    return name, None if is_default else range(index["start"], index["stop"], index["step"])


class Reader:
    """Turns the record batches of one table into batches, in order. `total` is its rows, if that is known.

    `constants` are fields that all its rows have and that are in no column. `first_row` is only needed where
    the layout allows a table without vectors.
    """

    def __init__(
        self,
        source: Source,
        layout: Layout,
        schema: Any,
        total: int | None,
        constants: Mapping[str, Any],
        first_row: Mapping[str, Any],
    ) -> None:
        self._source, self._layout, self._total = source, layout, total
        self._takes_matrices: dict[str | None, bool] = {}
        self._done = 0
        self._dim: int | None = None
        self._export = json.loads((schema.metadata or {}).get(description.KEY.encode(), "{}"))
        self._options = description.from_json(from_json(self._export.get("collection", "{}")))
        types, string = dict(zip(schema.names, schema.types, strict=True)), pyarrow().string()
        self._has_ids_as_text = self._export.get("mixed_ids") and types.get("id") == string
        self._has_fields_as_text = bool(self._export) and types.get("metadata") == string
        self._constants = {name: value for name, value in constants.items() if name not in schema.names}
        index, index_values = _pandas_index(schema)
        self._ranges = {index: index_values} if index_values and len(index_values) == total else {}

        added = [*self._constants, *self._ranges]
        names = [*schema.names, *added]
        kinds: list[Kind] = [_kind(getattr(type, "storage_type", type)) for type in schema.types]
        kinds.extend("other" for _ in added)
        own_spaces = None
        if "spaces" in self._options:
            own_spaces = {name: description.space_column(name) for name in self._options["spaces"]}
            # The description may have outlived a choice of columns.
            own_spaces = {name: column for name, column in own_spaces.items() if column in names}
        elif not (layout.vector_columns or layout.spaces or layout.space):  # data frames keep no description
            named = {name: description.space_column(name) for name in layout.existing_spaces}
            own_spaces = {name: column for name, column in named.items() if column in names} or None
        columns = Columns(names, kinds, list(map(first_row.get, names)), index)
        roles = columns.roles(source, layout, own_spaces)
        self._id = None if roles.id is None else names[roles.id]
        self._vector = [names[place] for place in roles.vector]
        self._is_list = roles.is_list
        self._spaces = {space: names[place] for space, place in roles.spaces.items()}
        self._fields = [names[place] for place in roles.fields]
        is_numeric_index = PANDAS_INDEX in self._ranges or (PANDAS_INDEX, "number") in zip(
            names, kinds, strict=True
        )
        if is_numeric_index and PANDAS_INDEX in self._fields:
            self._fields.remove(PANDAS_INDEX)  # row numbers beside the ids
        used = {self._id, *self._vector, *self._spaces.values(), *self._fields}
        self.columns = [name for name in schema.names if name in used]  # those that it needs

    def _values(self, part: Any, name: str) -> list[Any]:
        if name in self._constants:
            return [self._constants[name]] * len(part)
        if name in self._ranges:
            return list(self._ranges[name][self._done : self._done + len(part)])
        return column_values(part.column(name))

    def _ids(self, part: Any, name: str) -> list[Any]:
        # Older Hive and Impala write text as bytes.
        ids = [id.decode() if type(id) is bytes else id for id in self._values(part, name)]
        return list(map(parse_id, ids)) if self._has_ids_as_text and name == "id" else ids

    def _metadata(self, part: Any) -> list[dict[str, Any]]:
        rows = []
        for row, values in enumerate(zip(*(self._values(part, name) for name in self._fields), strict=True)):
            named = zip(self._fields, values, strict=True)
            fields = {name: value for name, value in named if value is not None}
            try:
                if self._has_fields_as_text and "metadata" in fields:
                    fields["metadata"] = from_json(fields["metadata"])
                rows.append(with_nested(fields))
            except ValueError as error:
                raise _RowError(row, error) from None
        return rows

    def _has_matrices(self, space: str | None, column: Any) -> bool:
        """The column's first value settles it, for all batches."""
        if space not in self._takes_matrices and (is_valid := _is_valid(column)).any():
            first = column[int(is_valid.argmax())]
            first = first if isinstance(column, list) else first.as_py()
            self._takes_matrices[space] = self._layout.takes_matrices(
                space, self._options.get("spaces", {}), first
            )
        return self._takes_matrices.get(space, False)

    def _plain_vectors(self, columns: list[Any]) -> np.ndarray:
        if self._is_list and self._has_matrices(None, columns[0]):
            _refuse_nulls(columns[0])
            return stacked(_matrices(columns[0]))
        vectors = _vectors(columns, self._is_list, self._dim)
        self._dim = vectors.shape[1]
        return vectors

    def batch(self, part: Any) -> Batch:
        numbers = range(self._done, self._done + len(part))
        batch = Batch(self._source.name, "row", numbers, numbers.stop / self._total if self._total else 0.0)
        batch = dataclasses.replace(batch, metric=self._export.get("metric"), options=self._options)
        try:
            if self._id is not None:
                batch.ids = self._ids(part, self._id)
            if self._vector:
                batch.vectors = self._plain_vectors(list(map(part.column, self._vector)))
            if self._spaces:
                columns = {space: part.column(name) for space, name in self._spaces.items()}
                batch.vectors = {
                    space: vectors_or_gaps(column, self._has_matrices(space, column))
                    for space, column in columns.items()
                }
            if self._fields:
                batch.metadata = self._metadata(part)
        except _RowError as error:
            raise self._source.error(self._done + error.row, error, "row") from None
        self._done = numbers.stop
        return batch
