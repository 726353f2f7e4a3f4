"""Binary search for kernels."""

from typing import Any

from pqdb.kernels.compiler import helper, int64


@helper
def first_from(values: Any, low: int, high: int, value: int) -> int:
    """The first place in [low, high) of sorted values that holds `value` or more, or else `high`."""
    size = high - low
    while size > 1:
        half = size >> 1
        low += half & -int64(values[low + half - 1] < value)  # without a branch, which would be mispredicted
        size -= half
    return low + (size > 0 and values[low] < value)
