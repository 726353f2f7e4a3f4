"""What a row's vectors are coded with. Each is the row's *offset*, plus a centroid, plus product codes.

The vectors of one text or image have much in common, which the offset holds once for all of them. That
leaves the centroids to tell what sets one token or patch apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.maxsim.codes import NO_CODES, Coded
from pqdb.indexes.maxsim.matrices import split_like
from pqdb.indexes.maxsim.structs import CELLS_AT_ONCE, CODEWORDS, Codebooks
from pqdb.kernels.abi import Matrix, aligned
from pqdb.kernels.loader import kernel
from pqdb.quantize.linear import Nearest, centred, multiply, padded, rounded_to_bytes, squared_norms, tiled
from pqdb.quantize.product import encode_rows, split_columns

_PRIOR_VECTORS = 4  # at the centre, that count towards a row's mean, since few vectors say little about it
_LARGEST_ENTRY = 126  # steps from zero, in the table of a query's products with the centroids


class Points(NamedTuple):
    """Some rows' vectors, one after another, in the model's frame."""

    values: np.ndarray  # float32 (vectors, dim)
    lengths: np.ndarray  # of the rows

    def means(self, values: np.ndarray, prior: int = 0) -> np.ndarray:
        """For each row, of its part of an array with a line for each vector."""
        sums = [own.sum(axis=0) for own in np.split(values, self.lengths.cumsum()[:-1])]
        return np.array(sums) / (self.lengths[:, None] + prior).astype(np.float32)

    def without_means(self) -> np.ndarray:
        return self.values - self.means(self.values, _PRIOR_VECTORS).repeat(self.lengths, axis=0)


class Coarse(NamedTuple):
    """Some rows as offsets and centroids, and what those leave."""

    offsets: np.ndarray  # int8 (rows, dim)
    steps: np.ndarray  # what 1 stands for in each
    cells: np.ndarray  # (vectors,)
    residuals: np.ndarray  # (vectors, dim)
    errors: np.ndarray  # each row's mean squared residual


@dataclass(frozen=True)
class Model:
    normalises: bool
    centre: np.ndarray  # float64 (dim,)
    scale: float  # which brings vectors to about unit length, once the centre is taken off
    centroid_codes: np.ndarray  # int8 (cells, dim)
    centroid_steps: np.ndarray  # float32 (cells,)
    codebooks: np.ndarray  # float32 (subspaces, codewords, depth)
    rotation: np.ndarray | None = None  # float32 (dim, dim), of the residuals
    misfit_error: float = np.inf  # a row whose mean squared residual is larger gets no codes
    distortion: float = 0.0  # the mean squared distance from a vector to what its codes stand for

    def as_stored(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def dim(self) -> int:
        return len(self.centre)

    @property
    def width(self) -> int:
        return self.dim + -self.dim % 16

    @cached_property
    def centroids(self) -> np.ndarray:
        return self.centroid_codes * self.centroid_steps[:, None]

    @cached_property
    def _nearest(self) -> Nearest:
        return Nearest(self.centroids, rough=True)

    @cached_property
    def _rotation(self) -> Matrix | None:
        return None if self.rotation is None else tiled(self.rotation.T)

    def rotated(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self._rotation is None else multiply(vectors, self._rotation, self.dim)

    def points(self, matrices: Sequence[np.ndarray]) -> Points:
        values = centred(np.concatenate(matrices), self.centre, self.scale, self.normalises)
        return Points(values, np.array([len(each) for each in matrices]))

    def coarse(self, points: Points) -> Coarse:
        cells = self._nearest(points.without_means())
        residuals = points.values - self.centroids[cells]
        offsets, steps = rounded_to_bytes(points.means(residuals))
        residuals -= (offsets * steps[:, None]).repeat(points.lengths, axis=0)
        return Coarse(offsets, steps, cells, residuals, points.means(squared_norms(residuals)[:, None])[:, 0])

    def encode(self, matrices: Sequence[np.ndarray]) -> list[Coded]:
        """A row that is unlike those of the training gets no codes, and so is measured by every search."""
        offsets, steps, cells, residuals, errors = self.coarse(self.points(matrices))
        columns = split_columns(self.dim, len(self.codebooks))
        codes = encode_rows(self.rotated(residuals), columns, self.codebooks)
        rows = zip(
            steps,
            padded(offsets.T, 16).T,
            split_like(cells, matrices),
            split_like(codes, matrices),
            strict=True,
        )
        fits = (errors <= self.misfit_error).tolist()
        return [Coded.of(*row) if is_fit else NO_CODES for row, is_fit in zip(rows, fits, strict=True)]

    def with_only(self, is_used: np.ndarray) -> "Model":
        """Without what the centroids of its other cells tell of rows that are gone."""
        codes, steps = self.centroid_codes * is_used[:, None], self.centroid_steps * is_used
        return replace(self, centroid_codes=codes, centroid_steps=steps)

    @cached_property
    def for_kernels(self) -> Codebooks:
        centroids = padded(padded(self.centroids.T, 16).T, CELLS_AT_ONCE)
        subspaces, _, depth = self.codebooks.shape
        codewords = padded(self.codebooks.transpose(1, 0, 2), CODEWORDS).transpose(1, 0, 2)
        # The table of codes has the same unit, so it must also suit residuals that outweigh the centroids.
        reach = max(squared_norms(centroids).max(), np.square(self.codebooks).sum(axis=(0, 2)).mean(), 1e-12)
        model = Codebooks(
            dim=self.dim,
            width=self.width,
            cells=len(centroids),
            centroids=aligned(centroids.size, np.uint8),
            centroid_steps=np.empty(len(centroids), np.float32),
            subspaces=subspaces,
            depth=depth,
            columns=np.maximum(split_columns(self.dim, subspaces), 0),
            codewords=np.ascontiguousarray(codewords),
            unit=float(reach) ** 0.5 / _LARGEST_ENTRY,
        )
        kernel("indexes.maxsim.kernels.round_centroids")(model, centroids)
        return model
