"""Backup, restore and compaction."""

import mmap
import os
import stat

import numpy as np
import pytest

import pqdb
from pqdb.maintenance import copying
from pqdb.rows import rewriting
from tests.faults.support import (
    DIM,
    NOBODY,
    PATIENCE,
    VECTORS,
    Kind,
    answers,
    become_nobody,
    contents,
    damage,
    elsewhere,
    file_size,
    fill,
    in_thread,
    repeated,
    wait_until,
)
from tools.faults.processes import Child, shared_numbers, stay


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def held(path):
    with pqdb.open(path, readonly=True) as db:
        assert db.verify() == []
        return contents(db["rows"])


@pytest.fixture
def during_copying(monkeypatch):
    """Sets a call to be made, with the draft's folder, whenever values are about to be copied."""
    copy = copying._copy_rows

    def arrange(call):
        def copy_after_call(txn, draft, *rest, **options):
            call(draft)
            copy(txn, draft, *rest, **options)

        monkeypatch.setattr(copying, "_copy_rows", copy_after_call)

    return arrange


def test_a_backup_taken_during_writes_holds_one_commit(rich, tmp_path, monkeypatch):
    monkeypatch.setattr(rewriting, "_BYTES_A_TRANSACTION", 20_000)
    rows, rounds = rich["rows"], iter(range(10**9))
    write = lambda: rows.upsert(range(1300), VECTORS[:1300], [{"round": next(rounds)}] * 1300)  # noqa: E731
    write()
    with repeated(write):
        for number in range(3):
            rich.backup(tmp_path / "new" / str(number))
    for copy in (tmp_path / "new").iterdir():
        assert len({metadata.get("round") for id, (_, metadata) in held(copy).items() if id != "text"}) == 1


def test_a_backup_holds_the_snapshot_but_nothing_uncommitted(rich, expected, tmp_path):
    with rich.transaction():
        rich["rows"].delete(1)
        rich.backup(tmp_path / "in transaction")
    with rich.snapshot():
        elsewhere(rich["rows"].delete, 4)
        rich.backup(tmp_path / "in snapshot")
    assert held(tmp_path / "in transaction") == expected
    assert expected.keys() - held(tmp_path / "in snapshot").keys() == {1}


@pytest.mark.parametrize("kind", [str, os.fsencode, lambda path: path])
def test_any_name_will_do_for_a_folder(tmp_path, kind):
    place, name = tmp_path / "données 測試", "é" * 127
    with pqdb.open(kind(place / "db")) as db:
        fill(db.create_collection("rows", DIM), [1])
    with pqdb.open(kind(place / "db")) as db:
        db.backup(kind(place / name))
        db.compact()
    pqdb.restore(kind(place / name), kind(place / "restored"))
    assert list(held(place / "restored")) == [1]


def test_a_backup_never_overwrites(rich, path, tmp_path, during_copying):
    (tmp_path / "empty").mkdir()
    for taken in (path, tmp_path / "empty", path / "data.mdb"):
        with pytest.raises(pqdb.AlreadyExists):
            rich.backup(taken)
    for unusable in (path / "data.mdb" / "copy", tmp_path / ("x" * 300), "", None):
        with pytest.raises(pqdb.InvalidInput):
            rich.backup(unusable)
    during_copying(lambda _: (tmp_path / "late" / "precious").mkdir(parents=True))
    with pytest.raises(pqdb.AlreadyExists):
        rich.backup(tmp_path / "late")
    assert sorted(os.listdir(tmp_path)) == ["empty", "late", path.name]


def test_restore_replaces_only_a_closed_database_and_only_when_asked(original, path, expected, tmp_path):
    with pqdb.open(path) as db:
        db.drop_collection("rows")
        with pytest.raises(pqdb.Busy):
            pqdb.restore(original, path, replace=True)
    with pytest.raises(pqdb.AlreadyExists, match="replace=True"):
        pqdb.restore(original, path)
    with pytest.raises(pqdb.AlreadyExists, match="not a database"):
        pqdb.restore(original, tmp_path, replace=True)
    with pytest.raises(pqdb.NotFound):
        pqdb.restore(tmp_path / "missing", path, replace=True)
    pqdb.restore(original, path, replace=True)
    (tmp_path / "empty").mkdir()
    pqdb.restore(original, tmp_path / "empty")
    assert held(path) == held(tmp_path / "empty") == expected


def test_restore_mends_a_database_that_does_not_open(original, path, expected):
    os.truncate(path / "data.mdb", 20_000)
    try:
        pqdb.open(path)
    except pqdb.Corrupt:
        pqdb.restore(original, path, replace=True)
    assert held(path) == expected


def test_a_damaged_backup_is_not_restored(path, tmp_path):
    with pqdb.open(tmp_path / "live") as db:
        fill(db.create_collection("rows", DIM), [1])
    damage(path, Kind.VECTORS)
    with pytest.raises(pqdb.Corrupt, match="nothing was restored"):
        pqdb.restore(path, tmp_path / "live", replace=True)
    assert list(held(tmp_path / "live")) == [1]


@pytest.mark.parametrize(("folder", "file"), [(0o700, 0o644), (0o755, 0o600), (0o770, 0o660)])
@pytest.mark.needs("permission bits")
def test_a_copy_is_for_the_same_users_even_while_it_is_made(path, tmp_path, during_copying, folder, file):
    def require_private(draft):
        assert 0o700 in (mode(draft), mode(draft.parent))

    during_copying(require_private)
    path.chmod(folder)
    (path / "data.mdb").chmod(file)
    if os.geteuid() == 0:
        for each in (path, path / "data.mdb"):
            os.chown(each, NOBODY, NOBODY)
    owners = (path / "data.mdb").stat()[4:6]
    with pqdb.open(path) as db:
        db.backup(tmp_path / "backup")
        db.compact()
    pqdb.restore(tmp_path / "backup", tmp_path / "restored")
    pqdb.restore(tmp_path / "backup", path, replace=True)
    for copy in (path, tmp_path / "backup", tmp_path / "restored"):
        assert (mode(copy), mode(copy / "data.mdb")) == (folder, file)
        assert copy.stat()[4:6] == (copy / "data.mdb").stat()[4:6] == owners


@pytest.mark.needs("root, to change users")
def test_a_copy_that_cannot_keep_its_group_gives_the_new_group_nothing(public_path):
    def work():
        become_nobody()
        pqdb.open(public_path, readonly=True).backup(public_path.with_name("copy"))

    os.chown(public_path / "data.mdb", NOBODY, 0)
    (public_path / "data.mdb").chmod(0o640)
    Child(work).result()
    assert mode(public_path.with_name("copy") / "data.mdb") == 0o600


def with_holes(rows):
    rows.delete(range(300, 1200, 2))


def with_codes_alone(rows):
    rows.drop_vectors()
    with_holes(rows)
    fill(rows, [1, 2000, 2001])
    rows.delete([5, 2000])


SHAPES = {
    "holes, deltas and a tail": lambda rows: None,
    "no holes": lambda rows: fill(rows, range(2000, 2400)),
    "holes in the tail only": lambda rows: (fill(rows, range(2000, 2400)), rows.delete(range(2000, 2100))),
    "only a tail is left": lambda rows: (rows.delete(list(contents(rows))), fill(rows, [7, 8])),
    "nothing is left": lambda rows: rows.delete(list(contents(rows))),
    "metadata changed": lambda rows: (with_holes(rows), rows.update_metadata(range(1200, 1300), {"new": 1})),
    "long ids": lambda rows: (
        rows.insert([f"{n:100}" for n in range(400)], VECTORS[2000:2400]),
        with_holes(rows),
    ),
    "codes alone": with_codes_alone,
}


@pytest.mark.filterwarnings("ignore::pqdb.UnknownFieldWarning", "ignore::pqdb.TrainingWarning")
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_compaction_changes_no_answer(rich, shape, monkeypatch):
    def observe():
        counts = [rows.count(where) for where in ({"shelf": 4}, {"tags": 2}, {"title": "last"})]
        found = [{hit.id for hit in hits} for hits in answers(rows, nprobe=1000, candidates=2000)]
        return counts, found, rows.info().recall, rows.health().trainings

    monkeypatch.setattr(rewriting, "_BYTES_A_TRANSACTION", 100_000)
    rows = rich["rows"]
    shape(rows)
    before, stored, size = observe(), contents(rows), file_size(rich.path)
    rich.compact()
    assert file_size(rich.path) < size and rich.verify() == []
    after = contents(rows)
    if shape is with_codes_alone:  # the tail's vectors are coded now
        for id in (1, 2001):
            assert np.linalg.norm(after[id][0] - VECTORS[id]) < np.linalg.norm(VECTORS[id]) / 2
            after[id] = stored[id][0], after[id][1]
    assert observe() == before and after == stored
    fill(rows, range(3000, 3300))
    assert len(rows) == len(stored) + 300 and 3007 in rows.search(VECTORS[3007], nprobe=4).ids


def test_compaction_keeps_every_collection_and_its_settings(db):
    for keep in ("float32", "float16", "float16"):
        rows = db.create_collection(f"{keep}-{len(db.collections())}", DIM, keep=keep, recall=0.9)
        rows.insert(range(600), VECTORS[:600])
        rows.delete(range(0, 600, 2))
    db.drop_collection("float16-1")
    db.create_collection("empty", 3)
    before = {name: (contents(db[name]), db[name].info().keep, db[name].info().target_recall) for name in db}
    db.compact()
    assert before == {
        name: (contents(db[name]), db[name].info().keep, db[name].info().target_recall) for name in db
    }


def test_the_space_of_rewritten_and_deleted_rows_comes_back(db):
    rows, sizes = db.create_collection("rows", DIM), []
    for number in range(100):
        rows.upsert(range(1000), VECTORS[number:][:1000])
        sizes.append(file_size(db.path))
    assert sizes[-1] <= 1.25 * sizes[19]
    for start in range(1000, 20_000, 1000):
        rows.delete(range(start - 1000, start))
        rows.insert(range(start, start + 1000), VECTORS[:1000])
    assert file_size(db.path) <= 1.25 * sizes[-1]
    rows.delete(range(20_000))
    db.compact()
    assert file_size(db.path) <= 10 * mmap.PAGESIZE


def test_rows_find_themselves_after_overwrites_deletes_compaction_and_retraining(db):
    rows, vectors = db.create_collection("rows", DIM, metric="l2"), VECTORS[:1000].copy()
    rows.insert(range(1000), vectors)
    rows.train()
    vectors[:50] = VECTORS[2000:2050]
    rows.upsert(range(50), vectors[:50])
    rows.delete(range(950, 1000))
    db.compact()
    rows.train()
    db.close()
    with pqdb.open(db.path) as reopened:
        assert contents(reopened["rows"]) == {id: (vectors[id].tolist(), {}) for id in range(950)}
        assert reopened["rows"].search_many(vectors[:950], 1, nprobe=4).ids == [[id] for id in range(950)]


def test_compaction_is_refused_while_another_process_has_the_file_open(rich):
    status = shared_numbers(1)

    def read_and_stay():
        status[0] = len(rich["rows"])
        stay()

    with Child(read_and_stay):
        wait_until(status.any)
        with pytest.raises(pqdb.Busy, match="another process"):
            rich.compact()
        assert rich["rows"].delete(1) == 1
    with pytest.raises(AssertionError, match="Busy"):  # the refused process still counts as a user
        Child(rich.compact).result()
    rich.compact()
    assert Child(lambda: len(rich["rows"])).result() == 999


def test_compaction_is_refused_during_training(rich):
    def compact(stage, *_):
        with pytest.raises(pqdb.Busy, match="being trained"):
            elsewhere(rich.compact)
        stages.add(stage)

    stages = set()
    rich["rows"].train(progress=compact)
    assert "encoding" in stages


def test_during_compaction_reads_go_on_and_writes_and_other_processes_wait(rich, expected, during_copying):
    status, waiting, path = shared_numbers(2), [], rich.path

    def write_when_told():
        wait_until(status.any)
        status[1] = 1
        return pqdb.open(path)["rows"].delete(4)

    def meanwhile(_):
        if not waiting:
            status[0] = 1
            waiting.append(in_thread(rich["rows"].delete, 1))
            wait_until(status.all)
        assert elsewhere(contents, rich["rows"]) == expected

    during_copying(meanwhile)
    with Child(write_when_told) as child:
        rich.compact()
        assert child.result() == waiting[0].result(PATIENCE) == 1
    assert len(rich["rows"]) == 998


def test_compaction_under_running_searches(rich):
    rows = rich["rows"]
    right = answers(rows, exact=True)

    def search():
        assert answers(rows, exact=True) == right

    with repeated(search, search):
        for _ in range(4):
            rich.compact()
