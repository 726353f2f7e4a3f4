"""Checking the cells against the rows, the codes against the vectors, and the graph against the cells."""

import itertools
from collections.abc import Iterator

import numpy as np

from pqdb.errors import Corrupt
from pqdb.indexes.ivfpq import health, nodes
from pqdb.indexes.ivfpq.graph.stored import segments_for
from pqdb.indexes.ivfpq.kernels.graph_structs import SEGMENT_SLOTS
from pqdb.indexes.ivfpq.kernels.structs import FRESH, MERGED
from pqdb.indexes.ivfpq.state import Kind
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.abi import entry_dtype
from pqdb.store.transaction import Transaction

_COORDINATES_AT_ONCE = 1 << 21
_LEAST_BYTES, _MOST_BYTES, _PASSES = 16 << 20, 128 << 20, 8


def history_problems(txn: Transaction, index: IndexView) -> Iterator[str]:
    state = index.state
    health.trainings(txn, state)
    if state.has_queries and txn.load(state.owner, Kind.QUERIES).shape[1:] != (index.space.dim,):
        yield "its tuning queries have the wrong dimension"


def _pages(entries: np.ndarray, dim: int) -> Iterator[np.ndarray]:
    order, step = entries["slot"].argsort(), 1 + _COORDINATES_AT_ONCE // dim
    return (entries.take(order[start : start + step]) for start in range(0, len(order), step))


def _merged_by_slot(txn: Transaction, index: IndexView) -> Iterator[np.ndarray]:
    """The cells' current entries, in a pass for each range of slots, so that vectors are read in order."""
    directory, layers = index.directory(txn), index.layers(txn)
    total = int(directory.sizes.sum()) * entry_dtype(directory.code_bytes).itemsize
    passes = 1 + total // min(max(_LEAST_BYTES, total // _PASSES), _MOST_BYTES)
    for low, high in itertools.pairwise(np.linspace(0, len(layers.states), passes + 1).astype(int)):
        found = bytearray()
        for segment in directory.segments:
            entries = directory.entries(txn, segment)
            slots = entries["slot"]
            current = layers.states[slots] == MERGED
            if layers.all_merged_current and not current.all():
                raise Corrupt(f"the cells of part #{index.state.owner} hold rows that are gone")
            found += entries.compress(current & (slots >= low) & (slots < high)).view(np.uint8).data
        yield from _pages(np.frombuffer(found, entry_dtype(directory.code_bytes)), index.space.dim)


class _GraphCheck:
    """Edges must lead to nodes, and each merged row's node must be one of its entries."""

    def __init__(self, txn: Transaction, index: IndexView) -> None:
        self._txn, self._graph = txn, index.graph()
        self._has_own_node = np.zeros(self._graph.slots, bool)

    def compare(self, entries: np.ndarray) -> None:
        """Entries in the order of their slots."""
        entries = entries.compress(entries["slot"] < self._graph.slots)
        segments, places = np.divmod(entries["slot"], SEGMENT_SLOTS)
        expected = nodes.as_bytes(nodes.nodes_of(entries))
        for segment in np.unique(segments).tolist():
            own = slice(*segments.searchsorted([segment, segment + 1]))
            found = nodes.as_bytes(self._graph.read(self._txn, segment)[1])[places[own]]
            self._has_own_node[entries["slot"][own][(found == expected[own]).all(axis=1)]] = True

    def is_sound(self, is_merged: np.ndarray) -> bool:
        slots, segments = self._graph.slots, segments_for(self._graph.slots)
        is_node = np.concatenate([self._graph.read(self._txn, each)[1]["cell"] >= 0 for each in segments])
        for segment in segments:
            edges = self._graph.read(self._txn, segment)[0]
            is_unused = edges == segment * SEGMENT_SLOTS + np.arange(len(edges))[:, None]
            if edges.min() < 0 or edges.max() >= slots or not (is_node[edges] | is_unused).all():
                return False
        return not is_merged[slots:].any() and bool(self._has_own_node[is_merged[:slots]].all())


def problems(txn: Transaction, index: IndexView) -> Iterator[str]:
    state, space = index.state, index.space
    for number in state.unmerged_deltas:
        index.delta(txn, number)
    if not state.model:
        return
    txn.load(state.owner, Kind.CALIBRATION, state.calibration)
    model, layers = index.model(txn), index.layers(txn)
    homes = np.zeros(len(layers.states), np.uint8)
    graph = _GraphCheck(txn, index)
    for entries in itertools.chain(_pages(layers.fresh, space.dim), _merged_by_slot(txn, index)):
        graph.compare(entries)
        np.add.at(homes, entries["slot"], 1)
        if space.form.has_vectors and len(entries):
            wrong = model.miscoded(space.read(txn, entries["slot"].astype(np.int64)), entries)
            if wrong.any():
                yield f"{np.count_nonzero(wrong)} codes do not match their vectors; train() rebuilds them"
    is_coded = (layers.states == MERGED) | (layers.states == FRESH)
    if (homes[is_coded] == 0).any() or homes.max(initial=0) > 1 + model.spills:
        yield "a row is in no cell, or in too many; train() rebuilds them"
    if state.graph_slots and not graph.is_sound(layers.states == MERGED):
        yield "the graph does not match the cells; train() rebuilds it"
