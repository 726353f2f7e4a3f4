"""Databases of both released formats, with lists of dicts that neither indexed, open whole."""

import shutil
import subprocess

import numpy as np
import pytest

import pqdb
from pqdb.indexes.columns import runs
from tests.api.reference import counted, in_order, matches
from tools import released
from tools.faults import migration
from tools.make_fixture import FIXTURES, product_of, shop_rows, vectors_of

pytestmark = pytest.mark.filterwarnings("error")
ROWS = shop_rows()
FILTERS = [
    {"variants.colour": "teal"},
    {"variants.colour": {"$ne": "teal"}},
    {"variants.size": {"$exists": False}},
    {"variants": {"$elemMatch": {"colour": "blue", "size": {"$gt": 40}}}},
    {"title": {"$prefix": "mul"}},
]


@pytest.fixture(params=["read-only", "after a write", "after upkeep", "restored"])
def opened(request, tmp_path):
    def open_fixture(number):
        path = shutil.copytree(FIXTURES / f"format-{number}-shop", tmp_path / "copy")
        if request.param == "restored":
            pqdb.restore(path, path := tmp_path / "restored")
        db = pqdb.open(path, readonly=request.param == "read-only")
        request.addfinalizer(db.close)
        if request.param == "after a write":  # a flush, in a transaction that upkeep has to wait for
            block = db.transaction()
            block.__enter__()
            request.addfinalizer(lambda: block.__exit__(None, None, None))
            db["films"].insert(range(5000, 5300), vectors_of(range(300)), [product_of(2)] * 300)
            db["films"].delete(range(5000, 5300))
        if request.param == "after upkeep":
            db["films"].configure()
            db["films"].wait()
            assert migration.contents(path)[0] == 3
        return db

    return open_fixture


@pytest.mark.parametrize("number", [1, 2])
def test_rows_read_back_and_their_lists_of_dicts_match(opened, number):
    db = opened(number)
    films, ids = db["films"], sorted(ROWS)
    for where in FILTERS:
        expected = {id for id, row in ROWS.items() if matches(row, where)}
        assert {record.id for record in films.scan(where=where)} == expected and expected
    assert {record.id: record.metadata for record in films} == ROWS
    assert np.array_equal([record.vector for record in films.get(ids)], vectors_of(ids))
    assert films.facets("variants.size") == counted(ROWS, "variants.size")
    page = films.scan(order_by="-variants.size", limit=30)
    assert [record.id for record in page] == in_order(ROWS, ["-variants.size"])[:30]
    assert films.info().trained and films.search(vectors_of([7]), 1).distances[0] < 1e-6
    assert db.verify() == []


def test_text_and_spaces_of_format_2(opened):
    db = opened(2)
    films, notes = db["films"], db["notes"]
    red = {id for id, row in ROWS.items() if matches(row, {"variants.colour": "dark red"})}
    assert set(films.search(text="red", k=5000).ids) == red
    assert films.search(text="number1999").ids == [1999]
    assert set(films.missing("picture")) == ROWS.keys() - set(range(100, 200))
    assert np.array_equal(films.get(150).vectors["picture"], vectors_of([150])[0, :2])
    assert notes.metadata == {"owner": "Å"} and notes.search(text="word7 kept").ids == [7, "a"]


def head_of(collection):
    return collection._read(lambda local: local.view.head)


def test_the_fixture_has_patches_and_a_tail(tmp_path):
    with pqdb.open(shutil.copytree(FIXTURES / "format-2-shop", tmp_path / "copy")) as db:
        assert head_of(db["films"]).patched and db["films"]._read(lambda local: local.view.tail.rows)


@pytest.mark.parametrize("number", [1, 2])
def test_upkeep_stores_what_readers_had_to_work_out(tmp_path, number, monkeypatch):
    with pqdb.open(shutil.copytree(FIXTURES / f"format-{number}-shop", tmp_path / "copy")) as db:
        db["films"].update_metadata(0, {"seen": True})
        db["films"].wait()
    monkeypatch.delattr(runs.Run, "_amend")
    with pqdb.open(tmp_path / "copy", readonly=True) as db:
        assert db["films"].facets("variants.colour") == counted(ROWS, "variants.colour")
        assert number == 1 or not head_of(db["films"]).index("text").is_stale


@pytest.mark.needs("fork")
def test_a_running_0_2_refuses_format_3_by_name(tmp_path):
    try:
        tree = released.unpack(released.BY_FORMAT[2], tmp_path / "released")
    except (subprocess.CalledProcessError, FileNotFoundError):
        pytest.skip("needs the repository's history")
    path = shutil.copytree(FIXTURES / "format-2-shop", tmp_path / "copy")
    with pqdb.open(path) as db, released.Interpreter(tree) as old:
        old.run("db = pqdb.open(path); notes = db['notes']", path=path)
        old.run("notes.delete(0)")
        assert 0 not in db["notes"]
        db["films"].delete(0)
        for call in ("len(notes)", "notes.delete(1)", "db.collections()", "pqdb.open(path)"):
            with pytest.raises(released.Failed, match="UnsupportedFormat: the database has format 3"):
                old.run(call)
        assert db.verify() == []
