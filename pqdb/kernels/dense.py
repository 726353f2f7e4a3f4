"""Kernels for training, encoding and joins, over float32 rows that lie side by side.

A tiled matrix is stored [columns / TILE][dim][TILE], so that four rows times one tile stay in registers.
"""

from typing import Any

import numpy as np

from pqdb.kernels.compiler import helper
from pqdb.kernels.lanes import (
    TILE,
    advance,
    doubles16,
    floats16,
    floats64,
    ints64,
    least,
    load_doubles16,
    load_floats16,
    load_floats64,
    load_tile,
    lowest_bit,
    smaller,
    square_root,
    store,
    tile,
    total,
    where,
)
from pqdb.kernels.shapes import CLIP, FAR, Float32s, Float64s, Int32s, Int64s, UInt8s

_ROWS_IN_CACHE = 96


@helper
def four_products(rows: Float32s, first: int, count: int, dim: int, columns: Float32s, start: Any) -> Any:
    """`start` plus each of four rows times a tile. Past the last row, that one is repeated."""
    last = count - 1
    w, x = advance(rows, first * dim), advance(rows, min(first + 1, last) * dim)
    y, z = advance(rows, min(first + 2, last) * dim), advance(rows, min(first + 3, last) * dim)
    a, b, c, d = start, start, start, start
    for i in range(dim):
        column = load_tile(columns, i * TILE)
        a, b, c, d = column * w[i] + a, column * x[i] + b, column * y[i] + c, column * z[i] + d
    return a, b, c, d


@helper
def pick(four: Any, i: int) -> Any:
    """four[i], without the bounds check that would have to raise."""
    return four[0] if i == 0 else four[1] if i == 1 else four[2] if i == 2 else four[3]


def multiply(rows: Float32s, count: int, dim: int, tiles: Float32s, width: int, out: Float32s) -> int:
    """out [count][width] = rows times a tiled matrix."""
    for chunk in range(0, count, _ROWS_IN_CACHE):
        for column in range(0, width, TILE):
            for first in range(chunk, min(chunk + _ROWS_IN_CACHE, count), 4):
                four = four_products(rows, first, count, dim, advance(tiles, column * dim), tile(0))
                for i in range(4):
                    store(out, min(first + i, count - 1) * width + column, pick(four, i))
    return 0


def nearest_tiled(
    rows: Float32s,
    count: int,
    dim: int,
    tiles: Float32s,
    squares: Float32s,
    size: int,
    scores: Float32s,
    labels: Int32s,
) -> int:
    """Label each row with its nearest codeword, given -2 codewords tiled and their squared norms."""
    for row in range(count):
        scores[row], labels[row] = FAR, 0
    for chunk in range(0, count, _ROWS_IN_CACHE):
        for column in range(0, size, TILE):
            start = load_tile(squares, column)
            for first in range(chunk, min(chunk + _ROWS_IN_CACHE, count), 4):
                four = four_products(rows, first, count, dim, advance(tiles, column * dim), start)
                for i in range(4):
                    row, values = min(first + i, count - 1), pick(four, i)
                    if values < scores[row]:
                        scores[row] = least(values)
                        labels[row] = column + lowest_bit(values == scores[row])
    return 0


def pairs_under(
    rows: Float32s,
    offsets: Float32s,
    count: int,
    dim: int,
    tiles: Float32s,
    bounds: Float32s,
    size: int,
    pairs: Int32s,
    scores: Float32s,
) -> int:
    """List (row, column) wherever offset + row . column < the column's bound. Returns how many."""
    found, spare = 0, count * size  # `scores` has room for every pair, and one tile more
    for chunk in range(0, count, _ROWS_IN_CACHE):
        for column in range(0, size, TILE):
            for first in range(chunk, min(chunk + _ROWS_IN_CACHE, count), 4):
                four = four_products(rows, first, count, dim, advance(tiles, column * dim), tile(0))
                for i in range(4):
                    values = pick(four, i) + offsets[min(first + i, count - 1)]
                    under = values < load_tile(bounds, column) if first + i < count else 0
                    if under:
                        store(scores, spare, values)
                    while under:
                        lane = lowest_bit(under)
                        pairs[2 * found], pairs[2 * found + 1] = first + i, column + lane
                        scores[found] = scores[spare + lane]
                        found += 1
                        under &= under - 1
    return found


def nearest_in_subspaces(
    rows: Float32s,
    count: int,
    dim: int,
    columns: Int32s,
    subspaces: int,
    depth: int,
    codebooks: Float32s,
    size: int,
    scratch: Float32s,
    labels: Int32s,
) -> int:
    """labels [subspaces][count padded to 64]: nearest codewords, found for 64 rows at a time.

    Subspace s takes the dimensions columns[s], of which those under 0 are padding.
    """
    padded = (count + 63) & -64
    for first in range(0, count, 64):
        for subspace in range(subspaces):
            used = 0
            while used < depth and columns[subspace * depth + used] >= 0:
                source = advance(rows, first * dim + columns[subspace * depth + used])
                for lane in range(min(64, count - first)):
                    scratch[64 * used + lane] = source[lane * dim]
                used += 1
            best, label = floats64(FAR), ints64(0)
            for code in range(size):
                codeword, squares = advance(codebooks, (subspace * size + code) * depth), floats64(0)
                for i in range(used):
                    gaps = load_floats64(scratch, 64 * i) - codeword[i]
                    squares += gaps * gaps
                label, best = where(squares < best, code, label), smaller(squares, best)
            store(labels, subspace * padded + first, label)
    return 0


def tally(
    rows: Float32s,
    count: int,
    dim: int,
    labels: Int32s,
    codebook: Float32s,
    sums: Float64s,
    sizes: Int64s,
    errors: Float64s,
) -> int:
    """Add each row to its codeword's sum and size, and note its squared distance from the codeword."""
    for row in range(count):
        values, start = advance(rows, row * dim), labels[row] * dim
        squares = floats16(0)
        for i in range(0, dim - 15, 16):
            some = load_floats16(values, i)
            gaps = some - load_floats16(codebook, start + i)
            squares += gaps * gaps
            store(sums, start + i, load_doubles16(sums, start + i) + some)
        error = np.float64(total(squares)) if dim >= 16 else 0.0
        for i in range(dim & -16, dim):
            gap = values[i] - codebook[start + i]
            error += gap * gap
            sums[start + i] += values[i]
        errors[row] = error
        sizes[labels[row]] += 1
    return 0


def centre_rows(
    rows: Float32s, count: int, dim: int, normalise: int, centre: Float64s, scale: float, out: Float32s
) -> int:
    """out = (row, or its direction, - centre) * scale, in float64 until the result is rounded."""
    for row in range(count):
        values, stretch = advance(rows, row * dim), 1.0
        if normalise:
            squares = doubles16(0)
            for i in range(0, dim - 15, 16):
                squares += load_doubles16(values, i) * load_doubles16(values, i)
            square = total(squares)
            for i in range(dim & -16, dim):
                square += np.float64(values[i]) * values[i]
            stretch = 1 / square_root(max(square, 1e-200))
        for i in range(dim):
            moved = (values[i] * stretch - centre[i]) * scale
            out[row * dim + i] = CLIP if moved > CLIP else -CLIP if moved < -CLIP else moved
    return 0


def decode(
    codes: UInt8s,
    count: int,
    subspaces: int,
    columns: Int32s,
    depth: int,
    codebooks: Float32s,
    size: int,
    dim: int,
    out: Float32s,
) -> int:
    for row in range(count):
        for subspace in range(subspaces):
            codeword = advance(codebooks, (subspace * size + codes[row * subspaces + subspace]) * depth)
            for i in range(depth):
                if columns[subspace * depth + i] >= 0:
                    out[row * dim + columns[subspace * depth + i]] = codeword[i]
    return 0


def second_cells(
    rows: Float32s,
    count: int,
    dim: int,
    centroids: Float32s,
    first: Int32s,
    nearby: Int32s,
    choices: int,
    weight: float,
    second: Int32s,
    losses: Float32s,
) -> int:
    """Among the cells near each row's own, the one whose residual is short and most at right angles."""
    for row in range(count):
        values, own = advance(rows, row * dim), advance(centroids, first[row] * dim)
        own_square = 1e-30
        for i in range(dim):
            own_square += (values[i] - own[i]) * (values[i] - own[i])
        losses[row], second[row] = FAR, first[row]
        for choice in range(choices):
            cell = nearby[first[row] * choices + choice]
            other = advance(centroids, cell * dim)
            squares, dots = floats16(0), floats16(0)
            for i in range(0, dim - 15, 16):
                some = load_floats16(values, i)
                gaps = some - load_floats16(other, i)
                squares, dots = gaps * gaps + squares, gaps * (some - load_floats16(own, i)) + dots
            square, along = total(squares), total(dots)
            for i in range(dim & -16, dim):
                gap = values[i] - other[i]
                square, along = square + gap * gap, along + gap * (values[i] - own[i])
            loss = (square + weight * along * along / own_square) / own_square
            if loss < losses[row] and cell != first[row]:
                losses[row], second[row] = loss, cell
    return 0
