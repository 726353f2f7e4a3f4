"""Forking, starting another Python, and the cores that this process may use."""

import os
import subprocess
import sys
from collections.abc import Callable

from pqdb.platform import locks, package

Hook = Callable[[], object]
NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # for `creationflags`
_locks: list[locks.RLock] = []
_held: list[locks.RLock] = []
_forking = locks.RLock()


def fork_safe_lock() -> locks.RLock:
    """A lock for the life of the process. A fork waits for it, so that no child inherits it locked."""
    _locks.append(lock := locks.RLock())
    return lock


def around_fork(before: Hook, in_parent: Hook, in_child: Hook) -> None:
    """`before` runs before the fork takes the fork-safe locks, so it may wait for calls that need them."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def in_forked_child(hook: Hook) -> None:
    around_fork(lambda: None, lambda: None, hook)


def _take_locks() -> None:
    for lock in (_forking, *_locks):
        lock.acquire()
        _held.append(lock)


def _release_locks() -> None:
    for _ in range(len(_held)):
        _held.pop().release()


around_fork(_take_locks, _release_locks, _release_locks)  # the first registered is the last to run before


def python_program() -> str | None:
    """None if this process is not a plain Python, but a frozen program or one that embeds it."""
    is_plain = os.path.basename(sys.executable or "").startswith("python") and not package.is_frozen()
    return sys.executable if is_plain else None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
