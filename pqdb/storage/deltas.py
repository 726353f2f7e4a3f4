"""What each seal changed. Readers refresh by it, trainers catch up by it, and it holds the newest codes."""

from typing import NamedTuple

import numpy as np

from pqdb.kernels.shapes import entry_dtype
from pqdb.store.keys import Kind
from pqdb.store.transaction import Transaction


class Delta(NamedTuple):
    moved: np.ndarray  # slots added, deleted or given another vector: older codes for them are void
    touched: np.ndarray  # slots whose metadata alone changed
    replaced: int  # how many of `moved` were live before
    model: int  # which model coded the entries; 0 for none
    entries: np.ndarray | None

    @classmethod
    def load(cls, txn: Transaction, collection: int, seal: int) -> "Delta":
        *plain, code_bytes, raw = txn.load(collection, Kind.DELTA, seal)
        return cls(*plain, np.frombuffer(raw, entry_dtype(code_bytes)) if code_bytes else None)  # type: ignore[call-arg]

    def save(self, txn: Transaction, collection: int, seal: int) -> None:
        coded = (
            [0, b""]
            if self.entries is None
            else [self.entries.dtype["code"].shape[0], self.entries.tobytes()]
        )
        slots = [self.moved.astype("<i4"), self.touched.astype("<i4")]
        txn.save(collection, Kind.DELTA, seal, [*slots, self.replaced, self.model, *coded])
