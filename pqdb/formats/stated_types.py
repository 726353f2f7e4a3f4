"""The types that a user states for the fields of a file whose values have types already, such as JSON."""

from collections.abc import Iterator
from typing import Any

from pqdb.formats import cells
from pqdb.formats.batches import Batch, Layout
from pqdb.formats.columns import spelling_among
from pqdb.formats.escaping import exported_cell
from pqdb.formats.numbers import SheetNumber
from pqdb.formats.streams import Source


def applied(source: Source, layout: Layout, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Each of those fields is read again from its text, as a CSV column of that type is."""
    unused = dict.fromkeys(layout.types)
    for batch in batches:
        rows = [
            (number, row) for number, row in zip(batch.numbers, batch.metadata or (), strict=False) if row
        ]
        names = dict.fromkeys(name for _, row in rows for name in row)
        for asked, type in layout.types.items():
            if (name := spelling_among(names, asked)) is not None:
                unused.pop(asked, None)
                _convert(source, layout, batch.unit, rows, cells.Column(name, type))
        yield batch
    for asked in unused:
        source.note(f"no row has a field {asked!r} for --type to apply to")


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return SheetNumber(value) if type(value) is float else exported_cell(value)


def _convert(
    source: Source, layout: Layout, unit: str, rows: list[tuple[int, dict[str, Any]]], column: cells.Column
) -> None:
    name = column.name
    texts = [(number, row, _text(row[name])) for number, row in rows if row.get(name) is not None]
    for number, _, text in texts:
        column.see(number, text)
    try:
        column.settle(layout.decimal, layout.date_order)
    except cells.Ambiguous as error:
        raise source.error(error.line, error, unit) from None
    for number, row, text in texts:
        try:
            row[name] = column.value(text)
        except ValueError as error:
            raise source.error(number, error, unit) from None
