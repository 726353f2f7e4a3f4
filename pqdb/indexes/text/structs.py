"""What the text index's Python and its kernels agree on."""

from pqdb.kernels.abi import Float32s, Float64s, Int32s, Int64s, Struct, UInt8s

K1, B = 1.2, 0.75

# An occurrence is one int64, so that sorting inverts a text: term, row in its segment, position in that row.
TERM_SHIFT, ROW_SHIFT = 40, 24
SPOT_MASK, POSITION_MASK = (1 << TERM_SHIFT) - 1, (1 << ROW_SHIFT) - 1
SEGMENT_ROWS = 1 << (TERM_SHIFT - ROW_SHIFT)

# Classes of characters. Those from LOWER to MARK make up words.
UNKNOWN, SPACE, LOWER, UPPER, DIGIT, MARK, UNSPACED, SYMBOL, BREAK = range(9)
BREAK_BYTE = 0xFF  # never in UTF-8; it parts the strings of a list, so that no phrase spans two
CLASS_BLOCK = 256  # characters that are classified together
MOST_WORD_BYTES = 255

# What a text is cut for.
FOR_ROW, FOR_SEARCH, FOR_MATCH, FOR_PHRASE = range(4)

# The columns of a table of segments. All but the counts are addresses; DEAD is 0 if no row is.
ROWS, SLOTS, LENGTHS, DEAD, PIECE_COUNT, FIRST_TERMS, PIECES, COLUMNS = range(8)

# A query has int64 sections of one entry a term. LISTS comes last, and is repeated for each segment.
TERMS, REPEATS, FREQUENCIES, WEIGHTS, ORDER, LISTS = range(6)
ONCE = 512  # the repeats of a term that the query has once

WINDOW = 32768  # rows that are scored together, so that their sums stay in the processor's cache
CURSOR_WORDS = 3
NEEDS_PIECES = NEEDS_ROOM = -1


class Terms(Struct):
    """A query, and the segments that it is looked up in."""

    sections: Int64s
    size: int
    table: Int64s
    segments: int
    flat: float  # a term adds weight * count / (count + flat + slope * length)
    slope: float


class Cutting(Struct):
    """One call of `cut`. Words are numbered in the order in which they first come."""

    text: UInt8s
    classes: UInt8s  # by code point
    purpose: int
    row: int
    position: int
    occurrences: Int64s
    occurrence_count: int
    spelling: UInt8s  # each word in lower case, and a space
    spelling_bytes: int
    hashes: Int64s
    word_count: int
    table: Int32s  # open addressing: a word's number plus 1
    table_size: int
    unknown_blocks: UInt8s  # set for each block of characters that had no class
    is_incomplete: int


class Ranking(Struct):
    """Working memory of `rank`, which one thread keeps."""

    sums: Float32s  # WINDOW of them, all 0 between calls
    candidates: Int32s
    cursors: Int64s  # for each term: its list, its place in it, and its number
    bounds: Float32s  # the most that each term can add, with all those after it
    heap: Float32s
    room: int
    found: Int64s  # segment << 16 | row; in the end, slots
    scores: Float64s
    count: int
    floor: float  # a row that scores less is not among the best


# A step of a phrase's test: a term must stand at OFFSET from the phrase's start, and then every STRIDE words,
# TIMES times in all. LAST_OFFSET is that of the phrase's last word in its first step, and -1 in the others.
TERM, OFFSET, STRIDE, TIMES, LAST_OFFSET, STEP_WORDS = range(6)


class Phrases(Struct):
    """One call of `mark_phrases`. A *spot* is row << ROW_SHIFT | position."""

    steps: Int64s  # STEP_WORDS for each
    step_count: int
    fields: int
    field: int
    ends: Int64s  # the address of each segment's
    # Working memory
    rows: Int32s  # those that may still match
    listed: Int32s
    starts: Int64s  # the spots at which the phrase may still start
    spots: Int64s  # of the step's term
    repeats: Int32s  # for each of those, how often the term stands there and at each stride after it
