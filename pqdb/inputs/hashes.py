"""Checking the rows of a Hamming space, which may come packed, as bits, as bytes objects or as integers."""

import numbers
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.values.arrays import describe, is_column, numeric_array, python_list

_BYTES = bytes | bytearray | memoryview
_MOST_BITS_IN_AN_INT = 64


def packed_rows(values: Any, bit_count: int, name: str, is_one: bool) -> np.ndarray:
    """uint8 (rows, bytes), first bit highest. `is_one` says that a flat list of numbers may be one row."""
    size = -(-bit_count // 8)
    if isinstance(values, _BYTES | numbers.Integral) and not isinstance(values, bool):
        values = [values]
    elif isinstance(values, np.ndarray) and values.dtype.kind in "SV":  # `tolist` would drop trailing zeros
        values = np.frombuffer(values.tobytes(), np.uint8).reshape(-1, values.dtype.itemsize)
    elif (
        is_column(values) and np.asarray(values[:0] if hasattr(values, "__getitem__") else ()).dtype == object
    ):
        values = python_list(values, name)
    is_list = isinstance(values, list | tuple) and len(values) > 0
    if is_list and isinstance(values[0], _BYTES):
        rows = _from_bytes(values, size, name)
    elif (
        is_list
        and all(type(each) is int for each in values)
        and not _is_a_row(len(values), bit_count, is_one)
    ):
        rows = _from_integers(np.array(values, object), bit_count, name)
    else:
        rows = _from_array(numeric_array(values, size, name), bit_count, name, is_one)
    if (has_more := rows[:, -1] & ((1 << 8 * size - bit_count) - 1) != 0).any():
        problem = f"the last byte has bits set past the first {bit_count}"
        raise InvalidInput(problem, argument=name, row=int(has_more.argmax()))
    return rows


def _is_a_row(length: int, bit_count: int, is_one: bool) -> bool:
    """Whether so many integers are the bytes or bits of one row, and not a row each."""
    return (
        (is_one or bit_count > _MOST_BITS_IN_AN_INT)
        and length > 1
        and length in (bit_count, -(-bit_count // 8))
    )


def _from_bytes(values: Any, size: int, name: str) -> np.ndarray:
    for row, each in enumerate(values):
        if not isinstance(each, _BYTES) or memoryview(each).nbytes != size:
            got = f"{memoryview(each).nbytes}" if isinstance(each, _BYTES) else describe(each)
            raise InvalidInput(f"expected a hash of {size} bytes, got {got}", argument=name, row=row)
    return np.frombuffer(b"".join(values), np.uint8).reshape(-1, size)


def _from_integers(values: np.ndarray, bit_count: int, name: str) -> np.ndarray:
    """A negative one stands for its two's complement, as in a signed 64-bit column."""
    if bit_count > _MOST_BITS_IN_AN_INT:
        problem = f"a hash of {bit_count} bits is {-(-bit_count // 8)} bytes, got {len(values)} integers"
        raise InvalidInput(problem, argument=name, advice="an int may stand for up to 64 bits")
    least = -(1 << 63) if bit_count == _MOST_BITS_IN_AN_INT else 0
    if (misfits := (values < least) | (values >= 1 << bit_count)).any():
        row = int(misfits.argmax())
        raise InvalidInput(
            f"{describe(values[row])} does not fit in {bit_count} bits", argument=name, row=row
        )
    words = (values % (1 << 64) if values.dtype == object else values).astype(np.uint64)
    words <<= np.uint64(64 - bit_count)
    return words.astype(">u8").view(np.uint8).reshape(-1, 8)[:, : -(-bit_count // 8)]


def _from_array(given: np.ndarray, bit_count: int, name: str, is_one: bool) -> np.ndarray:
    size, is_wide = -(-bit_count // 8), given.dtype.kind in "iu" and given.dtype.itemsize > 1
    if not given.size:
        return np.empty((0, size), np.uint8)
    if given.ndim < 2 and is_wide and not _is_a_row(given.size, bit_count, is_one):
        return _from_integers(given.reshape(-1), bit_count, name)
    rows = given[None] if given.ndim == 1 else given
    if rows.ndim != 2 or rows.shape[1] not in ((bit_count,) if rows.dtype == bool else (size, bit_count)):
        problem = f"expected {size} bytes or {bit_count} bits a row, got shape {given.shape}"
        raise InvalidInput(problem, argument=name, row=0 if rows.ndim == 2 else None)
    are_bits = rows.shape[1] == bit_count and (bit_count > 1 or rows.max() != 128)
    if rows.dtype == np.int8 and not are_bits:
        return rows.view(np.uint8)
    most = 1 if are_bits else 255
    with np.errstate(invalid="ignore"):
        whole = rows.astype(np.uint8, copy=False)
    if (misfits := (whole != rows) | (whole > most)).any():
        row, column = np.argwhere(misfits)[0]
        wanted = "a bit is 0 or 1" if are_bits else "a byte is a whole number from 0 to 255"
        raise InvalidInput(
            f"value {column} is {rows[row, column]}, and {wanted}", argument=name, row=int(row)
        )
    return np.packbits(whole, axis=1) if are_bits else whole
