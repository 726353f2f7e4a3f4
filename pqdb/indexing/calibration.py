"""Measuring which settings give which recall, against exact search.

One wide search a query notes, for each true neighbour, how many rows were scanned before its cell and
how many estimates beat it. That gives the recall of every narrower setting without running it.
"""

from typing import Any, NamedTuple

import numpy as np

from pqdb.kernels.shapes import MOST_WEIGHTED, STEPS_A_DOUBLING
from pqdb.kernels.threads import in_chunks
from pqdb.query import engine, packed, products
from pqdb.query.engine import Lists
from pqdb.query.plan import LEVELS, Costs, Effort
from pqdb.storage.transaction import Transaction
from pqdb.storage.view import View

_GOOD_ENOUGH = 0.996  # a trace is wide enough once it holds this share of the neighbours, at every k
_MOST_POOL, _TRACED_AT_ONCE = 1 << 13, 1 << 16
_BITS = 20  # hold a place in a pool
# The weighted row counts at which the kernel's steps begin.
_EDGES = np.concatenate(
    [
        np.arange(STEPS_A_DOUBLING),
        *(np.arange(STEPS_A_DOUBLING, 2 * STEPS_A_DOUBLING) << i for i in range(28)),
    ]
)
_GOALS = np.append(_EDGES[1:], MOST_WEIGHTED + 1)  # the goal that takes a step in


class _Band(NamedTuple):
    ks: tuple[int, ...]
    truth: int  # neighbours found exactly; those past the largest k are there for ties
    pool: int
    most_queries: int


# A mean over more neighbours varies less, so the large k need fewer queries.
_BANDS = (_Band((1, 3, 10), 16, 160, 1 << 20), _Band((30, 100), 112, 640, 500))


def _matrix(columns: list[np.ndarray], width: int, fill: float) -> np.ndarray:
    result = np.full((len(columns), width), fill, columns[0].dtype)
    for row, column in zip(result, columns, strict=True):
        row[: len(column)] = column[:width]
    return result


def _found_by(
    pools: list[bytes], truth: np.ndarray, relevant: list[np.ndarray], ks: list[int], size: int
) -> np.ndarray:
    """Counts (k, step, candidates): the true neighbours that each extra candidate finds, when scanning to a step.

    `truth` has -1 for a neighbour that is always found, because it is in the tail or has no code.
    """
    order = _matrix(list(map(packed.distances, pools)), size, np.inf).argsort(axis=1)
    slots, weighted = (
        np.take_along_axis(_matrix(list(map(read, pools)), size, -1), order, 1)
        for read in (packed.slots, packed.numbers)
    )
    steps = np.where(slots < 0, 255, _EDGES.searchsorted(weighted, "right") - 1).astype(np.uint8)
    rows = np.arange(len(pools))[:, None]
    ordered = np.sort(rows << 52 | (slots + 1) << _BITS | np.arange(size), axis=1).ravel()
    wanted = rows << 52 | (truth + 1) << _BITS
    sightings = []  # a neighbour is traced once for each cell that it sits in: where, and from which step
    for nth in range(2):
        entry = ordered[np.minimum(ordered.searchsorted(wanted) + nth, len(ordered) - 1)]
        place, is_seen = rows * size + entry % (1 << _BITS), entry >> _BITS == wanted >> _BITS
        if is_seen.any():
            sightings.append((place, np.where(is_seen, steps.take(place), 255)))
    counts = np.zeros((len(ks), len(_EDGES), size + 1), np.int32)
    for step in np.unique(np.append(steps[steps < 255], 0)).tolist():
        ahead = (steps <= step).cumsum(axis=1, dtype=np.int16)
        ranks = np.where(truth < 0, 0, size + 1)
        for place, first_step in sightings:
            np.minimum(ranks, ahead.take(place), out=ranks, where=first_step <= step)
        for count, k, counted in zip(counts, ks, relevant, strict=True):
            own = np.where(counted, ranks[:, : counted.shape[1]], size + 1)
            own = own if own.shape[1] == k else np.sort(own, axis=1)[:, :k]
            count[step:] = np.bincount(own.ravel(), minlength=size + 2)[: size + 1]
    return counts


def _frontier(recalls: np.ndarray, mean_rows: np.ndarray, k: int, costs: Costs) -> np.ndarray:
    """For each level, the cheapest rows, weighted rows and candidates that reach it; zeros where none does."""
    candidates = np.maximum([row.searchsorted(LEVELS) for row in recalls], k)
    total = np.where(candidates < recalls.shape[1], costs.indexed(mean_rows[:, None], candidates), np.inf)
    best = total.argmin(axis=0)
    budgets = np.stack(
        [np.maximum(mean_rows[best], 1), _GOALS[best], candidates[best, np.arange(len(best))]], axis=1
    )
    return budgets * np.isfinite(total.min(axis=0))[:, None]


class _Tracer:
    def __init__(self, txn: Transaction, view: View, queries: np.ndarray, own: Lists | None) -> None:
        self._txn, self._view, self._queries, self._own = txn, view, queries, own
        self._cells, self.entries = len(view.model(txn).cell_codes), view.sealed.entry_count(txn)
        self.costs = Costs.of(view.settings.dim, view.settings.keep, view.model(txn).code_bytes)
        self.novelties = np.empty(0)

    def _trace(
        self, truth: np.ndarray, relevant: list[np.ndarray], ks: list[int], goal: int, pool: int
    ) -> Any:
        effort = Effort(
            pool, bare=True, scan_rows=goal, weighted=True, scan_cells=self._cells, candidates=pool
        )
        run = engine.trace(self._txn, self._view, effort._replace(most_candidates=pool), len(_EDGES))

        def work(start: int, stop: int) -> tuple[np.ndarray, ...]:
            part = slice(start, stop)
            pools, novelties, rows = run(self._queries[part], self._own and self._own.part(part))
            return _found_by(pools, truth[part], [each[part] for each in relevant], ks, pool), novelties, rows

        found, novelties, rows = zip(
            *in_chunks(work, len(truth), max(64, _TRACED_AT_ONCE // pool)), strict=True
        )
        self.novelties = max(self.novelties, np.concatenate(novelties), key=len)
        steps = int(_GOALS.searchsorted(goal, "right"))
        recalls = sum(found)[:, :steps].cumsum(axis=2) / (np.array(ks)[:, None, None] * len(truth))
        return recalls, sum(rows)[:steps].cumsum() / len(truth)

    def band(self, band: _Band, ks: list[int], exact: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Recalls (k, step, candidates) and mean rows by step, from a trace that is widened until it is enough."""
        truth = _matrix(list(map(packed.slots, exact)), band.truth, -1)
        distances = _matrix(list(map(packed.distances, exact)), band.truth, np.inf)
        relevant = [distances <= distances[:, k - 1 : k] for k in ks]
        relevant = [each[:, : each.sum(axis=1).max()] for each in relevant]
        truth[np.isin(truth, [*self._view.sealed.layers(self._txn).loose, *self._view.tail.rows])] = -1
        goal, pool = 1 << int(np.log2(200 * max(self.entries, 1) ** 0.6 * ks[-1] ** 0.4)), band.pool
        while True:
            recalls, mean_rows = self._trace(truth, relevant, ks, min(goal, MOST_WEIGHTED + 1), pool)
            worst = recalls[recalls[:, -1, -1].argmin()]
            from_rows, from_pool = (
                worst[-1, -1] - each for each in (worst[-2 * STEPS_A_DOUBLING, -1], worst[-1, pool // 2])
            )
            can_scan_more = goal <= MOST_WEIGHTED and mean_rows[-1] < self.entries
            if from_pool < from_rows and can_scan_more:
                goal *= 8
            else:
                goal, pool = 4 * goal, 3 * pool
            is_dearer_than_exact = pool * self.costs.candidate > 2 * self._view.count * self.costs.exact_row
            if (
                worst[-1, -1] >= _GOOD_ENOUGH
                or pool > _MOST_POOL
                or (pool > band.pool and is_dearer_than_exact)
            ):
                return recalls, mean_rows


def measure(txn: Transaction, view: View, queries: np.ndarray, own: Lists | None) -> dict[str, Any]:
    """The curve that `plan` reads. `own` gives each query's slot, if the queries are stored rows."""
    tracer, each_k = _Tracer(txn, view, queries, own), np.zeros(len(queries), np.int64)
    for band in _BANDS:
        each_k[: band.most_queries] = band.truth
    exact = products.search(txn, view, queries, each_k, None, own, bare=True, rough=True)
    curve: dict[str, Any] = {"ks": [], "queries": [], "budgets": []}
    for band in _BANDS:
        if ks := [k for k in band.ks if k < max(2, view.count)]:
            recalls, mean_rows = tracer.band(band, ks, exact[: band.most_queries])
            curve["ks"] += ks
            curve["queries"] += [min(len(queries), band.most_queries)] * len(ks)
            curve["budgets"] += [
                _frontier(each, mean_rows, k, tracer.costs) for each, k in zip(recalls, ks, strict=True)
            ]
    low, high = np.quantile(tracer.novelties, [0.002, 0.998]).tolist()
    return curve | {
        "budgets": np.array(curve["budgets"], np.float32),
        "familiar": [low - 0.1 * abs(low), high + 0.03 * (high - low)],
        "entries": tracer.entries,
        "count": max(view.head.count, 1),
    }


def recall_of(txn: Transaction, view: View, queries: np.ndarray, own: Lists, effort: Effort) -> float:
    """The mean recall of a search, by running it."""
    found = engine.search(txn, view, queries, effort._replace(bare=True), None, own)
    exact = products.search(txn, view, queries, effort.k, None, own, bare=True, rough=True)
    shared = sum(len(np.intersect1d(*map(packed.slots, pair))) for pair in zip(found, exact, strict=True))
    return shared / max(1, sum(map(packed.count, exact)))
