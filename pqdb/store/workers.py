"""Which asyncio task a pool's thread is working for.

Context variables cannot tell: a child task's look the same as its parent's, and what a FastAPI dependency
sets on one thread never reaches the next. So this follows the job's future to the task that awaits it. That
reads private parts of asyncio and AnyIO. Where they differ it finds no task, and the thread joins no block.
"""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from pqdb.store import frames

_POOLS = ("concurrent.futures.thread", "anyio._backends._asyncio")
_HANDING_OVER = ("to_thread", "run_in_executor", "submit", "wrap_future", "run_sync_in_worker_thread")


def runs_jobs(frame: FrameType) -> bool:
    return frame.f_code.co_name in ("run", "_run_job") and frame.f_globals.get("__name__") in _POOLS


def _job() -> Any:
    """The future of the job that this thread runs for a pool, if any."""
    for frame in filter(runs_jobs, frames.stack(sys._getframe(2))):
        variables = frame.f_locals
        if future := variables.get("future") or getattr(variables.get("self"), "future", None):
            return future
    return None


def _waiting_for(job: Any) -> Iterator[Any]:
    """The job's future, those that its callbacks complete, and so on up to the tasks that they wake."""
    import asyncio

    futures = [job]
    for future in futures:
        yield future
        pairs = getattr(future, "_callbacks", None) or ()
        for callback in getattr(future, "_done_callbacks", None) or [callback for callback, _ in pairs]:
            if isinstance(task := getattr(callback, "__self__", None), asyncio.Task):
                yield task
            for cell in getattr(callback, "__closure__", None) or ():
                with contextlib.suppress(ValueError):  # an empty cell
                    if type(value := cell.cell_contents) is asyncio.Future and value not in futures:
                        futures.append(value)


def _task(job: Any) -> Any:
    return next((each for each in _waiting_for(job) if hasattr(each, "get_coro")), None)


def awaiting_task(senders: Iterable[int] | None = None) -> Any:
    """The task that awaits this thread's job, if any. `senders` are the threads that it might run on."""
    if (job := _job()) is None:
        return None
    while (task := _task(job)) is None:
        # A job can start before its task has come to the await.
        if not any(frame.f_code.co_name in _HANDING_OVER for frame in frames.of_threads(senders)):
            return _task(job)
        time.sleep(0.0001)
    return task


def is_forsaken() -> bool:
    """Whether this thread runs a job whose task was cancelled."""
    return (job := _job()) is not None and any(future.cancelled() for future in _waiting_for(job))
