"""A heap of the nearest rows by exact distance, in which ties go by id."""

from pqdb.indexes.ivfpq.kernels.structs import MOST_WANTED, Best, Rows
from pqdb.kernels.compiler import helper
from pqdb.kernels.heap import push, sort_heap
from pqdb.rows.kernels import find_block, id_precedes


@helper
def want(best: Best, what: int) -> None:
    count = best.wanted_count
    if count < MOST_WANTED and (count == 0 or best.wanted[count - 1] != what):
        best.wanted[count] = what
        best.wanted_count = count + 1


@helper
def has_record(best: Best, rows: Rows, slot: int) -> bool:
    """If not, its block is asked for."""
    block, _, _ = find_block(rows, slot)
    if block == 0:
        want(best, ~(slot // rows.record_rows))
    return block != 0


@helper
def wins_tie(context: tuple[Best, Rows], slot: int, other: int) -> bool:
    best, rows = context
    return has_record(best, rows, slot) & has_record(best, rows, other) and id_precedes(rows, slot, other)


@helper
def offer(best: Best, rows: Rows, distance: float, slot: int) -> None:
    best.count = push(
        best.distances, best.slots, best.count, best.room, distance, slot, wins_tie, (best, rows)
    )


@helper
def sort_best(best: Best, rows: Rows) -> None:
    sort_heap(best.distances, best.slots, best.count, wins_tie, (best, rows))
