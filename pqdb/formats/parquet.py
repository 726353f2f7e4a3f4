"""Parquet, in a file or in a folder of parts."""

import dataclasses
import itertools
import os
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from pqdb.errors import InvalidInput
from pqdb.formats import arrow, cells
from pqdb.formats.arrow_writer import FileWriter
from pqdb.formats.batches import BATCH_BYTES, Batch, Layout, Selection, rows_per_batch
from pqdb.formats.columns import spelling_among
from pqdb.formats.streams import Source, optional

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_READ_BUFFER_BYTES = 1 << 18
_ROWS_FOR_SIZE = 16
_LINES_AT_ONCE = 1 << 17
_COLUMN_TYPES = {int: "int64", float: "float64", str: "string", type(None): "null"}


def read(source: Source, layout: Layout) -> Iterator[Batch]:
    optional("pyarrow", "parquet")
    if not source.is_folder:
        yield from _read_file(source, layout, {})
        return
    paths = optional("pyarrow.dataset", "parquet").dataset(source.path, format="parquet").files
    partitions = _typed([_partition(source.path, path) for path in paths], layout)
    for done, (path, partition) in enumerate(zip(paths, partitions, strict=True)):
        with source.part(path) as part:
            for batch in _read_file(part, layout, partition):
                yield dataclasses.replace(batch, share_read=(done + batch.share_read) / len(paths))


def _partition(folder: str, path: str) -> dict[str, str]:
    """The fields that Hive keeps in the names of a part's folders, such as year=2024, as text."""
    fields = {}
    for name in Path(os.path.relpath(path, folder)).parent.parts:
        field, equals, text = map(urllib.parse.unquote, name.partition("="))
        if equals:
            fields[field] = "" if text == _HIVE_NULL else text
    return fields


def _typed(partitions: Sequence[dict[str, str]], layout: Layout) -> list[dict[str, Any]]:
    """Folder names keep no types, so each field gets the one that its texts would get in CSV."""
    columns = {}
    for name in dict.fromkeys(itertools.chain.from_iterable(partitions)):
        is_text = spelling_among([*layout.types, *layout.text_fields], name) is not None
        column = cells.Column(name, "text" if is_text else None)  # a stated type is applied to the rows
        for partition in partitions:
            column.see(0, partition.get(name, ""))
        try:
            column.settle(None, None)
        except cells.Ambiguous:  # a program wrote them, so values of mixed kinds were text
            column = cells.Column(name, "text")
        columns[name] = column
    return [{name: columns[name].value(text) for name, text in each.items()} for each in partitions]


def _rows_at_once(file: Any, columns: list[str]) -> int:
    """By the widest row group, or the first rows, since repeated values take little room in the file."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    row_bytes = [group.total_byte_size // max(group.num_rows, 1) for group in groups]
    for first in itertools.islice(file.iter_batches(_ROWS_FOR_SIZE, columns=columns), 1):
        row_bytes.append(first.nbytes // len(first))
    return rows_per_batch(arrow.BYTES_PER_CELL * len(columns) + max(row_bytes, default=0))


def _read_file(source: Source, layout: Layout, partition: dict[str, Any]) -> Iterator[Batch]:
    file = optional("pyarrow.parquet", "parquet").ParquetFile(
        source.stream(random_access=True),
        buffer_size=_READ_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # in nanoseconds, years outside 1678 to 2261 wrap round
    )
    first_row = {}
    if layout.may_lack_vectors and (first := next(file.iter_batches(1), None)) is not None:
        first_row = arrow.first_row(first, first.schema.names)
    reader = arrow.Reader(source, layout, file.schema_arrow, file.metadata.num_rows, partition, first_row)
    size = _rows_at_once(file, reader.columns)
    yield from map(reader.batch, file.iter_batches(size, columns=reader.columns, use_threads=False))


def write(stream: IO[bytes], selection: Selection) -> None:
    pa, pq = optional("pyarrow", "parquet"), optional("pyarrow.parquet", "parquet")
    rows = FileWriter(selection, selection.packed_pages(with_vectors=False))
    with pq.ParquetWriter(stream, rows.schema, use_dictionary=list(rows.field_columns)) as file:
        group, size = [], 0
        for part in rows.record_batches(selection.packed_pages()):
            group.append(part)
            size += part.nbytes
            if size >= BATCH_BYTES:
                file.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            file.write_table(pa.Table.from_batches(group))


def write_lines(stream: IO[bytes], names: list[str], lines: Iterable[Sequence[Any]]) -> int:
    """A table of ints, floats and strs, whose columns take their types from the first line."""
    pa, pq = optional("pyarrow", "parquet"), optional("pyarrow.parquet", "parquet")
    rest, count = iter(lines), 0
    some = list(itertools.islice(rest, _LINES_AT_ONCE))
    kinds = list(map(type, some[0])) if some else [type(None)] * len(names)
    schema = pa.schema(zip(names, map(_COLUMN_TYPES.__getitem__, kinds), strict=True))
    with pq.ParquetWriter(stream, schema) as file:
        while some:
            columns = dict(zip(names, zip(*some, strict=True), strict=True))
            for (name, values), kind in zip(columns.items(), kinds, strict=True):
                if set(map(type, values)) != {kind}:
                    problem = f"{name!r} has both ints and strs, and a Parquet column has one type"
                    raise InvalidInput(problem, advice="write CSV or JSON Lines instead")
            file.write_table(pa.table(columns, schema))
            count, some = count + len(some), list(itertools.islice(rest, _LINES_AT_ONCE))
    return count
