"""Finding rows' first candidates for edges among the members of their nearest cells."""

from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.graph.points import unpacked
from pqdb.indexes.ivfpq.kernels.linking_structs import POINT_TRAITS, Points, Screening
from pqdb.indexes.ivfpq.kernels.structs import OPEN, Pool
from pqdb.kernels import cpu
from pqdb.kernels.abi import aligned
from pqdb.kernels.loader import kernel

NEAR_CELLS = 32  # whose members are measured
_MOST_MEMBERS = 1024  # of one cell, so that a huge one does not take time as the square of its size


class Members(NamedTuple):
    """The rows of cell c are `slots[starts[c] : starts[c + 1]]`."""

    slots: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, slots: np.ndarray, homes: np.ndarray, cells: int) -> "Members":
        """From int32 slots and the cell of each."""
        starts = np.append(0, np.bincount(homes, minlength=cells).cumsum())
        narrow = homes.astype(np.min_scalar_type(cells))  # NumPy sorts 16 bits by radix, ten times as fast
        return cls(slots[narrow.argsort(kind="stable")], starts)


def screen(
    points: Points, members: Members, rows: np.ndarray, near_cells: np.ndarray, keep: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the slots of about so many candidates, which other values follow, and their number."""
    cells, numbers = len(members.starts) - 1, np.arange(len(rows), dtype=np.int32)
    visits = Members.of(numbers.repeat(near_cells.shape[1]), near_cells.ravel(), cells)
    room = 2 * keep + 2 * 64  # a list is cut at twice `keep`; it grows by a tile, and is then padded by one
    work = Screening(
        members=members.slots,
        member_starts=members.starts,
        most_members=_MOST_MEMBERS,
        visits=np.pad(visits.slots, (0, 3)),
        visit_starts=visits.starts,
        visitors=unpacked(points.nibbles[rows]),
        visitor_traits=points.traits[rows],
        columns=aligned(2 * points.stride * cpu.tile(), np.uint8),
        column_traits=aligned(POINT_TRAITS * cpu.tile(), np.float32),
        tile_scores=aligned(64, np.float32),
        keep=keep,
        room=room,
        found=np.empty((len(rows), room), np.int32),
        scores=np.empty((len(rows), room), np.float32),
        counts=np.zeros(len(rows), np.int32),
        bounds=np.full(len(rows), OPEN, np.float32),
        pool=Pool(),
    )
    kernel("indexes.ivfpq.kernels.screening.screen")(work, points, cells, len(rows))
    return work.found, work.counts
