"""Kernels for training and encoding, over float32 rows that lie side by side."""

from pqdb.kernels.abi import CLIP, FAR, Float32s, Float64s, Int8s, Int32s, Int64s, UInt8s
from pqdb.kernels.compiler import float64
from pqdb.kernels.lanes import (
    advance,
    doubles16,
    floats16,
    floats64,
    ints64,
    larger,
    load_doubles16,
    load_floats16,
    load_floats64,
    smaller,
    square_root,
    store,
    total,
    where,
)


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
        error = float64(total(squares)) if dim >= 16 else 0.0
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
                square += float64(values[i]) * values[i]
            stretch = 1 / square_root(max(square, 1e-200))
        for i in range(0, dim - 15, 16):
            some = (load_doubles16(values, i) * stretch - load_doubles16(centre, i)) * scale
            store(out, row * dim + i, larger(smaller(some, CLIP), -CLIP))
        for i in range(dim & -16, dim):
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
    """A subspace's columns are consecutive. `codebooks` and `out` have room for 16 values more."""
    for row in range(count):
        for subspace in range(subspaces):
            codeword = advance(codebooks, (subspace * size + codes[row * subspaces + subspace]) * depth)
            for i in range(0, depth, 16):  # what goes past its columns, the next one overwrites
                store(out, row * dim + columns[subspace * depth] + i, load_floats16(codeword, i))
    return 0


def second_cells(
    rows: Float32s,
    count: int,
    dim: int,
    centroids: Int8s,
    steps: Float32s,
    nearest: Int32s,
    choices: int,
    weight: float,
    second: Int32s,
) -> int:
    """Among each row's nearest cells after the first, the one whose residual is short and most at right
    angles to the first's."""
    for row in range(count):
        values, own = advance(rows, row * dim), advance(centroids, nearest[row * choices] * dim)
        own_step = steps[nearest[row * choices]]
        own_square, lowest, second[row] = 1e-30, FAR, nearest[row * choices]
        for choice in range(choices):
            cell = nearest[row * choices + choice]
            other, step = advance(centroids, cell * dim), steps[cell]
            squares, dots = floats16(0), floats16(0)
            for i in range(0, dim - 15, 16):
                some = load_floats16(values, i)
                gaps = some - load_floats16(other, i) * step
                squares, dots = gaps * gaps + squares, gaps * (some - load_floats16(own, i) * own_step) + dots
            square, along = total(squares), total(dots)
            for i in range(dim & -16, dim):
                gap = values[i] - other[i] * step
                square, along = square + gap * gap, along + gap * (values[i] - own[i] * own_step)
            if choice == 0:
                own_square += square
                continue
            loss = square + weight * along * along / own_square
            if loss < lowest:
                lowest, second[row] = loss, cell
    return 0
