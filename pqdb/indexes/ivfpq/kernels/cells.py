"""Ranking cells: all are scored, and only the best are put in order, a few dozen at a time."""

from typing import Any

from pqdb.indexes.ivfpq.kernels.prepare import byte_products
from pqdb.indexes.ivfpq.kernels.rough import exponential, inverse_roots
from pqdb.indexes.ivfpq.kernels.selecting import append_chosen, cutoff, order_by
from pqdb.indexes.ivfpq.kernels.structs import (
    ENERGY,
    MEAN_SHIFT,
    SAMPLE,
    SIZE,
    TRAITS,
    Cells,
    Groups,
    Index,
    Query,
)
from pqdb.kernels.abi import FAR, Float32s, Int8s, UInt8s
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.isa import BYTE_MIDDLE, add_quad_products, add_shifted_products
from pqdb.kernels.lanes import (
    advance,
    floats64,
    ints64,
    larger,
    least,
    load_floats16,
    load_floats64,
    smaller,
    store,
    where,
)
from pqdb.kernels.matrix import round_to_bytes

FEWEST_AHEAD = 32  # cells that the stop rule sees one by one; those beyond the list it sees a sample of
_MOST_LANES = 56  # of 64, whose best scores one listing reaches: about 130 cells


@helper
def nibble_products(point: UInt8s, columns: Int8s, quads: int, sums: Float32s) -> Any:
    """`byte_products` for columns from `layout.in_nibbles`."""
    low, high = ints64(0), ints64(0)
    for quad in range(0, quads, 2):
        low = add_shifted_products(low, advance(point, 4 * quad), advance(columns, 128 * quad))
        high = add_quad_products(high, advance(point, 4 * quad + 4), advance(columns, 128 * quad))
    return floats64(low + high) - load_floats64(sums, 0) * BYTE_MIDDLE


@helper
def score_cells(query: Query, cells: Cells, index: Index, is_exact: bool) -> float:
    """Returns the best score. Unless `is_exact`, the scores need only rank the cells."""
    table, minima = index.fine_centroids if is_exact else index.ranking_centroids, floats64(FAR)
    for i in range(0, index.width, 64):
        store(cells.unsorted_scores, i, load_floats64(query.point, i) * load_floats64(table.units, i))
    step = float32(round_to_bytes(cells.unsorted_scores, index.width, query.point_bytes))
    point, quads, columns = query.point_bytes, index.quads, table.columns
    for start in range(0, index.cells, 64):
        sums = advance(table.sums, start)
        if table.has_nibbles:
            dots = nibble_products(point, advance(columns, 2 * quads * start), quads, sums)
        else:
            dots = byte_products(point, advance(columns, 4 * quads * start), quads, sums)
        scores = dots * load_floats64(table.steps, start) * step + load_floats64(table.biases, start)
        store(cells.scores, start, scores)
        minima = smaller(minima, scores)
    store(cells.minima, 0, minima)
    cells.biases, cells.taken, cells.listed = table.biases, 0, 0
    cells.reach = -FAR
    return least(minima)


@helper
def gather_next(cells: Cells, index: Index, wanted: float) -> int:
    """Collect about so many of the best cells that are not listed, and at least one. Returns how many."""
    scores, low, count = cells.scores, float32(cells.reach), int64(0)
    if cells.listed:
        minima = floats64(FAR)
        for start in range(0, index.cells, 64):
            some = load_floats64(scores, start)
            minima = smaller(minima, where(some <= low, FAR, some))
        store(cells.minima, 0, minima)
    # The best n cells fall into about so many of the 64 lanes.
    lanes = min(int64(65 - 64 * exponential(-wanted / 64)), _MOST_LANES)
    high = cutoff(cells.minima, int64(64), lanes, int64(4))
    out_scores, out_cells = cells.unsorted_scores, cells.unsorted
    for start in range(0, index.cells, 64):
        some = load_floats64(scores, start)
        chosen = (some > low) & (some <= high)
        count = append_chosen(out_scores, out_cells, count, advance(scores, start), start, chosen)
    cells.reach = high
    return count


@helper
def describe(query: Query, groups: Groups, place: int, shifts: Float32s, energies: Float32s) -> None:
    """Set the means and sharpness of 16 cells that have their scores.

    Rows' scores vary about a cell's mean as its residuals' length times the query's distance from it.
    """
    scores, pull = smaller(load_floats16(groups.scores, place), 1e18), float32(query.pull)
    store(groups.means, place, scores + load_floats16(shifts, 0))
    gaps = larger(scores * pull + query.reach, load_floats16(energies, 0) * (float32(0.25) * pull))
    store(groups.sharpness, place, inverse_roots(gaps * load_floats16(energies, 0)))


@helper
def list_cells(query: Query, cells: Cells, index: Index, wanted: float) -> None:
    """Put about so many more cells in order, and describe them and a sample of the rest."""
    first, count = cells.listed, gather_next(cells, index, wanted)
    order, groups, last = cells.order, cells.groups, first + count
    scores, shifts, energies, sizes = groups.scores, groups.means, groups.sharpness, groups.sizes
    order_by(cells.unsorted_scores, cells.unsorted, count, cells.ranks, advance(order, first))
    for place in range(first, last):
        traits, scores[place] = advance(index.traits, TRAITS * order[place]), cells.scores[order[place]]
        shifts[place], energies[place], sizes[place] = traits[MEAN_SHIFT], traits[ENERGY], traits[SIZE]
    for i in range(first, last, 16):
        describe(query, groups, i, advance(shifts, i), advance(energies, i))
    cells.listed, sample = last, index.sample
    for i in range(0, SAMPLE, 16):
        some, own = load_floats16(cells.scores, i), advance(sample, i)
        store(scores, last + i, some)
        store(sizes, last + i, where(some <= cells.reach, 0.0, load_floats16(own, SIZE * SAMPLE)))
        describe(query, groups, last + i, advance(own, MEAN_SHIFT * SAMPLE), advance(own, ENERGY * SAMPLE))
