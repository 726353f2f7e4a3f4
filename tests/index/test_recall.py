"""The recall that is asked for, on queries that calibration never saw."""

import numpy as np
import pytest

import pqdb
from pqdb.indexes.ivfpq.search import plan
from tests import oracle
from tests.index.support import on_index

ROWS, DIM = 30_000, 64


def embeddings(count, metric="l2", seed=0):
    """Hard enough that the index beats exact search only by leaving something out."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(200, DIM))
    points = (centres[rng.integers(200, size=count)] + 1.3 * rng.normal(size=(count, DIM))) / np.arange(
        2, DIM + 2
    )
    points = points @ np.linalg.qr(rng.normal(size=(DIM, DIM)))[0]
    return (points * (rng.lognormal(0, 0.6, (count, 1)) if metric == "dot" else 1)).astype(np.float32)


def true_recall(metric, rows, queries, found, k, allowed=None):
    rows, queries = rows.astype(np.float64), queries.astype(np.float64)
    lengths = np.linalg.norm(rows, axis=1)
    scores = queries @ rows.T
    scores = {
        "l2": lambda: lengths**2 / 2 - scores,
        "cosine": lambda: -scores / lengths,
        "dot": lambda: -scores,
    }[metric]()
    if allowed is not None:
        scores[~allowed] = np.inf
    kth = np.partition(scores, k - 1, axis=1)[:, k - 1 : k]
    return float((np.take_along_axis(scores, np.array(found), axis=1) <= kth).mean())


def uses_the_index(collection, k, recall=None):
    return not on_index(collection, lambda txn, index: plan.plan(txn, index, plan.Need(k, recall))).exact


@pytest.fixture(scope="module", params=["l2", "cosine", "dot"])
def trained(request, tmp_path_factory):
    points = embeddings(ROWS + 600, request.param)
    with pqdb.open(tmp_path_factory.mktemp("recall"), sync=False) as db:
        collection = db.create_collection("c", DIM, metric=request.param)
        side = points[:ROWS, 0].argsort().argsort()
        collection.insert(
            range(ROWS), points[:ROWS], [{"row": i, "side": int(s)} for i, s in enumerate(side)]
        )
        yield collection, request.param, points[:ROWS], points[ROWS:]


@pytest.mark.parametrize("k", [1, 10, 50, 1000])
@pytest.mark.parametrize("target", [0.8, 0.95, 0.99])
def test_targets_are_met(trained, target, k):
    collection, metric, rows, queries = trained
    found = collection.search_many(queries, k, recall=target).ids
    assert true_recall(metric, rows, queries, found, k) >= target - (0.02 if k == 1 else 0.005)
    assert uses_the_index(collection, k, target) or k > 50


def test_a_low_target_is_not_overshot_and_recall_one_is_exact(trained):
    collection, metric, rows, queries = trained
    most = 0.99 if metric == "dot" else 0.92  # under dot, the least possible search finds more than asked
    assert true_recall(metric, rows, queries, collection.search_many(queries, recall=0.8).ids, 10) < most
    assert true_recall(metric, rows, queries, collection.search_many(queries, recall=1.0).ids, 10) == 1


def test_evaluate_and_info_agree_with_an_independent_count(trained):
    collection, metric, rows, queries = trained
    measured = true_recall(metric, rows, queries, collection.search_many(queries).ids, 10)
    assert collection.evaluate(queries).recall == pytest.approx(measured, abs=1e-3)
    assert 0.95 <= collection.info().recall <= measured + 0.01  # it is of the hardest kind of query


@pytest.mark.parametrize("field", ["row", "side"])
@pytest.mark.parametrize("share", [0.002, 0.03, 0.2, 0.6])
def test_filters_keep_the_target_also_where_they_follow_the_vectors(trained, field, share):
    collection, metric, rows, queries = trained
    values = np.arange(ROWS) if field == "row" else rows[:, 0].argsort().argsort()
    where, queries = {field: {"$lt": share * ROWS}}, queries[:300]
    allowed = np.broadcast_to(values < share * ROWS, (300, ROWS))
    one_by_one = [collection.search(query, where=where).ids for query in queries]
    for found in one_by_one, collection.search_many(queries, where=where).ids:
        assert true_recall(metric, rows, queries, found, 10, allowed) >= 0.94


@pytest.mark.parametrize("nearest", [8, 100, 2000])
def test_excluding_the_nearest_rows_keeps_the_target(trained, nearest):
    collection, metric, rows, queries = trained
    seen, allowed = collection.search_many(queries[:150], nearest, exact=True).ids, np.ones((150, ROWS), bool)
    np.put_along_axis(allowed, np.array(seen), False, axis=1)
    found = collection.search_many(queries[:150], exclude_each=seen).ids
    assert true_recall(metric, rows, queries[:150], found, 10, allowed) >= 0.94


def strangers(rows, count, seed):
    return (rows.mean(axis=0) + rows.std() * np.random.default_rng(seed).normal(size=(count, DIM))).astype(
        np.float32
    )


def test_queries_unlike_the_rows_meet_the_target(trained):
    collection, metric, rows, _ = trained
    for queries in strangers(rows, 300, 1), rows[:6000].reshape(300, 20, DIM).mean(axis=1):
        assert true_recall(metric, rows, queries, collection.search_many(queries).ids, 10) >= 0.94


def test_tuning_meets_the_target_and_outlives_training(db):
    rows = embeddings(15_000)
    collection = db.create_collection("c", DIM, metric="l2")
    collection.insert(range(len(rows)), rows)
    collection.tune(strangers(rows, 800, 1), recall=0.85)
    queries = strangers(rows, 500, 2)
    for _ in range(2):
        assert true_recall("l2", rows, queries, collection.search_many(queries).ids, 10) == pytest.approx(
            0.86, abs=0.025
        )
        collection.train()


def test_random_parts_meet_the_target_together_with_less_work(db):
    points = embeddings(40_600)
    rows, queries, parts = points[:40_000], points[40_000:], []
    for number in range(3):
        parts.append(db.create_collection(str(number), DIM, metric="l2"))
        parts[-1].insert(range(number, len(rows), 3), rows[number::3])
    for k in 10, 100:
        shared, alone = (
            true_recall("l2", rows, queries, pqdb.BatchHits.merge(found, k).ids, k)
            for found in ([part.search_many(queries, k, parts=n) for part in parts] for n in (3, 1))
        )
        assert 0.94 <= shared < alone


def test_groups_of_near_copies_do_not_flatter_calibration(db):
    points = embeddings(4400)
    rows = np.repeat(points[:4000], 8, axis=0)
    rows += 0.02 * rows.std() * np.random.default_rng(1).normal(size=rows.shape).astype(np.float32)
    collection = db.create_collection("c", DIM, metric="l2")
    collection.insert(range(len(rows)), rows)
    assert true_recall("l2", rows, points[4000:], collection.search_many(points[4000:]).ids, 10) >= 0.94


def test_a_rotation_is_kept_only_where_it_codes_better(db):
    even = np.random.default_rng(0).choice([-1.0, 1.0], (4000, 32))  # made for the data's own axes
    for name, rows, is_rotated in (("mixed", embeddings(4000)[:, :32], True), ("even", even, False)):
        collection = db.create_collection(name, 32, metric="l2", subspaces=16, nlist=1)
        collection.insert(range(4000), rows)
        collection.train()
        assert bool(collection.health().trainings[-1]["rotated_dim"]) == is_rotated


def test_codes_for_dot_weigh_errors_along_the_row(trained):
    collection, metric, _, _ = trained
    assert (on_index(collection, lambda txn, index: index.model(txn)).along_weight > 1) == (metric == "dot")


def test_many_queries_at_once_are_exact_too(trained):
    collection, metric, rows, queries = trained
    found = collection.search_many(queries[:60], 20, exact=True, exclude=range(0, 400, 7))
    for query, hits in zip(queries, found, strict=False):
        exact = oracle.distances(metric, rows, query)
        exact[0:400:7] = np.inf
        assert hits.ids == exact.argsort()[:20].tolist()
