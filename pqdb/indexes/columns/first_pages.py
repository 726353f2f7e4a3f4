"""A cache of the first rows of each order, since first pages are asked for again and again."""

from collections.abc import Sequence

import numpy as np

from pqdb.indexes.columns.conditions import Condition
from pqdb.indexes.columns.leaves import Context
from pqdb.indexes.columns.ordering import SortKey, depth_for, first_slots
from pqdb.rows.cache import Cache
from pqdb.rows.keeping import kept_for
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import Id

_FEWEST_ROWS, _MOST_ROWS, _MOST_ORDERS = 64, 4096, 64
_MOST_BYTES, _BYTES_A_ROW = 1 << 20, 200  # of records; what each takes beside its metadata


class FirstPages:
    """One view's."""

    def __init__(self) -> None:
        self._slots: Cache[tuple[SortKey, ...], np.ndarray] = Cache(_MOST_ORDERS)
        self._records: dict[int, tuple[Id, bytes]] = {}
        self._bytes = 0

    def _unfiltered(self, context: Context, order: tuple[SortKey, ...], depth: int) -> np.ndarray:
        slots = self._slots.get(order)
        if slots is None or len(slots) < depth:
            kept = kept_for(context.view)
            slots = kept.get(context.txn, order, [key.field for key in order])
            if slots is None or len(slots) < depth:
                slots = first_slots(context, order, None, max(2 * depth, _FEWEST_ROWS))
                kept.put(context.txn, order, slots)
            self._slots.put(order, slots)
        return slots[:depth]

    def slots(
        self, context: Context, order: tuple[SortKey, ...], allowed: Condition | None, count: int
    ) -> np.ndarray:
        """`first_slots`. The first of all rows also serve a filter that keeps enough of them."""
        depth = min(depth_for(context, allowed, count), context.columns.count)
        if depth <= _MOST_ROWS:
            slots = self._unfiltered(context, order, depth)
            if allowed is not None:
                slots = slots[allowed.holds(slots)]
            if len(slots) >= count:
                return slots[:count]
        return first_slots(context, order, allowed, count)

    def records(
        self, txn: Transaction, view: View, slots: np.ndarray
    ) -> tuple[Sequence[Id], Sequence[bytes]]:
        """`View.records`."""
        listed = slots.tolist()
        known = list(map(self._records.get, listed))
        if known and all(known):
            ids, metadata = zip(*known, strict=True)
            return ids, metadata
        found = view.records(txn, slots)
        size = _BYTES_A_ROW * len(slots) + sum(map(len, found[1]))
        if size < _MOST_BYTES // 4:
            if self._bytes + size > _MOST_BYTES:
                self._records, self._bytes = {}, 0
            self._records.update(zip(listed, zip(*found, strict=True), strict=True))
            self._bytes += size
        return found


def first_pages_of(view: View) -> FirstPages:
    return view.remember("first pages", FirstPages)
