"""What the stages of a search pass on: slots with scores, in one order, and fetching them as hits."""

from typing import NamedTuple

import numpy as np

from pqdb.kernels import loader
from pqdb.kernels.abi import address_of
from pqdb.rows import blocks, packed
from pqdb.rows.structs import NEEDS_BLOCKS
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_FETCH = "rows.kernels.fetch"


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
        slots, count = self.slots, len(self.slots)
        if not blocks.suits_kernel(_FETCH, view.count, slots):
            return packed.pack(slots, self.distances, *view.records(txn, slots))
        run, records = loader.kernel(_FETCH).raw, view.kernel_records(txn)
        words = 2 + count * (6 + view.head.record_bytes // (4 * view.head.count + 1))
        while True:
            hits = packed.without_records(slots, self.distances, words)
            if (size := run(records.address, address_of(hits), hits.nbytes)) >= 0:
                return hits[: size // 8].tobytes()
            if size == NEEDS_BLOCKS:
                view.records(txn, slots)
            else:
                words *= 4
