"""Ctrl-C. Python raises it when a function starts or a built-in returns, so those are the points tried."""

import contextlib
import itertools
import os
import signal
import sys
import threading
from pathlib import Path

import pytest

import pqdb
from pqdb import connection, handles, store
from pqdb.maintenance import copying
from pqdb.maintenance.replication import receiving, sending
from pqdb.platform import locks
from pqdb.platform.files import Descriptor
from pqdb.store import (
    catalog,
    data_file,
    environment,
    folder,
    interrupts,
    keys,
    mapping,
    pages,
    reading,
    transaction,
    tree,
    waiting,
    writing,
)
from tests.faults.support import DIM, VECTORS, contents, elsewhere, fill, wait_until
from tools.faults.processes import Child, shared_numbers, stay

# Python ignores an error in a finalizer, and so that one interrupt.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def files_of(*modules):
    return tuple(module.__file__ for module in modules)


# The modules that take or release something are imported, so renaming one fails here. Of the store, only
# those that parse its bytes are left out, so a new module there is tried too.
PARSERS = files_of(catalog, keys, pages, transaction, tree)
STORE = tuple(str(file) for file in Path(store.__file__).parent.glob("*.py") if str(file) not in PARSERS)
CORE = (*STORE, *files_of(connection, handles, copying, locks))
CALLS = files_of(environment, reading, writing)


def interrupt(call, point, files):
    """Raise at that point among those in the files. Returns the error, if any, and the points passed."""
    passed = 0

    def watch(frame, event, _):
        nonlocal passed
        if event in ("call", "c_return") and frame.f_code.co_filename.endswith(files):
            passed += 1
            if passed == point:
                raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        call()
    except KeyboardInterrupt as error:
        return error, passed
    finally:
        sys.setprofile(None)
    return None, passed


def interruptions(call, most=None, files=".py"):
    """Interrupts the call at each point, or at evenly spread ones. The error stays alive, as at a prompt."""
    call()
    points = interrupt(call, 0, files)[1]
    stride, raised = 1 if most is None else -(-points // most), 0
    for point in range(1, points + 1, stride):
        error, _ = interrupt(call, point, files)
        raised += error is not None
        yield error
    assert raised > points // stride // 2


def assert_released(db):
    own = db._environment
    assert not any(lock.holders or lock.is_wanted for lock in (own.reads, own.sessions))
    own.require_plain_thread("a call")
    assert not own.blocks and not own.writers.writes
    for lock in db.path.glob("*.lock"):
        assert Descriptor(lock).lock(wait=False)
    assert folder.presence(db.path).lock(shared=True, wait=False)


def test_a_search_or_snapshot_at_every_point(rich):
    rows = rich["rows"]
    right = rows.search(VECTORS[0]).ids

    def read():
        rows.search(VECTORS[1])
        with rich.snapshot():
            rows.search(VECTORS[2])

    for _ in interruptions(read):
        assert_released(rich)
        assert rows.search(VECTORS[0]).ids == right


def test_a_small_write_at_every_point(rich):
    rows, numbers = rich.create_collection("small", DIM), itertools.count()
    for _ in interruptions(lambda: rows.upsert([1, 2], VECTORS[:2], [{"n": next(numbers)}] * 2), files=CORE):
        assert_released(rich)
        assert rows.get(1).metadata == rows.get(2).metadata


def test_a_transaction_at_every_point(rich):
    rows, numbers = rich.create_collection("small", DIM), itertools.count()

    def write():
        metadata = {"n": next(numbers)}
        with rich.transaction():
            rows.upsert(1, VECTORS[0], metadata)
            with rich.transaction() as tx:
                tx["small"].upsert(2, VECTORS[0], metadata)

    for _ in interruptions(write, files=CORE):
        assert_released(rich)
        assert rows.get(1).metadata == rows.get(2).metadata


def test_a_write_with_a_timeout_at_every_point(rich):
    with pqdb.open(rich.path, sync=False, timeout=60) as timed:
        rows = timed.create_collection("small", DIM)
        for _ in interruptions(lambda: rows.upsert(1, VECTORS[0]), files=files_of(waiting, interrupts)):
            assert_released(rich)
            assert waiting.current().timeout is None


def test_a_generators_transaction_at_every_point(rich):
    """Another thread holds LMDB's lock for this one."""
    rows, numbers = rich.create_collection("small", DIM), itertools.count()

    def write():
        with rich.transaction():
            rows.upsert([1, 2], VECTORS[:2], [{"n": next(numbers)}] * 2)
        yield

    for _ in interruptions(lambda: list(write()), files=CORE):
        assert_released(rich)
        elsewhere(rows.delete, 3)
        assert rows.get(1).metadata == rows.get(2).metadata


def test_an_interrupt_caught_inside_a_transaction_leaves_it_usable(rich):
    rows, numbers = rich.create_collection("small", DIM), itertools.count()
    with rich.transaction():
        for _ in interruptions(
            lambda: rows.upsert([1, 2], VECTORS[:2], [{"n": next(numbers)}] * 2), files=CORE
        ):
            assert rows.get(1).metadata == rows.get(2).metadata
        last = contents(rows)
    assert elsewhere(contents, rows) == last


def test_opening_and_closing_can_be_repeated(path):
    def visit():
        with pqdb.open(path) as db:
            assert "rows" in db

    for _ in interruptions(visit, 100, STORE):
        visit()


def test_a_signal_handler_that_writes_never_waits_for_its_own_thread(rich):
    rows, outcomes = rich.create_collection("small", DIM), set()

    def handler(frame, event, _):
        if event == "c_return" and frame.f_code.co_filename.endswith(CALLS):
            try:
                outcomes.add(rows.upsert(2, VECTORS[0]))
            except pqdb.Busy:
                outcomes.add(pqdb.Busy)

    def write():
        sys.setprofile(handler)
        with rich.transaction():
            rows.upsert(1, VECTORS[0])

    elsewhere(write)
    assert pqdb.Busy in outcomes and 1 in rows


def test_a_signal_handler_that_writes_during_a_read_in_a_transaction_is_refused(rich):
    rows, outcomes = rich["rows"], []

    def handler(frame, event, _):
        if event == "c_return" and len(outcomes) < 300:
            try:
                outcomes.append(rows.upsert(range(1000, 1300), VECTORS[1000:1300]))
            except pqdb.Busy:
                outcomes.append(pqdb.Busy)

    class Query:
        """It is converted inside the read."""

        def __array__(self, *_, **__):
            sys.setprofile(handler)
            return VECTORS[1]

    def search():
        with rich.transaction():
            rows.upsert(range(1000, 1300), VECTORS[1000:1300])
            right = rows.search(VECTORS[1], exact=True).ids
            try:
                assert rows.search(Query(), exact=True).ids == right
            finally:
                sys.setprofile(None)

    elsewhere(search)
    assert pqdb.Busy in outcomes


@pytest.mark.parametrize("module", [copying, mapping, data_file])
def test_a_signal_handlers_write_during_compaction_or_reopening_is_refused_or_kept(rich, module):
    rows, ids, stored, tried = rich.create_collection("small", DIM), itertools.count(), set(), set()

    def handler(frame, event, _):
        place = frame.f_code, frame.f_lineno
        if event == "c_return" and frame.f_code.co_filename == module.__file__ and place not in tried:
            tried.add(place)
            with contextlib.suppress(pqdb.Busy):
                assert len(rows) == len(stored)
            with contextlib.suppress(pqdb.Busy):
                rows.insert(id := next(ids), VECTORS[0])
                stored.add(id)

    def compact():
        sys.setprofile(handler)
        rich.compact()
        len(rows)

    elsewhere(compact)
    assert {record.id for record in rows} == stored and len(stored) < next(ids)


def test_a_large_write_is_whole_or_absent(rich):
    rows, numbers = rich["rows"], itertools.count()

    def write():
        number = next(numbers)
        rows.upsert(range(1000, 1300), VECTORS[number:][:300], [{"n": number}] * 300)

    for _ in interruptions(write, 25):
        assert_released(rich)
        number = rows.get(1000).metadata["n"]
        assert (
            rows.count({"n": number}) == 300
            and rows.search(VECTORS[number + 299], 2, nprobe=4).distances[0] == 0
        )


@pytest.mark.parametrize("files", [".py", CORE], ids=["anywhere", "in the core"])
@pytest.mark.parametrize("call", ["train", "compact", "backup", "verify", "search_many"])
def test_a_long_call_leaves_the_rows_and_the_handle_as_they_were(rich, expected, tmp_path, call, files):
    rows, numbers, threads = rich["rows"], itertools.count(), threading.active_count()
    calls = {
        "train": rows.train,
        "backup": lambda: rich.backup(tmp_path / f"copy-{next(numbers)}"),
        "search_many": lambda: rows.search_many(VECTORS[:300], nprobe=4, threads=2),
    }

    def work():
        for _ in interruptions(calls.get(call) or getattr(rich, call), 8 if call == "train" else 15, files):
            assert_released(rich)
            assert len(rows) == 1000 and rows.search(VECTORS[1], 1, nprobe=4).ids == [1]
        wait_until(lambda: threading.active_count() <= threads + 1)

    elsewhere(work)  # a hang must fail the test, not stop the suite
    assert contents(rows) == expected
    for copy in tmp_path.glob("copy-*[0-9]"):
        with pqdb.open(copy) as db:
            assert len(db["rows"]) == 1000


def test_an_update_leaves_the_copy_at_a_whole_commit(rich, tmp_path):
    rows, numbers = rich["rows"], itertools.count()

    def write_and_update():
        elsewhere(rows.upsert, [1, 4], VECTORS[:2], [{"n": next(numbers)}] * 2)  # where no interrupt comes
        rich.backup(copy.path, update=True)

    def work():
        for _ in interruptions(write_and_update, 100, (*CORE, *files_of(receiving, sending))):
            assert_released(rich)
            assert_released(copy)
            assert copy["rows"].get(1).metadata == copy["rows"].get(4).metadata

    rich.backup(tmp_path / "copy")
    with pqdb.open(tmp_path / "copy", readonly=True) as copy:
        elsewhere(work)
        write_and_update()
        assert copy.verify() == [] and contents(copy["rows"]) == contents(rows)


@pytest.mark.parametrize("kind", [locks.Lock, locks.RLock])
@pytest.mark.needs("interval timers")
def test_a_real_signal_leaves_no_lock_held(kind):
    def spin(lock):
        signal.setitimer(signal.ITIMER_REAL, 0.0001)
        while True:
            with lock:
                pass

    def interrupt_often():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(2000):
            with pytest.raises(KeyboardInterrupt):
                spin(lock := kind())
            with pytest.raises(RuntimeError):
                lock.release()
        return True

    assert Child(interrupt_often).result()


@pytest.mark.parametrize("call", ["write", "train"])
@pytest.mark.needs("signals between processes")
def test_a_real_signal_ends_the_wait_for_another_process(rich, call):
    status = shared_numbers(1)

    def hold(*_):
        status[0] = 1
        stay()

    def wait():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            calls[call](None)
        return len(rich["rows"])

    calls = {
        "write": lambda progress: rich["rows"].insert(5000, VECTORS[0], progress=progress),
        "train": lambda progress: rich["rows"].train(progress=progress),
    }
    with Child(calls[call], hold):
        wait_until(status.any)
        assert Child(wait).result() == 1000
    fill(rich["rows"], [3000])
