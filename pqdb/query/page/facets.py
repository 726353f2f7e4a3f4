"""The total and the facets of a search's matches. Each shard counts its own rows, and the counts add up."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns import counting
from pqdb.indexes.columns.bins import Count, Counter, Sums, bins_of
from pqdb.indexes.columns.counting import Tally
from pqdb.indexes.columns.leaves import Context
from pqdb.query import scope, slips
from pqdb.query.page.matches import matches
from pqdb.query.request import Facet, Request
from pqdb.query.source import Source
from pqdb.rows.cache import Cache
from pqdb.rows.selection import Selection, live_mask
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import Filter
from pqdb.values.keys import NUMBER, value_key

_KEPT_COUNTERS = 16  # few, since one with ranges holds four bytes for each value of its field


class Summary(NamedTuple):
    """Each is None unless it was asked for."""

    total: int | None = None
    facets: dict[str, Any] | None = None


NO_SUMMARY = Summary()


def _stats(parts: Sequence[Sums]) -> dict[str, Any]:
    sizes, leasts, mosts, totals = zip(*parts, strict=True)
    count, total = sum(sizes), sum(totals)
    if not count:
        return {"count": 0, "min": None, "max": None, "mean": None, "sum": 0.0}
    return {"count": count, "min": min(leasts), "max": max(mosts), "mean": total / count, "sum": total}


def _with_bools_as_numbers(tally: Tally) -> np.ndarray:
    """The counts as a dict can hold them, to which True is 1 and False is 0."""
    counts = tally.counts
    if tally.keys[0] >= NUMBER:  # it has no bools
        return counts
    for flag in (False, True):
        pair = np.array([value_key(flag), value_key(int(flag))], tally.keys.dtype)
        places = np.minimum(tally.keys.searchsorted(pair), len(counts) - 1)
        if tally.keys[places].tolist() == [value_key(flag), value_key(int(flag))]:
            counts[places] = 0, counts[places].sum()
    return counts


def _most_frequent(counts: np.ndarray, limit: int) -> np.ndarray:
    """The places of the highest counts, rising. Of equal counts, the first are taken."""
    if limit >= len(counts):
        return np.arange(len(counts))
    least = np.partition(counts, -limit)[-limit]
    above = np.flatnonzero(counts > least)
    return np.sort(np.append(above, np.flatnonzero(counts == least)[: limit - len(above)]))


def _values(txn: Transaction, view: View, field: str, keys: np.ndarray) -> counting.Values:
    return counting.values_of(scope.context_of(txn, view), field, keys)


def _commonest(source: Source, facet: Facet, parts: Sequence[Tally]) -> dict[Any, int]:
    tally = Tally.merge(parts)
    if not facet.limit or not len(tally.keys):
        return {}
    counts = _with_bools_as_numbers(tally)
    top = _most_frequent(counts, facet.limit)
    found, *others = source.ask(partial(_values, field=facet.field, keys=tally.keys[top]))
    for part in others:
        found.set(np.flatnonzero(part.is_known), part.values[part.is_known])
    counts = counts[top] * found.is_known  # on a shard, a value may have gone meanwhile
    order = (-counts).argsort(kind="stable")[: np.count_nonzero(counts)]
    return counting.as_dict(found.values[order].tolist(), counts[order].tolist())


def _count_for(context: Context, facet: Facet, is_whole: bool) -> Count:
    """One shard's share of a facet. Where it has all the rows, the commonest values may be final."""
    bins = bins_of(context, facet.field)
    if facet.ranges:
        return bins.in_ranges(facet.ranges)
    if facet.stats:
        return bins.sums()
    return bins.commonest(facet.limit) if is_whole else bins.tally()


def _new_counters() -> Cache[Any, Counter]:
    return Cache(_KEPT_COUNTERS)


def counter_for(txn: Transaction, view: View, facets: tuple[Facet, ...], is_whole: bool) -> Counter:
    """For facets without filters of their own. A site asks for the same few, so the view keeps them."""
    counters, key = view.remember("facet counters", _new_counters), (facets, is_whole)
    if (counter := counters.get(key)) is None:
        context = scope.context_of(txn, view)
        counter = counters.put(key, Counter([_count_for(context, facet, is_whole) for facet in facets]))
    return counter


def merged(source: Source, facet: Facet, parts: Sequence[Any]) -> Any:
    """A facet as users get it, from what each shard has counted."""
    if facet.ranges:
        return list(map(sum, zip(*parts, strict=True)))
    if facet.stats:
        return _stats(parts)
    return parts[0] if type(parts[0]) is dict else _commonest(source, facet, parts)


# Of a search


def _matching_slots(txn: Transaction, view: View, request: Request) -> np.ndarray:
    """Of any of its queries, since those that are interleaved fill one list."""
    if request.queries == 1:
        return matches(txn, view, request).slots
    mask = matches(txn, view, request.one(0)).mask
    for number in range(1, request.queries):
        mask |= matches(txn, view, request.one(number)).mask
    return Selection(view, mask=mask).slots


def count_facets(
    txn: Transaction,
    view: View,
    facets: Sequence[Facet],
    slots: np.ndarray,
    slots_where: Callable[[Filter], np.ndarray],
    is_whole: bool,
) -> list[Any]:
    """`slots` are the search's matches, and `slots_where` finds those under another filter."""
    sharing = tuple([facet for facet in facets if facet.where is None])
    counted = counter_for(txn, view, sharing, is_whole).count(txn, view, slots) if sharing else []
    if len(sharing) < len(facets):
        for place, facet in enumerate(facets):
            if facet.where is not None:
                counter = counter_for(txn, view, (facet._replace(where=None),), is_whole)
                counted.insert(place, *counter.count(txn, view, slots_where(facet.where)))
    return counted


def _count_matches(txn: Transaction, view: View, request: Request, is_whole: bool) -> list[Any]:
    """The total, and then each facet."""

    def slots_where(where: Filter) -> np.ndarray:
        return _matching_slots(txn, view, request.but(where=where))

    slots = _matching_slots(txn, view, request)
    return [len(slots), *count_facets(txn, view, request.facets or (), slots, slots_where, is_whole)]


def summary(source: Source, request: Request) -> Summary:
    """For a request that gives one list of hits."""
    count = partial(_count_matches, request=request, is_whole=not source.is_sharded)
    totals, *counted = zip(*source.ask(count), strict=True)
    pairs = zip(request.facets or (), counted, strict=True)
    facets = {facet.name: merged(source, facet, parts) for facet, parts in pairs}
    return Summary(sum(totals) if request.total else None, None if request.facets is None else facets)


def summaries(source: Source, request: Request) -> list[Summary] | None:
    """One for each list of hits, or None if the request asks for none."""
    if not request.has_summary:
        return None
    if request.shares is not None:
        return [summary(source, request)]
    return [summary(source, request.one(number)) for number in range(request.queries)]


# Of a filter


def _count_rows(txn: Transaction, view: View, facet: Facet, where: Filter | None) -> Any:
    context, rows = scope.context_of(txn, view), None if where is None else scope.matches(txn, view, where)
    if not (facet.ranges or facet.stats):  # each run has its rows by value, so none need be visited
        return counting.tally(context, facet.field, None if rows is None else rows.mask)
    slots = (rows or Selection(view, mask=live_mask(txn, view))).slots
    return counter_for(txn, view, (facet,), False).count(txn, view, slots)[0]


def of_rows(source: Source, facet: Facet, where: Filter | None) -> Any:
    slips.warn(source, where, facet.field)
    return merged(source, facet, source.ask(partial(_count_rows, facet=facet, where=where)))
