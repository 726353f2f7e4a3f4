"""Exact distances in plain NumPy, so that a small collection works before any kernel is compiled."""

import numpy as np

from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows.candidates import Candidates
from pqdb.store.transaction import Transaction
from pqdb.values.metrics import METRICS

_COORDINATES_AT_ONCE = 1 << 17
_ROUNDING = 1e-11  # of a float64 product, as a share of the squared lengths


def distances(metric: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return METRICS[metric].distances(first, second)


def maybe_close(metric: str, left: np.ndarray, right: np.ndarray, limit: float) -> list[np.ndarray]:
    """Positions in `left` and `right` of the pairs that are, or for rounding may be, within `limit`."""
    kind, both = METRICS[metric], [rows.astype(np.float64) for rows in (left, right)]
    if kind.normalises:
        both = [rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in both]
    factor = (1.0 if kind.is_euclidean else 0.0) - _ROUNDING
    first, second = (np.square(rows).sum(axis=1) * factor for rows in both)
    scores = both[0] @ (-2 * both[1].T)
    scores += first[:, None]
    return list(np.nonzero(scores <= kind.squared_gap(limit) - second))


def search(txn: Transaction, index: IndexView, query: np.ndarray, k: int, slots: np.ndarray) -> bytes:
    found, step = np.empty(len(slots)), max(1, _COORDINATES_AT_ONCE // len(query))
    for start in range(0, len(slots), step):
        vectors = index.space.read(txn, slots[start : start + step])
        found[start : start + step] = index.space.blocks.measure.distances(vectors, query)
    return Candidates(slots, found).best(txn, index.view, k).fetch(txn, index.view)
