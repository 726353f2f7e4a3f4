"""The files of a database folder: creating them, locking them and mapping them."""

import contextlib
import errno
import math
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lmdb

from pqdb.errors import Corrupt, Error
from pqdb.platform import files, memory, semaphores, system
from pqdb.platform.files import Descriptor
from pqdb.store import catalog, history, page_checks, pages, reader_locks
from pqdb.store.eviction import ROOM_TO_GROW, Allowance
from pqdb.store.guarded import Guarded
from pqdb.store.interrupts import contextmanager
from pqdb.store.transaction import Transaction

DATA, READERS, WRITER = "data.mdb", "lock.mdb", "write.lock"
MOST_READERS = 1024
RESERVE = memory.RESERVE
_READERS_BYTES = 128 + 64 * MOST_READERS  # lock.mdb has a header, and a cache line for each reader
_EMPTY_MAP, _LEAST_RESERVE = 1 << 18, 1 << 24
_MAP_STEP = 1 << 16  # a multiple of every system's page size
_FREE_ADDRESSES_A_RESERVE = 4  # so that it takes at most a quarter of them
_DISK_SHARE = 0.9  # of the free space, that a map may take where it sets the file's length
_OPENING_PATIENCE = 5.0  # seconds


@contextmanager
def _locked(lock: Descriptor) -> Iterator[None]:
    try:
        lock.lock()
        yield
        lock.close()
    finally:
        lock.close()


def side_file(path: Path, flags: int = os.O_RDONLY) -> Descriptor:
    """Open a lock file. A new one is for the users of data.mdb, whoever makes it."""
    while True:
        with contextlib.suppress(FileNotFoundError):
            return Descriptor(path, flags)
        (data := path.with_name(DATA)).stat()
        with contextlib.suppress(FileExistsError):
            made = Descriptor(path, flags | os.O_CREAT | os.O_EXCL)
            with contextlib.suppress(FileNotFoundError):  # a trainer has used and removed it already
                system.copy_access(data, path)
            return made


def presence(folder: Path) -> Descriptor:
    """Every process that has the database open shares its lock."""
    return files.open_folder(folder / WRITER, folder / DATA)


def require_c_extension() -> None:
    """py-lmdb's other back end returns other buffers, and ends a transaction otherwise when it is freed."""
    if lmdb.Environment.__module__ == "lmdb.cffi":
        raise Error(
            "lmdb is using its cffi back end, and pqdb needs its C extension",
            advice="unset LMDB_FORCE_CFFI and READTHEDOCS, and reinstall lmdb if it was built with either",
        )


def holds_database(folder: Path) -> bool:
    return files.exists(folder / DATA) or files.exists(folder / READERS)


def create(folder: Path, page_size: int | None = None) -> None:
    """Make an empty database unless there is one. data.mdb appears whole or not at all.

    A copy needs its original's `page_size`, since blocks are padded to suit that.
    """
    if files.exists(folder / DATA):
        return
    lock = Descriptor(folder / WRITER, os.O_CREAT)
    with _locked(lock):
        if files.exists(folder / DATA):
            return
        if files.exists(folder / READERS):
            raise Corrupt(f"{folder / DATA} is missing from a folder that held a database")
        draft, txn = folder / f"{DATA}.new", Transaction(writable=True)
        draft.unlink(missing_ok=True)
        options: dict[str, Any] = {
            "subdir": False,
            "lock": False,
            "lib_version": 0,
            "map_size": _EMPTY_MAP,
            "mode": files.NEW_FILE_MODE,
        }
        if page_size is not None:
            lmdb.open(os.fspath(draft), **options).close()
            draft.write_bytes(pages.with_page_size(draft.read_bytes(), page_size))
        with lmdb.open(os.fspath(draft), **options) as store, store.begin(write=True) as txn.raw:
            catalog.write_root(txn, 0, 0)
            history.start(txn, history.of_new_database())
        files.replace(draft, folder / DATA)
        with contextlib.suppress(PermissionError):  # the parent need not be readable
            files.sync(folder.parent)


def is_writable(folder: Path) -> bool:
    paths = folder, folder / DATA, folder / READERS
    return all(system.can_write(path) for path in paths if path.exists())


def reader_table(folder: Path) -> Descriptor:
    """lock.mdb. LMDB would leave this mapped file sparse, and a full disk would then give SIGBUS."""
    with _locked(Descriptor(folder / DATA)):
        table = side_file(folder / READERS, os.O_RDWR)
        _pad(table.number, _READERS_BYTES)
        return table


def _pad(file: int, size: int) -> None:
    while (missing := size - os.lseek(file, 0, os.SEEK_END)) > 0:
        os.write(file, bytes(missing))


def _pages_end(file: int) -> int:
    return max((header.last_page + 1) * header.free.page_size for header in pages.read_headers(file))


def data_bytes(file: int) -> int:
    """The length of data.mdb, less what only its maps have added."""
    return _pages_end(file) if memory.MAP_SETS_LENGTH else files.size(file)


def trim(folder: Path, lock: Descriptor, least: int) -> None:
    """If no other process is present, cut off what the maps have added. This gives up the shared lock."""
    if memory.MAP_SETS_LENGTH and lock.lock(wait=False):
        with contextlib.suppress(OSError, Error), open(folder / DATA, "r+b") as data:
            data.truncate(min(least or _pages_end(data.fileno()), files.size(data.fileno())))


def _map_size(file_size: int, wanted: int, reserve: int) -> int:
    """As much address space as is cheap. Where it is short, most is left to the application."""
    needed = max(wanted, ROOM_TO_GROW * file_size)
    size = max(reserve, needed)
    while size > max(needed, _LEAST_RESERVE) and not system.can_map(_FREE_ADDRESSES_A_RESERVE * size):
        size //= 2
    while size > file_size and not system.can_map(size + file_size):  # checking the pages maps the file again
        size = max(file_size, size * 3 // 4)
    return _rounded_up(size)


def _rounded_up(size: int) -> int:
    return math.ceil(size / _MAP_STEP) * _MAP_STEP


def _length_of_map(folder: Path, file: int, writable: bool, wanted: int) -> int:
    """Where a map sets the file's length, which cannot shrink under another process's map."""
    length, used = files.size(file), _pages_end(file)
    if length < used:  # it may have been cut short, which the added zeros would hide
        page_checks.check_commit(file, max(header.commit for header in pages.read_headers(file)))
    if not writable:  # LMDB then maps the length that there is, whatever size it is told
        return length
    size = min(_map_size(used, wanted, RESERVE), used + int(_DISK_SHARE * shutil.disk_usage(folder).free))
    return max(length, _rounded_up(size))


def map_data(folder: Path, table: Descriptor | None, durable: bool, wanted: int, allowance: Allowance) -> Any:
    """LMDB's environment. `table` is from `reader_table`, or None if the folder cannot be written."""
    writable = table is not None

    def open_store() -> Any:
        store = lmdb.open(
            system.spelled_for_lmdb(folder),
            map_size=size,
            readonly=allowance.is_read_only or not writable,
            lock=writable,
            create=False,
            metasync=durable,
            max_readers=MOST_READERS,
            lib_version=0,
            mode=files.NEW_FILE_MODE,
        )
        if table is None:
            return store
        try:
            reader_locks.take_over(table, store)
            return store
        except BaseException:
            table.unlock()
            store.close()
            raise

    # One at a time: if a process died setting lock.mdb up, LMDB would let the next use the half-made table.
    with _locked(data := Descriptor(folder / DATA)):
        if memory.MAP_SETS_LENGTH:
            size = _length_of_map(folder, data.number, writable, wanted)
        else:
            size = _map_size(files.size(data.number), wanted, allowance.reserve)
        deadline = time.monotonic() + _OPENING_PATIENCE
        while True:
            try:
                if table is not None and semaphores.ARE_LMDB_LOCKS:
                    return Guarded(folder / DATA, table, open_store)
                return open_store()
            except lmdb.Error as error:
                if not _will_pass(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.001)


def _will_pass(error: lmdb.Error) -> bool:
    # Another thread may have dropped the last handle without closing it, and still be freeing it.
    is_being_freed = "already open" in str(error) or error.code == errno.EAGAIN
    # The last other process may have removed the semaphores as it left.
    return is_being_freed or (semaphores.ARE_LMDB_LOCKS and error.code == errno.ENOENT)
