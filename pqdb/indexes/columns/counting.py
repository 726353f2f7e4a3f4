"""How many rows have each value of a field."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns import reading
from pqdb.indexes.columns.column import merged_keys
from pqdb.indexes.columns.leaves import Context, first_at_or_after
from pqdb.indexes.columns.structs import Inverted
from pqdb.values.keys import OTHER, stored_key, value_key


class Tally(NamedTuple):
    keys: np.ndarray  # sorted, distinct, as stored
    counts: np.ndarray  # none is 0

    @classmethod
    def merge(cls, parts: Sequence["Tally"]) -> "Tally":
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
        counts[slice(*first_at_or_after(keys, [OTHER, OTHER + b"\0"]))] = 0
        parts.append(Tally(keys, counts) if counts.all() else Tally(keys[counts > 0], counts[counts > 0]))
    return Tally.merge(parts)


def values_of(context: Context, name: str, wanted: np.ndarray) -> dict[bytes, Any]:
    """For each of some stored keys that a row has, the value as one such row holds it."""
    txn, view, columns = context
    slots = np.full(len(wanted), -1)
    for number, keys, inverted in _columns(context, name):
        run, starts = columns.runs[number], inverted.starts
        codes = np.minimum(keys.searchsorted(wanted.astype(keys.dtype)), len(keys) - 1)
        for place in np.flatnonzero((slots < 0) & (keys[codes] == wanted)).tolist():
            rows = inverted.rows[starts[codes[place]] : starts[codes[place] + 1]]
            own = run.slots_at(rows if columns.stale else rows[:1])
            slots[place] = next(iter(own[columns.run_of[own] == number]), -1)
    found = {}
    for value in reading.values_at(txn, view, name, np.unique(slots[slots >= 0])):
        for item in value if type(value) is list else [value]:
            found[stored_key(value_key(item))] = item
    return {key: found[key] for key in wanted.tolist() if key in found}
