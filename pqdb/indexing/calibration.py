"""Measuring which settings give which recall, against exact search.

One wide search a query notes, for each true neighbour, how many rows were scanned before its cell and
how many estimates beat it. That gives the recall of every narrower setting without running it.
"""

from typing import Any

import numpy as np

from pqdb.kernels.threads import in_chunks
from pqdb.query import engine, packed, products
from pqdb.query.engine import Lists
from pqdb.query.plan import CALIBRATED_KS, LEVELS, Costs, Effort
from pqdb.storage.transaction import Transaction
from pqdb.storage.view import View

_TRUTH = 112  # neighbours found exactly; those past the largest k are there for ties
_GRID_STEP = 1.12
_GOOD_ENOUGH = 0.9945  # a trace is wide enough once it holds this share of the neighbours, at every k
_TRACED_AT_ONCE = 1 << 18


def _matrix(columns: list[np.ndarray], width: int, fill: float) -> np.ndarray:
    result = np.full((len(columns), width), fill, columns[0].dtype)
    for row, column in zip(result, columns, strict=True):
        row[: len(column)] = column
    return result


def _found_within(
    traces: list[bytes],
    truth: np.ndarray,
    relevant: list[np.ndarray],
    ks: list[int],
    grid: np.ndarray,
    pool: int,
) -> np.ndarray:
    """Counts (k, grid of rows scanned, candidates): the true neighbours that each extra candidate finds."""
    slots = _matrix(list(map(packed.slots, traces)), pool, -1)
    steps = grid.searchsorted(_matrix(list(map(packed.numbers, traces)), pool, grid[-1]), "right").astype(
        np.uint8
    )
    rows = np.arange(len(traces))[:, None]
    ordered = np.sort(rows << 52 | (slots + 1) << 20 | np.arange(pool), axis=1).ravel()
    wanted = rows << 52 | (truth + 1) << 20
    sightings = []  # a neighbour is traced once for each cell that it sits in: where, and from which step
    for nth in range(2):
        entry = ordered[np.minimum(ordered.searchsorted(wanted) + nth, len(ordered) - 1)]
        place = rows * pool + (entry & 0xFFFFF)
        seen = (entry >> 20 == wanted >> 20) & (truth >= 0)
        if seen.any():
            sightings.append((place, np.where(seen, steps.take(place), 255)))
    counts = np.zeros((len(ks), len(grid), pool + 1), np.int64)
    for step in range(len(grid)):
        ahead = (steps <= step).cumsum(axis=1, dtype=np.int32)
        ranks = np.full(truth.shape, pool + 1, np.int32)
        for place, first_step in sightings:
            ranks = np.minimum(ranks, np.where(first_step <= step, ahead.take(place), pool + 1))
        for count, k, counted in zip(counts, ks, relevant, strict=True):
            own = np.where(counted, ranks[:, : counted.shape[1]], pool + 1)
            own = own if own.shape[1] == k else np.sort(own, axis=1)[:, :k]
            count[step] = np.bincount(own.ravel(), minlength=pool + 2)[: pool + 1]
    return counts


def _frontier(recalls: np.ndarray, grid: np.ndarray, k: int, costs: Costs) -> tuple[np.ndarray, np.ndarray]:
    """For each level, the cheapest rows and candidates that reach it; zeros where none does."""
    candidates = np.maximum([row.searchsorted(LEVELS) for row in recalls], k)
    total = grid[:, None] * costs.scanned_row + candidates * costs.candidate
    total[candidates >= recalls.shape[1]] = np.inf
    best, reached = total.argmin(axis=0), np.isfinite(total.min(axis=0))
    return grid[best] * reached, candidates[best, np.arange(len(LEVELS))] * reached


def measure(txn: Transaction, view: View, queries: np.ndarray, own: Lists | None) -> dict[str, Any]:
    """The curve that `plan` reads. `own` gives each query's slot, if the queries are stored rows."""
    model, layers = view.model(txn), view.sealed.layers(txn)
    assert layers.fresh is not None
    entries = int(view.sealed.directory(txn).sizes.sum()) + len(layers.fresh)
    exact = products.search(txn, view, queries, _TRUTH, None, own, bare=True, rough=True)
    truth = _matrix(list(map(packed.slots, exact)), _TRUTH, -1)
    distances = _matrix(list(map(packed.distances, exact)), _TRUTH, np.inf)
    ks = [k for k in CALIBRATED_KS if k <= max(1, min(map(packed.count, exact)))]
    relevant = [distances <= distances[:, k - 1 : k] for k in ks]
    relevant = [each[:, : each.sum(axis=1).max()] for each in relevant]
    costs = Costs.of(view.settings.dim, view.settings.keep, model.code_bytes)
    novelties = np.zeros(len(queries), np.float32)
    rows, pool = int(10 * max(entries, 1) ** 0.7), 768
    while True:
        rows = max(min(rows, entries), 1)
        grid = np.unique(
            np.geomspace(max(rows / 400, 1), rows, int(np.log(400) / np.log(_GRID_STEP))).astype(np.int64)
        )
        effort = Effort(pool, False, True, True, rows, len(model.centroids), pool, most_candidates=pool)
        traces = engine.search(txn, view, queries, effort, None, own, None, novelties)

        def count(
            start: int, stop: int, traces: Any = traces, grid: Any = grid, pool: int = pool
        ) -> np.ndarray:
            part = slice(start, stop)
            return _found_within(traces[part], truth[part], [each[part] for each in relevant], ks, grid, pool)

        found = np.sum(in_chunks(count, len(queries), _TRACED_AT_ONCE // pool), axis=0)
        recalls = found.cumsum(axis=2) / (np.array(ks)[:, None, None] * len(queries))
        worst = recalls[recalls[:, -1, -1].argmin()]
        more_rows = (
            rows < entries
            and worst[-1, -1] - worst[max(len(grid) - 7, 0), -1] >= worst[-1, -1] - worst[-1, pool // 2]
        )
        if worst[-1, -1] >= _GOOD_ENOUGH:
            break
        rows, pool = (4 * rows, pool) if more_rows else (2 * rows, 3 * pool)
        if pool > 8192 or pool * costs.candidate > view.count * costs.exact_row:
            break
    frontiers = [_frontier(each, grid, k, costs) for each, k in zip(recalls, ks, strict=True)]
    low, high = np.quantile(novelties, [0.002, 0.998]).tolist()
    return {
        "ks": ks,
        "rows": np.array([rows for rows, _ in frontiers]),
        "candidates": np.array([candidates for _, candidates in frontiers]),
        "codes_alone": float(recalls[min(2, len(ks) - 1), -1, ks[min(2, len(ks) - 1)]]),
        "familiar": [low - 0.1 * abs(low), high + 0.03 * (high - low)],
        "queries": len(queries),
        "entries": entries,
        "count": max(view.head.count, 1),
    }
