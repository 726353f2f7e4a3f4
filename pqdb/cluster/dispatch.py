"""Running tasks on named workers, and giving up when one stays away.

Dask ties a task to a worker's address, and a restarted worker has a new one. So the names are looked up
again while a job runs, and the job is started afresh if one of them has moved.
"""

import asyncio
import concurrent.futures
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

import distributed

from pqdb.cluster import worker
from pqdb.cluster.layout import Shard
from pqdb.errors import Busy, Error, InvalidInput
from pqdb.values.arrays import describe, real_number

_POLL_SECONDS = 0.25
_MOST_ATTEMPTS = 3  # a job that kills its worker must not do so for ever
_LARGE_BYTES = 1 << 20  # Dask wants more than this sent as data, not as part of a task


class Unreachable(Busy):
    """A `Busy` of `pqdb.cluster`: a worker did not answer. A write may have reached only some shards."""


class Attempt:
    """One run of a job, at fixed addresses. Its methods are called on the client's event loop."""

    def __init__(self, client: distributed.Client, addresses: Mapping[str, str]) -> None:
        self._client, self._addresses = client, addresses
        self._futures: list[distributed.Future] = []

    def _own(self, future: distributed.Future) -> distributed.Future:
        self._futures.append(future)
        return future

    def submit(self, function: Callable[..., Any], *arguments: Any, on: str | None = None) -> Any:
        workers = None if on is None else [self._addresses[on]]
        return self._own(self._client.submit(function, *arguments, workers=workers, pure=False))

    def on_shard(self, shard: Shard, work: Any, *arguments: Any) -> Any:
        """`work(collection, *arguments)`. Futures among the arguments arrive as their results."""
        return self.submit(worker.Task(shard), work, *arguments, on=shard.worker)

    def compute(self, delayed: list[Any]) -> list[Any]:
        return list(map(self._own, self._client.compute(delayed)))

    async def send(self, work: Any, shard: Shard) -> Any:
        (sent,) = await self._client.scatter([work], workers=[self._addresses[shard.worker]], hash=False)
        return self._own(sent)

    async def run(self, job: "Job") -> list[Any]:
        try:
            futures = await job(self)
            try:
                return await self._client.gather(futures)
            except Error:
                # No shard should still be writing when the caller hears of it.
                await self._client.gather(futures, errors="skip")
                raise
        finally:
            while self._futures:
                self._futures.pop().release()


Job = Callable[[Attempt], Awaitable[list[Any]]]  # submits tasks, and returns the futures to wait for


class Dispatcher:
    def __init__(self, client: distributed.Client, timeout: float) -> None:
        if not isinstance(client, distributed.Client) or client.asynchronous:
            raise InvalidInput(f"expected a synchronous dask.distributed.Client, got {describe(client)}")
        self._client, self.timeout = client, real_number(timeout, "timeout", 1, 1e9)
        self._addresses: dict[str, str] = {}

    def workers(self) -> dict[str, dict[str, Any]]:
        """What the scheduler knows of each worker, by name."""
        client = self._client
        if client.scheduler is None:
            raise Unreachable("the Dask client is closed, or has lost its scheduler")
        try:  # scheduler_info() would answer from its cache, and has no timeout
            known = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=self.timeout)
        except OSError as error:
            raise Unreachable(f"the Dask scheduler did not answer within {self.timeout:g} s") from error
        found = {str(each["name"]): each | {"address": at} for at, each in known["workers"].items()}
        self._addresses = {name: each["address"] for name, each in found.items()}
        return found

    def _watch(self, names: set[str]) -> Callable[[], None]:
        """A function that looks the workers up, and raises once one has shown no life for `timeout`."""
        beats: dict[str, tuple[float | None, float]] = dict.fromkeys(names, (None, time.monotonic()))

        def look() -> None:
            workers, now = self.workers(), time.monotonic()
            for name, (last_seen, _) in beats.items():
                state = workers.get(name)
                if state and state["status"] == "running" and state["last_seen"] != last_seen:
                    beats[name] = state["last_seen"], now
            if silent := sorted(name for name, (_, when) in beats.items() if now - when > self.timeout):
                raise Unreachable(
                    f"the worker named {silent[0]!r} has been absent, silent or paused for {self.timeout:g} s"
                )

        return look

    def run(self, job: Job, workers: Iterable[str], repeatable: bool = True) -> list[Any]:
        """The job's results, all or none. It may take any time while its workers are alive."""
        names = set(workers)
        look = self._watch(names)
        if not repeatable or self._client.scheduler is None or not names <= self._addresses.keys():
            look()
        for _ in range(_MOST_ATTEMPTS if repeatable else 1):
            while not names <= (known := self._addresses).keys():
                time.sleep(_POLL_SECONDS)
                look()
            if (results := self._attempt(job, {name: known[name] for name in names}, look)) is not None:
                return results
        if repeatable:
            raise Unreachable(
                f"a worker was lost in each of {_MOST_ATTEMPTS} attempts; see the workers' logs"
            )
        raise Unreachable(
            "a worker was lost during the write, which its shard has either whole or not at all"
        )

    def _attempt(self, job: Job, addresses: dict[str, str], look: Callable[[], None]) -> list[Any] | None:
        """None if a worker was lost meanwhile."""
        loop = self._client.loop.asyncio_loop  # type: ignore[union-attr]
        running = asyncio.run_coroutine_threadsafe(Attempt(self._client, addresses).run(job), loop)
        try:
            return self._outcome(running, addresses, look)
        finally:
            running.cancel()

    def _outcome(self, running: Any, addresses: dict[str, str], look: Callable[[], None]) -> list[Any] | None:
        while True:
            failure = None
            if concurrent.futures.wait([running], _POLL_SECONDS).done:
                try:
                    return running.result()
                except Error:
                    raise
                except Exception as error:  # a loss shows as an error before the scheduler lists it
                    failure = error
                    time.sleep(_POLL_SECONDS)
            look()
            has_moved = not addresses.items() <= self._addresses.items()
            if has_moved or isinstance(failure, concurrent.futures.CancelledError):
                return None
            if failure is not None:
                raise failure

    def each(self, works: Mapping[Shard, Any], payload_bytes: int = 0, repeatable: bool = True) -> list[Any]:
        """`work(collection)` on each of the shards, at the same time."""

        async def job(attempt: Attempt) -> list[Any]:
            async def start(shard: Shard, work: Any) -> Any:
                is_large = payload_bytes > _LARGE_BYTES
                return attempt.on_shard(shard, await attempt.send(work, shard) if is_large else work)

            return await asyncio.gather(*(start(shard, work) for shard, work in works.items()))

        return self.run(job, (shard.worker for shard in works), repeatable) if works else []

    def on_workers(self, calls: Sequence[tuple[str, Callable[[], Any]]]) -> list[Any]:
        async def job(attempt: Attempt) -> list[Any]:
            return [attempt.submit(call, on=name) for name, call in calls]

        return self.run(job, (name for name, _ in calls))
