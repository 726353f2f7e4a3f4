"""Turning what users call vectors and counts into checked values, for the database and the quantizers."""

import numbers
import reprlib
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput

_CHECKED_AT_ONCE = 1 << 20  # coordinates


def describe(value: Any) -> str:
    try:
        return f"{type(value).__name__} {reprlib.repr(value)}"
    except ValueError:  # an int with too many digits to print
        return f"a huge {type(value).__name__}"


def whole_number(value: Any, name: str, least: int = 1, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InvalidInput(f"{name} must be an integer, got {describe(value)}")
    if int(value) < least or (most is not None and int(value) > most):
        allowed = f"at least {least}" if most is None else f"from {least} to {most:,}"
        raise InvalidInput(f"{name} must be {allowed}, got {describe(value)}")
    return int(value)


def real_number(value: Any, name: str, least: float = -np.inf, most: float = np.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not least <= float(value) <= most:
        allowed = "" if np.isinf(least) else f" from {least:g} to {most:g}"
        raise InvalidInput(f"{name} must be a number{allowed}, got {describe(value)}")
    return float(value)


def _as_array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # a torch tensor may track gradients or be bfloat16
        values = values.detach()
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    if np.ma.is_masked(values):
        values = values.astype(np.float64).filled(np.nan)
    array = np.asarray(values)
    if array.dtype == object and array.size:  # a pandas, Polars or Arrow column of lists
        array = np.asarray(array.tolist())
    return array


def _explain_rows(values: Any, dim: int | None, name: str) -> str:
    """Name the first row that keeps `values` from being a matrix of numbers."""
    if isinstance(values, str | bytes | dict) or not hasattr(values, "__len__"):
        return f"{name} must be numbers, got {describe(values)}"
    for number, row in enumerate(values.to_pylist() if hasattr(values, "to_pylist") else values):
        try:
            array = _as_array(row)
        except (TypeError, ValueError, RuntimeError):
            array = np.asarray(None)
        if array.dtype.kind not in "biuf":
            return f"{name}, row {number}: expected numbers, got {describe(row)}"
        if array.ndim:
            dim = dim or len(array)
            if array.shape != (dim,):
                return f"{name}, row {number}: expected {dim} values, got shape {array.shape}"
    return f"{name} must be rows of numbers, got {describe(values)}"


def numeric_array(values: Any, dim: int | None, name: str) -> np.ndarray:
    """`values` as an array of numbers, of any shape."""
    try:
        array = _as_array(values)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" and array.size:
        raise InvalidInput(_explain_rows(values, dim, name))
    return array


def float_rows(values: Any, dim: int | None, name: str) -> np.ndarray:
    """Finite, contiguous float32 (rows, dim); one vector counts as one row. May share memory with `values`."""
    given = numeric_array(values, dim, name)
    if given.ndim == 1:
        given = given.reshape((1, -1) if given.size else (0, dim or 1))
    if given.ndim != 2 or given.shape[1] != (dim or given.shape[1] or 1):
        where = f"{name}, row 0" if given.ndim == 2 and len(given) else name
        raise InvalidInput(f"{where}: expected {dim or 'rows of'} values a row, got shape {given.shape}")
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
            raise InvalidInput(f"{name}, row {row}: value {column} is {value} ({cause})")
    return rows
