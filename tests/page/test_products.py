"""Boosts that multiply, and boosts alone, through a trained index against NumPy over all rows."""

import numpy as np
import pytest

import pqdb

ROWS, DIM = 20_000, 16
_rng = np.random.default_rng(0)
_CENTRES = _rng.normal(size=(60, DIM))
VECTORS, QUERIES = (
    _CENTRES[_rng.integers(60, size=n)] + 0.6 * _rng.normal(size=(n, DIM)) for n in (ROWS, 30)
)
SOLD, AGE = np.floor(_rng.lognormal(2, 1.5, ROWS)), _rng.random(ROWS)
TERMS = {
    "sold": ({"field": "sold", "log": True}, np.log1p(SOLD)),
    "all": ({"where": {}}, np.ones(ROWS)),
    "age": ({"field": "age"}, AGE),
    "new": ({"field": "age", "near": 0, "half": 0.1}, 0.5 ** (AGE / 0.1)),
    "old": ({"where": {"age": {"$gt": 0.5}}}, AGE > 0.5),
}
BOOSTS = [
    [("sold", 0.1, True)],
    [("sold", 3, True)],
    [("age", -0.6, True)],
    [("old", -1, True)],
    [("age", -3, True)],
    [("all", -2, False), ("age", -0.6, True)],
    [("all", -2, False), ("sold", 0.1, True)],
    [("new", 0.1, False), ("sold", 0.2, True), ("old", -0.3, True)],
    [("new", 1, True), ("sold", 0.05, False), ("age", -0.2, False)],
    [("new", 4, False), ("sold", 0.2, True), ("age", 1, False), ("old", 0.5, True)],
]


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with pqdb.open(tmp_path_factory.mktemp("products"), sync=False) as db:
        for metric in ("cosine", "dot", "l2"):
            rows = db.create_collection(metric, DIM, metric=metric)
            rows.insert(range(ROWS), VECTORS, [{"sold": s, "age": a} for s, a in zip(SOLD, AGE, strict=True)])
            assert rows.info().trained
        yield db


def boosted(scores, terms, divides=False):
    for name, weight, times in terms:
        share = weight * TERMS[name][1]
        if not times:
            scores = scores + share
        elif divides:
            factor = np.maximum(1 + share, 1e-9)
            scores = np.where(scores < 0, scores / factor, scores * factor)
        else:
            scores = scores * (1 + share)
    return scores


def boost_of(terms):
    return [TERMS[name][0] | {"weight": weight, "times": times} for name, weight, times in terms]


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("terms", BOOSTS)
def test_a_product_meets_the_recall_target(database, metric, terms):
    right = 0
    for query, hits in zip(
        QUERIES, database[metric].search_many(QUERIES, boost=boost_of(terms)), strict=True
    ):
        if metric == "dot":
            scores = boosted(VECTORS @ query, terms)
        elif metric == "l2":
            scores = boosted(-np.linalg.norm(VECTORS - query, axis=1), terms, divides=True)
        else:
            scores = boosted(VECTORS @ query / np.linalg.norm(VECTORS, axis=1) / np.linalg.norm(query), terms)
        np.testing.assert_allclose(hits.scores, scores[hits.ids], 1e-4, 1e-4)
        np.testing.assert_allclose([sum(hit.parts.values()) for hit in hits], hits.scores, 1e-9, 1e-9)
        right += np.count_nonzero(scores[hits.ids] >= np.sort(scores)[-10])
    assert right >= 0.94 * 10 * len(QUERIES)


@pytest.mark.parametrize("terms", [*BOOSTS, [("sold", 1, False)], [("old", 1, False), ("age", -1, False)]])
def test_boosts_alone_are_exact(database, terms):
    scores = boosted(np.full(ROWS, float(terms[0][2])), terms)
    hits = database["dot"].search(boost=boost_of(terms), k=20)
    assert hits.ids == np.argsort(-scores, kind="stable")[:20].tolist()
    np.testing.assert_allclose(-hits.distances, scores[hits.ids])


def test_under_l2_a_factor_divides_the_distance(db):
    rows = db.create_collection("rows", 2, metric="l2", text="title")
    metadata = [{"title": "boot", "age": age} for age in (0, 3, -1)]
    rows.insert([1, 2, 3], [[1, 0], [1, 3], [1, 1.5]], metadata)
    boost = boost_of([("age", 1, True)])
    hits = rows.search([1, 1], boost=boost)
    assert hits.ids == [2, 1, 3] and hits.distances.tolist() == [2, 1, 0.5]
    assert hits.scores[:2].tolist() == [-0.5, -1]
    assert rows.search([1, 1], boost=boost, min_score=-0.6).ids == [2]
    with_text = rows.search([1, 1], text="boot", boost=boost, among=[1, 3])
    assert with_text.scores[1] == 0
