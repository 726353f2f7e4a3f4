"""Between Arrow's record batches and rows.

On the way out, a field with one plain type becomes a column, and the rest go into one column of JSON.
"""

import dataclasses
import datetime
import decimal
import json
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pqdb.formats import description
from pqdb.formats.batches import Batch, Layout, Record, Selection, matrix
from pqdb.formats.columns import ID_NAMES, PANDAS_INDEX, VECTOR_NAMES, Columns, Kind, normalized
from pqdb.formats.jsonl import with_nested
from pqdb.formats.streams import Source, optional
from pqdb.formats.values import from_json, id_text, parse_id, simplest_number, to_json
from pqdb.formats.vectors import SPARK_VECTOR, as_vector

_MAX_FIELD_COLUMNS = 1000
_RESERVED_NAMES = (*ID_NAMES, *VECTOR_NAMES, "metadata")


class _RowError(ValueError):
    def __init__(self, row: int, cause: object) -> None:
        super().__init__(str(cause))
        self.row = row  # in the record batch


def _pyarrow() -> Any:
    return optional("pyarrow", "parquet")


def _is_list(type: Any) -> bool:
    types = _pyarrow().types
    return types.is_list(type) or types.is_large_list(type) or types.is_fixed_size_list(type)


def _kind(type: Any) -> Kind:
    types = _pyarrow().types
    if types.is_integer(type) or types.is_floating(type):
        return "number"
    if types.is_struct(type) and {field.name for field in type} == SPARK_VECTOR:
        return "list"
    return "list" if _is_list(type) and _kind(type.value_type) == "number" else "other"


def _in_microseconds(type: Any) -> Any:
    """The same type with its times, however deep, no finer than Python's."""
    pa = _pyarrow()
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


def column_values(column: Any) -> list[Any]:
    """An Arrow array as ids or metadata values, with None for a null."""
    if _kind(column.type) == "number" and not column.null_count:
        return column.to_numpy().tolist()
    if "[ns" in str(column.type):
        column = column.cast(_in_microseconds(column.type), safe=False)
    values = column.to_pylist(maps_as_pydicts="strict")
    return values if _pyarrow().types.is_string(column.type) else list(map(_plain, values))


def _vectors(columns: list[Any], is_list: bool, dim: int | None) -> np.ndarray:
    """A matrix, from one column of lists or from a column for each dimension."""
    for column in columns:
        if column.null_count:
            raise _RowError(column.is_null().to_pylist().index(True), "the vector, or a part of it, is null")
    if not is_list:
        return np.stack([column.to_numpy(zero_copy_only=False) for column in columns], axis=1)
    column = getattr(columns[0], "storage", columns[0])  # a tensor column is a list underneath
    if _is_list(column.type) and _kind(column.type) == "list":
        lengths = column.value_lengths().to_numpy()
        values = column.flatten().to_numpy(zero_copy_only=False)
    else:
        rows = []
        for row, value in enumerate(column.to_pylist()):
            try:
                rows.append(as_vector(value))
            except ValueError as error:
                raise _RowError(row, error) from None
        lengths, values = np.array(list(map(len, rows))), np.concatenate(rows)
    dim = dim or int(lengths[0])
    if len(odd := np.flatnonzero((lengths != dim) | (lengths == 0))):
        raise _RowError(odd[0], f"the vector has {lengths[odd[0]]} values, not {dim or 'one or more'}")
    return values.reshape(-1, dim)


def _vectors_or_gaps(column: Any) -> list[np.ndarray | None]:
    found: list[np.ndarray | None] = [None] * len(column)
    if len(rows := np.flatnonzero(column.is_valid())):
        try:
            vectors = _vectors([column.drop_null()], True, None)
        except _RowError as error:
            raise _RowError(rows[error.row], error) from None
        for row, vector in zip(rows.tolist(), vectors, strict=True):
            found[row] = vector
    return found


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
    """Turns the record batches of one table of `total` rows into batches, in order.

    `constants` are fields that all its rows have and that are in no column. `first_row` is only needed where
    the layout allows a table without vectors.
    """

    def __init__(
        self,
        source: Source,
        layout: Layout,
        schema: Any,
        total: int,
        constants: Mapping[str, Any],
        first_row: Mapping[str, Any],
    ) -> None:
        self._source, self._total = source, total
        self._done = 0
        self._dim: int | None = None
        self._export = json.loads((schema.metadata or {}).get(description.KEY.encode(), "{}"))
        self._options = description.from_json(from_json(self._export.get("collection", "{}")))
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
        columns = Columns(names, kinds, list(map(first_row.get, names)), index)
        roles = columns.roles(source, layout, own_spaces)
        self._id = None if roles.id is None else names[roles.id]
        self._vector = [names[place] for place in roles.vector]
        self._is_list = roles.is_list
        self._spaces = {space: names[place] for space, place in roles.spaces.items()}
        self._fields = [names[place] for place in roles.fields]
        if PANDAS_INDEX in self._ranges and PANDAS_INDEX in self._fields:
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
        return list(map(parse_id, ids)) if self._export.get("mixed_ids") and name == "id" else ids

    def _metadata(self, part: Any) -> list[dict[str, Any]]:
        rows = []
        for row, values in enumerate(zip(*(self._values(part, name) for name in self._fields), strict=True)):
            named = zip(self._fields, values, strict=True)
            fields = {name: value for name, value in named if value is not None}
            try:
                if self._export and "metadata" in fields:
                    fields["metadata"] = from_json(fields["metadata"])
                rows.append(with_nested(fields))
            except ValueError as error:
                raise _RowError(row, error) from None
        return rows

    def batch(self, part: Any) -> Batch:
        numbers = range(self._done, self._done + len(part))
        batch = Batch(self._source.name, "row", numbers, numbers.stop / self._total)
        batch = dataclasses.replace(batch, metric=self._export.get("metric"), options=self._options)
        try:
            if self._id is not None:
                batch.ids = self._ids(part, self._id)
            if self._vector:
                batch.vectors = _vectors(list(map(part.column, self._vector)), self._is_list, self._dim)
                self._dim = batch.vectors.shape[1]
            if self._spaces:
                spaces = self._spaces.items()
                batch.vectors = {space: _vectors_or_gaps(part.column(name)) for space, name in spaces}
            if self._fields:
                batch.metadata = self._metadata(part)
        except _RowError as error:
            raise self._source.error(self._done + error.row, error, "row") from None
        self._done = numbers.stop
        return batch


def _type_name(value: Any) -> str:
    """A key of `_arrow_types` if Arrow gives the value back exactly."""
    if isinstance(value, list) and all(type(item) is str for item in value):
        return "list of str"
    if (type(value) is int and value >= 2**63) or getattr(value, "tzinfo", None):
        return "other"
    return type(value).__name__


def _arrow_types() -> dict[str, Any]:
    pa = _pyarrow()
    return {
        "bool": pa.bool_(),
        "int": pa.int64(),
        "float": pa.float64(),
        "date": pa.date32(),
        "datetime": pa.timestamp("us"),
        "str": pa.string(),
        "bytes": pa.binary(),
        "list of str": pa.list_(pa.string()),
    }


def _may_be_a_column(field: str) -> bool:
    return (
        bool(field) and field.isprintable() and "." not in field and normalized(field) not in _RESERVED_NAMES
    )


class Writer:
    """Gives a selection as record batches. It reads the rows once to make the `schema`."""

    def __init__(self, selection: Selection) -> None:
        pa, arrow_types = _pyarrow(), _arrow_types()
        self._selection = selection
        id_types: set[type] = set()
        field_types: dict[str, str] = {}
        has_more_fields = False
        for id, _, metadata in selection.records("listing fields"):
            id_types.add(type(id))
            for name, value in metadata.items():
                if name not in field_types and len(field_types) == _MAX_FIELD_COLUMNS:
                    has_more_fields = True
                elif field_types.setdefault(name, _type_name(value)) != _type_name(value):
                    field_types[name] = "other"
        self._has_mixed_ids = len(id_types) > 1
        self._spaces = {description.space_column(name): name for name in selection.spaces}
        self.field_columns = {
            name: arrow_types[type]
            for name, type in field_types.items()
            if type in arrow_types and _may_be_a_column(name)
        }

        columns = {"id": pa.string() if str in id_types else pa.int64(), **self.field_columns}
        if has_more_fields or len(self.field_columns) < len(field_types) or not self.field_columns:
            columns["metadata"] = pa.string()
        if selection.with_vectors:
            columns["vector"] = pa.list_(pa.float32(), selection.dim)
        for name in self._spaces:
            columns[name] = pa.list_(pa.float32())  # Parquet has no null lists of a fixed size
        about: dict[str, Any] = {"metric": selection.metric, "mixed_ids": self._has_mixed_ids}
        if selection.options:
            about["collection"] = to_json(description.as_json(selection.options))
        self.schema = pa.schema(columns, {description.KEY: json.dumps(about)})

    def _other_fields(self, metadata: dict[str, Any]) -> str | None:
        rest = {name: value for name, value in metadata.items() if name not in self.field_columns}
        return to_json(rest) if rest else None

    def _column(self, name: str, page: list[Record]) -> Any:
        if name == "id":
            return [id_text(id) if self._has_mixed_ids else id for id, _, _ in page]
        if name == "vector":
            return _pyarrow().FixedSizeListArray.from_arrays(matrix(page).ravel(), self._selection.dim)
        if name in self._spaces:
            return [vectors.get(self._spaces[name]) for _, vectors, _ in page]
        if name == "metadata":
            return [self._other_fields(metadata) for _, _, metadata in page]
        return [metadata.get(name) for _, _, metadata in page]

    def record_batches(self) -> Iterator[Any]:
        for page in self._selection.pages():
            columns = [self._column(name, page) for name in self.schema.names]
            yield _pyarrow().record_batch(columns, schema=self.schema)
