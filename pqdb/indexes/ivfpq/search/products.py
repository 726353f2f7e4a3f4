"""Exact search for many queries at once, and all close pairs.

float32 matrix products, with a bound on their rounding, rule out nearly every pair; what is left is
measured in float64.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.search import engine, hashes, plain
from pqdb.indexes.ivfpq.search.plan import Plan
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.abi import CLIP, FAR, Matrix
from pqdb.kernels.threads import in_chunks
from pqdb.quantize.linear import centred, pairs_under, robust_frame, squared_norms, tiled
from pqdb.rows.selection import Lists, Selection
from pqdb.rows.view import SpaceView
from pqdb.store.transaction import Transaction
from pqdb.values.forms import LARGEST_COMPRESSED
from pqdb.values.metrics import METRICS

FEWEST_QUERIES, MOST_K = 24, 512  # outside these, one query at a time is quicker
_QUERIES_AT_ONCE, _ROWS_A_CALL = 2048, 384
_COORDINATES_AT_ONCE = 1 << 22
_PAIRS_A_CALL = 1 << 21
_UNDERFLOW, _CLIPPED = 1e-30, 1e30
_ROUGH_ROUNDING = 0.08  # over the root of the dimension: many deviations of the error of int8 products
_COSINE_ROUNDING = 1e-14
_ROWS_A_RUN = 16  # consecutive rows that are sampled together, so that reading them stays quick
_SAMPLE_GROWTH = 8  # how many times as large each sample is as the one before


def _rounding(dim: int) -> np.float32:
    """A score's error is under this times the sum of both squared norms."""
    return np.float32((dim + 16) * 2.0**-23)


def _directions(vectors: np.ndarray) -> np.ndarray:
    return centred(vectors, np.zeros(vectors.shape[1]), 1.0, normalise=True)


def _pairs(
    count: int,
    rows_of: Callable[[slice], tuple[np.ndarray, np.ndarray]],
    matrix: Matrix,
    bounds: np.ndarray,
    threads: int | None,
) -> list[np.ndarray]:
    """`pairs_under` on threads. `rows_of` gives a part's rows and offsets."""

    def work(start: int, stop: int) -> tuple[np.ndarray, ...]:
        found, columns, scores = pairs_under(*rows_of(slice(start, stop)), matrix, bounds)
        return found + start, columns, scores

    parts = in_chunks(work, count, max(_ROWS_A_CALL, _PAIRS_A_CALL // matrix.size), threads)
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


class _Kept(NamedTuple):
    queries: np.ndarray
    slots: np.ndarray
    lows: np.ndarray  # the true score lies between these two
    highs: np.ndarray


def _tighten(parts: list[_Kept], bounds: np.ndarray, k: np.ndarray) -> _Kept:
    """Lower each bound to its query's k-th upper limit, and drop what cannot be under it."""
    kept = _Kept(*map(np.concatenate, zip(*parts, strict=True)))
    bits = kept.highs.view(np.int32).astype(np.int64)
    ordered = np.sort(kept.queries.astype(np.int64) << 32 | (bits ^ (bits >> 63 | 1 << 31)) & 0xFFFFFFFF)
    counts = np.bincount(kept.queries, minlength=len(bounds))
    full = np.flatnonzero((counts >= k) & (bounds > -FAR))
    kth = ordered[(counts.cumsum() - counts)[full] + k[full] - 1].astype(np.uint32).view(np.int32)
    bounds[full] = np.nextafter((kth ^ (~kth >> 31 | np.int32(-(1 << 31)))).view(np.float32), np.float32(FAR))
    staying = kept.lows < bounds[kept.queries]
    bounds[np.bincount(kept.queries[staying], minlength=len(bounds)) > 4 * k + 2048] = -FAR  # ties: give up
    staying &= bounds[kept.queries] > -FAR
    return _Kept(*(column[staying] for column in kept))


def _coarse_to_fine(slots: np.ndarray) -> np.ndarray:
    """The slots as random samples of growing size, each in the order of the file.

    Bounds then come from all over the collection before most rows are compared with them. In the order of
    arrival, rows that drift towards a query would each beat its bound.
    """
    runs = -(-len(slots) // _ROWS_A_RUN)
    rarities = np.random.default_rng(0).geometric(1 - 1 / _SAMPLE_GROWTH, runs).astype(np.int8)
    return slots[np.argsort(-rarities.repeat(_ROWS_A_RUN)[: len(slots)], kind="stable")]


def _comparable_rows(txn: Transaction, space: SpaceView, slots: np.ndarray) -> np.ndarray:
    """Stored rows; compressed ones along their codec's axes."""
    if space.blocks.is_compressed:
        return space.codec(txn).decode_points(space.read_kept(txn, slots))
    return space.read(txn, slots)


def _shortlist(
    txn: Transaction,
    index: IndexView,
    queries: np.ndarray,
    k: np.ndarray,
    slots: np.ndarray,
    threads: int | None,
    rough: bool,
) -> tuple[_Kept, np.ndarray]:
    """For each query, slots that include its best k; and which queries that failed for."""
    metric, is_usable = METRICS[index.space.metric], np.ones(len(queries), bool)
    read = partial(_comparable_rows, txn, index.space)
    if index.space.blocks.is_compressed:  # rotating the queries is far less work than rotating the rows back
        codec, is_usable = index.space.codec(txn), np.abs(queries).max(axis=1) <= LARGEST_COMPRESSED
        queries = codec.points(queries.clip(-LARGEST_COMPRESSED, LARGEST_COMPRESSED))
    dim = queries.shape[1]
    centre, scale = robust_frame(read(slots[:: len(slots) // 256 + 1]), metric.normalises)
    points = (
        centred(queries, centre, scale, metric.normalises) if metric.is_euclidean else _directions(queries)
    )
    matrix = tiled(-2 * points, rough)
    rounding = np.float32(_ROUGH_ROUNDING / dim**0.5) if matrix.rough else _rounding(dim)
    margins = rounding * squared_norms(points) + np.float32(_UNDERFLOW)
    bounds = np.where(is_usable & (np.abs(points).max(axis=1) < CLIP), FAR, -FAR).astype(np.float32)

    def compare(some: np.ndarray) -> _Kept:
        vectors, squares = read(some), np.empty(len(some), np.float32)

        def rows_of(part: slice) -> tuple[np.ndarray, np.ndarray]:
            rows = centred(vectors[part], centre, scale, metric.normalises)
            own = squared_norms(rows)
            squares[part] = np.where(own < CLIP**2, own, _CLIPPED)  # of which nothing is known
            return rows, metric.is_euclidean * own - rounding * squares[part]

        found, which, scores = _pairs(len(some), rows_of, matrix, bounds + margins, threads)
        highs = scores + margins[which] + 2 * rounding * squares[found]
        return _Kept(which, some[found], scores - margins[which], highs)

    slots = _coarse_to_fine(slots)
    parts, start, waiting = [], 0, 0
    while start < len(slots):
        stop = start + max(2 * int(k.max()), 64, min(start, _COORDINATES_AT_ONCE // dim))
        parts.append(compare(slots[start:stop]))
        start, waiting = stop, waiting + len(parts[-1].slots)
        if waiting >= k.sum() or start >= len(slots):
            parts, waiting = [_tighten(parts, bounds, k)], 0
    return parts[0], bounds == -FAR


def search(
    txn: Transaction,
    index: IndexView,
    queries: np.ndarray,
    k: int | np.ndarray,
    allowed: Selection | None = None,
    excluded: Lists | None = None,
    threads: int | None = None,
    bare: bool = False,
    rough: bool = False,
) -> list[bytes]:
    """The same hits as an exact `engine.search`. With a k for each query, only so many are right.

    A `rough` search uses int8 products, whose error it bounds by many deviations and not for certain.
    """
    each_k = np.broadcast_to(k, len(queries))
    k = int(each_k.max(initial=1))
    exact = Plan(k, exact=True, bare=bare)
    spare = int(np.diff(excluded.spans).max(initial=0)) if excluded else 0
    if len(queries) < FEWEST_QUERIES or k + spare > MOST_K or engine.stays_plain(index):
        return engine.search(txn, index, queries, exact, allowed, excluded, threads)
    stored = index.space.present(txn) if allowed is None else allowed.mask.copy()
    stored[list(index.space.logged())] = False  # the kernel measures the tail itself
    slots = np.flatnonzero(stored)
    if len(slots) < 8 * (k + spare):
        return engine.search(txn, index, queries, exact, allowed, excluded, threads)
    found: list[bytes] = []
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        part = slice(start, start + _QUERIES_AT_ONCE)
        own, left_out = queries[part], excluded and excluded.part(part)
        if index.space.blocks.bit_count:
            pairs, failed = hashes.shortlist(txn, index.space, own, k + spare, stored, threads)
        else:
            kept, failed = _shortlist(txn, index, own, each_k[part] + spare, slots, threads, rough)
            pairs = kept.queries.astype(np.int64) << 32 | kept.slots
        pairs.sort()
        if left_out:
            barred = np.concatenate([i << 32 | left_out.row(i).astype(np.int64) for i in range(len(own))])
            pairs = pairs[~np.isin(pairs, barred)]
            failed[barred[np.isin(barred & 0xFFFFFFFF, list(index.space.logged()))] >> 32] = True
        chosen = Lists.of_pairs(pairs, len(own), chosen=True)
        answers = engine.search(txn, index, own, exact, allowed, chosen, threads)
        again = np.flatnonzero(failed)
        rest = allowed, left_out and left_out.part(again), threads
        if rough:
            retried = search(txn, index, own[again], each_k[part][again], *rest, bare)
        else:
            retried = engine.search(txn, index, own[again], exact, *rest)
        for number, hits in zip(again.tolist(), retried, strict=True):
            answers[number] = hits
        found += answers
    return found


def _maybe_close(name: str, left: np.ndarray, right: np.ndarray, limit: float) -> list[np.ndarray]:
    metric = METRICS[name]
    both, rounding = np.concatenate([left, right]), _rounding(left.shape[1])
    if not metric.is_euclidean:
        centre, scale = np.zeros(both.shape[1]), 2.0 ** -float(np.frexp(np.abs(both).max())[1])
    else:  # clipping a stray only brings it nearer
        centre, scale = robust_frame(both[:: len(both) // 128 + 1], metric.normalises)
    placed = centred(both, centre, scale, metric.normalises)
    squares = squared_norms(placed) * (np.float32(metric.is_euclidean) - rounding)
    reach = (metric.squared_gap(limit) + _COSINE_ROUNDING * metric.normalises) * scale * scale
    reach = float(np.clip(reach * (1 + math.copysign(1e-6, reach)) + _UNDERFLOW, -1e37, 1e37))
    bounds = np.nextafter(reach - squares[len(left) :], np.float32(FAR))
    return _pairs(
        len(left), lambda part: (placed[part], squares[part]), tiled(-2 * placed[len(left) :]), bounds, None
    )[:2]


def close_pairs(
    metric: str, left: np.ndarray, right: np.ndarray, limit: float, without_kernels: bool
) -> Iterator[tuple[int, int, float]]:
    """Positions in `left` and `right`, and distance, of each pair within `limit`; once if `left is right`."""
    rows, columns = (plain.maybe_close if without_kernels else _maybe_close)(metric, left, right, limit)
    if right is left:
        rows, columns = rows[rows < columns], columns[rows < columns]
    step = max(1, (1 << 18) // left.shape[1])
    for start in range(0, len(rows), step):
        these, those = rows[start : start + step], columns[start : start + step]
        distances = plain.distances(metric, left[these], right[those])
        yield from zip(
            *(each[distances <= limit].tolist() for each in (these, those, distances)), strict=True
        )
