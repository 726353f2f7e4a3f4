"""Finding the best rows by three scores, each truer and costlier than the one before.

All rows get the first. The next is worked out in the order of the one before, and so shows how far that errs
for this query. From this follows the chance of each remaining row to be among the best k, and the stage ends
once those chances add up to a *tolerance*. So a search goes as deep as its own estimates prove poor, for
whatever query, filter and k.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Scores = Callable[[np.ndarray], np.ndarray]  # float64, for int64 slots; minus infinity for no hit
TOLERANCES = (0.2, 0.1, 0.05, 0.02, 0.01, 0.003, 0.001)  # as shares of k: those that calibration tries
_MARGIN = 0.6  # the share of the allowed misses that calibration may see, as users' queries are not its own
_REFINING, _MEASURING = 0.25, 0.75  # their shares of the tolerance: to measure a row costs far more
_FEWEST_FOLLOWED = 10  # best rows, as fewer would say too little about the errors
_FIRST_REFINED, _FIRST_MEASURED = 4.0, 1.6  # times k; the best k alone may be alike, and so err alike
_LEAST_GROWTH, _MOST_GROWTH = 1.1, 2  # of the depth in a round
_LOOKING_AHEAD = 8  # times the depth: the rows whose chances are added up
_LOGISTIC = 1.7  # the slope at which a logistic curve is like the normal one, but with longer tails


def tolerance_for(recall: float, recalls: Sequence[float]) -> float:
    """The share of misses that a target allows, or less where calibration saw more misses than expected.

    `recalls` are those at each of TOLERANCES, if they have been measured.
    """
    allowed = 1 - recall
    if not recalls:
        return _MARGIN * allowed
    misses = 1 - np.maximum.accumulate(recalls)
    if _MARGIN * allowed < misses[-1]:
        return min(allowed, TOLERANCES[-1] * (_MARGIN * allowed / misses[-1]) ** 2)
    return min(allowed, float(np.interp(_MARGIN * allowed, misses[::-1], TOLERANCES[::-1])))


def expected_recall(recall: float, recalls: Sequence[float]) -> float:
    """Of a search with that target."""
    if not recalls or recall == 1:
        return recall
    return float(np.interp(tolerance_for(recall, recalls), TOLERANCES[::-1], recalls[::-1]))


class Remembered:
    """One of the scores, for positions among some slots. Each is worked out once."""

    def __init__(self, scores: Scores, slots: np.ndarray) -> None:
        self._scores, self._slots = scores, slots
        self._values, self.count = np.full(len(slots), np.nan), 0

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        new = positions[np.isnan(self._values[positions])]
        if len(new):
            self._values[new] = self._scores(self._slots[new])
            self.count += len(new)
        return self._values[positions]


class _Order:
    """Positions by falling estimate, sorted only as far as they are asked for."""

    def __init__(self, positions: np.ndarray, estimates: np.ndarray) -> None:
        self._positions, self._estimates, self.size = positions, estimates, len(positions)
        self._sorted = positions[:0], estimates[:0]

    def first(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions and their estimates."""
        if len(self._sorted[0]) < min(count, self.size):
            keys, ahead = -self._estimates, _MOST_GROWTH**2 * count
            near = keys.argpartition(ahead)[:ahead] if ahead < self.size else np.arange(self.size)
            near = near[keys[near].argsort()]
            self._sorted = self._positions[near], self._estimates[near]
        return self._sorted[0][:count], self._sorted[1][:count]


def _further_rows(estimates: np.ndarray, scores: np.ndarray, k: int, misses: float) -> int:
    """How many more to score, for the rest to hold only so many of the best k. The first have scores."""
    kth, errors = np.sort(scores)[-k], scores - estimates[: len(scores)]
    if kth == -np.inf:
        return len(scores)
    errors = errors[scores > -np.inf]
    bias = errors.sum() / len(errors)
    spread = math.sqrt(np.square(errors - bias).sum() / len(errors))
    leads = estimates[len(scores) :] + (bias - kth)
    chances = 0.5 + 0.5 * np.tanh(leads * (_LOGISTIC / 2 / spread)) if spread else leads > 0
    return int(np.count_nonzero(chances[::-1].cumsum() > misses))


def _deepen(order: _Order, score: Scores, k: int, tolerance: float, depth: float) -> np.ndarray:
    """Score the order's first rows: `depth` of them, or as many as the tolerance asks. Returns those."""
    while True:
        depth = math.ceil(depth)
        positions, estimates = order.first(_LOOKING_AHEAD * depth)
        scores = score(positions[:depth])
        further = _further_rows(estimates, scores, k, tolerance * k) if depth < order.size else 0
        if not further:
            return positions[:depth]
        depth = min(max(depth + further, _LEAST_GROWTH * depth), _MOST_GROWTH * depth)


class Work(NamedTuple):
    """How many rows got each score."""

    gathered: int
    refined: int
    measured: int


class Search:
    """One query among some slots. Searches with another tolerance reuse its scores."""

    def __init__(self, slots: np.ndarray, rough: Scores, refined: Scores, exact: Scores) -> None:
        """`rough` gives infinity for a row that it cannot estimate."""
        self._slots, estimates = slots, rough(slots)
        self._refined, self._exact = Remembered(refined, slots), Remembered(exact, slots)
        is_known = np.isfinite(estimates)
        self._without_codes = np.flatnonzero(estimates == np.inf)
        self._gathered = _Order(np.flatnonzero(is_known), estimates[is_known])

    @property
    def work(self) -> Work:
        return Work(len(self._slots), self._refined.count, self._exact.count)

    def candidates(self, k: int, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        """The slots that it measures, in order, and their exact scores. The best k are likely among them."""
        k = max(k, _FEWEST_FOLLOWED)
        refined = _deepen(self._gathered, self._refined, k, _REFINING * tolerance, _FIRST_REFINED * k)
        order = _Order(refined, self._refined(refined))
        measured = _deepen(order, self._exact, k, _MEASURING * tolerance, _FIRST_MEASURED * k)
        positions = np.sort(np.concatenate([measured, self._without_codes]))
        return self._slots[positions], self._exact(positions)
