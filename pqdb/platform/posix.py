"""The calls of Linux and macOS that `windows.py` has under the same names."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import resource
import stat
import struct
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

assert sys.platform != "win32"

CAN_OPEN_FOLDERS = True
open_file = os.open
# Locks an open file description. macOS has it, though a Python that was built for an old one lacks the name.
_F_OFD_SETLK = getattr(fcntl, "F_OFD_SETLK", 90 if sys.platform == "darwin" else None)


def _lock_range(file: int, kind: int, start: int, length: int) -> bool:
    """Returns False if the system has no such locks. A length of 0 means all that follows."""
    if _F_OFD_SETLK is None:
        return False
    if sys.platform == "darwin":  # `struct flock` has its fields in another order there
        request = struct.pack("qqihh", start, length, 0, kind, os.SEEK_SET)
    else:
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
    try:
        fcntl.fcntl(file, _F_OFD_SETLK, request)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
        return False
    return True


class Lock:
    """It belongs to an open file, not to a thread or to the process, and goes when the process dies."""

    def __init__(self, file: int, for_folder: bool) -> None:
        self._file, self._has_bytes = file, False

    def take(self, shared: bool, wait: bool) -> bool:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(self._file, kind if wait else kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def take_byte(self, offset: int, shared: bool) -> bool:
        """An exclusive one replaces the process's own lock on that byte, which would stand in its way."""
        self._has_bytes = True
        if not shared:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, offset)
        return _lock_range(self._file, fcntl.F_RDLCK if shared else fcntl.F_WRLCK, offset, 1)

    def release(self) -> None:
        if self._has_bytes:
            _lock_range(self._file, fcntl.F_UNLCK, 0, 0)
        fcntl.flock(self._file, fcntl.LOCK_UN)


def remove_lock_file(path: Path, close: Callable[[], None]) -> None:
    """While its lock is held, so that whoever waits for it finds it removed."""
    path.unlink(missing_ok=True)


def most_descriptors() -> int:
    """How many files this process may have open."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if most == resource.RLIM_INFINITY else most


def read_at(file: int, size: int, offset: int) -> bytes:
    """Safe from any number of threads at once. It is shorter at the end of the file."""
    return os.pread(file, size, offset)


def flush(file: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync leaves the data in the drive's own cache
        with contextlib.suppress(OSError):  # which not every file system can empty
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)
            return
    os.fsync(file)


def sync(path: Path) -> None:
    """Put a file's contents, or a folder's list of names, on the disk."""
    file = os.open(path, os.O_RDONLY)
    try:
        flush(file)
    finally:
        os.close(file)


def rename(draft: Path, path: Path) -> None:
    os.replace(draft, path)


def errno_of(code: int) -> int:
    """What the system's own error code is called in `errno`."""
    return code


def spelled_in_full(path: Path) -> Path:
    """An absolute path, in a form that may be of any length that the file system allows."""
    return path


def spelled_for_lmdb(path: Path) -> str:
    return os.fspath(path)


def path_of(file: int) -> str:
    """For a library that cannot be given an open file."""
    return f"/dev/fd/{file}"


def output_encoding() -> str | None:
    """For a command's results, where Python's own choice would lose characters."""
    return None


def is_closed_pipe(error: Exception) -> bool:
    """Whether it came from writing to a stdout that nobody reads any more."""
    return isinstance(error, BrokenPipeError)


def page_requests() -> tuple[int, int]:
    """A C function of (page address, size, advice) that starts reading mapped pages, and that advice."""
    return ctypes.cast(ctypes.CDLL(None).madvise, ctypes.c_void_p).value or 0, mmap.MADV_WILLNEED


def disk_reads() -> int:
    """A count that grows whenever this thread makes the disk read."""
    usage = resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF))
    return usage.ru_inblock + usage.ru_majflt


def can_map(size: int) -> bool:
    """Whether the process has so many adjoining addresses left."""
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=0).close()
    except OSError:
        return False
    return True


def can_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=True)


def _common_to_group_and_others(mode: int) -> int:
    """The permissions that both have, given to both."""
    common = mode >> 3 & mode & stat.S_IRWXO
    return common << 3 | common


def _granted_by_folder(mode: int) -> int:
    """Reading and writing, for the group and for others if they may enter it."""
    for_group = stat.S_IRGRP | stat.S_IWGRP if mode & stat.S_IXGRP else 0
    for_others = stat.S_IROTH | stat.S_IWOTH if mode & stat.S_IXOTH else 0
    return for_group | for_others


def copy_access(original: Path, path: Path, for_owner: int = 0) -> None:
    """Give a file the original's permissions plus `for_owner`, and its owner and group as far as allowed."""
    status = original.stat()
    for owner in (status.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(path, owner, status.st_gid)
            break
    mode = status.st_mode & 0o2777 | for_owner
    if path.stat().st_gid != status.st_gid:  # either group's members now count as the others did
        mode = mode & stat.S_IRWXU | _common_to_group_and_others(mode)
    with contextlib.suppress(PermissionError):  # some file systems have no permissions
        os.chmod(path, mode)


def create_within(originals: Iterable[Path], path: Path, flags: int = 0) -> int:
    """Open a new file for writing, which lets in nobody whom any of the originals keeps out.

    The folders on the way to an original keep people out too, unless they also lead to the new file.
    """
    folder = path.parent.resolve()
    status, mode = folder.stat(), 0o666
    inherits_group = status.st_mode & stat.S_ISGID or sys.platform != "linux"
    group = status.st_gid if inherits_group else os.getegid()
    for original in map(Path.resolve, originals):
        for each in (original, *(each for each in original.parents if not folder.is_relative_to(each))):
            status = each.stat()
            allowed = status.st_mode if each is original else _granted_by_folder(status.st_mode)
            if status.st_gid != group:  # a member of either group may be a stranger to the other
                allowed = _common_to_group_and_others(allowed)
            mode &= allowed | 0o600
    return os.open(path, os.O_WRONLY | os.O_CREAT | flags, mode)
