"""Learned rotations (OPQ), which line the data up with the subspaces so that the same bytes say more."""

import numpy as np

from pqdb.quantize.product import decode_codes, encode_rows, fit_codebooks, random_start, split_columns


def principal_axes(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean squares along the principal axes, largest first, and the axes as columns."""
    energies, axes = np.linalg.eigh((samples.T @ samples).astype(np.float64) / len(samples))
    return np.maximum(energies[::-1], 0), np.ascontiguousarray(axes[:, ::-1], np.float32)


def balanced_axes(samples: np.ndarray, subspaces: int) -> np.ndarray:
    """The principal axes, dealt out back and forth so that every subspace gets strong and weak ones."""
    columns = split_columns(samples.shape[1], subspaces).T.copy()
    columns[1::2] = columns[1::2, ::-1]
    rotation = np.empty((samples.shape[1],) * 2, np.float32)
    rotation[:, columns[columns >= 0]] = principal_axes(samples)[1]
    return rotation


def improve_rotation(
    samples: np.ndarray, rotation: np.ndarray, subspaces: int, codewords: int, rounds: int
) -> np.ndarray:
    """Alternate a Lloyd step with the rotation that brings the samples nearest to their codes."""
    columns = split_columns(samples.shape[1], subspaces)
    codebooks = random_start(samples[:codewords] @ rotation, subspaces, codewords)
    for _ in range(rounds):
        rotated = samples @ rotation
        codebooks, _ = fit_codebooks(rotated, subspaces, codewords, 0, 2, codebooks)
        decoded = decode_codes(encode_rows(rotated, columns, codebooks), columns, codebooks)
        left, _, right = np.linalg.svd(samples.T @ decoded)
        rotation = left @ right
    return rotation
