"""The copy of the rows that linking compares. Four bits a coordinate give edges as good as seven do."""

import numpy as np

from pqdb.indexes.ivfpq.kernels.linking_structs import POINT_TRAITS, Points
from pqdb.kernels.abi import aligned
from pqdb.kernels.loader import kernel
from pqdb.quantize.axes import Rotation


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
        """From int64 slots and centred vectors."""
        mixed = self._mixing.forth(vectors)
        kernel("indexes.ivfpq.kernels.points.round_points")(self.points, slots, mixed, *vectors.shape)
