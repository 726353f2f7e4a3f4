"""Conditions on the rows' ids."""

import bisect
from typing import NamedTuple

import numpy as np

from pqdb.indexes.columns.column import distinct
from pqdb.rows import blocks, records
from pqdb.rows.check import pages_where
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.checking import meets
from pqdb.values.filters import Ids, Test
from pqdb.values.keys import value_key


class SortedIds(NamedTuple):
    """The stored ids of one type, in order, and their slots."""

    ids: np.ndarray  # int64, or strs as objects
    slots: np.ndarray

    def meeting(self, test: Test) -> list[np.ndarray]:
        if test.substring is not None:
            return [self.slots[np.array([meets(test, id) for id in self.ids.tolist()], bool)]]
        ranges = zip(test.lows, test.highs, strict=True) if test.on_values else ()
        return [self.slots[self._place(low) : self._place(high)] for low, high in ranges]

    def _place(self, edge: bytes) -> int:
        return bisect.bisect_left(range(len(self.ids)), edge, key=lambda at: value_key(self.ids.item(at)))


def _sorted_ids(txn: Transaction, view: View) -> list[SortedIds]:
    """The id map knows long ids only by their digests, so these are read from the records."""
    numbers, number_slots = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    texts: dict[str, int] = {}
    for slots in pages_where(view.stored.live(txn)):
        own, stored = blocks.gather_records(txn, view.stored.records, view.head, slots)
        ids = list(map(records.id_of, own.tolist(), stored))
        is_int = np.array([type(id) is int for id in ids])
        numbers.append(own[is_int])
        number_slots.append(slots[is_int])
        texts.update((id, slot) for id, slot in zip(ids, slots.tolist(), strict=True) if isinstance(id, str))
    ints, names = np.concatenate(numbers), sorted(texts)
    order = ints.argsort()
    return [
        SortedIds(ints[order], np.concatenate(number_slots)[order].astype(np.int32)),
        SortedIds(np.array(names, object), np.array([texts[name] for name in names], np.int32)),
    ]


def slots_with(txn: Transaction, view: View, node: Ids | Test) -> np.ndarray:
    """The live slots whose ids are listed, or pass a test."""
    if isinstance(node, Ids):
        slots = view.find(txn, node.ids)
        return distinct(slots[slots >= 0])
    families = view.stored.remember_until_flush("sorted ids", lambda: _sorted_ids(txn, view))
    slots = np.concatenate([np.empty(0, np.int32), *(part for own in families for part in own.meeting(node))])
    if not view.tail.rows:
        return slots
    recent = [slot for slot, row in view.tail.live_rows().items() if meets(node, row.id)]
    return np.append(slots[~np.isin(slots, view.tail.overridden)], np.array(recent, np.int32))
