"""Telling what a write changes from what it repeats, which is then neither stored, indexed nor counted."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction
from pqdb.values.forms import FORMS
from pqdb.values.metadata import Id

_COORDINATES_AT_ONCE, _RECORDS_AT_ONCE = 1 << 20, 8192
_NO_ROWS = np.empty(0, np.int64)


class Given(NamedTuple):
    """What a write says of one space. Its other rows keep what they have."""

    places: np.ndarray  # the positions of the rows that get a vector
    vectors: np.ndarray  # float32
    without: np.ndarray  # and of those that are left without one

    @classmethod
    def of(cls, count: int, places: np.ndarray | None, vectors: np.ndarray) -> "Given":
        """For so many rows, of which those at `places`, or else all, have a vector and the others none."""
        rows = np.arange(count)
        return (
            cls(rows, vectors, _NO_ROWS) if places is None else cls(places, vectors, np.delete(rows, places))
        )


class Rows(NamedTuple):
    """The arguments of `writer.put_rows`."""

    ids: Sequence[Id]
    slots: np.ndarray
    vectors: Mapping[int, Given]
    metadata: Sequence[bytes | None]


def _differ(stored: np.ndarray, given: np.ndarray) -> np.ndarray:
    """For each row, a vector or a matrix, whether any bit does."""
    if given.dtype == object:
        return np.array([old.tobytes() != new.tobytes() for old, new in zip(stored, given, strict=True)])
    return (stored.view(np.uint32) != given.view(np.uint32)).any(axis=1)


def _changed_vectors(txn: Transaction, space: SpaceView, slots: np.ndarray, given: Given) -> Given:
    had = slots >= 0
    had[had] = space.has(txn, slots[had])
    differs = np.ones(len(given.places), bool)
    known = np.flatnonzero(had[given.places])
    step = 1 if space.blocks.multi else max(1, _COORDINATES_AT_ONCE // space.dim)
    for start in range(0, len(known) if FORMS[space.keep].has_vectors else 0, step):
        some = known[start : start + step]
        stored = space.read(txn, slots[given.places[some]])
        differs[some] = _differ(stored, given.vectors[some])
    kept = slice(None) if differs.all() else differs
    return Given(given.places[kept], given.vectors[kept], given.without[had[given.without]])


def without_repeats(txn: Transaction, view: View, rows: Rows) -> Rows:
    slots, metadata = rows.slots, list(rows.metadata)
    known = [row for row in np.flatnonzero(slots >= 0).tolist() if metadata[row] is not None]
    for start in range(0, len(known), _RECORDS_AT_ONCE):
        some = known[start : start + _RECORDS_AT_ONCE]
        for row, stored in zip(some, view.records(txn, slots[some])[1], strict=True):
            if metadata[row] == stored:
                metadata[row] = None
    is_changed, vectors = (slots < 0) | np.array([each is not None for each in metadata]), {}
    for owner, given in rows.vectors.items():
        given = vectors[owner] = _changed_vectors(txn, SpaceView(view, view.head.space(owner)), slots, given)
        is_changed[given.places] = is_changed[given.without] = True
    if is_changed.all():
        return Rows(rows.ids, slots, vectors, metadata)
    kept, moved_to = np.flatnonzero(is_changed).tolist(), is_changed.cumsum() - 1
    vectors = {
        owner: Given(moved_to[places], values, moved_to[without])
        for owner, (places, values, without) in vectors.items()
    }
    return Rows([rows.ids[row] for row in kept], slots[kept], vectors, [metadata[row] for row in kept])
