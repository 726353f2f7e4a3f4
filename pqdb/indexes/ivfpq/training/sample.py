"""The rows that a model is fitted to. They are read piece by piece, and kept only in the form needed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.indexes.ivfpq.state import Settings
from pqdb.indexes.ivfpq.training import policy, shape
from pqdb.kernels.threads import in_chunks

_COORDINATES_A_READ, _COORDINATES_A_CHUNK = 1 << 22, 1 << 18


def sample_size(settings: Settings, rows: int) -> int:
    cells = shape.most_cells(settings, rows)
    wanted = policy.SAMPLES_A_CODEWORD * max(cells, 512)
    return min(rows, wanted, max(shape.MOST_SAMPLE_BYTES // (4 * settings.dim), 4 * max(cells, 256)))


class Sample(NamedTuple):
    settings: Settings
    slots: np.ndarray  # in random order
    read: Callable[
        [np.ndarray], tuple[np.ndarray, np.ndarray]
    ]  # those of some slots that remain, and vectors

    def rows(self, part: slice) -> np.ndarray:
        return self.points(part, lambda vectors: vectors, self.settings.dim)

    def points(self, part: slice, place: Callable[[np.ndarray], np.ndarray], width: int) -> np.ndarray:
        """What `place` makes of a part of the rows, less those that have been deleted."""
        slots, dim = self.slots[part], self.settings.dim
        points, remains = np.empty((len(slots), width), np.float32), np.zeros(len(slots), bool)

        def fill(positions: np.ndarray, vectors: np.ndarray, start: int, stop: int) -> None:
            points[positions[start:stop]] = place(vectors[start:stop])

        # In the order of the file, which the disk reads soonest.
        for positions in np.array_split(slots.argsort(), 1 + len(slots) * dim // _COORDINATES_A_READ):
            found, vectors = self.read(slots[positions])
            positions = positions[slots[positions].searchsorted(found)]
            remains[positions] = True
            in_chunks(partial(fill, positions, vectors), len(found), 1 + _COORDINATES_A_CHUNK // dim)
        if np.count_nonzero(remains) < min(policy.fewest_rows(self.settings), len(slots) // 2):
            raise InvalidInput("most rows were deleted during training")
        return points if remains.all() else points[remains]
