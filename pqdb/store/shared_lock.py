"""A lock that many share at next to no cost, and that one thread can take for itself."""

import threading
import time
from collections.abc import Container, Iterator
from typing import Any

from pqdb.platform import locks
from pqdb.store.interrupts import contextmanager

ANY_THREAD = 0  # in place of a holder's thread, for one that is suspended and resumed, such as a task
_POLL, _POLL_FOR_TASKS = 0.0002, 0.001  # seconds; holders do not signal, so that leaving costs them nothing


class SharedLock:
    """To leave it, remove the key from `holders`: one step that Ctrl-C cannot cut in two."""

    __slots__ = ("_lock", "holders", "is_wanted", "taker")

    def __init__(self) -> None:
        self.holders: dict[Any, int] = {}  # each one's thread
        self.is_wanted = False
        self.taker: int | None = None  # the thread that wants it for itself
        self._lock = locks.RLock()

    def share(self, key: object) -> None:
        self.holders[key] = threading.get_ident()
        if self.is_wanted:
            self.wait(key)

    def wait(self, key: object) -> None:
        """Step aside until the thread that wants it for itself has finished."""
        thread = self.holders.pop(key)
        with self._lock:
            self.holders[key] = thread

    @property
    def is_held_here(self) -> bool:
        return threading.get_ident() in self.holders.copy().values()

    @contextmanager
    def exclusive(self, patience: float, beside: Container[Any] = ()) -> Iterator[bool]:
        """Whether all holders but those `beside` left within so many seconds. If so, new ones wait."""

        def threads() -> set[int]:
            return {thread for key, thread in self.holders.copy().items() if key not in beside}

        def await_threads() -> set[int]:
            while (left := threads()) and ANY_THREAD not in left and time.monotonic() < deadline:
                time.sleep(_POLL)
            return left

        deadline = time.monotonic() + patience
        while True:
            with self._lock:
                was_wanted, taker = self.is_wanted, self.taker
                try:
                    self.is_wanted, self.taker = True, threading.get_ident()
                    left = await_threads()
                    if not left or time.monotonic() >= deadline:
                        yield not left
                        return
                finally:
                    self.is_wanted, self.taker = was_wanted, taker
            # Any thread that was kept waiting might be the one to resume that holder.
            while ANY_THREAD in threads() and time.monotonic() < deadline:
                time.sleep(_POLL_FOR_TASKS)
