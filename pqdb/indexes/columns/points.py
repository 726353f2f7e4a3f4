"""A field as boosts read it, a point for each slot: a number, a moment, or a place on the unit sphere.

Rows are also sorted into 256 buckets of near points. A search bounds its boost once for each bucket, and
then reads one byte a row to find the rows that the boost could lift.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns.runs import Run, stored_runs, tail_runs
from pqdb.kernels.abi import address_of, aligned
from pqdb.rows.keeping import kept_for
from pqdb.rows.selection import lazy, mask_size
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.boosts import LOG, MOMENT, MOST_VALUE, PLACE
from pqdb.values.keys import microseconds_of, nearest_doubles
from pqdb.values.paths import value_at
from pqdb.values.places import MOST_LATITUDE, MOST_LONGITUDE, places_in

BUCKETS = 256  # the first is for the rows without a point
# The rows of later, small runs get buckets of their own. If they shared those of the large runs, rows that
# arrive in order, as dates do, would all fall into the last one.
_OF_LARGE_RUNS, _OF_SMALL_RUNS = range(1, 208), range(208, BUCKETS)
_END_BUCKETS = 12  # at each end of the numbers, they get ever smaller, so that an outlier shares none
_STRIP_WIDTH = 8  # in order keys: more than the 2 pi of a strip's longitudes
_LARGE_RUN = 16  # a run is large if it covers one slot in so many


class Bucketing(NamedTuple):
    """How points are sorted into buckets."""

    first: int  # the number of the first bucket
    strips: np.ndarray  # of latitude, within which places are ordered by longitude
    edges: np.ndarray  # between the buckets, in that order

    def buckets_of(self, points: np.ndarray) -> np.ndarray:
        return self.first + self.edges.searchsorted(_order_keys(points, self.strips), "right")


@dataclass(eq=False)
class Points:
    values: np.ndarray  # float64 (slots, 1 or 3); 0 where the bucket is 0
    buckets: np.ndarray  # uint8 a slot, padded to 64
    boxes: np.ndarray  # float64 (2, BUCKETS, 1 or 3): the least and the greatest coordinates in each bucket
    sizes: np.ndarray  # int64 a bucket: about how many rows it has
    bucketing: Bucketing  # of the newest rows

    @lazy
    def addresses(self) -> list[int]:
        return list(map(address_of, (self.values, self.buckets, self.boxes, self.sizes)))


def on_sphere(lat: Any, lon: Any) -> np.ndarray:
    """NaN where the degrees are no place."""
    lat, lon = np.radians(
        np.where((abs(lat) <= MOST_LATITUDE) & (abs(lon) <= MOST_LONGITUDE), [lat, lon], np.nan)
    )
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def _numbers(keys: np.ndarray, reading: str) -> np.ndarray:
    """NaN for a key that is no finite value of the kind, and one more NaN for the code of no value."""
    numbers = microseconds_of(keys) if reading == MOMENT else nearest_doubles(keys)
    numbers = np.where(np.isinf(numbers), np.nan, numbers.clip(-MOST_VALUE, MOST_VALUE))
    return np.append(np.log1p(np.maximum(numbers, 0)) if reading == LOG else numbers, np.nan)


def _column(txn: Transaction, run: Run, name: str, reading: str) -> np.ndarray:
    """A number or NaN for each row of the run. Of the values in a list of dicts, the greatest counts."""
    found, field = np.full(run.rows, np.nan), run.field(txn, name)
    if field is not None:
        keys, codes, rows = field.values
        found[slice(None) if rows is None else rows] = _numbers(keys, reading).take(codes)
        if gathered := field.gathered(run.rows):
            np.fmax.at(
                found, np.asarray(gathered.rows), _numbers(gathered.keys, reading).take(gathered.codes)
            )
    return found


def _places(txn: Transaction, run: Run, name: str) -> np.ndarray:
    """Of the places in a list, the first counts. Columns cannot pair their degrees, so rows are read."""
    lats, lons = (_column(txn, run, f"{name}.{axis}", PLACE) for axis in ("lat", "lon"))
    field = run.field(txn, f"{name}.lat")
    if field is not None and field.has_gathered:
        rows = field.values.gathered_rows()
        for row, metadata in zip(rows.tolist(), run.metadata_at(txn, rows), strict=True):
            lats[row], lons[row] = next(places_in(value_at(metadata, name)), (np.nan, np.nan))
    return on_sphere(lats, lons)


def _read(txn: Transaction, run: Run, field: str, reading: str) -> np.ndarray:
    return _places(txn, run, field) if reading == PLACE else _column(txn, run, field, reading)[:, None]


def _order_keys(values: np.ndarray, strips: np.ndarray) -> np.ndarray:
    if values.shape[1] == 1:
        return values[:, 0]
    return _STRIP_WIDTH * (strips.searchsorted(values[:, 2]) + 0.5) + np.arctan2(values[:, 1], values[:, 0])


def _at_shares(keys: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.sort(keys)[np.rint(shares * (len(keys) - 1)).astype(np.intp)] if len(keys) else keys


def _bucketing(changes: list[tuple[Run, np.ndarray]], dims: int, buckets: range) -> Bucketing:
    """One that spreads the points of these runs over those buckets."""
    values = np.concatenate([np.empty((0, dims)), *(points for _, points in changes)])
    values = values[~np.isnan(values[:, 0])]
    if dims == 1:
        even = np.linspace(0, 1, len(buckets) - 2 * _END_BUCKETS)[1:-1]
        ends = np.geomspace(1 / (len(values) + 1), even[0], _END_BUCKETS + 1)[:-1]
        edges = _at_shares(values[:, 0], np.concatenate([ends, even, 1 - ends, [1]]))
        return Bucketing(buckets.start, np.empty(0), np.unique(edges))
    borders = np.arange(1, math.isqrt(len(buckets)) + 1)
    strips = _at_shares(values[:, 2], borders / (len(borders) + 1))
    even = np.linspace(0, 1, len(buckets) - len(borders))[1:-1]
    edges = np.append(_at_shares(_order_keys(values, strips), even), _STRIP_WIDTH * borders)
    return Bucketing(buckets.start, strips, np.unique(edges))


def _no_points(dims: int, bucketing: Bucketing) -> Points:
    boxes = np.stack([np.full((BUCKETS, dims), np.inf), np.full((BUCKETS, dims), -np.inf)])
    return Points(np.empty((0, dims)), np.empty(0, np.uint8), boxes, np.zeros(BUCKETS, np.int64), bucketing)


def _overlaid(
    older: Points, size: int, changes: list[tuple[Run, np.ndarray]], bucketing: Bucketing
) -> Points:
    """Boxes only grow, so they hold whatever a run has replaced as well."""
    if not changes and size == len(older.buckets):
        return older
    values, buckets = np.zeros((size, older.values.shape[1])), aligned(size, np.uint8)
    buckets.fill(0)
    kept = min(size, len(older.buckets))
    values[:kept], buckets[:kept] = older.values[:kept], older.buckets[:kept]
    boxes, sizes = older.boxes.copy(), older.sizes.copy()
    for run, points in changes:
        has = ~np.isnan(points[:, 0])
        points = np.where(has[:, None], points, 0)
        own = np.where(has, bucketing.buckets_of(points), 0)
        values[run.where], buckets[run.where] = points, own
        sizes += np.bincount(own, minlength=BUCKETS)
        for axis in range(points.shape[1]):
            np.minimum.at(boxes[0, :, axis], own, points[:, axis])
            np.maximum.at(boxes[1, :, axis], own, points[:, axis])
    return Points(values, buckets, boxes, sizes, bucketing)


def points_of(txn: Transaction, view: View, field: str, reading: str) -> Points:
    """Not to be changed. The large runs are read once, and a write costs only a copy and the small ones."""

    def read(runs: list[Run]) -> list[tuple[Run, np.ndarray]]:
        return [(run, _read(txn, run, field, reading)) for run in runs]

    def of_large() -> Points:
        changes = read(stored[:large])
        bucketing = _bucketing(changes, dims, _OF_LARGE_RUNS)
        return _overlaid(_no_points(dims, bucketing), size, changes, bucketing)

    def of_stored() -> Points:
        index = view.head.index("columns")
        numbers = [each[0] for each in index.runs[:large]] or [None]
        first = view.stored.remember((index.owner, "run", numbers[-1], *name, *numbers), of_large)
        changes = read(stored[large:])
        bucketing = _bucketing(changes, dims, _OF_SMALL_RUNS) if changes else first.bucketing
        return _overlaid(first, size, changes, bucketing)

    def of_all() -> Points:
        kept = kept_for(view)
        points = kept.get(txn, name, [field, f"{field}.lat", f"{field}.lon"])
        if points is None:
            recent = read(tail_runs(view.stored, view.tail))
            older = view.stored.remember(name, of_stored)
            points = _overlaid(older, mask_size(view), recent, older.bucketing)
            kept.put(txn, name, points)
        return points

    name, stored = ("points", field, reading), stored_runs(txn, view)
    dims = 3 if reading == PLACE else 1
    size = view.head.slots + -view.head.slots % 64
    large = max((i + 1 for i, run in enumerate(stored) if run.rows * _LARGE_RUN >= size), default=len(stored))
    return view.remember(name, of_all)
