"""Keeping the filter columns in step with the rows."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pqdb.indexes.columns import names
from pqdb.indexes.columns.column import Column, Field, build_fields, distinct, merged_fields
from pqdb.indexes.columns.runs import Kind, Run, save_run, stored_runs
from pqdb.rows.check import pages_of
from pqdb.rows.head import Head
from pqdb.rows.index import Flush, Index, Rewrite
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


def _prose(head: Head) -> set[str]:
    return {name for index in head.indexes for name in index.prose_fields()}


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
    gone: bytes = b""  # see `names.with_gone`

    def in_use(self) -> Iterator[tuple[str, int]]:
        return (("run", number) for number, _ in self.runs)

    def apply(self, txn: Transaction, flush: Flush) -> None:
        head, slots, sizes = flush.head, flush.slots, [rows for _, rows in self.runs]
        past = names.names_in(flush.unseen)
        self.deleted += len(flush.deleted) if self.runs else 0
        if self.runs and (
            sum(sizes) + len(slots) > 1.25 * head.slots + 1024 or self.deleted > head.count + 1024
        ):
            self.deleted = 0
            self._merge(txn, flush, len(sizes), np.arange(head.slots), past)
        elif len(slots) and (self.runs or any(flush.metadata)):
            self._merge(txn, flush, _runs_to_absorb(sizes, len(slots)), slots, past)
        if past:
            self.gone = names.with_gone(self.gone, past)

    def _merge(
        self, txn: Transaction, flush: Flush, absorbed: int, slots: np.ndarray, past: set[str]
    ) -> None:
        """Cover the slots, and those of the newest runs, anew. `past` ends as the names that were lost."""
        head, prose, staying = flush.head, _prose(flush.head), len(self.runs) - absorbed
        numbers, self.runs = [number for number, _ in self.runs[staying:]], self.runs[:staying]
        older, uncovered = [Run.load(txn, self.owner, number, head) for number in numbers], flush.live.copy()
        uncovered[flush.slots] = False
        sources = [(run, np.where(own, run.slot_array(), -1)) for run, own in _newest_first(older, uncovered)]
        past.update(name for run in older for name in run.names)
        slots = distinct(np.concatenate([slots, *(run.slot_array() for run in older)]))
        order = flush.slots.argsort(kind="stable")
        new_slots = flush.slots[order]
        for part in np.array_split(slots, max(1, round(len(slots) / RUN_ROWS))):
            new = slice(*new_slots.searchsorted([part[0], part[-1] + 1]))
            metadata = [flush.metadata[row] for row in order[new].tolist()]
            fields = build_fields(metadata, len(metadata), prose)
            if len(metadata) < len(part):
                pieces = [(fields, part.searchsorted(new_slots[new]))]
                for run, current in sources:
                    if (is_inside := (part[0] <= current) & (current <= part[-1])).any():
                        places = np.where(is_inside, part.searchsorted(current), -1)
                        pieces.append((run.fields_to_store(txn, prose), places))
                fields = merged_fields(pieces, len(part))
            past.difference_update(fields)
            self.runs.append(self._saved(txn, head, part, fields))
        for number, kind in itertools.product(numbers, Kind):
            txn.delete_numbers(self.owner, kind, number, number + 1)

    def _saved(self, txn: Transaction, head: Head, slots: np.ndarray, fields: dict[str, Field]) -> list[int]:
        save_run(txn, self.owner, head.next_serial(), slots, fields)
        return [head.serial, len(slots)]

    def copy(self, rewrite: Rewrite) -> None:
        source, view = rewrite.source, rewrite.view
        past, staying = names.names_in(view.tail.replaced), set[str]()
        self.runs, self.deleted = [], 0
        for run, is_current in _newest_first(stored_runs(source, view), rewrite.new_slots() >= 0):
            moved = rewrite.moved_to[run.slot_array()]
            slots, places = moved[moved >= 0], np.where(is_current, (moved >= 0).cumsum() - 1, -1)
            fields = merged_fields([(run.fields_to_store(source, _prose(view.head)), places)], len(slots))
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
