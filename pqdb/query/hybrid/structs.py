"""What `fusion.py` and its kernel agree on."""

from pqdb.kernels.abi import Struct


class Blend(Struct):
    """The two parts of a score. Every field is a float, so that an `array("d")` can stand for it."""

    space_base: float  # these six are two `Share`s
    space_gain: float
    space_is_squared: float
    text_base: float
    text_gain: float
    text_is_squared: float
    max_distance: float  # a row that is farther in the space is no hit
    spread: float  # written by the kernel: the range of a part's shares among the candidates, the lesser one


SPREAD = list(Blend.annotations).index("spread")
