"""Keeps what mapped databases take within what a process can afford, however many are open.

One that has not been used for a while lets go of its map and descriptors, and takes them again when it is
next used. Among many, a small one also gets less: a *narrow* map and, until it is written, a *lean* one, for
which LMDB opens the file to read only, and so sets no 2 MB aside for writes.
"""

import weakref
from typing import NamedTuple, Protocol

from pqdb.platform import files, semaphores

MOST_MAPPED, MOST_NARROW_WRITTEN = 512, 128
_DESCRIPTORS = 12 if semaphores.ARE_LMDB_LOCKS else 6  # at most, for each
_FEW = 4  # that get all they could want, since mapping anew makes a database's calls wait
_NARROW = 256 << 20


class Restable(Protocol):
    was_used: bool  # since it was last passed over

    def rest(self) -> bool:
        """Unmap, unless it is in use."""


class Share(NamedTuple):
    reserve: int = 0  # of address space
    is_narrow: bool = False
    is_lean: bool = False


Queue = dict["weakref.ref[Restable]", None]  # the next to rest comes first
_mapped: Queue = {}
_narrow_written: Queue = {}


def _make_room(queue: Queue, most: int) -> None:
    """For one more. If all are in use, it goes over the number."""
    for reference in 2 * list(queue.copy()) if len(queue) >= most else ():
        if len(queue) < most:
            return
        if (database := reference()) is None or reference not in queue:
            continue
        if database.was_used or not database.rest():
            database.was_used = False
            queue[reference] = queue.pop(reference, None)


def make_room() -> None:
    _make_room(_mapped, min(MOST_MAPPED, files.most_descriptors() // 2 // _DESCRIPTORS))


def next_share(most_reserve: int, may_be_narrow: bool, file_size: int, is_written: bool) -> Share:
    reserve = most_reserve // (1 + len(_mapped) // 32)
    if len(_mapped) < _FEW or not (may_be_narrow and 4 * file_size < _NARROW < reserve):
        return Share(reserve)
    if is_written:
        _make_room(_narrow_written, MOST_NARROW_WRITTEN)
    return Share(_NARROW, True, not is_written)


def note_mapped(database: Restable, share: Share) -> None:
    reference = weakref.ref(database, _forget)
    _mapped[reference] = None
    if share.is_narrow and not share.is_lean:
        _narrow_written[reference] = None


def note_unmapped(database: Restable) -> None:
    _forget(weakref.ref(database))


def _forget(reference: "weakref.ref[Restable]") -> None:
    _mapped.pop(reference, None)
    _narrow_written.pop(reference, None)
