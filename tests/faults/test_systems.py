"""What differs between operating systems: locks, the length of a mapped file, paths and access lists."""

import contextlib
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import pqdb
from pqdb.formats import destination
from pqdb.platform import files, system
from tests.faults.support import PATIENCE, VECTORS, contents, file_size, fill, in_thread, wait_until
from tools.faults.processes import Child, shared_numbers, stay


def test_locks_are_shared_or_not_and_leave_the_file_readable(tmp_path):
    (path := tmp_path / "file").write_bytes(b"one\r\n\x1atwo")
    with contextlib.ExitStack() as stack:
        first, second = (stack.enter_context(contextlib.closing(files.Descriptor(path))) for _ in range(2))
        assert first.lock(shared=True) and first.lock(shared=True) and second.lock(shared=True, wait=False)
        assert not first.lock(wait=False) and second.lock(wait=False)
        assert (
            files.read_at(first.number, 100, 3) == b"\r\n\x1atwo"
            and files.read_at(first.number, 1, 99) == b""
        )
        waiting = in_thread(first.lock)
        with pytest.raises(TimeoutError):
            waiting.result(0.1)
        second.unlock()
        assert waiting.result(PATIENCE) and not second.lock(shared=True, wait=False)


def test_the_same_search_again_and_again(rich):
    """Repeats take a shorter way into LMDB, which must also exist where its locks are semaphores."""
    rows = rich["rows"]
    for options in ({}, {"where": {"shelf": 1}}, {"exact": True}):
        assert len({tuple(rows.search(VECTORS[5], **options).ids) for _ in range(200)}) == 1


@pytest.mark.needs("fcntl")
@pytest.mark.parametrize("writer_opens", ["before the copy", "after it"])
def test_copying_the_open_folder_leaves_snapshots_right(path, expected, tmp_path, writer_opens):
    status = shared_numbers(2)

    def rewrite():
        db = pqdb.open(path, sync=False) if writer_opens == "before the copy" else None
        status[0] = 1
        wait_until(lambda: status[1])
        with db or pqdb.open(path, sync=False) as db:
            for turn in range(8):
                db["rows"].upsert(range(1300), VECTORS[turn + 1 :][:1300], [{"shelf": -turn}] * 1300)
        pqdb.open(path).close()  # the last to leave would reset LMDB's locks

    with Child(rewrite) as writer, pqdb.open(path) as db:
        wait_until(status.any)
        copy = shutil.copytree(path, tmp_path / "copy")
        with db.snapshot():
            status[1] = 1
            writer.result(PATIENCE)
            assert contents(db["rows"]) == expected
        assert db["rows"].count({"shelf": -7}) == 1300 and db.verify() == []
    with pqdb.open(copy) as db:
        assert contents(db["rows"]) == expected


def length(path):
    return (path / "data.mdb").stat().st_size


@pytest.mark.parametrize("ending", ["db.close()", "del db", "pass"])
def test_a_database_that_nobody_has_open_is_no_longer_than_its_data(path, ending):
    program = "import pqdb, sys\ndb = pqdb.open(sys.argv[1])\nwith db.transaction(): db['rows'].delete(1)\n"
    subprocess.run([sys.executable, "-c", program + ending, path], check=True, timeout=PATIENCE)
    assert length(path) == file_size(path) < 8 << 20


def test_a_process_follows_a_file_that_another_has_grown_and_trims_it_last(path):
    def grow():
        with pqdb.open(path, sync=False) as db, db.transaction():
            wide = db.create_collection("wide", 4096, auto_train=False)
            wide.insert(range(5000), np.ones((5000, 4096), np.float32))

    with pqdb.open(path) as db:
        Child(grow).result()
        assert db["wide"].get(4999).vector.sum() == 4096 and db["rows"].delete(1) == 1
    assert 80e6 < length(path) == file_size(path) < 100e6


def test_one_call_outgrows_the_first_map(db):
    wide = db.create_collection("wide", 4096, auto_train=False)
    wide.insert(range(5000), np.ones((5000, 4096), np.float32))
    assert len(wide) == 5000 and wide.info().disk_bytes < 100e6


def test_the_length_that_a_killed_process_left_goes_with_the_next_close(path, expected):
    status = shared_numbers(1)

    def write():
        with (db := pqdb.open(path)).transaction():
            status[0] = db["rows"].delete(1)
            stay()

    with Child(write):
        wait_until(status.any)
    with pqdb.open(path) as db:
        assert contents(db["rows"]) == expected
    assert length(path) == file_size(path) < 8 << 20


@pytest.mark.parametrize("length", [180, 450])
def test_long_paths(tmp_path, monkeypatch, length):
    if sys.platform == "win32" and "WINEPREFIX" in os.environ:  # which cannot name a file by so long a path
        monkeypatch.setattr(os.path, "realpath", lambda path, **_: os.path.abspath(path))
    place = tmp_path
    while len(str(place)) < length:
        place /= "très long 測試"
    with pqdb.open(place / "db") as db:
        fill(rows := db.create_collection("rows", 16), range(1000))
        rows.train()
        db.backup(place / "copy")
        db.compact()
    pqdb.restore(place / "copy", place / "db", replace=True)
    with pqdb.open(db.path) as db:
        assert len(db["rows"]) == 1000 and db.verify() == []


@pytest.mark.needs("access lists")
def test_copies_and_exports_let_in_nobody_whom_the_database_keeps_out(path, tmp_path):
    def lets_everyone_in(file):
        return ";;;WD)" in system.access_list(file)

    assert lets_everyone_in(path / "data.mdb") or "WINEPREFIX" not in os.environ
    for each in (path, path / "data.mdb"):
        system.set_access_list(each, "D:P(A;;FA;;;OW)(A;;FA;;;BA)")
    with pqdb.open(path) as db:
        db.backup(tmp_path / "copy")
        db.compact()
    with destination(str(tmp_path / "export"), False, path) as stream:
        stream.write(b"rows")
    made = path / "data.mdb", tmp_path / "copy", tmp_path / "copy" / "data.mdb", tmp_path / "export"
    assert not any(map(lets_everyone_in, made))


@pytest.mark.needs("files that opening protects")
def test_a_file_that_another_program_has_open_is_not_replaced(path, expected):
    with pqdb.open(path) as db:
        with open(path / "data.mdb", "rb"), pytest.raises(pqdb.Busy, match="another program"):
            db.compact()
        db.compact()
        assert contents(db["rows"]) == expected


@pytest.mark.needs("fcntl")
@pytest.mark.parametrize("is_supported", [True, False])
def test_a_sync_empties_the_drives_cache_where_fsync_does_not(tmp_path, monkeypatch, is_supported):
    def full_sync(file, command):
        calls.append(command)
        if not is_supported:
            raise OSError("not on this file system")

    calls = []
    monkeypatch.setattr(system.fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(system.fcntl, "fcntl", full_sync)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    files.sync(tmp_path)
    assert calls == ([51] if is_supported else [51, "fsync"])
