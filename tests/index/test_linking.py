"""The points that linking compares, and the screening of cells, against plain NumPy."""

import numpy as np
import pytest

from pqdb.indexes.ivfpq.graph.points import PointWriter, unpacked
from pqdb.indexes.ivfpq.graph.screening import Members, screen


def points_of(vectors):
    """The points, and the vectors that they stand for along the mixed axes."""
    writer = PointWriter(*vectors.shape)
    writer.put(np.arange(len(vectors)), vectors)
    levels = unpacked(writer.points.nibbles).astype(np.float64)
    assert not levels[:, vectors.shape[1] :].any()
    return writer.points, (levels[:, : vectors.shape[1]] - 7.5) * writer.points.traits[:, :1]


def squared_gaps(rows):
    squares = np.square(rows).sum(axis=1)
    return squares[:, None] + squares - 2 * rows @ rows.T


@pytest.mark.parametrize("width", [3, 64, 100, 130, 384])
def test_points_keep_lengths_and_nearly_keep_distances(width):
    rng = np.random.default_rng(width)
    vectors = (rng.normal(size=(200, width)) * rng.lognormal(0, 1, (200, 1))).astype(np.float32)
    vectors[:, 0] *= 20  # which would take all of a row's levels, but for the mixing
    vectors[0] = 0
    _, decoded = points_of(vectors)
    lengths = np.linalg.norm(vectors, axis=1)
    assert np.allclose(np.linalg.norm(decoded, axis=1), lengths, rtol=1e-4)
    errors = (squared_gaps(decoded) - squared_gaps(vectors))[1:, 1:] / np.outer(lengths, lengths)[1:, 1:]
    assert np.abs(errors).mean() < 0.03 + 0.3 / width


@pytest.mark.parametrize("width", [20, 200])
def test_screening_finds_the_nearest_members_of_each_rows_cells(width):
    rng, count, cells, keep = np.random.default_rng(0), 900, 9, 16
    points, decoded = points_of(rng.normal(size=(count, width)).astype(np.float32))
    homes = rng.choice(cells, count, p=[0, 0.003, 0.007, 0.05, 0.07, 0.07, 0.1, 0.2, 0.5]).astype(np.int32)
    rows = rng.choice(count, 151, replace=False).astype(np.int32)
    near_cells = np.array([rng.permutation(cells)[:2] for _ in rows], np.int32)
    members = Members.of(np.arange(count, dtype=np.int32), homes, cells)
    found, counts = screen(points, members, rows, near_cells, keep)
    for gaps, own_cells, slots, size in zip(
        squared_gaps(decoded)[rows], near_cells, found, counts, strict=True
    ):
        offered = np.flatnonzero(np.isin(homes, own_cells))
        assert min(keep, len(offered)) <= size <= 1.25 * keep
        assert set(slots[:size]) <= set(offered) and len(set(slots[:size])) == size
        assert np.allclose(np.sort(gaps[slots[:size]]), np.sort(gaps[offered])[:size], atol=1e-3)
