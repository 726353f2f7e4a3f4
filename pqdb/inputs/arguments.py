"""Checking plain arguments: names, flags, callbacks and filters."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.values import filters
from pqdb.values.arrays import describe, is_column, python_list

MOST_NAME_BYTES = 255
_SINGLE = int, str, bytes, bytearray, memoryview


def utf8_size(text: str, name: str, row: int | None = None) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"{describe(text)} is not valid Unicode", argument=name, row=row) from None


def is_one_id(ids: Any) -> bool:
    if isinstance(ids, _SINGLE):
        return True
    return getattr(ids, "ndim", 1) == 0 or not (isinstance(ids, Iterable) or is_column(ids))


def collection_name(name: Any, of: str = "collection") -> str:
    if not isinstance(name, str) or not 0 < utf8_size(name, "name") <= MOST_NAME_BYTES:
        raise InvalidInput(f"a {of}'s name is a str of 1 to {MOST_NAME_BYTES} bytes, got {describe(name)}")
    return str(name)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InvalidInput(f"{name} must be True or False, got {describe(value)}")
    return bool(value)


def callback(progress: Any) -> Any:
    if progress is not None and not callable(progress):
        raise InvalidInput(f"progress must be a function of (stage, done, total), got {describe(progress)}")
    return progress


def field_name(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be a field's name, got {describe(value)}")
    return value


def field_names(values: Any, name: str) -> list[str]:
    names = [values] if is_one_id(values) else python_list(values, name)
    return [field_name(each, f"each of {name}") for each in names]


def where_filter(where: Any) -> filters.Filter | None:
    return None if where is None else filters.parse(where)


def wanted_fields(fields: Any) -> frozenset[str] | None:
    return None if fields is None else frozenset(field_names(fields, "fields"))
