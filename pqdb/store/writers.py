"""The queue in which a process's writers take turns."""

import contextlib
import itertools
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from pqdb.errors import Busy
from pqdb.platform import signals
from pqdb.store import waiting
from pqdb.store.blocks import Block
from pqdb.store.owners import USE_THE_HANDLE, Owner
from pqdb.store.transaction import Transaction

# A block that makes no call may be waiting for the very write that waits for it. Without a timeout, that
# write gives up after so many seconds: the first where this is likely, and the second otherwise.
STALL, LONG_STALL = 5.0, 20.0
_FORK_STALL = 1.0  # seconds without a call, after which a fork stops waiting for a block
_LOOK_AGAIN = 0.05  # seconds
_MOST_IN_A_COMMIT = 65  # writes
_DEADLOCK = (
    "waiting to write would deadlock, as a transaction() of another task, generator or thread, or a write "
    "under way, cannot end first"
)
Outcome = tuple[Any, BaseException | None]  # a result, or an error
Work = Callable[[Transaction], Any]
_waiting: dict["Write", tuple[int, "WriterQueue"]] = {}  # on which thread each waits, and in which queue


class Write(Transaction):
    """An outermost write transaction, of one call or of a block.

    Only the thread that took LMDB's write lock can release it. So a block that may end on another thread
    gets a thread of its own for those two steps. Nothing else in a write transaction is tied to a thread.

    Small writes share commits: the first in the queue runs the work that others offer, as its guests.
    """

    def __init__(
        self, owner: Owner, block: Block | None = None, *, offer: Work | None = None, is_durable: bool = True
    ) -> None:
        super().__init__(writable=True)
        self.owner, self.holder, self.is_durable = owner, block, is_durable
        self.wait = waiting.current().start()
        self.wake = threading.Lock()  # released when its turn comes
        self.wake.acquire()
        self.is_shared = offer is not None
        self._offer = [] if offer is None else [offer]
        self.outcome: Outcome | None = None  # once another write has committed its work
        self.guests: dict[Write, Outcome] = {}  # those whose work it has run
        self._steps: queue.SimpleQueue[Callable[[], None] | None] | None = None
        self._thread = 0

    @property
    def has_durable_guest(self) -> bool:
        return any(guest.is_durable for guest in self.guests)

    def take_offer(self) -> Work | None:
        """Only one gets it: a write ahead in order to run it, or this one in order to give up."""
        try:
            return self._offer.pop()
        except IndexError:
            return None

    def idle_seconds(self) -> float:
        """For how long its block has been open without making a call."""
        if (holder := self.holder) is None or not (session := holder.session).txns or session.running:
            return 0.0
        return 0.0 if self.owner.is_gone else time.monotonic() - session.last_used

    def abandon(self) -> None:
        """Undo its block, if another thread holds LMDB's lock for that."""
        if self._steps is not None and (holder := self.holder) is not None and holder.session.txns:
            holder.abandon()

    def start_thread(self) -> None:
        steps: Any = queue.SimpleQueue()
        if signals.start_thread(
            self._serve, steps
        ):  # at exit it cannot, and no other thread will end the block
            self._steps = steps

    def stop_thread(self) -> None:
        if (steps := self._steps) is not None:
            self._steps = None
            steps.put(None)

    def _serve(self, steps: Any) -> None:
        """Run the steps and, between them, look for an owner that has ended without ending its block."""
        self._thread = threading.get_ident()
        was_gone, period = False, STALL / 5
        while True:
            try:
                if (step := steps.get(timeout=period)) is None:
                    return
                step()
            except queue.Empty:
                if self._steps is None and not self.owner.is_open:
                    return
                if (
                    was_gone
                    and (holder := self.holder)
                    and time.monotonic() > holder.session.last_used + period
                ):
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
        """Whether a write in the queue could not go on while the caller waited."""
        return any(
            each.owner.needs_the_caller() or each.owner.started_the_caller() for each in self.writes[:]
        )

    @property
    def is_stalled(self) -> bool:
        return any(write.idle_seconds() > _FORK_STALL for write in self.writes[:1])

    def join(self, write: Write) -> None:
        """Wait for its turn, or raise Busy if that might never come. The caller calls `leave` either way."""
        self.writes.append(write)
        if self.writes[0] is write:
            return
        deadlock = self._deadlock(write)
        while ahead := self._ahead_of(write):
            refusal, deadlock = deadlock or _reason_to_give_up(write, ahead[0]), None
            # If a write ahead has taken its work, that may be committed, so it must wait for the outcome.
            if refusal is not None and (not write.is_shared or write.take_offer()):
                raise refusal
            write.wake.acquire(timeout=_LOOK_AGAIN if refusal else write.wait.seconds_left(_LOOK_AGAIN))
        _waiting.pop(write, None)

    def _deadlock(self, write: Write) -> Busy | None:
        """Note a new wait, and return the error to raise if it could never end."""
        if any(each.owner.needs_the_caller() for each in self._ahead_of(write)):
            return Busy(_DEADLOCK, advice=USE_THE_HANDLE)
        # Only a new wait can close a circle, so it alone is refused.
        thread = threading.get_ident()
        _waiting[write] = thread, self
        earlier = dict(itertools.takewhile(lambda item: item[0] is not write, _waiting.copy().items()))
        return Busy(_DEADLOCK) if _need_through(earlier, self._ahead_of(write), thread) else None

    def offers(self) -> Iterator[tuple[Write, Work]]:
        """For the first write: those that it may run, with any that come meanwhile, up to a block."""
        seen = set(self.writes[:1])
        while len(seen) < _MOST_IN_A_COMMIT:
            write = next((write for write in self.writes[:] if write not in seen), None)
            if write is None or write.holder is not None:
                return
            seen.add(write)
            if (work := write.take_offer()) is not None:
                yield write, work

    def dismiss(self, guests: dict[Write, Outcome]) -> None:
        """Tell the guests how their work ended."""
        for guest, outcome in guests.items():
            guest.outcome = outcome
            with contextlib.suppress(ValueError):  # its greenlet was killed, and has left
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


def _reason_to_give_up(write: Write, first: Write) -> Busy | None:
    wait, owner = write.wait, first.owner
    if owner.started_the_caller():
        return Busy(_DEADLOCK, advice=USE_THE_HANDLE)
    if wait.timeout is None:
        # A block that can pause may be a dependency or a fixture, which has handed control to the caller.
        is_likely = wait.was_started_by(owner) or not (owner.is_fixed or owner.is_async)
        limit = STALL if is_likely else LONG_STALL
        if min(first.idle_seconds(), wait.seconds) > limit:
            return Busy(
                f"a transaction() of another task, generator or thread has made no call for {limit:g} s, "
                "and may be waiting for this write",
                advice=f"open the database with timeout= to wait longer; {USE_THE_HANDLE}",
            )
    if first.holder is None:
        return wait.refusal("another write of this process")
    return wait.refusal("a transaction() of this process", USE_THE_HANDLE)


def _need(writes: list[Write], thread: int) -> bool:
    return any(write.owner.needs(thread) for write in writes)


def _need_through(waiters: dict[Write, tuple[int, WriterQueue]], writes: list[Write], thread: int) -> bool:
    """Whether they need a thread that waits, on any database, for writes that need this one."""
    for waiter in list(waiters):
        if waiter in waiters and _need(writes, waiters[waiter][0]):
            ahead = waiters.pop(waiter)[1]._ahead_of(waiter)
            if _need(ahead, thread) or _need_through(waiters, ahead, thread):
                return True
    return False


def forget_waiters() -> None:
    """In a forked child, where their threads are gone."""
    _waiting.clear()
