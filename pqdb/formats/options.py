"""The options of an import, as the command line and `Collection.load` give them."""

import codecs
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.formats import FORMATS, cells, dates
from pqdb.formats.batches import Layout
from pqdb.inputs.arguments import field_name, field_names
from pqdb.values.arrays import describe, whole_number


def delimiter(given: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(given, given)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError("expected one character, tab or space")
    return character


def encoding(given: str) -> str:
    "".encode(given)  # which refuses codecs that give no text, such as zip
    return codecs.lookup(given).name


def _parsed_by(parse: Callable[[str], str]) -> Callable[[Any, str], str]:
    def check(value: Any, name: str) -> str:
        text = field_name(value, name)
        try:
            return parse(text)
        except (ValueError, LookupError) as error:
            raise InvalidInput(str(error), argument=name) from None

    return check


def _one_of(choices: Collection[str]) -> Callable[[Any, str], str]:
    def check(value: Any, name: str) -> str:
        if not isinstance(value, str) or value not in choices:
            raise InvalidInput(
                f"{name} must be one of {', '.join(map(repr, choices))}, got {describe(value)}"
            )
        return value

    return check


def _dict_of(check_value: Callable[[Any, str], str]) -> Callable[[Any, str], dict[str, str]]:
    def check(value: Any, name: str) -> dict[str, str]:
        if not isinstance(value, Mapping):
            raise InvalidInput(f"{name} must be a dict, got {describe(value)}")
        return {
            field_name(key, f"each key of {name}"): check_value(each, f"each value of {name}")
            for key, each in value.items()
        }

    return check


# The options that `Layout` has under the same names.
_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "id_column": field_name,
    "space": field_name,
    "first_id": lambda value, name: whole_number(value, name, -(2**63), 2**63 - 1),
    "text_ids": inputs.flag,
    "types": _dict_of(_one_of(cells.TYPES)),
    "encoding": _parsed_by(encoding),
    "sheet": field_name,
    "delimiter": _parsed_by(delimiter),
    "decimal": _one_of((".", ",")),
    "date_order": _one_of(dates.ORDERS),
    "header": inputs.flag,
    "escapes": inputs.flag,
    "skip_lines": lambda value, name: whole_number(value, name, 0),
    "keep_case": inputs.flag,
}


def format_name(given: Any) -> str | None:
    return None if given is None else _one_of(FORMATS)(given, "format")


def layout_of(vector_column: Any = None, ignore: Any = None, **given: Any) -> Layout:
    """From the options of `Collection.load`. One that is None is left open."""
    if unknown := given.keys() - _CHECKS.keys():
        raise InvalidInput(f"load takes no option {min(unknown)!r}")
    checked = {name: _CHECKS[name](value, name) for name, value in given.items() if value is not None}
    if checked.keys() >= {"id_column", "first_id"}:
        raise InvalidInput("pass only one of id_column and first_id")
    if isinstance(vector_column, Mapping):
        if "space" in checked:
            raise InvalidInput("vector_column names the spaces already, so pass no space")
        checked["spaces"] = _dict_of(field_name)(vector_column, "vector_column")
    elif vector_column is not None:
        checked["vector_columns"] = field_names(vector_column, "vector_column")
    return Layout(**checked, ignored=() if ignore is None else field_names(ignore, "ignore"))


# Readers advise in the words of the command line. Each is replaced in turn by those of `load`.
_IN_PYTHON = (
    (r"--type (['\"])(.*?)=(\w+)\1", r"types={\1\2\1: '\3'}"),
    (r"--type COLUMN=(\w+)", r"types={COLUMN: '\1'}"),
    (r"--type\b", "types="),
    (r"--no-(header|escapes)\b", r"\1=False"),
    (r"--(header|escapes|upsert|text-ids)\b", r"\1=True"),
    (r"--decimal \. or ,", "decimal='.' or ','"),
    (r"--date-order dmy or mdy", "date_order='dmy' or 'mdy'"),
    (r"--(decimal|encoding|format|delimiter|keep) (,|cp1252|fbin|csv|space|float32)", r"\1='\2'"),
    (r"--(id-column|vector-column) (1(?::[0-9]+)?|FIRST:LAST)\b", r"\1='\2'"),
    (r"--vector-column (?=['\"])", "vector-column="),
    (r", or text to search with --text-field", ", or a collection with only text"),
    (r"--(id-column|vector-column|first-id|vectors|space|ignore|sheet)\b", r"\1="),
    (r"--(decimal|encoding|format|delimiter)\b", r"\1="),
    (r"\b(id|vector|first|text)-(column|ids?)=", r"\1_\2="),
    (r"pqdb add-space", "add_space"),
)


def in_python(message: str) -> str:
    for pattern, replacement in _IN_PYTHON:
        message = re.sub(pattern, replacement, message)
    return message
