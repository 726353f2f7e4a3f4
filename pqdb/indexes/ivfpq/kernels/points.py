"""Rounding rows to the points that linking compares."""

from pqdb.indexes.ivfpq.kernels.linking_structs import (
    POINT_EXCESS,
    POINT_SQUARE,
    POINT_STEP,
    POINT_TRAITS,
    Points,
)
from pqdb.indexes.ivfpq.kernels.prepare import dot
from pqdb.kernels.abi import Float32s, Int64s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import (
    advance,
    floats64,
    ints64,
    lane_numbers64,
    larger,
    load_bytes64,
    load_floats64,
    smaller,
    square_root,
    store,
    total,
    where,
)

_MIDDLE = 7.5  # the nibble that would stand for 0
_STEP = 0.335  # in standard deviations: the best for 16 even levels of a normal variable


@helper
def round_point(points: Points, slot: int, row: Float32s, width: int, padded_width: int) -> None:
    """The point keeps the row's length. Its nibbles past `width` are 0."""
    stride, square = points.stride, dot(row, row, padded_width)
    nibbles, gain = advance(points.nibbles, slot * stride), 1 / (_STEP * square_root(square / width) + 1e-30)
    sums, squares = floats64(0), floats64(0)
    for i in range(0, padded_width, 64):
        levels = ints64(smaller(larger(load_floats64(row, i) * gain + (_MIDDLE + 0.5), 0), 15))
        levels = where(lane_numbers64() > width - i - 1, 0, levels)
        sums, squares = sums + levels, squares + levels * levels
        if i < stride:
            store(nibbles, i, levels)
        else:
            store(nibbles, i - stride, (levels << 4) + load_bytes64(nibbles, i - stride))
    traits, excess = (
        advance(points.traits, POINT_TRAITS * slot),
        _MIDDLE * (total(sums) - width * _MIDDLE / 2),
    )
    traits[POINT_STEP] = square_root(square / (total(squares) - 2 * excess))
    traits[POINT_SQUARE], traits[POINT_EXCESS] = square, excess


def round_points(points: Points, slots: Int64s, rows: Float32s, count: int, width: int) -> int:
    """The rows are padded with zeros to a multiple of 64."""
    padded_width = (width + 63) & -64
    for i in range(count):
        round_point(points, int64(slots[i]), advance(rows, i * padded_width), width, padded_width)
    return 0
