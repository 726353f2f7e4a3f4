"""Pages of a collection with several runs and segments, which one kernel makes where few rows match."""

from collections import Counter

import numpy as np
import pytest

import pqdb
from pqdb.query.page.words import WordsPage

ROWS = 24_000
EDGES = [10, 50]
FACETS = [
    "brand",
    {"field": "tags", "limit": 3},
    {"field": "code", "limit": 200},
    {"field": "price", "ranges": EDGES},
    {"field": "price", "stats": True, "name": "prices"},
]


def made_row(rng):
    words = [f"w{number}" for number in np.minimum(rng.zipf(1.3, rng.integers(1, 4)), 300)]
    row = {"title": " ".join(words + ["usual"] * (rng.random() < 0.8)), "code": int(rng.integers(5000))}
    if rng.random() < 0.9:
        row |= {"brand": f"b{rng.integers(300)}", "price": int(rng.integers(100))}
    return row | {"tags": rng.choice(list("abcde"), rng.integers(3)).tolist()}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    rng = np.random.default_rng(0)
    rows = {id if id % 3 else f"s{id}": made_row(rng) for id in rng.permutation(ROWS).tolist()}
    with pqdb.open(tmp_path_factory.mktemp("shop"), sync=False) as db:
        items, ids = db.create_collection("items", text="title"), list(rows)
        for some in ids[:19_000], ids[19_000:]:
            items.insert(some, None, [rows[id] for id in some])
        for some in ids[::37], ids[5:500:50]:  # the few stay in the tail
            rows |= {id: made_row(rng) for id in some}
            items.upsert(some, None, [rows[id] for id in some])
        items.delete(ids[1:60:3])
        yield items, {id: rows[id] for id in rows.keys() - ids[1:60:3]}


def commonest(values, limit):
    return sorted(Counter(values).items(), key=lambda pair: (-pair[1], pair[0]))[:limit]


@pytest.mark.parametrize("text", ["w1", "w9", "w250", "w7 w30", "usual w2", "absent", ""])
@pytest.mark.parametrize("options", [{}, {"match": "all"}, {"where": {"code": {"$lt": 900}}}])
def test_a_page_agrees_with_plain_python(shop, text, options):
    items, rows = shop
    needed = all if "match" in options and text else any
    found = [row for row in rows.values() if needed(word in row["title"].split() for word in text.split())]
    found = [row for row in found if "where" not in options or row["code"] < 900]
    prices = [row["price"] for row in found if "price" in row]
    plain = items.search(text=text, **options)
    for _ in range(2):  # the first may have blocks to read
        page = items.search(text=text, total=True, facets=FACETS, **options)
        assert (page.ids, page.scores.tolist()) == (plain.ids, plain.scores.tolist())
        assert (page.total, page.cursor is None) == (len(found), len(found) <= 10)
        facets = page.facets
        assert [*facets["brand"].items()] == commonest((row["brand"] for row in found if "brand" in row), 20)
        assert [*facets["tags"].items()] == commonest((tag for row in found for tag in set(row["tags"])), 3)
        assert [*facets["code"].items()] == commonest((row["code"] for row in found), 200)
        assert facets["price"] == np.bincount(np.digitize(prices, EDGES), minlength=3).tolist()
        assert (facets["prices"]["sum"], facets["prices"]["max"]) == (sum(prices), max(prices, default=None))


def test_ties_go_by_id_whatever_its_type(shop):
    items, _ = shop
    every = items.search(text="w9", k=ROWS)
    ranked = sorted(every, key=lambda hit: (-hit.score, isinstance(hit.id, str), hit.id))
    assert items.search(text="w9", k=40, total=True).ids == [hit.id for hit in ranked[:40]]


def test_only_few_matches_take_the_one_call(shop, monkeypatch):
    items, _ = shop
    answers, search = [], WordsPage.search
    monkeypatch.setattr(WordsPage, "search", lambda *given: answers.append(search(*given)) or answers[-1])
    for text, is_answered in ("w9", True), ("usual", False):
        items.search(text=text, total=True)
        items.search(text=text, total=True)
        assert (answers[-1] is not None) == is_answered
