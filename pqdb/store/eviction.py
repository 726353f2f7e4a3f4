"""Keeps what mapped databases take within what a process can afford, however many are open.

One that has not been used for a while is evicted: it lets go of its map and descriptors, and takes them again
when it is next used. Among many, a small database also gets a small map. Until it is written, LMDB opens it
read-only, and so sets no 2 MB aside for writes.
"""

import weakref
from typing import NamedTuple, Protocol

from pqdb.platform import files, semaphores

MOST_MAPPED = 512
MOST_SMALL_WRITABLE = 128
_DESCRIPTORS_EACH = 12 if semaphores.ARE_LMDB_LOCKS else 7  # at most
_FEW = 4  # databases that get all they could want, since mapping anew makes their calls wait
_SMALL_MAP = 256 << 20
_SHARING_A_RESERVE = 32  # the reserve is divided by one more for every so many mapped databases
ROOM_TO_GROW = 4  # a map is at least so many times as long as its file


class Evictable(Protocol):
    was_used: bool  # since it was last passed over

    def evict(self) -> bool:
        """Unmap, unless it is in use."""


class Allowance(NamedTuple):
    """What one database's map may take."""

    reserve: int = 0  # of address space
    is_small: bool = False
    is_read_only: bool = False


Queue = dict["weakref.ref[Evictable]", None]  # the next to be evicted comes first
_mapped: Queue = {}
_small_writable: Queue = {}


def _make_room(queue: Queue, most: int) -> None:
    """For one more, by the clock algorithm. If all are in use, the queue goes over the number."""
    if len(queue) < most:
        return
    references = list(queue.copy())
    for reference in references + references:  # the first round may only clear `was_used`
        if len(queue) < most:
            return
        if (database := reference()) is None or reference not in queue:
            continue
        if database.was_used or not database.evict():
            database.was_used = False
            queue[reference] = queue.pop(reference, None)


def make_room() -> None:
    spare_descriptors = files.most_descriptors() // 2
    _make_room(_mapped, min(MOST_MAPPED, spare_descriptors // _DESCRIPTORS_EACH))


def next_allowance(most_reserve: int, may_be_small: bool, file_size: int, is_written: bool) -> Allowance:
    reserve = most_reserve // (1 + len(_mapped) // _SHARING_A_RESERVE)
    suits_small_map = may_be_small and ROOM_TO_GROW * file_size < _SMALL_MAP < reserve
    if len(_mapped) < _FEW or not suits_small_map:
        return Allowance(reserve)
    if is_written:
        _make_room(_small_writable, MOST_SMALL_WRITABLE)
    return Allowance(_SMALL_MAP, is_small=True, is_read_only=not is_written)


def note_mapped(database: Evictable, allowance: Allowance) -> None:
    reference = weakref.ref(database, _forget)
    _mapped[reference] = None
    if allowance.is_small and not allowance.is_read_only:
        _small_writable[reference] = None


def note_unmapped(database: Evictable) -> None:
    _forget(weakref.ref(database))


def _forget(reference: "weakref.ref[Evictable]") -> None:
    _mapped.pop(reference, None)
    _small_writable.pop(reference, None)
