"""The built-in value that each accepted type stands for, in ids, metadata and filters alike."""

import datetime
import decimal
import enum
import functools
import numbers
import os
from collections.abc import Callable
from typing import Any

import numpy as np

SIMPLE = frozenset({str, int, float, bool, type(None), bytes})
# Types whose str says all there is to them. They go by package and name, so that none has to be imported.
_TEXTUAL = {
    "uuid": {"UUID"},
    "ipaddress": {"IPv4Address", "IPv6Address", "IPv4Network", "IPv6Network"},
    "zoneinfo": {"ZoneInfo"},
    "bson": {"ObjectId"},
    "pandas": {"Period", "Interval"},
    "pydantic": {"AnyUrl"},
    "pydantic_core": {"Url"},
    "httpx": {"URL"},
    "yarl": {"URL"},
}


def _numpy_moment(value: np.datetime64) -> Any:
    """A date or a datetime, None for NaT, or the value itself if its year is not from 1 to 9999."""
    day = value.astype("M8[D]").item()
    if isinstance(day, int):
        return value
    return day if np.datetime_data(value.dtype)[0] in ("Y", "M", "W", "D") else value.astype("M8[us]").item()


def _numpy_duration(value: np.timedelta64) -> Any:
    """None for NaT, or the value itself if it has no fixed length, as a month has not, or is too long."""
    unit, count = np.datetime_data(value.dtype)
    duration = (value.astype("m8[us]") if unit in ("ns", "ps", "fs", "as") else value).item()
    days = {"W": 7, "D": 1, "h": 1 / 24, "m": 1 / 1440, "s": 1 / 86_400, "ms": 1 / 86_400_000}.get(unit, 0)
    if duration is not None and abs(int(value.astype("i8")) * count * days) >= 1e9:
        return value  # NumPy 2.0 wraps the days round
    return value if isinstance(duration, int) else duration


def _moment(value: datetime.datetime) -> datetime.datetime | None:
    return None if value != value else datetime.datetime.combine(value.date(), value.timetz())  # NaT


def _only_item(array: Any) -> Any:
    if array.ndim:
        return array
    if isinstance(array, np.ndarray):
        return None if np.ma.is_masked(array) else plain_scalar(array[()])
    return plain_scalar(array.item())


# The first that fits is used. Each also turns a subclass into the built-in type.
_CONVERSIONS: list[tuple[Any, Callable[[Any], Any]]] = [
    (enum.Enum, lambda member: plain_scalar(member.value)),
    (np.datetime64, _numpy_moment),
    (np.timedelta64, _numpy_duration),
    (np.bool_, bool),
    (str, str.__str__),
    (bytes | bytearray | memoryview, bytes),
    (numbers.Integral, int),
    (numbers.Real, float),
    (decimal.Decimal, decimal.Decimal),
    (datetime.datetime, _moment),
    (datetime.date, lambda day: datetime.date.fromordinal(day.toordinal())),
    (datetime.time, lambda time: datetime.datetime.combine(datetime.date.min, time).timetz()),
    (datetime.timedelta, lambda gap: datetime.timedelta(gap.days, gap.seconds, gap.microseconds)),
    (os.PathLike, os.fspath),
    (np.complexfloating, complex),
]


@functools.lru_cache(256)
def _conversion(kind: type) -> Callable[[Any], Any] | None:
    for base, convert in _CONVERSIONS:
        if issubclass(kind, base):
            return convert
    if any(base.__name__ in _TEXTUAL.get(base.__module__.partition(".")[0], ()) for base in kind.__mro__):
        return str
    if kind.__name__ == "NAType":  # pandas
        return lambda _: None
    if hasattr(kind, "as_py"):  # Arrow
        return lambda scalar: plain_scalar(scalar.as_py())
    return _only_item if hasattr(kind, "ndim") and hasattr(kind, "item") else None


def plain_scalar(value: Any) -> Any:
    """The built-in value that a scalar stands for, or the value itself if there is none."""
    kind: type = type(value)
    if kind in SIMPLE:
        return value
    convert = _conversion(kind)
    return convert(value) if convert else value
