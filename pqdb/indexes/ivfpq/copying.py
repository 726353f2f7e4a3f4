"""Writing the index into a backup or a compacted file, without a trace of the rows that are gone."""

from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np

from pqdb.indexes.ivfpq import cells, erasure, nodes
from pqdb.indexes.ivfpq.deltas import Delta
from pqdb.indexes.ivfpq.graph import stored
from pqdb.indexes.ivfpq.kernels.structs import MERGED
from pqdb.indexes.ivfpq.state import Kind, State
from pqdb.indexes.ivfpq.training import graph_building
from pqdb.indexes.ivfpq.training.generation import current_entries
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows.index import Rewrite


def copy_index(rewrite: Rewrite, state: State) -> None:
    """`state` is the copy's record, and is brought up to date. Without a graph, the deltas are merged."""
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
    fresh = layers.fresh.compress(new_slots[layers.fresh["slot"]] >= 0)

    def staying(joining: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        groups = current_entries(lambda: nullcontext((source, index)), directory, layers.states, joining)
        return ((entries.compress(new_slots[entries["slot"]] >= 0), stop) for entries, stop in groups)

    def as_copied(entries: np.ndarray) -> np.ndarray:
        refit.recode(entries)
        entries["slot"] = new_slots[entries["slot"]]
        return entries

    refit = erasure.Refit(source, index, lambda: (entries for entries, _ in staying(fresh)))
    rewrite.write(lambda txn: txn.save(state.owner, Kind.MODEL, state.model, refit.model.as_dict()))
    builder = cells.Builder(state.owner, state.generation, rewrite.write)
    table = nodes.no_nodes(state.slots if state.graph_slots else 0, directory.code_bytes)
    for entries, stop in staying(fresh[:0] if state.graph_slots else fresh):
        builder.add(as_copied(entries), stop)
        if state.graph_slots:
            nodes.keep_finer(table, entries["slot"], entries)
    uncoded = new_slots[layers.uncoded]
    builder.finish(directory.code_bytes, uncoded[uncoded >= 0])
    if not state.graph_slots:
        return
    linked = np.where(layers.states[: len(new_slots)] == MERGED, new_slots, -1)
    edges = graph_building.renumbered(index.graph().edges(source), linked, state.slots)
    stored.save(rewrite.write, state.owner, state.generation, edges, table)
    state.graph_slots = state.slots
    if len(fresh):  # in the cells, where they would have no edges, no walk would find them
        delta = Delta(np.unique(as_copied(fresh)["slot"]), 0, state.model, fresh)
        rewrite.write(lambda txn: delta.save(txn, state.owner, state.deltas))
        state.merged, state.unmerged = state.deltas - 1, len(delta.moved)
