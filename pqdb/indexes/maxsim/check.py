"""Checking that a space's matrices and codes agree with its rows."""

from collections.abc import Iterator

import numpy as np

from pqdb.indexes.maxsim import codes, matrices
from pqdb.indexes.maxsim.state import Kind
from pqdb.indexes.maxsim.view import MatrixView
from pqdb.store.transaction import Transaction


def problems(txn: Transaction, index: MatrixView) -> Iterator[str]:
    state, slots, lengths = index.state, index.slots(txn), {}
    if matrices.stored_slots(txn, state.owner) != slots.tolist():
        yield "its stored matrices are not those of the rows that have one"
    for page in index.pages(slots):
        for slot, matrix in zip(page.tolist(), index.read(txn, page), strict=True):
            lengths[slot] = len(matrix)
            if not np.isfinite(matrix).all():
                yield "a vector is not finite"
    if sum(lengths.values()) != state.vectors:
        yield "its count of vectors differs from the number in its matrices"
    if state.has_queries:
        txn.load(state.owner, Kind.MATRIX_QUERIES)
    if not state.model:
        return
    model = index.model(txn)
    if codes.stored_blocks(txn, state.owner, state.model) != index.blocks_in_use(txn).tolist():
        yield "its blocks of codes are not those that its matrices need"
    for slot, row in index.coded_rows(txn):
        is_whole = row.length == lengths.get(slot) and len(row.fine) == row.length * len(model.codebooks)
        if not is_whole or row.cells(model.width).max() >= len(model.centroid_steps):
            yield "a row's codes do not fit its matrix"
