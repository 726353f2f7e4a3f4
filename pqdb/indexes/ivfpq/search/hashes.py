"""For many queries at once: the hashes that may be among the nearest, with each block read only once."""

import numpy as np

from pqdb.kernels.loader import kernel
from pqdb.kernels.threads import in_chunks
from pqdb.rows.view import SpaceView
from pqdb.store.transaction import Transaction

_QUERIES_A_PASS = 32
_ROOM_A_HIT, _LEAST_ROOM = 64, 2048  # pairs for each query; only masses of equal distances need more


def shortlist(
    txn: Transaction, space: SpaceView, queries: np.ndarray, k: int, allowed: np.ndarray, threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each query << 32 | slot that is within the query's k-th distance, and which queries had too many.

    `allowed` has a bool for each slot, which is set only for rows in blocks.
    """
    space.table.resolve_all(txn, space.stored_present(txn))
    stored = space.table.addresses, space.table.rows, space.view.head.slots, allowed.view(np.uint8)
    packed, failed = queries.astype(np.uint8), np.zeros(len(queries), bool)

    def screen(start: int, stop: int) -> np.ndarray:
        count, room = stop - start, (stop - start) * (_LEAST_ROOM + _ROOM_A_HIT * k)
        tallies, found = np.zeros((count, 8 * space.dim + 3), np.int64), np.empty((room, 3), np.int64)
        tallies[:, 0] = 8 * space.dim
        asked = packed[start:stop], count, space.dim, k
        size = kernel("kernels.popcount.screen")(*stored, *asked, tallies, found, room)
        failed[start:stop] = size == room
        numbers, slots, distances = found[: size if size < room else 0].T
        return ((start + numbers) << 32 | slots)[distances <= tallies[numbers, 0]]

    return np.concatenate(in_chunks(screen, len(queries), _QUERIES_A_PASS, threads)), failed
