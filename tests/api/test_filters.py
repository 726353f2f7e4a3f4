"""One meaning for `where` in search, scan, count and delete."""

import datetime as dt
import random

import numpy as np
import pytest

import pqdb
from tests import oracle
from tests.api.reference import matches, random_filter, random_metadata
from tests.api.support import assert_exact, deleted, filled, routes


@pytest.mark.filterwarnings("error", "ignore::pqdb.UnknownFieldWarning")
@pytest.mark.parametrize("seed", range(2))
def test_random_filters_agree_with_plain_python(db, columns, seed):
    rng, rows = random.Random(seed), oracle.clustered(700, 8, seed)
    model = {id: random_metadata(rng) for id in range(600)}
    collection, telling = filled(db, rows[:600], list(model.values()), auto_train=False), 0

    def expected(where):
        return {id for id, metadata in model.items() if matches(metadata, where)}

    for turn in range(8):
        if turn == 4:
            collection.train()
        for _ in range(40):
            where, query = random_filter(rng), rows[rng.randrange(700)]
            ids = expected(where)
            telling += 0 < len(ids) < len(model)
            assert collection.count(where) == len(ids), where
            assert {record.id for record in collection.scan(where=where)} == ids, where
            found = collection.search(query, where=where).ids
            assert len(ids.intersection(found)) == len(found) == min(10, len(ids)), where
            hits = collection.search(query, where=where, **routes(collection)[-1])
            assert_exact(hits, "l2", rows, query, 10, ids)
            assert [hit.metadata for hit in hits] == [model[id] for id in hits.ids]

        size = 300 if turn % 2 else 30  # on both sides of what the tail takes
        replaced = {id: random_metadata(rng) for id in rng.sample(range(700), size)}
        collection.upsert(list(replaced), rows[list(replaced)], replaced.values())
        model |= replaced
        updates = {id: random_metadata(rng) for id in rng.sample(sorted(model), 330 - size)}
        collection.update_metadata(list(updates), updates.values(), unset=["text"])
        for id, fields in updates.items():
            model[id] = {name: value for name, value in (model[id] | fields).items() if name != "text"}
        while not 0 < len(doomed := expected(where := random_filter(rng))) < 60:
            pass
        assert deleted(collection, where, doomed) == len(doomed)
        model = {id: metadata for id, metadata in model.items() if id not in doomed}
    assert {record.id: record.metadata for record in collection} == model
    assert telling > 160  # half of the filters match some rows, but not all


NOON = dt.datetime(2024, 5, 1, 12)
ROWS = {
    "int": {"v": 1},
    "float": {"v": 1.0},
    "true": {"v": True},
    "text": {"v": "1"},
    "null": {"v": None},
    "nan": {"v": float("nan")},
    "list": {"v": [0, 5, "drama"]},
    "word": {"v": "melodrama"},
    "big": {"v": 2**53 + 1},
    "naive": {"v": NOON},
    "aware": {"v": NOON.replace(tzinfo=dt.UTC)},
    "date": {"v": NOON.date()},
    "nested": {"a": {"b": 1}},
    "dotted": {"a": {"b": 1}, "a.b": 2},
}


def all_but(*names):
    return " ".join(sorted(ROWS.keys() - names))


@pytest.fixture(scope="module", params=["tail", "stored"])
def samples(request, module_db):
    collection = module_db.create_collection(request.param, 1)
    collection.insert(list(ROWS), np.ones((len(ROWS), 1)), ROWS.values())
    if request.param == "stored":
        collection.insert(range(300), np.ones((300, 1)))
        collection.delete(range(300))
    return collection


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"v": 1}, "int float"),
        ({"v": np.float32(1)}, "int float"),
        ({"v": True}, "true"),
        ({"v": np.True_}, "true"),
        ({"v": "1"}, "text"),
        ({"v": None}, "null"),
        ({"v": 2**53}, ""),
        ({"v": {"$gt": 2.0**53, "$lt": 10**30}}, "big"),
        ({"v": {"$gte": 1}}, "int float list big"),
        ({"v": {"$gt": 2, "$lt": 3}}, "list"),
        ({"v": {"$lt": "e"}}, "text list"),
        ({"v": {"$ne": 5}}, all_but("list")),
        ({"v": {"$nin": [0, 1]}}, all_but("list", "int", "float")),
        ({"v": {"$in": {"1", 5}}}, "text list"),
        ({"v": {"$in": {"1": 0}.keys()}}, "text"),
        ({"v": {"$in": range(2, 9)}}, "list"),
        ({"v": {"$in": np.array([1, 7])}}, "int float"),
        ({"v": {"$in": np.array([NOON], "M8[ns]")}}, "naive"),
        ({"v": {"$in": []}}, ""),
        ({"v": {"$nin": []}}, all_but()),
        ({"v": {"$contains": "drama"}}, "list word"),
        ({"v": {"$contains": "dram"}}, "word"),
        ({"v": {"$contains": 1}}, ""),
        ({"v": {"$exists": False}}, "nested dotted"),
        ({"v": {"$not": {"$gte": 1}}}, all_but("int", "float", "list", "big")),
        ({"v": {"$lte": NOON}}, "naive date"),
        ({"v": {"$gt": NOON.date()}}, "naive aware"),
        ({"v": {"$gte": NOON.date(), "$lt": NOON}}, "date"),
        ({"v": dt.datetime(2024, 5, 1, tzinfo=dt.UTC)}, "date"),
        ({"v": {"$prefix": "dr"}}, "list"),
        ({"v": {"$elemMatch": {"$gt": 2, "$lt": 3}}}, ""),
        ({"v": {"$elemMatch": {"$gt": 2, "$lt": 6}}}, "list"),
        ({"$id": "int"}, "int"),
        ({"$id": {"$in": ["int", "absent", 2**70]}}, "int"),
        ({"$id": {"$ne": "int"}}, all_but("int")),
        ({"$id": {"$prefix": "n"}, "v": {"$exists": True}}, "null nan naive"),
        ({"$id": {"$gt": "text", "$lte": "word"}}, "true word"),
        ({"$id": {"$contains": "at"}}, "float date"),
        ({"v": dt.datetime.fromisoformat("2024-05-01T14:00+02:00")}, "aware"),
        ({"v": np.datetime64("2024-05-01")}, "date"),
        ({"a.b": 1}, "nested"),
        ({"a.b": 2, "a": {"$exists": True}}, "dotted"),
        ({}, all_but()),
        ({"$and": []}, all_but()),
        ({"$or": []}, ""),
    ],
)
def test_the_documented_meanings(samples, where, expected):
    assert {record.id for record in samples.scan(where=where)} == set(expected.split())


def test_many_distinct_strings(db):
    names = [{"name": f"user-{i:05}"} for i in range(66_000)]  # more than 16-bit codes hold
    collection = filled(db, np.ones((66_000, 1)), names, auto_train=False)
    assert [record.id for record in collection.scan(where={"name": "user-65999"})] == [65_999]
    assert collection.count({"name": {"$gte": "user-00250", "$lt": "user-65600"}}) == 65_350
    assert collection.count({"name": {"$in": [each["name"] for each in names[::7]]}}) == 9429
    assert collection.count({"name": {"$contains": "-6553"}}) == 10


@pytest.mark.parametrize(
    "read",
    [
        lambda films, where: films.count(where),
        lambda films, where: list(films.scan(where=where)),
        lambda films, where: films.search([1], where=where),
        lambda films, where: films.search_many([[1]], where=where),
        lambda films, where: films.recommend([0], where=where),
        lambda films, where: films.within([1], max_distance=1, where=where),
        lambda films, where: list(films.neighbors(where=where)),
        lambda films, where: films.search([1], group_by="yaer"),
    ],
)
def test_an_unknown_field_warns_at_the_callers_line_with_the_closest_name(db, read):
    films = filled(db, [[1], [2]], [{"year": 1999, "title": "a"}, {}])
    with pytest.warns(pqdb.UnknownFieldWarning, match="'yaer'; the closest is 'year'") as caught:
        read(films, {"$or": [{"title": "a"}, {"yaer": {"$ne": 1}}]})
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"yaer": {"$ne": 1}}, "closest is 'year'"),
        ({"yaer": {"$exists": False}}, "closest is 'year'"),
        ({}, "where is empty"),
        ({"$and": []}, r"where\['\$and'\] is empty"),
        ({"$or": []}, "is empty"),
        ({"$or": [{"year": 1}, {}]}, r"\[1\] is empty"),
        ({"year": {"$nin": []}}, "is empty"),
        ({"year": {"$prefix": ""}}, "is empty"),
        ({"$id": {"$nin": []}}, "is empty"),
        ({"$not": {"year": {"$in": []}}}, "is empty"),
        ({"year": {"$not": {"$in": []}}}, "is empty"),
    ],
)
def test_delete_refuses_what_may_be_a_slip(db, where, message):
    films = filled(db, [[1], [2]], [{"year": 1999}, {}])
    for ids in (None, [0, 1]):
        with pytest.raises(pqdb.InvalidInput, match=message):
            films.delete(ids, where=where)
    assert films.delete(where={"year": {"$in": []}}) == 0
    assert len(films) == 2


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("v = 1", "where: expected a dict, got str 'v = 1'"),
        ([{"v": 1}], "where: expected a dict, got list"),
        ({1: 1}, "where: fields and operators are named by str, got int 1"),
        ({"v": {10**5000: 1}}, "where['v']: fields and operators are named by str"),
        ({"$gt": 1}, "where['$gt']: expected a field"),
        ({"$and": {"v": 1}}, "where['$and']: expected a list of filters"),
        ({"$not": [{"v": 1}]}, "where['$not']: expected a dict"),
        ({"$or": [{"v": 1}, {"v": {"$gte ": 1}}]}, "where['$or'][1]['v']['$gte ']: unknown operator"),
        ({"a": {"b": 1}}, 'a nested field is named "a.b"'),
        ({"v": {}}, "where['v']: expected a value or an operator"),
        ({"v": [1, 2]}, "use $in"),
        ({"v": np.array([1, 2])}, "use $in"),
        ({"v": {"$eq": {"b": 1}}}, "expected a single value"),
        ({"v": float("nan")}, "where['v']: float nan cannot be compared"),
        ({"v": 10**400}, "cannot be compared"),
        ({"v": "\ud800"}, "cannot be compared"),
        ({"v": 1j}, "cannot be compared"),
        ({"v": {"$gt": None}}, "where['v']['$gt']: expected a number, text or date"),
        ({"v": {"$lt": True}}, "expected a number, text or date"),
        ({"v": {"$in": "abc"}}, "where['v']['$in']: expected a list"),
        ({"v": {"$in": [1, [2]]}}, "where['v']['$in'][1]: expected a single value"),
        ({"v": {"$in": range(10**30)}}, "limit of 1,000,000"),
        ({"v": {"$prefix": 1}}, "where['v']['$prefix']: expected a str"),
        ({"v": {"$elemMatch": 1}}, "where['v']['$elemMatch']: expected a dict"),
        ({"v": {"$elemMatch": {"$id": 1}}}, "expected a field, $and"),
        ({"$id": 1.5}, "an id is an int or a str"),
        ({"$id": {"$in": [1, True]}}, "where['$id']['$in'][1]: an id is an int or a str"),
        ({"$id": {"$exists": True}}, "$id takes one of"),
        ({"v": {"$exists": 1}}, "expected True or False"),
    ],
)
def test_a_malformed_filter_is_pointed_at(samples, where, message):
    for call in (samples.count, samples.scan, samples.delete, lambda where: samples.search([1], where=where)):
        with pytest.raises(pqdb.InvalidInput) as caught:
            call(where=where)
        assert message in str(caught.value)


def test_the_limits_of_a_filter(samples):
    deep, shared, circle = {"v": "1"}, {}, {}
    for _ in range(31):
        deep, shared = {"$and": [deep]}, {"$or": [shared, shared]}
    circle["$not"] = circle
    assert samples.count(deep) == 1
    assert samples.count({"$or": [{"v": i} for i in range(1, 10_000)]}) == 3
    for where, message in [
        ({"$not": deep}, "32 levels"),
        (circle, "32 levels"),
        (shared, "10,000 conditions"),
        ({"$or": [{"v": i} for i in range(10_000)]}, "10,000 conditions"),
        ({"v": {"$in": [1], "$nin": [2] * 1_000_000}}, "1,000,000 listed values"),
    ]:
        with pytest.raises(pqdb.InvalidInput, match=message):
            samples.count(where)
