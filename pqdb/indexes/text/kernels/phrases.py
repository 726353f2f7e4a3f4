"""The rows that have all of some phrases in one field."""

from pqdb.indexes.text.kernels.lists import is_dead, list_rows, list_spots, open_list, place_of
from pqdb.indexes.text.kernels.scoring import section
from pqdb.indexes.text.structs import COLUMNS, LISTS, POSITION_MASK, ROW_SHIFT, ROWS, SLOTS, Phrases, Terms
from pqdb.kernels.abi import Int32s, Int64s, UInt8s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import advance, int32s_at


@helper
def rows_with_all(lists: Int64s, terms: int, segment: Int64s, rows: Int32s) -> int:
    """In any field. The rarest term gives the rows, and the others are looked up."""
    rarest = count = 0
    for term in range(terms):
        if not lists[term]:
            return 0
        size = open_list(lists[term], segment[ROWS]).size
        if term == 0 or size < count:
            rarest, count = term, size
    list_rows(open_list(lists[rarest], segment[ROWS]), rows)
    for term in range(terms):
        found, kept = open_list(lists[term], segment[ROWS]), 0
        for i in range(count):
            row = int64(rows[i])
            stays = not is_dead(segment, row) if term == rarest else place_of(found, row) >= 0
            rows[kept], kept = row, kept + stays
        count = kept
    return count


@helper
def keep_in_field(job: Phrases, ends: Int32s, count: int, spots: int, offset: int, span: int) -> int:
    """Set the phrase's starts from one term's spots: those in a remaining row, with room in the field."""
    kept = at = 0
    for i in range(spots):
        row, start = job.spots[i] >> ROW_SHIFT, (job.spots[i] & POSITION_MASK) - offset
        while at < count - 1 and job.rows[at] < row:
            at += 1
        place = row * job.fields + job.field
        if job.rows[at] == row and (ends[place - 1] if job.field else 0) <= start < ends[place] - span:
            job.starts[kept], kept = job.spots[i] - offset, kept + 1
    return kept


@helper
def keep_followed(starts: Int64s, count: int, spots: Int64s, spot_count: int, offset: int) -> int:
    kept = at = 0
    for i in range(count):
        while at < spot_count and spots[at] < starts[i] + offset:
            at += 1
        starts[kept], kept = starts[i], kept + (at < spot_count and spots[at] == starts[i] + offset)
    return kept


def mark_phrases(query: Terms, job: Phrases, out: UInt8s) -> int:
    """Set `out` at each slot that has all the query's terms, and passes all the steps."""
    for number in range(query.segments):
        segment, lists = advance(query.table, number * COLUMNS), section(query, LISTS + number)
        count, ends, starts = (
            rows_with_all(lists, query.size, segment, job.rows),
            int32s_at(job.ends[number]),
            0,
        )
        for step in range(job.step_count):
            if not count:
                break
            term, offset, span = job.steps[3 * step], job.steps[3 * step + 1], job.steps[3 * step + 2]
            found, last_row = open_list(lists[term], segment[ROWS]), int64(job.rows[count - 1])
            spots = list_spots(found, ends, job.fields, last_row, job.listed, job.spots)
            if span >= 0:
                starts = keep_in_field(job, ends, count, spots, offset, span)
            else:
                starts = keep_followed(job.starts, starts, job.spots, spots, offset)
            count = 0
            for i in range(starts):
                if not count or job.rows[count - 1] != job.starts[i] >> ROW_SHIFT:
                    job.rows[count], count = job.starts[i] >> ROW_SHIFT, count + 1
        for i in range(count):
            out[int32s_at(segment[SLOTS])[job.rows[i]]] = 1
    return 0
