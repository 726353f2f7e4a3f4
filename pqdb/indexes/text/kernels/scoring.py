"""Find a query's lists, weigh its terms, and give rows their exact BM25.

A term adds weight * count / (count + flat + slope * length). Every exact score is summed in float64, in the
order of the query's terms, so it is the same to the last bit however the rows lie in segments or shards.
"""

from pqdb.indexes.text.kernels.lists import (
    count_at,
    find_list,
    first_from,
    guess_place,
    is_dead,
    list_rows,
    live_size,
    open_list,
    piece_for,
    place_of,
)
from pqdb.indexes.text.shapes import (
    COLUMNS,
    FREQUENCIES,
    K1,
    LENGTHS,
    LISTS,
    NEEDS_PIECES,
    ONCE,
    PIECES,
    REPEATS,
    ROWS,
    SLOTS,
    TERMS,
    WEIGHTS,
)
from pqdb.kernels.compiler import float64, helper, int64
from pqdb.kernels.lanes import address_of, advance, doubles_at, floats_at, int32s_at, int64s_at, prefetch
from pqdb.kernels.shapes import Float64s, Int32s, Int64s


@helper
def logarithm(value: float) -> float:
    """Of 1 or more. `math.log` would call a library, whose last bit differs between machines."""
    halvings = 0
    while value > 1.5:
        value, halvings = value / 2, halvings + 1
    ratio, total = (value - 1) / (value + 1), 0.0
    for odd in range(23, 0, -2):
        total = total * ratio * ratio + 1 / odd
    return 2 * ratio * total + halvings * 0.6931471805599453


@helper
def weights_of(query: Int64s, terms: int) -> Float64s:
    return doubles_at(address_of(advance(query, WEIGHTS * terms)))


def weigh(query: Int64s, terms: int, rows: int) -> int:
    """Set each term's weight from its frequency among so many rows."""
    for term in range(terms):
        rarity = logarithm((rows + 1) / (query[FREQUENCIES * terms + term] + 0.5))
        weights_of(query, terms)[term] = query[REPEATS * terms + term] * rarity * ((K1 + 1) / ONCE)
    return 0


weigh_here = helper(weigh)


def locate(query: Int64s, terms: int, table: Int64s, segments: int, rows: int) -> int:
    """Fill in the query's lists, frequencies and weights. Returns the sum of the frequencies.

    Each step misses the cache, so it is taken for all lists before the next, and the misses overlap.
    """
    frequencies, total = advance(query, FREQUENCIES * terms), 0
    for step in range(4):
        for number in range(segments):
            segment, lists = advance(table, number * COLUMNS), advance(query, (LISTS + number) * terms)
            pieces = int64s_at(segment[PIECES])
            for i in range(terms):
                term = query[TERMS * terms + i]
                if step == 0:
                    lists[i] = piece_for(segment, term)
                    if not pieces[lists[i]]:
                        return NEEDS_PIECES
                    prefetch(pieces[lists[i]])
                elif step == 1:
                    lists[i] |= guess_place(segment, lists[i], term) << 32
                elif step == 2:
                    lists[i] = find_list(pieces[lists[i] & 0xFFFFFFFF], lists[i] >> 32, term)
                    prefetch(lists[i] or address_of(query))
                elif lists[i]:
                    size = live_size(open_list(lists[i], segment[ROWS]), segment)
                    frequencies[i], total = frequencies[i] + size, total + size
    weigh_here(query, terms, rows)
    return total


@helper
def share(weight: float, count: float, length: float, flat: float, slope: float) -> float:
    return weight * (float64(count) / (float64(count) + (flat + slope * float64(length))))


@helper
def score_row(
    query: Int64s, terms: int, segment: Int64s, number: int, row: int, flat: float, slope: float
) -> float:
    total, length = 0.0, floats_at(segment[LENGTHS])[row]
    for term in range(terms):
        address = query[(LISTS + number) * terms + term]
        if address:
            found = open_list(address, segment[ROWS])
            place = place_of(found, row)
            if place >= 0:
                total += share(weights_of(query, terms)[term], count_at(found, place), length, flat, slope)
    return total


@helper
def row_of(segment: Int64s, slot: int) -> int:
    """-1 if the segment has no live row in that slot."""
    slots, size = int32s_at(segment[SLOTS]), segment[ROWS]
    if not slots[0] <= slot <= slots[size - 1]:
        return -1
    # Slots rise by one at least, which leaves nothing to search where none is skipped.
    row = first_from(slots, max(size - 1 - (slots[size - 1] - slot), 0), min(slot - slots[0], size - 1), slot)
    return row if slots[row] == slot and not is_dead(segment, row) else -1


def score_slots(
    query: Int64s,
    terms: int,
    table: Int64s,
    segments: int,
    flat: float,
    slope: float,
    slots: Int64s,
    count: int,
    out: Float64s,
) -> int:
    for i in range(count):
        out[i] = 0.0
        for number in range(segments):
            segment = advance(table, number * COLUMNS)
            row = row_of(segment, slots[i])
            if row >= 0:
                out[i] = score_row(query, terms, segment, number, row, flat, slope)
                break
    return 0


def score_all(
    query: Int64s,
    terms: int,
    table: Int64s,
    segments: int,
    flat: float,
    slope: float,
    rows: Int32s,
    out: Float64s,
) -> int:
    """Add every row's score to `out`, by slot. `rows` is working memory."""
    for number in range(segments):
        segment = advance(table, number * COLUMNS)
        slots, lengths = int32s_at(segment[SLOTS]), floats_at(segment[LENGTHS])
        for term in range(terms):
            address, weight = query[(LISTS + number) * terms + term], weights_of(query, terms)[term]
            if address:
                found = open_list(address, segment[ROWS])
                list_rows(found, rows)
                for place in range(found.size):
                    row = int64(rows[place])
                    if not is_dead(segment, row):
                        out[slots[row]] += share(weight, count_at(found, place), lengths[row], flat, slope)
    return 0


score_into = helper(score_slots)
