"""Keeping the best few of many: a pool of estimates cut down in bulk, and a heap of exact distances."""

from pqdb.indexes.ivfpq.kernels.shapes import MOST_WANTED, SLOT, Job, Rows
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.isa import HAS_COMPRESS, store_chosen
from pqdb.kernels.lanes import (
    count_bits,
    floats16,
    larger,
    least,
    load_floats16,
    load_ints16,
    most,
    smaller,
    store,
    where,
)
from pqdb.kernels.shapes import FAR, Float32s
from pqdb.rows.kernels import find_block, id_precedes


@helper
def cutoff(scores: Float32s, count: int, keep: int, slack: int) -> tuple[float, int]:
    """A score with `keep` to `keep + slack` scores at or under it (more if tied), and how many are under."""
    store(scores, count, floats16(FAR))
    lows, highs = floats16(FAR), floats16(-FAR)
    for i in range(0, count, 16):
        some = load_floats16(scores, i)
        lows, highs = smaller(lows, some), larger(highs, where(some == FAR, -FAR, some))
    low, high = least(lows), most(highs)
    middle = low
    while True:
        within = 0
        for i in range(0, count, 16):
            within += count_bits(load_floats16(scores, i) <= middle)
        if within < keep:
            low = middle
        else:
            high = middle
            if within <= keep + slack:
                break
        middle = (low + high) * float32(0.5)
        if not low < middle < high:
            break
    under = 0
    for i in range(0, count, 16):
        under += count_bits(load_floats16(scores, i) < high)
    return high, under


@helper
def shrink_pool(job: Job, keep: int, slack: int) -> None:
    """Drop all but the best `keep` estimates, or up to `slack` more."""
    scores, slots, befores, count = job.pool_scores, job.pool_slots, job.pool_befores, job.pool_count
    if count <= keep + slack:
        return
    bound, under = cutoff(scores, count, keep, slack)
    kept, ties = 0, keep - under
    if HAS_COMPRESS and ties <= 0:
        for i in range(0, count, 16):
            some = load_floats16(scores, i)
            chosen = some < bound
            store_chosen(scores, kept, some, chosen)
            store_chosen(slots, kept, load_ints16(slots, i), chosen)
            store_chosen(befores, kept, load_ints16(befores, i), chosen)
            kept += count_bits(chosen)
    else:
        for i in range(count):
            score = scores[i]
            scores[kept], slots[kept], befores[kept] = score, slots[i], befores[i]
            kept += score < bound
            if score == bound and ties > 0:
                kept, ties = kept + 1, ties - 1
    job.pool_count, job.pool_bound = kept, bound


@helper
def pool_item(job: Job, place: int) -> int:
    return int64(job.pool_befores[place]) << 32 | job.pool_slots[place]


@helper
def want(job: Job, block: int) -> None:
    count = job.wanted_count
    if count < MOST_WANTED and (count == 0 or job.wanted[count - 1] != block):
        job.wanted[count] = block
        job.wanted_count = count + 1


@helper
def has_record(job: Job, rows: Rows, slot: int) -> bool:
    """If not, its block is asked for."""
    block, _, _ = find_block(rows, slot)
    if block == 0:
        want(job, ~(slot // rows.record_rows))
    return block != 0


@helper
def wins_tie(job: Job, rows: Rows, slot: int, other: int) -> bool:
    return has_record(job, rows, slot) & has_record(job, rows, other) and id_precedes(rows, slot, other)


@helper
def precedes(job: Job, rows: Rows, distance: float, item: int, place: int) -> bool:
    """Whether an entry is better than the one at a place in the heap."""
    if distance == job.best_distances[place]:
        return wins_tie(job, rows, item & SLOT, job.best_items[place] & SLOT)
    return distance < job.best_distances[place]


@helper
def sink(job: Job, rows: Rows, count: int, distance: float, item: int) -> None:
    """Put an entry in place of the worst one, in the heap's first `count` places."""
    distances, items, place = job.best_distances, job.best_items, 0
    while 2 * place + 1 < count:
        child = 2 * place + 1
        if child + 1 < count:
            child += precedes(job, rows, distances[child], items[child], child + 1)
        if not precedes(job, rows, distance, item, child):
            break
        distances[place], items[place] = distances[child], items[child]
        place = child
    distances[place], items[place] = distance, item


@helper
def offer(job: Job, rows: Rows, distance: float, item: int) -> None:
    distances, items, place = job.best_distances, job.best_items, job.best_count
    if place < job.best_room:
        job.best_count += 1
        while place > 0 and not precedes(job, rows, distance, item, (place - 1) >> 1):
            parent = (place - 1) >> 1
            distances[place], items[place] = distances[parent], items[parent]
            place = parent
        distances[place], items[place] = distance, item
    elif precedes(job, rows, distance, item, int64(0)):
        sink(job, rows, place, distance, item)


@helper
def sort_best(job: Job, rows: Rows) -> None:
    distances, items = job.best_distances, job.best_items
    for last in range(job.best_count - 1, 0, -1):
        distance, item = distances[last], items[last]
        distances[last], items[last] = distances[0], items[0]
        sink(job, rows, last, distance, item)
