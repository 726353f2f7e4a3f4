"""Locks that Ctrl-C cannot leave held, and that also work between green threads.

gevent and eventlet replace `threading`'s locks and functions, possibly after pqdb was imported. A real lock
cannot tell their threads apart, and waiting for one stops them all. So take locks from here, make a queue
only when it is needed, and look up `threading.get_ident` and `time.sleep` at each call.
"""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any


class _Lock:
    """A `threading.Lock` that is made anew when `threading` has been patched."""

    def __init__(self) -> None:
        self._lock, self._kind = self._make(), threading.Lock

    def _make(self) -> Any:
        return threading.Lock()

    def _current(self) -> Any:
        if self._kind is not threading.Lock:
            with self._lock:  # a real thread from before the patch may still hold it
                self._lock, self._kind = self._make(), threading.Lock
        return self._lock

    def __enter__(self) -> None:
        # Python may look for signals once a built-in has returned, before `with` guards its block. It does
        # not look after a step of an iterator, nor after a Python function returns.
        for _ in iter(self._current().acquire, None):
            return

    @property
    def __exit__(self) -> Callable[..., None]:
        """The lock's own, since Python also looks for signals when a Python function starts."""
        return self._current().__exit__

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
