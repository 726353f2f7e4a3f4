"""Keeping the filter columns in step with the rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from pqdb.indexes.columns import names
from pqdb.indexes.columns.runs import Column, Field, Kind, Run, build_fields, save_run, stored_runs
from pqdb.rows.check import pages_of
from pqdb.rows.head import Head
from pqdb.rows.index import Flush, Index, Rewrite, stored_metadata
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

RUN_ROWS = 1 << 18
_RUNS_A_TIER = 4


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


def _newest_first(runs: list[Run], uncovered: np.ndarray) -> Iterator[tuple[Run, np.ndarray]]:
    """Each run, and for which of its rows it is current. Their slots are cleared in `uncovered`."""
    for run in reversed(runs):
        slots = run.slot_array()
        is_current = uncovered[slots]
        uncovered[slots] = False
        yield run, is_current


def _trimmed(column: Column | None, is_current: np.ndarray, places: np.ndarray, rows: int | None) -> Any:
    """The column without the keys of rows that are not current, with its rows moved; None if it is empty."""
    if column is None:
        return None
    old_rows, codes = column.among(is_current)
    is_used = np.bincount(codes, minlength=len(column.keys)) > 0
    codes = (is_used.cumsum() - 1)[codes]
    return Column.of(column.keys[is_used], codes, places[old_rows], rows) if len(codes) else None


def _pairs(column: Column | None, slots: np.ndarray, counted: np.ndarray) -> list[np.ndarray]:
    if column is None:
        return [np.empty(0, np.int64), np.empty(0, "S1")]
    rows, codes = column.among(counted)
    return [slots[rows], column.keys[codes]]


@dataclass
class Columns(Index):
    kind, kinds = "columns", Kind
    runs: list[list[int]] = field(default_factory=list)  # [number, rows], oldest first
    deleted: int = 0  # rows, since all runs were last built anew
    has_digests: bool = False  # format 1's runs lack them, so the first flush builds those anew
    gone: bytes = b""  # see `names.with_gone`

    def in_use(self) -> Iterator[tuple[str, int]]:
        return (("run", number) for number, _ in self.runs)

    def apply(self, txn: Transaction, flush: Flush) -> None:
        head, slots, sizes = flush.head, flush.slots, [rows for _, rows in self.runs]
        past = names.names_in(flush.unseen)
        self.deleted += len(flush.deleted) if self.runs else 0
        if self.runs and (
            sum(sizes) + len(slots) > 1.25 * head.slots + 1024
            or self.deleted > head.count + 1024
            or not self.has_digests
        ):
            self.deleted = 0
            self._rebuild(txn, flush, len(sizes), np.arange(head.slots), past)
        elif len(slots) and (self.runs or any(flush.metadata)):
            self._rebuild(txn, flush, _runs_to_absorb(sizes, len(slots)), slots, past)
        self.has_digests = True
        if past:
            self.gone = names.with_gone(self.gone, past)

    def _rebuild(
        self, txn: Transaction, flush: Flush, absorbed: int, slots: np.ndarray, past: set[str]
    ) -> None:
        """Cover the slots, and those of the newest runs, anew. `past` ends as the names that were lost."""
        parts = [slots]
        for _ in range(absorbed):
            number, _ = self.runs.pop()
            run = Run.load(txn, self.owner, number, flush.head)
            parts.append(run.slot_array())
            past.update(run.names)
            for kind in Kind:
                txn.delete_numbers(self.owner, kind, number, number + 1)
        slots = np.sort(np.concatenate(parts))
        slots = slots[np.append(True, slots[1:] != slots[:-1])]
        for part in np.array_split(slots, max(1, round(len(slots) / RUN_ROWS))):
            rows = np.flatnonzero(flush.live[part])
            metadata = zip(rows.tolist(), stored_metadata(txn, flush.head, part[rows]), strict=True)
            fields = build_fields(metadata, len(part))
            past.difference_update(fields)
            self.runs.append(self._saved(txn, flush.head, part, fields))

    def _saved(self, txn: Transaction, head: Head, slots: np.ndarray, fields: dict[str, Field]) -> list[int]:
        save_run(txn, self.owner, head.next_serial(), slots, fields)
        return [head.serial, len(slots)]

    def copy(self, rewrite: Rewrite) -> None:
        source, view = rewrite.source, rewrite.view
        past, staying = names.names_in(view.tail.replaced), set[str]()
        self.runs, self.deleted, self.has_digests = [], 0, True
        for run, is_current in _newest_first(stored_runs(source, view), rewrite.new_slots() >= 0):
            moved, fields = rewrite.moved_to[run.slot_array()], {}
            slots, places = moved[moved >= 0], (moved >= 0).cumsum() - 1
            for name in run.names:
                values, elements = run.field(source, name) or (None, None)
                if values := _trimmed(values, is_current, places, len(slots)):
                    fields[name] = Field(values, _trimmed(elements, is_current, places, None))
            past.update(run.names)
            staying.update(fields)
            if is_current.any():
                self.runs.insert(
                    0, rewrite.write(partial(self._saved, head=rewrite.head, slots=slots, fields=fields))
                )
        self.gone = names.with_gone(self.gone, past - staying)

    def verify(self, txn: Transaction, view: View) -> Iterator[str]:
        uncovered = view.live(txn)
        for run, is_current in _newest_first(stored_runs(txn, view), uncovered):
            slots = run.slot_array()
            current = slots[is_current]
            metadata = (each for page in pages_of(current) for each in view.records(txn, page)[1])
            rebuilt, every = Run.of_rows(current, metadata), np.ones(len(current), bool)
            for name in run.names | rebuilt.names:
                both = (each.field(txn, name) or (None, None) for each in (run, rebuilt))
                for stored, fresh in zip(*both, strict=True):
                    pairs = _pairs(stored, slots, is_current), _pairs(fresh, current, every)
                    if not all(map(np.array_equal, *pairs)):
                        yield f"the filter column of {name!r} differs from the rows' metadata"
        if any(any(view.records(txn, page)[1]) for page in pages_of(np.flatnonzero(uncovered))):
            yield "some rows' metadata is in no filter column"
