"""Who may read and write a file."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path


def can_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=True)


def copy(original: os.stat_result, path: Path, for_owner: int = 0) -> None:
    """Give a file the original's permissions plus `for_owner`, and its owner and group as far as allowed."""
    for owner in (original.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(path, owner, original.st_gid)
            break
    mode = original.st_mode & 0o2777 | for_owner
    if path.stat().st_gid != original.st_gid:  # either group's members now count as the others did
        shared = mode >> 3 & mode & 0o7
        mode = mode & 0o700 | shared << 3 | shared
    with contextlib.suppress(PermissionError):  # some file systems have no permissions
        os.chmod(path, mode)


def let_all_read(path: Path | str) -> None:
    os.chmod(path, 0o644)


def mode_within(originals: Iterable[Path], folder: Path) -> int:
    """The widest mode for a new file in `folder` that lets in nobody whom any of the originals keeps out.

    The folders on the way to an original keep people out too, unless they also lead to the new file.
    """
    status, mode = folder.stat(), 0o666
    inherits_group = status.st_mode & stat.S_ISGID or sys.platform != "linux"
    group = status.st_gid if inherits_group else os.getegid()
    for original in map(Path.resolve, originals):
        for path in (original, *(each for each in original.parents if not folder.is_relative_to(each))):
            status = path.stat()
            allowed = status.st_mode if path is original else (status.st_mode & 0o011) * 0o6
            if status.st_gid != group:  # a member of either group may be a stranger to the other
                allowed = (allowed >> 3 & allowed & 0o7) * 0o11
            mode &= allowed | 0o600
    return mode
