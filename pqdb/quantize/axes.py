"""The axes along which a codec describes rows.

Every query is rotated onto them, which takes as long as reading them. So they are rounded to 16 bits, and
are then orthonormal to about five digits. Rows are rotated back by the exact inverse, so that a row which
was read back lies at no distance from its stored form.
"""

from functools import cached_property

import numpy as np

from pqdb.kernels.abi import Matrix
from pqdb.kernels.trellis_structs import RUN
from pqdb.quantize.linear import multiply, padded, tiled

_LONGEST_ROTATION, _BAND = 1024, 384  # wider rows are rotated in bands, since every query pays for it
_LARGEST_INT16 = 32767


def band_of(dim: int) -> int:
    return dim + -dim % RUN if dim <= _LONGEST_ROTATION else _BAND


class Rotation:
    """Made from the int8 axes that are stored for each band of dimensions."""

    def __init__(self, dim: int, stored: list[np.ndarray] | None) -> None:
        """Without `stored`, the axes are fixed ones that mix all of a band's dimensions."""
        self.dim, self.width, self.band = dim, dim + -dim % RUN, band_of(dim)
        self.bands = [slice(start, min(start + self.band, dim)) for start in range(0, dim, self.band)]
        if stored:
            exact = [_orthonormal(axes) for axes in stored]
        else:
            exact = [_mixing_axes(band.stop - band.start) for band in self.bands]
        self._steps = [np.abs(axes).max(axis=0) / _LARGEST_INT16 for axes in exact]
        self._whole = [
            np.rint(axes / steps).astype(np.int16) for axes, steps in zip(exact, self._steps, strict=True)
        ]

    def _axes(self) -> list[np.ndarray]:
        return [whole * steps for whole, steps in zip(self._whole, self._steps, strict=True)]

    @cached_property
    def _forth(self) -> list[Matrix]:
        return [tiled(axes.T) for axes in self._axes()]

    @cached_property
    def _back(self) -> list[Matrix]:
        return [tiled(np.linalg.inv(axes).T) for axes in self._axes()]

    def _times(self, rows: np.ndarray, matrices: list[Matrix], width: int) -> np.ndarray:
        parts = [
            multiply(np.ascontiguousarray(rows[:, band]), matrix, matrix.dim)
            for band, matrix in zip(self.bands, matrices, strict=True)
        ]
        if width > self.dim:
            parts.append(np.zeros((len(rows), width - self.dim), np.float32))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def forth(self, rows: np.ndarray) -> np.ndarray:
        return self._times(rows, self._forth, self.width)

    def back(self, points: np.ndarray) -> np.ndarray:
        return self._times(points, self._back, self.dim)

    def for_kernels(self) -> tuple[np.ndarray, np.ndarray]:
        """`Decoder.axes` and `Decoder.axis_steps`."""
        runs = []
        for whole in self._whole:
            wide = padded(padded(whole.T, RUN).T, 2)  # (dimensions, axes)
            runs.append(wide.reshape(len(wide) // 2, 2, -1, RUN).transpose(2, 0, 3, 1).ravel())
        steps = padded(np.concatenate(self._steps), RUN) / 2**16
        return np.concatenate(runs).view(np.int32), steps.astype(np.float32)


def _orthonormal(rounded: np.ndarray) -> np.ndarray:
    axes, triangle = np.linalg.qr(rounded.astype(np.float64))
    return axes * np.sign(triangle.diagonal())


def _mixing_axes(size: int) -> np.ndarray:
    """The cosine transform of type 4, after flipping the signs of an irregular half of the dimensions."""
    places = np.arange(size) + 0.5
    signs = np.where(np.square(np.arange(size)) * 40_503 % 65_521 < 32_760, 1.0, -1.0)
    return signs[:, None] * np.sqrt(2 / size) * np.cos(np.pi / size * np.outer(places, places))
