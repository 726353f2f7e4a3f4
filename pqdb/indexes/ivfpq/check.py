"""Checking the cells against the rows, the codes against the vectors, and the graph against the cells."""

import itertools
from collections.abc import Iterator

import numpy as np

from pqdb.errors import Corrupt
from pqdb.indexes.ivfpq import health, nodes
from pqdb.indexes.ivfpq.kernels.graph_structs import SEGMENT_ROWS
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
    """Vertices must be in the order of their cells, edges must lead to nodes, and each merged row's node must
    be one of its entries."""

    def __init__(self, txn: Transaction, index: IndexView) -> None:
        graph = index.graph()
        self._segments, self._slots = list(graph.segments(txn)), graph.slots(txn)
        self._vertices = self._slots.argsort()
        self._has_own_node = np.zeros(graph.vertices, bool)

    def compare(self, entries: np.ndarray) -> None:
        entries = entries.compress(entries["slot"] < len(self._slots))
        entries = entries.take(self._vertices[entries["slot"]].argsort())
        numbers, places = np.divmod(self._vertices[entries["slot"]], SEGMENT_ROWS)
        expected = nodes.as_bytes(nodes.nodes_of(entries))
        for number in np.unique(numbers).tolist():
            own = slice(*numbers.searchsorted([number, number + 1]))
            found = nodes.as_bytes(self._segments[number].nodes)[places[own]]
            self._has_own_node[entries["slot"][own][(found == expected[own]).all(axis=1)]] = True

    def is_sound(self, is_merged: np.ndarray) -> bool:
        count, cells = len(self._slots), np.concatenate([each.nodes["cell"] for each in self._segments])
        if (self._slots[self._vertices] != np.arange(count)).any() or (np.diff(cells) < 0).any():
            return False
        may_be_led_to = np.append(cells >= 0, True)  # the last stands for an unused edge
        for edges, _, _ in self._segments:
            if edges.min() < 0 or edges.max() > count or not may_be_led_to[edges].all():
                return False
        return not is_merged[count:].any() and bool(self._has_own_node[is_merged[:count]].all())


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
