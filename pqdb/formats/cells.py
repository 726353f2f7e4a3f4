"""The type of a table's column, worked out from all its cells, and the values of those cells."""

import ast
import datetime
import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Set
from typing import Any

from pqdb.formats import dates
from pqdb.formats.escaping import exported_value, is_escaped
from pqdb.formats.numbers import (
    CODE,
    CURRENCY_SIGN,
    decimal_marks,
    parse_integer,
    parse_number,
    without_currency,
)
from pqdb.formats.values import bare_id, from_json
from pqdb.values.metadata import Id

TYPES = ("text", "number", "int", "bool", "json", "date", "datetime")
_MYSQL_NO_DATE = ("0000-00-00", "0000-00-00 00:00:00")
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
_MISSING = frozenset(
    ("na", "n/a", "nan", "nat", "null", "none", "-", "\\n", *_MYSQL_NO_DATE, *_SPREADSHEET_ERRORS)
)
_CURRENCIES_WITH_A_POINT = frozenset("$£¥₹")  # in front of an amount, as in $1,299
_BOOLS = {"true": True, "false": False}
_STATED_BOOLS = _BOOLS | {"yes": True, "no": False, "t": True, "f": False, "1": True, "0": False}
_ROUNDED_ID = re.compile(r"[0-9][.,][0-9]+[eE]\+[0-9]+|[0-9]E\+[0-9]+|-?[0-9]+[.,]0")
# The kinds of numeric cell. "." and "," show their decimal mark, and the last two could have either.
_NUMERIC_KINDS = frozenset({"whole", ".", ",", "1.234", "1,234"})
_DATE_KINDS = frozenset({"date", "datetime"})


class Ambiguous(ValueError):
    """A column can be read in two ways. `line` has the cell that shows it."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def _structure(cell: str) -> Any:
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


def _kind_of(cell: str) -> str:
    """Dates and amounts of money count as "text" here."""
    if cell.lower() in _BOOLS:
        return "bool"
    if cell[0] in "[{":
        try:
            _structure(cell)
        except ValueError:
            return "text"
        return "json"
    if CODE.fullmatch(cell) and (cell[0] in "0+" or isinstance(bare_id(cell), str)):
        return "code"
    marks = decimal_marks(cell)
    if len(marks) < 2:
        return marks or "text"
    if "," in cell:
        return "1,234"
    return "1.234" if "." in cell else "whole"


class Column:
    """Sees all of a column's cells, settles on one type, and then reads them.

    `stated` is the type that the user gave. The cells of an export each have their own type. A column that
    `is_searched` goes into the text index, so its cells are text even where they look like numbers.
    """

    def __init__(
        self, name: str, stated: str | None = None, *, is_export: bool = False, is_searched: bool = False
    ) -> None:
        self.name = name
        self._stated, self._is_searched = stated, is_searched
        self._is_export = is_export and not stated
        self._type = stated or "text"
        self._decimal = "."
        self._date_order: dates.Order = "dmy"
        self._currencies: set[str] = set()
        self._counts: Counter[str] = Counter()  # by kind of cell
        self._examples: dict[str, tuple[int, str]] = {}  # the first line and cell of each kind and trait

    def see(self, line: int, cell: str) -> None:
        if self._is_export or self._stated in ("json", "text"):
            return
        if not cell or cell.lower() in _MISSING or is_escaped(cell):
            return
        kind = _kind_of(cell)
        if kind == "text" and (self._stated or not self._is_searched):
            kind = self._kind_of_amount(cell) or self._kind_of_date(line, cell) or kind
        self._counts[kind] += 1
        if kind not in self._examples:
            self._examples[kind] = line, cell

    def _kind_of_amount(self, cell: str) -> str | None:
        if (sign := CURRENCY_SIGN.search(cell)) is None or not (number := without_currency(cell)):
            return None
        if (kind := _kind_of(number)) not in _NUMERIC_KINDS:
            return None
        self._currencies.add(sign[0])
        is_in_front = sign.end() < len(cell)
        if kind in ("1,234", "1.234") and is_in_front and sign[0] in _CURRENCIES_WITH_A_POINT:
            return "."
        return kind

    def _kind_of_date(self, line: int, cell: str) -> str | None:
        if not (traits := dates.traits(cell)):
            return None
        for trait in traits:
            self._examples.setdefault(trait, (line, cell))
        return "datetime" if "datetime" in traits else "date"

    @property
    def _is_numeric(self) -> bool:
        return self._type in ("number", "int")

    @property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that it plainly uses, if it is a column of numbers."""
        return set() if self._counts["text"] else self._counts.keys() & {".", ","}

    @property
    def date_orders(self) -> set[dates.Order]:
        """The orders of day and month that it plainly uses, if it is a column of dates."""
        return {each for each in dates.ORDERS if each in self._examples and not self._counts["text"]}

    def settle(self, decimal: str | None, date_order: dates.Order | None, delimiter: str = "") -> None:
        """Choose the type, or raise `Ambiguous`. The arguments are the whole file's, where they are known."""
        if not self._stated:
            self._type = self._likely_type()
        if self._is_numeric:
            self._decimal = self._own_decimal(decimal, delimiter)
        elif self._type in _DATE_KINDS:
            self._date_order = self._own_date_order(date_order)

    def _likely_type(self) -> str:
        kinds = set(self._counts)
        if kinds == {"json"}:
            return "json"
        if self._is_searched or "code" in kinds:
            return "text"
        if kinds == {"bool"}:
            return "bool"
        if self._currencies and (len(self._currencies) > 1 or not kinds <= _NUMERIC_KINDS):
            return "text"  # the amounts could not be compared
        for noun, family in (("number", _NUMERIC_KINDS), ("date", _DATE_KINDS)):
            if sum(self._counts[kind] for kind in family) > self._counts.total() / 2:
                if odd := kinds - family:
                    cause = f"is not a {noun} like most of the column; correct it, or {self._pass('text')}"
                    raise self._ambiguous(odd, cause)
                return "datetime" if "datetime" in kinds else noun
        return "text"

    def _own_decimal(self, of_file: str | None, delimiter: str) -> str:
        kinds = set(self._counts)
        own = kinds & {".", ","}
        if len(own) == 2:
            rarer = "." if self._counts["."] < self._counts[","] else ","
            cause = f"has another decimal mark than the rest; correct it, or {self._pass('text')}"
            raise self._ambiguous({rarer}, cause)
        if own == {","} and delimiter == "," and of_file != ",":
            cause = f"may be a number or a list; pass --decimal , or {self._pass('text')}"
            raise self._ambiguous(own, cause)
        if own:
            return own.pop()
        # Semicolons are the delimiter where the decimal mark is a comma, so there 1.234 is unclear too.
        unclear = kinds & ({"1,234", "1.234"} if delimiter == ";" else {"1,234"})
        if unclear and of_file is None:
            cause = "may have a decimal mark or a thousands mark; pass --decimal . or ,"
            raise self._ambiguous(unclear, cause)
        return of_file or "."

    def _own_date_order(self, of_file: dates.Order | None) -> dates.Order:
        if "no century" in self._examples and not self._stated:
            cause = f"has no century; {self._pass(self._type)} for 1969 to 2068, or {self._pass('text')}"
            raise self._ambiguous({"no century"}, cause)
        own = [each for each in dates.ORDERS if each in self._examples]
        if len(own) == 2:
            later = max(own, key=self._examples.__getitem__)
            cause = (
                f"has its day and month in another order than the rest; correct it, or {self._pass('text')}"
            )
            raise self._ambiguous({later}, cause)
        if own:
            return own[0]
        if "either order" in self._examples and of_file is None:
            cause = "may start with the day or the month; pass --date-order dmy or mdy"
            raise self._ambiguous({"either order"}, cause)
        return of_file or "dmy"

    def _pass(self, type: str) -> str:
        return f"pass --type {f'{self.name}={type}'!r}"

    def _ambiguous(self, kinds: Set[str], cause: str) -> Ambiguous:
        line, cell = min(self._examples[kind] for kind in kinds)
        return Ambiguous(line, f"{reprlib.repr(cell)} in column {self.name!r} {cause}")

    def value(self, cell: str) -> Any:
        """None for a missing value. A ValueError if the cell is not of the column's type."""
        if self._is_export:
            return exported_value(cell)
        if not self._stated and is_escaped(cell):
            return cell[1:]
        if not cell or (self._type != "text" and cell.lower() in _MISSING):
            return None
        try:
            return self._parsed(cell)
        except (ValueError, KeyError):
            cause = f"{reprlib.repr(cell)} in column {self.name!r} is not of type {self._type}"
            raise ValueError(cause) from None

    def _parsed(self, cell: str) -> Any:
        if self._type == "text":
            return str(cell)
        if self._is_numeric:
            parse = parse_number if self._type == "number" else parse_integer
            return parse(without_currency(cell), self._decimal)
        if self._type == "bool":
            return _STATED_BOOLS[cell.lower()]
        if self._type == "json":
            return _structure(cell)
        moment = dates.parse(cell, self._date_order)
        if self._type == "datetime" and not isinstance(moment, datetime.datetime):
            return datetime.datetime.combine(moment, datetime.time())
        if self._type == "date" and isinstance(moment, datetime.datetime):
            raise ValueError
        return moment


def shared(choices: Iterable[Set[Any]]) -> Any:
    """The decimal mark or date order that columns agree on, or None."""
    used: set[Any] = set().union(*choices)
    return used.pop() if len(used) == 1 else None


def id_of(cell: str, stated: str | None, decimal: str, as_text: bool) -> Id:
    if not cell:
        raise ValueError("the id is empty")
    if stated == "text":
        return str(cell)
    if stated == "int":
        try:
            return parse_integer(cell, decimal)
        except ValueError:
            raise ValueError(f"the id {reprlib.repr(cell)} is not an exact integer") from None
    if is_escaped(cell):
        return cell[1:]
    if not as_text and _ROUNDED_ID.fullmatch(cell):
        raise ValueError(
            f"the id {cell!r} looks like an integer that was saved as a float, which may have rounded it; "
            "pass --text-ids to keep it as it is, or give its column --type COLUMN=int"
        )
    return bare_id(str(cell))
