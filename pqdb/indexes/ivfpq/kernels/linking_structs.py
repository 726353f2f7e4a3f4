"""What Python and the kernels agree on while a graph is built."""

from pqdb.indexes.ivfpq.kernels.graph_structs import Frontier
from pqdb.indexes.ivfpq.kernels.structs import Pool
from pqdb.kernels.abi import Float32s, Int32s, Int64s, Struct, UInt8s

# A point stands for `step` times its nibbles less 7.5. It has so many float32 traits: that step, its squared
# length, and its share of what the 7.5 takes off a product of nibbles.
POINT_TRAITS = 3
POINT_STEP, POINT_SQUARE, POINT_EXCESS = range(POINT_TRAITS)


class Points(Struct):
    """A small copy of each row."""

    nibbles: (
        UInt8s  # [slots][stride]: the first half of the coordinates in the low bits, the rest in the high
    )
    stride: int  # a multiple of 64
    traits: Float32s  # [slots][POINT_TRAITS]


class Screening(Struct):
    """Some rows, the cells that they visit, and one thread's working memory."""

    members: Int32s  # slots, cell by cell
    member_starts: Int64s  # [cells + 1]
    most_members: int
    visits: Int32s  # the visitors' numbers, cell by cell, and three more of any
    visit_starts: Int64s  # [cells + 1]
    visitors: UInt8s  # [visitors][2 stride]: their nibbles, one to a byte
    visitor_traits: Float32s
    columns: UInt8s  # [2 stride / 4][tile][4]: those of a tile of members
    column_traits: Float32s  # [POINT_TRAITS][tile]
    tile_scores: Float32s  # [64]
    keep: int  # candidates for each visitor
    room: int
    found: Int32s  # [visitors][room]: places in `members`, which become slots at the end
    scores: Float32s  # [visitors][room]
    counts: Int32s  # [visitors]
    bounds: Float32s  # [visitors]: only scores under this are listed
    pool: Pool  # lent to each list that is to be cut


class Linking(Struct):
    """The graph while it is built, and one thread's working memory."""

    points: Points
    edges: Int32s  # [slots][DEGREE]
    expansions: int  # rows whose edges are followed, in search of candidates
    most_candidates: int
    slack: float  # see `thin`
    frontier: Frontier
    distances: Float32s  # squared, of the frontier's rows
    candidates: Int32s
    candidate_distances: Float32s
    ranks: Int32s
    order: Int32s
    gaps: Float32s  # [4]
    spare: Int32s  # [DEGREE]
