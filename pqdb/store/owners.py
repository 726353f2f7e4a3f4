"""Which calls on plain handles are inside a `transaction()` or `snapshot()` block.

A block's owner is the thread and context that opened it. A child task or a worker thread gets a copy of that
context, and is not the owner. `ContextVar.reset` tells the two apart: it refuses a token of another context.
Generators are the one exception: see `generators.py`.
"""

import contextvars
import inspect
import sys
import threading
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import Any

from pqdb.errors import Busy
from pqdb.store.generators import Generators, stack_from

USE_THE_HANDLE = (
    "to join the block from another thread or task, use its handle: "
    "`with db.transaction() as tx:` or `with db.snapshot() as view:`, and then `tx[name]` or `view[name]`"
)
_OUTSIDE = "this call comes from a thread or task that was started inside a block, but is not inside it"
_opened: contextvars.ContextVar[tuple["Owner", ...]] = contextvars.ContextVar("pqdb_blocks", default=())
_probe: contextvars.ContextVar[None] = contextvars.ContextVar("pqdb_probe")  # only its tokens matter
_CAN_PAUSE = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR | inspect.CO_COROUTINE


def asyncio_task() -> Any:
    """The task that is running on this thread, or None."""
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio and asyncio.current_task()
    except (RuntimeError, AttributeError):  # no loop is running, or asyncio is still being imported
        return None


def is_in_event_loop() -> bool:
    """Every event loop sets these hooks on its thread while it runs (PEP 525)."""
    return sys.get_asyncgen_hooks().firstiter is not None


def around_the_caller() -> tuple["Owner", ...]:
    """The owners of the blocks that the caller opened, or was started inside."""
    return _opened.get()


def context_outside_blocks() -> contextvars.Context:
    """A copy of the caller's context that knows of none of its blocks."""
    context = contextvars.copy_context()
    context.run(_opened.set, ())
    return context


class Owner:
    """Of a block, or of a single call. It keeps no task or generator alive."""

    is_fixed = True  # it cannot pause, so it ends on the thread where it began
    is_open = True
    keeps_thread = True  # it cannot go on while its thread waits for something else
    is_detached = False  # no code is inside its block but through a handle
    is_async = False  # opened by `async with`
    is_visitor = False  # a call through the block's handle
    generator: FrameType | None = None  # the one that has the `with` statement
    _is_in_event_loop = False
    _token: contextvars.Token[None] | None = None
    _task: "weakref.ref[Any] | None" = None
    _generators: "weakref.ref[Generators] | None" = None

    def __init__(self) -> None:
        self.thread = threading.get_ident()

    @classmethod
    def visitor(cls) -> "Owner":
        """For the calling thread and context, during one call through a block's handle."""
        owner = cls()
        owner.is_visitor, owner._token = True, _probe.set(None)
        return owner

    def open_block(self, opener: FrameType, *, is_with_statement: bool) -> Generators:
        """Give it to the calling thread and context. The caller keeps the result until the block ends.

        A consumer's frame may hold the generator, so kept here it would keep an abandoned block open.
        """
        self.thread, self._is_in_event_loop = threading.get_ident(), is_in_event_loop()
        self.is_fixed = is_with_statement and not opener.f_code.co_flags & _CAN_PAUSE
        # Any other thread may belong to a pool, and go on to other jobs.
        is_main = self.thread == threading.main_thread().ident
        self.keeps_thread = self.is_fixed or self._is_in_event_loop or is_main
        if task := asyncio_task():
            self._task = weakref.ref(task)
        if not self.is_fixed:
            self._thread_object = threading.current_thread()
        generators = Generators(opener)
        if generators.frames:
            self._generators = weakref.ref(generators)
            self.generator = opener if opener is generators.frames[0] else None
        self._token = _probe.set(None)
        _opened.set((*(owner for owner in _opened.get() if owner.is_open), self))
        return generators

    def detach(self) -> None:
        """In place of `open_block`, for a snapshot that belongs to no thread or task."""
        self.is_detached, self.is_fixed, self.keeps_thread = True, False, False

    def release(self) -> None:
        self.is_open = False
        self.generator = self._token = self._generators = None

    @property
    def generators(self) -> Generators | None:
        reference = self._generators
        return None if reference is None else reference()

    def is_the_caller(self) -> bool:
        """Whether the calling code runs on its thread and in its context."""
        if self.thread != threading.get_ident() or (token := self._token) is None:
            return False
        fresh = _probe.set(None)  # a token works only once
        try:
            _probe.reset(token)
            self._token = fresh
        except ValueError:
            return False
        except RuntimeError:  # a signal handler has interrupted this very test
            pass
        except BaseException:  # Ctrl-C, when the old token was spent already
            self._token = fresh
            raise
        return True

    def started_the_caller(self) -> bool:
        """Whether the calling code has its context or a copy, so that the block may be waiting for it."""
        return self in _opened.get() and self.is_open and not self.is_gone

    def refuses_the_caller(self) -> bool:
        """For a caller other than the owner: whether it seems to be doing the block's work.

        Leaving such a call outside would give it the wrong data in silence. An asyncio task is a caller in
        its own right, and so is a thread that plain code has started.
        """
        if not self.started_the_caller():
            return False
        if self.thread != threading.get_ident():
            return self._is_in_event_loop
        return self._task is None and not self.is_async

    def needs(self, thread: int) -> bool:
        """Whether it could not go on while that thread waited."""
        return thread == self.thread and self.keeps_thread and self.is_open and not self.is_gone

    def needs_the_caller(self) -> bool:
        """Whether it could not go on while the calling code waited.

        A block that has paused on a pool's thread is resumed by an event loop, most likely the caller's.
        """
        if self.keeps_thread:
            return self.needs(threading.get_ident())
        return is_in_event_loop() and self.is_open and not (self.is_detached or self.is_gone)

    @property
    def is_gone(self) -> bool:
        """Whether its task or thread has ended inside the block. Another may still end the block."""
        if self.is_fixed or self.is_detached or self.generators:  # a generator can be resumed by anybody
            return False
        if self._task is not None:
            return (task := self._task()) is None or task.done() or task.get_loop().is_closed()
        return not self._thread_object.is_alive()


def innermost(owners: Sequence[Owner], *, strict: bool = False) -> Owner | None:
    """Of these, from the oldest to the newest, the one whose block the calling code is inside.

    With `strict`, it raises Busy for a caller that a block refuses.
    """
    stack: list[FrameType] = []
    running = None  # the nearest generator on the stack that has a block open
    if openers := {owner.generator for owner in owners if owner.generators}:
        stack = list(stack_from(sys._getframe(1)))
        running = next((frame for frame in stack if frame in openers), None)
    for owner in reversed(owners):
        generators = owner.generators
        if running is not None:
            if owner.generator is running:  # on whatever thread it has been resumed
                return owner
            if not (owner.is_visitor or (generators and running in generators.frames)):
                continue  # a block of that generator's consumer
        if generators and owner.thread == threading.get_ident() and generators.is_consumer(stack):
            continue
        if owner.is_the_caller():
            if generators:
                generators.forget_returned(stack)
            if owner.is_open:
                return owner
        elif strict and owner.refuses_the_caller():
            raise Busy(_OUTSIDE, advice=USE_THE_HANDLE)
    return None
