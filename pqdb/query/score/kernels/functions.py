"""The mathematical functions that scores need, since kernels have no library of them."""

import math
from typing import Any

import numpy as np

from pqdb.indexes.text.kernels.scoring import logarithm
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import square_root
from pqdb.values.places import RADIUS

WIDEST = 1e50  # beyond which, either way, a product is not worth bounding
_LOG_2 = math.log(2)


def _in_pairs(coefficients: list[float]) -> tuple[tuple[float, float], ...]:
    """As `series` takes them: an odd and an even power's coefficient, highest first."""
    return tuple(zip(coefficients[::-2], coefficients[-2::-2], strict=True))


# Taylor series. That of the arcsine is in two halves, since LLVM does not widen a loop with a longer one.
_HALVING = _in_pairs([(-math.log(2)) ** n / math.factorial(n) for n in range(14)])
_ARCSINE = [math.comb(2 * n, n) / 4**n / (2 * n + 1) for n in range(24)]
_ARCSINE_LOW, _ARCSINE_HIGH = _in_pairs(_ARCSINE[:12]), _in_pairs(_ARCSINE[12:])


@helper
def series(coefficients: Any, value: float) -> float:
    odds = evens = 0.0
    for odd, even in coefficients:
        odds, evens = odds * (value * value) + odd, evens * (value * value) + even
    return odds * value + evens


@helper
def halved(times: float) -> float:
    """0.5 ** times, for times of 0 or more."""
    whole = int64(min(times, 1023.0) + 0.5)
    return series(_HALVING, min(times, 1023.0) - whole) * np.int64(1023 - whole << 52).view(np.float64)


@helper
def metres(chord_square: float) -> float:
    """Along the Earth, for a chord of the unit sphere. An infinite one stays so."""
    sine = min(0.5 * square_root(chord_square), 1.0)
    square = sine * sine if sine <= 0.5 else 0.5 * (1 - sine)
    fourth = (square * square) * (square * square)
    ratio = series(_ARCSINE_LOW, square) + fourth * fourth * fourth * series(_ARCSINE_HIGH, square)
    angle = 2 * square_root(square) * ratio
    return RADIUS * (angle if sine <= 0.5 else math.pi - 2 * angle) + max(chord_square - 8, 0.0)


@helper
def exponential(power: float) -> float:
    return halved(-power / _LOG_2) if power < 0 else 1 / max(halved(power / _LOG_2), 1 / WIDEST)


@helper
def signed_logarithm(value: float) -> float:
    return logarithm(min(value, WIDEST)) if value >= 1 else -logarithm(min(1 / value, WIDEST))
