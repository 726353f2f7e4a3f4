"""A collection as one transaction sees it: stored blocks, with the tail laid over them."""

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from pqdb.errors import NotFound
from pqdb.kernels import loader
from pqdb.kernels.abi import address_of
from pqdb.quantize.codec import Codec
from pqdb.rows import blocks, compression, patches, records
from pqdb.rows.cache import Cache
from pqdb.rows.head import VectorBlocks
from pqdb.rows.stored import Stored
from pqdb.rows.structs import Records, Vectors
from pqdb.rows.tail import ExpiredTail, Tail
from pqdb.store.transaction import Transaction
from pqdb.values.forms import FORMS
from pqdb.values.metadata import Id
from pqdb.values.metrics import METRICS

Value = TypeVar("Value")


def _overlay(stored: np.ndarray, size: int, changed: Mapping[int, Any], expired: np.ndarray) -> np.ndarray:
    """A new mask, in which a changed slot is set unless it maps to None, and an expired one is not."""
    mask = np.zeros(size, bool)
    mask[: len(stored)] = stored
    mask[list(changed)] = [each is not None for each in changed.values()]
    mask[expired] = False
    return mask


def _split(slots: np.ndarray, changed: Mapping[int, Any]) -> tuple[Any, Iterator[tuple[int, Any]]]:
    """The positions of the unchanged slots, and what the others map to, each with its position."""
    if not changed:
        return slice(None), iter(())
    recent = np.fromiter(map(changed.__contains__, slots.tolist()), bool, len(slots))
    return ~recent, ((at, changed[slots[at]]) for at in np.flatnonzero(recent).tolist())


class View:
    """Its contents never change, so threads share it. Use it only under a transaction that gave it."""

    def __init__(self, stored: Stored, tail: Tail) -> None:
        self.stored, self.tail, self.head = stored, tail, stored.head
        self.order = self.head.version, tail.records
        self.count = self.head.count + tail.growth
        self.slot_limit = self.head.slots + tail.taken  # no slot is this high
        # Plans outlive the commits that only add to the tail. What they prepare for one view does not.
        self.plans: Cache[Any, Any] = stored.remember(("plans",), Cache)
        self.prepared: Cache[Any, Any] = Cache()
        self.drift: Any = None  # a `keeping.Drift` from an earlier view, on which searches may yet run
        self.period: Any = None  # the last `expiry.Period` that a call fell into
        self._known: dict[Any, Any] = {}

    def remember(self, name: Any, make: Callable[[], Value]) -> Value:
        """A value made once for this view. It must not refer to the view, or both would outlive their use."""
        if name not in self._known:
            return self._known.setdefault(name, make())
        return self._known[name]

    def find(self, txn: Transaction, ids: Sequence[Id]) -> np.ndarray:
        """int64 slots, -1 for an unknown id."""
        slots, recent = self.stored.ids(txn).find(txn, ids), self.tail.ids
        if recent and type(ids) is array:  # of int64, which NumPy compares several times as fast as a dict
            known, known_slots = self.remember("recent numbers", self._recent_numbers)
            if len(known):
                numbers = np.frombuffer(ids, np.int64)
                places = known[:-1].searchsorted(numbers)
                np.copyto(slots, known_slots[places], where=known[places] == numbers)
        elif recent and not recent.keys().isdisjoint(ids):
            for position, id in enumerate(ids):
                if id in recent:
                    slots[position] = recent[id]
        if isinstance(self.tail, ExpiredTail):
            slots[self.tail.expired_slots.mask[slots]] = -1
        return slots

    def _recent_numbers(self) -> np.ndarray:
        """The int ids that the tail adds or deletes, sorted, and their slots."""
        pairs = sorted(pair for pair in self.tail.ids.items() if type(pair[0]) is int)
        return np.array(pairs, np.int64).reshape(-1, 2).T.copy()

    def find_one(self, txn: Transaction, id: Id) -> int:
        if id in self.tail.ids:
            return self.tail.ids[id]
        stored_ids = self._known.get("ids") or self.remember("ids", lambda: self.stored.ids(txn))
        slot = stored_ids.find_one(txn, id)
        return -1 if isinstance(self.tail, ExpiredTail) and slot in self.tail.expired_slots else slot

    def find_all(self, txn: Transaction, ids: Sequence[Id], argument: str) -> np.ndarray:
        """`find`, where an unknown id is an error in the argument."""
        slots = self.find(txn, ids)
        if len(slots) and slots.min() < 0:
            row = int(slots.argmin())
            raise NotFound(f"there is no row with the id {ids[row]!r}", argument=argument, row=row)
        return slots

    def unused_slots(self, txn: Transaction, count: int) -> np.ndarray:
        free, taken = self.stored.free_slots(txn, self.tail.taken + count), self.tail.taken
        slots = np.arange(self.head.count + taken, self.head.count + taken + count)
        if taken < len(free):
            slots[: len(free) - taken] = free[taken : taken + count]
        return slots

    def live(self, txn: Transaction) -> np.ndarray:
        """A new array of whether each slot holds a row."""
        return _overlay(self.stored.live(txn), self.slot_limit, self.tail.logged, self.tail.expired)

    def records(self, txn: Transaction, slots: np.ndarray) -> tuple[list[Id], list[bytes]]:
        """The ids and packed metadata of live slots."""
        unchanged, recent = _split(slots, self.tail.logged)
        numbers, stored = blocks.gather_records(txn, self.stored.records, self.head, slots[unchanged])
        ids, metadata = numbers.tolist(), stored
        if any(stored):
            ids, metadata = list(map(records.id_of, ids, stored)), list(map(records.metadata_of, stored))
        for position, row in recent:
            ids.insert(position, row.id)
            metadata.insert(position, row.metadata)
        return ids, metadata

    def record_fields(self, txn: Transaction) -> dict[str, Any]:
        """The fields of `structs.Records`."""

        def describe() -> dict[str, Any]:
            recent = dict(sorted(self.tail.live_rows().items()))
            block = records.join_block(
                records.id_numbers([row.id for row in recent.values()]),
                [records.make_record(row.id, row.metadata) for row in recent.values()],
            )
            return patches.kernel_fields(txn, self.head) | {
                "paging": self.stored.paging,
                "record_rows": self.head.records.rows,
                "record_blocks": self.stored.records.addresses,
                "recent_count": len(recent),
                "recent_slots": np.array(list(recent), np.int32),
                "recent_records": np.frombuffer(block, np.uint8),
            }

        return self.remember("record fields", describe)

    def kernel_records(self, txn: Transaction) -> Records:
        return self._known.get("records") or self.remember(
            "records", lambda: Records(**self.record_fields(txn))
        )


class SpaceView:
    """One space of a view."""

    def __init__(self, view: View, blocks: VectorBlocks) -> None:
        self.view, self.blocks, self.table = view, blocks, view.stored.vectors[blocks.owner]
        self.dim, self.metric, self.keep = blocks.dim, blocks.metric, blocks.keep
        self.form = FORMS[blocks.keep]
        self.count = blocks.count + view.tail.space_growth.get(blocks.owner, 0)

    @property
    def is_whole(self) -> bool:
        """Whether every row has it."""
        return self.count == self.view.count

    def changed(self) -> Mapping[int, bytes | None]:
        """The slots whose stored vector the tail overrides: with another, or with None."""
        return self.view.tail.and_expired(self.logged())

    def overridden(self) -> np.ndarray:
        """The int32 slots of `changed` that lie in the blocks."""
        logged = [slot for slot in self.logged() if slot < self.view.head.slots]
        return np.concatenate([np.array(logged, np.int32), self.view.tail.expired])

    def logged(self) -> dict[int, bytes | None]:
        """`changed` without most of the expired slots, which is enough for a look at live ones."""
        owner, rows = self.blocks.owner, self.view.tail.logged
        if not rows:
            return {}
        return self.view.remember(
            (owner, "changed"),
            lambda: {
                slot: row and row.vectors[owner]
                for slot, row in rows.items()
                if row is None or owner in row.vectors
            },
        )

    def stored_present(self, txn: Transaction) -> np.ndarray:
        return self.view.stored.present(txn, self.blocks)

    def present(self, txn: Transaction) -> np.ndarray:
        """A new array of whether each slot has a vector."""
        return _overlay(self.stored_present(txn), self.view.slot_limit, self.logged(), self.view.tail.expired)

    def has(self, txn: Transaction, slots: np.ndarray) -> np.ndarray:
        """For live slots."""
        if self.is_whole:
            return np.ones(len(slots), bool)
        return self.view.remember((self.blocks.owner, "present"), lambda: self.present(txn))[slots]

    def count_among(self, txn: Transaction, slots: np.ndarray) -> int:
        """How many of some live slots have a vector."""
        return len(slots) if self.is_whole else int(np.count_nonzero(self.has(txn, slots)))

    def read_stored(self, txn: Transaction, slots: np.ndarray) -> np.ndarray:
        """`read`, as if there were no tail."""
        if not self.blocks.is_in_blocks:
            return self.view.head.vector_index(self.blocks.owner).decode(txn, self.view, slots)
        kept = self.read_kept(txn, slots)
        return (
            self.codec(txn).decode(kept) if self.blocks.is_compressed else kept.astype(np.float32, copy=False)
        )

    def read_kept(self, txn: Transaction, slots: np.ndarray) -> np.ndarray:
        """Stored rows in a form that can be written again without loss."""
        return blocks.read_kept(txn, self.table, self.blocks, slots)

    def codec(self, txn: Transaction) -> Codec:
        return compression.codec_of(txn, self.view.stored, self.blocks)

    @property
    def prepared_values(self) -> int:
        """The float64s that `distances.prepare_query` writes."""
        return self.dim + -self.dim % 64 if self.blocks.is_compressed or self.blocks.bit_count else 0

    def query_packer(self, txn: Transaction) -> Callable[[np.ndarray], bytes]:
        """For the kernel `measure`: from a checked query to its bytes, followed by its prepared form."""
        if not (size := self.prepared_values):
            return np.ndarray.tobytes
        vectors, prepare = self.kernel_vectors(txn), loader.kernel("rows.distances.prepare_query").raw

        def packed(query: np.ndarray) -> bytes:
            given, prepared = query.tobytes(), np.empty(size)
            prepare(vectors.address, given, address_of(prepared))
            return given + prepared.tobytes()

        return packed

    def kernel_vectors(self, txn: Transaction) -> Vectors:
        return self.view.remember((self.blocks.owner, "vectors"), lambda: Vectors(**self.kernel_fields(txn)))

    def read(self, txn: Transaction, slots: np.ndarray) -> np.ndarray:
        """float32 copies for slots that have a vector; decoded if the vectors were dropped.

        Matrices come as a 1-D array of objects.
        """
        unchanged, recent = _split(slots, self.logged())
        stored = self.read_stored(txn, slots[unchanged])
        if len(stored) == len(slots):
            return stored
        vectors = np.empty((len(slots), self.dim), np.float32)
        vectors[unchanged] = stored
        for position, vector in recent:
            vectors[position] = np.frombuffer(vector, "<f4")
        return vectors

    def kernel_fields(self, txn: Transaction) -> dict[str, Any]:
        """The fields of `structs.Vectors`."""
        recent = {slot: vector for slot, vector in sorted(self.logged().items()) if vector is not None}
        decoder = {"decoder": self.codec(txn).decoder} if self.blocks.is_compressed else {}
        return (
            self.view.record_fields(txn)
            | decoder
            | {
                "dim": self.dim,
                "metric": METRICS[self.metric].code,
                "form": self.form.code,
                "row_bytes": self.table.row_bytes,
                "bit_count": self.blocks.bit_count,
                "slots": self.view.head.slots,
                "vector_rows": self.blocks.rows,
                "part_shift": self.table.parts.shift,
                "vector_blocks": self.table.addresses,
                "tail_count": len(recent),
                "tail_slots": np.array(list(recent), np.int32),
                "tail_vectors": np.frombuffer(b"".join(recent.values()), np.float32),
            }
        )
