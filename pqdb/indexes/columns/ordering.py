"""The first rows in the order of some fields. Rows without a value come last, and ties go by id."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns import reading
from pqdb.indexes.columns.column import distinct, merged_keys
from pqdb.indexes.columns.conditions import Condition, slots_in
from pqdb.indexes.columns.leaves import Context, first_at_or_after
from pqdb.indexes.columns.view import uses_kernels
from pqdb.rows.check import pages_of
from pqdb.rows.packed import id_order
from pqdb.values.keys import BOOL, CUT_AT, NULL, OTHER, value_key

_RANKING_COST = 20  # of a row, over that of testing it against a filter
_MOST_TIES_FETCHED = 64  # beyond those that are wanted


class SortKey(NamedTuple):
    field: str
    descending: bool


def sort_value(value: Any) -> bytes | None:
    """None for what has no place in an order: None itself, NaN, a list, a dict or a missing field."""
    key = value_key(value)
    return None if key in (NULL, OTHER) else key


def _ranks(context: Context, key: SortKey, slots: np.ndarray) -> np.ndarray:
    """Numbers that are in the order of the slots' values, and equal where those are."""
    txn, view, columns = context
    entries = [(*entry, distinct(entry[2])) for entry in columns.entries(txn, key.field, slots)]
    keys, places = merged_keys([column.keys[used] for column, _, _, used in entries])
    found = np.full(len(slots), len(keys))
    for (_, positions, codes, used), own in zip(entries, places, strict=True):
        found[positions] = own[used.searchsorted(codes)]
    ranks = np.arange(len(keys))
    if keys.itemsize > CUT_AT:  # keys that start alike are in the order of their digests
        starts = keys.astype(f"S{CUT_AT}")
        is_alike = starts[1:] == starts[:-1]
        doubts = np.flatnonzero(np.append(is_alike, False) | np.append(False, is_alike))
        samples = np.empty(len(keys) + 1, np.int64)
        samples[found] = slots
        whole = list(map(value_key, reading.values_at(txn, view, key.field, samples[doubts])))
        ranks[doubts[sorted(range(len(doubts)), key=whole.__getitem__)]] = doubts
    ranks = np.append(-ranks if key.descending else ranks, len(keys))
    ranks[:-1][(keys == NULL) | (keys == OTHER)] = len(keys)
    return ranks[found]


def depth_for(context: Context, allowed: Condition | None, count: int) -> int:
    """How far down an order so many allowed rows should lie, with some to spare."""
    return count if allowed is None else 2 * count * context.columns.count // max(allowed.size, 1)


def _heads_of_runs(
    context: Context, key: SortKey, allowed: Condition | None, count: int
) -> Iterator[np.ndarray]:
    """From each run, its first `count` slots that have a value, and those that may tie with the last."""
    txn, _, columns = context
    for number, run in enumerate(columns.runs):
        field, (inverted, _) = run.field(txn, key.field), run.inverted(txn, key.field)
        if field is None or inverted is None:
            continue
        keys, starts, step = field.values.keys, inverted.starts, -1 if key.descending else 1
        low, other, past = starts[first_at_or_after(keys, [BOOL, OTHER, OTHER + b"\0"])].tolist()
        wanted, size = count, depth_for(context, allowed, count)
        for start, stop in [(low, other), (past, int(starts[len(keys)]))][::step]:
            while start < stop and wanted > 0:
                place = max(stop - size, start) if key.descending else min(start + size, stop) - 1
                last = keys[starts.searchsorted(np.int32(place), "right") - 1]
                edges = [last[:CUT_AT], last[:CUT_AT] + b"\xff" * 17 if len(last) > CUT_AT else last + b"\0"]
                before, after = starts[first_at_or_after(keys, edges)].tolist()
                if key.descending:
                    slots, stop = run.slots_at(inverted.rows[before:stop]), before
                else:
                    slots, start = run.slots_at(inverted.rows[start:after]), after
                slots = slots[columns.run_of[slots] == number]
                slots = slots[allowed.holds(slots)] if allowed and len(slots) else slots
                wanted, size = wanted - len(slots), 4 * size
                yield slots


def _candidates(
    context: Context, order: Sequence[SortKey], allowed: Condition | None, count: int
) -> np.ndarray:
    if allowed and _RANKING_COST * allowed.size < len(context.columns.runs) * depth_for(
        context, allowed, count
    ):
        return allowed.listed()
    if order and 4 * count < context.columns.count:
        slots = np.concatenate([np.empty(0, np.int32), *_heads_of_runs(context, order[0], allowed, count)])
        if len(slots) >= count:
            return slots
    return slots_in(allowed.marked() if allowed else context.columns.live())


def _id_ranks(context: Context, slots: np.ndarray) -> np.ndarray:
    ids = [id for page in pages_of(slots) for id in context.view.records(context.txn, page)[0]]
    if str not in set(map(type, ids)):
        return np.array(ids, np.int64)
    ranks = np.empty(len(ids), np.int64)
    ranks[sorted(range(len(ids)), key=list(map(id_order, ids)).__getitem__)] = np.arange(len(ids))
    return ranks


def first_slots(
    context: Context, order: Sequence[SortKey], allowed: Condition | None, count: int
) -> np.ndarray:
    """In order. Each field settles some candidates, and leaves the next only those tied at the edge."""
    txn, view, _ = context
    tied, sure, wanted = _candidates(context, order, allowed, count), [], count
    for key in order:
        if len(tied) > wanted + _MOST_TIES_FETCHED:
            ranks = _ranks(context, key, tied)
            edge = np.partition(ranks, wanted - 1)[wanted - 1]
            sure.append(tied[ranks < edge])
            tied, wanted = tied[ranks == edge], wanted - len(sure[-1])
    if len(tied) > wanted + _MOST_TIES_FETCHED and uses_kernels(view.count, ("keep_lowest_ids",)):
        reading.on_records(txn, view, "keep_lowest_ids", tied, wanted)
        tied = tied[:wanted]
    slots = np.concatenate([*sure, tied])
    ranks_by_key = [_id_ranks(context, slots), *(_ranks(context, key, slots) for key in reversed(order))]
    return slots[np.lexsort(ranks_by_key)[:count]]
