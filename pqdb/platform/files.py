"""Open files and folders: their locks, reading them in place, and getting them onto the disk."""

import contextlib
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from pathlib import Path

from pqdb.platform import system

NEW_FILE_MODE = 0o666  # less the umask
_descriptors: "weakref.WeakSet[Descriptor]" = weakref.WeakSet()
read_at, sync, most_descriptors = system.read_at, system.sync, system.most_descriptors


def exists(path: Path) -> bool:
    """From Python 3.14, `Path.exists` takes any error for absence, also a lack of permission."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        path.stat()
        return True
    return False


def is_blocked(folder: Path) -> bool:
    """Whether a file stands where that folder, or one above it, would be."""
    return any(exists(place) and not place.is_dir() for place in (folder, *folder.parents))


def identity(file: Path | int) -> tuple[int, int]:
    """What stays the same when a file or folder is renamed, and changes when it is replaced."""
    status = os.stat(file)
    return status.st_dev, status.st_ino


def stamp(file: int) -> tuple[int, ...]:
    """What changes when a file is written or replaced."""
    status = os.stat(file)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Descriptor:
    """An open file or folder that closes with its last reference, and the lock on it.

    The lock belongs to this object, not to a thread or to the process, and goes when the process dies.
    """

    number, _process = -1, 0

    def __init__(self, path: Path, flags: int = os.O_RDONLY, *, for_folder: bool = False) -> None:
        self.number = system.open_file(path, flags, NEW_FILE_MODE)
        self._lock, self._process = system.Lock(self.number, for_folder), os.getpid()
        self.identity = identity(path.parent if for_folder else self.number)
        _descriptors.add(self)

    def close(self) -> None:
        self.unlock()  # closing alone would leave the lock with a child that has yet to close its copy
        number, self.number = self.number, -1
        if number >= 0:
            os.close(number)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # modules may be gone by then, and the process's end closes it
            self.close()

    def lock(self, *, shared: bool = False, wait: bool = True) -> bool:
        """Take the lock, or change its kind. A change that is refused gives up the lock held before."""
        return self._lock.take(shared, wait)

    def lock_byte(self, offset: int, *, shared: bool) -> bool:
        """Take a record lock that belongs to this object, until `unlock`. False if the system has none."""
        return self._lock.take_byte(offset, shared)

    def unlock(self) -> None:
        if self.number >= 0 and self._process == os.getpid():
            self._lock.release()

    @property
    def is_removed(self) -> bool:
        return not os.fstat(self.number).st_nlink


def open_folder(stand_in: Path, other: Path) -> Descriptor:
    """The folder of two files. Where a folder has no lock, a spare one of the first that opens serves."""
    if system.CAN_OPEN_FOLDERS:
        return Descriptor(stand_in.parent)
    with contextlib.suppress(PermissionError):
        return Descriptor(stand_in, os.O_CREAT, for_folder=True)
    return Descriptor(other, for_folder=True)


def close_inherited() -> None:
    """In a forked child, whose copies would keep the parent's locks held if the parent were killed."""
    for descriptor in list(_descriptors):
        descriptor.close()


def size(file: int) -> int:
    return os.lseek(file, 0, os.SEEK_END)


def map_for_reading(file: int, size: int = 0) -> mmap.mmap:
    """The start of a file, or all of it. Later writes by any process show in it."""
    return mmap.mmap(file, size, access=mmap.ACCESS_READ)


def replace(draft: Path, path: Path) -> None:
    """Rename over whatever file is there, in one step that is on the disk on return."""
    system.rename(draft, path)
    sync(path.parent)
