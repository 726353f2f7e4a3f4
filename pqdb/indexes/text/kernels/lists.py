"""The bytes of a term's list and of a piece of lists: writing them, finding them and reading them.

docs/internals/format.md describes the layout. Reads may pass a list's end by up to eight bytes.
"""

from typing import NamedTuple

from pqdb.indexes.text.structs import (
    DEAD,
    FIRST_TERMS,
    PIECE_COUNT,
    PIECES,
    POSITION_MASK,
    ROW_SHIFT,
    SEGMENT_ROWS,
    SPOT_MASK,
    TERM_SHIFT,
)
from pqdb.kernels.abi import Float32s, Float64s, Int32s, Int64s, UInt8s
from pqdb.kernels.bisecting import first_from
from pqdb.kernels.compiler import float32, float64, helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    bytes_at,
    count_bits,
    floats_at,
    int64s_at,
    lowest_bit,
    prefetch,
    uint16s_at,
)

LONG = 64  # rows, from which a list has the long header
_SPARSEST_BITMAP = 16


class List(NamedTuple):
    size: int
    words: int  # of its bitmap, or 0 if it has an array of rows
    is_wide: bool  # whether its counts are float32 rather than uint8
    rows: int  # this and the others are addresses
    counts: int
    positions: int


@helper
def open_list(address: int, segment_rows: int) -> List:
    header = int64(bytes_at(address)[0])
    size, is_wide, rows, words = header >> 2, header & 1 != 0, address + 1, 0
    if header & 2:
        size, rows = size | int64(uint16s_at(address + 1)[0]) << 6, address + 11
        words = (segment_rows + 63) >> 6 if size * _SPARSEST_BITMAP > segment_rows else 0
    counts = rows + (10 * words if words else 2 * size)
    return List(size, words, is_wide, rows, counts, counts + (4 * size if is_wide else size))


@helper
def most_share(found: List, flat: float, slope: float) -> float:
    """A bound on count / (count + flat + slope * length) over the list's rows."""
    if found.size < LONG:
        return 1.0
    most_count, least_ratio = floats_at(found.rows - 8)[0], floats_at(found.rows - 8)[1]
    return 1 / (1 + flat / most_count + slope * least_ratio)


@helper
def count_at(found: List, place: int) -> float:
    """As float32."""
    if found.is_wide:
        return floats_at(found.counts)[place]
    return float32(bytes_at(found.counts)[place])


@helper
def place_of(found: List, row: int) -> int:
    """-1 if the list lacks the row."""
    if found.words:
        word, bit = int64s_at(found.rows)[row >> 6], 1 << (row & 63)
        if not word & bit:
            return -1
        return uint16s_at(found.rows + 8 * found.words)[row >> 6] + count_bits(word & (bit - 1))
    place = first_from(uint16s_at(found.rows), 0, found.size, row)
    return place if place < found.size and uint16s_at(found.rows)[place] == row else -1


@helper
def list_bits(words: Int64s, count: int, room: int, out: Int32s) -> int:
    """Write the numbers of the set bits in so many words, and count them. `room` is enough for them all."""
    size = 0
    for i in range(count):
        word = words[i]
        stop = size + count_bits(word)
        # Four at a time, whether there are so many or not: counting them one by one is hard to predict.
        while size < stop and size + 4 <= room:
            for place in range(size, size + 4):
                out[place] = 64 * i + lowest_bit(word)
                word &= word - 1
            size += 4
        for place in range(size, stop):
            out[place] = 64 * i + lowest_bit(word)
            word &= word - 1
        size = stop
    return size


@helper
def list_rows(found: List, out: Int32s) -> None:
    if found.words:
        list_bits(int64s_at(found.rows), found.words, found.size, out)
    else:
        for i in range(found.size):
            out[i] = uint16s_at(found.rows)[i]


@helper
def mark_rows(found: List, marks: Int64s) -> None:
    """Set a bit for each of its rows."""
    if found.words:
        for i in range(found.words):
            marks[i] |= int64s_at(found.rows)[i]
    else:
        for i in range(found.size):
            row = int64(uint16s_at(found.rows)[i])
            marks[row >> 6] |= 1 << (row & 63)


@helper
def live_bits(segment: Int64s, word: int) -> int:
    """Of 64 rows."""
    return ~int64s_at(segment[DEAD])[word] if segment[DEAD] else -1


@helper
def is_dead(segment: Int64s, row: int) -> bool:
    return segment[DEAD] != 0 and bytes_at(segment[DEAD])[row >> 3] >> (row & 7) & 1 != 0


@helper
def live_size(found: List, segment: Int64s) -> int:
    dead = 0
    if segment[DEAD] and found.words:
        for i in range(found.words):
            dead += count_bits(int64s_at(found.rows)[i] & int64s_at(segment[DEAD])[i])
    elif segment[DEAD]:
        for i in range(found.size):
            dead += is_dead(segment, int64(uint16s_at(found.rows)[i]))
    return found.size - dead


@helper
def position_bits(ends: Int32s, fields: int, row: int) -> int:
    """Enough for any position in the row."""
    last = int64(ends[(row + 1) * fields - 1]) - 1
    for shift in (1, 2, 4, 8, 16):
        last |= last >> shift
    return count_bits(last)


@helper
def list_spots(found: List, ends: Int32s, fields: int, last_row: int, rows: Int32s, out: Int64s) -> int:
    """Write row << ROW_SHIFT | position for each occurrence up to a row. `rows` is working memory."""
    list_rows(found, rows)
    count = bit = 0
    for place in range(found.size):
        row, has_more = int64(rows[place]), 1
        if row > last_row:
            break
        bits = position_bits(ends, fields, row)
        while has_more:
            stored = int64s_at(found.positions + (bit >> 3))[0] >> (bit & 7)
            out[count] = row << ROW_SHIFT | stored >> 1 & (1 << bits) - 1
            has_more, count, bit = stored & 1, count + 1, bit + bits + 1
    return count


@helper
def list_in(piece: int, number: int) -> int:
    count = int64s_at(piece)[0]
    return piece + 8 + 10 * count + uint16s_at(piece + 8 + 8 * count)[number]


@helper
def piece_for(segment: Int64s, term: int) -> int:
    firsts = int64s_at(segment[FIRST_TERMS])
    number = first_from(firsts, 1, segment[PIECE_COUNT], term)
    return number - (number == segment[PIECE_COUNT] or firsts[number] != term)


@helper
def guess_place(segment: Int64s, number: int, term: int) -> int:
    """Hashes are evenly spread over a piece, so this is a few cache lines from the term at most."""
    firsts, piece = int64s_at(segment[FIRST_TERMS]), int64s_at(segment[PIECES])[number]
    low, high, count = float64(firsts[number]), float64(firsts[number + 1]), int64s_at(piece)[0]
    at = int64(min(max((term - low) / (high - low + 1), 0.0), 1.0) * (count - 1))
    for line in range(max(at - 16, 0), min(at + 17, count), 8):
        prefetch(piece + 8 + 8 * line)
    prefetch(piece + 8 + 8 * count + 2 * at)
    return at


@helper
def find_list(piece: int, at: int, term: int) -> int:
    """The address of a term's list, or 0 if it has none."""
    count, terms = int64s_at(piece)[0], int64s_at(piece + 8)
    while at + 8 < count and terms[at + 8] <= term:
        at += 8
    while at > 0 and terms[at] > term:
        at = max(at - 8, 0)
    at = first_from(terms, at, min(at + 8, count), term)
    return list_in(piece, at) if at < count and terms[at] == term else 0


@helper
def prefetch_list(found: List) -> None:
    """Its first rows and counts; the processor follows a longer one by itself."""
    for at in range(found.rows, min(found.counts, found.rows + 512), 64):
        prefetch(at)
    for at in range(found.counts, min(found.positions, found.counts + 256), 64):
        prefetch(at)


def read_piece(
    piece: int,
    segment_rows: int,
    ends: Int32s,
    fields: int,
    new_terms: Int64s,
    new_rows: Int64s,
    rows: Int32s,
    out: Int64s,
) -> int:
    """Write a piece's occurrences with other numbers for its terms and rows, leaving out rows given -1."""
    count = 0
    for number in range(int64s_at(piece)[0]):
        found, spots = open_list(list_in(piece, number), segment_rows), advance(out, count)
        for i in range(list_spots(found, ends, fields, segment_rows, rows, spots)):
            row = new_rows[spots[i] >> ROW_SHIFT]
            out[count] = new_terms[number] << TERM_SHIFT | row << ROW_SHIFT | spots[i] & POSITION_MASK
            count += row >= 0
    return count


@helper
def write_postings(
    address: int, size: int, rows: Int32s, counts: Float32s, lengths: Float32s, segment_rows: int
) -> int:
    """Write all of a list but its positions, and return where those go."""
    is_wide, most_count, least_ratio = False, 0.0, 3e38
    for i in range(size):
        is_wide |= counts[i] > 255 or counts[i] != int64(counts[i])
        most_count = max(most_count, counts[i])
        least_ratio = min(least_ratio, lengths[rows[i]] / counts[i])
    bytes_at(address)[0] = (size & 63) << 2 | (size >= LONG) << 1 | is_wide
    if size >= LONG:
        uint16s_at(address + 1)[0] = size >> 6
        floats_at(address + 3)[0], floats_at(address + 3)[1] = most_count, least_ratio
    found, before = open_list(address, segment_rows), 0
    for i in range(size):
        if found.words:
            int64s_at(found.rows)[rows[i] >> 6] |= 1 << (int64(rows[i]) & 63)
        else:
            uint16s_at(found.rows)[i] = rows[i]
        if is_wide:
            floats_at(found.counts)[i] = counts[i]
        else:
            bytes_at(found.counts)[i] = int64(counts[i])
    for i in range(found.words):
        uint16s_at(found.rows + 8 * found.words)[i] = before
        before += count_bits(int64s_at(found.rows)[i])
    return found.positions


def write_lists(
    occurrences: Int64s,
    count: int,
    ends: Int32s,
    weights: Float64s,
    fields: int,
    lengths: Float32s,
    segment_rows: int,
    rows: Int32s,
    counts: Float32s,
    out: UInt8s,
    terms: Int64s,
    starts: Int64s,
) -> int:
    """Write a list for each term of the sorted occurrences, into zeros. Returns how many there are.

    `terms` and `starts` get each list's term and offset. `rows` and `counts` are working memory.
    """
    lists = start = starts[0] = 0
    while start < count:
        term, stop, size = occurrences[start] >> TERM_SHIFT, start, 0
        while stop < count and occurrences[stop] >> TERM_SHIFT == term:
            posting, field, total = occurrences[stop] >> ROW_SHIFT, 0, 0.0
            row = posting & SEGMENT_ROWS - 1
            while stop < count and occurrences[stop] >> ROW_SHIFT == posting:
                while field + 1 < fields and occurrences[stop] & POSITION_MASK >= ends[row * fields + field]:
                    field += 1
                total, stop = total + weights[field], stop + 1
            rows[size], counts[size], size = row, total, size + 1
        at = write_postings(address_of(out) + starts[lists], size, rows, counts, lengths, segment_rows)
        pending = pending_bits = 0
        for i in range(start, stop):
            spot = occurrences[i] & SPOT_MASK
            has_more = i + 1 < stop and (occurrences[i + 1] ^ occurrences[i]) >> ROW_SHIFT == 0
            pending |= ((spot & POSITION_MASK) << 1 | has_more) << pending_bits
            pending_bits += position_bits(ends, fields, spot >> ROW_SHIFT) + 1
            int64s_at(at)[0] = pending
            whole_bytes = pending_bits >> 3
            at += whole_bytes
            pending >>= 8 * whole_bytes
            pending_bits -= 8 * whole_bytes
        terms[lists], starts[lists + 1] = term, at + (pending_bits > 0) - address_of(out)
        lists, start = lists + 1, stop
    return lists
