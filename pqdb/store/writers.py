"""The queue in which a process's writers take turns."""

import _thread
import contextlib
import itertools
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from pqdb.errors import Busy
from pqdb.store.blocks import Block
from pqdb.store.owners import Owner, running_loop
from pqdb.store.transaction import Transaction

STALL = 5.0  # seconds that a writer waits for a block which does nothing but wait itself
_LOOK_AGAIN = 0.05  # seconds
_DEADLOCK = (
    "waiting to write would deadlock, as a transaction() of another task, generator or thread, or a write "
    "under way, cannot end first; write inside that block, or after it"
)
Wait = tuple[int, Any, "WriterQueue"]  # on which thread and event loop, and where
_waiting: dict["Write", Wait] = {}
_MOST_GUESTS = 64
Outcome = tuple[Any, BaseException | None]  # a result, or an error


class Write(Transaction):
    """An outermost write transaction, of one call or of a block.

    Only the thread that took LMDB's write lock can release it. So a block that may end on another thread
    gets a thread of its own for those two steps. Nothing else in a write transaction is tied to a thread.
    """

    def __init__(self, owner: Owner, block: Block | None = None) -> None:
        super().__init__(writable=True)
        self.owner, self.holder = owner, block
        self.wake = threading.Lock()  # released when its turn comes
        self.wake.acquire()
        self.offer: Callable[[Transaction], Any] | None = None  # its work, if a write ahead may run that
        self.is_durable = True
        self.outcome: Outcome | None = None  # once another write has committed its work
        self.guests: dict[Write, Outcome] = {}  # those whose work it has run
        self._steps: queue.SimpleQueue[Callable[[], None] | None] | None = None
        self._thread = 0

    @property
    def has_durable_guest(self) -> bool:
        return any(guest.is_durable for guest in self.guests)

    def idle_after(self) -> int | None:
        """How many calls its block has made, if that now does nothing but wait."""
        if (holder := self.holder) is None or not (session := holder.session).txns or session.running:
            return None
        return session.calls if self.owner.is_waiting and not self.owner.is_gone else None

    def abandon(self) -> None:
        if self._steps is not None and (holder := self.holder) is not None and holder.session.txns:
            holder.abandon()

    def start_thread(self) -> None:
        steps: Any = queue.SimpleQueue()
        with contextlib.suppress(RuntimeError):  # at exit, when there is no other thread to end the block on
            self._thread = _thread.start_new_thread(self._serve, (steps,))
            self._steps = steps

    def stop_thread(self) -> None:
        if (steps := self._steps) is not None:
            self._steps = None
            steps.put(None)

    def _serve(self, steps: Any) -> None:
        was_gone = False
        while True:
            try:
                if (step := steps.get(timeout=STALL / 5)) is None:
                    return
                step()
            except queue.Empty:
                if self._steps is None and not self.owner.is_open:
                    return
                if was_gone:
                    self.abandon()
                was_gone = self.owner.is_gone

    def run(self, work: Callable[..., Any], *arguments: Any) -> None:
        """A step with LMDB's lock. One that Ctrl-C stopped waiting for is over before the next begins."""
        if (steps := self._steps) is None or threading.get_ident() == self._thread or sys.is_finalizing():
            return work(*arguments)
        outcome: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

        def step() -> None:
            try:
                work(*arguments)
                outcome.put(None)
            except BaseException as error:
                outcome.put(error)

        steps.put(step)
        if (error := outcome.get()) is not None:
            raise error


class WriterQueue:
    """First come, first served. Any thread may end a turn, and ending it twice is harmless."""

    def __init__(self) -> None:
        self.writes: list[Write] = []

    def needs_this_thread(self) -> bool:
        return _need(self.writes[:], threading.get_ident(), running_loop())

    @property
    def is_stalled(self) -> bool:
        return any(write.idle_after() is not None for write in self.writes[:1])

    def join(self, write: Write) -> None:
        """Wait for its turn, or raise Busy if that might never come. The caller calls `leave` either way."""
        self.writes.append(write)
        if self.writes[0] is write:
            return
        thread, loop = threading.get_ident(), running_loop()
        if _need(self._ahead_of(write), thread, loop):
            raise Busy(_DEADLOCK)
        # Only a new wait can close a circle, so it alone is refused.
        _waiting[write] = thread, loop, self
        earlier = dict(itertools.takewhile(lambda item: item[0] is not write, _waiting.copy().items()))
        if _need_through(earlier, self._ahead_of(write), thread, loop):
            raise Busy(_DEADLOCK)
        seen, since = None, 0.0
        while ahead := self._ahead_of(write):
            first, now = ahead[0], time.monotonic()
            if first.owner.started_the_caller():
                raise Busy(_DEADLOCK)
            if (calls := first.idle_after()) is None or seen != (first, calls):
                seen, since = (first, calls), now
            elif now - since > STALL:
                raise Busy(
                    f"a transaction() of another task, generator or thread has been waiting for {STALL:g} s, "
                    "perhaps for this call; write inside that block, or after it"
                )
            write.wake.acquire(timeout=_LOOK_AGAIN)
        del _waiting[write]

    def offers(self) -> Iterator[tuple[Write, Callable[[Transaction], Any]]]:
        """For the first write: those that it may run, with any that come meanwhile.

        None behind a block, since they may yet raise Busy.
        """
        seen = set(self.writes[:1])
        while len(seen) <= _MOST_GUESTS:
            write = next((write for write in self.writes[:] if write not in seen), None)
            if write is None or write.holder is not None:
                return
            seen.add(write)
            if write.offer is not None:
                yield write, write.offer

    def dismiss(self, guests: dict[Write, Outcome]) -> None:
        for guest, outcome in guests.items():
            guest.outcome = outcome
            self.writes.remove(guest)
            with contextlib.suppress(RuntimeError):
                guest.wake.release()

    def _ahead_of(self, write: Write) -> list[Write]:
        writes = self.writes[:]
        return writes[: writes.index(write)] if write in writes else []

    def leave(self, write: Write) -> None:
        _waiting.pop(write, None)
        if write in self.writes:
            self.writes.remove(write)
        for first in self.writes[:1]:
            with contextlib.suppress(RuntimeError):  # woken already
                first.wake.release()


def _need(writes: list[Write], thread: int, loop: Any) -> bool:
    return any(write.owner.needs(thread, loop) for write in writes)


def _need_through(waiting: dict[Write, Wait], writes: list[Write], thread: int, loop: Any) -> bool:
    """Whether they need a thread that waits, on any database, for writes that need this one."""
    for waiter in list(waiting):
        if waiter in waiting and _need(writes, *waiting[waiter][:2]):
            ahead = waiting.pop(waiter)[2]._ahead_of(waiter)
            if _need(ahead, thread, loop) or _need_through(waiting, ahead, thread, loop):
                return True
    return False


def forget_waiters() -> None:
    """In a forked child, where their threads are gone."""
    _waiting.clear()
