"""Exact neighbours in float64, and recall against them."""

from collections.abc import Sequence

import numpy as np


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-30)


def distances(rows: np.ndarray, query: np.ndarray, metric: str) -> np.ndarray:
    rows, query = rows.astype(np.float64), query.astype(np.float64)
    if metric == "l2":
        return np.linalg.norm(rows - query, axis=1)
    return 1 - unit(rows) @ unit(query) if metric == "cosine" else -(rows @ query)


def nearest(rows: np.ndarray, queries: np.ndarray, metric: str, k: int = 100):
    """Row numbers and distances of each query's `k` nearest rows, best first."""
    k = min(k, len(rows))
    wide = unit(rows.astype(np.float64)) if metric == "cosine" else rows.astype(np.float64)
    offsets = np.einsum("ij,ij->i", wide, wide) / 2 if metric == "l2" else 0
    found, gaps = [], []
    for block in np.array_split(queries, -(-len(queries) // 50)):
        for query, dots in zip(block, block.astype(np.float64) @ wide.T, strict=True):
            top = np.argpartition(offsets - dots, k - 1)[:k]
            exact = distances(rows[top], query, metric)
            found.append(top[exact.argsort()])
            gaps.append(np.sort(exact))
    return np.array(found), np.array(gaps)


class Truth:
    """Scores results whose ids are row numbers. A row as near as the true k-th is correct, so ties count."""

    def __init__(self, rows: np.ndarray, queries: np.ndarray, metric: str, neighbors=None):
        self.rows, self.queries, self.metric = rows, queries, metric
        self.neighbors = nearest(rows, queries, metric)[0] if neighbors is None else neighbors

    def recall(self, results: Sequence, k: int) -> float:
        """Mean recall@k of the results for the first `len(results)` queries."""
        total = 0.0
        for ids, query, true in zip(results, self.queries, self.neighbors, strict=False):
            true = true[:k]
            found = {int(i) for i in ids[:k]}
            extra = [i for i in found.difference(true.tolist()) if 0 <= i < len(self.rows)]
            correct = len(found.intersection(true.tolist()))
            if extra:
                limit, *others = distances(self.rows[[true[-1], *extra]], query, self.metric)
                correct += sum(other <= limit + 1e-6 * abs(limit) for other in others)
            total += correct / len(true)
        return float(total / len(results))
