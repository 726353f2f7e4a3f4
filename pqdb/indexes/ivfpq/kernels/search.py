"""The search kernel: from queries to packed hits."""

from pqdb.indexes.ivfpq.kernels.allowed import is_filtered, lift
from pqdb.indexes.ivfpq.kernels.cells import score_cells
from pqdb.indexes.ivfpq.kernels.exact import (
    measure_all,
    measure_chosen,
    measure_hashes,
    measure_listed,
    measure_tail,
    measure_uncoded,
)
from pqdb.indexes.ivfpq.kernels.heap import has_record, offer, sort_best
from pqdb.indexes.ivfpq.kernels.pool import edge_of_best, empty_route, fill_pool, slot_at
from pqdb.indexes.ivfpq.kernels.prepare import build_tables, place_query
from pqdb.indexes.ivfpq.kernels.rule import find_candidates, rerank
from pqdb.indexes.ivfpq.kernels.scan import scan_more
from pqdb.indexes.ivfpq.kernels.sparse import scan_listed
from pqdb.indexes.ivfpq.kernels.structs import BAD_QUERY, FRESH, Index, Job, Rows
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import address_of, advance, square_root
from pqdb.kernels.turns import await_turn, end_turn
from pqdb.rows.distances import prepare_into, products
from pqdb.rows.kernels import fill_hits, start_hits
from pqdb.rows.structs import COSINE, DOT, HAMMING, L2, NEEDS_BLOCKS, NEEDS_ROOM


@helper
def scan_given_cells(job: Job, rows: Rows, index: Index) -> None:
    """The number of cells that the caller named, and more only while they hold too few rows."""
    cells = job.effort.cells
    while job.cells.taken < index.cells and job.pool.count < job.effort.k << index.spilled:
        scan_more(job, rows, index, index.code_count + 1, min(cells, index.cells))
        if job.best.wanted_count:
            return
        cells *= 2


@helper
def offer_estimates(job: Job, rows: Rows) -> None:
    """Fill the heap without the vectors."""
    pool = job.pool
    edge_of_best(job, rows, job.effort.k)
    for i in range(pool.count):
        distance = pool.scores[i] * job.query.stretch + job.query.shift
        slot = slot_at(job.route, int64(pool.places[i]))
        offer(job.best, rows, distance if rows.metric == DOT else max(distance, 0.0), slot)


@helper
def search_index(job: Job, rows: Rows, index: Index) -> bool:
    """Add the coded rows to the heap. False if an exact search would be cheaper than going on."""
    effort, route, missed = job.effort, job.route, 0.0
    place_query(job.query, rows, index)
    build_tables(job.query, index)
    nearest = score_cells(job.query, job.cells, index, effort.by_slot | effort.estimates != 0)
    job.query.cell_gap = max(nearest * job.query.pull + job.query.reach, 1e-12)
    route.may_be_stale = not effort.by_slot and (index.last_state == FRESH or not rows.all_merged_current)
    route.is_selective = route.may_be_stale or is_filtered(job.allowed) or job.allowed.end > job.allowed.start
    empty_route(job, index)
    if effort.by_slot:
        scan_listed(job, rows, index)
        fill_pool(job, rows, effort.pool_size)
    elif effort.cells:
        scan_given_cells(job, rows, index)
        missed = effort.missed_in_cells
    else:
        missed = find_candidates(job, rows, index)
    if job.best.wanted_count:
        return True
    job.tally[0] += route.rows
    if effort.estimates:
        offer_estimates(job, rows)
        return True
    return missed >= 0 and rerank(job, rows, index, effort.missed - missed)


@helper
def find_best(job: Job, rows: Rows, index: Index) -> None:
    best = job.best
    best.count, best.room = 0, job.effort.k
    if not job.effort.exact:
        measure_tail(job, rows)  # first, since what these rows settle need not be looked for
        measure_uncoded(job, rows)
        if best.wanted_count or search_index(job, rows, index):
            return
        best.count = 0
    if job.allowed.choosing:
        measure_chosen(job, rows)
    elif job.allowed.listed_count >= 0:
        measure_listed(job, rows)
    elif rows.metric == HAMMING:
        measure_hashes(job, rows)
    else:
        measure_all(job, rows)
    measure_tail(job, rows)


@helper
def write_hits(job: Job, rows: Rows, start: int) -> int:
    """Pack the sorted heap at `start` in the output. Returns where it ends, or why it could not."""
    best, base = job.best, address_of(job.output) + start
    if start + 16 + 32 * best.count > job.output_room:
        return NEEDS_ROOM
    ids, distances, slots, ends = start_hits(base, best.count)
    for i in range(best.count):
        distances[i] = square_root(max(best.distances[i], 0.0)) if rows.metric == L2 else best.distances[i]
        ids[i], slots[i], ends[i] = 0, best.slots[i], 0
    size = 8 + 32 * best.count if job.effort.bare else fill_hits(rows, base, job.output_room - start)
    for i in range(best.count if size == NEEDS_BLOCKS else 0):
        has_record(best, rows, slots[i])
    if best.wanted_count:
        return NEEDS_BLOCKS
    return size if size < 0 else start + size


@helper
def answer_queries(job: Job, rows: Rows, index: Index) -> int:
    """Answer the queries from `job.current` on. Returns the output's size, or why that query failed.

    After the last of them, all rows are allowed again.
    """
    query, allowed = job.query, job.allowed
    job.best.wanted_count = allowed.start = allowed.end = 0
    if job.current == 0:
        job.tally[0] = job.tally[1] = job.tally[2] = 0
    for number in range(job.current, job.count):
        job.current = number
        given, vector = advance(job.queries, number * rows.dim), query.vector
        for i in range(rows.dim):
            vector[i] = given[i]
        following, line = address_of(given) + 4 * rows.dim, 64 * (number + 1 < job.count)
        _, query.square = products(vector, given, rows.dim, following, line)
        if not query.square < 1e300 or (rows.metric == COSINE and query.square == 0):
            return BAD_QUERY
        if not prepare_into(rows, given, query.prepared):
            return BAD_QUERY
        if allowed.excluding:
            allowed.start, allowed.end = allowed.spans[2 * number], allowed.spans[2 * number + 1]
        find_best(job, rows, index)
        if job.best.wanted_count:
            return NEEDS_BLOCKS
        sort_best(job.best, rows)
        end = write_hits(job, rows, job.output_ends[number])
        if end < 0:
            return end
        job.output_ends[number + 1] = end
    job.current = job.has_asked_for_graph = 0
    lift(allowed)
    return job.output_ends[job.count]


def search(job: Job, rows: Rows, index: Index) -> int:
    """Returns what `answer_queries` does."""
    end_turn(job.turn)
    status = answer_queries(job, rows, index)
    await_turn(job.turn)
    return status
