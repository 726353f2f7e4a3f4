"""Checking vectors."""

from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.inputs import multi
from pqdb.inputs.hashes import packed_rows
from pqdb.rows.head import Shape
from pqdb.values.arrays import float_rows, numeric_array
from pqdb.values.forms import FORMS, refuse_large
from pqdb.values.metrics import METRICS


def _are_sound(values: np.ndarray, dim: int) -> bool:
    """Whether they are float32 rows that need no converting and no closer look, found in one pass."""
    if values.dtype != np.float32 or values.shape[1:] != (dim,) or not values.flags.c_contiguous:
        return False
    squares = np.einsum("ij,ij->i", values, values)
    if len(squares) == 1:
        return 0 < squares.item() < np.inf
    return bool(squares.min(initial=1) > 0 and squares.max(initial=1) < np.inf)


def vectors(values: Any, shape: Shape, name: str, is_one: bool = False) -> np.ndarray:
    """Finite, contiguous float32 rows, which may share memory with `values`. One vector is one row.

    For a space with many vectors a row they are queries, each a matrix: see `multi.py`.
    """
    if shape.multi:  # copies, which hits keep for their cursor
        return multi.matrices(
            values, shape, name, multi.MOST_IN_A_QUERY, lambda own: _rows(own, shape, name).copy()
        )
    return _rows(values, shape, name, is_one)


def _rows(values: Any, shape: Shape, name: str, is_one: bool = False) -> np.ndarray:
    if shape.bit_count:
        return packed_rows(values, shape.bit_count, name, is_one).astype(np.float32, order="C")
    if type(values) is np.ndarray:
        rows = values[None] if values.ndim == 1 else values
        if _are_sound(rows, shape.dim):
            return rows
    given = numeric_array(values, shape.dim, name)
    rows = float_rows(given, shape.dim, name)
    needs_direction = METRICS[shape.metric].normalises
    may_underflow = given.dtype.kind == "f" and given.dtype.itemsize > 4
    if (may_underflow or needs_direction) and not (is_nonzero := rows.any(axis=1)).all():
        zeros = np.flatnonzero(~is_nonzero)
        if len(lost := zeros[given.reshape(rows.shape)[zeros].any(axis=1)]):
            problem = "every value is too small for float32; scale them up"
            raise InvalidInput(problem, argument=name, row=int(lost[0]))
        if needs_direction:
            problem = "a zero vector has no direction, which cosine needs"
            raise InvalidInput(problem, argument=name, row=int(zeros[0]))
    return rows


def query(values: Any, shape: Shape) -> np.ndarray:
    rows = vectors(values, shape, "query", is_one=True)
    if len(rows) != 1:
        expected = (
            f"matrix of shape (vectors, {shape.dim})"
            if shape.multi
            else f"vector of {shape.given_dim} values"
        )
        raise InvalidInput(f"query must be one {expected}, got {len(rows)}; see search_many")
    return rows


def vectors_to_keep(values: Any, shape: Shape, count: int, name: str = "vectors") -> np.ndarray:
    """float32, already rounded to what the collection keeps."""

    def rounded(rows: np.ndarray) -> np.ndarray:
        if shape.compress or shape.is_compressed:
            refuse_large(rows, name)
        return FORMS[shape.keep].rounded(rows, name)

    if shape.multi:
        rows = multi.matrices(
            values, shape, name, multi.MOST_IN_A_ROW, lambda own: rounded(_rows(own, shape, name))
        )
    else:
        rows = _rows(values, shape, name, is_one=count == 1)
    if len(rows) != count:
        raise InvalidInput(
            f"expected one {'matrix' if shape.multi else 'vector'} for each of {count} ids, got {len(rows)}"
        )
    return rows if shape.multi else rounded(rows)
