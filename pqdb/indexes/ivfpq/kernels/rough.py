"""Exponentials, logarithms and roots of float32 lanes, read off their bits. They are right to about 6%.

They take two instructions each, and give the same result on every processor.
"""

from typing import Any

from pqdb.kernels.compiler import helper
from pqdb.kernels.lanes import floats16, ints16, least, same_bits

_ONE = 0x3F800000  # the bits of 1.0
_BITS_A_UNIT = 12102203.0  # what multiplying by e adds to them: 2 ** 23 / ln 2


@helper
def exponentials(values: Any) -> Any:
    """For values from -87 to 88."""
    return same_bits(ints16(values * _BITS_A_UNIT + float(_ONE)))


@helper
def logarithms(values: Any) -> Any:
    return floats16(same_bits(values) - _ONE) * (1 / _BITS_A_UNIT)


@helper
def inverse_roots(values: Any) -> Any:
    return same_bits(ints16(_ONE + _ONE // 2) - (same_bits(values) >> 1))


@helper
def exponential(value: float) -> float:
    return least(exponentials(floats16(min(max(value, -80.0), 80.0))))


@helper
def logarithm(value: float) -> float:
    return least(logarithms(floats16(value)))
