"""How a CSV file is laid out: its delimiter, its quoting, its header, and the lines that are not data."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from pqdb.formats import columns
from pqdb.formats.batches import Layout
from pqdb.formats.cells import bare_length, decimal_marks, is_guarded
from pqdb.formats.streams import MOST_LINE_CHARACTERS, Source
from pqdb.formats.values import bare_id
from pqdb.formats.vectors import is_vector

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 200, 1 << 21
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_RULE = re.compile(r"[-=_+:| ]{3,}|```[a-z]*")
_SPACES_AFTER_QUOTE = re.compile(r'"[ ]+(\r?\n?)$')
# An export quotes all its names but the first, which changes nothing for other readers.
_OUR_HEADER = re.compile(r'id([,\t])("([^"]|"")*+"\1)*+"[^",\t]*"\r?\n')
_NUMERIC = re.compile(r"[-+.,0-9eE\s\[\]]*")
_NULL = re.compile(r"(?<![^\t])\\N(?![^\t\r\n])|^\\\.(?![^\r\n])")  # or the line that ends a COPY
_WRITTEN_ESCAPE = re.compile(r"\\[\\bfnrtv]")
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|(.))")
_CONTROLS = bytes.maketrans(b"bfnrtv", b"\b\f\n\r\t\v")

# Quoted is RFC 4180, raw has no quoting, escaped is PostgreSQL's COPY text, and ours is an export.
Style = Literal["quoted", "raw", "escaped", "ours"]


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class BadQuotes(ValueError):
    """Its arguments are a line and the cause."""


def _unescaped(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, other = escape.groups()
    return (
        other.translate(_CONTROLS)
        if other
        else bytes([int(octal, 8) % 256 if octal else int(hexadecimal, 16)])
    )


def split(lines: Iterable[tuple[int, str]], delimiter: str, style: Style) -> Iterator[Row]:
    """The rows that hold anything, with their cells stripped unless an apostrophe guards them."""
    taken: list[tuple[int, str]] = []

    def texts() -> Iterator[str]:
        for number, line in lines:
            taken.append((number, line))
            if (
                style == "quoted"
                and line.rstrip("\r\n").endswith(" ")
                and not sum(text.count('"') for _, text in taken) % 2
            ):
                line = _SPACES_AFTER_QUOTE.sub(r'"\1', line)
            yield line

    csv.field_size_limit(MOST_LINE_CHARACTERS)
    quoting: Any = csv.QUOTE_MINIMAL if style in ("quoted", "ours") else csv.QUOTE_NONE
    try:
        for cells in csv.reader(
            texts(), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
        ):
            if style != "ours":
                cells = [cell if "'" in cell and is_guarded(cell) else cell.strip() for cell in cells]
            if style == "escaped":
                cells = [
                    _ESCAPE.sub(_unescaped, cell.encode()).decode() if "\\" in cell else cell
                    for cell in cells
                ]
            row = Row(taken[0][0], cells)
            taken.clear()
            if row.filled and (
                style == "ours" or not (_RULE.fullmatch(cells[0]) and _RULE.fullmatch("".join(cells)))
            ):
                yield row
    except csv.Error as error:
        raise BadQuotes(taken[0][0], f"a quoted cell is not closed properly ({error})") from None


def is_comment(row: Row) -> bool:
    return row.cells[0].startswith("#")


class Dialect:
    """Worked out from the first rows, where the user has not said."""

    def __init__(self, source: Source, layout: Layout, usual_delimiter: str) -> None:
        self._source, self._layout, self._skip, self._has_nulls = source, layout, layout.skip_lines, False
        first = next(self._lines(), (0, ""))[1]
        if stated := _SEP_LINE.fullmatch(first):  # Excel's way to name the delimiter
            self._skip += 1
        ours = _OUR_HEADER.fullmatch(first) if layout.header is not False else None
        named = stated or ours
        if layout.escapes and layout.delimiter not in (None, "\t"):
            raise source.error(None, "escapes are read only between tabs; pass no --delimiter")
        self.delimiter = ("\t" if layout.escapes else layout.delimiter) or (
            named[1] if named else self._likeliest_delimiter(usual_delimiter)
        )
        self.style: Style = "ours" if ours else self._style()
        self.sample = list(self._sample(self.delimiter, self.style))
        self.header: Row | None = None
        if self.sample:
            self._find_start()

    def _lines(self) -> Iterator[tuple[int, str]]:
        lines = self._source.lines(self._layout.encoding, self._skip)
        return (
            ((number, _NULL.sub("", line) if "\\" in line else line) for number, line in lines)
            if self._has_nulls
            else lines
        )

    def rows(self) -> Iterator[Row]:
        """The data, from the start."""
        rows = split(self._lines(), self.delimiter, self.style)
        return itertools.dropwhile(lambda row: row.line < self.sample[0].line, rows)

    def _sample(self, delimiter: str, style: Style) -> Iterator[Row]:
        size = 0
        for count, row in enumerate(itertools.islice(split(self._lines(), delimiter, style), _SAMPLE_ROWS)):
            yield row
            size += sum(map(len, row.cells))
            if size > _SAMPLE_CHARACTERS and count >= 10:
                break

    def _likeliest_delimiter(self, usual: str) -> str:
        """The one that cuts the most rows alike, and then the one that leaves numbers and lists whole."""

        def agreement(delimiter: str, style: Style) -> tuple[int, bool, int]:
            rows: list[Row] = []
            with contextlib.suppress(BadQuotes):
                rows.extend(self._sample(delimiter, style))
            widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
            last = rows[-1].cells if rows else []
            cuts_lists = any(
                cell[:1] == "[" and "]" not in cell and _NUMERIC.fullmatch(cell) for cell in last
            )
            numeric = sum(map(len, filter(_NUMERIC.fullmatch, last)))
            return (
                max(widths.values(), default=0) - cuts_lists,
                any(map(self._names_columns, rows[:1])),
                numeric,
            )

        scores = {"\t": max(agreement("\t", "quoted"), agreement("\t", "raw"))}
        if usual != "\t" or scores["\t"][0] <= 0:
            scores |= {delimiter: agreement(delimiter, "quoted") for delimiter in ";,|"}
        best = max(scores, key=scores.__getitem__)
        return best if scores[best][0] > 0 else usual

    def _style(self) -> Style:
        """Tabs come in three styles, and any line may be the first to tell them apart."""
        escapes = self._layout.escapes
        if escapes or self.delimiter != "\t":
            self._has_nulls = bool(escapes)
            return "escaped" if escapes else "quoted"
        has_quotes, nulls, first_escape, tabs = False, 0, 0, set[int]()
        for number, line in self._lines():
            if line.strip() and (tabs or "\t" in line):
                tabs.add(line.count("\t"))
            has_quotes = has_quotes or line[:1] == '"' or '\t"' in line or '\t "' in line
            if "\\" in line:
                line, count = _NULL.subn("", line)
                line, written = _WRITTEN_ESCAPE.subn("", line)
                nulls, first_escape = nulls + count, first_escape or (written and number)
                escapes = False if "\\" in line else escapes  # COPY would have doubled it
        self._has_nulls = bool(nulls) and self._layout.escapes is None
        if nulls and escapes is None:
            return "escaped"
        with contextlib.suppress(BadQuotes):
            if has_quotes:  # they are text if the lines make a table, and quoting would spoil it
                rows = split(self._lines(), "\t", "quoted")
                shapes = {(len(row.cells), "\n" in "".join(row.cells)) for row in rows if row.cells[1:]}
                if len(tabs) != 1 or [spans_lines for _, spans_lines in shapes] == [False]:
                    return "quoted"
        if first_escape and escapes is None:
            cause = "a backslash may be text, or an escape as in COPY; pass --no-escapes or --escapes"
            raise self._source.error(first_escape, cause)
        return "raw"

    def _names_columns(self, row: Row) -> bool:
        given = [*filter(None, [self._layout.id_column]), *self._layout.vector_columns]
        known = {*columns.ID_NAMES, *columns.VECTOR_NAMES, *map(columns.folded, given)}
        return any(columns.folded(cell) in known and not cell.isdigit() for cell in row.cells)

    def _find_start(self) -> None:
        """Drop the title lines from the sample, and take out the header."""
        rows, stated = self.sample, self.style == "ours" or self._layout.header
        start = 0
        if stated is None:
            usual = Counter(row.filled for row in rows[len(rows) // 2 :]).most_common(1)[0][0]
            full = (p for p, row in enumerate(rows) if _is_like_a_row(row, usual, len(_numbers(rows[-1]))))
            start = next(full, 0)
            for place, row in enumerate(rows[: start + 5]):
                if is_plainly_data(row):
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
        if not numbers or _has_list(row):
            return not _has_list(row)
        if not counts_up(numbers) or numbers[0] not in ("0", "1"):
            return False
        above_fractions = any(_fractions(below) or is_plainly_data(below) for below in rest[:20])
        if not row.cells[0] or (numbers[0] == "0" and above_fractions):
            self._source.note(f"line {row.line} is taken as the header; if it is data, pass --no-header")
            return True
        if numbers[0] == "0" or (above_fractions and len(numbers) > 3):
            raise self._source.error(row.line, "this may be data or a header; pass --header or --no-header")
        return False


def _has_list(row: Row) -> bool:
    return any(is_vector(cell) or bare_length(cell) for cell in row.cells)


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


def is_plainly_data(row: Row) -> bool:
    return _has_list(row) or 2 * _fractions(row) > row.filled


def _is_like_a_row(row: Row, usual: int, usual_numbers: int) -> bool:
    is_full = row.filled + (row.cells[0] == "" and row.filled > 1) >= usual
    return (
        is_plainly_data(row)
        or 2 * len(_numbers(row)) > max(usual_numbers, 2)
        or (is_full and not (is_comment(row) and len(row.cells) != usual))
    )
