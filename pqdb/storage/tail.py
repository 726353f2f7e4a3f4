"""The tail: recent small writes, logged one record a commit and held in memory until they are sealed."""

from typing import NamedTuple

import msgpack

from pqdb.storage.catalog import TIP, Head
from pqdb.store import keys
from pqdb.store.keys import Kind
from pqdb.store.transaction import Transaction
from pqdb.values.keys import flatten
from pqdb.values.metadata import Id, unpack_metadata

_MOST_BYTES = 192 * 1024  # every search measures the whole tail, so it should stay in cache
_FEWEST_ROWS, _MOST_ROWS = 16, 256


class Row(NamedTuple):
    id: Id
    vector: bytes  # float32
    metadata: bytes
    moved: bool  # whether the vector differs from the sealed one


# slot, id, is new, vector or None to delete, metadata, moved
Step = tuple[int, Id, bool, bytes | None, bytes, bool]


class Tail:
    """Never changed once others can see it."""

    def __init__(self, older: "Tail | None" = None) -> None:
        self.rows: dict[int, Row | None] = dict(older.rows) if older else {}  # None for a deleted slot
        self.ids: dict[Id, int] = dict(older.ids) if older else {}  # added ids, and deleted ones as -1
        self.records: int = older.records if older else 0
        self.steps: int = older.steps if older else 0
        self.bytes: int = older.bytes if older else 0
        self.taken: int = older.taken if older else 0  # slots given out
        self.growth: int = older.growth if older else 0  # rows added, less rows deleted
        self.past_fields: frozenset[str] = older.past_fields if older else frozenset()  # of its replaced rows

    def has_room(self, steps: int, size: int) -> bool:
        steps, size = self.steps + steps, self.bytes + size
        return steps <= _MOST_ROWS and size <= _MOST_BYTES * (4 if steps <= _FEWEST_ROWS else 1)

    def extended(self, txn: Transaction, head: Head, records: int) -> "Tail":
        if records == self.records:
            return self
        tail = Tail(self)
        for number in range(self.records, records):
            for step in msgpack.unpackb(txn.get(keys.key(head.number, Kind.TAIL, number))):
                tail._apply(*step)
        tail.records = records
        return tail

    def _apply(
        self, slot: int, id: Id, is_new: bool, vector: bytes | None, metadata: bytes, moved: bool
    ) -> None:
        self.steps += 1
        earlier = self.rows.get(slot)
        if earlier is not None and earlier.metadata:
            self.past_fields = self.past_fields.union(flatten(unpack_metadata(earlier.metadata)))
        if vector is None:
            self.rows[slot], self.ids[id] = None, -1
            self.growth -= 1
            return
        self.rows[slot] = Row(id, vector, metadata, moved or (earlier is not None and earlier.moved))
        self.bytes += len(vector) + len(metadata) // 8  # a search does not read the metadata
        if is_new:
            self.ids[id] = slot
            self.taken += 1
            self.growth += 1

    def append(self, txn: Transaction, head: Head, steps: list[Step]) -> None:
        txn.put(keys.key(head.number, Kind.TAIL, self.records), msgpack.packb(steps))
        txn.put(keys.key(head.number, Kind.TIP), TIP.pack(head.version, self.records + 1))
