"""Splitting rows of msgpack into columns. The tags are those of the msgpack specification.

A value is described by a kind, a number and a size. For a bool, an int or a float, the number is the value or
its bits. For text, bytes or a date it is the address of `size` bytes, and for a list that of `size` items.
"""

from pqdb.formats.kinds import (
    BOOL,
    BYTES,
    DATE,
    DATETIME,
    EMPTY_LIST,
    FLOAT,
    FLOAT_LIST,
    INT,
    INT_LIST,
    MOST_EXACT_INT,
    NULL,
    OTHER,
    TEXT,
    TEXT_LIST,
    WIDE_INT,
    ZONED_DATETIME,
)
from pqdb.indexes.columns.record_kernels import compare, read_header, read_length, skip_value
from pqdb.kernels.abi import Int32s, Int64s, UInt8s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import address_of, bytes_at

_DATETIME_CODE, _DATE_CODE = 2, 3  # of the extensions in values/metadata.py
_SECONDS_SIZE, _MICROSECONDS_SIZE = len("2024-01-31T12:00:00"), len("2024-01-31T12:00:00.000001")
_OFFSET_SIZE = len("+01:00")


@helper
def describe_int(tag: int, start: int, size: int) -> tuple[int, int]:
    number = read_length(start, size)
    if tag >= 0xD0:  # signed
        unused_bits = 64 - 8 * size
        number = number << unused_bits >> unused_bits
    elif number < 0:  # it is 2**63 or more
        return OTHER, 0
    return (INT if -MOST_EXACT_INT <= number <= MOST_EXACT_INT else WIDE_INT), number


@helper
def kind_of_extension(code: int, size: int) -> int:
    """The size of a datetime's text tells whether it has an offset."""
    if code == _DATETIME_CODE and size in (_SECONDS_SIZE, _MICROSECONDS_SIZE):
        return DATETIME
    if code == _DATETIME_CODE and size - _OFFSET_SIZE in (_SECONDS_SIZE, _MICROSECONDS_SIZE):
        return ZONED_DATETIME
    return DATE if code == _DATE_CODE else OTHER


@helper
def describe_scalar(at: int) -> tuple[int, int, int]:
    tag = int64(bytes_at(at)[0])
    if tag < 0x80 or tag >= 0xE0:
        return INT, (tag if tag < 0x80 else tag - 256), 0
    _, start, size, _ = read_header(at)
    if 0xA0 <= tag <= 0xBF or 0xD9 <= tag <= 0xDB:
        return TEXT, start, size
    if tag == 0xCB:
        return FLOAT, read_length(start, 8), 0
    if 0xCC <= tag <= 0xD3:
        kind, number = describe_int(tag, start, size)
        return kind, number, 0
    if tag in (0xC2, 0xC3):
        return BOOL, tag - 0xC2, 0
    if 0xC4 <= tag <= 0xC6:
        return BYTES, start, size
    if 0xC7 <= tag <= 0xC9 or 0xD4 <= tag <= 0xD8:
        return kind_of_extension(int64(bytes_at(start)[0]), size - 1), start + 1, size - 1
    return (NULL if tag == 0xC0 else OTHER), 0, 0


@helper
def kind_of_list(at: int, count: int) -> int:
    seen = int64(0)  # a bit for each kind
    for _ in range(count):
        seen |= 1 << describe_scalar(at)[0]
        at = skip_value(at)
    if seen == 0:
        return EMPTY_LIST
    if seen == 1 << TEXT:
        return TEXT_LIST
    if seen == 1 << INT:
        return INT_LIST
    return FLOAT_LIST if seen | 1 << INT == 1 << FLOAT | 1 << INT else OTHER


@helper
def describe(at: int) -> tuple[int, int, int]:
    tag = int64(bytes_at(at)[0])
    if 0x90 <= tag <= 0x9F or tag in (0xDC, 0xDD):
        _, first, _, count = read_header(at)
        return kind_of_list(first, count), first, count
    return describe_scalar(at)


@helper
def find_name(names: UInt8s, offsets: Int64s, count: int, likely: int, key: int, size: int) -> int:
    """The key's place among the names, or -1. The search starts at the `likely` place."""
    for step in range(count):
        place = likely + step if likely + step < count else likely + step - count
        name = address_of(names) + offsets[place]
        if offsets[place + 1] - offsets[place] == size and not compare(name, size, key, size):
            return place
    return -1


def split_fields(
    metadata: UInt8s,
    offsets: Int64s,
    rows: int,
    names: UInt8s,
    name_offsets: Int64s,
    columns: int,
    kinds: UInt8s,
    numbers: Int64s,
    sizes: Int32s,
    has_others: UInt8s,
) -> int:
    """Describe each named field of each row, in (columns, rows) arrays. All four outputs start as zeros."""
    for row in range(rows):
        if offsets[row + 1] == offsets[row]:
            continue
        _, at, _, inside = read_header(address_of(metadata) + offsets[row])
        likely = int64(0)  # rows mostly have their fields in the same order
        for _ in range(inside >> 1):
            _, key, size, _ = read_header(at)
            column = find_name(names, name_offsets, columns, likely, key, size)
            if column < 0:
                has_others[row] = 1
            else:
                cell, likely = column * rows + row, column + 1
                kinds[cell], numbers[cell], sizes[cell] = describe(key + size)
            at = skip_value(key + size)
    return 0


def split_lists(
    addresses: Int64s, offsets: Int64s, lists: int, kinds: UInt8s, numbers: Int64s, sizes: Int32s
) -> int:
    """Describe the items of each list, from its offset to the next."""
    for i in range(lists):
        at = addresses[i]
        for item in range(offsets[i], offsets[i + 1]):
            kinds[item], numbers[item], sizes[item] = describe_scalar(at)
            at = skip_value(at)
    return 0
