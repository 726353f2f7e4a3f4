"""Rows from a table of text cells, which a CSV file or a spreadsheet gives.

The cells are read twice: first for the columns' types, and then for the rows.
"""

import dataclasses
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pqdb.formats import cells, description, totals
from pqdb.formats.batches import Batch, Layout, ParsedRow, in_batches
from pqdb.formats.columns import Columns, Kind, refuse_repeats, spelling_among
from pqdb.formats.escaping import is_escaped
from pqdb.formats.header import Row, Start, counts_up, find_start, first_rows
from pqdb.formats.numbers import decimal_marks, list_length
from pqdb.formats.streams import Source
from pqdb.formats.values import from_json
from pqdb.formats.vectors import is_vector, parse_numbers, parse_vector

_WHOLE = re.compile(r"-?[0-9]+([.,]0)?")
_ROWS_FOR_KINDS = 20  # these decide which columns hold numbers and lists
_CELLS_FOR_DECIMAL_MARK = 1000  # of the vectors
_CHARACTERS_PER_FIELD = 50  # what a field costs in memory beside its text, roughly


class Grid(NamedTuple):
    """A file's cells. `rows()` gives those rows that hold anything, from the top."""

    rows: Callable[[], Iterator[Row]]
    unit: str  # what the file calls a row
    delimiter: str = ""
    is_export: bool = False


def read(source: Source, layout: Layout, grid: Grid) -> Iterator[Batch]:
    if rows := list(first_rows(grid.rows())):
        start = find_start(source, layout, rows, grid.is_export or layout.header, grid.unit)
        if start.sample:
            table = _Table(source, layout, grid, start)
            yield from in_batches(source, table.parsed_rows(), grid.unit, table.options)


def _most(cells: list[str], test: Callable[[str], Any]) -> bool:
    return sum(1 for cell in cells if test(cell)) > len(cells) / 2


def _kinds(sample: list[Row]) -> list[Kind]:
    def kind(column: list[str]) -> Kind:
        if _most(column, is_vector):
            return "list"
        return "number" if _most(column, decimal_marks) else "other"

    columns = [list(filter(None, column)) for column in zip(*(row.cells for row in sample), strict=False)]
    kinds = list(map(kind, columns))
    if "list" in kinds:
        return kinds
    # A few numbers without brackets may be a place or a telephone number, beside a vector in columns.
    shortest = max(kinds.count("number"), 2)
    return [
        "list" if _most(column, lambda cell: list_length(cell) >= shortest) else kind
        for column, kind in zip(columns, kinds, strict=True)
    ]


class _Table:
    def __init__(self, source: Source, layout: Layout, grid: Grid, start: Start) -> None:
        self._source, self._layout, self._grid = source, layout, grid
        self._header, self._first_line = start.header, start.sample[0].line
        self._top = start.header or start.sample[0]
        self._width = len(self._top.cells)
        self._needed_width = self._width  # without the empty cells that end the top row
        while not self._top.cells[self._needed_width - 1]:
            self._needed_width -= 1
        sample = list(self._data(start.sample[:_ROWS_FOR_KINDS])) or [self._top]
        try:
            self._assign_columns(sample)
        except ValueError as error:
            raise self._error(self._top.line, error) from None
        self._settle_types()

    def _error(self, line: int, cause: object) -> Exception:
        return self._source.error(line, cause, self._grid.unit)

    def _column_names(self) -> list[str]:
        if self._header is None:
            return [str(place + 1) for place in range(self._width)]
        names = []
        for cell in self._header.cells:
            if is_escaped(cell):
                names.append(cell[1:])
            elif self._grid.is_export:
                names.append(cell)
            else:
                names.append(unicodedata.normalize("NFC", " ".join(cell.split())))
        return names

    def _assign_columns(self, sample: list[Row]) -> None:
        """Find the id, the vector or the spaces, and the fields."""
        layout, names, kinds = self._layout, self._column_names(), _kinds(sample)[: self._width]
        if self._header is None:
            layout = _without_header(layout, kinds[: self._needed_width], sample)
        columns = Columns(names, kinds, sample[0].cells)
        spaces = {name: found for name in names if (found := description.space_of_header(name))}
        own_spaces = {space: name for name, (space, _) in spaces.items()} or None
        is_text_only = layout.may_lack_vectors and "vector" not in names and not layout.vector_columns
        if own_spaces is None and self._grid.is_export and is_text_only:
            own_spaces = {}
        self._roles = roles = columns.roles(self._source, layout, own_spaces)
        self.options: dict[str, Any] = {}
        if spaces:
            self.options["spaces"] = {name: own for name, own in spaces.values() if name in roles.spaces}
        if 0 in roles.fields and not names[0] and counts_up([row.cells[0] for row in sample]):
            roles.fields.remove(0)  # the row numbers that pandas and R save
        self._empty_fields_column = None
        if description.EMPTY_FIELDS in (names[place] for place in roles.fields):
            self._empty_fields_column = names.index(description.EMPTY_FIELDS)
            roles.fields.remove(self._empty_fields_column)
        self._vector_names = [names[place] for place in roles.vector]
        stated = {columns.require(name): type for name, type in layout.types.items()}
        self._id_type = None if roles.id is None else stated.get(roles.id)
        searched = set(map(columns.find, layout.text_fields))
        self._fields = {
            place: cells.Column(
                name, stated.get(place), is_export=self._grid.is_export, is_searched=place in searched
            )
            for place, name in self._field_names(names).items()
        }

    def _field_name(self, name: str, place: int) -> str:
        """Title and TITLE become title, but releaseYear stays. A collection's text fields keep their case."""
        if not name:
            return f"column {place + 1}"
        if self._layout.keep_case or self._grid.is_export:
            return name
        if (indexed := spelling_among(self._layout.indexed_fields, name)) is not None:
            return indexed
        return name.lower() if name.isupper() or name.istitle() or name == name.capitalize() else name

    def _field_names(self, column_names: list[str]) -> dict[int, str]:
        roles = self._roles
        used = {place for place in (roles.id, *roles.vector, *roles.fields) if place is not None}
        names = {place: self._field_name(column_names[place], place) for place in sorted(used)}
        refuse_repeats(names.values())
        fields = {place: names[place] for place in roles.fields}
        taken = {name for name in fields.values() if not name.startswith(description.FIELD_PREFIX)}
        for place, name in fields.items():
            bare = name.removeprefix(description.FIELD_PREFIX)
            if description.needs_prefix(bare) and bare not in taken:
                fields[place] = bare
        return fields

    def _is_comment(self, row: Row, fits: bool) -> bool:
        """An id or a title may start with # too."""
        if not row.is_comment:
            return False
        if not fits:
            return not row.is_plainly_data
        may_be_a_title = self._layout.may_lack_vectors and row.cells[0][1:2].strip()
        return row.filled == 1 and self._needed_width > 1 and not (self._grid.is_export or may_be_a_title)

    def _data(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows of data, each at least as wide as the table."""
        for row in rows:
            count = len(row.cells)
            fits = count >= self._needed_width and not any(row.cells[self._width :])
            if self._is_comment(row, fits):
                self._source.note(f"{self._grid.unit}s that start with # and hold no data are skipped")
                continue
            if self._header is not None and self._needed_width > 1 and row.cells == self._header.cells:
                continue  # files were joined
            if not fits:
                cause = f"expected {self._needed_width} cells as on {self._grid.unit} {self._top.line}"
                cause += f", got {count}"
                if count > self._width and self._grid.delimiter:
                    cause += f"; a cell that holds {self._grid.delimiter!r} needs quotes"
                raise self._error(row.line, cause)
            yield row if count >= self._width else Row(row.line, row.cells + [""] * (self._width - count))

    def _rows(self) -> Iterator[Row]:
        return self._data(itertools.dropwhile(lambda row: row.line < self._first_line, self._grid.rows()))

    def _without_a_footnote(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Refuses rows with nothing but words in the ids' column, where they end a table of numeric ids."""
        id = self._roles.id
        if id is None or not self._fields or self._grid.is_export:
            yield from rows
            return
        ids_are_numbers, footnote = True, None
        for row in rows:
            is_number = row.cells[id].isdigit()
            if row.filled > 1 or is_number or row.line == self._first_line:
                ids_are_numbers, footnote = ids_are_numbers and is_number, None
            elif footnote is None and row.cells[id] and not totals.has_label(row):
                footnote = row
            yield row
        if footnote is not None and ids_are_numbers:
            raise self._error(footnote.line, "this looks like a note below the table; remove it")

    def _settle_types(self) -> None:
        """The first pass over the rows."""
        numeric = [] if self._roles.is_list else self._roles.vector
        vector_marks = _VectorMarks()
        may_have_totals = False
        for row in self._without_a_footnote(self._rows()):
            for place, column in self._fields.items():
                column.see(row.line, row.cells[place])
            vector_marks.see(row, numeric)
            may_have_totals = may_have_totals or totals.has_label(row)
        decimal = self._layout.decimal or vector_marks.commonest() or self._decimal_of_fields()
        if decimal is None and vector_marks.unclear is not None:
            line, cell = vector_marks.unclear
            cause = f"{cell!r} may have a thousands mark; if that is a decimal comma, pass --decimal ,"
            raise self._error(line, cause)
        self._decimal = decimal or "."
        if may_have_totals and not self._grid.is_export:
            total = totals.find(self._rows(), self._width, numeric, self._decimal)
            if total is not None:
                raise self._error(total.line, "this is a row of totals; remove it")
        order = self._layout.date_order or cells.shared(each.date_orders for each in self._fields.values())
        try:
            for column in self._fields.values():
                column.settle(decimal, order, self._grid.delimiter)
        except cells.Ambiguous as error:
            raise self._error(error.line, error) from None

    def _decimal_of_fields(self) -> str | None:
        mark = cells.shared(column.decimal_marks for column in self._fields.values())
        return None if mark == self._grid.delimiter else mark  # between commas, "1,2" may be a list

    def _vector(self, row: list[str]) -> np.ndarray | None:
        texts = [row[place] for place in self._roles.vector]
        if not texts:
            return None
        if self._roles.is_list:
            return parse_vector(texts[0])
        return parse_numbers(texts, self._decimal, self._vector_names)

    def _metadata(self, row: list[str]) -> dict[str, Any] | None:
        if not self._fields:
            return None
        values = ((column.name, column.value(row[place])) for place, column in self._fields.items())
        metadata = {name: value for name, value in values if value is not None}
        if self._empty_fields_column is not None and (listed := row[self._empty_fields_column]):
            empty = from_json(listed)
            if not isinstance(empty, dict):
                raise ValueError(f"column {description.EMPTY_FIELDS!r} must hold a JSON object")
            kept = (column.name for column in self._fields.values())
            return {name: empty[name] for name in kept if name in empty} | metadata
        return metadata

    def parsed_rows(self) -> Iterator[ParsedRow]:
        """The second pass."""
        roles = self._roles
        for line, row in self._rows():
            id = None
            try:
                vector = self._vector(row)
                if roles.id is not None:
                    id = cells.id_of(row[roles.id], self._id_type, self._decimal, self._layout.text_ids)
                metadata = self._metadata(row)
                spaces = {name: parse_vector(row[at]) for name, at in roles.spaces.items() if row[at].strip()}
            except ValueError as error:
                raise self._error(line, error) from None
            size = sum(len(row[place]) + _CHARACTERS_PER_FIELD for place in self._fields)
            yield ParsedRow(line, size, id, vector, metadata, spaces if roles.spaces else None)


class _VectorMarks:
    """The decimal marks in the first cells of a vector that is spread over columns."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self.unclear: tuple[int, str] | None = None  # the first line and cell such as 1,234

    def see(self, row: Row, places: list[int]) -> None:
        if self._counts.total() >= _CELLS_FOR_DECIMAL_MARK:
            return
        for cell in (row.cells[place] for place in places):
            marks = "" if cell.isdigit() else decimal_marks(cell)
            if len(marks) == 1:
                self._counts[marks] += 1
            elif marks and "," in cell and self.unclear is None:
                self.unclear = row.line, cell

    def commonest(self) -> str | None:
        return max(".,", key=self._counts.__getitem__) if self._counts else None


def _without_header(layout: Layout, kinds: list[Kind], sample: list[Row]) -> Layout:
    """The columns are called 1, 2, 3... The first is the id, unless it is part of the vector."""
    if layout.may_lack_vectors and layout.wants == "rows" and not layout.vector_columns:
        first_cells = [row.cells[0] for row in sample]
        has_fractions = any(decimal_marks(cell) and not _WHOLE.fullmatch(cell) for cell in first_cells)
        may_be_ids = not has_fractions and kinds[0] != "list" and "1" not in layout.text_fields
        if may_be_ids and layout.id_column is None and layout.first_id is None:
            return dataclasses.replace(layout, id_column="1")
        return layout
    id_column, vector_columns = layout.id_column, layout.vector_columns
    needs_id = id_column is None and layout.first_id is None
    if needs_id and (kinds[0] == "other" or layout.wants == "labels" or "list" in kinds[1:]):
        id_column, needs_id = "1", False
    if not vector_columns and kinds.count("list") == 1:
        vector_columns = [str(kinds.index("list") + 1)]
    if not vector_columns and layout.wants != "labels" and "list" not in kinds:
        places = [at for at, kind in enumerate(kinds) if kind == "number" and str(at + 1) != id_column]
        _refuse_unclear_vector(places, sample, len(kinds), id_column, needs_id)
        vector_columns = [str(place + 1) for place in places]
    return dataclasses.replace(layout, id_column=id_column, vector_columns=vector_columns)


def _refuse_unclear_vector(
    places: list[int], sample: list[Row], width: int, id_column: str | None, needs_id: bool
) -> None:
    """Without a header, all numeric columns are the vector, unless one of them stands out."""
    whole = {place for place in places if all(row.cells[place].isdigit() for row in sample)}
    whole_among_fractions = whole if len(whole) < len(places) else set()
    has_enough_rows = len(sample) > 2
    is_serial = has_enough_rows and counts_up([row.cells[0] for row in sample])
    if needs_id and (is_serial or 0 in whole_among_fractions):
        raise ValueError(
            "there is no header, and column 1 may hold ids or be part of the vector; "
            f"pass --id-column 1 or --vector-column 1:{width}"
        )
    # A year before the vector, or a class after it, is whole where the vector is not.
    ends = places[:1] + places[-1:] if has_enough_rows else []
    unclear = [place for place in ends if place in whole_among_fractions]
    for place, following in itertools.pairwise(places):
        if following > place + 1 and str(place + 2) != id_column:  # text comes between them
            unclear.append(place)
    if unclear:
        raise ValueError(
            f"there is no header, and column {unclear[0] + 1} may be a field or part of the vector; "
            "pass --vector-column FIRST:LAST"
        )
