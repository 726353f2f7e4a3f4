"""Checking that a collection's counts, ids, records and vectors agree with each other."""

from collections.abc import Iterator

import numpy as np

from pqdb.rows.head import Blocks, Kind, SpaceKind
from pqdb.rows.tables import live_blocks
from pqdb.rows.view import SpaceView, View
from pqdb.store import keys
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import unpack_metadata

_ROWS_AT_ONCE, _COORDINATES_AT_ONCE = 8192, 1 << 22


def pages_of(slots: np.ndarray) -> list[np.ndarray]:
    return [slots[start : start + _ROWS_AT_ONCE] for start in range(0, len(slots), _ROWS_AT_ONCE)]


def pages_where(mask: np.ndarray, most: int = _ROWS_AT_ONCE) -> Iterator[np.ndarray]:
    for start in range(0, len(mask), most):
        if len(slots := np.flatnonzero(mask[start : start + most])):
            yield slots + start


def _blocks(txn: Transaction, series: Blocks, kind: Kind | SpaceKind, in_use: np.ndarray) -> Iterator[str]:
    stored = txn.keys_between(keys.key(series.owner, kind), keys.key(series.owner, kind + 1))
    needed = np.flatnonzero(live_blocks(in_use, series.rows)).tolist()
    if [keys.split(key)[2] for key in stored] != needed:
        yield f"its blocks of {kind.name.lower()} are not those that its rows need"


def problems(txn: Transaction, view: View) -> Iterator[str]:
    head, live = view.head, view.live(txn)
    if np.count_nonzero(view.stored.live(txn)) != head.count or np.count_nonzero(live) != view.count:
        yield "its count differs from the number of live rows"
    id_map = view.stored.ids(txn)
    if sum(len(slots) for family in (0, 1) for _, slots in id_map.everything(txn, family)) != head.count:
        yield "its id map does not hold one id for each row"
    yield from _blocks(txn, head.records, Kind.RECORDS, view.stored.live(txn))
    for slots in pages_where(live):
        ids, metadata = view.records(txn, slots)
        for each in metadata:
            unpack_metadata(each)
        if (wrong := view.find(txn, ids) != slots).any():
            yield f"the id {ids[wrong.argmax()]!r} does not lead to its row"
    for name, stored in head.spaces.items():
        space = SpaceView(view, stored)
        present, is_kept = space.present(txn), stored.is_in_blocks
        if np.count_nonzero(present) != space.count or (present & ~live).any():
            yield f"the count of space {name!r} differs from the number of rows that have it"
        yield from _blocks(txn, stored, SpaceKind.VECTORS, space.stored_present(txn) & is_kept)
        for slots in pages_where(present & is_kept, _COORDINATES_AT_ONCE // space.dim):
            if not np.isfinite(space.read(txn, slots)).all():
                yield "a vector is not finite"
