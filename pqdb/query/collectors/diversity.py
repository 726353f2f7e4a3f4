"""Maximal marginal relevance: choosing hits that score well and are far from each other."""

from collections.abc import Callable

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.quantize.codec import at_unit_length
from pqdb.query.found import Found
from pqdb.query.request import Request
from pqdb.query.source import Rank, Source
from pqdb.rows import packed
from pqdb.rows.head import Shape, main_space

_QUERIES_AT_ONCE = 64  # whose hits' vectors are in memory together
_POOL_A_HIT, _SMALLEST_POOL = 5, 50  # of the best hits, to choose among
_RIVALS = 128  # hits whose merits are kept current between two passes over all
Places = np.ndarray | list[int] | slice
Between = Callable[[Places, Places], np.ndarray]


def _mean_vector(shape: Shape, matrix: np.ndarray) -> np.ndarray:
    mean = (at_unit_length(matrix) if shape.measure.normalises else matrix).mean(axis=0, dtype=np.float64)
    return mean if mean.any() else matrix[0]  # which has a direction


def _between(shape: Shape, vectors: list[np.ndarray | None]) -> Between:
    """Distances among a pool's hits. One without a vector scores 0, or under l2 stands at the pool's mean."""
    if shape.multi:  # MaxSim is not symmetric, and would take long for every pair
        vectors = [None if each is None else _mean_vector(shape, each) for each in vectors]
    metric, has = shape.measure, np.array([each is not None for each in vectors])
    rows = np.ones((len(vectors), shape.dim))
    if has.any():
        rows[has] = [each for each in vectors if each is not None]
        rows[~has] = 1 if metric.is_product else rows[has].mean(axis=0)

    def between(some: Places, others: Places) -> np.ndarray:
        found = metric.distance_matrix(rows[some], rows[others])
        return (
            np.where(has[some, None] & has[others], found, metric.best_score) if metric.is_product else found
        )

    return between


def _most_varied(between: Between, costs: np.ndarray, k: int, diversity: float) -> list[int]:
    """Positions of k hits, each chosen for its low cost and for being far from all those chosen before.

    A merit can only fall, so the best few are followed alone for as long as they beat the rest's old merits.
    """
    chosen, counted, apart, costs = [0], 0, np.full(len(costs), np.inf), (1 - diversity) * costs
    k, costs[0] = min(k, len(costs)), np.inf
    while len(chosen) < k:
        apart, counted = np.minimum(apart, between(slice(None), chosen[counted:]).min(axis=1)), len(chosen)
        merits = diversity * apart - costs
        order = np.argsort(-merits, kind="stable")
        rivals, bar = np.sort(order[:_RIVALS]), merits[order[_RIVALS:][:1]].max(initial=-np.inf)
        own, merits = apart[rivals], merits[rivals]
        while len(chosen) < k and (merits.max() > bar or len(chosen) == counted):
            chosen.append(int(rivals[merits.argmax()]))
            own, costs[chosen[-1]] = np.minimum(own, between(rivals, chosen[-1:])[:, 0]), np.inf
            merits = diversity * own - costs[rivals]
    return chosen


def _choose(
    source: Source, request: Request, hits: bytes, vectors: dict[str, list[np.ndarray | None]]
) -> bytes:
    spaces = [
        (abs(request.weights.get(name, 1.0)), _between(source.spaces[name], own))
        for name, own in vectors.items()
    ]

    def between(some: Places, others: Places) -> np.ndarray:
        return np.sum([weight * each(some, others) for weight, each in spaces], axis=0)

    costs = packed.distances(hits)
    is_summed = any(source.spaces[name].multi for name in vectors)
    if request.texts is not None or is_summed:
        # They are not in the units of `between`, so they are stretched to the hits' extent there.
        costs = costs * np.ptp(between(slice(None), [0])) / (np.ptp(costs) or 1)
    chosen = _most_varied(between, costs, request.k, request.diversity)
    return packed.take(hits, sorted(chosen) if request.order else chosen)


def applies(request: Request) -> bool:
    return request.diversity > 0


def collect(source: Source, request: Request, rank: Rank) -> Found:
    pools = rank(request.but(k=max(_POOL_A_HIT * request.k, _SMALLEST_POOL)))
    names, found = list(request.vectors) or [main_space(source.spaces) or ""], Found(steps=pools.steps)
    if not names[0]:
        raise InvalidInput("diversity compares the hits' vectors, so it needs a default space or only one")
    for start in range(0, len(pools), _QUERIES_AT_ONCE):
        some = pools[start : start + _QUERIES_AT_ONCE]
        id_lists = packed.ids_of_each(some)
        wanted = list({id for ids in id_lists for id in ids})
        stored = {name: source.vectors(name, wanted) for name in names}
        for hits, ids in zip(some, id_lists, strict=True):
            vectors = {name: list(map(stored[name].get, ids)) for name in names}
            found.add(_choose(source, request, hits, vectors) if ids else hits, len(ids) > request.k)
    return found
