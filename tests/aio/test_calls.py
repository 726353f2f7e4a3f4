"""Awaited calls and blocks, under each event loop."""

import contextlib
import functools
import pickle
import random
import threading

import anyio
import pytest

import pqdb
from pqdb.aio import open_async
from pqdb.store import writers
from tests.faults.support import PATIENCE, elsewhere, held_by_thread, wait_until
from tools.faults.processes import Child, shared_numbers, stay

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Stop(Exception):
    pass


@pytest.fixture(
    params=[
        "asyncio",
        "uvloop",
        pytest.param("trio", marks=pytest.mark.needs("the socket calls that trio makes")),
    ]
)
def run(request, db):
    """Runs a coroutine function with an async handle on `db`, which has a collection "rows"."""
    pytest.importorskip(request.param)
    options = {"use_uvloop": True} if request.param == "uvloop" else {}

    async def main(test):
        with anyio.fail_after(PATIENCE):
            async with open_async(db.path, sync=False) as awaited:
                await test(awaited, await awaited.create_collection("rows", 1, metric="l2"))

    def run(test):
        anyio.run(main, test, backend=request.param.replace("uvloop", "asyncio"), backend_options=options)
        wait_until(lambda: not db._environment.blocks and not db._environment.writers.writes)

    return run


async def ids(collection):
    return {record.id async for record in collection}


async def until(condition):
    while not condition():
        await anyio.sleep(0.001)


async def in_task(call):
    """The result of a call in a child task, or its error."""
    outcome = []

    async def keep():
        try:
            outcome.append(await call())
        except pqdb.Error as error:
            outcome.append(error)

    async with anyio.create_task_group() as group:
        group.start_soon(keep)
    return outcome[0]


def test_calls_give_what_the_plain_ones_do(run, db):
    @run
    async def _(awaited, rows):
        await rows.insert(range(600), [[id] for id in range(600)], [{"odd": id % 2} for id in range(600)])
        await rows.configure(metadata={"a": 1})
        assert (await rows.search([7.1], 3)).ids == [7, 8, 6] and await rows.count({"odd": 1}) == 300
        assert [record.id async for record in rows.scan()] == [record.id for record in db["rows"].scan()]
        assert (await rows.get(5)).metadata == {"odd": 1} and await rows.metadata == {"a": 1}
        assert [name async for name in awaited] == ["rows"] and "rows" in awaited and "other" not in awaited
        assert await pickle.loads(pickle.dumps(rows)).count() == 600
        with pytest.raises(pqdb.AlreadyExists):
            await rows.insert(1, [1])
        with pytest.raises(pqdb.NotFound):
            awaited["other"]
        with pytest.raises(pqdb.InvalidInput):
            await ids(rows.scan(limit=-1))
        await awaited.close()
        with pytest.raises(pqdb.InvalidInput, match="closed"):
            await rows.count()


def test_transactions_queue_in_order_and_each_is_whole(run):
    @run
    async def _(db, rows):
        async def request(number):
            asked.append(number)
            with contextlib.suppress(Stop):
                async with db.transaction() as tx:
                    served.append(number)
                    await tx["rows"].insert(number, [1])
                    await rows.insert(-number, [1])
                    if number % 3 == 0:
                        raise Stop

        asked, served = [], []
        async with anyio.create_task_group() as group:
            for number in range(1, 61):
                group.start_soon(request, number)
        assert served == asked
        assert await ids(rows) == {sign * id for id in asked if id % 3 for sign in (1, -1)}


def test_a_child_task_is_inside_only_through_the_handle(run, monkeypatch):
    monkeypatch.setattr(writers, "STALL", 0.1)

    @run
    async def _(db, rows):
        with pytest.raises(Stop):
            async with db.transaction() as tx:
                await in_task(lambda: tx["rows"].insert(1, [1]))
                assert (await in_task(tx["rows"].count), await rows.count(), await in_task(rows.count)) == (
                    1,
                    1,
                    0,
                )
                assert "as tx" in str(await in_task(lambda: rows.insert(2, [1])))
                with contextlib.suppress(Stop):
                    async with tx.transaction() as inner:
                        await inner["rows"].insert(3, [1])
                        raise Stop
                assert await ids(tx["rows"]) == {1}
                kept = tx["rows"]
                raise Stop
        with pytest.raises(pqdb.InvalidInput, match="has ended"):
            await kept.count()
        async with db.snapshot() as view:
            await in_task(lambda: rows.insert(4, [1]))
            assert await in_task(view["rows"].count) == await rows.count() == 0
            with pytest.raises(pqdb.ReadOnly):
                await rows.insert(5, [1])
        assert await ids(rows) == {4}


def test_a_write_that_is_started_inside_a_block_and_not_awaited_there_has_its_own_commit(run, db):
    @run
    async def _(awaited, rows):
        async with anyio.create_task_group() as group:
            with pytest.raises(Stop):
                async with awaited.transaction():
                    group.start_soon(rows.insert, 1, [1])
                    await until(lambda: len(db._environment.writers.writes) == 2)
                    raise Stop
        assert await ids(rows) == {1}


def test_awaited_and_plain_calls_join_each_others_blocks(run, db):
    @run
    async def _(awaited, rows):
        with pytest.raises(Stop), db.transaction():
            await rows.insert(1, [1])
            assert len(db["rows"]) == 1
            raise Stop
        with pytest.raises(Stop):
            async with awaited.transaction():
                db["rows"].insert(2, [1])
                assert await ids(rows) == {2}
                raise Stop
        assert await rows.count() == 0


def test_reads_go_on_while_more_writes_wait_than_there_are_threads(run, db):
    def hold():
        with db.transaction():
            status[0] = 1
            stay()

    status = shared_numbers(1)

    @run
    async def _(awaited, rows):
        async with anyio.create_task_group() as group:
            with Child(hold):
                await until(status.any)
                for id in range(100):
                    group.start_soon(rows.insert, id, [1])
                await until(lambda: len(db._environment.writers.writes) == 32)
                async with awaited.snapshot() as view:
                    assert await view["rows"].count() == len(await rows.search([1])) == 0
                async with open_async(db.path, timeout=0.01) as hasty:
                    with pytest.raises(pqdb.Busy, match="timeout"):
                        await hasty["rows"].delete(1)
        assert await rows.count() == 100


def test_a_write_that_is_cancelled_while_it_waits_is_never_stored(run, db):
    @run
    async def _(awaited, rows):
        async def in_transaction(id):
            async with awaited.transaction() as tx:
                await tx["rows"].insert(id, [1])

        with held_by_thread(db.transaction):
            async with anyio.create_task_group() as group:
                for id in range(3):
                    group.start_soon(rows.insert, id, [1])
                    group.start_soon(in_transaction, id + 3)
                await until(lambda: len(db._environment.writers.writes) == 5)
                group.cancel_scope.cancel()
        await in_transaction(9)
        assert await ids(rows) == {9}


@pytest.mark.parametrize("is_in_block", [False, True])
def test_a_write_that_is_cancelled_while_it_runs_is_undone(run, is_in_block):
    has_begun, may_end = threading.Event(), threading.Event()

    def pause(*_):
        has_begun.set()
        may_end.wait(PATIENCE)

    @run
    async def _(db, rows):
        async with db.transaction() if is_in_block else contextlib.nullcontext(db) as handle:
            async with anyio.create_task_group() as group:
                group.start_soon(
                    functools.partial(handle["rows"].insert, range(300), [[1]] * 300, progress=pause)
                )
                await until(has_begun.is_set)
                own = handle["rows"]  # which must not wait for that call
                group.cancel_scope.cancel()
            may_end.set()
            await own.insert("next", [1])
        assert await ids(rows) == {"next"}


def test_a_task_that_is_cancelled_at_any_moment_leaves_the_lock_free(run, db):
    @run
    async def _(awaited, rows):
        rng, outcomes = random.Random(0), set()
        for id in range(1, 120):
            reached = "nothing"
            with anyio.move_on_after(rng.random() * 0.004 if id > 1 else None):
                async with awaited.transaction() as tx:
                    await tx["rows"].insert(id, [1])
                    async with tx.transaction() as inner:
                        await inner["rows"].insert(-id, [1])
                    reached = "commit"
                reached = "end"
            assert not db._environment.writers.writes and not db._environment.sessions.holders
            stored = [record is not None for record in elsewhere(db["rows"].get, [id, -id])]
            assert stored[0] == stored[1] and (reached == "commit" or stored[0] == (reached == "end"))
            outcomes.add(reached)
        assert outcomes >= {"nothing", "end"}


def test_a_generator_keeps_its_block_from_its_consumer(run):
    @run
    async def _(db, rows):
        async def reading():
            async with db.snapshot():
                for _ in range(3):
                    yield await rows.count()

        async for seen in reading():
            assert seen == 0
            await rows.insert(await rows.count(), [1])
        assert await rows.count() == 3


@pytest.mark.needs("fork")
def test_a_forked_child_gets_threads_of_its_own(db):
    async def opened():
        return await (await open_async(db.path)).create_collection("rows", 1)

    rows = anyio.run(opened)
    Child(anyio.run, rows.insert, 1, [1]).result()
    assert anyio.run(rows.count) == 1
