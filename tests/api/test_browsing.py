"""Ordered scans, facets, fields and places, against plain Python."""

import datetime as dt
import math
import random
from decimal import Decimal

import numpy as np
import pytest

import pqdb
from tests.api.reference import (
    FIELDS,
    MISSING,
    assert_browses_alike,
    look_up,
    random_metadata,
)
from tests.api.support import filled

pytestmark = pytest.mark.usefixtures("columns")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(2))
def test_random_pages_and_facets_agree_with_plain_python(db, seed):
    rng, collection, model = random.Random(seed), db.create_collection("c", 1, auto_train=False), {}
    ids = [rng.choice([n - 700, f"row-{n}", f"é{n}"] if seed else [1500 - n]) for n in range(1500)]
    for size in (700, 30, 270, 0, 300, 40):  # on both sides of what the tail takes
        written = {id: random_metadata(rng) for id in rng.sample(ids, size)}
        collection.upsert(list(written), np.ones((size, 1)), list(written.values()))
        model |= written
        if size < 700:
            gone = rng.sample(list(model), 20 if size else 280)
            collection.delete(gone)
            model = {id: metadata for id, metadata in model.items() if id not in set(gone)}
        for _ in range(20):
            assert_browses_alike(collection, model, rng)


def test_pages_without_an_order_cover_each_row_once(db, monkeypatch):
    monkeypatch.setattr("pqdb.query.paging._PAGE_ROWS", 16)
    shop = filled(db, np.ones((900, 1)), [{"n": n % 3} for n in range(900)])
    pages = [[r.id for r in shop.scan(where={"n": 1}, limit=70, offset=at)] for at in range(0, 420, 70)]
    assert list(map(len, pages)) == [70, 70, 70, 70, 20, 0]
    assert sorted(id for page in pages for id in page) == list(range(1, 900, 3))
    assert list(shop.scan(limit=0)) == list(shop.scan(order_by="n", limit=0)) == []
    assert list(shop.scan(offset=10**30)) == list(shop.scan(order_by="n", offset=10**30, limit=10**30)) == []


def test_an_ordered_scan_allows_writing_meanwhile(db, monkeypatch):
    monkeypatch.setattr("pqdb.query.paging._PAGE_ROWS", 16)
    shop = filled(db, np.ones((600, 1)), [{"n": n, "sold": False} for n in range(600)])
    scan = shop.scan(where={"sold": False}, order_by="-n")
    assert next(scan).id == 599
    shop.delete(range(300))
    shop.insert(
        range(1000, 1300), np.ones((300, 1)), [{"n": 10**6, "sold": False}] * 300
    )  # in the freed slots
    shop.update_metadata(400, {"sold": True})
    db.compact()
    assert [record.id for record in scan] == [n for n in range(598, 299, -1) if n != 400]


def test_a_remembered_order_follows_each_write(db):
    shop = filled(db, np.ones((600, 1)), [{"n": n} for n in range(600)])

    def first():
        return next(shop.scan(order_by="-n", limit=1)).id

    assert first() == 599
    with db.transaction():
        shop.update_metadata(3, {"n": 700})
        assert first() == 3
        shop.delete(3)
        assert first() == 599


def test_facets_give_values_as_they_were_stored(db):
    noon = dt.datetime(2024, 5, 1, 12, tzinfo=dt.timezone(dt.timedelta(hours=2)))
    values = [Decimal("19.99")] * 4 + [noon] * 3 + [["a", "a", None], "a", 2.0, {"b": 1}, math.nan, []]
    shop = filled(db, np.ones((len(values), 1)), [{"v": value} for value in values])
    assert repr(shop.facets("v")) == repr({Decimal("19.99"): 4, noon: 3, "a": 2, None: 1, 2.0: 1})
    assert shop.facets("v", limit=0) == shop.facets("v", where={"v": "none"}) == {}
    assert db.create_collection("empty", 1).facets("v") == {}


def test_fields_and_vectors_choose_what_is_read(db):
    row = {
        "title": "a",
        "on": dt.date(2024, 5, 1),
        "shop": {"city": "Oslo", "zip": 1},
        "x": {"y": 1},
        "x.y": 2,
    }
    shop = filled(db, [[1.0], [2.0]], [row, {}])
    assert shop.get(0, fields=["on", "shop.city", "none"]) == (
        0,
        [1],
        {"on": row["on"], "shop": {"city": "Oslo"}},
    )
    assert shop.get([1, 5, 0], fields="x.y", vectors=False) == [(1, None, {}), None, (0, None, {"x.y": 2})]
    for order in (None, "title"):
        assert list(shop.scan(order_by=order, fields=[], vectors=False)) == [(0, None, {}), (1, None, {})]
    assert shop.get(0, vectors=False).vectors == {}


def test_trimmed_metadata_answers_each_asked_field_as_before(db):
    rng = random.Random(0)
    model = [random_metadata(rng) for _ in range(200)]
    shop = filled(db, np.ones((200, 1)), model)
    for fields in (rng.sample(FIELDS, 2) for _ in range(20)):
        for record in shop.scan(fields=fields):
            assert all(look_up(record.metadata, name) == look_up(model[record.id], name) for name in fields)
            assert all(look_up(record.metadata, name) is MISSING for name in {"text", "tags"} - set(fields))


def _metres(a, b):
    """By the chord between two unit vectors."""
    lats, lons = np.radians([[a["lat"], b["lat"]], [a["lon"], b["lon"]]])
    points = np.array([np.cos(lats) * np.cos(lons), np.cos(lats) * np.sin(lons), np.sin(lats)])
    return 2 * 6_371_008.8 * math.asin(min(math.dist(*points.T) / 2, 1))


def test_within_finds_places_all_over_the_globe(db):
    rng = random.Random(0)

    def place():
        lat, lon = rng.choice([(48.9, 2.4), (0, 180), (0, -180), (0, 355), (89.5, 0), (-89.5, 90), (60, 0)])
        spread = rng.choice([0.01, 0.5, 4])
        return {
            "lat": max(-90, min(lat + rng.uniform(-spread, spread), 90)),
            "lon": lon + rng.uniform(-spread, spread),
        }

    places = [place() for _ in range(500)]
    others = [
        None,
        "Paris",
        {"lat": 48.9},
        {"lat": "48.9", "lon": 2.4},
        {"lat": 91, "lon": 0},
        {"lat": [48.9], "lon": 2.4},
    ]
    shop = filled(db, np.ones((506, 1)), [{"at": each} for each in places + others])
    for _ in range(60):
        circle = place() | {"metres": rng.choice([1e3, 5e4, 3e5, 2e6, 1.2e7, 3e7])}
        near = {id for id, each in enumerate(places) if _metres(each, circle) <= circle["metres"]}
        assert {record.id for record in shop.scan(where={"at": {"$within": circle}})} == near
        assert shop.count({"at": {"$not": {"$within": circle}}}) == 506 - len(near)
    shop.update_metadata(7, {"at": {"lat": Decimal("10.5"), "lon": 20, "name": "here"}})
    assert shop.search(
        [1], where={"at": {"$within": {"lat": 10.5, "lon": Decimal(20), "metres": 0}}}
    ).ids == [7]


@pytest.mark.parametrize("recall", [None, 0.95])
def test_duplicates_among_matching_rows(db, recall):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 12))
    rows[:300] = rows[300:600] + rng.normal(size=(300, 12)) * 0.02
    rows[600:800] = rows[600]  # more copies than a first search has hits
    shop = filled(db, rows, [{"n": n % 3} for n in range(3000)], auto_train=False)
    shop.train()
    kept = [n for n in range(3000) if n % 3]
    true = {
        (a, b)
        for a in kept
        for b in np.flatnonzero(np.linalg.norm(rows - rows[a], axis=1) <= 0.2)
        if a < b and b % 3
    }
    found = list(shop.duplicates(max_distance=0.2, where={"n": {"$gt": 0}}, recall=recall))
    pairs = {(min(a, b), max(a, b)) for a, b, _ in found}
    assert len(pairs) == len(found) and pairs <= true
    for part in (true, {pair for pair in true if pair[0] < 600}):
        assert len(pairs & part) >= (recall or 1) * len(part) > 150
    assert all(distance == pytest.approx(math.dist(rows[a], rows[b]), abs=1e-6) for a, b, distance in found)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda shop: shop.scan(limit=-1), "limit must be at least 0"),
        (lambda shop: shop.scan(offset=1.5), "offset must be an integer"),
        (lambda shop: shop.scan(order_by={"n": "desc"}), "order_by is a field or a list"),
        (lambda shop: shop.scan(order_by=[("n", -1)]), "each of order_by must be a field's name"),
        (lambda shop: shop.scan(order_by=["n"] * 33), "limit of 32"),
        (lambda shop: shop.scan(vectors="no"), "vectors must be True or False"),
        (lambda shop: shop.get(0, fields=[1]), "each of fields"),
        (lambda shop: shop.facets(["n"]), "field must be a field's name"),
        (lambda shop: shop.facets("n", limit=True), "limit must be an integer"),
        (lambda shop: shop.duplicates(max_distance=1, recall=2), "recall must be"),
        (
            lambda shop: shop.count({"n": {"$within": {"lat": 1, "lon": 2, "meters": 3}}}),
            '"metres", got the keys',
        ),
        (lambda shop: shop.count({"n": {"$within": {"lat": 91, "lon": 2, "metres": 3}}}), "from -90 to 90"),
        (lambda shop: shop.count({"n": {"$within": {"lat": 1, "lon": 2, "metres": -3}}}), "at least 0"),
    ],
)
def test_bad_options_are_refused_at_the_call(db, call, message):
    with pytest.raises(pqdb.InvalidInput, match=message):
        call(filled(db, [[1]], [{"n": 1}]))


@pytest.mark.parametrize("call", [lambda shop: shop.scan(order_by="-yaer"), lambda shop: shop.facets("yaer")])
def test_a_misspelt_field_warns(db, call):
    with pytest.warns(pqdb.UnknownFieldWarning, match="the closest is 'year'"):
        call(filled(db, [[1]], [{"year": 1}]))
