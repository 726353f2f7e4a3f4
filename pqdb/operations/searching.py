"""The calls that search, for one collection or for the shards of one."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pqdb import inputs, options
from pqdb.arrays import python_list, whole_number
from pqdb.errors import InvalidInput, NotFound
from pqdb.query import pipeline
from pqdb.query.request import Request
from pqdb.query.source import Source, require_vectors, warn_of_unknown
from pqdb.results import BM25, BatchHits, Evaluation, Hits
from pqdb.values.filters import query_text
from pqdb.values.metadata import Id

EVALUATION_QUERIES = 1000
_EVALUATION_SECONDS = 0.15


def checked(source: Source, k: Any, given: Mapping[str, Any]) -> Request:
    """A request without its queries."""
    request = options.request(k, given)
    warn_of_unknown(source, request.where, request.group_by)
    return request


def query_vectors(source: Source, given: Any, is_one: bool = False) -> dict[str, np.ndarray]:
    """Checked rows by space, from plain vectors or a dict of them."""
    found = {}
    for name, values in (
        given.items() if type(given) is not np.ndarray and isinstance(given, Mapping) else [(None, given)]
    ):
        space = options.space_name(source.spaces, name)
        shape = source.spaces[space]
        found[space] = inputs.query(values, shape) if is_one else inputs.vectors(values, shape, "queries")
    if len(found) != 1:
        raise InvalidInput(f"a query names one space, got {len(found)}")
    return found


def answer(source: Source, request: Request) -> BatchHits:
    if request.text_weight is not None and not request.is_hybrid:
        raise InvalidInput("text_weight weighs a text against a vector, so the search needs both")
    by_vector = request.vectors and request.text_weight != 1
    return BatchHits(
        pipeline.search(source, request), source.spaces[request.space].metric if by_vector else BM25
    )


def search(source: Source, query: Any, k: Any, given: Mapping[str, Any]) -> Hits:
    request = checked(source, k, given)
    if query is None and request.texts is None:
        raise InvalidInput("search needs a query vector, a text, or both; got NoneType for each")
    request.vectors = {} if query is None else query_vectors(source, query, is_one=True)
    return answer(source, request)[0]


def search_many(source: Source, queries: Any, k: Any, given: Mapping[str, Any]) -> BatchHits:
    given = dict(given)
    threads, parts, each = given.pop("threads", None), given.pop("parts", 1), given.pop("exclude_each", None)
    texts = given.pop("text_each", None)
    request = checked(source, k, given)
    request.threads, request.parts = options.thread_count(threads), whole_number(parts, "parts")
    request.vectors = {} if queries is None and texts is not None else query_vectors(source, queries)
    if texts is not None:
        if request.texts is not None or isinstance(texts, str):
            raise InvalidInput(
                "pass text for one text that all queries share, or text_each for a list of one each"
            )
        request.texts = [
            query_text(text, f"text_each[{i}]") for i, text in enumerate(python_list(texts, "text_each"))
        ]
        if len(request.texts) != request.queries:
            raise InvalidInput(f"text_each has {len(request.texts)} texts for {request.queries} queries")
    if each is not None:
        if inputs.is_one_id(each):
            raise InvalidInput("exclude_each must hold one list of ids for each query")
        request.exclude_each = each = [
            inputs.id_list(ids, f"exclude_each[{i}]") for i, ids in enumerate(each)
        ]
        if len(each) != request.queries:
            raise InvalidInput(f"exclude_each has {len(each)} lists for {request.queries} queries")
    return answer(source, request)


def _vectors_of(source: Source, space: str, ids: Sequence[Id], argument: str) -> np.ndarray:
    found = source.vectors(space, ids)
    for row, id in enumerate(ids):
        if found.get(id) is None:
            problem = f"the row {id!r} has no vector in {space!r}"
            problem = problem if id in found else f"there is no row with the id {id!r}"
            raise NotFound(problem, argument=argument, row=row)
    return np.array([found[id] for id in ids])


def recommend(source: Source, like: Any, unlike: Any, k: Any, space: Any, given: Mapping[str, Any]) -> Hits:
    request, space, means, count = checked(source, k, given), options.space_name(source.spaces, space), [], 0
    for name, each in (("like", like), ("unlike", () if unlike is None else unlike)):
        examples = inputs.examples(each, name)
        if name == "like" and not len(examples):
            raise InvalidInput("like is empty; recommend needs at least one example")
        if isinstance(examples, list):
            request.exclude = [*request.exclude, *examples]
            rows = _vectors_of(source, space, examples, name)
        else:
            rows = inputs.vectors(examples, source.spaces[space], name)
        means += [rows.mean(axis=0, dtype=np.float64)] if len(rows) else []
        count += len(rows)
    query = means[0] + (means[0] - means[-1]) / 2
    request.vectors = {space: inputs.vectors(query, source.spaces[space], "the examples' mean")}
    request.is_blend = count > 1
    return answer(source, request)[0]


def within(source: Source, query: Any, max_distance: Any, min_score: Any, where: Any, space: Any) -> Hits:
    request = checked(source, 1, {"where": where})
    request.vectors = query_vectors(source, query if space is None else {space: query}, is_one=True)
    require_vectors(source, request.space, "within()")
    metric = source.spaces[request.space].metric
    return Hits(
        pipeline.within(source, request, options.distance_limit(metric, max_distance, min_score)), metric
    )


def around_rows(request: Request, space: str, ids: Sequence[Id], vectors: np.ndarray) -> Request:
    """The request with stored rows as its queries, each of which leaves itself out."""
    return request.but(vectors={space: vectors}, exclude_each=[(id,) for id in ids], like_rows=True)


def repeatable(given: Mapping[str, Any], request: Request) -> dict[str, Any]:
    """The options again, where an iterator of ids has been used up by checking them."""
    return {**given} | {
        name: getattr(request, name) for name in ("among", "exclude") if given.get(name) is not None
    }


def evaluate(
    source: Source,
    queries: Any,
    request: Request,
    space: Any,
    sample: Callable[[str], tuple[list[Id], np.ndarray]],
    search_one: Callable[[dict[str, np.ndarray], int], Hits],
    most_timed: int | None = None,
) -> Evaluation:
    """`sample` gives stored rows of a space. `search_one` is the public call, whose time is measured."""
    if queries is None:
        space = options.space_name(source.spaces, space)
        require_vectors(source, space, "evaluate()")
        request = around_rows(request, space, *sample(space))
    else:
        request = request.but(vectors=query_vectors(source, queries if space is None else {space: queries}))
        require_vectors(source, request.space, "evaluate()")
    if not request.queries:
        raise InvalidInput("evaluate needs queries, or stored rows to use as queries")
    exact, found = answer(source, request.but(exact=True)), answer(source, request)
    numbers = range(request.queries)[:most_timed]
    timed = [{name: rows[number] for name, rows in request.vectors.items()} for number in numbers]
    rounds: list[float] = []  # short ones are noisy
    while len(rounds) < 8 and sum(rounds) < _EVALUATION_SECONDS:
        started = time.perf_counter()
        for query in timed:
            search_one(query, request.k + (queries is None))
        rounds.append(time.perf_counter() - started)
    return Evaluation.of(found, exact, min(rounds) * request.queries / len(timed), request.k)
