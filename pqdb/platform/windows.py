"""The calls of Windows that `posix.py` has, and describes, under the same names."""

import contextlib
import ctypes
import errno
import msvcrt
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterable
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, LPWSTR
from pathlib import Path
from typing import Any, TypeVar

assert sys.platform == "win32"

Result = TypeVar("Result")
CAN_OPEN_FOLDERS = False
_LOCK_VIOLATION, _END_OF_FILE, _USER_MAPPED_FILE = 33, 38, 1224
_ERRNOS = {19: errno.EROFS, 32: errno.EBUSY, 39: errno.ENOSPC, 123: errno.ENAMETOOLONG, 1295: errno.EDQUOT}
_ERRNOS |= {206: errno.ENAMETOOLONG, 223: errno.EFBIG, _USER_MAPPED_FILE: errno.EBUSY}
_VERBATIM, _LONGEST_PLAIN = "\\\\?\\", 170  # which leaves room under MAX_PATH for a draft and its files
_LONGEST = 32_768
_ACCESS_LIST = 4
_FAIL_AT_ONCE, _EXCLUSIVE = 1, 2  # flags of LockFileEx
_LOCKED_BYTE = 1 << 62  # and the one after it; a folder's stand-in has the next two
_FIRST_PAUSE, _PAUSE_GROWTH, _LONGEST_PAUSE = 0.0002, 1.2, 0.01  # seconds between tries at a lock
_OPEN_PATIENCE, _RENAME_PATIENCE = 0.2, 2.0  # seconds
_libraries = [ctypes.WinDLL(name, use_last_error=True) for name in ("kernel32", "advapi32")]


def _api(name: str, result: Any, *parameters: Any) -> Any:
    function = next(getattr(library, name) for library in _libraries if hasattr(library, name))
    function.restype, function.argtypes = result, parameters
    return function


_create_file = _api("CreateFileW", ctypes.c_ssize_t, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
_close_handle = _api("CloseHandle", BOOL, HANDLE)
_read_file = _api("ReadFile", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID)
_lock_file = _api("LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID)
_unlock_file = _api("UnlockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, LPVOID)
_move_file = _api("MoveFileExW", BOOL, LPCWSTR, LPCWSTR, DWORD)
_short_name = _api("GetShortPathNameW", DWORD, LPCWSTR, LPWSTR, DWORD)
_final_name = _api("GetFinalPathNameByHandleW", DWORD, HANDLE, LPWSTR, DWORD, DWORD)
_free = _api("LocalFree", LPVOID, LPVOID)
_get_security = _api("GetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID, DWORD, LPVOID)
_set_security = _api("SetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID)
_CONVERSION = BOOL, LPVOID, DWORD
_to_text = _api("ConvertSecurityDescriptorToStringSecurityDescriptorW", *_CONVERSION, DWORD, LPVOID, LPVOID)
_from_text = _api("ConvertStringSecurityDescriptorToSecurityDescriptorW", *_CONVERSION, LPVOID, LPVOID)


def _error(path: Path | None = None) -> OSError:
    code = ctypes.get_last_error()
    return OSError(None, ctypes.FormatError(code), path and os.fspath(path), code)


def _at(offset: int) -> Any:
    """An OVERLAPPED."""
    return (ctypes.c_uint64 * 4)(0, 0, offset, 0)


def _patiently(call: Callable[[], Result], seconds: float) -> Result:
    """Access is denied for a moment while a file is being removed, or a virus scanner has it open."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return call()
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_LONGEST_PAUSE)


def open_file(path: Path, flags: int, mode: int) -> int:
    return _patiently(lambda: os.open(path, flags | os.O_BINARY, mode), _OPEN_PATIENCE)


class Lock:
    """A lock on a byte far past the file's end, since a locked byte cannot be read or written.

    Ctrl-C cannot end a wait inside Windows, so waiters poll. One of them holds the next byte meanwhile, which
    keeps a busy writer from taking the lock again at once.
    """

    def __init__(self, file: int, for_folder: bool) -> None:
        self._handle = msvcrt.get_osfhandle(file)
        self._byte = _LOCKED_BYTE + 2 if for_folder else _LOCKED_BYTE
        self._is_shared: bool | None = None

    def _try(self, byte: int, shared: bool) -> bool:
        flags = _FAIL_AT_ONCE if shared else _FAIL_AT_ONCE | _EXCLUSIVE
        if _lock_file(self._handle, flags, 0, 1, 0, _at(byte)):
            return True
        if ctypes.get_last_error() != _LOCK_VIOLATION:
            raise _error()
        return False

    def take(self, shared: bool, wait: bool) -> bool:
        if self._is_shared is shared:
            return True
        self.release()
        is_next, pause = False, _FIRST_PAUSE
        try:
            while True:
                is_next = is_next or (wait and self._try(self._byte + 1, False))
                if (is_next or shared or not wait) and self._try(self._byte, shared):
                    self._is_shared = shared
                    return True
                if not wait:
                    return False
                pause = min(_PAUSE_GROWTH * pause, _LONGEST_PAUSE)
                time.sleep(pause)
        finally:
            _unlock_file(self._handle, 0, 1, 0, _at(self._byte + 1))

    def take_byte(self, offset: int, shared: bool) -> bool:
        """Not needed, as every lock here belongs to its own handle."""
        return False

    def release(self) -> None:
        self._is_shared = None
        for byte in (self._byte, self._byte + 1):  # Ctrl-C may have left either held
            _unlock_file(self._handle, 0, 1, 0, _at(byte))


def remove_lock_file(path: Path, close: Callable[[], None]) -> None:
    """An open file cannot be removed, so it stays if anybody waits for its lock."""
    close()
    with contextlib.suppress(PermissionError):
        path.unlink(missing_ok=True)


def most_descriptors() -> int:
    return 8192  # the C library's limit


def read_at(file: int, size: int, offset: int) -> bytes:
    found, count = ctypes.create_string_buffer(size), DWORD()
    is_read = _read_file(msvcrt.get_osfhandle(file), found, size, ctypes.byref(count), _at(offset))
    if not is_read and ctypes.get_last_error() != _END_OF_FILE:
        raise _error()
    return found.raw[: count.value]


flush = os.fsync


def sync(path: Path) -> None:
    """A folder cannot be synced, so `rename` writes through instead."""
    if not path.is_dir():
        with open(path, "r+b") as file:
            flush(file.fileno())


def rename(draft: Path, path: Path) -> None:
    def move() -> None:
        replace_existing, write_through = not draft.is_dir(), 8
        if not _move_file(os.fspath(draft), os.fspath(path), replace_existing | write_through):
            raise _error(path)

    try:
        _patiently(move, _RENAME_PATIENCE)
    except PermissionError:
        if path.is_file() and can_write(path):  # Windows denies access to replace a file that is open
            raise OSError(errno.EBUSY, "it is open, here or in another program", os.fspath(path)) from None
        raise


def errno_of(code: int) -> int:
    return _ERRNOS.get(code) or OSError(None, None, None, code).errno or errno.EINVAL


def spelled_in_full(path: Path) -> Path:
    text = os.fspath(path)
    if len(text) <= _LONGEST_PLAIN or text.startswith(_VERBATIM):
        return path
    return Path(_VERBATIM + (f"UNC{text[1:]}" if text.startswith("\\\\") else text))


def spelled_for_lmdb(path: Path) -> str:
    """LMDB adds "/data.mdb", and a verbatim path cannot have that slash. Short names fit in a plain one."""
    text, short = os.fspath(path), ctypes.create_unicode_buffer(_LONGEST)
    if not text.startswith(_VERBATIM):
        return text
    text = (short.value if _short_name(text, short, _LONGEST) else text).removeprefix(_VERBATIM)
    text = f"\\{text[3:]}" if text.startswith("UNC\\") else text
    if not os.path.exists(f"{text}/data.mdb") and (path / "data.mdb").exists():
        raise OSError(errno.ENAMETOOLONG, "shorten it, or turn on LongPathsEnabled in Windows", text)
    return text


def path_of(file: int) -> str:
    name = ctypes.create_unicode_buffer(_LONGEST)
    if not _final_name(msvcrt.get_osfhandle(file), name, _LONGEST, 0):
        raise _error()
    return name.value


def output_encoding() -> str | None:
    """A console takes any text, but a pipe or a file would get the old code page."""
    return None if os.environ.get("PYTHONIOENCODING") else "utf-8"


def is_closed_pipe(error: Exception) -> bool:
    """The C library calls that an invalid argument."""
    is_unexplained = isinstance(error, OSError) and (error.errno, error.filename) == (errno.EINVAL, None)
    return isinstance(error, BrokenPipeError) or (is_unexplained and stat.S_ISFIFO(os.fstat(1).st_mode))


def page_requests() -> tuple[int, int]:
    """None, so pages are read as they are touched."""
    return 0, 0


def disk_reads() -> int:
    return 0


def can_map(size: int) -> bool:
    return size < 1 << 46  # nothing limits a process's addresses but their width


def can_write(path: Path) -> bool:
    """By opening it, since `os.access` ignores access lists and read-only volumes."""
    write_data, share_all, existing, also_folders = 2, 7, 3, 0x02000000
    handle = _create_file(os.fspath(path), write_data, share_all, None, existing, also_folders, None)
    if handle == -1:
        return errno_of(ctypes.get_last_error()) not in (errno.EACCES, errno.EROFS)
    _close_handle(handle)
    return True


def access_list(path: Path) -> str | None:
    """In SDDL, or None where the file system keeps none."""
    found, size, text = ctypes.create_string_buffer(1 << 16), DWORD(), LPWSTR()
    if not _get_security(os.fspath(path), _ACCESS_LIST, found, len(found), ctypes.byref(size)):
        return None
    if not _to_text(found, 1, _ACCESS_LIST, ctypes.byref(text), None):
        raise _error(path)
    listed = text.value
    _free(text)
    return listed if listed and "(" in listed else None


def set_access_list(path: Path, listed: str) -> None:
    made = LPVOID()
    if not _from_text(listed, 1, ctypes.byref(made), None):
        raise _error(path)
    _set_security(os.fspath(path), _ACCESS_LIST, made)  # which fails where there are no access lists
    _free(made)


def _let_in(originals: Iterable[Path], path: Path, owner: bool) -> None:
    """Those whom all the originals let in. The file inherits no other entries where it is moved to."""
    lists = [re.sub(r"(\(\w+;(?:\w\w)*?)ID", r"\1", each) for each in map(access_list, originals) if each]
    entries = dict.fromkeys(re.findall(r"\([AD];[^()]*\)", "".join(lists)))
    denied = [entry for entry in entries if entry[1] == "D"]
    allowed = [entry for entry in entries if entry[1] == "A" and all(entry in each for each in lists)]
    if owner:
        allowed.append("(A;OICI;FA;;;OW)")  # full access
    if lists:
        set_access_list(path, "".join(["D:P", *denied, *allowed]))


def copy_access(original: Path, path: Path, for_owner: int = 0) -> None:
    _let_in([original], path, owner=bool(for_owner))


def create_within(originals: Iterable[Path], path: Path, flags: int = 0) -> int:
    file = open_file(path, os.O_WRONLY | os.O_CREAT | flags, 0o666)
    _let_in(originals, path, owner=True)
    return file
