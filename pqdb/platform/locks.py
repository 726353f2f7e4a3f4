"""Locks between threads that Ctrl-C cannot leave held. Use these wherever a `with` statement takes one.

From 3.14, Python looks for signals after a built-in `__enter__` has returned and before the statement
guards its block. It does not look after a step of an iterator, nor after a Python function's return.
"""

import sys
import threading

__all__ = ["Lock", "RLock"]

if sys.version_info < (3, 14):
    from threading import Lock, RLock
else:

    class Lock:
        __slots__ = ("__exit__", "_takings", "acquire", "locked", "release")
        _kind = staticmethod(threading.Lock)

        def __init__(self) -> None:
            lock = self._kind()
            self.acquire, self.release, self.locked = lock.acquire, lock.release, lock.locked
            self.__exit__ = lock.__exit__  # the built-in, since Python does look when a function starts
            self._takings = iter(lock.acquire, None)

        def __enter__(self) -> None:
            for _ in self._takings:
                return

    class RLock(Lock):
        __slots__ = ()
        _kind = staticmethod(threading.RLock)
