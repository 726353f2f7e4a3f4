"""Varied results: at most so many hits for each value of a field, and maximal marginal relevance."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.query.request import Request
from pqdb.query.source import Source
from pqdb.rows import packed
from pqdb.rows.head import main_space
from pqdb.values.filters import All, Not, one_of
from pqdb.values.keys import NULL, OTHER, flatten, value_key
from pqdb.values.metadata import Id, unpack_metadata

_SPARE_HITS, _MOST_SPARE_HITS = 16, 256
_QUERIES_AT_ONCE = 64  # whose hits' vectors are in memory together


def pool_size(k: int) -> int:
    """How many of the best hits diversity chooses among."""
    return max(5 * k, 50)


def _groups(metadata: bytes, field: str) -> set[bytes]:
    value = flatten(unpack_metadata(metadata)).get(field)
    return set(map(value_key, value if type(value) is list else [value])) - {NULL, OTHER}


def grouped(source: Source, request: Request) -> list[bytes]:
    first = source.rank(request.but(k=2 * request.k + _SPARE_HITS))
    return [_fill_groups(source, request, number, hits) for number, hits in enumerate(first)]


def _fill_groups(source: Source, request: Request, number: int, hits: bytes) -> bytes:
    """Take one query's hits best first while their groups have room, and search again without full groups."""
    field, k, spare = str(request.group_by), request.k, _SPARE_HITS
    rounds: list[bytes] = []
    taken: list[Id] = []
    sizes: Counter[bytes] = Counter()
    while True:
        is_last, places = packed.count(hits) < 2 * (k - len(taken)) + spare, []
        for place, (id, metadata) in enumerate(zip(packed.ids(hits), packed.metadata(hits), strict=True)):
            groups = _groups(metadata, field)
            if all(sizes[group] < request.per_group for group in groups):
                places.append(place)
                taken.append(id)
                sizes.update(groups)
                if len(taken) == k:
                    break
        rounds.append(packed.take(hits, places))
        if len(taken) == k or is_last:
            return packed.merge(rounds, k) if rounds[1:] else rounds[0]
        open_groups = Not(
            one_of(field, [group for group, size in sizes.items() if size >= request.per_group])
        )
        spare = min(2 * spare, _MOST_SPARE_HITS)  # where groups are tight clusters, a round fills only a few
        narrower = request.only(slice(number, number + 1)).but(
            k=2 * (k - len(taken)) + spare,
            where=open_groups if request.where is None else All([request.where, open_groups]),
            exclude=[*request.exclude, *taken],
        )
        (hits,) = source.rank(narrower)


def _distances_among(metric: str, vectors: np.ndarray) -> Callable[[int], np.ndarray]:
    """A function from one row's position to its distance from each row."""
    rows = vectors.astype(np.float64)
    if metric == "l2":
        rows -= rows[0]  # so that a common offset costs no precision
    squares = np.einsum("ij,ij->i", rows, rows)

    def distances_from(place: int) -> np.ndarray:
        dots = np.einsum("ij,j->i", rows, rows[place])
        if metric == "l2":
            return np.sqrt(np.maximum(squares + squares[place] - 2 * dots, 0))
        return -dots if metric == "dot" else 1 - dots / np.sqrt(squares * squares[place])

    return distances_from


def _most_varied(
    metric: str, vectors: np.ndarray, distances: np.ndarray, k: int, diversity: float, is_scored: bool
) -> list[int]:
    """Positions of k hits, each chosen for being near the query and far from all those chosen before."""
    if not len(distances):
        return []
    distances_from = _distances_among(metric, vectors)
    if is_scored:  # not distances in the space, so they are stretched to the hits' own extent there
        distances = distances * np.ptp(distances_from(0)) / (np.ptp(distances) or 1)
    chosen, apart = [0], np.full(len(distances), np.inf)
    while len(chosen) < min(k, len(distances)):
        apart = np.minimum(apart, distances_from(chosen[-1]))
        merits = diversity * apart - (1 - diversity) * distances
        merits[chosen] = -np.inf
        chosen.append(int(merits.argmax()))
    return chosen


def diversified(source: Source, request: Request, pools: list[bytes]) -> list[bytes]:
    space = request.space if request.vectors else main_space(source.spaces)
    if space is None:
        raise InvalidInput("diversity compares the hits' vectors, so it needs a default space or only one")
    metric, found = source.spaces[space].metric, []
    for start in range(0, len(pools), _QUERIES_AT_ONCE):
        some = pools[start : start + _QUERIES_AT_ONCE]
        id_lists = packed.ids_of_each(some)
        vectors = source.vectors(space, list({id for ids in id_lists for id in ids}))
        for hits, ids in zip(some, id_lists, strict=True):
            # On a shard, a row may have gone since the search.
            rows = {place: vector for place, id in enumerate(ids) if (vector := vectors.get(id)) is not None}
            places = list(rows)
            pool = np.array(list(rows.values())), packed.distances(hits)[places]
            chosen = _most_varied(metric, *pool, request.k, request.diversity, request.texts is not None)
            found.append(packed.take(hits, [places[each] for each in chosen]))
    return found
