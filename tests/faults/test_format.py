"""Databases that pqdb 0.1 wrote, in format 1, open whole: as they are, upgraded, and restored."""

import shutil
import subprocess

import numpy as np
import pytest

import pqdb
from pqdb.store import keys
from tests import oracle
from tests.faults.support import Kind, damage, file_size, files_up_to, layout_of
from tools import released
from tools.faults import migration
from tools.faults.processes import Child
from tools.make_fixture import COLLECTIONS, FIXTURES, ROWS, UNTRAINED, id_of, metadata_of, vectors_of

IDS, VECTORS = list(map(id_of, ROWS)), vectors_of(ROWS)


def copy_of(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / "copy")


@pytest.fixture(params=["as it is", "upgraded", "restored"])
def opened(request, tmp_path):
    def open_fixture(name):
        path = copy_of(name, tmp_path)
        if request.param == "restored":
            pqdb.restore(path, path := tmp_path / "restored")
        db = pqdb.open(path, sync=False)
        if request.param == "upgraded":
            db["films"].configure()
        request.addfinalizer(db.close)
        assert migration.contents(path)[0] == (1 if request.param == "as it is" else 3)
        return db

    return open_fixture


@pytest.fixture
def stored(opened):
    return opened("format-1")


def test_the_fixture_holds_every_kind_of_value():
    assert {keys.split(key)[1] for key in layout_of(FIXTURES / "format-1").values} == set(Kind) - {Kind.PATCH}


def test_options_and_tuning_queries_are_kept(stored):
    assert stored.collections() == sorted([*COLLECTIONS, "empty"])
    for name, options in COLLECTIONS.items():
        expected = {"auto_train": False, "keep": "codes" if name == "codes" else "float32"} | options
        assert expected.items() <= vars(stored[name].info()).items()
    queries = stored["films"]._read(lambda local: local.txn.load(local.view.head.number, Kind.QUERIES))
    assert np.array_equal(queries, vectors_of(range(1000, 1020)))


def test_an_untrained_collection_with_every_kind_of_recent_write(opened):
    films = opened("format-1-untrained")["films"]
    expected = {id_of(row): (id_of(row), vectors_of([row])[0], metadata_of(row)) for row in ROWS}
    expected[4][2]["note"] = "only the metadata changed"
    expected[5][1][:] = vectors_of([-5])
    for _ in range(2):
        assert {record.id: record for record in films} == expected
        assert films.search(vectors_of([-5]), 1, where={"year": 1995}, exact=True).ids == [5]
        assert films.delete(where={"flushed": True}) == films.delete(where={"logged": True}) == 0
        films.train()
    assert {
        name: getattr(films.info(), name.replace("recall", "target_recall")) for name in UNTRAINED
    } == UNTRAINED


@pytest.mark.parametrize("name", COLLECTIONS)
def test_the_fixture_reads_back_and_is_searched_through_its_index(stored, name):
    collection, queries = stored[name], vectors_of(range(2000, 2020))
    records = collection.get(IDS)
    assert len(collection) == len(ROWS) and collection.info().trained
    assert [each.id for each in records] == IDS
    error = np.linalg.norm([each.vector for each in records] - VECTORS) / np.linalg.norm(VECTORS)
    assert error < 0.5 if name == "codes" else error == 0
    found = [
        list(map(IDS.index, ids)) for ids in collection.search_many(queries, nprobe=1000, candidates=30).ids
    ]
    assert oracle.recall(COLLECTIONS[name]["metric"], VECTORS, queries, found, 10) > (
        0.5 if name == "codes" else 0.9
    )


def test_the_fixtures_metadata_reads_back_and_is_filtered(stored):
    metadata = list(map(metadata_of, ROWS))
    wanted = [each for each in metadata if each and each["year"] >= 2010 and "a" in each["tags"]]
    assert [each.metadata for each in stored["films"].get(IDS)] == metadata
    assert stored["films"].count({"year": {"$gte": 2010}, "tags": "a"}) == len(wanted)


@pytest.mark.filterwarnings("ignore::pqdb.TrainingWarning")
def test_the_fixture_takes_writes_and_upkeep(stored):
    for name in COLLECTIONS:
        stored[name].insert(range(1000, 1300), vectors_of(range(1000, 1300)))
        assert stored[name].delete(IDS[:100]) == 100
    stored["films"].train()
    stored.compact()
    assert stored.verify() == [] and {len(stored[name]) for name in COLLECTIONS} == {len(ROWS) + 200}


def test_old_codes_alone_warn_of_rows_that_fit_badly_and_store_them(stored):
    with pytest.warns(pqdb.TrainingWarning, match="fit the codebooks badly") as caught:
        stored["codes"].insert("far", VECTORS[0] + 1000)
    assert [warning.filename for warning in caught] == [__file__]
    assert stored["codes"].search(VECTORS[0], among=["far"]).ids == ["far"]
    with pytest.raises(pqdb.InvalidInput, match="needs the vectors"):
        stored["codes"].train()


def test_the_fixture_takes_another_space(stored):
    films = stored["films"]
    films.add_space("next", 2)
    films.update_vectors(IDS, {"next": VECTORS[:, :2] + 20})
    films.rename_space("next", "default", replace=True)
    assert stored.verify() == [] and films.get(IDS[7]) == (IDS[7], VECTORS[7, :2] + 20, metadata_of(ROWS[7]))


@pytest.mark.parametrize("readonly", [True, False])
def test_reading_and_refused_writes_change_no_byte(tmp_path, readonly):
    with pqdb.open(copy_of("format-1", tmp_path), readonly=readonly) as db:
        assert all(len(db[name].search(VECTORS[0])) == 10 for name in COLLECTIONS)
        db.backup(tmp_path / "backup")
        with pytest.raises(pqdb.ReadOnly if readonly else pqdb.AlreadyExists):
            db["films"].insert(IDS[0], VECTORS[0])
    assert (db.path / "data.mdb").read_bytes() == (FIXTURES / "format-1" / "data.mdb").read_bytes()


@pytest.mark.parametrize("kind", [Kind.TIP, Kind.HEAD], ids=lambda kind: kind.name)
def test_a_damaged_collection_does_not_stop_the_upgrade(tmp_path, kind):
    damage(path := copy_of("format-1", tmp_path), kind)
    with pqdb.open(path) as db:
        db["halves"].delete(IDS[0])
        with pytest.raises(pqdb.Corrupt):
            len(db["films"])
        db.drop_collection("films")
        assert db.verify() == []


@pytest.mark.needs("resource limits")
def test_a_full_disk_leaves_format_1_whole(tmp_path):
    def write(path):
        with files_up_to(file_size(path)), pqdb.open(path) as db, pytest.raises(pqdb.DiskFull):
            db["films"].insert(range(1000, 1200), vectors_of(range(200)))

    before = migration.contents(path := copy_of("format-1", tmp_path))
    Child(write, path).result()
    assert migration.contents(path) == before and before[0] == 1


def test_kills_during_the_upgrade_lose_nothing(tmp_path):
    assert migration.run(tmp_path, kills=4)["kills"] == 4


@pytest.mark.needs("fork")
def test_the_upgrade_is_safe_beside_a_running_release(tmp_path):
    try:
        tree = released.unpack(released.RELEASED, tmp_path / "released")
    except (subprocess.CalledProcessError, FileNotFoundError):
        pytest.skip("needs the repository's history")
    with pqdb.open(copy_of("format-1-untrained", tmp_path)) as db, released.Interpreter(tree) as old:
        films = db["films"]
        old.run("db = pqdb.open(path); films = db['films']", path=db.path)
        for ids in ([9000], list(range(9001, 9400)), [0], IDS[:300]):  # into its tail, and into blocks
            assert len(list(films)) == len(films)
            old.run("films.upsert(ids, rows)", ids=ids, rows=vectors_of(range(7, 7 + len(ids))))
            assert np.array_equal(
                [each.vector for each in films.get(ids)], vectors_of(range(7, 7 + len(ids)))
            )
        old.run("snapshot = db.snapshot(); snapshot.__enter__()")
        films.delete(9000)
        assert old.value("9000 in films")
        old.run("snapshot.__exit__(None, None, None)")
        trainer = (
            "db._environment.write(lambda txn: pqdb.storage.view.view_by_number(db._environment, txn, 1))"
        )
        for call in (
            "len(films)",
            "films.delete(0)",
            "db.drop_collection('films')",
            trainer,
            "pqdb.open(path)",
        ):
            with pytest.raises(released.Failed, match="UnsupportedFormat: the database has format 3"):
                old.run(call)
        assert db.verify() == [] and len(films) == len(ROWS) + 399
