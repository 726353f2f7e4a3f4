"""Threads, several handles, and closing or growing the map under running searches."""

import os
import shutil
import signal
import sys

import pytest

import pqdb
from pqdb.platform import memory
from pqdb.store import folder, mapping
from tests.faults.support import (
    PATIENCE,
    VECTORS,
    answers,
    elsewhere,
    file_size,
    fill,
    held_by_thread,
    in_thread,
    repeated,
    wait_until,
)
from tests.oracle import clustered
from tools.faults.processes import Child


def test_handles_on_one_path_share_writes_and_close_separately(rich, path):
    if sys.platform == "win32":  # where links need a privilege, and names have no case
        link = path.with_name(path.name.upper())
    else:
        (link := path.with_name("link")).symlink_to(path)
    with pqdb.open(link) as second, pqdb.open(f"{path}/../{path.name}", readonly=True) as third:
        second["rows"].delete(1)
        assert len(rich["rows"]) == len(third["rows"]) == 999
        rows = second["rows"]
    with pytest.raises(pqdb.InvalidInput, match="closed"):
        len(rows)
    assert rich["rows"].delete(4) == 1


@pytest.mark.parametrize("closes", [True, False], ids=["closed", "dropped"])
def test_threads_open_and_leave_at_once(path, closes):
    def visit():
        for _ in range(40):
            db = pqdb.open(path)
            assert len(db["rows"]) == 1000
            if closes:
                db.close()
            del db

    for future in [in_thread(visit) for _ in range(3)]:
        future.result(PATIENCE)
    assert Child(lambda: pqdb.open(path).compact()).result() is None  # this process has let go of it


def test_processes_create_one_database_at_once(tmp_path):
    def create(number):
        with pqdb.open(tmp_path / "new") as db:
            db.create_collection("rows", 1, exist_ok=True).insert(number, [1])

    for child in [Child(create, number) for number in range(4)]:
        child.result()
    with pqdb.open(tmp_path / "new") as db:
        assert len(db["rows"]) == 4 and db.verify() == []


@pytest.mark.needs("renaming or replacing open files")
def test_a_folder_made_anew_or_renamed_is_told_from_the_old(path, original):
    with pqdb.open(path) as old:
        moved = path.rename(path.with_name("moved"))
        pqdb.open(path).close()
        with pytest.raises(pqdb.NotFound, match="replaced while open"):
            old.compact()
        with pqdb.open(path) as new, pqdb.open(moved) as same:
            same["rows"].delete(1)
            same.compact()
            assert new.collections() == [] and len(old["rows"]) == 999
            os.replace(shutil.copy(original / "data.mdb", path / "other"), path / "data.mdb")
            with pytest.raises(pqdb.Busy, match="replaced while open"):
                pqdb.open(path)


def test_close_waits_for_running_searches(path):
    def search(rows, right, started):
        with pytest.raises(pqdb.InvalidInput, match="closed"):
            while True:
                assert rows.search_many(VECTORS[:300], exact=True).ids == right
                started.append(True)

    for _ in range(8):
        db, started = pqdb.open(path), []
        right = db["rows"].search_many(VECTORS[:300], exact=True).ids
        futures = [in_thread(search, db["rows"], right, started) for _ in range(2)]
        wait_until(started.copy)
        db.close()
        for future in futures:
            future.result(PATIENCE)


def test_close_waits_for_a_transaction_while_reads_go_on(path):
    db = pqdb.open(path)
    rows, lock = db["rows"], db._environment.sessions
    with held_by_thread(db.transaction, lambda: rows.delete(1)):
        closing = in_thread(db.close)
        wait_until(lambda: lock.is_wanted)
        assert len(rows) == 1000 and not closing.done()
    closing.result(PATIENCE)
    with pqdb.open(path) as db:
        assert len(db["rows"]) == 999


def test_close_and_compact_give_up_on_a_long_snapshot(rich, monkeypatch):
    monkeypatch.setattr(mapping, "PATIENCE", 0.02)
    with held_by_thread(rich.snapshot):
        for call in (rich.close, rich.compact):
            with pytest.raises(pqdb.Busy, match="another thread"):
                call()
        assert rich["rows"].delete(1) == 1


def test_a_signal_handler_cannot_unmap_under_its_own_thread(rich):
    class Query:
        def __array__(self, *_, **__):
            signal.raise_signal(signal.SIGTERM)
            return VECTORS[1]

    def search():
        signal.signal(signal.SIGTERM, lambda *_: rich.close())
        with pytest.raises(pqdb.Busy, match="inside"):
            rich["rows"].search(Query())
        return len(rich["rows"])

    assert Child(search).result() == 1000


def test_too_many_snapshots_are_refused_until_some_end(rich):
    environment, held = rich._environment, []
    with pytest.raises(pqdb.Busy, match="too many"):
        while len(held) <= folder.MOST_READERS:
            block = environment.reading()
            block.__enter__()
            held.append(block)
    assert len(held) == folder.MOST_READERS
    for block in held:
        block.__exit__(None, None, None)
    assert elsewhere(len, rich["rows"]) == 1000


def test_a_read_that_two_commits_overtake_begins_again(rich):
    """LMDB could give it the later commit's tree under the earlier one's number."""
    rich["rows"].upsert(1, VECTORS[0])  # which maps it for writes
    environment = rich._environment
    store = environment.store

    class Overtaken:
        def begin(self, *arguments):
            raw, environment.store = store.begin(*arguments), store
            elsewhere(lambda: (rich["rows"].delete(1), rich["rows"].delete(4)))
            return raw

    rows, environment.store = rich["rows"], Overtaken()
    assert len(rows) == 998


@pytest.fixture
def cramped(path, monkeypatch):
    monkeypatch.setattr(folder, "RESERVE", 1 << 16)
    monkeypatch.setattr(memory, "BLOCK_RESERVE", 0)
    with pqdb.open(path, sync=False) as db:
        db.create_collection("bulk", 256, auto_train=False)
        yield db
        assert db.verify() == []


def test_two_writer_processes_outgrow_the_map_while_threads_search(cramped, path):
    rows, bulk, vectors = cramped["rows"], cramped["bulk"], clustered(1000, 256)
    first_map, right = cramped._environment.map_size, answers(rows, nprobe=4)

    def write(start):
        for batch in range(start, start + 8000, 1000):
            bulk.insert(range(batch, batch + 1000), vectors)

    def search():
        assert answers(rows, nprobe=4) == right and len(bulk) % 1000 == 0

    with Child(write, 0) as one, Child(write, 8000) as other, repeated(search, search):
        write(16_000)
        one.result(), other.result()
    assert len(bulk) == 24_000 and file_size(path) > 8 * first_map


def test_one_call_may_outgrow_the_map_many_times_over(cramped, path):
    first_map = cramped._environment.map_size
    cramped["bulk"].insert(range(12_000), clustered(12_000, 256))
    assert len(cramped["bulk"]) == 12_000 and file_size(path) > 4 * first_map


def test_a_transaction_that_outgrows_the_map_is_undone_and_then_fits(cramped):
    count = cramped._environment.map_size // 1024

    def write():
        with cramped.transaction():
            fill(cramped["rows"], [3000])
            cramped["bulk"].insert(range(count), clustered(count, 256))

    with pytest.raises(pqdb.DiskFull, match="repeat it"):
        write()
    assert 3000 not in cramped["rows"]
    write()
    assert len(cramped["bulk"]) == count
