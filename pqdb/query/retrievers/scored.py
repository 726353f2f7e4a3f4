"""For retrievers: from slots to their distances, and from scored slots to packed hits."""

import threading
from functools import partial
from typing import Any

import numpy as np

from pqdb.kernels.abi import address_of
from pqdb.kernels.fallback import Fallback
from pqdb.kernels.loader import kernel
from pqdb.kernels.retry import NEEDS_BLOCKS, until_done
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction

_BEST_HITS, _MEASURE = "query.retrievers.kernels.best_hits", "query.retrievers.kernels.measure"
_NUMPY = Fallback(_MEASURE)
_KEPT_BYTES = 1 << 17
_WORK_A_BYTE = 9  # of the slots that a kernel ranks; the hits need no more until they have records


class _Scratch:
    """Memory for a kernel to write in."""

    def __init__(self, size: int) -> None:
        words = np.empty(size // 8, np.int64)
        self.address, self.size, self.bytes = address_of(words), words.nbytes, words.data.cast("B")


class _Kept(threading.local):
    def __init__(self) -> None:
        self.scratch = _Scratch(_KEPT_BYTES)


_kept = _Kept()


def written_hits(name: str, txn: Transaction, view: View, slots: bytes, *arguments: Any) -> bytes:
    """Run a kernel that ranks some int64 slots. It takes the records, `arguments`, and memory to write in."""
    run, records, work = kernel(name).raw, view.kernel_records(txn).address, _WORK_A_BYTE * len(slots) + 16
    scratch = _kept.scratch if 2 * work <= _KEPT_BYTES else _Scratch(2 * work)
    while True:
        size = run(records, *arguments, scratch.address, scratch.address + work, scratch.size - work)
        if size >= 0:
            return scratch.bytes[work : work + size].tobytes()
        if size == NEEDS_BLOCKS:
            read_records(txn, view, np.frombuffer(slots, np.int64))
        else:
            scratch = _Scratch(4 * scratch.size)


def read_records(txn: Transaction, view: View, slots: np.ndarray) -> None:
    view.stored.records.locate(txn, np.setdiff1d(slots, list(view.tail.logged)))


def best_hits(txn: Transaction, view: View, slots: bytes, scores: bytes, k: int, bare: bool) -> bytes:
    """The best k of live int64 slots, by float64 score and then by id. A distance is minus the score."""
    return written_hits(_BEST_HITS, txn, view, slots, slots, scores, len(slots) // 8, k, bare)


def distances(txn: Transaction, space: SpaceView, query: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """From a checked query to each of some live int64 slots: infinite where the row has no vector."""
    if space.is_whole:
        return _measured(txn, space, query, slots)
    found, has = np.full(len(slots), np.inf), space.has(txn, slots)
    found[has] = _measured(txn, space, query, slots[has])
    return found


def _measured(txn: Transaction, space: SpaceView, query: np.ndarray, slots: np.ndarray) -> np.ndarray:
    if not space.form.has_vectors or _NUMPY.applies(space.count):
        with _NUMPY.timed():
            return space.blocks.measure.distances(space.read(txn, slots), query)

    def read_vectors(_: int) -> None:
        space.table.row_addresses(txn, np.setdiff1d(slots, list(space.logged())))

    found, asked = np.empty(len(slots)), space.query_packer(txn)(query)
    arguments = space.kernel_vectors(txn).address, asked, slots.tobytes(), len(slots), address_of(found)
    until_done(partial(kernel(_MEASURE).raw, *arguments), read_vectors)
    return found
