"""What a query needs before the scan: its place in the index's space, and look-up tables."""

from typing import Any

from pqdb.indexes.ivfpq.kernels.structs import Index, Query, Rows
from pqdb.kernels.abi import CLIP, Float32s, Int8s, UInt8s
from pqdb.kernels.compiler import float32, helper
from pqdb.kernels.isa import BYTE_MIDDLE, add_quad_products
from pqdb.kernels.lanes import (
    advance,
    doubles16,
    floats16,
    floats64,
    ints64,
    larger,
    least,
    load_bfloats64,
    load_doubles16,
    load_floats16,
    load_floats64,
    most,
    smaller,
    square_root,
    store,
    total,
)
from pqdb.kernels.matrix import round_to_bytes
from pqdb.rows.structs import DOT, L2


@helper
def dot(first: Float32s, second: Any, width: int) -> float:
    """`width` is a multiple of 64."""
    sums = floats64(0)
    for i in range(0, width, 64):
        sums += load_floats64(first, i) * load_floats64(second, i)
    return total(sums)


@helper
def byte_products(point: UInt8s, columns: Int8s, quads: int, sums: Float32s) -> Any:
    """A point from `round_to_bytes` times 64 columns of int8, each of which has the given sum."""
    even, odd = ints64(0), ints64(0)  # two sums hide the latency of each
    for quad in range(0, quads, 2):
        even = add_quad_products(even, advance(point, 4 * quad), advance(columns, 256 * quad))
        odd = add_quad_products(odd, advance(point, 4 * quad + 4), advance(columns, 256 * quad + 256))
    return floats64(even + odd) - load_floats64(sums, 0) * BYTE_MIDDLE


@helper
def rotate(query: Query, index: Index, dim: int) -> None:
    """In bytes, unless rounding would move this query too far for cells as tight as this index's."""
    centred, matrix, quads = query.centred, index.rotation, ((dim + 7) & -8) >> 2
    step = round_to_bytes(centred, (dim + 15) & -16, query.point_bytes)
    for start in range(0, index.width, 64):
        if step < index.coarsest_step:
            columns, sums = (
                advance(index.small_rotation, 4 * quads * start),
                advance(index.rotation_sums, start),
            )
            dots = byte_products(query.point_bytes, columns, quads, sums)
            store(query.point, start, dots * load_floats64(index.rotation_steps, start) * step)
            continue
        even, odd = floats64(0), floats64(0)
        for i in range(0, dim, 2):
            even += load_bfloats64(matrix, 0) * centred[i]
            odd += load_bfloats64(matrix, 64) * centred[i + 1]
            matrix = advance(matrix, 128)
        store(query.point, start, even + odd)


@helper
def place_query(query: Query, rows: Rows, index: Index) -> None:
    """Centre, scale and rotate the query as the rows were. Under dot only its direction matters."""
    stretch = 1.0 if rows.metric == L2 else 1 / square_root(max(query.square, 1e-200))
    pull, scale = (0.0, 1.0) if rows.metric == DOT else (1.0, index.scale)
    centred = query.centred if index.rotated else query.point
    products = doubles16(0)
    for i in range(0, rows.dim, 16):  # vector and centre are padded with zeros
        values, centre = load_doubles16(query.vector, i), load_doubles16(index.centre, i)
        store(centred, i, larger(smaller((values * stretch - centre * pull) * scale, CLIP), -CLIP))
        products += values * centre
    if index.rotated:
        rotate(query, index, rows.dim)
    query.point_square = dot(query.point, query.point, index.width)
    whole = dot(centred, centred, (rows.dim + 63) & -64)
    query.lost_square = max(whole - query.point_square, 0.0)
    query.pull, query.reach = pull, 1.0 if rows.metric == DOT else query.point_square
    if rows.metric == DOT:
        query.stretch, query.shift = square_root(query.square) / (2 * index.scale), -total(products)
    else:
        query.stretch = (1.0 if rows.metric == L2 else 0.5) / (index.scale * index.scale)
        query.shift = whole * query.stretch


@helper
def build_tables(query: Query, index: Index) -> None:
    """One byte table of -2 query . codeword a subspace, all on one scale, with zero in the middle."""
    size, books, raw = index.codewords, index.codebooks, query.raw_tables
    point, depth = query.point, index.subspace_dim
    highs, lows, squares = floats16(1e-30), floats16(0), floats16(0)
    for subspace in range(index.subspaces):
        columns = advance(index.columns, subspace * depth)
        for start in range(0, size, 16):
            sums = floats16(0)
            for i in range(depth):
                sums += load_floats16(books, (subspace * depth + i) * size + start) * point[columns[i]]
            store(raw, subspace * size + start, sums)
            highs, lows, squares = larger(highs, sums), smaller(lows, sums), squares + sums * sums
    query.table_energy = total(squares) / size
    middle = 64 if size == 16 else 128  # two 4-bit entries are added within a byte
    query.table_step = max(most(highs), -least(lows)) / (middle - 1)
    gain, tables = float32(1 / query.table_step), query.tables
    for i in range(0, index.subspaces * size, 16):
        store(tables, i, load_floats16(raw, i) * gain + (middle + 0.5))
