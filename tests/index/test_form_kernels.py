"""The kernels for compressed rows and hashes against plain Python, on each instruction set."""

import itertools

import numpy as np
import pytest

from pqdb.kernels.abi import from_bfloat16
from pqdb.operations.hash_pairs import close_pairs
from pqdb.quantize import codec_training, trellis
from tests import oracle


def windows_of(stream, bits):
    """The last 8 bits of the stream at the end of each axis's own."""
    number = int.from_bytes(bytes(stream), "little")
    return [number >> int(end) & 255 for end in np.cumsum(bits)]


def test_viterbi_finds_the_best_of_all_streams():
    layer = trellis.Layer(np.array([2, 0, 1, 3, 2]), np.float32([0.03, 0, 0.02, 0.05, 0.04]))
    levels, targets = trellis.first_levels(), np.random.default_rng(0).standard_normal((19, 5), np.float32)
    every = np.array([windows_of(stream, layer.bits) for stream in itertools.product(range(256), repeat=2)])
    values = levels[every] * layer.steps
    for target, stream, _, decoded in zip(targets, *trellis.encode(targets, layer, levels), strict=True):
        np.testing.assert_array_equal(levels[windows_of(stream, layer.bits)] * layer.steps, decoded)
        least = np.square(values - target).sum(axis=1).min()
        assert np.square(decoded - target).sum() <= 1.001 * least


@pytest.mark.parametrize(("dim", "row_bytes"), [(40, 16), (100, 50), (100, 94), (70, 120)])
def test_rows_decode_as_their_bytes_say(dim, row_bytes):
    rows = oracle.clustered(600, dim) / np.arange(1, dim + 1, dtype=np.float32) ** 0.5
    codec = codec_training.fit_codec(rows, row_bytes, normalises=False)
    codes, errors = codec.encode(rows[:40])
    for code, point in zip(codes, codec.decode_points(codes), strict=True):
        header, start = code[: codec.header_bytes].view("<u2"), codec.header_bytes
        expected = codec.anchors[header[0]].copy()
        for gain, layer in zip(from_bfloat16(header[1:]), codec.books[0].layers, strict=True):
            expected += gain * layer.steps * codec.levels[windows_of(code[start:], layer.bits)]
            start += layer.stream_bytes
        np.testing.assert_allclose(point, expected, atol=1e-5)
    assert (np.linalg.norm(codec.decode(codes) - rows[:40], axis=1) <= errors + 1e-5).all()


@pytest.mark.parametrize(("metric", "dim", "times"), [("l2", 37, 2), ("cosine", 130, 8), ("dot", 64, 4)])
def test_distances_to_compressed_rows(db, metric, dim, times):
    rows = oracle.clustered(600, dim) + 5
    items = db.create_collection("items", dim, metric=metric)
    items.insert(range(600), rows)
    items.compress(times)
    items.train()
    kept = np.array([record.vector for record in items])
    hits, truth = items.search(kept[3], 600, exact=True), oracle.distances(metric, kept, kept[3])
    np.testing.assert_allclose(hits.distances, truth[hits.ids], atol=2e-5 * np.abs(truth).max() + 1e-6)


@pytest.mark.parametrize("size", [3, 8, 16, 20, 32, 64])
def test_close_hashes(size):
    rows = np.random.default_rng(0).integers(256, size=(70, size), dtype=np.uint8)
    apart, most = np.unpackbits(rows[:, None] ^ rows, axis=2).sum(axis=2), 4 * size - 2
    expected = [(a, b, apart[a, b]) for a, b in np.argwhere(np.triu(apart <= most, 1)).tolist()]
    assert sorted(close_pairs(rows, 8 * size, most)) == expected
