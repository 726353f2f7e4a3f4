"""Keeps the number of mapped databases within what a process can afford, however many are open.

Each takes 7 descriptors, 2 MB of LMDB's and 256 GiB of address space. One that has not been used for a while
lets go of all that, and maps its file again when it is next used.
"""

import weakref
from typing import Protocol

from pqdb.platform import files

MOST_MAPPED = 256  # which take half of a 47-bit address space
_DESCRIPTORS = 7


class Restable(Protocol):
    was_used: bool  # since it was last passed over

    def rest(self) -> bool:
        """Unmap, unless it is in use."""


_mapped: dict["weakref.ref[Restable]", None] = {}  # the next to rest comes first


def make_room() -> None:
    """For one more. If all are in use, it goes over the number."""
    most = min(MOST_MAPPED, files.most_descriptors() // 2 // _DESCRIPTORS)
    for reference in 2 * list(_mapped.copy()):
        if len(_mapped) < most:
            return
        if (database := reference()) is None or reference not in _mapped:
            continue
        if database.was_used or not database.rest():
            database.was_used = False
            _mapped[reference] = _mapped.pop(reference, None)


def note_mapped(database: Restable) -> None:
    _mapped[weakref.ref(database, lambda reference: _mapped.pop(reference, None))] = None


def note_unmapped(database: Restable) -> None:
    _mapped.pop(weakref.ref(database), None)
