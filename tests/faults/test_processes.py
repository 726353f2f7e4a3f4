"""Other processes: what they see, fork, spawn and their deaths."""

import contextlib
import functools
import os
import pickle
import struct
import subprocess
import sys
import threading

import pytest

import pqdb
from pqdb.store import folder, mapping
from tests.faults.support import (
    DIM,
    PATIENCE,
    VECTORS,
    answers,
    contents,
    elsewhere,
    file_size,
    fill,
    held_by_thread,
    in_thread,
    repeated,
    wait_until,
)
from tools.faults.processes import Child, shared_numbers, stay

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


Forked = functools.partial(Child, method="fork")


def rewrite(rows, times):
    for number in range(times):
        rows.upsert(range(1000), VECTORS[number:][:1000])


def test_two_processes_upsert_the_same_ids_at_once(db):
    rows = db.create_collection("rows", DIM)

    def upsert(process):
        for _ in range(20):
            rows.upsert(range(100), VECTORS[100 * process :][:100], [{"by": process}] * 100)

    for child in [Child(upsert, process) for process in (0, 1)]:
        child.result()
    winner = rows.get(0).metadata["by"]
    assert contents(rows) == {id: (VECTORS[100 * winner + id].tolist(), {"by": winner}) for id in range(100)}


def test_an_old_handle_sees_another_process_insert_delete_and_retrain(rich):
    rows = rich["rows"]
    assert rows.search(VECTORS[1], 1, nprobe=4).ids == [1]
    Child(lambda: (fill(rows, range(2000, 2500)), rows.delete(1), rows.train())).result()
    assert rows.info().trainings == 3 and len(rows) == 1499 and rows.get(1) is None
    assert 1 not in rows.search(VECTORS[1], nprobe=4).ids
    assert rows.search(VECTORS[2100], 1, nprobe=4).ids == [2100] and 2100 in rows


def test_a_child_that_exits_without_closing_loses_nothing(path):
    Child(
        lambda: (fill(pqdb.open(path)["rows"], range(2000, 2400)), fill(pqdb.open(path)["rows"], [9]))
    ).result()
    with pqdb.open(path) as db:
        db.compact()
    with pqdb.open(path) as db:
        wanted = [9, *range(2000, 2400)]
        assert db["rows"].search_many(VECTORS[wanted], 1, nprobe=4).ids == [[id] for id in wanted]
        assert db.verify() == []


def use_in_spawned_process(rows, reader):
    with pytest.raises(pqdb.ReadOnly):
        reader["rows"].delete(1)
    return rows.delete(1), len(reader["rows"])


def test_handles_are_pickled_for_spawn(rich, path):
    with pqdb.open(path, readonly=True) as reader:
        assert Child(use_in_spawned_process, rich["rows"], reader, method="spawn").result() == (1, 999)
    assert len(pickle.loads(pickle.dumps(rich["rows"]))) == 999


@pytest.mark.needs("fork")
def test_fork_while_other_threads_search_write_and_train(rich):
    rows, log = rich["rows"], rich.create_collection("log", DIM)
    right = answers(rows, exact=True)

    def copy_over():
        with rich.transaction():
            fill(log, range(100, 120))
            pqdb.open(rich.path).close()

    def child(number):
        fill(log, [number])
        if number == 0:
            rows.train()
        return answers(rows, exact=True)

    with repeated(lambda: rows.search_many(VECTORS[:200]), copy_over, rows.train):
        children = [Forked(child, number) for number in range(6)]
        wait_until(lambda: all(each.has_ended for each in children[1:]))
    assert all(each.result() == right for each in children) and len(log) == 26


@pytest.mark.needs("fork")
def test_fork_lets_a_thread_finish_that_needs_two_databases(rich, db):
    copy = db.create_collection("copy", DIM)

    def copy_row():
        with rich.transaction():
            wait_until(lambda: db._environment.sessions.is_wanted or rich._environment.sessions.is_wanted)
            copy.insert(1, rich["rows"].get(1).vector)

    future = in_thread(copy_row)
    wait_until(lambda: rich._environment.sessions.holders)
    assert Forked(lambda: (len(copy), len(rich["rows"]))).result() == (1, 1000)
    future.result(PATIENCE)


@pytest.mark.parametrize("holder", ["idle thread", "searching thread", "generator"])
@pytest.mark.needs("fork")
def test_fork_does_not_wait_for_anothers_snapshot_and_both_sides_go_on(rich, expected, holder, monkeypatch):
    monkeypatch.setattr(mapping, "PATIENCE", 10 * PATIENCE)  # waiting it out would be a hang
    rows, is_over = rich["rows"], threading.Event()

    def read():
        with rich.snapshot():
            yield
            while holder != "generator" and not is_over.wait(0 if holder == "searching thread" else None):
                rows.search(VECTORS[0], nprobe=4)
            yield contents(rows)

    def child():
        if holder == "generator":
            with pytest.raises(pqdb.InvalidInput, match="forked"):
                next(reader)
        rewrite(rows, 5)
        rich.close()

    next(reader := read())
    future = None if holder == "generator" else in_thread(next, reader)
    elsewhere(lambda: Forked(child).result())
    is_over.set()
    assert (future.result(PATIENCE) if future else next(reader)) == expected != contents(rows)
    reader.close()


def refused(rich):
    for call in (rich.collections, lambda: rich.drop_collection("rows"), lambda: pqdb.open(rich.path)):
        with pytest.raises(pqdb.InvalidInput, match="forked"):
            call()
    rich.close()
    with pytest.raises(pqdb.InvalidInput, match="forked"):
        pqdb.open(rich.path)


@pytest.mark.needs("fork")
def test_a_child_forked_inside_a_block_is_refused_and_harms_nothing(rich, db, expected, monkeypatch):
    with rich.snapshot():
        Forked(lambda: (refused(rich), db.create_collection("unaffected", 1))).result()
        elsewhere(rewrite, rich["rows"], 5)
        assert contents(rich["rows"]) == expected and "unaffected" in db
    with rich.transaction():
        rich["rows"].delete(1)
        Forked(refused, rich).result()
    monkeypatch.setattr(mapping, "PATIENCE", 10 * PATIENCE)
    with held_by_thread(rich.transaction, lambda: rich["rows"].delete(4)):
        elsewhere(lambda: Forked(refused, rich).result())
    assert rich["rows"].get([1, 4]) == [None, None]


LEAVES_THE_BLOCKS = """
import os, sys, threading, pqdb
db = pqdb.open(sys.argv[1])
rows = db["rows"]
def rewrite():
    for number in range(5):
        rows.upsert(range(1300), [[number] * 16] * 1300)
with db.snapshot():
    if not os.fork():
        sys.exit()
    os.wait()
    writer = threading.Thread(target=rewrite)
    writer.start(), writer.join()
    assert db.verify() == [] and len(rows) == 1000
try:
    with db.transaction():
        rows.delete(1)
        if child := os.fork():
            assert os.wait()[1] == 0
            raise KeyError
except pqdb.InvalidInput:
    sys.exit()
except KeyError:
    assert child and 1 in rows
else:
    sys.exit("the child committed")
"""


@pytest.mark.needs("fork")
def test_a_child_that_leaves_inherited_blocks_and_exits_normally_harms_nothing(rich, path):
    subprocess.run([sys.executable, "-c", LEAVES_THE_BLOCKS, path], check=True, timeout=PATIENCE)
    assert 1 in rich["rows"]


@pytest.mark.needs("fork")
def test_a_killed_parent_leaves_no_lock_with_its_child(path):
    status = shared_numbers(2)

    def parent():
        db = pqdb.open(path)

        def fork_and_stay(*_):
            if not os.fork():
                wait_until(lambda: status[1])
                os._exit(0)
            with db.transaction():
                status[0] = 1
                stay()

        db["rows"].delete(4)
        db["rows"].train(progress=lambda *_: elsewhere(fork_and_stay))

    try:
        with Forked(parent):
            wait_until(status.any)
        with pqdb.open(path) as db:
            elsewhere(lambda: (db["rows"].delete(1), db["rows"].train(), db.compact()))
            assert len(db["rows"]) == 998
    finally:
        status[1] = 1


def read_until_killed(db, status, snapshots):
    blocks = [db._environment.reading() for _ in range(snapshots)]
    for block in blocks:
        block.__enter__()
    status[0] = 1
    stay()


def is_forgotten(pid):
    """Wine keeps a killed process for up to a second."""
    if sys.platform == "win32":
        import _winapi

        with contextlib.suppress(OSError):
            _winapi.CloseHandle(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid))
            return False
    return True


def test_a_dead_reader_does_not_keep_pages_from_reuse(rich, path):
    status = shared_numbers(1)
    rewrite(rich["rows"], 8)
    with Child(read_until_killed, rich, status, 1) as reader:
        wait_until(status.any)
    wait_until(lambda: is_forgotten(reader.process.pid))
    size, rich._environment._next_sweep = file_size(path), 0
    rewrite(rich["rows"], 30)
    assert file_size(path) < 1.5 * size


def test_a_table_full_of_dead_readers_is_reclaimed(rich):
    status = shared_numbers(1)
    with Child(read_until_killed, rich, status, folder.MOST_READERS) as reader:
        wait_until(status.any)
        with pytest.raises(pqdb.Busy):
            rich.collections()
    wait_until(lambda: is_forgotten(reader.process.pid))
    assert len(rich["rows"]) == 1000


@pytest.mark.needs("robust mutexes as LMDB's locks")
def test_a_writer_killed_between_its_commit_and_telling_the_others(rich, path):
    def commit_unannounced():
        rich["rows"].delete(1)
        with rich.transaction(), open(path / "lock.mdb", "r+b") as table:
            (commit,) = struct.unpack("<Q", os.pread(table.fileno(), 8, 48))
            assert commit == rich._environment.store.info()["last_txnid"]
            os.pwrite(table.fileno(), struct.pack("<Q", commit - 1), 48)
            os._exit(0)

    with Child(commit_unannounced) as child:
        child.process.join()
    assert Child(lambda: (len(rich["rows"]), rich.verify())).result() == (1000, [])
    rich["rows"].delete(4)
    assert rich["rows"].get([1, 4]) == [None, None]
