"""Hits as text for a terminal and as HTML for a notebook. Users' text is shortened and escaped."""

import html
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 20, 12, 80


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxdict, self.maxstring, self.maxother = 3, _MOST_COLUMNS, _MOST_CHARACTERS, 120

    def repr_float(self, value: float, _: int) -> str:
        return repr(float(f"{value:.6g}"))

    def repr_datetime(self, value: Any, _: int) -> str:
        return str(value)

    repr_date = repr_time = repr_timedelta = repr_datetime


brief = _Brief().repr


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    return text if text.isprintable() else repr(text)


def listing(name: str, lines: Sequence[str], count: int) -> str:
    """`lines` are for the first of so many items."""
    rest = [f"... {count - len(lines):,} more"] if count > len(lines) else []
    body = "".join(f"  {line},\n" for line in [*lines, *rest])
    return f"{name}([\n{body}])" if body else f"{name}([])"


def counted(shown: int, count: int, items: str) -> str:
    return f"{count:,} {items}" if shown == count else f"{shown} of {count:,} {items}"


def _cell(tag: str, value: Any) -> str:
    is_plain = type(value) is str and value.isprintable() and len(value) <= _MOST_CHARACTERS
    return f"<{tag}>{html.escape(value if is_plain else brief(value))}</{tag}>"


def table(rows: Sequence[dict[Any, Any]], caption: str) -> str:
    """A column for each key. The classes keep a notebook from reading dollars as mathematics."""

    def line(tag: str, values: Iterable[Any]) -> str:
        return "<tr>" + "".join(_cell(tag, value) for value in values) + "</tr>"

    columns = list(dict.fromkeys(name for row in rows for name in row))[: 2 * _MOST_COLUMNS]
    body = "".join(line("td", (row.get(name, "") for name in columns)) for row in rows)
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(caption)}</caption>'
        f"<thead>{line('th', columns)}</thead><tbody>{body}</tbody></table>"
    )
