"""The page's options beside the other searches, and with bad input."""

import datetime
import itertools
import json

import numpy as np
import pytest

import pqdb


@pytest.fixture
def shop(db):
    rows = db.create_collection("shop", dim=2, text="title")
    metadata = [
        {
            "title": "red boot" if id % 2 else "blue boot",
            "brand": "abc"[id % 3],
            "price": 100 - id,
            "sale": id < 4,
            "added": datetime.date(2024, 1, 1 + id),
        }
        for id in range(12)
    ]
    rows.insert(range(12), [[1, id / 4] for id in range(12)], metadata)
    return rows


def test_each_query_of_a_batch_has_its_own_page(shop):
    options = {
        "match": "all",
        "total": True,
        "facets": ["brand"],
        "order_by": "price",
        "offset": 1,
        "pinned": {0: 2},
    }
    texts, filters = ["red boot", "blue boot", "boot"], [None, {"sale": True}, None]
    batch = shop.search_many(None, 3, text_each=texts, where_each=filters, **options)
    assert [hits.total for hits in batch] == [6, 2, 12] and batch[1:][0].total == 2
    for hits, text, where in zip(batch, texts, filters, strict=True):
        alone = shop.search(text=text, k=3, where=where, **options)
        assert (hits, hits.facets, hits.cursor) == (alone, alone.facets, alone.cursor)


def test_groups_diversity_and_examples_take_an_order_and_pins(shop):
    assert shop.search(text="boot", group_by="brand", order_by="-price").ids == [0, 1, 2]
    ids = shop.search([1, 0], k=4, diversity=0.5, order_by="price").ids
    assert len(ids) == 4 and ids == sorted(ids, reverse=True)
    for strategy in ("mean", "best", "spread"):
        page = shop.recommend([0, 1], k=3, strategy=strategy, order_by="price", pinned={5: 1}, total=True)
        assert (page.ids, page.total) == ([11, 5, 10], 10)


def test_a_pinned_row_needs_the_filters_but_not_the_words(shop):
    assert shop.search(text="red", k=3, pinned={0: 1, 99: 0}).ids == [1, 0, 3]
    for options in ({"where": {"price": {"$lt": 100}}}, {"among": [1, 3, 5]}, {"exclude": [0]}):
        assert shop.search(text="red", k=3, pinned={0: 1}, **options).ids == [1, 3, 5]


def test_a_question_has_a_page_too(tmp_path):
    with pqdb.open(
        tmp_path / "db", models={"length": lambda texts: [[1, len(each)] for each in texts]}
    ) as db:
        notes = db.create_collection("notes", text="title", model="length")
        notes.upsert([1, 2], None, [{"title": "red boots", "brand": "a"}, {"title": "hat", "brand": "b"}])
        options = {"prefix": True, "match": "all", "total": True, "facets": ["brand"]}
        reranked = notes.search("boo", rerank=lambda question, texts: [1] * len(texts), **options)
        for page in (notes.search("boo", **options), notes.search_many(["boo"], **options)[0], reranked):
            assert (page.total, page.facets) == (1, {"brand": {"a": 1}})
            assert page[0].snippet("title") == "red <mark>boots</mark>"


def test_a_page_is_json(shop):
    page = shop.search(text="red", k=1, total=True, facets=["sale", {"field": "added", "limit": 1}])
    assert page.facets["sale"] == {False: 4, True: 2}
    found = json.loads(json.dumps(dict(page)))
    assert found["total"] == 6
    assert found["facets"] == {"sale": {"false": 4, "true": 2}, "added": {"2024-01-02": 1}}
    plain = shop.search(text="red")
    assert (plain.total, plain.facets, list(dict(plain))) == (None, {}, ["hits", "cursor"])


def test_facets_of_a_filter_have_ranges_and_stats(shop):
    assert shop.facets("price", ranges=np.array([90, 99.5])) == [1, 10, 1]
    assert shop.facets("added", ranges=[datetime.datetime(2024, 1, 3, 12)]) == [3, 9]
    assert shop.facets("brand", ranges=[1]) == [0, 0]
    stats = {"count": 4, "min": 97, "max": 100, "mean": 98.5, "sum": 394}
    assert shop.facets("price", where={"sale": True}, stats=True) == stats


def test_a_searchs_facets_are_those_of_a_filter(db):
    rows = db.create_collection("mixed", text="title")
    values = [True, 1, 1.0, 0, None, "x" * 99, "x" * 98, [2, 2, "a"], {"a": 1}, *range(300)]
    rows.insert(range(len(values)), None, [{"title": "boot", "any": v, "text": str(v)} for v in values])
    for field, limit in itertools.product(["any", "text"], [0, 3, 128, 129, None]):
        found = rows.search(text="boot", facets=[{"field": field, "limit": limit}]).facets[field]
        assert list(found.items()) == list(rows.facets(field, limit=limit).items())


def test_an_empty_collection_has_an_empty_page(db):
    rows = db.create_collection("empty", dim=2, text="title")
    facets = ["a", {"field": "b", "ranges": [1]}, {"field": "c", "stats": True}]
    for query in ({"text": "boot", "typos": True, "prefix": True}, {"query": [1, 0]}, {}):
        page = rows.search(**query, total=True, facets=facets, order_by="a", pinned={1: 0}, offset=2)
        assert (page.ids, page.total, page.facets["a"], page.facets["b"]) == ([], 0, {}, [0, 0])


def test_a_misspelt_field_is_warned_of(shop):
    for options in ({"facets": ["brnad"]}, {"order_by": "-brnad"}):
        with pytest.warns(UserWarning, match="brand"):
            shop.search(text="boot", **options)


def test_a_cursor_keeps_to_its_order(shop):
    with pytest.raises(pqdb.InvalidInput, match="another search"):
        shop.search(text="boot", order_by="price", after=shop.search(text="boot", k=2).cursor)


def test_exclude_each_takes_a_sparse_matrix(shop):
    sparse = pytest.importorskip("scipy.sparse")
    seen = sparse.coo_array(([1, 0, 2.5, 1], ([2, 0, 0, 2], [1, 1, 0, 0])), shape=(4, 12))
    for matrix in (seen, sparse.csr_matrix(seen), seen.tocsc()):
        assert shop.search_many([[1, 0]] * 4, 1, exclude_each=matrix).ids == [[1], [0], [2], [0]]
    with pytest.raises(pqdb.InvalidInput, match="4 lists for 2 queries"):
        shop.search_many([[1, 0]] * 2, exclude_each=seen)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"match": "most"}, "any, all"),
        ({"prefix": "yes"}, "prefix"),
        ({"typos": 2}, "typos"),
        ({"total": "yes"}, "total"),
        ({"offset": -1}, "offset"),
        ({"order_by": {"price": 1}}, "order_by"),
        ({"pinned": [1]}, "dict of ids"),
        ({"pinned": {1: -1}}, r"pinned\[1\]"),
        ({"pinned": {1: 0, 2: 0}}, "both 1 and 2"),
        ({"facets": 3}, "facets"),
        ({"facets": [3]}, r"facets\[0\]"),
        ({"facets": ["a", "a"]}, "twice"),
        ({"facets": list(map(str, range(65)))}, "limit of 64"),
        ({"facets": [{"field": "a", "range": [1]}]}, "'range'"),
        ({"facets": [{"field": "a", "ranges": [2, 1]}]}, "rise"),
        ({"facets": [{"field": "a", "ranges": []}]}, "numbers"),
        ({"facets": [{"field": "a", "ranges": 5}]}, "ranges"),
        ({"facets": [{"field": "a", "ranges": [float("nan")]}]}, "numbers"),
        ({"facets": [{"field": "a", "ranges": [1], "stats": True}]}, "either"),
        ({"facets": [{"field": "a", "where": 3}]}, "where"),
        ({"boost": [{"field": "price", "times": 2}]}, "times"),
    ],
)
def test_bad_options_are_refused(shop, options, message):
    with pytest.raises(pqdb.InvalidInput, match=message):
        shop.search(text="boot", **options)


def test_increment_takes_an_amount_for_each_id(shop):
    assert shop.update_metadata([3, 1, 3], increment={"price": np.array([1, 20, 300]), "views": 1}) == 2
    assert shop.update_metadata([0, 5], increment={"price": [0.5, 7]}, where={"sale": False}) == 1
    for ids, amounts in ([0, 1], [1]), ([0, 1], [1, "2"]), ({0, 1}, [1, 2]), (None, [1]):
        with pytest.raises(pqdb.InvalidInput):
            shop.update_metadata(ids, increment={"price": amounts}, where={"sale": True})
    found = [(row.metadata["price"], row.metadata.get("views")) for row in shop.get([0, 1, 3, 5])]
    assert found == [(100, None), (119, 1), (398, 2), (102, None)]
