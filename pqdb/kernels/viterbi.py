"""The kernel that finds each row's best stream of bits. `quantize/trellis.py` explains the code.

It follows 16 rows at a time, one in each lane. A *state* is the part of a window that the next axis's
window shares.
"""

from typing import Any

from pqdb.kernels.abi import FAR, Float32s, Int64s, UInt8s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import advance, floats16, ints16, load_floats16, same_bits, smaller, store
from pqdb.kernels.trellis_structs import WINDOWS

_STATES = WINDOWS // 2  # at most
_FIRST_COST = 1e-20  # keeps every cost a normal number, since some processors are slow on the others


@helper
def path_through(window: int, number: Any, costs: Float32s, bits: int, gap: Any) -> Any:
    """A path's cost as ordered int32. Its lowest byte names the window, so that one minimum finds both."""
    cost = load_floats16(costs, 16 * (window & ((WINDOWS - 1) >> bits))) + gap * gap
    return (same_bits(cost) & -WINDOWS) + (number & (WINDOWS - 1))


@helper
def extend_paths(
    old: Float32s, new: Float32s, target: Any, values: Float32s, bits: int, next_bits: int, choices: UInt8s
) -> None:
    """One step of Viterbi's algorithm: from each state's least cost before an axis, to those after it."""
    numbers = ints16(0)
    for state in range(WINDOWS >> next_bits):
        best = same_bits(floats16(FAR))
        for window in range(state << next_bits, (state + 1) << next_bits, 2):
            even = path_through(window, numbers, old, bits, target - values[window])
            odd = path_through(window + 1, numbers + 1, old, bits, target - values[window + 1])
            best, numbers = smaller(best, smaller(even, odd)), numbers + 2
        store(new, 16 * state, same_bits(best))
        store(choices, 16 * state, best)


@helper
def put_bits(stream: UInt8s, position: int, value: int, count: int) -> None:
    shifted = value << (position & 7)
    stream[position >> 3] |= shifted & 255
    stream[(position + count - 1) >> 3] |= shifted >> 8


def encode(
    targets: Float32s,
    count: int,
    width: int,
    axes: Int64s,
    axis_count: int,
    bits: Int64s,
    steps: Float32s,
    levels: Float32s,
    scratch: Float32s,
    choices: UInt8s,
    windows: UInt8s,
    decoded: Float32s,
    streams: UInt8s,
    stream_bytes: int,
) -> int:
    """Fill `windows` and `decoded`, which are [count][width], and `streams`. All three start as zeros.

    `axes` lists the axes that have bits. `scratch` has room for 18 x WINDOWS values, and `choices` for
    8 x WINDOWS for each listed axis.
    """
    values, lanes = advance(scratch, 32 * _STATES), advance(scratch, 32 * _STATES + WINDOWS)
    for first in range(0, count, 16):
        old, new, used, position = scratch, advance(scratch, 16 * _STATES), min(16, count - first), int64(8)
        for state in range(_STATES):
            store(old, 16 * state, floats16(_FIRST_COST))
        for i in range(axis_count):
            axis, next_bits = axes[i], bits[axes[i + 1]] if i + 1 < axis_count else 8
            for lane in range(used):
                lanes[lane] = targets[(first + lane) * width + axis]
            for window in range(0, WINDOWS, 16):
                store(values, window, load_floats16(levels, window) * steps[axis])
            own_choices = advance(choices, 16 * _STATES * i)
            extend_paths(old, new, load_floats16(lanes, 0), values, bits[axis], next_bits, own_choices)
            old, new, position = new, old, position + bits[axis]
        # While a path is traced back, its stream's first byte holds its state.
        for i in range(axis_count - 1, -1, -1):
            axis, size, step = axes[i], bits[axes[i]], steps[axes[i]]
            position -= size
            for row in range(first, first + used):
                stream = advance(streams, row * stream_bytes)
                window = int64(choices[16 * (_STATES * i + stream[0]) + row - first])
                windows[row * width + axis], decoded[row * width + axis] = window, levels[window] * step
                put_bits(stream, position, window >> (8 - size), size)
                stream[0] = window & ((WINDOWS - 1) >> size) if i else window << size
    return 0
