"""Keeps LMDB's locks on lock.mdb held when something else in the process opens and closes that file.

LMDB locks the first byte to say that the file is in use, and the byte at the process's id to say that its
readers are alive. A process loses such locks when it closes *any* descriptor of the file, as
`shutil.copytree` does. Other processes would then forget its readers, and overwrite the pages that they
read. So the same bytes are locked again, with locks that belong to one open file.
"""

import contextlib
import os
from typing import Any

import lmdb

from pqdb.platform.files import Descriptor

_IN_USE = 0  # the byte


def take_over(table: Descriptor, store: Any) -> None:
    """For a store that was just opened and has no reader. Close `table` before the store."""
    if not table.lock_byte(_IN_USE, shared=True):
        return
    # LMDB locks the process's byte for its first reader and never again, even if that reader then fails.
    with contextlib.suppress(lmdb.MapResizedError, lmdb.ReadersFullError):
        store.begin().abort()
    table.lock_byte(os.getpid(), shared=False)
