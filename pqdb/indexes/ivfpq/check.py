"""Checking the cells against the rows, and the codes against the vectors."""

from collections.abc import Iterator

import numpy as np

from pqdb.errors import Corrupt
from pqdb.indexes.ivfpq import health
from pqdb.indexes.ivfpq.kernels.shapes import FRESH, MERGED
from pqdb.indexes.ivfpq.state import Kind
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows.check import pages_of
from pqdb.store.transaction import Transaction


def history_problems(txn: Transaction, index: IndexView) -> Iterator[str]:
    state = index.state
    health.trainings(txn, state)
    if state.has_queries and txn.load(state.owner, Kind.QUERIES).shape[1:] != (index.space.dim,):
        yield "its tuning queries have the wrong dimension"


def problems(txn: Transaction, index: IndexView) -> Iterator[str]:
    state, space = index.state, index.space
    for number in state.unmerged_deltas:
        index.delta(txn, number)
    if not state.model:
        return
    txn.load(state.owner, Kind.CALIBRATION, state.calibration)
    model, directory, layers = index.model(txn), index.directory(txn), index.layers(txn)
    homes = np.zeros(len(layers.states), np.uint8)

    def groups() -> Iterator[np.ndarray]:
        assert layers.fresh is not None
        yield from pages_of(layers.fresh)
        waiting = []
        for segment in directory.segments:
            entries = directory.entries(txn, segment)
            current = layers.states[entries["slot"]] == MERGED
            if layers.all_merged_current and not current.all():
                raise Corrupt(f"the cells of part #{state.owner} hold rows that are gone")
            waiting.append(entries.compress(current))
            if sum(map(len, waiting)) * space.dim > 1 << 23 or segment == directory.segments[-1]:
                yield np.concatenate(waiting)
                waiting = []

    for entries in groups():
        np.add.at(homes, entries["slot"], 1)
        if space.keep != "codes" and len(entries):
            wrong = model.miscoded(space.read(txn, entries["slot"].astype(np.int64)), entries)
            if wrong.any():
                yield f"{np.count_nonzero(wrong)} codes do not match their vectors; train() rebuilds them"
    is_coded = (layers.states == MERGED) | (layers.states == FRESH)
    if (homes[is_coded] == 0).any() or homes.max(initial=0) > 1 + model.spills:
        yield "a row is in no cell, or in too many; train() rebuilds them"
