"""The calls that search, for one collection or for the shards of one."""

import contextlib
import math
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.inputs import options
from pqdb.operations import shortcut
from pqdb.query import continuation, cursor, pipeline, slips
from pqdb.query.found import Found, Layout, Step
from pqdb.query.lagging import current_view, lagging_view
from pqdb.query.local import Local
from pqdb.query.page.facets import NO_SUMMARY, summaries
from pqdb.query.page.first import first_page
from pqdb.query.plan import Plan, layout_of, plan_for
from pqdb.query.request import Request
from pqdb.query.source import Source, require_vectors
from pqdb.results.hits import BatchHits, Hits, LazyOrigin, Origin
from pqdb.rows import expiry, packed
from pqdb.rows.access import logged_view_of
from pqdb.rows.head import Shape
from pqdb.rows.no_transaction import NO_TRANSACTION, NeedsTransaction, require
from pqdb.rows.view import View
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction
from pqdb.values import filters
from pqdb.values.arrays import describe, python_list, whole_number
from pqdb.values.boosts import Term
from pqdb.values.metadata import Id

_FLOAT32 = np.dtype(np.float32)
_MAIN_SPACE = (None,)
Vectors = dict[str, np.ndarray]  # rows, by space


# Completing a request


def warn_of_slips(source: Source, request: Request) -> bool:
    """Says whether every part of the request can apply to some row."""
    where, fields = request.where, [request.group_by]
    for facet in request.facets or ():
        fields.append(facet.field)
        if facet.where is not None:
            where = facet.where if where is None else filters.All([where, facet.where])
    order = [key.field for key in request.order]
    return slips.warn(
        source, where, *fields, order=order, boost=request.boost, text=request.texts is not None
    )


def checked(source: Source, k: Any, given: Mapping[str, Any]) -> Request:
    """A new request for several queries, which it does not have yet."""
    request = options.request(k, given).copy()
    if request.after is not None:
        raise InvalidInput("a cursor belongs to one query, so only search and recommend take after")
    warn_of_slips(source, request)
    return request


def _by_space(spaces: Mapping[str, Shape], given: Any) -> dict[str, Any]:
    if not isinstance(given, dict | Mapping):
        return {options.space_name(spaces, None): given}
    if not given:
        raise InvalidInput("a query names at least one space, got an empty dict")
    return {options.space_name(spaces, name): values for name, values in given.items()}


def query_vectors(spaces: Mapping[str, Shape], given: Any) -> Vectors:
    """Checked rows by space, from plain vectors or a dict of them."""
    by_space = _by_space(spaces, given)
    found = {name: inputs.vectors(values, spaces[name], "queries") for name, values in by_space.items()}
    if len(set(map(len, found.values()))) > 1:
        counts = {space: len(rows) for space, rows in found.items()}
        raise InvalidInput(f"queries must have as many vectors in each space, got {counts}")
    return found


def _checked_query(spaces: Mapping[str, Shape], query: Any) -> Vectors:
    """Copies, which the hits keep for their cursor."""
    if query is None:
        return {}
    return {
        name: inputs.query(values, spaces[name]).copy() for name, values in _by_space(spaces, query).items()
    }


def _without_query(request: Request) -> Request:
    """The boosts alone make the score. It starts from 1 if the first multiplies, and else from 0."""
    if not (request.boost or request.is_page):
        raise InvalidInput(
            "search needs a query vector, a text, a boost or an order_by, got NoneType for each"
        )
    boost = request.boost
    if not boost or boost[0].multiplies:
        boost = [Term(1.0 if boost else 0.0, "base", where=filters.All([])), *boost]
    return request.but(
        boost=boost, min_score=max(request.min_score, -request.max_distance), max_distance=math.inf
    )


def settled(spaces: Mapping[str, Shape], request: Request) -> Request:
    """Once the queries are known: with a text for each vector, and without a part that has no weight."""
    if not request.vectors and request.texts is None:
        request = _without_query(request)
    for name in request.weights.keys() - request.vectors.keys():
        name = options.space_name(spaces, name)
        raise InvalidInput(f"weights names the space {name!r}, and the query does not")
    if request.texts is None or not request.vectors:
        if request.text_weight is not None:
            raise InvalidInput("text_weight weighs a text against a vector, so the search needs both")
        return request
    if request.text_weight == 0:
        return request.but(texts=None, text_weight=None)
    if len(request.texts) != request.queries:
        request = request.but(texts=[*request.texts] * request.queries)
    if request.text_weight == 1:
        return request.but(vectors={}, weights={}, examples=None, text_weight=None)
    return request


# One query


def search(environment: Environment, name: str, query: Any, request: Request) -> Hits:
    """In one collection: without a transaction, if all that it needs has been read before."""
    hits = environment.repeat(name, _search, query, request)
    if hits is None:
        hits = environment.read(
            lambda txn: _search(logged_view_of(environment, txn, name), name, query, request, txn)
        )
    return hits


def _search(
    logged: View,
    name: str,
    query: Any,
    request: Request,
    txn: Transaction = NO_TRANSACTION,
    may_lag: bool = True,
) -> Any:
    """The hits, or None if they need a transaction.

    A first page of the best rows takes only its plan and the query's values. Others go through the pipeline.
    With `may_lag`, it may run on an older view that gives the same hits.
    """
    try:
        view, lag, shape = logged, None, request.first_page_shape
        if shape is None or (query is None and request.texts is None):
            require(txn)
            return search_source(Local(txn, expiry.unexpired(txn, logged), name), query, request)
        if not may_lag:
            view = current_view(txn, logged)
        elif logged.head.expires is not None or (
            logged.drift is not None and (request.boost or request.texts)
        ):
            view, lag = lagging_view(txn, logged, request)
        names: Any
        given: Sequence[Any]
        if query is None:
            names, given = (), ()
        elif type(query) is np.ndarray or not isinstance(query, dict | Mapping):
            names, given = _MAIN_SPACE, (query,)
        else:
            names, given = tuple(query) or None, tuple(query.values())  # no plan is kept for an empty dict
        key = shape, names
        plan = view.plans.get(key) or view.plans.put(key, _plan(Local(txn, view, name), query, request))
        vectors, copies = [], []
        for place, values in enumerate(given):
            # The kernel checks the values of a float32 array, in less time than NumPy takes to start.
            if type(values) is not np.ndarray or values.dtype != _FLOAT32 or values.shape != plan.dims[place]:
                values = inputs.query(values, view.head.spaces[plan.layout.parts[place]])[0]
            vectors.append(values)
            copies.append(values.tobytes())  # for the cursor; NumPy's `copy` would give up the GIL
        try:
            if request.total or request.facets is not None:
                local = Local(txn, view, name)
                (hits, more, steps), counted = first_page(txn, view, local, plan, request, vectors)
            else:
                (hits, more, steps), counted = plan.rank_one(txn, view, request, vectors), NO_SUMMARY
        except InvalidInput:
            _checked_query(view.head.spaces, query)  # says what is wrong with a vector
            raise
        if lag is not None and lag.may_change(request, (hits, more, steps)):
            return _search(logged, name, query, request, txn, may_lag=False)
        where = request.where
        if type(where) is filters.Test and hits != packed.EMPTY:  # which shows that it can apply to a row
            where = None
        if request.facets and view.prepared.get((plan, "facets")) is not request.facets:
            if warn_of_slips(Local(txn, view, name), request):
                view.prepared.put((plan, "facets"), request.facets)  # equal facets are mostly one object
        elif where is not None or (plan.reads_fields and plan not in view.prepared):
            _warn_after(Local(txn, view, name), plan, request, where)
        if request.is_plain and names is _MAIN_SPACE and view.head.expires is None:
            shortcut.leave_on(txn, view, request, plan, _origin_from_copies)
    except NeedsTransaction:
        return None
    origin = _origin_from_copies, name, request, plan.layout, copies, more, steps
    return Hits(hits, plan.layout, origin, request.texts[0] if request.texts else None, counted)


def _warn_after(local: Local, plan: Plan, request: Request, where: filters.Filter | None) -> None:
    """Last, so that a search that begins again warns once. A plan's own fields need pass only once a view."""
    has_passed = slips.warn(local, where, boost=request.boost, text=request.texts is not None)
    if has_passed and all(term.where is None for term in request.boost):
        local.view.prepared.put(plan, True)


def _plan(local: Local, query: Any, request: Request) -> Plan:
    """With the checks that hold for every search of its shape."""
    request = settled(local.spaces, request.but(vectors=_checked_query(local.spaces, query)))
    local.check(request)
    return plan_for(local.view, request)


def _origin_from_copies(
    name: str, request: Request, layout: Layout, copies: list[bytes], more: bool, steps: Sequence[Step]
) -> Origin:
    vectors = {
        space: np.frombuffer(copy, np.float32)[None]
        for space, copy in zip(layout.parts, copies, strict=False)
    }
    return _first_origin(name, request.but(vectors=vectors), vectors, more, steps)


def search_source(source: Source, query: Any, request: Request) -> Hits:
    warn_of_slips(source, request)
    return page(source, request.but(vectors=_checked_query(source.spaces, query)), source.name)


def _fingerprint(subject: Any, request: Request, vectors: Vectors) -> cursor.Fingerprint:
    sketches = cursor.sketches([vectors[space] for space in sorted(vectors)])
    return cursor.fingerprint_of(subject, request, sketches.ravel())


def _first_origin(
    subject: Any, request: Request, vectors: Vectors, more: bool, steps: Sequence[Step], skipped: bytes = b""
) -> Origin:
    return Origin(steps, _fingerprint(subject, request, vectors), more, request.group_by, skipped)


def page(source: Source, request: Request, subject: Any, vectors: Vectors | None = None) -> Hits:
    """One list of hits. `subject` and `vectors`, by default the request's own, say what was searched for."""
    request = pipeline.with_statistics(source, settled(source.spaces, request))
    vectors = request.vectors if vectors is None else vectors
    origin: LazyOrigin
    if request.after is None:
        found = pipeline.search(source, request)
        hits = found[0]
        origin = _first_origin, subject, request, vectors, found.more[0], found.steps, *found.skipped
    else:
        fingerprint = partial(_fingerprint, subject, request, vectors)
        hits, more, steps = continuation.next_page(source, request, request.after, fingerprint)
        origin = Origin, steps, request.after, more, request.group_by
    layout, text = (
        layout_of(source.spaces, request, source.language),
        request.texts[0] if request.texts else None,
    )
    return Hits(hits, layout, origin, text, *summaries(source, request) or ())


def within(source: Source, query: Any, max_distance: Any, min_score: Any, where: Any, space: Any) -> Hits:
    request = checked(source, 1, {"where": where})
    request.vectors = _checked_query(
        source.spaces, _by_space(source.spaces, query if space is None else {space: query})
    )
    if len(request.vectors) > 1:
        raise InvalidInput("within measures in one space", advice="search(..., min_score=) takes several")
    require_vectors(source, request.space, "within()")
    layout = layout_of(source.spaces, request)
    found = pipeline.within(
        source, request, options.distance_limit(source.spaces[request.space].measure, max_distance, min_score)
    )
    return Hits(found[0], layout, (Origin, found.steps))


# Batches


def _steps_only(steps: Sequence[Step], _: int) -> Origin:
    return Origin(steps)


def _batch(source: Source, request: Request, found: Found, origin: LazyOrigin) -> BatchHits:
    layout = layout_of(source.spaces, request, source.language)
    return BatchHits(found, layout, origin, None, request.texts, summaries(source, request))


def answer(source: Source, request: Request) -> BatchHits:
    """Hits without a cursor."""
    request = settled(source.spaces, request)
    request = pipeline.with_statistics(source, request)
    found = pipeline.search(source, request)
    return _batch(source, request, found, (_steps_only, found.steps))


def around_rows(request: Request, ids: Sequence[Id], vectors: Vectors) -> Request:
    """The request with stored rows as its queries, each of which leaves itself out."""
    return request.but(vectors=vectors, exclude_each=[(id,) for id in ids], like_rows=True)


def _one_each(
    values: Any, name: str, item: str, queries: int | None, check: Callable[[Any, str], Any]
) -> list[Any]:
    if inputs.is_one_id(values) or isinstance(values, Mapping):
        raise InvalidInput(f"{name} must hold one {item} for each query, got {describe(values)}")
    items = values if isinstance(values, np.ndarray) else python_list(values, name)
    found = [check(each, f"{name}[{i}]") for i, each in enumerate(items)]
    if queries is not None and len(found) != queries:
        raise InvalidInput(f"{name} has {len(found)} {item.split()[0]}s for {queries} queries")
    return found


def _sparse_rows(matrix: Any) -> list[np.ndarray]:
    """For each row of a SciPy sparse matrix, the numbers of its columns that are not 0."""
    if matrix.ndim != 2:
        raise InvalidInput(f"exclude_each must have a row for each query, got the shape {matrix.shape}")
    rows, columns = matrix.tocsr().nonzero()
    return np.split(columns, rows.searchsorted(np.arange(1, matrix.shape[0] + 1)))[:-1]


def _filters(source: Source, given: Any, queries: int) -> list[filters.Filter | None]:
    """Equal ones are parsed once, and become one object."""
    parsed: dict[Any, filters.Filter] = {}

    def check(where: Any, name: str) -> filters.Filter | None:
        if where is None:
            return None
        key: Any = name
        with contextlib.suppress(Exception):  # what cannot be pickled is parsed on its own
            key = pickle.dumps(where)
        return parsed[key] if key in parsed else parsed.setdefault(key, filters.parse(where, name=name))

    found = _one_each(given, "where_each", "filter", queries, check)
    slips.warn(source, filters.All(list(parsed.values())))
    return found


def _origin_in_batch(
    name: str,
    request: Request,
    sketches: np.ndarray,
    more: list[bool],
    steps: Sequence[Step],
    skipped: Sequence[bytes],
    number: int,
) -> Origin:
    texts = None if request.texts is None else [request.texts[number]]
    own = request.but(where=request.filter_of(number), where_each=None, texts=texts)
    fingerprint = cursor.fingerprint_of(name, own, sketches[number] if len(sketches) else sketches)
    return Origin(steps, fingerprint, more[number], request.group_by, skipped[number] if skipped else b"")


def search_many(source: Source, queries: Any, k: Any, given: Mapping[str, Any]) -> BatchHits:
    given = dict(given)
    threads, parts = given.pop("threads", None), given.pop("parts", 1)
    texts, wheres, excluded = (given.pop(name, None) for name in ("text_each", "where_each", "exclude_each"))
    request = checked(source, k, given)
    request.threads, request.parts = options.thread_count(threads), whole_number(parts, "parts")
    request.vectors = {} if queries is None and texts is not None else query_vectors(source.spaces, queries)
    if texts is not None:
        if request.texts is not None or isinstance(texts, str):
            raise InvalidInput(
                "pass text for one text that all queries share, or text_each for a list of one each"
            )
        request.texts = _one_each(
            texts, "text_each", "text", request.queries if request.vectors else None, filters.query_text
        )
        slips.warn(source, None, text=True)
    if wheres is not None:
        request.where_each = _filters(source, wheres, request.queries)
    if excluded is not None:
        request.exclude_each = _one_each(
            _sparse_rows(excluded) if hasattr(excluded, "tocsr") else excluded,
            "exclude_each",
            "list of ids",
            request.queries,
            inputs.id_list,
        )
    request = pipeline.with_statistics(source, settled(source.spaces, request))
    found = pipeline.search(source, request)
    # The hits keep a sketch of each query, since the caller may change or drop the queries themselves.
    sketches = cursor.sketches([request.vectors[space] for space in sorted(request.vectors)])
    kept = request.but(vectors=dict.fromkeys(request.vectors), exclude=(), exclude_each=None)
    origin = _origin_in_batch, source.name, kept, sketches, found.more, found.steps, found.skipped
    return _batch(source, request, found, origin)
