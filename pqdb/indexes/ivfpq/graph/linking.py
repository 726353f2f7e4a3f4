"""Building edges in memory. New rows of an old graph are linked in the same way as all rows of a new one.

1. Each row takes edges from among the nearest members of its nearest cells.
2. It then walks those edges towards itself, and chooses again from the nearest rows that it meets.
   That finds near rows in far cells, which hard queries need.

After each step, the rows that were chosen are offered an edge back. Threads do not change the result.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.graph.screening import NEAR_CELLS, Members, screen
from pqdb.indexes.ivfpq.kernels.graph_structs import DEGREE, RECENT_ROOM, Frontier
from pqdb.indexes.ivfpq.kernels.linking_structs import Linking, Points
from pqdb.kernels.abi import aligned
from pqdb.kernels.loader import kernel
from pqdb.kernels.threads import in_chunks

_REVERSE_ROOM = 48  # edges back, that one row is offered
PADDING = 3 * 64  # spare entries after a walk's arrays, which kernels handle in whole blocks of 64
BYTES_A_SLOT = 4 * (2 * DEGREE + _REVERSE_ROOM + NEAR_CELLS)  # beside the points
_KERNELS = "indexes.ivfpq.kernels.linking"


Offers = tuple[
    np.ndarray, np.ndarray
]  # int32: a row of slots for each of some rows, and how many of them count


class Effort(NamedTuple):
    expansions: int
    candidates: int
    slack: float = 1.0  # see `thin` among the kernels
    rows_a_batch: int = 16_384  # a batch sees the edges of all earlier batches
    rows_a_chunk: int = 256


# The rows of a chunk share the reading of each cell, so that step's chunks are large.
_FROM_CELLS = Effort(0, 64, rows_a_batch=131_072, rows_a_chunk=8192)
_BY_WALKING = Effort(48, 160)
_IN_RETURN = Effort(0, DEGREE + _REVERSE_ROOM, slack=1.1)


def no_edges(slots: int) -> np.ndarray:
    edges = aligned(slots * DEGREE, np.int32).reshape(slots, DEGREE)
    edges[:] = np.arange(slots, dtype=np.int32)[:, None]
    return edges


def frontier_for(vertices: int, room: int, scores: int) -> Frontier:
    """With room to meet so many rows, and to choose among so many scores."""
    padded = scores + PADDING
    return Frontier(
        seen=np.zeros(vertices // 64 + 1, np.int64),
        met=aligned(room + PADDING, np.int32),
        room=room,
        waiting=aligned(padded, np.float32),
        minima=aligned(128, np.float32),
        chosen=aligned(padded, np.int32),
        chosen_scores=aligned(padded, np.float32),
        recent=aligned(RECENT_ROOM, np.int32),
    )


class Linker:
    """Changes `edges` in place. `on_batch` is told how many more rows have been through a step."""

    STEPS = 2

    def __init__(self, points: Points, edges: np.ndarray, on_batch: Callable[[int], None]) -> None:
        self._points, self._edges, self._on_batch = points, edges, on_batch

    def link(self, rows: np.ndarray, near_cells: np.ndarray, members: Members) -> None:
        """`rows` are int32 slots, with near ones together, and `near_cells` is (slots, NEAR_CELLS)."""

        def from_cells(some: np.ndarray) -> Offers:
            return screen(self._points, members, some, near_cells[some], _FROM_CELLS.candidates)

        def nothing(some: np.ndarray) -> Offers:
            return np.empty((len(some), 0), np.int32), np.zeros(len(some), np.int32)

        for effort, offers in (_FROM_CELLS, from_cells), (_BY_WALKING, nothing):
            self._step(rows, effort, offers, self._on_batch)
            self._offer_back(rows)

    def _offer_back(self, rows: np.ndarray) -> None:
        slots = len(self._edges)
        sources, counts = np.empty((slots, _REVERSE_ROOM), np.int32), np.zeros(slots, np.int32)
        kernel(f"{_KERNELS}.reverse")(self._edges, rows, len(rows), _REVERSE_ROOM, sources, counts)
        is_other = counts > 0
        is_other[rows] = False
        targets = np.concatenate([rows[counts[rows] > 0], np.flatnonzero(is_other).astype(np.int32)])
        self._step(
            targets, _IN_RETURN, lambda some: (sources[some], counts[some]), lambda _: self._on_batch(0)
        )

    def _step(
        self,
        rows: np.ndarray,
        effort: Effort,
        offers_for: Callable[[np.ndarray], Offers],
        on_batch: Callable[[int], None],
    ) -> None:
        def choose(start: int, stop: int) -> np.ndarray:
            some, out = batch[start:stop], np.empty((stop - start, DEGREE), np.int32)
            (offers, counts), memory = offers_for(some), idle.pop() if idle else self._memory(effort)
            kernel(f"{_KERNELS}.link")(memory, some, len(some), offers, offers.shape[1], counts, out)
            idle.append(memory)
            return out

        idle: list[Linking] = []
        for first in range(0, len(rows), effort.rows_a_batch):
            batch = rows[first : first + effort.rows_a_batch]
            self._edges[batch] = np.concatenate(in_chunks(choose, len(batch), effort.rows_a_chunk))
            on_batch(len(batch))

    def _memory(self, effort: Effort) -> Linking:
        room = 2 * effort.candidates + 4 * DEGREE * (effort.expansions + 2)
        most = 2 * effort.candidates + PADDING
        return Linking(
            points=self._points,
            edges=self._edges,
            expansions=effort.expansions,
            most_candidates=effort.candidates,
            slack=effort.slack,
            frontier=frontier_for(len(self._edges), room, room),
            distances=aligned(room + PADDING, np.float32),
            candidates=aligned(most, np.int32),
            candidate_distances=aligned(most, np.float32),
            ranks=aligned(most, np.int32),
            order=aligned(most, np.int32),
            gaps=aligned(4, np.float32),
            spare=aligned(DEGREE, np.int32),
        )
