"""A lock that many hold at next to no cost, and that one thread can shut to be alone."""

import threading
import time
from collections.abc import Iterator
from typing import Any

from pqdb.store.interrupts import contextmanager


class Gate:
    """To pass, put a ticket `inside` and then, if it `is_shut`, `wait`. To leave, remove the ticket."""

    __slots__ = ("_lock", "inside", "is_shut")

    def __init__(self) -> None:
        self.inside: dict[Any, int] = {}  # each ticket's thread
        self.is_shut = False
        self._lock = threading.RLock()

    def wait(self, ticket: object) -> None:
        thread = self.inside.pop(ticket)
        with self._lock:
            self.inside[ticket] = thread

    @property
    def holds_this_thread(self) -> bool:
        return threading.get_ident() in self.inside.copy().values()

    @contextmanager
    def shut(self, patience: float) -> Iterator[bool]:
        """Whether everyone left within so many seconds. Other threads wait until the block ends."""
        with self._lock:
            was_shut, deadline = self.is_shut, time.monotonic() + patience
            try:
                self.is_shut = True
                while not (is_empty := not self.inside) and time.monotonic() < deadline:
                    time.sleep(0.0002)
                yield is_empty
            finally:
                self.is_shut = was_shut
