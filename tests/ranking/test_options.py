"""The options of a ranking one at a time: values worked out by hand, bad input, and how hits are shown."""

import datetime as dt
import math
import pickle
import re
import warnings

import numpy as np
import pytest

import pqdb
from tests import oracle

DAY = dt.timedelta(days=1)


@pytest.fixture
def rows(db, scorer):
    rows = db.create_collection("rows", spaces={"a": 2, "b": pqdb.Space(1, metric="dot")}, text="title")
    about = [
        {
            "n": 3,
            "on": dt.date(1969, 12, 30),
            "at": {"lat": 0, "lon": 179.5},
            "title": "<b>red</b> & $5 \x1b[0m",
        },
        {"n": -1, "on": dt.datetime(1970, 1, 1, 2, tzinfo=dt.timezone(DAY / 12)), "score": "own"},
        {},
    ]
    rows.insert([1, "two", 3], {"a": [[1, 0], [0, 1], [-1, 0]], "b": [[2], [4], None]}, about)
    return rows


def test_each_part_has_its_share(rows):
    boost = [
        {"field": "n", "weight": 2},
        {"field": "n", "log": True},
        {"field": "n", "near": 1, "half": 2},
        {"field": "on", "near": np.datetime64("1970-01-01"), "half": np.timedelta64(1, "D")},
        {"field": "at", "near": {"lat": 0, "lon": -179.5}, "half": 111_195.08},
        {"where": {"n": {"$lt": 0}}, "weight": -1},
    ]
    hits = rows.search({"a": [1, 0], "b": [1]}, weights={"b": 0.5}, boost=boost)
    assert list(hits[0].parts) == ["a", "b", "n", "n 2", "n 3", "on", "at", "where"]
    shares = [
        [1, 1, 6, math.log(4), 0.5, 0.25, 0.5, 0],
        [0, 2, -2, 0, 0.5, 1, 0, -1],
        [-1, 0, 0, 0, 0, 0, 0, 0],
    ]
    np.testing.assert_allclose([list(hit.parts.values()) for hit in hits], shares, 1e-6)
    id, distance, score, metadata = pickle.loads(pickle.dumps(hits[1]))
    assert (id, distance, score, metadata["n"]) == ("two", 1, 0.5, -1) and pickle.loads(
        pickle.dumps(hits[1])
    ).parts["b"] == 2
    assert rows.search({"b": [1]})[0].parts == {"b": 4} and list(rows.search(text="red")[0].parts) == ["text"]


def test_bounds_are_inclusive(rows):
    query, boost = {"a": [1, 0]}, [{"field": "n", "weight": -0.4}]
    hits = rows.search(query, boost=boost)
    assert hits.ids == ["two", 1, 3] and rows.search(query, boost=boost, min_score=hits[1].score).ids == [
        "two",
        1,
    ]
    assert rows.search(query, boost=boost, max_distance=0).ids == rows.search(query, min_score=1).ids == [1]
    assert not rows.search(query, boost=boost, min_score=math.inf) and not rows.search(query, max_distance=-1)


def test_huge_and_tiny_numbers_rank_in_order(db, scorer):
    rows, values = db.create_collection("rows", 1), [-1e308, -1e100, -1.0, 0.0, 1e-9, 2**63, 1e150, 1e308]
    rows.insert(range(8), np.ones((8, 1)), [{"n": value} for value in values])
    assert rows.search([1], boost=[{"field": "n", "weight": 1e100}]).ids == list(range(8))[::-1]
    assert rows.search([1], 1, boost=[{"field": "n", "near": 1e150, "half": 1e-300}]).ids == [6]


def test_equal_scores_go_by_id_among_many(db, scorer):
    rows, ids = db.create_collection("rows", 2), np.random.default_rng(0).permutation(40_000)
    rows.configure(auto_train=False)
    rows.insert(ids, np.ones((40_000, 2)), [{"n": int(id % 2)} for id in ids])
    assert rows.search([1, 2], 3, boost={"field": "n"}).ids == [1, 3, 5]
    assert rows.search([1, 2], 10**9, boost={"field": "n"}).ids == [
        *range(1, 40_000, 2),
        *range(0, 40_000, 2),
    ]


def test_a_repeated_search_is_the_same_search(db, scorer):
    """The second call on a view takes the prepared way."""
    rows, vectors = db.create_collection("rows", spaces={"a": 16, "b": 16}), oracle.clustered(6010, 16)
    about = [{"n": n % 100, "odd": n % 2 == 1} for n in range(3000)]
    rows.insert(range(3000), {"a": vectors[:3000], "b": vectors[3000:6000]}, about)
    rows.train()
    for number, query in enumerate(vectors[6000:]):
        for options in (
            {
                "query": {"a": query},
                "boost": [{"field": "n", "near": number, "half": 9}, {"where": {"odd": number < 5}}],
            },
            {
                "query": {"b": query, "a": list(query)},
                "weights": {"a": -0.5},
                "where": {"n": {"$lt": 1 + 9 * number}},
                "fields": [],
            },
        ):
            hits, general = rows.search(**options), rows.search(**options, exclude=[])
            assert hits == general and hits.cursor == general.cursor and hits[0].parts == general[0].parts
    plain = [rows.search({"a": query}, **each) for each in ({}, {}, {}, {"exclude": []})]
    assert len({(hits.cursor, hits.explain()) for hits in plain[1:]}) == 1
    assert re.search(r"nearest cells.* codes scanned, [0-9]+ vectors measured", plain[1].explain())
    with pytest.raises(pqdb.InvalidInput, match=r"query.*nan"):
        rows.search(**options | {"query": {"b": query * np.nan, "a": query}})


def test_recommend_by_weights_and_without_unknown_ids(rows):
    assert rows.recommend({1: 1, "two": 3, 99: 5}, space="a", skip_unknown=True).scores == pytest.approx(
        [-(0.1**0.5)]
    )
    assert rows.recommend([1, 3], space="b", skip_unknown=True).ids == ["two"]
    assert rows.recommend({1: 1, "two": 0}, space="a", strategy="best").ids == [3]
    assert rows.recommend([[1, 0], [-1, 0]], [[0, 1]], space="a", strategy="best").ids == [1, 3]
    for like, skip in (([1, 99], False), ([99], True)):
        with pytest.raises(pqdb.NotFound):
            rows.recommend(like, space="a", skip_unknown=skip)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": {"c": [1]}}, "no space 'c'"),
        ({"query": {}}, "at least one space"),
        ({"weights": {"b": 1}}, "the query does not"),
        ({"weights": {"c": 1}}, "no space"),
        ({"weights": [1]}, "weights must be a dict"),
        ({"weights": {"a": math.nan}}, r"weights\['a'\]"),
        ({"boost": "n"}, "list of dicts"),
        ({"boost": ["n"]}, r"boost\[0\] must be a dict"),
        ({"boost": [{"field": "n", "wieght": 1}]}, "wieght"),
        ({"boost": [{"field": "n", "where": {}}]}, "got the keys"),
        ({"boost": [{"field": "n", "near": 1}]}, "'near' and 'half'"),
        ({"boost": [{"field": 1}]}, "field's name"),
        ({"boost": [{"field": "n", "log": 1}]}, "True or False"),
        ({"boost": [{"field": "n", "weight": "1"}]}, r"\['weight'\]"),
        ({"boost": [{"field": "n", "weight": math.inf}]}, r"\['weight'\]"),
        ({"boost": [{"field": "n", "near": "now", "half": 1}]}, "a date"),
        ({"boost": [{"field": "n", "near": 1, "half": 0}]}, "above 0"),
        ({"boost": [{"field": "n", "near": 1, "half": DAY}]}, r"\['half'\] must be a number"),
        ({"boost": [{"field": "on", "near": dt.date.min, "half": 30}]}, "timedelta"),
        ({"boost": [{"field": "at", "near": {"lat": 91, "lon": 0}, "half": 1}]}, r"\['lat'\]"),
        (
            {"boost": [{"field": "n"}, {"where": {"n": {"$gtt": 1}}}]},
            r"boost\[1\]\['where'\].*unknown operator",
        ),
        ({"boost": [{"field": "n"}] * 257}, "limit is 256"),
        ({"min_score": math.nan}, "min_score"),
        ({"fields": [1]}, "fields"),
    ],
)
def test_a_bad_search_is_explained(shared, options, message):
    with pytest.raises(pqdb.InvalidInput, match=message):
        shared.search(**{"query": {"a": [1, 0]}} | options)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with pqdb.open(tmp_path_factory.mktemp("shared"), sync=False) as db:
        rows = db.create_collection("rows", spaces={"a": 2, "b": 1})
        rows.insert(1, {"a": [1, 0], "b": [1]}, {"n": 1})
        yield rows


def test_other_bad_calls_are_explained(shared):
    two = {"a": [[1, 0], [0, 1]]}
    for call, message in [
        (lambda: shared.search_many(two | {"b": [[1]]}), "as many vectors in each space"),
        (lambda: shared.search_many(two, where_each=[None]), "1 filters for 2 queries"),
        (lambda: shared.search_many(two, where_each={"n": 1}), "one filter for each query"),
        (lambda: shared.search_many(two, where_each=[None, {"n": {"$x": lambda: 1}}]), r"where_each\[1\]"),
        (lambda: shared.recommend([1], space="a", strategy="max"), "mean, best, spread"),
        (lambda: shared.recommend({1: -1}, space="a"), r"like\[1\]"),
        (lambda: shared.recommend({1: 0}, space="a"), "weight above 0"),
        (lambda: shared.within({"a": [1, 0], "b": [1]}, min_score=0), "one space"),
    ]:
        with pytest.raises(pqdb.InvalidInput, match=message):
            call()


@pytest.mark.parametrize(
    "term", [{"field": "m"}, {"where": {"m": 1}}, {"field": "n", "near": {"lat": 0, "lon": 0}, "half": 1}]
)
def test_a_boost_by_an_unknown_field_warns(rows, term):
    for _ in range(2):
        with pytest.warns(pqdb.UnknownFieldWarning):
            assert rows.search({"a": [1, 0]}, boost=[term]).scores.tolist() == [1, 0, -1]
    with warnings.catch_warnings(action="error"):
        rows.search({"a": [1, 0]}, boost=[{"field": "at", "near": {"lat": 0, "lon": 0}, "half": 1}])


def test_hits_as_dicts_tables_and_text(rows):
    hits = rows.search({"a": [1, 0]}, 2, boost={"field": "n", "weight": 0.5}, fields=["title", "score"])
    second = {
        "id": "two",
        "distance": 1,
        "score": -0.5,
        "metadata": {"score": "own"},
        "parts": {"a": 0, "n": -0.5},
    }
    batch = rows.search_many({"a": [[1, 0], [0, 1]]}, 2, fields=["n"])
    assert hits.to_dicts()[1] == second and batch.to_dicts()[1][0]["metadata"] == {"n": -1}
    assert list(hits.to_pandas()) == [
        "id",
        "score",
        "distance",
        "parts.a",
        "parts.n",
        "title",
        "metadata.score",
    ]
    assert batch.to_pandas()[["query", "id", "n"]].values.tolist() == [
        [0, 1, 3],
        [0, "two", -1],
        [1, "two", -1],
        [1, 1, 3],
    ]
    assert list(hits[:0].to_pandas()) == ["id", "score", "distance"] and repr(hits[:0]) == "Hits([])"
    assert (
        "a + n" in hits.explain() and "3 vectors measured" in hits.explain() and "2 times" in batch.explain()
    )
    assert (
        "Hit(id='two', distance=1.0, score=-0.5" in repr(hits)
        and "\x1b" not in repr(hits)
        and "'two'" in repr(batch)
    )
    for shown in (hits, hits[0], rows.search_many({"a": [[1, 0]]})):
        assert "&lt;b&gt;red&lt;/b&gt; &amp;" in shown._repr_html_() and "<b>" not in shown._repr_html_()


def test_many_long_hits_are_shown_briefly(db):
    rows = db.create_collection("rows", 1)
    rows.insert(range(100), np.ones((100, 1)), [{"<i>": "x" * 10_000, "list": list(range(999))}] * 100)
    hits = rows.search([1], 100)
    assert len(repr(hits)) < 5000 and "80 more" in repr(hits)
    assert (
        len(hits._repr_html_()) < 5000
        and "20 of 100 hits" in hits._repr_html_()
        and "<i>" not in hits._repr_html_()
    )


def test_a_filter_for_each_query_finds_what_single_searches_find(db):
    rows, (vectors, queries) = db.create_collection("rows", 16), np.split(oracle.clustered(3060, 16), [3000])
    rows.insert(range(3000), vectors, [{"n": n} for n in range(3000)])
    rows.train()
    wheres = [None, {"n": -1}, {"n": {"$lt": 10}}, *({"n": {"$lt": 80 * n}} for n in range(1, 38))]
    wheres += [{"n": {"$gt": 2950}} for _ in range(20)]
    batch = rows.search_many(queries, where_each=wheres, where={"n": {"$ne": 100}})
    for query, where, hits in zip(queries, wheres, batch, strict=True):
        alone = rows.search(query, where={"$and": [{"n": {"$ne": 100}}, where or {}]})
        assert hits.ids == alone.ids and (hits.cursor is None) == (alone.cursor is None)
