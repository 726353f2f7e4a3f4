"""What `fusion.py` and its kernel agree on."""

from pqdb.kernels.abi import Struct


class Blend(Struct):
    """One part of the score. Every field is a float, so that an `array("d")` can stand for several."""

    base: float  # as in `Share`
    gain: float
    is_squared: float
    max_distance: float  # a row that is farther is no hit
    spread: float  # written by the kernel: the highest share among the candidates, less the lowest
