"""The files of a database folder: creating them, locking them and mapping them."""

import contextlib
import fcntl
import mmap
import os
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lmdb

from pqdb.errors import Corrupt
from pqdb.storage import catalog
from pqdb.store.interrupts import contextmanager
from pqdb.store.transaction import Transaction

DATA, READERS, WRITER = "data.mdb", "lock.mdb", "write.lock"
MOST_READERS = 1024
RESERVE = 1 << 38  # address space, not disk
_READERS_BYTES = 128 + 64 * MOST_READERS
_descriptors: "weakref.WeakSet[Descriptor]" = weakref.WeakSet()


def identity(file: Path | int) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino


class Descriptor:
    """An open file or folder that closes with its last reference, and the flock on it."""

    number, _process = -1, 0

    def __init__(self, path: Path, flags: int = os.O_RDONLY) -> None:
        self.number, self._process = os.open(path, flags, 0o644), os.getpid()
        self.identity = identity(self.number)
        _descriptors.add(self)

    def close(self) -> None:
        self.unlock()  # closing alone would leave the lock with a child that has yet to close its copy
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
        if self.number >= 0 and self._process == os.getpid():
            fcntl.flock(self.number, fcntl.LOCK_UN)


def close_inherited() -> None:
    """In a child, whose copies would keep the parent's locks held if the parent were killed."""
    for descriptor in list(_descriptors):
        descriptor.close()


def sync(path: Path) -> None:
    with contextlib.closing(Descriptor(path)) as opened:
        os.fsync(opened.number)


@contextmanager
def _locked(lock: Descriptor) -> Iterator[None]:
    try:
        lock.lock()
        yield
        lock.close()
    finally:
        lock.close()


def copy_access(original: os.stat_result, path: Path) -> None:
    """Give a file the original's permissions, and its owner and group as far as this user may."""
    for owner in (original.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(path, owner, original.st_gid)
            break
    mode = original.st_mode & 0o2777
    if path.stat().st_gid != original.st_gid:  # either group's members now count as the others did
        shared = mode >> 3 & mode & 0o7
        mode = mode & 0o700 | shared << 3 | shared
    with contextlib.suppress(PermissionError):  # some file systems have no permissions
        os.chmod(path, mode)


def side_file(path: Path, flags: int = os.O_RDONLY) -> Descriptor:
    """Open a lock file. A new one is for the users of data.mdb, whoever makes it."""
    while True:
        with contextlib.suppress(FileNotFoundError):
            return Descriptor(path, flags)
        data = path.with_name(DATA).stat()
        with contextlib.suppress(FileExistsError):
            made = Descriptor(path, flags | os.O_CREAT | os.O_EXCL)
            with contextlib.suppress(FileNotFoundError):  # a trainer has used and removed it already
                copy_access(data, path)
            return made


def holds_database(folder: Path) -> bool:
    return (folder / DATA).exists() or (folder / READERS).exists()


def create(folder: Path) -> None:
    """Make an empty database unless there is one. data.mdb appears whole or not at all."""
    if (folder / DATA).exists():
        return
    lock = Descriptor(folder / WRITER, os.O_CREAT)
    with _locked(lock):
        if (folder / DATA).exists():
            return
        if (folder / READERS).exists():
            raise Corrupt(f"{folder / DATA} is missing from a folder that held a database")
        draft, txn = folder / f"{DATA}.new", Transaction(writable=True)
        draft.unlink(missing_ok=True)
        options: dict[str, Any] = {"subdir": False, "lock": False, "lib_version": 0, "mode": 0o644}
        with lmdb.open(os.fspath(draft), **options) as store, store.begin(write=True) as txn.raw:
            catalog.write_catalog(txn, catalog.empty_catalog())
        draft.rename(folder / DATA)
        sync(folder)
        with contextlib.suppress(PermissionError):  # the parent need not be readable
            sync(folder.parent)


def is_writable(folder: Path) -> bool:
    paths = folder, folder / DATA, folder / READERS
    return all(os.access(path, os.W_OK, effective_ids=True) for path in paths if path.exists())


def _fill_reader_table(path: Path) -> None:
    """LMDB would leave this mapped file sparse, and a full disk would then give SIGBUS."""
    if not path.exists() or path.stat().st_size < _READERS_BYTES:
        with contextlib.closing(side_file(path, os.O_WRONLY | os.O_APPEND)) as table:
            while (missing := _READERS_BYTES - os.fstat(table.number).st_size) > 0:
                os.write(table.number, bytes(missing))


def _can_map(size: int) -> bool:
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=0).close()
    except OSError:
        return False
    return True


def _map_size(file_size: int, wanted: int) -> int:
    """As much address space as is cheap. Where it is short, most is left to the application."""
    size = max(RESERVE, wanted, 4 * file_size)
    while size > max(wanted, 4 * file_size, 1 << 24) and not _can_map(4 * size):
        size //= 2
    while size > file_size and not _can_map(size + file_size):  # checking the pages maps the file again
        size = max(file_size, size * 3 // 4)
    return size + -size % 65536


def map_data(folder: Path, writable: bool, durable: bool, wanted: int) -> Any:
    # One at a time: if a process died setting lock.mdb up, LMDB would let the next use the half-made table.
    with _locked(Descriptor(folder / DATA)):
        if writable:
            _fill_reader_table(folder / READERS)
        deadline = time.monotonic() + 5
        while True:
            try:
                return lmdb.open(
                    os.fspath(folder),
                    map_size=_map_size((folder / DATA).stat().st_size, wanted),
                    readonly=not writable,
                    lock=writable,
                    create=False,
                    metasync=durable,
                    max_readers=MOST_READERS,
                    lib_version=0,
                    mode=0o644,
                )
            except lmdb.Error as error:
                # Another thread may have dropped the last handle without closing it, and still be freeing it.
                if "already open" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.001)
