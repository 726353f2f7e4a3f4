"""In kernels: a query's distance to one row, in any form. l2 is left squared.

Sums of plain values are float64, in which no float32 input overflows or vanishes. Those functions fetch
`line` bytes of the row at `ahead` every 16 values.
"""

from typing import Any

from pqdb.kernels.abi import Float32s, Float64s
from pqdb.kernels.compiler import float32, float64, helper, int64
from pqdb.kernels.lanes import (
    address_of,
    bytes_at,
    count_bits,
    doubles16,
    floats64,
    floats_at,
    int8s_at,
    load_doubles16,
    load_floats64,
    load_row1,
    load_row16,
    prefetch,
    square_root,
    store,
    total,
    uint16s_at,
)
from pqdb.kernels.popcount import differing_bits
from pqdb.kernels.trellis import anchor_of, decode_run, gain_of, rotate_direction
from pqdb.kernels.trellis_structs import RUN
from pqdb.rows.structs import COSINE, HAMMING, L2, Vectors
from pqdb.values.forms import COMPRESSED, FLOAT16, FLOAT32, INT8


@helper
def products(query: Any, row: Any, dim: int, ahead: int, line: int) -> tuple[float, float]:
    """query . row and row . row."""
    dots, squares = doubles16(0), doubles16(0)
    for i in range(0, dim - 15, 16):
        prefetch(ahead + (i >> 4) * line)
        values = load_row16(row, i)
        dots += values * load_doubles16(query, i)
        squares += values * values
    dot, square = total(dots), total(squares)
    for i in range(dim & -16, dim):
        value = load_row1(row, i)
        dot, square = dot + value * query[i], square + value * value
    return dot, square


@helper
def from_products(metric: int, dot: float, square: float, query_square: float) -> float:
    if metric == COSINE:
        return min(max(1 - dot / square_root(max(square * query_square, 1e-300)), 0.0), 2.0)
    return -dot


@helper
def to_values(space: Vectors, query: Any, query_square: float, row: Any, ahead: int, line: int) -> float:
    dim = space.dim
    if space.metric == L2:
        squares = doubles16(0)
        for i in range(0, dim - 15, 16):
            prefetch(ahead + (i >> 4) * line)
            gaps = load_row16(row, i) - load_doubles16(query, i)
            squares += gaps * gaps
        square = total(squares)
        for i in range(dim & -16, dim):
            gap = load_row1(row, i) - query[i]
            square += gap * gap
        return square
    dot, square = products(query, row, dim, ahead, line)
    return from_products(space.metric, dot, square, query_square)


@helper
def to_compressed(space: Vectors, direction: Float32s, query_square: float, row: int, ahead: int) -> float:
    """In float32. Under l2, row and query are first scaled alike, so that no square overflows or vanishes."""
    for offset in range(0, space.row_bytes + 63, 64):
        prefetch(ahead + min(offset, space.row_bytes - 1))
    decoder, dots, squares = space.decoder, floats64(0), floats64(0)
    anchor, length = anchor_of(decoder, row), square_root(query_square)
    shrink = float32(1 / max(length + decoder.anchor_reaches[anchor] + gain_of(row, 0), 1e-37))
    shrunk_length = float32(length * shrink)
    for first in range(0, decoder.width, RUN):
        values, asked = decode_run(decoder, row, anchor, first), load_floats64(direction, first)
        if space.metric == L2:
            values = values * shrink - asked * shrunk_length
        else:
            dots += values * asked
        squares += values * values
    if space.metric == L2:
        return total(squares) / (float64(shrink) * shrink)
    return from_products(space.metric, total(dots) * length, float64(total(squares)), query_square)


@helper
def prepare_direction(space: Vectors, query: Float32s, direction: Float32s) -> None:
    decoder, squares = space.decoder, floats64(0)
    square = products(query, query, space.dim, address_of(query), int64(0))[1]
    rotate_direction(decoder, query, space.dim, square_root(square), direction)
    if space.metric == COSINE:  # the rounded axes change its length a little
        for first in range(0, decoder.width, RUN):
            squares += load_floats64(direction, first) * load_floats64(direction, first)
        stretch = float32(1 / square_root(max(float64(total(squares)), 1e-30)))
        for first in range(0, decoder.width, RUN):
            store(direction, first, load_floats64(direction, first) * stretch)


@helper
def to_stored(
    space: Vectors, query: Any, query_square: float, prepared: Float64s, row: int, ahead: int
) -> float:
    """To the row at an address in a block. `prepared` is from `prepare_query`."""
    if space.form == FLOAT32:
        return to_values(space, query, query_square, floats_at(row), ahead, int64(64))
    if space.form == FLOAT16:
        return to_values(space, query, query_square, uint16s_at(row), ahead, int64(32))
    if space.form == COMPRESSED:
        return to_compressed(space, floats_at(address_of(prepared)), query_square, row, ahead)
    if space.metric == HAMMING:
        return differing_bits(bytes_at(row), bytes_at(address_of(prepared)), space.dim) / space.bit_count
    if space.form == INT8:
        return to_values(space, query, query_square, int8s_at(row), ahead, int64(16))
    return to_values(space, query, query_square, bytes_at(row), ahead, int64(16))


@helper
def to_recent(space: Vectors, query: Any, query_square: float, row: Float32s) -> float:
    """To a row of the tail, which is float32 whatever the form."""
    if space.metric != HAMMING:
        return to_values(space, query, query_square, row, address_of(row), int64(0))
    count = int64(0)
    for i in range(space.dim):
        count += count_bits(int64(row[i]) ^ int64(query[i]))
    return count / space.bit_count


def prepare_query(space: Vectors, query: Float32s, prepared: Float64s) -> int:
    """Put a finite query in the form of the stored rows, if that is not plain values. 0 if it is no hash."""
    if space.form == COMPRESSED:
        prepare_direction(space, query, floats_at(address_of(prepared)))
    if space.metric == HAMMING:
        packed = bytes_at(address_of(prepared))
        for i in range(space.dim):
            packed[i] = int64(min(max(query[i], 0.0), 255.0))
            if packed[i] != query[i]:
                return 0
        return int64(packed[space.dim - 1] & ((1 << 8 * space.dim - space.bit_count) - 1) == 0)
    return 1


prepare_into = helper(prepare_query)
