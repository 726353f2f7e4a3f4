"""A search of boosts or several spaces and little else, with the least Python for each call.

What depends only on the spaces, their weights and the boosts' fields is prepared once for each view.
"""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.indexes.columns.points import Points
from pqdb.inputs import options
from pqdb.operations import searching
from pqdb.query import scope, slips
from pqdb.query.found import Step
from pqdb.query.local import Local
from pqdb.query.request import Request
from pqdb.query.score import engine
from pqdb.query.score.formula import Formula, Share, mask_of
from pqdb.query.score.ranker import Question, Ranker, packed_term
from pqdb.results.hits import Hits, Layout, Trail
from pqdb.rows.access import view_of
from pqdb.rows.head import Shape
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction
from pqdb.values import boosts

_FLOAT32 = np.dtype(np.float32)
_MOST_REMEMBERED = 256
_ASKED = "recall", "nprobe", "candidates", "fields"


class _Ready(NamedTuple):
    ranker: Ranker
    shapes: list[Shape]
    shares: list[Share]
    columns: list[Any]  # each term's points; None for a filter's
    layout: Layout
    request: Request  # without its queries, terms and filter


def _prepared(local: Local, request: Request) -> _Ready | None:
    """None unless the kernel serves the search through every space's index."""
    formula = Formula(local.txn, local.view, request)
    if not request.is_weighted or engine.stays_plain(formula):
        return None
    if not (ranker := Ranker(formula, local.view.count)).checks:
        return None
    shapes = [local.spaces[name] for name in request.vectors]
    columns = [each if isinstance(each, Points) else None for each in formula.columns]
    kept = request.but(vectors=dict.fromkeys(request.vectors), boost=(), where=None)
    return _Ready(ranker, shapes, formula.shares(0), columns, searching.layout_of(local, request), kept)


def _trail(
    name: str,
    request: Request,
    terms: Sequence[boosts.Term],
    where: Any,
    vectors: list[np.ndarray],
    more: bool,
    step: Step,
) -> Trail:
    rows = {space: vector[None] for space, vector in zip(request.vectors, vectors, strict=True)}
    return searching.trail_of(name, request.but(boost=terms, where=where), rows, more, [step])


def look_up_weighted(
    txn: Transaction,
    environment: Environment,
    name: str,
    query: Any,
    weights: Any,
    boost: Any,
    where: Any,
    asked: tuple[Any, ...],
) -> Hits:
    """`asked` is k, recall, nprobe, candidates and fields. `query` is an array or a dict."""
    view, terms = view_of(environment, txn, name), () if boost is None else boosts.parse(boost)
    given: Mapping[Any, Any] = query if type(query) is dict else {None: query}
    weights, where = None if weights is None else options.space_weights(weights), inputs.where_filter(where)
    key = (
        asked,
        *given,
        weights and (*weights.items(),),
        *[term[1:3] if term.where is None else (None, *term.columns) for term in terms],
    )
    ready = view.lookups.get(key)
    allowed = scope.matches(txn, view, where) if where and ready else None
    is_due = ready is None or (ready and not ready.ranker.is_current)
    if is_due or not ready or (allowed and allowed.count < ready.ranker.fewest_rows):
        local, request = (
            Local(txn, view, name),
            options.request(asked[0], dict(zip(_ASKED, asked[1:], strict=True))),
        )
        request = searching.with_query(
            local, request.but(weights=weights or {}, boost=terms, where=where), query
        )
        searching.warn_of_fields(local, request)
        hits = searching.page(local, request, None, name, request.vectors)
        if is_due:
            if len(view.lookups) > _MOST_REMEMBERED:
                view.lookups.clear()
            view.lookups[key] = _prepared(local, searching.with_weights(local, request)) or False
        return hits
    ranker, shapes, shares, columns, layout, request = ready
    slips.warn(Local(txn, view, name), where, boost=terms)
    if None in columns:
        columns = [
            own if term.where is None else mask_of(txn, view, term.where)
            for term, own in zip(terms, columns, strict=True)
        ]
    vectors = [
        each.copy()
        if type(each) is np.ndarray and each.dtype is _FLOAT32 and each.shape == (shape.dim,)
        else inputs.query(each, shape)[0].copy()
        for each, shape in zip(given.values(), shapes, strict=True)
    ]
    question = Question(vectors, shares, b"".join(map(packed_term, terms, columns)), allowed)
    try:
        found, more, step = ranker(txn, view, question, threading.Lock())
    except InvalidInput:
        searching.query_vectors(Local(txn, view, name), query, is_one=True)  # says what is wrong with it
        raise
    return Hits(found, layout, (_trail, name, request, terms, where, vectors, more, step))
