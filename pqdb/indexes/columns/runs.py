"""Per-field columns for filters, so that no process unpacks every row's metadata.

A run covers some slots, and overrides older runs there. For each field it holds the sorted distinct
keys and a small code for each row, so that a comparison becomes a range of codes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns.shapes import Extent, Inverted
from pqdb.rows import blocks
from pqdb.rows.head import Head
from pqdb.rows.index import stored_metadata
from pqdb.rows.view import View
from pqdb.store import keys as store_keys
from pqdb.store.transaction import Transaction, pack, unpack
from pqdb.values.keys import CUT_AT, OTHER, flatten, stored_key, value_key
from pqdb.values.metadata import unpack_metadata


@store_keys.named
class Kind(IntEnum):
    COLUMN_DIRECTORY = 8
    COLUMNS = 9


class Column(NamedTuple):
    keys: np.ndarray  # sorted, distinct, each as `stored_key` gives it
    codes: np.ndarray  # positions in `keys`; len(keys) for a row without the field
    rows: np.ndarray | None  # each code's row in the run, rising; None when there is one code for every row

    @classmethod
    def of(cls, keys: np.ndarray, codes: np.ndarray, rows: np.ndarray, run_rows: int | None) -> "Column":
        """With a code for each of `run_rows` rows, if that is given and enough of them have the field."""
        codes = codes.astype(np.min_scalar_type(len(keys)))
        if run_rows is None or 4 * len(rows) < run_rows:
            return cls(keys, codes, rows.astype("<i4"))
        dense = np.full(run_rows, len(keys), codes.dtype)
        dense[rows] = codes
        return cls(keys, dense, None)

    def among(self, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have the field and are set in `counted`, and their codes."""
        rows = np.arange(len(counted)) if self.rows is None else self.rows
        present = (self.codes < len(self.keys)) & counted[rows]
        return rows[present], self.codes[present]

    def at(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The codes that some rows have, each after its row's position in `rows`."""
        if self.rows is None:
            codes = self.codes[rows]
            positions = np.flatnonzero(codes < len(self.keys))
            return positions, codes[positions]
        starts = self.rows.searchsorted(rows := rows.astype(np.int32))
        sizes = self.rows.searchsorted(rows, "right") - starts
        positions = np.arange(len(rows)).repeat(sizes)
        return positions, self.codes[np.arange(len(positions)) + (starts + sizes - sizes.cumsum())[positions]]

    def each(self, of_keys: Callable[[np.ndarray], np.ndarray], codes: np.ndarray) -> np.ndarray:
        """A function of the codes' keys, worked out for all keys if they are fewer."""
        return of_keys(self.keys)[codes] if len(self.keys) < len(codes) else of_keys(self.keys[codes])

    def inverted(self, run_rows: int) -> Inverted:
        keys, codes, rows = self
        shift = max(len(keys).bit_length() - 8, 0)
        pairs = np.sort(codes.astype(np.int64) << 32 | (np.arange(run_rows) if rows is None else rows))
        pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]  # a list may repeat an element
        inverted = Inverted(
            keys=keys.view(np.uint8),
            key_count=len(keys),
            key_bytes=keys.itemsize,
            codes=codes.view(np.uint8),
            code_bytes=codes.itemsize,
            is_dense=rows is None,
            rows=pairs.astype(np.int32),
            starts=_starts(pairs >> 32, len(keys)),
            shift=shift,
        )
        if rows is None:
            inverted.coarse = (codes >> shift).astype(np.uint8) if shift else codes
        else:
            inverted.firsts = _starts(rows, run_rows)
        return inverted


def _starts(values: np.ndarray, count: int) -> np.ndarray:
    """Where each number from 0 up to and with `count` begins among sorted values."""
    return np.append(0, np.bincount(values, minlength=count)[:count].cumsum()).astype(np.int32)


def merged_keys(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The union of sorted, distinct keys, and where each part's keys are in it."""
    if len(parts) == 1:
        return parts[0], [np.arange(len(parts[0]))]
    keys = np.concatenate([np.empty(0, "S1"), *parts])
    order = keys.argsort(kind="stable")  # which merges sorted parts
    keys, is_new, places = keys[order], np.ones(len(keys), bool), np.empty(len(keys), np.int64)
    is_new[1:] = keys[1:] != keys[:-1]
    places[order] = is_new.cumsum() - 1
    return keys[is_new], np.split(places, np.cumsum([len(part) for part in parts], dtype=int))[:-1]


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
        if kind is not int and (kind is not str or len(value) > CUT_AT):  # a bool would equal an int
            value = OTHER if kind is list or kind is dict else stored_key(value_key(value))
        self.rows.append(row)
        self.seen.append(self.distinct.setdefault(value, len(self.distinct)))

    def finish(self, run_rows: int | None) -> Column:
        found = [each if type(each) is bytes else stored_key(value_key(each)) for each in self.distinct]
        keys, ranks = np.unique(np.array(found), return_inverse=True)
        return Column.of(keys, ranks[self.seen], np.array(self.rows), run_rows)


def build_fields(
    metadata: Iterable[tuple[int, bytes]], run_rows: int, only: str | None = None
) -> dict[str, Field]:
    values: dict[str, _ColumnBuilder] = defaultdict(_ColumnBuilder)
    elements: dict[str, _ColumnBuilder] = defaultdict(_ColumnBuilder)
    for row, packed in metadata:
        for name, value in flatten(unpack_metadata(packed)).items() if packed else ():
            if only is not None and name != only:
                continue
            values[name].add(row, value)
            if type(value) is list:
                for element in value:
                    elements[name].add(row, element)
    return {
        name: Field(builder.finish(run_rows), elements[name].finish(None) if name in elements else None)
        for name, builder in values.items()
    }


class Run:
    """A stored run, whose fields are read when first asked for, or one that is built in memory."""

    def __init__(self, slots: range | np.ndarray, names: dict[str, Any]) -> None:
        """`slots` are sorted. `names` map to [start, stop] in the stored columns, or in format 1 to None."""
        self.slots, self.rows, self.names = slots, len(slots), names
        self.where: slice | np.ndarray
        if isinstance(slots, range):
            self.where, self.extent = (
                slice(slots.start, slots.stop),
                Extent(rows=self.rows, first=slots.start),
            )
        else:
            self.where = slots.astype(np.intp)
            self.extent = Extent(rows=self.rows, first=-1, slots=slots.astype(np.int32))
        self._place: tuple[int, int, Head]
        self._fields: dict[str, Field | None] = {}
        self._inverted: dict[str, list[Inverted | None]] = {}

    @classmethod
    def of_rows(cls, slots: np.ndarray, metadata: Iterable[bytes]) -> "Run":
        fields = build_fields(enumerate(metadata), len(slots))
        run = cls(slots, dict.fromkeys(fields))
        run._fields.update(fields)
        return run

    @classmethod
    def load(cls, txn: Transaction, owner: int, number: int, head: Head) -> "Run":
        slots, names = txn.load(owner, Kind.COLUMN_DIRECTORY, number)
        run = cls(range(*slots) if isinstance(slots, list) else slots, names)
        run._place = owner, number, head
        return run

    def field(self, txn: Transaction, name: str) -> Field | None:
        if name not in self._fields and self.names.get(name):
            owner, number, head = self._place
            values, elements = unpack(txn.blob(owner, Kind.COLUMNS, number, *self.names[name]))
            field = Field(Column(*values), Column(*elements) if elements else None)
            if any(column and column.keys.itemsize == CUT_AT for column in field):
                self._fields.update(self._with_digests(txn, head, name))
            else:
                self._fields[name] = field
        return self._fields.get(name)

    def _with_digests(self, txn: Transaction, head: Head, name: str) -> dict[str, Field | None]:
        """Format 1 cut keys without a digest. No flush keeps its runs, so `head` is still theirs."""
        rows = np.flatnonzero(blocks.read_live(txn, head)[self.where])
        metadata = zip(rows.tolist(), stored_metadata(txn, head, self.slots_at(rows)), strict=True)
        return {name: build_fields(metadata, self.rows, name).get(name)}

    def inverted(self, txn: Transaction, name: str) -> list[Inverted | None]:
        """Of a field's values and of its elements."""
        if (field := self.field(txn, name)) is None:
            return [None, None]
        if name not in self._inverted:  # tables point to these, so one that is here must stay
            self._inverted.setdefault(
                name, [column.inverted(self.rows) if column else None for column in field]
            )
        return self._inverted[name]

    def slots_at(self, rows: np.ndarray) -> np.ndarray:
        return rows + self.slots.start if isinstance(self.slots, range) else self.extent.slots[rows]

    def rows_at(self, slots: np.ndarray) -> np.ndarray:
        return slots - self.slots.start if isinstance(self.slots, range) else self.where.searchsorted(slots)  # type: ignore[union-attr]

    def slot_array(self) -> np.ndarray:
        return np.arange(self.slots.start, self.slots.stop) if isinstance(self.slots, range) else self.slots


def save_run(txn: Transaction, owner: int, number: int, slots: np.ndarray, fields: dict[str, Field]) -> None:
    """`slots` are sorted, and not empty."""
    names, body = {}, bytearray()
    for name, field in fields.items():
        start = len(body)
        body += pack(field)
        names[name] = [start, len(body)]
    is_range = slots[-1] - slots[0] + 1 == len(slots)
    stored_slots = [slots[0], slots[-1] + 1] if is_range else slots.astype("<i4")
    txn.save(owner, Kind.COLUMN_DIRECTORY, number, [stored_slots, names])
    txn.put_blob(owner, Kind.COLUMNS, number, bytes(body))


def stored_runs(txn: Transaction, view: View) -> list[Run]:
    """Oldest first. A slot that none covers has no metadata."""
    index, remember = view.head.index("columns"), view.stored.remember

    def run(number: int) -> Run:
        return remember((index.owner, "run", number), lambda: Run.load(txn, index.owner, number, view.head))

    return remember(("runs",), lambda: [run(number) for number, _ in index.runs])


def runs_of(txn: Transaction, view: View) -> list[Run]:
    """The stored runs, and then the tail's."""

    def of_tail() -> list[Run]:
        rows = dict(sorted(view.tail.live_rows().items()))
        metadata = (row.metadata for row in rows.values())
        return [Run.of_rows(np.array(list(rows), np.int64), metadata)] if rows else []

    return view.remember("runs", lambda: stored_runs(txn, view) + of_tail())
