"""What the text index's Python and its kernels agree on."""

from pqdb.kernels.abi import Float32s, Float64s, Int32s, Int64s, Struct, UInt8s

K1, B = 1.2, 0.75

# An occurrence is one int64, so that sorting inverts a text: term, row in its segment, position in that row.
TERM_SHIFT, ROW_SHIFT = 40, 24
SPOT_MASK, POSITION_MASK = (1 << TERM_SHIFT) - 1, (1 << ROW_SHIFT) - 1
SEGMENT_ROWS = 1 << (TERM_SHIFT - ROW_SHIFT)
# A pair is a word of the dictionary and a row that has it, likewise as one int64.
WORD_SHIFT, ROW_MASK = TERM_SHIFT - ROW_SHIFT, SEGMENT_ROWS - 1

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
MOST_TYPO_WORDS = 32  # of one query; later words must be exact

WINDOW = 32768  # rows that are scored together, so that their sums stay in the processor's cache
CURSOR_WORDS = 3
MARK_WORDS = 2 * SEGMENT_ROWS // 64  # of the working memory of `list_matches`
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
    field_stop: int  # just past the space that follows the field
    joined: UInt8s  # MOST_WORD_BYTES of working memory
    spans: Int64s  # null, or for each occurrence: its first byte, its end, and how many words it joins


class Ranking(Struct):
    """Working memory of `rank`, which one thread keeps."""

    sums: Float32s  # WINDOW of them, all 0 between calls
    candidates: Int32s  # SEGMENT_ROWS of them
    chosen: Int32s  # WINDOW of them, and one more
    cursors: Int64s  # for each term: its list, its place in it, and its number
    bounds: Float32s  # the most that each term can add, with all those after it
    heap: Float32s
    room: int
    found: Int64s  # slots; until a row has its exact score, the complement of segment << 16 | row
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


class Dictionary(Struct):
    """The words of one segment as they were written, folded and sorted."""

    count: int
    text: UInt8s  # each word and a space
    starts: Int32s  # of each word in the text, and then its end
    lists: Int64s  # the address of the list of each word's term
    # Where a word's bits begin, or -1 if it is in every row of that list. A bit says which rows have it.
    bit_starts: Int32s
    bits: UInt8s
    # The words without digits, by their number of characters:
    by_length: Int32s
    signatures: Int64s  # see `kernels.near.signature_of`
    length_starts: Int32s  # MOST_WORD_BYTES + 2 of them


class Nearness(Struct):
    """Working memory of `write_near_lists`, which one thread keeps."""

    counts: Float32s  # for each row of a segment, all 0 between calls
    marks: Int64s  # a bit for each row, likewise
    own_marks: Int64s
    rows: Int32s
    row_counts: Float32s
    letters: Int32s  # LETTERS_ROOM of them
    passed: UInt8s  # SIGNATURE_BATCH of them
    frequency: int  # of the word and those near it together


LETTERS_ROOM = 5 * (MOST_WORD_BYTES + 1)  # two words, and three lines of their edit distances
SIGNATURE_BATCH = 1024
END_OF_CLAUSE = -1
