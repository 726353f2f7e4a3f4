"""The parts of blocks of vectors, and their checksums, by which a cold read takes a page and not a block.

A part is a page of the block, or as many pages as keep the parts within `MOST_PARTS`. The checksums of many
blocks share one value, so a search soon has them all. They only spare reading: where they are absent, as
in format 1, or do not match, the block is checked whole.
"""

import itertools
from collections.abc import Iterable

import numpy as np

from pqdb.rows.head import SpaceKind, VectorBlocks
from pqdb.rows.structs import BLOCK_LEAD, MOST_PARTS
from pqdb.store import keys
from pqdb.store.transaction import Transaction

_LEAST_SHIFT, _SUMS_A_VALUE = 12, 1000


class VectorParts:
    def __init__(self, space: VectorBlocks) -> None:
        self._owner, self.row_bytes = space.owner, space.row_bytes
        size = space.rows * self.row_bytes
        self.shift = max(_LEAST_SHIFT, ((BLOCK_LEAD + size - 1) // MOST_PARTS).bit_length())
        self.edges = [0, *range((1 << self.shift) - BLOCK_LEAD, size, 1 << self.shift), size]  # in bytes
        self.count = len(self.edges) - 1
        self._blocks_a_value = _SUMS_A_VALUE // self.count
        self._known: dict[int, np.ndarray] = {}

    def needed(self, places: np.ndarray) -> np.ndarray:
        """For rows of a block, a bit for each part that they lie in."""
        offsets = BLOCK_LEAD + places * self.row_bytes
        return (2 << (offsets + self.row_bytes - 1 >> self.shift)) - (1 << (offsets >> self.shift))

    def _key(self, number: int) -> bytes:
        return keys.key(self._owner, SpaceKind.VECTOR_SUMS, number)

    def _read(self, txn: Transaction, number: int) -> np.ndarray:
        stored = txn.get(self._key(number)) if txn.has(self._key(number)) else b""
        return np.frombuffer(stored, "<u4").reshape(-1, self.count).copy()

    def sums(self, txn: Transaction, blocks: Iterable[int]) -> list[list[int]]:
        places = [divmod(block, self._blocks_a_value) for block in blocks]
        missing = {number for number, _ in places if number not in self._known}
        txn.request(list(map(self._key, missing)))
        self._known.update({number: self._read(txn, number) for number in missing})
        return [self._known[number][place : place + 1].ravel().tolist() for number, place in places]

    def save(self, txn: Transaction, sums: dict[int, list[int]]) -> None:
        """By block, in order."""
        for number, blocks in itertools.groupby(sums, lambda block: block // self._blocks_a_value):
            new, old = (
                {block % self._blocks_a_value: sums[block] for block in blocks},
                self._read(txn, number),
            )
            stored = np.zeros((max(len(old), max(new) + 1), self.count), "<u4")
            stored[: len(old)], stored[list(new)] = old, list(new.values())
            txn.put(self._key(number), stored)
