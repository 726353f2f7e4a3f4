"""Open files and folders: their locks, reading them in place, and getting them onto the disk."""

import contextlib
import fcntl
import mmap
import os
import resource
import sys
import weakref
from pathlib import Path

NEW_FILE_MODE = 0o666  # less the umask
_descriptors: "weakref.WeakSet[Descriptor]" = weakref.WeakSet()


def identity(file: Path | int) -> tuple[int, int]:
    """What stays the same when a file or folder is renamed, and changes when it is replaced."""
    status = os.stat(file)
    return status.st_dev, status.st_ino


class Descriptor:
    """An open file or folder that closes with its last reference, and the lock on it.

    The lock belongs to this object, not to a thread or to the process, and goes when the process dies.
    """

    number, _process = -1, 0

    def __init__(self, path: Path, flags: int = os.O_RDONLY) -> None:
        self.number, self._process = os.open(path, flags, NEW_FILE_MODE), os.getpid()
        self.identity = identity(self.number)
        _descriptors.add(self)

    def close(self) -> None:
        self.unlock()  # closing alone would leave the lock with a child that has yet to close its copy
        number, self.number = self.number, -1
        if number >= 0:
            os.close(number)

    __del__ = close

    def lock(self, *, shared: bool = False, wait: bool = True) -> bool:
        """Take the lock, or change its kind. A change that is refused gives up the lock held before."""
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

    @property
    def is_removed(self) -> bool:
        return not os.fstat(self.number).st_nlink


def close_inherited() -> None:
    """In a forked child, whose copies would keep the parent's locks held if the parent were killed."""
    for descriptor in list(_descriptors):
        descriptor.close()


def most_descriptors() -> int:
    """How many files this process may have open."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if most == resource.RLIM_INFINITY else most


def read_at(file: int, size: int, offset: int) -> bytes:
    """Safe from any number of threads at once. It is shorter at the end of the file."""
    return os.pread(file, size, offset)


def size(file: int) -> int:
    return os.lseek(file, 0, os.SEEK_END)


def map_for_reading(file: int, size: int = 0) -> mmap.mmap:
    """The start of a file, or all of it. Later writes by any process show in it."""
    return mmap.mmap(file, size, access=mmap.ACCESS_READ)


def sync(path: Path) -> None:
    """Put a file's contents, or a folder's list of names, on the disk."""
    with contextlib.closing(Descriptor(path)) as opened:
        os.fsync(opened.number)


def replace(draft: Path, path: Path) -> None:
    """Rename over whatever file is there, in one step that is on the disk on return."""
    os.replace(draft, path)
    sync(path.parent)
