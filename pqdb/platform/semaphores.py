"""POSIX named semaphores, which are LMDB's locks on macOS. One that a killed process held stays held."""

import ctypes
import errno
import os
import sys
from functools import cache
from typing import Any

# The variable is for tools/test_macos.sh, which builds LMDB that way on Linux.
ARE_LMDB_LOCKS = sys.platform == "darwin" or "PQDB_TEST_SEMAPHORES" in os.environ


@cache
def _library() -> Any:
    library = ctypes.PyDLL(None, use_errno=True)  # type: ignore[arg-type, unused-ignore]
    library.sem_open.restype = ctypes.c_ssize_t  # it is variadic, but only with O_CREAT
    for name in ("sem_trywait", "sem_post", "sem_close"):
        getattr(library, name).argtypes = [ctypes.c_ssize_t]
    return library


def _error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Semaphore:
    _handle: int | None = None

    def __init__(self, name: bytes) -> None:
        self._library = _library()
        if (handle := self._library.sem_open(name, 0)) in (0, -1):  # Linux's failure, and macOS's
            raise _error()
        self._handle = handle

    def __del__(self) -> None:
        if self._handle is not None:
            self._library.sem_close(self._handle)

    def drain(self) -> bool:
        """Take it without waiting, and return whether it was free. macOS has no sem_getvalue."""
        was_free = False
        while True:
            if self._library.sem_trywait(self._handle) == 0:
                was_free = True
            elif ctypes.get_errno() == errno.EAGAIN:
                return was_free
            elif ctypes.get_errno() != errno.EINTR:
                raise _error()

    def post(self) -> None:
        if self._library.sem_post(self._handle):
            raise _error()


if sys.platform != "win32":

    def is_locked_elsewhere(file: int) -> bool:
        """Whether another process has a record lock on the first byte. This process must have none."""
        import fcntl

        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
        except (BlockingIOError, PermissionError):
            return True
        fcntl.lockf(file, fcntl.LOCK_UN, 1)
        return False

    write_at = os.pwrite
