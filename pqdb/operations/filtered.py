"""A search for one vector under a filter, with the least Python for each call."""

import math
from typing import Any, NamedTuple

import numpy as np

from pqdb import inputs, options
from pqdb.errors import InvalidInput
from pqdb.hits import Hits, Layout, Trail
from pqdb.indexes.columns.conditions import Condition
from pqdb.indexes.ivfpq.search.nearest import Answer, Lookup, prepared, read_answer
from pqdb.indexes.ivfpq.search.plan import roughly
from pqdb.operations import searching
from pqdb.query import scope, sides
from pqdb.query.local import Local
from pqdb.query.request import Request
from pqdb.query.source import warn_of_unknown
from pqdb.rows import packed
from pqdb.rows.access import view_of
from pqdb.rows.candidates import Candidates
from pqdb.rows.view import View
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction
from pqdb.values.filters import Filter, parse_naming

_FLOAT32 = np.dtype(np.float32)
_ASKED = "recall", "nprobe", "candidates", "fields"
_MOST_REMEMBERED = 256
# From this many matches, and half the rows, marking them all takes longer than finding a few more hits.
_FEWEST_FOR_SPARES = 200_000
_DEVIATIONS = 1.7  # of the number of hits that fail; about one search in 25 then has too few spares


class _Ready(NamedTuple):
    lookup: Lookup
    layout: Layout
    space: str


def _trail(
    name: str, space: str, answer: Answer, where: Filter, is_filtered: bool, rows: int, k: int
) -> Trail:
    query, work = read_answer(answer)
    request, step = (
        Request(where=where, vectors={space: query[None]}),
        sides.vector_step(space, 1, rows, work),
    )
    step = step if is_filtered else step._replace(way=f"{step.way}, filtered afterwards")
    return searching.trail_of(name, request, request.vectors, rows > k, [step])


def _request(local: Local, query: Any, asked: tuple[Any, ...], where: Filter) -> Request:
    space = options.space_name(local.spaces, asked[0])
    request = options.request(asked[1], dict(zip(_ASKED, asked[2:], strict=True)))
    request.vectors, request.where = {space: inputs.query(query, local.spaces[space]).copy()}, where
    local.check(request)
    return request


def _prepare(local: Local, request: Request, key: tuple[Any, int | None, int]) -> _Ready | None:
    """`key` has what was asked, about how many rows may be found, and how many hits to find."""
    space, lookups = local.space(request.space), local.view.lookups
    need = sides.need_of(request)._replace(matches=key[1], k=key[2])
    if not space.is_whole or (lookup := prepared(local.txn, space, need)) is None:
        return None
    if len(lookups) > _MOST_REMEMBERED:
        lookups.clear()
    return lookups.setdefault(key, _Ready(lookup, searching.layout_of(local, request), request.space))


def _with_spares(k: int, share: float) -> int:
    return math.ceil((k + _DEVIATIONS * math.sqrt(k * (1 - share))) / share)


def _passing(txn: Transaction, view: View, hits: bytes, met: Condition, k: int) -> bytes | None:
    """The first k of some unfiltered hits that meet a condition, if there are so many."""
    slots = packed.slots(hits)
    places = met.holds(slots.astype(np.int32)).nonzero()[0][:k]
    if len(places) < k:
        return None
    return Candidates(slots[places], packed.distances(hits)[places]).fetch(txn, view)


def look_up_where(
    txn: Transaction, environment: Environment, name: str, query: Any, asked: tuple[Any, ...], where: Any
) -> Hits:
    """`asked` is as for `look_up`. Filters that keep about as many rows share a prepared search.

    One that keeps most rows of a large collection is first tried on the hits of a search without it.
    """
    view, k, (where, fields) = view_of(environment, txn, name), asked[1], parse_naming(where)
    context = scope.context_of(txn, view)
    if not context.columns.has_all(fields):
        warn_of_unknown(Local(txn, view, name), where)
    met = scope.condition(context, where)
    rows = met.fewest
    is_broad = rows >= _FEWEST_FOR_SPARES and 2 * rows >= view.count and 0 < 100 * k < rows
    for is_filtered in (False, True) if is_broad and asked[3] is asked[4] is None else (True,):
        allowed = scope.rows_of(view, met) if is_filtered else None
        key = (
            (asked, roughly(rows := allowed.count), k)
            if allowed
            else (asked, None, _with_spares(k, rows / view.count))
        )
        ready = view.lookups.get(key)
        if ready is None:
            request = _request(local := Local(txn, view, name), query, asked, where)
            if (ready := _prepare(local, request, key)) is None:
                return searching.page(local, request, None, name, request.vectors)
        lookup, layout, space = ready
        if type(query) is not np.ndarray or query.dtype is not _FLOAT32 or query.shape != lookup.shape:
            query = inputs.query(query, lookup.space)[0]
        try:
            found = (answer := lookup(txn, view, query, allowed))[0]
        except InvalidInput:
            inputs.query(query, lookup.space)  # says what is wrong with it
            raise
        if not is_filtered and (passing := _passing(txn, view, found, met, k)):
            found = passing
            break
    return Hits(found, layout, (_trail, name, space, answer, where, is_filtered, rows, k))
