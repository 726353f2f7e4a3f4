"""Per-field columns for filters, so that no process unpacks every row's metadata.

A run covers some slots, and overrides older runs there. For each field it holds the sorted distinct
keys and a small code for each row, so that a comparison becomes a range of codes.
"""

from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from pqdb.rows.view import View
from pqdb.store import keys as store_keys
from pqdb.store.transaction import Transaction, pack, unpack
from pqdb.values.keys import LONGEST_STORED, OTHER, flatten, value_key
from pqdb.values.metadata import unpack_metadata


@store_keys.named
class Kind(IntEnum):
    COLUMN_DIRECTORY = 8
    COLUMNS = 9


class Column(NamedTuple):
    keys: np.ndarray  # sorted, distinct, cut at LONGEST_STORED
    codes: np.ndarray  # positions in `keys`; len(keys) for a row without the field
    rows: np.ndarray | None  # each code's row in the run; None when there is one code for every row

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
        return Column.of(keys, ranks[self.seen], np.array(self.rows), run_rows)


def build_fields(metadata: Iterable[tuple[int, bytes]], run_rows: int) -> dict[str, Field]:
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
        self.names = (
            names  # to [start, stop] in the stored columns; format 1 has None for a field of the past
        )
        self.orders: dict[str, Any] = {}  # by field, for `matching`
        self._place = place
        self._fields: dict[str, Field] = {}

    @classmethod
    def of_rows(cls, slots: np.ndarray, metadata: Iterable[bytes]) -> "Run":
        fields = build_fields(enumerate(metadata), len(slots))
        run = cls(slots, dict.fromkeys(fields))
        run._fields = fields
        return run

    @classmethod
    def load(cls, txn: Transaction, owner: int, number: int) -> "Run":
        slots, names = txn.load(owner, Kind.COLUMN_DIRECTORY, number)
        return cls(range(*slots) if isinstance(slots, list) else slots, names, (owner, number))

    def field(self, txn: Transaction, name: str) -> Field | None:
        if name not in self._fields and self.names.get(name):
            values, elements = unpack(
                txn.blob(self._place[0], Kind.COLUMNS, self._place[1], *self.names[name])
            )
            self._fields[name] = Field(Column(*values), Column(*elements) if elements else None)
        return self._fields.get(name)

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
        return remember((index.owner, "run", number), lambda: Run.load(txn, index.owner, number))

    return remember(("runs",), lambda: [run(number) for number, _ in index.runs])


def runs_of(txn: Transaction, view: View) -> list[Run]:
    """The stored runs, and then the tail's."""

    def of_tail() -> list[Run]:
        rows = view.tail.live_rows()
        metadata = (row.metadata for row in rows.values())
        return [Run.of_rows(np.array(list(rows), np.int64), metadata)] if rows else []

    return view.remember("runs", lambda: stored_runs(txn, view) + of_tail())
