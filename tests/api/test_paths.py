"""Dotted names through lists of dicts, in every call that names a field."""

import datetime as dt
import random

import numpy as np
import pytest

import pqdb
from tests.api.reference import matches
from tests.api.support import filled

pytestmark = pytest.mark.filterwarnings("error")
PARIS, ROME = {"lat": 48.86, "lon": 2.35}, {"lat": 41.9, "lon": 12.5}
ROWS = [
    {
        "variants": [{"colour": "teal", "size": 40}, {"colour": "dark red", "size": 44}],
        "shops": [PARIS, ROME],
    },
    {"variants": {"colour": "teal", "size": 42}, "shops": ROME},
    {
        "variants": [{"colour": "teal", "size": 43, "tags": ["new"]}, "loose"],
        "shops": [{"lat": 48.86, "lon": 12.5}, {"lat": 41.9, "lon": 2.35}],
    },
    {"variants": [[{"colour": "blue", "size": 41}]]},
    {"variants": []},
]


@pytest.fixture(params=["in the tail", "stored"])
def rows(request, db, columns):
    rows = filled(db, np.ones((len(ROWS), 1)), ROWS, text="variants.colour")
    if request.param == "stored":
        rows.insert(range(100, 400), np.ones((300, 1)))
        rows.delete(range(100, 400))
    return rows


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({"variants.colour": "teal"}, [0, 1, 2]),
        ({"variants.colour": {"$ne": "teal"}}, [3, 4]),
        ({"variants.colour": {"$contains": "red"}}, [0]),
        ({"variants.colour": {"$prefix": "b"}}, [3]),
        ({"variants.colour": {"$match": "red"}}, [0]),
        ({"variants.colour": {"$phrase": "teal dark"}}, []),
        ({"variants.tags": {"$contains": "ne"}}, []),
        ({"variants.tags": {"$exists": True}}, [2]),
        ({"variants.colour": "teal", "variants.size": {"$gt": 42}}, [0, 2]),
        ({"variants": {"$elemMatch": {"colour": "teal", "size": {"$gt": 42}}}}, [2]),
        ({"variants": {"$elemMatch": {"colour": {"$ne": "teal"}}}}, [0, 3]),
        ({"variants": {"$elemMatch": {"colour": {"$match": "red"}, "size": 44}}}, [0]),
        ({"variants": {"$elemMatch": {"colour": {"$match": "red"}, "size": 40}}}, []),
        ({"variants": {"$elemMatch": {"$or": [{"size": 41}, {"tags": "new"}]}}}, [2, 3]),
        ({"variants": {"$not": {"$elemMatch": {"size": {"$gt": 0}}}}}, [1, 4]),
        ({"shops": {"$within": PARIS | {"metres": 1000}}}, [0]),
        ({"shops": {"$within": ROME | {"metres": 1000}}}, [0, 1]),
    ],
)
def test_filters(rows, where, ids):
    assert sorted(rows.search([1], where=where).ids) == ids
    assert rows.delete(where=where) == len(ids)


def test_facets_and_order(rows):
    assert rows.facets("variants.colour") == {"teal": 3, "blue": 1, "dark red": 1}
    assert [record.id for record in rows.scan(order_by="variants.size")] == [0, 3, 1, 2, 4]
    assert [record.id for record in rows.scan(order_by="-variants.size")] == [0, 2, 1, 3, 4]


def test_boosts_take_the_greatest_value_and_the_first_place(rows):
    hits = rows.search([1], boost=[{"field": "variants.size"}])
    assert hits.ids == [0, 2, 1, 3, 4] and [hit.parts["variants.size"] for hit in hits] == [44, 43, 42, 41, 0]
    hits = rows.search([1], boost=[{"field": "shops", "near": PARIS, "half": 1000}])
    assert [round(hit.parts["shops"], 6) for hit in hits] == [1, 0, 0, 0, 0] and hits.ids[0] == 0
    day = dt.date(2024, 5, 1)
    rows.update_metadata(4, {"visits": [{"on": day}, {"on": day - dt.timedelta(9)}]})
    hit = rows.search([1], boost=[{"field": "visits.on", "near": day, "half": dt.timedelta(1)}])[0]
    assert (hit.id, hit.parts["visits.on"]) == (4, 1)


def test_text(rows):
    assert rows.search(text="red").ids == [0] and rows.search(text="blue").ids == [3]


def test_fields_keep_the_list(rows):
    assert rows.get(0, fields=["variants.size"]).metadata == {"variants": [{"size": 40}, {"size": 44}]}
    assert rows.get(0, fields=["variants.tags"]).metadata == {}


def test_updates(rows):
    with pytest.raises(pqdb.InvalidInput, match="leads into a list"):
        rows.update_metadata([1, 0], increment={"variants.size": 1})
    assert [record.metadata for record in rows] == ROWS
    rows.update_metadata([0, 1, 2, 3], unset=["variants.size"])
    assert rows.count({"variants.size": {"$exists": True}}) == 0
    assert rows.get(0).metadata["variants"] == [{"colour": "teal"}, {"colour": "dark red"}]


def test_groups(rows):
    assert rows.search([1], group_by="variants.colour").ids == [0, 3, 4]


def test_random_elem_matches_agree_with_plain_python(db, columns):
    rng, values = random.Random(0), [1, 2, 3, "a", None]

    def variant(is_regular):
        if is_regular:
            return {"x": rng.choice(values), "y": rng.choice(values)}
        return {name: rng.choice([*values, [], [1, 2]]) for name in "xy" if rng.random() < 0.7}

    def condition():
        operator = rng.choice(["$eq", "$ne", "$gt", "$lte", "$in", "$exists"])
        return {
            operator: {"$in": rng.sample(values, 2), "$exists": rng.random() < 0.7}.get(
                operator, rng.randint(1, 3)
            )
        }

    model = {id: {"v": [variant(id % 2) for _ in range(rng.randrange(4))]} for id in range(1300)}
    rows = db.create_collection("rows", 1)
    for start in range(0, 1300, 300):  # runs that are merged, and a tail
        ids = list(model)[start : start + 300]
        rows.insert(ids, np.ones((len(ids), 1)), [model[id] for id in ids])
    for _ in range(60):
        x, y = {"x": condition()}, {"y": condition()}
        where = {"v": {"$elemMatch": rng.choice([x, x | y, x | y, {"$or": [x, y]}, {"$not": x | y}])}}
        assert {record.id for record in rows.scan(where=where)} == {
            id for id in model if matches(model[id], where)
        }
