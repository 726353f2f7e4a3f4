"""The columns of one view: which run is current for each slot, and each field across the runs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns.column import Column
from pqdb.indexes.columns.runs import Run, runs_of
from pqdb.indexes.columns.structs import NO_ROW, NO_RUN, FieldTable
from pqdb.kernels import loader
from pqdb.rows.blocks import by_block
from pqdb.rows.selection import mask_size
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.keys import BYTES, TEXT, nearest_doubles

VALUES, ELEMENTS = range(2)
_FEWEST_FOR_KERNELS = 12_800  # a small collection must not wait for the compiler
KERNELS = {
    name: f"indexes.columns.{module}.{name}"
    for module, names in {
        "kernels": ("locate", "list_matches", "check_slots", "mark_matches"),
        "record_kernels": ("check_texts", "keep_lowest_ids"),
    }.items()
    for name in names
}


def uses_kernels(rows: int, names: tuple[str, ...]) -> bool:
    return rows >= _FEWEST_FOR_KERNELS or all(loader.is_ready(KERNELS[name]) for name in names)


class Contents(NamedTuple):
    """What some run has in a field. A row that is no longer current counts too."""

    has_lists: bool
    has_texts: bool
    is_whole: bool  # no value is left out of the stored columns


class ColumnsView:
    def __init__(self, txn: Transaction, view: View) -> None:
        self.runs, self.count, self.size = runs_of(txn, view), view.count, mask_size(view)
        self.is_compiled = uses_kernels(view.count, ("locate", "list_matches", "check_slots", "mark_matches"))
        self.run_of = run_of = np.full(self.size, NO_RUN, np.uint16)
        for number, run in enumerate(self.runs):
            run_of[run.where] = number
        empty = np.arange(view.slot_limit, self.size)
        if view.count < view.slot_limit:
            empty = np.append(np.flatnonzero(~view.live(txn)), empty)
        run_of[empty] = NO_ROW
        bare = np.flatnonzero(run_of == NO_RUN)
        self.stale = sum(run.rows for run in self.runs) - view.count + len(bare)  # rows that are not current
        self.coverage: dict[str, Any] = {
            "runs": len(self.runs),
            "extents": np.array([run.extent.address for run in self.runs], np.int64),
            "run_of": run_of,
            "has_stale": self.stale > 0,
            "bare": bare.astype(np.int32),
            "bare_count": len(bare),
            "empty": empty.astype(np.int32),
            "empty_count": len(empty),
        }
        self._contents: dict[str, Contents] = {}
        self._tables: dict[str, FieldTable] = {}

    def contents(self, txn: Transaction, name: str) -> Contents:
        found = self._contents.get(name)
        if found is None:
            fields = [field for run in self.runs if (field := run.stored_field(txn, name))]
            is_whole = all(field.is_whole for field in fields)
            has_texts = any(np.ptp(field.values.keys.searchsorted([TEXT, BYTES])) for field in fields)
            found = Contents(any(field.elements for field in fields), has_texts or not is_whole, is_whole)
            if fields:  # so that made-up names take no memory
                self._contents[name] = found
        return found

    def table(self, txn: Transaction, name: str) -> FieldTable:
        table = self._tables.get(name)
        if table is None:
            pairs, by_slot = (
                [run.inverted(txn, name) for run in self.runs],
                np.zeros((len(self.runs) + 1, 2), np.int64),
            )
            for place, run, (values, elements) in zip(by_slot, self.runs, pairs, strict=False):
                if values and values.is_dense and not elements and run.extent.first >= 0:
                    place[:] = (
                        values.written("codes") - values.code_bytes * run.extent.first,
                        values.code_bytes,
                    )
            addresses = [each.address if each else 0 for pair in pairs for each in pair]
            table = FieldTable(**self.coverage, columns=np.array(addresses, np.int64), by_slot=by_slot)
            if any(addresses):
                self._tables[name] = table
        return table

    def live(self) -> np.ndarray:
        """A new mask."""
        return self.run_of != NO_ROW

    def current(self, number: int) -> np.ndarray:
        """For each row of a run, whether it is current."""
        return self.run_of[self.runs[number].where] == number

    def _by_run(self, slots: np.ndarray) -> Iterator[tuple[Run, np.ndarray, np.ndarray]]:
        """For each run that is current for some slots: their positions in `slots`, and their rows."""
        for number, positions, _ in by_block(self.run_of[slots], 1):
            if number < len(self.runs):
                yield self.runs[number], positions, self.runs[number].rows_at(slots[positions])

    def entries(
        self, txn: Transaction, name: str, slots: np.ndarray, sides: tuple[int, ...] = (VALUES,)
    ) -> Iterator[tuple[Column, np.ndarray, np.ndarray]]:
        """What some live slots have in a field, column by column: positions in `slots`, and their codes."""
        for run, positions, rows in self._by_run(slots):
            field = run.field(txn, name)
            for column in (field[side] for side in sides) if field else ():
                if column is not None:
                    places, codes = column.at(rows)
                    yield column, positions[places], codes

    def numbers(self, txn: Transaction, name: str, slots: np.ndarray) -> np.ndarray:
        """float64, with NaN where the field is no number."""
        found = np.full(len(slots), np.nan)
        for column, positions, codes in self.entries(txn, name, slots):
            found[positions] = column.each(nearest_doubles, codes)
        return found


def columns_of(txn: Transaction, view: View) -> ColumnsView:
    return view.remember("columns", lambda: ColumnsView(txn, view))
