"""Searching a slightly older view, for which the search is prepared already.

Preparing takes several times as long as a search. The older view gives the same hits if only rows that are no
hits have changed since, and only in ways that cannot make them hits: they have expired, or have other values
in fields that the search does not read. So the hits are checked, and the search is repeated if that fails.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pqdb.query.found import Ranking
from pqdb.query.request import Request
from pqdb.rows import expiry, packed
from pqdb.rows.head import Head
from pqdb.rows.keeping import Drift, drift_of, includes_any
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import named_fields

_MOST_SEARCHES = 64  # of one view on an older one, by when their checks have cost as much as preparing


class Lag(NamedTuple):
    """What has happened since the view that a search ran on."""

    drift: Drift | None
    lapse: expiry.Lapse | None

    def may_change(self, request: Request, ranking: Ranking) -> bool:
        hits, more, steps = ranking
        slots, (drift, lapse) = packed.slot_list(hits), self
        if drift is not None and not drift.slots.isdisjoint(slots):
            return True
        if lapse is None:
            return False
        _, _, allowed, _, _, _ = steps[0]
        may_be_last_page = more and allowed - len(request.exclude) - lapse.size() <= request.k
        return may_be_last_page or lapse.includes_any(slots)


def _fields_read(head: Head, request: Request) -> Iterator[str]:
    facets = request.facets or ()
    for where in (request.where, *(facet.where for facet in facets)):
        yield from () if where is None else named_fields(where)
    for term in request.boost:
        yield from term.columns
    yield from (facet.field for facet in facets)
    if request.texts is not None:
        yield from (name for index in head.indexes for name in index.prose_fields())
    if head.expires is not None:
        yield head.expires


def _usable_drift(txn: Transaction, logged: View, request: Request) -> Drift | None:
    drift = drift_of(txn, logged)
    if drift is not None:
        drift.searches += 1
        if drift.searches > _MOST_SEARCHES or includes_any(drift.fields, _fields_read(logged.head, request)):
            drift = logged.drift = None
    return drift


def lagging_view(txn: Transaction, logged: View, request: Request) -> tuple[View, Lag | None]:
    """For a first page of the best rows. Without a lag, the view is the current one."""
    drift = lapse = None
    has_text = request.texts is not None
    if logged.drift is not None and (has_text or request.boost):  # other searches are quick to prepare
        drift = _usable_drift(txn, logged, request)
    view = logged if drift is None else drift.base
    if view.head.expires is not None:
        if has_text or request.total or request.facets is not None:  # every row counts in these
            view = expiry.unexpired(txn, view)
        else:
            view, lapse = expiry.recently_unexpired(txn, view)
    return view, None if drift is lapse is None else Lag(drift, lapse)


def current_view(txn: Transaction, logged: View) -> View:
    """After a lag has changed some hits. Later searches stay with this view, since it will be prepared."""
    logged.drift = None
    return expiry.unexpired(txn, logged)
