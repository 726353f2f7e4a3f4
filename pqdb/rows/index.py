"""What an index is: something that follows the rows, under keys of its own. See docs/architecture.md."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pqdb.rows import blocks, records
from pqdb.rows.access import Place
from pqdb.rows.bits import Bits
from pqdb.rows.head import Head, IndexRecord
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction

Progress = Callable[[str, int, int], None]  # the stage, how much of it is done, and its total
_RECORDS_AT_ONCE = 4096
_FEWEST_BULK_ROWS = 2048
_FEW_ROWS, _FEW_BYTES = 12_800, 2 << 20


class NewVectors(NamedTuple):
    """A change to one space."""

    slots: np.ndarray
    vectors: np.ndarray  # float32, one for each of those slots; matrices are a 1-D array of objects
    removed: np.ndarray  # slots that are left without one


class Flush(NamedTuple):
    """A change just written to the blocks. Each slot is in `slots` or `deleted` at most once."""

    head: Head  # after the change; `head.next_serial()` gives numbers for new values
    before: View  # from the start of the write: good only for what no flush changes, such as a model
    slots: np.ndarray  # rows that are new or have new metadata, in any order
    metadata: Sequence[bytes]  # theirs, packed
    deleted: np.ndarray  # some may never have been stored, if they came and went within the tail
    live: Bits
    was_live: Bits  # before the change
    vectors: dict[int, NewVectors]  # by the space's owner; `removed` has those of the deleted that had one
    replaced: dict[int, int]  # by space, how many stored vectors were overwritten or removed


def stored_metadata(txn: Transaction, head: Head, slots: np.ndarray) -> Iterator[bytes]:
    """The packed metadata of live slots in the blocks, a few at a time, for an index that is rebuilding."""
    for start in range(0, len(slots), _RECORDS_AT_ONCE):
        _, stored = blocks.read_records(txn, head, slots[start : start + _RECORDS_AT_ONCE])
        yield from map(records.metadata_of, stored)


def is_bulk(rows: int, count: int) -> bool:
    """Whether a write of so many rows, in a collection of `count`, does its own upkeep."""
    return rows >= max(_FEWEST_BULK_ROWS, count / 4)


class Written(NamedTuple):
    """A collection just after a write, which is enough to tell whether upkeep is due."""

    head: Head
    sizes: dict[int, int]  # by the space's owner, the rows that have a vector, with those in the tail

    @classmethod
    def of(cls, view: View) -> "Written":
        spaces = view.head.spaces.values()
        return cls(view.head, {each.owner: SpaceView(view, each).count for each in spaces})


class Rewrite(NamedTuple):
    """A copy of a collection into a new file, in which no byte of a deleted or replaced value may arrive."""

    source: Transaction
    view: View  # of the source
    head: Head  # of the copy, whose blocks are written already
    write: Callable[[Callable[[Transaction], Any]], Any]  # runs work in one transaction of the copy
    moved_to: np.ndarray  # int32: each stored slot's slot in the copy, in the same order; -1 if it is gone

    def new_slots(self, space: SpaceView | None = None) -> np.ndarray:
        """`moved_to`, with -1 also where the tail overrides the row's metadata, or its vector in a space.

        The copy stores such a row without that, and has the same tail.
        """
        slots, changed = self.moved_to.copy(), self.view.tail.rows if space is None else space.changed()
        slots[[slot for slot in changed if slot < len(slots)]] = -1
        return slots

    def copy_blob(self, owner: int, kind: int, number: int) -> None:
        data = self.source.blob(owner, kind, number)
        self.write(lambda txn: txn.put_blob(owner, kind, number, data))


class UpkeepTask:
    """Work that is too long for a write's own transaction. `maintenance.upkeep` decides when it is done."""

    trains: ClassVar[bool] = False  # so that it may take long

    def is_due(self, written: Written) -> bool:
        return False

    def is_brief(self, written: Written) -> bool:
        """Whether what is due is over so soon that the write does it itself."""
        return written.head.slots <= _FEW_ROWS and written.head.record_bytes <= _FEW_BYTES

    def is_first(self, written: Written) -> bool:
        """Whether what is due is a first training, which the write does itself."""
        return False

    def awaits_load(self, written: Written) -> bool:
        """Whether it is best left until a load that nobody searches has ended."""
        return False

    def lag(self, written: Written) -> float:
        """How much work has piled up. Above 1, writers are slowed in proportion."""
        return 0.0

    def maintain(self, place: Place, progress: Progress | None) -> None:
        """Do some of it, in short transactions. Others write meanwhile, but none does this task."""


@dataclass
class Index(IndexRecord, UpkeepTask, ABC):
    """Methods that write are called on a copy of the head's record, and bring its fields up to date."""

    kinds: ClassVar[type[IntEnum]]  # of its values, which dropping it deletes

    @abstractmethod
    def apply(self, txn: Transaction, flush: Flush) -> None:
        """Follow a change, in its transaction."""

    @abstractmethod
    def copy(self, rewrite: Rewrite) -> None:
        """Write what it holds of the current rows into the copy."""

    @abstractmethod
    def verify(self, txn: Transaction, view: View) -> Iterator[str]:
        """Its disagreements with the rows. The view has no tail."""

    def prose_fields(self) -> Iterable[str]:
        """The metadata fields that it takes as running text, which is seldom compared whole."""
        return ()
