"""Filters with few matches, whose rows are listed and estimated one by one."""

import numpy as np
import pytest

from pqdb.indexes.ivfpq.search import plan
from pqdb.rows import selection
from tests import oracle
from tests.index.support import on_index

ROWS, DIM, GROUPS = 16_000, 96, 60


@pytest.fixture(autouse=True)
def as_in_a_large_collection(monkeypatch):
    monkeypatch.setattr(selection, "_FEWEST_FOR_KERNEL", 0)
    monkeypatch.setattr(plan, "_PREPARING", -20_000.0)


def check(collection, metric, rows, groups, queries):
    """`groups` has -1 for an id that is not stored."""
    right = 0
    for number, query in enumerate(queries):
        group = number % 4
        ids = np.flatnonzero(groups == group)
        need = plan.Need(10, matches=plan.roughly(len(ids)))
        assert on_index(collection, lambda txn, index, need=need: plan.plan(txn, index, need)).by_slot
        ranked = ids[oracle.distances(metric, rows[ids], query).argsort()].tolist()
        gone = ranked[: number % 3]
        for where in {"group": group}, {"$or": [{"group": group}, {"group": -5}]}:  # a list, and a mask
            assert collection.count(where) == len(ids)
            assert (
                collection.search(query, where=where, exclude=gone, exact=True).ids
                == ranked[len(gone) :][:10]
            )
            found = collection.search(query, where=where, exclude=gone).ids
            assert len(set(found)) == 10 and set(found) <= set(ranked[len(gone) :])
            right += len(set(found) & set(ranked[len(gone) :][:10]))
    assert right >= 0.97 * 20 * len(queries)


@pytest.mark.parametrize(("metric", "bits"), [("l2", 4), ("cosine", 8), ("dot", 4)])
def test_rows_are_found_wherever_they_are_stored(db, metric, bits):
    rng, points = np.random.default_rng(0), oracle.clustered(ROWS + 4040, DIM)
    rows, spare, queries = points[: ROWS + 2000].copy(), points[ROWS + 2000 : -40], points[-40:]
    groups = np.full(len(rows), -1)
    collection = db.create_collection("c", DIM, metric=metric, bits=bits)

    def put(ids, vectors, most=GROUPS):
        rows[ids], groups[ids] = vectors, rng.integers(most, size=len(ids))
        collection.upsert(ids, vectors, [{"group": group} for group in groups[ids].tolist()])

    def delete(ids):
        groups[ids] = -1
        collection.delete(ids)

    def regroup(ids):
        groups[ids] = rng.integers(8, size=len(ids))
        collection.update_metadata(ids, [{"group": group} for group in groups[ids].tolist()])

    strays = 3 * queries[:8] * (1 + rng.normal(size=(8, DIM)))  # which get no code
    steps = [
        lambda: put(np.arange(ROWS), rows[:ROWS]),
        lambda: put(np.arange(ROWS, ROWS + 8), queries[:8], 4),  # in the tail, past the stored slots
        lambda: delete(np.arange(0, 3000, 2)),
        collection.train,
        lambda: put(np.arange(0, 16, 2), queries[8:16], 4),  # in the tail, in slots that have no code
        lambda: put(np.arange(4000, 4600), np.concatenate([strays, queries[16:24], spare[:584]]), 30),
        lambda: regroup(np.arange(5000, 9000, 10)),
        lambda: put(np.flatnonzero(groups == 1)[:20], spare[-20:]),
        lambda: delete(np.flatnonzero(groups == 2)[::9]),
    ]
    for step in steps:
        step()
        check(collection, metric, rows, groups, queries)
