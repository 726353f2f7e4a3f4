"""A row's first candidates for edges: the nearest members of its nearest cells.

Many rows *visit* each cell, so its members are turned into the columns of a matrix once, and multiplied by
four visitors at a time. That is several times as fast as measuring pair by pair.
"""

from typing import Any

from pqdb.indexes.ivfpq.kernels.linking_structs import (
    POINT_EXCESS,
    POINT_SQUARE,
    POINT_STEP,
    POINT_TRAITS,
    Points,
    Screening,
)
from pqdb.indexes.ivfpq.kernels.pool import shrink_pool
from pqdb.indexes.ivfpq.kernels.selecting import append_chosen
from pqdb.kernels.abi import FAR, Int32s
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.isa import add_quad_products
from pqdb.kernels.lanes import (
    TILE,
    address_of,
    advance,
    int32s_at,
    int_tile,
    load_bytes64,
    load_tile,
    prefetch,
    store,
    tile,
)
from pqdb.kernels.matrix import pick


@helper
def fetch_point(points: Points, slot: int) -> None:
    prefetch(address_of(advance(points.traits, POINT_TRAITS * slot)))
    for offset in range(0, points.stride, 64):
        prefetch(address_of(points.nibbles) + slot * points.stride + offset)


@helper
def load_columns(work: Screening, points: Points, slots: Int32s, count: int) -> None:
    """Make a tile of so many points. The columns past them lie far from every row."""
    size, quads = TILE * points.stride, int32s_at(address_of(work.columns))
    for column in range(TILE):
        slot = int64(slots[min(column, count - 1)])
        own = int32s_at(address_of(points.nibbles) + slot * points.stride)
        for quad in range(points.stride >> 2):
            quads[quad * TILE + column] = own[quad]
        for trait in range(POINT_TRAITS):
            work.column_traits[trait * TILE + column] = points.traits[POINT_TRAITS * slot + trait]
    for column in range(count, TILE):
        work.column_traits[POINT_SQUARE * TILE + column] = FAR
    for i in range(0, size, 64):
        pairs = load_bytes64(work.columns, i)
        store(work.columns, i, pairs & 15)
        store(work.columns, size + i, pairs >> 4)


@helper
def four_products(work: Screening, width: int, visitors: Int32s) -> Any:
    """Of each visitor's nibbles with those of each column."""
    w, x = advance(work.visitors, visitors[0] * width), advance(work.visitors, visitors[1] * width)
    y, z = advance(work.visitors, visitors[2] * width), advance(work.visitors, visitors[3] * width)
    a = b = c = d = int_tile(0)
    for i in range(0, width, 4):
        values = advance(work.columns, i * TILE)
        a, b = add_quad_products(a, advance(w, i), values), add_quad_products(b, advance(x, i), values)
        c, d = add_quad_products(c, advance(y, i), values), add_quad_products(d, advance(z, i), values)
    return a, b, c, d


@helper
def cut_list(work: Screening, visitor: int) -> None:
    """Keep about its best `keep`."""
    pool, start = work.pool, visitor * work.room
    pool.scores, pool.places = advance(work.scores, start), advance(work.found, start)
    pool.count, pool.bound = work.counts[visitor], work.bounds[visitor]
    shrink_pool(pool, work.keep)
    work.counts[visitor], work.bounds[visitor] = pool.count, pool.bound


@helper
def note_nearest(work: Screening, visitor: int, products: Any, first_member: int) -> None:
    """A score is the squared distance less the visitor's own squared length."""
    own, columns = advance(work.visitor_traits, POINT_TRAITS * visitor), work.column_traits
    dots = tile(products) - load_tile(columns, POINT_EXCESS * TILE) - own[POINT_EXCESS]
    steps = load_tile(columns, POINT_STEP * TILE) * (float32(-2) * own[POINT_STEP])
    scores = dots * steps + load_tile(columns, POINT_SQUARE * TILE)
    near = scores < work.bounds[visitor]
    if near:
        store(work.tile_scores, 0, scores)
        start, count = visitor * work.room, int64(work.counts[visitor])
        own_scores, own_found = advance(work.scores, start), advance(work.found, start)
        count = append_chosen(own_scores, own_found, count, work.tile_scores, first_member, near)
        work.counts[visitor] = count
        if count >= 2 * work.keep:
            cut_list(work, visitor)


@helper
def visit(work: Screening, points: Points, cell: int) -> None:
    first, end = work.visit_starts[cell], work.visit_starts[cell + 1]
    start = work.member_starts[cell]
    stop = min(work.member_starts[cell + 1], start + work.most_members)
    for member in range(start, stop if first < end else start, TILE):
        load_columns(work, points, advance(work.members, member), min(TILE, stop - member))
        for following in range(member + TILE, min(member + 2 * TILE, stop)):
            fetch_point(points, int64(work.members[following]))
        for i in range(first, end, 4):
            four = four_products(work, 2 * points.stride, advance(work.visits, i))
            for j in range(min(4, end - i)):
                note_nearest(work, int64(work.visits[i + j]), pick(four, j), member)


def screen(work: Screening, points: Points, cells: int, count: int) -> int:
    """Leave the slots of each of so many visitors' candidates in `found`, and their number in `counts`."""
    for cell in range(cells):
        visit(work, points, cell)
    for visitor in range(count):
        cut_list(work, visitor)
        found = advance(work.found, visitor * work.room)
        for i in range(work.counts[visitor]):
            found[i] = work.members[found[i]]
    return 0
