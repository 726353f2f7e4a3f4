"""Who a `transaction()` or `snapshot()` block belongs to: the generator, task or thread that opened it."""

import contextvars
import sys
import threading
import weakref
from collections.abc import Reversible
from types import FrameType
from typing import Any

from pqdb.store import frames, workers

# These open a block for their caller, as does a generator that they drive. The last runs pytest's fixtures.
_FOR_THE_CALLER = ("__enter__", "__aenter__", "enter_context", "enter_async_context", "call_fixture_func")
_WAITING = ("threading", "selectors", "asyncio", "concurrent")  # packages in which a thread waits for others
_opened: contextvars.ContextVar[tuple["Owner", ...]] = contextvars.ContextVar("pqdb_blocks", default=())


def _real_opener(opener: FrameType) -> FrameType:
    """Past the context managers that wrap the block."""
    for frame in frames.stack(opener):
        if frame.f_code.co_name in _FOR_THE_CALLER:
            opener = frame.f_back or frame
        elif not frames.is_generator(frame):
            break
    return opener


def running_loop() -> Any:
    asyncio = sys.modules.get("asyncio")
    return getattr(asyncio, "_get_running_loop", lambda: None)()


def _running_task(loop: Any) -> Any:
    return loop and sys.modules["asyncio"].current_task(loop)


class Owner:
    """Made where a block opens or, with no `opener`, for one call. It keeps no task or block alive."""

    is_fixed = True  # to its thread, which stays inside until the end
    is_open, was_undone = True, False
    generator: FrameType | None = None  # the one that opened it
    scope: FrameType | None = None  # that, or the generator whose block it was opened in
    task: Any = None  # a weak reference
    loop: Any = None

    def __init__(self, opener: FrameType | None = None, outer: "Owner | None" = None) -> None:
        self.thread: int | None = threading.get_ident()
        if opener is None:
            return
        if not frames.is_plain_with(opener):
            self._identify(_real_opener(opener))
        self.scope = self.generator or (outer.scope if outer else None)
        _opened.set((*(each for each in _opened.get() if each.is_open), self))

    def _identify(self, opener: FrameType) -> None:
        self.is_fixed, self._thread = False, threading.current_thread()
        if frames.is_generator(opener):
            self.generator = opener
        task = _running_task(running_loop())
        if workers.runs_jobs(opener) and (task := workers.awaiting_task()):
            self.thread = None  # it goes back to its pool
        if task:
            self.task, self.loop = weakref.ref(task), task.get_loop()

    def release(self, *, is_collected: bool = False) -> None:
        self.is_open, self.generator, self.scope, self.loop = False, None, None, None
        if not is_collected:  # the collector may have interrupted another change to the context
            _opened.set(tuple(each for each in _opened.get() if each.is_open))

    def needs(self, thread: int, loop: Any) -> bool:
        """Whether it could not go on while that thread, which runs that event loop, waited."""
        is_there = thread == self.thread or (loop is not None and loop is self.loop)
        return is_there and self.is_open and not self.is_gone

    def started_the_caller(self) -> bool:
        """Whether the calling code was set going inside the block, which is then likely to wait for it."""
        if self in _opened.get():
            return not self.is_gone
        return self.task is not None and self.task() is (workers.awaiting_task([self.thread or 0]) or self)

    @property
    def is_gone(self) -> bool:
        """Whether its task or thread has ended. Another may still end the block."""
        if self.is_fixed or self.generator is not None:
            return False
        if (loop := self.loop) is not None:
            return (task := self.task()) is None or task.done() or loop.is_closed()
        return not self._thread.is_alive()

    @property
    def is_waiting(self) -> bool:
        """Whether it is suspended or waits for another thread, as against computing or sleeping."""
        if (generator := self.generator) is not None and not frames.running([generator]):
            return True
        if self.task is not None and _running_task(self.loop) is not self.task():
            return True
        stack = frames.of_threads([self.thread or 0])
        return not stack or stack[0].f_globals.get("__name__", "").partition(".")[0] in _WAITING


def innermost(owners: Reversible[Owner]) -> Owner | None:
    """Of these, from the oldest to the newest, the one whose block the calling code is inside."""
    thread, task, scope = threading.get_ident(), None, None
    resumable = [owner for owner in owners if not owner.is_fixed]
    if resumable:
        generators = [frame for owner in resumable if (frame := owner.generator)]
        if running := generators and frames.running(generators):
            scope = next((frame for frame in frames.stack(sys._getframe(1)) if frame in running), None)
        if senders := {owner.thread or 0 for owner in resumable if owner.task}:
            loop = running_loop()
            task = _running_task(loop) if loop else workers.awaiting_task(None if 0 in senders else senders)
        if task and scope is None and not loop:  # a worker, perhaps that of an asynchronous generator
            sending = (each.generator for each in reversed(resumable) if each.task and each.task() is task)
            scope = next((frame for frame in sending if frame and frames.is_awaiting(frame)), None)
    for owner in reversed(owners):
        if owner.scope is not scope:
            continue
        if owner.generator is not None:
            return owner
        if owner.task is not None:
            if task is not None and owner.task() is task:
                return owner
        elif owner.thread == thread and owner in _opened.get():  # pools give each job its own context
            return owner
    return None


def has_lost_its_transaction() -> bool:
    """Whether the calling code is what is left of a job whose task was cancelled, and undid its block."""
    return any(owner.was_undone for owner in _opened.get()) and workers.is_forsaken()
