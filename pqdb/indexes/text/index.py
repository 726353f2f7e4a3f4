"""Keeping the text index in step with the rows: adding segments, marking rows dead, merging and copying."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.text import check, tokens
from pqdb.indexes.text.drafts import Draft, drafts_of, stored_drafts
from pqdb.indexes.text.scheme import Scheme
from pqdb.indexes.text.segment import Kind, Segment, merge
from pqdb.indexes.text.structs import SEGMENT_ROWS
from pqdb.rows import blocks, writer
from pqdb.rows.access import Place
from pqdb.rows.head import Head, write_head
from pqdb.rows.index import Flush, Index, Progress, Rewrite, Written
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_MOST_MERGED = 4_000_000  # occurrences, which bounds a merge's time and memory
_SMALL = 32_768  # occurrences, up to which any write merges a segment itself
_MOST_WAITING = 32  # segments that could be merged, before writers are slowed
_GROWTH = 6  # a merge makes a segment this many times its largest part, so few rows are merged thrice
_NEARLY_DONE, _LAST_GROWTH = 0.5, 1.5  # less growth will do for a result so full that it is seldom merged


class Entry(NamedTuple):
    """A segment, as the head lists it."""

    number: int
    rows: int
    live_rows: int
    size: int  # occurrences, with those of dead rows
    first_slot: int
    last_slot: int

    @property
    def fullness(self) -> float:
        """The share of the largest allowed segment that its live rows would fill."""
        return self.live_rows * max(1 / SEGMENT_ROWS, self.size / self.rows / _MOST_MERGED)


def _next_merge(entries: Sequence[Entry]) -> list[Entry]:
    """A segment that is half dead, or the most of the smallest ones that are worth merging."""
    chosen, total = [entry for entry in entries if 2 * entry.live_rows <= entry.rows][:1], 0.0
    ascending = [] if chosen else sorted(entries, key=lambda entry: entry.fullness)
    for count, entry in enumerate(ascending, 1):
        total += entry.fullness
        growth = _LAST_GROWTH if total > _NEARLY_DONE else _GROWTH
        if total <= 1 and total >= entry.fullness * growth:
            chosen = ascending[:count]
    return chosen


def _full_groups(entries: Sequence[Entry]) -> list[list[Entry]]:
    groups: list[list[Entry]] = []
    for entry in sorted(entries, key=lambda entry: entry.first_slot):
        if not groups or sum(each.fullness for each in groups[-1]) + entry.fullness > 1:
            groups.append([])
        groups[-1].append(entry)
    return groups


@dataclass
class TextIndex(Index):
    kind, kinds = "text", Kind
    weights: dict[str, float]  # by field
    language: str | None
    segments: list[Entry] = field(default_factory=list)
    stemmer: str = ""  # the version that made the terms
    unicode: str = ""  # likewise
    revision: int = 0  # see `tokens.REVISION`

    def __post_init__(self) -> None:
        self.segments = [Entry(*entry) for entry in self.segments]

    def in_use(self) -> Iterator[tuple[str, Any]]:
        yield "tail", self.stemmer
        for entry in self.segments:
            yield from (("segment", entry.number), ("part", entry))

    def prose_fields(self) -> Iterator[str]:
        return iter(self.weights)

    @property
    def scheme(self) -> Scheme:
        return Scheme(self.weights, self.language)

    @property
    def is_stale(self) -> bool:
        """Whether this process may make other terms of the same rows than the stored ones."""
        return (self.stemmer, self.unicode, self.revision) != tokens.versions(self.language)

    def live(self, txn: Transaction, entry: Entry) -> np.ndarray:
        """A new array of whether each of a segment's rows is still its slot's."""
        if entry.live_rows == entry.rows:
            return np.ones(entry.rows, bool)
        return np.unpackbits(txn.load(self.owner, Kind.TEXT_LIVE, entry.number), count=entry.rows).view(bool)

    def _with_slots(self, txn: Transaction, entry: Entry) -> tuple[Segment, np.ndarray]:
        segment = Segment.load(txn, self.owner, entry.number)
        return segment, np.where(self.live(txn, entry), segment.slots, -1)

    def _saved(self, txn: Transaction, head: Head, draft: Draft) -> list[Entry]:
        """The new segment's entry, unless the draft has no words."""
        return [self._entry(txn, head, Segment.of(draft, self.scheme))] if len(draft.occurrences) else []

    def _entry(self, txn: Transaction, head: Head, segment: Segment) -> Entry:
        segment.save(txn, self.owner, head.next_serial())
        rows = len(segment.slots)
        return Entry(head.serial, rows, rows, segment.size, *segment.slots[[0, -1]].tolist())

    def _remove(self, txn: Transaction, entries: Sequence[Entry]) -> None:
        for entry in list(entries):
            self.segments.remove(entry)
            for kind in Kind:
                txn.delete_numbers(self.owner, kind, entry.number, entry.number + 1)

    def build(self, txn: Transaction, head: Head) -> None:
        """Index all rows in the blocks anew."""
        self._remove(txn, self.segments)
        self.stemmer, self.unicode, self.revision = tokens.versions(self.language)
        for draft in stored_drafts(txn, head, np.flatnonzero(blocks.read_live(txn, head)), self.scheme):
            self.segments += self._saved(txn, head, draft)
        self._merge(txn, head)

    def apply(self, txn: Transaction, flush: Flush) -> None:
        if self.is_stale:
            self.build(txn, flush.head)
            return
        changed = np.concatenate([flush.slots, flush.deleted])
        self._mark_dead(txn, np.sort(changed[flush.was_live[changed]]))
        added = 0
        for draft in drafts_of(flush.slots, flush.metadata, self.scheme):
            self.segments += self._saved(txn, flush.head, draft)
            added += len(draft.occurrences)
        self._merge(txn, flush.head, max(_SMALL, added // 2))

    def _mark_dead(self, txn: Transaction, slots: np.ndarray, first: int = 0) -> None:
        """In the segments from the `first` on."""
        for place, entry in enumerate(self.segments[first:], first):
            inside = slots[slice(*slots.searchsorted([entry.first_slot, entry.last_slot + 1]))]
            if len(inside):
                live = self.live(txn, entry)
                live[Segment.load(txn, self.owner, entry.number).rows_of(inside)] = False
                if (count := int(np.count_nonzero(live))) < entry.live_rows:
                    txn.save(self.owner, Kind.TEXT_LIVE, entry.number, np.packbits(live))
                    self.segments[place] = entry._replace(live_rows=count)
        self._remove(txn, [entry for entry in self.segments if not entry.live_rows])

    def _merge(self, txn: Transaction, head: Head, largest: float = np.inf) -> None:
        while chosen := _next_merge([entry for entry in self.segments if entry.size <= largest]):
            draft = merge(txn, [self._with_slots(txn, entry) for entry in chosen])
            self._remove(txn, chosen)
            self.segments += self._saved(txn, head, draft)

    def _long_merge(self) -> list[Entry]:
        return _next_merge([entry for entry in self.segments if entry.size > _SMALL])

    def is_due(self, written: Written) -> bool:
        return self.is_stale or bool(self._long_merge())

    def lag(self, written: Written) -> float:
        return len(self._long_merge()) / _MOST_WAITING

    def _merge_aside(self, place: Place) -> None:
        """Without the write lock. Rows that die meanwhile are marked dead in the result."""
        with place.reading() as (txn, view):
            index = view.head.index(self.kind)
            if not (chosen := index._long_merge() if index and not index.is_stale else []):
                return
            parts = [index._with_slots(txn, entry) for entry in chosen]
            draft, were_live = merge(txn, parts), [slots for _, slots in parts]
        made = [Segment.of(draft, index.scheme)] if len(draft.occurrences) else []

        def replace(txn: Transaction, view: View) -> None:
            head = view.head.copy()
            now = head.index(self.kind)
            entries = {entry.number: entry for entry in now.segments} if now else {}
            if all(entry.number in entries for entry in chosen):
                old = [entries[entry.number] for entry in chosen]
                dead = np.concatenate(
                    [s[~now.live(txn, entry)] for entry, s in zip(old, were_live, strict=True)]
                )
                now._remove(txn, old)
                now.segments += [now._entry(txn, head, segment) for segment in made]
                now._mark_dead(txn, np.sort(dead[dead >= 0]), len(now.segments) - len(made))
                write_head(txn, head, view.tail.records)

        place.write(replace)

    def maintain(self, place: Place, progress: Progress | None) -> None:
        def renew(txn: Transaction, view: View) -> None:
            head = writer.flushed_head(txn, view)
            if (index := head.index(self.kind)) and index.is_stale:
                index.build(txn, head)
            write_head(txn, head, 0)

        if self.is_stale:
            place.write(renew)
        else:
            self._merge_aside(place)

    def copy(self, rewrite: Rewrite) -> None:
        new_slots, entries, self.segments = np.append(rewrite.new_slots(), -1), self.segments, []
        if self.is_stale:  # its segments may have an older layout, so the rows are cut again
            self.stemmer, self.unicode, self.revision = tokens.versions(self.language)
            slots = np.flatnonzero(new_slots >= 0)
            for draft in stored_drafts(rewrite.source, rewrite.view.head, slots, self.scheme):
                moved = draft._replace(slots=new_slots[draft.slots].astype(np.int32))
                self.segments += rewrite.write(partial(self._saved, head=rewrite.head, draft=moved))
            return
        for group in _full_groups(entries):
            parts = [self._with_slots(rewrite.source, entry) for entry in group]
            draft = merge(rewrite.source, [(segment, new_slots[slots]) for segment, slots in parts])
            self.segments += rewrite.write(partial(self._saved, head=rewrite.head, draft=draft))

    def verify(self, txn: Transaction, view: View) -> Iterator[str]:
        if self.is_stale:  # no search reads it, and the next write replaces it
            return iter(())
        return check.problems(
            txn, view, self.scheme, (self._with_slots(txn, entry) for entry in self.segments)
        )
