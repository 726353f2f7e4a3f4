"""Figures about the index for `health`, and the record of its trainings."""

from typing import Any

import numpy as np

from pqdb.errors import Corrupt
from pqdb.indexes.ivfpq.kernels.structs import MERGED
from pqdb.indexes.ivfpq.state import Kind, State
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.store.transaction import Transaction

_ROWS_CODED_AT_ONCE = 65_536
_POOR_FIT, _FEWEST_ROWS_FOR_A_MEAN = 1.5, 50  # new rows' mean error over that of unseen rows at training


def trainings(txn: Transaction, state: State) -> list[dict[str, Any]]:
    stored = (txn.load(state.owner, Kind.TRAINING, n + 1) for n in range(state.training_count))
    return [figures for figures in stored if figures is not None]


def discard_damaged_history(txn: Transaction, state: State) -> None:
    """Training cannot rebuild earlier figures or tuning queries, so it gives up those that are damaged."""
    for number in range(1, state.training_count + 1):
        try:
            txn.load(state.owner, Kind.TRAINING, number)
        except Corrupt:
            txn.save(state.owner, Kind.TRAINING, number, None)
    try:
        if state.has_queries:
            txn.load(state.owner, Kind.QUERIES)
    except Corrupt:
        state.has_queries = False
        txn.delete_numbers(state.owner, Kind.QUERIES)


def code_use(txn: Transaction, index: IndexView) -> tuple[np.ndarray, np.ndarray]:
    """How many current codes each cell holds, and how often each codeword of each subspace is used."""
    if not index.state.model:
        return np.zeros(0, np.int64), np.zeros((0, 0), np.int64)
    model, directory, layers = index.model(txn), index.directory(txn), index.layers(txn)
    sizes, use = np.zeros(len(model.centroids), np.int64), np.zeros(model.codebooks.shape[:2], np.int64)

    def add(entries: Any) -> None:
        sizes[:] += np.bincount(entries["cell"], minlength=len(sizes))
        places = model.unpack_codes(entries) + np.arange(model.subspaces) * model.codebooks.shape[1]
        use[:] += np.bincount(places.ravel(), minlength=use.size).reshape(use.shape)

    add(layers.fresh)
    for segment in directory.segments:
        entries = directory.entries(txn, segment)
        add(entries.compress(layers.states[entries["slot"]] == MERGED))
    return sizes, use


def poor_fit(txn: Transaction, index: IndexView, rows: np.ndarray) -> str | None:
    """What to warn of, if the codebooks suit new rows much less than the rows that they were trained on."""
    model, errors = index.model(txn), np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _ROWS_CODED_AT_ONCE):
        some = rows[start : start + _ROWS_CODED_AT_ONCE]
        errors[start : start + len(some)] = model.encode(some, np.arange(len(some)))[1]
    if misfits := np.count_nonzero(~(errors <= model.misfit_error)):
        return f"{misfits:,} of {len(rows):,} new rows fit the codebooks badly"
    ratio = errors.mean(dtype=np.float64) / index.state.figures["error"]
    if len(rows) >= _FEWEST_ROWS_FOR_A_MEAN and ratio > _POOR_FIT:
        return f"the new rows fit the codebooks badly, with {ratio:.1f} times the usual error"
    return None
