"""A full disk, too little address space, and no permission to write."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pqdb
from pqdb.store import eviction
from tests.faults.support import (
    PATIENCE,
    VECTORS,
    answers,
    become_nobody,
    contents,
    file_size,
    files_up_to,
    fill,
    in_thread,
    limited,
    wait_until,
)
from tools.faults.processes import Child, shared_numbers


def spare_address_space(megabytes):
    used = int(re.findall(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
    return limited("AS", used + (megabytes << 20))


def in_transaction(db):
    with db.transaction():
        db["rows"].delete(1)
        fill(db["rows"], range(4000))


CALLS = {
    "upsert": lambda db: fill(db["rows"], range(4000)),
    "transaction": in_transaction,
    "train": lambda db: db["rows"].train(),
    "compact": lambda db: db.compact(),
    "backup": lambda db: db.backup(db.path.with_name("copy")),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("room", [0, 5000], ids=["no room", "a partial write"])
@pytest.mark.needs("resource limits")
def test_a_full_disk_raises_and_the_handle_still_works(path, expected, call, room):
    def work():
        db = pqdb.open(path)
        db.compact()  # so that there are few free pages
        size, right = file_size(path), answers(db["rows"], nprobe=4)
        with files_up_to((size // 2 if call in ("compact", "backup") else size) + room):
            with pytest.raises(pqdb.DiskFull):
                CALLS[call](db)
            assert contents(db["rows"]) == expected and answers(db["rows"], nprobe=4) == right
        assert db.verify() == [] and file_size(path) % 4096 == 0
        assert os.listdir(path.parent) == [path.name] and len(os.listdir(path)) == 3
        CALLS[call](db)
        assert db.verify() == []

    Child(work).result()


@pytest.mark.needs("resource limits")
def test_a_failed_write_gives_its_space_back(rich, path):
    def work():
        with files_up_to(8 << 20), pytest.raises(pqdb.DiskFull):
            rich["rows"].upsert(range(3000), VECTORS[:3000], [{"text": "x" * 4000}] * 3000)

    size = file_size(path)
    Child(work).result()
    assert file_size(path) <= size


@pytest.mark.needs("resource limits")
def test_a_write_stands_when_only_its_training_does_not_fit(path):
    def work():
        db = pqdb.open(path)
        rows = db.create_collection("new", 4)
        with contextlib.ExitStack() as stack, pytest.warns(pqdb.TrainingWarning, match="DiskFull"):

            def fill_disk(stage, *_):
                if stage == "sampling":
                    stack.enter_context(files_up_to(8192))

            rows.insert(range(12_800), np.tile(VECTORS[:3200, :4], (4, 1)), progress=fill_disk)
        assert len(rows) == 12_800 and not rows.info().trained and db.verify() == []

    Child(work).result()


@pytest.mark.parametrize("room", [0, 6000, 10_000, 40_000])
@pytest.mark.needs("resource limits")
def test_creating_on_a_full_disk_raises_and_can_be_repeated(tmp_path, room):
    def work():
        with files_up_to(room), pytest.raises(pqdb.DiskFull):
            pqdb.open(tmp_path / "new")
        return pqdb.open(tmp_path / "new").verify()

    assert Child(work).result() == []


@pytest.mark.needs("resource limits", "/proc")
def test_a_small_address_space_is_shared_with_the_application(path, tmp_path):
    def work():
        with spare_address_space(1024):
            db, others = pqdb.open(path), [pqdb.open(tmp_path / str(number)) for number in range(4)]
            wide = db.create_collection("wide", 4096, auto_train=False)
            wide.insert(range(500), np.ones((500, 4096), np.float32))
            db["rows"].delete(range(500))
            db.compact()
            db.backup(tmp_path / "copy")
            return len(np.empty(256 << 20, np.uint8)), len(wide), db.verify(), others[-1].verify()

    assert Child(work).result() == (256 << 20, 500, [], [])


@pytest.mark.needs("resource limits", "/proc")
def test_running_out_of_address_space_raises_and_loses_nothing(path):
    def work():
        vectors, stored = np.ones((128, 4096), np.float32), 0
        with spare_address_space(80):
            db = pqdb.open(path, sync=False)
            wide = db.create_collection("wide", 4096, auto_train=False)
            with pytest.raises((pqdb.DiskFull, MemoryError)):
                while stored < 10_000:
                    wide.insert(range(stored, stored + 128), vectors)
                    stored += 128
        assert len(wide) == stored > 1000 and db.verify() == []

    Child(work).result()


@pytest.mark.needs("resource limits")
def test_more_databases_are_open_than_could_be_mapped(tmp_path):
    def work():
        with limited("NOFILE", 256):
            opened = [pqdb.open(tmp_path / str(number), sync=False) for number in range(600)]
            with opened[0].snapshot():
                for number, db in enumerate(opened[1::10]):
                    db.create_collection("rows", 1).insert(number, [1])
                assert opened[0].collections() == []
            return [[record.id for record in db["rows"].scan()] for db in opened[1::10]]

    assert Child(work).result() == [[number] for number in range(60)]


def test_threads_use_databases_while_those_are_unmapped_in_turn(tmp_path, monkeypatch):
    def visit(thread):
        for step in range(60):
            rows = collections[(thread + step * step) % 5]
            rows.insert(id := 100 * thread + step, [id])
            assert rows.search([id], 1).ids == [id]

    monkeypatch.setattr(eviction, "MOST_MAPPED", 2)
    with contextlib.ExitStack() as stack:
        opened = [stack.enter_context(pqdb.open(tmp_path / str(each), sync=False)) for each in range(5)]
        collections = [db.create_collection("rows", 1, metric="l2") for db in opened]
        for future in [in_thread(visit, thread) for thread in range(4)]:
            future.result(PATIENCE)
        assert sum(map(len, collections)) == 240 and not any(db.verify() for db in opened)


def test_an_unmapped_database_follows_its_file_but_not_another_folder(path, tmp_path, monkeypatch):
    monkeypatch.setattr(eviction, "MOST_MAPPED", 1)
    with pqdb.open(path) as db:
        rows = db["rows"]
        pqdb.open(tmp_path / "other").close()
        Child(lambda: (rows.delete(1), db.compact())).result()
        assert len(rows) == 999
        pqdb.open(tmp_path / "other").close()
        path.rename(tmp_path / "moved")
        with pqdb.open(path) as new, pytest.raises(pqdb.NotFound, match="replaced while open"):
            assert new.collections() == []
            len(rows)


def test_an_unmapped_database_still_counts_as_open_for_a_restore_here(path, tmp_path, monkeypatch):
    monkeypatch.setattr(eviction, "MOST_MAPPED", 1)
    pqdb.open(tmp_path / "empty").close()
    with pqdb.open(path) as db:
        with pytest.raises(pqdb.Busy, match="is open"):
            pqdb.restore(tmp_path / "empty", path, replace=True)  # opening the backup evicts it
        assert len(db["rows"]) == 1000


def make_read_only(path):
    for each in (*path.iterdir(), path):
        each.chmod(0o555 if each.is_dir() else 0o444)


@pytest.mark.parametrize("removed", [(), ("lock.mdb", "write.lock")], ids=["whole folder", "data alone"])
@pytest.mark.needs("permission bits")
def test_a_user_without_write_permission_can_read_verify_and_back_up(public_path, expected, removed):
    def work():
        become_nobody()
        with pytest.raises(pqdb.ReadOnly, match="readonly=True"):
            pqdb.open(public_path)
        with pqdb.open(public_path, readonly=True) as db:
            assert contents(db["rows"]) == expected and db.verify() == []
            assert db["rows"].search(VECTORS[1], 1, where={"shelf": 4}, nprobe=4).ids == [1]
            db.backup(public_path.with_name("copy"))
        return pqdb.open(public_path.with_name("copy"))["rows"].delete(1)

    for name in removed:
        (public_path / name).unlink()
    make_read_only(public_path)
    before = {each: each.read_bytes() for each in public_path.iterdir()}
    assert Child(work).result() == 1
    assert {each: each.read_bytes() for each in public_path.iterdir()} == before


def test_a_read_only_handle_refuses_every_write(path, tmp_path):
    before = (path / "data.mdb").read_bytes()
    with pqdb.open(path, readonly=True) as db:
        rows = db.create_collection("rows", 16, exist_ok=True)
        writes = [db.transaction, db.compact, rows.train, rows.drop_vectors, lambda: rows.delete(1)]
        writes += [lambda: db.create_collection("new", 1), lambda: db.rename_collection("rows", "new")]
        for write in writes:
            with pytest.raises(pqdb.ReadOnly):
                write()
    assert (path / "data.mdb").read_bytes() == before
    with pytest.raises(pqdb.NotFound):
        pqdb.open(tmp_path / "missing", readonly=True)
    assert not (tmp_path / "missing").exists()


@pytest.mark.needs("permission bits")
def test_a_folder_that_cannot_be_entered_is_refused(public_path):
    def work():
        become_nobody()
        for place in (public_path, public_path / "inner"):
            with pytest.raises(pqdb.ReadOnly, match="permission"):
                pqdb.open(place, readonly=True)

    public_path.chmod(0)
    Child(work).result()


@pytest.mark.needs("permission bits")
def test_a_link_to_data_that_is_out_of_reach_is_not_replaced(public_path):
    def work():
        become_nobody()
        with pytest.raises(pqdb.ReadOnly, match="permission"):
            pqdb.open(linked)

    (linked := public_path.with_name("linked")).mkdir()
    (linked / "data.mdb").symlink_to(public_path / "data.mdb")
    linked.chmod(0o777)
    public_path.chmod(0)
    Child(work).result()
    assert (linked / "data.mdb").is_symlink()


@pytest.mark.needs("root, to change users")
def test_a_reader_without_write_permission_keeps_its_snapshot_and_sees_later_commits(public_path, expected):
    status = shared_numbers(1)

    def read():
        become_nobody()  # as a worker does, after its server opened the database
        with pytest.raises(pqdb.ReadOnly):
            rows.delete(1)
        with db.snapshot():
            status[0] = 1
            wait_until(lambda: status[0] == 2)
            assert contents(rows) == expected
        wait_until(lambda: len(rows) == 4001)

    def rewrite():
        for _ in range(5):
            fill(rows, range(4000))

    with pqdb.open(public_path) as db:
        rows = db["rows"]
        with Child(read) as reader:
            wait_until(lambda: status[0] or reader.has_ended)
            writing = in_thread(rewrite)
            with pytest.raises(TimeoutError):
                writing.result(0.3)
            status[0] = 2
            reader.result()
        writing.result(PATIENCE)


@pytest.mark.needs("root, to change users")
def test_lock_files_that_root_makes_do_not_shut_the_owner_out(public_path):
    def as_root():
        os.umask(0o077)
        rows = pqdb.open(public_path)["rows"]
        rows.train(progress=lambda *_: os.kill(os.getpid(), signal.SIGKILL))

    def as_owner():
        become_nobody()
        pqdb.open(public_path)["rows"].train()

    for name in ("lock.mdb", "write.lock"):
        (public_path / name).unlink()
    for each in (public_path, public_path / "data.mdb"):
        os.chown(each, 65534, 65534)
    with Child(as_root) as child:
        child.process.join()
    assert len(os.listdir(public_path)) == 4
    Child(as_owner).result()


def test_an_index_is_searched_with_no_place_for_the_kernel_cache(path):
    nowhere = str(path / "data.mdb" / "cache")
    search = "import pqdb, sys; rows = pqdb.open(sys.argv[1], readonly=True)['rows']"
    search += "; print(rows.search(rows.get(7).vector, 1, nprobe=4).ids)"
    names = ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")
    environment = os.environ | dict.fromkeys(names, nowhere) | {"NUMBA_OPT": "0"}  # compiles sooner
    assert subprocess.check_output([sys.executable, "-c", search, path], env=environment).split() == [b"[7]"]


@pytest.mark.parametrize("umask", [0o002, 0o022, 0o077], ids=oct)
@pytest.mark.needs("permission bits")
def test_the_umask_decides_who_may_use_a_new_database(tmp_path, umask):
    def modes(*_):
        found.update({each.name: each.stat().st_mode & 0o777 for each in (path, *path.iterdir())})

    def work():
        os.umask(umask)
        rows = pqdb.open(path).create_collection("rows", 16)
        fill(rows, range(1000))
        rows.train(progress=modes)
        return found

    path, found = tmp_path / "new", {}
    found = Child(work).result()
    assert found.pop("new") == 0o777 & ~umask
    assert len(found) == 4 and set(found.values()) == {0o666 & ~umask}
