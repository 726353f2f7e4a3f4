"""Checking ids."""

import contextlib
import struct
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.inputs.arguments import is_one_id, utf8_size
from pqdb.rows.writer import MOST_ROWS
from pqdb.values.arrays import describe, numeric_array, python_list
from pqdb.values.metadata import Id, plain_scalar

MOST_ID_BYTES = 1024
_FEW_IDS = 4  # which are quicker to check one by one


def checked_id(id: Any, name: str, row: int | None = None) -> Id:
    if type(id) is not int:
        id = plain_scalar(id)
    if type(id) is int and -(2**63) <= id < 2**63:
        return id
    if type(id) is str and 0 < utf8_size(id, name, row) <= MOST_ID_BYTES:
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


def own_ids(name: str, ids: Any) -> Sequence[Id]:
    """Checked ids that the caller cannot change. Many ints come as an `array`, which NumPy reads at once."""
    if type(ids) is np.ndarray and ids.ndim == 1 and ids.dtype.kind == "i":
        return array("q", ids.astype(np.int64, copy=False).tobytes())
    if type(ids) is not list:
        return id_list(ids, name)
    if len(ids) <= _FEW_IDS:
        for id in ids:
            if type(id) is not int or not -(2**63) <= id < 2**63:
                return [checked_id(id, name, row) for row, id in enumerate(ids)]
        return ids.copy()
    if type(ids[0]) is int:
        with contextlib.suppress(struct.error, TypeError):
            numbers = struct.pack(f"{len(ids)}q", *ids)
            # That takes bools too, which can only be where the number is 0 or 1.
            for row in (np.frombuffer(numbers, np.uint64) < 2).nonzero()[0].tolist():
                checked_id(ids[row], name, row)
            return array("q", numbers)
    return id_list(ids, name).copy()


def paired_ids(ids: Any) -> list[Id]:
    """Ids that go with vectors or metadata by position."""
    if isinstance(ids, set | frozenset) and len(ids) > 1:
        raise InvalidInput("ids must be in the order of their rows, and a set has no order; pass a list")
    return id_list(ids)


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


def examples(given: Any, name: str) -> list[Id] | np.ndarray:
    """A flat sequence as ids, and rows as an array of vectors."""
    if len(getattr(given, "shape", ())) > 1:
        return numeric_array(given, None, name)
    items = given if is_one_id(given) else python_list(given, name)
    if isinstance(items, list) and items and not is_one_id(items[0]):
        return numeric_array(items, None, name)
    return id_list(items, name)
