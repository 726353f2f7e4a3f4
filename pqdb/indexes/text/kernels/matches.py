"""All the rows that have a query's words."""

from pqdb.indexes.text.kernels.lists import list_bits, list_rows, live_bits, mark_rows, open_list
from pqdb.indexes.text.kernels.scoring import section
from pqdb.indexes.text.structs import COLUMNS, DEAD, END_OF_CLAUSE, LISTS, ROWS, SEGMENT_ROWS, SLOTS, Terms
from pqdb.kernels.abi import Int32s, Int64s, UInt8s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import address_of, advance, int32s_at, int64s_at

_FEW = 1024  # entries, which are quicker to go through than a bit for each of a segment's rows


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
def entries_of(segment: Int64s, lists: Int64s, places: Int64s, count: int) -> int:
    """In the lists of so many terms."""
    entries = 0
    for at in range(count):
        if lists[places[at]]:
            entries += open_list(lists[places[at]], segment[ROWS]).size
    return entries


@helper
def list_union(segment: Int64s, lists: Int64s, places: Int64s, count: int, marks: Int64s, out: Int32s) -> int:
    """Write each live row of so many terms once, and count them. `out` has room for all their entries."""
    size = 0
    words, dead = (segment[ROWS] + 63) >> 6, segment[DEAD]
    for i in range(words):
        marks[i] = ~int64s_at(dead)[i] if dead else -1
    for at in range(count):
        if lists[places[at]]:
            found, first = open_list(lists[places[at]], segment[ROWS]), size
            list_rows(found, advance(out, first))
            for i in range(first, first + found.size):
                row = out[size] = out[i]
                size += marks[row >> 6] >> (row & 63) & 1
                marks[row >> 6] &= ~(int64(1) << (row & 63))
    return size


@helper
def to_slots(segment: Int64s, rows: Int32s, size: int) -> None:
    slots, last = int32s_at(segment[SLOTS]), segment[ROWS] - 1
    first = slots[0]
    if slots[last] - first == last:  # they are consecutive, so no more need be read
        for i in range(size):
            rows[i] += first
    else:
        for i in range(size):
            rows[i] = slots[rows[i]]


@helper
def keep_allowed(slots: Int32s, size: int, allowed: UInt8s) -> int:
    kept = 0
    for i in range(size):
        slot = slots[kept] = slots[i]
        kept += allowed[slot] != 0
    return kept


def list_matches(
    query: Terms, places: Int64s, count: int, allowed: UInt8s, marks: Int64s, out: Int32s, room: int
) -> int:
    """Write the slots of the rows that have one term of each clause, and count them.

    `places` has the terms of each clause, and END_OF_CLAUSE after them. `allowed` has a byte for each slot,
    or is null. `marks` is working memory for two bits a row. `room` holds all matches, allowed or not.
    """
    found = clauses = 0
    for at in range(count):
        clauses += places[at] == END_OF_CLAUSE
    for number in range(query.segments):
        segment = advance(query.table, number * COLUMNS)
        lists, own = section(query, LISTS + number), advance(out, found)
        if count == 2 and lists[places[0]] and not segment[DEAD]:  # the rows of one list need no marking
            only = open_list(lists[places[0]], segment[ROWS])
            list_rows(only, own)
            size = only.size
        elif clauses == 1 and entries_of(segment, lists, places, count - 1) <= min(_FEW, room - found):
            size = list_union(segment, lists, places, count - 1, marks, own)
        elif mark_matches(segment, lists, places, count, marks):
            size = list_bits(marks, (segment[ROWS] + 63) >> 6, room - found, own)
        else:
            continue
        to_slots(segment, own, size)
        found += keep_allowed(own, size, allowed) if address_of(allowed) else size
    return found
