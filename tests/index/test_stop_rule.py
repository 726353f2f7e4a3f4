"""The stop rule, where its estimates tell rows apart badly or not at all."""

import numpy as np
import pytest

import pqdb
from bench.workloads import Workload, other_categories, recalls
from pqdb.indexes.ivfpq.search import engine, plan
from tests import oracle
from tests.api.support import METRICS, filled
from tests.index.support import on_index
from tests.index.test_recall import embeddings


def test_hits_depend_on_nothing_but_the_store_and_the_query(tmp_path):
    points = embeddings(15_200)
    with pqdb.open(tmp_path) as db:
        collection = filled(db, points[200:], stage="trained")
        found = [collection.search(query).ids for query in points[:200]]
    with pqdb.open(tmp_path, readonly=True) as db:
        db["rows"].search(points[0], 500, recall=0.99)
        assert db["rows"].search_many(points[199::-1], threads=2).ids == found[::-1]


def test_each_query_gets_the_work_that_it_needs():
    work = other_categories(np.random.default_rng(0), 30_000)

    def scanned(txn, index, queries):
        chosen, done = plan.plan(txn, index, plan.Need(10)), engine.Work()
        engine.search(txn, index, queries, chosen, work=done)
        return done.scanned / len(queries)

    with work.loaded() as collection:
        between = work.queries.reshape(-1, 8, 96).mean(axis=1)
        easy, hard = (on_index(collection, lambda *at, q=q: scanned(*at, q)) for q in (work.queries, between))
    assert easy < 600 and 3 * easy < hard < 15_000


@pytest.mark.parametrize("metric", METRICS)
def test_an_index_without_a_calibration_meets_the_target(monkeypatch, metric):
    """As one that was stored by 0.1."""
    points = embeddings(20_400, metric)
    work = Workload(points[400:], (points[:400] + points[400:0:-1]) / 2, metric)
    with work.loaded() as collection:
        monkeypatch.setattr(plan, "calibrations", lambda *_: {})
        assert recalls(work.search(collection), work.truth()).mean() >= 0.95
        assert 0.94 < collection.info().recall < 1


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("size", [1e-30, 1e-6])
def test_tiny_rows_added_after_training_rank_as_they_would_scaled_up(db, metric, size):
    points = embeddings(15_640, metric)
    small, queries = points[15_000:15_600], points[15_600:]
    collection = filled(db, points[:15_000], stage="trained", metric=metric, auto_train=False)
    collection.insert(range(15_000, 15_600), small * np.float32(size), [{"new": True}] * 600)
    truth = [
        set((15_000 + oracle.distances(metric, small, query).argsort()[:10]).tolist()) for query in queries
    ]
    queries = queries * np.float32(size)
    ways = [{"where": {"new": True}}, {"where": {"new": True}, "exact": True}] + [{}] * (metric == "l2")
    for options in ways:
        assert recalls([collection.search(query, **options).ids for query in queries], truth).mean() >= 0.95
        assert recalls(collection.search_many(queries, **options).ids, truth).mean() >= 0.95


def test_equal_rows_at_the_edge_of_the_pool_go_by_id(db):
    rows = embeddings(15_000)
    copies = np.random.default_rng(0).permutation(15_000)[:400]
    rows[copies] = rows[0]
    collection = db.create_collection("c", rows.shape[1], metric="l2")
    collection.insert(range(15_000, 0, -1), rows)
    collection.train()
    for k in 1, 10, 50:
        assert collection.search(rows[0], k).ids == collection.search(rows[0], k, exact=True).ids


@pytest.mark.parametrize("count", [200, 500, 2000])
def test_a_filter_that_refuses_the_nearest_rows_meets_the_target(db, count):
    rows, queries = np.split(oracle.clustered(3100, 16), [3000])
    collection = db.create_collection("c", 16)
    collection.insert(range(3000), rows, [{"number": number} for number in range(3000)])
    collection.train()
    ranked = collection.search_many(queries, count + 10, exact=True).ids
    filters = [{"number": {"$nin": ids[:count]}} for ids in ranked]
    found = [collection.search(query, where=where).ids for query, where in zip(queries, filters, strict=True)]
    assert recalls(found, [set(ids[count:]) for ids in ranked]).mean() >= 0.94
