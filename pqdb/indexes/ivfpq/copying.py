"""Writing the index into a backup or a compacted file, without a trace of the rows that are gone."""

import contextlib
from collections.abc import Iterator

import numpy as np

from pqdb.indexes.ivfpq import cells, erasure
from pqdb.indexes.ivfpq.state import Kind, State
from pqdb.indexes.ivfpq.training.generation import current_entries
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows.index import Rewrite


def copy_index(rewrite: Rewrite, state: State) -> None:
    """`state` is the copy's record, and is brought up to date. The deltas are merged on the way."""
    state.slots, state.is_loading = rewrite.head.slots, False
    state.merged, state.unmerged, state.recoded = state.deltas, 0, []
    for number in range(1, state.training_count + 1):
        rewrite.copy_blob(state.owner, Kind.TRAINING, number)
    if state.has_queries:
        rewrite.copy_blob(state.owner, Kind.QUERIES, 0)
    if state.model:
        rewrite.copy_blob(state.owner, Kind.CALIBRATION, state.calibration)
        _copy_codes(rewrite, state, IndexView.of(rewrite.view, state.space))


def _copy_codes(rewrite: Rewrite, state: State, index: IndexView) -> None:
    source, new_slots = rewrite.source, rewrite.new_slots(index.space)
    directory, layers = index.directory(source), index.layers(source)

    def staying() -> Iterator[tuple[np.ndarray, int]]:
        groups = current_entries(
            lambda: contextlib.nullcontext((source, index)), directory, layers.states, layers.fresh
        )
        return ((entries.compress(new_slots[entries["slot"]] >= 0), stop) for entries, stop in groups)

    refit = erasure.Refit(source, index, lambda: (entries for entries, _ in staying()))
    rewrite.write(lambda txn: txn.save(state.owner, Kind.MODEL, state.model, refit.model.as_dict()))
    builder = cells.Builder(state.owner, state.generation, rewrite.write)
    for entries, stop in staying():
        refit.recode(entries)
        entries["slot"] = new_slots[entries["slot"]]
        builder.add(entries, stop)
    uncoded = new_slots[layers.uncoded]
    builder.finish(directory.code_bytes, uncoded[uncoded >= 0])
