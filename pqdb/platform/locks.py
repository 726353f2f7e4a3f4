"""Locks that Ctrl-C cannot leave held, and that also work between green threads.

gevent and eventlet replace `threading`'s locks and functions, possibly after pqdb was imported. A real lock
cannot tell their threads apart, and waiting for one stops them all. So take locks from here, make a queue
only when it is needed, and look up `threading.get_ident` and `time.sleep` at each call.
"""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any


def _take(acquisitions: Iterator[bool]) -> None:
    for _ in acquisitions:
        return


class _Lock:
    """A `threading.Lock` that is made anew when `threading` has been patched.

    Its methods are properties that give the lock's own. Python looks for signals when a Python function
    starts, so an `__exit__` written in Python could be interrupted before it released anything.
    """

    def __init__(self) -> None:
        self._lock, self._kind = self._make(), threading.Lock

    def _make(self) -> Any:
        return threading.Lock()

    def _current(self) -> Any:
        if self._kind is not threading.Lock:
            with self._lock:  # a real thread from before the patch may still hold it
                self._lock, self._kind = self._make(), threading.Lock
        return self._lock

    @property
    def __enter__(self) -> Callable[[], object]:
        lock = self._current()
        if sys.version_info < (3, 14):
            return lock.__enter__
        # From 3.14, Python looks for signals after a built-in `__enter__` has returned and before `with`
        # guards its block. It does not look after a step of an iterator, nor after a Python function returns.
        return functools.partial(_take, iter(lock.acquire, None))

    @property
    def __exit__(self) -> Callable[..., None]:
        return self._lock.__exit__

    @property
    def acquire(self) -> Callable[..., bool]:
        return self._current().acquire

    @property
    def release(self) -> Callable[[], None]:
        return self._lock.release

    def locked(self) -> bool:
        return self._lock.locked()


class _RLock(_Lock):
    """The same for `threading.RLock`."""

    def _make(self) -> Any:
        return threading.RLock()


if TYPE_CHECKING:  # they stand in for these
    from threading import Lock as Lock
    from threading import RLock as RLock
else:
    Lock, RLock = _Lock, _RLock
