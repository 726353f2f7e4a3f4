"""What Python and the kernels agree on about the graph."""

from pqdb.kernels.abi import Float32s, Int8s, Int32s, Int64s, Struct, UInt8s

DEGREE = 32  # edges from each row. An unused one leads to the row itself.
SEGMENT_SHIFT = 10
SEGMENT_SLOTS = 1 << SEGMENT_SHIFT
WALK_ROOM = 1 << 18  # the most rows that a search meets, before it turns to the cells
REACH = 63  # the largest coordinate of a point, which keeps byte products within 16 bits
POINT_TRAILER = 12  # bytes at a point's end: its step, squared length and sum of coordinates, as float32


class Frontier(Struct):
    """The rows that a walk has met, from which it takes the best that it has not expanded."""

    seen: UInt8s  # a bit for each slot; all are 0 between walks
    slots: Int32s  # in the order in which they were met
    count: int
    room: int
    waiting: Float32s  # their scores, or FAR once they are expanded; padded with FAR to a multiple of 64
    minima: Float32s  # of `waiting`, in each of 64 lanes
    chosen: Int32s  # the places of the rows to expand next
    chosen_scores: Float32s
    expanded: int
    scanned: int  # rows in the cells that have given seeds
    novelty: float  # new rows for each that was expanded, in the last step


class Graph(Struct):
    """The stored graph. A segment has SEGMENT_SLOTS lists of edges, and then as many nodes."""

    slots: int  # 0 where there is none
    segments: Int64s  # their addresses
    is_checked: int  # until Python has checked them all, the graph is not walked


class Linking(Struct):
    """The graph while it is built, and one thread's working memory."""

    points: Int8s  # [slots][stride]
    stride: int  # a multiple of 64
    edges: Int32s  # [slots][DEGREE]
    expansions: int  # rows whose edges are followed, in search of candidates
    most_candidates: int
    slack: float  # see `thin`
    frontier: Frontier
    distances: Float32s  # squared, of the frontier's rows
    probes: UInt8s  # [2][stride]: points as unsigned bytes
    candidates: Int32s
    candidate_distances: Float32s
    ranks: Int32s
    order: Int32s
    spare: Int32s  # [DEGREE]
