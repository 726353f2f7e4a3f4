"""A heap of the nearest rows by exact distance, in which ties go by id."""

from pqdb.indexes.ivfpq.kernels.structs import MOST_WANTED, Best, Rows
from pqdb.kernels.compiler import helper, int64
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
def wins_tie(best: Best, rows: Rows, slot: int, other: int) -> bool:
    return has_record(best, rows, slot) & has_record(best, rows, other) and id_precedes(rows, slot, other)


@helper
def precedes(best: Best, rows: Rows, distance: float, slot: int, place: int) -> bool:
    """Whether an entry is better than the one at a place in the heap."""
    if distance == best.distances[place]:
        return wins_tie(best, rows, slot, int64(best.slots[place]))
    return distance < best.distances[place]


@helper
def sink(best: Best, rows: Rows, count: int, distance: float, slot: int) -> None:
    """Put an entry in place of the worst one, in the heap's first `count` places."""
    distances, slots, place = best.distances, best.slots, 0
    while 2 * place + 1 < count:
        child = 2 * place + 1
        if child + 1 < count:
            child += precedes(best, rows, distances[child], int64(slots[child]), child + 1)
        if not precedes(best, rows, distance, slot, child):
            break
        distances[place], slots[place] = distances[child], slots[child]
        place = child
    distances[place], slots[place] = distance, slot


@helper
def offer(best: Best, rows: Rows, distance: float, slot: int) -> None:
    distances, slots, place = best.distances, best.slots, best.count
    if place < best.room:
        best.count += 1
        while place > 0 and not precedes(best, rows, distance, slot, (place - 1) >> 1):
            parent = (place - 1) >> 1
            distances[place], slots[place] = distances[parent], slots[parent]
            place = parent
        distances[place], slots[place] = distance, slot
    elif precedes(best, rows, distance, slot, int64(0)):
        sink(best, rows, place, distance, slot)


@helper
def sort_best(best: Best, rows: Rows) -> None:
    distances, slots = best.distances, best.slots
    for last in range(best.count - 1, 0, -1):
        distance, slot = distances[last], int64(slots[last])
        distances[last], slots[last] = distances[0], slots[0]
        sink(best, rows, last, distance, slot)
