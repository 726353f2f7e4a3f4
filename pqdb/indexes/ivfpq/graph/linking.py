"""Building edges in memory. New rows of an old graph are linked in the same way as all rows of a new one.

1. Each row takes edges from among the members of its nearest cells.
2. It then walks those edges towards itself, and chooses again from the nearest rows that it meets.
3. It walks once more. The better edges now lead to near rows in far cells, which hard queries need.

After each step, the rows that were chosen are offered an edge back. Threads do not change the result.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.kernels.graph_structs import (
    DEGREE,
    POINT_TRAILER,
    REACH,
    RECENT_ROOM,
    Frontier,
    Linking,
)
from pqdb.kernels.abi import aligned
from pqdb.kernels.loader import kernel
from pqdb.kernels.threads import in_chunks
from pqdb.quantize.linear import squared_norms

NEAR_CELLS = 8  # whose members are a row's first candidates
_MOST_MEMBERS = 256  # of one cell, that a row looks at
_REVERSE_ROOM = 48  # edges back, that one row is offered
_ROWS_A_BATCH, _ROWS_A_CHUNK = 16_384, 256  # a batch sees the edges of all earlier batches
PADDING = 3 * 64  # spare entries after a walk's arrays, which kernels handle in whole blocks of 64
BYTES_A_SLOT = 4 * (2 * DEGREE + _REVERSE_ROOM + 2 * NEAR_CELLS)  # beside the points
_KERNELS = "indexes.ivfpq.kernels.linking"


class Effort(NamedTuple):
    expansions: int
    candidates: int
    slack: float  # see `thin` among the kernels


_FROM_CELLS, _BY_WALKING, _WALKS = Effort(0, 48, 1.0), Effort(48, 160, 1.0), 2
_IN_RETURN = Effort(0, DEGREE + _REVERSE_ROOM, 1.1)


def point_stride(width: int) -> int:
    return (width + POINT_TRAILER + 63) & -64


def as_points(vectors: np.ndarray) -> np.ndarray:
    """int8 (rows, stride): the form in which the kernels compare rows."""
    steps = np.maximum(vectors.max(axis=1), -vectors.min(axis=1)) / np.float32(REACH) + np.float32(1e-30)
    rounded = np.rint(vectors / steps[:, None])
    points = np.zeros((len(vectors), point_stride(vectors.shape[1])), np.int8)
    points[:, : vectors.shape[1]] = rounded
    trailers = np.stack([steps, squared_norms(rounded) * steps * steps, rounded.sum(axis=1)], axis=1)
    points[:, -POINT_TRAILER:] = trailers.view(np.int8)
    return points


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

    STEPS = 1 + _WALKS

    def __init__(self, points: np.ndarray, edges: np.ndarray, on_batch: Callable[[int], None]) -> None:
        self._points, self._edges, self._on_batch = points, edges, on_batch

    def link(self, rows: np.ndarray, near_cells: np.ndarray, members: np.ndarray, starts: np.ndarray) -> None:
        """`rows` are int32 slots, with near ones together, and `near_cells` is (rows, NEAR_CELLS).

        The rows of cell c are `members[starts[c] : starts[c + 1]]`.
        """

        def cell_spans(part: slice) -> np.ndarray:
            firsts = starts[near_cells[part]]
            return np.stack(
                [firsts, np.minimum(starts[near_cells[part] + 1], firsts + _MOST_MEMBERS)], axis=2
            )

        self._step(rows, _FROM_CELLS, members, cell_spans, self._on_batch)
        self._offer_back(rows)
        for _ in range(_WALKS):
            self._step(rows, _BY_WALKING, members, lambda part: cell_spans(part)[:, :0], self._on_batch)
            self._offer_back(rows)

    def _offer_back(self, rows: np.ndarray) -> None:
        slots = len(self._edges)
        sources, counts = np.empty(slots * _REVERSE_ROOM, np.int32), np.zeros(slots, np.int32)
        kernel(f"{_KERNELS}.reverse")(self._edges, rows, len(rows), _REVERSE_ROOM, sources, counts)
        is_other = counts > 0
        is_other[rows] = False
        targets = np.concatenate([rows[counts[rows] > 0], np.flatnonzero(is_other).astype(np.int32)])

        def spans(part: slice) -> np.ndarray:
            firsts = _REVERSE_ROOM * targets[part, None].astype(np.int64)
            return np.stack([firsts, firsts + counts[targets[part, None]]], axis=2)

        self._step(targets, _IN_RETURN, sources, spans, lambda _: self._on_batch(0))

    def _step(
        self,
        rows: np.ndarray,
        effort: Effort,
        offers: np.ndarray,
        spans_of: Callable[[slice], np.ndarray],
        on_batch: Callable[[int], None],
    ) -> None:
        def choose(start: int, stop: int) -> np.ndarray:
            part = slice(first + start, first + stop)
            spans, out = np.ascontiguousarray(spans_of(part)), np.empty((stop - start, DEGREE), np.int32)
            memory = idle.pop() if idle else self._memory(effort)
            kernel(f"{_KERNELS}.link")(memory, rows[part], len(out), offers, spans, spans.shape[1], out)
            idle.append(memory)
            return out

        idle: list[Linking] = []
        for first in range(0, len(rows), _ROWS_A_BATCH):
            batch = rows[first : first + _ROWS_A_BATCH]
            self._edges[batch] = np.concatenate(in_chunks(choose, len(batch), _ROWS_A_CHUNK))
            on_batch(len(batch))

    def _memory(self, effort: Effort) -> Linking:
        room = NEAR_CELLS * _MOST_MEMBERS + 4 * DEGREE * (effort.expansions + 2)
        stride, most = self._points.shape[1], 2 * effort.candidates + PADDING
        return Linking(
            points=self._points,
            stride=stride,
            edges=self._edges,
            expansions=effort.expansions,
            most_candidates=effort.candidates,
            slack=effort.slack,
            frontier=frontier_for(len(self._edges), room, room),
            distances=aligned(room + PADDING, np.float32),
            probes=aligned(2 * stride, np.uint8),
            candidates=aligned(most, np.int32),
            candidate_distances=aligned(most, np.float32),
            ranks=aligned(most, np.int32),
            order=aligned(most, np.int32),
            gaps=aligned(4, np.float32),
            spare=aligned(DEGREE, np.int32),
        )
