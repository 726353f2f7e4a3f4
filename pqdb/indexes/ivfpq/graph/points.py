"""The copy of the rows that linking compares. Four bits a coordinate give edges as good as seven do."""

import numpy as np

from pqdb.indexes.ivfpq.kernels.linking_structs import POINT_TRAITS, Points
from pqdb.kernels.abi import aligned
from pqdb.quantize.axes import Rotation
from pqdb.quantize.linear import squared_norms
from pqdb.quantize.model import TINY

_MIDDLE = 7.5  # the nibble that would stand for 0
_STEP = 0.335  # in standard deviations: the best for 16 even levels of a normal variable


def _stride(width: int) -> int:
    return -(-width // 128) * 64


def bytes_a_point(width: int) -> int:
    return _stride(width) + 4 * POINT_TRAITS


def unpacked(nibbles: np.ndarray) -> np.ndarray:
    """A byte for each coordinate."""
    return np.hstack([nibbles & 15, nibbles >> 4])


class PointWriter:
    """Fills `points`, which has one for each slot."""

    def __init__(self, slots: int, width: int) -> None:
        nibbles = aligned(slots * _stride(width), np.uint8).reshape(slots, _stride(width))
        traits = np.empty((slots, POINT_TRAITS), np.float32)
        self.points = Points(nibbles=nibbles, stride=_stride(width), traits=traits)
        self._mixing = Rotation(width, None)  # after which any row's coordinates are about normal

    def put(self, slots: np.ndarray, vectors: np.ndarray) -> None:
        """Centred vectors. Each point keeps its vector's length."""
        (count, width), stride, squares = vectors.shape, self.points.stride, squared_norms(vectors)
        levels = self._mixing.forth(vectors)[:, :width]
        levels /= (_STEP * np.sqrt(squares / width) + TINY)[:, None]
        levels += _MIDDLE
        np.rint(levels, out=levels).clip(0, 15, out=levels)
        halves = np.zeros((count, 2 * stride), np.uint8)
        halves[:, :width] = levels
        self.points.nibbles[slots] = halves[:, :stride] + 16 * halves[:, stride:]
        excess = _MIDDLE * levels.sum(axis=1) - width * _MIDDLE**2 / 2
        steps = np.sqrt(squares / (squared_norms(levels) - 2 * excess))
        self.points.traits[slots] = np.stack([steps, squares, excess], axis=1)
