"""Take one folder's files out of memory, and count what this process reads from the disk (Linux)."""

import ctypes
import mmap
import os
from pathlib import Path

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def bytes_read() -> int:
    fields = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(fields["read_bytes"])


def drop(folder: Path) -> None:
    """Other files stay cached. So do pages that another process has mapped."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, rights, *rest = line.split(maxsplit=5)
        if rights == "r--s" and Path(rest[-1]).is_relative_to(folder.resolve()):
            start, end = (int(edge, 16) for edge in span.split("-"))
            _madvise(start, end - start, mmap.MADV_DONTNEED)
    for path in folder.rglob("*"):
        if path.is_file() and path.name != "lock.mdb":  # closing that would drop this process's locks
            with open(path, "rb") as file:
                os.fdatasync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
