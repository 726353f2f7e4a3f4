"""A float32 array without options takes a shortcut from its second search on. A list never does."""

import math
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import pqdb
from pqdb.indexes.ivfpq.search import worker
from pqdb.indexes.ivfpq.search.audit import Audit
from pqdb.kernels import loader
from pqdb.query.plan import Plan
from pqdb.store import prefetch

ROWS = np.random.default_rng(0).normal(size=(3000, 16)).astype(np.float32)


@pytest.fixture(params=["exact", "indexed"])
def rows(db, request, monkeypatch):
    # A search goes the usual way if it is audited or watched for disk reads, and the clock picks those.
    monkeypatch.setattr(prefetch, "_LOOK_EVERY", math.inf)
    monkeypatch.setattr(Audit, "settle", lambda audit, *_, **__: setattr(audit, "next_at", math.inf))
    loader.kernel(worker.KERNEL)  # or NumPy would serve the exact collection
    rows = db.create_collection("rows", 16, recall=0.8)
    rows.insert(range(len(ROWS)), ROWS, [{"stock": 1}] * len(ROWS))
    if request.param == "indexed":
        rows.train()
    rows.search_many(ROWS[:300])  # which reads every block
    for _ in range(2):
        rows.search(ROWS[0])
    return rows


def test_it_skips_the_plan_and_gives_the_same_hits(rows, monkeypatch):
    usual = [rows.search(query.tolist()) for query in ROWS[:20]]
    with monkeypatch.context() as patched:
        patched.delattr(Plan, "rank_one")
        quick = [rows.search(query) for query in ROWS[:20]]
    for one, other in zip(usual, quick, strict=True):
        assert (one.to_dicts(), one.cursor, one.explain()) == (
            other.to_dicts(),
            other.cursor,
            other.explain(),
        )


def test_it_follows_writes(rows):
    for stock in 2, 3:
        rows.update_metadata(stock, {"stock": stock})
        assert [rows.search(ROWS[id])[0].metadata["stock"] for id in (7, 7, stock)] == [1, 1, stock]
    rows.delete(7)
    assert all(7 not in rows.search(ROWS[7]).ids for _ in range(3))


@pytest.mark.parametrize(("value", "problem"), [(np.nan, "(?i)nan"), (0, "zero")])
def test_a_bad_query_gets_the_usual_error(rows, value, problem):
    with pytest.raises(pqdb.InvalidInput, match=problem) as quick:
        rows.search(np.full(16, value, np.float32))
    with pytest.raises(pqdb.InvalidInput) as usual:
        rows.search([value] * 16)
    assert str(quick.value) == str(usual.value)
    assert rows.search(ROWS[3], 1).ids == [3]


def test_threads_that_take_turns_get_the_same_hits_as_one(rows):
    def found(queries):
        return [rows.search(query).ids for query in queries]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(found, np.split(ROWS[:400], 4)))
    assert together == [found(queries) for queries in np.split(ROWS[:400], 4)]


def test_a_search_ends_though_another_thread_never_gives_up_its_turn(rows):
    with ThreadPoolExecutor(1) as pool:
        batch = pool.submit(rows.search_many, ROWS, 1, exact=True, threads=1)
        while not wait([batch], timeout=0.001).done:
            worker._TURN[0] = 1  # as a thread leaves it that searched once, and went on to other work
    assert [ids[0] for ids in batch.result().ids] == list(range(len(ROWS)))
