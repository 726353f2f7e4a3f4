"""The calls that search, for one collection or for the shards of one."""

import contextlib
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.inputs import options
from pqdb.query import cursor, pipeline, slips
from pqdb.query.found import Step
from pqdb.query.request import Request
from pqdb.query.source import Source, require_vectors
from pqdb.results.hits import BM25, BatchHits, Hits, Layout, Trail
from pqdb.values import filters
from pqdb.values.arrays import describe, python_list, whole_number
from pqdb.values.metadata import Id


def warn_of_fields(source: Source, request: Request) -> None:
    slips.warn(source, request.where, request.group_by, boost=request.boost, text=request.texts is not None)


def checked(source: Source, k: Any, given: Mapping[str, Any]) -> Request:
    """A request without its queries."""
    request = options.request(k, given)
    warn_of_fields(source, request)
    return request


def query_vectors(source: Source, given: Any, is_one: bool = False) -> dict[str, np.ndarray]:
    """Checked rows by space, from plain vectors or a dict of them."""
    found, spaces = {}, source.spaces
    for name, values in given.items() if isinstance(given, dict | Mapping) else [(None, given)]:
        space = options.space_name(spaces, name)
        shape = spaces[space]
        found[space] = inputs.query(values, shape) if is_one else inputs.vectors(values, shape, "queries")
    if not found:
        raise InvalidInput("a query names at least one space, got an empty dict")
    if not is_one and len(set(map(len, found.values()))) > 1:
        counts = {space: len(rows) for space, rows in found.items()}
        raise InvalidInput(f"queries must have as many vectors in each space, got {counts}")
    return found


def with_query(source: Source, request: Request, query: Any) -> Request:
    """With copies, which the hits keep for their cursor."""
    return request.but(
        vectors={space: rows.copy() for space, rows in query_vectors(source, query, True).items()}
    )


def with_weights(source: Source, request: Request) -> Request:
    """Once the queries are known."""
    if request.text_weight is not None and not request.is_hybrid:
        raise InvalidInput("text_weight weighs a text against a vector, so the search needs both")
    if not request.weights:
        return request
    for name in request.weights.keys() - request.vectors.keys():
        raise InvalidInput(
            f"weights names the space {options.space_name(source.spaces, name)!r}, and the query does not"
        )
    return request.but(weights={name: weight for name, weight in request.weights.items() if weight != 1})


def layout_of(source: Source, request: Request) -> Layout:
    """A part is named after its space or field, or is `text` or `where`. A repeated name gets a number."""
    names = list(request.vectors) if request.text_weight != 1 else []
    metric = source.spaces[names[0]].metric if names else BM25
    others = ["text"] if request.texts is not None and request.text_weight != 0 else []
    for wanted in others + [term.field if term.where is None else "where" for term in request.boost]:
        name, number = wanted, 1
        while name in names:
            name, number = f"{wanted} {number + 1}", number + 1
        names.append(name)
    return Layout(metric, tuple(names), request.fields)


def answer(source: Source, request: Request) -> BatchHits:
    """Hits without a cursor."""
    request = with_weights(source, request)
    found = pipeline.search(source, request)
    return BatchHits(found, layout_of(source, request), (_steps_only, found.steps))


def _steps_only(steps: Sequence[Step], _: int) -> Trail:
    return Trail(steps)


def _mark(subject: Any, request: Request, vectors: Mapping[str, np.ndarray]) -> cursor.Mark:
    sketches = cursor.sketches([vectors[space] for space in sorted(vectors)])
    return cursor.mark_of((subject, sorted(request.vectors)), request, sketches.ravel())


def trail_of(
    subject: Any, request: Request, vectors: Mapping[str, np.ndarray], more: bool, steps: Sequence[Step]
) -> Trail:
    return Trail(steps, _mark(subject, request, vectors), more, request.seen, request.group_by)


def page(
    source: Source, request: Request, after: Any, subject: Any, vectors: Mapping[str, np.ndarray]
) -> Hits:
    """One list of hits. `subject` and `vectors`, which nobody may change, say what was searched for."""
    request = with_weights(source, request)
    if after is not None:
        request.seen = cursor.read(after, _mark(subject, request, vectors))
    found = pipeline.search(source, request)
    return Hits(
        found[0],
        layout_of(source, request),
        (trail_of, subject, request, vectors, found.more[0], found.steps),
    )


def search(source: Source, query: Any, k: Any, given: Mapping[str, Any]) -> Hits:
    given = dict(given)
    after, request = given.pop("after", None), checked(source, k, given)
    if query is not None:
        request = with_query(source, request, query)
    elif request.texts is None:
        raise InvalidInput("search needs a query vector, a text, or both, got NoneType for each")
    return page(source, request, after, source.name, request.vectors)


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


def _trail_in_batch(
    name: str, request: Request, sketches: np.ndarray, more: list[bool], steps: Sequence[Step], number: int
) -> Trail:
    texts = request.texts and [request.texts[number % len(request.texts)]]
    own = request.but(where=request.filter_of(number), where_each=None, texts=texts)
    mark = cursor.mark_of(
        (name, sorted(request.vectors)), own, sketches[number] if len(sketches) else sketches
    )
    return Trail(steps, mark, more[number], group_by=request.group_by)


def search_many(source: Source, queries: Any, k: Any, given: Mapping[str, Any]) -> BatchHits:
    given = dict(given)
    threads, parts = given.pop("threads", None), given.pop("parts", 1)
    texts, wheres, excluded = (given.pop(name, None) for name in ("text_each", "where_each", "exclude_each"))
    request = checked(source, k, given)
    request.threads, request.parts = options.thread_count(threads), whole_number(parts, "parts")
    request.vectors = {} if queries is None and texts is not None else query_vectors(source, queries)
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
            excluded, "exclude_each", "list of ids", request.queries, inputs.id_list
        )
    request = with_weights(source, request)
    found = pipeline.search(source, request)
    # The hits keep a sketch of each query, since the caller may change or drop the queries themselves.
    sketches = cursor.sketches([request.vectors[space] for space in sorted(request.vectors)])
    kept = request.but(vectors=dict.fromkeys(request.vectors), exclude=(), exclude_each=None)
    trail = _trail_in_batch, source.name, kept, sketches, found.more, found.steps
    return BatchHits(found, layout_of(source, request), trail)


def within(source: Source, query: Any, max_distance: Any, min_score: Any, where: Any, space: Any) -> Hits:
    request = checked(source, 1, {"where": where})
    request.vectors = query_vectors(source, query if space is None else {space: query}, is_one=True)
    if len(request.vectors) > 1:
        raise InvalidInput("within measures in one space", advice="search(..., min_score=) takes several")
    require_vectors(source, request.space, "within()")
    layout = layout_of(source, request)
    found = pipeline.within(source, request, options.distance_limit(layout.metric, max_distance, min_score))
    return Hits(found[0], layout, (Trail, found.steps))


def around_rows(request: Request, space: str, ids: Sequence[Id], vectors: np.ndarray) -> Request:
    """The request with stored rows as its queries, each of which leaves itself out."""
    return request.but(vectors={space: vectors}, exclude_each=[(id,) for id in ids], like_rows=True)
