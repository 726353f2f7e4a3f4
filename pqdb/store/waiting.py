"""How long a write waits for its turn: a handle's `timeout`, and the cancelling of an awaited call."""

import contextlib
import contextvars
import math
import time
from collections.abc import Callable, Container, Iterator
from typing import Any, TypeVar

from pqdb.errors import Busy
from pqdb.platform.files import Descriptor
from pqdb.store.interrupts import contextmanager

Result = TypeVar("Result")
_POLL = 0.001  # seconds between tries at another process's lock, since no system call waits with a timeout
_CANCELLED = "the task that awaited this call was cancelled"


class Caller:
    """Whoever a thread is writing for. For an awaited call that is a task on another thread."""

    def __init__(
        self, timeout: float | None = None, *, is_awaited: bool = False, blocks: Container[Any] = ()
    ) -> None:
        """`blocks` are the owners of those that the task was started inside."""
        self.timeout, self.is_awaited, self.blocks = timeout, is_awaited, blocks
        self.is_cancelled = False
        self._asked_at = time.monotonic() if is_awaited else None

    def start(self) -> "Wait":
        """An awaited call's first wait includes the time that it has waited for a thread."""
        since, self._asked_at = self._asked_at, None
        return Wait(self, time.monotonic() if since is None else since)

    def require_wanted(self) -> None:
        if self.is_cancelled:
            raise Busy(_CANCELLED)

    def unless_cancelled(self, work: Callable[[Any], Result]) -> Callable[[Any], Result]:
        """The same work, which fails and so is undone if the task is cancelled before it is over."""
        if not self.is_awaited:
            return work

        def checked(txn: Any) -> Result:
            self.require_wanted()
            result = work(txn)
            self.require_wanted()
            return result

        return checked


class Wait:
    """One write's wait, first for this process's writers and then for other processes."""

    def __init__(self, caller: Caller, since: float) -> None:
        self._caller, self._since, self.timeout = caller, since, caller.timeout

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._since

    def seconds_left(self, most: float) -> float:
        return most if self.timeout is None else max(0.0, min(most, self.timeout - self.seconds))

    def was_started_by(self, owner: object) -> bool:
        return owner in self._caller.blocks

    def refusal(self, holder: str, advice: str | None = None) -> Busy | None:
        """The error to raise, if it must stop waiting for `holder`."""
        if self._caller.is_cancelled:
            return Busy(_CANCELLED)
        if self.timeout is not None and self.seconds >= self.timeout:
            return Busy(
                f"the write waited for {holder} until its timeout of {self.timeout:g} s", advice=advice
            )
        return None

    @property
    def _can_give_up(self) -> bool:
        return self.timeout not in (None, math.inf) or self._caller.is_awaited

    def until(self, is_free: Callable[[], bool], holder: str) -> None:
        """Before a step that would block. A write that can give up waits here instead."""
        while self._can_give_up and not is_free():
            if (refusal := self.refusal(holder)) is not None:
                raise refusal
            time.sleep(_POLL)

    def for_file(self, lock: Descriptor) -> None:
        """Take the lock that the writers of all processes share."""
        if self._can_give_up:
            self.until(lambda: lock.lock(wait=False), "another process")
        else:
            lock.lock()


_WITHOUT_TIMEOUT, _UNCHANGED = Caller(), contextlib.nullcontext()
_caller = contextvars.ContextVar("pqdb_caller", default=_WITHOUT_TIMEOUT)


def current() -> Caller:
    return _caller.get()


@contextmanager
def on_behalf_of(caller: Caller) -> Iterator[None]:
    before = _caller.get()
    try:
        _caller.set(caller)
        yield
        _caller.set(before)
    except BaseException:
        _caller.set(before)
        raise


def limited_to(timeout: float | None) -> contextlib.AbstractContextManager[None, None]:
    """Each write that begins inside this waits at most so many seconds for its turn."""
    return _UNCHANGED if timeout == current().timeout else on_behalf_of(Caller(timeout))
