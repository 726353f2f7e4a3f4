"""LMDB where its two locks are semaphores, which the system does not free when their holder is killed.

Each is only ever taken under a file lock, which the system does free: the writers' under write.lock, and the
readers' under data.mdb's. So whoever has the file lock may set the semaphore free, and never waits for it.
"""

import contextlib
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pqdb.platform import files, locks, semaphores
from pqdb.platform.files import Descriptor
from pqdb.platform.semaphores import Semaphore
from pqdb.store import pages

_READERS_NAME, _LAST_COMMIT, _WRITERS_NAME = 8, 40, 64  # offsets in lock.mdb
_NAME_BYTES = 32


class Guarded:
    """Stands for the environment that `open_store` gives. It is made under data.mdb's lock."""

    _store: Any = None

    def __init__(self, data: Path, table: Descriptor, open_store: Callable[[], Any]) -> None:
        self._table = table  # lock.mdb, which the caller closes
        try:
            self._data, self._threads = Descriptor(data), locks.RLock()
            # With nobody else there, LMDB makes new semaphores. The names may be those of a copy's original.
            if semaphores.is_locked_elsewhere(self._table.number):
                with contextlib.suppress(FileNotFoundError):
                    (readers := self._semaphore(_READERS_NAME)).drain()
                    readers.post()
            self._store = open_store()
            self._readers, self._writers = self._semaphore(_READERS_NAME), self._semaphore(_WRITERS_NAME)
        except BaseException:
            self.close()
            raise

    def _semaphore(self, offset: int) -> Semaphore:
        return Semaphore(files.read_at(self._table.number, _NAME_BYTES, offset).partition(b"\0")[0])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def _as_reader(self, call: Callable[..., Any], *arguments: Any) -> Any:
        with self._threads:
            try:
                self._data.lock()
                self._readers.drain()
                self._readers.post()
                result = call(*arguments)
                self._data.unlock()
                return result
            except BaseException:
                self._data.unlock()
                raise

    def begin(self, db: Any = None, parent: Any = None, write: bool = False, buffers: bool = False) -> Any:
        if not write:
            return self._as_reader(self._store.begin, db, parent, write, buffers)
        if parent is None:
            if not self._writers.drain():  # its holder may have died between committing and saying so here
                newest = max(header.commit for header in pages.read_headers(self._data.number))
                semaphores.write_at(self._table.number, struct.pack("<Q", newest), _LAST_COMMIT)
            self._writers.post()
        return self._store.begin(db, parent, write, buffers)

    def reader_check(self) -> int:
        return self._as_reader(self._store.reader_check)

    def __del__(self) -> None:
        if self._store is not None:  # which closes as it is freed
            self._table.unlock()

    def close(self) -> None:
        self._table.unlock()  # or LMDB would take this process for another user, and keep the semaphores
        if self._store is not None:
            self._store.close()
            self._store = None
