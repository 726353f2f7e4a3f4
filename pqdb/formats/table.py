"""CSV and TSV. A file is read twice: first for its columns' types, and then for its rows."""

import codecs
import csv
import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.formats import cells, description
from pqdb.formats.batches import Batch, Layout, Line, Selection, gathered
from pqdb.formats.columns import ID_NAMES, VECTOR_NAMES, Columns, Kind, folded
from pqdb.formats.dialect import BadQuotes, Dialect, Row, counts_up, is_comment, is_plainly_data
from pqdb.formats.streams import Source
from pqdb.formats.values import bare_id, vector_text
from pqdb.formats.vectors import is_vector, parse_numbers, parse_vector

_MOST_COLUMNS = 16_384  # as in Excel
_TOTALS = ("total", "totals", "sum", "grand total", "subtotal")
_FIELD_PREFIX = "metadata."  # before a field's name that would be taken for the id's or the vector's


def read(source: Source, layout: Layout, delimiter: str) -> Iterator[Batch]:
    if delimiter == "\t" and layout.count_vectors and (labels := _only_column(source, layout)):
        first = [folded(cell.strip('" ')) for cell in re.split("[,;|]", labels[0][1])]
        has_header = layout.header
        if has_header is None:  # the Embedding Projector writes none above a single column
            has_header = bool({*first} & {*ID_NAMES}) or len(labels) != layout.count_vectors()
        if not has_header and not (layout.id_column or layout.types or layout.first_id is not None):
            yield from gathered(source, _labels(labels))
            return
        if not has_header or len(first) == 1:
            layout = dataclasses.replace(layout, delimiter="\t", header=has_header)
    try:
        if (dialect := Dialect(source, layout, delimiter)).sample:
            table = _Table(source, layout, dialect)
            yield from gathered(source, table.lines(), described=table.described)
    except BadQuotes as error:
        raise source.error(*error.args) from None


def _only_column(source: Source, layout: Layout) -> list[tuple[int, str]]:
    """The lines that hold anything, or none if the file has more columns."""
    labels = []
    for number, line in source.lines(layout.encoding, layout.skip_lines):
        if "\t" in line or layout.delimiter not in (None, "\t"):
            return []
        labels += [(number, label)] if (label := line.strip(" \r\n")) else []
    return labels


def _labels(labels: list[tuple[int, str]]) -> Iterator[Line]:
    """Labels that repeat are classes, and cannot be ids."""
    are_ids = len({label for _, label in labels}) == len(labels)
    for number, label in labels:
        id, fields = (bare_id(label), None) if are_ids else (None, {"label": bare_id(label)})
        yield Line(number, len(label), id, None, fields)


def _kinds(sample: list[Row]) -> list[Kind]:
    def kind(column: list[str]) -> Kind:
        if 2 * sum(map(is_vector, column)) > len(column):
            return "list"
        return (
            "number" if 2 * sum(bool(cells.decimal_marks(cell)) for cell in column) > len(column) else "other"
        )

    columns = [list(filter(None, column)) for column in zip(*(row.cells for row in sample), strict=False)]
    kinds = list(map(kind, columns))
    if "list" in kinds:
        return kinds
    # Numbers without brackets may be a place or a telephone number, beside a vector in columns.
    least = max(kinds.count("number"), 2)
    is_list = [
        2 * sum(cells.bare_length(cell) >= least for cell in column) > len(column) for column in columns
    ]
    return ["list" if each else kind for each, kind in zip(is_list, kinds, strict=True)]


def _needs_prefix(name: str) -> bool:
    while name.startswith(_FIELD_PREFIX):
        name = name.removeprefix(_FIELD_PREFIX)
    return folded(name) in (*ID_NAMES, *VECTOR_NAMES, "") or description.is_header(name)


def _field_name(name: str) -> str:
    """Title and TITLE are title, but releaseYear stays."""
    return name.lower() if name.isupper() or name.istitle() or name == name.capitalize() else name


class _Table:
    def __init__(self, source: Source, layout: Layout, dialect: Dialect) -> None:
        self._source, self._layout, self._dialect = source, layout, dialect
        self._is_ours = dialect.style == "ours"
        top = dialect.header or dialect.sample[0]
        self._width = self._needed = len(top.cells)
        while not top.cells[self._needed - 1]:  # a delimiter at the end of the line
            self._needed -= 1
        self._top_line = top.line
        sample = list(self._checked(dialect.sample[:20]))
        try:
            self._assign(_kinds(sample or [top])[: self._width], sample)
        except ValueError as error:
            raise source.error(top.line, error) from None
        self._survey()

    def _assign(self, kinds: list[Kind], sample: list[Row]) -> None:
        layout, header = self._layout, self._dialect.header
        if header is None:
            names = [str(place + 1) for place in range(self._width)]
            layout = _without_header(layout, kinds[: self._needed], sample)
        else:
            tidy = str if self._is_ours else lambda cell: " ".join(cell.split())
            names = [cell[1:] if cells.is_guarded(cell) else tidy(cell) for cell in header.cells]
        table = Columns(names, kinds)
        spaces = {name: found for name in names if (found := description.of_header(name))}
        named = {space: name for name, (space, _) in spaces.items()}
        has_none = (
            self._is_ours and layout.may_lack_vectors and "vector" not in names and not layout.vector_columns
        )
        self._roles = roles = table.roles(self._source, layout, named if named or has_none else None)
        self.described = (
            {"spaces": {name: own for name, own in spaces.values() if name in roles.spaces}} if spaces else {}
        )
        if 0 in roles.fields and not names[0] and counts_up([row.cells[0] for row in sample]):
            roles.fields.remove(0)  # the row numbers that pandas and R save
        self._vector_names = [names[place] for place in roles.vector]
        stated = {table.require(name): kind for name, kind in layout.types.items()}
        self._id_type = stated.get(-1 if roles.id is None else roles.id)
        shown = [
            (name if layout.keep_case or self._is_ours else _field_name(name))
            if name and header
            else f"column {place + 1}"
            for place, name in enumerate(names)
        ]
        used = Counter(
            shown[place] for place in [roles.id, *roles.vector, *roles.fields] if place is not None
        )
        if repeated := [name for name, count in used.items() if count > 1]:
            raise ValueError(f"two columns are called {repeated[0]!r}")
        kept = {shown[place] for place in roles.fields if not shown[place].startswith(_FIELD_PREFIX)}
        bare = (name.removeprefix(_FIELD_PREFIX) for name in shown)
        shown = [
            own if _needs_prefix(own) and own not in kept else name
            for own, name in zip(bare, shown, strict=True)
        ]
        self._fields = {
            place: cells.Column(shown[place], stated.get(place), self._is_ours) for place in roles.fields
        }

    def _checked(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows of data, each as wide as the table."""
        header = self._dialect.header
        for row in rows:
            count = len(row.cells)
            fits = count >= self._needed and not any(row.cells[self._width :])
            is_remark = (
                not is_plainly_data(row) if not fits else row.filled == 1 < self._needed and not self._is_ours
            )
            if is_comment(row) and is_remark:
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
                spaces = {name: parse_vector(row[at]) for name, at in roles.spaces.items() if row[at].strip()}
            except ValueError as error:
                raise self._source.error(number, error) from None
            size = sum(len(row[place]) + 50 for place in self._fields)
            yield Line(
                number, size, id, vector, metadata if self._fields else None, spaces if roles.spaces else None
            )


def _without_header(layout: Layout, kinds: list[Kind], sample: list[Row]) -> Layout:
    """The columns are called 1, 2, 3... The first is the id, unless it is part of the vector."""
    id_column, vector_columns = layout.id_column, layout.vector_columns
    wants_id = id_column is None and layout.first_id is None
    if wants_id and (kinds[0] == "other" or layout.wants == "labels" or "list" in kinds[1:]):
        id_column = "1"
    if not vector_columns and kinds.count("list") == 1:
        vector_columns = [str(kinds.index("list") + 1)]
    if not vector_columns and layout.wants != "labels" and "list" not in kinds:
        vector_columns = [
            str(place) for place, kind in enumerate(kinds, 1) if kind == "number" and str(place) != id_column
        ]
        places = [int(name) - 1 for name in vector_columns]
        is_whole = {place: all(row.cells[place].isdigit() for row in sample) for place in places}
        is_serial = len(sample) > 2 and counts_up([row.cells[0] for row in sample])
        if wants_id and id_column is None and (is_serial or (is_whole[0] and not all(is_whole.values()))):
            raise ValueError(
                "there is no header, and column 1 may hold ids or be part of the vector; "
                f"pass --id-column 1 or --vector-column 1:{len(kinds)}"
            )
        # A year before the vector or a class after it is whole, where the vector is not.
        doubtful = [
            place
            for place in places[:1] + places[-1:]
            if is_whole[place] and not all(is_whole.values()) and len(sample) > 2
        ]
        doubtful += [
            place
            for place, after in itertools.pairwise(places)
            if after > place + 1 and str(place + 2) != id_column
        ]
        if doubtful:
            raise ValueError(
                f"there is no header, and column {doubtful[0] + 1} may be a field or part of the vector; "
                "pass --vector-column FIRST:LAST"
            )
    return dataclasses.replace(layout, id_column=id_column, vector_columns=vector_columns)


class _Cell(str):
    """Text that is written as it is."""


def write_lines(
    stream: IO[bytes], names: Sequence[str], lines: Iterable[Sequence[Any]], delimiter: str
) -> int:
    # Text is always quoted, so that a spreadsheet set to another delimiter cannot start a cell inside it.
    writer = csv.writer(codecs.getwriter("utf-8")(stream), delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(cells.guarded, names))
    count = 0
    for line in lines:
        writer.writerow(
            [value if type(value) in (int, float, _Cell) else cells.cell_of(value) for value in line]
        )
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
    names = [_FIELD_PREFIX * _needs_prefix(name) + name for name in fields]
    names += ["vector"] * selection.with_vectors + [
        description.header(*each) for each in selection.spaces.items()
    ]

    def vector_cells(vector: Any) -> list[Any]:
        vectors = [vector] if selection.with_vectors else [vector.get(name) for name in selection.spaces]
        return [None if each is None else _Cell(vector_text(each)) for each in vectors]

    lines = (
        [id, *map(metadata.get, fields), *vector_cells(vector)]
        for id, vector, metadata in selection.records()
    )
    stream.write(f"id{delimiter if names else ''}".encode())  # without quotes, which marks an export
    write_lines(stream, names, lines, delimiter)
