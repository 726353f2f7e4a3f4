"""The total and the facets of a search's matches. Each shard counts its own rows, and the counts add up."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns import counting
from pqdb.indexes.columns.bins import Rows, bins_of
from pqdb.indexes.columns.counting import Tally
from pqdb.indexes.columns.leaves import Context
from pqdb.query import scope, slips
from pqdb.query.page.matches import matches
from pqdb.query.request import Facet, Request
from pqdb.query.source import Source
from pqdb.rows.selection import Selection, live_mask
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import Filter
from pqdb.values.keys import NUMBER, value_key


class Summary(NamedTuple):
    """Each is None unless it was asked for."""

    total: int | None = None
    facets: dict[str, Any] | None = None


class _Sums(NamedTuple):
    size: int
    least: float
    most: float
    total: float

    @classmethod
    def of(cls, numbers: np.ndarray, counts: np.ndarray) -> "_Sums":
        if not len(numbers):
            return cls(0, math.inf, -math.inf, 0.0)
        with np.errstate(over="ignore", invalid="ignore"):  # a field may hold infinities
            return cls(
                int(counts.sum()), float(numbers[0]), float(numbers[-1]), float((numbers * counts).sum())
            )


def _stats(parts: Sequence[_Sums]) -> dict[str, Any]:
    sizes, leasts, mosts, totals = zip(*parts, strict=True)
    count, total = sum(sizes), sum(totals)
    if not count:
        return {"count": 0, "min": None, "max": None, "mean": None, "sum": 0.0}
    return {"count": count, "min": min(leasts), "max": max(mosts), "mean": total / count, "sum": total}


def _with_bools_as_numbers(tally: Tally) -> np.ndarray:
    """The counts as a dict can hold them, to which True is 1 and False is 0."""
    counts = tally.counts
    for flag in (False, True) if tally.keys[0] < NUMBER else ():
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


def _summed(values: list[Any], counts: list[int]) -> dict[Any, int]:
    found = dict(zip(values, counts, strict=True))
    if len(found) < len(values):  # Python takes some for one key, such as 0.1 and Decimal(0.1)
        found = dict.fromkeys(found, 0)
        for value, count in zip(values, counts, strict=True):
            found[value] += count
    return found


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
    return _summed(found.values[order].tolist(), counts[order].tolist())


def _counted(context: Context, facet: Facet, rows: Rows, is_whole: bool) -> Any:
    """One shard's share of a facet. Where it has all the rows, the commonest values may be final."""
    bins = bins_of(context, facet.field)
    if facet.ranges:
        return bins.in_ranges(rows, facet.ranges)
    if facet.stats:
        return _Sums.of(*bins.numbers(rows))
    found = bins.commonest(context, rows, facet.limit) if is_whole else None
    return bins.tally(rows) if found is None else found


def _merged(source: Source, facet: Facet, parts: Sequence[Any]) -> Any:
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


def _count_matches(txn: Transaction, view: View, request: Request, is_whole: bool) -> list[Any]:
    """The total, and then each facet."""
    rows = Rows.of(_matching_slots(txn, view, request))
    found: list[Any] = [len(rows.slots)]
    context = scope.context_of(txn, view)
    for facet in request.facets or ():
        own = (
            rows
            if facet.where is None
            else Rows.of(_matching_slots(txn, view, request.but(where=facet.where)))
        )
        found.append(_counted(context, facet, own, is_whole))
    return found


def summary(source: Source, request: Request) -> Summary:
    """For a request that gives one list of hits."""
    count = partial(_count_matches, request=request, is_whole=not source.is_sharded)
    totals, *counted = zip(*source.ask(count), strict=True)
    pairs = zip(request.facets or (), counted, strict=True)
    facets = {facet.name: _merged(source, facet, parts) for facet, parts in pairs}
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
    return _counted(
        context, facet, Rows.of((rows or Selection(view, mask=live_mask(txn, view))).slots), False
    )


def of_rows(source: Source, facet: Facet, where: Filter | None) -> Any:
    slips.warn(source, where, facet.field)
    return _merged(source, facet, source.ask(partial(_count_rows, facet=facet, where=where)))
