"""A heap that keeps the items with the smallest keys, the worst on top, in two arrays of any type.

`wins_tie(context, item, other)` is a helper that says which of two items with equal keys is the better.
"""

from typing import Any

from pqdb.kernels.compiler import helper, int64


@helper
def never_wins(context: Any, item: int, other: int) -> bool:
    """For heaps in which the order of ties does not matter."""
    return False


@helper
def precedes(keys: Any, items: Any, key: float, item: int, place: int, wins_tie: Any, context: Any) -> bool:
    """Whether an entry is better than the one at a place in the heap."""
    if key == keys[place]:
        return wins_tie(context, item, int64(items[place]))
    return key < keys[place]


@helper
def replace_worst(
    keys: Any, items: Any, count: int, key: float, item: int, wins_tie: Any, context: Any
) -> None:
    place = 0
    while 2 * place + 1 < count:
        child = 2 * place + 1
        if child + 1 < count:
            child += precedes(keys, items, keys[child], int64(items[child]), child + 1, wins_tie, context)
        if not precedes(keys, items, key, item, child, wins_tie, context):
            break
        keys[place], items[place] = keys[child], items[child]
        place = child
    keys[place], items[place] = key, item


@helper
def push(
    keys: Any, items: Any, count: int, room: int, key: float, item: int, wins_tie: Any, context: Any
) -> int:
    """Add an entry, or if the heap is full, let it replace a worse one. Returns the new count."""
    if count == room:
        if precedes(keys, items, key, item, int64(0), wins_tie, context):
            replace_worst(keys, items, count, key, item, wins_tie, context)
        return count
    place = count
    while place > 0 and not precedes(keys, items, key, item, (place - 1) >> 1, wins_tie, context):
        parent = (place - 1) >> 1
        keys[place], items[place] = keys[parent], items[parent]
        place = parent
    keys[place], items[place] = key, item
    return count + 1


@helper
def sort_heap(keys: Any, items: Any, count: int, wins_tie: Any, context: Any) -> None:
    """Best first. It is then no longer a heap."""
    for last in range(count - 1, 0, -1):
        key, item = keys[last], int64(items[last])
        keys[last], items[last] = keys[0], items[0]
        replace_worst(keys, items, last, key, item, wins_tie, context)
