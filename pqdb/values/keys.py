"""Metadata values as bytes that sort as the values do, with one first byte for each type.

Keys never end in a zero byte, because NumPy's byte strings would drop it.
"""

import datetime
import hashlib
import math
import struct
from decimal import Decimal
from typing import Any

import numpy as np

NULL, BOOL, NUMBER, TEXT, BYTES, INSTANT, LOCAL_TIME, DATE, OTHER = (bytes([tag]) for tag in range(1, 10))
ZONED_CLOCK, CLOCK, DURATION = (bytes([tag]) for tag in range(10, 13))
# In a column, these stand for the value of a row whose field lies inside a list of dicts. It is ALIGNED if
# each of the dicts has exactly one value there.
GATHERED, ALIGNED = OTHER + b"\1", OTHER + b"\2"
PAST_GATHERED = OTHER + b"\3"  # the edge after both
PAST_ALL = b"\xff"  # sorts after every key, and after every byte of a text's key
MOMENTS = INSTANT + LOCAL_TIME + DATE
# By a key's first byte, its *kind*: the kinds that it compares with. A date stands for its midnight.
KINDS_MET = {kind: bytes([kind]) for kind in range(256)}
KINDS_MET |= {INSTANT[0]: INSTANT + DATE, LOCAL_TIME[0]: LOCAL_TIME + DATE, DATE[0]: MOMENTS}
CUT_AT = 64  # see `stored_key`
PAST_DIGESTS = b"\xff" * 17  # after a cut key's first bytes, sorts after all keys that start with those
_DAY = 86_400_000_000  # microseconds
_TIME_BIAS = 2**62  # keeps the microseconds of the earliest instants above 0
_DAYS_TO_1970 = 719_162  # from the first day of the year 1
_DOUBLE, _BITS = struct.Struct(">d"), struct.Struct(">Q")
_USUAL_NUMBER = struct.Struct(">cdB")  # with no steps
_WITHOUT_ZEROS = bytes(range(1, 256)) + b"\xff"  # adds one to each byte; UTF-8 never holds 255
_WITH_ZEROS = b"\0" + bytes(range(255))
_EPOCH, MICROSECOND = datetime.datetime(1, 1, 1), datetime.timedelta(microseconds=1)
_MOST_REST = 0x7FFF
_REVERSED_DIGITS = str.maketrans("0123456789", "9876543210")


def _digits(value: Decimal) -> bytes:
    """Text that sorts as numbers of one sign do."""
    text = f"{value.adjusted() + 5 * 10**18:019}" + "".join(map(str, value.as_tuple().digits)).rstrip("0")
    return (text.translate(_REVERSED_DIGITS) + "~" if value.is_signed() else text).encode()


def _number_key(value: int | float | Decimal) -> bytes:
    """The nearest double, the whole steps from it to the value, and the digits if those two leave doubt."""
    nearest = float(value) + 0.0  # -0.0 becomes 0.0
    bits = int.from_bytes(_DOUBLE.pack(nearest)) ^ (2**64 - 1 if nearest < 0 else 2**63)
    rest, is_exact = 0, True
    if 2**53 <= abs(nearest) < math.inf:
        rest = max(-_MOST_REST, min(math.floor(value) - int(nearest), _MOST_REST))
        is_exact = value == int(nearest) + rest and rest > -_MOST_REST
    elif isinstance(value, Decimal):
        written = Decimal(repr(nearest))  # whoever filters prices by 19.99 means Decimal("19.99")
        rest, is_exact = -(value < written), value == written
    key = NUMBER + _BITS.pack(bits) + (rest + 0x8000).to_bytes(2)
    return key.rstrip(b"\0") if is_exact else key + _digits(Decimal(value))


def _duration_key(tag: bytes, gap: datetime.timedelta) -> bytes:
    return (tag + (gap // MICROSECOND + 2**71).to_bytes(9)).rstrip(b"\0")


def _time_key(tag: bytes, microseconds: int) -> bytes:
    """They count from the first midnight of the year 1."""
    return (tag + _BITS.pack(microseconds + _TIME_BIAS)).rstrip(b"\0")


def _date_key(ordinal: int) -> bytes:
    return (DATE + ordinal.to_bytes(4)).rstrip(b"\0")


def value_key(value: Any) -> bytes:
    """Lists, dicts and NaN share the key OTHER, which only `$exists` matches."""
    kind = type(value)
    if kind is str:
        return TEXT + value.encode().translate(_WITHOUT_ZEROS)
    if (kind is int or kind is float) and 0 <= value < 2**53:  # whose sign bit alone is flipped
        return _USUAL_NUMBER.pack(NUMBER, -(value + 0.0), 0x80)
    if kind is int or (kind is float and value == value) or (kind is Decimal and not value.is_nan()):
        return _number_key(value)
    if kind is bool:
        return BOOL + (b"\2" if value else b"\1")
    if kind is bytes:
        return BYTES + value.hex().encode()
    if kind is datetime.datetime:
        offset = value.utcoffset()
        elapsed = value.replace(tzinfo=None) - _EPOCH - (offset or datetime.timedelta())
        tag = LOCAL_TIME if offset is None else INSTANT
        return _time_key(tag, elapsed // MICROSECOND)
    if kind is datetime.date:
        return _date_key(value.toordinal())
    if kind is datetime.time:
        offset = value.utcoffset()
        elapsed = datetime.datetime.combine(_EPOCH, value, None) - _EPOCH
        return (
            _duration_key(CLOCK, elapsed) if offset is None else _duration_key(ZONED_CLOCK, elapsed - offset)
        )
    if kind is datetime.timedelta:
        return _duration_key(DURATION, value)
    return NULL if value is None else OTHER


def next_kind(key: bytes) -> bytes:
    """The edge at which the keys of this one's kind end."""
    return (key[0] + 1).to_bytes()


def _day_and_time(key: bytes) -> tuple[int, int]:
    """A datetime's ordinal day and its microseconds since that midnight, in UTC if it has a zone."""
    days, rest = divmod(int.from_bytes(key[1:].ljust(8, b"\0")) - _TIME_BIAS, _DAY)
    return days + 1, rest


def equal_keys(key: bytes) -> list[bytes]:
    """The keys that equal this one, sorted: itself, and a date and its midnight each other."""
    if key[:1] == DATE:
        midnight = (int.from_bytes(key[1:].ljust(4, b"\0")) - 1) * _DAY
        return [_time_key(INSTANT, midnight), _time_key(LOCAL_TIME, midnight), key]
    if key[0] in MOMENTS:
        ordinal, since_midnight = _day_and_time(key)
        if not since_midnight:
            return [key, _date_key(ordinal)]
    return [key]


def edges_at(key: bytes, after: bool) -> list[bytes]:
    """For each kind that the key compares with, the edge just before it, or just `after` it."""
    if key[0] not in MOMENTS:
        return [key + b"\0" if after else key]
    edges = [each + b"\0" if after else each for each in equal_keys(key)]
    if len(edges) == 1:  # it lies between two dates
        edges.append(_date_key(_day_and_time(key)[0]) + b"\0")
    return edges


def stored_key(key: bytes) -> bytes:
    """A key as a column holds it. A long one is cut and given a 120-bit digest, so it stays distinct."""
    return key if len(key) < CUT_AT else key[:CUT_AT] + hashlib.sha256(key).digest()[:15] + b"\1"


def text_of(edge: bytes) -> bytes:
    """The UTF-8 that is to texts what an edge of a range is to their keys."""
    return edge[1:].translate(_WITH_ZEROS) if edge[:1] == TEXT else b"\xff"


def nearest_doubles(keys: np.ndarray) -> np.ndarray:
    """The numbers that an array of keys stands for, with NaN for the other keys."""
    parts = keys.astype("S9").view([("tag", "S1"), ("bits", ">u8")])
    bits = parts["bits"].astype(np.uint64)
    bits = np.where(bits >> 63, bits ^ 2**63, ~bits)
    return np.where(parts["tag"] == NUMBER, bits.view(np.float64), np.nan)


def microseconds_of(keys: np.ndarray) -> np.ndarray:
    """Since 1970 for dates and datetimes, read as UTC if they have no zone, and NaN for the other keys."""
    parts = keys.astype("S9").view([("tag", "S1"), ("bits", ">i8")])
    is_date = parts["tag"] == DATE
    elapsed = np.where(is_date, ((parts["bits"] >> 32) - 1) * _DAY, parts["bits"] - _TIME_BIAS)
    elapsed -= _DAYS_TO_1970 * _DAY
    return np.where(is_date | (parts["tag"] == INSTANT) | (parts["tag"] == LOCAL_TIME), elapsed, np.nan)
