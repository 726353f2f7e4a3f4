"""A collection as one transaction sees it: sealed blocks, with the tail laid over them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pqdb.errors import NotFound
from pqdb.kernels.shapes import ABSENT, METRICS, Rows
from pqdb.quantize.model import Model
from pqdb.storage import blocks, catalog, records
from pqdb.storage.columns import Run
from pqdb.storage.sealed import Sealed
from pqdb.storage.tail import Row, Tail
from pqdb.store import keys
from pqdb.store.environment import Environment
from pqdb.store.keys import Kind
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import Id


class View:
    """Its contents never change, so threads share it. Use it only under a transaction that gave it."""

    def __init__(self, sealed: Sealed, tail: Tail) -> None:
        self.sealed, self.tail, self.head, self.settings = sealed, tail, sealed.head, sealed.head.settings
        self.order = self.head.version, tail.records
        self.count = self.head.count + tail.growth
        self.slot_limit = self.head.slots + tail.taken  # no slot is this high
        self._kernel_rows: dict[bool, Rows] = {}
        self._tail_run: Run | None = None
        self.lookups: dict[Any, Any] = {}  # prepared searches, for the query layer

    def tail_rows(self) -> dict[int, Row]:
        return {slot: row for slot, row in self.tail.rows.items() if row is not None}

    def model(self, txn: Transaction) -> Model:
        head = self.head
        return self.sealed.remember(
            ("model", head.model, "model"), lambda: Model(**txn.load(head.number, Kind.MODEL, head.model))
        )

    def find(self, txn: Transaction, ids: Sequence[Id]) -> np.ndarray:
        """int64 slots, -1 for an unknown id."""
        slots, recent = self.sealed.ids(txn).find(txn, ids), self.tail.ids
        if recent and not recent.keys().isdisjoint(ids):
            for position, id in enumerate(ids):
                if id in recent:
                    slots[position] = recent[id]
        return slots

    def unused_slots(self, txn: Transaction, count: int) -> np.ndarray:
        free, taken = self.sealed.free_slots(txn), self.tail.taken
        slots = np.arange(self.head.slots - len(free) + taken, self.head.slots - len(free) + taken + count)
        if taken < len(free):
            slots[: len(free) - taken] = free[taken : taken + count]
        return slots

    def live(self, txn: Transaction, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A new array of whether each slot in a range holds a row."""
        stop = self.slot_limit if stop is None else min(stop, self.slot_limit)
        live, sealed = np.zeros(max(stop - start, 0), bool), self.sealed.live(txn)[start:stop]
        live[: len(sealed)] = sealed
        for slot, row in self.tail.rows.items():
            if start <= slot < stop:
                live[slot - start] = row is not None
        return live

    def slots_by_cell(self, txn: Transaction) -> np.ndarray:
        """Every slot, ordered so that rows near each other come together."""
        places = np.full(self.slot_limit, -1, np.int32)
        if self.head.model:
            directory, start = self.sealed.directory(txn), 0
            for segment in directory.segments:
                slots = directory.slots(txn, segment)
                places[slots], start = np.arange(start, start + len(slots)) >> 1, start + len(slots)
        return places.argsort(kind="stable").astype(np.int32)

    def _split(self, slots: np.ndarray) -> tuple[Any, Iterator[tuple[int, Row]]]:
        """The positions of the sealed slots, and the tail's rows with their positions."""
        rows = self.tail.rows
        if not rows:
            return slice(None), iter(())
        recent = np.fromiter(map(rows.__contains__, slots.tolist()), bool, len(slots))
        return ~recent, ((at, rows[slots[at]]) for at in np.flatnonzero(recent).tolist())  # type: ignore[misc]

    def vectors(self, txn: Transaction, slots: np.ndarray) -> np.ndarray:
        """float32 copies for live slots; decoded if the vectors were dropped."""
        sealed, recent = self._split(slots)
        if self.settings.keep == "codes":
            stored = self.model(txn).decode(self.sealed.entries_of(txn, slots[sealed]))
        else:
            stored = blocks.read_vectors(txn, self.sealed.vectors, self.head, slots[sealed])
        if len(stored) == len(slots):
            return stored
        vectors = np.empty((len(slots), self.settings.dim), np.float32)
        vectors[sealed] = stored
        for position, row in recent:
            vectors[position] = np.frombuffer(row.vector, "<f4")
        return vectors

    def records(self, txn: Transaction, slots: np.ndarray) -> tuple[list[Id], list[bytes]]:
        """The ids and packed metadata of live slots."""
        sealed, recent = self._split(slots)
        numbers, stored = blocks.gather_records(txn, self.sealed.records, self.head, slots[sealed])
        ids, metadata = numbers.tolist(), stored
        if any(stored):
            ids, metadata = list(map(records.id_of, ids, stored)), list(map(records.metadata_of, stored))
        for position, row in recent:
            ids.insert(position, row.id)
            metadata.insert(position, row.metadata)
        return ids, metadata

    def column_runs(self, txn: Transaction) -> list[Run]:
        """Oldest first. A slot that none covers has no metadata."""
        runs = self.sealed.column_runs(txn)
        if not self.tail.rows:
            return runs
        if self._tail_run is None:
            rows = self.tail_rows()
            self._tail_run = Run.of_rows(
                np.array(list(rows), np.int64), (row.metadata for row in rows.values())
            )
        return [*runs, self._tail_run]

    def kernel_rows(self, txn: Transaction, indexed: bool) -> Rows:
        rows = self._kernel_rows.get(indexed)
        if rows is None:
            rows = self._kernel_rows[indexed] = self._describe_rows(txn, indexed)
        return rows

    def _describe_rows(self, txn: Transaction, indexed: bool) -> Rows:
        head, sealed, recent = self.head, self.sealed, self.tail_rows()
        layers = sealed.layers(txn) if indexed else sealed.plain_layers(txn)
        states = layers.states
        if overridden := [slot for slot in self.tail.rows if slot < head.slots and states[slot]]:
            states = states.copy()
            states[overridden] = ABSENT
        block = records.join_block(
            records.id_numbers([row.id for row in recent.values()]),
            [records.make_record(row.id, row.metadata) for row in recent.values()],
        )
        return Rows(
            dim=head.settings.dim,
            metric=METRICS[head.settings.metric],
            halves=head.settings.keep == "float16",
            slots=head.slots,
            states=states,
            all_merged_current=layers.all_merged_current and not overridden,
            vector_rows=head.vector_rows,
            vector_blocks=sealed.vectors.addresses,
            record_rows=head.record_rows,
            record_blocks=sealed.records.addresses,
            loose_count=len(layers.loose),
            loose=layers.loose,
            tail_count=len(recent),
            tail_slots=np.array(list(recent), np.int32),
            tail_vectors=np.frombuffer(b"".join([row.vector for row in recent.values()]), np.float32),
            tail_records=np.frombuffer(block, np.uint8),
        )


def view_of(environment: Environment, txn: Transaction, name: str) -> View:
    commit, view = environment.names.get(name, (-1, None))
    if commit == txn.commit and not txn.written:
        return view
    collections = catalog.names(txn)
    view = view_by_number(environment, txn, catalog.number_of(collections, name))
    if not txn.written and txn.commit > commit:
        environment.names[name] = txn.commit, view
        if len(environment.views) > len(collections):
            _forget_dropped(environment, collections)
    return view


def _forget_dropped(environment: Environment, collections: dict[str, int]) -> None:
    for number in environment.views.copy().keys() - collections.values():
        environment.views.pop(number, None)
    for name in environment.names.copy().keys() - collections.keys():
        environment.names.pop(name, None)


def view_by_number(environment: Environment, txn: Transaction, number: int) -> View:
    """A view is shared with later transactions through the environment, unless it saw uncommitted writes."""
    shared = environment.views.get(number)
    older = txn.views.get(number) or shared
    tip = keys.key(number, Kind.TIP)
    if txn.raw.get(tip) is None and number not in catalog.names(txn).values():
        raise NotFound("the collection was dropped")
    version, tail_records = catalog.TIP.unpack(txn.get(tip))
    if older is not None and older.head.version == version:
        sealed = older.sealed
    else:
        sealed = Sealed(txn, catalog.read_head(txn, number), older and older.sealed, bool(txn.written))
    tail = Tail()
    if older is not None and older.head.seal == sealed.head.seal and older.tail.records <= tail_records:
        tail = older.tail
    tail = tail.extended(txn, sealed.head, tail_records)
    if older is not None and sealed is older.sealed and tail is older.tail:
        view = older
    else:
        view = View(sealed, tail)
    txn.views[number] = view
    if not txn.written and (shared is None or view.order > shared.order):
        environment.views[number] = view
    return view
