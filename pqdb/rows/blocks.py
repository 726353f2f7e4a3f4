"""Vectors and records, in blocks of consecutive slots. A block exists while one of its rows is in use."""

import ctypes
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from pqdb.kernels import loader
from pqdb.kernels.fallback import Fallback
from pqdb.kernels.threads import in_chunks
from pqdb.rows import bits, patches, records
from pqdb.rows.head import Blocks, Head, Kind, SpaceKind, VectorBlocks
from pqdb.rows.parts import VectorParts
from pqdb.rows.tables import BlockTable, VectorTable
from pqdb.store import keys
from pqdb.store.pages import PAGE_HEADER
from pqdb.store.transaction import BLOCK_HEADER, Transaction
from pqdb.values.forms import FORMS

_OVERHEAD = PAGE_HEADER + BLOCK_HEADER
_RECORD_BLOCK_BYTES, _VECTOR_BLOCK_BYTES = 16384, 32768
_FEWEST_VECTORS = 4  # in a block
_MOST_WASTE = 0.025  # the share of a block of vectors that its last page may leave unused
_ENTRY_BYTES = 12  # beside each record: an int64 id and the int32 end
_MOST_MISFIT = 4  # the factor by which blocks of records may be too large or too small
_GATHER, _FIND = "rows.kernels.gather", "rows.kernels.find_records"
_FEWEST_GATHERED = 8  # slots, for which a kernel's call pays
_FIRST = np.zeros(1, np.int64)
Flags = np.ndarray | bits.Bits  # a bool for each slot
ReadBlock = Callable[[int], np.ndarray]


def vector_rows_for(row_bytes: int, page_size: int) -> int:
    """Rows a block: about 32 KiB, since a write rewrites whole blocks, and nearly filling its pages."""
    rows = max(_FEWEST_VECTORS, (_VECTOR_BLOCK_BYTES - _OVERHEAD) // row_bytes)
    while -(rows * row_bytes + _OVERHEAD) % page_size > _MOST_WASTE * rows * row_bytes:
        rows += 1
    return rows


def record_rows_for(mean_record_bytes: float, page_size: int) -> int:
    return int(
        np.clip(
            _RECORD_BLOCK_BYTES // (_ENTRY_BYTES + mean_record_bytes),
            1,
            (page_size - _OVERHEAD) // _ENTRY_BYTES,
        )
    )


def by_block(slots: np.ndarray, rows: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each block that the slots fall in: its number, their positions in `slots`, their places in it."""
    if len(slots) == 1:
        yield int(slots[0]) // rows, _FIRST, slots % rows
        return
    order = slots.argsort(kind="stable")
    blocks, places = np.divmod(slots[order], rows)
    edges = [0, *(np.flatnonzero(blocks[1:] != blocks[:-1]) + 1).tolist(), len(slots)] if len(slots) else []
    for start, stop, block in zip(edges, edges[1:], blocks[edges[:-1]].tolist(), strict=False):
        yield block, order[start:stop], places[start:stop]


def _kept_like(space: VectorBlocks) -> tuple[int, np.dtype]:
    """How many values a row has in a block, and their type."""
    return (space.code_bytes, np.dtype("u1")) if space.is_compressed else (space.dim, FORMS[space.keep].dtype)


def _vectors_in(block: np.ndarray, space: VectorBlocks) -> np.ndarray:
    width, dtype = _kept_like(space)
    return np.ndarray((space.rows, width), dtype, block)


def suits_kernel(name: str, rows: int, slots: np.ndarray) -> bool:
    """Whether to read the slots with a kernel, for which a small collection must not wait."""
    return len(slots) >= _FEWEST_GATHERED and not Fallback(name).applies(rows)


def _read_kept(read: ReadBlock, space: VectorBlocks, slots: np.ndarray) -> np.ndarray:
    width, dtype = _kept_like(space)
    kept = np.empty((len(slots), width), dtype)
    for block, positions, places in by_block(slots, space.rows):
        kept[positions] = _vectors_in(read(block), space)[places]
    return kept


def read_for_writer(txn: Transaction, space: VectorBlocks, slots: np.ndarray) -> np.ndarray:
    """`read_kept` without a table."""
    return _read_kept(lambda block: txn.block(keys.key(space.owner, SpaceKind.VECTORS, block)), space, slots)


def read_kept(txn: Transaction, table: VectorTable, space: VectorBlocks, slots: np.ndarray) -> np.ndarray:
    """Rows as `write_vectors` takes them: a compressed row's bytes, or values that float32 holds exactly."""
    width, dtype = _kept_like(space)
    if not suits_kernel(_GATHER, space.count, slots):
        if txn.is_cold:
            rows = [ctypes.string_at(at, table.row_bytes) for at in table.row_addresses(txn, slots).tolist()]
            return np.frombuffer(bytearray().join(rows), dtype).reshape(-1, width)
        return _read_kept(lambda block: table.read(txn, block), space, slots)
    addresses, widens = table.row_addresses(txn, slots), dtype == np.float16  # which NumPy does slowly
    kept = np.empty((len(slots), width), np.float32 if widens else dtype)

    def gather(start: int, stop: int) -> None:
        out = kept[start:stop].view(np.uint8)
        loader.kernel(_GATHER)(addresses[start:stop], stop - start, table.row_bytes, widens, out)

    in_chunks(gather, len(slots), 1 + (1 << 19) // width)
    return kept


def _read_records(read: ReadBlock, rows: int, slots: np.ndarray) -> tuple[np.ndarray, list[bytes]]:
    numbers, found = np.empty(len(slots), "<i8"), np.empty(len(slots), object)
    for block, positions, places in by_block(slots, rows):
        numbers[positions], some = records.split_block(read(block), rows, places)
        found[positions] = np.array(some, object)
    return numbers, found.tolist()


def read_records(txn: Transaction, head: Head, slots: np.ndarray) -> tuple[np.ndarray, list[bytes]]:
    """Id numbers and records without a table, as a writer must read them."""
    found = _read_records(
        lambda block: txn.block(keys.key(head.records.owner, Kind.RECORDS, block)), head.records.rows, slots
    )
    return _patched(txn, head, slots, *found)


def _patched(
    txn: Transaction, head: Head, slots: np.ndarray, numbers: np.ndarray, stored: list[bytes]
) -> tuple[np.ndarray, list[bytes]]:
    if (known := patches.of(txn, head)) is not None:
        known.lay_over(slots, numbers, stored)
    return numbers, stored


def one_record(txn: Transaction, table: BlockTable, head: Head, slot: int) -> tuple[int, bytes]:
    """`read_records` for one slot, without the cost of arrays."""
    if patches.of(txn, head) is not None:
        numbers, stored = gather_records(txn, table, head, np.array([slot]))
        return int(numbers[0]), stored[0]
    block, place = table.read(txn, slot // table.rows), slot % table.rows
    if (first := records.first_of_counting(block)) is not None:
        return first + place, b""
    return records.one_of_block(block, table.rows, place)


def gather_records(
    txn: Transaction, table: BlockTable, head: Head, slots: np.ndarray
) -> tuple[np.ndarray, list[bytes]]:
    """`read_records` through a table, quickly also for scattered slots."""
    if not suits_kernel(_FIND, head.count, slots):
        return _patched(
            txn, head, slots, *_read_records(lambda block: table.read(txn, block), table.rows, slots)
        )
    numbers, spans = np.empty(len(slots), np.int64), np.empty((len(slots), 2), np.int64)
    loader.kernel(_FIND)(*table.locate(txn, slots), len(slots), table.rows, numbers, spans)
    if not spans[:, 1].any():
        return _patched(txn, head, slots, numbers, [b""] * len(slots))
    return _patched(txn, head, slots, numbers, list(itertools.starmap(ctypes.string_at, spans.tolist())))


def has_rows(in_use: Flags, block: int, rows: int) -> bool:
    return bool(in_use[block * rows : (block + 1) * rows].any())


def write_vectors(
    txn: Transaction,
    space: VectorBlocks,
    was_present: Flags,
    slots: np.ndarray,
    vectors: np.ndarray,
    on_rows: Callable[[int], None] = lambda _: None,
) -> None:
    """`vectors` are codes where the space is compressed."""
    rows, (width, dtype), parts, sums = space.rows, _kept_like(space), VectorParts(space), {}
    for block, positions, places in by_block(slots, rows):
        key = keys.key(space.owner, SpaceKind.VECTORS, block)
        if len(places) == rows:
            stored = vectors.take(positions, axis=0).astype(dtype, copy=False)
        else:
            exists = has_rows(was_present, block, rows)
            stored = _vectors_in(txn.block(key), space).copy() if exists else np.zeros((rows, width), dtype)
            stored[places] = vectors[positions]
        sums[block] = txn.put_parts(key, stored, parts.edges)
        on_rows(len(places))
    parts.save(txn, sums)
    space.note_writes(list(sums))


def write_records(
    txn: Transaction,
    head: Head,
    was_live: Flags,
    slots: np.ndarray,
    numbers: np.ndarray,
    new: list[bytes],
) -> None:
    rows, written = head.records.rows, []
    are_all_empty = not head.record_bytes and not any(new)  # int ids without metadata
    head.record_bytes += sum(map(len, new))
    for block, positions, places in by_block(slots, rows):
        key = keys.key(head.records.owner, Kind.RECORDS, block)
        stored_numbers, stored = np.zeros(rows, "<i8"), [b""] * rows
        if has_rows(was_live, block, rows):
            stored_numbers, stored = records.split_block(txn.block(key), rows)
            head.record_bytes -= sum(len(stored[place]) for place in places.tolist())
        stored_numbers[places] = numbers[positions]
        written.append(block)
        if are_all_empty and records.are_counting(stored_numbers):
            txn.put(key, bytes(BLOCK_HEADER - 4), stored_numbers[:1])
            continue
        if are_all_empty:
            txn.put_block(key, stored_numbers, bytes(4 * rows))
            continue
        for place, position in zip(places.tolist(), positions.tolist(), strict=True):
            stored[place] = new[position]
        txn.put_block(key, records.join_block(stored_numbers, stored))
    head.records.note_writes(written)


def fit_record_blocks(txn: Transaction, head: Head, live: Flags, mean_record_bytes: float, new: int) -> None:
    """If the blocks have become far too large or small, cut them anew: now if many records are `new`."""
    rows = record_rows_for(mean_record_bytes, txn.page_size)
    fits = head.records.rows / _MOST_MISFIT < rows < head.records.rows * _MOST_MISFIT
    is_large_write = head.count <= _MOST_MISFIT * new
    head.recut_rows = 0 if fits or is_large_write else rows
    if head.recut_rows or (fits and head.count):
        return
    slots = np.flatnonzero(live[0 : head.slots])
    numbers, stored = read_records(txn, head, slots)
    txn.delete_numbers(head.records.owner, Kind.RECORDS)
    patches.drop(txn, head, head.patches)
    head.records, head.record_bytes = head.records.successor(head.records.owner, rows), 0
    write_records(txn, head, np.empty(0, bool), slots, numbers, stored)


def drop_empty_blocks(
    txn: Transaction, blocks: Blocks, kind: int, in_use: Flags, removed: np.ndarray
) -> None:
    touched = np.unique(removed // blocks.rows).tolist()
    empty = [block for block in touched if not has_rows(in_use, block, blocks.rows)]
    for block in empty:
        txn.delete(keys.key(blocks.owner, kind, block))
    blocks.note_writes(empty)


def drop_empty_records(txn: Transaction, head: Head, live: Flags, deleted: np.ndarray) -> None:
    rows = head.records.rows
    for block in np.unique(deleted // rows).tolist():
        if not has_rows(live, block, rows):  # it may still hold records that patches had overridden
            stored = txn.block(keys.key(head.records.owner, Kind.RECORDS, block))
            head.record_bytes -= records.bytes_in_block(stored, rows)
    drop_empty_blocks(txn, head.records, Kind.RECORDS, live, deleted)


def read_live(txn: Transaction, head: Head) -> np.ndarray:
    """Whether each slot holds a row."""
    return np.ones(head.slots, bool) if head.count == head.slots else bits.live(txn, head)[0 : head.slots]


def read_present(txn: Transaction, head: Head, space: VectorBlocks, live: np.ndarray) -> np.ndarray:
    """Whether each slot has a vector."""
    return (
        live
        if space.count == head.count
        else bits.present(txn, head, space, bits.of_array(live))[0 : len(live)]
    )
