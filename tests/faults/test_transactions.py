import contextlib

import pytest

import pqdb
from pqdb.store import keys
from tests.faults.support import (
    DIM,
    VECTORS,
    answers,
    contents,
    elsewhere,
    file_size,
    fill,
    held_by_thread,
    repeated,
    wait_until,
)
from tests.oracle import clustered
from tools.faults.processes import Child, shared_numbers, stay


class Stop(Exception):
    pass


def change_everything(db):
    fill(db["rows"], range(1200, 2000))
    db["rows"].delete(where={"shelf": 2})
    db["rows"].upsert(1, VECTORS[3000])
    fill(db.create_collection("more", DIM), range(400))


def test_writes_over_several_collections_commit_together(rich, expected):
    with rich.transaction():
        change_everything(rich)
        own, found = contents(rich["rows"]), answers(rich["rows"], nprobe=4)
        assert own != expected and rich["rows"].search(VECTORS[3000], 1, nprobe=4).ids == [1]
        assert elsewhere(rich.collections) == ["rows"] and elsewhere(contents, rich["rows"]) == expected
        assert rich.verify() == []
    assert elsewhere(contents, rich["rows"]) == own and answers(rich["rows"], nprobe=4) == found
    assert len(rich["more"]) == 400


@pytest.mark.parametrize("error", [Stop, KeyboardInterrupt, StopIteration, FileNotFoundError])
def test_an_error_undoes_everything_and_comes_out_unchanged(rich, expected, error):
    before, raised = answers(rich["rows"], nprobe=4), error()
    with pytest.raises(error) as caught, rich.transaction():
        change_everything(rich)
        assert answers(rich["rows"], nprobe=4) != before
        raise raised
    assert caught.value is raised and rich.collections() == ["rows"]
    assert contents(rich["rows"]) == expected and answers(rich["rows"], nprobe=4) == before


def test_what_an_undone_transaction_read_is_forgotten(rich):
    """The next one gets the same commit, version and collection numbers."""
    for attempt in range(3):
        with contextlib.suppress(Stop), rich.transaction():
            new = rich.create_collection("new", DIM, metric="l2")
            for collection in (new, rich["rows"]):
                collection.upsert(range(5000, 5400), VECTORS[400 * attempt + 2000 :][:400])
                assert collection.search(VECTORS[400 * attempt + 2007], 1).ids == [5007]
            if attempt < 2:
                raise Stop
    assert (rich["rows"].get(5000).vector == VECTORS[2800]).all()


def test_a_call_that_raises_undoes_only_itself(rich, expected):
    def stop(_, done, total):
        if 2 * done > total:
            raise Stop

    rows = rich["rows"]
    with rich.transaction():
        rows.insert(5000, VECTORS[0])
        with pytest.raises(pqdb.AlreadyExists):
            rows.insert([5001, 5000], VECTORS[:2])
        with pytest.raises(Stop):
            rows.upsert(range(3000), -VECTORS[:3000], progress=stop)
        rows.insert(5002, VECTORS[0])
    assert contents(rows) == expected | dict.fromkeys([5000, 5002], (VECTORS[0].tolist(), {}))


def test_nested_blocks_undo_only_themselves_and_commit_with_the_outermost(db):
    rows = db.create_collection("rows", DIM)
    with db.transaction():
        fill(rows, [1])
        with pytest.raises(Stop), db.transaction():
            with db.transaction():
                fill(rows, range(100, 500))
            assert len(rows) == 401
            raise Stop
        with db.transaction():
            fill(rows, [2])
        assert (len(rows), elsewhere(len, rows)) == (2, 0)
    assert set(contents(rows)) == {1, 2}


def test_a_transaction_may_change_more_pages_than_lmdb_holds(tmp_path):
    """Rows would take 4 GB to get there. These values take a page each."""

    def put(txn):
        for number in range(start, start + 1000):
            txn.put(keys.key(9, 0, number), number.to_bytes(2100))

    def misplaced(txn):
        return [n for n in range(140_000) if int.from_bytes(txn.get(keys.key(9, 0, n))) != n]

    with pqdb.open(tmp_path / "large") as db:
        with pytest.raises(Stop), db.transaction():
            for start in range(0, 140_000, 1000):  # noqa: B007
                db._environment.write(put)
            assert db._environment.read(misplaced) == [] and (db.path / "data.mdb").stat().st_size > 1 << 20
            raise Stop
        assert file_size(db.path) < 1 << 20 and db.verify() == []


def test_automatic_training_waits_for_the_commit(db):
    rows = db.create_collection("rows", 4)
    with db.transaction():
        rows.insert(range(12_800), clustered(12_800, 4))
        assert not rows.info().trained
    assert rows.info().trainings == 1


@pytest.mark.parametrize(("block", "error"), [("transaction", pqdb.Busy), ("snapshot", pqdb.ReadOnly)])
def test_upkeep_is_refused_inside_a_block(rich, block, error):
    rows = rich["rows"]
    with getattr(rich, block)():
        for call in (rows.train, lambda: rows.tune(VECTORS[:50]), rows.drop_vectors, rich.compact):
            with pytest.raises(error):
                call()
        with pytest.raises(pqdb.Busy):
            rich.close()
    assert len(rows) == 1000


def test_a_progress_callback_may_read_but_not_write(rich):
    rows, seen = rich["rows"], []

    def look(*_):
        with rich.snapshot():
            seen.append(len(rows))
        for call in (lambda: rows.delete(1), rich.compact, rich.close, rows.train):
            with pytest.raises(pqdb.Busy):
                call()

    rows.insert(range(5000, 5300), VECTORS[:300], progress=look)
    assert set(seen) == {1000} and len(rows) == 1300


def test_a_snapshot_outlasts_rewrites_retraining_and_a_drop(rich, expected):
    rows = rich["rows"]

    def upheaval():
        for number in range(4):
            rows.upsert(range(1500), VECTORS[number:][:1500])
        rows.train()
        rich.drop_collection("rows")
        fill(rich.create_collection("rows", DIM), range(2000, 4000))
        return len(rows)

    with rich.snapshot():
        before = answers(rows, nprobe=4)
        assert elsewhere(upheaval) == 2000
        assert contents(rows) == expected and answers(rows, nprobe=4) == before and rich.verify() == []
    assert len(rows) == 2000


def test_writes_raise_inside_a_snapshot(rich):
    rows = rich["rows"]
    writes = [lambda: rows.delete(1), lambda: rich.drop_collection("rows"), rich.transaction().__enter__]
    with rich.transaction():
        rows.delete(4)
        with rich.snapshot():
            assert 4 not in rows
            for write in writes:
                with pytest.raises(pqdb.ReadOnly):
                    write()
        rows.delete(5)
    with rich.snapshot(), pytest.raises(pqdb.ReadOnly):
        rows.delete(1)
    assert len(rows) == 998


def test_reads_do_not_wait_for_a_writer(rich, path):
    def write(status):
        with rich.transaction():
            status[0] = rich["rows"].delete(4)
            stay()

    with held_by_thread(rich.transaction, lambda: rich["rows"].delete(1)):
        assert len(rich["rows"]) == 1000
        rich.backup(path.with_name("copy"))
    status = shared_numbers(1)
    with Child(write, status):
        wait_until(status.any)
        assert Child(lambda: len(pqdb.open(path)["rows"])).result() == 999 and rich.verify() == []
    assert rich["rows"].delete(4) == 1  # the killed writer's lock is free


def test_a_durable_handle_syncs_although_the_first_handle_does_not(rich, path):
    rich["rows"].delete(4)  # which maps it for writes
    environment, syncs = rich._environment, []

    class Watched:
        def __getattr__(self, name):
            syncs.extend([name] * (name == "sync"))
            return getattr(store, name)

    store, environment.store = environment.store, Watched()
    with pqdb.open(path) as durable:
        rich["rows"].delete(1)
        assert not syncs and store.flags()["sync"] and not store.flags()["metasync"]
        durable["rows"].delete(4)
        assert syncs == ["sync"]


def test_a_model_swap_switches_both_collections_in_one_commit(db):
    def fit(model, suffix):
        for name in ("users", "films"):
            made = db.create_collection(name + suffix, 4 + model, metric="dot")
            made.insert(range(300), clustered(300, 4 + model, model), [{"model": model}] * 300)

    def recommend():
        with db.snapshot():
            user = users.get(3)
            assert {hit.metadata["model"] for hit in films.search(user.vector)} == {user.metadata["model"]}

    fit(0, "")
    users, films = db["users"], db["films"]
    with repeated(recommend, recommend):
        for model in range(1, 6):
            fit(model, "-new")
            with db.transaction():
                for name in ("users", "films"):
                    db.rename_collection(f"{name}-new", name, replace=True)
    assert db.collections() == ["films", "users"] and films.info().dim == 9
