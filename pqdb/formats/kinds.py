"""The kinds of metadata value that decide a column's type. `field_kernels.py` tells the same from msgpack."""

import datetime
from typing import Any

(
    MISSING,  # the row has no such field
    NULL,
    BOOL,
    INT,  # which a float64 holds exactly
    WIDE_INT,  # any other int64
    FLOAT,
    TEXT,
    BYTES,
    DATE,
    DATETIME,
    ZONED_DATETIME,  # whose offset is whole minutes
    EMPTY_LIST,
    TEXT_LIST,
    INT_LIST,
    FLOAT_LIST,  # which may have ints among its floats
    OTHER,
) = range(16)

MOST_EXACT_INT = 2**53  # in a float64
_MINUTE = datetime.timedelta(minutes=1)
_BY_TYPE = {type(None): NULL, bool: BOOL, float: FLOAT, str: TEXT, bytes: BYTES, datetime.date: DATE}
_BY_ITEMS = {
    frozenset(): EMPTY_LIST,
    frozenset({TEXT}): TEXT_LIST,
    frozenset({INT}): INT_LIST,
    frozenset({FLOAT}): FLOAT_LIST,
    frozenset({INT, FLOAT}): FLOAT_LIST,
}


def kind_of(value: Any) -> int:
    if type(value) is int:
        if abs(value) <= MOST_EXACT_INT:
            return INT
        return WIDE_INT if value < 2**63 else OTHER
    if type(value) is datetime.datetime:
        offset = value.utcoffset()
        if offset is None:
            return DATETIME
        return OTHER if offset % _MINUTE else ZONED_DATETIME
    if type(value) is list:
        return _BY_ITEMS.get(frozenset(map(kind_of, value)), OTHER)
    return _BY_TYPE.get(type(value), OTHER)
