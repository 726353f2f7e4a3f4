"""All the rows that have a query's words."""

from pqdb.indexes.text.kernels.lists import list_rows, live_bits, mark_rows, open_list
from pqdb.indexes.text.kernels.scoring import section
from pqdb.indexes.text.structs import COLUMNS, DEAD, END_OF_CLAUSE, LISTS, ROWS, SEGMENT_ROWS, SLOTS, Terms
from pqdb.kernels.abi import Int32s, Int64s, UInt8s
from pqdb.kernels.compiler import helper
from pqdb.kernels.lanes import address_of, advance, int32s_at, lowest_bit


@helper
def mark_matches(segment: Int64s, lists: Int64s, places: Int64s, count: int, marks: Int64s) -> bool:
    """Set a bit for each live row that meets every clause. Returns False, sooner, if none can."""
    words, clause, has_lists = (segment[ROWS] + 63) >> 6, advance(marks, SEGMENT_ROWS // 64), False
    for i in range(words):
        marks[i], clause[i] = live_bits(segment, i), 0
    for at in range(count):
        if places[at] == END_OF_CLAUSE:
            if not has_lists:
                return False
            has_lists = False
            for i in range(words):
                marks[i], clause[i] = marks[i] & clause[i], 0
        elif lists[places[at]]:
            mark_rows(open_list(lists[places[at]], segment[ROWS]), clause)
            has_lists = True
    return True


@helper
def list_marked(segment: Int64s, marks: Int64s, rows: Int32s) -> int:
    size = 0
    for i in range((segment[ROWS] + 63) >> 6):
        word = marks[i]
        while word:
            rows[size], size, word = 64 * i + lowest_bit(word), size + 1, word & word - 1
    return size


def list_matches(
    query: Terms, places: Int64s, count: int, allowed: UInt8s, marks: Int64s, out: Int32s
) -> int:
    """Write the slots of the rows that have one term of each clause, and count them.

    `places` has the terms of each clause, and END_OF_CLAUSE after them. `allowed` has a byte for each slot,
    or is null. `marks` is working memory for two bits a row.
    """
    found = 0
    for number in range(query.segments):
        segment = advance(query.table, number * COLUMNS)
        lists, rows = section(query, LISTS + number), advance(out, found)
        if count == 2 and lists[places[0]] and not segment[DEAD]:  # the rows of one list need no marking
            size = open_list(lists[places[0]], segment[ROWS]).size
            list_rows(open_list(lists[places[0]], segment[ROWS]), rows)
        else:
            size = (
                list_marked(segment, marks, rows) if mark_matches(segment, lists, places, count, marks) else 0
            )
        slots = int32s_at(segment[SLOTS])
        first = slots[0]
        is_consecutive = slots[segment[ROWS] - 1] - first == segment[ROWS] - 1  # so none need be read
        for i in range(size):
            slot = out[found] = first + rows[i] if is_consecutive else slots[rows[i]]
            found += not address_of(allowed) or allowed[slot] != 0
    return found
