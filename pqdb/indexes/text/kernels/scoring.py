"""Find a query's lists, weigh its terms, and give rows their exact BM25.

Every exact score is summed in float64, in the order of the query's terms, so it is the same to the last bit
however the rows lie in segments or shards.
"""

from pqdb.indexes.text.kernels.lists import (
    count_at,
    find_list,
    guess_place,
    is_dead,
    list_rows,
    live_size,
    open_list,
    piece_for,
    place_of,
)
from pqdb.indexes.text.structs import (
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
    Terms,
)
from pqdb.kernels.abi import Float64s, Int32s, Int64s
from pqdb.kernels.bisecting import first_from
from pqdb.kernels.compiler import float64, helper, int64
from pqdb.kernels.lanes import address_of, advance, doubles_at, floats_at, int32s_at, int64s_at, prefetch

_FIND_PIECE, _GUESS_PLACE, _FIND_LIST, _COUNT_ROWS, _STEPS = range(5)  # of `locate`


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
def section(query: Terms, number: int) -> Int64s:
    return advance(query.sections, number * query.size)


@helper
def weights_of(query: Terms) -> Float64s:
    return doubles_at(address_of(section(query, WEIGHTS)))


def weigh(query: Terms, rows: int) -> int:
    """Set each term's weight from its frequency among so many rows."""
    for term in range(query.size):
        rarity = logarithm((rows + 1) / (section(query, FREQUENCIES)[term] + 0.5))
        weights_of(query)[term] = section(query, REPEATS)[term] * rarity * ((K1 + 1) / ONCE)
    return 0


weigh_here = helper(weigh)


def locate(query: Terms, rows: int) -> int:
    """Fill in the query's lists, frequencies and weights. Returns the sum of the frequencies.

    Each step misses the cache, so it is taken for all lists before the next, and the misses overlap.
    """
    frequencies, total = section(query, FREQUENCIES), 0
    for step in range(_STEPS):
        for number in range(query.segments):
            segment, lists = advance(query.table, number * COLUMNS), section(query, LISTS + number)
            pieces = int64s_at(segment[PIECES])
            for i in range(query.size):
                term = section(query, TERMS)[i]
                if step == _FIND_PIECE:
                    lists[i] = piece_for(segment, term)
                    if not pieces[lists[i]]:
                        return NEEDS_PIECES
                    prefetch(pieces[lists[i]])
                elif step == _GUESS_PLACE:
                    lists[i] |= guess_place(segment, lists[i], term) << 32
                elif step == _FIND_LIST:
                    lists[i] = find_list(pieces[lists[i] & 0xFFFFFFFF], lists[i] >> 32, term)
                    prefetch(lists[i] or address_of(lists))
                elif step == _COUNT_ROWS and lists[i]:
                    size = live_size(open_list(lists[i], segment[ROWS]), segment)
                    frequencies[i], total = frequencies[i] + size, total + size
    weigh_here(query, rows)
    return total


@helper
def share(query: Terms, weight: float, count: float, length: float) -> float:
    return weight * (float64(count) / (float64(count) + (query.flat + query.slope * float64(length))))


@helper
def score_row(query: Terms, segment: Int64s, number: int, row: int) -> float:
    total, length = 0.0, floats_at(segment[LENGTHS])[row]
    for term in range(query.size):
        address = section(query, LISTS + number)[term]
        if address:
            found = open_list(address, segment[ROWS])
            place = place_of(found, row)
            if place >= 0:
                total += share(query, weights_of(query)[term], count_at(found, place), length)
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


def score_slots(query: Terms, slots: Int64s, count: int, out: Float64s) -> int:
    for i in range(count):
        out[i] = 0.0
        for number in range(query.segments):
            segment = advance(query.table, number * COLUMNS)
            row = row_of(segment, slots[i])
            if row >= 0:
                out[i] = score_row(query, segment, number, row)
                break
    return 0


def score_all(query: Terms, rows: Int32s, out: Float64s) -> int:
    """Add every row's score to `out`, by slot. `rows` is working memory."""
    for number in range(query.segments):
        segment = advance(query.table, number * COLUMNS)
        slots, lengths = int32s_at(segment[SLOTS]), floats_at(segment[LENGTHS])
        for term in range(query.size):
            address, weight = section(query, LISTS + number)[term], weights_of(query)[term]
            if address:
                found = open_list(address, segment[ROWS])
                list_rows(found, rows)
                for place in range(found.size):
                    row = int64(rows[place])
                    if not is_dead(segment, row):
                        out[slots[row]] += share(query, weight, count_at(found, place), lengths[row])
    return 0


score_into = helper(score_slots)
