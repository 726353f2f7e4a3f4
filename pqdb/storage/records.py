"""A row's id and metadata as bytes, and the blocks that hold them.

A record is empty for an int id without metadata. Otherwise it is the id's length (uint16, 0 for an int),
its UTF-8, and the metadata as msgpack. A block of n rows is n int64 ids, n int32 record ends, the records.
"""

import datetime
import itertools
from collections.abc import Mapping, Sequence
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
_NO_ID = b"\0\0"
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
            raise InvalidInput(f"field {path[:-1]!r} holds {describe(value)}, which cannot be stored")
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


def make_record(id: Id, metadata: bytes) -> bytes:
    if isinstance(id, str):
        text = id.encode()
        return len(text).to_bytes(2, "little") + text + metadata
    return _NO_ID + metadata if metadata else b""


def id_of(number: int, record: bytes) -> Id:
    length = record[0] | record[1] << 8 if record else 0
    return record[2 : 2 + length].decode() if length else number


def metadata_of(record: bytes) -> bytes:
    return record[2 + (record[0] | record[1] << 8) :] if record else b""


def id_numbers(ids: Sequence[Id]) -> np.ndarray:
    return np.array([0 if type(id) is str else id for id in ids], "<i8")


def join_block(numbers: np.ndarray, records: Sequence[bytes]) -> bytes:
    ends = np.fromiter(itertools.accumulate(map(len, records)), "<i4", len(records))
    return b"".join([numbers.tobytes(), ends.tobytes(), *records])


def split_block(block: np.ndarray, rows: int, places: Any = slice(None)) -> tuple[np.ndarray, list[bytes]]:
    """Copies of the id numbers and records at some places of a block."""
    numbers, ends = block[: 8 * rows].view("<i8")[places].copy(), block[8 * rows : 12 * rows].view("<i4")
    if not ends[-1]:
        return numbers, [b""] * len(numbers)
    body, starts = block[12 * rows :].data, np.concatenate([[0], ends[:-1]])[places].tolist()
    return numbers, [
        body[start:end].tobytes() for start, end in zip(starts, ends[places].tolist(), strict=True)
    ]
