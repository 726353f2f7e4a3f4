"""The best rows by BM25: MaxScore, a term at a time within a window of rows.

Terms go from the weightiest down. Once those that remain cannot lift a row to the floor by themselves, they
are only looked up for rows that still have a chance. Sums are float32, so the floor is kept a little low,
and the rows that stay above it are scored again exactly.

A segment that has only one of the terms needs no sums.
"""

from pqdb.indexes.text.kernels.lists import (
    List,
    count_at,
    is_dead,
    list_rows,
    most_share,
    open_list,
    place_of,
    prefetch_list,
)
from pqdb.indexes.text.kernels.scoring import score_row, section, share, weights_of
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
from pqdb.kernels.abi import Float32s, Int64s, UInt8s
from pqdb.kernels.bisecting import first_from
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.heap import never_wins, replace_worst
from pqdb.kernels.lanes import (
    address_of,
    advance,
    floats_at,
    int32s_at,
    int64s_at,
    lowest_bit,
    prefetch,
    uint16s_at,
)

_FIRST_WINDOW = 512  # small, since nothing can be skipped until there is a floor
_FIRST_FLOOR = 1e-37  # above 0 in float32 too
_ROUNDING = 2.0**-22  # of each float32 step, with room to spare
_LOOK_UP_STEPS = 16  # entries of a list that can be passed in the time of one binary search
_SHORT_LIST = 48  # rows, too few for the processor to get ahead of its cache misses by itself
_FEW_TERMS = 2  # with more, each segment has enough work to hide those misses
_AHEAD = 24  # rows of a longer list whose lengths are sent for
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
                candidates[count] = row
                count += sums[row] == 0  # it stays only if it is new
                sums[row] += added(found, place, lengths[row], scale)
                word &= word - 1
                place += 1
    else:
        rows = uint16s_at(found.rows)
        while place < found.size and rows[place] < stop:
            row = int64(rows[place])
            candidates[count] = row
            count += sums[row] == 0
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
    """Add the term to the candidates that have it. Returns a place from which later windows may look.

    Those are listed first, without a branch, so that the cache misses for their counts overlap.
    """
    sums, candidates, chosen, size = advance(job.sums, -start), job.candidates, job.chosen, 0
    if found.words:
        for i in range(count):
            row = chosen[size] = candidates[i]
            size += int64s_at(found.rows)[row >> 6] >> (row & 63) & 1
        for i in range(size):
            row = int64(chosen[i])
            sums[row] += added(found, place_of(found, row), lengths[row], scale)
        return place
    rows = uint16s_at(found.rows)
    place = first_from(rows, place, found.size, start)
    end = first_from(rows, place, found.size, stop)
    if count * _LOOK_UP_STEPS > end - place:
        for at in range(place, end):
            chosen[size] = at
            size += sums[rows[at]] != 0
    else:
        for i in range(count):
            at = chosen[size] = first_from(rows, place, end - 1, candidates[i])
            size += rows[at] == candidates[i]
    for i in range(size):
        row = int64(rows[chosen[i]])
        sums[row] += added(found, int64(chosen[i]), lengths[row], scale)
    return end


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
def offer(query: Terms, job: Ranking, k: int, score: float, item: int) -> None:
    """Keep a row, and raise the floor. The heap holds minus the best k scores, and starts as zeros."""
    job.found[job.count], job.scores[job.count] = item, score
    job.count += 1
    if float32(-score) < job.heap[0]:
        replace_worst(job.heap, advance(job.heap, k), k, float32(-score), int64(0), never_wins, 0)
        margin = 1 - (query.size + 8) * _ROUNDING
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


@helper
def send_for_lengths(query: Terms) -> None:
    """Those of the rows in short lists, in all segments at once, so that their cache misses overlap."""
    for number in range(query.segments):
        segment, lists = advance(query.table, number * COLUMNS), section(query, LISTS + number)
        for term in range(query.size):
            if lists[term]:
                found = open_list(lists[term], segment[ROWS])
                if found.size <= _SHORT_LIST and not found.words:
                    for place in range(found.size):
                        prefetch(segment[LENGTHS] + 4 * int64(uint16s_at(found.rows)[place]))


@helper
def may_be_found(segment: Int64s, row: int, allowed: UInt8s) -> bool:
    if address_of(allowed) and not allowed[int32s_at(segment[SLOTS])[row]]:
        return False
    return not is_dead(segment, row)


@helper
def make_room(job: Ranking) -> bool:
    """For the rows of another window. Returns False if too many tie."""
    if job.count + WINDOW <= job.room:
        return True
    drop_beaten(job)
    return 2 * job.count <= job.room


@helper
def rank_one_list(query: Terms, job: Ranking, k: int, segment: Int64s, allowed: UInt8s) -> bool:
    """Offer the rows of the first cursor's list, with their exact scores. Returns what `make_room` does."""
    found, weight = open_list(job.cursors[_LIST], segment[ROWS]), weights_of(query)[job.cursors[_TERM]]
    rows, lengths, slots = job.candidates, floats_at(segment[LENGTHS]), int32s_at(segment[SLOTS])
    is_consecutive = slots[segment[ROWS] - 1] - slots[0] == segment[ROWS] - 1
    flat, slope = query.flat, query.slope
    list_rows(found, rows)
    for place in range(found.size):
        prefetch(address_of(advance(lengths, rows[min(place + _AHEAD, found.size - 1)])))
        row, count = int64(rows[place]), count_at(found, place)
        reaches_floor = weight * count >= job.floor * (count + flat + slope * lengths[row])
        if reaches_floor and may_be_found(segment, row, allowed):
            slot = slots[0] + row if is_consecutive else int64(slots[row])
            offer(query, job, k, share(query, weight, count, lengths[row]), slot)
            if not make_room(job):
                return False
    return True


@helper
def sum_window(query: Terms, job: Ranking, segment: Int64s, present: int, start: int, stop: int) -> int:
    """Leave the rows that have a chance in `job.candidates` and their sums in `job.sums`, and count them."""
    lengths, count = floats_at(segment[LENGTHS]), 0
    for i in range(present):
        cursor, least = advance(job.cursors, i * CURSOR_WORDS), float32(job.floor - job.bounds[i])
        if least > 0:
            count = keep_from(job, count, start, least)
            if not count:
                break
        found, place = open_list(cursor[_LIST], segment[ROWS]), cursor[_PLACE]
        scale = float32(weights_of(query)[cursor[_TERM]]), float32(query.flat), float32(query.slope)
        if least > 0:
            place = add_to_candidates(job, count, found, place, start, stop, lengths, scale)
        else:
            count, place = add_all(job, count, found, place, start, stop, lengths, scale)
        cursor[_PLACE] = place
    return count


@helper
def score_survivors(query: Terms, job: Ranking) -> None:
    """Give the rows that have only a float32 sum their slot and their exact score."""
    for i in range(job.count):
        if job.found[i] < 0:
            number, row = divmod(~job.found[i], SEGMENT_ROWS)
            segment = advance(query.table, number * COLUMNS)
            job.found[i] = int32s_at(segment[SLOTS])[row]
            job.scores[i] = score_row(query, segment, number, row)


def rank(query: Terms, job: Ranking, k: int, allowed: UInt8s) -> int:
    """Leave in `job` the best k rows, with all that tie with them and maybe a few more, and count them.

    `allowed` has a byte for each slot, or is null. `job.room` is at least 2 * (k + WINDOW).
    """
    if query.size <= _FEW_TERMS:
        send_for_lengths(query)
    order_terms(query)
    for i in range(k):
        job.heap[i] = 0
    job.count, job.floor, window = 0, _FIRST_FLOOR, _FIRST_WINDOW
    for number in range(query.segments):
        segment = advance(query.table, number * COLUMNS)
        present, start = open_cursors(job, query, number, segment[ROWS]), 0
        if present == 1:
            if job.bounds[0] >= job.floor and not rank_one_list(query, job, k, segment, allowed):
                return NEEDS_ROOM
            continue
        while start < segment[ROWS] and job.bounds[0] >= job.floor:
            stop = min(start + window, segment[ROWS])
            for i in range(sum_window(query, job, segment, present, start, stop)):
                row = int64(job.candidates[i])
                score, job.sums[row - start] = job.sums[row - start], 0
                if score >= job.floor and may_be_found(segment, row, allowed):
                    offer(query, job, k, score, ~(number * SEGMENT_ROWS + row))
            if not make_room(job):
                return NEEDS_ROOM
            start, window = stop, min(2 * window, WINDOW)
    drop_beaten(job)
    score_survivors(query, job)
    return job.count
