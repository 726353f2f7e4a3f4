"""Threaded linear algebra on contiguous float32 rows, through the dense kernels."""

import numpy as np

from pqdb.kernels import cpu
from pqdb.kernels.loader import kernel
from pqdb.kernels.shapes import FAR, aligned_copy
from pqdb.kernels.threads import in_chunks

_WORK_A_CHUNK = 1 << 27  # multiplications: a few milliseconds, so that Ctrl-C is prompt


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


def tiled(columns: np.ndarray) -> np.ndarray:
    """(count, dim) vectors as the columns of a tiled matrix."""
    columns = padded(columns.astype(np.float32, copy=False), cpu.tile())
    return aligned_copy(columns.reshape(-1, cpu.tile(), columns.shape[1]).transpose(0, 2, 1))


def centred(rows: np.ndarray, centre: np.ndarray, scale: float, normalise: bool = False) -> np.ndarray:
    out = np.empty(rows.shape, np.float32)
    kernel("dense.centre_rows")(rows, *rows.shape, normalise, centre, scale, out)
    return out


def multiply(rows: np.ndarray, tiles: np.ndarray, width: int) -> np.ndarray:
    """Rows times the first `width` columns of a tiled matrix."""
    out = np.empty((len(rows), len(tiles) * cpu.tile()), np.float32)

    def work(start: int, stop: int) -> None:
        part = rows[start:stop]
        kernel("dense.multiply")(part, *part.shape, tiles, out.shape[1], out[start:stop])

    in_chunks(work, len(rows), rows_a_chunk(tiles.size))
    return np.ascontiguousarray(out[:, :width])


def nearest_in_subspaces(rows: np.ndarray, columns: np.ndarray, codebooks: np.ndarray) -> np.ndarray:
    """int32 (subspaces, rows): the nearest codeword over each subspace's columns."""
    subspaces, size, depth = codebooks.shape

    def work(start: int, stop: int) -> np.ndarray:
        part, scratch = rows[start:stop], np.zeros(64 * depth, np.float32)
        labels = np.empty((subspaces, (len(part) + 63) & -64), np.int32)
        kernel("dense.nearest_in_subspaces")(
            part, *part.shape, columns, subspaces, depth, codebooks, size, scratch, labels
        )
        return labels[:, : len(part)]

    parts = in_chunks(work, len(rows), rows_a_chunk(4 * codebooks.size))
    return np.concatenate(parts or [np.empty((subspaces, 0), np.int32)], axis=1)


class Nearest:
    """Finds each row's nearest codeword. Rows and codewords should be centred near the origin."""

    def __init__(self, codebook: np.ndarray) -> None:
        self._codebook = np.ascontiguousarray(codebook)
        size, dim = codebook.shape
        self._direct = dim <= 8 or size < cpu.tile() // 2  # too small to fill a tile's work
        if not self._direct:
            self._tiles = tiled(-2 * codebook)
            self._squares = padded(squared_norms(codebook), cpu.tile(), FAR)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self._direct:
            columns = np.arange(rows.shape[1], dtype=np.int32)
            return nearest_in_subspaces(rows, columns, self._codebook[None])[0]
        labels, scores = np.empty(len(rows), np.int32), np.empty(len(rows), np.float32)

        def work(start: int, stop: int) -> None:
            part, size = slice(start, stop), len(self._squares)
            kernel("dense.nearest_tiled")(
                rows[part], *rows[part].shape, self._tiles, self._squares, size, scores[part], labels[part]
            )

        in_chunks(work, len(rows), max(384, rows_a_chunk(self._tiles.size)))
        return labels


def pairs_under(
    rows: np.ndarray, offsets: np.ndarray, tiles: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, columns and scores of the pairs whose offset + row . column is under the column's bound."""
    bounds = padded(bounds.astype(np.float32), cpu.tile(), -FAR)
    most = len(rows) * len(bounds)
    pairs, scores = np.empty((most, 2), np.int32), np.empty(most + cpu.tile(), np.float32)
    found = kernel("dense.pairs_under")(rows, offsets, *rows.shape, tiles, bounds, len(bounds), pairs, scores)
    return pairs[:found, 0].copy(), pairs[:found, 1].copy(), scores[:found].copy()
