"""From slots to their distances, and from scored slots to packed hits, with little Python for each call."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from pqdb.indexes.ivfpq.search import plain
from pqdb.kernels.abi import address_of
from pqdb.kernels.loader import kernel
from pqdb.rows.structs import NEEDS_BLOCKS, Vectors
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction


class Scratch:
    """Words for a kernel to write in."""

    def __init__(self, words: int) -> None:
        self.words = np.empty(words, np.int64)
        self.address, self.bytes = address_of(self.words), self.words.data.cast("B")


class _Kept(threading.local):
    def __init__(self) -> None:
        self.scratch = Scratch(16384)


_kept = _Kept()


def written_hits(name: str, arguments: tuple[Any, ...], count: int, read_blocks: Callable[[], None]) -> bytes:
    """Run a kernel that ranks so many slots, giving it the room and the blocks that it asks for."""
    run, work = kernel(name).raw, 72 * count + 8
    scratch = _kept.scratch if 2 * work <= len(_kept.scratch.bytes) else Scratch(work // 4)
    while (size := run(*arguments, scratch.address, scratch.address + work, len(scratch.bytes) - work)) < 0:
        if size == NEEDS_BLOCKS:
            read_blocks()
        else:
            scratch = Scratch(4 * len(scratch.words))
    return scratch.bytes[work : work + size].tobytes()


def read_records(txn: Transaction, view: View, slots: np.ndarray) -> None:
    view.stored.records.locate(txn, np.setdiff1d(slots, list(view.tail.rows)))


def best_hits(txn: Transaction, view: View, slots: np.ndarray, scores: np.ndarray, k: int) -> bytes:
    """The best k of live int64 slots, by float64 score and then by id. A distance is minus the score."""
    arguments = view.kernel_records(txn).address, address_of(slots), address_of(scores), len(slots), k
    return written_hits(
        "query.kernels.best_hits", arguments, len(slots), lambda: read_records(txn, view, slots)
    )


def kernel_vectors(txn: Transaction, space: SpaceView) -> Vectors:
    return space.view.remember((space.blocks.owner, "vectors"), lambda: Vectors(**space.kernel_fields(txn)))


def distances(txn: Transaction, space: SpaceView, query: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """From a checked query to each of some live int64 slots: infinite where the row has no vector."""
    if space.is_whole:
        return _measured(txn, space, query, slots)
    found, has = np.full(len(slots), np.inf), space.has(txn, slots)
    found[has] = _measured(txn, space, query, slots[has])
    return found


def _measured(txn: Transaction, space: SpaceView, query: np.ndarray, slots: np.ndarray) -> np.ndarray:
    if space.keep == "codes":
        return plain.distances(space.metric, space.read(txn, slots), query)
    vectors, out, run = kernel_vectors(txn, space), np.empty(len(slots)), kernel("query.kernels.measure").raw
    while run(vectors.address, query.tobytes(), slots.tobytes(), len(slots), address_of(out)) == NEEDS_BLOCKS:
        space.table.row_addresses(txn, np.setdiff1d(slots, list(space.changed())))
    return out
