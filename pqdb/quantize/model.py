"""A trained index model: the space that rows are coded in, coarse cells, and a PQ of the residuals.

A row x, centred, scaled and rotated, is coded as centroid + gain * decoded shape.
See docs/internals/vector-index.md.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pqdb.kernels.abi import Matrix, entry_dtype, from_bfloat16, to_bfloat16
from pqdb.kernels.loader import kernel
from pqdb.kernels.threads import in_chunks
from pqdb.quantize.linear import Nearest, centred, multiply, rounded_to_bytes, row_dots, squared_norms, tiled
from pqdb.quantize.product import decode_codes, encode_rows, split_columns
from pqdb.values.metrics import METRICS

_COORDINATES_A_CHUNK = 1 << 18  # keeps a chunk's temporaries in cache
_LOST_WEIGHT = 0.5  # near rows share about half of their energy in the dimensions that are rotated away
_RIGHT_ANGLE_WEIGHT = 2.0  # how much a second cell's residual is penalised for lying along the first
_CHOICES = 8  # nearest cells, among which the second is chosen
_STRANGE_FACTOR = 3.0  # times the usual error; under that, codes still rank a row well enough
MISFIT_FACTOR = 4  # times `worst_error`
TINY = np.float32(1e-30)


@dataclass(frozen=True)
class Model:
    metric: str
    centre: np.ndarray  # float64 (dim,)
    scale: float
    rotation: np.ndarray | None  # bfloat16 (dim, width); it may leave weak dimensions out
    cell_codes: np.ndarray  # int8 (cells, width): the centroids, in steps
    cell_steps: np.ndarray  # float32 (cells,)
    spreads: np.ndarray  # float32 (cells,): root mean square residual
    codebooks: np.ndarray  # float32 (subspaces, codewords, depth), of residuals scaled to unit length
    spills: bool = False  # whether each row also sits in a second cell
    misfit_error: float = np.inf  # a row with a larger squared error is left uncoded
    along_weight: float = 1.0  # under dot, how much more an error along the row counts than one across
    faithful: bool = False  # for the form "codes": gains that decode best, in place of gains that rank best

    @property
    def is_euclidean(self) -> bool:
        return METRICS[self.metric].is_euclidean

    @property
    def subspaces(self) -> int:
        return len(self.codebooks)

    @property
    def bits(self) -> int:
        return 4 if self.codebooks.shape[1] == 16 else 8

    @property
    def code_bytes(self) -> int:
        return (self.subspaces * self.bits + 7) // 8

    @property
    def worst_error(self) -> float:
        """The squared error that one row in a thousand reached in training."""
        return self.misfit_error / MISFIT_FACTOR

    @cached_property
    def centroids(self) -> np.ndarray:
        return self.cell_codes * self.cell_steps[:, None]

    @cached_property
    def _centroid_squares(self) -> np.ndarray:
        return squared_norms(self.centroids)

    @cached_property
    def columns(self) -> np.ndarray:
        return split_columns(self.centroids.shape[1], self.subspaces)

    @cached_property
    def _nearest(self) -> Nearest:
        return Nearest(self.centroids, rough=True)

    @cached_property
    def _rotation_tiles(self) -> Matrix | None:
        return None if self.rotation is None else tiled(from_bfloat16(self.rotation).T)

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def with_centroids(self, cells: np.ndarray, centroids: np.ndarray) -> "Model":
        """The same, but for some cells' centroids. Their entries must be coded again."""
        codes, steps = self.cell_codes.copy(), self.cell_steps.copy()
        codes[cells], steps[cells] = rounded_to_bytes(centroids)
        return dataclasses.replace(self, cell_codes=codes, cell_steps=steps)

    def recode(self, vectors: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """New entries for the same rows in the same cells."""
        points, lost = self._project(vectors)
        return self._code(points, entries["cell"], entries["slot"], lost)[0]

    def place(self, vectors: np.ndarray) -> np.ndarray:
        """Vectors centred and scaled, before any rotation."""
        return centred(vectors, self.centre, self.scale, METRICS[self.metric].normalises)

    def rotate(self, placed: np.ndarray) -> np.ndarray:
        tiles = self._rotation_tiles
        return placed if tiles is None else multiply(placed, tiles, self.centroids.shape[1])

    def _project(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Vectors in the index's space, and the squared length of what the rotation left out."""
        placed = self.place(np.ascontiguousarray(vectors, np.float32))
        points = self.rotate(placed)
        if points.shape[1] == placed.shape[1]:
            return points, np.zeros(len(points), np.float32)
        return points, np.maximum(squared_norms(placed) - squared_norms(points), 0)

    def encode(self, vectors: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Entries for the rows that fit (none to two each), and every row's squared error."""
        parts = in_chunks(
            lambda start, stop: self._encode_chunk(vectors[start:stop], slots[start:stop]),
            len(vectors),
            max(384, _COORDINATES_A_CHUNK // vectors.shape[1]),
        )
        parts.append((np.empty(0, entry_dtype(self.code_bytes)), np.empty(0, np.float32)))
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def encode_later(
        self, vectors: np.ndarray, slots: np.ndarray, usual_error: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """`encode` for rows written after training, which may be of a kind that it never saw.

        Neither cells nor codes would find such rows. So where ten times too many fit worse than nearly all
        did in training, those get no entries, and are measured exactly.
        """
        entries, errors = self.encode(vectors, slots)
        is_strange = errors > max(self.worst_error, _STRANGE_FACTOR * usual_error)
        if not self.faithful and np.count_nonzero(is_strange) >= 2 + len(errors) / 100:
            entries = entries.compress(~np.isin(entries["slot"], slots[is_strange]))
        return entries, errors

    def _encode_chunk(self, vectors: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, lost = self._project(vectors)
        cells, second = self._homes(points)
        entries, errors = self._code(points, cells, slots, lost)
        fits = self.faithful | (errors <= self.misfit_error)
        entries = entries.compress(fits)
        if second is not None:
            spilled = np.flatnonzero(fits & (second != cells))
            more, _ = self._code(points[spilled], second[spilled], slots[spilled], lost[spilled])
            entries = np.concatenate([entries, more])
        return entries, errors

    def nearest_cells(self, points: np.ndarray, count: int) -> np.ndarray:
        """int32 (points, count), for points in the index's space."""
        return np.minimum(self._nearest.several(points, count), len(self.centroids) - 1)

    def _homes(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Each point's cell and, if rows are spilled, its second."""
        if not self.spills:
            return self._nearest(points), None
        nearest, second = self._nearest.several(points, _CHOICES), np.empty(len(points), np.int32)
        kernel("kernels.dense.second_cells")(
            points,
            *points.shape,
            self.cell_codes,
            self.cell_steps,
            nearest,
            _CHOICES,
            _RIGHT_ANGLE_WEIGHT,
            second,
        )
        return nearest[:, 0], second

    def _code(
        self, points: np.ndarray, cells: np.ndarray, slots: np.ndarray, lost: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        centroids = self.centroids.take(cells, axis=0)
        residuals = points - centroids
        squares = squared_norms(residuals)
        lengths = np.sqrt(squares)
        codes = encode_rows(residuals * (1 / (lengths + TINY))[:, None], self.columns, self.codebooks)
        shapes = decode_codes(codes, self.columns, self.codebooks)
        overlaps, shape_squares = row_dots(residuals, shapes), squared_norms(shapes) + TINY
        gains = overlaps / shape_squares
        errors = np.maximum(squares - gains * overlaps, 0) + lost
        if self.faithful:
            squares = gains * overlaps
        elif self.is_euclidean:
            # A near query's residual resembles the row's, so the estimate should be exact along it.
            gains = squares / np.maximum(overlaps, 0.25 * lengths * np.sqrt(shape_squares) + TINY)
        elif self.along_weight > 1:
            # The queries that a row ranks high for point along it, so errors that way cost most.
            directions = points + self.origin
            directions *= (1 / (np.sqrt(squared_norms(directions)) + TINY))[:, None]
            along, extra = row_dots(shapes, directions), np.float32(self.along_weight - 1)
            gains = (overlaps + extra * along * row_dots(residuals, directions)) / (
                shape_squares + extra * along * along
            )
        entries = np.zeros(len(points), entry_dtype(self.code_bytes))
        entries["cell"], entries["slot"], entries["gain"] = cells, slots, to_bfloat16(gains)
        if self.is_euclidean:
            across = 2 * from_bfloat16(entries["gain"]) * row_dots(centroids, shapes)
            entries["offset"] = (
                self._centroid_squares[cells] + across + squares + (not self.faithful) * _LOST_WEIGHT * lost
            )
        if self.bits == 4:
            pairs = codes[:, ::2].copy()
            pairs[:, : self.subspaces // 2] |= codes[:, 1::2] << 4
            codes = pairs
        entries["code"] = codes
        return entries, errors

    @cached_property
    def origin(self) -> np.ndarray:
        """What centring took away, in the index's space."""
        return self.rotate(np.clip(self.centre * self.scale, -1e7, 1e7).astype(np.float32)[None])[0]

    def miscoded(self, vectors: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """Which entries differ from a new coding of their vectors by more than rounding could explain."""
        points, lost = self._project(vectors)
        expected, _ = self._code(points, entries["cell"], entries["slot"], lost)
        residuals = points - self.centroids[entries["cell"]]
        shapes = residuals / (np.sqrt(squared_norms(residuals)) + TINY)[:, None]
        stored, best = (
            squared_norms(shapes - decode_codes(self.unpack_codes(each), self.columns, self.codebooks))
            for each in (entries, expected)
        )
        gains = [from_bfloat16(each["gain"]) for each in (entries, expected)]
        noise = 1e-4 * np.sqrt(squared_norms(points))
        is_same_code = (entries["code"] == expected["code"]).all(axis=1)
        is_off = np.abs(gains[0] - gains[1]) > 0.02 * np.abs(gains[1]) + noise
        is_off |= (
            np.abs(entries["offset"] - expected["offset"])
            > 0.05 * (squared_norms(points) + gains[1] ** 2 + lost) + 1e-6
        )
        return np.where(is_same_code, is_off, (stored - best) * np.abs(gains[1]) > noise)

    def unpack_codes(self, entries: np.ndarray) -> np.ndarray:
        """uint8 (entries, subspaces)."""
        codes = entries["code"]
        if self.bits == 4:
            codes = np.stack([codes & 15, codes >> 4], axis=2).reshape(len(codes), 2 * self.code_bytes)
        return np.ascontiguousarray(codes[:, : self.subspaces])

    def decode_residuals(self, entries: np.ndarray) -> np.ndarray:
        """What the entries add to their centroids."""
        shapes = decode_codes(self.unpack_codes(entries), self.columns, self.codebooks)
        return from_bfloat16(entries["gain"])[:, None] * shapes

    def decode_points(self, entries: np.ndarray) -> np.ndarray:
        """What the entries stand for, in the index's space."""
        return self.centroids[entries["cell"]] + self.decode_residuals(entries)

    def decode(self, entries: np.ndarray) -> np.ndarray:
        """What the entries stand for, in the caller's units; under cosine, about unit length."""
        points = self.decode_points(entries)
        if self.rotation is not None:
            points = points @ from_bfloat16(self.rotation).T
        return (points.astype(np.float64) / self.scale + self.centre).astype(np.float32)
