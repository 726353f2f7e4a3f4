"""Where a collection's blocks are in the map, noted as their checksums are checked. Kernels read these."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from pqdb.kernels.abi import aligned_copy
from pqdb.platform import paging
from pqdb.rows import records
from pqdb.rows.head import Blocks, SpaceKind, VectorBlocks
from pqdb.rows.parts import VectorParts
from pqdb.rows.structs import BLOCK_LEAD, MOST_PARTS
from pqdb.store import keys
from pqdb.store.transaction import Parts, Transaction

_SCAN_BYTES = 1 << 18  # so many bytes of near rows are left to the system's readahead, which is quicker


def live_blocks(live: np.ndarray, rows: int) -> np.ndarray:
    """For each block, whether it exists."""
    return np.logical_or.reduceat(live, np.arange(0, len(live), rows)) if len(live) else live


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
        for block, data in zip(missing, txn.blocks(missing, self._key), strict=True):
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

    The table then has, negated, the block's address over `BLOCK_LEAD` followed by a bit for each such part.
    """

    def __init__(self, space: VectorBlocks, slots: int, private: bool) -> None:
        super().__init__(space, SpaceKind.VECTORS, slots, private)
        self.parts = VectorParts(space)
        self.row_bytes = self.parts.row_bytes

    def check_rows(self, txn: Transaction, slots: np.ndarray) -> None:
        blocks, places = np.divmod(slots.astype(np.int64, copy=False), self.rows)
        known = self.addresses[blocks]
        if not txn.is_cold:
            return self.resolve(txn, np.unique(blocks[known <= 0]).tolist())
        lacking = np.where(known <= 0, self.parts.needed(places) & ~-known, 0)  # a bit for each part
        wanted = defaultdict[int, int](int)
        for entry in np.unique((blocks << MOST_PARTS | lacking)[lacking != 0]).tolist():
            wanted[entry >> MOST_PARTS] |= entry % (1 << MOST_PARTS)
        count, every_part = self.parts.count, (1 << self.parts.count) - 1
        few = [block for block, bits in wanted.items() if 2 * bits.bit_count() <= count]
        parts = [
            Parts(
                self._key(block),
                self.parts.edges,
                sums,
                [at for at in range(count) if wanted[block] >> at & 1],
            )
            for block, sums in zip(few, self.parts.sums(txn, few), strict=True)
        ]
        for block, address in zip(few, txn.check_parts(parts), strict=True):
            if address:
                entry = address // BLOCK_LEAD << MOST_PARTS | wanted.pop(block)
                if (old := self.addresses[block]) <= 0:  # no call, so no other thread, until it is set
                    entry |= -old
                    self.addresses[block] = address if entry & every_part == every_part else -entry
        self.resolve(txn, wanted)

    def row_addresses(self, txn: Transaction, slots: np.ndarray) -> np.ndarray:
        """Check the slots' vectors and, while cold, have the disk start on them."""
        is_scan = len(slots) * self.row_bytes >= _SCAN_BYTES and 2 * len(slots) > np.ptp(slots)
        if is_scan or not txn.is_cold:
            starts, places = self.locate(txn, slots)
            return starts + places * self.row_bytes
        self.check_rows(txn, slots)
        blocks, places = np.divmod(slots.astype(np.int64, copy=False), self.rows)
        known = self.addresses[blocks]
        addresses = np.where(known > 0, known, (-known >> MOST_PARTS) * BLOCK_LEAD) + places * self.row_bytes
        _request_rows(np.sort(addresses), self.row_bytes)
        return addresses


def _request_rows(addresses: np.ndarray, row_bytes: int) -> None:
    """For sorted addresses, with one request for each run of near ones."""
    if len(addresses):
        breaks = np.flatnonzero(np.diff(addresses) > row_bytes + paging.PAGE)
        firsts, lasts = addresses[np.append(0, breaks + 1)], addresses[np.append(breaks, -1)]
        for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
            paging.request(first, last + row_bytes - first)
