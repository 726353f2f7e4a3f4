"""What commands print: results on stdout, and messages and progress on stderr."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import click

from pqdb.formats.values import id_text, tagged, to_json
from pqdb.results.records import Info
from pqdb.results.summaries import counted
from pqdb.rows.head import DEFAULT_SPACE

Progress = Callable[[str, int, int], None]
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_MOST_FIELDS, _WIDEST_CELL = 12, 60
_STAGES = {"cells": "fitting cells"}


def printable(text: str) -> str:
    """Stored text must not move the cursor or break a line."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def result(as_json: bool, value: Any, text: str = "") -> None:
    """Print a command's result, as JSON or as a sentence."""
    print(json.dumps(tagged(value)) if as_json else printable(text))


def json_list(values: Iterable[Any]) -> None:
    """One JSON array, printed as its items come."""
    print("[", end="")
    for number, value in enumerate(values):
        print(", " * bool(number) + json.dumps(tagged(value)), end="")
    print("]")


def shape(info: Info) -> str:
    """A collection's spaces and text index in a few words."""
    parts = [
        f"{name}: " * (name != DEFAULT_SPACE) + f"{counted(own.dim, 'dimension')}, {own.metric}"
        for name, own in info.spaces.items()
    ]
    return "; ".join(parts + [f"text in {', '.join(info.text)}"] * bool(info.text)) or "no vectors"


def pairs(lines: Mapping[str, str]) -> None:
    width = max(map(len, lines))
    for name, value in lines.items():
        print(printable(f"{name:{width}}  {value}"))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[int] = ()) -> None:
    """Aligned columns. Lines are never wrapped, so that an id can be copied whole."""
    from rich.cells import cell_len

    lines = [list(map(printable, line)) for line in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = []
        for place, (cell, width) in enumerate(zip(line, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if place in numeric else cell + padding)
        click.secho("  ".join(cells).rstrip(), bold=number == 0 or None)


def field_text(value: Any) -> str:
    text = value if isinstance(value, str) else to_json(value)
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def row_table(rows: Sequence[Any], figures: Mapping[str, Sequence[str]]) -> None:
    """Records or hits: the id, some figures, and a column for each of the first fields."""
    fields = list(dict.fromkeys(name for row in rows for name in row.metadata))
    shown = fields[:_MOST_FIELDS]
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

    columns = progress.SpinnerColumn(), *progress.Progress.get_default_columns()[:3]
    with progress.Progress(
        *columns,
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("starting", total=None)

        def update(stage: str, done: int, total: int) -> None:
            # A task that reaches its total stops its clock for good, and more stages may follow.
            share = min(done / max(total, 1), 0.999)
            bar.update(task, description=_STAGES.get(stage, stage), completed=share, total=1)

        yield update
