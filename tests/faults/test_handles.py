"""The handles of blocks, and how long a write waits for its turn."""

import asyncio
import contextlib
import pickle
import threading
import time

import pytest

import pqdb
from pqdb.store import writers
from tests.faults.support import PATIENCE, elsewhere, held_by_thread, in_thread, wait_until
from tools.faults.processes import Child, shared_numbers, stay

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Stop(Exception):
    pass


@pytest.fixture
def rows(db):
    yield db.create_collection("rows", 1, metric="l2")
    assert not db._environment.blocks and not db._environment.writers.writes


def ids(collection):
    return {record.id for record in collection}


@pytest.mark.parametrize("is_undone", [False, True])
def test_threads_write_through_one_handle_at_once(db, rows, is_undone):
    def write(start):
        for id in range(start, 200, 4):
            tx["rows"].insert(id, [id])
            assert tx["rows"].search([id], 1).ids == [id]

    with contextlib.suppress(Stop), db.transaction() as tx:
        for future in [in_thread(write, start) for start in range(4)]:
            future.result(PATIENCE)
        elsewhere(lambda: tx.create_collection("more", 1, metadata={"a": 1}).insert(1, [1]))
        assert elsewhere(lambda: (list(tx), "more" in tx, tx["more"].metadata)) == (
            ["more", "rows"],
            True,
            {"a": 1},
        )
        assert elsewhere(ids, tx["rows"]) == ids(rows) == set(range(200)) and elsewhere(len, rows) == 0
        if is_undone:
            raise Stop
    assert (len(rows), "more" in db) == ((0, False) if is_undone else (200, True))


def test_a_snapshots_handle_sees_one_commit_from_any_thread(db, rows):
    rows.insert(1, [1])
    with db.snapshot() as view:
        seen, records = view["rows"], view["rows"].scan()
        elsewhere(rows.insert, 2, [2])
        assert elsewhere(lambda: [rows.search([2], 1).ids, seen.search([2], 1).ids]) == [[2], [1]]
        assert elsewhere(ids, records) == {1} and elsewhere(view.verify) == []
        for write in (lambda: seen.delete(1), lambda: view.transaction().__enter__(), seen.train):
            with pytest.raises(pqdb.ReadOnly):
                elsewhere(write)


def test_a_handle_overrides_the_block_that_its_caller_is_in(db, rows):
    def copy():
        with db.transaction() as tx:
            rows.insert(1, [1])
            return ids(view["rows"]), ids(tx["rows"]), ids(rows)

    with db.snapshot() as view:
        assert elsewhere(copy) == (set(), {1}, {1})


@pytest.mark.parametrize("name", ["transaction", "snapshot"])
def test_after_its_block_a_handle_raises(db, rows, name):
    rows.insert([1, 2], [[1], [2]])
    with db.transaction():
        with getattr(db, name)() as handle:
            kept, records = handle["rows"], handle["rows"].scan()
            next(records)
        calls = [kept.count, lambda: kept.delete(1), lambda: next(records), lambda: handle["rows"]]
        for call in (*calls, handle.collections, lambda: handle.snapshot().__enter__()):
            with pytest.raises(pqdb.InvalidInput, match="has ended"):
                call()
    assert len(rows) == 2


def test_a_write_that_races_the_end_of_its_block_is_stored_or_raises(db, rows):
    def write(handle, start):
        with pytest.raises(pqdb.InvalidInput, match="has ended"):
            for id in range(start, start + 10**6):
                handle.insert(id, [1])
                returned.add(id)

    returned = set()
    for start in range(0, 20 * 10**6, 10**6):
        with db.transaction() as tx:
            future = in_thread(write, tx["rows"], start)
            time.sleep(0.002)
        future.result(PATIENCE)
    assert ids(rows) == returned != set()


def test_a_nested_transaction_undoes_only_the_writes_of_those_inside_it(db, rows):
    def nest():
        with pytest.raises(Stop), tx.transaction() as inner:
            tx["rows"].insert(2, [1])
            elsewhere(inner["rows"].insert, 3, [1])
            with pytest.raises(pqdb.Busy, match="nested"):
                elsewhere(outer.insert, 4, [1])
            assert ids(rows) == {1, 2, 3}
            raise Stop

    with db.transaction() as tx:
        (outer := tx["rows"]).insert(1, [1])
        elsewhere(nest)
    assert ids(rows) == {1}


def test_a_handle_is_not_pickled_closed_or_entered_again(db, rows):
    block = db.transaction()
    with block as tx:
        tx["rows"].insert(1, [1])
        for call in (lambda: pickle.dumps(tx), lambda: pickle.dumps(tx["rows"]), tx.close, block.__enter__):
            with pytest.raises(pqdb.InvalidInput):
                call()
        assert elsewhere(len, rows) == 0
    assert len(rows) == 1


async def test_what_is_left_of_a_cancelled_transaction_stores_nothing(db, rows):
    started, is_cancelled, outcome = threading.Event(), threading.Event(), []

    def job(own):
        own.insert(1, [1])
        started.set()
        is_cancelled.wait(PATIENCE)
        outcome.append(in_thread(own.insert, 2, [1]).exception(PATIENCE))

    async def request():
        with db.transaction() as tx:
            await asyncio.to_thread(job, tx["rows"])

    task = asyncio.create_task(request())
    await asyncio.to_thread(started.wait, PATIENCE)
    task.cancel()
    await asyncio.wait([task])
    is_cancelled.set()
    wait_until(outcome.copy)
    assert isinstance(outcome[0], pqdb.InvalidInput) and len(rows) == 0


# Timeouts


def assert_writes_time_out(path, holder):
    for timeout in (0, 0.05):
        with pqdb.open(path, timeout=timeout) as db:
            own = pickle.loads(pickle.dumps(db["rows"]))
            calls = [lambda: own.insert(9, [1]), lambda: db.transaction().__enter__()]  # noqa: B023
            for call in (*calls, lambda: db.drop_collection("rows")):
                started = time.monotonic()
                with pytest.raises(pqdb.Busy, match=f"{holder} until its timeout"):
                    elsewhere(call)
                assert time.monotonic() - started >= timeout
            assert len(own) == 0


def test_a_write_waits_for_another_thread_until_its_timeout(db, rows):
    with held_by_thread(db.transaction):
        assert_writes_time_out(db.path, "this process")
    assert len(rows) == 0


def test_a_write_waits_for_another_process_until_its_timeout(db, rows):
    def hold():
        with db.transaction():
            status[0] = 1
            stay()

    status = shared_numbers(1)
    with pqdb.open(db.path, timeout=PATIENCE) as patient:
        with Child(hold):
            wait_until(status.any)
            assert_writes_time_out(db.path, "another process")
            waiting = in_thread(patient["rows"].insert, 1, [1])
        waiting.result(PATIENCE)
    assert ids(rows) == {1}


def test_a_write_that_times_out_is_in_nobodys_commit(db, rows, monkeypatch):
    """The first in the queue runs the others' work, perhaps just as they give up."""

    def write(start):
        for id in range(start, 600, 6):
            with contextlib.suppress(pqdb.Busy):
                hasty["rows"].insert(id, [1])
                returned.add(id)

    monkeypatch.setattr(writers, "_LOOK_AGAIN", 0.001)
    returned = set()
    with pqdb.open(db.path, timeout=0.001) as hasty:
        for future in [in_thread(write, start) for start in range(6)]:
            future.result(PATIENCE)
    assert ids(rows) == returned != set()


def test_a_write_whose_work_another_has_taken_is_no_longer_refused(db, rows, monkeypatch):
    def refuse_too_late(queue, write):
        may_commit.set()
        wait_until(lambda: write.outcome or any(write in each.guests for each in queue.writes[:]))
        return pqdb.Busy("deadlock")

    def run_guests(txn):
        may_commit.wait(PATIENCE)
        real(txn)
        time.sleep(0.05)

    environment, may_commit = db._environment, threading.Event()
    real = environment._run_guests
    monkeypatch.setattr(environment, "_run_guests", run_guests)
    monkeypatch.setattr(writers.WriterQueue, "_deadlock", refuse_too_late)
    first = in_thread(rows.insert, 1, [1])
    wait_until(environment.writers.writes.copy)
    elsewhere(rows.insert, 2, [1])
    first.result(PATIENCE)
    assert ids(rows) == {1, 2}


@pytest.mark.parametrize("timeout", [-1, float("nan"), "5", True])
def test_a_wrong_timeout_is_refused(tmp_path, timeout):
    with pytest.raises(pqdb.InvalidInput, match="timeout"):
        pqdb.open(tmp_path / "new", timeout=timeout)
    assert not (tmp_path / "new").exists()
