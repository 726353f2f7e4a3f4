"""Reading and writing CSV and TSV."""

import codecs
import csv
import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from pqdb.errors import InvalidInput
from pqdb.formats import description, table
from pqdb.formats.batches import Batch, Layout, ParsedRow, Selection, in_batches
from pqdb.formats.columns import ID_NAMES, normalized
from pqdb.formats.dialect import BadQuotes, Dialect
from pqdb.formats.escaping import escaped, exported_cell
from pqdb.formats.streams import Source
from pqdb.formats.values import bare_id, vector_text

_MAX_COLUMNS = 16_384  # as in Excel


def read(source: Source, layout: Layout, delimiter: str) -> Iterator[Batch]:
    if delimiter == "\t" and layout.count_vectors and (labels := _only_column(source, layout)):
        names = [normalized(cell.strip('" ')) for cell in re.split("[,;|]", labels[0][1])]
        has_header = layout.header
        if has_header is None:  # the Embedding Projector writes none above a single column
            has_header = any(name in ID_NAMES for name in names) or len(labels) != layout.count_vectors()
        if not has_header and not (layout.id_column or layout.types or layout.first_id is not None):
            yield from in_batches(source, _labelled_rows(labels))
            return
        if not has_header or len(names) == 1:
            layout = dataclasses.replace(layout, delimiter="\t", header=has_header)
    try:
        dialect = Dialect(source, layout, delimiter)
        grid = table.Grid(dialect.rows, "line", dialect.delimiter, is_export=dialect.style == "export")
        yield from table.read(source, layout, grid)
    except BadQuotes as error:
        raise source.error(error.line, error) from None


def _only_column(source: Source, layout: Layout) -> list[tuple[int, str]]:
    """The lines that hold anything, or none if the file has more columns."""
    labels = []
    for number, line in source.lines(layout.encoding, layout.skip_lines):
        if "\t" in line or layout.delimiter not in (None, "\t"):
            return []
        if label := line.strip(" \r\n"):
            labels.append((number, label))
    return labels


def _labelled_rows(labels: list[tuple[int, str]]) -> Iterator[ParsedRow]:
    """Labels that repeat are classes, and cannot be ids."""
    are_ids = len({label for _, label in labels}) == len(labels)
    for number, label in labels:
        if are_ids:
            yield ParsedRow(number, len(label), bare_id(label), None, None)
        else:
            yield ParsedRow(number, len(label), None, None, {"label": bare_id(label)})


class _Verbatim(str):
    """Text that is written as it is."""


def write_lines(
    stream: IO[bytes], names: Sequence[str], lines: Iterable[Sequence[Any]], delimiter: str
) -> int:
    """A header and rows of values. Returns the number of rows."""
    # Text is always quoted, so that a spreadsheet set to another delimiter cannot start a cell inside it.
    writer = csv.writer(codecs.getwriter("utf-8")(stream), delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(escaped, names))
    count = 0
    for line in lines:
        writer.writerow(
            [each if type(each) in (int, float, _Verbatim) else exported_cell(each) for each in line]
        )
        count += 1
    return count


def _empty_fields(metadata: dict[str, Any]) -> dict[str, Any]:
    """Those whose cell looks like that of a field which the row lacks."""
    return {name: value for name, value in metadata.items() if value is None or value == ""}


def write(stream: IO[bytes], selection: Selection, delimiter: str) -> None:
    fields: dict[str, None] = {}
    has_empty_fields = False
    for _, _, metadata in selection.records("listing fields"):
        fields |= dict.fromkeys(metadata)
        has_empty_fields = has_empty_fields or bool(_empty_fields(metadata))
        if len(fields) > _MAX_COLUMNS:
            raise InvalidInput(f"the rows have over {_MAX_COLUMNS:,} fields; export to JSON Lines or Parquet")
    names = [description.FIELD_PREFIX + name if description.needs_prefix(name) else name for name in fields]
    if has_empty_fields:
        names.append(description.EMPTY_FIELDS)
    if selection.with_vectors:
        names.append("vector")
    names += [description.space_header(name, space) for name, space in selection.spaces.items()]

    def line(id: Any, vector: Any, metadata: dict[str, Any]) -> list[Any]:
        values = [id, *map(metadata.get, fields)]
        if has_empty_fields:
            values.append(_empty_fields(metadata) or None)
        vectors = [vector] if selection.with_vectors else [vector.get(name) for name in selection.spaces]
        return values + [None if each is None else _Verbatim(vector_text(each)) for each in vectors]

    stream.write(f"id{delimiter if names else ''}".encode())  # without quotes, which marks an export
    write_lines(stream, names, (line(*record) for record in selection.records()), delimiter)
