"""How a CSV file is laid out: its delimiter, its header, and the lines that are not data."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pqdb.formats import columns
from pqdb.formats.batches import Layout
from pqdb.formats.cells import decimal_marks, is_guarded
from pqdb.formats.streams import MOST_LINE_CHARACTERS, Source
from pqdb.formats.values import bare_id
from pqdb.formats.vectors import is_vector

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 200, 1 << 21
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_RULE = re.compile(r"[-=_+:| ]{3,}|```[a-z]*")
_SPACES_AFTER_QUOTE = re.compile(r'"[ ]+(\r?\n?)$')


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class BadQuotes(ValueError):
    """Its arguments are a line and the cause."""


def split(lines: Iterable[tuple[int, str]], delimiter: str, quoted: bool) -> Iterator[Row]:
    """The rows that hold anything, with their cells stripped unless an apostrophe guards them."""
    started: list[int] = []

    def texts() -> Iterator[str]:
        for number, line in lines:
            started.append(number)
            yield _SPACES_AFTER_QUOTE.sub(r'"\1', line) if line.rstrip("\r\n").endswith(" ") else line

    csv.field_size_limit(MOST_LINE_CHARACTERS)
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    try:
        for cells in csv.reader(
            texts(), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
        ):
            stripped = [cell if "'" in cell and is_guarded(cell) else cell.strip() for cell in cells]
            row = Row(started[0], stripped)
            started.clear()
            if row.filled and not (_RULE.fullmatch(row.cells[0]) and _RULE.fullmatch("".join(row.cells))):
                yield row
    except csv.Error as error:
        raise BadQuotes(started[0], f"a quoted cell is not closed properly ({error})") from None


def is_comment(row: Row) -> bool:
    return row.cells[0].startswith("#")


class Dialect:
    """Worked out from the first rows, where the user has not said."""

    def __init__(self, source: Source, layout: Layout, usual_delimiter: str, quoted: bool) -> None:
        self._source, self._layout, self._quoted, self._skip = source, layout, quoted, layout.skip_lines
        self.delimiter = layout.delimiter or ""
        first = next(source.lines(layout.encoding, self._skip), (0, ""))[1]
        if stated := _SEP_LINE.fullmatch(first):  # Excel's way to name the delimiter
            self._skip += 1
            self.delimiter = self.delimiter or stated[1]
        self.delimiter = self.delimiter or self._likeliest_delimiter(usual_delimiter)
        self.sample = self._sample(self.delimiter)
        self.header: Row | None = None
        if self.sample:
            self._find_start()

    def _rows(self, delimiter: str) -> Iterator[Row]:
        return split(self._source.lines(self._layout.encoding, self._skip), delimiter, self._quoted)

    def rows(self) -> Iterator[Row]:
        """The data, from the start."""
        return itertools.dropwhile(lambda row: row.line < self.sample[0].line, self._rows(self.delimiter))

    def _sample(self, delimiter: str) -> list[Row]:
        rows: list[Row] = []
        size = 0
        try:
            for row in itertools.islice(self._rows(delimiter), _SAMPLE_ROWS):
                rows.append(row)
                size += sum(map(len, row.cells))
                if size > _SAMPLE_CHARACTERS and len(rows) > 10:
                    break
        except BadQuotes:
            if self.delimiter:
                raise
        return rows

    def _likeliest_delimiter(self, usual: str) -> str:
        """The one that cuts the most rows alike. The comma loses ties, since decimals have commas too."""

        def agreement(delimiter: str) -> tuple[int, bool]:
            rows = self._sample(delimiter)
            widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
            cuts_lists = any(cell[:1] == "[" and "]" not in cell for row in rows[-1:] for cell in row.cells)
            return max(widths.values(), default=0) - cuts_lists, self._names_columns(
                rows[0]
            ) if rows else False

        scores = {delimiter: agreement(delimiter) for delimiter in "\t;,|"}
        best = max(scores, key=scores.__getitem__)
        return best if scores[best][0] > 0 else usual

    def _names_columns(self, row: Row) -> bool:
        given = [*filter(None, [self._layout.id_column]), *self._layout.vector_columns]
        known = {*columns.ID_NAMES, *columns.VECTOR_NAMES, *map(columns.folded, given)}
        return any(columns.folded(cell) in known and not cell.isdigit() for cell in row.cells)

    def _find_start(self) -> None:
        """Drop the title lines from the sample, and take out the header."""
        rows, stated = self.sample, self._layout.header
        start = 0
        if stated is None:
            usual = Counter(row.filled for row in rows[len(rows) // 2 :]).most_common(1)[0][0]
            full = (p for p, row in enumerate(rows) if _is_like_a_row(row, usual))
            start = next(full, 0)
            for place, row in enumerate(rows[: start + 5]):
                if _is_plainly_data(row):
                    break
                if self._names_columns(row) and 2 * row.filled > usual:
                    start, stated = place, True
                    break
        if start:
            skipped = "line 1" if rows[start].line == 2 else f"lines 1 to {rows[start].line - 1}"
            self._source.note(f"skipped {skipped}, above the table")
        if stated or (stated is None and self._is_header(rows[start], rows[start + 1 :])):
            self.header, start = rows[start], start + 1
        self.sample = rows[start:]

    def _is_header(self, row: Row, rest: list[Row]) -> bool:
        """Names are a header, and so is 0, 1, 2... above fractions, which is how pandas saves a matrix."""
        numbers = _numbers(row)
        if not numbers or any(map(is_vector, row.cells)):
            return not any(map(is_vector, row.cells))
        if not counts_up(numbers) or numbers[0] not in ("0", "1"):
            return False
        above_fractions = any(_fractions(below) or _is_plainly_data(below) for below in rest[:20])
        if not row.cells[0] or (numbers[0] == "0" and above_fractions):
            self._source.note(f"line {row.line} is taken as the header; if it is data, pass --no-header")
            return True
        if numbers[0] == "0" or (above_fractions and len(numbers) > 3):
            raise self._source.error(row.line, "this may be data or a header; pass --header or --no-header")
        return False


def _numbers(row: Row) -> list[str]:
    return [cell for cell in row.cells if decimal_marks(cell)]


def counts_up(cells: list[str]) -> bool:
    first = bare_id(cells[0])
    return (
        len(cells) > 1
        and isinstance(first, int)
        and cells == list(map(str, range(first, first + len(cells))))
    )


def _fractions(row: Row) -> int:
    return sum(not cell.isdigit() for cell in _numbers(row))


def _is_plainly_data(row: Row) -> bool:
    return any(map(is_vector, row.cells)) or 2 * _fractions(row) > row.filled


def _is_like_a_row(row: Row, usual: int) -> bool:
    is_full = row.filled + (row.cells[0] == "" and row.filled > 1) >= usual
    return _is_plainly_data(row) or (is_full and not (is_comment(row) and len(row.cells) != usual))
