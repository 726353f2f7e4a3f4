"""What a process has worked out from a field outlasts the writes that leave it alone, and no others."""

import contextlib
import random

import numpy as np
import pytest

from pqdb.indexes.columns import reading, view
from pqdb.indexes.columns.points import points_of
from tests.api.reference import counted, in_order, matches
from tests.api.support import filled

URL = "https://example.org/" + "folder/" * 9


def answers(rows):
    return (
        sorted(record.id for record in rows.scan(where={"a.n": {"$gte": 3}, "flag": {"$ne": 1}})),
        [record.id for record in rows.scan(order_by="-url", limit=5)],
        rows.facets("a.n", limit=None),
        {hit.id: hit.parts["a.n"] for hit in rows.search([1], 1000, boost=[{"field": "a.n"}])},
    )


def expected(model):
    return (
        sorted(id for id, row in model.items() if matches(row, {"a.n": {"$gte": 3}, "flag": {"$ne": 1}})),
        in_order(model, ["-url"])[:5],
        counted(model, "a.n"),
        {id: row["a"]["n"] for id, row in model.items()},
    )


def test_small_writes_and_rollbacks(db, columns):
    rng = random.Random(0)

    def fields():
        return {
            "a": {"n": rng.randrange(6)},
            "flag": rng.choice([1, True]),
            "url": f"{URL}{rng.random()}",
            "other": rng.random(),
        }

    def write(model):
        roll, id = rng.random(), rng.choice([*in_order(model, ["-url"])[:3], rng.choice(list(model))])
        if roll < 0.1:
            rows.delete(id)
            del model[id]
        elif roll < 0.2:
            model[id := rng.randrange(400)] = fields()
            rows.upsert(id, [1], model[id])
        else:
            change = dict([rng.choice(list(fields().items()))])
            rows.update_metadata(id, change)
            model[id] = model[id] | change

    model = {id: fields() for id in range(300)}
    rows = filled(db, np.ones((300, 1)), list(model.values()), auto_train=False)
    for turn in range(220):
        if turn % 10 == 0:
            with contextlib.suppress(ZeroDivisionError), db.transaction():
                write(undone := dict(model))
                assert answers(rows) == expected(undone)
                raise ZeroDivisionError
        for _ in range(rng.choice([1, 1, 2])):
            write(model)
        assert answers(rows) == expected(model)


@pytest.mark.parametrize("columns", ["kernels"], indirect=True)
def test_a_write_to_another_field_rebuilds_nothing(db, columns, monkeypatch):
    rows = filled(db, np.ones((300, 1)), [{"n": n % 3} for n in range(300)])
    assert rows.count({"n": 1}) == 100
    rows.update_metadata(1, {"other": 1})
    monkeypatch.delattr(view, "tail_runs")
    assert rows.count({"n": 1}) == 100


def test_long_strs_are_put_in_order_once(db, monkeypatch):
    model = {id: {"url": f"{URL}{id * 7919 % 3000:04}"} for id in range(3000)}
    rows, read, values_at = filled(db, np.ones((3000, 1)), list(model.values())), [], reading.values_at
    list(rows.scan(order_by="url", limit=10))
    monkeypatch.setattr(reading, "values_at", lambda *given: read.append(len(given[-1])) or values_at(*given))
    model[5] = {"url": URL + "0001a"}
    rows.update_metadata(5, model[5])
    assert [record.id for record in rows.scan(order_by="url", limit=10)] == in_order(model, ["url"])[:10]
    assert 0 < sum(read) < 300


@pytest.mark.parametrize("step", [1, -1])
def test_rows_that_arrive_in_order_are_spread_over_a_boosts_buckets(db, step):
    rows = db.create_collection("rows", 1, auto_train=False)
    for ids in (range(20_000), range(20_000, 21_000), range(21_000, 22_000)):
        rows.insert(ids, np.ones((len(ids), 1)), [{"at": step * id} for id in ids])
    points = rows._read(lambda local: points_of(local.txn, local.view, "at", "number"))
    assert np.bincount(points.buckets[:22_000]).max() < 200
