"""The pairs of rows that lie within a distance of each other."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pqdb.indexes.ivfpq.search import engine, products
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.inputs import options
from pqdb.operations import hash_pairs, searching
from pqdb.operations.reading import pages, rows_with
from pqdb.query.local import Local
from pqdb.query.paging import Pin, Read
from pqdb.query.request import Request
from pqdb.query.source import Source, require_one_vector, require_vectors
from pqdb.rows.head import Shape
from pqdb.rows.packed import id_order
from pqdb.values.metadata import Id

Pair = tuple[Id, Id, float]
_FIRST_K, _GROWTH, _HITS_AT_ONCE = 10, 8, 1 << 17


def checked(
    source: Source, max_distance: Any, min_score: Any, where: Any, recall: Any, space: Any
) -> tuple[Request, str, float]:
    """The search around each row, its space, and the greatest distance."""
    name = options.space_name(source.spaces, space)
    require_vectors(source, name, "duplicates()")
    require_one_vector(source, name, "duplicates()")
    limit = options.distance_limit(source.spaces[name].measure, max_distance, min_score)
    request = searching.checked(source, _FIRST_K, {"where": where, "recall": recall, "exact": recall is None})
    return request, name, limit


def searched(
    source: Source, request: Request, space: str, limit: float, ids: Sequence[Id], vectors: np.ndarray
) -> Iterator[Pair]:
    """The pairs whose lower id is one of these. A row whose hits are all in range is searched for more."""
    step = max(1, _HITS_AT_ONCE // request.k)
    for start in range(0, len(ids), step):
        own, rows, crowded = ids[start : start + step], vectors[start : start + step], []
        found = searching.answer(source, searching.around_rows(request, own, {space: rows}))
        distances = found.distances
        sizes = np.count_nonzero(distances <= limit * source.spaces[space].measure.unit, axis=1)
        for row in np.flatnonzero(sizes).tolist():
            if sizes[row] == request.k:
                crowded.append(row)
                continue
            for other, distance in zip(found[row].ids, distances[row, : sizes[row]].tolist(), strict=False):
                if id_order(own[row]) < id_order(other):
                    yield own[row], other, distance
        deeper = request.but(k=_GROWTH * request.k)
        yield from searched(source, deeper, space, limit, [own[row] for row in crowded], rows[crowded])


def duplicates(read: Read, *given: Any) -> Iterator[Pair]:
    """Of one collection. Without a recall target, each page of rows is multiplied by each later one."""

    def begin(local: Local) -> tuple[Request, str, float, Shape, bool, Pin]:
        request, name, limit = checked(local, *given)
        return (
            request,
            name,
            limit,
            local.spaces[name].shape(),
            engine.stays_plain(IndexView(local.space(name))),
            Pin.of(local, [name]),
        )

    def search(local: Local, slots: np.ndarray) -> Iterable[Pair]:
        return list(searched(local, request, name, limit, *rows_with(local, name, slots)))

    def page(local: Local, slots: np.ndarray) -> tuple[int, list[Id], np.ndarray]:
        return int(slots[-1]) + 1, *rows_with(local, name, slots)

    def compared() -> Iterator[Pair]:
        for end, ids, left in pages(read, request.where, page):
            later = pages(read, request.where, page, start=end)
            for _, others, right in itertools.chain([(end, ids, left)], later):
                if ids and others:
                    for this, that, distance in products.close_pairs(
                        shape.metric, left, right, limit, is_small
                    ):
                        yield ids[this], others[that], distance

    def hashed() -> Iterator[Pair]:
        ids, hashes = [], [np.empty((0, shape.dim), np.uint8)]
        for _, some, rows in pages(read, request.where, page):
            ids += some
            hashes.append(rows.astype(np.uint8))
        most = math.floor(min(max(limit, -1), 1) * shape.bit_count)
        for this, that, distance in hash_pairs.close_pairs(np.concatenate(hashes), shape.bit_count, most):
            yield ids[this], ids[that], distance

    request, name, limit, shape, is_small, pin = read(begin)
    read = pin.around(read)
    if shape.bit_count:
        return hashed()
    if request.exact or is_small:
        return compared()
    return itertools.chain.from_iterable(pages(read, request.where, search, 1 + _FIRST_K, near_in=name))
