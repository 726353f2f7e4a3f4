"""Going on from a finished search, for a ranking in which this space is one part of the score.

The job's route has an estimate for every scanned row, and its tables can estimate any other.
"""

from pqdb.indexes.ivfpq.kernels.scan import scan_more
from pqdb.indexes.ivfpq.kernels.structs import ABSENT, MERGED, UNCODED, Index, Job, Rows
from pqdb.kernels.abi import FAR
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import count_bits, int32s_at, load_floats64, square_root
from pqdb.rows.structs import DOT, L2


@helper
def distance_of(job: Job, rows: Rows, estimate: float) -> float:
    """In the caller's units."""
    distance = estimate * job.query.stretch + job.query.shift
    distance = distance if rows.metric == DOT else max(distance, 0.0)
    return square_root(distance) if rows.metric == L2 else distance


@helper
def estimate_of(job: Job, rows: Rows, distance: float) -> float:
    distance = distance * abs(distance) if rows.metric == L2 else distance
    return max(min((distance - job.query.shift) / max(job.query.stretch, 1e-300), FAR), -FAR)


@helper
def scan_further(job: Job, rows: Rows, index: Index, goal: int) -> None:
    job.pool.count, job.pool.bound, job.route.is_selective = 0, -FAR, 0  # which admits nothing
    scan_more(job, rows, index, goal, index.cells)


@helper
def count_up_to(job: Job, first: int, last: int, cut: float) -> int:
    """Among the estimates of some blocks of the route."""
    count, estimates = 0, job.route.estimates
    for block in range(first, last):
        count += count_bits(load_floats64(estimates, 64 * block) <= cut)
    return count


@helper
def rows_between(job: Job, block: int, low: float, high: float) -> int:
    """A bit for each row of a block whose estimate is over the one and up to the other."""
    estimates = load_floats64(job.route.estimates, 64 * block)
    return (estimates > low) & (estimates <= high)


@helper
def slot_at(job: Job, rows: Rows, block: int, lane: int) -> int:
    """-1 if that code is out of date."""
    slot, state = int64(int32s_at(job.route.stops[2 * block])[lane]), job.route.stops[2 * block + 1] & 3
    return slot if (state == MERGED and rows.all_merged_current) or rows.states[slot] == state else -1


@helper
def is_coded(rows: Rows, slot: int) -> bool:
    return slot < rows.slots and ABSENT < rows.states[slot] < UNCODED
