"""Finding the best rows by three scores, each truer and costlier than the one before.

All rows get the first. The next is worked out in the order of the one before. The best k that it finds lie
some places lower in that order than they would if it were perfect, and it goes on until it is *patience*
times that mean displacement past the k-th row. So a search goes as deep as its own estimates prove poor,
for whatever query, filter and k. Where they say nothing, it reaches every row.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Scores = Callable[[np.ndarray], np.ndarray]  # float64, for int64 slots; minus infinity for no hit
# Those that calibration tries. Under 2, a search would stop even where the estimates say nothing.
PATIENCES = (2.2, 3.0, 4.0, 5.0, 6.5, 8.0, 11.0, 15.0, 20.0)
_UNCALIBRATED = 8.0
_LEAST_AT_95 = 4.0  # at a target of 0.95, however easy the queries of calibration were
_REFINING = 3.0  # times as much patience for the second score, which costs far less than the third
_FEWEST_FOLLOWED = 10  # best rows, as the mean place of fewer is too much a matter of luck
_LEAST_DISPLACEMENT = 0.05  # of k, added to what is seen, since a row that lies deeper is not seen
_LEAST_GROWTH = 1.1  # of the depth in a round, which bounds the rounds
_SORTED_AHEAD = 8  # times the depth
_MARGIN = 0.6  # the share of the allowed misses that calibration may use, as users' queries are not its own


def patience_for(recall: float, recalls: Sequence[float]) -> float:
    """The least at which calibration met a target. Infinite for a target of 1."""
    if recall == 1:
        return math.inf
    allowed, misses = _MARGIN * (1 - recall), 1 - np.maximum.accumulate(recalls or [0.0])
    # Few queries cannot show a very small miss rate. It falls about as the square of the patience.
    least = max(PATIENCES[0], _LEAST_AT_95 * math.sqrt(0.05 / (1 - recall)))
    if not recalls:
        return max(least, _UNCALIBRATED)
    if allowed < misses[-1]:
        return max(least, PATIENCES[-1] * misses[-1] / allowed)
    enough = int(np.argmax(misses <= allowed))
    around = slice(max(enough - 1, 0), enough + 1)
    return max(least, float(np.interp(-allowed, -misses[around], PATIENCES[around])))


def expected_recall(patience: float, recalls: Sequence[float]) -> float:
    return float(np.interp(patience, PATIENCES, recalls)) if patience < math.inf else 1.0


class Remembered:
    """One of the scores, for positions among the slots. Each is worked out once."""

    def __init__(self, scores: Scores, slots: np.ndarray) -> None:
        self._scores, self._slots = scores, slots
        self.values, self.count = np.full(len(slots), np.nan), 0

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        new = positions[np.isnan(self.values[positions])]
        if len(new):
            self.values[new] = self._scores(self._slots[new])
            self.count += len(new)
        return self.values[positions]


class _Order:
    """Positions by falling score, sorted only as far as they are asked for."""

    def __init__(self, positions: np.ndarray, scores: np.ndarray) -> None:
        self._positions, self._keys, self._sorted, self.size = positions, -scores, positions[:0], len(scores)

    def first(self, count: int) -> np.ndarray:
        if count > len(self._sorted):
            ahead = _SORTED_AHEAD * count
            near = self._keys.argpartition(ahead)[:ahead] if ahead < self.size else np.arange(self.size)
            self._sorted = self._positions[near[self._keys[near].argsort()]]
        return self._sorted[:count]


def _depth(k: int, patience: float, displacement: float = 0) -> float:
    return k + patience * (displacement + _LEAST_DISPLACEMENT * k)


def _deepen(order: _Order, scores: Scores, k: int, patience: float, depth: int = 0) -> np.ndarray:
    """The scores of the order's first rows, for `depth` of them or as many more as the patience asks."""
    depth = max(depth, math.ceil(_depth(k, patience)))
    while True:
        depth = min(depth, order.size)
        found = scores(order.first(depth))
        if depth == order.size:
            return found
        places = (-found).argsort(kind="stable")[:k]
        displacement = places.sum() / k - (k - 1) / 2
        wanted = _depth(k, patience, displacement) if found[places[-1]] > -np.inf else 2 * depth
        if wanted <= depth:
            return found
        depth = math.ceil(max(wanted, _LEAST_GROWTH * depth))


class Work(NamedTuple):
    """How many rows got each score."""

    gathered: int
    refined: int
    measured: int


class Search:
    """One query among some slots. Searches with another patience reuse its scores."""

    def __init__(self, slots: np.ndarray, rough: Scores, refined: Scores, exact: Scores) -> None:
        self._slots, guesses = slots, rough(slots)
        self._refined, self._exact = Remembered(refined, slots), Remembered(exact, slots)
        is_known = np.isfinite(guesses)
        self._without_codes = np.flatnonzero(guesses == np.inf)
        self._gathered = _Order(np.flatnonzero(is_known), guesses[is_known])

    @property
    def work(self) -> Work:
        return Work(len(self._slots), self._refined.count, self._exact.count)

    def candidates(self, k: int, patience: float) -> tuple[np.ndarray, np.ndarray]:
        """The slots that it measures, and their exact scores. The best k are likely to be among them."""
        k, measured = max(k, _FEWEST_FOLLOWED), [self._without_codes]

        def measure_best(positions: np.ndarray) -> np.ndarray:
            order = _Order(np.arange(len(positions)), self._refined(positions))
            found = _deepen(order, lambda some: self._exact(positions[some]), k, patience)
            chosen, scores = order.first(len(found)), np.full(len(positions), -np.inf)
            scores[chosen] = found
            measured.append(positions[chosen])
            return scores

        refining = _REFINING * patience
        depth = len(_deepen(self._gathered, self._refined, k, refining))
        _deepen(self._gathered, measure_best, k, refining, depth)  # the exact scores may call for more
        positions = np.unique(np.concatenate(measured))
        return self._slots[positions], self._exact(positions)
