"""A CSV cell's value: which type a column has, and how text stays text in a spreadsheet."""

import ast
import contextlib
import datetime
import re
import reprlib
from collections import Counter
from collections.abc import Callable
from typing import Any

from pqdb.formats.values import bare_id, from_json, to_json
from pqdb.values.metadata import Id

MISSING = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"})
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_NOT_TEXT_TO_A_SPREADSHEET = re.compile(
    r"'*+("
    r"[-=+@\s\uff1d\uff0b\uff0d\uff20].*|#(n/a|[a-z/0]+[!?])|true|false|(?-i:nan|inf)"  # formulas, errors
    rf"|(?=.*\d)([-+\d\s.,:/()%$\u20ac\u00a3\u00a5]|(?<=\d)[et](?=[-+\d])|[ap]m|{_MONTH})+"  # numbers, dates
    r")",
    re.IGNORECASE | re.DOTALL,
)
_SPACES = " \u00a0\u202f'\u2019"
_NUMBERS = {
    decimal: re.compile(
        rf"[-+\u2212]?(((0|[1-9][0-9]*|[1-9][0-9]{{0,2}}([{group}{_SPACES}][0-9]{{3}})+)([{decimal}][0-9]*)?"
        rf"|[{decimal}][0-9]+)([eE][-+]?[0-9]{{1,3}})?|inf|Inf|Infinity)"
    )
    for decimal, group in (".,", ",.")
}
_TO_PLAIN = {
    decimal: str.maketrans({"\u2212": "-", decimal: "."} | dict.fromkeys(group + _SPACES, ""))
    for decimal, group in (".,", ",.")
}
_BARE_LIST = re.compile(r"(?:[-+]?[0-9.]++(?:[eE][-+]?[0-9]++)?(?:[,; ] *+|$))++")
_CODE = re.compile(r"0[0-9]+|\+[0-9]{7,}|-?[0-9]{19,}")  # a postcode, a telephone number, a long key
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9][-+:.0-9]+)?")
_ROUNDED_ID = re.compile(r"[0-9][.,][0-9]+[eE]\+[0-9]+|[0-9]E\+[0-9]+|-?[0-9]+[.,]0")


def _would_change(text: str) -> bool:
    core = text.lstrip("'")
    return bool(_NOT_TEXT_TO_A_SPREADSHEET.fullmatch(text)) or (
        core[:1] in ("[", "{") and exact_value(core) != core
    )


def guarded(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run or convert it, or if it reads as JSON."""
    return "'" + text if _would_change(text) else text


def is_guarded(cell: str) -> bool:
    return cell[:1] == "'" and _would_change(cell[1:])


def cell_of(value: Any) -> str:
    if isinstance(value, str):
        return guarded(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    return "" if value is None else to_json(value)


def exact_value(cell: str) -> Any:
    """The value that `cell_of` wrote. Text that looks like another type has a guard."""
    if is_guarded(cell):
        return cell[1:]
    with contextlib.suppress(ValueError):
        if cell in ("nan", "inf", "-inf"):
            return float(cell)
        if _ISO_DATE.fullmatch(cell):
            return (datetime.datetime if "T" in cell else datetime.date).fromisoformat(cell)
        if cell in _TRUTHS or cell[:1] in "[{-0123456789":
            return from_json(cell)
    return cell or None


def bare_length(cell: str) -> int:
    """How many numbers the cell lists without brackets, or 0."""
    is_list = _BARE_LIST.fullmatch(cell) and not decimal_marks(cell)
    return count if is_list and (count := len(re.split("[,; ]+", cell))) > 1 else 0


def decimal_marks(cell: str) -> str:
    """Those under which the cell is a number: none, one, or both as in 12 and 1,234."""
    return "".join(mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell))


def _number(cell: str, decimal: str) -> int | float:
    if not (_NUMBERS[decimal].fullmatch(cell) or _CODE.fullmatch(cell)):
        raise ValueError
    plain = cell.translate(_TO_PLAIN[decimal])
    return int(plain) if plain.lstrip("-+").isdigit() else float(plain)


def _integer(cell: str, decimal: str) -> int:
    number = _number(cell, decimal)
    if isinstance(number, float) and not (number.is_integer() and abs(number) < 2**53):
        raise ValueError
    return int(number)


def _structure(cell: str, decimal: str = ".") -> Any:
    """JSON, or a list or dict as Python prints it, which is how pandas saves one."""
    try:
        return from_json(cell)
    except ValueError:
        try:
            value = ast.literal_eval(cell) if "'" in cell else None
        except (SyntaxError, TypeError, MemoryError, RecursionError):
            value = None
        if not isinstance(value, list | dict):
            raise
        return value


_TRUTHS = {"true": True, "false": False}
_STATED_TRUTHS = _TRUTHS | {"yes": True, "no": False, "t": True, "f": False, "1": True, "0": False}
PARSERS: dict[str, Callable[[str, str], Any]] = {
    "text": lambda cell, _: cell,
    "number": _number,
    "int": _integer,
    "bool": lambda cell, _: _STATED_TRUTHS[cell.lower()],
    "json": _structure,
    "date": lambda cell, _: datetime.date.fromisoformat(cell),
    "datetime": lambda cell, _: datetime.datetime.fromisoformat(cell),
}


def _kind_of(cell: str) -> str:
    if cell.lower() in _TRUTHS:
        return "bool"
    if cell[0] in "[{":
        try:
            _structure(cell)
        except ValueError:
            return "text"
        return "json"
    if _CODE.fullmatch(cell) and (cell[0] in "0+" or isinstance(bare_id(cell), str)):
        return "code"
    marks = decimal_marks(cell)
    if len(marks) == 2:
        return "1,234" if "," in cell else "1.234" if "." in cell else "whole"
    return marks or "text"


class Column:
    """Sees all of a column's cells, settles on one type, and then reads them."""

    def __init__(self, name: str, stated: str | None, is_exact: bool) -> None:
        self._is_exact = is_exact and not stated
        self.name, self._is_stated, self._type, self._decimal = name, bool(stated), stated or "text", "."
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, tuple[int, str]] = {}  # each kind's first line and cell

    def see(self, line: int, cell: str) -> None:
        if (
            cell
            and not self._is_exact
            and self._type != "json"
            and cell.lower() not in MISSING
            and not is_guarded(cell)
        ):
            kind = _kind_of(cell)
            self._counts[kind] += 1
            self._examples.setdefault(kind, (line, cell))

    @property
    def marks(self) -> set[str]:
        """The decimal marks that it plainly uses, if it is a column of numbers."""
        return set() if self._counts["text"] else self._examples.keys() & {".", ","}

    def settle(self, decimal: str | None, delimiter: str) -> tuple[int, str] | None:
        """Choose the type, given the file's decimal mark if known, or return a line and a doubt."""
        kinds = self._examples.keys()
        numeric = kinds & {"whole", ".", ",", "1.234", "1,234"}
        as_text = f"pass --type {self.name + '=text'!r}"
        if not self._is_stated:
            if len(kinds) == 1 and kinds & {"bool", "json"}:
                self._type = next(iter(kinds))
            if "code" in kinds or 2 * sum(self._counts[kind] for kind in numeric) <= self._counts.total():
                return None
            if odd := kinds - numeric:
                return self._doubt(odd, f"is not a number like most of the column; correct it, or {as_text}")
            self._type = "number"
        if self._type not in ("number", "int"):
            return None
        own = kinds & {".", ","}
        if len(own) == 2:
            rarer = min(own, key=lambda mark: (self._counts[mark], mark == "."))
            return self._doubt({rarer}, f"has another decimal mark than the rest; correct it, or {as_text}")
        if own == {","} and delimiter == "," and decimal != ",":
            return self._doubt(own, f"may be a number or a list; pass --decimal , or {as_text}")
        unclear = kinds & ({"1,234", "1.234"} if delimiter == ";" else {"1,234"})
        if unclear and not own and decimal is None:
            return self._doubt(unclear, "may have a decimal mark or a thousands mark; pass --decimal . or ,")
        self._decimal = next(iter(own), decimal or ".")
        return None

    def _doubt(self, kinds: set[str], cause: str) -> tuple[int, str]:
        line, cell = min(self._examples[kind] for kind in kinds)
        return line, f"{reprlib.repr(cell)} in column {self.name!r} {cause}"

    def value(self, cell: str) -> Any:
        """None for a missing value."""
        if self._is_exact:
            return exact_value(cell)
        if not self._is_stated and is_guarded(cell):
            return cell[1:]
        if not cell or (self._type != "text" and cell.lower() in MISSING):
            return None
        try:
            return PARSERS[self._type](cell, self._decimal)
        except (ValueError, KeyError):
            raise ValueError(
                f"{reprlib.repr(cell)} in column {self.name!r} is not of type {self._type}"
            ) from None


def id_of(cell: str, stated: str | None, decimal: str, as_text: bool) -> Id:
    if not cell:
        raise ValueError("the id is empty")
    if stated == "text":
        return cell
    if stated == "int":
        try:
            return _integer(cell, decimal)
        except ValueError:
            raise ValueError(f"the id {reprlib.repr(cell)} is not an exact integer") from None
    if is_guarded(cell):
        return cell[1:]
    if not as_text and _ROUNDED_ID.fullmatch(cell):
        raise ValueError(
            f"the id {cell!r} looks like an integer that was saved as a float, which may have rounded it; "
            "pass --text-ids to keep it as it is, or give its column --type COLUMN=int"
        )
    return bare_id(cell)
