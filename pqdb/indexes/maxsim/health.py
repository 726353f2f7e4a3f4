"""What `info` and `health` report of a space of matrices."""

from typing import Any

import numpy as np

from pqdb.indexes.maxsim import matrices
from pqdb.indexes.maxsim.calibration import ceiling_without_index
from pqdb.indexes.maxsim.search import expected_recall
from pqdb.indexes.maxsim.structs import CODEWORDS
from pqdb.indexes.maxsim.view import MatrixView
from pqdb.store.transaction import Transaction


def vector_count(txn: Transaction, index: MatrixView) -> int:
    """Without those of the rows that the tail hides."""
    hidden, state = index.space.overridden(), index.state
    hidden = hidden[index.space.stored_present(txn)[hidden]].tolist()
    return state.vectors - sum(
        matrices.length(txn, state.owner, slot, index.shape.row_bytes) for slot in hidden
    )


def recall_and_ceiling(txn: Transaction, index: MatrixView) -> tuple[float, float]:
    """As `Info` has them."""
    state = index.state
    recall = expected_recall(state.recall, state.recalls) if state.model else 1.0
    ceiling = state.figures.get("ceiling", 1.0)
    if index.shape.is_compressed and "ceiling" not in state.figures:
        ceiling = index.view.stored.remember(
            (state.owner, "ceiling"), lambda: ceiling_without_index(txn, index)
        )
    return recall * ceiling, ceiling


def trainings(index: MatrixView) -> list[dict[str, Any]]:
    """Only the last is recorded."""
    return [dict(index.state.figures)] if index.state.model else []


def code_use(txn: Transaction, index: MatrixView) -> tuple[np.ndarray, np.ndarray]:
    """How many vectors each cell holds, and how often each codeword of each subspace is used."""
    if not index.state.model:
        return np.zeros(0, np.int64), np.zeros((0, 0), np.int64)
    model, is_present = index.model(txn), index.space.present(txn)
    subspaces = len(model.codebooks)
    sizes, use = np.zeros(len(model.centroid_steps), np.int64), np.zeros((subspaces, CODEWORDS), np.int64)
    for slot, row in index.coded_rows(txn):
        if is_present[slot]:
            np.add.at(sizes, row.cells(model.width), 1)
            places = np.frombuffer(row.fine, np.uint8).reshape(-1, subspaces) + CODEWORDS * np.arange(
                subspaces
            )
            np.add.at(use.reshape(-1), places.ravel(), 1)
    return sizes, use
