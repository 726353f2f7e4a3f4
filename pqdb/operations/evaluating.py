"""Measuring searches against exact ones, as a whole and by kind of query."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.indexes.ivfpq.search import audit
from pqdb.indexes.maxsim.calibration import query_from
from pqdb.inputs import options
from pqdb.operations.searching import answer, around_rows, query_vectors
from pqdb.query.request import Request
from pqdb.query.source import Source, require_vectors
from pqdb.results.hits import Hits
from pqdb.results.records import Evaluation, Recalls
from pqdb.values.metadata import Id

QUERIES = 1000  # stored rows that stand in for them
MATRIX_QUERIES = 100  # in a space with many vectors a row, where an exact search takes far longer
_TIMING_SECONDS, _MOST_ROUNDS = 0.15, 8
_MOST_OF_A_KIND, _FEWEST_OF_A_KIND = 250, 10
_BLEND, _GAP = 4, 50


def repeatable(given: Mapping[str, Any], request: Request) -> dict[str, Any]:
    """The options again, where an iterator of ids has been used up by checking them."""
    return {**given} | {
        name: getattr(request, name) for name in ("among", "exclude") if given.get(name) is not None
    }


def _harder(source: Source, request: Request, space: str, ids: list[Id]) -> Iterator[tuple[str, Request]]:
    """Queries made from the request's stored rows, which land where no row is."""
    rows, count = request.vectors[space], min(_MOST_OF_A_KIND, len(ids) // _BLEND)
    if count < _FEWEST_OF_A_KIND:
        return
    members = np.arange(count * _BLEND).reshape(_BLEND, count).T
    for name, weights in ("means of four rows", [0.25] * 4), ("a row, away from another", [1.5, -0.5, 0, 0]):
        blend = partial(np.matmul, np.array(weights))
        queries = (
            source.spaces[space].measure.combined(blend, rows[members]).clip(-3e38, 3e38).astype(np.float32)
        )
        usable = queries.any(axis=1)
        own = [[ids[i] for i in each] for each in members[usable].tolist()]
        yield name, request.but(vectors={space: queries[usable]}, exclude_each=own, like_rows=False)
    some = request.only(range(count))
    nearest = answer(source, Request(k=_GAP + 1, exact=True, vectors=some.vectors))
    own = [[id, *hits.ids] for id, hits in zip(ids, nearest, strict=False)]
    yield f"rows without their nearest {_GAP}", some.but(exclude_each=own)


def _by_distance(found: Sequence[Hits], exact: Sequence[Hits]) -> dict[str, Recalls]:
    """The quarters of the queries whose best row is nearest and farthest."""
    order = np.argsort([-hits.scores[0] if len(hits) else np.inf for hits in exact], kind="stable").tolist()
    count = len(order) // 4
    parts = {"the quarter nearest to a row": order[:count], "the quarter farthest from any": order[-count:]}
    return {
        name: Recalls.of([found[i] for i in part], [exact[i] for i in part])
        for name, part in parts.items()
        if count >= _FEWEST_OF_A_KIND
    }


@audit.paused()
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
        ids, rows = sample(space)
        if is_multi := source.spaces[space].multi:
            rng, ids = np.random.default_rng(0), ids[:MATRIX_QUERIES]
            rows = np.fromiter((query_from(each, rng) for each in rows[:MATRIX_QUERIES]), object)
        request = around_rows(request, ids, {space: rows})
    else:
        request = request.but(
            vectors=query_vectors(source.spaces, queries if space is None else {space: queries})
        )
        require_vectors(source, request.space, "evaluate()")
    if not request.queries:
        raise InvalidInput("evaluate needs queries, or stored rows to use as queries")
    exact, found = answer(source, request.but(exact=True)), answer(source, request)
    kinds = _by_distance(list(found), list(exact))
    if queries is None and not is_multi:
        for name, harder in _harder(source, request, space, ids):
            if harder.queries:
                kinds[name] = Recalls.of(answer(source, harder), answer(source, harder.but(exact=True)))
    numbers = range(request.queries)[:most_timed]
    timed = [{name: rows[number] for name, rows in request.vectors.items()} for number in numbers]
    timed_k = request.k + 1 if queries is None else request.k  # a stored row finds itself too
    rounds: list[float] = []  # short ones are noisy
    while len(rounds) < _MOST_ROUNDS and sum(rounds) < _TIMING_SECONDS:
        started = time.perf_counter()
        for query in timed:
            search_one(query, timed_k)
        rounds.append(time.perf_counter() - started)
    whole = Evaluation.of(found, exact, min(rounds) * request.queries / len(timed), request.k)
    return dataclasses.replace(whole, kinds=kinds)
