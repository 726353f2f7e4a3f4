"""Putting scored slots in order and fetching them as hits, in NumPy, which needs no compiled kernel."""

from typing import NamedTuple

import numpy as np

from pqdb.rows import packed
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction


class Candidates(NamedTuple):
    slots: np.ndarray  # live and distinct
    distances: np.ndarray  # float64; smaller is better

    def best(self, txn: Transaction, view: View, k: int) -> "Candidates":
        """The first k, by distance and then by id."""
        slots, distances = self
        if len(slots) > 2 * k:
            near = np.flatnonzero(distances <= np.partition(distances, k - 1)[k - 1])
            slots, distances = slots[near], distances[near]
        order = packed.best_first(distances, k, lambda tied: view.records(txn, slots[tied])[0])
        return Candidates(slots[order], distances[order])

    def fetch(self, txn: Transaction, view: View) -> bytes:
        """Packed hits, in the same order."""
        return packed.pack(self.slots, self.distances, *view.records(txn, self.slots))
