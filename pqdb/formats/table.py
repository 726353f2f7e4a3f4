"""CSV and TSV. A file is read twice: first for its columns' types, and then for its rows."""

import codecs
import csv
import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.formats import cells
from pqdb.formats.batches import Batch, Layout, Line, Selection, gathered
from pqdb.formats.columns import ID_NAMES, VECTOR_NAMES, Columns, Kind, folded
from pqdb.formats.dialect import BadQuotes, Dialect, Row, counts_up, is_comment
from pqdb.formats.streams import Source
from pqdb.formats.values import vector_text
from pqdb.formats.vectors import is_vector, parse_numbers, parse_vector

_MOST_COLUMNS = 16_384  # as in Excel
_TOTALS = ("total", "totals", "sum", "grand total", "subtotal")


def read(source: Source, layout: Layout, delimiter: str) -> Iterator[Batch]:
    try:
        try:
            table = _Table.of(source, layout, Dialect(source, layout, delimiter, quoted=True))
        except BadQuotes:
            if (layout.delimiter or delimiter) != "\t":
                raise
            # In TSV as databases write it, a quote is a character like any other.
            table = _Table.of(source, layout, Dialect(source, layout, delimiter, quoted=False))
        if table is not None:
            yield from gathered(source, table.lines())
    except BadQuotes as error:
        raise source.error(*error.args) from None


def _kind(column: Sequence[str]) -> Kind:
    filled = [cell for cell in column if cell]
    if 2 * sum(map(is_vector, filled)) > len(filled):
        return "list"
    return "number" if 2 * sum(bool(cells.decimal_marks(cell)) for cell in filled) > len(filled) else "other"


def _field_name(name: str) -> str:
    """Title and TITLE are title, but releaseYear stays."""
    return name.lower() if name.isupper() or name.istitle() or name == name.capitalize() else name


class _Table:
    @classmethod
    def of(cls, source: Source, layout: Layout, dialect: Dialect) -> "_Table | None":
        return cls(source, layout, dialect) if dialect.sample else None

    def __init__(self, source: Source, layout: Layout, dialect: Dialect) -> None:
        self._source, self._layout, self._dialect = source, layout, dialect
        top = dialect.header or dialect.sample[0]
        self._width = self._needed = len(top.cells)
        while not top.cells[self._needed - 1]:  # a delimiter at the end of the line
            self._needed -= 1
        self._top_line = top.line
        sample = list(self._checked(dialect.sample[:20]))
        kinds = [_kind([row.cells[place] for row in sample]) for place in range(self._width)]
        try:
            self._assign(kinds, sample)
        except ValueError as error:
            raise source.error(top.line, error) from None
        self._survey()

    def _assign(self, kinds: list[Kind], sample: list[Row]) -> None:
        layout, header = self._layout, self._dialect.header
        if header is None:
            names = [str(place + 1) for place in range(self._width)]
            layout = _without_header(layout, kinds[: self._needed], sample)
        else:
            names = [cell[1:] if cells.is_guarded(cell) else " ".join(cell.split()) for cell in header.cells]
        table = Columns(names, kinds)
        self._roles = roles = table.roles(self._source, layout)
        if 0 in roles.fields and not names[0] and counts_up([row.cells[0] for row in sample]):
            roles.fields.remove(0)  # the row numbers that pandas and R save
        self._vector_names = [names[place] for place in roles.vector]
        stated = {table.require(name): kind for name, kind in layout.types.items()}
        self._id_type = stated.get(-1 if roles.id is None else roles.id)
        shown = [
            (name if layout.keep_case else _field_name(name)) if name and header else f"column {place + 1}"
            for place, name in enumerate(names)
        ]
        used = Counter(
            shown[place] for place in [roles.id, *roles.vector, *roles.fields] if place is not None
        )
        if repeated := [name for name, count in used.items() if count > 1]:
            raise ValueError(f"two columns are called {repeated[0]!r}")
        self._fields = {place: cells.Column(shown[place], stated.get(place)) for place in roles.fields}

    def _checked(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows of data, each as wide as the table."""
        header = self._dialect.header
        for row in rows:
            count = len(row.cells)
            fits = count >= self._needed and not any(row.cells[self._width :])
            if is_comment(row) and (not fits or row.filled == 1 < self._needed):
                continue
            if header is not None and self._needed > 1 and row.cells == header.cells:  # files were joined
                continue
            if not fits:
                hint = (
                    f"; a cell that holds {self._dialect.delimiter!r} needs quotes"
                    if count > self._width
                    else ""
                )
                cause = f"expected {self._needed} cells as on line {self._top_line}, got {count}{hint}"
                raise self._source.error(row.line, cause)
            yield row if count >= self._width else Row(row.line, row.cells + [""] * (self._width - count))

    def _survey(self) -> None:
        roles, marks = self._roles, Counter[str]()
        numeric = [] if roles.is_list else roles.vector
        unclear, last = None, None
        for last in self._checked(self._dialect.rows()):
            for place, column in self._fields.items():
                column.see(last.line, last.cells[place])
            if marks.total() < 1000:
                for cell in (last.cells[place] for place in numeric if not last.cells[place].isdigit()):
                    possible = cells.decimal_marks(cell)
                    marks[possible] += len(possible) == 1
                    unclear = unclear or (len(possible) == 2 and "," in cell and (last.line, cell))
        decimal = self._layout.decimal or (max(".,", key=marks.__getitem__) if marks.total() else None)
        if decimal is None and len(used := set().union(*(each.marks for each in self._fields.values()))) == 1:
            decimal = used.pop() if self._dialect.delimiter != "," or "." in used else None
        if decimal is None and unclear:
            cause = f"{unclear[1]!r} may have a thousands mark; if that is a decimal comma, pass --decimal ,"
            raise self._source.error(unclear[0], cause)
        self._decimal = decimal or "."
        if last is not None and numeric and last.cells[0].lower().rstrip(":") in _TOTALS:
            self._refuse_totals(last)
        for column in self._fields.values():
            if doubt := column.settle(decimal, self._dialect.delimiter):
                raise self._source.error(*doubt)

    def _refuse_totals(self, last: Row) -> None:
        """A vocabulary may well end in the word "total", so the sums decide."""
        sums = sum(self._vector(row) for row in self._checked(self._dialect.rows()) if row.line < last.line)
        if np.allclose(self._vector(last), sums, rtol=1e-3):
            raise self._source.error(last.line, "this is a row of totals; remove it")

    def _vector(self, row: Row) -> np.ndarray:
        texts = [row.cells[place] for place in self._roles.vector]
        try:
            if self._roles.is_list:
                return parse_vector(texts[0])
            return parse_numbers(texts, self._decimal, self._vector_names)
        except ValueError as error:
            raise self._source.error(row.line, error) from None

    def lines(self) -> Iterator[Line]:
        roles = self._roles
        for number, row in self._checked(self._dialect.rows()):
            id, vector = None, self._vector(Row(number, row)) if roles.vector else None
            try:
                if roles.id is not None:
                    id = cells.id_of(row[roles.id], self._id_type, self._decimal, self._layout.text_ids)
                values = ((column.name, column.value(row[place])) for place, column in self._fields.items())
                metadata = {name: value for name, value in values if value is not None}
            except ValueError as error:
                raise self._source.error(number, error) from None
            size = sum(len(row[place]) + 50 for place in self._fields)
            yield Line(number, size, id, vector, metadata if self._fields else None)


def _without_header(layout: Layout, kinds: list[Kind], sample: list[Row]) -> Layout:
    """The columns are called 1, 2, 3... The first is the id, unless it is part of the vector."""
    id_column, vector_columns = layout.id_column, layout.vector_columns
    wants_id = id_column is None and layout.first_id is None
    if wants_id and (kinds[0] == "other" or layout.wants == "labels" or "list" in kinds[1:]):
        id_column = "1"
    if not vector_columns and layout.wants != "labels" and "list" not in kinds:
        vector_columns = [
            str(place) for place, kind in enumerate(kinds, 1) if kind == "number" and str(place) != id_column
        ]
        is_whole = [all(row.cells[place].isdigit() for row in sample) for place in range(len(kinds))]
        is_serial = len(sample) > 2 and counts_up([row.cells[0] for row in sample])
        if wants_id and id_column is None and (is_serial or (is_whole[0] and not all(is_whole))):
            raise ValueError(
                "there is no header, and column 1 may hold ids or be part of the vector; "
                f"pass --id-column 1 or --vector-column 1:{len(kinds)}"
            )
    return dataclasses.replace(layout, id_column=id_column, vector_columns=vector_columns)


def write_lines(
    stream: IO[bytes], names: Sequence[str], lines: Iterable[Sequence[Any]], delimiter: str
) -> int:
    # Text is always quoted, so that a spreadsheet set to another delimiter cannot start a cell inside it.
    writer = csv.writer(codecs.getwriter("utf-8")(stream), delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(cells.guarded, names))
    count = 0
    for line in lines:
        writer.writerow([value if type(value) in (int, float) else cells.cell_of(value) for value in line])
        count += 1
    return count


def write(stream: IO[bytes], selection: Selection, delimiter: str) -> None:
    fields: dict[str, None] = {}
    for _, _, metadata in selection.records("listing fields"):
        fields |= dict.fromkeys(metadata)
        if len(fields) > _MOST_COLUMNS:
            raise InvalidInput(
                f"the rows have over {_MOST_COLUMNS:,} fields; export to JSON Lines or Parquet"
            )
    names = [
        f"metadata.{name}" if folded(name) in (*ID_NAMES, *VECTOR_NAMES, "") else name for name in fields
    ]
    lines = (
        [id, *map(metadata.get, fields), *([vector_text(vector)] if selection.with_vectors else [])]
        for id, vector, metadata in selection.records()
    )
    write_lines(stream, ["id", *names, *["vector"] * selection.with_vectors], lines, delimiter)
