"""Where a collection's blocks are in the map, noted as their checksums are checked. Kernels read these."""

from collections.abc import Iterable

import numpy as np

from pqdb.kernels.shapes import aligned_copy
from pqdb.rows import records
from pqdb.rows.head import Blocks, SpaceKind, VectorBlocks
from pqdb.rows.shapes import BLOCK_PARTS
from pqdb.store import keys
from pqdb.store.transaction import Transaction


def live_blocks(live: np.ndarray, rows: int) -> np.ndarray:
    """For each block, whether it exists."""
    return np.logical_or.reduceat(live, np.arange(0, len(live), rows)) if len(live) else live


def vector_dtype(keep: str) -> np.dtype:
    return np.dtype("<f2" if keep == "float16" else "<f4")


def part_edges(space: VectorBlocks) -> list[int]:
    """In bytes, where each part of a block of vectors starts, and where the last ends."""
    row_bytes = space.dim * vector_dtype(space.keep).itemsize
    return [row * row_bytes for row in (*range(0, space.rows, -(-space.rows // BLOCK_PARTS)), space.rows)]


class BlockTable:
    """An address for each block, which is above 0 once all of it is checked.

    A counting block of records has an odd number instead: twice its first id, and 1. A private table is for
    uncommitted blocks, which move, so it points to copies.
    """

    def __init__(self, blocks: Blocks, kind: int, slots: int, private: bool) -> None:
        self._blocks, self._kind, self.rows, self._private = blocks, kind, blocks.rows, private
        self.addresses = np.zeros(-(-slots // self.rows), np.int64)
        self._copies: dict[int, np.ndarray] = {}
        self.complete = False

    def inherit(self, older: "BlockTable") -> None:
        if (changed := self._blocks.written_since(older._blocks)) is not None:
            self.addresses[: len(older.addresses)] = older.addresses
            self.addresses[changed[changed < len(self.addresses)]] = 0
            self._copies = {block: copy for block, copy in older._copies.items() if self.addresses[block]}

    def _key(self, block: int) -> bytes:
        return keys.key(self._blocks.owner, self._kind, block)

    def _note(self, block: int, data: np.ndarray) -> None:
        if (first := records.first_of_counting(data)) is not None:
            self.addresses[block] = 2 * first + 1
            return
        if self._private:
            data = self._copies[block] = aligned_copy(data)
        self.addresses[block] = data.ctypes.data

    def read(self, txn: Transaction, block: int) -> np.ndarray:
        is_new = self.addresses[block] <= 0
        data = txn.block(self._key(block), is_new)
        if is_new:
            self._note(block, data)
        return data

    def resolve(self, txn: Transaction, blocks: Iterable[int]) -> None:
        missing = [block for block in dict.fromkeys(blocks) if self.addresses[block] <= 0]
        for block, data in zip(missing, txn.blocks(list(map(self._key, missing))), strict=True):
            if self.addresses[block] <= 0:  # another thread's kernel may be reading a copy
                self._note(block, data)

    def locate(self, txn: Transaction, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The address of each slot's block, and its place there."""
        blocks, places = np.divmod(slots.astype(np.int64, copy=False), self.rows)
        addresses = self.addresses[blocks]
        if addresses.min(initial=1) <= 0:
            self.resolve(txn, np.unique(blocks[addresses <= 0]).tolist())
            addresses = self.addresses[blocks]
        return addresses, places

    def resolve_all(self, txn: Transaction, live: np.ndarray) -> None:
        if not self.complete:
            self.resolve(txn, np.flatnonzero(live_blocks(live, self.rows) & (self.addresses <= 0)).tolist())
            self.complete = True


class VectorTable(BlockTable):
    """While cold, only the parts that hold wanted rows are read and checked.

    The table then has, negated, the block's address followed by a bit for each part that is checked.
    """

    def __init__(self, space: VectorBlocks, slots: int, private: bool) -> None:
        super().__init__(space, SpaceKind.VECTORS, slots, private)
        self._space, self.row_bytes = space, space.dim * vector_dtype(space.keep).itemsize

    def row_addresses(self, txn: Transaction, slots: np.ndarray) -> np.ndarray:
        starts, places = self.locate(txn, slots)
        return starts + places * self.row_bytes
