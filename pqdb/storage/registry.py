"""The databases that this process has open. LMDB allows one environment each, so handles share it."""

import os
import threading
import weakref
from pathlib import Path
from typing import Any

from pqdb.errors import InvalidInput, NotFound, ReadOnly
from pqdb.storage import folder
from pqdb.storage.environment import PATIENCE, Environment, translating

_lock = threading.RLock()
_open: weakref.WeakValueDictionary[tuple[int, int], Environment] = weakref.WeakValueDictionary()
_at_fork: list[tuple[Environment, bool]] = []


def acquire(path: Path, handle: Any, readonly: bool, durable: bool) -> Environment:
    if any(place.exists() and not place.is_dir() for place in (path, *path.parents)):
        raise InvalidInput(f"a database is a folder, but {path} is a file or lies under one")
    if readonly and not (path / folder.DATA).exists() and not (path / folder.READERS).exists():
        raise NotFound(f"there is no database at {path}")
    with _lock, translating():
        path.mkdir(parents=True, exist_ok=True)
        folder.create(path)
        status = path.stat()
        environment = _open.get((status.st_dev, status.st_ino))
        if environment is None or (environment.store is None and environment.path != path):
            environment = Environment(path, durable)
            try:
                environment.check()
            except BaseException:
                environment.unmap()
                raise
            _open[status.st_dev, status.st_ino] = environment
        if not (readonly or environment.writable):
            raise ReadOnly(f"there is no permission to write to {path}; open it with readonly=True")
        environment.handles.add(handle)
        return environment


def release(environment: Environment, handle: Any) -> None:
    with _lock, translating():
        if set(environment.handles) == {handle}:
            with environment.alone("close()"):
                environment.refusal = "the database is closed"
                environment.unmap()
            for identity in [identity for identity, each in _open.items() if each is environment]:
                del _open[identity]
        environment.handles.discard(handle)


def _before_fork() -> None:
    _lock.acquire()
    for environment in list(_open.values()):
        _at_fork.append((environment, environment.shut_gate(0 if environment.in_use_here else PATIENCE)))


def _after_fork(in_child: bool) -> None:
    while _at_fork:
        environment, was_idle = _at_fork.pop()
        if in_child:
            environment.adopt_after_fork(was_idle)
        else:
            environment.open_gate()
    _lock.release()


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
)
