"""Measuring the recall of searches at each tolerance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pqdb.indexes.maxsim.scoring import Estimates, Exact
from pqdb.indexes.maxsim.search import TOLERANCES, Search
from pqdb.indexes.maxsim.view import MatrixView
from pqdb.store.transaction import Transaction

QUERIES = 128
_K = 10
_QUERIES_WITHOUT_INDEX, _ROWS_WITHOUT_INDEX = 16, 256
_LONGEST_QUERY, _SHORTEST_QUERY = 32, 4  # vectors, as text models give
# A search for so many more rows stands in for an exact one, at a bounded cost.
_TRUE_K, _TRUE_TOLERANCE = 4 * _K, 0.02


class Trial(NamedTuple):
    """How one query fared."""

    recalls: list[float]  # at each tolerance
    ceiling: float  # the share of its best rows that would be the same without compression


def query_from(matrix: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A stand-in for a user's query: a run of a stored row's vectors."""
    length = min(len(matrix), int(rng.integers(_SHORTEST_QUERY, _LONGEST_QUERY + 1)))
    start = int(rng.integers(len(matrix) - length + 1))
    return matrix[start : start + length].copy()


def _ceiling(index: MatrixView, query: np.ndarray, scores: np.ndarray) -> float:
    """From noise of the size that compression adds to a score. Only under dot does the query scale it."""
    rng = np.random.default_rng(len(scores) + len(query))
    squares = len(query) if index.shape.measure.is_euclidean else np.square(query, dtype=np.float64).sum()
    noise = rng.normal(size=len(scores)) * np.sqrt(squares * index.state.squared_error / index.shape.dim)
    return _recall(scores[np.argsort(-scores - noise)[:_K]], scores)


def _recall(found: np.ndarray, true: np.ndarray) -> float:
    """By scores, so that a tie counts as found."""
    best = np.sort(true)[-_K:]
    return min(1.0, np.count_nonzero(found >= best[0]) / len(best)) if len(best) else 1.0


def trial(txn: Transaction, index: MatrixView, query: np.ndarray, own_slot: int = -1) -> Trial:
    slots, estimates = index.slots(txn), Estimates(txn, index, query)
    search = Search(
        slots[slots != own_slot], estimates.by_centroids, estimates.by_codes, Exact(txn, index, query)
    )
    true, recalls = search.candidates(_TRUE_K, _TRUE_TOLERANCE)[1], [1.0] * len(TOLERANCES)
    for place, tolerance in enumerate(TOLERANCES):
        recalls[place] = _recall(search.candidates(_K, tolerance)[1], true)
        if recalls[place] == 1:
            break
    return Trial(recalls, _ceiling(index, query, true))


def stored_row_trial(txn: Transaction, index: MatrixView, number: int) -> Trial | None:
    """With a query from a random row, which is itself left out. None if there are no rows."""
    rng, slots = np.random.default_rng(number), index.slots(txn)
    if not len(slots):
        return None
    slot = rng.choice(slots, 1)
    return trial(txn, index, query_from(index.read(txn, slot)[0], rng), int(slot[0]))


def ceiling_without_index(txn: Transaction, index: MatrixView) -> float:
    """From a few queries among a sample of the rows."""
    rng = np.random.default_rng(0)
    slots = rng.permutation(index.slots(txn))[:_ROWS_WITHOUT_INDEX]
    shares = []
    for place in range(min(len(slots), _QUERIES_WITHOUT_INDEX)):
        query = query_from(index.read(txn, slots[place : place + 1])[0], rng)
        shares.append(_ceiling(index, query, Exact(txn, index, query)(np.delete(slots, place))))
    return float(np.mean(shares or 1.0))


def means(trials: Sequence[Trial]) -> Trial:
    if not trials:
        return Trial([1.0] * len(TOLERANCES), 1.0)
    recalls, ceilings = zip(*trials, strict=True)
    return Trial(np.mean(recalls, axis=0).tolist(), float(np.mean(ceilings)))
