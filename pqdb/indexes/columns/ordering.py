"""The first rows in the order of some fields. Rows without a value come last, and ties go by id."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns import reading
from pqdb.indexes.columns.column import Column, distinct, first_at_or_after, merged_keys
from pqdb.indexes.columns.conditions import Condition, slots_in
from pqdb.indexes.columns.leaves import Context
from pqdb.indexes.columns.runs import Run
from pqdb.indexes.columns.structs import Inverted
from pqdb.indexes.columns.view import ELEMENTS, uses_kernels
from pqdb.rows.check import pages_of
from pqdb.rows.packed import id_order
from pqdb.values.keys import ALIGNED, BOOL, CUT_AT, GATHERED, NULL, OTHER, next_kind, stored_key, value_key
from pqdb.values.paths import Gathered

_RANKING_COST = 20  # of a row, over that of testing it against a filter
_MOST_TIES_FETCHED = 64  # beyond those that are wanted
_MOST_SHARE_WALKED = 0.25  # of the rows; for more, ranking them all is quicker than walking each run's order
_GROWTH = 4  # of the stretch of a run that is tested, each time that too few of its rows have passed
_STRETCH = 64  # slots, whose records lie together
_NO_PLACE = NULL, OTHER, GATHERED, ALIGNED


class SortKey(NamedTuple):
    field: str
    descending: bool


def sort_value(value: Any, descending: bool) -> bytes | None:
    """The key by which a row is ordered. None if it has no place: for None, NaN, a list, a dict or no value.

    Of the values in a list of dicts, it is the one that comes first.
    """
    keys = map(value_key, value if type(value) is Gathered else [value])
    first = max if descending else min
    return first((key for key in keys if key not in _NO_PLACE), default=None)


def sorted_places(places: list[int], order: Sequence[SortKey], columns: Sequence[Sequence[Any]]) -> list[int]:
    """Places in a column of `sort_value`s for each key, in that order. Ties stay as they are given."""
    for key, values in reversed(list(zip(order, columns, strict=True))):
        having = [place for place in places if values[place] is not None]
        having.sort(key=values.__getitem__, reverse=key.descending)
        places = having + [place for place in places if values[place] is None]
    return places


def _entries(context: Context, name: str, slots: np.ndarray) -> list[tuple[Column, np.ndarray, np.ndarray]]:
    """`ColumnsView.entries`, and also the elements of the rows whose field lies in a list of dicts."""
    txn, _, columns = context
    entries = list(columns.entries(txn, name, slots))
    if columns.contents(txn, name).has_gathered:
        parts = [positions[np.isin(codes, column.gathered_codes())] for column, positions, codes in entries]
        gathered = np.concatenate([np.empty(0, np.int64), *parts])
        for column, positions, codes in columns.entries(txn, name, slots[gathered], (ELEMENTS,)):
            entries.append((column, gathered[positions], codes))
    return entries


def _out_of_order(keys: np.ndarray) -> np.ndarray:
    """The places of the cut keys that start alike, and are thus in the order of their digests."""
    if keys.itemsize <= CUT_AT:
        return np.empty(0, np.int64)
    starts = keys.astype(f"S{CUT_AT}")
    is_alike = starts[1:] == starts[:-1]
    return np.flatnonzero(np.append(is_alike, False) | np.append(False, is_alike))


def _whole_key(value: Any, cut: bytes) -> bytes:
    if type(value) is Gathered:
        return next(key for key in map(value_key, value) if stored_key(key) == cut)
    return value_key(value)


def _key_ranks(context: Context, key: SortKey, keys: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Each key's rank, or len(keys) if it has no place. `examples` has the slot of a row with each."""
    ranks = np.arange(len(keys))
    doubts = _out_of_order(keys)
    values = reading.values_at(context.txn, context.view, key.field, examples[doubts])
    whole = list(map(_whole_key, values, keys[doubts].tolist()))
    ranks[doubts[sorted(range(len(doubts)), key=whole.__getitem__)]] = doubts
    if key.descending:
        ranks = -ranks
    for each in _NO_PLACE:
        ranks[slice(*first_at_or_after(keys, [each, each + b"\0"]))] = len(keys)
    return ranks


def _ranks(context: Context, key: SortKey, slots: np.ndarray) -> tuple[np.ndarray, int]:
    """Numbers that are in the order of the slots' values, and equal where those are; and that of no value."""
    entries = _entries(context, key.field, slots)
    if not entries:
        return np.zeros(len(slots), np.int64), 0
    used = [distinct(codes) for _, _, codes in entries]
    keys, places = merged_keys([column.keys[own] for (column, _, _), own in zip(entries, used, strict=True)])
    positions = np.concatenate([own for _, own, _ in entries])
    merged_codes = np.concatenate(
        [
            place[own.searchsorted(codes)]
            for (_, _, codes), own, place in zip(entries, used, places, strict=True)
        ]
    )
    examples = np.empty(len(keys), np.int64)
    examples[merged_codes] = slots[positions]
    ranks = np.full(len(slots), len(keys))
    np.minimum.at(ranks, positions, _key_ranks(context, key, keys, examples)[merged_codes])
    return ranks, len(keys)


def depth_for(context: Context, allowed: Condition | None, count: int) -> int:
    """How far down an order so many allowed rows should lie, with some to spare."""
    return count if allowed is None else 2 * count * context.columns.count // max(allowed.size, 1)


class _RunOrder(NamedTuple):
    """The slots of a run that have a place in an order. Some may no longer be current."""

    slots: np.ndarray
    starts: np.ndarray  # int32: where each value begins among them, and then their number
    since: tuple[int, int] = (0, 0)  # the `View.order` before which other rows were current


def _order_of_codes(run: Run, keys: np.ndarray, inverted: Inverted, descending: bool) -> _RunOrder:
    sizes = np.diff(inverted.starts[: len(keys) + 1])
    has_place = np.ones(len(keys), bool)
    has_place[: first_at_or_after(keys, [BOOL])[0]] = False
    has_place[slice(*first_at_or_after(keys, [OTHER, next_kind(OTHER)]))] = False
    slots, sizes = run.slots_at(inverted.rows[: sizes.sum()][has_place.repeat(sizes)]), sizes[has_place]
    if descending:
        slots, sizes = slots[::-1], sizes[::-1]
    return _RunOrder(slots, np.append(0, sizes.cumsum()).astype(np.int32))


def _order_of_ranks(context: Context, key: SortKey, number: int) -> _RunOrder:
    """For a run whose codes do not tell the order."""
    slots = context.columns.runs[number].slots_at(slots_in(context.columns.current(number)))
    ranks, of_no_value = _ranks(context, key, slots)
    order = ranks.argsort()[: np.count_nonzero(ranks < of_no_value)]
    starts = np.flatnonzero(np.diff(ranks[order], prepend=of_no_value))
    return _RunOrder(slots[order], np.append(starts, len(order)).astype(np.int32), context.view.order)


def _run_order(context: Context, key: SortKey, number: int) -> _RunOrder | None:
    """A run never changes, so its order is kept from commit to commit."""
    txn, view, columns = context
    run = columns.runs[number]
    field, (inverted, _) = run.field(txn, key.field), run.inverted(txn, key.field)
    if field is None or inverted is None:
        return None
    known = run.derived(txn, key.field)
    order = known.get(key)
    if order is None or order.since > view.order:
        if field.has_gathered or len(_out_of_order(field.values.keys)):
            order = _order_of_ranks(context, key, number)
        else:
            order = _order_of_codes(run, field.values.keys, inverted, key.descending)
        # One that leaves out rows is kept only if they are gone for good: not rolled back, nor just expired.
        if not txn.written and not (view.tail.has_expired and order.since == view.order):
            known.setdefault(key, order)
    return order


def _first_of_runs(
    context: Context, key: SortKey, allowed: Condition | None, count: int
) -> Iterator[np.ndarray]:
    """From each run, its first `count` slots that have a value, and those that tie with the last."""
    for number in range(len(context.columns.runs)):
        if (order := _run_order(context, key, number)) is None:
            continue
        start, wanted, size = 0, count, depth_for(context, allowed, count)
        while start < len(order.slots) and wanted > 0:
            reach = np.int32(min(start + size, len(order.slots)))
            stop = int(order.starts[order.starts.searchsorted(reach)])
            slots = order.slots[start:stop]
            slots = slots[context.columns.run_of[slots] == number]
            if allowed and len(slots):
                slots = slots[allowed.holds(slots)]
            yield slots
            start, wanted, size = stop, wanted - len(slots), _GROWTH * size


def _candidates(
    context: Context, order: Sequence[SortKey], allowed: Condition | None, count: int
) -> np.ndarray:
    rows_tested = len(context.columns.runs) * depth_for(context, allowed, count)
    if allowed and _RANKING_COST * allowed.size < rows_tested:
        return allowed.listed()
    if order and count < _MOST_SHARE_WALKED * context.columns.count:
        slots = np.concatenate([np.empty(0, np.int32), *_first_of_runs(context, order[0], allowed, count)])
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


def _scrambled(slots: np.ndarray) -> np.ndarray:
    """Short stretches in a random order. If ids fell throughout, each would enter the heap of the lowest."""
    whole = len(slots) - len(slots) % _STRETCH
    stretches = slots[:whole].reshape(-1, _STRETCH)
    return np.append(np.random.default_rng(0).permutation(stretches), slots[whole:])


def first_and_tied(
    context: Context, order: Sequence[SortKey], allowed: Condition | None, count: int, spare: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Slots that are sure to be among the first `count`, and those that compete for the other places.

    Each field settles some, and leaves the next only those tied at the edge. That goes on while more than
    `spare` of them are too many.
    """
    sure, tied = np.empty(0, np.int32), _candidates(context, order, allowed, count)
    for key in order:
        if len(sure) + len(tied) > count + spare:
            ranks, _ = _ranks(context, key, tied)
            edge = np.partition(ranks, count - len(sure) - 1)[count - len(sure) - 1]
            sure, tied = np.append(sure, tied[ranks < edge]), tied[ranks == edge]
    return sure, tied


def first_slots(
    context: Context, order: Sequence[SortKey], allowed: Condition | None, count: int
) -> np.ndarray:
    """In order."""
    txn, view, _ = context
    sure, tied = first_and_tied(context, order, allowed, count, _MOST_TIES_FETCHED)
    wanted = count - len(sure)
    if len(tied) > wanted + _MOST_TIES_FETCHED and uses_kernels(view.count, ("keep_lowest_ids",)):
        tied = _scrambled(tied)
        reading.on_records(txn, view, "keep_lowest_ids", tied, wanted)
        tied = tied[:wanted]
    slots = np.concatenate([sure, tied])
    ranks_by_key = [_id_ranks(context, slots), *(_ranks(context, key, slots)[0] for key in reversed(order))]
    return slots[np.lexsort(ranks_by_key)[:count]]
