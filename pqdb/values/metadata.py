"""A row's metadata as msgpack, and the built-in value that each accepted type stands for."""

import datetime
from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np

from pqdb.arrays import describe, is_column, python_list
from pqdb.errors import InvalidInput

Id = int | str
MOST_METADATA_BYTES = 1 << 20
MOST_NESTING = 32
MOST_FIELD_CHARACTERS = 1024  # of a dotted path
_DATETIME, _DATE = 2, 3  # msgpack extension codes
_SIMPLE = frozenset({str, int, float, bool, type(None), bytes})
_SIZED = frozenset({str, bytes})
_DAYS = ("Y", "M", "W", "D")


def _plain_time(value: np.datetime64) -> Any:
    """A date or a datetime, None for NaT, or the value itself if its year is not from 1 to 9999."""
    day = value.astype("M8[D]").item()
    if isinstance(day, int):
        return value
    return day if np.datetime_data(value.dtype)[0] in _DAYS else value.astype("M8[us]").item()


def plain_scalar(value: Any) -> Any:
    """The built-in value that a scalar stands for, or the value itself if there is none."""
    if type(value) in _SIMPLE:
        return value
    if isinstance(value, np.ndarray) and not value.ndim:
        value = None if np.ma.is_masked(value) else value[()]
    if isinstance(value, np.datetime64):
        return _plain_time(value)
    if isinstance(value, np.floating):
        return float(value)
    if hasattr(value, "as_py"):  # Arrow
        value = value.as_py()
    elif getattr(value, "ndim", 1) == 0 and hasattr(value, "item") and not isinstance(value, np.timedelta64):
        value = value.item()
    if isinstance(value, datetime.datetime):
        return None if value != value else datetime.datetime.combine(value.date(), value.timetz())
    if isinstance(value, datetime.date):
        return datetime.date.fromordinal(value.toordinal())
    for kind, convert in ((int, int.__int__), (float, float.__float__), (str, str.__str__)):
        if isinstance(value, kind) and not isinstance(value, bool):  # also enumerations
            return convert(value)  # type: ignore[arg-type]
    if type(value).__name__ == "NAType":  # pandas
        return None
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else value


def _spend(allowance: list[int], size: int) -> None:
    """Count bytes before they are packed: parts that are shared could otherwise take any time and memory."""
    allowance[0] -= size
    if allowance[0] < 0:
        raise InvalidInput(f"it is larger than the limit of {MOST_METADATA_BYTES:,} bytes")


def _storable(value: Any, path: str, depth: int, allowance: list[int]) -> Any:
    if type(value) is not dict and type(value) is not list:
        value = plain_scalar(value)
        if type(value) in _SIMPLE:
            _spend(allowance, len(value) if type(value) in _SIZED else 0)
            return value
        if isinstance(value, datetime.date):
            code = _DATETIME if isinstance(value, datetime.datetime) else _DATE
            return msgpack.ExtType(code, value.isoformat().encode())
        if not (isinstance(value, Mapping | list | tuple) or is_column(value)):
            problem = f"field {path[:-1]!r} holds {describe(value)}, which cannot be stored"
            raise InvalidInput(problem, field=path[:-1])
    _spend(allowance, len(value))  # each item takes a byte at least
    if depth > MOST_NESTING:
        raise InvalidInput(f"it is nested deeper than the limit of {MOST_NESTING} levels")
    if type(value) is not dict and not isinstance(value, Mapping):
        # An array is taken row by row, so that each row is counted before it is listed.
        items = value if getattr(value, "ndim", 1) > 1 else python_list(value, f"field {path[:-1]!r}")
        result: Any = [
            item if type(item) in _SIMPLE else _storable(item, path, depth + 1, allowance) for item in items
        ]
        _spend(allowance, sum([len(item) for item in items if type(item) in _SIZED]))
        return result
    result, text_size = {}, 0
    for name, item in value.items():
        if not isinstance(name, str):
            raise InvalidInput(f"keys must be str, got {describe(name)}")
        if len(path) + len(name) > MOST_FIELD_CHARACTERS:
            raise InvalidInput(f"a field's name is over the limit of {MOST_FIELD_CHARACTERS:,} characters")
        text_size += len(name) + (len(item) if type(item) in _SIZED else 0)
        result[name] = (
            item if type(item) in _SIMPLE else _storable(item, f"{path}{name}.", depth + 1, allowance)
        )
    _spend(allowance, text_size)
    return result


def pack_metadata(metadata: Any) -> bytes:
    """Raises InvalidInput for anything that would not read back."""
    if not isinstance(metadata, dict | Mapping):
        raise InvalidInput(f"expected a dict, got {describe(metadata)}")
    if not metadata:
        return b""
    try:
        packed = msgpack.packb(_storable(metadata, "", 1, [MOST_METADATA_BYTES]))
    except OverflowError:
        raise InvalidInput("it holds an integer outside -2**63 to 2**64 - 1") from None
    except UnicodeEncodeError as error:
        raise InvalidInput(f"it holds text that is not valid Unicode ({error.reason})") from None
    if len(packed) > MOST_METADATA_BYTES:
        raise InvalidInput(f"it takes {len(packed):,} bytes, over the limit of {MOST_METADATA_BYTES:,}")
    return packed


def _read_time(code: int, text: bytes) -> Any:
    return (datetime.datetime if code == _DATETIME else datetime.date).fromisoformat(text.decode())


def unpack_metadata(packed: bytes) -> dict[str, Any]:
    return msgpack.unpackb(packed, ext_hook=_read_time) if packed else {}
