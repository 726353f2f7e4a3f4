"""What a view remembers of the rows that lead its orders, since first pages are asked for again and again."""

from collections.abc import Sequence

import numpy as np

from pqdb.indexes.columns.conditions import Condition
from pqdb.indexes.columns.leaves import Context
from pqdb.indexes.columns.ordering import SortKey, depth_for, first_slots
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import Id

_FEWEST_ROWS, _MOST_ROWS, _MOST_ORDERS = 64, 4096, 64
_MOST_BYTES, _BYTES_A_ROW = 1 << 20, 200  # of records; what each takes beside its metadata


class Leaders:
    def __init__(self) -> None:
        self._slots: dict[tuple[SortKey, ...], np.ndarray] = {}
        self._records: dict[int, tuple[Id, bytes]] = {}
        self._bytes = 0

    def first(
        self, context: Context, order: tuple[SortKey, ...], allowed: Condition | None, count: int
    ) -> np.ndarray:
        """`first_slots`. The leaders of all rows also serve a filter that keeps enough of them."""
        depth = min(depth_for(context, allowed, count), context.columns.count)
        if depth <= _MOST_ROWS:
            slots = self._slots.get(order)
            if slots is None or len(slots) < depth:
                if len(self._slots) > _MOST_ORDERS:
                    self._slots.clear()
                slots = self._slots[order] = first_slots(context, order, None, max(2 * depth, _FEWEST_ROWS))
            slots = slots[:depth] if allowed is None else slots[:depth][allowed.holds(slots[:depth])]
            if len(slots) >= count:
                return slots[:count]
        return first_slots(context, order, allowed, count)

    def records(
        self, txn: Transaction, view: View, slots: np.ndarray
    ) -> tuple[Sequence[Id], Sequence[bytes]]:
        """`View.records`."""
        known = list(map(self._records.get, listed := slots.tolist()))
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


def leaders_of(view: View) -> Leaders:
    return view.remember("leaders", Leaders)
