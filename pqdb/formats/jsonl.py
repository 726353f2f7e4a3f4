"""JSON: one row after another, one array of rows, or one object that holds a table."""

import itertools
import json
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from pqdb.formats import description, dumps
from pqdb.formats.batches import Batch, Layout, Line, Selection, gathered
from pqdb.formats.columns import ID_NAMES, VECTOR_NAMES, Columns, folded
from pqdb.formats.streams import Source
from pqdb.formats.values import DECODER, to_json, vector_text
from pqdb.formats.vectors import as_vector, is_vector

Item = tuple[int, int, Any]  # a line, a length and a value
MOST_VALUE_CHARACTERS = 1 << 31
_ARRAY_OF_ROWS = re.compile(r"[\s\ufeff]*\[(?=\s*[\[{\]])")
_BETWEEN = re.compile(r"[\s,\ufeff]*")  # joined files have a BOM each
_CHUNK, _LONGEST_WORD = 1 << 20, len("\\ud83d\\ude00")


def read(source: Source, layout: Layout) -> Iterator[Batch]:
    items = _items(source, layout)
    first = list(itertools.islice(items, 2))
    described = _description(source, *first[0]) if first else {}
    if len(first) == 1 and isinstance(first[0][2], dict) and not described:
        try:
            rows = dumps.rows_in(first[0][2], source, layout)
        except (TypeError, AttributeError) as error:
            raise ValueError(f"it is laid out like no known table ({error})") from None
        if rows is not None:
            numbered = ((number, 0, row) for number, row in enumerate(rows))
            return gathered(source, _lines(source, layout, numbered, "row"), "row")
    return gathered(
        source, _lines(source, layout, itertools.chain(first, items), "line", described), "line", described
    )


def _description(source: Source, line: int, _: int, row: Any) -> dict[str, Any]:
    """Taken out of an export's first row."""
    own = row.get(description.KEY) if isinstance(row, dict) else None
    try:
        return (
            description.from_json(row.pop(description.KEY))
            if isinstance(own, dict) and "spaces" in own
            else {}
        )
    except ValueError as error:
        raise source.error(line, error) from None


def _spaces_key(row: dict[str, Any]) -> str | None:
    """The key of an object of named vectors, as an export and Qdrant have."""
    for key, value in row.items():
        if (
            folded(key) in VECTOR_NAMES
            and isinstance(value, dict)
            and value
            and all(map(is_vector, value.values()))
        ):
            return key
    return None


def _named_vectors(named: Any) -> dict[str, Any]:
    if not isinstance(named, dict):
        raise ValueError(f"expected an object of named vectors, got {reprlib.repr(named)}")
    return {name: as_vector(each) for name, each in named.items() if each is not None}


def _items(source: Source, layout: Layout) -> Iterator[Item]:
    """The file's values, or those of its one array, one by one since they may not fit in memory together."""
    chunks = source.text(layout.encoding, layout.skip_lines, _CHUNK)
    text, start, line = next(chunks, ""), 0, layout.skip_lines + 1
    in_array = _ARRAY_OF_ROWS.match(text)
    end, is_closed = in_array.end() if in_array else 0, False
    while True:
        end = _BETWEEN.match(text, end).end()  # type: ignore[union-attr]
        line, start = line + _line_ends(text, start, end), end
        if in_array and not is_closed and text[start : start + 1] == "]":
            end, is_closed = start + 1, True
            continue
        if is_closed and start < len(text):
            raise source.error(line, "more follows the end of the array")
        try:
            value, end = DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            is_cut = error.pos >= len(text) - _LONGEST_WORD or error.msg.startswith("Unterminated")
            if is_cut and len(text) - start >= MOST_VALUE_CHARACTERS:
                raise source.error(
                    line, f"the value is over the limit of {MOST_VALUE_CHARACTERS:,} characters"
                ) from None
            if is_cut and (more := "".join(itertools.islice(chunks, 1 + (len(text) - start) // _CHUNK))):
                text, start, end = (
                    text[start:] + more,
                    0,
                    0,
                )  # twice as much, so that parsing again costs little
                continue
            if start == len(text) and (is_closed or not in_array):
                return
            found = line + _line_ends(text, start, error.pos)
            where = f"character {error.colno}" if found == line else f"line {found}"
            raise source.error(line, f"not JSON: {error.msg.removesuffix(' at')} at {where}") from None
        except RecursionError:
            raise source.error(line, "the JSON is nested too deeply") from None
        except ValueError as error:
            raise source.error(line, error) from None
        yield line, end - start, value


def _line_ends(text: str, start: int, end: int) -> int:
    return text.count("\n", start, end) or (text.count("\r", start, end) if end < len(text) else 0)


def _take(row: dict[str, Any], key: str) -> Any:
    if key not in row:
        key = next((other for other in row if folded(other) == folded(key)), key)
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


def _lines(
    source: Source, layout: Layout, items: Iterator[Item], unit: str, described: Any = None
) -> Iterator[Line]:
    roles, key, spaces = None, None, None
    for number, size, value in items:
        try:
            row = {"vector": value} if isinstance(value, list) else value
            if not isinstance(row, dict):
                raise ValueError(f"expected an object or a list of numbers, got {reprlib.repr(value)}")
            if not row:
                raise ValueError("the row is empty")
            if roles is None:  # the first row's keys decide
                keys, key = list(row), "vectors" if described else _spaces_key(row)
                roles = Columns.of_row(row).roles(source, layout, {} if key else None)
                used = {roles.id, *roles.vector, *roles.fields, *roles.spaces.values()}
                ignored = {*layout.ignored, *(name for place, name in enumerate(keys) if place not in used)}
            if roles.id is None and layout.first_id is None and (row.keys() - ignored) & set(ID_NAMES):
                raise ValueError("this row has an id, and the first had none")
            id = None if roles.id is None else _take(row, keys[roles.id])
            parts = [_take(row, keys[place]) for place in roles.vector]
            vector = as_vector(parts[0] if roles.is_list else parts) if parts else None
            if key or roles.spaces:
                spaces = _named_vectors(row.pop(key, None) or {}) if key else {}
                spaces |= _named_vectors({name: row.pop(keys[at], None) for name, at in roles.spaces.items()})
            fields = {name: item for name, item in row.items() if name not in ignored}
            metadata = with_nested(fields) if fields and layout.wants in ("rows", "labels") else None
        except ValueError as error:
            raise source.error(number, error, unit) from None
        yield Line(number, size, id, vector, metadata, spaces if layout.wants == "rows" else None)


def write_lines(stream: IO[bytes], names: Sequence[str], lines: Iterable[Sequence[Any]]) -> int:
    count = 0
    for line in lines:
        stream.write(f"{to_json(dict(zip(names, line, strict=True)))}\n".encode())
        count += 1
    return count


def write(stream: IO[bytes], selection: Selection, as_array: bool = False) -> None:
    before, is_named = "[" if as_array else "", "spaces" in selection.described
    after = f', "{description.KEY}": {to_json(description.as_json(selection.described))}' if is_named else ""
    for id, vector, metadata in selection.records():
        middle = f'"vector": {vector_text(vector)}, ' if selection.with_vectors else ""
        if selection.spaces:
            named = ", ".join(f"{to_json(name)}: {vector_text(each)}" for name, each in vector.items())
            middle = f'"vectors": {{{named}}}, '
        stream.write(
            f'{before}{{"id": {to_json(id)}, {middle}"metadata": {to_json(metadata)}{after}}}\n'.encode()
        )
        before, after = "," if as_array else "", ""
    if as_array:
        stream.write(b"]\n" if selection.count else b"[]\n")
