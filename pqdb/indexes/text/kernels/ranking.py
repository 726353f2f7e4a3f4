"""The best rows by BM25: MaxScore, a term at a time within a window of rows.

Terms go from the weightiest down. Once those that remain cannot lift a row to the floor by themselves, they
are only looked up for rows that still have a chance. Sums are float32, so the floor is kept a little low,
and the rows that stay above it are scored again exactly.
"""

from pqdb.indexes.text.kernels.lists import (
    List,
    count_at,
    is_dead,
    most_share,
    open_list,
    place_of,
    prefetch_list,
)
from pqdb.indexes.text.kernels.scoring import score_row, section, weights_of
from pqdb.indexes.text.structs import (
    COLUMNS,
    CURSOR_WORDS,
    LENGTHS,
    LISTS,
    NEEDS_ROOM,
    ORDER,
    ROWS,
    SEGMENT_ROWS,
    SLOTS,
    WINDOW,
    Ranking,
    Terms,
)
from pqdb.kernels.abi import Float32s, UInt8s
from pqdb.kernels.bisecting import first_from
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.heap import never_wins, replace_worst
from pqdb.kernels.lanes import address_of, advance, floats_at, int32s_at, int64s_at, lowest_bit, uint16s_at

_FIRST_WINDOW = 512  # small, since nothing can be skipped until there is a floor
_ROUNDING = 2.0**-22  # of each float32 step, with room to spare
_LOOK_UP_STEPS = 16  # entries of a list that can be passed in the time of one binary search
_LIST, _PLACE, _TERM = range(CURSOR_WORDS)


@helper
def order_terms(query: Terms) -> None:
    """Shell sort, by falling weight."""
    order, weights, gap = section(query, ORDER), weights_of(query), query.size
    for term in range(query.size):
        order[term] = term
    while gap > 1:
        gap = gap // 3 + 1
        for i in range(gap, query.size):
            term = order[i]
            while i >= gap and weights[order[i - gap]] < weights[term]:
                order[i], i = order[i - gap], i - gap
            order[i] = term


@helper
def added(found: List, place: int, length: float, scale: tuple[float, float, float]) -> float:
    weight, flat, slope = scale
    count = count_at(found, place)
    return weight * count / (count + flat + slope * length)


@helper
def add_all(
    job: Ranking,
    count: int,
    found: List,
    place: int,
    start: int,
    stop: int,
    lengths: Float32s,
    scale: tuple[float, float, float],
) -> tuple[int, int]:
    """Make candidates of all the list's rows in the window. Returns their count, and the next place."""
    sums, candidates = advance(job.sums, -start), job.candidates
    if found.words:
        for i in range(start >> 6, (stop + 63) >> 6):
            word = int64s_at(found.rows)[i]
            while word:
                row = 64 * i + lowest_bit(word)
                candidates[count], count = row, count + (sums[row] == 0)
                sums[row] += added(found, place, lengths[row], scale)
                word, place = word ^ word & -word, place + 1
    else:
        rows = uint16s_at(found.rows)
        while place < found.size and rows[place] < stop:
            row = int64(rows[place])
            candidates[count], count = row, count + (sums[row] == 0)
            sums[row] += added(found, place, lengths[row], scale)
            place += 1
    return count, place


@helper
def add_to_candidates(
    job: Ranking,
    count: int,
    found: List,
    place: int,
    start: int,
    stop: int,
    lengths: Float32s,
    scale: tuple[float, float, float],
) -> int:
    """Add the term to the candidates that have it. Returns a place from which later windows may look."""
    sums, rows = advance(job.sums, -start), uint16s_at(found.rows)
    if not found.words and count * _LOOK_UP_STEPS * SEGMENT_ROWS > found.size * (stop - start):
        place = first_from(rows, place, found.size, start)
        while place < found.size and rows[place] < stop:
            row = int64(rows[place])
            if sums[row] != 0:
                sums[row] += added(found, place, lengths[row], scale)
            place += 1
        return place
    for i in range(count):
        row = int64(job.candidates[i])
        at = place_of(found, row)
        if at >= 0:
            sums[row] += added(found, at, lengths[row], scale)
    return place


@helper
def keep_from(job: Ranking, count: int, start: int, least: float) -> int:
    sums, candidates, kept = advance(job.sums, -start), job.candidates, 0
    for i in range(count):
        row = candidates[i]
        stays = sums[row] >= least
        candidates[kept], kept = row, kept + stays
        sums[row] *= float32(stays)
    return kept


@helper
def drop_beaten(job: Ranking) -> None:
    kept = 0
    for i in range(job.count):
        job.found[kept], job.scores[kept] = job.found[i], job.scores[i]
        kept += job.scores[i] >= job.floor
    job.count = kept


@helper
def offer(job: Ranking, k: int, score: float, item: int, margin: float) -> None:
    """Keep a row, and raise the floor. The heap holds minus the best k scores, and starts as zeros."""
    job.found[job.count], job.scores[job.count] = item, score
    job.count += 1
    if -score < job.heap[0]:
        replace_worst(job.heap, advance(job.heap, k), k, -score, int64(0), never_wins, 0)
        job.floor = max(job.floor, -job.heap[0] * margin)


@helper
def open_cursors(job: Ranking, query: Terms, number: int, rows: int) -> int:
    """Set a cursor and a bound for each term that a segment has, and count them."""
    present = 0
    for i in range(query.size):
        term = section(query, ORDER)[i]
        cursor, address = advance(job.cursors, present * CURSOR_WORDS), section(query, LISTS + number)[term]
        if address:
            prefetch_list(open_list(address, rows))
            cursor[_LIST], cursor[_PLACE], cursor[_TERM] = address, 0, term
            job.bounds[present] = weights_of(query)[term] * most_share(
                open_list(address, rows), query.flat, query.slope
            )
            present += 1
    job.bounds[present] = 0
    for i in range(present - 1, -1, -1):
        job.bounds[i] += job.bounds[i + 1]
    return present


def rank(query: Terms, job: Ranking, k: int, allowed: UInt8s) -> int:
    """Leave in `job` the best k rows, with all that tie with them and maybe a few more, and count them.

    `allowed` has a byte for each slot, or is null. `job.room` is at least 2 * (k + WINDOW).
    """
    order_terms(query)
    for i in range(k):
        job.heap[i] = 0
    job.count, job.floor, window, margin = 0, 1e-37, _FIRST_WINDOW, 1 - (query.size + 8) * _ROUNDING
    for number in range(query.segments):
        segment = advance(query.table, number * COLUMNS)
        rows, slots, lengths = segment[ROWS], int32s_at(segment[SLOTS]), floats_at(segment[LENGTHS])
        present, start = open_cursors(job, query, number, rows), 0
        while start < rows and job.bounds[0] >= job.floor:
            stop, count = min(start + window, rows), 0
            for i in range(present):
                cursor, least = advance(job.cursors, i * CURSOR_WORDS), float32(job.floor - job.bounds[i])
                if least > 0:
                    count = keep_from(job, count, start, least)
                    if not count:
                        break
                found, place = open_list(cursor[_LIST], rows), cursor[_PLACE]
                scale = float32(weights_of(query)[cursor[_TERM]]), float32(query.flat), float32(query.slope)
                if least > 0:
                    place = add_to_candidates(job, count, found, place, start, stop, lengths, scale)
                else:
                    count, place = add_all(job, count, found, place, start, stop, lengths, scale)
                cursor[_PLACE] = place
            for i in range(count):
                row = int64(job.candidates[i])
                score, job.sums[row - start] = job.sums[row - start], 0
                is_allowed = score >= job.floor and (not address_of(allowed) or allowed[slots[row]] != 0)
                if is_allowed and not is_dead(segment, row):
                    offer(job, k, score, number * SEGMENT_ROWS + row, margin)
            if job.count + WINDOW > job.room:
                drop_beaten(job)
                if 2 * job.count > job.room:
                    return NEEDS_ROOM
            start, window = stop, min(2 * window, WINDOW)
    drop_beaten(job)
    for i in range(job.count):
        number, row = job.found[i] // SEGMENT_ROWS, job.found[i] % SEGMENT_ROWS
        segment = advance(query.table, number * COLUMNS)
        job.found[i] = int32s_at(segment[SLOTS])[row]
        job.scores[i] = score_row(query, segment, number, row)
    return job.count
