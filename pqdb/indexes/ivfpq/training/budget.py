"""What an index may take where the rows are compressed, since the factor counts rows and index together."""

import math

import numpy as np

from pqdb.indexes.ivfpq.kernels.graph_structs import EDGE_BYTES
from pqdb.indexes.ivfpq.kernels.structs import BLOCK_EXTRA_LINES, BLOCK_ROWS
from pqdb.indexes.ivfpq.nodes import node_bytes
from pqdb.quantize.axes import band_of
from pqdb.rows import compression
from pqdb.rows.head import Shape

# The share of budgets of some sizes that is for cells: their centroids, and the unused half of each
# one's last block. A very short code gains more from another byte than from more cells.
_BUDGETS, _FOR_CELLS = (28, 44, 100), (0.08, 0.2, 0.14)
_USUAL_ROWS = 120_000  # for which those shares were measured
_LEAST_FOR_CELLS = 0.03  # of the entries' bytes, where those alone use up the budget
_PAGE_WASTE = 0.025  # of everything
_ANCHORS = 200  # about so many are stored with the codec's axes, or more in a large collection
_ROWS_AN_ANCHOR = 1000
# Fewer rows are given the index of so many, since the models alone would use up their budget.
_FEWEST_COUNTED = 50_000
_LEAST_CODE_BYTES = 8
_SLOT_BYTES = 4
# After `drop_vectors` there is no factor, and the index's bytes follow from the rows'.
_DROPPED_ROW_BYTES, _DROPPED_INDEX_BYTES = (21, 47, 141), (19, 30, 46)


def bytes_a_row(shape: Shape, rows: int) -> float:
    if not shape.is_compressed:
        return math.inf
    if shape.compress is None:
        return float(np.interp(shape.code_bytes, _DROPPED_ROW_BYTES, _DROPPED_INDEX_BYTES))
    anchors = max(_ANCHORS, rows / _ROWS_AN_ANCHOR)
    codec = shape.dim * (min(band_of(shape.dim), shape.dim) + anchors) / max(rows, _FEWEST_COUNTED)
    return compression.allowance(shape.dim, shape.compress) * (1 - _PAGE_WASTE) - shape.code_bytes - codec


def most_code_bytes(shape: Shape, rows: int, width: int, copies: int = 1) -> float:
    """Of an entry, beside a rotation onto `width` axes."""
    total = bytes_a_row(shape, rows)
    shrinking = min((_USUAL_ROWS / max(rows, 1)) ** (1 / 3), 1)  # cells grow in number more slowly than rows
    for_cells = float(np.interp(total, _BUDGETS, _FOR_CELLS)) * shrinking
    left = total * (1 - for_cells) - 2 * shape.dim * width / max(rows, _FEWEST_COUNTED)
    return max(left / copies - BLOCK_EXTRA_LINES, _LEAST_CODE_BYTES)


def most_cells(shape: Shape, rows: int, width: int, code_bytes: float, copies: int) -> float:
    """As many as fit in what the entries leave."""
    total, entry = bytes_a_row(shape, rows), code_bytes + BLOCK_EXTRA_LINES
    left = total - copies * entry - 2 * shape.dim * width / max(rows, _FEWEST_COUNTED)
    return max(left, _LEAST_FOR_CELLS * entry) * rows / (width + BLOCK_ROWS / 2 * entry)


def has_room_for_a_graph(shape: Shape, rows: int, code_bytes: int, copies: int) -> bool:
    entries = copies * (code_bytes + BLOCK_EXTRA_LINES)
    graph = EDGE_BYTES + _SLOT_BYTES + node_bytes(code_bytes)
    return bytes_a_row(shape, rows) > (1 + _LEAST_FOR_CELLS) * entries + graph
