"""How many rows have each value of a field."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns import reading
from pqdb.indexes.columns.column import first_at_or_after, merged_keys
from pqdb.indexes.columns.leaves import Context
from pqdb.indexes.columns.structs import Inverted
from pqdb.values.keys import BYTES, CUT_AT, OTHER, TEXT, next_kind, stored_key, text_of, value_key


class Tally(NamedTuple):
    keys: np.ndarray  # sorted, distinct, as stored
    counts: np.ndarray  # none is 0

    @classmethod
    def merge(cls, parts: Sequence["Tally"]) -> "Tally":
        if len(parts) == 1:
            return parts[0]
        keys, places = merged_keys([part.keys for part in parts])
        counts = np.zeros(len(keys), np.int64)
        for part, own in zip(parts, places, strict=True):
            counts[own] += part.counts
        return cls(keys, counts)


def _columns(context: Context, name: str) -> Iterator[tuple[int, np.ndarray, Inverted]]:
    for number, run in enumerate(context.columns.runs):
        if field := run.field(context.txn, name):
            for column, inverted in zip(field, run.inverted(context.txn, name), strict=True):
                if column and inverted:
                    yield number, column.keys, inverted


def tally(context: Context, name: str, mask: np.ndarray | None) -> Tally:
    """Among the rows of a mask, or all. A list counts once for each distinct element."""
    columns, parts = context.columns, []
    for number, keys, inverted in _columns(context, name):
        starts = inverted.starts[: len(keys) + 1]
        counts = np.diff(starts)
        if mask is not None or columns.stale:
            counted = columns.current(number)
            if mask is not None:
                counted &= mask[columns.runs[number].where]
            counts = np.add.reduceat(counted.take(inverted.rows[: starts[-1]]), starts[:-1], dtype=np.int32)
        counts[slice(*first_at_or_after(keys, [OTHER, next_kind(OTHER)]))] = 0
        parts.append(Tally(keys, counts) if counts.all() else Tally(keys[counts > 0], counts[counts > 0]))
    return Tally.merge(parts)


def as_dict(values: list[Any], counts: list[int]) -> dict[Any, int]:
    """Each value's count. Python takes some values for one key, such as 0.1 and Decimal(0.1)."""
    found = dict(zip(values, counts, strict=True))
    if len(found) < len(values):
        found = dict.fromkeys(found, 0)
        for value, count in zip(values, counts, strict=True):
            found[value] += count
    return found


class Values(NamedTuple):
    """The Python values of some keys, as far as they are known."""

    values: np.ndarray  # of objects
    is_known: np.ndarray

    @classmethod
    def unknown(cls, count: int) -> "Values":
        return cls(np.empty(count, object), np.zeros(count, bool))

    def set(self, places: np.ndarray, values: Any) -> None:
        self.values[places] = values
        self.is_known[places] = True


def _current_slots(context: Context, number: int, inverted: Inverted, codes: np.ndarray) -> np.ndarray:
    """For each code in a run's column, the slot of a current row that has it, or -1."""
    run, run_of, starts = context.columns.runs[number], context.columns.run_of, inverted.starts
    slots = run.slots_at(inverted.rows[starts[codes]])
    for place in np.flatnonzero(run_of[slots] != number).tolist():
        own = run.slots_at(inverted.rows[starts[codes[place]] : starts[codes[place] + 1]])
        slots[place] = next(iter(own[run_of[own] == number]), -1)
    return slots


def _read_values(context: Context, name: str, keys: list[bytes], slots: np.ndarray) -> list[Any]:
    """The value with each key, from the row at its slot. A row is read once, however many of them it has."""
    rows, places = np.unique(slots, return_inverse=True)
    values = list(reading.values_at(context.txn, context.view, name, rows))
    lists = (value for value in values if isinstance(value, list))
    elements = {stored_key(value_key(item)): item for value in lists for item in value}
    own = map(values.__getitem__, places.tolist())
    return [elements[key] if isinstance(value, list) else value for key, value in zip(keys, own, strict=True)]


def _column_values(
    context: Context, name: str, number: int, keys: np.ndarray, inverted: Inverted, codes: np.ndarray
) -> Values:
    """For some codes of one column. A run never changes, so it keeps the short values once they are known."""
    derived = context.columns.runs[number].derived(context.txn, name)
    if (kept := derived.get(("values", inverted.address))) is None:
        kept = derived.setdefault(("values", inverted.address), Values.unknown(len(keys)))
    is_known = kept.is_known[codes]  # first, as another thread sets it last
    found = Values(kept.values[codes], is_known)
    if is_known.all():
        return found
    places = np.flatnonzero(~is_known)
    own = keys[codes[places]]
    is_short = np.strings.str_len(own) < CUT_AT
    is_text = is_short & (own >= TEXT) & (own < BYTES)
    found.set(places[is_text], [text_of(key).decode() for key in own[is_text].tolist()])
    # A key does not say whether a number was an int, or what zone a time had, so those are read.
    slots = _current_slots(context, number, inverted, codes[places[~is_text]])
    read = np.flatnonzero(~is_text)[slots >= 0]
    found.set(places[read], _read_values(context, name, own[read].tolist(), slots[slots >= 0]))
    learnt = places[is_short & found.is_known[places]]
    kept.set(codes[learnt], found.values[learnt])
    return found


def _in_both(some: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the keys that two sorted arrays share are in each."""
    if len(some) > len(others):
        in_others, in_some = _in_both(others, some)
        return in_some, in_others
    if len(some) == len(others) and np.array_equal(some, others):
        return np.arange(len(some)), np.arange(len(some))
    places = np.minimum(others.searchsorted(some.astype(others.dtype, copy=False)), len(others) - 1)
    shared = np.flatnonzero(others[places] == some)
    return shared, places[shared]


def values_of(context: Context, name: str, wanted: np.ndarray) -> Values:
    """For each of some sorted keys that a row has, the value as one such row holds it."""
    found = Values.unknown(len(wanted))
    for number, keys, inverted in _columns(context, name):
        places, codes = _in_both(wanted, keys)
        is_needed = ~found.is_known[places]
        places, codes = places[is_needed], codes[is_needed]
        if len(places):
            own = _column_values(context, name, number, keys, inverted, codes)
            found.set(places[own.is_known], own.values[own.is_known])
        if found.is_known.all():
            break
    return found
