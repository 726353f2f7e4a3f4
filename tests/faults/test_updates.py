"""Bringing a backup up to date."""

import asyncio
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import pqdb
from pqdb.maintenance import copying, upkeep
from pqdb.maintenance.replication import messages, pipe, receiving, sending
from pqdb.maintenance.replication.differences import Change, digest_of
from pqdb.maintenance.replication.receiving import Receiver
from pqdb.store import folder, history, keys
from pqdb.store.transaction import pack
from tests.faults.support import (
    DIM,
    VECTORS,
    Kind,
    answers,
    contents,
    damage,
    elsewhere,
    file_size,
    files_up_to,
    fill,
    layout_of,
    repeated,
)
from tests.faults.test_erasure import traces
from tools.faults.processes import Child
from tools.make_fixture import FIXTURES

SECRET = "4f1c9e27ab53d086"


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy"


def values(db):
    def read(txn):
        every = txn.keys_between(keys.FIRST, keys.AFTER_LAST)
        return {key: bytes(txn.get(key)) for key in every if not history.is_own(key)}

    return db._environment.read(read)


def update(db, copy):
    """Returns the bytes sent, having checked that the copy has every value of the original, and no other."""
    sent = db.backup(copy, update=True)
    with pqdb.open(copy, readonly=True) as opened:
        assert opened.version == db.version and values(opened) == values(db) and opened.verify() == []
    return sent


def refused(db, copy, reason):
    before = (copy / "data.mdb").read_bytes()
    with pytest.raises(pqdb.AlreadyExists, match=reason):
        db.backup(copy, update=True)
    assert (copy / "data.mdb").read_bytes() == before


def test_the_version_counts_commits_and_copies_keep_it(db, copy, tmp_path):
    assert db.version == 0
    rows = db.create_collection("rows", DIM)
    with db.transaction() as tx:
        fill(rows, [1])
        fill(rows, [2])
        assert tx.version == 1
    with db.snapshot() as view, db.snapshot():
        assert view.version == 2
    with db.transaction(), pytest.raises(pqdb.AlreadyExists):
        rows.insert(1, VECTORS[1])
    assert rows.delete(7) == 0 and db.version == 2
    db.compact()
    assert db.backup(copy) == file_size(copy)
    pqdb.restore(copy, tmp_path / "restored")
    assert [pqdb.open(path).version for path in (db.path, copy, tmp_path / "restored")] == [3, 3, 3]


def test_even_the_first_update_sends_about_what_changed(db, copy):
    rows = db.create_collection("rows", 256, metric="l2", auto_train=False)
    vectors = np.random.default_rng(0).normal(size=(4000, 256))
    rows.insert(range(4000), vectors, [{"stock": 1}] * 4000)
    size = db.backup(copy)
    assert update(db, copy) == 0
    for id in range(0, 4000, 40):
        rows.update_metadata(id, {"stock": 0})
    assert 0 < update(db, copy) < size / 100
    rows.update_vectors(range(0, 4000, 20), -vectors[:200])  # every block, but a small part of each
    assert update(db, copy) < size / 4


def test_a_reader_follows_every_kind_of_change(rich, copy):
    def observe(db):
        return contents(db["rows"]), answers(db["rows"], nprobe=4)

    rows = rich["rows"]
    changes = [
        lambda: fill(rows, [3000]),  # the backup was rewritten, so this update gives it another layout
        lambda: fill(rows, range(2000, 2400)),
        rows.train,
        lambda: rows.delete(range(2000, 2400, 2)),
        rich.compact,
        lambda: rows.update_metadata(range(2001, 2400, 2), {"shelf": 4}),
        lambda: rich.create_collection("other", 2, text="title").insert(1, [1, 0], {"title": "boot"}),
        lambda: rows.compress(4),
        lambda: rich.drop_collection("other"),
    ]
    rich.backup(copy, update=True)
    with pqdb.open(copy, readonly=True) as reader:
        for change in changes:
            before = observe(reader)
            change()
            with reader.snapshot() as old:
                assert rich.backup(copy, update=True) and elsewhere(update, rich, copy) == 0
                assert elsewhere(observe, reader) == observe(rich) and observe(old) == before
            assert answers(reader["rows"], where={"shelf": 4}) == answers(rows, where={"shelf": 4})
            assert reader.collections() == rich.collections()


def test_an_iterator_notices_that_the_rows_have_other_slots(db, copy, monkeypatch):
    monkeypatch.setattr("pqdb.query.paging._PAGE_ROWS", 16)
    rows = db.create_collection("rows", DIM)
    fill(rows, range(600))
    rows.delete(599)
    db.backup(copy)
    with pqdb.open(copy, readonly=True) as reader:
        scan = iter(reader["rows"])
        next(scan)
        rows.delete(range(10))
        db.compact()
        update(db, copy)
        with pytest.raises(pqdb.Busy, match="compacted"):
            list(scan)


def test_updates_during_writes_and_searches_hold_whole_commits(rich, copy):
    rows, rounds = rich["rows"], iter(range(10**9))

    def write():
        rows.upsert(range(1300), VECTORS[:1300], [{"round": next(rounds)}] * 1300)

    def search():
        hits = reader["rows"].search(VECTORS[5], 200, nprobe=4, exclude=["text"])
        assert len({hit.metadata["round"] for hit in hits}) == 1

    write()
    rich.backup(copy)
    with pqdb.open(copy, readonly=True) as reader, repeated(write, search):
        for _ in range(5):
            rich.backup(copy, update=True)
    update(rich, copy)


def test_the_log_is_bounded_and_an_older_copy_is_compared_whole(db, copy, monkeypatch):
    monkeypatch.setattr(history, "_LEAST_LOG_BYTES", 1000)
    rows = db.create_collection("rows", DIM)
    fill(rows, range(4000))
    size, version = db.backup(copy), db.version
    for id in range(40):
        rows.update_metadata(id, {"shelf": 9})
    read = db._environment.read
    assert read(history.commit_id_at, version) is None and read(history.commit_id_at, db.version - 5)
    assert 500 < read(history.read).log_bytes < 1100
    assert update(db, copy) < size / 20


def test_a_copy_never_does_upkeep(db, copy, monkeypatch):
    rows = db.create_collection("rows", DIM)
    fill(rows, range(10))
    with monkeypatch.context() as patch:  # as if the original's process had been killed before its training
        patch.setattr(upkeep, "_due", lambda written: {})
        rows.insert(range(10, 14_010), np.tile(VECTORS[:3500], (4, 1)) + np.arange(14_000)[:, None] % 7)
    db.backup(copy)
    for readonly in (True, False):
        with pqdb.open(copy, readonly=readonly) as opened:
            opened["rows"].wait()
            assert opened.version == db.version and not opened["rows"].info().trained
    rows.wait()
    update(db, copy)
    assert pqdb.open(copy)["rows"].info().trained


def test_what_is_no_earlier_backup_is_refused(rich, copy, tmp_path):
    with pqdb.open(tmp_path / "other") as other:
        other.backup(copy)
        refused(rich, other.path, "another database")
    refused(rich, copy, "another database")
    rich.backup(copy := tmp_path / "own")
    with pqdb.open(copy) as opened:
        refused(opened, rich.path, "is the original")
        opened["rows"].delete(1)
    refused(rich, copy, "written to")
    for ids in ([3000], [3001]):
        fill(rich["rows"], ids)
        refused(rich, copy, "written to")
    refused(rich, rich.path, "is the original")
    for taken in (tmp_path, rich.path / "data.mdb"):
        with pytest.raises(pqdb.AlreadyExists, match="not a database"):
            rich.backup(taken, update=True)
    with pytest.raises(pqdb.InvalidInput, match="update"):
        rich.backup(copy, update="yes")


def test_a_restored_database_updates_only_the_backups_that_it_descends_from(rich, tmp_path):
    monday, tuesday = tmp_path / "monday", tmp_path / "tuesday"
    rich.backup(monday)
    fill(rich["rows"], [3000])
    rich.backup(tuesday)
    pqdb.restore(monday, tmp_path / "restored")
    refused(rich, tmp_path / "restored", "restored")
    with pqdb.open(tmp_path / "restored") as restored:
        for id in range(3001, 3004):
            fill(restored["rows"], [id])
            restored.compact()
            refused(restored, tuesday, "commits that this database lacks")
        update(restored, monday)
    refused(rich, monday, "commits that this database lacks")


def test_a_copy_of_the_folder_that_went_its_own_way_is_refused(path, copy, tmp_path):
    with pqdb.open(shutil.copytree(path, tmp_path / "twin")) as twin, pqdb.open(path) as db:
        fill(db["rows"], [3000])
        db.backup(copy)
        for id in (3001, 3002):
            fill(twin["rows"], [id])
            refused(twin, copy, "commits that this database lacks")


def test_a_copy_can_be_copied_and_can_take_over(rich, copy, tmp_path):
    rich.backup(copy)
    with pqdb.open(copy) as middle:
        middle.backup(tmp_path / "last")
        for id in (3000, 3001):
            fill(rich["rows"], [id])
            update(rich, copy)
            sent = update(middle, tmp_path / "last")
        fill(middle["rows"], [3002])
        assert sent < 1000 and update(middle, tmp_path / "last") < 1000


def through_receiver(db, path, update=True):
    return sending.send(db._environment, Receiver(Path).answer, str(path), update)


ERASURES = {
    "deleted in the tail": lambda rows: rows.delete(7),
    "deleted in blocks": lambda rows: rows.delete(range(300)),
    "overwritten in the tail": lambda rows: rows.update_metadata(7, {"note": ""}),
    "overwritten in blocks": lambda rows: rows.update_metadata(range(300), {"note": ""}),
}


@pytest.mark.parametrize("erase", ERASURES.values(), ids=ERASURES)
def test_deleted_data_is_in_no_new_backup_and_leaves_an_updated_one_with_compact(db, copy, tmp_path, erase):
    rows = db.create_collection("rows", DIM)
    rows.insert(range(600), VECTORS[:600], [{"note": SECRET * (id == 7)} for id in range(600)])
    db.backup(copy)
    erase(rows)
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty far").mkdir()
    db.backup(tmp_path / "plain")
    for name in ("new", "empty"):
        db.backup(tmp_path / name, update=True)
        through_receiver(db, tmp_path / f"{name} far")
    update(db, copy)
    assert traces(copy, [SECRET])
    with pqdb.open(copy) as opened:
        opened.compact()
    for place in set(tmp_path.iterdir()) - {db.path}:
        assert not traces(place, [SECRET]) and db.backup(place, update=True) == 0
        assert contents(pqdb.open(place)["rows"]) == contents(rows)
    db.compact()
    update(db, copy)
    assert not traces(copy, [SECRET])
    with pqdb.open(copy) as opened:
        opened.compact()
    fill(rows, [3000])
    assert update(db, copy) < 1000


def without_the_space(rows):
    rows.add_space("other", 2)
    rows.drop_space("default")


def with_other_queries(rows):
    rows.tune(VECTORS[:30] * 3)
    rows.tune(VECTORS[1000:1030])


@pytest.mark.parametrize("erase", [without_the_space, with_other_queries, lambda rows: rows.drop_vectors()])
def test_what_is_erased_without_a_write_to_a_row_is_in_no_new_backup(db, copy, erase):
    rows = db.create_collection("rows", DIM, metric="l2")
    fill(rows, range(1000))
    rows.train()
    fill(rows, [2000])  # in the tail
    erase(rows)
    db.backup(copy)
    erased = [VECTORS[7] * 3] if erase is with_other_queries else [VECTORS[7], VECTORS[2000]]
    assert not traces(copy, [vector.tobytes() for vector in erased])


def test_a_space_of_matrices_is_updated_and_erased_like_any_other(db, copy, tmp_path):
    matrices = np.split(VECTORS[:1200], 300)
    rows = db.create_collection("rows", spaces={"tokens": pqdb.Space(DIM, multi=True)})
    rows.insert(range(300), {"tokens": matrices})
    db.backup(copy)
    with pqdb.open(copy, readonly=True) as reader:
        assert reader["rows"].search({"tokens": matrices[7]}, 1).ids == [7]
        rows.update_vectors([7], {"tokens": [VECTORS[2000:2004]]})
        update(db, copy)
        assert reader["rows"].search({"tokens": VECTORS[2000:2004]}, 1).ids == [7]
    db.backup(tmp_path / "new")
    assert not traces(tmp_path / "new", [matrices[7][0].tobytes()])
    assert traces(tmp_path / "new", [matrices[8][0].tobytes()])


def test_copies_keep_a_page_size_that_is_not_the_systems(copy, tmp_path):
    (path := tmp_path / "db").mkdir()
    folder.create(path, 32768)
    with pqdb.open(path) as db:
        fill(db.create_collection("rows", DIM), range(1000))
        db.backup(copy)
        through_receiver(db, tmp_path / "far")
        db.compact()
        for place in (copy, tmp_path / "far"):
            update(db, place)
            assert layout_of(place).page_size == layout_of(path).page_size == 32768


@pytest.mark.parametrize("name", ["format-1", "format-1-shop", "format-2-shop"])
def test_a_backup_of_an_older_format_follows_its_upgrade(name, copy, tmp_path):
    with pqdb.open(shutil.copytree(FIXTURES / name, tmp_path / "old")) as db:
        db.backup(copy)
        through_receiver(db, tmp_path / "far")
        version = db.version
        assert db.backup(copy, update=True) == db.backup(tmp_path / "far", update=True) == 0
        data = (db.path / "data.mdb").read_bytes()[: file_size(db.path)]  # Windows pads it while it is open
        assert data == (FIXTURES / name / "data.mdb").read_bytes()
        with pqdb.open(shutil.copytree(FIXTURES / "format-1-untrained", tmp_path / "other")) as other:
            refused(other, copy, "another database")
            refused(db, other.path, "another database")
        db.create_collection("new", 2).insert(1, [1, 0])
        assert db.version == version + 2 and update(db, copy) and update(db, tmp_path / "far")


def test_damage_is_not_passed_on_and_a_whole_comparison_mends_the_copy(path, copy):
    with pqdb.open(path) as db:
        db.backup(copy)
        fill(db["rows"], [3000])
    damage(copy, Kind.VECTORS)
    with pqdb.open(path) as db:
        update(db, copy)
        db.compact()
    damage(path, Kind.VECTORS)
    with pqdb.open(path) as db, pytest.raises(pqdb.Corrupt):
        db.backup(copy, update=True)
    assert pqdb.open(copy).verify() == []


@pytest.mark.needs("resource limits")
def test_a_full_disk_leaves_the_copy_as_it_was(rich, expected, copy):
    def work():
        with files_up_to(file_size(copy)), pytest.raises(pqdb.DiskFull):
            rich.backup(copy, update=True)

    rich.backup(copy)
    fill(rich["rows"], range(2000, 4000))
    Child(work).result()
    assert contents(pqdb.open(copy)["rows"]) == expected and update(rich, copy)


def test_a_write_to_the_copy_during_an_update_is_not_lost(rich, copy):
    receiver = Receiver(Path)

    def exchange(request):
        if messages.decode(request)[0] == "commit":
            fill(opened["rows"], [3999])
        return receiver.answer(request)

    rich.backup(copy)
    fill(rich["rows"], [3000])
    with pqdb.open(copy) as opened:
        with pytest.raises(pqdb.Busy, match="changed during its update"):
            sending.send(rich._environment, exchange, str(copy), True)
        receiver.close()
        assert 3999 in opened["rows"] and 3000 not in opened["rows"]


def test_an_update_would_not_wait_for_its_callers_transaction_on_the_copy(rich, copy):
    rich.backup(copy)
    fill(rich["rows"], [3000])
    with pqdb.open(copy) as opened, opened.transaction(), pytest.raises(pqdb.Busy, match="deadlock"):
        rich.backup(copy, update=True)
    update(rich, copy)


def test_values_larger_than_a_message_and_changes_larger_than_memory(rich, copy, monkeypatch):
    monkeypatch.setattr(sending, "_BYTES_A_MESSAGE", 5000)
    monkeypatch.setattr(receiving, "_SPOOLED_IN_MEMORY", 5000)
    monkeypatch.setattr(copying, "BATCH_KEYS", 7)
    through_receiver(rich, copy, update=False)
    fill(rich["rows"], range(2000, 2400))
    update(rich, copy)
    assert sorted(os.listdir(copy)) == ["data.mdb", "lock.mdb", "write.lock"]


def changes(*records):
    return [["changes", b"".join(map(pack, records))], ["commit", False]]


KEY = keys.key(1, 63)
BAD_REQUESTS = {
    "unknown": [["run", "something"]],
    "wrong types": [["compare", [[KEY, "1", b""]]]],
    "a short key": changes(Change(b"key", digest_of(b""))),
    "the history's key": changes(Change(keys.key(0, 5), None)),
    "a wrong digest": changes(Change(KEY, digest_of(b"one"), b"", b"other")),
    "pieces that are not there": changes(Change(keys.CATALOG, digest_of(b""), b"\1" * 9)),
    "no catalog": changes(Change(keys.CATALOG, None)),
    "half a change": [["changes", pack(Change(KEY, None))[:-3]], ["commit", False]],
    "a long list": [["changes", b"\xdd\xff\xff\xff\xff"], ["commit", False]],
}


@pytest.mark.parametrize("requests", BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_a_bad_request_changes_nothing(rich, copy, requests):
    def record(request):
        sent.append(request)
        raise EOFError

    rich.backup(copy)
    fill(rich["rows"], [3000])
    sent, stream, replies, before = [], io.BytesIO(), io.BytesIO(), (copy / "data.mdb").read_bytes()
    with pytest.raises(EOFError):
        sending.send(rich._environment, record, str(copy), True)
    for request in (*sent, *(messages.encode(*each) for each in requests)):
        pipe._write(stream, pipe._REQUEST, request)
    assert not pipe.serve(Receiver(Path), io.BytesIO(stream.getvalue()), replies)
    assert b"Corrupt" in replies.getvalue() and (copy / "data.mdb").read_bytes() == before


def test_the_async_twin(tmp_path, copy):
    async def main():
        async with pqdb.open_async(tmp_path / "db") as db:
            await db.backup(copy)
            async with db.transaction() as tx:
                await tx.create_collection("rows", 2)
                assert await tx.version == 0
            assert await db.backup(copy, update=True) > 0
            return await db.version

    assert asyncio.run(main()) == pqdb.open(copy).version == 1
