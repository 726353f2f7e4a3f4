"""Numbers in a table's cells, with either decimal mark and with thousands marks."""

import re

_OTHER_THOUSANDS_MARKS = " \u00a0\u202f'\u2019"
_MARKS = ((".", ","), (",", "."))  # a decimal mark, and the thousands mark that goes with it
_NUMBERS = {
    decimal: re.compile(
        rf"[-+\u2212]?(((0|[1-9][0-9]*|[1-9][0-9]{{0,2}}([{thousands}{_OTHER_THOUSANDS_MARKS}][0-9]{{3}})+)"
        rf"([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]{{1,3}})?|inf|Inf|Infinity)"
    )
    for decimal, thousands in _MARKS
}
_TO_PLAIN = {
    decimal: str.maketrans(
        {"\N{MINUS SIGN}": "-", decimal: "."} | dict.fromkeys(thousands + _OTHER_THOUSANDS_MARKS, "")
    )
    for decimal, thousands in _MARKS
}
_LIST_WITHOUT_BRACKETS = re.compile(r"(?:[-+]?[0-9.]++(?:[eE][-+]?[0-9]++)?(?: *+[,;|] *+| ++|$))++")
_LIST_SEPARATOR = re.compile("[,;| ]+")
CODE = re.compile(r"0[0-9]+|\+[0-9]{7,}|-?[0-9]{19,}")  # a postcode, a telephone number, a long key
CURRENCY_SIGN = re.compile("[$\u00a2-\u00a5\u0e3f\u20a0-\u20c0]")
_LARGEST_EXACT_FLOAT = 2**53


class SheetNumber(str):
    """A spreadsheet's number as text. Its point is a decimal mark, whatever the cells of text use."""


def decimal_marks(cell: str) -> str:
    """The marks under which the cell is a number: none, one, or both as in 12 and 1,234."""
    if isinstance(cell, SheetNumber) and "." in cell:
        return "."
    return "".join(mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell))


def without_currency(cell: str) -> str:
    """$5, -$5 and 5 € without the sign of the currency."""
    bare, signs = CURRENCY_SIGN.subn("", cell, count=1)
    return bare.strip() if signs else cell


def parse_number(cell: str, decimal: str) -> int | float:
    if not (_NUMBERS[decimal].fullmatch(cell) or CODE.fullmatch(cell)):
        raise ValueError
    plain = cell.translate(_TO_PLAIN[decimal])
    return int(plain) if plain.lstrip("-+").isdigit() else float(plain)


def parse_integer(cell: str, decimal: str) -> int:
    number = parse_number(cell, decimal)
    if isinstance(number, float) and not (number.is_integer() and abs(number) < _LARGEST_EXACT_FLOAT):
        raise ValueError
    return int(number)


def list_length(cell: str) -> int:
    """How many numbers the cell lists without brackets, as `1 2 3` and `1|2|3` do. 0 if it is no list."""
    if not _LIST_WITHOUT_BRACKETS.fullmatch(cell) or decimal_marks(cell):
        return 0
    count = len(_LIST_SEPARATOR.split(cell))
    return count if count > 1 else 0
