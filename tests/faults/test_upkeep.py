"""Upkeep off the write path: who does it, who waits for it, and what is left when things go wrong."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import pqdb
from pqdb.indexes.ivfpq.training import calibration, design, generation, policy, trainer
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.maintenance import upkeep
from pqdb.store import writers
from tests.faults.support import DIM, PATIENCE, elsewhere, file_size, in_thread
from tests.oracle import clustered
from tools.faults.processes import Child

pytestmark = [pytest.mark.usefixtures("original"), pytest.mark.filterwarnings("error::pqdb.TrainingWarning")]
ROWS = clustered(12_000, DIM)
FIRST = 1000


@pytest.fixture
def rows(db, monkeypatch):
    """Trained, and one row short of the next training."""
    monkeypatch.setattr(policy, "FEWEST_AUTOMATIC_ROWS", FIRST)
    collection = db.create_collection("rows", DIM, metric="l2")
    grow(collection, FIRST)
    grow(collection, 2 * FIRST - 1)
    assert collection.info().trainings == 1
    return collection


def grow(collection, count, batch=100):
    for start in range(len(collection), count, batch):
        stop = min(start + batch, count)
        collection.insert(range(start, stop), ROWS[start:stop])


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def has_no_thread():
    return not any(thread.name.startswith("pqdb") for thread in threading.enumerate())


class Gate:
    """Holds background trainings in the middle, where they still heed a stop or a fork."""

    def __init__(self, monkeypatch):
        self.reached, self.is_open, self.threads, fit = threading.Event(), False, [], design.fit
        process = os.getpid()

        def held_fit(*arguments):
            self.threads.append(threading.current_thread())
            self.reached.set()
            while self.threads[-1].name.startswith("pqdb") and not self.is_open and os.getpid() == process:
                pqdb.kernels.threads.in_chunks(lambda *_: time.sleep(0.001), 2, 1)
            return fit(*arguments)

        monkeypatch.setattr(design, "fit", held_fit)

    def open_soon(self):
        threading.Timer(0.1, setattr, (self, "is_open", True)).start()


@pytest.fixture
def gate(rows, monkeypatch):
    """A retraining of `rows` has begun in the background, and stays there."""
    gate = Gate(monkeypatch)
    grow(rows, 2 * FIRST)
    assert gate.reached.wait(PATIENCE)
    yield gate
    gate.is_open = True


def test_writes_and_searches_go_on_during_a_retraining(rows, gate, caplog):
    grow(rows, 3000)
    rows.delete(range(0, 600, 2))
    assert rows.info().trainings == 1 and rows.search(ROWS[2999], 1).ids == [2999]
    with caplog.at_level(logging.INFO, "pqdb"):
        gate.open_soon()
        rows.wait()
    assert rows.info().trainings >= 2 and has_no_thread() and threading.main_thread() not in gate.threads
    assert any(message.startswith("trained 'rows'") for message in caplog.messages)
    assert sorted(rows.search(ROWS[0], 5000, nprobe=5000).ids) == [*range(1, 600, 2), *range(600, 3000)]


def test_it_ends_by_itself_and_leaves_no_thread(rows):
    assert has_no_thread()
    grow(rows, 2 * FIRST)
    until(has_no_thread)
    assert rows.info().trainings == 2


def test_a_bulk_write_does_its_own(rows, gate):
    grow(rows, 6000, batch=4000)
    assert rows.health().trainings[-1]["rows"] == 6000 and gate.threads[-1] is threading.main_thread()


def test_train_replaces_the_one_under_way(rows, gate):
    rows.train()
    until(has_no_thread)
    assert rows.info().trainings == 2 and len(gate.threads) == 2


@pytest.mark.parametrize("call", ["close", "compact", "backup"])
def test_these_finish_it_first(db, rows, gate, call, tmp_path):
    gate.open_soon()
    getattr(db, call)(*[tmp_path / "copy"] * (call == "backup"))
    assert has_no_thread()
    with pqdb.open(tmp_path / "copy" if call == "backup" else db.path, readonly=True) as opened:
        assert opened["rows"].info().trainings == 2


def test_a_handle_that_only_read_closes_at_once(db, rows, gate):
    with pqdb.open(db.path) as other:
        assert len(other["rows"]) == 2 * FIRST
    assert len(gate.threads) == 1 and not has_no_thread()


def test_ctrl_c_leaves_it_for_later(db, rows, gate):
    with pytest.raises(KeyboardInterrupt), db:
        raise KeyboardInterrupt
    assert has_no_thread()
    with pqdb.open(db.path, readonly=True) as reading, pytest.raises(pqdb.ReadOnly, match="is due"):
        reading["rows"].wait()
    with pqdb.open(db.path) as again:
        assert again["rows"].info().trainings == 1
        again["rows"].wait()
        assert again["rows"].info().trainings == 2


def test_dropping_the_collection_ends_it_quietly(db, rows, gate):
    db.drop_collection("rows")
    gate.is_open = True
    until(has_no_thread)


def test_deleting_every_row_meanwhile_is_no_failure(rows, gate):
    rows.delete(range(2 * FIRST))
    gate.is_open = True
    rows.wait()
    assert not rows.info().trained


def test_it_outlasts_a_stalled_transaction(db, rows, gate, monkeypatch):
    monkeypatch.setattr(writers, "STALL", 0.02)
    with db.transaction():
        rows.insert(-1, ROWS[-1])
        with pytest.raises(pqdb.Busy, match="inside transaction"):
            rows.wait()
        gate.is_open = True
        threading.Event().wait(0.6)
    until(has_no_thread)
    assert rows.info().trainings == 2 and len(gate.threads) == 1


def test_a_failure_is_logged_and_then_warned_of(rows, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(design, "fit", lambda *_: 1 / 0)
        grow(rows, 2 * FIRST)
        until(has_no_thread)
        assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]
        with pytest.warns(pqdb.TrainingWarning, match="ZeroDivisionError") as caught:
            rows.insert(-1, ROWS[-1])
        assert caught[0].filename == __file__ and has_no_thread()
        with pytest.warns(pqdb.TrainingWarning, match="ZeroDivisionError") as caught:
            rows.wait()
        assert caught[0].filename == __file__
    rows.wait()
    assert rows.info().trainings == 2


def test_a_writer_that_outruns_it_is_slowed_more_and_more(rows, gate, monkeypatch, caplog):
    monkeypatch.setattr(upkeep.Cost, "since", classmethod(lambda cls, *_: cls(0.001, 0.001, 0)))
    monkeypatch.setattr(policy, "_FEWEST_UNMERGED", 256)
    started = time.monotonic()
    with caplog.at_level(logging.DEBUG, "pqdb"):
        grow(rows, 9000)
    sleeps = [record.args[1] for record in caplog.records if record.msg.startswith("slowing")]
    assert sleeps == sorted(sleeps) and sleeps[0] < 10 and sleeps[-1] == 40
    assert time.monotonic() - started > sum(sleeps) / 1000


def test_writers_wait_for_its_read_before_the_file_grows_much(db, rows, monkeypatch):
    calibrate, is_reading, writes = calibration.on_stored_rows, threading.Event(), []

    def slow(*arguments):
        is_reading.set()
        time.sleep(1)
        is_reading.clear()
        return calibrate(*arguments)

    monkeypatch.setattr(calibration, "on_stored_rows", slow)
    monkeypatch.setattr(upkeep, "_FEWEST_PINNED", 1 << 20)
    other = db.create_collection("other", DIM)
    grow(rows, 2 * FIRST)
    assert is_reading.wait(PATIENCE)
    size = file_size(db.path)
    while is_reading.is_set():
        writes.append(other.upsert(range(1000), ROWS[len(writes) :][:1000]))
    assert writes and file_size(db.path) < size + (2 << 20)


def test_a_load_that_nobody_searches_trains_once_at_its_end(db, rows, monkeypatch):
    monkeypatch.setattr(upkeep, "_PAUSE", PATIENCE)
    grow(rows, 12_000, batch=500)
    assert rows.info().trainings == 1
    rows.wait()
    assert [each["rows"] for each in rows.health().trainings] == [FIRST, 12_000]


def test_a_training_that_such_a_load_overtakes_starts_over(db, rows, gate, monkeypatch):
    monkeypatch.setattr(trainer, "_FEWEST_OVERTAKING", 1000)
    monkeypatch.setattr(generation.Generation, "_recode", None)  # which catches up
    grow(rows, 3600, batch=400)
    gate.is_open = True
    rows.wait()
    assert [each["rows"] for each in rows.health().trainings] == [FIRST, 3600]


def test_its_rows_are_coded_even_if_training_is_then_switched_off(db, rows, monkeypatch):
    def uncoded():
        return rows._read(lambda local: len(IndexView(local.space("default")).layers(local.txn).uncoded))

    monkeypatch.setattr(upkeep, "_PAUSE", PATIENCE)
    grow(rows, 3999, batch=500)
    assert uncoded() >= 2000
    rows.configure(auto_train=False)
    assert uncoded() < 200 and rows.info().trainings == 1


@pytest.mark.parametrize("rounds", [0, 8])
def test_a_training_catches_up_without_the_write_lock_or_leaves_the_rest_to_a_merge(
    db, rows, gate, monkeypatch, rounds
):
    monkeypatch.setattr(generation, "_MOST_ROUNDS", rounds)
    monkeypatch.setattr(generation, "_COORDINATES_UNDER_LOCK", 100 * DIM)
    monkeypatch.setattr(generation, "_COORDINATES_A_DELTA", 400 * DIM)
    grow(rows, 3200)
    rows.delete(range(2000, 2300))
    gate.is_open = True
    rows.wait()
    state = rows._read(lambda local: local.view.head.index("ivfpq"))
    assert not state.deferred and (len(state.recoded) > 1 if rounds else not state.unmerged)
    assert sorted(rows.search(ROWS[0], 5000, nprobe=5000).ids) == [*range(2000), *range(2300, 3200)]
    db.compact()


def _search_in(path):
    with pqdb.open(path, readonly=True) as db:
        return db["rows"].search(ROWS[3998], 1).ids


def test_a_search_from_any_process_ends_that(db, rows, monkeypatch):
    monkeypatch.setattr(upkeep, "_PAUSE", PATIENCE)
    grow(rows, 3999, batch=500)
    assert Child(_search_in, db.path).result() == [3998]
    grow(rows, 4499, batch=500)
    until(lambda: rows.info().trainings > 1)


@pytest.mark.needs("fork")
def test_a_child_forked_during_it_uses_the_database_and_leaves_it_the_work(db, rows, gate):
    def write():
        grow(rows, 2400)
        found = rows.search(ROWS[2399], 1).ids
        db.close()
        return found

    assert Child(write).result(PATIENCE) == [2399]
    gate.is_open = True
    until(has_no_thread)
    assert rows.info().trainings == 2 and len(gate.threads) == 1


@pytest.mark.needs("fork")
def test_forks_at_any_moment_of_it(db, rows):
    grow(rows, 2 * FIRST)
    for count in range(2500, 12_000, 500):
        assert Child(lambda: rows.search(ROWS[7], 1).ids).result(PATIENCE) == [7]
        grow(rows, count)


@pytest.mark.needs("fork")
def test_wait_waits_for_another_process(db, rows, gate):
    def wait():
        rows.wait()
        return rows.info().trainings

    with Child(wait) as child:
        time.sleep(0.2)
        assert not child.has_ended
        gate.is_open = True
        assert child.result(PATIENCE) == 2


SCRIPT = """
import atexit, signal, sys, time, numpy, pqdb
from pqdb.indexes.ivfpq.training import calibration, design, generation, policy
from pqdb.indexes.ivfpq.view import IndexView
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
policy.FEWEST_AUTOMATIC_ROWS = 1000
rows = pqdb.open(sys.argv[1]).create_collection("rows", 16)
def load():
    for start in range(0, 3000, 500):
        rows.insert(range(start, start + 500), numpy.random.default_rng(start).normal(size=(500, 16)))
def endless(*_):
    print("training", flush=True)
    while True:
        pqdb.kernels.threads.in_chunks(lambda *_: time.sleep(0.001), 2, 1)
def then(fit):
    rows.insert(range(-1000, 0), numpy.random.default_rng(1).normal(size=(1000, 16)))
    design.fit = fit
    load()
"""


def script(path, ending):
    command = [sys.executable, "-c", SCRIPT + ending, str(path)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    "ending", ["load()", "load(); del rows", "import llvmlite.binding; atexit.register(load)"]
)
def test_a_script_that_never_closes_finishes_it(tmp_path, ending):
    assert script(tmp_path, ending).communicate(timeout=PATIENCE) == ("", "")
    with pqdb.open(tmp_path, readonly=True) as db:
        db["rows"].wait()
        assert db["rows"].info().trainings == 2 and db.verify() == []


def test_a_script_is_warned_of_a_failure_as_it_ends(tmp_path):
    assert "TrainingWarning" in script(tmp_path, "then(lambda *_: 1 / 0)").communicate(timeout=PATIENCE)[1]


@pytest.mark.parametrize("ending", ["then(endless)", "then(endless); time.sleep(60)"])
@pytest.mark.needs("signals between processes")
def test_one_ctrl_c_ends_a_script(tmp_path, ending):
    process = script(tmp_path, ending)
    try:
        assert process.stdout.readline() == "training\n"
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
    finally:
        process.kill()
    with pqdb.open(tmp_path) as db:
        assert len(db["rows"]) == 4000 and db.verify() == []


def test_threads_that_write_at_once_share_a_commit_but_not_their_errors(db):
    rows = db.create_collection("rows", DIM, metric="l2")
    rows.insert("counter", ROWS[0], {"n": 0})
    queue = db._environment.writers.writes

    def write(number):
        if number % 3:
            return rows.insert(number // 6, ROWS[number])
        return rows.update_metadata("counter", increment={"n": 1})

    with db.transaction():
        calls = [elsewhere(in_thread, write, number) for number in range(12)]
        until(lambda: len(queue) == 13)
        commit = db._environment.store.info()["last_txnid"]
    errors = [call.exception(PATIENCE) for call in calls]
    assert db._environment.store.info()["last_txnid"] == commit + 1
    assert [type(error) for error in errors if error] == [pqdb.AlreadyExists] * 6
    assert len(rows) == 3 and rows.get("counter").metadata == {"n": 4}


def test_when_a_shared_commit_fails_the_others_write_alone(db, monkeypatch):
    rows, environment = db.create_collection("rows", DIM, metric="l2"), db._environment
    finish = environment._finish

    def fail_if_shared(txn, durable):
        if len(txn.guests) == 3:
            raise pqdb.DiskFull("full")
        finish(txn, durable)

    monkeypatch.setattr(environment, "_finish", fail_if_shared)
    with db.transaction():
        calls = [elsewhere(in_thread, rows.insert, number, ROWS[number]) for number in range(4)]
        until(lambda: len(environment.writers.writes) == 5)
    stored = [number for number, call in enumerate(calls) if call.exception(PATIENCE) is None]
    assert len(stored) == 3 and sorted(record.id for record in rows) == stored
    assert np.array_equal(rows.get(stored[0]).vector, ROWS[stored[0]])
