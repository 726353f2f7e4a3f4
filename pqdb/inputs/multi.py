"""Checking the matrices of a space that has many vectors a row.

Several are passed on as a 1-D array of objects, in which rows are chosen as in a 2-D array of vectors.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.rows.head import Shape
from pqdb.values.arrays import describe, numeric_array, python_list

MOST_IN_A_ROW, MOST_IN_A_QUERY = 16_384, 4096  # vectors
_SMALLEST, _LARGEST = 1e-15, 1e15  # of a vector's largest value, so that its products fit in float32
CheckVectors = Callable[[Any], np.ndarray]


def _is_number(value: Any) -> bool:
    return not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def _is_part_of_a_matrix(item: Any) -> bool:
    """Whether a list's first item is a number or a vector, so that the list is no list of matrices."""
    if _is_number(item):
        return item is not None
    return len(item) > 0 and _is_number(next(iter(item)))


def _each_matrix(values: Any, name: str) -> list[Any]:
    """Of one matrix, or of any list, array or column of them."""
    dimensions = len(values.shape) if hasattr(values, "shape") else None
    if isinstance(values, str | bytes | Mapping) or dimensions == 0 or not hasattr(values, "__iter__"):
        raise InvalidInput(f"expected a matrix or a list of them, got {describe(values)}", argument=name)
    if dimensions == 2:
        return [values]
    items = list(values) if dimensions == 3 else python_list(values, name)
    return [items] if items and _is_part_of_a_matrix(items[0]) else items


def _matrix(values: Any, shape: Shape, most: int, check: CheckVectors) -> np.ndarray:
    if not _is_number(values) and len(values) > most:
        raise InvalidInput(f"a matrix holds at most {most:,} vectors here, got {len(values):,}")
    given = numeric_array(values, shape.dim, "matrix")
    if given.ndim and not len(given):
        raise InvalidInput("a matrix needs at least one vector, got none")
    if given.ndim != 2 or given.shape[1] != shape.dim:
        raise InvalidInput(f"expected a matrix of shape (vectors, {shape.dim}), got shape {given.shape}")
    rows = check(given)
    sizes = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    if (misfits := (sizes > _LARGEST) | ((sizes < _SMALLEST) & (sizes > 0))).any():
        problem = f"its largest value is {sizes[misfits.argmax()]:g}, not from {_SMALLEST:g} to {_LARGEST:g}"
        raise InvalidInput(problem, row=int(misfits.argmax()))
    return rows


def matrices(values: Any, shape: Shape, name: str, most: int, check: CheckVectors) -> np.ndarray:
    """One matrix, or any list of them. `check` takes one's vectors, and returns them as float32."""
    items = _each_matrix(values, name)
    found = np.empty(len(items), object)
    for row, item in enumerate(items):
        try:
            found[row] = _matrix(item, shape, most, check)
        except InvalidInput as error:
            place = "" if error.row is None else f"vector {error.row}: "
            raise InvalidInput(place + error.problem, argument=name, row=row, advice=error.advice) from None
    return found
