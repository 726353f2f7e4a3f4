"""Which slots hold a row, and which have a vector: bits in pages, of which a write touches only its own.

They are stored from when some slot first lacks a row, or some rows first have a vector and others not.
"""

from collections.abc import Callable

import numpy as np

from pqdb.rows.head import Head, Kind, SpaceKind, VectorBlocks
from pqdb.store import keys
from pqdb.store.transaction import Transaction

PAGE_SLOTS = 32_000  # which nearly fill one of LMDB's pages


class Bits:
    """Indexed like an array of bools. It reads each page when first needed, so it lasts for one write."""

    def __init__(self, read: Callable[[int], np.ndarray]) -> None:
        self._read = read
        self._pages: dict[int, np.ndarray] = {}
        self.changed_pages: set[int] = set()

    def page(self, number: int) -> np.ndarray:
        if number not in self._pages:
            self._pages[number] = self._read(number)
        return self._pages[number]

    def __getitem__(self, slots: np.ndarray | slice) -> np.ndarray:
        if isinstance(slots, slice):
            first, last = slots.start // PAGE_SLOTS, (slots.stop - 1) // PAGE_SLOTS
            pages = (
                self.page(first)
                if first >= last
                else np.concatenate([*map(self.page, range(first, last + 1))])
            )
            return pages[slots.start - first * PAGE_SLOTS : slots.stop - first * PAGE_SLOTS]
        found = np.empty(len(slots), bool)
        for number, positions in _by_page(slots):
            found[positions] = self.page(number)[slots[positions] - number * PAGE_SLOTS]
        return found

    def changed(self, added: np.ndarray, removed: np.ndarray) -> "Bits":
        after = Bits(self.page)
        for slots, value in ((added, True), (removed, False)):
            slots = slots[self[slots] != value]
            for number, positions in _by_page(slots):
                if number not in after.changed_pages:
                    after._pages[number] = self.page(number).copy()
                    after.changed_pages.add(number)
                after._pages[number][slots[positions] - number * PAGE_SLOTS] = value
        return after


def _by_page(slots: np.ndarray) -> list[tuple[int, np.ndarray | slice]]:
    if not len(slots):
        return []
    numbers = slots // PAGE_SLOTS
    if numbers.min() == numbers.max():
        return [(int(numbers[0]), slice(None))]
    order = numbers.astype(np.min_scalar_type(numbers.max())).argsort(kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    return [(int(numbers[part[0]]), part) for part in parts]


def _page_count(slots: int) -> int:
    return -(-slots // PAGE_SLOTS)


def _packed(txn: Transaction, owner: int, kind: int, number: int) -> np.ndarray:
    return np.frombuffer(txn.get(keys.key(owner, kind, 1, number)), np.uint8)


def _stored(txn: Transaction, owner: int, kind: int, slots: int) -> Bits:
    def read(number: int) -> np.ndarray:
        if number >= _page_count(slots):
            return np.zeros(PAGE_SLOTS, bool)
        return np.unpackbits(_packed(txn, owner, kind, number), count=PAGE_SLOTS).view(bool)

    return Bits(read)


def of_array(bits: np.ndarray) -> Bits:
    def read(number: int) -> np.ndarray:
        page, part = np.zeros(PAGE_SLOTS, bool), bits[number * PAGE_SLOTS :][:PAGE_SLOTS]
        page[: len(part)] = part
        return page

    return Bits(read)


def live(txn: Transaction, head: Head) -> Bits:
    if head.count == head.slots:
        return of_array(np.broadcast_to(True, head.slots))
    if not head.has_live_bits:  # format 1 has them in one value
        return of_array(np.unpackbits(txn.load(head.number, Kind.LIVE), count=head.slots).view(bool))
    return _stored(txn, head.number, Kind.LIVE, head.slots)


def present(txn: Transaction, head: Head, space: VectorBlocks, live: Bits) -> Bits:
    if 0 < space.count < head.count:
        return _stored(txn, space.owner, SpaceKind.PRESENT, head.slots)
    return live if space.count else of_array(np.empty(0, bool))


def _save(txn: Transaction, owner: int, kind: int, bits: Bits, slots: int, slots_stored: int) -> None:
    if not slots_stored:
        txn.delete_numbers(owner, kind)
    grown = range(slots_stored // PAGE_SLOTS, _page_count(slots)) if slots > slots_stored else ()
    for number in sorted({*bits.changed_pages, *grown}):
        txn.put(
            keys.key(owner, kind, 1, number), np.packbits(bits.page(number)[: slots - number * PAGE_SLOTS])
        )


def save_live(txn: Transaction, head: Head, bits: Bits, old_slots: int) -> None:
    """The head has its new counts already."""
    if head.has_live_bits or head.count < head.slots:
        _save(txn, head.number, Kind.LIVE, bits, head.slots, old_slots if head.has_live_bits else 0)
        head.has_live_bits = True
    else:
        txn.delete_numbers(head.number, Kind.LIVE)


def save_present(txn: Transaction, head: Head, space: VectorBlocks, bits: Bits, old_slots: int) -> None:
    if space.has_present_bits or 0 < space.count < head.count:
        _save(
            txn, space.owner, SpaceKind.PRESENT, bits, head.slots, old_slots if space.has_present_bits else 0
        )
        space.has_present_bits = True


def free_slots(txn: Transaction, head: Head, wanted: int) -> np.ndarray:
    """The lowest so many below `head.slots`, or all."""
    bits, found, wanted = live(txn, head), [np.empty(0, np.int64)], min(wanted, head.slots - head.count)
    for number in range(_page_count(head.slots)):
        if sum(map(len, found)) >= wanted:
            break
        if not head.has_live_bits or _packed(txn, head.number, Kind.LIVE, number).min() < 255:
            found.append(np.flatnonzero(~bits.page(number)) + number * PAGE_SLOTS)
    return np.concatenate(found)[:wanted]
