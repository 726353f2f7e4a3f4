"""The rows that have some terms at given distances from each other, in one field."""

from pqdb.indexes.text.kernels.lists import is_dead, list_rows, list_spots, open_list
from pqdb.indexes.text.shapes import COLUMNS, LISTS, POSITION_MASK, ROW_SHIFT, ROWS, SLOTS
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import advance, int32s_at
from pqdb.kernels.shapes import Int32s, Int64s, UInt8s


@helper
def keep_followed(starts: Int64s, count: int, spots: Int64s, spot_count: int, offset: int) -> int:
    kept = at = 0
    for i in range(count):
        while at < spot_count and spots[at] < starts[i] + offset:
            at += 1
        starts[kept], kept = starts[i], kept + (at < spot_count and spots[at] == starts[i] + offset)
    return kept


def mark_phrase(
    query: Int64s,
    terms: int,
    table: Int64s,
    segments: int,
    steps: Int64s,
    step_count: int,
    span: int,
    all_ends: Int64s,
    fields: int,
    field: int,
    rows: Int32s,
    starts: Int64s,
    spots: Int64s,
    out: UInt8s,
) -> int:
    """Set `out` at each matching slot. A step is a term's number and its offset, which is at most `span`.

    `all_ends` has the address of each segment's ends. `rows`, `starts` and `spots` are working memory.
    """
    for number in range(segments):
        segment, lists = advance(table, number * COLUMNS), advance(query, (LISTS + number) * terms)
        slots, ends, count = int32s_at(segment[SLOTS]), int32s_at(all_ends[number]), 0
        for step in range(step_count):
            if not lists[steps[2 * step]]:
                count = 0
                break
            found, offset = open_list(lists[steps[2 * step]], segment[ROWS]), steps[2 * step + 1]
            if step_count == 1 and fields == 1:  # positions do not matter
                list_rows(found, rows)
                count = found.size
                for i in range(count):
                    starts[i] = int64(rows[i]) << ROW_SHIFT
            elif step == 0:
                for i in range(list_spots(found, ends, fields, rows, spots)):
                    at, start = (spots[i] >> ROW_SHIFT) * fields + field, (spots[i] & POSITION_MASK) - offset
                    starts[count] = spots[i] - offset
                    count += (ends[at - 1] if field else 0) <= start < ends[at] - span
            else:
                count = keep_followed(
                    starts, count, spots, list_spots(found, ends, fields, rows, spots), offset
                )
            if not count:
                break
        for i in range(count):
            if not is_dead(segment, starts[i] >> ROW_SHIFT):
                out[slots[starts[i] >> ROW_SHIFT]] = 1
    return 0
