"""Whom a block belongs to: tasks, their workers, generators and threads, and blocks that nobody ends."""

import asyncio
import contextlib
import contextvars
import gc
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import pqdb
from pqdb.store import writers
from tests.faults.support import PATIENCE, elsewhere, held_by_thread, in_thread, wait_until
from tools.faults.processes import Child

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Stop(Exception):
    pass


class Rows:
    def __init__(self, db):
        self.collection = db.create_collection("rows", 1)

    def add(self, id):
        self.collection.insert(id, [1])

    def ids(self):
        return {record.id for record in self.collection.scan()}

    def refuse(self, id, match="deadlock"):
        with pytest.raises(pqdb.Busy, match=match):
            self.add(id)


@pytest.fixture
def rows(db):
    yield (rows := Rows(db))
    assert not db._environment.blocks
    elsewhere(rows.add, "the lock is free")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(writers, "STALL", 0.1)


async def in_task(work, *arguments):
    async def call():
        return work(*arguments)

    return await asyncio.create_task(call())


async def in_unrelated_task(work, *arguments):
    return await asyncio.create_task(in_task(work, *arguments), context=contextvars.Context())


def in_executor(work, *arguments):
    return asyncio.get_running_loop().run_in_executor(None, work, *arguments)


OTHER_TASKS = pytest.mark.parametrize("other", [in_task, in_unrelated_task])
WORKERS = pytest.mark.parametrize("worker", [asyncio.to_thread, anyio.to_thread.run_sync, in_executor])

# Tasks


@OTHER_TASKS
async def test_another_task_neither_joins_a_transaction_nor_sees_it(db, rows, other):
    with pytest.raises(Stop), db.transaction():
        rows.add(1)
        assert await other(rows.ids) == set()
        await other(rows.refuse, 2)
        for call in (db.transaction().__enter__, db.compact, db.close, rows.collection.train):
            with pytest.raises(pqdb.Busy):
                await other(call)
        assert rows.ids() == {1}
        raise Stop
    assert rows.ids() == set()


@OTHER_TASKS
async def test_another_task_is_not_held_to_a_snapshot(db, rows, other):
    with db.snapshot():
        await other(rows.add, 1)
        assert await other(rows.ids) == {1} and rows.ids() == set()


async def test_a_task_that_outlives_the_block_it_began_in_writes_for_itself(db, rows):
    with pytest.raises(Stop), db.transaction():
        late = asyncio.gather(in_task(rows.add, 1), asyncio.to_thread(rows.add, 2))
        raise Stop
    await late
    assert rows.ids() == {1, 2}


@WORKERS
@pytest.mark.parametrize("is_undone", [False, True])
async def test_a_call_that_the_task_awaits_on_a_thread_joins_its_transaction(db, rows, worker, is_undone):
    def nested():
        with db.transaction():
            rows.add(100)

    with contextlib.suppress(Stop), db.transaction():
        for id in range(100):  # some start before the task has come to its await
            await worker(rows.add, id)
        await worker(nested)
        assert await worker(rows.ids) == rows.ids() == set(range(101)) and elsewhere(rows.ids) == set()
        if is_undone:
            raise Stop
    assert rows.ids() == (set() if is_undone else set(range(101)))


@WORKERS
async def test_a_call_that_the_task_awaits_on_a_thread_joins_its_snapshot(db, rows, worker):
    with db.snapshot():
        elsewhere(rows.add, 1)
        assert await worker(rows.ids) == set()
        with pytest.raises(pqdb.ReadOnly):
            await worker(rows.add, 2)


@pytest.mark.parametrize("worker", [asyncio.to_thread, anyio.to_thread.run_sync])
async def test_the_worker_of_a_child_task_does_not_join(db, rows, worker):
    with db.transaction():
        rows.add(1)
        assert await asyncio.create_task(worker(rows.ids)) == set()
        await asyncio.create_task(worker(rows.refuse, 2))


async def test_the_worker_of_an_unrelated_task_waits_its_turn(db, rows):
    with pytest.raises(Stop), db.transaction():
        rows.add(1)
        other = asyncio.create_task(asyncio.to_thread(rows.add, 2), context=contextvars.Context())
        while len(db._environment.writers.writes) < 2:
            await asyncio.sleep(0.001)
        raise Stop
    await other
    assert rows.ids() == {2}


async def test_what_is_left_of_a_cancelled_transaction_stores_nothing(db, rows):
    started, is_cancelled, outcome = threading.Event(), threading.Event(), []

    def job():
        rows.add(1)
        started.set()
        is_cancelled.wait(PATIENCE)
        outcome.append(in_thread(contextvars.Context().run, rows.add, 3))
        rows.refuse(2, "cancelled")
        outcome.append("refused")

    async def request():
        with db.transaction():
            await asyncio.to_thread(job)

    task = asyncio.create_task(request())
    await asyncio.to_thread(started.wait, PATIENCE)
    task.cancel()
    await asyncio.wait([task])
    is_cancelled.set()
    wait_until(lambda: "refused" in outcome and outcome[0].done())
    assert rows.ids() == {3}


def test_a_loop_that_runs_inside_a_block_is_inside_it(db, rows):
    with pytest.raises(Stop), db.transaction():
        asyncio.run(in_task(rows.add, 1))
        assert rows.ids() == {1}
        raise Stop
    assert rows.ids() == set()


async def test_closing_from_a_thread_lets_the_loop_finish_its_blocks(db, rows):
    with db.snapshot():
        compacting = in_thread(db.compact)
        for id in range(20):
            await asyncio.sleep(0.001)
            await in_task(rows.add, id)
        assert not compacting.done()
    compacting.result(PATIENCE)


# Generators


def test_a_generator_keeps_its_transaction_from_its_consumer(db, rows):
    def writing(id):
        with db.transaction():
            rows.add(id)
            yield rows.ids()
            yield rows.ids()

    first = writing(1)
    assert next(first) == {1} and rows.ids() == set()
    rows.refuse(2)
    with pytest.raises(pqdb.Busy, match="deadlock"):
        next(writing(3))
    assert elsewhere(list, first) == [{1}] and rows.ids() == {1}


def test_each_generator_keeps_its_own_snapshot_on_any_thread(db, rows):
    def reading():
        with db.snapshot():
            while True:
                yield rows.ids()

    first, second = reading(), reading()
    assert next(first) == set()
    rows.add(1)
    assert next(second) == {1}
    with db.transaction():
        rows.add(2)
        assert (next(first), elsewhere(next, second), rows.ids()) == (set(), {1}, {1, 2})
    with db.snapshot():
        inside = reading()
        assert next(inside) == {1, 2}
    rows.add(3)
    assert next(inside) == {1, 2}
    for each in (first, second, inside):
        elsewhere(each.close)


def test_a_transaction_ends_those_that_generators_left_open_inside_it(db, rows):
    def writing():
        with db.transaction():
            yield rows.add(2)
            yield rows.add(3)

    inner = writing()
    with pytest.raises(pqdb.Busy, match="still open"), db.transaction():
        rows.add(1)
        next(inner)
        rows.refuse(4, "still open")
    with pytest.raises(pqdb.Busy, match="has ended"):
        next(inner)
    assert rows.ids() == set()


async def test_an_asynchronous_generator_keeps_its_snapshot_from_its_consumer(db, rows):
    async def reading():
        with db.snapshot():
            for _ in range(3):
                yield rows.ids() | await asyncio.to_thread(rows.ids)

    async for seen in reading():
        assert seen == set()
        await asyncio.to_thread(rows.add, len(rows.ids()))
    assert rows.ids() == {0, 1, 2}


async def test_context_managers_open_blocks_for_their_callers(db, rows):
    def inner():
        with db.transaction():
            yield

    @contextlib.contextmanager
    def wrapped():
        yield from inner()

    @contextlib.asynccontextmanager
    async def twice_wrapped():
        with contextlib.ExitStack() as stack:
            stack.enter_context(wrapped())
            yield

    def in_plain_code():
        with pytest.raises(Stop), wrapped():
            rows.add(1)
            raise Stop

    elsewhere(in_plain_code)
    async with twice_wrapped():
        rows.add(2)
        assert await in_task(rows.ids) == set()
    assert rows.ids() == {2}


@pytest.fixture
def undone_afterwards(db, rows):
    with contextlib.suppress(Stop), db.transaction():
        yield
        raise Stop
    assert rows.ids() == set()


def test_a_fixture_opens_a_block_for_its_test(rows, undone_afterwards):
    rows.add(1)
    assert rows.ids() == {1}


# Threads


@pytest.mark.parametrize("error", [None, Stop])
def test_a_block_begins_on_one_thread_and_ends_on_another(db, rows, error):
    block = db.transaction()
    elsewhere(lambda: (block.__enter__(), rows.add(1)))
    assert rows.ids() == set()
    elsewhere(block.__exit__, error, error and error(), None)
    assert rows.ids() == (set() if error else {1})
    Child(rows.add, 2).result()


def test_the_next_job_of_a_pools_thread_does_not_join(db, rows):
    block = db.transaction()
    with ThreadPoolExecutor(1) as pool:

        def job(*call):
            return pool.submit(contextvars.Context().run, *call).result(PATIENCE)

        job(lambda: (block.__enter__(), rows.add(1)))
        assert job(rows.ids) == set()
        job(rows.refuse, 2)
        job(block.__exit__, None, None, None)
    assert rows.ids() == {1}


def test_a_thread_that_the_transaction_waits_for_gives_up(db, rows, impatient):
    with db.transaction():
        rows.add(1)
        elsewhere(rows.refuse, 2, "has been waiting")
        elsewhere(contextvars.copy_context().run, rows.refuse, 3)
    assert rows.ids() == {1}


def test_a_writer_outwaits_a_transaction_that_is_at_work(db, rows, impatient):
    with db.transaction():
        waiting = in_thread(rows.add, 1)
        time.sleep(5 * writers.STALL)
    waiting.result(PATIENCE)


def test_transactions_that_cross_two_databases_do_not_deadlock(db, rows, tmp_path):
    with pqdb.open(tmp_path / "other") as other:
        theirs = Rows(other)
        with db.transaction():
            rows.add(1)

            def cross():
                with other.transaction():
                    rows.add(2)

            crossing = in_thread(cross)
            wait_until(lambda: writers._waiting)
            theirs.refuse(3)
        crossing.result(PATIENCE)
    assert rows.ids() == {1, 2}


def test_writers_are_served_in_the_order_in_which_they_came(db, rows):
    def write(number):
        with db.transaction():
            served.append(number)

    served, futures = [], []
    with held_by_thread(db.transaction):
        for number in range(5):
            futures.append(in_thread(write, number))
            wait_until(lambda: len(db._environment.writers.writes) == len(futures) + 1)
    for future in futures:
        future.result(PATIENCE)
    assert served == list(range(5))


LOOKS_AT_THREADS = """
import gc, threading
from pqdb.store import frames
for threshold in range(1, 30):
    gc.collect()
    gc.set_threshold(threshold)
    cycle = threading.local()  # freeing it takes the lock that listing threads holds
    cycle.itself = cycle
    del cycle
    frames.of_threads()
assert gc.isenabled()
"""


def test_a_collection_while_threads_are_looked_at_does_not_deadlock_the_interpreter():
    subprocess.run([sys.executable, "-c", LOOKS_AT_THREADS], check=True, timeout=PATIENCE)


# Mistakes


@pytest.mark.parametrize("name", ["transaction", "snapshot"])
def test_a_block_that_is_collected_on_any_thread_lets_go(db, rows, name):
    class Holder:
        def __init__(self):
            self.cycle, self.block = self, getattr(db, name)()
            self.block.__enter__()
            self.generator = self.hold()
            next(self.generator)

        def hold(self):
            with getattr(db, name)():
                yield name == "transaction" and rows.add(1)

    holders = [Holder()]
    elsewhere(lambda: (holders.clear(), gc.collect()))
    rows.add(2)
    db.compact()
    assert rows.ids() == {2}


def test_a_task_that_is_dropped_with_its_loop_lets_go(db, rows):
    async def forever():
        with db.transaction():
            rows.add(1)
            await asyncio.Future()

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(forever())
    loop.run_until_complete(asyncio.sleep(0))
    del task
    elsewhere(gc.collect)
    loop.close()
    assert rows.ids() == set()


@pytest.mark.parametrize("run", [elsewhere, lambda work: asyncio.run(in_task(work))], ids=["thread", "task"])
def test_a_transaction_whose_owner_ended_inside_it_is_undone(db, rows, impatient, run):
    block = db.transaction()
    run(lambda: (block.__enter__(), rows.add(1)))
    rows.add(2)
    with pytest.raises(pqdb.Busy, match="ended inside it"):
        block.__exit__(None, None, None)
    assert rows.ids() == {2}


EXITS_INSIDE = """
import sys, pqdb
db = pqdb.open(sys.argv[1])
def writing():
    with db.transaction():
        yield db["rows"].insert(1, [1])
next(left := writing())
"""


def test_a_process_that_exits_inside_a_block_lets_go(db, rows):
    done = subprocess.run(
        [sys.executable, "-c", EXITS_INSIDE, db.path], capture_output=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stderr, rows.ids()) == (0, b"", set())
