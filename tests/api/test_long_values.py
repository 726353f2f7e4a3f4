"""Values that a column cannot hold whole: those that start alike, and prose that it leaves out."""

import datetime as dt
import itertools
import random
import subprocess
import threading

import numpy as np
import pytest

import pqdb
from pqdb.indexes.columns import leaves, runs
from tests.api.reference import BYTES, TEXTS, assert_browses_alike, matches, random_filter, random_metadata
from tests.api.support import filled
from tools import released

STEM = "https://example.org/" + "archive/" * 8


def _ids(collection, where, **options):
    return {record.id for record in collection.scan(where=where, **options)}


@pytest.fixture
def rows_read(monkeypatch):
    """How many rows each look at the records was for."""
    counts, holds = [], leaves.Read.holds
    monkeypatch.setattr(
        leaves.Read, "holds", lambda self, slots: counts.append(len(slots)) or holds(self, slots)
    )
    return counts


def test_only_the_remaining_rows_are_read(db, columns, rows_read):
    pages = filled(db, np.ones((2000, 1)), [{"url": f"{STEM}{n}", "site": n % 100} for n in range(2000)])
    assert _ids(pages, {"url": f"{STEM}77"}) == {77}
    assert _ids(pages, {"url": {"$in": [f"{STEM}{n}" for n in (5, 1999, 2000)]}}) == {5, 1999}
    assert pages.count({"url": {"$ne": f"{STEM}77"}}) == 1999
    assert rows_read == []
    assert _ids(pages, {"url": {"$contains": "/19"}, "site": 7}) == {1907}
    assert pages.search([1], where={"url": {"$not": {"$contains": "/19"}}}, among=[19, 20, 190]).ids == [20]
    assert _ids(pages, {"site": 7, "$or": [{"url": {"$gte": f"{STEM}9"}}, {"site": 8}]}) == {907}
    assert rows_read == [20, 3, 20]


def test_texts_are_found_behind_every_kind_of_value(db, columns):
    """Each width of msgpack's headers, and parts at each place of a text."""
    before = [None, True, 0.5, -1, dt.date(2024, 1, 1), dt.time(1), dt.timedelta(0), dt.timedelta(0, 10)]
    before += [sign * 2**bits for bits in (6, 7, 15, 31, 62) for sign in (1, -1)]
    for size in (3, 20, 40, 300, 70_000):
        before += [
            "t" * size,
            b"b" * size,
            [1] * size,
            {str(n): [n, "needle"] for n in range(min(size, 300))},
        ]
    texts = ["-" * at + "needle" + "-" * (140 - at) for at in range(141)] + ["n" * 200 + "eedl", "needl" * 30]
    model = [
        {"before": before[n % len(before)], "text": text, "doc": {"text": "-", "a": {"text": text}}}
        for n, text in enumerate(texts)
    ]
    model += [{"doc": {"a": {"text": texts[0]}}, "doc.a": {"text": text}} for text in (texts[0], texts[-1])]
    docs = filled(db, np.ones((len(model), 1)), model)
    assert _ids(docs, {"text": {"$contains": "needle"}}) == set(range(141))
    assert _ids(docs, {"doc.a.text": {"$contains": "needle"}}) == {*range(141), 143}
    assert _ids(docs, {"text": {"$gt": texts[100], "$lte": texts[90]}}) == set(range(90, 100))


def test_prose_is_not_stored_twice_and_filters_alike(db, columns):
    rng, model = random.Random(0), {}
    docs = db.create_collection("docs", text=["text", "mixed", "a.b"])
    for size in (700, 270, 30, 270, 270):
        written = {id: random_metadata(rng) for id in rng.sample(range(900), size)}
        docs.upsert(list(written), None, list(written.values()))
        model |= written
        for where in (random_filter(rng) for _ in range(25)):
            assert _ids(docs, where) == {id for id in model if matches(model[id], where)}, where
        for _ in range(5):
            assert_browses_alike(docs, model, rng)
    essays = db.create_collection("essays", text="body")
    essays.insert(range(3000), None, [{"body": f"{n} {STEM}"} for n in range(3000)])
    assert essays.health().disk["filter columns"] < 3 * 3000


def test_left_out_values_are_read_once_and_right_for_each_snapshot(db, monkeypatch):
    docs, ids, reads = db.create_collection("docs", text="body"), range(3000), []
    docs.insert(ids, None, [{"body": f"{STEM}{n}", "n": n} for n in ids])
    original = runs.Run._with_long_values
    monkeypatch.setattr(
        runs.Run, "_with_long_values", lambda run, *rest: reads.append(run.rows) or original(run, *rest)
    )

    def rewrite(rows):
        docs.update_metadata(rows, [{"body": "short"}] * len(rows))
        assert docs.count({"body": f"{STEM}{rows[0]}"}) == 0

    docs.count({"n": 1})
    with pytest.raises(KeyError), db.transaction():
        rewrite(range(300))
        raise KeyError
    with db.snapshot():
        later = threading.Thread(target=rewrite, args=[range(300, 600)])
        later.start()
        later.join()
        assert docs.count({"body": f"{STEM}300"}) == 1
    assert docs.count({"body": f"{STEM}0"}) == 1
    assert reads == [3000] * 3
    rewrite(range(600, 900))
    assert reads == [3000] * 3


@pytest.mark.needs("fork")  # as 0.1 does
def test_long_values_that_format_1_cut_are_told_apart(tmp_path, columns):
    try:
        tree = released.unpack(released.RELEASED, tmp_path / "released")
    except (subprocess.CalledProcessError, FileNotFoundError):
        pytest.skip("needs the repository's history")
    rng, path = random.Random(0), tmp_path / "old.pqdb"
    model = {id: random_metadata(rng) for id in range(700)}
    with released.Interpreter(tree) as old:
        old.run("db = pqdb.open(path); c = db.create_collection('c', 1, auto_train=False)", path=path)
        for size in (700, 260, 20):
            written = {id: random_metadata(rng) for id in rng.sample(range(700), size)}
            old.run("c.upsert(list(rows), [[1]] * len(rows), list(rows.values()))", rows=written)
            model |= written
        old.run("c.delete(range(5)); db.close()")
    model = {id: metadata for id, metadata in model.items() if id >= 5}
    with pqdb.open(path, sync=False) as db:
        docs, same = db["c"], list(model)[:400]
        for step in (dict, lambda: docs.upsert(same, [[1]] * 400, [model[id] for id in same]), db.compact):
            step()
            for field, value in itertools.product(["text", "mixed"], TEXTS + BYTES):
                assert docs.count({field: value}) == sum(
                    matches(each, {field: value}) for each in model.values()
                )
            for _ in range(5):
                assert_browses_alike(docs, model, rng)
            assert db.verify() == []


def test_a_substring_of_few_values_needs_no_row(db, columns, rows_read):
    names = ["red", "dark red", "blue", 7, None]
    paints = filled(db, np.ones((2000, 1)), [{"name": names[n % 5], "n": n} for n in range(2000)])
    assert _ids(paints, {"name": {"$contains": "red"}}) == {n for n in range(2000) if n % 5 < 2}
    assert paints.count({"n": {"$lt": 1000}, "name": {"$not": {"$contains": "e"}}}) == 400
    assert paints.count({"name": {"$contains": "green"}}) == 0
    assert rows_read == []
