"""One call that runs on a worker thread while a task awaits it."""

import asyncio
import contextlib
import sys
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from pqdb.store import owners, waiting

Result = TypeVar("Result")


def _new_event() -> tuple[Any, Callable[..., object]]:
    """An event of the running loop, and the loop's way to be called from another thread."""
    if owners.asyncio_task() is None and (trio := sys.modules.get("trio")) is not None:
        return trio.Event(), trio.lowlevel.current_trio_token().run_sync_soon
    return asyncio.Event(), asyncio.get_running_loop().call_soon_threadsafe


class Job(Generic[Result]):
    """If the task is cancelled, a write of the job stops waiting for its turn and does not commit."""

    def __init__(self, threads: Executor, call: Callable[[], Result], timeout: float | None = None) -> None:
        self._caller = waiting.Caller(timeout, is_awaited=True, blocks=owners.around_the_caller())
        self._is_done, self._call_on_loop = _new_event()
        context = owners.context_outside_blocks()  # `call` says itself which block it is in
        self._future = threads.submit(context.run, self._run, call)
        self._future.add_done_callback(self._wake)

    def _run(self, call: Callable[[], Result]) -> Result:
        with waiting.on_behalf_of(self._caller):
            return call()

    def _wake(self, _: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has ended
            self._call_on_loop(self._is_done.set)

    async def result(self) -> Result:
        """A task that is cancelled goes on at once, and leaves the job to wind down."""
        try:
            await self._is_done.wait()
        except BaseException:
            self._caller.is_cancelled = True
            self._future.cancel()
            raise
        return self._future.result()

    async def result_after_end(self, *, may_skip: bool = False) -> Result:
        """A task that is cancelled goes on only when the job has ended or, if `may_skip`, will not start."""
        cancellation = None
        while not self._future.done():
            try:
                await self._is_done.wait()
            except GeneratorExit:  # the task is being destroyed, and can await nothing more
                self._caller.is_cancelled = True
                raise
            except BaseException as error:
                cancellation, self._caller.is_cancelled = error, True
                if may_skip:
                    self._future.cancel()
        if cancellation is not None:
            raise cancellation
        return self._future.result()


async def on_own_thread(call: Callable[[], Result]) -> Result:
    """For opening a database, which has no threads yet."""
    thread = ThreadPoolExecutor(1, "pqdb-opening")
    job = Job(thread, call)
    thread.shutdown(wait=False)
    return await job.result()
