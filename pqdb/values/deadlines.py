"""A row's deadline: when it expires, in seconds since 1970. It is infinite for a row that never does."""

import datetime
import math
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from pqdb.values.arrays import describe
from pqdb.values.keys import microseconds_of, nearest_doubles
from pqdb.values.metadata import unpack_metadata
from pqdb.values.paths import MISSING, value_at

_NUMBERS = int, float, Decimal


class Schedule(NamedTuple):
    """The stored rows that expire before a horizon, in that order."""

    deadlines: np.ndarray  # float64 seconds since 1970
    slots: np.ndarray  # int32
    horizon: float


def deadline_of(metadata: bytes, field: str) -> float:
    """From packed metadata. As in boosts, a date is its midnight, and a time without a zone is in UTC."""
    value = value_at(unpack_metadata(metadata), field)
    if type(value) is datetime.date:
        value = datetime.datetime.combine(value, datetime.time())
    if type(value) is datetime.datetime:
        return value.replace(tzinfo=value.tzinfo or datetime.UTC).timestamp()
    return float(value) if type(value) in _NUMBERS and value == value else math.inf


def deadlines_of_keys(keys: np.ndarray) -> np.ndarray:
    """`deadline_of`, for the keys of a filter column."""
    return np.fmin(np.fmin(nearest_doubles(keys), microseconds_of(keys) / 1e6), np.inf)  # fmin skips NaN


def problem_with(metadata: bytes, field: str) -> str | None:
    """Why the field's value would make its row expire at another time than was meant, or never."""
    value: Any = value_at(unpack_metadata(metadata), field)
    if type(value) is datetime.datetime:
        if value.tzinfo is None and datetime.datetime.now().astimezone().utcoffset():
            return "a datetime without a zone, which may be local time or UTC; give it a tzinfo"
    elif value is not MISSING and value is not None and type(value) not in (*_NUMBERS, datetime.date):
        return f"{describe(value)}, not a datetime or seconds since 1970"
    return None
