"""Parquet. A field with one plain type is exported as a column, and the rest go into one column of JSON."""

import datetime
import decimal
import json
import uuid
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from pqdb.formats.batches import BATCH_BYTES, Batch, Layout, Record, Selection, matrix, rows_a_batch
from pqdb.formats.columns import ID_NAMES, VECTOR_NAMES, Columns, Kind, Roles, folded
from pqdb.formats.jsonl import with_nested
from pqdb.formats.streams import Source, optional
from pqdb.formats.values import from_json, id_text, parse_id, to_json
from pqdb.formats.vectors import as_vector

_MOST_COLUMNS = 1000
_RESERVED = (*ID_NAMES, *VECTOR_NAMES, "metadata")


class _RowError(ValueError):
    """Its arguments are a row of the batch and the cause."""


def _is_list(pa: Any, type: Any) -> bool:
    return pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type)


def _kind(pa: Any, type: Any) -> Kind:
    if pa.types.is_integer(type) or pa.types.is_floating(type):
        return "number"
    return "list" if _is_list(pa, type) and _kind(pa, type.value_type) == "number" else "other"


def _storable(value: Any) -> Any:
    """Arrow has types that metadata lacks."""
    if isinstance(value, dict):
        return {name: _storable(item) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    if isinstance(value, decimal.Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return str(value) if isinstance(value, datetime.time | uuid.UUID) else value


def _values(pa: Any, column: Any) -> list[Any]:
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    if _kind(pa, column.type) == "number" and not column.null_count:
        return column.to_numpy().tolist()
    values = column.to_pylist()
    if pa.types.is_map(column.type):
        values = [pairs and dict(pairs) for pairs in values]
    return values if pa.types.is_string(column.type) else list(map(_storable, values))


def _vectors(pa: Any, columns: list[Any], is_list: bool, dim: int | None) -> np.ndarray:
    for column in columns:
        if column.null_count:
            raise _RowError(column.is_null().to_pylist().index(True), "the vector, or a part of it, is null")
    if not is_list:
        return np.stack([column.to_numpy(zero_copy_only=False) for column in columns], axis=1)
    column = getattr(columns[0], "storage", columns[0])  # a tensor column is a list underneath
    if _kind(pa, column.type) == "list":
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


def _metadata(pa: Any, part: Any, names: list[str], is_ours: bool) -> list[Any]:
    rows = []
    for row, values in enumerate(zip(*(_values(pa, part.column(name)) for name in names), strict=True)):
        fields = {name: value for name, value in zip(names, values, strict=True) if value is not None}
        try:
            if is_ours and "metadata" in fields:
                fields["metadata"] = from_json(fields["metadata"])
            rows.append(with_nested(fields))
        except ValueError as error:
            raise _RowError(row, error) from None
    return rows


def _rows_at_once(file: Any, roles: Roles) -> int:
    """By the fattest row group. Values that repeat take more room in memory than in the file."""
    row_bytes = 16 * len(roles.fields)
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        values = sum(group.column(place).num_values for place in range(group.num_columns))
        row_bytes = max(row_bytes, max(group.total_byte_size, 4 * values) // max(group.num_rows, 1))
    return rows_a_batch(row_bytes)


def read(source: Source, layout: Layout) -> Iterator[Batch]:
    pa, pq = optional("pyarrow", "parquet"), optional("pyarrow.parquet", "parquet")
    file = pq.ParquetFile(source.stream(random_access=True), buffer_size=1 << 18, pre_buffer=False)
    schema, total, start, dim = file.schema_arrow, file.metadata.num_rows, 0, None
    ours = json.loads((schema.metadata or {}).get(b"pqdb", "{}"))
    kinds = [_kind(pa, getattr(type, "storage_type", type)) for type in schema.types]
    roles = Columns(schema.names, kinds).roles(source, layout)
    ids, parts, fields = (
        [schema.names[place] for place in places if place is not None]
        for places in ([roles.id], roles.vector, roles.fields)
    )
    for part in file.iter_batches(
        _rows_at_once(file, roles), columns=ids + parts + fields, use_threads=False
    ):
        numbers = range(start, start + len(part))
        batch = Batch(source.name, "row", numbers, numbers.stop / total, metric=ours.get("metric"))
        try:
            if ids:
                batch.ids = _values(pa, part.column(ids[0]))
                if ours.get("mixed_ids") and ids == ["id"]:
                    batch.ids = list(map(parse_id, batch.ids))
            if parts:
                batch.vectors = _vectors(pa, list(map(part.column, parts)), roles.is_list, dim)
                dim = batch.dim
            if fields:
                batch.metadata = _metadata(pa, part, fields, bool(ours))
        except _RowError as error:
            raise source.error(start + error.args[0], error.args[1], "row") from None
        yield batch
        start = numbers.stop


def _type_name(value: Any) -> str:
    """A key of `_arrow_types` if Arrow gives the value back exactly."""
    if isinstance(value, list) and all(type(item) is str for item in value):
        return "texts"
    if (type(value) is int and value >= 2**63) or getattr(value, "tzinfo", None):
        return "other"
    return type(value).__name__


def _arrow_types(pa: Any) -> dict[str, Any]:
    numbers = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64()}
    times = {"date": pa.date32(), "datetime": pa.timestamp("us")}
    return numbers | times | {"str": pa.string(), "bytes": pa.binary(), "texts": pa.list_(pa.string())}


def _survey(selection: Selection) -> tuple[set[type], dict[str, str], bool]:
    """The types of the ids, the type of each of the first fields, and whether there are more fields."""
    id_types, types, has_more = set(), dict[str, str](), False
    for id, _, metadata in selection.records("listing fields"):
        id_types.add(type(id))
        for name, value in metadata.items():
            if name not in types and len(types) == _MOST_COLUMNS:
                has_more = True
            elif types.setdefault(name, _type_name(value)) != _type_name(value):
                types[name] = "other"
    return id_types, types, has_more


def write(stream: IO[bytes], selection: Selection) -> None:
    pa, pq = optional("pyarrow", "parquet"), optional("pyarrow.parquet", "parquet")
    (id_types, types, has_more), arrow, dim = _survey(selection), _arrow_types(pa), selection.dim
    plain = {
        name: arrow[type]
        for name, type in types.items()
        if type in arrow and folded(name) not in _RESERVED and name.isprintable() and name and "." not in name
    }
    columns = {"id": pa.string() if str in id_types else pa.int64()} | plain
    columns |= {"metadata": pa.string()} if has_more or len(plain) < len(types) or not plain else {}
    columns |= {"vector": pa.list_(pa.float32(), dim)} if selection.with_vectors else {}
    ours = {"metric": selection.metric, "mixed_ids": len(id_types) > 1}
    schema = pa.schema(columns, {"pqdb": json.dumps(ours)})

    def column(name: str, page: list[Record]) -> Any:
        if name == "id":
            return [id_text(id) if ours["mixed_ids"] else id for id, _, _ in page]
        if name == "vector":
            return pa.FixedSizeListArray.from_arrays(matrix(page).ravel(), dim)
        if name == "metadata":
            rests = (
                {key: value for key, value in fields.items() if key not in plain} for _, _, fields in page
            )
            return [to_json(rest) if rest else None for rest in rests]
        return [fields.get(name) for _, _, fields in page]

    with pq.ParquetWriter(stream, schema, use_dictionary=list(plain)) as writer:
        group, size = [], 0
        for page in selection.pages():
            group.append(pa.record_batch([column(name, page) for name in columns], schema=schema))
            size += group[-1].nbytes
            if size >= BATCH_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
