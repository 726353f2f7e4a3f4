"""What Python and the search kernel agree on."""

from pqdb.kernels.shapes import Float32s, Float64s, Int8s, Int32s, Int64s, Struct, UInt8s, UInt16s
from pqdb.rows.shapes import Vectors

# Where a slot's current row is found by a search.
ABSENT = 0  # deleted, or superseded by the tail
MERGED = 1  # coded in the stored cells
FRESH = 2  # coded since, in cells that each process lays out for itself
LOOSE = 3  # not coded: always measured exactly

# A block holds 64 rows: each byte of their codes, then float32 offsets, bfloat16 gains and int32 slots.
BLOCK_ROWS = 64
BLOCK_EXTRA_LINES = 10

SLOT = 0xFFFFFFFF  # the bits of a heap's item that hold it
BAD_QUERY = -3  # why `search` stopped, beside the reasons in `rows.shapes`
MOST_WANTED = 2048
MOST_WEIGHTED = (1 << 30) - 1
STEPS_A_DOUBLING = 4  # a weighted count is cut to its three leading bits, in a trace
LONELY_DOUBLINGS, LONELY_CANDIDATES = 2, 1.5  # more rows and candidates for a query far from every row
FEWEST_WATCHED = 16  # fewer hits say too little about whether a search has settled

CODE_STEP = 8  # bytes of one entry's code that are looked up together


class Rows(Vectors):
    """A space at one commit, and where the index has each row."""

    states: UInt8s  # one a slot, padded to 64
    all_merged_current: int  # spares the scan a look at `states`
    loose_count: int
    loose: Int32s


class Index(Struct):
    """A trained model and its cells, laid out for search."""

    centre: Float64s
    scale: float
    rotated: int
    rotation: UInt16s  # bfloat16 [width / 64][dim][64]
    width: int  # dimensions after rotation, padded to 64
    cells: int
    centroids: Int8s  # [cells][width]
    quads: int  # groups of four dimensions in use
    small_centroids: Int8s  # [cells / 64][quads][64][4]
    centroid_steps: Float32s
    centroid_sums: Float32s
    centroid_biases: Float32s
    cell_scales: Float32s  # under dot: the gap in score that makes another cell look twice as far
    subspaces: int  # padded to whole code bytes
    subspace_dim: int
    codewords: int
    columns: Int32s  # [subspaces][subspace_dim]: which dimension each codebook row takes
    codebooks: Float32s  # [subspaces][subspace_dim][codewords], times -2
    code_bytes: int
    spilled: int  # whether a row may sit in two cells
    blocks: int
    merged: Int64s  # [cells][2]: address of the first block, and rows
    fresh: Int64s
    entries: UInt8s  # for a `by_slot` job: an `entry_dtype` record for each slot, and one to spare
    entry_count: int


class Job(Struct):
    """Queries, how hard to search for them, and one thread's working memory."""

    queries: Float32s
    count: int
    first: int  # the query to start from
    k: int
    exact: int
    estimates: int  # answer from the codes, without re-ranking
    bare: int  # leave records out
    trace: int  # for calibration: give the pool unsorted, with weighted rows before each hit in place of ids
    by_slot: int  # estimate every listed row, in place of scanning cells
    scan_rows: int
    weighted: int  # whether scanned rows count for more as cells get farther; see `plan_route`
    scan_cells: int
    candidates: int
    most_rows: int  # widening past these turns into an exact search
    most_candidates: int
    far: float  # a query is unfamiliar if one of its `oddities` is over these
    remote: float
    lost: float
    lonely: float  # past this, an unwatched search is repeated once with a larger budget
    late_share: float  # share of hits that may come late in the search before it is widened; 1 for any
    wary_late_share: float  # the same for an unfamiliar query
    masked: int
    mask: UInt8s  # one a slot, padded to 64
    listing: int  # whether `listed` stands for the mask, which then serves only the tail and loose rows
    listed: Int32s  # slots, in any order
    listed_count: int
    excluding: int  # whether each query's list is of rows to leave out
    choosing: int  # or of the only sealed rows to measure
    list_spans: Int64s  # [count][2]: each query's start and end in `lists`
    lists: Int32s  # sorted slots

    output: UInt8s
    output_room: int
    output_ends: Int64s  # [count + 1]
    stopped_at: int
    oddities: Float32s  # in a trace: [count][4]
    rows_by_step: Int64s  # and the rows scanned by all, by the step of their weighted count
    wanted: Int64s  # vector blocks, and ~record blocks, for Python to resolve
    wanted_count: int

    query: Float64s
    query_square: float
    centred: Float32s
    point: Float32s  # the query in the index's space
    point_square: float
    first_score: float  # of the best cell
    first_scale: float
    point_bytes: UInt8s
    cell_scores: Float32s
    group_scores: Float32s
    raw_tables: Float32s
    tables: UInt8s
    byte_tables: UInt8s  # [code_bytes + CODE_STEP][256]: what each value of a code's byte adds
    table_step: float
    route: Int64s  # [blocks][3]: address, cell and layer, rows scanned before the cell
    block_scores: Float32s
    pool_scores: Float32s
    pool_slots: Int32s
    pool_befores: Int32s  # rows scanned before each one's cell
    pool_count: int
    pool_bound: float
    batch: Int64s
    addresses: Int64s
    seen: Int32s
    best_distances: Float64s
    best_items: Int64s  # rows scanned before its cell << 32 | slot
    best_count: int
    best_room: int
