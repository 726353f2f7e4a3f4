"""The tail: recent small writes, logged one record a commit and held in memory until they are flushed."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from pqdb.rows import format1
from pqdb.rows.cache import lazy
from pqdb.rows.head import TIP, Head, Kind, tip_key
from pqdb.store import keys
from pqdb.store.transaction import Transaction, pack, unpack
from pqdb.values.deadlines import deadline_of
from pqdb.values.metadata import Id

Value = TypeVar("Value")
_MOST_BYTES = 192 * 1024  # every search measures the whole tail, so it should stay in cache
_FEWEST_ROWS, MOST_ROWS = 16, 256
_MOST_BYTES_OF_FEW = 4 * _MOST_BYTES  # so that very wide rows, too, are flushed only now and then
METADATA_DISCOUNT = 8  # so many of its bytes count as one, since searches seldom read it

# By the space's owner number: float32, or None to remove it. Other spaces keep what is stored.
ChangedVectors = dict[int, bytes | None]
Step = tuple[int, Id, bool, bytes | None, ChangedVectors]  # slot, id, is new, metadata or None to delete


class Row(NamedTuple):
    id: Id
    metadata: bytes
    vectors: ChangedVectors


class Tail:
    """Never changed once others can see it."""

    expired = np.empty(0, np.int32)  # see `ExpiredTail`
    has_expired = False

    def __init__(self, older: "Tail | None" = None) -> None:
        self.logged: dict[int, Row | None] = dict(older.logged) if older else {}  # None for a deleted slot
        self.rows: Mapping[int, Row | None] = self.logged  # and in an `ExpiredTail`, the expired slots
        self.deadlines: dict[int, float] = dict(older.deadlines) if older else {}  # of its rows that expire
        self.ids: dict[Id, int] = dict(older.ids) if older else {}  # added ids, and deleted ones as -1
        self.records: int = older.records if older else 0
        self.steps: list[int] = list(older.steps) if older else []  # the slot of each
        self.bytes: int = older.bytes if older else 0
        self.taken: int = older.taken if older else 0  # slots given out
        self.growth: int = older.growth if older else 0  # rows added, less rows deleted
        self.space_growth: dict[int, int] = dict(older.space_growth) if older else {}  # by the space's owner

    def has_room(self, steps: int, size: int) -> bool:
        steps, size = len(self.steps) + steps, self.bytes + size
        return steps <= MOST_ROWS and size <= (_MOST_BYTES_OF_FEW if steps <= _FEWEST_ROWS else _MOST_BYTES)

    def live_rows(self) -> dict[int, Row]:
        return {slot: row for slot, row in self.logged.items() if row is not None}

    @lazy
    def overridden(self) -> np.ndarray:
        """The int32 slots of `rows`, sorted, which makes looking many of them up several times as quick."""
        return np.sort(np.concatenate([np.array(list(self.logged), np.int32), self.expired]))

    @lazy
    def deleted(self) -> np.ndarray:
        """The int32 slots that `rows` maps to None."""
        logged = [slot for slot, row in self.logged.items() if row is None]
        return np.concatenate([np.array(logged, np.int32), self.expired])

    def steps_since(self, older: "Tail") -> list[int] | None:
        """The slots written since another tail of the same head. None unless that is all that differs."""
        if older is self:
            return []
        if self.has_expired or older.has_expired or len(self.steps) < len(older.steps):
            return None
        return self.steps[len(older.steps) :]

    def and_expired(self, changed: dict[int, Value | None]) -> Mapping[int, Value | None]:
        """Something of the logged rows, by slot, and None for each slot in `expired`."""
        return changed

    def extended(self, txn: Transaction, head: Head, records: int) -> "Tail":
        if records == self.records:
            return self
        tail = Tail(self)
        for number in range(self.records, records):
            record = unpack(txn.get(keys.key(head.number, Kind.TAIL, number)))
            if isinstance(record, list):
                record = format1.tail_record_of(record, head.number)
            for step in record["steps"]:
                tail._apply(*step)
                if head.expires is not None:
                    tail._note_deadline(step[0], head.expires)
            for owner, growth in record["growth"].items():
                tail.space_growth[owner] = tail.space_growth.get(owner, 0) + growth
        tail.records = records
        return tail

    def _apply(
        self, slot: int, id: Id, is_new: bool, metadata: bytes | None, vectors: ChangedVectors
    ) -> None:
        self.steps.append(slot)
        earlier = self.logged.get(slot)
        if metadata is None:
            self.logged[slot], self.ids[id] = None, -1
            self.growth -= 1
            return
        self.logged[slot] = Row(id, metadata, vectors if earlier is None else earlier.vectors | vectors)
        self.bytes += sum(map(len, filter(None, vectors.values()))) + len(metadata) // METADATA_DISCOUNT
        if is_new:
            self.ids[id] = slot
            self.taken += 1
            self.growth += 1

    def _note_deadline(self, slot: int, field: str) -> None:
        row = self.logged[slot]
        if row is not None and (deadline := deadline_of(row.metadata, field)) < math.inf:
            self.deadlines[slot] = deadline
        else:
            self.deadlines.pop(slot, None)

    def append(self, txn: Transaction, head: Head, steps: list[Step], growth: dict[int, int]) -> None:
        """`growth` is by how many the rows that have each space become more."""
        txn.put(keys.key(head.number, Kind.TAIL, self.records), pack({"steps": steps, "growth": growth}))
        txn.put(tip_key(head.number), TIP.pack(head.version, self.records + 1))


class _AndExpired(Mapping[int, Value | None]):
    """It copies nothing, since millions of rows may have expired while nobody wrote."""

    def __init__(self, changed: dict[int, Value | None], expired: "_ExpiredSlots") -> None:
        self._changed, self._expired = changed, expired

    def __getitem__(self, slot: int) -> Value | None:
        return None if slot in self._expired else self._changed[slot]

    def __iter__(self) -> Iterator[int]:
        return itertools.chain(self._changed, self._expired.slots.tolist())

    def __len__(self) -> int:
        return len(self._changed) + len(self._expired.slots)


class _ExpiredSlots:
    def __init__(self, slots: np.ndarray, limit: int) -> None:
        self.slots, self._limit = slots, limit

    @lazy
    def mask(self) -> np.ndarray:
        """With a last place that is never set, for slot -1."""
        mask = np.zeros(self._limit + 1, bool)
        mask[self.slots] = True
        return mask

    def __contains__(self, slot: int) -> bool:
        return slot < self._limit and bool(self.mask[slot])


class ExpiredTail(Tail):
    """A tail as it would be if the rows that have expired were deleted. It is only read, never written."""

    has_expired = True

    def __init__(
        self, tail: Tail, slot_limit: int, stored: np.ndarray, recent: list[int], lost: dict[int, int]
    ) -> None:
        """Of the expired slots, `recent` are in the tail and `stored` are not. `lost` counts all by space."""
        super().__init__(tail)
        self.base = tail
        for slot, row in zip(recent, map(tail.live_rows().__getitem__, recent), strict=True):
            self._apply(slot, row.id, False, None, {})
        self.expired, self.expired_slots = stored, _ExpiredSlots(stored, slot_limit)
        self.rows = self.and_expired(self.logged)
        self.growth -= len(stored)
        for owner, count in lost.items():
            self.space_growth[owner] = self.space_growth.get(owner, 0) - count

    def and_expired(self, changed: dict[int, Value | None]) -> Mapping[int, Value | None]:
        return _AndExpired(changed, self.expired_slots)
