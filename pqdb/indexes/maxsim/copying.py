"""Writing what is current of a space of matrices into a copy of the database."""

from functools import partial

import numpy as np

from pqdb.indexes.maxsim import codes, matrices
from pqdb.indexes.maxsim.state import Kind, State
from pqdb.indexes.maxsim.structs import BLOCK_ROWS
from pqdb.indexes.maxsim.trainer import discard_index
from pqdb.indexes.maxsim.view import MatrixView
from pqdb.rows import compression
from pqdb.rows.index import Rewrite
from pqdb.store.transaction import Transaction


def copy_index(rewrite: Rewrite, state: State) -> None:
    """`state` is the copy's. Centroids and anchors that no copied row uses are left out."""
    source, index = rewrite.source, MatrixView.of(rewrite.view, state.space)
    moved_to, owner = rewrite.new_slots(index.space), state.owner
    old_slots = np.flatnonzero(index.space.stored_present(source) & (moved_to >= 0))
    new_slots = moved_to[old_slots]
    if not len(old_slots):
        rewrite.write(lambda txn: discard_index(txn, state))
    model = index.model(source) if state.model else None
    codec = index.space.codec(source) if index.shape.is_compressed else None
    is_cell_used = np.zeros(len(model.centroid_steps) if model else 0, bool)
    anchors: set[int] = set()

    def copy(txn: Transaction, page: np.ndarray) -> None:
        old = old_slots[new_slots.searchsorted(page)]
        for slot, kept in zip(page.tolist(), index.kept(source, old), strict=True):
            matrices.write(txn, owner, slot, kept)
            state.vectors += len(kept)
            if codec is not None:
                anchors.update(np.unique(codec.anchors_of(kept)).tolist())
        if model is not None:
            blocks = {
                each: codes.read(source, owner, state.model, each)
                for each in set((old // BLOCK_ROWS).tolist())
            }
            rows = [blocks[slot // BLOCK_ROWS][slot % BLOCK_ROWS] for slot in old.tolist()]
            codes.write(txn, owner, state.model, dict(zip(page.tolist(), rows, strict=True)))
            for row in rows:
                is_cell_used[row.cells(model.width)] = True

    state.vectors = state.draft = 0
    state.forget_addresses()
    for page in index.pages(new_slots):
        rewrite.write(partial(copy, page=page))
    state.rewritten += index.state.vectors - state.vectors
    if model is not None:
        fields = model.with_only(is_cell_used).as_stored()
        rewrite.write(lambda txn: txn.save(owner, Kind.MATRIX_MODEL, state.model, fields))
    if codec is not None:
        space = rewrite.head.space(state.space)
        rewrite.write(partial(compression.save_codec, space=space, codec=codec.with_only(anchors)))
    if state.has_queries:
        rewrite.copy_blob(owner, Kind.MATRIX_QUERIES, 0)
