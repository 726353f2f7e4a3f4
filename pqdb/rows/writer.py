"""Writing rows: a small change goes to the tail, and a larger one is flushed into blocks together with it.

The public functions take any view. They change the logged rows, whether or not some have expired.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pqdb.rows import bits, blocks, compression, expiry, idmap, patches, records
from pqdb.rows.access import fresh_view, logged_view_of
from pqdb.rows.changes import Given
from pqdb.rows.check import pages_of
from pqdb.rows.head import Head, Kind, SpaceKind, VectorBlocks, write_head
from pqdb.rows.index import Flush, NewVectors, Written
from pqdb.rows.tail import METADATA_DISCOUNT, ChangedVectors, Step
from pqdb.rows.upkeep import PATCHED_SHARE
from pqdb.rows.view import SpaceView, View
from pqdb.store import catalog
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import Id

MOST_ROWS = 2_000_000_000  # slots are int32
EXPIRED_AT_ONCE = 1024  # rows, which take some 10 ms to delete
_FEWEST_PATCHED = 16  # blocks; fewer are simply written
OnRows = Callable[[int], None]
_NO_SLOTS = np.empty(0, np.int64)


def _no_slots() -> np.ndarray:
    return _NO_SLOTS


@dataclass
class Change:
    """Rows to write, each slot at most once."""

    slots: np.ndarray = field(default_factory=_no_slots)  # rows that are new or have new metadata
    ids: Sequence[Id] = ()
    metadata: Sequence[bytes] = ()
    vectors: dict[int, NewVectors] = field(default_factory=dict)  # by the space's owner
    deleted: np.ndarray = field(default_factory=_no_slots)
    mapped_ids: Sequence[Id] = ()  # ids that are new or deleted
    mapped_slots: np.ndarray = field(default_factory=_no_slots)  # -1 for a deleted one


def put_rows(
    txn: Transaction,
    view: View,
    ids: Sequence[Id],
    slots: np.ndarray,
    vectors: Mapping[int, Given],
    metadata: Sequence[bytes | None],
    on_rows: OnRows = lambda _: None,
) -> Written:
    """Write distinct ids whose present slots are given, -1 for new ones. Metadata of None stays as it is.

    `vectors` are by the space's owner. Other spaces stay as they are.
    """
    if view.head.expires is not None:
        expiry.check_deadlines(view.head.expires, ids, metadata)
    is_new = slots < 0
    new_count = int(np.count_nonzero(is_new))
    if view.tail.has_expired:
        view = _with_ids_free(txn, view, [ids[row] for row in np.flatnonzero(is_new).tolist()])
    if new_count:
        slots = slots.copy()
        slots[is_new] = view.unused_slots(txn, new_count)
    has_matrices = any(each.vectors.dtype == object and len(each.vectors) for each in vectors.values())
    if view.tail.has_room(len(ids), 0) and not has_matrices:  # of which a few would fill the tail
        size = sum(each.vectors.nbytes for each in vectors.values())
        size += sum(map(len, filter(None, metadata))) // METADATA_DISCOUNT
        if view.tail.has_room(len(ids), size):
            return _log_rows(txn, view, ids, slots, is_new, vectors, metadata)
    change = Change(slots, ids, [each or b"" for each in metadata], mapped_slots=slots[is_new])
    change.mapped_ids = ids if new_count == len(ids) else [ids[i] for i in np.flatnonzero(is_new).tolist()]
    if new_count < len(ids) and None in metadata:
        rows = np.flatnonzero(is_new | np.array([each is not None for each in metadata])).tolist()
        change.slots, change.ids = slots[rows], [ids[row] for row in rows]
        change.metadata = [change.metadata[row] for row in rows]
    for owner, (places, given, without) in vectors.items():
        change.vectors[owner] = NewVectors(slots[places], given, slots[without])
    return flush(txn, view, change, on_rows)


def _log_rows(
    txn: Transaction,
    view: View,
    ids: Sequence[Id],
    slots: np.ndarray,
    is_new: np.ndarray,
    vectors: Mapping[int, Given],
    metadata: Sequence[bytes | None],
) -> Written:
    filled, growth = [each or b"" for each in metadata], {}
    if keeping := [row for row, each in enumerate(metadata) if each is None and not is_new[row]]:
        for row, kept in zip(keeping, view.records(txn, slots[keeping])[1], strict=True):
            filled[row] = kept
    changed: list[ChangedVectors] = [{} for _ in ids]
    for owner, (places, given, without) in vectors.items():
        rows = np.concatenate([places, without]) if len(without) else places
        growth[owner] = len(given) - _having(txn, view, owner, slots[rows[~is_new[rows]]])
        for row, vector in itertools.zip_longest(rows.tolist(), given):
            changed[row][owner] = None if vector is None else vector.tobytes()
    return _log(
        txn, view, list(zip(slots.tolist(), ids, is_new.tolist(), filled, changed, strict=True)), growth
    )


def _having(txn: Transaction, view: View, owner: int, slots: np.ndarray) -> int:
    return SpaceView(view, view.head.space(owner)).count_among(txn, slots)


def _log(txn: Transaction, view: View, steps: list[Step], growth: dict[int, int]) -> Written:
    view.tail.append(txn, view.head, steps, growth)
    if not all(is_new for _, _, is_new, _, _ in steps):
        catalog.note_overwrite(txn, view.head.number)
    sizes = Written.of(view).sizes
    return Written(view.head, {owner: size + growth.get(owner, 0) for owner, size in sizes.items()})


def delete_rows(txn: Transaction, view: View, slots: np.ndarray) -> Written:
    """Delete distinct live slots."""
    view = expiry.logged_of(view)
    ids = [id for page in pages_of(slots) for id in view.records(txn, page)[0]]
    if view.tail.has_room(len(ids), 0):
        steps: list[Step] = [
            (slot, id, False, None, {}) for slot, id in zip(slots.tolist(), ids, strict=True)
        ]
        growth = {owner: -_having(txn, view, owner, slots) for owner in view.stored.vectors}
        return _log(txn, view, steps, growth)
    return flush(txn, view, Change(deleted=slots, mapped_ids=ids, mapped_slots=np.full(len(ids), -1)))


def delete_expired(txn: Transaction, view: View, most: int = MOST_ROWS) -> int:
    """Delete up to so many of the rows that have expired. Returns how many."""
    slots = expiry.expired_slots(txn, logged := expiry.logged_of(view))[:most]
    if len(slots):
        delete_rows(txn, logged, np.sort(slots).astype(np.int64))
    return len(slots)


def view_to_write(environment: Environment, txn: Transaction, name: str) -> View:
    """For a call that writes. Expired rows are deleted first or, if many, hidden and left to upkeep."""
    view = logged_view_of(environment, txn, name)
    if view.head.expires is None:
        return view
    if len(expiry.expired_slots(txn, view)) > EXPIRED_AT_ONCE:
        return expiry.unexpired(txn, view)
    return logged_view_of(environment, txn, name) if delete_expired(txn, view) else view


def _with_ids_free(txn: Transaction, view: View, ids: Sequence[Id]) -> View:
    """The logged view, once the expired rows that have any of these new ids are deleted."""
    logged = expiry.logged_of(view)
    slots = logged.find(txn, ids)
    if not (slots >= 0).any():
        return logged
    delete_rows(txn, logged, np.sort(slots[slots >= 0]))
    return fresh_view(txn, view.head.number)


def _tail_change(view: View) -> Change:
    rows, vectors = view.tail.live_rows(), {}
    for space in view.head.spaces.values():
        changed = {slot: row.vectors[space.owner] for slot, row in rows.items() if space.owner in row.vectors}
        given = {slot: vector for slot, vector in changed.items() if vector is not None}
        vectors[space.owner] = NewVectors(
            np.array(list(given), np.int64),
            np.frombuffer(b"".join(given.values()), "<f4").reshape(-1, space.dim),
            np.array(list(changed.keys() - given.keys()), np.int64),
        )
    return Change(
        np.array(list(rows), np.int64),
        [row.id for row in rows.values()],
        [row.metadata for row in rows.values()],
        vectors,
        np.array(list(view.tail.rows.keys() - rows.keys()), np.int64),
        list(view.tail.ids),
        np.array(list(view.tail.ids.values()), np.int64),
    )


def flushed_head(txn: Transaction, view: View) -> Head:
    """Move the tail into blocks. Returns the next head, for the caller to change further and to write."""
    view = expiry.logged_of(view)
    patches.of(txn, view.head)  # so that the next flush need not read them again
    head = view.head.copy()
    if view.tail.rows:
        _apply(txn, view, head, _tail_change(view))
        txn.delete_numbers(head.number, Kind.TAIL)
    return head


def flush(txn: Transaction, view: View, change: Change | None, on_rows: OnRows = lambda _: None) -> Written:
    """Move the tail, and then `change`, into blocks. The view is stale afterwards."""
    head = flushed_head(txn, view)
    if change is not None:
        _apply(txn, view, head, change, on_rows)
    write_head(txn, head, 0)
    return Written(head, {space.owner: space.count for space in head.spaces.values()})


def _apply(
    txn: Transaction, view: View, head: Head, change: Change, on_rows: OnRows = lambda _: None
) -> None:
    """Write one change's blocks, bring `head` up to date, and hand the change to each index."""
    slots, deleted, before, old_slots = change.slots, change.deleted, bits.live(txn, head), head.slots
    had = [bits.present(txn, head, space, before) for space in head.spaces.values()]
    head.slots = max(head.slots, int(slots.max(initial=-1)) + 1, int(deleted.max(initial=-1)) + 1)
    live = before.changed(slots, deleted)

    _write_records(txn, head, change, before)
    blocks.drop_empty_records(txn, head, live, deleted)
    idmap.update(txn, head, change.mapped_ids, change.mapped_slots)
    head.count += len(slots) - int(np.count_nonzero(before[np.concatenate([slots, deleted])]))
    vectors, replaced = {}, {}
    for space, was_present in zip(head.spaces.values(), had, strict=True):
        nothing = NewVectors(_NO_SLOTS, np.empty((0, space.dim), np.float32), _NO_SLOTS)
        new = change.vectors.get(space.owner, nothing)
        removed = np.concatenate([new.removed, deleted])
        new = vectors[space.owner] = new._replace(removed=removed[was_present[removed]])
        replaced[space.owner] = len(new.removed) + int(np.count_nonzero(was_present[new.slots]))
        present = was_present.changed(new.slots, new.removed)
        space.count += len(new.slots) - replaced[space.owner]
        if space.is_in_blocks:
            vectors[space.owner] = _write_vectors(txn, view, head, space, was_present, new, on_rows)
            blocks.drop_empty_blocks(txn, space, SpaceKind.VECTORS, present, new.removed)
        bits.save_present(txn, head, space, present, old_slots)
    bits.save_live(txn, head, live, old_slots)
    if len(deleted) or any(replaced.values()) or before[slots].any():
        catalog.note_overwrite(txn, head.number)
    head.flushes += 1
    flushed = Flush(head, view, slots, change.metadata, deleted, live, before, vectors, replaced)
    for index in head.indexes:
        index.apply(txn, flushed)


def _write_vectors(
    txn: Transaction,
    view: View,
    head: Head,
    space: VectorBlocks,
    was_present: bits.Bits,
    new: NewVectors,
    on_rows: OnRows,
) -> NewVectors:
    """Returns the change as the index must see it, which is with the rows as they will be read back."""
    kept = new.vectors
    if compression.is_due(space):
        compression.compress_stored(txn, view.stored, space, was_present[0 : head.slots], new.vectors)
    if space.is_compressed and len(kept):
        codec, kept = compression.encode(txn, view.stored, space, new.vectors)
        if head.vector_index(space.owner).model:
            new = new._replace(vectors=codec.decode(kept))
    blocks.write_vectors(txn, space, was_present, new.slots, kept, on_rows)
    return new


def _write_records(txn: Transaction, head: Head, change: Change, before: bits.Bits) -> None:
    new = list(change.metadata)
    if any(new) or str in set(map(type, change.ids)):
        new = list(map(records.make_record, change.ids, new))
    if new:
        replaced = np.count_nonzero(before[change.slots])
        staying = head.record_bytes * (1 - replaced / max(head.count, 1))
        mean = (staying + sum(map(len, new))) / (head.count - replaced + len(new))
        blocks.fit_record_blocks(txn, head, before, mean, len(new))
    numbers = np.concatenate([records.id_numbers(change.ids), np.zeros(len(change.deleted), "<i8")])
    slots = np.concatenate([change.slots, change.deleted])
    new += [b""] * len(change.deleted)
    in_patch = _is_scattered(head, before, slots)
    in_blocks = np.flatnonzero(~in_patch)
    if (known := patches.of(txn, head)) is not None:
        in_patch[known.find(slots)[0]] = True
    if len(rows := np.flatnonzero(in_patch)):
        patches.add(txn, head, slots[rows], numbers[rows], [new[row] for row in rows.tolist()])
        slots, numbers, new = slots[in_blocks], numbers[in_blocks], [new[row] for row in in_blocks.tolist()]
    blocks.write_records(txn, head, before, slots, numbers, new)


def _is_scattered(head: Head, before: bits.Bits, slots: np.ndarray) -> np.ndarray:
    """For each slot, whether too little of its block changes for that to be worth writing."""
    rows = head.records.rows
    if not _FEWEST_PATCHED <= len(slots) <= head.count * PATCHED_SHARE:
        return np.zeros(len(slots), bool)
    touched, which, counts = np.unique(slots // rows, return_inverse=True, return_counts=True)
    is_sparse = counts < rows * PATCHED_SHARE
    is_sparse[is_sparse] = [blocks.has_rows(before, block, rows) for block in touched[is_sparse].tolist()]
    return is_sparse[which] & (np.count_nonzero(is_sparse) >= _FEWEST_PATCHED)
