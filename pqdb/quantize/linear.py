"""Threaded linear algebra on contiguous float32 rows, through the dense kernels."""

from functools import cached_property

import numpy as np

from pqdb.kernels import cpu
from pqdb.kernels.abi import CHUNK_ROWS, FAR, Matrix, aligned, aligned_copy
from pqdb.kernels.loader import kernel
from pqdb.kernels.threads import in_chunks

_WORK_A_CHUNK = 1 << 27  # multiplications: a few milliseconds, so that Ctrl-C is prompt
_STRAY = 4  # times the squared distance from the middle that all but a hundredth of the rows keep within


def rows_a_chunk(work_a_row: int) -> int:
    return max(64, _WORK_A_CHUNK // max(work_a_row, 1) // 64 * 64)


def squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def row_dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)


def padded(values: np.ndarray, multiple: int, fill: float = 0) -> np.ndarray:
    """A copy whose first axis is filled up to a multiple."""
    result = np.full((len(values) + -len(values) % multiple, *values.shape[1:]), fill, values.dtype)
    result[: len(values)] = values
    return result


def rounded_to_bytes(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 vectors, and what 1 stands for in each."""
    steps = np.maximum(vectors.max(axis=1), -vectors.min(axis=1)) / np.float32(127) + np.float32(1e-30)
    return np.rint(vectors / steps[:, None]).astype(np.int8), steps


def tiled(columns: np.ndarray, rough: bool = False) -> Matrix:
    """(count, dim) vectors as the columns of a matrix. A rough one is int8, where that is faster."""
    tile, dim = cpu.tile(), columns.shape[1]
    columns = padded(columns.astype(np.float32, copy=False), tile)
    matrix = Matrix(
        dim=dim, size=len(columns), rough=rough and dim >= 16 and cpu.simd() in ("avx512", "avx2")
    )
    if matrix.rough:
        small, matrix.steps = rounded_to_bytes(columns)
        matrix.sums = small.sum(axis=1, dtype=np.float32)
        quads = padded(small.T, 4).T.reshape(len(columns) // tile, tile, -1, 4)
        matrix.small_tiles = aligned_copy(quads.transpose(0, 2, 1, 3))
    else:
        matrix.tiles = aligned_copy(columns.reshape(-1, tile, dim).transpose(0, 2, 1))
    return matrix


def _scratch(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(CHUNK_ROWS * (matrix.dim + 16), np.uint8), np.zeros(CHUNK_ROWS, np.float32)


def centred(rows: np.ndarray, centre: np.ndarray, scale: float, normalise: bool = False) -> np.ndarray:
    out = np.empty(rows.shape, np.float32)
    kernel("kernels.dense.centre_rows")(rows, *rows.shape, normalise, centre, scale, out)
    return out


def robust_frame(some: np.ndarray, normalise: bool) -> tuple[np.ndarray, float]:
    """A centre and a scale that give the bulk of the rows unit length, whatever a few strays do."""
    some = some.astype(np.float64)
    if normalise:
        some /= np.sqrt(squared_norms(some))[:, None]
    reaches = squared_norms(some - np.median(some[:64], axis=0))
    usual = np.quantile(reaches, 0.99, method="lower")
    bulk = some[reaches <= 1e4 * usual]
    centre = some[reaches <= _STRAY * usual].mean(axis=0)  # a stray's direction could be read from a mean
    spread = np.sqrt(squared_norms(bulk - centre).mean()) or np.sqrt(reaches.max()) or np.abs(centre).max()
    return centre, float(1 / (spread or 1))


def multiply(rows: np.ndarray, matrix: Matrix, width: int) -> np.ndarray:
    """Rows times the first `width` columns of a matrix."""
    out = np.empty((len(rows), matrix.size), np.float32)

    def work(start: int, stop: int) -> None:
        kernel("kernels.matrix.multiply")(rows[start:stop], stop - start, matrix, out[start:stop])

    in_chunks(work, len(rows), rows_a_chunk(matrix.size * matrix.dim))
    return np.ascontiguousarray(out[:, :width])


def nearest_in_subspaces(rows: np.ndarray, columns: np.ndarray, codebooks: np.ndarray) -> np.ndarray:
    """int32 (subspaces, rows): the nearest codeword over each subspace's columns."""
    subspaces, size, depth = codebooks.shape

    def work(start: int, stop: int) -> np.ndarray:
        part, scratch = rows[start:stop], np.zeros(64 * depth, np.float32)
        labels = np.empty((subspaces, (len(part) + 63) & -64), np.int32)
        kernel("kernels.dense.nearest_in_subspaces")(
            part, *part.shape, columns, subspaces, depth, codebooks, size, scratch, labels
        )
        return labels[:, : len(part)]

    parts = in_chunks(work, len(rows), rows_a_chunk(4 * codebooks.size))
    return np.concatenate(parts or [np.empty((subspaces, 0), np.int32)], axis=1)


class Nearest:
    """Finds each row's nearest codeword. Rows and codewords should be centred near the origin."""

    def __init__(self, codebook: np.ndarray, rough: bool = False) -> None:
        self._codebook, self._rough = np.ascontiguousarray(codebook), rough

    @cached_property
    def _matrix(self) -> tuple[Matrix, np.ndarray]:
        matrix, codewords = tiled(-2 * self._codebook, self._rough), self._codebook
        if matrix.rough:  # scores are then true distances to the rounded codewords
            small, steps = rounded_to_bytes(codewords)
            codewords = small * steps[:, None]
        return matrix, padded(squared_norms(codewords), cpu.tile(), FAR)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        size, dim = self._codebook.shape
        if dim <= 8 or size < cpu.tile() // 2:  # too little work to fill a tile
            return nearest_in_subspaces(rows, np.arange(dim, dtype=np.int32), self._codebook[None])[0]
        return self.several(rows, 1)[:, 0]

    def several(self, rows: np.ndarray, keep: int) -> np.ndarray:
        """int32 (rows, keep): the nearest, and then most of the next nearest, in order."""
        labels, (matrix, squares) = np.empty((len(rows), keep), np.int32), self._matrix
        numbers = np.arange(matrix.size, dtype=np.float32)

        def work(start: int, stop: int) -> None:
            outputs = aligned(128 * CHUNK_ROWS, np.float32), labels[start:stop]
            kernel("kernels.matrix.nearest")(
                rows[start:stop], stop - start, matrix, *_scratch(matrix), squares, numbers, keep, *outputs
            )

        in_chunks(work, len(rows), max(8 * CHUNK_ROWS, rows_a_chunk(matrix.size * matrix.dim)))
        return labels


def pairs_under(
    rows: np.ndarray, offsets: np.ndarray, matrix: Matrix, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, columns and scores of the pairs whose offset + row . column is under the column's bound."""
    bounds, most = padded(bounds.astype(np.float32), cpu.tile(), -FAR), len(rows) * matrix.size
    pairs, scores = np.empty((most, 2), np.int32), np.empty(most + cpu.tile(), np.float32)
    found = kernel("kernels.matrix.pairs_under")(
        rows, len(rows), matrix, *_scratch(matrix), offsets, bounds, pairs, scores
    )
    return pairs[:found, 0].copy(), pairs[:found, 1].copy(), scores[:found].copy()
