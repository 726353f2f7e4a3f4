"""What each flush changed in a space. Trainers catch up by it, and it holds the newest codes."""

from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.state import Kind
from pqdb.kernels.abi import entry_dtype
from pqdb.store.transaction import Transaction


class Delta(NamedTuple):
    moved: np.ndarray  # slots added, deleted or given another vector: older codes for them are void
    replaced: int  # how many of them had a vector before
    model: int  # which model coded the entries; 0 for none
    entries: np.ndarray | None

    @classmethod
    def load(cls, txn: Transaction, owner: int, number: int) -> "Delta":
        moved, *_, replaced, model, code_bytes, raw = txn.load(owner, Kind.DELTA, number)  # format 1 has more
        return cls(
            moved, replaced, model, np.frombuffer(raw, entry_dtype(code_bytes)) if code_bytes else None
        )

    def save(self, txn: Transaction, owner: int, number: int) -> None:
        entries = self.entries
        coded = [0, b""] if entries is None else [entries.dtype["code"].shape[0], entries.tobytes()]
        txn.save(owner, Kind.DELTA, number, [self.moved.astype("<i4"), self.replaced, self.model, *coded])
