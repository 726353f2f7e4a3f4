"""Turning what users call vectors, columns and counts into checked values."""

import contextlib
import decimal
import numbers
import reprlib
from collections.abc import Sized
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput

MOST_DIMENSIONS = 65_536
_CHECKED_AT_ONCE = 1 << 20  # coordinates
_TO_LIST = ("to_pylist", "to_dicts", "tolist", "to_list")  # Arrow, Polars frames, NumPy and torch, Polars
_NOT_NUMBERS = bool | np.timedelta64  # though both count as integers
_USUAL_INTS = {int, np.int64, np.int32}  # several times quicker to tell than an Integral
_CONVERSION_ERRORS = TypeError, ValueError, RuntimeError, OverflowError


def describe(value: Any) -> str:
    try:
        return f"{type(value).__name__} {reprlib.repr(value)}".replace("\n", " ")
    except ValueError:  # an int with too many digits to print
        return f"a huge {type(value).__name__}"


def whole_number(value: Any, name: str, least: int = 1, most: int | None = None) -> int:
    if type(value) not in _USUAL_INTS and (
        isinstance(value, _NOT_NUMBERS) or not isinstance(value, numbers.Integral)
    ):
        raise InvalidInput(f"{name} must be an integer, got {describe(value)}")
    if int(value) < least or (most is not None and int(value) > most):
        allowed = f"at least {least}" if most is None else f"from {least} to {most:,}"
        raise InvalidInput(f"{name} must be {allowed}, got {describe(value)}")
    return int(value)


def real_number(value: Any, name: str, least: float = -np.inf, most: float = np.inf) -> float:
    if type(value) is float and least <= value <= most:
        return value
    if isinstance(value, numbers.Real) and not isinstance(value, _NOT_NUMBERS):
        with contextlib.suppress(OverflowError):
            if least <= float(value) <= most:
                return float(value)
    allowed = f" of at least {least:g}" if np.isinf(most) else f" from {least:g} to {most:g}"
    raise InvalidInput(f"{name} must be a number{'' if np.isinf(least) else allowed}, got {describe(value)}")


def is_column(value: Any) -> bool:
    """Whether it is an array, tensor, column or table that can list its items."""
    return any(hasattr(type(value), method) for method in _TO_LIST) and getattr(value, "ndim", 1) != 0


def python_list(values: Any, name: str) -> list[Any]:
    """The items of any iterable, as plain values if it is a column, and as dicts if it is a table."""
    kind = type(values)  # a pandas frame would offer its columns as attributes
    if kind is list:
        return values
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        return list(values)  # tolist would turn nanoseconds into integers
    for method in _TO_LIST:
        if hasattr(kind, method):
            try:
                return getattr(values, method)()
            except _CONVERSION_ERRORS as error:
                raise InvalidInput(f"{name}: cannot read the {kind.__name__} ({error})") from None
    if hasattr(kind, "to_dict") and hasattr(kind, "columns"):
        if not values.columns.is_unique:
            raise InvalidInput(f"{name}: columns need distinct names, got {describe(list(values.columns))}")
        cells, columns = values.astype(object).where(values.notna(), None), list(values.columns)
        return [dict(zip(columns, row, strict=True)) for row in cells.to_numpy().tolist()]
    return list(values)


def _unwrapped(values: Any) -> Any:
    """NumPy refuses tensors that track gradients or are bfloat16, and cannot read Arrow's scalars."""
    if hasattr(type(values), "detach"):
        values = values.detach()
        return values.float() if values.is_floating_point() and values.element_size() < 4 else values
    if hasattr(type(values), "as_py"):
        return values.as_py()
    is_masked = isinstance(values, np.ndarray) and np.ma.is_masked(values)
    return values.astype(np.float64).filled(np.nan) if is_masked else values


def _as_array(values: Any) -> np.ndarray:
    """An array of objects or text if `values` is not numbers."""
    try:
        values = _unwrapped(values)
        if isinstance(values, list | tuple) and values and not isinstance(values[0], float | int | list):
            values = [each if type(each) is np.ndarray else _unwrapped(each) for each in values]
        array = np.asarray(values)
        if array.dtype == object and array.size:  # a pandas, Polars or Arrow column of lists
            array = np.asarray(array.tolist())
        if array.dtype == object and all(isinstance(x, numbers.Real | decimal.Decimal) for x in array.flat):
            array = array.astype(np.float64)
    except _CONVERSION_ERRORS:
        return np.asarray(None)
    return array


def _rows_of(values: Any) -> list[Any]:
    if isinstance(values, list | tuple):
        return list(values)
    try:
        return list(np.asarray(values))  # iterating over a table would give its columns
    except _CONVERSION_ERRORS:
        return []


def _explain_rows(values: Any, dim: int | None, name: str) -> InvalidInput:
    """Name the first row that keeps `values` from being a matrix of numbers."""
    rows = _rows_of(values)
    is_flat = not any(isinstance(row, Sized) and not isinstance(row, str) for row in rows)
    for number, row in enumerate(rows):
        array = _as_array(row)
        if array.dtype.kind not in "biuf":
            if is_flat and len(rows) == dim:
                return InvalidInput(f"value {number} is not a number: {describe(row)}", argument=name, row=0)
            return InvalidInput(f"expected numbers, got {describe(row)}", argument=name, row=number)
        dim = dim or (len(array) if array.ndim else None)
        if not is_flat and array.shape != (dim,):
            problem = f"expected {dim or 'several'} values, got shape {array.shape}"
            return InvalidInput(problem, argument=name, row=number)
    return InvalidInput(f"{name} must be an array or a list of numbers, got {describe(values)}")


def numeric_array(values: Any, dim: int | None, name: str) -> np.ndarray:
    """`values` as an array of numbers, of any shape."""
    array = _as_array(values)
    if array.dtype.kind in "biuf":
        return array
    if array.size:
        raise _explain_rows(values, dim, name)
    return np.empty(array.shape)


def float_rows(values: Any, dim: int | None, name: str) -> np.ndarray:
    """Finite, contiguous float32 (rows, dim); one vector is one row. May share memory with `values`."""
    given = numeric_array(values, dim, name)
    shape = given.shape
    if given.ndim == 1:
        given = given.reshape((1, -1) if given.size else (0, dim or 1))
    if given.ndim != 2 or given.shape[1] != (dim or given.shape[1] or 1):
        problem = f"expected {dim or 'rows of'} values a row, got shape {shape}"
        raise InvalidInput(problem, argument=name, row=0 if given.ndim == 2 and len(given) else None)
    if given.dtype == np.float32:
        rows = np.ascontiguousarray(given)
    else:
        with np.errstate(over="ignore", under="ignore"):
            rows = np.ascontiguousarray(given, np.float32)
    step = max(1, _CHECKED_AT_ONCE // rows.shape[1])
    for start in range(0, len(rows), step):
        finite = np.isfinite(rows[start : start + step])
        if not finite.all():
            row, column = np.argwhere(~finite)[0] + (start, 0)
            value = given[row, column]
            cause = "too large for float32" if np.isfinite(value) else "NaN and infinity are refused"
            raise InvalidInput(f"value {column} is {value} ({cause})", argument=name, row=int(row))
    return rows
