"""How a CSV file is cut into cells: its delimiter, and its quotes or escapes."""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from pqdb.formats.batches import Layout
from pqdb.formats.escaping import is_escaped
from pqdb.formats.header import Row, first_rows, has_known_names
from pqdb.formats.streams import MAX_LINE_CHARACTERS, Source

_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)  # Excel's way to name the delimiter
_RULE = re.compile(r"[-=_+:| ]{3,}|```[a-z]*")  # a row of dashes, or the fence of a Markdown block
_SPACES_AFTER_QUOTE = re.compile(r'"[ ]+(\r?\n?)$')
# An export quotes all its names but the first, which changes nothing for other readers.
_EXPORT_HEADER = re.compile(r'id([,\t])("([^"]|"")*+"\1)*+"[^",\t]*"\r?\n')
_NUMERIC = re.compile(r"[-+.,0-9eE\s\[\]]*")
_NUMERIC_WITH_BARS = re.compile(r"[-+.,0-9eE\s\[\]|]*")
_COPY_NULL = re.compile(r"(?<![^\t])\\N(?![^\t\r\n])|^\\\.(?![^\r\n])")  # or the line that ends a COPY
_COPY_WRITTEN_ESCAPE = re.compile(r"\\[\\bfnrtv]")  # those that COPY writes; it reads more
_COPY_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|(.))")
_COPY_CONTROLS = bytes.maketrans(b"bfnrtv", b"\b\f\n\r\t\v")

# "quoted" is RFC 4180, "raw" has no quoting, "copy" is PostgreSQL's COPY text, and "export" is pqdb's own.
Style = Literal["quoted", "raw", "copy", "export"]


class BadQuotes(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class _Fit(NamedTuple):
    """How well a delimiter cuts the first rows. The earlier a measure, the more it counts."""

    rows_of_one_width: int
    finds_known_names: bool
    numeric_characters: int  # in the cells of the last row that hold nothing else


def _unescaped(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = escape.groups()
    if letter:
        return letter.translate(_COPY_CONTROLS)
    return bytes([int(octal, 8) % 256 if octal else int(hexadecimal, 16)])


def _cleaned(cell: str, style: Style) -> str:
    if not is_escaped(cell):
        cell = cell.strip()
    if style == "copy" and "\\" in cell:
        return _COPY_ESCAPE.sub(_unescaped, cell.encode()).decode()
    return cell


def _is_rule(cells: list[str]) -> bool:
    return bool(_RULE.fullmatch(cells[0]) and _RULE.fullmatch("".join(cells)))


def _split(lines: Iterable[tuple[int, str]], delimiter: str, style: Style) -> Iterator[Row]:
    """The rows that hold anything. A quoted cell may span lines."""
    first_line = None  # of the row that is being read

    def texts() -> Iterator[str]:
        nonlocal first_line
        quotes = 0
        for number, line in lines:
            if first_line is None:
                first_line, quotes = number, 0
            quotes += line.count('"')
            if style == "quoted" and quotes % 2 == 0 and line.rstrip("\r\n").endswith(" "):
                line = _SPACES_AFTER_QUOTE.sub(r'"\1', line)  # the csv module would refuse them
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    quoting: Any = csv.QUOTE_MINIMAL if style in ("quoted", "export") else csv.QUOTE_NONE
    reader = csv.reader(texts(), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if style != "export":  # most cells need only a strip, and a file has millions
                cells = [_cleaned(c, style) if "'" in c or "\\" in c else c.strip() for c in cells]
            row = Row(first_line or 0, cells)
            first_line = None
            if row.filled and (style == "export" or not _is_rule(cells)):
                yield row
    except csv.Error as error:
        raise BadQuotes(first_line or 0, f"a quoted cell is not closed properly ({error})") from None


class Dialect:
    """Worked out from the file, where the user has not said."""

    def __init__(self, source: Source, layout: Layout, usual_delimiter: str) -> None:
        if layout.escapes and layout.delimiter not in (None, "\t"):
            raise source.error(None, "escapes are read only between tabs; pass no --delimiter")
        self._source, self._layout = source, layout
        self._skip = layout.skip_lines
        self._has_nulls = bool(layout.escapes)
        _, first = next(self._lines(), (0, ""))
        if sep_line := _SEP_LINE.fullmatch(first):
            self._skip += 1
        export_header = _EXPORT_HEADER.fullmatch(first) if layout.header is not False else None
        if layout.escapes or layout.delimiter:
            self.delimiter = layout.delimiter or "\t"
        elif stated := sep_line or export_header:
            self.delimiter = stated[1]
        else:
            self.delimiter = self._likeliest_delimiter(usual_delimiter)
        self.style: Style = "export" if export_header else self._style()

    def rows(self) -> Iterator[Row]:
        """From the start of the file."""
        return _split(self._lines(), self.delimiter, self.style)

    def _lines(self) -> Iterator[tuple[int, str]]:
        for number, line in self._source.lines(self._layout.encoding, self._skip):
            yield number, _COPY_NULL.sub("", line) if self._has_nulls and "\\" in line else line

    def _fit(self, delimiter: str, style: Style) -> _Fit:
        rows: list[Row] = []
        with contextlib.suppress(BadQuotes):
            rows.extend(first_rows(_split(self._lines(), delimiter, style)))
        if not rows:
            return _Fit(0, False, 0)
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        alike = max(widths.values(), default=0)
        # Where numbers have no points, 1|0,5|0,25 is three cells, and not a list of lists.
        has_points = any("." in cell for row in rows for cell in row.cells)
        pattern = _NUMERIC_WITH_BARS if has_points else _NUMERIC
        numeric = [cell for cell in rows[-1].cells if pattern.fullmatch(cell)]
        if any(cell.startswith("[") and "]" not in cell for cell in numeric):  # it cuts a list in two
            alike -= 1
        return _Fit(alike, has_known_names(rows[0], self._layout), sum(map(len, numeric)))

    def _likeliest_delimiter(self, usual: str) -> str:
        fits = {"\t": max(self._fit("\t", "quoted"), self._fit("\t", "raw"))}
        if usual != "\t" or fits["\t"].rows_of_one_width <= 0:
            fits |= {delimiter: self._fit(delimiter, "quoted") for delimiter in ";,|"}
        best = max(fits, key=fits.__getitem__)
        return best if fits[best].rows_of_one_width > 0 else usual

    def _style(self) -> Style:
        if self._layout.escapes:
            return "copy"
        return self._style_between_tabs() if self.delimiter == "\t" else "quoted"

    def _style_between_tabs(self) -> Style:
        """Any line may be the first to tell the styles apart, so all are read."""
        may_be_copy = self._layout.escapes is None
        has_quotes, has_nulls, first_escape_line = False, False, None
        tab_counts: set[int] = set()
        for number, line in self._lines():
            if line.strip() and (tab_counts or "\t" in line):
                tab_counts.add(line.count("\t"))
            if line.startswith('"') or '\t"' in line or '\t "' in line:
                has_quotes = True
            if "\\" in line:
                line, nulls = _COPY_NULL.subn("", line)
                line, escapes = _COPY_WRITTEN_ESCAPE.subn("", line)
                has_nulls = has_nulls or nulls > 0
                if escapes and first_escape_line is None:
                    first_escape_line = number
                if "\\" in line:  # COPY would have doubled it
                    may_be_copy = False
        self._has_nulls = has_nulls and self._layout.escapes is None
        if has_nulls and may_be_copy:
            return "copy"
        if has_quotes and self._are_quotes_syntax(lines_are_alike=len(tab_counts) == 1):
            return "quoted"
        if first_escape_line is not None and may_be_copy:
            cause = "a backslash may be text, or an escape as in COPY; pass --no-escapes or --escapes"
            raise self._source.error(first_escape_line, cause)
        return "raw"

    def _are_quotes_syntax(self, lines_are_alike: bool) -> bool:
        """Quotes are text if the lines make a table as they are, and reading the quotes would spoil it."""
        try:
            rows = (row for row in _split(self._lines(), "\t", "quoted") if len(row.cells) > 1)
            shapes = {(len(row.cells), "\n" in "".join(row.cells)) for row in rows}
        except BadQuotes:
            return False
        return not lines_are_alike or [spans_lines for _, spans_lines in shapes] == [False]
