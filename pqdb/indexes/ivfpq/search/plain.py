"""Exact distances in plain NumPy, so that a small collection works before any kernel is compiled."""

import numpy as np

from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows.candidates import Candidates
from pqdb.store.transaction import Transaction

_COORDINATES_AT_ONCE = 1 << 17


def distances(metric: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """float64 distances between rows, pair by pair; either side may be one vector."""
    first, second = np.broadcast_arrays(first.astype(np.float64), second.astype(np.float64))
    if metric == "l2":
        gaps = first - second
        return np.sqrt((gaps * gaps).sum(axis=1))
    dots = (first * second).sum(axis=1)
    if metric == "dot":
        return -dots
    return np.clip(1 - dots / np.sqrt((first * first).sum(axis=1) * (second * second).sum(axis=1)), 0, 2)


def maybe_close(metric: str, left: np.ndarray, right: np.ndarray, limit: float) -> list[np.ndarray]:
    """Positions in `left` and `right` of the pairs that are, or for rounding may be, within `limit`."""
    sides = [side.astype(np.float64) for side in (left, right)]
    if metric == "cosine":
        sides = [side / np.linalg.norm(side, axis=1, keepdims=True) for side in sides]
    first, second = (np.square(side).sum(axis=1) * ((metric != "dot") - 1e-11) for side in sides)
    scores = sides[0] @ (-2 * sides[1].T)
    scores += first[:, None]
    return list(np.nonzero(scores <= (limit * abs(limit) if metric == "l2" else 2 * limit) - second))


def search(txn: Transaction, index: IndexView, query: np.ndarray, k: int, slots: np.ndarray) -> bytes:
    found, step = np.empty(len(slots)), max(1, _COORDINATES_AT_ONCE // len(query))
    for start in range(0, len(slots), step):
        vectors = index.space.read(txn, slots[start : start + step])
        found[start : start + step] = distances(index.space.metric, vectors, query)
    return Candidates(slots, found).best(txn, index.view, k).fetch(txn, index.view)
