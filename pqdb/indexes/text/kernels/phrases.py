"""The rows that have all of some phrases in one field."""

from pqdb.indexes.text.kernels.lists import is_dead, list_rows, list_spots, open_list, place_of
from pqdb.indexes.text.kernels.scoring import section
from pqdb.indexes.text.structs import (
    COLUMNS,
    LAST_OFFSET,
    LISTS,
    OFFSET,
    POSITION_MASK,
    ROW_SHIFT,
    ROWS,
    SLOTS,
    STEP_WORDS,
    STRIDE,
    TERM,
    TIMES,
    Phrases,
    Terms,
)
from pqdb.kernels.abi import Int32s, Int64s, UInt8s
from pqdb.kernels.bisecting import first_from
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
def count_repeats(job: Phrases, spots: int, stride: int) -> None:
    later = spots - 1
    for i in range(spots - 1, -1, -1):
        while job.spots[later] > job.spots[i] + stride:
            later -= 1
        is_repeated = job.spots[later] == job.spots[i] + stride
        job.repeats[i] = job.repeats[later] + 1 if is_repeated else 1


@helper
def keep_followed(job: Phrases, starts: int, spots: int, offset: int, times: int) -> int:
    """Keep the starts that have one of the spots at the offset, repeated so many times."""
    kept = at = 0
    for i in range(starts):
        wanted, reach = job.starts[i] + offset, 1
        while at + reach < spots and job.spots[at + reach] < wanted:  # so that few starts cost little
            at, reach = at + reach, 2 * reach
        at = first_from(job.spots, at, min(at + reach, spots), wanted)
        if at < spots and job.spots[at] == wanted and (times == 1 or job.repeats[at] >= times):
            job.starts[kept] = job.starts[i]
            kept += 1
    return kept


@helper
def list_rows_of_starts(job: Phrases, starts: int) -> int:
    count = 0
    for i in range(starts):
        row = job.starts[i] >> ROW_SHIFT
        if not count or job.rows[count - 1] != row:
            job.rows[count] = row
            count += 1
    return count


def mark_phrases(query: Terms, job: Phrases, out: UInt8s) -> int:
    """Set `out` at each slot that has all the query's terms, and passes all the steps."""
    for number in range(query.segments):
        segment, lists = advance(query.table, number * COLUMNS), section(query, LISTS + number)
        count, ends = rows_with_all(lists, query.size, segment, job.rows), int32s_at(job.ends[number])
        starts = spots = counted_stride = int64(0)
        listed_term = int64(-1)
        for place in range(job.step_count):
            if not count:
                break
            step = advance(job.steps, place * STEP_WORDS)
            if step[TERM] != listed_term:
                found, last_row = open_list(lists[step[TERM]], segment[ROWS]), int64(job.rows[count - 1])
                spots = list_spots(found, ends, job.fields, last_row, job.listed, job.spots)
                listed_term, counted_stride = step[TERM], int64(0)
            if step[TIMES] > 1 and step[STRIDE] != counted_stride:
                counted_stride = step[STRIDE]
                count_repeats(job, spots, counted_stride)
            if step[LAST_OFFSET] >= 0:
                starts = keep_in_field(job, ends, count, spots, step[OFFSET], step[LAST_OFFSET])
            if step[LAST_OFFSET] < 0 or step[TIMES] > 1:
                starts = keep_followed(job, starts, spots, step[OFFSET], step[TIMES])
            count = list_rows_of_starts(job, starts)
        for i in range(count):
            out[int32s_at(segment[SLOTS])[job.rows[i]]] = 1
    return 0
