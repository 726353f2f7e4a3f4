"""The tail: recent small writes, logged one record a commit and held in memory until they are flushed."""

from typing import NamedTuple

from pqdb.rows import format1
from pqdb.rows.head import TIP, Head, Kind, tip_key
from pqdb.store import keys
from pqdb.store.transaction import Transaction, pack, unpack
from pqdb.values.metadata import Id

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

    def __init__(self, older: "Tail | None" = None) -> None:
        self.rows: dict[int, Row | None] = dict(older.rows) if older else {}  # None for a deleted slot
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
        return {slot: row for slot, row in self.rows.items() if row is not None}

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
            for owner, growth in record["growth"].items():
                tail.space_growth[owner] = tail.space_growth.get(owner, 0) + growth
        tail.records = records
        return tail

    def _apply(
        self, slot: int, id: Id, is_new: bool, metadata: bytes | None, vectors: ChangedVectors
    ) -> None:
        self.steps.append(slot)
        earlier = self.rows.get(slot)
        if metadata is None:
            self.rows[slot], self.ids[id] = None, -1
            self.growth -= 1
            return
        self.rows[slot] = Row(id, metadata, vectors if earlier is None else earlier.vectors | vectors)
        self.bytes += sum(map(len, filter(None, vectors.values()))) + len(metadata) // METADATA_DISCOUNT
        if is_new:
            self.ids[id] = slot
            self.taken += 1
            self.growth += 1

    def append(self, txn: Transaction, head: Head, steps: list[Step], growth: dict[int, int]) -> None:
        """`growth` is by how many the rows that have each space become more."""
        txn.put(keys.key(head.number, Kind.TAIL, self.records), pack({"steps": steps, "growth": growth}))
        txn.put(tip_key(head.number), TIP.pack(head.version, self.records + 1))
