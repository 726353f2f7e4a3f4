"""MaxSim of a query with rows: from their centroids, from their product codes, and exactly."""

from typing import Any

from numba import types

from pqdb.indexes.maxsim.structs import (
    BLOCK_ROWS,
    CELLS_AT_ONCE,
    CODEWORDS,
    ROW_HEADER,
    VECTORS_AT_ONCE,
    Codebooks,
    Columns,
    Tables,
    group_size,
)
from pqdb.kernels.abi import FAR, Float32s, Int64s
from pqdb.kernels.compiler import float32, helper
from pqdb.kernels.isa import BYTE_MIDDLE, add_quad_products
from pqdb.kernels.lanes import (
    advance,
    bytes_at,
    family,
    floats16,
    floats_at,
    int8s_at,
    int32s_at,
    larger,
    load_floats16,
    load_row1,
    load_row16,
    prefetch,
    smaller,
    square_root,
    store,
    total,
    uint16s_at,
)
from pqdb.kernels.matrix import pick, round_to_bytes
from pqdb.values.forms import FLOAT16, FLOAT32, INT8
from pqdb.values.metrics import COSINE, L2

GROUP = group_size()
floats, load_floats = family(types.float32, GROUP)
ints, _ = family(types.int32, GROUP)
shorts, load_shorts = family(types.int16, GROUP)
octets, load_octets = family(types.uint8, GROUP)

_ZERO = 128  # in the table of cells, which is unsigned
_FINE = 16  # steps of the table of codes, in one step of the table of cells
_MOST_SUM = 28_000  # of a vector's entries for its codes, so that int16 holds them and its cell's
_CACHE_LINE = 64


# Exactly


@helper
def _widen(stored: Any, first: int, dim: int, out: Float32s) -> None:
    for i in range(0, dim - 15, 16):
        store(out, i, load_row16(stored, first + i))
    for i in range(dim & -16, dim):
        out[i] = load_row1(stored, first + i)


@helper
def _vector(query: Columns, address: int, number: int, place: int) -> Float32s:
    """One of the vectors that lie at an address, as float32: in place, or at a place in the scratch."""
    first, out = number * query.dim, advance(query.scratch, place * query.dim)
    if query.form == FLOAT32:
        return advance(floats_at(address), first)
    if query.form == FLOAT16:
        _widen(uint16s_at(address), first, query.dim, out)
    elif query.form == INT8:
        _widen(int8s_at(address), first, query.dim, out)
    else:
        _widen(bytes_at(address), first, query.dim, out)
    return out


@helper
def _gain(query: Columns, vector: Float32s) -> float:
    """What its products are multiplied by: under cosine, one over its length."""
    if query.metric != COSINE:
        return float32(1)
    squares = floats16(0)
    for i in range(0, query.dim - 15, 16):
        some = load_floats16(vector, i)
        squares = some * some + squares
    square = 0.0 + total(squares)
    for i in range(query.dim & -16, query.dim):
        square += vector[i] * vector[i]
    return float32(1 / square_root(square))


@helper
def _products(columns: Float32s, dim: int, four: Any, ahead: int) -> Any:
    """Meanwhile the next four vectors, at `ahead`, come from memory."""
    w, x, y, z = four
    a = b = c = d = floats(0)
    for i in range(dim):
        prefetch(ahead + 4 * VECTORS_AT_ONCE * i)
        values = load_floats(columns, i * GROUP)
        a, b, c, d = values * w[i] + a, values * x[i] + b, values * y[i] + c, values * z[i] + d
    return a, b, c, d


@helper
def _minus_squares(columns: Float32s, dim: int, four: Any) -> Any:
    w, x, y, z = four
    a = b = c = d = floats(0)
    for i in range(dim):
        values = load_floats(columns, i * GROUP)
        e, f, g, h = values - w[i], values - x[i], values - y[i], values - z[i]
        a, b, c, d = a - e * e, b - f * f, c - g * g, d - h * h
    return a, b, c, d


def measure(query: Columns, pieces: Int64s, count: int, best: Float32s) -> int:
    """Raise best [rows][groups][GROUP] to the products, or under l2 to minus the squared distances.

    `pieces` [count][3] has the address of some vectors, their number, and their row.
    """
    dim = query.dim
    for piece in range(count):
        address, last, row = pieces[3 * piece], pieces[3 * piece + 1] - 1, pieces[3 * piece + 2]
        for first in range(0, last + 1, VECTORS_AT_ONCE):  # past the last vector, that one is repeated
            w, x = _vector(query, address, first, 0), _vector(query, address, min(first + 1, last), 1)
            y = _vector(query, address, min(first + 2, last), 2)
            z = _vector(query, address, min(first + 3, last), 3)
            gains = _gain(query, w), _gain(query, x), _gain(query, y), _gain(query, z)
            ahead = address + (first + VECTORS_AT_ONCE) * query.row_bytes
            for group in range(query.groups):
                columns, at = advance(query.values, group * dim * GROUP), (row * query.groups + group) * GROUP
                if query.metric == L2:
                    a, b, c, d = _minus_squares(columns, dim, (w, x, y, z))
                else:
                    a, b, c, d = _products(columns, dim, (w, x, y, z), ahead)
                highest = larger(larger(a * gains[0], b * gains[1]), larger(c * gains[2], d * gains[3]))
                store(best, at, larger(highest, load_floats(best, at)))
    return 0


# Tables


def round_centroids(model: Codebooks, centroids: Float32s) -> int:
    for cell in range(model.cells):
        at = cell * model.width
        model.centroid_steps[cell] = round_to_bytes(
            advance(centroids, at), model.width, advance(model.centroids, at)
        )
    return 0


@helper
def _fill_cells(tables: Tables, group: int) -> None:
    model = tables.model
    width, out = model.width, advance(tables.cells, group * model.cells * GROUP)
    small = advance(tables.small, group * width * GROUP)
    start = ints(load_floats(tables.small_sums, group * GROUP) * -BYTE_MIDDLE)
    steps = load_floats(tables.small_steps, group * GROUP) * (1 / model.unit)
    for first in range(0, model.cells, CELLS_AT_ONCE):
        centroids = advance(model.centroids, first * width)
        a = b = c = d = start
        for i in range(0, width, 4):
            values = advance(small, i * GROUP)
            a = add_quad_products(a, advance(centroids, i), values)
            b = add_quad_products(b, advance(centroids, width + i), values)
            c = add_quad_products(c, advance(centroids, 2 * width + i), values)
            d = add_quad_products(d, advance(centroids, 3 * width + i), values)
        for i in range(CELLS_AT_ONCE):
            entries = floats(pick((a, b, c, d), i)) * steps * model.centroid_steps[first + i] + (_ZERO + 0.5)
            store(out, (first + i) * GROUP, smaller(larger(entries, 0), 255))


@helper
def _fill_codes(tables: Tables, group: int) -> None:
    model = tables.model
    depth, gain, limit = model.depth, float32(_FINE / model.unit), float32(_MOST_SUM / model.subspaces)
    rotated = advance(tables.rotated, group * model.dim * GROUP)
    for subspace in range(model.subspaces):
        columns = advance(model.columns, subspace * depth)
        out = advance(tables.codes, (group * model.subspaces + subspace) * CODEWORDS * GROUP)
        for first in range(0, CODEWORDS, 4):
            words = advance(model.codewords, (subspace * CODEWORDS + first) * depth)
            a = b = c = d = floats(0)
            for i in range(depth):
                values = load_floats(rotated, columns[i] * GROUP)
                a, b = values * words[i] + a, values * words[depth + i] + b
                c, d = values * words[2 * depth + i] + c, values * words[3 * depth + i] + d
            for i in range(4):
                store(out, (first + i) * GROUP, smaller(larger(pick((a, b, c, d), i) * gain, -limit), limit))


def fill_tables(tables: Tables) -> int:
    for group in range(tables.groups):
        _fill_cells(tables, group)
        _fill_codes(tables, group)
    return 0


# From the codes, whose layout is in codes.py


@helper
def _part(tables: Tables, slot: int, which: int) -> tuple[int, int]:
    """Where a row's coarse part (0) or fine part (1) starts and ends."""
    block, place = tables.blocks[slot // BLOCK_ROWS], which * BLOCK_ROWS + slot % BLOCK_ROWS
    edges = int32s_at(block)
    return block + edges[place], block + edges[place + 1]


@helper
def _prefetch_part(tables: Tables, slot: int, which: int) -> None:
    start, stop = _part(tables, slot, which)
    for address in range(start, stop, _CACHE_LINE):
        prefetch(address)


@helper
def _offset_share(tables: Tables, coarse: int) -> float:
    """What a row's offset adds to its MaxSim. It is the same in all its vectors, so no maximum is needed."""
    offset, sums = int8s_at(coarse + ROW_HEADER), floats16(0)
    for i in range(0, tables.model.width, 16):
        sums = load_floats16(offset, i) * load_floats16(tables.summed, i) + sums
    return total(sums) * floats_at(coarse)[1]


def gather(tables: Tables, slots: Int64s, count: int, out: Float32s) -> int:
    """Estimate each row's MaxSim from its offset and its vectors' centroids. FAR for a row without codes."""
    model = tables.model
    for row in range(count):
        _prefetch_part(tables, slots[min(row + 2, count - 1)], 0)
        coarse, end = _part(tables, slots[row], 0)
        if coarse == end:
            out[row] = FAR
            continue
        length, cells = int32s_at(coarse)[0], uint16s_at(coarse + ROW_HEADER + model.width)
        sums = floats(0)
        for group in range(tables.groups):
            table = advance(tables.cells, group * model.cells * GROUP)
            a = b = c = d = octets(0)
            for i in range(0, length - 3, 4):
                a = larger(a, load_octets(table, cells[i] * GROUP))
                b = larger(b, load_octets(table, cells[i + 1] * GROUP))
                c = larger(c, load_octets(table, cells[i + 2] * GROUP))
                d = larger(d, load_octets(table, cells[i + 3] * GROUP))
            for i in range(length & -4, length):
                a = larger(a, load_octets(table, cells[i] * GROUP))
            best = floats(larger(larger(a, b), larger(c, d))) - _ZERO
            sums = best * load_floats(tables.weights, group * GROUP) + sums
        out[row] = total(sums) * model.unit + _offset_share(tables, coarse)
    return 0


def refine(tables: Tables, slots: Int64s, count: int, out: Float32s) -> int:
    """The same, with each vector's product codes too. One look-up serves a whole group of the query."""
    model = tables.model
    subspaces = model.subspaces
    for row in range(count):
        _prefetch_part(tables, slots[min(row + 1, count - 1)], 1)
        coarse, end = _part(tables, slots[row], 0)
        if coarse == end:
            out[row] = FAR
            continue
        length, cells = int32s_at(coarse)[0], uint16s_at(coarse + ROW_HEADER + model.width)
        fine, sums = bytes_at(_part(tables, slots[row], 1)[0]), floats(0)
        for group in range(tables.groups):
            by_cell = advance(tables.cells, group * model.cells * GROUP)
            by_code = advance(tables.codes, group * subspaces * CODEWORDS * GROUP)
            best = shorts(-_MOST_SUM)
            for i in range(length):
                codes, score = advance(fine, i * subspaces), load_shorts(by_cell, cells[i] * GROUP) * _FINE
                for subspace in range(subspaces):
                    score += load_shorts(by_code, (subspace * CODEWORDS + codes[subspace]) * GROUP)
                best = larger(best, score)
            sums = (floats(best) - _ZERO * _FINE) * load_floats(tables.weights, group * GROUP) + sums
        out[row] = total(sums) * (model.unit / _FINE) + _offset_share(tables, coarse)
    return 0
