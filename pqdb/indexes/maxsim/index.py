"""The index of a space of matrices. It also keeps the matrices, which blocks of even rows cannot hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pqdb.errors import Corrupt
from pqdb.indexes.maxsim import check, codes, keeping, matrices
from pqdb.indexes.maxsim.copying import copy_index
from pqdb.indexes.maxsim.model import Model
from pqdb.indexes.maxsim.state import Kind, State
from pqdb.indexes.maxsim.structs import BLOCK_ROWS
from pqdb.indexes.maxsim.trainer import Trainer
from pqdb.indexes.maxsim.view import MatrixView
from pqdb.rows.access import Place
from pqdb.rows.index import Flush, Index, Progress, Rewrite, Written, is_bulk
from pqdb.rows.view import View
from pqdb.store import keys
from pqdb.store.transaction import Transaction


@dataclass(kw_only=True)
class MaxSim(State, Index):
    kind, kinds = "maxsim", Kind
    trains = True

    def apply(self, txn: Transaction, flush: Flush) -> None:
        new, space = flush.vectors[self.space], flush.head.space(self.space)
        changed = np.concatenate([new.slots, new.removed])
        if not len(changed):
            return
        order = new.slots.argsort()
        slots, rows = new.slots[order], list(new.vectors[order])
        keeper = keeping.Keeper(txn, flush.before.stored, self, space)
        keeper.remove(changed)
        if keeping.is_compression_due(space, self.vectors + sum(map(len, rows))):
            keeper.compress(rows)
            self.rewritten += self.vectors  # which brings a training, as the codes may now be too large
        else:
            keeper.suit(rows)
        batches = matrices.in_batches(rows)
        for batch in batches:
            keeper.write(slots[batch], rows[batch])

        blocks = np.unique(changed // BLOCK_ROWS).tolist()
        self.note_writes(blocks)
        for block in blocks if self.draft else ():
            txn.delete(codes.key(self.owner, self.draft, block))
        if not self.model:
            return
        try:
            model = MatrixView.of(flush.before, self.space).model(txn)
            # A bulk write trains before it returns, so codes of the old model would never be used.
            will_train = is_bulk(len(rows), space.count) and self.needs_training(space, space.count)
            for batch in batches:
                self._code(txn, None if will_train else model, slots[batch], rows[batch])
            self._replace_codes(txn, dict.fromkeys(new.removed.tolist(), codes.NO_CODES))
        except Corrupt:  # the rows are whole, so searches are exact until a training replaces the index
            self._discard_damaged(txn)

    def _discard_damaged(self, txn: Transaction) -> None:
        """A training that is under way keeps its draft."""
        for kind in Kind.MATRIX_CODES, Kind.MATRIX_MODEL:
            txn.delete_numbers(self.owner, kind, self.model, self.model + 1)
        self.model = 0
        self.forget_addresses()

    def _code(
        self, txn: Transaction, model: Model | None, slots: np.ndarray, rows: Sequence[np.ndarray]
    ) -> None:
        coded = [codes.NO_CODES] * len(rows) if model is None else model.encode(rows)
        self.misfits += coded.count(codes.NO_CODES)
        self._replace_codes(txn, dict(zip(slots.tolist(), coded, strict=True)))

    def _replace_codes(self, txn: Transaction, rows: dict[int, codes.Coded]) -> None:
        for block in {slot // BLOCK_ROWS for slot in rows}:
            key, first = codes.key(self.owner, self.model, block), block * BLOCK_ROWS
            span = (keys.key(self.owner, Kind.MATRIX, slot) for slot in (first, first + BLOCK_ROWS))
            if not any(txn.keys_between(*span)):  # the block has no matrix left
                txn.delete(key)
                continue
            old = [codes.NO_CODES] * BLOCK_ROWS
            if txn.has(key):
                old = codes.read(txn, self.owner, self.model, block)
            new = {slot: rows.get(slot, row) for slot, row in enumerate(old, first)}
            codes.write(txn, self.owner, self.model, new)

    def decode(self, txn: Transaction, view: View, slots: np.ndarray) -> np.ndarray:
        """The stored rows' matrices, as an array of objects."""
        return np.fromiter(MatrixView.of(view, self.space).read(txn, slots), object)

    def is_due(self, written: Written) -> bool:
        lacks_calibration = bool(self.model) and not self.recalls
        return lacks_calibration or self.needs_training(
            written.head.space(self.space), written.sizes[self.space]
        )

    def is_brief(self, written: Written) -> bool:
        return not self.model

    def is_first(self, written: Written) -> bool:
        return not self.model

    def awaits_load(self, written: Written) -> bool:
        """Not for a stream that rewrites the same rows, which need never end."""
        return self.rewritten <= self.vectors

    def maintain(self, place: Place, progress: Progress | None) -> None:
        Trainer(place, self.space, progress).maintain()

    def verify(self, txn: Transaction, view: View) -> Iterator[str]:
        return check.problems(txn, MatrixView.of(view, self.space))

    def copy(self, rewrite: Rewrite) -> None:
        copy_index(rewrite, self)
