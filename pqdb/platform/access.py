"""Who may read and write a file."""

import contextlib
import os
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
