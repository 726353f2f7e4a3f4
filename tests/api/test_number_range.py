"""Answers must not depend on the data's size, offset, outliers or width."""

import numpy as np
import pytest

from tests import oracle
from tests.api.support import METRICS, assert_exact, filled, routes

NARROW = {"nprobe": 10**6, "candidates": 100}  # right only if the codes rank well


def with_outliers(rows, size):
    rows[[5, 500]] *= size
    return rows


def with_repeats(rows):
    rows[100:900] = rows[100]
    return rows


SHAPES = {
    "huge": lambda rows: rows * (3e38 / np.abs(rows).max()),
    "tiny": lambda rows: rows * 1e-30,
    "subnormal": lambda rows: rows * 1e-42,
    "offset": lambda rows: rows + 1e5,
    "outliers": lambda rows: with_outliers(rows, 1e6),
    "huge outliers": lambda rows: with_outliers(rows, 1e35),
    "every size": lambda rows: (
        rows * np.random.default_rng(0).permutation(np.geomspace(1e-30, 1e30, 1050))[:, None]
    ),
    "one large column": lambda rows: rows * np.append(1e4, np.ones(15)),
    "mostly identical": with_repeats,
    "all identical": lambda rows: np.tile(rows[0], (len(rows), 1)),
}
RANKABLE = {"huge", "tiny", "subnormal", "offset", "outliers", "huge outliers"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", SHAPES)
def test_extreme_data_before_and_after_training(db, shape, metric):
    rows, queries = np.split(
        SHAPES[shape](oracle.clustered(1050, 16).astype(np.float64)).astype("f4"), [1000]
    )
    queries[:2] = rows[[5, 100]]
    collection = filled(db, rows[:900], metric=metric)
    for count in (900, 1000):
        for route in routes(collection):
            together = collection.search_many(queries, **route)
            for query, hits in zip(queries[:8], together, strict=False):
                assert_exact(hits, metric, rows[:count], query, 10)
                assert_exact(collection.search(query, **route), metric, rows[:count], query, 10)
        if count == 900:
            collection.train()
            collection.insert(range(900, 1000), rows[900:])
    np.testing.assert_array_equal([record.vector for record in collection.get(range(1000))], rows)
    for route in [{}, NARROW] if shape in RANKABLE else [{}]:
        assert oracle.recall(metric, rows, queries, collection.search_many(queries, **route).ids, 10) >= 0.93


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", SHAPES)
def test_ranges_on_extreme_data(db, shape, metric):
    rows = SHAPES[shape](oracle.clustered(1050, 16).astype(np.float64)).astype(np.float32)[:150]
    collection = filled(db, rows, metric=metric)
    table = np.array([oracle.distances(metric, rows, r) for r in rows])
    limit = np.sort(table[np.triu_indices(150, 1)])[1500]
    margin = 1e-13 if metric == "cosine" else 1e-12 * abs(limit)
    surely, perhaps = (
        {(a, b) for a, b in np.argwhere(table <= bound).tolist() if a < b}
        for bound in (limit - margin, limit + margin)
    )
    assert (
        surely <= {tuple(sorted(pair)) for *pair, _ in collection.duplicates(max_distance=limit)} <= perhaps
    )
    found = {i for i in collection.within(rows[0], max_distance=limit).ids if i}
    assert {b for a, b in surely if a == 0} <= found <= {b for a, b in perhaps if a == 0}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", METRICS)
def test_rows_and_queries_far_from_the_training_sample(db, metric):
    rows = oracle.clustered(1400, 16)
    collection = filled(db, rows[:1000], stage="trained", metric=metric, auto_train=False)
    rows[1000:1200] *= 1e30
    rows[1200:] *= 1e-30
    collection.insert(range(1000, 1400), rows[1000:])
    for query in rows[[0, 1000, 1200]]:
        for route in routes(collection):
            assert_exact(collection.search(query, **route), metric, rows, query, 10)


@pytest.mark.parametrize(
    ("dim", "options"),
    [
        *((dim, {}) for dim in (1, 2, 3, 15, 17, 63, 65, 130)),
        (600, {"subspaces": 600, "bits": 4}),  # 600 table entries of up to 255 overflow 16 bits
        (300, {"subspaces": 300, "bits": 8}),
        (33, {"subspaces": 1, "bits": 8}),
        (4096, {"subspaces": 128}),
    ],
)
def test_every_width(db, dim, options):
    rows, queries = np.split(oracle.clustered(320, dim), [300])
    collection = filled(db, rows, **options)
    assert_exact(collection.search(queries[0]), "l2", rows, queries[0], 10)
    collection.train()
    for route in routes(collection):
        assert_exact(collection.search(queries[0], **route), "l2", rows, queries[0], 10)
    found = collection.search_many(queries, nprobe=300, candidates=60).ids
    assert oracle.recall("l2", rows, queries, found, 10) >= 0.95
