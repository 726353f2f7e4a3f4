"""A collection's blocks at one version of its head, with what this process has learnt of them.

Everything is read when first needed, and what did not change is taken over from the version before.
Use one only under a transaction that sees its head: it holds addresses in the map.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pqdb.rows import bits, blocks
from pqdb.rows.head import Head, Kind, VectorBlocks
from pqdb.rows.idmap import IdMap
from pqdb.rows.tables import BlockTable, VectorTable
from pqdb.rows.tail import MOST_ROWS
from pqdb.store.demand import Demand
from pqdb.store.transaction import Transaction

Value = TypeVar("Value")
_NO_SLOTS = np.empty(0, np.int64)


class Stored:
    paging = np.zeros(1, np.int64)  # the database's `Prefetch.for_kernels`

    def __init__(
        self, head: Head, older: "Stored | None", private: bool, demand: Demand | None = None
    ) -> None:
        self.demand = demand
        self.head, self.private = head, private  # private, if it may see uncommitted values, which move
        self.records = BlockTable(head.records, Kind.RECORDS, head.slots, private)
        self.vectors = {
            space.owner: VectorTable(space, head.slots, private) for space in head.spaces.values()
        }
        self._flush = head.number, "flush", head.flushes
        self._known: dict[tuple[Any, ...], Any] = {}
        self._older_ids: IdMap | None = None
        if older is not None and older.head.version <= head.version:
            self._inherit(older)

    def _inherit(self, older: "Stored") -> None:
        current = {
            self._flush,
            *((each.owner, "codec", each.codec) for each in self.head.spaces.values()),
            *((each.owner, *part) for each in self.head.indexes for part in each.in_use()),
        }
        self._known = {name: value for name, value in older._known.copy().items() if name[:3] in current}
        self._older_ids = older._known.get((*older._flush, "ids"), older._older_ids)
        self.head.known_patches = older.head.known_patches
        self.records.inherit(older.records)
        for owner in self.vectors.keys() & older.vectors.keys():
            self.vectors[owner].inherit(older.vectors[owner])

    def remember(self, name: tuple[Any, ...], make: Callable[[], Value]) -> Value:
        """A value made once for this version of the head.

        If the name starts with an index's owner and a pair from its `in_use()`, later versions keep the
        value for as long as that part is in use.
        """
        if name not in self._known:
            return self._known.setdefault(name, make())
        return self._known[name]

    def remember_until_flush(self, name: str, make: Callable[[], Value]) -> Value:
        """A value that depends only on the stored rows, and not on the indexes."""
        return self.remember((*self._flush, name), make)

    def ids(self, txn: Transaction) -> IdMap:
        return self.remember(
            (*self._flush, "ids"), lambda: IdMap(txn, self.head, self.private, self._older_ids)
        )

    def live(self, txn: Transaction) -> np.ndarray:
        """Whether each slot holds a row. Not to be changed."""
        return self.remember((*self._flush, "live"), lambda: blocks.read_live(txn, self.head))

    def present(self, txn: Transaction, space: VectorBlocks) -> np.ndarray:
        """Whether each slot has a vector in the space. Not to be changed."""
        name = *self._flush, "present", space.owner
        return self.remember(name, lambda: blocks.read_present(txn, self.head, space, self.live(txn)))

    def free_slots(self, txn: Transaction, wanted: int) -> np.ndarray:
        """The lowest so many below `head.slots`, or all, and perhaps more."""
        if self.head.count == self.head.slots:
            return _NO_SLOTS
        wanted = max(wanted, MOST_ROWS)
        return self.remember((*self._flush, "free", wanted), lambda: bits.free_slots(txn, self.head, wanted))
