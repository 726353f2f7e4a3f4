"""Vectors and records, in blocks of consecutive slots. A block exists while one of its rows is live."""

import ctypes
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from pqdb.kernels import loader
from pqdb.kernels.shapes import aligned_copy
from pqdb.kernels.threads import in_chunks
from pqdb.storage import records
from pqdb.storage.catalog import Head
from pqdb.store import keys
from pqdb.store.keys import Kind
from pqdb.store.pages import PAGE_HEADER
from pqdb.store.transaction import BLOCK_HEADER, Transaction

_OVERHEAD = PAGE_HEADER + BLOCK_HEADER
_RECORD_BLOCK_BYTES = 16384
_GATHER, _FIND = "kernels.dense.gather", "kernels.dense.find_records"
_FEWEST_GATHERED, _WORTH_COMPILING = 8, 12_800  # slots a call, and rows in the collection
ReadBlock = Callable[[int], np.ndarray]


def vector_dtype(head: Head) -> np.dtype:
    return np.dtype("<f2" if head.settings.keep == "float16" else "<f4")


def vector_rows_for(row_bytes: int, page_size: int) -> int:
    """Rows a block: about 32 KiB, since a write rewrites whole blocks, and nearly filling its pages."""
    rows = max(4, (32768 - _OVERHEAD) // row_bytes)
    while -(rows * row_bytes + _OVERHEAD) % page_size > 0.025 * rows * row_bytes:
        rows += 1
    return rows


def record_rows_for(mean_record_bytes: float, page_size: int) -> int:
    return int(np.clip(_RECORD_BLOCK_BYTES // (12 + mean_record_bytes), 1, (page_size - _OVERHEAD) // 12))


def by_block(slots: np.ndarray, rows: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each block that the slots fall in: its number, their positions in `slots`, their places in it."""
    order = slots.argsort(kind="stable")
    blocks, places = np.divmod(slots[order], rows)
    edges = [0, *(np.flatnonzero(blocks[1:] != blocks[:-1]) + 1).tolist(), len(slots)] if len(slots) else []
    for start, stop, block in zip(edges, edges[1:], blocks[edges[:-1]].tolist(), strict=False):
        yield block, order[start:stop], places[start:stop]


def live_blocks(live: np.ndarray, rows: int) -> np.ndarray:
    """For each block, whether it exists."""
    return np.logical_or.reduceat(live, np.arange(0, len(live), rows)) if len(live) else live


class BlockTable:
    """The addresses of one kind of block, each filled in when its checksum has been checked.

    A private table is for uncommitted blocks, which move, so it points to copies.
    """

    def __init__(self, head: Head, kind: Kind, rows: int, private: bool) -> None:
        self._collection, self._kind, self.rows, self._private = head.number, kind, rows, private
        self.addresses = np.zeros(-(-head.slots // rows), np.int64)
        self._copies: dict[int, np.ndarray] = {}
        self.complete = False

    def inherit(self, older: "BlockTable", changed_slots: np.ndarray) -> None:
        self.addresses[: len(older.addresses)] = older.addresses
        self.addresses[changed_slots // self.rows] = 0
        self._copies = {block: copy for block, copy in older._copies.items() if self.addresses[block]}

    def read(self, txn: Transaction, block: int) -> np.ndarray:
        known = self.addresses[block]
        data = txn.block(keys.key(self._collection, self._kind, block), not known)
        if not known:
            if self._private:
                data = self._copies[block] = aligned_copy(data)
            self.addresses[block] = data.ctypes.data
        return data

    def resolve(self, txn: Transaction, blocks: Iterable[int]) -> None:
        for block in blocks:
            if not self.addresses[block]:
                self.read(txn, block)

    def locate(self, txn: Transaction, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The address of each slot's block, and its place there."""
        blocks, places = np.divmod(slots.astype(np.int64, copy=False), self.rows)
        addresses = self.addresses[blocks]
        if not addresses.all():
            self.resolve(txn, np.unique(blocks[addresses == 0]).tolist())
            addresses = self.addresses[blocks]
        return addresses, places

    def resolve_all(self, txn: Transaction, live: np.ndarray) -> None:
        if not self.complete:
            self.resolve(txn, np.flatnonzero(live_blocks(live, self.rows) & (self.addresses == 0)).tolist())
            self.complete = True


def _vectors_in(block: np.ndarray, head: Head) -> np.ndarray:
    return np.ndarray((head.vector_rows, head.settings.dim), vector_dtype(head), block)


def _suits_kernel(name: str, head: Head, slots: np.ndarray) -> bool:
    return len(slots) >= _FEWEST_GATHERED and (head.count >= _WORTH_COMPILING or loader.is_ready(name))


def read_vectors(txn: Transaction, table: BlockTable, head: Head, slots: np.ndarray) -> np.ndarray:
    dim, dtype = head.settings.dim, vector_dtype(head)
    vectors = np.empty((len(slots), dim), np.float32)
    if not _suits_kernel(_GATHER, head, slots):
        for block, positions, places in by_block(slots, table.rows):
            vectors[positions] = _vectors_in(table.read(txn, block), head)[places]
        return vectors
    blocks, places = table.locate(txn, slots)
    addresses = blocks + places * (dim * dtype.itemsize)

    def gather(start: int, stop: int) -> None:
        loader.kernel(_GATHER)(
            addresses[start:stop], stop - start, dim, dtype.itemsize == 2, vectors[start:stop]
        )

    in_chunks(gather, len(slots), 1 + (1 << 19) // dim)
    return vectors


def read_records(read: ReadBlock, head: Head, slots: np.ndarray) -> tuple[np.ndarray, list[bytes]]:
    numbers, found = np.empty(len(slots), "<i8"), np.empty(len(slots), object)
    for block, positions, places in by_block(slots, head.record_rows):
        numbers[positions], some = records.split_block(read(block), head.record_rows, places)
        found[positions] = np.array(some, object)
    return numbers, found.tolist()


def gather_records(
    txn: Transaction, table: BlockTable, head: Head, slots: np.ndarray
) -> tuple[np.ndarray, list[bytes]]:
    """`read_records` through a table, quickly also for scattered slots."""
    if not _suits_kernel(_FIND, head, slots):
        return read_records(lambda block: table.read(txn, block), head, slots)
    numbers, spans = np.empty(len(slots), np.int64), np.empty((len(slots), 2), np.int64)
    loader.kernel(_FIND)(*table.locate(txn, slots), len(slots), table.rows, numbers, spans)
    if not spans[:, 1].any():
        return numbers, [b""] * len(slots)
    return numbers, list(itertools.starmap(ctypes.string_at, spans.tolist()))


def reader(txn: Transaction, head: Head, kind: Kind) -> ReadBlock:
    """Reads blocks without a table, as a writer must."""
    return lambda block: txn.block(keys.key(head.number, kind, block))


def _has_rows(live: np.ndarray, block: int, rows: int) -> bool:
    return bool(live[block * rows : (block + 1) * rows].any())


def write_vectors(
    txn: Transaction,
    head: Head,
    was_live: np.ndarray,
    slots: np.ndarray,
    vectors: np.ndarray,
    on_rows: Callable[[int], None],
) -> None:
    rows, dtype = head.vector_rows, vector_dtype(head)
    for block, positions, places in by_block(slots, rows):
        key = keys.key(head.number, Kind.VECTORS, block)
        if len(places) == rows:
            stored = vectors.take(positions, axis=0).astype(dtype, copy=False)
        else:
            exists = _has_rows(was_live, block, rows)
            stored = (
                _vectors_in(txn.block(key), head).copy()
                if exists
                else np.zeros((rows, head.settings.dim), dtype)
            )
            stored[places] = vectors[positions]
        txn.put_block(key, stored)
        on_rows(len(places))


def write_records(
    txn: Transaction,
    head: Head,
    was_live: np.ndarray,
    slots: np.ndarray,
    numbers: np.ndarray,
    new: list[bytes],
) -> None:
    rows = head.record_rows
    are_all_empty = not head.record_bytes and not any(new)  # int ids without metadata
    head.record_bytes += sum(map(len, new))
    for block, positions, places in by_block(slots, rows):
        key = keys.key(head.number, Kind.RECORDS, block)
        stored_numbers, stored = np.zeros(rows, "<i8"), [b""] * rows
        if _has_rows(was_live, block, rows):
            stored_numbers, stored = records.split_block(txn.block(key), rows)
            head.record_bytes -= sum(len(stored[place]) for place in places.tolist())
        stored_numbers[places] = numbers[positions]
        if are_all_empty:
            txn.put_block(key, stored_numbers, bytes(4 * rows))
            continue
        for place, position in zip(places.tolist(), positions.tolist(), strict=True):
            stored[place] = new[position]
        txn.put_block(key, records.join_block(stored_numbers, stored))


def fit_record_blocks(txn: Transaction, head: Head, live: np.ndarray, mean_record_bytes: float) -> None:
    """Cut the records into blocks anew if their size has made the blocks far too large or small."""
    rows = record_rows_for(mean_record_bytes, txn.page_size)
    if head.record_rows / 4 < rows < head.record_rows * 4 and live.any():
        return
    slots = np.flatnonzero(live)
    numbers, stored = read_records(reader(txn, head, Kind.RECORDS), head, slots)
    txn.delete_numbers(head.number, Kind.RECORDS)
    head.record_rows, head.record_bytes, head.record_layout = rows, 0, head.record_layout + 1
    write_records(txn, head, live[:0], slots, numbers, stored)


def drop_empty_blocks(txn: Transaction, head: Head, live: np.ndarray, deleted: np.ndarray) -> None:
    for kind, rows in ((Kind.VECTORS, head.vector_rows), (Kind.RECORDS, head.record_rows)):
        for block in np.unique(deleted // rows).tolist():
            if not _has_rows(live, block, rows):
                txn.delete(keys.key(head.number, kind, block))
