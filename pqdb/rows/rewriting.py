"""Copying a collection into a new file, value by value, so that only what is current arrives there."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pqdb.rows import blocks, idmap, records
from pqdb.rows.head import Blocks, Head, write_head
from pqdb.rows.index import Rewrite
from pqdb.rows.tail import Step, Tail
from pqdb.rows.view import SpaceView, View
from pqdb.store import catalog
from pqdb.store.transaction import Transaction

_BYTES_A_TRANSACTION = 32 << 20
_NOTHING = np.empty(0, bool)


def rewrite_collection(source: Transaction, view: View, write: Callable[[Any], Any]) -> None:
    """Rows keep their order and close their gaps. The tail stays a tail, with each row's last state alone."""
    head, staying = view.head.copy(), view.live(source)[: view.head.slots] & view.stored.live(source)
    head.slots = head.count = int(np.count_nonzero(staying))
    head.numbering += view.count < view.slot_limit or head.slots < view.head.slots
    moved_to = np.where(staying, staying.cumsum(dtype=np.int32) - 1, -1).astype(np.int32)
    rewrite = Rewrite(source, view, head, write, moved_to)
    _copy_records(rewrite, np.flatnonzero(staying))
    for name, space in view.head.spaces.items():
        _copy_vectors(rewrite, SpaceView(view, space), name)
    for index in head.indexes:
        index.copy(rewrite)
    write(lambda txn: _finish(txn, rewrite))


def _pages(count: int, block_rows: int, row_bytes: int) -> list[slice]:
    """Whole blocks, so that none is written twice."""
    step = block_rows * max(1, _BYTES_A_TRANSACTION // (row_bytes * block_rows))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def _copy_records(rewrite: Rewrite, slots: np.ndarray) -> None:
    source, view, head, write, moved_to = rewrite
    mean_bytes = head.record_bytes / max(view.head.count, 1)
    head.records = Blocks(owner=head.number, rows=blocks.record_rows_for(mean_bytes, source.page_size))
    head.folded, head.patched, head.id_merges = head.patches, 0, 0
    head.record_bytes, is_overridden = 0, rewrite.new_slots()[slots] < 0

    def copy(txn: Transaction, page: slice) -> None:
        numbers, stored = blocks.gather_records(source, view.stored.records, view.head, slots[page])
        for row in np.flatnonzero(is_overridden[page]).tolist():
            stored[row] = records.make_record(records.id_of(numbers[row], stored[row]), b"")
        blocks.write_records(txn, head, _NOTHING, np.arange(page.start, page.stop), numbers, stored)

    for page in _pages(len(slots), head.records.rows, 100 + int(mean_bytes)):
        write(partial(copy, page=page))
    renumbered = [(found, moved_to[old]) for found, old in view.stored.ids(source).everything(source)]
    if head.flushes:
        kept = [(found[new >= 0], new[new >= 0]) for found, new in renumbered]
        write(lambda txn: idmap.write_anew(txn, head, kept))


def _copy_vectors(rewrite: Rewrite, old: SpaceView, name: str) -> None:
    source, head, write, space = rewrite.source, rewrite.head, rewrite.write, rewrite.head.spaces[name]
    new_slots = rewrite.new_slots(old)
    slots = np.flatnonzero(old.stored_present(source) & (new_slots >= 0))
    targets, present = new_slots[slots], np.zeros(head.slots, bool)
    present[targets] = True

    def copy(txn: Transaction, page: slice) -> None:
        part = slice(*targets.searchsorted([page.start, page.stop]))
        blocks.write_vectors(txn, space, _NOTHING, targets[part], old.read_stored(source, slots[part]))

    for page in _pages(head.slots if space.keep != "codes" else 0, space.rows, 4 * space.dim):
        write(partial(copy, page=page))
    write(lambda txn: blocks.write_present(txn, head, space, present))


def _finish(txn: Transaction, rewrite: Rewrite) -> None:
    view, moved_to = rewrite.view, rewrite.moved_to
    head: Head = rewrite.head
    for owner in {part.owner for part in (*head.spaces.values(), *head.indexes)} - {head.number}:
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
