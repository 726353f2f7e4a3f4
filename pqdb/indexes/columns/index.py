"""Keeping the filter columns in step with the rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from pqdb.indexes.columns import deadlines
from pqdb.indexes.columns.column import Column, Field, build_fields, flat_row, merged_fields
from pqdb.indexes.columns.merging import covered, merged, parts_of, runs_to_absorb
from pqdb.indexes.columns.runs import REVISION, Kind, Run, mark_current, save_run, stored_runs
from pqdb.rows.access import Place
from pqdb.rows.check import pages_of
from pqdb.rows.head import Head, write_head
from pqdb.rows.index import Flush, Index, Progress, Rewrite, Written
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.deadlines import Schedule

_SMALL = 4096  # rows, up to which any write merges a run itself
_MOST_WAITING = 32  # runs that could be merged, before writers are slowed
_MOST_ROWS_A_SLOT = 1.25  # in all runs together, before they are all merged
_TOLERATED = 1024  # rows that are out of date, which never call for a merge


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
    deleted: int = 0  # rows, since the oldest run was last merged
    waiting: int = 0  # runs in the next merge that is left to upkeep
    revision: int = REVISION  # no run is of an earlier one

    @classmethod
    def from_stored(cls, fields: dict[str, Any]) -> "Columns":
        fields = {"revision": 0} | fields
        fields.pop("gone", None)  # format 2 kept digests of the names of past fields
        return cls(**fields)

    def in_use(self) -> Iterator[tuple[str, int]]:
        return (("run", number) for number, _ in self.runs)

    def apply(self, txn: Transaction, flush: Flush) -> None:
        head, slots, prose = flush.head, flush.slots, _prose(flush.head)
        self.deleted += len(flush.deleted) if self.runs else 0
        if len(slots) and (self.runs or any(flush.metadata)):
            for rows in parts_of(slots.argsort(kind="stable")):
                fields = build_fields(
                    (flat_row(flush.metadata[row]) for row in rows.tolist()), len(rows), prose
                )
                self.runs.append(self._saved(txn, head, slots[rows], fields))
        first = self._after_last(max(_SMALL, 2 * (len(slots) + len(flush.deleted))))
        if group := self._next_merge(head, first, len(self.runs)):
            runs = [Run.load(txn, self.owner, number, head) for number, _ in self.runs[group.start :]]
            parts = [(part, merged(txn, runs, part, flush.live[part], prose)) for part in covered(runs)]
            self._remove(txn, group.start, group.stop)
            self.runs += [self._saved(txn, head, *part) for part in parts]
        self.waiting = len(self._long_merge(head))

    def _delete(self, txn: Transaction, number: int) -> None:
        for kind in Kind:
            txn.delete_numbers(self.owner, kind, number, number + 1)

    def _remove(self, txn: Transaction, start: int, stop: int) -> None:
        for number, _ in self.runs[start:stop]:
            self._delete(txn, number)
        if start == 0:
            self.deleted = 0
        del self.runs[start:stop]

    def _after_last(self, largest: int) -> int:
        """Where the runs begin after which none is larger."""
        return max((place for place, (_, rows) in enumerate(self.runs, 1) if rows > largest), default=0)

    def _next_merge(self, head: Head, start: int, stop: int) -> range:
        """Among some runs: some of like size, or all if they are the first and many rows are out of date."""
        sizes = [rows for _, rows in self.runs[start:stop]]
        many_replaced = sum(sizes) > _MOST_ROWS_A_SLOT * head.slots + _TOLERATED
        many_deleted = self.deleted > head.count + _TOLERATED
        if not start and (many_replaced or many_deleted):
            return range(stop)
        absorbed = runs_to_absorb(sizes[:-1], sizes[-1]) if sizes else 0
        return range(stop - 1 - absorbed, stop) if absorbed else range(0)

    def _long_merge(self, head: Head) -> range:
        """It leaves out the small runs at the end, which writes go on merging."""
        groups = (self._next_merge(head, 0, stop) for stop in range(self._after_last(_SMALL), 0, -1))
        return next(filter(None, groups), range(0))

    def schedule(self, txn: Transaction, view: View, field: str, now: float) -> Schedule:
        """For `rows/expiry.py`: when the stored rows expire, by a field."""
        return deadlines.schedule(txn, view, field, now)

    def is_due(self, written: Written) -> bool:
        return self.waiting > 0 or self.revision < REVISION

    def lag(self, written: Written) -> float:
        return self.waiting / _MOST_WAITING

    def maintain(self, place: Place, progress: Progress | None) -> None:
        if self.revision < REVISION:
            self._store_amended(place)
        else:
            self._merge_aside(place)

    def _store_amended(self, place: Place) -> None:
        """Bring the runs up to this revision, one at a time. Each is amended without the write lock."""

        def write(txn: Transaction, view: View, entry: list[int], run: Run, fields: dict[str, Field]) -> None:
            head = view.head.copy()
            index = head.index(self.kind)
            if entry not in index.runs:  # a write has merged it meanwhile
                return
            if run.amended:
                at = index.runs.index(entry)
                index._delete(txn, entry[0])
                index.runs[at] = index._saved(txn, head, run.slot_array(), fields)
            else:
                mark_current(txn, self.owner, entry[0])
            write_head(txn, head, view.tail.records)

        def finish(txn: Transaction, view: View) -> None:
            head = view.head.copy()
            head.index(self.kind).revision = REVISION
            write_head(txn, head, view.tail.records)

        for entry in self.runs:
            with place.reading() as (txn, view):
                if entry not in view.head.index(self.kind).runs:
                    continue
                run = Run.load(txn, self.owner, entry[0], view.head)
                fields = run.fields_to_store(txn, _prose(view.head)) if run.amended else {}
            if run.revision < REVISION:
                place.write(partial(write, entry=entry, run=run, fields=fields))
        place.write(finish)

    def _merge_aside(self, place: Place) -> None:
        """Each merged part is put right after the old runs, which it repeats, and then those are removed."""
        with place.reading() as (txn, view):
            index = view.head.index(self.kind)
            group = index._long_merge(view.head)
            old = [index.runs[at] for at in group]
            parts = covered([Run.load(txn, self.owner, number, view.head) for number, _ in old])

        def are_there(head: Head) -> bool:
            """A large write may have merged some of them meanwhile."""
            return bool(old) and head.index(self.kind).runs[group.start : group.stop] == old

        def write(txn: Transaction, view: View, part: tuple[np.ndarray, dict[str, Field]] | None) -> None:
            head = view.head.copy()
            index = head.index(self.kind)
            if are_there(head) and part is not None:
                index.runs.insert(group.stop, index._saved(txn, head, *part))
            elif are_there(head):
                index._remove(txn, group.start, group.stop)
            index.waiting = len(index._long_merge(head))
            write_head(txn, head, view.tail.records)

        for slots in reversed(parts):
            with place.reading() as (txn, view):
                if not are_there(view.head):
                    break
                runs = [Run.load(txn, self.owner, number, view.head) for number, _ in old]
                fields = merged(txn, runs, slots, view.stored.live(txn)[slots], _prose(view.head))
            place.write(partial(write, part=(slots, fields)))
        place.write(partial(write, part=None))

    def _saved(self, txn: Transaction, head: Head, slots: np.ndarray, fields: dict[str, Field]) -> list[int]:
        save_run(txn, self.owner, head.next_serial(), slots, fields)
        return [head.serial, len(slots)]

    def copy(self, rewrite: Rewrite) -> None:
        source, view = rewrite.source, rewrite.view
        self.runs, self.deleted, self.revision = [], 0, REVISION
        for run, is_current in _newest_first(stored_runs(source, view), rewrite.new_slots() >= 0):
            moved = rewrite.moved_to[run.slot_array()]
            slots, places = moved[moved >= 0], np.where(is_current, (moved >= 0).cumsum() - 1, -1)
            fields = merged_fields([(run.fields_to_store(source, _prose(view.head)), places)], len(slots))
            if is_current.any():
                self.runs.insert(
                    0, rewrite.write(partial(self._saved, head=rewrite.head, slots=slots, fields=fields))
                )
        self.waiting = len(self._long_merge(rewrite.head))

    def verify(self, txn: Transaction, view: View) -> Iterator[str]:
        uncovered = view.live(txn)
        for run, is_current in _newest_first(stored_runs(txn, view), uncovered):
            slots = run.slot_array()
            current = slots[is_current]
            metadata = (each for page in pages_of(current) for each in view.records(txn, page)[1])
            rebuilt, every = build_fields(map(flat_row, metadata), len(current)), np.ones(len(current), bool)
            for name in run.names | rebuilt:
                both = (field or (None, None) for field in (run.field(txn, name), rebuilt.get(name)))
                for stored, fresh in zip(*both, strict=True):
                    pairs = _pairs(stored, slots, is_current), _pairs(fresh, current, every)
                    if not all(map(np.array_equal, *pairs)):
                        yield f"the filter column of {name!r} differs from the rows' metadata"
        if any(any(view.records(txn, page)[1]) for page in pages_of(np.flatnonzero(uncovered))):
            yield "some rows' metadata is in no filter column"
