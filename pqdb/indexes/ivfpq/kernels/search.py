"""The search kernel: from queries to packed hits."""

from pqdb.indexes.ivfpq.kernels.exact import (
    BATCH,
    measure_all,
    measure_batch,
    measure_chosen,
    measure_listed,
    measure_loose,
    measure_tail,
    products,
)
from pqdb.indexes.ivfpq.kernels.pool import cutoff, has_record, offer, pool_item, shrink_pool, sort_best
from pqdb.indexes.ivfpq.kernels.prepare import build_tables, dot, place_query, score_cells
from pqdb.indexes.ivfpq.kernels.scan import plan_route, scan_route
from pqdb.indexes.ivfpq.kernels.shapes import (
    BAD_QUERY,
    FEWEST_WATCHED,
    LONELY_CANDIDATES,
    LONELY_DOUBLINGS,
    SLOT,
    Index,
    Job,
    Rows,
)
from pqdb.indexes.ivfpq.kernels.sparse import scan_listed
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    square_root,
)
from pqdb.kernels.shapes import FAR
from pqdb.rows.kernels import fill_hits, start_hits
from pqdb.rows.shapes import COSINE, DOT, L2, NEEDS_BLOCKS, NEEDS_ROOM

_OPEN_BOUND = FAR / 4  # admits every row, and no padding
_WORSE_HALF = 1 << 62


@helper
def drop_repeats(job: Job) -> None:
    """Keep one estimate, the better, of a row that was met in two cells."""
    scores, slots, befores, seen = job.pool_scores, job.pool_slots, job.pool_befores, job.seen
    size = 64
    while size < 8 * job.pool_count:
        size *= 2
    for i in range(size):
        seen[i] = -1
    kept = 0
    for i in range(job.pool_count):
        place = (int64(slots[i]) * 0x9E3779B1 >> 12) & (size - 1)
        while seen[place] >= 0 and slots[seen[place]] != slots[i]:
            place = (place + 1) & (size - 1)
        if seen[place] < 0:
            seen[place], scores[kept], slots[kept], befores[kept] = kept, scores[i], slots[i], befores[i]
            kept += 1
        else:
            scores[seen[place]] = min(scores[seen[place]], scores[i])
    job.pool_count = kept


@helper
def offer_estimates(job: Job, rows: Rows, index: Index) -> None:
    """Turn the pool's scores into distances in the caller's units, without the vectors."""
    if rows.metric == DOT:
        stretch, shift = square_root(job.query_square) / (2 * index.scale), 0.0
        for i in range(rows.dim):
            shift -= job.query[i] * index.centre[i]
    else:
        stretch = (0.5 if rows.metric == COSINE else 1.0) / (index.scale * index.scale)
        shift = job.point_square * stretch
    for i in range(job.pool_count):
        distance = job.pool_scores[i] * stretch + shift
        offer(job, rows, distance if rows.metric == DOT else max(distance, 0.0), pool_item(job, i))


@helper
def rerank(job: Job, rows: Rows, is_watched: bool) -> None:
    """Measure the pool's rows. In a watched search, mark those from its worse half."""
    middle = float32(FAR)
    if is_watched and job.pool_count:
        middle, _ = cutoff(job.pool_scores, job.pool_count, (job.pool_count + 1) >> 1, job.pool_count >> 4)
    for start in range(0, job.pool_count, BATCH):
        count = min(BATCH, job.pool_count - start)
        for i in range(count):
            job.batch[i] = pool_item(job, start + i) | _WORSE_HALF * (job.pool_scores[start + i] > middle)
        measure_batch(job, rows, count)


@helper
def count_late(job: Job, scanned: int) -> tuple[int, int]:
    """How many hits came from the later half of the rows scanned, and from the worse half of the pool."""
    late_in_scan, late_in_pool = 0, 0
    for i in range(job.best_count):
        late_in_scan += 2 * ((job.best_items[i] & ~_WORSE_HALF) >> 32) >= scanned
        late_in_pool += job.best_items[i] >= _WORSE_HALF
    return late_in_scan, late_in_pool


@helper
def oddities(job: Job, index: Index) -> tuple[float, float, float, float]:
    """Four ways for a query to be unlike the rows: far from every cell; in a gap, where the best row is
    farther than the best cell; pointing where the rotation does not look; and far from every row."""
    best = float32(FAR)
    for i in range(job.pool_count):
        best = min(best, job.pool_scores[i])
    lost = job.point_square - dot(job.point, job.point, index.width)
    return (
        job.first_score + job.point_square,
        (best - job.first_score) / job.first_scale,
        lost / job.first_scale,
        best + job.point_square,
    )


@helper
def start_scan(job: Job, rows: Rows, index: Index) -> None:
    score_cells(job, index, rows.metric)
    job.pool_count, job.pool_bound = 0, _OPEN_BOUND


@helper
def search_index(job: Job, rows: Rows, index: Index, number: int) -> bool:
    """Fill the heap from the index. False if an exact search would be cheaper than widening further.

    A search is widened while it has too few rows or, if it is watched, while many of its hits come from
    its far end. Filtered searches are watched, and queries unlike those that calibration saw.
    """
    place_query(job, rows, index)
    build_tables(job, index)
    start_scan(job, rows, index)
    goal, most_cells, candidates, late_share = job.scan_rows, job.scan_cells, job.candidates, job.late_share
    is_weighted, is_plain = job.weighted != 0, late_share >= 1
    cells, scanned = int64(0), int64(0)
    while candidates <= job.most_candidates and (is_weighted or goal <= job.most_rows):
        if late_share < 1:
            job.best_room = max(job.k, FEWEST_WATCHED)
            candidates = max(candidates, 2 * job.best_room)
        if job.by_slot:
            cells = index.cells
            scan_listed(job, rows, index, number, candidates)
        else:
            length, cells, scanned = plan_route(job, index, cells, scanned, goal, most_cells, is_weighted)
            scan_route(job, rows, index, number, length, candidates)
        shrink_pool(job, candidates, 0 if job.trace else candidates >> 4)
        far, remote, lost, lonely = oddities(job, index)
        if job.trace:
            noted = advance(job.oddities, 4 * number)
            noted[0], noted[1], noted[2], noted[3] = far, remote, lost, lonely
            job.best_count = min(job.pool_count, job.best_room)
            for i in range(job.best_count):
                job.best_distances[i], job.best_items[i] = job.pool_scores[i], pool_item(job, i)
            return True
        if index.spilled and not job.by_slot:
            drop_repeats(job)
        has_more_cells, has_dropped = cells < index.cells, job.pool_bound != _OPEN_BOUND
        needs_rows = needs_candidates = job.pool_count < job.best_room
        growth = 2
        if late_share > job.wary_late_share and (far > job.far or remote > job.remote or lost > job.lost):
            if late_share >= 1:
                needs_rows = needs_candidates = True
            late_share = job.wary_late_share
        elif is_plain and lonely > job.lonely:  # common enough that calibration allows for it
            goal <<= LONELY_DOUBLINGS
            candidates = int64(candidates * LONELY_CANDIDATES)
            is_plain = False
            cells, scanned = 0, 0
            start_scan(job, rows, index)
            continue
        if not needs_rows or not (has_more_cells or has_dropped):
            job.best_count = 0
            if job.estimates:
                offer_estimates(job, rows, index)
            else:
                rerank(job, rows, late_share < 1)
            if late_share >= 1 or job.wanted_count:
                return True
            late_in_scan, late_in_pool = count_late(job, scanned)
            needs_rows = late_in_scan > late_share * job.best_room
            needs_candidates = late_in_pool > late_share * job.best_room
            if late_in_pool > 2 * late_share * job.best_room and 4 * candidates <= job.most_candidates:
                growth = 4  # twice as many would hardly do either
        needs_rows, needs_candidates = needs_rows and has_more_cells, needs_candidates and has_dropped
        if not (needs_rows or needs_candidates):
            return True
        is_plain = False
        if needs_rows:
            goal = 2 * scanned + 1 if is_weighted else max(goal, 2 * scanned)
            most_cells, is_weighted = min(2 * most_cells, index.cells), False
        if needs_candidates:  # dropped estimates are gone, so start over
            candidates, cells, scanned = growth * candidates, 0, 0
            start_scan(job, rows, index)
    return False


@helper
def write_hits(job: Job, rows: Rows, start: int) -> int:
    """Pack the sorted heap at `start` in the output. Returns where it ends, or why it could not."""
    count, base = min(job.best_count, job.k), address_of(job.output) + start
    if start + 16 + 32 * count > job.output_room:
        return NEEDS_ROOM
    ids, distances, slots, ends = start_hits(base, count)
    for i in range(count):
        item, distance = job.best_items[i], job.best_distances[i]
        distances[i] = square_root(max(distance, 0.0)) if rows.metric == L2 and not job.trace else distance
        ids[i], slots[i], ends[i] = item >> 32, item & SLOT, 0
    size = 8 + 32 * count if job.bare else fill_hits(rows, base, job.output_room - start)
    for i in range(count if size == NEEDS_BLOCKS else 0):
        has_record(job, rows, slots[i])
    if job.wanted_count:
        return NEEDS_BLOCKS
    return size if size < 0 else start + size


def search(job: Job, rows: Rows, index: Index) -> int:
    """Answer the queries from `job.first` on. Returns the output's size, or why `job.stopped_at` failed."""
    job.wanted_count = 0
    for number in range(job.first, job.count):
        job.stopped_at = number
        query = advance(job.queries, number * rows.dim)
        for i in range(rows.dim):
            job.query[i] = query[i]
        _, job.query_square = products(job.query, query, rows.dim, address_of(query), int64(0))
        if not job.query_square < 1e300 or (rows.metric == COSINE and job.query_square == 0):
            return BAD_QUERY
        job.best_count, job.best_room = 0, job.k
        if job.choosing:
            measure_chosen(job, rows, number)
        elif job.exact or not search_index(job, rows, index, number):
            job.best_count = 0
            if job.listing:
                measure_listed(job, rows, number)
            else:
                measure_all(job, rows, number)
        elif not job.trace:
            measure_loose(job, rows, number)
        if job.wanted_count:
            return NEEDS_BLOCKS
        if not job.trace:
            measure_tail(job, rows, number)
            sort_best(job, rows)
        end = write_hits(job, rows, job.output_ends[number])
        if end < 0:
            return end
        job.output_ends[number + 1] = end
    return job.output_ends[job.count]
