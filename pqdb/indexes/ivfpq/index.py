"""The vector index as one of a collection's indexes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pqdb.errors import Corrupt
from pqdb.indexes.ivfpq import check
from pqdb.indexes.ivfpq.copying import copy_index
from pqdb.indexes.ivfpq.deltas import Delta
from pqdb.indexes.ivfpq.state import Kind, State
from pqdb.indexes.ivfpq.training import policy
from pqdb.indexes.ivfpq.training.trainer import Trainer
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.quantize.model import Model
from pqdb.rows import tail
from pqdb.rows.access import Place
from pqdb.rows.index import Flush, Index, Progress, Rewrite, Written, is_bulk
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.forms import FORMS


@dataclass(kw_only=True)
class IvfPq(State, Index):
    kind, kinds = "ivfpq", Kind
    trains = True

    def apply(self, txn: Transaction, flush: Flush) -> None:
        self.slots, new = flush.head.slots, flush.vectors[self.space]
        if not len(new.slots) and not len(new.removed):
            return
        delta = Delta(np.concatenate([new.slots, new.removed]), flush.replaced[self.space], 0, None)
        self.deltas += 1
        self.is_loading = bool(self.model) and len(new.slots) > tail.MOST_ROWS
        self.unmerged += len(delta.moved)
        self.rewritten += delta.replaced
        if model := self._model_for(txn, flush):
            entries, errors = model.encode_later(new.vectors, new.slots, self.figures["error"])
            delta = delta._replace(model=self.model, entries=entries)
            self.note_errors(model, errors)
        delta.save(txn, self.owner, self.deltas)

    def _model_for(self, txn: Transaction, flush: Flush) -> Model | None:
        """What to code the new vectors with. Without codes they are measured exactly, until a training."""
        space, rows = flush.head.space(self.space), len(flush.vectors[self.space].slots)
        if not (self.model and rows):
            return None
        if policy.due(self, self.settings(space), space.count) is policy.Task.TRAIN:
            demand = flush.before.stored.demand
            is_unwatched = (
                self.is_loading and self.unmerged <= space.count and not (demand and demand.is_recent)
            )
            if is_unwatched or is_bulk(rows, space.count):
                self.deferred += rows
                return None
        try:
            return IndexView.of(flush.before, self.space).model(txn)
        except Corrupt:
            if not FORMS[space.keep].has_vectors:
                raise
            return None

    def decode(self, txn: Transaction, view: View, slots: np.ndarray) -> np.ndarray:
        """The stored rows' vectors as well as their codes tell."""
        index = IndexView.of(view, self.space)
        return index.model(txn).decode(index.entries_of(txn, slots))

    def _due(self, written: Written) -> policy.Task | None:
        return policy.due(self, self.settings(written.head.space(self.space)), written.sizes[self.space])

    def is_due(self, written: Written) -> bool:
        return self._due(written) is not None

    def is_brief(self, written: Written) -> bool:
        return not self.model or (self._due(written) is not policy.Task.TRAIN and super().is_brief(written))

    def is_first(self, written: Written) -> bool:
        return not self.model and self._due(written) is policy.Task.TRAIN

    def awaits_load(self, written: Written) -> bool:
        """Not for a stream that rewrites the same rows, which need never end."""
        settings = self.settings(written.head.space(self.space))
        return policy.retrains_itself(settings) and self.unmerged <= written.sizes[self.space]

    def lag(self, written: Written) -> float:
        return policy.lag(self, written.sizes[self.space])

    def maintain(self, place: Place, progress: Progress | None) -> None:
        Trainer(place, self.space, progress).maintain()

    def verify(self, txn: Transaction, view: View) -> Iterator[str]:
        index = IndexView.of(view, self.space)
        yield from check.problems(txn, index)
        yield from check.history_problems(txn, index)

    def copy(self, rewrite: Rewrite) -> None:
        copy_index(rewrite, self)
