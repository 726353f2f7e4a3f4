"""A float32 array without options takes a shortcut from its second search on. A list never does."""

import numpy as np
import pytest

import pqdb
from pqdb.query.plan import Plan

ROWS = np.random.default_rng(0).normal(size=(3000, 16)).astype(np.float32)


@pytest.fixture(params=["exact", "indexed"])
def rows(db, request):
    rows = db.create_collection("rows", 16, recall=0.8)
    rows.insert(range(len(ROWS)), ROWS, [{"stock": 1}] * len(ROWS))
    if request.param == "indexed":
        rows.train()
    rows.search_many(ROWS[:300])  # by when NumPy has given way to the kernel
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
