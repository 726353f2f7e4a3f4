"""Writing rows: a small change goes to the tail, and a larger one is sealed into blocks together with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from pqdb.errors import Corrupt
from pqdb.quantize.model import Model
from pqdb.storage import blocks, catalog, columns, idmap, records
from pqdb.storage.catalog import Head, Settings
from pqdb.storage.deltas import Delta
from pqdb.storage.sealed import read_live
from pqdb.storage.tail import Step
from pqdb.storage.view import View
from pqdb.store.keys import Kind
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import Id

MOST_ROWS = 2_000_000_000  # slots are int32


def _no_slots() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass
class Change:
    """Rows to write, each slot at most once."""

    slots: np.ndarray = field(default_factory=_no_slots)
    ids: Sequence[Id] = ()
    metadata: Sequence[bytes] = ()
    vectors: np.ndarray | None = None  # for the first so many rows; the others change only their metadata
    deleted: np.ndarray = field(default_factory=_no_slots)
    mapped_ids: Sequence[Id] = ()  # ids that are new or deleted
    mapped_slots: np.ndarray = field(default_factory=_no_slots)  # -1 for a deleted one
    past_fields: frozenset[str] = frozenset()  # names that only rows which were never sealed had


def create_collection(txn: Transaction, number: int, settings: Settings) -> Head:
    row_bytes = settings.dim * (2 if settings.keep == "float16" else 4)
    rows = blocks.vector_rows_for(row_bytes, txn.page_size), blocks.record_rows_for(0, txn.page_size)
    head = Head(number, settings, *rows)
    catalog.write_head(txn, head, 0)
    return head


def put_rows(
    txn: Transaction,
    view: View,
    ids: Sequence[Id],
    slots: np.ndarray,
    vectors: np.ndarray | None,
    metadata: Sequence[bytes],
    encode: bool = True,
    on_rows: Callable[[int], None] = lambda _: None,
) -> Head:
    """Write distinct ids whose present slots are given, -1 for new ones. Returns the head after it.

    Without `vectors` only metadata changes. Without `encode`, sealed rows wait for the next training.
    """
    is_new = slots < 0
    new_count = int(np.count_nonzero(is_new))
    if new_count:
        slots = slots.copy()
        slots[is_new] = view.unused_slots(txn, new_count)
    fits = view.tail.has_room(len(ids), 4 * len(ids) * view.settings.dim + sum(map(len, metadata)) // 8)
    if fits and (vectors is not None or view.settings.keep != "codes"):
        held = view.vectors(txn, slots) if vectors is None else vectors
        rows = zip(slots.tolist(), ids, is_new.tolist(), map(np.ndarray.tobytes, held), metadata, strict=True)
        view.tail.append(txn, view.head, [(*row, vectors is not None) for row in rows])
        on_rows(len(ids))
        return view.head
    new_ids = ids if new_count == len(ids) else [ids[i] for i in np.flatnonzero(is_new).tolist()]
    change = Change(slots, ids, metadata, vectors, mapped_ids=new_ids, mapped_slots=slots[is_new])
    return seal(txn, view, change, encode, on_rows)


def delete_rows(txn: Transaction, view: View, slots: np.ndarray) -> Head:
    """Delete distinct live slots. Returns the head after it."""
    ids = [
        id
        for start in range(0, len(slots), 65536)
        for id in view.records(txn, slots[start : start + 65536])[0]
    ]
    if view.tail.has_room(len(ids), 0):
        steps: list[Step] = [
            (slot, id, False, None, b"", True) for slot, id in zip(slots.tolist(), ids, strict=True)
        ]
        view.tail.append(txn, view.head, steps)
        return view.head
    return seal(txn, view, Change(deleted=slots, mapped_ids=ids, mapped_slots=np.full(len(ids), -1)))


def _tail_change(view: View) -> Change:
    rows = sorted(view.tail_rows().items(), key=lambda item: not item[1].moved)
    vectors = np.frombuffer(b"".join(row.vector for _, row in rows if row.moved), "<f4")
    return Change(
        np.array([slot for slot, _ in rows], np.int64),
        [row.id for _, row in rows],
        [row.metadata for _, row in rows],
        vectors.reshape(-1, view.settings.dim),
        np.array([slot for slot, row in view.tail.rows.items() if row is None], np.int64),
        list(view.tail.ids),
        np.array(list(view.tail.ids.values()), np.int64),
        view.tail.past_fields,
    )


def seal(
    txn: Transaction,
    view: View,
    change: Change | None = None,
    encode: bool = True,
    on_rows: Callable[[int], None] = lambda _: None,
) -> Head:
    """Move the tail, and then `change`, into blocks. The view is stale afterwards."""
    head = view.head.copy()
    try:
        model = view.model(txn) if head.model and encode else None
    except Corrupt:
        if head.settings.keep == "codes":
            raise
        model = None  # rows stay searchable without codes, until training replaces the damaged model
    if view.tail.rows:
        apply_change(txn, head, _tail_change(view), model)
        txn.delete_numbers(head.number, Kind.TAIL)
    if change is not None:
        apply_change(txn, head, change, model, on_rows)
    catalog.write_head(txn, head, 0)
    return head


def apply_change(
    txn: Transaction,
    head: Head,
    change: Change,
    model: Model | None,
    on_rows: Callable[[int], None] = lambda _: None,
) -> None:
    """Write one change's blocks and its delta, and bring `head` up to date."""
    vectors = np.empty((0, head.settings.dim), np.float32) if change.vectors is None else change.vectors
    slots, deleted, given = change.slots, change.deleted, change.slots[: len(vectors)]
    before = read_live(txn, head)
    head.slots = max(head.slots, int(slots.max(initial=-1)) + 1, int(deleted.max(initial=-1)) + 1)
    before = np.concatenate([before, np.zeros(head.slots - len(before), bool)])
    live = before.copy()
    live[slots], live[deleted] = True, False

    if head.settings.keep != "codes":
        blocks.write_vectors(txn, head, before, given, vectors, on_rows)
    _write_records(txn, head, change, before)
    blocks.drop_empty_blocks(txn, head, live, deleted)
    idmap.update(txn, head, change.mapped_ids, change.mapped_slots)
    if change.past_fields or (len(slots) and (head.column_runs or any(change.metadata))):
        columns.update(txn, head, live, slots, change.past_fields)
    head.count = int(np.count_nonzero(live))
    if head.count < head.slots:
        txn.save(head.number, Kind.LIVE, 0, np.packbits(live))
    else:
        txn.delete_numbers(head.number, Kind.LIVE)

    moved = np.concatenate([given, deleted])
    delta = Delta(moved, slots[len(vectors) :], int(np.count_nonzero(before[moved])), 0, None)
    if model is not None and len(given):
        entries, errors = model.encode(vectors, given)
        delta = delta._replace(model=head.model, entries=entries)
        note_errors(head, model, errors)
    head.seal += 1
    head.unmerged += len(slots) + len(deleted)
    head.rewritten += delta.replaced
    delta.save(txn, head.number, head.seal)


def note_errors(head: Head, model: Model, errors: np.ndarray) -> None:
    fitting = errors[errors <= model.misfit_error]
    head.coded += len(fitting)
    head.coded_error += float(fitting.sum(dtype=np.float64))
    head.misfits += len(errors) - len(fitting)


def _write_records(txn: Transaction, head: Head, change: Change, before: np.ndarray) -> None:
    new = list(change.metadata)
    if any(new) or str in set(map(type, change.ids)):
        new = list(map(records.make_record, change.ids, new))
    if new:
        replaced = np.count_nonzero(before[change.slots])
        staying = head.record_bytes * (1 - replaced / max(head.count, 1))
        mean = (staying + sum(map(len, new))) / (head.count - replaced + len(new))
        blocks.fit_record_blocks(txn, head, before, mean)
    numbers = np.concatenate([records.id_numbers(change.ids), np.zeros(len(change.deleted), "<i8")])
    slots = np.concatenate([change.slots, change.deleted])
    blocks.write_records(txn, head, before, slots, numbers, new + [b""] * len(change.deleted))
