"""Killed holders of LMDB's locks, where those are semaphores. tools/test_macos.sh runs this on Linux."""

import os
import shutil
import struct

import pytest

import pqdb
from tests.faults.support import PATIENCE, wait_until
from tools.faults.processes import Child, shared_numbers, stay

pytestmark = pytest.mark.needs("semaphores as LMDB's locks")


def die_holding(db, lock):
    store = db._environment.store
    assert getattr(store, lock).drain()
    os._exit(0)


@pytest.mark.parametrize("lock", ["_readers", "_writers"])
@pytest.mark.parametrize("next_user", ["has it open", "opens it"])
def test_a_lock_that_a_dead_process_holds_stops_nobody(rich, path, lock, next_user):
    status = shared_numbers(2)

    def use():  # in a child, since a wait inside LMDB could not be ended
        db = pqdb.open(path) if next_user == "has it open" else None
        status[0] = 1
        wait_until(lambda: status[1])
        rows = (db or pqdb.open(path))["rows"]
        return len(rows), rows.delete(1)

    with Child(use) as user:
        wait_until(status.any)
        with Child(lambda: die_holding(pqdb.open(path), lock)) as holder:
            holder.process.join()
            assert holder.process.exitcode == 0 and not getattr(rich._environment.store, lock).drain()
        status[1] = 1
        assert user.result(PATIENCE) == (1000, 1)


def test_a_commit_that_its_dead_writer_did_not_announce_is_built_on(rich, path):
    def commit_unannounced():
        db = pqdb.open(path)
        db["rows"].delete(1)
        table, commit = db._environment.store._table.number, db._environment.store.info()["last_txnid"]
        assert os.pread(table, 8, 40) == struct.pack("<Q", commit)
        os.pwrite(table, struct.pack("<Q", commit - 1), 40)
        die_holding(db, "_writers")

    with Child(commit_unannounced) as child:
        child.process.join()
    assert len(rich["rows"]) == 1000
    rich["rows"].delete(4)
    assert rich["rows"].get([1, 4]) == [None, None]


def test_opening_a_copy_leaves_the_originals_lock_held(path, tmp_path):
    status = shared_numbers(1)

    def hold():
        db = pqdb.open(path)
        status[0] = db._environment.store._readers.drain()
        stay()

    with pqdb.open(path) as db, Child(hold):
        wait_until(status.any)
        copy = Child(shutil.copytree, path, tmp_path / "copy").result()
        pqdb.open(copy).close()
        assert not db._environment.store._readers.drain()


def test_opening_while_the_last_other_user_closes(path):
    def come_and_go():
        for _ in range(150):
            pqdb.open(path).close()

    for child in [Child(come_and_go) for _ in range(2)]:
        child.result(PATIENCE)
