"""A search for one vector under a filter, with the least Python for each call."""

from typing import Any, NamedTuple

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.indexes.ivfpq.search.nearest import Answer, Lookup, prepared, read_answer
from pqdb.indexes.ivfpq.search.plan import roughly
from pqdb.inputs import options
from pqdb.operations import searching
from pqdb.query import scope, sides, slips
from pqdb.query.local import Local
from pqdb.query.request import Request
from pqdb.results.hits import Hits, Layout, Trail
from pqdb.rows.access import view_of
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction
from pqdb.values.filters import Filter, parse

_FLOAT32 = np.dtype(np.float32)
_ASKED = "recall", "nprobe", "candidates", "fields"
_MOST_REMEMBERED = 256


class _Ready(NamedTuple):
    lookup: Lookup
    layout: Layout
    space: str


def _trail(name: str, space: str, answer: Answer, where: Filter, rows: int, k: int) -> Trail:
    query, work = read_answer(answer)
    request = Request(where=where, vectors={space: query[None]})
    return searching.trail_of(
        name, request, request.vectors, rows > k, [sides.vector_step(space, 1, rows, work)]
    )


def _request(local: Local, query: Any, asked: tuple[Any, ...], where: Filter) -> Request:
    space = options.space_name(local.spaces, asked[0])
    request = options.request(asked[1], dict(zip(_ASKED, asked[2:], strict=True)))
    request.vectors, request.where = {space: inputs.query(query, local.spaces[space]).copy()}, where
    local.check(request)
    return request


def _prepare(local: Local, request: Request, key: tuple[Any, int]) -> _Ready | None:
    """`key` has what was asked, and about how many rows may be found."""
    space, lookups = local.space(request.space), local.view.lookups
    need = sides.need_of(request, key[1])
    if not space.is_whole or (lookup := prepared(local.txn, space, need)) is None:
        return None
    if len(lookups) > _MOST_REMEMBERED:
        lookups.clear()
    return lookups.setdefault(key, _Ready(lookup, searching.layout_of(local, request), request.space))


def look_up_where(
    txn: Transaction, environment: Environment, name: str, query: Any, asked: tuple[Any, ...], where: Any
) -> Hits:
    """`asked` is as for `look_up`. Filters that keep about as many rows share a prepared search."""
    view, k, where = view_of(environment, txn, name), asked[1], parse(where)
    context = scope.context_of(txn, view)
    slips.warn(Local(txn, view, name), where)
    allowed = scope.rows_of(view, scope.condition(context, where), k)
    key = asked, roughly(allowed.count)
    ready = view.lookups.get(key)
    if ready is None:
        request = _request(local := Local(txn, view, name), query, asked, where)
        if (ready := _prepare(local, request, key)) is None:
            return searching.page(local, request, None, name, request.vectors)
    lookup, layout, space = ready
    if type(query) is not np.ndarray or query.dtype is not _FLOAT32 or query.shape != lookup.shape:
        query = inputs.query(query, lookup.space)[0]
    try:
        answer = lookup(txn, view, query, allowed)
    except InvalidInput:
        inputs.query(query, lookup.space)  # says what is wrong with it
        raise
    return Hits(answer[0], layout, (_trail, name, space, answer, where, allowed.count, k))
