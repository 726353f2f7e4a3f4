"""What commands print: results on stdout, and messages and progress on stderr."""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import click

from pqdb.formats.batches import Progress
from pqdb.formats.escaping import printable
from pqdb.formats.values import id_text, tagged, to_json
from pqdb.results.records import Info
from pqdb.results.summaries import counted
from pqdb.rows.head import DEFAULT_SPACE

_MAX_FIELDS, _WIDEST_CELL = 12, 60  # of a table
_STAGES = {"cells": "fitting cells"}
_NEARLY_DONE = 0.999


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def line(text: str) -> None:
    print(printable(text))


def print_json(value: Any) -> None:
    """In ASCII, so that it is the same under every encoding."""
    print(json.dumps(tagged(value)))


def result(as_json: bool, value: Any, text: str) -> None:
    """Print a command's result, as JSON or as a sentence."""
    if as_json:
        print_json(value)
    else:
        line(text)


def json_list(values: Iterable[Any]) -> None:
    """One JSON array, printed as its items come."""
    print("[", end="")
    separator = ""
    for value in values:
        print(separator + json.dumps(tagged(value)), end="")
        separator = ", "
    print("]")


def shape(info: Info) -> str:
    """A collection's spaces and text index in a few words."""
    parts = []
    for name, space in info.spaces.items():
        words = f"{counted(space.dim, 'dimension')}, {space.metric}" + (", multi" if space.multi else "")
        parts.append(words if name == DEFAULT_SPACE else f"{name}: {words}")
    if info.text:
        parts.append(f"text in {', '.join(info.text)}")
    return "; ".join(parts) or "no vectors"


def pairs(lines: Mapping[str, str]) -> None:
    width = max(map(len, lines))
    for name, value in lines.items():
        line(f"{name:{width}}  {value}")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[int] = ()) -> None:
    """Aligned columns. Lines are never wrapped, so that an id can be copied whole."""
    from rich.cells import cell_len

    lines = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, row in enumerate(lines):
        cells = []
        for place, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if place in numeric else cell + padding)
        click.secho("  ".join(cells).rstrip(), bold=True if number == 0 else None)


def field_text(value: Any) -> str:
    text = value if isinstance(value, str) else to_json(value)
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def row_table(rows: Sequence[Any], figures: Mapping[str, Sequence[str]]) -> None:
    """Records or hits: the id, some figures, and a column for each of the first fields."""
    fields = list(dict.fromkeys(name for row in rows for name in row.metadata))
    shown = fields[:_MAX_FIELDS]
    lines = [
        [
            id_text(row.id),
            *(column[place] for column in figures.values()),
            *(field_text(row.metadata.get(name, "")) for name in shown),
        ]
        for place, row in enumerate(rows)
    ]
    table(["id", *figures, *shown], lines, range(1, 1 + len(figures)))
    if len(fields) > len(shown):
        say(f"{len(fields) - len(shown)} more fields are not shown; --json has them all")


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """A `progress(stage, done, total)` that draws on a terminal, and does nothing elsewhere."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import console, progress

    with progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("starting", total=None)

        def update(stage: str, done: int, total: int) -> None:
            # A task that reaches its total stops its clock for good, and more stages may follow.
            share = min(done / max(total, 1), _NEARLY_DONE)
            bar.update(task, description=printable(_STAGES.get(stage, stage)), completed=share, total=1)

        yield update
