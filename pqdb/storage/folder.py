"""The files of a database folder: creating them, locking them and mapping them."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lmdb

from pqdb.errors import Corrupt
from pqdb.storage import catalog
from pqdb.storage.transaction import Transaction

DATA, READERS, WRITER = "data.mdb", "lock.mdb", "write.lock"
MOST_READERS = 1024
RESERVE = 1 << 38  # address space, not disk
_READERS_BYTES = 128 + 64 * MOST_READERS


class Descriptor:
    """An open file or folder that closes with its last reference, and the flock on it."""

    def __init__(self, path: Path, flags: int = os.O_RDONLY) -> None:
        self.number = -1
        self.number = os.open(path, flags, 0o644)

    def close(self) -> None:
        number, self.number = self.number, -1
        if number >= 0:
            os.close(number)

    __del__ = close

    def lock(self, *, shared: bool = False, wait: bool = True) -> bool:
        try:
            fcntl.flock(
                self.number, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
            )
        except BlockingIOError:
            return False
        return True

    def unlock(self) -> None:
        if self.number >= 0:
            fcntl.flock(self.number, fcntl.LOCK_UN)


def sync(path: Path) -> None:
    with contextlib.closing(Descriptor(path)) as opened:
        os.fsync(opened.number)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    with contextlib.closing(Descriptor(path, os.O_RDONLY | os.O_CREAT)) as lock:
        lock.lock()
        yield


def create(folder: Path) -> None:
    """Make an empty database unless there is one. data.mdb appears whole or not at all."""
    if (folder / DATA).exists():
        return
    with locked(folder / WRITER):
        if (folder / DATA).exists():
            return
        if (folder / READERS).exists():
            raise Corrupt(f"{folder / DATA} is missing from a folder that held a database")
        draft = folder / f"{DATA}.new"
        draft.unlink(missing_ok=True)
        options: dict[str, Any] = {"subdir": False, "lock": False, "lib_version": 0, "mode": 0o644}
        with lmdb.open(os.fspath(draft), **options) as store, store.begin(write=True) as raw:
            catalog.write_catalog(Transaction(raw, -1, 0), catalog.empty_catalog())
        draft.rename(folder / DATA)
        sync(folder)
        with contextlib.suppress(PermissionError):  # the parent need not be readable
            sync(folder.parent)


def is_writable(folder: Path) -> bool:
    return all(
        os.access(path, os.W_OK) for path in (folder, folder / DATA, folder / READERS) if path.exists()
    )


def map_data(folder: Path, writable: bool, durable: bool, at_least: int) -> Any:
    """Open LMDB with as much address space as is cheap. This process must not have it open."""
    if writable:
        with contextlib.closing(
            Descriptor(folder / READERS, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        ) as table:
            # LMDB would leave this mapped file sparse, and a full disk would then give SIGBUS.
            while (missing := _READERS_BYTES - os.fstat(table.number).st_size) > 0:
                os.write(table.number, bytes(missing))
    needed = max(at_least, (folder / DATA).stat().st_size)
    size, squeezed = max(RESERVE, 4 * needed), False
    while True:
        try:
            store = lmdb.open(
                os.fspath(folder),
                map_size=size + -size % 65536,
                readonly=not writable,
                lock=writable,
                create=False,
                metasync=durable,
                max_readers=MOST_READERS,
                lib_version=0,
                mode=0o644,
            )
        except lmdb.MemoryError:
            if size <= needed:
                raise
            squeezed = True
        else:
            if not squeezed or size <= 4 * needed:
                return store
            store.close()  # address space is short, so leave the host half of it
            squeezed = False
        size = max(needed, size // 2)
