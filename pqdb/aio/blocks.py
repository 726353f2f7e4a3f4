"""`async with db.transaction():` and `async with db.snapshot():`."""

import sys
from collections.abc import Callable
from typing import Generic, TypeVar

from pqdb.aio.runner import Pool, Runner
from pqdb.store.blocks import Block

Handle = TypeVar("Handle")


class AsyncBlock(Generic[Handle]):
    """The task owns the block, and worker threads take the steps that may wait."""

    def __init__(self, runner: Runner, handle_of: Callable[[Block], Handle], *, is_snapshot: bool) -> None:
        self._runner, self._handle_of, self._is_snapshot = runner, handle_of, is_snapshot

    async def __aenter__(self) -> Handle:
        connection, pool = self._runner.connection, Pool.BLOCKS
        outer = connection.environment.block_for_call(self._runner.block)
        if self._is_snapshot:
            manager = connection.environment.snapshot(outer, self._handle_of)
        else:
            manager = connection.transaction(outer, self._handle_of)
            pool = Pool.TURNS if outer is None else Pool.BLOCKS
        self._manager, manager.owner.is_async = manager, True
        manager.claim(sys._getframe(1))
        try:
            return await self._runner.job(pool, manager.begin).result_after_end(may_skip=True)
        except GeneratorExit:  # a worker may still be beginning it; the block ends with its last reference
            raise
        except BaseException:
            manager.undo()
            raise

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is GeneratorExit:  # the task may be being destroyed, and then can await nothing
            self._manager.undo()
        else:
            end = self._manager.finish if kind is None else self._manager.undo
            await self._runner.job(Pool.BLOCKS, end).result_after_end()
