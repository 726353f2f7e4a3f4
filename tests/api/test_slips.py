"""Misspelt fields and operands of the wrong type: reads say so, and writes never depend on them."""

import contextlib
import datetime as dt
import random
import time
import warnings

import numpy as np
import pytest

import pqdb
from tests.api.reference import matches
from tests.api.support import filled

pytestmark = pytest.mark.filterwarnings("error")
NOON = dt.datetime(2024, 5, 1, 12)
ZONED = NOON.replace(tzinfo=dt.UTC)


@pytest.fixture(params=["in the tail", "stored"])
def make(request, db):
    def make(rows, **options):
        collection = filled(db, np.ones((len(rows), 1)), rows, auto_train=False, **options)
        if request.param == "stored":
            flush(collection)
        return collection

    return make


def flush(collection):
    collection.insert(range(10_000, 10_300), np.ones((300, 1)))
    collection.delete(range(10_000, 10_300))


def test_no_misspelling_deletes_after_many_fields_have_gone(db):
    rows = filled(db, np.ones((1000, 1)), [{f"field {i}": 1} for i in range(1000)])
    rows.delete(range(1000))
    rows.insert([0, 1], np.ones((2, 1)), [{"status": 1}, {"status": 2}])
    db.compact()
    for name in ["field 7", *(f"stataus{i}" for i in range(1000))]:
        with pytest.raises(pqdb.InvalidInput, match="the closest is 'status'; nothing was deleted"):
            rows.delete(where={name: {"$ne": 1}})
    assert len(rows) == 2


def test_a_harmless_write_returns_0(db):
    rows = db.create_collection("rows", 1)
    for _ in range(2):
        assert rows.delete(where={"file": "a"}) == 0
        assert rows.delete(where={"file": {"$exists": True}}) == 0
        assert rows.delete(where={"title": "absent", "file": {"$ne": "a"}}) == 0
        assert rows.delete(["absent"], where={"file": {"$ne": "a"}}) == 0
        assert rows.delete(where={"expires": {"$lt": NOON}, "tags": "a"}) == 0
        assert rows.delete(where={"title": None}) == 0
        assert rows.update_metadata(where={"file": "a"}, metadata={"seen": True}) == 0
        rows.upsert(0, [1], {"title": "x", "expires": None, "tags": []})
    assert rows.delete(where={"$or": [{"title": "x"}, {"file": {"$ne": "a"}}]}) == 1


def test_a_harmless_write_warns_of_a_near_miss(make):
    with pytest.warns(pqdb.UnknownFieldWarning, match="'yaer'; the closest is 'year'") as caught:
        assert make([{"year": 1}]).delete(where={"yaer": 1}) == 0
    assert caught[0].filename == __file__


def test_hints_come_from_live_rows(make):
    rows = make([{"shared_with": {"someone": 1}}, {"shared": 1}, {"shared_with": {"someone2": 1}}])
    rows.delete(0)
    rows.update_metadata(2, unset=["shared_with"])
    for _ in range(2):
        for name in ("shared_with.someon", "shared_with.someone"):
            with pytest.warns(pqdb.UnknownFieldWarning, match="the closest is 'shared'$"):
                rows.count({name: 1})
            with pytest.raises(pqdb.InvalidInput, match="the closest is 'shared';"):
                rows.delete(where={name: {"$ne": 1}})
        flush(rows)


ROW = {"at": ZONED, "year": 1999, "ok": True, "tags": ["a"], "by": {"name": "x"}, "parts": [{"n": 1}]}
ROW |= {"iso": "2024-05-01", "spot": [48.9, 2.4], "grid": [[1]]}


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"at": {"$lt": NOON}}, "holds datetimes with a time zone, not datetimes without a time zone"),
        ({"at": {"$gt": NOON.date(), "$lt": 1e10}}, "not numbers"),
        ({"iso": {"$lt": NOON.date()}}, "holds strs, not dates or datetimes"),
        ({"year": "1999"}, "'year' holds numbers, not strs"),
        ({"year": {"$ne": "1999"}}, "holds numbers, not strs"),
        ({"year": {"$nin": [5, "1999"]}}, "holds numbers, not strs"),
        ({"year": {"$not": {"$contains": 1999}}}, "holds numbers, not lists of numbers"),
        ({"year": {"$prefix": "19"}}, "holds numbers, not strs"),
        ({"ok": {"$ne": 1}}, "holds bools, not numbers"),
        ({"tags": {"$ne": 1}}, "holds lists of strs, not numbers"),
        ({"grid": {"$ne": 1}}, "holds nested lists, not numbers"),
        ({"by": {"$ne": "x"}}, "holds dicts, not strs"),
        ({"by": {"$not": {"$elemMatch": {"name": "x"}}}}, "holds dicts, not lists of dicts"),
        ({"parts": {"$ne": 1}}, "holds lists of dicts, not numbers"),
        ({"parts": {"$elemMatch": {"n": {"$ne": "1"}}}}, "'parts.n' holds numbers, not strs"),
        ({"$not": {"spot": {"$within": {"lat": 48.9, "lon": 2.4, "metres": 9}}}}, "'spot"),
        ({"$id": {"$ne": "0"}}, "the ids are ints, not strs"),
    ],
)
def test_an_operand_that_no_value_can_meet(make, where, message):
    rows = make([ROW, {}])
    for _ in range(2):
        with pytest.warns(pqdb.UnknownFieldWarning, match=message):
            rows.search([1], where=where)
    with pytest.raises(pqdb.InvalidInput, match=f"{message}.*; nothing was deleted"):
        rows.delete(where=where)
    with pytest.raises(pqdb.InvalidInput, match=f"{message}.*; nothing was changed"):
        rows.update_metadata(where=where, metadata={"x": 1})
    assert [record.metadata for record in rows] == [ROW, {}]


def test_an_order_or_a_count_that_cannot_apply_warns(make):
    rows = make([{}, ROW])
    with pytest.warns(pqdb.UnknownFieldWarning, match="lists of strs, not single values"):
        rows.scan(order_by="tags")
    with pytest.warns(pqdb.UnknownFieldWarning, match="lists of dicts, not single values"):
        rows.facets("parts")
    assert rows.facets("tags") == {"a": 1} and next(rows.scan(order_by="parts.n")).id == 1


def test_types_are_those_of_live_rows(make):
    rows = make([{"at": NOON}, {"at": ZONED}])
    assert rows.count({"at": {"$lte": NOON}}) == 1
    rows.update_metadata(0, {"at": ZONED})
    with pytest.warns(pqdb.UnknownFieldWarning, match="not datetimes without"):
        assert rows.count({"at": {"$lte": NOON}}) == 0


def test_none_is_a_slip_only_where_it_would_let_every_row_through(make):
    rows = make([{"gone": NOON}, {}])
    assert rows.count({"gone": None}) == 0 and rows.count({"gone": {"$ne": None}}) == 2
    with pytest.raises(pqdb.InvalidInput, match="not None"):
        rows.delete(where={"gone": {"$ne": None}})
    assert rows.delete(where={"gone": {"$exists": True, "$ne": None}}) == 1


@pytest.mark.parametrize("zone", [None, dt.UTC])
def test_a_date_is_its_midnight(make, zone):
    midnight = dt.datetime(2024, 5, 1, tzinfo=zone)
    rows = make([{"at": midnight + dt.timedelta(microseconds=step)} for step in (-1, 0, 1)])
    assert [record.id for record in rows.scan(where={"at": midnight.date()})] == [1]
    assert rows.delete(where={"at": {"$lt": midnight.date()}}) == 1
    assert rows.delete(where={"at": {"$lte": midnight.date()}}) == 1


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ({"field": "iso", "near": NOON.date(), "half": dt.timedelta(1)}, "strs, not dates or datetimes"),
        ({"field": "at", "near": time.time(), "half": 60}, "datetimes with a time zone, not numbers"),
        ({"field": "ok"}, "bools, not numbers"),
        ({"field": "spot", "log": True}, "lists of numbers, not numbers"),
        ({"field": "iso", "near": {"lat": 0, "lon": 0}, "half": 1}, "strs, not dicts"),
        ({"field": "by", "near": {"lat": 0, "lon": 0}, "half": 1}, "no row has the field 'by.lat'"),
        ({"where": {"year": "1999"}}, "numbers, not strs"),
    ],
)
def test_a_boost_that_cannot_apply_warns_each_time(make, term, message):
    rows = make([ROW, {}])
    for _ in range(3):
        with pytest.warns(pqdb.UnknownFieldWarning, match=message):
            rows.search(np.ones(1, np.float32), boost=[term])


@pytest.mark.parametrize(
    ("field", "message"), [("Iso", "text field 'Iso'; the closest is 'iso'"), ("year", "numbers, not strs")]
)
def test_a_text_field_without_text_warns(make, field, message):
    rows = make([ROW, {}], text=["tags", field])
    for call in (
        lambda: rows.search(text="a"),
        lambda: rows.search([1], text="a"),
        lambda: rows.search_many(None, text_each=["a"]),
        lambda: rows.configure(text=field),
    ):
        with pytest.warns(pqdb.UnknownFieldWarning, match=message):
            call()


# Each field holds one type, so an operand of any other is a slip.
VALUES = {
    "year": [1, 2, 3.5],
    "name": ["a", "ab", "b"],
    "ok": [True, False],
    "at": [ZONED + dt.timedelta(hours=step) for step in range(3)],
    "tags": ["x", "y", "z"],
    "by.age": [7, 8],
    "parts.colour": ["teal", "red"],
    "$id": [0, 5, 20],
}
WRONG = [1, "1", True, b"1", NOON, dt.timedelta(1)]


def random_row(rng):
    own = {name: rng.choice(values) for name, values in VALUES.items()}
    parts = [{"colour": rng.choice(VALUES["parts.colour"])} for _ in range(rng.randrange(3))]
    row = {name: own[name] for name in ("year", "name", "ok", "at")} | {"by": {"age": own["by.age"]}}
    row |= {"tags": rng.sample(VALUES["tags"], rng.randrange(3)), "parts": rng.choice([parts, parts, {}])}
    return {name: value for name, value in row.items() if rng.random() < 0.8}


def with_and_without_slips(rng, depth=0):
    """A filter as it was meant, and as it was typed."""
    roll = rng.random() if depth < 3 else 1
    if roll < 0.2:
        return tuple({"$not": each} for each in with_and_without_slips(rng, depth + 1))
    if roll < 0.55:
        name, pairs = rng.choice(["$and", "$or"]), [with_and_without_slips(rng, depth + 1) for _ in range(2)]
        return tuple({name: list(parts)} for parts in zip(*pairs, strict=True))
    field = rng.choice(list(VALUES))
    operators = ["$eq", "$ne", "$in", "$nin"] + ([] if field == "$id" else ["$exists"])
    operator = rng.choice(operators + ([] if field == "ok" else ["$lt", "$gte"]))
    value, other = rng.choice(VALUES[field]), rng.choice(VALUES[field])
    typed_field, typed_value, roll = field, value, rng.random()
    if roll < 0.2 and field != "$id":
        typed_field = rng.choice([field + "s", field.upper(), field[:-1]])
    elif roll < 0.4:
        wrong = ["0"] if field == "$id" else WRONG
        kinds = {int, float} if type(value) in (int, float) else {type(value)} - {dt.datetime}
        kinds |= {bool} if operator in ("$lt", "$gte") else set()
        typed_value = rng.choice([each for each in wrong if type(each) not in kinds])
    exists, is_inside = rng.random() < 0.5, field == "parts.colour" and rng.random() < 0.5

    def where(name, operand):
        condition = {
            operator: {"$in": [other, operand], "$nin": [other, operand], "$exists": exists}.get(
                operator, operand
            )
        }
        return {"parts": {"$elemMatch": {name[6:]: condition}}} if is_inside else {name: condition}

    return where(field, value), where(typed_field, typed_value)


class Undo(Exception):
    pass


@pytest.mark.parametrize("seed", range(2))
def test_a_slip_never_touches_a_row_that_would_have_been_spared(db, make, seed):
    rng, outcomes = random.Random(seed), {"refused": 0, "went on": 0, "no slip": 0}
    model = {id: random_row(rng) for id in range(40)}
    rows = make(list(model.values()))
    for turn in range(600):
        meant, typed = with_and_without_slips(rng)
        ids = rng.choice([None, None, rng.sample(range(40), 3)])
        allowed = {id for id in ids or model if matches(model[id], meant, id)}
        with contextlib.suppress(Undo), db.transaction(), warnings.catch_warnings(action="ignore"):
            try:
                if turn % 2:
                    rows.delete(ids, where=typed)
                else:
                    rows.update_metadata(ids, {"touched": True}, where=typed)
                outcome = "no slip" if repr(typed) == repr(meant) else "went on"
            except pqdb.InvalidInput:
                assert repr(typed) != repr(meant)
                outcome, allowed = "refused", set()
            touched = model.keys() - {record.id for record in rows if record.metadata == model[record.id]}
            assert touched <= allowed if outcome == "went on" else touched == allowed, (meant, typed)
            outcomes[outcome] += 1
            raise Undo
    assert min(outcomes.values()) > 50, outcomes
