"""Varied results: at most so many hits for each value of a field, and maximal marginal relevance."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from pqdb.query import filters, matching, packed
from pqdb.query.selection import Selection
from pqdb.storage.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.keys import NULL, OTHER, flatten, value_key
from pqdb.values.metadata import unpack_metadata

Search = Callable[[int, Selection | None], bytes]  # k and the rows allowed, to packed hits
_MOST_SPARE_HITS = 256


def pool_size(k: int) -> int:
    """How many of the best hits diversity chooses among."""
    return max(5 * k, 50)


def _groups(metadata: bytes, field: str) -> set[bytes]:
    value = flatten(unpack_metadata(metadata)).get(field)
    return set(map(value_key, value if type(value) is list else [value])) - {NULL, OTHER}


def grouped(
    txn: Transaction,
    view: View,
    search: Search,
    k: int,
    allowed: Selection | None,
    field: str,
    per_group: int,
) -> bytes:
    """Take hits best first while their groups have room; full groups are then masked out of the scan."""
    taken: list[tuple] = []
    sizes: Counter[bytes] = Counter()
    spare = 16
    while True:
        asked = 2 * (k - len(taken)) + spare
        hits = search(asked, allowed)
        slots = packed.slots(hits)
        for hit in zip(packed.distances(hits), slots, packed.ids(hits), packed.metadata(hits), strict=True):
            groups = _groups(hit[3], field)
            if all(sizes[group] < per_group for group in groups):
                taken.append(hit)
                sizes.update(groups)
                if len(taken) == k:
                    break
        if len(taken) == k or len(slots) < asked:
            break
        full = filters.one_of(field, [group for group, size in sizes.items() if size >= per_group])
        mask = matching.select(txn, view, filters.Not(full)).mask
        mask[slots] = False
        allowed = Selection(view, mask=mask if allowed is None else mask & allowed.mask)
        spare = min(2 * spare, _MOST_SPARE_HITS)  # where groups are tight clusters, a round fills only a few
    if not taken:
        return packed.EMPTY
    distances, chosen, ids, metadata = zip(*sorted(taken, key=lambda hit: hit[0]), strict=True)
    return packed.pack(np.array(chosen), np.array(distances), ids, metadata)


def _distances_among(metric: str, vectors: np.ndarray) -> Callable[[int], np.ndarray]:
    """A function from one row's position to its distance from each row."""
    rows = vectors.astype(np.float64)
    if metric == "l2":
        rows -= rows[0]  # so that a common offset costs no precision
    squares = np.einsum("ij,ij->i", rows, rows)

    def distances_from(place: int) -> np.ndarray:
        dots = np.einsum("ij,j->i", rows, rows[place])
        if metric == "l2":
            return np.sqrt(np.maximum(squares + squares[place] - 2 * dots, 0))
        return -dots if metric == "dot" else 1 - dots / np.sqrt(squares * squares[place])

    return distances_from


def most_varied(
    metric: str, vectors: np.ndarray, distances: np.ndarray, k: int, diversity: float
) -> list[int]:
    """Positions of k hits, each chosen for being near the query and far from all those chosen before."""
    if not len(distances):
        return []
    distances_from = _distances_among(metric, vectors)
    chosen, apart = [0], np.full(len(distances), np.inf)
    while len(chosen) < min(k, len(distances)):
        apart = np.minimum(apart, distances_from(chosen[-1]))
        merits = diversity * apart - (1 - diversity) * distances
        merits[chosen] = -np.inf
        chosen.append(int(merits.argmax()))
    return chosen


def diversified(txn: Transaction, view: View, hits: bytes, k: int, diversity: float) -> bytes:
    if not packed.count(hits):
        return hits
    vectors = view.vectors(txn, packed.slots(hits))
    return packed.take(hits, most_varied(view.settings.metric, vectors, packed.distances(hits), k, diversity))
