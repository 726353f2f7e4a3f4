"""Checking the ids, vectors and metadata that users pass, once. A refusal names the row and the cause."""

import contextlib
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.rows.head import Shape
from pqdb.rows.writer import MOST_ROWS
from pqdb.values import filters
from pqdb.values.arrays import describe, float_rows, is_column, numeric_array, python_list
from pqdb.values.metadata import Id, pack_metadata, plain_scalar

MOST_ID_BYTES, MOST_NAME_BYTES = 1024, 255
_SINGLE = int, str, bytes, bytearray, memoryview
_FLOAT16 = np.finfo(np.float16)


def _text_bytes(text: str, name: str, row: int | None = None) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"{describe(text)} is not valid Unicode", argument=name, row=row) from None


def collection_name(name: Any, of: str = "collection") -> str:
    if not isinstance(name, str) or not 0 < _text_bytes(name, "name") <= MOST_NAME_BYTES:
        raise InvalidInput(f"a {of}'s name is a str of 1 to {MOST_NAME_BYTES} bytes, got {describe(name)}")
    return str(name)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InvalidInput(f"{name} must be True or False, got {describe(value)}")
    return bool(value)


def callback(progress: Any) -> Any:
    if progress is not None and not callable(progress):
        raise InvalidInput(f"progress must be a function of (stage, done, total), got {describe(progress)}")
    return progress


def is_one_id(ids: Any) -> bool:
    if isinstance(ids, _SINGLE):
        return True
    return getattr(ids, "ndim", 1) == 0 or not (isinstance(ids, Iterable) or is_column(ids))


def checked_id(id: Any, name: str, row: int | None = None) -> Id:
    id = plain_scalar(id)
    if type(id) is int and -(2**63) <= id < 2**63:
        return id
    if type(id) is str and 0 < _text_bytes(id, name, row) <= MOST_ID_BYTES:
        return id
    expected = f"a signed 64-bit int or a str of 1 to {MOST_ID_BYTES:,} UTF-8 bytes"
    raise InvalidInput(f"an id is {expected}, got {describe(id)}", argument=name, row=row)


def id_list(ids: Any, name: str = "ids") -> list[Id]:
    if type(ids) is not list and is_one_id(ids):
        return [checked_id(ids, name)]
    if isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind == "i" and not np.ma.is_masked(ids):
        return ids.tolist()
    if isinstance(ids, range) and ids[MOST_ROWS:]:
        raise InvalidInput(f"{name}: {describe(ids)} is longer than the limit of {MOST_ROWS:,} rows")
    ids = python_list(ids, name)
    kinds = set(map(type, ids))
    if kinds == {int}:
        with contextlib.suppress(struct.error):
            struct.pack(f"{len(ids)}q", *ids)  # the quickest check of their range
            return ids
    if kinds == {str} and all(ids) and max(map(len, ids)) <= MOST_ID_BYTES and all(map(str.isascii, ids)):
        return ids
    return [checked_id(id, name, row) for row, id in enumerate(ids)]


def paired_ids(ids: Any) -> list[Id]:
    """Ids that go with vectors or metadata by position."""
    if isinstance(ids, set | frozenset) and len(ids) > 1:
        raise InvalidInput("ids must be in the order of their rows, and a set has no order; pass a list")
    return id_list(ids)


def examples(given: Any, name: str) -> list[Id] | np.ndarray:
    """A flat sequence as ids, and rows as an array of vectors."""
    if len(getattr(given, "shape", ())) > 1:
        return numeric_array(given, None, name)
    items = given if is_one_id(given) else python_list(given, name)
    if isinstance(items, list) and items and not is_one_id(items[0]):
        return numeric_array(items, None, name)
    return id_list(items, name)


def _are_sound(values: np.ndarray, dim: int) -> bool:
    """Whether they are float32 rows that need no converting and no closer look, found in one pass."""
    if values.dtype != np.float32 or values.shape[1:] != (dim,) or not values.flags.c_contiguous:
        return False
    squares = np.einsum("ij,ij->i", values, values)
    least, most = (
        squares.tolist() * 2 if len(squares) == 1 else (squares.min(initial=1), squares.max(initial=1))
    )
    return bool(least > 0 and most < np.inf)


def vectors(values: Any, shape: Shape, name: str) -> np.ndarray:
    if type(values) is np.ndarray and _are_sound(
        rows := values[None] if values.ndim == 1 else values, shape.dim
    ):
        return rows
    given = numeric_array(values, shape.dim, name)
    rows = float_rows(given, shape.dim, name)
    may_underflow = given.dtype.kind == "f" and given.dtype.itemsize > 4
    if (may_underflow or shape.metric == "cosine") and not (is_nonzero := rows.any(axis=1)).all():
        zeros = np.flatnonzero(~is_nonzero)
        if len(lost := zeros[given.reshape(rows.shape)[zeros].any(axis=1)]):
            problem = "every value is too small for float32; scale them up"
            raise InvalidInput(problem, argument=name, row=int(lost[0]))
        if shape.metric == "cosine":
            problem = "a zero vector has no direction, which cosine needs"
            raise InvalidInput(problem, argument=name, row=int(zeros[0]))
    return rows


def query(values: Any, shape: Shape) -> np.ndarray:
    rows = vectors(values, shape, "query")
    if len(rows) != 1:
        raise InvalidInput(
            f"query must be one vector of {shape.dim} values, got {len(rows)}; see search_many"
        )
    return rows


def vectors_to_keep(values: Any, shape: Shape, count: int, name: str = "vectors") -> np.ndarray:
    """float32, already rounded to what the collection keeps."""
    rows = vectors(values, shape, name)
    if len(rows) != count:
        raise InvalidInput(f"expected one vector for each of {count} ids, got {len(rows)}")
    if shape.keep != "float16" or not count:
        return rows
    sizes = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    misfits = (sizes > _FLOAT16.max) | ((sizes < _FLOAT16.smallest_normal) & (sizes > 0))
    if misfits.any():
        raise InvalidInput(
            f"its largest value is {sizes[misfits.argmax()]:g}, and "
            f'keep="float16" holds {_FLOAT16.smallest_normal:g} to {_FLOAT16.max:g}',
            advice='use keep="float32"',
            argument=name,
            row=int(misfits.argmax()),
        )
    with np.errstate(under="ignore"):
        return rows.astype(np.float16).astype(np.float32)


def metadata_list(metadata: Any, count: int) -> list[Any]:
    if isinstance(metadata, Mapping):
        if count != 1:
            raise InvalidInput(f"expected a list with metadata for each of {count} ids, got one dict")
        return [metadata]
    if is_one_id(metadata):
        raise InvalidInput(f"metadata must be a dict for each id, got {describe(metadata)}")
    rows = python_list(metadata, "metadata")
    if len(rows) != count:
        raise InvalidInput(f"expected metadata for each of {count} ids, got {len(rows)}")
    return rows


def packed_row(metadata: Any, row: int) -> bytes:
    try:
        return pack_metadata(metadata)
    except InvalidInput as error:
        raise error.at("metadata", row) from None


def packed_metadata(metadata: Any, count: int) -> list[bytes | None]:
    if metadata is None:
        return [None] * count
    return [
        None if each is None else packed_row(each, row)
        for row, each in enumerate(metadata_list(metadata, count))
    ]


def refuse_repeats(ids: Sequence[Id]) -> None:
    if len(set(ids)) < len(ids):
        first_rows: dict[Id, int] = {}
        for row, id in enumerate(ids):
            if first_rows.setdefault(id, row) != row:
                raise InvalidInput(
                    f"{id!r} repeats row {first_rows[id]}",
                    advice="upsert lets the last win",
                    argument="ids",
                    row=row,
                )


def field_name(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be a field's name, got {describe(value)}")
    return value


def field_names(values: Any, name: str) -> list[str]:
    names = [values] if is_one_id(values) else python_list(values, name)
    return [field_name(each, f"each of {name}") for each in names]


def where_filter(where: Any) -> filters.Filter | None:
    return None if where is None else filters.parse(where)


def wanted_fields(fields: Any) -> frozenset[str] | None:
    return None if fields is None else frozenset(field_names(fields, "fields"))
