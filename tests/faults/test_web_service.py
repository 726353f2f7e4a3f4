"""Blocks in a FastAPI application, served by uvicorn on the loopback interface."""

import asyncio
import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import pqdb
import pqdb.aio
from pqdb.store import writers
from tests.faults.support import PATIENCE, elsewhere, held_by_thread, in_thread, wait_until

fastapi, httpx, uvicorn = map(pytest.importorskip, ("fastapi", "httpx", "uvicorn"))
KINDS = ("sync", "async")


def application(db, rows):
    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with pqdb.aio.open_async(db.path) as app.state.db:
            yield

    app = fastapi.FastAPI(lifespan=lifespan)
    app.add_exception_handler(pqdb.Busy, lambda _, error: fastapi.Response(str(error), status_code=503))

    def dependencies(block):
        def on_threads():
            with block() as handle:
                yield handle

        async def on_the_loop():
            with block() as handle:
                yield handle

        # With this scope the block ends before the response is sent, so a 200 means that it committed.
        return [fastapi.Depends(each, scope="function") for each in (on_threads, on_the_loop)]

    def add_routes(kind, transaction, snapshot):
        @app.post(f"/{kind}/sync/{{id}}")
        def write_sync(id: int, fail: bool = False, tx=transaction):
            tx["rows"].insert(id, [1])
            tx["rows"].insert(-id, [1])
            if fail:
                raise fastapi.HTTPException(409)

        @app.post(f"/{kind}/async/{{id}}")
        async def write_async(id: int, fail: bool = False, tx=transaction):
            tx["rows"].insert(id, [1])
            await asyncio.sleep(0.002)
            await asyncio.to_thread(tx["rows"].insert, -id, [1])
            if fail:
                raise fastapi.HTTPException(409)

        @app.post(f"/{kind}/plain/{{id}}", dependencies=[transaction])
        def write_without_the_handle(id: int):
            rows.insert(id, [1])

        @app.get(f"/{kind}/sync")
        def read_sync(view=snapshot):
            before = {record.id for record in view["rows"].scan()}
            return {
                "ids": list(before),
                "is_steady": all(len(view["rows"]) == len(before) for _ in range(20)),
            }

        @app.get(f"/{kind}/async")
        async def read_async(view=snapshot):
            before = len(view["rows"])
            await asyncio.sleep(0.005)
            found = await asyncio.to_thread(read_sync, view)
            return found | {"is_steady": found["is_steady"] and len(found["ids"]) == before}

    for each in zip(KINDS, dependencies(db.transaction), dependencies(db.snapshot), strict=True):
        add_routes(*each)

    async def unit_of_work():
        async with app.state.db.transaction() as tx:
            yield tx

    awaited = fastapi.Depends(unit_of_work, scope="function")

    @app.post("/count/{id}")
    async def count_up(id: int, tx=awaited):
        before = await tx["rows"].count()
        await asyncio.sleep(0.001)
        await tx["rows"].insert(id, [1], {"before": before})

    @app.get("/search")
    async def search():
        return (await app.state.db["rows"].search([1], 200)).ids

    @app.post("/one/{id}")
    def write_one(id: int):
        rows.insert([id, -id], [[1], [1]])

    @app.get("/stream")
    def stream():
        def counts():  # each step runs on whichever thread is free
            with db.snapshot():
                for _ in range(30):
                    yield f"{len(rows)} "

        return fastapi.responses.StreamingResponse(counts())

    return app


@pytest.fixture
def rows(db):
    return db.create_collection("rows", 1)


@pytest.fixture
def client(db, rows):
    server = uvicorn.Server(uvicorn.Config(application(db, rows), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = in_thread(server.run, [listener])
        wait_until(lambda: server.started or serving.done())
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with httpx.Client(
            base_url=address, timeout=PATIENCE, trust_env=False, limits=httpx.Limits(max_connections=None)
        ) as client:
            yield client
        server.should_exit = True
        serving.result(PATIENCE)
    assert not db._environment.blocks
    elsewhere(rows.insert, "the lock is free", [1])


@pytest.mark.parametrize("endpoint", KINDS)
@pytest.mark.parametrize("dependency", KINDS)
def test_an_endpoint_writes_through_the_handle_of_its_dependency(client, rows, dependency, endpoint):
    assert client.post(f"/{dependency}/{endpoint}/1").status_code == 200
    assert client.post(f"/{dependency}/{endpoint}/2?fail=1").status_code == 409
    assert {record.id for record in rows.scan()} == {1, -1}


@pytest.mark.parametrize("dependency", KINDS)
def test_an_endpoint_that_writes_without_the_handle_is_told_of_it(client, rows, dependency, monkeypatch):
    monkeypatch.setattr(writers, "STALL", 0.1)
    answer = client.post(f"/{dependency}/plain/1")
    assert answer.status_code == 503 and "as tx" in answer.text and len(rows) == 0


def test_a_hundred_async_transactions_at_once_all_succeed_while_searches_go_on(client, db, rows):
    with ThreadPoolExecutor(100) as pool:
        with held_by_thread(db.transaction):
            answers = [pool.submit(client.post, f"/count/{id}") for id in range(100)]
            wait_until(lambda: writers._waiting)
            assert all(client.get("/search").json() == [] for _ in range(20))
            assert not any(answer.done() for answer in answers)
        wait_until(lambda: len(client.get("/search").json()) == 100 or all(each.done() for each in answers))
    assert {answer.result().status_code for answer in answers} == {200}
    assert sorted(record.metadata["before"] for record in rows) == list(range(100))


def test_requests_at_once_lose_nothing_and_see_only_commits(client, rows):
    routes = [f"{dependency}/{endpoint}" for dependency in KINDS for endpoint in KINDS]

    def write(id):
        route = [*routes, "one"][id % 5]
        return client.post(f"/{route}/{id}", params={"fail": id % 3 == 0}).status_code

    def read(number):
        if number % 6 == 5:
            assert len(set(client.get("/stream").text.split())) == 1
            return []
        route = routes[number % 4]
        found = client.get(f"/{route}").json()
        assert found["is_steady"] and set(found["ids"]) == {-id for id in found["ids"]}
        return found["ids"]

    with ThreadPoolExecutor(8) as writing, ThreadPoolExecutor(3) as reading:
        writes, reads = writing.map(write, range(1, 201)), reading.map(read, range(60))
        statuses, seen = dict(enumerate(writes, 1)), set().union(*reads)
    stored = {sign * id for id, status in statuses.items() for sign in (1, -1) if status == 200}
    assert {record.id for record in rows.scan()} == stored >= seen and seen
    for id, status in statuses.items():
        is_on_threads = id % 5 in (0, 1, 4)  # these wait their turn; only the loop cannot
        assert status == (409 if id % 3 == 0 and id % 5 != 4 else 200) or (
            status == 503 and not is_on_threads
        )


def test_more_requests_than_the_pool_has_threads_are_all_answered(client, db, rows, monkeypatch):
    monkeypatch.setattr(writers, "STALL", PATIENCE)
    with ThreadPoolExecutor(90) as pool:
        with held_by_thread(db.transaction):
            answers = pool.map(lambda id: client.post(f"/sync/sync/{id}").status_code, range(1, 91))
            wait_until(lambda: len(writers._waiting) == 40)  # AnyIO's threads
        monkeypatch.setattr(writers, "STALL", 0.1)
        statuses = dict(enumerate(answers, 1))
    assert set(statuses.values()) <= {200, 503}
    assert (
        {abs(record.id) for record in rows.scan()} == {id for id in statuses if statuses[id] == 200} != set()
    )
