"""A generation's graph in the file: segments with the edges of some slots, and the nodes of some vertices.

Callers name rows by slot. Only the file and the kernels number them as vertices, cell by cell.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq import nodes
from pqdb.indexes.ivfpq.kernels.graph_structs import (
    DEGREE,
    NODES_START,
    SEGMENT_ROWS,
    SLOTS_START,
    Graph,
)
from pqdb.indexes.ivfpq.state import Kind, State
from pqdb.kernels.abi import aligned_copy
from pqdb.quantize.linear import padded
from pqdb.store import keys
from pqdb.store.transaction import Transaction

_SEGMENTS_A_TRANSACTION = 24  # other writers wait for one
_MOST_CHECKED = 256 << 20  # bytes, for which one search waits: about a tenth of a second


class Segment(NamedTuple):
    edges: np.ndarray  # int32 (slots, DEGREE), to vertices. An unused one leads to the number after the last.
    slots: np.ndarray  # of the vertices
    nodes: np.ndarray


def save(
    write: Callable[[Callable[[Transaction], None]], None],
    owner: int,
    generation: int,
    edges: np.ndarray,
    table: np.ndarray,
) -> None:
    """The edges and the node of each slot, in transactions that `write` runs.

    The edges lead to slots, and an unused one to its own.
    """
    slots = table["cell"].argsort(kind="stable").astype("<i4")  # those without a node come first
    vertices = np.empty_like(slots)
    vertices[slots] = np.arange(len(slots))

    def put(txn: Transaction, starts: range) -> None:
        for start in starts:
            own, sources = slots[start : start + SEGMENT_ROWS], edges[start : start + SEGMENT_ROWS]
            is_unused = sources == np.arange(start, start + len(own))[:, None]
            targets = np.where(is_unused, np.int32(len(slots)), vertices[sources])
            parts = padded(targets, SEGMENT_ROWS), padded(own, SEGMENT_ROWS)
            key = keys.key(owner, Kind.GRAPH, generation, start // SEGMENT_ROWS)
            txn.put_block(key, *parts, nodes.as_bytes(table)[own])

    starts = range(0, len(slots), SEGMENT_ROWS)
    for first in range(0, len(starts), _SEGMENTS_A_TRANSACTION):
        write(partial(put, starts=starts[first : first + _SEGMENTS_A_TRANSACTION]))


class StoredGraph:
    """Where the segments are in the map. A walk goes anywhere, so all are checked before the first."""

    def __init__(self, state: State) -> None:
        self._owner, self._generation, self.vertices = state.owner, state.generation, state.graph_slots
        self._code_bytes = state.figures.get("code_bytes", 0)
        self._addresses = np.zeros(-(-self.vertices // SEGMENT_ROWS), np.int64)
        self._cell_starts = np.full(
            state.figures["nlist"] + 1 if self.vertices else 0, self.vertices, np.int32
        )
        self._copies: list[np.ndarray] = []
        self.for_kernels = Graph(
            vertices=self.vertices, segments=self._addresses, cell_starts=self._cell_starts
        )

    def _key(self, number: int) -> bytes:
        return keys.key(self._owner, Kind.GRAPH, self._generation, number)

    def _segment(self, number: int, data: np.ndarray) -> Segment:
        count = min(SEGMENT_ROWS, self.vertices - number * SEGMENT_ROWS)
        return Segment(
            np.ndarray((count, DEGREE), "<i4", data),
            np.ndarray(count, "<i4", data, SLOTS_START),
            np.ndarray(count, nodes.node_dtype(self._code_bytes), data, NODES_START),
        )

    def check_more(self, txn: Transaction) -> None:
        segment_bytes = NODES_START + SEGMENT_ROWS * nodes.node_bytes(self._code_bytes)
        numbers = np.flatnonzero(self._addresses == 0)[: 1 + _MOST_CHECKED // segment_bytes].tolist()
        for number, data in zip(numbers, txn.blocks(numbers, self._key), strict=True):
            if txn.written:  # so it may move
                self._copies.append(data := aligned_copy(data))
            self._note_cell_starts(number * SEGMENT_ROWS, self._segment(number, data).nodes["cell"])
            self._addresses[number] = data.ctypes.data
        self.for_kernels.is_checked = bool(self._addresses.all())

    def _note_cell_starts(self, first_vertex: int, cells: np.ndarray) -> None:
        """From one segment's cells, after all earlier segments'. An empty cell starts where the next does."""
        reached = self._cell_starts[: cells[-1] + 1]
        new = np.arange(reached.searchsorted(first_vertex), len(reached))
        reached[new] = first_vertex + cells.searchsorted(new)

    def check_all(self, txn: Transaction) -> None:
        while not self._addresses.all():
            self.check_more(txn)

    def segments(self, txn: Transaction) -> Iterator[Segment]:
        """In place."""
        for number in range(len(self._addresses)):
            yield self._segment(number, txn.block(self._key(number)))

    def slots(self, txn: Transaction) -> np.ndarray:
        """Of each vertex."""
        return np.concatenate([np.empty(0, np.int32), *(segment.slots for segment in self.segments(txn))])

    def edges(self, txn: Transaction) -> np.ndarray:
        """A copy of all, as `save` was given them."""
        slots, edges = np.append(self.slots(txn), np.int32(-1)), np.empty((self.vertices, DEGREE), np.int32)
        for number, segment in enumerate(self.segments(txn)):
            own, targets = number * SEGMENT_ROWS + np.arange(len(segment.edges)), slots[segment.edges]
            edges[own] = np.where(targets < 0, own[:, None], targets)
        return edges
