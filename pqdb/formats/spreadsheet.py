"""Excel and OpenDocument workbooks. A sheet's cells are then read as those of a CSV file are."""

import datetime
import itertools
from collections.abc import Iterator
from typing import Any

from pqdb.formats import table
from pqdb.formats.batches import Batch, Layout
from pqdb.formats.columns import listing, spelling_among
from pqdb.formats.escaping import is_escaped
from pqdb.formats.header import Row
from pqdb.formats.numbers import SheetNumber
from pqdb.formats.streams import Source, optional

_EXACT_DIGITS = 15  # a spreadsheet rounds a number that has more


def read(source: Source, layout: Layout, has_merged_cells: bool) -> Iterator[Batch]:
    """`has_merged_cells` says whether calamine can tell them in this format."""
    calamine = optional("python_calamine", "excel")
    try:
        with calamine.load_workbook(source.stream(random_access=True)) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
                for name in _sheet_names(source, calamine, book, layout)
            }
    except calamine.CalamineError as error:
        raise ValueError(error) from None
    if (name := _sheet_with_the_table(source, sheets)) is None:
        return
    if len(sheets) > 1:
        source.note(f"the table is on sheet {name!r}; --sheet names another")
    sheet = sheets.pop(name)
    sheets.clear()
    merged = sheet.merged_cell_ranges if has_merged_cells else []
    yield from table.read(source, layout, table.Grid(lambda: _rows(sheet, merged, layout.skip_lines), "row"))


def _sheet_names(source: Source, calamine: Any, book: Any, layout: Layout) -> list[str]:
    """The sheet that the user named, or else all that can be seen."""
    if layout.sheet is None:
        wanted = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
        return [each.name for each in book.sheets_metadata if (each.typ, each.visible) == wanted]
    if (name := spelling_among(book.sheet_names, layout.sheet)) is None:
        raise source.error(
            None, f"there is no sheet {layout.sheet!r}; the sheets are {listing(book.sheet_names)}"
        )
    return [name]


def _sheet_with_the_table(source: Source, sheets: dict[str, Any]) -> str | None:
    """A sheet with one row or column, such as a cover or notes, counts only if there is no other."""
    used = [name for name, sheet in sheets.items() if sheet.height]
    choices = [name for name in used if min(sheets[name].height, sheets[name].width) > 1] or used
    if len(choices) > 1:
        raise source.error(None, f"it has tables on the sheets {listing(choices)}; choose one with --sheet")
    return choices[0] if choices else None


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value if is_escaped(value) else value.strip()
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if abs(value) >= 10**_EXACT_DIGITS:  # in this form it is refused as an id
        return SheetNumber(f"{value:.{_EXACT_DIGITS + 1}e}")
    return SheetNumber(int(value) if value == int(value) else value)


def _rows(sheet: Any, merged: list[Any], skip: int) -> Iterator[Row]:
    """Numbered as the spreadsheet shows them. A cell that is merged downwards belongs to each of its rows."""
    first_column = sheet.start[1]
    last_rows = {(top, left - first_column): bottom for (top, left), (bottom, _) in merged if bottom > top}
    carried: dict[int, tuple[int, str]] = {}  # by column: the last row of a merged cell, and its text
    for number, values in itertools.islice(enumerate(sheet.iter_rows()), skip, None):
        cells = list(map(_text, values))
        if not any(cells):
            continue
        for column in range(len(cells)) if last_rows else ():
            if (number, column) in last_rows:
                carried[column] = last_rows[number, column], cells[column]
            elif column in carried and number <= carried[column][0]:
                cells[column] = carried[column][1]
        yield Row(number + 1, cells)
