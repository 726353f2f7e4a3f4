"""A search that runs on an older view gives what one on the current view would."""

import numpy as np
import pytest

from pqdb.query import lagging

WORDS = ["red", "green", "blue", "boot", "sock", "clog", "wool"]
SEARCHES = [
    {"boost": [{"field": "sold", "weight": 0.5}]},
    {"boost": [{"where": {"shop.open": True}}], "where": {"shelf": {"$ne": 1}}},
    {"text": "red boot"},
    {"text": "wool", "facets": ["shelf"], "total": True},
]


def fields(rng):
    title = " ".join(rng.choice(WORDS, rng.integers(1, 6)))
    shop, shelf = {"open": bool(rng.integers(2))}, int(rng.integers(3))
    return {"title": title, "sold": rng.random(), "shelf": shelf, "shop": shop, "views": rng.random()}


@pytest.fixture
def rows(db):
    rng, rows = np.random.default_rng(0), db.create_collection("c", 4, text="title")
    rows.insert(range(300), rng.normal(size=(300, 4)), [fields(rng) for _ in range(300)])
    return rows


@pytest.mark.parametrize("options", SEARCHES)
def test_searches_between_small_writes_agree_with_batches_which_never_lag(rows, options):
    rng = np.random.default_rng(1)
    for step in range(150):
        query = rng.normal(size=4)
        found, (wanted,) = rows.search(query, 20, **options), rows.search_many([query], 20, **options)
        assert [(hit.id, hit.metadata) for hit in found] == [(hit.id, hit.metadata) for hit in wanted]
        assert np.allclose(found.scores, wanted.scores) and found.facets == wanted.facets
        id, change = int(rng.choice([each.id for each in rows.scan(fields=(), vectors=False)])), rng.random()
        if change < 0.7:
            name = "views" if change < 0.4 else rng.choice(["title", "sold", "shelf", "shop"])
            rows.update_metadata(id, {name: fields(rng)[name]})
        elif change < 0.8:
            rows.update_vectors(id, rng.normal(size=4))
        elif change < 0.9:
            rows.delete(id)
        else:
            rows.insert(1000 + step, rng.normal(size=4), fields(rng))


def test_a_write_to_a_field_that_a_search_does_not_read_keeps_its_view(rows, monkeypatch):
    def view_searched():
        lagged.clear()
        rows.search(text="red boot")
        return lagged[0]

    lagged, real = [], lagging.lagging_view
    spy = lambda *given: lagged.append((found := real(*given))[0]) or found  # noqa: E731
    monkeypatch.setattr("pqdb.operations.searching.lagging_view", spy)
    no_hit = min(set(range(300)) - set(rows.search(text="red boot").ids))
    before = rows._read(lambda local: local.view)
    for views in range(3):
        rows.update_metadata(no_hit, {"views": views})
        assert view_searched() is before
    rows.update_metadata(no_hit, {"title": "other"})
    assert view_searched() is not before
