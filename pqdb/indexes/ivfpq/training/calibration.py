"""Measuring which settings give which recall, against exact search.

One wide search a query notes, for each true neighbour, how many rows were scanned before its cell and
how many estimates beat it. That gives the recall of every narrower setting without running it.
"""

from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.kernels.shapes import (
    LONELY_CANDIDATES,
    LONELY_DOUBLINGS,
    MOST_WEIGHTED,
    STEPS_A_DOUBLING,
)
from pqdb.indexes.ivfpq.search import engine, products
from pqdb.indexes.ivfpq.search.plan import LEVELS, Costs, Effort
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.shapes import FAR
from pqdb.kernels.threads import in_chunks
from pqdb.rows import packed
from pqdb.rows.selection import Lists
from pqdb.store.transaction import Transaction

# A trace is wide enough once it holds this share of the neighbours at every k: in the pilot, and in the end.
_GOOD_ENOUGH, _PILOT_QUERIES = (0.9975, 0.9955), 128
_MOST_POOL, _TRACED_AT_ONCE = 1 << 13, 1 << 16
# Quantiles of the kernel's `oddities`, past which a query is a stranger.
_FAMILIAR = {"far": 0.998, "remote": 0.99, "lost": 0.996, "lonely": 0.9}
_FEWEST_CANDIDATES = 8  # a few more cost little, and ties among stored rows can hide the need for them
_FEW_TIES = 3
_TWIN_GAP, _MANY_TWINS = 2.0, 0.05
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
    pools: list[bytes],
    truth: np.ndarray,
    relevant: list[np.ndarray],
    ks: list[int],
    size: int,
    is_lonely: np.ndarray,
) -> np.ndarray:
    """Counts (k, step, candidates): the true neighbours that each further candidate finds, up to a step.

    `truth` has -1 for a neighbour that is always found, because it is in the tail or has no code.
    """
    order = _matrix(list(map(packed.distances, pools)), size, np.inf).argsort(axis=1)
    slots, weighted = (
        np.take_along_axis(_matrix(list(map(read, pools)), size, -1), order, 1)
        for read in (packed.slots, packed.numbers)
    )
    weighted >>= LONELY_DOUBLINGS * is_lonely[:, None]  # such a query gets a larger budget than the plan says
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
        found = ranks[is_lonely]
        ranks[is_lonely] = np.where(found > size, found, np.ceil(found / LONELY_CANDIDATES))
        for count, k, counted in zip(counts, ks, relevant, strict=True):
            own = np.where(counted, ranks[:, : counted.shape[1]], size + 1)
            own = own if own.shape[1] == k else np.sort(own, axis=1)[:, :k]
            count[step:] = np.bincount(own.ravel(), minlength=size + 2)[: size + 1]
    return counts


def _frontier(recalls: np.ndarray, mean_rows: np.ndarray, k: int, costs: Costs) -> np.ndarray:
    """For each level, the cheapest rows, weighted rows and candidates that reach it, or zeros."""
    candidates = np.maximum([row.searchsorted(LEVELS) for row in recalls], max(k + 3, _FEWEST_CANDIDATES))
    total = np.where(candidates < recalls.shape[1], costs.indexed(mean_rows[:, None], candidates), np.inf)
    best = total.argmin(axis=0)
    budgets = np.stack(
        [np.maximum(mean_rows[best], 1), _GOALS[best], candidates[best, np.arange(len(best))]], axis=1
    )
    return budgets * np.isfinite(total.min(axis=0))[:, None]


class _Tracer:
    def __init__(self, txn: Transaction, index: IndexView, queries: np.ndarray, own: Lists | None) -> None:
        self._txn, self._index, self._queries, self.own = txn, index, queries, own
        self._cells, self.entries = len(index.model(txn).cell_codes), index.entry_count(txn)
        self.costs = Costs.of(index.space.dim, index.space.keep, index.model(txn).code_bytes)
        self.familiar: dict[str, float] = {}

    def _runner(self, goal: int, pool: int) -> Any:
        effort = Effort(
            pool, bare=True, scan_rows=goal, weighted=True, scan_cells=self._cells, candidates=pool
        )
        return engine.trace(self._txn, self._index, effort._replace(most_candidates=pool), len(_EDGES))

    def find_familiar(self) -> None:
        run = self._runner(int(5 * self.entries**0.65) + 1, 8)
        parts = in_chunks(
            lambda a, b: run(self._queries[a:b], self.own and self.own.part(slice(a, b)))[1],
            len(self._queries),
            256,
        )
        limits = np.diag(
            np.quantile(np.concatenate(parts), list(_FAMILIAR.values()), axis=0, method="higher")
        )
        limits = np.minimum(limits.astype(np.float64), FAR / 2)
        self.familiar = dict(zip(_FAMILIAR, (limits + 0.01 * np.abs(limits) + 1e-3).tolist(), strict=True))
        # Under dot a low best score says little of how hard a query is, and one cell leaves no more to scan.
        if self._index.space.metric == "dot" or self._cells == 1:
            self.familiar["lonely"] = FAR

    def _trace(
        self, truth: np.ndarray, relevant: list[np.ndarray], ks: list[int], goal: int, pool: int
    ) -> Any:
        run = self._runner(goal, pool)

        def work(start: int, stop: int) -> tuple[np.ndarray, ...]:
            part = slice(start, stop)
            pools, oddities, rows = run(self._queries[part], self.own and self.own.part(part))
            is_lonely = oddities[:, 3] > self.familiar["lonely"]
            return _found_by(pools, truth[part], [each[part] for each in relevant], ks, pool, is_lonely), rows

        found, rows = zip(
            *in_chunks(work, len(truth), max(64, min(_TRACED_AT_ONCE // pool, len(truth) // 4))), strict=True
        )
        steps = int(_GOALS.searchsorted(goal, "right"))
        recalls = np.sum(found, axis=0)[:, :steps].cumsum(axis=2) / (np.array(ks)[:, None, None] * len(truth))
        return recalls, np.sum(rows, axis=0)[:steps].cumsum() / len(truth)

    def band(self, band: _Band, ks: list[int], exact: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Recalls (k, step, candidates) and mean rows by step, from a trace that is widened enough."""
        truth = _matrix(list(map(packed.slots, exact)), band.truth, -1)
        distances = _matrix(list(map(packed.distances, exact)), band.truth, np.inf)
        relevant = [distances <= distances[:, k - 1 : k] for k in ks]
        for each, k in zip(relevant, ks, strict=True):  # a few ties would make it easier than for a new query
            each[each.sum(axis=1) <= k + _FEW_TIES, k:] = False
        relevant = [each[:, : each.sum(axis=1).max()] for each in relevant]
        truth[np.isin(truth, [*self._index.layers(self._txn).loose, *self._index.space.changed()])] = -1
        exact_cost = self._index.count * self.costs.exact_row
        goal, pool = 1 << int(np.log2(200 * max(self.entries, 1) ** 0.6 * ks[-1] ** 0.4)), band.pool
        for count in sorted({min(_PILOT_QUERIES, len(truth)), len(truth)}):  # a few queries find the width
            while True:
                some = truth[:count], [each[:count] for each in relevant]
                recalls, mean_rows = self._trace(*some, ks, goal, pool)
                worst = recalls[min(2, len(ks) - 1)]  # one miss moves the smaller k too much to steer by
                # What the last two doublings of the goal gave, against the last doubling of the pool.
                needs_rows = worst[-2 * STEPS_A_DOUBLING, -1] < worst[-1, pool // 2]
                can_scan_more = goal <= MOST_WEIGHTED and mean_rows[-1] < self.entries
                can_pool_more = 3 * pool <= _MOST_POOL and pool * self.costs.candidate < exact_cost
                if worst[-1, -1] >= _GOOD_ENOUGH[count == len(truth)] or not (
                    can_pool_more or (needs_rows and can_scan_more)
                ):
                    break
                goal, pool = (8 * goal, pool) if needs_rows and can_scan_more else (4 * goal, 3 * pool)
                goal = min(goal, MOST_WEIGHTED + 1)
        return recalls, mean_rows


def _twins(hits: bytes, metric: str) -> np.ndarray:
    """The slots before the last large gap in distance."""
    distances = packed.distances(hits)
    gaps = np.flatnonzero(distances[1:] > _TWIN_GAP ** (2 if metric == "cosine" else 1) * distances[:-1])
    return packed.slots(hits)[: gaps[-1] + 1 if len(gaps) else 0]


def _without_twins(
    txn: Transaction, index: IndexView, queries: np.ndarray, own: Lists, exact: list[bytes]
) -> tuple[list[bytes], Lists]:
    """Where rows come in groups of near copies, a stored row finds its own group with ease, and a new query
    has none. So if many queries have such twins, they are left out with the query's own row."""
    band, metric = _BANDS[-1], index.space.metric
    if np.mean([len(_twins(hits, metric)) > 0 for hits in exact[: band.most_queries]]) < _MANY_TWINS:
        return exact, own
    exact = products.search(txn, index, queries, band.truth, None, own, bare=True, rough=True)
    own = Lists.of([np.sort(np.append(own.row(i), _twins(hits, metric))) for i, hits in enumerate(exact)])
    return products.search(txn, index, queries, band.truth, None, own, bare=True, rough=True), own


def measure(txn: Transaction, index: IndexView, queries: np.ndarray, own: Lists | None) -> dict[str, Any]:
    """The curve that `plan` reads. `own` gives each query's slot, if the queries are stored rows."""
    tracer, each_k = _Tracer(txn, index, queries, own), np.zeros(len(queries), np.int64)
    for band in _BANDS:
        each_k[: band.most_queries] = band.truth
    exact = products.search(txn, index, queries, each_k, None, own, bare=True, rough=True)
    if own is not None and index.space.metric != "dot":
        exact, tracer.own = _without_twins(txn, index, queries, own, exact)
    tracer.find_familiar()
    curve: dict[str, Any] = {"ks": [], "queries": [], "budgets": []}
    for band in _BANDS:
        if ks := [k for k in band.ks if k < max(2, index.count)]:
            recalls, mean_rows = tracer.band(band, ks, exact[: band.most_queries])
            curve["ks"] += ks
            curve["queries"] += [min(len(queries), band.most_queries)] * len(ks)
            curve["budgets"] += [
                _frontier(each, mean_rows, k, tracer.costs) for each, k in zip(recalls, ks, strict=True)
            ]
    return curve | {
        "budgets": np.array(curve["budgets"], np.float32),
        "familiar": tracer.familiar,
        "entries": tracer.entries,
        "count": max(index.space.blocks.count, 1),
    }


def recall_of(txn: Transaction, index: IndexView, queries: np.ndarray, own: Lists, effort: Effort) -> float:
    """The mean recall of a search, by running it."""
    found = engine.search(txn, index, queries, effort._replace(bare=True), None, own)
    exact = products.search(txn, index, queries, effort.k, None, own, bare=True, rough=True)
    shared = sum(
        len(np.intersect1d(packed.slots(a), packed.slots(b))) for a, b in zip(found, exact, strict=True)
    )
    return shared / max(1, sum(map(packed.count, exact)))
