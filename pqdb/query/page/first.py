"""A first page's hits, total and facets in one collection, from one look-up of the text and the filter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.kernels.fallback import Fallback
from pqdb.query import scope
from pqdb.query.found import Ranking
from pqdb.query.page import words
from pqdb.query.page.facets import Summary, count_facets, counter_for, merged
from pqdb.query.page.matches import is_bounded, matching_slots, with_text
from pqdb.query.plan import Plan
from pqdb.query.request import Facet, Request
from pqdb.query.source import Source
from pqdb.rows.cache import Cache
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import Filter

_KEPT_PAGES = 16  # each holds a counter
_SEPARATE_STEPS = Fallback(words.KERNEL)


class _Prepared(NamedTuple):
    facets: Sequence[Facet] | None  # kept alive, since their `id` is the key
    in_one_call: words.WordsPage | None


def _new_pages() -> Cache[Any, _Prepared]:
    return Cache(_KEPT_PAGES)


def _prepare(txn: Transaction, view: View, plan: Plan, request: Request) -> _Prepared:
    facets = tuple(request.facets or ())
    is_simple = plan.ranker is plan.formula.text and all(facet.where is None for facet in facets)
    if not is_simple or request.k > words.MOST_HITS or _SEPARATE_STEPS.applies(view.count):
        return _Prepared(request.facets, None)
    return _Prepared(
        request.facets, words.WordsPage(txn, view, request.k, counter_for(txn, view, facets, True))
    )


def _in_steps(
    txn: Transaction, view: View, plan: Plan, request: Request, queries: Sequence[Any], selected: Scope
) -> tuple[Ranking, int, list[Any]]:
    def slots_where(where: Filter) -> np.ndarray:
        own = request.but(where=where)
        return matching_slots(txn, view, plan.formula, own, queries, scope.select(txn, view, own))

    best = plan.ranker.rank(txn, view, request, queries, selected)
    slots = matching_slots(txn, view, plan.formula, request, queries, selected)
    return best, len(slots), count_facets(txn, view, request.facets or (), slots, slots_where, True)


def first_page(
    txn: Transaction, view: View, source: Source, plan: Plan, request: Request, vectors: Sequence[np.ndarray]
) -> tuple[Ranking, Summary]:
    """What `Plan.rank_one` and `facets.summary` give."""
    # The input checks make one object of equal facets.
    pages, key = view.remember("pages", _new_pages), (plan, id(request.facets))
    in_one_call = (pages.get(key) or pages.put(key, _prepare(txn, view, plan, request))).in_one_call
    queries, selected = with_text(txn, view, request, vectors), scope.select(txn, view, request)
    found = None
    if in_one_call is not None and not is_bounded(request):
        found = in_one_call.search(txn, view, queries[0], selected)
    best, total, counted = found or _in_steps(txn, view, plan, request, queries, selected)
    facets = None
    if request.facets is not None:
        facets = {}
        for place, facet in enumerate(request.facets):
            own = counted[place]
            is_final = type(own) is dict or type(own) is list  # as commonest values and ranges mostly are
            facets[facet.name] = own if is_final else merged(source, facet, [own])
    return best, Summary(total if request.total else None, facets)
