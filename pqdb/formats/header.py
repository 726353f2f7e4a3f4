"""Where a table starts, below any titles, and whether its first row names the columns."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from pqdb.formats.batches import Layout
from pqdb.formats.columns import ID_NAMES, VECTOR_NAMES, normalized
from pqdb.formats.numbers import decimal_marks, list_length
from pqdb.formats.streams import Source
from pqdb.formats.values import bare_id
from pqdb.formats.vectors import is_vector

_SAMPLE_ROWS, _MIN_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 200, 10, 1 << 21
_HEADER_SEARCH_ROWS = 5  # how far below the first full row a row with known names is still the header
_ROWS_CHECKED_FOR_FRACTIONS = 20


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")

    @property
    def numbers(self) -> list[str]:
        return [cell for cell in self.cells if decimal_marks(cell)]

    @property
    def fraction_count(self) -> int:
        return sum(not cell.isdigit() for cell in self.numbers)

    @property
    def has_list(self) -> bool:
        return any(is_vector(cell) or list_length(cell) for cell in self.cells)

    @property
    def is_plainly_data(self) -> bool:
        return self.has_list or self.fraction_count > self.filled / 2


class Start(NamedTuple):
    """A table's header if it has one, and its first rows of data."""

    header: Row | None
    sample: list[Row]


def first_rows(rows: Iterable[Row]) -> Iterable[Row]:
    """Enough rows to tell a table's layout by."""
    size = 0
    for count, row in enumerate(rows, 1):
        yield row
        size += sum(map(len, row.cells))
        if count == _SAMPLE_ROWS or (size > _SAMPLE_CHARACTERS and count > _MIN_SAMPLE_ROWS):
            return


def counts_up(cells: list[str]) -> bool:
    """Whether they are consecutive integers."""
    first = bare_id(cells[0])
    if len(cells) < 2 or not isinstance(first, int):
        return False
    return cells == list(map(str, range(first, first + len(cells))))


def _named_columns(layout: Layout) -> list[str]:
    """The columns that the user has named."""
    names = [*layout.vector_columns, *layout.text_fields]
    return names if layout.id_column is None else [layout.id_column, *names]


def has_known_names(row: Row, layout: Layout) -> bool:
    known = {*ID_NAMES, *VECTOR_NAMES, *map(normalized, _named_columns(layout))}
    return any(normalized(cell) in known and not cell.isdigit() for cell in row.cells)


def find_start(source: Source, layout: Layout, rows: list[Row], has_header: bool | None, unit: str) -> Start:
    """`rows` are the file's first. `has_header` is None unless the user or the file has said."""
    start = 0
    if has_header is None:
        start, is_named = _top_of_table(rows, layout)
        has_header = is_named or _is_header(source, layout, rows[start], rows[start + 1 :], unit)
        while start and not has_header and _has_gaps_only(rows[start - 1], rows[start]):
            start -= 1
    if start:
        last = rows[start].line - 1
        skipped = f"{unit} 1" if last == 1 else f"{unit}s 1 to {last}"
        source.note(f"skipped {skipped}, above the table")
    return Start(rows[start], rows[start + 1 :]) if has_header else Start(None, rows[start:])


def _top_of_table(rows: list[Row], layout: Layout) -> tuple[int, bool]:
    """The place of the first row that is no title, and whether that row has known names."""
    usual_filled = Counter(row.filled for row in rows[len(rows) // 2 :]).most_common(1)[0][0]
    usual_numbers = len(rows[-1].numbers)
    full = (place for place, row in enumerate(rows) if _is_like_a_row(row, usual_filled, usual_numbers))
    start = next(full, 0)
    for place, row in enumerate(rows[: start + _HEADER_SEARCH_ROWS]):
        if row.is_plainly_data:
            break
        if has_known_names(row, layout) and row.filled > usual_filled / 2:
            return place, True
    return start, False


def _is_like_a_row(row: Row, usual_filled: int, usual_numbers: int) -> bool:
    if row.is_plainly_data or len(row.numbers) > max(usual_numbers / 2, 1):
        return True
    if row.is_comment and len(row.cells) != usual_filled:
        return False
    if row.cells[0] == "" and row.filled > 1:  # pandas and R leave the name of the first column empty
        return row.filled + 1 >= usual_filled
    return row.filled >= usual_filled


def _has_gaps_only(row: Row, full: Row) -> bool:
    """Whether it differs from a full row of data only by its empty cells, and so is no title."""
    if row.filled < 2 or row.is_comment or len(row.cells) != len(full.cells):
        return False
    pairs = zip(row.cells, full.cells, strict=True)
    return all(
        bool(decimal_marks(own)) == bool(decimal_marks(other)) for own, other in pairs if own and other
    )


def _is_header(source: Source, layout: Layout, row: Row, rest: list[Row], unit: str) -> bool:
    """Names are a header, and so is 0, 1, 2... above fractions, which is how pandas saves a matrix."""
    numbers = row.numbers
    if row.has_list:
        return False
    if not numbers:  # a user who calls a text field by its number has a file without names
        return not any(name.isdigit() for name in layout.text_fields)
    if not counts_up(numbers) or numbers[0] not in ("0", "1"):
        return False
    below = rest[:_ROWS_CHECKED_FOR_FRACTIONS]
    is_above_fractions = any(each.fraction_count or each.is_plainly_data for each in below)
    if not row.cells[0] or (numbers[0] == "0" and is_above_fractions):
        source.note(f"{unit} {row.line} is taken as the header; if it is data, pass --no-header")
        return True
    if numbers[0] == "0" or (is_above_fractions and len(numbers) > 3):
        raise source.error(row.line, "this may be data or a header; pass --header or --no-header", unit)
    return False
