"""JSON Lines, and JSON files that hold one array of such rows."""

import itertools
import json
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from pqdb.formats.batches import Batch, Layout, Line, Selection, gathered
from pqdb.formats.columns import ID_NAMES, Columns, Kind, folded
from pqdb.formats.streams import MOST_LINE_CHARACTERS, Source
from pqdb.formats.values import DECODER, from_json, to_json, vector_text
from pqdb.formats.vectors import as_vector, is_vector

Item = tuple[int, int, Any]  # a line, a length and a value
_ARRAY_OF_ROWS = re.compile(r"\s*\[\s*[\[{\]]")
_BETWEEN = re.compile(r"[\s,]*")
_CHUNK = 1 << 20


def read(source: Source, layout: Layout) -> Iterator[Batch]:
    opening = "".join(itertools.islice(source.text(layout.encoding, layout.skip_lines, 4096), 1))
    items = _array_items(source, layout) if _ARRAY_OF_ROWS.match(opening) else _line_items(source, layout)
    return gathered(source, _lines(source, layout, items))


def _line_items(source: Source, layout: Layout) -> Iterator[Item]:
    for number, line in source.lines(layout.encoding, layout.skip_lines):
        if text := line.strip().lstrip("\ufeff"):  # joined files have a BOM each
            try:
                yield number, len(text), from_json(text.removesuffix(","))
            except ValueError as error:
                hint = "; JSON Lines has one whole row on each line" if text == "{" else ""
                raise source.error(number, f"{error}{hint}") from None


def _array_items(source: Source, layout: Layout) -> Iterator[Item]:
    """The array's items one by one, since all of it may not fit in memory."""
    chunks = source.text(layout.encoding, layout.skip_lines, _CHUNK)
    text = next(chunks)
    start = text.index("[") + 1
    line = 1 + text.count("\n", 0, start)
    while True:
        gap = _BETWEEN.match(text, start)
        assert gap is not None
        line, start = line + gap[0].count("\n"), gap.end()
        if text[start : start + 1] == "]":
            if any(rest.strip() for rest in itertools.chain([text[start + 1 :]], chunks)):
                raise source.error(line, "more follows the end of the array")
            return
        try:
            value, end = DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            more = next(chunks, "") if len(text) - start < MOST_LINE_CHARACTERS else ""
            if not more:
                raise source.error(
                    line + text.count("\n", start, error.pos), f"not JSON: {error.msg}"
                ) from None
            text, start = text[start:] + more, 0
        except (ValueError, RecursionError) as error:
            raise source.error(line, error) from None
        else:
            yield line, end - start, value
            line, start = line + text.count("\n", start, end), end


def _kind(value: Any) -> Kind:
    return "list" if is_vector(value) else "number" if type(value) in (int, float) else "other"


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


def _lines(source: Source, layout: Layout, items: Iterator[Item]) -> Iterator[Line]:
    roles = None
    for number, size, value in items:
        try:
            row = {"vector": value} if isinstance(value, list) else value
            if not isinstance(row, dict):
                raise ValueError(f"expected an object or a list of numbers, got {reprlib.repr(value)}")
            if not row:
                raise ValueError("the row is empty")
            if roles is None:  # the first row's keys decide
                keys = list(row)
                roles = Columns(keys, list(map(_kind, row.values()))).roles(source, layout)
                used = {roles.id, *roles.vector, *roles.fields}
                ignored = {*layout.ignored, *(key for place, key in enumerate(keys) if place not in used)}
            if roles.id is None and layout.first_id is None and (row.keys() - ignored) & set(ID_NAMES):
                raise ValueError("this row has an id, and the first had none")
            id = None if roles.id is None else _take(row, keys[roles.id])
            parts = [_take(row, keys[place]) for place in roles.vector]
            vector = as_vector(parts[0] if roles.is_list else parts) if parts else None
            fields = {key: item for key, item in row.items() if key not in ignored}
            metadata = with_nested(fields) if fields and layout.wants in ("rows", "labels") else None
        except ValueError as error:
            raise source.error(number, error) from None
        yield Line(number, size, id, vector, metadata)


def write_lines(stream: IO[bytes], names: Sequence[str], lines: Iterable[Sequence[Any]]) -> int:
    count = 0
    for line in lines:
        stream.write(f"{to_json(dict(zip(names, line, strict=True)))}\n".encode())
        count += 1
    return count


def write(stream: IO[bytes], selection: Selection, as_array: bool = False) -> None:
    before = "[" if as_array else ""
    for id, vector, metadata in selection.records():
        middle = f'"vector": {vector_text(vector)}, ' if selection.with_vectors else ""
        stream.write(f'{before}{{"id": {to_json(id)}, {middle}"metadata": {to_json(metadata)}}}\n'.encode())
        before = "," if as_array else ""
    if as_array:
        stream.write(b"]\n" if selection.count else b"[]\n")
