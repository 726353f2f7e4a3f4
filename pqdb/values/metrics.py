"""The metrics: all that Python knows about each one. Kernels tell them apart by `code`.

A *distance* is what a hit reports, and smaller is nearer. A *score* is `best_score` less the distance.
Under Hamming, a distance is the share of the bits that differ, and only users see it as their number.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pqdb.errors import InvalidInput

L2, COSINE, DOT, HAMMING = range(4)


class Share(NamedTuple):
    """What a part adds to a score: base - gain x distance, or x the squared distance if `is_squared`."""

    base: float
    gain: float
    is_squared: bool = False

    def at(self, distance: Any) -> Any:
        """For a distance, or an array of them."""
        return self.base - self.gain * (distance * distance if self.is_squared else distance)


def squared_length(vector: np.ndarray) -> float:
    """In float64, in which no float32 vector overflows or vanishes."""
    wide = vector.astype(np.float64)
    return float(wide.dot(wide))


def _squared_lengths(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


class Metric(ABC):
    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    code: ClassVar[int]
    best_score: ClassVar[float] = 0.0  # the score at distance 0
    normalises: ClassVar[bool] = False  # only a vector's direction counts, so a zero vector is refused
    is_euclidean: ClassVar[bool] = True  # it ranks as Euclidean distance does, after any normalising
    is_product: ClassVar[bool] = True  # so a score of 0 means "unrelated", and -query finds the farthest rows
    can_be_indexed: ClassVar[bool] = True  # by cells and product codes
    unit: int = 1  # users' distances are so many times those of this module

    @abstractmethod
    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """float64 distances between rows, pair by pair; either side may be one vector."""

    @abstractmethod
    def distance_matrix(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """From each float64 row to each other one, by a matrix product: for choosing, not for reporting."""

    @abstractmethod
    def similarity(self, query: np.ndarray, weight: float) -> Share:
        """`weight` x the similarity, which is the cosine on unit vectors.

        Lengths are measured in the query's, so scaling every vector changes nothing.
        """

    def score(self, weight: float) -> Share:
        """`weight` x the score."""
        return Share(weight * self.best_score, weight)

    def squared_gap(self, distance: float) -> float:
        """What rows at this distance have as |a - b|² or, unless `is_euclidean`, as -2 a . b."""
        return 2 * distance

    def combined(self, combine: Callable[..., np.ndarray], *rows: np.ndarray) -> np.ndarray:
        """The vector that stands for a linear combination of rows."""
        return combine(*rows)

    def check(self, query: np.ndarray) -> None:
        """Refuse what a search kernel would."""
        square = squared_length(query)
        if not square < np.inf or (self.normalises and square == 0):
            raise InvalidInput("a query is not finite, or is zero under cosine")


def _wide(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
    return np.broadcast_arrays(first.astype(np.float64), second.astype(np.float64))


class _Euclidean(Metric):
    name, aliases, code = "l2", ("euclidean",), L2
    is_product = False

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        gaps = np.subtract(*_wide(first, second))
        return np.sqrt((gaps * gaps).sum(axis=1))

    def distance_matrix(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        left, right = left - right[0], right - right[0]  # so that a common offset costs no precision
        squares = _squared_lengths(left)[:, None] + _squared_lengths(right) - 2 * (left @ right.T)
        return np.sqrt(np.maximum(squares, 0))

    def similarity(self, query: np.ndarray, weight: float) -> Share:
        return Share(weight, weight / (2 * (squared_length(query) or 1)), is_squared=True)

    def squared_gap(self, distance: float) -> float:
        return distance * abs(distance)


class _Cosine(Metric):
    name, code = "cosine", COSINE
    best_score = 1.0
    normalises = True

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        first, second = _wide(first, second)
        lengths = np.sqrt((first * first).sum(axis=1) * (second * second).sum(axis=1))
        return np.clip(1 - (first * second).sum(axis=1) / lengths, 0, 2)

    def distance_matrix(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return 1 - left @ right.T / np.sqrt(_squared_lengths(left)[:, None] * _squared_lengths(right))

    def similarity(self, query: np.ndarray, weight: float) -> Share:
        return Share(weight, weight)


class _Dot(Metric):
    name, aliases, code = "dot", ("ip",), DOT
    is_euclidean = False

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return -np.multiply(*_wide(first, second)).sum(axis=1)

    def distance_matrix(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return -(left @ right.T)

    def similarity(self, query: np.ndarray, weight: float) -> Share:
        return Share(0.0, weight / (squared_length(query) or 1))


def _bits(rows: np.ndarray) -> np.ndarray:
    return np.unpackbits(rows.astype(np.uint8), axis=-1)


class Hamming(Metric):
    """A row's values are the bytes of a hash."""

    name, code = "hamming", HAMMING
    best_score = 1.0
    is_euclidean = is_product = can_be_indexed = False

    def __init__(self, bit_count: int = 1) -> None:
        self.unit = bit_count

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return _bits(first.astype(np.uint8) ^ second.astype(np.uint8)).sum(axis=1) / self.unit

    def distance_matrix(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        left, right = (_bits(rows).astype(np.float64) for rows in (left, right))
        return (left.sum(axis=1)[:, None] + right.sum(axis=1) - 2 * (left @ right.T)) / self.unit

    def similarity(self, query: np.ndarray, weight: float) -> Share:
        """The cosine of the bits as -1 and 1."""
        return Share(weight, 2 * weight)

    def combined(self, combine: Callable[..., np.ndarray], *rows: np.ndarray) -> np.ndarray:
        return np.packbits(combine(*map(_bits, rows)) > 0.5, axis=-1)

    def check(self, query: np.ndarray) -> None:
        spare = 8 * len(query) - self.unit
        if not np.isin(query, np.arange(256)).all() or query[-1] % (1 << spare):
            raise InvalidInput("a query is not a hash")


METRICS: dict[str, Metric] = {each.name: each for each in (_Euclidean(), _Cosine(), _Dot(), Hamming())}
