"""Copying a collection into a new file, value by value, so that only what is current arrives there."""

import secrets
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pqdb.rows import bits, blocks, compression, idmap, records
from pqdb.rows.head import Blocks, Head, write_head
from pqdb.rows.index import Rewrite
from pqdb.rows.tail import Step, Tail
from pqdb.rows.view import SpaceView, View
from pqdb.store import catalog
from pqdb.store.transaction import Transaction

_BYTES_A_TRANSACTION = 16 << 20
# About how much memory a row takes while it is copied:
_OVERHEAD_A_RECORD, _OVERHEAD_A_VECTOR, _COPIES_OF_A_RECORD = 300, 48, 3
_NOTHING = np.empty(0, bool)


def rewrite_collection(source: Transaction, view: View, write: Callable[[Any], Any]) -> None:
    """Rows keep their order and close their gaps. The tail stays a tail, with each row's last state alone."""
    head, staying = view.head.copy(), view.live(source)[: view.head.slots] & view.stored.live(source)
    head.slots = head.count = int(np.count_nonzero(staying))
    if view.count < view.slot_limit or head.slots < view.head.slots:
        head.numbering = secrets.randbits(62)  # not a count, which a database and its copy could both reach
    moved_to = staying.cumsum(dtype=np.int32) - 1
    moved_to[~staying] = -1
    rewrite = Rewrite(source, view, head, write, moved_to)
    _copy_records(rewrite)
    for name, space in view.head.spaces.items():
        _copy_vectors(rewrite, SpaceView(view, space), name)
    for index in head.indexes:
        index.copy(rewrite)
    write(lambda txn: _finish(txn, rewrite))


def _pages(moved_to: np.ndarray, block_rows: int, row_bytes: int) -> Iterator[np.ndarray]:
    """The slots that stay, in pages that fill whole blocks of the copy, so that none is written twice."""
    step = block_rows * max(1, _BYTES_A_TRANSACTION // (row_bytes * block_rows))
    waiting = np.empty(0, np.int64)
    for start in range(0, len(moved_to), step):
        waiting = np.append(waiting, start + np.flatnonzero(moved_to[start : start + step] >= 0))
        if len(waiting) >= step:
            yield waiting[:step]
            waiting = waiting[step:]
    if len(waiting):
        yield waiting


def _copy_records(rewrite: Rewrite) -> None:
    source, view, head, write, moved_to = rewrite
    mean_bytes = head.record_bytes / max(view.head.count, 1)
    head.records = Blocks(owner=head.number, rows=blocks.record_rows_for(mean_bytes, source.page_size))
    head.folded, head.patched, head.id_merges, head.has_live_bits = head.patches, 0, 0, False
    head.recut_rows = head.spare_records = 0
    head.record_bytes, is_overridden = 0, rewrite.new_slots() < 0

    def copy(txn: Transaction, slots: np.ndarray) -> None:
        numbers, stored = blocks.gather_records(source, view.stored.records, view.head, slots)
        for row in np.flatnonzero(is_overridden[slots]).tolist():
            stored[row] = records.make_record(records.id_of(numbers[row], stored[row]), b"")
        blocks.write_records(txn, head, _NOTHING, moved_to[slots].astype(np.int64), numbers, stored)

    for page in _pages(
        moved_to, head.records.rows, _OVERHEAD_A_RECORD + _COPIES_OF_A_RECORD * int(mean_bytes)
    ):
        write(partial(copy, slots=page))
    if head.flushes:
        idmap.copy(source, view.stored.ids(source), moved_to, head, write)


def _copy_vectors(rewrite: Rewrite, old: SpaceView, name: str) -> None:
    source, _, head, write, moved_to = rewrite
    space, is_copied = head.spaces[name], old.stored_present(source) & (rewrite.new_slots(old) >= 0)
    anchors: set[int] = set()  # that the copied rows use

    def copy(txn: Transaction, slots: np.ndarray) -> None:
        slots = slots[is_copied[slots]]
        kept = old.read_kept(source, slots)
        blocks.write_vectors(txn, space, _NOTHING, moved_to[slots], kept)
        if space.is_compressed:
            anchors.update(np.unique(old.codec(source).anchors_of(kept)).tolist())

    for page in (
        _pages(moved_to, space.rows, 4 * space.dim + _OVERHEAD_A_VECTOR) if space.is_in_blocks else ()
    ):
        write(partial(copy, slots=page))
    if space.is_compressed and space.is_in_blocks:
        write(partial(compression.save_codec, space=space, codec=old.codec(source).with_only(anchors)))
    space.count, space.has_present_bits = int(np.count_nonzero(is_copied)), False
    write(lambda txn: bits.save_present(txn, head, space, bits.of_array(is_copied[moved_to >= 0]), 0))


def _finish(txn: Transaction, rewrite: Rewrite) -> None:
    view, moved_to = rewrite.view, rewrite.moved_to
    head: Head = rewrite.head
    for owner in head.parts():
        catalog.add_part(txn, head.number, owner)
    write_head(txn, head, 0)
    steps: list[Step] = []
    next_slot = head.slots
    for slot, row in sorted(view.tail.live_rows().items()):
        is_new = slot >= len(moved_to) or bool(moved_to[slot] < 0)
        steps.append(
            (next_slot if is_new else int(moved_to[slot]), row.id, is_new, row.metadata, row.vectors)
        )
        next_slot += is_new
    if steps:
        spaces = zip(view.head.spaces.values(), head.spaces.values(), strict=True)
        growth = {old.owner: SpaceView(view, old).count - new.count for old, new in spaces}
        Tail().append(txn, head, steps, growth)
