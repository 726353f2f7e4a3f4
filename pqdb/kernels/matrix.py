"""Rows times a matrix, four rows by one tile at a time, so that the sums stay in registers.

`scratch` holds CHUNK_ROWS rows as bytes, each padded to 16, and `steps` what 1 stands for in each.
"""

from typing import Any

import numpy as np

from pqdb.kernels.abi import CHUNK_ROWS, FAR, Float32s, Int32s, Matrix, UInt8s
from pqdb.kernels.compiler import float32, helper
from pqdb.kernels.isa import BYTE_MIDDLE, add_quad_products
from pqdb.kernels.lanes import (
    TILE,
    advance,
    floats16,
    floats64,
    int_tile,
    larger,
    least,
    load_floats16,
    load_floats64,
    load_tile,
    lowest_bit,
    most,
    smaller,
    store,
    tile,
    where,
)


@helper
def round_to_bytes(values: Float32s, count: int, out: UInt8s) -> float:
    """Write values as unsigned bytes around BYTE_MIDDLE, and return what 1 stands for."""
    reaches = floats16(1e-30)
    for i in range(0, count - 15, 16):
        some = load_floats16(values, i)
        reaches = larger(reaches, larger(some, some * -1))
    reach = most(reaches)
    for i in range(count & -16, count):
        reach = max(reach, abs(values[i]))
    gain = float32(BYTE_MIDDLE - 1) / reach
    for i in range(0, count - 15, 16):
        store(out, i, load_floats16(values, i) * gain + (BYTE_MIDDLE + 0.5))
    for i in range(count & -16, count):
        out[i] = np.uint8(values[i] * gain + (BYTE_MIDDLE + 0.5))
    return float32(1) / gain


@helper
def round_chunk(rows: Float32s, count: int, matrix: Matrix, scratch: UInt8s, steps: Float32s) -> None:
    for row in range(count if matrix.rough else 0):
        out = advance(scratch, row * ((matrix.dim + 15) & -16))
        steps[row] = round_to_bytes(advance(rows, row * matrix.dim), matrix.dim, out)


@helper
def four_products(rows: Float32s, first: int, count: int, matrix: Matrix, column: int) -> Any:
    """Each of four rows times a tile. Past the last row, that one is repeated."""
    last, dim = count - 1, matrix.dim
    w, x = advance(rows, first * dim), advance(rows, min(first + 1, last) * dim)
    y, z = advance(rows, min(first + 2, last) * dim), advance(rows, min(first + 3, last) * dim)
    a = b = c = d = tile(0)
    columns = advance(matrix.tiles, column * dim)
    for i in range(dim):
        values = load_tile(columns, i * TILE)
        a, b, c, d = values * w[i] + a, values * x[i] + b, values * y[i] + c, values * z[i] + d
    return a, b, c, d


@helper
def four_rough_products(scratch: UInt8s, steps: Float32s, first: int, matrix: Matrix, column: int) -> Any:
    stride, depth = (matrix.dim + 15) & -16, (matrix.dim + 3) & -4
    rows, columns = advance(scratch, first * stride), advance(matrix.small_tiles, column * depth)
    a = b = c = d = int_tile(load_tile(matrix.sums, column) * -BYTE_MIDDLE)
    for i in range(0, depth, 4):
        values = advance(columns, i * TILE)
        a = add_quad_products(a, advance(rows, i), values)
        b = add_quad_products(b, advance(rows, stride + i), values)
        c = add_quad_products(c, advance(rows, 2 * stride + i), values)
        d = add_quad_products(d, advance(rows, 3 * stride + i), values)
    units = load_tile(matrix.steps, column)
    return (
        tile(a) * units * steps[first],
        tile(b) * units * steps[first + 1],
        tile(c) * units * steps[first + 2],
        tile(d) * units * steps[first + 3],
    )


@helper
def pick(four: Any, i: int) -> Any:
    """four[i], without the bounds check that would have to raise."""
    return four[0] if i == 0 else four[1] if i == 1 else four[2] if i == 2 else four[3]


def multiply(rows: Float32s, count: int, matrix: Matrix, out: Float32s) -> int:
    """out [count][matrix.size] = rows times a float32 matrix."""
    for chunk in range(0, count, CHUNK_ROWS):
        for column in range(0, matrix.size, TILE):
            for first in range(chunk, min(chunk + CHUNK_ROWS, count), 4):
                four = four_products(rows, first, count, matrix, column)
                for i in range(4):
                    store(out, min(first + i, count - 1) * matrix.size + column, pick(four, i))
    return 0


@helper
def pick_lowest(minima: Float32s, labels: Int32s, keep: int) -> None:
    """The columns of the `keep` lowest of 64 scores, which their 64 columns follow."""
    scores, columns = load_floats64(minima, 0), load_floats64(minima, 64)
    for i in range(keep):
        column = least(where(~(scores == least(scores)), FAR, columns))
        labels[i], scores = column, where(columns == column, FAR, scores)


def nearest(
    rows: Float32s,
    count: int,
    matrix: Matrix,
    scratch: UInt8s,
    steps: Float32s,
    squares: Float32s,
    numbers: Float32s,
    keep: int,
    minima: Float32s,
    labels: Int32s,
) -> int:
    """Each row's nearest codeword, given -2 codewords as the matrix, their squared norms and numbers.

    Codewords are dealt into 64 classes, whose winners `minima` [CHUNK_ROWS][2][64] follows without a branch.
    So the `keep` - 1 runners-up are those of other classes.
    """
    for chunk in range(0, count, CHUNK_ROWS):
        some, size = advance(rows, chunk * matrix.dim), min(CHUNK_ROWS, count - chunk)
        round_chunk(some, size, matrix, scratch, steps)
        for row in range(size):
            store(minima, 128 * row, floats64(FAR))
            store(minima, 128 * row + 64, floats64(0))
        for column in range(0, matrix.size, TILE):
            columns = load_tile(numbers, column)
            for first in range(0, size, 4):
                if matrix.rough:
                    four = four_rough_products(scratch, steps, first, matrix, column)
                else:
                    four = four_products(some, first, size, matrix, column)
                for i in range(4):
                    values, at = pick(four, i) + load_tile(squares, column), 128 * (first + i) + (column & 63)
                    lowest = load_tile(minima, at)
                    store(minima, at + 64, where(values < lowest, columns, load_tile(minima, at + 64)))
                    store(minima, at, smaller(values, lowest))
        for row in range(size):
            pick_lowest(advance(minima, 128 * row), advance(labels, (chunk + row) * keep), keep)
    return 0


def pairs_under(
    rows: Float32s,
    count: int,
    matrix: Matrix,
    scratch: UInt8s,
    steps: Float32s,
    offsets: Float32s,
    bounds: Float32s,
    pairs: Int32s,
    scores: Float32s,
) -> int:
    """List (row, column) wherever offset + row . column < the column's bound. Returns how many."""
    found, spare = 0, count * matrix.size  # `scores` has room for every pair, and one tile more
    for chunk in range(0, count, CHUNK_ROWS):
        some, size = advance(rows, chunk * matrix.dim), min(CHUNK_ROWS, count - chunk)
        round_chunk(some, size, matrix, scratch, steps)
        for column in range(0, matrix.size, TILE):
            for first in range(0, size, 4):
                if matrix.rough:
                    four = four_rough_products(scratch, steps, first, matrix, column)
                else:
                    four = four_products(some, first, size, matrix, column)
                for i in range(4):
                    values = pick(four, i) + offsets[chunk + min(first + i, size - 1)]
                    under = values < load_tile(bounds, column) if first + i < size else 0
                    if under:
                        store(scores, spare, values)
                    while under:
                        lane = lowest_bit(under)
                        pairs[2 * found], pairs[2 * found + 1] = chunk + first + i, column + lane
                        scores[found] = scores[spare + lane]
                        found += 1
                        under &= under - 1
    return found
