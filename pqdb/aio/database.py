"""`Database` and `pqdb.open` for async code."""

from __future__ import annotations  # so that help() shows the types by their names

import functools
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Concatenate, Self

from pqdb import inputs
from pqdb.aio.blocks import AsyncBlock
from pqdb.aio.collection import AsyncCollection
from pqdb.aio.jobs import on_own_thread
from pqdb.aio.methods import Arguments, AsyncHandle, iterates, reads, writes
from pqdb.aio.runner import Runner
from pqdb.collection import Collection
from pqdb.database import Database, StrPath
from pqdb.errors import InvalidInput
from pqdb.store.blocks import Block
from pqdb.types import Models


def _gives_collection(
    method: Callable[Concatenate[Any, Arguments], Collection],
) -> Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, AsyncCollection]]:
    @functools.wraps(method)
    async def call(self: AsyncDatabase, /, *arguments: Any, **options: Any) -> AsyncCollection:
        return AsyncCollection(
            await self._runner.write(method, self._plain, *arguments, **options), self._runner
        )

    return call


class AsyncDatabase(AsyncHandle[Database]):
    """A database whose calls are awaited, as `pqdb.open_async` gives it.

    The calls, their arguments and their errors are those of `Database`. `db[name]` and `name in db` are not
    awaited, and `async for` gives the names. Leaving an `async with` statement closes it.
    """

    create_collection = _gives_collection(Database.create_collection)
    collections = reads(Database.collections)
    __aiter__ = iterates(Database.__iter__)
    rename_collection = writes(Database.rename_collection)
    drop_collection = writes(Database.drop_collection)
    verify = reads(Database.verify)
    backup = writes(Database.backup)
    compact = writes(Database.compact)

    @property
    def path(self) -> Path:
        """The folder, as an absolute path."""
        return self._plain.path

    @property
    def readonly(self) -> bool:
        """As given to `pqdb.open_async`."""
        return self._plain.readonly

    @property
    def sync(self) -> bool:
        """As given to `pqdb.open_async`."""
        return self._plain.sync

    @property
    def timeout(self) -> float | None:
        """As given to `pqdb.open_async`."""
        return self._plain.timeout

    @property
    def version(self) -> Coroutine[Any, Any, int]:
        """`await db.version` gives a number that rises with each commit. A backup keeps it."""
        return self._runner.read(lambda: self._plain.version)

    def __repr__(self) -> str:
        inside = "" if self._runner.block is None else f", inside {self._runner.block.name}"
        return f"<pqdb.AsyncDatabase {self.path}{inside}>"

    def __getitem__(self, name: str) -> AsyncCollection:
        """The collection of this name. Raises `NotFound` if there is none, at the latest when it is used."""
        connection = self._runner.connection
        block = connection.environment.block_for_call(self._runner.block)
        if block is None:
            plain = self._plain[name]
        elif block.session.lock.acquire(blocking=False):
            try:
                plain = connection.environment.run_inside(block, lambda: self._plain[name])
            finally:
                block.session.lock.release()
        else:  # looking it up would keep the event loop waiting for another call
            plain = Collection(connection, inputs.collection_name(name))
        return AsyncCollection(plain, self._runner)

    def __contains__(self, name: object) -> bool:
        """Whether a collection has this name."""
        if (block := self._runner.block) is None:
            return name in self._plain
        return self._runner.connection.environment.run_inside(block, lambda: name in self._plain)

    __iter__ = None  # or else Python would try `db[0]`

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Finish the upkeep that is due, wait for other calls and blocks, and close the database.

        Later calls on it and on its collections raise `InvalidInput`. Closing twice is harmless.

        Raises:
            Busy: This is the process's last handle on the database, and the caller is inside a block, or a
                call or block elsewhere has not ended within 30 seconds. The database stays open.

        Example:
            >>> import asyncio
            >>> async def main():
            ...     db = await pqdb.open_async("shop.pqdb")
            ...     await db.close()
            >>> asyncio.run(main())
        """
        if self._runner.block is not None:
            raise InvalidInput(
                "a block's handle cannot be closed", advice="close the database after the block"
            )
        if not self._runner.connection.is_closed:
            await self._runner.close()

    def _handle_of(self, block: Block) -> AsyncDatabase:
        return AsyncDatabase(self._plain, self._runner._replace(block=block))

    def transaction(self) -> AbstractAsyncContextManager[AsyncDatabase, None]:
        """Open a block whose writes commit together when it ends, or not at all if it raises.

        Tasks queue for it in the order in which they ask, while the event loop and reads go on. If a task is
        cancelled inside the block, the block is undone and the next in the queue begins.

        Returns:
            An async context manager. It gives a handle with the database's calls, and whatever goes through
            that handle is inside the block, from any task. Plain handles are inside only for the task that
            opened the block. After the block, the handle raises `InvalidInput`.

        Raises:
            Busy: It waited for its turn until the database's `timeout`, or waiting could deadlock.
            ReadOnly: The database was opened with `readonly=True`, or the caller is inside `snapshot()`.

        Example:
            >>> import asyncio
            >>> async def main():
            ...     async with pqdb.open_async("shop.pqdb") as db:
            ...         async with db.transaction() as tx:
            ...             items = await tx.create_collection("items", dim=2)
            ...             await asyncio.gather(items.insert(1, [1, 0]), items.insert(2, [0, 1]))
            ...         return await db["items"].count()
            >>> asyncio.run(main())
            2
        """
        return AsyncBlock(self._runner, self._handle_of, is_snapshot=False)

    def snapshot(self) -> AbstractAsyncContextManager[AsyncDatabase, None]:
        """Open a block whose reads all see one commit, and whose writes raise `ReadOnly`.

        Others go on writing meanwhile. The space that they free is not reused until the block ends.

        Returns:
            An async context manager. It gives a handle for any task, as `transaction` does.

        Raises:
            Busy: 1,024 reads and snapshots are open already, over all processes.

        Example:
            >>> import asyncio
            >>> async def main():
            ...     async with pqdb.open_async("shop.pqdb") as db:
            ...         await db.create_collection("items", dim=2)
            ...         async with db.snapshot() as view:
            ...             await asyncio.create_task(db["items"].insert(1, [1, 0]))
            ...             return await view["items"].count()
            >>> asyncio.run(main())
            0
        """
        return AsyncBlock(self._runner, self._handle_of, is_snapshot=True)


class Opening(Coroutine[Any, Any, AsyncDatabase]):
    """A coroutine that `async with` also takes, to open the database and later close it."""

    def __init__(self, steps: Coroutine[Any, Any, AsyncDatabase]) -> None:
        self._steps = steps

    def __await__(self) -> Generator[Any, None, AsyncDatabase]:
        return self._steps.__await__()

    def send(self, value: Any, /) -> Any:
        return self._steps.send(value)

    def throw(self, *error: Any) -> Any:
        return self._steps.throw(*error)

    def close(self) -> None:
        self._steps.close()

    async def __aenter__(self) -> AsyncDatabase:
        self._database = await self._steps
        return self._database

    async def __aexit__(self, *_: object) -> None:
        await self._database.close()


def open_async(
    path: StrPath,
    *,
    readonly: bool = False,
    sync: bool = True,
    timeout: float | None = None,
    models: Models | None = None,
) -> Opening:
    """Open a database for asyncio or trio, and create it if there is none.

    Its calls run on worker threads, so the event loop goes on. Reads have threads of their own, and never
    wait behind writes. A write whose task is cancelled is not stored, unless its commit had begun.

    Args:
        path: The folder.
        readonly: Whether to refuse writes. The database must then exist, and needs no write permission.
        sync: Whether each write is on the disk when it returns. If false, writes are quicker and a power
            cut may lose the last commit, but never the database.
        timeout: The most seconds that a write or transaction waits for its turn, before it raises `Busy`.
            By default it waits without limit, except for a transaction of this process that has made no
            call for 20 seconds, or for 5 if that started the waiting task.
        models: Your own embedding models by name, each a function from a list of strs to their vectors. A
            collection names one in `model=`. A folder in a function's place says where a model has moved.

    Returns:
        A coroutine that gives an `AsyncDatabase`. Await it, or use it in `async with`, which also closes it.

    Raises:
        NotFound: `readonly` is true and there is no database.
        ReadOnly: There is no permission to write, and `readonly` is false.
        InvalidInput: The path is a file, or an option is wrong.
        UnsupportedFormat: The folder holds something that this version cannot read.
        Corrupt: The file is damaged or cut short.

    Example:
        >>> import asyncio
        >>> async def main():
        ...     db = await pqdb.open_async("shop.pqdb")
        ...     names = await db.collections()
        ...     await db.close()
        ...     return names
        >>> asyncio.run(main())
        []
    """

    async def steps() -> AsyncDatabase:
        plain = await on_own_thread(lambda: Database(path, readonly, sync, timeout, models))
        return AsyncDatabase(plain, Runner.of(plain._connection))

    return Opening(steps())
