"""Runs of columns, so that no process unpacks every row's metadata.

A run covers some slots, and overrides older runs there. It has columns for each field of its rows.
"""

import copy
import itertools
from collections.abc import Container, Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from pqdb.indexes.columns.column import (
    LEFT_OUT,
    Column,
    Field,
    build_field,
    build_fields,
    flat_row,
    merged_fields,
)
from pqdb.indexes.columns.structs import Extent, Inverted
from pqdb.rows import blocks
from pqdb.rows.head import Head
from pqdb.rows.index import stored_metadata
from pqdb.rows.stored import Stored
from pqdb.rows.tail import Tail
from pqdb.rows.view import View
from pqdb.store import keys as store_keys
from pqdb.store.transaction import Transaction, pack, unpack
from pqdb.values.keys import CUT_AT, OTHER
from pqdb.values.metadata import unpack_metadata

# Rises whenever the same rows would give other columns. A run of an earlier revision is amended when
# it is loaded, and stored again by upkeep. Revision 1 began to go through lists of dicts.
REVISION = 1


@store_keys.named
class Kind(IntEnum):
    COLUMN_DIRECTORY = 8
    COLUMNS = 9


def _column_of(keys: np.ndarray, codes: np.ndarray, rows: np.ndarray | None) -> Column:
    if keys.itemsize != CUT_AT:
        return Column(keys, codes, rows)
    # Format 1 cut long keys without a digest.
    keys, moved = np.unique(np.where(np.strings.str_len(keys) < CUT_AT, keys, LEFT_OUT), return_inverse=True)
    return Column(keys.astype(f"S{CUT_AT - 1}"), np.append(moved, len(keys)).astype(codes.dtype)[codes], rows)


def _field_of(packed: Any) -> Field:
    values, elements = unpack(packed)
    return Field(_column_of(*values), _column_of(*elements) if elements else None)


class _Held:
    """A field in memory. One that was completed from the rows is right for no head before `since`."""

    def __init__(self, field: Field | None, rows: int, since: int = 0) -> None:
        self.field, self._rows, self.since = field, rows, since
        self._inverted: dict[None, list[Inverted | None]] = {}
        self.derived: dict[Any, Any] = {}

    def inverted(self) -> list[Inverted | None]:
        if not self._inverted:  # kernels' tables point to these, so the first that is made stays
            columns = self.field or (None, None)
            self._inverted.setdefault(None, [each.inverted(self._rows) if each else None for each in columns])
        return self._inverted[None]


class Run:
    """A stored run at one head, whose fields are read when first asked for."""

    def __init__(self, slots: range | np.ndarray, names: dict[str, Any]) -> None:
        """`slots` are sorted. `names` map to [start, stop] in the stored columns, or else to None."""
        self.slots, self.rows, self.names = slots, len(slots), names
        self.where = slice(slots.start, slots.stop) if isinstance(slots, range) else slots.astype(np.intp)
        self.extent = Extent(rows=self.rows, first=slots.start if isinstance(slots, range) else -1)
        if not isinstance(slots, range):
            self.extent.slots = slots.astype(np.int32)
        self._place: tuple[int, int]
        self._head: Head
        self._stored: dict[str, _Held] = {}
        self._completed: dict[str, _Held] = {}  # shared with the same run at other heads, as `_stored` is
        self._whole: dict[str, _Held] = {}
        self.amended: dict[str, Field] = {}  # the fields that differ from the stored ones
        self.revision = REVISION  # with which it was stored

    @classmethod
    def load(cls, txn: Transaction, owner: int, number: int, head: Head) -> "Run":
        slots, names, *revision = txn.load(owner, Kind.COLUMN_DIRECTORY, number)
        run = cls(range(*slots) if isinstance(slots, list) else slots, names)
        run._place, run._head = (owner, number), head
        run.revision = revision[0] if revision else 0
        if run.revision < REVISION:
            run._amend(txn)
        return run

    def _rows_to_amend(self, fields: dict[str, Field]) -> np.ndarray:
        """Those whose columns may be other now than in the run's revision: with a dict or list in a list."""
        is_affected = np.zeros(self.rows, bool)
        for field in fields.values():
            if field.elements:
                is_affected[field.elements.rows_with(OTHER)] = True
        return is_affected

    def _amend(self, txn: Transaction) -> None:
        stored = self._stored_fields(txn)
        if not (is_affected := self._rows_to_amend(stored)).any():
            return
        rows = np.flatnonzero(is_affected & blocks.read_live(txn, self._head)[self.where])
        metadata = stored_metadata(txn, self._head, self.slots_at(rows))
        rebuilt = build_fields(map(flat_row, metadata), len(rows))
        kept = {name: field for name, field in stored.items() if name in rebuilt}
        pieces = [(kept, np.where(is_affected, -1, np.arange(self.rows))), (rebuilt, rows)]
        self.amended = merged_fields(pieces, self.rows)
        for name, field in self.amended.items():
            self.names.setdefault(name, None)
            self._stored[name] = _Held(field, self.rows)

    def _stored_fields(self, txn: Transaction) -> dict[str, Field]:
        body = memoryview(txn.blob(self._place[0], Kind.COLUMNS, self._place[1]))
        return {name: _field_of(body[slice(*span)]) for name, span in self.names.items() if span}

    def at(self, head: Head) -> "Run":
        run = copy.copy(self)
        run._head, run._whole = head, {}
        return run

    def stored_field(self, txn: Transaction, name: str) -> Field | None:
        """Long values may be left out of it."""
        if name not in self._stored and self.names.get(name):
            field = _field_of(txn.blob(self._place[0], Kind.COLUMNS, self._place[1], *self.names[name]))
            self._stored.setdefault(name, _Held(field, self.rows))
        return self._stored[name].field if name in self._stored else None

    def _with_long_values(self, txn: Transaction, name: str, field: Field) -> Field | None:
        is_lacking = np.zeros(self.rows, bool)
        for column in filter(None, field):
            is_lacking[column.rows_with(LEFT_OUT)] = True
        rows = np.flatnonzero(is_lacking & blocks.read_live(txn, self._head)[self.where])
        metadata = stored_metadata(txn, self._head, self.slots_at(rows))
        read = build_field(map(flat_row, metadata), len(rows), name)
        pieces = [({name: field}, np.where(is_lacking, -1, np.arange(self.rows)))]
        pieces += [({name: read}, rows)] if read else []
        return merged_fields(pieces, self.rows).get(name)

    def _held(self, txn: Transaction, name: str) -> _Held:
        if name in self._whole:
            return self._whole[name]
        if (field := self.stored_field(txn, name)) is None:
            return _NO_FIELD
        held = self._stored[name] if field.is_whole else self._completed.get(name)
        if held is None or (held.since and held.since > self._head.version):
            held = _Held(self._with_long_values(txn, name, field), self.rows, self._head.version)
            if not txn.written:  # else the rows may yet be rolled back
                self._completed.setdefault(name, held)
        return self._whole.setdefault(name, held)

    def field(self, txn: Transaction, name: str) -> Field | None:
        return self._held(txn, name).field

    def inverted(self, txn: Transaction, name: str) -> list[Inverted | None]:
        """Of a field's values and of its elements."""
        return self._held(txn, name).inverted()

    def derived(self, txn: Transaction, name: str) -> dict[Any, Any]:
        """A place for what is worked out from a field that the run has. It lasts as long as the field."""
        return self._held(txn, name).derived

    def fields_to_store(self, txn: Transaction, prose: Container[str]) -> dict[str, Field]:
        """All of a stored run's, of which only those in `prose` may have values left out."""
        fields = {}
        for name, field in (self._stored_fields(txn) | self.amended).items():
            whole = field if field.is_whole or name in prose else self._with_long_values(txn, name, field)
            if whole:
                fields[name] = whole
        return fields

    def metadata_at(self, txn: Transaction, rows: np.ndarray) -> Iterator[dict[str, Any]]:
        """From the records. It is right for the rows that are current, and may be anything for the others."""
        slots = self.slots_at(rows)
        is_live = blocks.read_live(txn, self._head)[slots]
        stored = stored_metadata(txn, self._head, slots[is_live])
        return (unpack_metadata(next(stored)) if each else {} for each in is_live.tolist())

    def slots_at(self, rows: np.ndarray) -> np.ndarray:
        return rows + self.slots.start if isinstance(self.slots, range) else self.extent.slots[rows]

    def rows_at(self, slots: np.ndarray) -> np.ndarray:
        return slots - self.where.start if isinstance(self.where, slice) else self.where.searchsorted(slots)

    def slot_array(self) -> np.ndarray:
        return np.arange(self.slots.start, self.slots.stop) if isinstance(self.slots, range) else self.slots


_NO_FIELD = _Held(None, 0)


class _TailRun(Run):
    """Each commit makes another, so it builds only the fields that are asked for."""

    def __init__(self, slots: np.ndarray, flat_rows: list[dict[str, Any]]) -> None:
        super().__init__(slots, dict.fromkeys(itertools.chain.from_iterable(flat_rows)))
        self._flat_rows = flat_rows

    def stored_field(self, txn: Transaction, name: str) -> Field | None:
        if name not in self._stored and name in self.names:
            self._stored.setdefault(name, _Held(build_field(self._flat_rows, self.rows, name), self.rows))
        return super().stored_field(txn, name)

    def metadata_at(self, txn: Transaction, rows: np.ndarray) -> Iterator[dict[str, Any]]:
        return (self._flat_rows[row] for row in rows.tolist())


def save_run(txn: Transaction, owner: int, number: int, slots: np.ndarray, fields: dict[str, Field]) -> None:
    """`slots` are sorted, and not empty."""
    names, body = {}, bytearray()
    for name, field in fields.items():
        start = len(body)
        body += pack(field)
        names[name] = [start, len(body)]
    is_range = slots[-1] - slots[0] + 1 == len(slots)
    stored_slots = [slots[0], slots[-1] + 1] if is_range else slots.astype("<i4")
    txn.save(owner, Kind.COLUMN_DIRECTORY, number, [stored_slots, names, REVISION])
    txn.put_blob(owner, Kind.COLUMNS, number, bytes(body))


def mark_current(txn: Transaction, owner: int, number: int) -> None:
    """For a run of an earlier revision that needs no amending."""
    slots, names, *_ = txn.load(owner, Kind.COLUMN_DIRECTORY, number)
    txn.save(owner, Kind.COLUMN_DIRECTORY, number, [slots, names, REVISION])


def stored_runs(txn: Transaction, view: View) -> list[Run]:
    """Oldest first. A slot that none covers has no metadata."""
    index, remember = view.head.index("columns"), view.stored.remember

    def run(number: int) -> Run:
        return remember((index.owner, "run", number), lambda: Run.load(txn, index.owner, number, view.head))

    return remember(("runs",), lambda: [run(number).at(view.head) for number, _ in index.runs])


def tail_runs(stored: Stored, tail: Tail) -> list[Run]:
    """One run of the tail's live rows, or none."""
    rows = dict(sorted(tail.live_rows().items()))
    latest = stored.remember(("flat tail",), lambda: [dict[bytes, dict[str, Any]]()])
    known, metadata = latest[0], [row.metadata for row in rows.values()]
    flat_rows = [known.get(packed) or flat_row(packed) for packed in metadata]
    latest[0] = dict(zip(metadata, flat_rows, strict=True))  # the next commit's tail has most of them
    return [_TailRun(np.array(list(rows), np.int64), flat_rows)] if rows else []
