"""A generation's graph in the file: segments of consecutive slots, each with their edges and nodes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pqdb.indexes.ivfpq import nodes
from pqdb.indexes.ivfpq.kernels.graph_structs import DEGREE, SEGMENT_SLOTS, Graph
from pqdb.indexes.ivfpq.state import Kind, State
from pqdb.kernels.abi import aligned_copy
from pqdb.store import keys
from pqdb.store.transaction import Transaction

_EDGE_BYTES = 4 * DEGREE * SEGMENT_SLOTS
_SEGMENTS_A_TRANSACTION = 24  # other writers wait for one
_MOST_CHECKED = 256 << 20  # bytes, for which one search waits: about a tenth of a second


def segments_for(slots: int) -> range:
    return range(-(-slots // SEGMENT_SLOTS))


def save(
    write: Callable[[Callable[[Transaction], None]], None],
    owner: int,
    generation: int,
    edges: np.ndarray,
    table: np.ndarray,
) -> None:
    """The edges and the node of each slot, in transactions that `write` runs."""

    def put(txn: Transaction, segments: range) -> None:
        for segment in segments:
            own = slice(segment * SEGMENT_SLOTS, (segment + 1) * SEGMENT_SLOTS)
            padding = bytes(_EDGE_BYTES - edges[own].nbytes)
            key = keys.key(owner, Kind.GRAPH, generation, segment)
            txn.put_block(key, edges[own].astype("<i4"), padding, table[own].view(np.uint8))

    segments = segments_for(len(edges))
    for first in segments[::_SEGMENTS_A_TRANSACTION]:
        write(partial(put, segments=segments[first : first + _SEGMENTS_A_TRANSACTION]))


class StoredGraph:
    """Where the segments are in the map. A walk goes anywhere, so all are checked before the first."""

    def __init__(self, state: State) -> None:
        self._owner, self._generation, self.slots = state.owner, state.generation, state.graph_slots
        self._code_bytes = state.figures.get("code_bytes", 0)
        self._addresses = np.zeros(len(segments_for(self.slots)), np.int64)
        self._copies: list[np.ndarray] = []
        self.for_kernels = Graph(slots=self.slots, segments=self._addresses)

    def _key(self, segment: int) -> bytes:
        return keys.key(self._owner, Kind.GRAPH, self._generation, segment)

    def check_more(self, txn: Transaction) -> None:
        segment_bytes = _EDGE_BYTES + SEGMENT_SLOTS * nodes.node_bytes(self._code_bytes)
        segments = np.flatnonzero(self._addresses == 0)[: 1 + _MOST_CHECKED // segment_bytes].tolist()
        for segment, data in zip(segments, txn.blocks(segments, self._key), strict=True):
            if txn.written:  # so it may move
                self._copies.append(data := aligned_copy(data))
            self._addresses[segment] = data.ctypes.data
        self.for_kernels.is_checked = bool(self._addresses.all())

    def check_all(self, txn: Transaction) -> None:
        while not self._addresses.all():
            self.check_more(txn)

    def read(self, txn: Transaction, segment: int) -> tuple[np.ndarray, np.ndarray]:
        """A segment's edges and nodes, in place."""
        data, count = txn.block(self._key(segment)), min(SEGMENT_SLOTS, self.slots - segment * SEGMENT_SLOTS)
        table = np.ndarray(count, nodes.node_dtype(self._code_bytes), data, _EDGE_BYTES)
        return np.ndarray((count, DEGREE), "<i4", data), table

    def edges(self, txn: Transaction) -> np.ndarray:
        """A copy of all."""
        return np.concatenate([self.read(txn, segment)[0] for segment in segments_for(self.slots)])
