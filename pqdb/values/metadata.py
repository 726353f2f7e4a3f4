"""A row's metadata as msgpack."""

import dataclasses
import datetime
import decimal
import io
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from typing import Any

import msgpack

from pqdb.errors import InvalidInput
from pqdb.values.arrays import describe, is_column, python_list
from pqdb.values.keys import MICROSECOND, value_key
from pqdb.values.scalars import SIMPLE, plain_scalar

Id = int | str
MOST_METADATA_BYTES = 1 << 20
MOST_NESTING = 32
MOST_FIELD_CHARACTERS = 1024  # of a dotted path
_SIZED = frozenset({str, bytes})
# Types that msgpack lacks: the extension code, the value as text, and the way back.
_EXTENSIONS: dict[type, tuple[int, Callable[[Any], str], Callable[[str], Any]]] = {
    datetime.datetime: (2, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    datetime.date: (3, datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: (4, datetime.time.isoformat, datetime.time.fromisoformat),
    datetime.timedelta: (5, lambda gap: str(gap // MICROSECOND), lambda text: int(text) * MICROSECOND),
    decimal.Decimal: (6, str, decimal.Decimal),
}
_READERS = {code: read for code, _, read in _EXTENSIONS.values()}


def _spend(allowance: list[int], size: int) -> None:
    """Count bytes before they are packed: parts that are shared could otherwise take any time and memory."""
    allowance[0] -= size
    if allowance[0] < 0:
        raise InvalidInput(f"it is larger than the limit of {MOST_METADATA_BYTES:,} bytes")


def _container(value: Any, field: str) -> Any:
    """A mapping, or something whose items make a list."""
    if isinstance(value, Mapping | Sequence | Set | ValuesView) or is_column(value):
        return value
    if dataclasses.is_dataclass(type(value)):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):  # Pydantic
        return value.model_dump()
    raise InvalidInput(f"field {field!r} holds {describe(value)}, which cannot be stored", field=field)


def _place_in_set(item: Any) -> tuple[bytes, bytes]:
    """An order that is the same in every process, also among mixed types and tuples."""
    value = _read_extension(*item) if type(item) is msgpack.ExtType else item
    return value_key(value), msgpack.packb(item)


def _storable(value: Any, path: str, depth: int, allowance: list[int]) -> Any:
    if type(value) is not dict and type(value) is not list:
        value = plain_scalar(value)
        if type(value) in SIMPLE:
            _spend(allowance, len(value) if type(value) in _SIZED else 0)
            return value
        if type(value) in _EXTENSIONS:
            code, write, _ = _EXTENSIONS[type(value)]
            _spend(allowance, len(text := write(value)))
            return msgpack.ExtType(code, text.encode())
        value = _container(value, path[:-1])
    _spend(allowance, len(value))  # each item takes a byte at least
    if depth > MOST_NESTING:
        raise InvalidInput(f"it is nested deeper than the limit of {MOST_NESTING} levels")
    if type(value) is not dict and not isinstance(value, Mapping):
        # An array is taken row by row, so that each row is counted before it is listed.
        items = value if getattr(value, "ndim", 1) > 1 else python_list(value, f"field {path[:-1]!r}")
        result: Any = [
            item if type(item) in SIMPLE else _storable(item, path, depth + 1, allowance) for item in items
        ]
        _spend(allowance, sum([len(item) for item in items if type(item) in _SIZED]))
        is_set = isinstance(value, set | frozenset)
        return sorted(result, key=_place_in_set) if is_set else result
    result, text_size = {}, 0
    for name, item in value.items():
        if not isinstance(name, str):
            raise InvalidInput(f"keys must be str, got {describe(name)}")
        if len(path) + len(name) > MOST_FIELD_CHARACTERS:
            raise InvalidInput(f"a field's name is over the limit of {MOST_FIELD_CHARACTERS:,} characters")
        text_size += len(name) + (len(item) if type(item) in _SIZED else 0)
        result[name] = (
            item if type(item) in SIMPLE else _storable(item, f"{path}{name}.", depth + 1, allowance)
        )
    _spend(allowance, text_size)
    return result


def _is_flat(metadata: dict[Any, Any]) -> bool:
    """Whether it is a small dict of simple values, as most are, which needs no converting."""
    size = 0
    for name, item in metadata.items():
        if type(name) is not str or len(name) > MOST_FIELD_CHARACTERS or type(item) not in SIMPLE:
            return False
        size += len(item) if type(item) in _SIZED else 1
    return size <= MOST_METADATA_BYTES


def pack_metadata(metadata: Any) -> bytes:
    """Raises InvalidInput for anything that would not read back."""
    is_flat = type(metadata) is dict and _is_flat(metadata)
    if not is_flat and not isinstance(metadata, Mapping):
        raise InvalidInput(f"expected a dict, got {describe(metadata)}")
    if not metadata:
        return b""
    try:
        packed = msgpack.packb(metadata if is_flat else _storable(metadata, "", 1, [MOST_METADATA_BYTES]))
    except OverflowError:
        raise InvalidInput("it holds an integer outside -2**63 to 2**64 - 1") from None
    except UnicodeEncodeError as error:
        raise InvalidInput(f"it holds text that is not valid Unicode ({error.reason})") from None
    if len(packed) > MOST_METADATA_BYTES:
        raise InvalidInput(f"it takes {len(packed):,} bytes, over the limit of {MOST_METADATA_BYTES:,}")
    return packed


def _read_extension(code: int, text: bytes) -> Any:
    return _READERS[code](text.decode())


def unpack_metadata(packed: bytes) -> dict[str, Any]:
    return msgpack.unpackb(packed, ext_hook=_read_extension) if packed else {}


def unpack_each(rows: Sequence[bytes]) -> Iterator[dict[str, Any]]:
    """The same for many rows, in half the time."""
    stream = io.BytesIO(b"".join([packed or b"\x80" for packed in rows]))  # that is an empty map
    return msgpack.Unpacker(stream, ext_hook=_read_extension)
