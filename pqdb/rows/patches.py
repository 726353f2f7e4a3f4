"""Records of scattered rows, stored side by side, so that changing one does not rewrite its block.

A patch is sorted slots and one block of their records. A slot's newest patch overrides its block, so a slot
that has one gets another with each change, until upkeep folds them into the blocks.
"""

from typing import Any

import numpy as np

from pqdb.rows import records
from pqdb.rows.head import Head, Kind
from pqdb.store.transaction import Transaction


class _Spans(np.ndarray):
    """Addresses, which keep alive what they point to."""

    blocks: Any


class Patches:
    """Those of one head, in memory. Never changed once made."""

    def __init__(self, txn: Transaction, head: Head, older: "Patches | None") -> None:
        self.numbers = range(head.folded + 1, head.patches + 1)
        if older is not None and (
            older.numbers.start != self.numbers.start or older.numbers.stop > self.numbers.stop
        ):
            older = None
        self.blocks: list[tuple[np.ndarray, int]] = list(older.blocks) if older else []  # each with its rows
        slots = [older.slots if older else np.empty(0, np.int32)]
        places = [older.places if older else np.empty((0, 2), np.int32)]
        spans = [older.spans if older else np.empty((0, 2), np.int64)]
        for number in self.numbers[len(self.blocks) :]:
            some, block = txn.load(head.number, Kind.PATCH, number)
            slots.append(some)
            places.append(
                np.stack([np.full(len(some), len(self.blocks)), np.arange(len(some))], 1, dtype="i4")
            )
            spans.append(np.array([[block.ctypes.data, len(some)]]))
            self.blocks.append((block, len(some)))
        joined = np.concatenate(slots)
        order = joined.argsort(kind="stable")
        order = order[np.diff(joined[order], append=-1) != 0]
        self.slots: np.ndarray = joined[order]  # sorted
        self.places: np.ndarray = np.concatenate(places).take(
            order, axis=0
        )  # each one's patch, and place in it
        self.spans: _Spans = np.concatenate(spans).view(_Spans)  # each patch's address and rows
        self.spans.blocks = self.blocks

    def __deepcopy__(self, _: Any) -> "Patches":
        return self

    def find(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions of those of the slots that are patched, and their `places`."""
        found = self.slots[:-1].searchsorted(slots.astype(np.int32))
        positions = np.flatnonzero(self.slots[found] == slots) if len(self.slots) else found[:0]
        return positions, self.places[found[positions]]

    def lay_over(self, slots: np.ndarray, numbers: np.ndarray, stored: list[bytes]) -> None:
        """Correct the id numbers and records that the blocks hold for these slots."""
        positions, places = self.find(slots)
        for position, (patch, place) in zip(positions.tolist(), places.tolist(), strict=True):
            block, rows = self.blocks[patch]
            numbers[position], stored[position] = records.one_of_block(block, rows, place)


def of(txn: Transaction, head: Head) -> Patches | None:
    """A head passes what it has read on to its copies and successors."""
    if head.folded == head.patches:
        return None
    known = head.known_patches
    if known is None or known.numbers != range(head.folded + 1, head.patches + 1):
        known = head.known_patches = Patches(txn, head, known)
    return known


def kernel_fields(txn: Transaction, head: Head) -> dict[str, Any]:
    """Those of `structs.Records`."""
    if (known := of(txn, head)) is None:
        return {}
    arrays = {"patched_slots": known.slots, "patched_places": known.places, "patch_spans": known.spans}
    return {"patched_count": len(known.slots), **arrays}


def add(txn: Transaction, head: Head, slots: np.ndarray, numbers: np.ndarray, new: list[bytes]) -> None:
    order = slots.argsort()
    block = records.join_block(numbers[order], [new[position] for position in order.tolist()])
    head.patches, head.patched = head.patches + 1, head.patched + len(slots)
    txn.save(
        head.number, Kind.PATCH, head.patches, [slots[order].astype("<i4"), np.frombuffer(block, np.uint8)]
    )


def drop(txn: Transaction, head: Head, last: int) -> None:
    """The blocks have been brought up to date for the slots of the patches up to this one."""
    if last > head.folded and (known := of(txn, head)):
        head.patched = sum(rows for _, rows in known.blocks[last - head.folded :])
        txn.delete_numbers(head.number, Kind.PATCH, 0, last + 1)
        head.folded, head.known_patches = last, None
