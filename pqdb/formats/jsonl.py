"""JSON: one row after another, one array of rows, or one object that holds a table."""

import itertools
import json
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

from pqdb.formats import description, dumps
from pqdb.formats.batches import Batch, Layout, ParsedRow, Selection, in_batches
from pqdb.formats.columns import ID_NAMES, VECTOR_NAMES, Columns, normalized, spelling_among
from pqdb.formats.streams import Source
from pqdb.formats.values import DECODER, to_json, vector_text
from pqdb.formats.vectors import as_matrix, as_vector, is_vector
from pqdb.inputs.options import Space

MAX_VALUE_CHARACTERS = 1 << 31
_ARRAY_OF_ROWS = re.compile(r"\s*\[(?=\s*[\[{\]])")
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")  # files that were joined have a byte order mark each
_LONGEST_TOKEN = len("\\ud83d\\ude00")  # an error this near the end may be from cutting the text there
_CHUNK_CHARACTERS = 1 << 18


class _Value(NamedTuple):
    number: int  # of its line, or its row
    characters: int
    content: Any


def read(source: Source, layout: Layout) -> Iterator[Batch]:
    values = _values(source, layout)
    first = list(itertools.islice(values, 2))
    options = _take_description(source, first[0]) if first else {}
    if len(first) == 1 and isinstance(first[0].content, dict) and not options:
        try:
            rows = dumps.rows_in(first[0].content, source, layout)
        except (TypeError, AttributeError) as error:
            raise ValueError(f"it is laid out like no known table ({error})") from None
        if rows is not None:
            numbered = (_Value(number, 0, row) for number, row in enumerate(rows))
            return in_batches(source, _rows(source, layout, numbered, "row", None), "row")
    parsed = _rows(source, layout, itertools.chain(first, values), "line", options.get("spaces"))
    return in_batches(source, parsed, "line", options)


def _take_description(source: Source, first: _Value) -> dict[str, Any]:
    """The collection's options, out of an export's first row."""
    own = first.content.get(description.KEY) if isinstance(first.content, dict) else None
    if not isinstance(own, dict) or "spaces" not in own:
        return {}
    try:
        return description.from_json(first.content.pop(description.KEY))
    except ValueError as error:
        raise source.error(first.number, error) from None


def _pieces(source: Source, layout: Layout) -> Iterator[str]:
    if layout.skip_lines:
        return (line for _, line in source.lines(layout.encoding, layout.skip_lines))
    return source.text(layout.encoding)


def _more(pieces: Iterator[str], characters: int) -> str:
    """At least so many characters, unless the file ends first."""
    taken = []
    while characters > 0 and (piece := next(pieces, "")):
        taken.append(piece)
        characters -= len(piece)
    return "".join(taken)


def _values(source: Source, layout: Layout) -> Iterator[_Value]:
    """The file's values, or those of its one array, one by one since they may not fit in memory together."""
    pieces = _pieces(source, layout)
    text = _more(pieces, _CHUNK_CHARACTERS)
    in_array, is_closed = _ARRAY_OF_ROWS.match(text), False
    line = layout.skip_lines + 1  # of `start`
    start, end = 0, in_array.end() if in_array else 0  # of the latest value in `text`
    while True:
        end = _BETWEEN_VALUES.match(text, end).end()  # type: ignore[union-attr]
        line, start = line + _line_ends(text, start, end), end
        if in_array and not is_closed and text.startswith("]", start):
            end, is_closed = start + 1, True
            continue
        if is_closed and start < len(text):
            raise source.error(line, "more follows the end of the array")
        try:
            content, end = DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            length = len(text) - start
            may_be_cut = error.pos >= len(text) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
            if may_be_cut and length >= MAX_VALUE_CHARACTERS:
                cause = f"the value is over the limit of {MAX_VALUE_CHARACTERS:,} characters"
                raise source.error(line, cause) from None
            # Doubling the text keeps the cost of parsing it again in proportion.
            if may_be_cut and (more := _more(pieces, max(length, _CHUNK_CHARACTERS))):
                text = text[start:] + more
                start = end = 0
                continue
            if not length and (is_closed or not in_array):
                return
            found = line + _line_ends(text, start, error.pos)
            where = f"character {error.colno}" if found == line else f"line {found}"
            raise source.error(line, f"not JSON: {error.msg.removesuffix(' at')} at {where}") from None
        except RecursionError:
            raise source.error(line, "the JSON is nested too deeply") from None
        except ValueError as error:
            raise source.error(line, error) from None
        yield _Value(line, end - start, content)


def _line_ends(text: str, start: int, end: int) -> int:
    """A carriage return at the very end is not counted, since a line feed may follow it."""
    return text.count("\n", start, end) or (text.count("\r", start, end) if end < len(text) else 0)


def _spaces_key(row: dict[str, Any]) -> str | None:
    """The key of an object of named vectors, as an export and Qdrant have."""
    for key, value in row.items():
        if isinstance(value, dict) and normalized(key) in VECTOR_NAMES:
            cells = [each for each in value.values() if each is not None]
            if cells and all(isinstance(each, list) or is_vector(each) for each in cells):
                return key
    return None


def _take(row: dict[str, Any], key: str) -> Any:
    if key not in row:
        key = spelling_among(row, key) or key
    if row.get(key) is None:
        raise ValueError(f"the row has no {key!r}")
    return row.pop(key)


def with_nested(fields: dict[str, Any]) -> dict[str, Any]:
    """A dict called `metadata` holds the row's own fields, as in an export."""
    if "metadata" not in fields or not isinstance(fields["metadata"], dict | None):
        return fields
    nested = fields.pop("metadata") or {}
    for name in fields.keys() & nested.keys():
        if fields[name] != nested[name]:
            raise ValueError(f"the field {name!r} has one value in 'metadata' and another beside it")
    return fields | nested


class _RowParser:
    """Splits objects into an id, vectors and metadata, by the keys of the `first`. Errors are ValueErrors."""

    def __init__(
        self, source: Source, layout: Layout, first: dict[str, Any], described: Mapping[str, Space] | None
    ) -> None:
        """`described` has the spaces of an export, and is None for any other file."""
        self._described = described or {}
        self._takes_matrices: dict[str | None, bool] = {}
        self._layout, self._keys = layout, list(first)
        self._spaces_key = _spaces_key(first) if described is None else "vectors"
        self._roles = roles = Columns.of_row(first).roles(source, layout, {} if self._spaces_key else None)
        used = {roles.id, *roles.vector, *roles.fields, *roles.spaces.values()}
        self._ignored = {*layout.ignored, *(key for place, key in enumerate(first) if place not in used)}
        self._keeps_id = roles.id in roles.fields

    def _id(self, row: dict[str, Any]) -> Any:
        if self._roles.id is None:
            if self._layout.first_id is None and (row.keys() - self._ignored) & set(ID_NAMES):
                raise ValueError("this row has an id, and the first had none")
            return None
        key = self._keys[self._roles.id]
        id = _take(row, key)
        if self._keeps_id:
            row[key] = id
        return id

    def _vectors(self, space: str | None, cell: Any) -> Any:
        if space not in self._takes_matrices:
            self._takes_matrices[space] = self._layout.takes_matrices(space, self._described, cell)
        return as_matrix(cell) if self._takes_matrices[space] else as_vector(cell)

    def _named_vectors(self, named: Any) -> dict[str, Any]:
        if not isinstance(named, dict):
            raise ValueError(f"expected an object of named vectors, got {reprlib.repr(named)}")
        return {name: self._vectors(name, each) for name, each in named.items() if each is not None}

    def _spaces(self, row: dict[str, Any]) -> dict[str, Any] | None:
        if not self._spaces_key and not self._roles.spaces:
            return None
        spaces = self._named_vectors(row.pop(self._spaces_key, None) or {}) if self._spaces_key else {}
        chosen = {name: row.pop(self._keys[place], None) for name, place in self._roles.spaces.items()}
        spaces |= self._named_vectors(chosen)
        return spaces if self._layout.wants == "rows" else None

    def parse(self, value: _Value, row: dict[str, Any]) -> ParsedRow:
        id, vector, metadata = self._id(row), None, None
        if parts := [_take(row, self._keys[place]) for place in self._roles.vector]:
            vector = self._vectors(None, parts[0] if self._roles.is_list else parts)
        spaces = self._spaces(row)
        fields = {name: item for name, item in row.items() if name not in self._ignored}
        if fields and self._layout.wants_metadata:
            metadata = with_nested(fields)
        return ParsedRow(value.number, value.characters, id, vector, metadata, spaces)


def _rows(
    source: Source, layout: Layout, values: Iterator[_Value], unit: str, described: Mapping[str, Space] | None
) -> Iterator[ParsedRow]:
    parser = None
    for value in values:
        try:
            row = {"vector": value.content} if isinstance(value.content, list) else value.content
            if not isinstance(row, dict):
                raise ValueError(f"expected an object or a list of numbers, got {reprlib.repr(row)}")
            if not row:
                raise ValueError("the row is empty")
            parser = parser or _RowParser(source, layout, row, described)
            parsed = parser.parse(value, row)
        except ValueError as error:
            raise source.error(value.number, error, unit) from None
        yield parsed


def write_lines(stream: IO[bytes], names: Sequence[str], lines: Iterable[Sequence[Any]]) -> int:
    """An object for each row of values. Returns the number of rows."""
    count = 0
    for line in lines:
        stream.write(f"{to_json(dict(zip(names, line, strict=True)))}\n".encode())
        count += 1
    return count


def write(stream: IO[bytes], selection: Selection, as_array: bool = False) -> None:
    for number, (id, vector, metadata) in enumerate(selection.records()):
        members = [f'"id": {to_json(id)}']
        if selection.spaces:
            named = ", ".join(f"{to_json(name)}: {vector_text(each)}" for name, each in vector.items())
            members.append(f'"vectors": {{{named}}}')
        elif selection.with_vectors:
            members.append(f'"vector": {vector_text(vector)}')
        members.append(f'"metadata": {to_json(metadata)}')
        if number == 0 and "spaces" in selection.options:
            members.append(f'"{description.KEY}": {to_json(description.as_json(selection.options))}')
        if as_array:
            stream.write(b"," if number else b"[")
        stream.write(f"{{{', '.join(members)}}}\n".encode())
    if as_array:
        stream.write(b"]\n" if selection.count else b"[]\n")
