"""Searching by examples: rows or vectors that are liked, and some that are not."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput, NotFound
from pqdb.inputs import options
from pqdb.operations import searching
from pqdb.query.request import Examples, Request
from pqdb.query.source import Source, require_one_vector
from pqdb.results.hits import Hits
from pqdb.rows.packed import id_order
from pqdb.values.arrays import describe, real_number
from pqdb.values.boosts import MOST_WEIGHT
from pqdb.values.metadata import Id, plain_scalar

STRATEGIES = ("mean", "best", "spread")


class _Given(NamedTuple):
    """The liked examples, or the unliked."""

    named: list[tuple[Id, float]] | None  # every id that was given, with its weight; None for vectors
    weights: np.ndarray  # of those that count
    vectors: dict[str, np.ndarray]


def _stored(
    source: Source, spaces: list[str], named: list[tuple[Id, float]], name: str, skip: bool
) -> _Given:
    found, kept = {space: source.vectors(space, [id for id, _ in named]) for space in spaces}, []
    for row, (id, weight) in enumerate(named):
        lacking = [space for space in spaces if found[space].get(id) is None]
        if lacking and not skip:
            problem = f"the row {id!r} has no vector in {lacking[0]!r}"
            problem = problem if id in found[lacking[0]] else f"there is no row with the id {id!r}"
            raise NotFound(problem, argument=name, row=row, advice="skip_unknown=True passes over it")
        if weight and not lacking:
            kept.append((id, weight))
    vectors = {
        space: np.array([found[space][id] for id, _ in kept], np.float32).reshape(
            -1, source.spaces[space].dim
        )
        for space in spaces
    }
    return _Given(named, np.array([weight for _, weight in kept]), vectors)


def _given(source: Source, spaces: list[str], given: Any, name: str, skip: bool) -> _Given:
    if isinstance(given, Mapping):
        weights = [real_number(plain_scalar(w), f"{name}[{id!r}]", 0, MOST_WEIGHT) for id, w in given.items()]
        return _stored(
            source, spaces, list(zip(inputs.id_list(list(given), name), weights, strict=True)), name, skip
        )
    examples = inputs.examples(given, name)
    if isinstance(examples, list):
        ids = sorted(examples, key=id_order) if isinstance(given, set | frozenset) else examples
        return _stored(source, spaces, [(id, 1.0) for id in ids], name, skip)
    if len(spaces) > 1:
        raise InvalidInput(f"{name} must be ids where several spaces are searched")
    rows = inputs.vectors(examples, source.spaces[spaces[0]], name).copy()
    return _Given(None, np.ones(len(rows)), {spaces[0]: rows})


def _blend(source: Source, space: str, liked: _Given, unliked: _Given) -> np.ndarray:
    def blend(*sides: np.ndarray) -> np.ndarray:
        weighted = zip(sides, (liked.weights, unliked.weights), strict=True)
        means = [np.average(rows, 0, weights) for rows, weights in weighted if len(weights)]
        return means[0] + (means[0] - means[-1]) / 2

    shape = source.spaces[space]
    mean = shape.measure.combined(blend, liked.vectors[space], unliked.vectors[space])
    return inputs.vectors(mean, shape, "the examples' mean")


def _examples(liked: _Given, unliked: _Given, which: slice, weights: np.ndarray) -> Examples:
    return Examples(
        weights, {s: np.concatenate([rows[which], unliked.vectors[s]]) for s, rows in liked.vectors.items()}
    )


def _with_queries(source: Source, request: Request, strategy: str, liked: _Given, unliked: _Given) -> Request:
    if strategy == "mean":
        vectors = {space: _blend(source, space, liked, unliked) for space in liked.vectors}
        return request.but(vectors=vectors)
    if strategy == "best":
        vectors = {space: rows[:1] for space, rows in liked.vectors.items()}
        return request.but(vectors=vectors, examples=[_examples(liked, unliked, slice(None), liked.weights)])
    numbers = range(len(liked.weights) if len(unliked.weights) else 0)
    examples = [_examples(liked, unliked, slice(number, number + 1), np.ones(1)) for number in numbers]
    return request.but(vectors=liked.vectors, shares=liked.weights.tolist(), examples=examples or None)


def recommend(source: Source, like: Any, unlike: Any, k: Any, space: Any, given: Mapping[str, Any]) -> Hits:
    given = dict(given)
    strategy = given.pop("strategy", "mean")
    skip = inputs.flag(given.pop("skip_unknown", False), "skip_unknown")
    if not isinstance(strategy, str) or strategy not in STRATEGIES:
        raise InvalidInput(f"strategy must be one of {', '.join(STRATEGIES)}, got {describe(strategy)}")
    request = options.request(k, given)
    searching.warn_of_slips(source, request)
    spaces = options.example_spaces(source.spaces, space, request)
    for name in spaces:
        require_one_vector(source, name, "recommend()")
    liked = _given(source, spaces, () if like is None else like, "like", skip)
    unliked = _given(source, spaces, () if unlike is None else unlike, "unlike", skip)
    both = liked, unliked
    if not len(liked.weights):
        if any(weight for _, weight in liked.named or ()):
            raise NotFound("no row has one of these ids and a vector", argument="like")
        raise InvalidInput("like is empty; recommend needs at least one example with a weight above 0")
    request = request.but(exclude=[*request.exclude, *(id for each in both for id, _ in each.named or ())])
    # A row that is named counts as the same example from page to page, even if its vector changes.
    subject = source.name, strategy, liked.named, unliked.named
    vectors = {str(number): each.vectors[spaces[0]] for number, each in enumerate(both) if each.named is None}
    means = {name: rows.mean(axis=0, dtype=np.float64)[None] for name, rows in vectors.items() if len(rows)}
    return searching.page(source, _with_queries(source, request, strategy, liked, unliked), subject, means)
