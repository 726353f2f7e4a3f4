"""Parquet, in a file or a folder of parts. A field with one plain type is exported as a column, and the
rest go into one column of JSON."""

import dataclasses
import datetime
import decimal
import itertools
import json
import uuid
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from pqdb.formats import description
from pqdb.formats.batches import BATCH_BYTES, Batch, Layout, Record, Selection, matrix, rows_a_batch
from pqdb.formats.columns import ID_NAMES, INDEX, VECTOR_NAMES, Columns, Kind, folded
from pqdb.formats.jsonl import with_nested
from pqdb.formats.streams import Source, optional
from pqdb.formats.values import from_json, id_text, parse_id, to_json
from pqdb.formats.vectors import SPARK_VECTOR, as_vector

_MOST_COLUMNS = 1000
_RESERVED = (*ID_NAMES, *VECTOR_NAMES, "metadata")


class _RowError(ValueError):
    """Its arguments are a row of the batch and the cause."""


def _is_list(pa: Any, type: Any) -> bool:
    return pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type)


def _kind(pa: Any, type: Any) -> Kind:
    if pa.types.is_integer(type) or pa.types.is_floating(type):
        return "number"
    if pa.types.is_struct(type) and {field.name for field in type} == SPARK_VECTOR:
        return "list"
    return "list" if _is_list(pa, type) and _kind(pa, type.value_type) == "number" else "other"


def _in_microseconds(pa: Any, type: Any) -> Any:
    """The same type with its times, however deep, no finer than Python's."""
    if pa.types.is_map(type):
        return pa.map_(_in_microseconds(pa, type.key_type), _in_microseconds(pa, type.item_type))
    if pa.types.is_struct(type):
        return pa.struct([field.with_type(_in_microseconds(pa, field.type)) for field in type])
    if _is_list(pa, type):
        return pa.large_list(_in_microseconds(pa, type.value_type))
    if getattr(type, "unit", None) != "ns":
        return type
    if pa.types.is_timestamp(type):
        return pa.timestamp("us", type.tz)
    return pa.time64("us") if pa.types.is_time(type) else pa.duration("us")


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        named = (
            (name.decode() if isinstance(name, bytes) else str(name), item) for name, item in value.items()
        )
        return {name: _plain(item) for name, item in named if item is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, decimal.Decimal):  # it stays one if no int or float has its digits
        number = int(value) if value == int(value) and -(2**63) <= value < 2**64 else float(value)
        return number if decimal.Decimal(repr(number)) == value else value
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return str(value) if isinstance(value, datetime.time | uuid.UUID) else value


def column_values(column: Any) -> list[Any]:
    """An Arrow array as ids or metadata values, with None for a null."""
    pa = optional("pyarrow", "parquet")
    if _kind(pa, column.type) == "number" and not column.null_count:
        return column.to_numpy().tolist()
    if "[ns" in str(column.type):
        column = column.cast(_in_microseconds(pa, column.type), safe=False)
    values = column.to_pylist(maps_as_pydicts="strict")
    return values if pa.types.is_string(column.type) else list(map(_plain, values))


def _vectors(pa: Any, columns: list[Any], is_list: bool, dim: int | None) -> np.ndarray:
    for column in columns:
        if column.null_count:
            raise _RowError(column.is_null().to_pylist().index(True), "the vector, or a part of it, is null")
    if not is_list:
        return np.stack([column.to_numpy(zero_copy_only=False) for column in columns], axis=1)
    column = getattr(columns[0], "storage", columns[0])  # a tensor column is a list underneath
    if _is_list(pa, column.type) and _kind(pa, column.type) == "list":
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


def _vectors_or_gaps(pa: Any, column: Any) -> list[np.ndarray | None]:
    rows, found = np.flatnonzero(column.is_valid()), [None] * len(column)
    try:
        vectors = _vectors(pa, [column.drop_null()], True, None) if len(rows) else ()
    except _RowError as error:
        raise _RowError(rows[error.args[0]], error.args[1]) from None
    for row, vector in zip(rows.tolist(), vectors, strict=True):
        found[row] = vector
    return list(found)


def _metadata(pa: Any, part: Any, names: list[str], is_ours: bool) -> list[Any]:
    rows = []
    for row, values in enumerate(zip(*(column_values(part.column(name)) for name in names), strict=True)):
        fields = {name: value for name, value in zip(names, values, strict=True) if value is not None}
        try:
            if is_ours and "metadata" in fields:
                fields["metadata"] = from_json(fields["metadata"])
            rows.append(with_nested(fields))
        except ValueError as error:
            raise _RowError(row, error) from None
    return rows


def _rows_at_once(file: Any, columns: list[str]) -> int:
    """By the fattest row group, or the first rows, since repeated values take little room in the file."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    sizes = [group.total_byte_size // max(group.num_rows, 1) for group in groups]
    sizes += [
        part.nbytes // len(part) for part in itertools.islice(file.iter_batches(16, columns=columns), 1)
    ]
    return rows_a_batch(16 * len(columns) + max(sizes, default=0))


def read(source: Source, layout: Layout) -> Iterator[Batch]:
    pa = optional("pyarrow", "parquet")
    if not source.is_folder:
        yield from _read_part(pa, source, layout, {})
        return
    datasets = optional("pyarrow.dataset", "parquet")
    parts = list(datasets.dataset(source.path, format="parquet", partitioning="hive").get_fragments())
    for done, part in enumerate(parts):
        with source.part(part.path) as own:
            for batch in _read_part(pa, own, layout, datasets.get_partition_keys(part.partition_expression)):
                yield dataclasses.replace(batch, share_read=(done + batch.share_read) / len(parts))


def _pandas_index(schema: Any) -> tuple[str, range | None]:
    """Its column's name, and its values if they are a range, which pandas saves in place of a column."""
    index, *more = (schema.pandas_metadata or {}).get("index_columns") or [INDEX]
    if more or isinstance(index, str):
        return INDEX if more else index, None
    is_given = index["name"] is not None or (index["start"], index["step"]) != (0, 1)
    name = INDEX if index["name"] in (None, *schema.names) else str(index["name"])
    return name, range(index["start"], index["stop"], index["step"]) if is_given else None


def _read_part(pa: Any, source: Source, layout: Layout, shared: dict[str, Any]) -> Iterator[Batch]:
    """`shared` are the values that Hive keeps in the names of a part's folders."""
    file = optional("pyarrow.parquet", "parquet").ParquetFile(
        source.stream(random_access=True),
        buffer_size=1 << 18,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # in nanoseconds, years outside 1678 to 2261 wrap round
    )
    schema, total, start, dim = file.schema_arrow, file.metadata.num_rows, 0, None
    ours, (index, serials) = json.loads((schema.metadata or {}).get(b"pqdb", "{}")), _pandas_index(schema)
    shared = {name: value for name, value in shared.items() if name not in schema.names}
    added = [*shared, *([index] if serials and len(serials) == total else [])]
    kinds = [_kind(pa, getattr(type, "storage_type", type)) for type in schema.types]
    names, described = [*schema.names, *added], description.from_json(from_json(ours.get("collection", "{}")))
    named = (
        {name: description.column(name) for name in described["spaces"]} if "spaces" in described else None
    )
    roles = Columns(names, [*kinds, *["other"] * len(added)], index).roles(source, layout, named)  # type: ignore[list-item]
    ids, parts, fields = (
        [names[place] for place in places if place is not None]
        for places in ([roles.id], roles.vector, roles.fields)
    )
    fields = [name for name in fields if not (name == INDEX and name in added)]
    spaces = {space: names[place] for space, place in roles.spaces.items()}
    stored = [name for name in [*ids, *parts, *spaces.values(), *fields] if name not in added]
    for part in file.iter_batches(_rows_at_once(file, stored), columns=stored, use_threads=False):
        numbers = range(start, start + len(part))
        for name in added:
            values = [shared[name]] * len(part) if name in shared else (serials or ())[start : numbers.stop]
            part = part.append_column(name, pa.array(values))
        batch = Batch(
            source.name, "row", numbers, numbers.stop / total, metric=ours.get("metric"), described=described
        )
        try:
            if ids:  # older Hive and Impala write text as bytes
                batch.ids = [
                    id.decode() if type(id) is bytes else id for id in column_values(part.column(ids[0]))
                ]
                if ours.get("mixed_ids") and ids == ["id"]:
                    batch.ids = list(map(parse_id, batch.ids))
            if parts:
                batch.vectors = _vectors(pa, list(map(part.column, parts)), roles.is_list, dim)
                dim = batch.vectors.shape[1]
            if spaces:
                batch.vectors = {
                    space: _vectors_or_gaps(pa, part.column(name)) for space, name in spaces.items()
                }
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
    spaces = {description.column(name): name for name in selection.spaces}
    columns |= dict.fromkeys(spaces, pa.list_(pa.float32()))  # Parquet has no null lists of a fixed size
    ours: dict[str, Any] = {"metric": selection.metric, "mixed_ids": len(id_types) > 1}
    ours |= {"collection": to_json(description.as_json(selection.described))} if selection.described else {}
    schema = pa.schema(columns, {"pqdb": json.dumps(ours)})

    def column(name: str, page: list[Record]) -> Any:
        if name == "id":
            return [id_text(id) if ours["mixed_ids"] else id for id, _, _ in page]
        if name == "vector":
            return pa.FixedSizeListArray.from_arrays(matrix(page).ravel(), dim)
        if name in spaces:
            return [vectors.get(spaces[name]) for _, vectors, _ in page]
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
