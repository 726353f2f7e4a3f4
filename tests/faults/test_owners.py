"""Who is inside a block with plain handles: tasks, generators and threads, and blocks that nobody ends."""

import asyncio
import contextlib
import contextvars
import gc
import subprocess
import sys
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
    monkeypatch.setattr(writers, "LONG_STALL", 0.5)


async def in_task(work, *arguments):
    async def call():
        return work(*arguments)

    return await asyncio.create_task(call())


async def in_unrelated_task(work, *arguments):
    return await asyncio.create_task(in_task(work, *arguments), context=contextvars.Context())


def in_executor(work, *arguments):
    return asyncio.get_running_loop().run_in_executor(None, work, *arguments)


OTHER_TASKS = pytest.mark.parametrize("other", [in_task, in_unrelated_task])
WORKERS = pytest.mark.parametrize("worker", [asyncio.to_thread, anyio.to_thread.run_sync])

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
@pytest.mark.parametrize("name", ["transaction", "snapshot"])
async def test_a_tasks_worker_thread_is_told_of_the_handle(db, rows, worker, name):
    calls = [rows.ids, lambda: rows.add(1), db.collections, db.verify, rows.collection.train]
    calls += [lambda: db.transaction().__enter__(), lambda: db.snapshot().__enter__()]
    with getattr(db, name)():
        for call in calls:
            with pytest.raises(pqdb.Busy, match="as tx"):
                await worker(call)
    assert await worker(rows.ids) == set()


async def test_a_worker_without_the_tasks_context_is_outside(db, rows, impatient):
    with db.transaction():
        rows.add(1)
        assert await in_executor(rows.ids) == set()
        await in_executor(rows.refuse, 2, "as tx")
    assert rows.ids() == {1}


def test_no_functions_name_matters(db, rows):
    async def submit():
        with db.snapshot(), ThreadPoolExecutor(1) as pool:
            return pool.submit(rows.collection.count).result(PATIENCE)

    assert elsewhere(asyncio.run, submit()) == 0


async def test_the_worker_of_an_unrelated_task_waits_its_turn(db, rows):
    with pytest.raises(Stop), db.transaction():
        rows.add(1)
        other = asyncio.create_task(asyncio.to_thread(rows.add, 2), context=contextvars.Context())
        while len(db._environment.writers.writes) < 2:
            await asyncio.sleep(0.001)
        raise Stop
    await other
    assert rows.ids() == {2}


def test_a_loop_that_runs_inside_a_block_is_told_of_the_handle(db, rows):
    with db.transaction() as tx:
        for call in (rows.ids, lambda: rows.add(1)):
            with pytest.raises(pqdb.Busy, match="as tx"):
                asyncio.run(in_task(call))
        asyncio.run(in_task(tx["rows"].insert, 2, [1]))
        assert rows.ids() == {2}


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


def test_a_break_undoes_no_write_of_the_consumer(db, rows):
    @contextlib.contextmanager
    def wrapped():
        with db.transaction():
            yield

    def writing(block):
        with block():
            yield rows.add(1)

    def passing_on(items):
        yield from items

    for block in (db.transaction, wrapped):
        for _ in passing_on(writing(block)):
            rows.refuse(2, "as tx")
            break
        assert rows.ids() == set()


def test_a_generator_that_a_helper_has_started_keeps_its_transaction(db, rows):
    def writing():
        with db.transaction():
            yield rows.add(1)

    def started(generator):
        next(generator)
        return generator

    generator = started(writing())
    rows.refuse(2, "as tx")
    generator.close()
    assert rows.ids() == set()


def test_blocks_that_a_generator_expression_enters_belong_to_its_caller(db, rows):
    with pytest.raises(Stop), contextlib.ExitStack() as stack:
        tuple(stack.enter_context(each.transaction()) for each in [db])
        rows.add(1)
        raise Stop
    assert rows.ids() == set()


def test_a_generator_that_its_consumer_drops_lets_go(db, rows):
    def writing():
        with db.transaction():
            yield rows.add(1)

    def consume():
        next(generator := writing())
        return generator.gi_suspended

    assert consume()
    rows.add(2)
    assert elsewhere(rows.ids) == {2}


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
                yield rows.ids()

    async for seen in reading():
        assert seen == set()
        rows.add(len(rows.ids()))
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


@pytest.fixture
def filled(rows, undone_afterwards):
    yield rows.add(0)


def test_a_fixture_opens_a_block_for_its_test_and_later_fixtures(rows, filled):
    rows.add(1)
    assert rows.ids() == {0, 1}


# Threads


@pytest.mark.parametrize("error", [None, Stop])
def test_a_block_begins_on_one_thread_and_ends_on_another(db, rows, error):
    block = db.transaction()
    elsewhere(lambda: (block.__enter__(), rows.add(1)))
    assert rows.ids() == set()
    elsewhere(block.__exit__, error, error and error(), None)
    assert rows.ids() == (set() if error else {1})
    Child(rows.add, 2).result()


def test_the_next_job_of_a_pools_thread_does_not_join(db, rows, impatient):
    block = db.transaction()
    with ThreadPoolExecutor(1) as pool:

        def job(*call):
            return pool.submit(contextvars.Context().run, *call).result(PATIENCE)

        job(lambda: (block.__enter__(), rows.add(1)))
        assert job(rows.ids) == set()
        job(rows.refuse, 2, "as tx")
        job(block.__exit__, None, None, None)
    assert rows.ids() == {1}


def test_a_thread_that_the_transaction_waits_for_gives_up(db, rows, impatient):
    with db.transaction():
        rows.add(1)
        elsewhere(rows.refuse, 2, "made no call for 0.5 s")
        elsewhere(contextvars.copy_context().run, rows.refuse, 3)
    assert rows.ids() == {1}


def test_a_writer_outwaits_a_transaction_that_makes_calls(db, rows, impatient):
    with db.transaction():
        waiting = in_thread(rows.add, 1)
        for _ in range(100):
            rows.ids()
            time.sleep(writers.LONG_STALL / 50)
    waiting.result(PATIENCE)


def test_a_timeout_replaces_the_limit_on_an_idle_transaction(db, rows, impatient):
    with pqdb.open(db.path, timeout=PATIENCE) as patient:
        with db.transaction():
            waiting = in_thread(patient["rows"].insert, 1, [1])
            time.sleep(2 * writers.LONG_STALL)
        waiting.result(PATIENCE)


def test_a_block_on_an_exit_stack_ends_on_another_thread(db, rows):
    stack = contextlib.ExitStack()
    stack.enter_context(db.transaction())
    rows.add(1)
    elsewhere(stack.close)
    Child(rows.add, 2).result()
    assert rows.ids() == {1, 2}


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
