"""Per-field columns for filters, so that no process unpacks every row's metadata.

A run covers some slots, and overrides older runs there. For each field it holds the sorted distinct
keys and a small code for each row, so that a comparison becomes a range of codes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pqdb.storage import blocks, records
from pqdb.storage.catalog import Head
from pqdb.store.keys import Kind
from pqdb.store.transaction import Transaction, pack, unpack
from pqdb.values.keys import LONGEST_STORED, OTHER, flatten, value_key
from pqdb.values.metadata import unpack_metadata

RUN_ROWS = 1 << 18
_RUNS_A_TIER = 4
_RECORDS_AT_ONCE = 4096


class Column(NamedTuple):
    keys: np.ndarray  # sorted, distinct, cut at LONGEST_STORED
    codes: np.ndarray  # positions in `keys`; len(keys) for a row without the field
    rows: np.ndarray | None  # each code's row in the run; None when there is one code for every row


class Field(NamedTuple):
    values: Column
    elements: Column | None  # of the rows whose value is a list


class _ColumnBuilder:
    def __init__(self) -> None:
        self.rows: list[int] = []
        self.seen: list[int] = []
        self.distinct: dict[Any, int] = {}

    def add(self, row: int, value: Any) -> None:
        kind = type(value)
        if kind is str:
            value = value[:LONGEST_STORED]
        elif kind is not int:  # which would equal a bool
            value = OTHER if kind is list or kind is dict else value_key(value)[:LONGEST_STORED]
        self.rows.append(row)
        self.seen.append(self.distinct.setdefault(value, len(self.distinct)))

    def finish(self, run_rows: int | None) -> Column:
        found = [each if type(each) is bytes else value_key(each)[:LONGEST_STORED] for each in self.distinct]
        keys, ranks = np.unique(np.array(found), return_inverse=True)
        codes, rows = ranks.astype(np.min_scalar_type(len(keys)))[self.seen], np.array(self.rows, "<i4")
        if run_rows is None or 4 * len(rows) < run_rows:
            return Column(keys, codes, rows)
        dense = np.full(run_rows, len(keys), codes.dtype)
        dense[rows] = codes
        return Column(keys, dense, None)


def _build_fields(metadata: Iterable[tuple[int, bytes]], run_rows: int) -> dict[str, Field]:
    values: dict[str, _ColumnBuilder] = defaultdict(_ColumnBuilder)
    elements: dict[str, _ColumnBuilder] = defaultdict(_ColumnBuilder)
    for row, packed in metadata:
        for name, value in flatten(unpack_metadata(packed)).items() if packed else ():
            values[name].add(row, value)
            if type(value) is list:
                for element in value:
                    elements[name].add(row, element)
    return {
        name: Field(builder.finish(run_rows), elements[name].finish(None) if name in elements else None)
        for name, builder in values.items()
    }


class Run:
    """A stored run, whose fields are read when first asked for, or the tail's, which is built in memory."""

    def __init__(
        self, slots: range | np.ndarray, names: dict[str, Any], place: tuple[int, int] = (0, 0)
    ) -> None:
        self.slots, self.rows = slots, len(slots)
        self.where = slice(slots.start, slots.stop) if isinstance(slots, range) else slots.astype(np.intp)
        self.names = names  # to [start, stop] in the stored columns, or None for a field of the past
        self.orders: dict[str, Any] = {}  # by field, for the query layer
        self._place = place
        self._fields: dict[str, Field] = {}

    @classmethod
    def of_rows(cls, slots: np.ndarray, metadata: Iterable[bytes]) -> "Run":
        fields = _build_fields(enumerate(metadata), len(slots))
        run = cls(slots, dict.fromkeys(fields))
        run._fields = fields
        return run

    @classmethod
    def load(cls, txn: Transaction, collection: int, number: int) -> "Run":
        slots, names = txn.load(collection, Kind.COLUMN_DIRECTORY, number)
        return cls(range(*slots) if isinstance(slots, list) else slots, names, (collection, number))

    def field(self, txn: Transaction, name: str) -> Field | None:
        if name not in self._fields and self.names.get(name):
            values, elements = unpack(
                txn.blob(self._place[0], Kind.COLUMNS, self._place[1], *self.names[name])
            )
            self._fields[name] = Field(Column(*values), Column(*elements) if elements else None)
        return self._fields.get(name)

    def slot_array(self) -> np.ndarray:
        return np.arange(self.slots.start, self.slots.stop) if isinstance(self.slots, range) else self.slots


def _live_metadata(
    txn: Transaction, head: Head, live: np.ndarray, slots: np.ndarray
) -> Iterator[tuple[int, bytes]]:
    rows = np.flatnonzero(live[slots])
    for start in range(0, len(rows), _RECORDS_AT_ONCE):
        some = rows[start : start + _RECORDS_AT_ONCE]
        _, stored = blocks.read_records(blocks.reader(txn, head, Kind.RECORDS), head, slots[some])
        yield from zip(some.tolist(), map(records.metadata_of, stored), strict=True)


def _write_run(
    txn: Transaction, head: Head, live: np.ndarray, slots: np.ndarray, past: Iterable[str]
) -> None:
    names: dict[str, Any] = dict.fromkeys(past)
    body = bytearray()
    for name, field in _build_fields(_live_metadata(txn, head, live, slots), len(slots)).items():
        start = len(body)
        body += pack(field)
        names[name] = [start, len(body)]
    number, is_range = head.next_serial(), len(slots) and slots[-1] - slots[0] + 1 == len(slots)
    stored_slots = [slots[0], slots[-1] + 1] if is_range else slots.astype("<i4")
    txn.save(head.number, Kind.COLUMN_DIRECTORY, number, [stored_slots, names])
    txn.put_blob(head.number, Kind.COLUMNS, number, bytes(body))
    head.column_runs.append([number, len(slots)])


def _runs_to_absorb(sizes: list[int], new_rows: int) -> int:
    """How many of the newest runs to rebuild with the new rows: several of like size, or small ones."""
    absorbed = 0
    while new_rows < RUN_ROWS:
        alike = 0
        for size in reversed(sizes[: len(sizes) - absorbed]):
            if size > 2 * new_rows or 2 * size > RUN_ROWS:
                break
            alike += 1
        rows = sum(sizes[len(sizes) - absorbed - alike : len(sizes) - absorbed])
        if not alike or (alike < _RUNS_A_TIER - 1 and 2 * rows > new_rows):
            break
        absorbed, new_rows = absorbed + alike, new_rows + rows
    return absorbed


def update(
    txn: Transaction, head: Head, live: np.ndarray, slots: np.ndarray, past: Iterable[str] = ()
) -> None:
    """Cover the slots, whose records are written already, with new runs that also remember `past` names."""
    sizes = [rows for _, rows in head.column_runs]
    crowded = sum(sizes) + len(slots) > 1.25 * head.slots + 1024
    absorbed = len(sizes) if crowded else _runs_to_absorb(sizes, len(slots))
    parts, names = [np.arange(head.slots) if crowded else slots], dict.fromkeys(past)
    for _ in range(absorbed):
        number, _ = head.column_runs.pop()
        run = Run.load(txn, head.number, number)
        parts.append(run.slot_array())
        names |= run.names
        for kind in (Kind.COLUMN_DIRECTORY, Kind.COLUMNS):
            txn.delete_numbers(head.number, kind, number, number + 1)
    slots = np.sort(np.concatenate(parts))
    slots = slots[np.append(True, slots[1:] != slots[:-1])[: len(slots)]]
    for part in np.array_split(slots, max(1, round(len(slots) / RUN_ROWS))):
        _write_run(txn, head, live, part, names)
        names = {}
