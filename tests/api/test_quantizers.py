"""Lloyd's algorithm and product quantization, against known figures, plain NumPy and FAISS."""

import itertools
import pickle
from statistics import NormalDist

import numpy as np
import pytest

import pqdb
from pqdb import ProductQuantizer, lloyd
from pqdb.quantize.lloyd import coarse_cells
from tests import oracle


def squared_distances(rows, codebook):
    return np.square(np.asarray(rows, np.float64)[:, None] - codebook).sum(axis=2)


def distortion(rows, decoded):
    return np.square(np.asarray(rows, np.float64) - decoded).sum(axis=1).mean()


class PlainQuantizer:
    """Product quantization by its definition, with given codebooks."""

    def __init__(self, codebooks, dim):
        self.parts = np.array_split(np.arange(dim), len(codebooks))
        self.books = [book[:, : len(part)] for book, part in zip(codebooks, self.parts, strict=True)]

    def tables(self, rows):
        """(rows, subspaces, codewords)"""
        pairs = zip(self.parts, self.books, strict=True)
        return np.stack([squared_distances(rows[:, part], book) for part, book in pairs], axis=1)

    def decode(self, codes):
        return np.hstack([book[column] for book, column in zip(self.books, codes.T, strict=True)])


@pytest.mark.parametrize(("size", "expected"), [(2, 0.3634), (4, 0.1175), (8, 0.03454), (16, 0.009497)])
def test_max_table_for_a_unit_gaussian(size, expected):
    # Evenly spaced quantiles stand for the distribution without sampling noise.
    samples = np.array([NormalDist().inv_cdf(p) for p in (np.arange(50_000) + 0.5) / 50_000])
    result = lloyd(samples, size, epsilon=1e-6, max_iterations=1000)
    assert result.distortions[-1] == pytest.approx(expected, rel=0.002)
    levels = np.sort(result.codebook[:, 0])
    np.testing.assert_allclose(levels, -levels[::-1], atol=0.03)


def test_a_uniform_square_approaches_the_hexagon_bound_from_above():
    side = (np.arange(300) + 0.5) / 300
    jitter = np.random.default_rng(0).uniform(-0.5, 0.5, (300 * 300, 2)) / 300
    samples = np.array(list(itertools.product(side, side))) + jitter
    result = lloyd(samples, 100, epsilon=1e-5, max_iterations=300)
    hexagons, squares = 5 / (18 * 3**0.5), 1 / 6  # for a cell of unit area
    assert hexagons / squares == pytest.approx(0.962, abs=0.001)
    assert hexagons < result.distortions[-1] * 100 < squares


def test_coding_dependent_coordinates_together_saves_half_a_bit():
    cells = np.array(
        [cell for cell in itertools.product(range(6), repeat=2) if (cell[0] < 3) == (cell[1] < 3)]
    )
    samples = np.repeat(cells, 1000, axis=0) + np.random.default_rng(0).random((18_000, 2))

    def best(rows, size):
        return min(lloyd(rows, size, epsilon=1e-5, seed=seed).distortions[-1] for seed in range(12))

    apart = best(samples[:, 0], 6) + best(samples[:, 1], 6)  # 36 pairs of codewords
    assert apart == pytest.approx(1 / 6, rel=0.01)
    assert best(samples, 18) == pytest.approx(apart, rel=0.015)


def test_512_floats_become_16_bytes():
    rows = oracle.clustered(1000, 512)
    quantizer = ProductQuantizer.train(rows)
    codes = quantizer.encode(rows)
    assert (codes.dtype, codes.shape, quantizer.codebooks.shape) == (np.uint8, (1000, 16), (16, 256, 32))
    assert (8 * rows[0].nbytes, 8 * codes[0].nbytes) == (16_384, 128)
    assert distortion(rows, quantizer.decode(codes)) < 0.15 * distortion(rows, rows.mean(axis=0))


@pytest.mark.parametrize("dim", [1, 3, 24])
def test_lloyd_takes_the_steps_of_its_definition(dim):
    rows = oracle.clustered(1500, dim).astype(np.float64)
    codebook, expected = rows[:40].copy(), []
    while len(expected) < 2 or expected[-2] - expected[-1] > 0.01 * expected[-1]:
        if expected:
            labels = squared_distances(rows, codebook).argmin(axis=1)
            codebook = np.array([rows[labels == cell].mean(axis=0) for cell in range(40)])
        expected.append(squared_distances(rows, codebook).min(axis=1).mean())
    result = lloyd(rows, 40, initial=rows[:40], epsilon=0.01)
    np.testing.assert_allclose(result.distortions, expected, rtol=1e-4)
    np.testing.assert_allclose(result.codebook, codebook, atol=1e-3)


def test_the_last_distortion_is_that_of_the_codebook_returned():
    rows = oracle.clustered(2000, 16)
    result = lloyd(rows, 50, epsilon=0, max_iterations=4)
    assert len(result.distortions) == 4
    assert result.distortions == sorted(result.distortions, reverse=True)
    assert result.distortions[-1] == pytest.approx(
        squared_distances(rows, result.codebook).min(axis=1).mean()
    )


@pytest.mark.parametrize(
    "fit",
    [
        lambda rows, seed: lloyd(rows, 32, seed=seed).codebook,
        lambda rows, seed: ProductQuantizer.train(rows, 4, 4, seed).codebooks,
    ],
)
def test_a_seed_repeats_and_touches_neither_the_samples_nor_the_global_generator(fit):
    rows = oracle.clustered(2000, 12)
    rows.flags.writeable = False
    state = pickle.dumps(np.random.get_state())
    assert np.array_equal(fit(rows, 5), fit(rows, 5))
    assert not np.array_equal(fit(rows, 5), fit(rows, 6))
    assert pickle.dumps(np.random.get_state()) == state


@pytest.mark.parametrize("start", [0.0, 1e6, 1e30])
def test_empty_cells_are_reseeded(start):
    rows = oracle.clustered(2000, 12)
    result = lloyd(rows, 32, initial=np.full((32, 12), start))
    assert len(set(squared_distances(rows, result.codebook).argmin(axis=1))) == 32
    assert result.distortions[-1] < 1.25 * lloyd(rows, 32).distortions[-1]


@pytest.mark.parametrize("distinct", [1, 5, 16])
def test_few_distinct_samples_are_coded_without_loss(distinct):
    rows = np.tile(oracle.clustered(distinct, 20), (40, 1))
    result = lloyd(rows, 16)
    assert result.distortions[-1] == 0
    assert squared_distances(rows, result.codebook).min(axis=1).max() < 1e-10
    quantizer = ProductQuantizer.train(rows, 5, 4)
    np.testing.assert_allclose(quantizer.decode(quantizer.encode(rows)), rows, atol=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e4), (1e20, -1e24)])
def test_quality_does_not_depend_on_scale_or_offset(scale, offset):
    rows = oracle.clustered(1500, 24).astype(np.float64)
    moved = rows * scale + offset
    assert lloyd(moved, 64).distortions[-1] / scale**2 == pytest.approx(
        lloyd(rows, 64).distortions[-1], rel=0.03
    )
    plain, other = (ProductQuantizer.train(each, 2, 4) for each in (rows, moved))
    expected = distortion(rows, plain.decode(plain.encode(rows)))
    assert distortion(moved, other.decode(other.encode(moved))) / scale**2 == pytest.approx(
        expected, rel=0.03
    )


def test_a_huge_constant_column_does_not_hide_the_others():
    rows = oracle.clustered(500, 4)
    rows[:, 0] = 0
    shifted = rows + np.float32([1e35, 0, 0, 0])
    plain, other = (ProductQuantizer.train(each, 1, 4) for each in (rows, shifted))
    np.testing.assert_array_equal(other.encode(shifted), plain.encode(rows))


@pytest.mark.parametrize("size", [1e4, 1e9, 1e30])
def test_an_outlier_costs_one_codeword(size):
    rows = oracle.clustered(2000, 24)
    spoiled = np.vstack([rows, np.full((1, 24), size, np.float32)])
    clean, found = (lloyd(each, 64).codebook for each in (rows, spoiled))
    assert (
        squared_distances(rows, found).min(axis=1).mean() < 1.1 * squared_distances(rows, clean).min(1).mean()
    )
    clean, found = (ProductQuantizer.train(each, 2, 8) for each in (rows, spoiled))
    assert distortion(rows, found.decode(found.encode(rows))) < 1.1 * distortion(
        rows, clean.decode(clean.encode(rows))
    )


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("dim", "subspaces"), [(1, 1), (7, 7), (7, 2), (10, 4), (32, 1), (101, 16)])
def test_it_equals_a_plain_product_quantizer(dim, subspaces, bits):
    rows = oracle.clustered(700, dim)
    quantizer, unseen = ProductQuantizer.train(rows[:600], subspaces, bits), rows[600:]
    plain, codes = PlainQuantizer(quantizer.codebooks, dim), quantizer.encode(unseen)
    tables = plain.tables(unseen)
    assert (codes.dtype, tables.shape) == (np.uint8, (100, subspaces, 2**bits))
    np.testing.assert_allclose(np.take_along_axis(tables, codes[..., None], 2)[..., 0], tables.min(2), 1e-5)
    np.testing.assert_array_equal(quantizer.decode(codes), plain.decode(codes))
    np.testing.assert_allclose(quantizer.distance_table(unseen[0]), tables[0])
    expected = squared_distances(plain.decode(codes), unseen[:1])[:, 0]
    np.testing.assert_allclose(quantizer.distances(unseen[0], codes), expected)
    for copy in (pickle.loads(pickle.dumps(quantizer)), ProductQuantizer(quantizer.codebooks.tolist(), dim)):
        np.testing.assert_array_equal(copy.encode(unseen), codes)


def test_no_rows_give_no_codes():
    quantizer = ProductQuantizer.train(oracle.clustered(100, 6), 3, 4)
    codes = quantizer.encode(np.empty((0, 6)))
    assert (codes.shape, quantizer.decode(codes).shape) == ((0, 3), (0, 6))
    assert quantizer.distances(np.ones(6), codes).shape == (0,)


@pytest.mark.parametrize(("subspaces", "bits"), [(8, 8), (16, 4)])
def test_distortion_on_unseen_rows_is_within_one_percent_of_faiss(subspaces, bits):
    faiss = pytest.importorskip("faiss")
    samples, unseen = np.split(oracle.clustered(22_800, 32), [12_800])
    ours = ProductQuantizer.train(samples, subspaces, bits)
    theirs = faiss.ProductQuantizer(32, subspaces, bits)
    theirs.train(samples)
    expected = distortion(unseen, theirs.decode(theirs.compute_codes(unseen)))
    assert distortion(unseen, ours.decode(ours.encode(unseen))) <= 1.01 * expected


ROWS = oracle.clustered(20, 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: lloyd(ROWS, 21), "21 codewords need at least 21 samples, got 20"),
        (lambda _: lloyd([], 1), "got 0"),
        (lambda _: lloyd(ROWS, 0), "size must be at least 1"),
        (lambda _: lloyd(ROWS, 2.0), "size must be an integer"),
        (lambda _: lloyd([1, 2, np.nan], 2), "samples, row 2"),
        (lambda _: lloyd([[1, 2], [3]], 2), "samples, row 1"),
        (lambda _: lloyd(np.ones((4, 0)), 2), r"shape \(4, 0\)"),
        (lambda _: lloyd(np.ones((4, 2, 2)), 2), r"shape \(4, 2, 2\)"),
        (lambda _: lloyd(ROWS, 3, initial=ROWS[:2]), "initial must hold 3 codewords, got 2"),
        (lambda _: lloyd(ROWS, 3, initial=ROWS[:3, :5]), "initial, row 0: expected 6"),
        (lambda _: lloyd(ROWS, 3, epsilon=-1), "epsilon must be a number of at least 0"),
        (lambda _: lloyd(ROWS, 3, max_iterations=0), "max_iterations"),
        (lambda _: lloyd(ROWS, 3, seed=-1), "seed"),
        (lambda _: ProductQuantizer.train(ROWS, 7, 4), "subspaces must be from 1 to 6"),
        (lambda _: ProductQuantizer.train(ROWS, 2, 5), "bits must be 4 or 8"),
        (lambda _: ProductQuantizer.train(ROWS, 2, 8), "256 samples, got 20"),
        (lambda _: ProductQuantizer(np.ones((2, 10, 3))), "codebooks must have shape"),
        (lambda pq: pq.encode(ROWS[:, :5]), "expected 6"),
        (lambda pq: pq.decode([[0, 1], [16, 0]]), "codes, row 1"),
        (lambda pq: pq.decode([[0, -1]]), "codes, row 0"),
        (lambda pq: pq.decode([[0.5, 1]]), "codes must be integers"),
        (lambda pq: pq.distances(ROWS[0], [[0, 1, 2]]), "codes must be integers"),
        (lambda pq: pq.distance_table(ROWS), "one vector, got 20"),
    ],
)
def test_bad_input(call, message):
    quantizer = ProductQuantizer.train(ROWS, 2, 4)
    with pytest.raises(pqdb.InvalidInput, match=message):
        call(quantizer)


@pytest.mark.parametrize("seed", range(3))
def test_the_distortions_of_the_cells_can_be_compared(seed):
    rng = np.random.default_rng(seed)
    rows, unseen = np.split(rng.normal(size=(8000, 64)).astype(np.float32), [6400])
    result, _, _ = coarse_cells(rows, 128, (0.25, 0.25, 0.5, 0.5, 1, 1), rng, lambda _: None)
    assert np.diff(result.distortions).max() < 0.005 * result.distortions[-1]
    expected = np.square(unseen[:, None] - result.codebook).sum(axis=2).min(axis=1).mean()
    assert result.distortions[-1] == pytest.approx(expected, rel=0.03)
