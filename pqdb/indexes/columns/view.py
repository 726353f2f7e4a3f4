"""The columns of one view: which run is current for each slot, and each field across the runs."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from pqdb.indexes.columns.column import Column, Field
from pqdb.indexes.columns.runs import Run, stored_runs, tail_runs
from pqdb.indexes.columns.structs import NO_ROW, NO_RUN, FieldTable, Inverted
from pqdb.kernels.fallback import SMALL_ROWS, Fallback
from pqdb.rows.blocks import by_block
from pqdb.rows.keeping import kept_for
from pqdb.rows.selection import lazy, mask_size
from pqdb.rows.tail import Tail
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.keys import TEXT, nearest_doubles

Value = TypeVar("Value")
VALUES, ELEMENTS = range(2)
KERNELS = {
    name: f"indexes.columns.{module}.{name}"
    for module, names in {
        "kernels": ("locate", "list_matches", "check_slots", "mark_matches"),
        "record_kernels": ("check_texts", "keep_lowest_ids"),
    }.items()
    for name in names
}


def uses_kernels(rows: int, names: tuple[str, ...]) -> bool:
    return rows >= SMALL_ROWS or not Fallback(*(KERNELS[name] for name in names)).applies(rows)


class Contents(NamedTuple):
    """What some run has in a field. A row that is no longer current counts too."""

    kinds: set[int]  # of the keys of its values and elements
    has_lists: bool
    has_gathered: bool  # it lies inside a list of dicts
    has_texts: bool  # among its values
    is_whole: bool  # no value is left out of the stored columns

    @classmethod
    def of(cls, fields: list[Field]) -> "Contents":
        is_whole = all(field.is_whole for field in fields)
        of_values = {kind for field in fields for kind in field.values.kinds()}
        of_elements = {kind for field in fields if field.elements for kind in field.elements.kinds()}
        return cls(
            kinds=of_values | of_elements,
            has_lists=bool(of_elements),
            has_gathered=any(field.has_gathered for field in fields),
            has_texts=TEXT[0] in of_values or not is_whole,
            is_whole=is_whole,
        )


class Coverage(NamedTuple):
    """Which run is current for each slot."""

    run_of: np.ndarray  # uint16, padded as masks are: the run's place, or NO_RUN, or NO_ROW
    bare: np.ndarray  # the int32 slots of NO_RUN
    empty: np.ndarray  # and those of NO_ROW


def _stored_coverage(txn: Transaction, view: View) -> Coverage:
    run_of = np.full(view.head.slots, NO_RUN, np.uint16)
    for number, run in enumerate(stored_runs(txn, view)):
        run_of[run.where] = number
    empty = np.flatnonzero(~view.stored.live(txn))
    run_of[empty] = NO_ROW
    return Coverage(run_of, np.flatnonzero(run_of == NO_RUN).astype(np.int32), empty.astype(np.int32))


def _with_tail(stored: Coverage, tail: Tail, tail_run: int, size: int) -> Coverage:
    run_of = np.empty(size, np.uint16)
    run_of[: len(stored.run_of)] = stored.run_of
    run_of[len(stored.run_of) :] = NO_ROW
    run_of[list(tail.logged)] = tail_run
    run_of[tail.deleted] = NO_ROW
    # A slot may be listed twice among the empty ones, which does no harm.
    empty = np.concatenate([stored.empty, tail.deleted, np.arange(len(stored.run_of), size, dtype=np.int32)])
    return Coverage(run_of, stored.bare[run_of[stored.bare] == NO_RUN], empty[run_of[empty] == NO_ROW])


class Table(NamedTuple):
    """One field, as the kernels test it."""

    struct: FieldTable
    inverted: list[list[Inverted | None]]  # which the struct points to
    runs: list[Run]  # likewise
    stale: int  # rows of those runs that are not current


class ColumnsView:
    """Making one costs nothing. What it knows of a field lasts until a write changes that field."""

    def __init__(self, txn: Transaction, view: View) -> None:
        self.count, self.size = view.count, mask_size(view)
        self.is_compiled = uses_kernels(view.count, ("locate", "list_matches", "check_slots", "mark_matches"))
        self._stored, self._tail, self._stored_runs = view.stored, view.tail, stored_runs(txn, view)
        self._stored_coverage = view.stored.remember(("coverage",), lambda: _stored_coverage(txn, view))
        self._kept = kept_for(view)
        self._contents: dict[str, Contents] = {}
        self._tables: dict[str, Table] = {}

    @lazy
    def runs(self) -> list[Run]:
        return self._stored_runs + tail_runs(self._stored, self._tail)

    @lazy
    def _coverage(self) -> Coverage:
        return _with_tail(self._stored_coverage, self._tail, len(self._stored_runs), self.size)

    @property
    def run_of(self) -> np.ndarray:
        return self._coverage.run_of

    @lazy
    def stale(self) -> int:
        """How many rows of the runs are not current."""
        return sum(run.rows for run in self.runs) - self.count + len(self._coverage.bare)

    def _has(self, name: str) -> bool:
        return any(name in run.names for run in self.runs)

    def _of_field(
        self, txn: Transaction, name: str, make: Callable[..., Value], known: dict[str, Value]
    ) -> Value:
        found = self._kept.get(txn, (make.__name__, name), [name])
        if found is None:
            found = make(txn, name)
            if not self._has(name):  # so that made-up names take no memory
                return found
            self._kept.put(txn, (make.__name__, name), found)
        return known.setdefault(name, found)

    def contents(self, txn: Transaction, name: str) -> Contents:
        return self._contents.get(name) or self._of_field(txn, name, self._new_contents, self._contents)

    def table(self, txn: Transaction, name: str) -> Table:
        return self._tables.get(name) or self._of_field(txn, name, self._new_table, self._tables)

    def _new_contents(self, txn: Transaction, name: str) -> Contents:
        return Contents.of([field for run in self.runs if (field := run.stored_field(txn, name))])

    def _new_table(self, txn: Transaction, name: str) -> Table:
        runs = self.runs  # once, since another thread may be making an equal list
        pairs = [run.inverted(txn, name) for run in runs]
        by_slot = np.zeros((len(runs) + 1, 2), np.int64)
        for place, run, (values, elements) in zip(by_slot, runs, pairs, strict=False):
            if values and values.is_dense and not elements and run.extent.first >= 0:
                place[:] = values.written("codes") - values.code_bytes * run.extent.first, values.code_bytes
        run_of, bare, empty = self._coverage
        struct = FieldTable(
            runs=len(runs),
            extents=np.array([run.extent.address for run in runs], np.int64),
            columns=np.array([each.address if each else 0 for pair in pairs for each in pair], np.int64),
            by_slot=by_slot,
            run_of=run_of,
            has_stale=self.stale > 0,
            bare=bare,
            bare_count=len(bare),
            empty=empty,
            empty_count=len(empty),
        )
        return Table(struct, pairs, runs, self.stale)

    def live(self) -> np.ndarray:
        """A new mask."""
        return self.run_of != NO_ROW

    def current(self, number: int) -> np.ndarray:
        """For each row of a run, whether it is current."""
        return self.run_of[self.runs[number].where] == number

    def by_run(self, slots: np.ndarray) -> Iterator[tuple[Run, np.ndarray, np.ndarray]]:
        """For each run that is current for some slots: their positions in `slots`, and their rows."""
        for number, positions, _ in by_block(self.run_of[slots], 1):
            if number < len(self.runs):
                yield self.runs[number], positions, self.runs[number].rows_at(slots[positions])

    def entries(
        self, txn: Transaction, name: str, slots: np.ndarray, sides: tuple[int, ...] = (VALUES,)
    ) -> Iterator[tuple[Column, np.ndarray, np.ndarray]]:
        """What some live slots have in a field, column by column: positions in `slots`, and their codes."""
        for run, positions, rows in self.by_run(slots):
            field = run.field(txn, name) or (None, None)
            for side in sides:
                if (column := field[side]) is not None:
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
