"""What Python and the search kernel agree on: a record for each stage of a search.

A *score* is a squared distance in the index's space less a constant of the query, as float32; under dot
it is -2 query . row. A *distance* is in the caller's units, as float64, except that l2 is squared.
"""

from pqdb.indexes.ivfpq.kernels.graph_structs import Frontier, Graph
from pqdb.indexes.ivfpq.kernels.signal_structs import Rule
from pqdb.kernels.abi import Float32s, Float64s, Int8s, Int32s, Int64s, Struct, UInt8s, UInt16s
from pqdb.rows.structs import Vectors

# Where a slot's current row is found by a search.
ABSENT = 0  # deleted, or superseded by the tail
MERGED = 1  # coded in the stored cells
FRESH = 2  # coded since, in cells that each process lays out for itself
UNCODED = 3  # always measured exactly
WALKED = 4  # added to the state of a block on a route that has vertices of the graph, in place of slots

# A block holds 64 rows: each byte of their codes, then float32 offsets, bfloat16 gains and int32 slots.
BLOCK_ROWS = 64
BLOCK_EXTRA_LINES = 10

BAD_QUERY = -3  # why `search` stopped, beside the reasons in `rows.structs`
MOST_WANTED, WANTED_CELL, WANTED_GRAPH = 2048, 1 << 32, 1 << 33
BATCH = 256  # rows gathered for one call of `measure_batch`
POOL_SPARE = 64  # entries past twice its size, from which a pool is cut down
BROAD = 0.7  # the least share of the rows that a filter keeps, for a pool not to be wary of it
OPEN = 2.0**126  # a bound that admits every row, and no padding
CODE_STEP = 16  # bytes of one entry's code that are gathered together

# What is noted of each cell: its mean squared residual, how far its rows' mean score lies from its own, its
# codes, and -2 times what 1 stands for in its centroid.
ENERGY, MEAN_SHIFT, SIZE, STEP, TRAITS = range(5)
SAMPLE = 256  # the first cells, which are as good as random, and stand for all that a search has not listed

# A node is a row's entry where it can be found by slot: its code, padding, and these, counted from its end.
NODE_GAIN, NODE_CELL, NODE_OFFSET = -10, -8, -4


class Rows(Vectors):
    """A space at one commit, and where the index has each row."""

    states: UInt8s  # one a slot, padded to 64
    all_merged_current: int  # spares the scan a look at `states`
    uncoded_count: int
    uncoded: Int32s


class Centroids(Struct):
    """For scoring every cell: -2 query . centroid + bias."""

    has_nibbles: int
    columns: Int8s  # [cells / 64][quads][64][4], or with two quads in each where it has nibbles
    units: Float32s  # of each dimension
    steps: Float32s  # of each cell, times -2
    sums: Float32s
    biases: Float32s


class Index(Struct):
    """A trained model and its cells, laid out for search."""

    centre: Float64s
    scale: float
    rotated: int
    rotation: UInt16s  # bfloat16 [width / 64][dim][64]
    small_rotation: Int8s  # [width / 64][dim padded to 8, / 4][64][4]
    rotation_steps: Float32s
    rotation_sums: Float32s
    coarsest_step: float  # of a query's bytes, under which it is rotated as bytes
    width: int  # dimensions after rotation, padded to 64
    cells: int
    centroids: Int8s  # [cells][width]
    quads: int  # groups of four dimensions in use
    fine_centroids: Centroids
    ranking_centroids: Centroids  # the same, or of half the size where that ranks as well
    traits: Float32s  # [cells][TRAITS]
    sample: Float32s  # [TRAITS][SAMPLE], with sizes scaled up to all the cells
    code_count: int
    mean_energy: float  # over the cells
    code_error: float  # a code's mean squared error along one dimension
    worst_error: float  # the whole squared error that one row in a thousand reaches
    subspaces: int  # padded to whole code bytes
    subspace_dim: int
    codewords: int
    columns: Int32s  # [subspaces][subspace_dim]: which dimension each codebook row takes
    codebooks: Float32s  # [subspaces][subspace_dim][codewords], times -2
    code_bytes: int
    spilled: int  # whether a row may sit in two cells
    blocks: int
    merged: Int64s  # [cells][2]: address of the first block, 0 until Python has checked it, and rows
    fresh: Int64s
    last_state: int  # FRESH if some cell has such rows, or else MERGED
    node_bytes: int
    nodes: UInt8s  # for a `by_slot` job: one at each merged slot; see `nodes.py`
    entry_count: int
    fresh_nodes: UInt8s
    fresh_places: Int32s
    graph: Graph


class Effort(Struct):
    """What is asked, and how hard to look. See `search.plan.Plan`."""

    k: int
    exact: int
    estimates: int
    bare: int
    by_slot: int
    cells: int
    candidates: int
    own_hits: int
    matching: float
    missed: float
    missed_in_cells: float
    cell_bias: float
    candidate_bias: float
    first_rows: int
    first_candidates: int
    pool_size: int
    most_rows: int
    most_candidates: int
    first_walked: int
    most_walked: int
    walk_bias: float
    seed_scan: float
    fresh_scan: float
    hides_excluded: int


class Allowed(Struct):
    """The rows that the queries may find."""

    mask: UInt8s  # one a slot, padded to 64; or null
    listed: Int32s  # slots, in any order
    listed_count: int  # unless -1, they stand for the mask, which then serves only the tail and uncoded rows
    sieve: int  # in place of a mask: see `Selection.sieve`
    sieve_argument: int
    excluding: int  # whether each query's list is of rows to leave out
    choosing: int  # or of the only stored rows to measure
    spans: Int64s  # [queries][2]: each query's start and end in `lists`
    lists: Int32s  # sorted slots
    start: int  # of the current query's list
    end: int


class Query(Struct):
    """The current query, in each form that a stage needs."""

    vector: Float64s
    square: float
    prepared: Float64s  # see `distances.prepare_query`
    centred: Float32s
    point: Float32s  # in the index's space
    point_square: float
    lost_square: float  # of what the rotation left out
    point_bytes: UInt8s
    pull: float  # squared distance = score * pull + reach; under dot, 0 and 1
    reach: float
    cell_gap: float  # about the squared distance to the best cell; 1 under dot
    stretch: float  # distance = score * stretch + shift
    shift: float
    raw_tables: Float32s
    tables: UInt8s
    table_step: float
    table_energy: float  # the mean square of what a code adds; low where codewords ignore the query


class Groups(Struct):
    """Cells or blocks, as the stop rule sees them for the current query."""

    scores: Float32s  # by which cells are taken
    means: Float32s  # of their rows' scores
    sharpness: Float32s  # 1 over the width of those scores, but for a factor that the scan measures
    sizes: Float32s


class Cells(Struct):
    """The cells in the order of their scores, as far as that is known."""

    scores: Float32s  # of every cell
    biases: Float32s  # what those have beside -2 query . centroid
    minima: Float32s  # of those that are not listed, in each of 64 lanes
    reach: float  # the cells with a score up to this are listed
    order: Int32s  # those
    groups: Groups  # the same, and then the sample, in which a listed cell has no size
    taken: int
    listed: int
    unsorted: Int32s
    unsorted_scores: Float32s
    ranks: Int32s


class Route(Struct):
    """The blocks of the cells that were taken, with every estimate so far. A *place* is among those."""

    rows: int  # codes in those cells
    blocks: Groups
    length: int  # in blocks
    stops: Int64s  # [length][2]: the address of a block's slots, and cell << 3 | the state of its rows
    segments: Int64s  # of the graph, which has the slots for a WALKED block
    estimates: Float32s  # [length][64]
    gaps: float  # the sum of the estimates' distances from their cells' means, in those cells' widths
    gap_squares: float
    first_state: int  # a scan takes the rows in the states from this to the next
    last_state: int
    may_be_stale: int  # whether a code may be that of a row which has changed since
    is_selective: int  # whether some rows may have to be turned away


class Gathered(Struct):
    """A block that is made for the query, from the nodes of some rows."""

    codes: UInt8s  # [code_bytes padded to CODE_STEP][64]
    offsets: Float32s  # with their cells' terms
    gains: UInt16s
    addresses: Int64s  # of the nodes of this block and the next ones, which have been sent for
    no_node: UInt8s  # stands in where a row has none


class Pool(Struct):
    """The best estimates, in the route's order. A row in two cells may be here twice."""

    scores: Float32s
    places: Int32s
    count: int
    sifted: int  # the entries from the places before this are known to be allowed
    is_wary: int  # whether it is sifted before each cut, since many entries may be turned away
    size: int  # at least so many are kept
    bound: float  # only estimates under this are admitted
    seen: Int32s  # a hash table of slots, to tell repeats
    seen_room: int  # a power of two
    seen_mask: int


class Shortlist(Struct):
    """The pool's rows that have been measured."""

    slots: Int32s
    scores: Float32s
    distances: Float64s
    count: int
    taken: int  # of the pool's estimates, repeats included
    edge: float  # the worst of them


class Best(Struct):
    """A heap of the nearest rows, worst on top, and the working memory that fills it."""

    distances: Float64s
    slots: Int32s
    count: int
    room: int
    batch: Int32s  # [BATCH + 64] slots to measure
    batch_distances: Float64s
    verdicts: UInt8s  # whether each is allowed
    addresses: Int64s
    wanted: Int64s  # for Python to check: slots of vectors, ~record blocks, WANTED_CELL + cells, WANTED_GRAPH
    wanted_count: int


class Job(Struct):
    """Queries, room for their hits, and one thread's records of each stage."""

    queries: Float32s
    count: int
    current: int  # the query to start from, or the one that stopped the kernel
    output: UInt8s
    output_room: int
    output_ends: Int64s  # [count + 1]
    tally: Int64s  # over the queries: codes estimated, candidates measured, rows expanded by walks that held
    has_asked_for_graph: int  # so that a graph which is still not checked is done without
    turn: Int64s  # shared by all jobs: see `kernels/turns.py`
    effort: Effort
    allowed: Allowed
    query: Query
    cells: Cells
    route: Route
    frontier: Frontier
    gathered: Gathered
    pool: Pool
    shortlist: Shortlist
    best: Best
    rule: Rule
