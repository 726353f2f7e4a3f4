"""Plain `with` blocks under asyncio, uvloop, trio, asgiref and gevent."""

import contextlib
import subprocess
import sys

import anyio
import pytest

import pqdb
from tests.faults.support import PATIENCE, elsewhere


class Stop(Exception):
    pass


@pytest.fixture
def rows(db):
    yield db.create_collection("rows", 1)
    assert not db._environment.blocks
    elsewhere(db["rows"].insert, "the lock is free", [1])


@pytest.fixture(
    params=[
        "asyncio",
        "uvloop",
        pytest.param("trio", marks=pytest.mark.needs("the socket calls that trio makes")),
        "asgiref",
    ]
)
def loop(request):
    """How to run a coroutine function, and how that awaits a call on a thread."""
    pytest.importorskip(request.param)
    if request.param == "asgiref":
        from asgiref.sync import async_to_sync, sync_to_async

        return lambda main: async_to_sync(main)(), lambda call, *arguments: sync_to_async(call)(*arguments)
    backend = request.param.replace("uvloop", "asyncio")
    options = {"use_uvloop": True} if request.param == "uvloop" else {}
    return lambda main: anyio.run(main, backend=backend, backend_options=options), anyio.to_thread.run_sync


@pytest.mark.parametrize("is_undone", [False, True])
def test_a_worker_thread_is_inside_a_transaction_only_through_the_handle(db, rows, loop, is_undone):
    run, on_thread = loop

    async def main():
        with contextlib.suppress(Stop), db.transaction() as tx:
            rows.insert(1, [1])
            await on_thread(tx["rows"].insert, 2, [1])
            assert await on_thread(len, tx["rows"]) == len(rows) == 2
            for call in (rows.count, lambda: rows.insert(3, [1])):
                with pytest.raises(pqdb.Busy, match="as tx"):
                    await on_thread(call)
            if is_undone:
                raise Stop

    run(main)
    assert len(rows) == (0 if is_undone else 2)


def test_a_worker_thread_reads_a_snapshot_only_through_the_handle(db, rows, loop):
    run, on_thread = loop

    async def main():
        with db.snapshot() as view:
            elsewhere(rows.insert, 1, [1])
            assert await on_thread(len, view["rows"]) == len(rows) == 0
            with pytest.raises(pqdb.Busy, match="as view"):
                await on_thread(len, rows)

    run(main)


def test_a_child_tasks_write_is_refused_rather_than_lost(db, rows, loop):
    async def child(tx):
        tx["rows"].insert(1, [1])
        with pytest.raises(pqdb.Busy, match="as tx"):
            rows.insert(2, [1])

    async def main():
        with db.transaction() as tx:
            async with anyio.create_task_group() as group:
                group.start_soon(child, tx)

    loop[0](main)
    assert [record.id for record in rows] == [1]


def test_a_block_around_the_loop_takes_its_writes_only_through_the_handle(db, rows, loop):
    run, on_thread = loop

    async def main():
        await on_thread(tx["rows"].insert, 1, [1])
        with pytest.raises(pqdb.Busy, match="as tx"):
            rows.insert(2, [1])
        with pytest.raises(pqdb.Busy, match="as tx"):
            await on_thread(rows.insert, 3, [1])

    with db.transaction() as tx:
        run(main)
    assert [record.id for record in rows] == [1]


GREENLETS = """
import contextlib, sys
import gevent, gevent.monkey
if sys.argv[2] == "before":
    gevent.monkey.patch_all()
import pqdb
db = pqdb.open(sys.argv[1])
rows = db["rows"]
if sys.argv[2] == "after":
    gevent.monkey.patch_all()

def outside():
    assert len(rows) == 0
    with contextlib.suppress(pqdb.Busy):
        rows.insert("outside", [1])
        return True

with contextlib.suppress(KeyError), db.transaction() as tx:
    rows.insert(1, [1])
    gevent.spawn(tx["rows"].insert, 2, [1]).get()
    other = gevent.spawn(outside)
    gevent.sleep(0.05)
    assert len(rows) == 2
    raise KeyError
is_patched = sys.argv[2] != "never"  # or else a greenlet cannot wait for another
assert bool(other.get()) == is_patched and [record.id for record in rows] == ["outside"] * is_patched

@contextlib.contextmanager
def wrapped():
    with db.transaction() as tx:
        yield tx

def request(number):
    with (wrapped if number % 2 else db.transaction)():
        before = len(rows)
        gevent.sleep(0.001)
        rows.insert(before, [1])

if is_patched:
    gevent.joinall([gevent.spawn(request, number) for number in range(20)], raise_error=True)
    assert len(rows) == 21
db.close()
"""


@pytest.mark.parametrize("patched", ["before", "after", "never"])
def test_a_greenlet_is_inside_only_through_the_handle(db, rows, patched):
    pytest.importorskip("gevent")
    subprocess.run([sys.executable, "-c", GREENLETS, db.path, patched], check=True, timeout=PATIENCE)
