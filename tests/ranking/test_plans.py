"""Plans are kept, and run without a transaction where they can. Neither may ever show in the hits."""

import math

import numpy as np
import pytest

import pqdb
from pqdb.indexes.ivfpq.search import nearest
from pqdb.indexes.ivfpq.search.audit import audit_of
from pqdb.query import plan
from pqdb.query.hybrid import fusion
from pqdb.query.score import engine
from pqdb.store.environment import Environment
from tests import oracle
from tests.index.support import on_index

ROWS, QUERIES = np.split(oracle.clustered(3020, 16), [3000])
OPTIONS = [
    {},
    {"k": np.int64(7)},
    {"exclude": [5]},
    {"exclude": np.arange(0, 3000, 50)},
    {"min_score": 0.2},
    {"where": {"shelf": 3}},
    {"text": "w3 w11"},
    {"boost": {"field": "shelf", "weight": 0.01}},
]


@pytest.fixture
def rows(db, monkeypatch):
    monkeypatch.setattr(engine, "stays_plain", lambda *_: False)
    rows = db.create_collection("rows", 16, text="body")
    rows.insert(range(3000), ROWS, [{"shelf": n % 10, "body": f"w{n % 17} w{n % 41}"} for n in range(3000)])
    rows.train()
    return rows


def test_any_repeated_search_needs_no_transaction(rows, monkeypatch):
    expected = [rows.search(QUERIES[0], **options) for options in OPTIONS]
    on_index(rows, lambda _, index: audit_of(index)).next_at = math.inf
    rows._connection.environment.prefetch.next_look = math.inf
    with monkeypatch.context() as patched:
        patched.setattr(Environment, "read", None)
        patched.setattr(plan, "Plan", None)
        assert [rows.search(QUERIES[0], **options) for options in OPTIONS] == expected


def test_a_write_that_changes_no_vector_keeps_the_prepared_search(db, rows, monkeypatch):
    before, other = rows.search(QUERIES[0]), db.create_collection("other", 1)
    with monkeypatch.context() as patched:
        patched.setattr(nearest.PreparedSearch, "__init__", None)
        other.insert(1, [1])
        rows.update_metadata(min(set(range(20)) - set(before.ids)), {"views": 1})
        assert rows.search(QUERIES[0]) == before
    rows.update_metadata(before.ids[2], {"views": 2})
    assert rows.search(QUERIES[0])[2].metadata["views"] == 2


def test_kept_plans_follow_random_writes_undone_ones_and_snapshots(db, rows):
    rng, query = np.random.default_rng(0), QUERIES[1]

    def write():
        id = rows.search(query, 30, exact=True).ids[rng.integers(30)]
        match rng.integers(6):
            case 0:
                rows.delete(id)
            case 1:
                rows.update_vectors(id, query + rng.normal(size=16))
            case 2:
                rows.insert(int(rng.integers(10**4, 10**9)), {"default": [None]}, {"shelf": 3})
            case _:
                rows.update_metadata(id, {"views": int(rng.integers(1000))})

    def check(handle):
        for options in ({}, {"where": {"shelf": 3}}, {"exclude": [5]}):
            hits = handle.search(query, exact=True, **options)
            assert hits == handle.search_many([query] * 4, exact=True, **options)[0]
            assert [hit.metadata for hit in hits] == [record.metadata for record in handle.get(hits.ids)]

    for _ in range(25):
        write()
        check(rows)
        with pytest.raises(ZeroDivisionError), db.transaction():
            write()
            check(rows)
            raise ZeroDivisionError
        check(rows)


@pytest.mark.parametrize("bad", [np.nan, 0])
@pytest.mark.parametrize(
    "options",
    [*OPTIONS, {"text": "w3", "text_weight": 1}, {"among": [1], "boost": OPTIONS[-1]["boost"]}],
    ids=str,
)
def test_a_kept_plan_refuses_a_bad_vector(rows, options, bad):
    before = rows.search(QUERIES[0], **options)
    with pytest.raises(pqdb.InvalidInput, match="query, row 0"):
        rows.search(QUERIES[0] * bad, **options)
    assert rows.search(QUERIES[0], **options) == before


@pytest.mark.parametrize("k", [True, 10.0])
def test_a_kept_plan_does_not_excuse_a_wrong_type(rows, k):
    rows.search(QUERIES[0], int(k))
    with pytest.raises(pqdb.InvalidInput, match="k must be an integer"):
        rows.search(QUERIES[0], k)
    with pytest.raises(pqdb.InvalidInput, match="exclude, row 70"):
        rows.search(QUERIES[0], exclude=[*range(70), k])


@pytest.mark.parametrize("count", [3, 60, 500, 2000])
def test_any_number_of_the_nearest_rows_can_be_excluded(rows, count):
    rows.delete(range(100, 400))
    rows.insert([-5, 2**62], QUERIES[:2] * 1.5)
    recalls = []
    for query in QUERIES:
        ranked = rows.search(query, count + 10, exact=True).ids
        hits = rows.search(query, exclude=[*ranked[:count], 150, 10**12], recall=0.99)
        assert len(hits) == 10 and not set(hits.ids) & set(ranked[:count])
        recalls.append(len(set(hits.ids) & set(ranked[count:])) / 10)
    assert np.mean(recalls) >= 0.97


def test_hybrid_search_from_the_best_rows_alone_meets_its_target(rows, monkeypatch):
    """As in a collection too large for every row to get its BM25."""
    texts = [f"w{n} w{2 * n}" for n in range(20)]
    truth = rows.search_many(QUERIES, text_each=texts, exact=True)
    monkeypatch.setattr(fusion, "_ROW_COST", 0)
    assert rows.search_many(QUERIES, text_each=texts, exact=True).ids == truth.ids
    found = rows.search_many(QUERIES, text_each=texts)
    assert "text index" in found.explain() and np.mean(found.scores >= truth.scores[:, -1:] - 1e-9) >= 0.95


def test_neighbors_weighs_several_spaces_as_recommend_does(db):
    rows, weights = db.create_collection("rows", spaces={"a": 16, "b": 16}), {"a": 1, "b": 0.3}
    rows.insert(range(40), {"a": ROWS[:40], "b": [None, *ROWS[41:80]]})
    found = dict(rows.neighbors(3, weights=weights))
    assert sorted(found) == list(range(1, 40))
    for id, hits in found.items():
        assert hits.ids == rows.recommend([id], k=3, weights=weights).ids and list(hits[0].parts) == [
            "a",
            "b",
        ]
