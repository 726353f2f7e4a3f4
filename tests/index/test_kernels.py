"""Every kernel against plain NumPy. test_instruction_sets.py runs this file again on each path."""

import dataclasses
import os

import numpy as np
import pytest

from pqdb.indexes.ivfpq.search import engine, layout
from pqdb.indexes.ivfpq.search.plan import Plan
from pqdb.indexes.ivfpq.training import design
from pqdb.kernels import cpu, loader
from pqdb.kernels.abi import from_bfloat16
from pqdb.quantize import linear
from pqdb.rows import packed
from pqdb.rows.selection import Selection
from tests import oracle
from tests.index.support import on_index


def test_the_path_is_the_one_asked_for():
    """Without the variable, it is the best that NumPy finds on this processor."""
    has, paths = (
        np._core._multiarray_umath.__cpu_features__,
        {"AVX512BW": "avx512", "AVX2": "avx2", "ASIMD": "neon"},
    )
    best = next((path for feature, path in paths.items() if has.get(feature)), "portable")
    assert cpu.simd() == os.environ.get("PQDB_EXPECTED_SIMD", best)


def plain_estimates(model, entries, query):
    """Squared l2 estimates with the table rounded as the kernel rounds it, and one step of that rounding."""
    point = (query.astype(np.float64) - model.centre) * model.scale
    rotated = point if model.rotation is None else point @ from_bfloat16(model.rotation)
    parts = np.append(rotated, 0)[model.columns]
    table = -2 * np.einsum("scd,sd->sc", model.codebooks, parts)
    step = np.abs(table).max() / (63 if model.bits == 4 else 127)
    codes = entries["code"]
    if model.bits == 4:
        codes = np.stack([codes % 16, codes // 16], axis=2).reshape(len(codes), -1)[:, : model.subspaces]
    sums = np.rint(table / step)[np.arange(model.subspaces), codes].sum(axis=1) * step
    gains = from_bfloat16(entries["gain"])
    scores = entries["offset"] - 2 * model.centroids[entries["cell"]] @ rotated + gains * sums
    return (scores + point @ point) / model.scale**2, step * np.abs(gains) / model.scale**2


@pytest.fixture
def one_code_a_row(monkeypatch):
    """Trainings give a model like that of the form "codes", whose queries are rotated without rounding."""
    fit = design.fit

    def faithful(*arguments):
        model, figures = fit(*arguments)
        return dataclasses.replace(model, faithful=True, spills=False, misfit_error=1e30), figures

    monkeypatch.setattr(design, "fit", faithful)


@pytest.mark.parametrize(
    ("dim", "subspaces", "bits"),
    [(32, 16, 4), (32, 16, 8), (21, 7, 4), (21, 5, 8), (1, 1, 4), (1200, 1200, 4), (600, 600, 8)],
)
def test_scanned_estimates_equal_a_plain_product_quantizer(db, one_code_a_row, dim, subspaces, bits):
    """The last two have sums that overflow 16 bits."""
    rows = np.random.default_rng(0).normal(size=(305, dim)).astype(np.float32)
    collection = db.create_collection("c", dim, metric="l2", subspaces=subspaces, bits=bits, nlist=2)
    collection.insert(range(300), rows[:300])
    collection.train()
    model, entries = on_index(
        collection, lambda txn, index: (index.model(txn), index.entries_of(txn, np.arange(300)))
    )
    effort = Plan(300, estimates=True, cells=2, pool_size=616)
    found = on_index(collection, lambda txn, index: engine.search(txn, index, rows[300:], effort))
    for query, hits in zip(rows[300:], found, strict=True):
        slots, squares = packed.slots(hits), packed.distances(hits) ** 2
        expected, step = (each[slots] for each in plain_estimates(model, entries, query))
        assert sorted(slots) == list(range(300))
        assert (np.abs(squares - np.maximum(expected, 0)) <= 1.01 * step + 1e-5 * dim).all()


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize(("keep", "dim"), [("float32", 37), ("float16", 37), ("float16", 64)])
def test_reranked_distances_equal_float64(db, metric, keep, dim):
    rows = oracle.clustered(700, dim)
    rows[:, 3] *= 1e-6  # subnormal in float16
    collection = db.create_collection("c", dim, metric=metric, keep=keep)
    collection.insert(range(690), rows[:690])
    collection.train()
    kept = rows[:690].astype(keep)
    assert np.array_equal([record.vector for record in collection.get(range(690))], kept)
    for query in rows[690:]:
        exact = oracle.distances(metric, kept, query)
        for hits in collection.search(query, exact=True), collection.search(query, nprobe=99, candidates=300):
            assert hits.ids == exact.argsort()[:10].tolist()
            np.testing.assert_allclose(hits.distances, np.sort(exact)[:10], rtol=1e-10)


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_cells_are_ranked_and_the_pool_keeps_the_best(db, metric):
    rows = oracle.clustered(6100, 48)
    collection = db.create_collection("c", 48, metric=metric, nlist=100)
    collection.insert(range(6000), rows[:6000])
    collection.train()
    found = collection.search_many(rows[6000:], nprobe=8, candidates=60).ids
    assert oracle.recall(metric, rows[:6000], rows[6000:], found, 10) > 0.93


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize(("spread", "has_nibbles"), [(3.0, True), (0.01, False)])
def test_cells_are_taken_in_the_order_of_their_centroids_scores(db, monkeypatch, metric, spread, has_nibbles):
    monkeypatch.setattr(layout, "_FEWEST_FOR_NIBBLES", 0)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(8, 44))[rng.integers(8, size=8005)] + spread * rng.normal(size=(8005, 44))
    collection = db.create_collection("c", 44, metric=metric, nlist=333, subspaces=22)
    collection.insert(range(8000), rows[:8000])
    collection.train()

    def compare(txn, index):
        effort = Plan(1, cells=300, candidates=1, most_candidates=9)  # more than one listing reaches
        centroids, tables = index.model(txn).centroids, engine.structs_for(txn, index, effort)[1]
        assert tables.ranking_centroids.has_nibbles == has_nibbles
        for query in rows[8000:].astype(np.float32):
            engine.search(txn, index, query[None], effort)
            job = engine.idle_workers(index, effort)[-1].job
            point, scores, order = job.query.point[:44], job.cells.scores[:333], job.cells.order[:300]
            expected = tables.fine_centroids.biases[:333] - 2 * centroids @ point
            assert np.std(scores - expected) < (0.15 if has_nibbles else 0.02) * np.std(expected)
            assert len(set(order)) == 300 and np.array_equal(scores[order], np.sort(scores)[:300])

    on_index(collection, compare)


@pytest.mark.parametrize(("spread", "is_rounded"), [(1.0, True), (0.01, False)])
def test_a_query_is_rotated_as_bytes_only_where_cells_are_wide(db, spread, is_rounded):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(8, 40))[rng.integers(8, size=2005)] + spread * rng.normal(size=(2005, 40))
    rows = (latent @ rng.normal(size=(40, 203))).astype(np.float32)
    collection = db.create_collection("c", 203, metric="l2", nlist=32, subspaces=20)
    collection.insert(range(2000), rows[:2000])
    collection.train()

    def compare(txn, index):
        model, effort = index.model(txn), Plan(1, cells=1, candidates=1, most_candidates=9)
        for query in rows[2000:]:
            engine.search(txn, index, query[None], effort)
            expected = model.rotate(model.place(query[None]))[0]
            found = engine.idle_workers(index, effort)[-1].job.query.point[: len(expected)]
            error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
            assert 1e-4 < error < 0.02 if is_rounded and cpu.simd().startswith("avx") else error < 1e-5

    on_index(collection, compare)


@pytest.mark.parametrize(("subspaces", "bits"), [(1, 4), (21, 4), (32, 4), (11, 8), (17, 8), (32, 8)])
def test_listed_rows_are_ranked_as_by_a_plain_product_quantizer(db, one_code_a_row, subspaces, bits):
    rows = np.random.default_rng(0).normal(size=(910, 32)).astype(np.float32)
    collection = db.create_collection("c", 32, metric="l2", subspaces=subspaces, bits=bits, nlist=3)
    collection.insert(range(900), rows[:900])
    collection.train()
    slots = np.arange(1, 900, 3)
    effort = Plan(20, estimates=True, by_slot=True, pool_size=20)

    def compare(txn, index):
        entries, allowed = index.entries_of(txn, slots), Selection(index.view, slots=slots)
        for query, hits in zip(
            rows[900:], engine.search(txn, index, rows[900:], effort, allowed), strict=True
        ):
            expected, found = (
                plain_estimates(index.model(txn), entries, query)[0],
                packed.distances(hits) ** 2,
            )
            np.testing.assert_allclose(found, expected[packed.slots(hits) // 3], atol=0.4)
            np.testing.assert_allclose(found, np.sort(expected)[:20], atol=0.4)

    on_index(collection, compare)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_counting_and_listing_a_mask(share):
    mask = (np.random.default_rng(0).random(6400) < share).view(np.uint8)
    assert loader.kernel("kernels.masks.count_marked")(mask, 6400) == mask.sum()
    slots = np.empty(mask.sum() + 1, np.int32)
    assert loader.kernel("kernels.masks.list_marked")(mask, 6400, slots) == mask.sum()
    assert np.array_equal(slots[:-1], np.flatnonzero(mask))


@pytest.mark.parametrize(("count", "dim", "size"), [(1, 17, 70), (203, 50, 129), (97, 5, 3)])
def test_matrix_kernels(count, dim, size):
    rng = np.random.default_rng(0)
    rows, columns = (rng.normal(size=(n, dim)).astype(np.float32) for n in (count, size))
    products = rows.astype(np.float64) @ columns.T
    np.testing.assert_allclose(linear.multiply(rows, linear.tiled(columns), size), products, atol=1e-4)
    squares = np.square(rows[:, None] - columns).sum(axis=2)
    assert np.array_equal(linear.Nearest(columns)(rows), squares.argmin(axis=1))
    padded = np.pad(squares, [(0, 0), (0, -size % 64)], constant_values=np.inf)
    winners = np.sort(padded.reshape(count, -1, 64).min(axis=1))[:, :3]  # of each class of columns
    for rough, tolerance in ((False, 0), (True, 0.05)):
        found = np.take_along_axis(squares, linear.Nearest(columns, rough).several(rows, 3), axis=1)
        np.testing.assert_allclose(found, winners, rtol=tolerance)
    offsets, bounds = rng.normal(size=count).astype(np.float32), rng.normal(size=size)
    for rough, tolerance in ((False, 1e-4), (True, 0.5)):
        found, which, scores = linear.pairs_under(rows, offsets, linear.tiled(columns, rough), bounds)
        listed, margins = np.zeros((count, size), bool), bounds - products - offsets[:, None]
        listed[found, which] = True
        assert listed.sum() == len(found)
        assert listed[margins > tolerance].all() and not listed[margins < -tolerance].any()
        np.testing.assert_allclose(scores, products[found, which] + offsets[found], atol=tolerance)
