"""Where an awaited call runs: on which threads, and inside which block."""

import itertools
import os
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from enum import Enum
from functools import partial
from typing import Any, NamedTuple, TypeVar

from pqdb.aio.jobs import Job
from pqdb.connection import Connection
from pqdb.platform import processes
from pqdb.store.blocks import Block

Result = TypeVar("Result")
_BATCH = 256  # items that an iterator fetches in one trip to a thread
_WAITING_THREADS = 32  # for calls that mostly wait; small writes that wait together share a commit


class Pool(Enum):
    """A call never needs a thread from the pool of the calls that may be waiting for it."""

    READS = "reads"
    WRITES = "writes"
    TURNS = "turns"  # transactions waiting to begin; one thread serves them in order
    BLOCKS = "blocks"  # the calls inside a transaction, and every other beginning or end of a block

    @property
    def size(self) -> int:
        if self is Pool.READS:
            return processes.usable_cores() + 4  # the rest are for reads that wait for the disk
        return 1 if self is Pool.TURNS else _WAITING_THREADS


class Pools:
    """The threads of one opening of a database. They start when needed."""

    def __init__(self) -> None:
        self._executors: dict[tuple[int, Pool], Executor] = {}

    def __getitem__(self, pool: Pool) -> Executor:
        key = os.getpid(), pool  # a forked child has none of its parent's threads
        if (executor := self._executors.get(key)) is None:
            executor = self._executors.setdefault(key, ThreadPoolExecutor(pool.size, f"pqdb-{pool.value}"))
        return executor

    def __reduce__(self) -> tuple[Any, ...]:
        return Pools, ()

    def release(self) -> None:
        """The threads end when they have done what they were given."""
        executors, self._executors = self._executors, {}
        for (process, _), executor in executors.items():
            if process == os.getpid():
                executor.shutdown(wait=False)


class Runner(NamedTuple):
    """Runs the blocking calls of an async handle."""

    connection: Connection
    pools: Pools
    block: Block | None = None  # set for a block's handle

    @classmethod
    def of(cls, connection: Connection) -> "Runner":
        return cls(connection, Pools())

    def job(self, pool: Pool, call: Callable[[], Result]) -> Job[Result]:
        return Job(self.pools[pool], call, self.connection.timeout)

    def _start(self, pool: Pool, call: Callable[[], Result]) -> Job[Result]:
        """Inside the handle's block or, for a plain handle, the block that the calling task is inside."""
        environment = self.connection.environment
        if (block := environment.block_for_call(self.block)) is not None:
            call = partial(environment.run_inside, block, call)
            pool = Pool.BLOCKS if block.txn.writable else Pool.READS
        return self.job(pool, call)

    async def run(self, pool: Pool, call: Callable[[], Result]) -> Result:
        return await self._start(pool, call).result()

    async def close(self) -> None:
        """A task that is cancelled closes the database all the same."""
        await self._start(Pool.WRITES, self.connection.close).result_after_end()
        self.pools.release()

    async def read(self, call: Callable[..., Result], /, *arguments: Any, **options: Any) -> Result:
        return await self.run(Pool.READS, partial(call, *arguments, **options))

    async def write(self, call: Callable[..., Result], /, *arguments: Any, **options: Any) -> Result:
        return await self.run(Pool.WRITES, partial(call, *arguments, **options))

    async def iterate(self, start: Callable[[], Iterator[Result]]) -> AsyncIterator[Result]:
        items = await self.read(start)
        while True:
            batch, error = await self.read(_next_batch, items)
            for item in batch:
                yield item
            if error is not None:
                raise error
            if len(batch) < _BATCH:
                return


def _next_batch(items: Iterator[Result]) -> tuple[list[Result], Exception | None]:
    """An error comes with the items before it, so that the caller gets what a plain loop would."""
    batch: list[Result] = []
    try:
        batch.extend(itertools.islice(items, _BATCH))
    except Exception as error:
        return batch, error
    return batch, None
