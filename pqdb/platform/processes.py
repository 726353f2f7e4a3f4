"""Forking, and the cores that this process may use."""

import os
from collections.abc import Callable

from pqdb.platform import locks

Hook = Callable[[], object]
_locks: list[locks.Lock] = []
_held: list[locks.Lock] = []
_forking = locks.Lock()


def fork_safe_lock() -> locks.Lock:
    """A lock for the life of the process. A fork waits for it, so that no child inherits it locked."""
    _locks.append(lock := locks.Lock())
    return lock


def around_fork(before: Hook, in_parent: Hook, in_child: Hook) -> None:
    """`before` runs before the fork takes the fork-safe locks, so it may wait for calls that need them."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def _take_locks() -> None:
    for lock in (_forking, *_locks):
        lock.acquire()
        _held.append(lock)


def _release_locks() -> None:
    for _ in range(len(_held)):
        _held.pop().release()


around_fork(_take_locks, _release_locks, _release_locks)  # the first registered is the last to run before


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
