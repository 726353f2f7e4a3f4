"""What Python and the ranking kernel agree on.

A *part* is one space's share of the score, and a *term* one that needs no vector: a boost, or the text.
"""

from pqdb.indexes.ivfpq.kernels.structs import Index, Job, Rows
from pqdb.kernels.abi import Float32s, Float64s, Int64s, Struct, UInt8s

PLAIN, NEAR, PLACE, MATCH, WORDS = range(5)  # kinds of term
TOP = 255  # the level of rows whose terms have no bound
BATCH = 512  # rows that are seen and scored at once
BLOCK_SHIFT, PART_SHIFT = 16, 8  # in an origin, whose lowest byte is a level


class Term(Struct):
    kind: int
    multiplies: int  # the score so far by 1 + its share, rather than adding that
    weight: float
    values: Float64s  # as in `Points`; for WORDS, each slot's BM25
    buckets: UInt8s  # a filter's mask for MATCH; filled by the kernel for WORDS
    boxes: Float64s
    sizes: Int64s
    half: float
    x: float  # of the origin
    y: float
    z: float


class Part(Struct):
    query: Float32s
    base: float  # as in `Share`
    gain: float
    is_squared: int
    absent: float  # what a row without a vector gets; minus infinity if it is then no hit
    least: float  # what a row that the index does not hold may still get
    job: Job  # that has just searched the index for the query, or for its opposite if `gain` is negative
    rows: Rows
    index: Index  # it has no cells if every row is to be measured
    is_coded: int  # whether estimates stand for the vectors, which were dropped
    scan_cost: float  # rough nanoseconds a code, and a row that another source has seen
    row_cost: float
    # The kernel's own:
    cut: float  # every scanned row with an estimate up to this has been seen
    depth: int  # how many those are
    swept: int  # blocks


class Ranking(Struct):
    """One query, and one thread's working memory."""

    k: int  # one more than are returned
    part_count: int
    term_count: int
    size: int  # slots, padded to 64
    allowed: UInt8s
    excluded: Int64s
    excluded_count: int
    needs_either: int  # a vector or a word, the text being the first term
    divides: int  # see `boosts.gains_by_factor`
    min_score: float
    max_distance: float
    exhaustive: int
    missed: float  # the share of the best k that may be
    keeps_cells: int  # whether the caller has said how many cells to scan
    candidates: int  # to measure, if the caller has said
    # Memory:
    levels: UInt8s  # a slot: 0 if it is not allowed or has been seen, and else a bound on its terms
    tables: UInt8s  # [terms][256]: what each bucket adds to the level
    bounds: Float64s  # [terms][256]
    counts: Int64s  # about how many rows have each level
    noted: Int64s  # two words for each of BATCH masks, and one more; see `note_lanes`
    room: int  # for rows that have been seen; each array has 64 more, and `slots` and `distances` twice that
    slots: Int64s
    scores: Float64s  # exact for the first `measured`, and then estimates; minus infinity for no hit
    origins: Int64s  # the block and the part in which each was found, and its level
    distances: Float64s
    spare: Float64s
    output: UInt8s
    output_room: int
    # The kernel's own:
    failure: int
    first_wanted: int  # `slots` from here to `last_wanted` may lie in blocks that are yet to be checked
    last_wanted: int
    count: int
    measured: int
    level: int  # every row above it has been seen
    floor: float  # the terms of a row at some level add up to at most floor + step * level
    step: float
    added_terms: int  # those before the first that multiplies
    only_multiplies: int  # whether every term does
    slope: float  # this and the next two are explained in `products.py`
    least_factor: float
    most_factor: float
    may_vanish: int  # whether a factor may be too near 0 to divide by
    drawn: float  # nanoseconds spent on rows by their level
    kth: float  # the k-th best score so far
    bar: float  # a row under it is let go
    errors: float  # of the latest estimates: how many, their sum and the sum of their squares
    error_sum: float
    error_squares: float
    margin: float  # by which an estimate may be too low
    scanned: int
    vectors: int  # measured
    has_more: int
