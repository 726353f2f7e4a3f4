"""What Python and the kernels agree on about the graph.

A *vertex* is a row's number in the graph. While it is built, that is the row's slot. In the stored graph the
rows are numbered cell by cell, so that near rows share pages of memory, and a cell is a range of vertices.
"""

from pqdb.kernels.abi import Float32s, Int32s, Int64s, Struct

DEGREE = 32  # edges from each row.
EDGE_BYTES = 4 * DEGREE
SEGMENT_SHIFT = 10
SEGMENT_ROWS = 1 << SEGMENT_SHIFT
# A segment has the edges of so many slots. Then come as many vertices' slots, as int32, and their nodes.
SLOTS_START = EDGE_BYTES * SEGMENT_ROWS
NODES_START = SLOTS_START + 4 * SEGMENT_ROWS
RECENT_ROOM = 1024
WALK_ROOM = 1 << 18  # the most rows that a search meets, before it turns to the cells


class Frontier(Struct):
    """The rows that a walk has met, from which it takes the best that it has not expanded."""

    seen: Int64s  # a bit for each vertex; all are 0 between walks
    met: Int32s  # vertices, in the order in which they were met
    count: int
    scored: int  # scores in `waiting`; a multiple of 64
    room: int
    waiting: Float32s  # the scores to choose from, or FAR for those that are expanded and for padding
    minima: Float32s  # of `waiting`, in each of 64 lanes
    chosen: Int32s  # the places of the rows to expand next
    chosen_scores: Float32s
    expanded: int
    recent: Int32s  # [RECENT_ROOM]: expanded slots, each at its remainder until another takes its place
    scanned: int  # rows in the cells that were scanned
    novelty: float  # new rows for each that was expanded, in the last step


class Graph(Struct):
    """The stored graph."""

    vertices: int  # 0 where there is none
    segments: Int64s  # their addresses
    cell_starts: Int32s  # [cells + 1]: each cell's first vertex
    is_checked: int  # until Python has checked them all, the graph is not walked
