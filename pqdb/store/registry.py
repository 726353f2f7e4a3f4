"""The databases that this process has open. LMDB allows one environment each, so handles share it."""

import atexit
import contextlib
import time
import traceback
import weakref
from pathlib import Path
from typing import Any

from pqdb.errors import Busy, InvalidInput, NotFound, ReadOnly
from pqdb.platform import files, locks, memory, processes
from pqdb.store import catalog, folder, mapping, writers
from pqdb.store.environment import Environment
from pqdb.store.shared_lock import SharedLock
from pqdb.store.transaction import translating

_FIRST_PATIENCE = 0.1  # seconds that a fork first waits for calls; it doubles with each try
_STALL_PATIENCE = 0.5  # past this, a transaction that only waits may be waiting for the child
_lock = locks.RLock()  # never held while waiting to be alone
_open: weakref.WeakSet[Environment] = weakref.WeakSet()
_forking = locks.RLock()
_held_for_fork = contextlib.ExitStack()
_idle_at_fork: set[Environment] = set()


def _find(path: Path) -> Environment | None:
    place = files.identity(path)
    for environment in _open:
        # Once its folder is closed, a new one elsewhere may get the same identity.
        if environment.place in (place, None) and (environment.presence or environment.path == path):
            store, data = environment.store, files.identity(path / folder.DATA)
            if store is not None and environment.identity != data and store is environment.store:
                raise Busy(f"{path / folder.DATA} was replaced while open; close the earlier handles first")
            environment.path = path  # the folder may have been renamed
            return environment
    return None


def is_open(path: Path) -> bool:
    """Whether this process has a handle on it, even if it is evicted and so holds no lock."""
    with _lock:
        environments = list(_open)
    place = files.identity(path)
    return any(each.handles and (each.place, each.path) == (place, path) for each in environments)


def acquire(path: Path, handle: Any, readonly: bool, durable: bool) -> Environment:
    folder.require_c_extension()
    with _lock, translating():
        if files.is_blocked(path):
            raise InvalidInput(f"a database is a folder, but {path} is a file or lies under one")
        if readonly and not folder.holds_database(path):
            raise NotFound(f"there is no database at {path}")
        path.mkdir(parents=True, exist_ok=True)
        folder.create(path)
        environment = _find(path) or Environment(path, durable)
        if not environment.is_inherited:
            environment.refusal = None  # Ctrl-C may have cut its closing short
        _open.add(environment)
        environment.handles.add(handle)
    try:
        environment.read(catalog.read_root)
        if not (readonly or environment.writable):
            raise ReadOnly(f"there is no permission to write to {path}", advice="open it with readonly=True")
    except BaseException as error:
        # They hold the file, and Windows would not let a caller who still holds the error restore over it.
        traceback.clear_frames(error.__traceback__)
        release(environment, handle)
        raise
    return environment


def release(environment: Environment, handle: Any) -> None:
    with _lock:
        if set(environment.handles) != {handle} or environment.is_inherited:
            environment.handles.discard(handle)
            return
    with environment.alone("close()"), _lock:
        if set(environment.handles) <= {handle}:
            environment.refusal = "the database is closed"
            environment.withdraw()
            _open.discard(environment)
        environment.handles.discard(handle)


def _hold_still(stack: contextlib.ExitStack, patience: float) -> bool:
    """Keep calls out of every database that is worth waiting for. Returns whether all of those left."""

    def holds(lock: SharedLock, environment: Environment) -> bool:
        return stack.enter_context(lock.exclusive(patience, beside=environment.snapshots))

    with _lock:
        known = set(_open)
    waited_for = [each for each in known if not (each.is_inside_here or each.writers.needs_this_thread())]
    if patience > _STALL_PATIENCE:
        waited_for = [each for each in waited_for if not each.writers.is_stalled]
    quiet = [each for each in waited_for if holds(each.sessions, each)]
    idle = [each for each in quiet if holds(each.reads, each)]
    _lock.acquire()
    stack.callback(_lock.release)
    _idle_at_fork.update(idle)
    stack.callback(_idle_at_fork.clear)
    return len(idle) == len(waited_for) and known >= set(_open)


def _before_fork() -> None:
    """Between tries the locks are let go, since a call that is waited for may need one of them."""
    _forking.acquire()
    patience, deadline = _FIRST_PATIENCE, time.monotonic() + mapping.PATIENCE
    while not _hold_still(_held_for_fork, patience) and time.monotonic() < deadline:
        _held_for_fork.close()
        time.sleep(0.002)
        patience = min(2 * patience, deadline - time.monotonic())


def _after_fork_in_parent() -> None:
    _held_for_fork.close()
    _forking.release()


def _after_fork_in_child() -> None:
    files.close_inherited()
    writers.forget_waiters()
    for environment in _open:
        environment.adopt_after_fork(environment in _idle_at_fork)
    _after_fork_in_parent()


@atexit.register
def _abandon_blocks() -> None:
    """While the threads that hold LMDB's lock for them still run."""
    for environment in list(_open):
        for write in environment.writers.writes[:1]:
            write.abandon()
        if memory.MAP_SETS_LENGTH:
            environment.evict()  # which trims the file


around_fork = processes.around_fork  # for hooks that must be registered after these
around_fork(_before_fork, _after_fork_in_parent, _after_fork_in_child)
