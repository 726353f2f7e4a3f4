"""How users' text stays text: in a spreadsheet, on a terminal, and on its way back from a CSV export."""

import contextlib
import datetime
import re
from typing import Any

from pqdb.formats.values import CONTROLS, from_json, to_json

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_NOT_TEXT_TO_A_SPREADSHEET = re.compile(
    r"'*+("
    r"[-=+@\s\uff1d\uff0b\uff0d\uff20].*|#(n/a|[a-z/0]+[!?])|true|false|(?-i:nan|inf)"  # formulas, errors
    rf"|(?=.*\d)([-+\d\s.,:/()%$\u20ac\u00a3\u00a5]|(?<=\d)[et](?=[-+\d])|[ap]m|{_MONTH})+"  # numbers, dates
    r")",
    re.IGNORECASE | re.DOTALL,
)
_EXPORTED_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9][-+:.0-9]+)?")


def printable(text: str) -> str:
    """With its control characters spelled out, so that it cannot move a cursor or break a line."""
    return CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _needs_escape(text: str) -> bool:
    if _NOT_TEXT_TO_A_SPREADSHEET.fullmatch(text):
        return True
    bare = text.lstrip("'")
    return bare.startswith(("[", "{")) and exported_value(bare) != bare


def escaped(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run or convert it, or if it reads as JSON."""
    return "'" + text if _needs_escape(text) else text


def is_escaped(cell: str) -> bool:
    return cell.startswith("'") and _needs_escape(cell[1:])


def exported_cell(value: Any) -> str:
    if isinstance(value, str):
        return escaped(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    return "" if value is None else to_json(value)


def exported_value(cell: str) -> Any:
    """The value that `exported_cell` wrote. Text that looks like another type was escaped."""
    if is_escaped(cell):
        return cell[1:]
    with contextlib.suppress(ValueError):
        if cell in ("nan", "inf", "-inf"):
            return float(cell)
        if _EXPORTED_DATE.fullmatch(cell):
            return (datetime.datetime if "T" in cell else datetime.date).fromisoformat(cell)
        if cell in ("true", "false") or cell[:1] in "[{-0123456789":
            return from_json(cell)
    return cell or None
