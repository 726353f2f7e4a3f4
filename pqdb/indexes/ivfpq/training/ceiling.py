"""How many of the true neighbours an exact search of compressed rows finds.

The rows as they were given are gone, but each one's error was measured as it was coded. So they are stood
in for by the stored rows plus random errors of those sizes, along the axes where the errors lie.
"""

from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.search import engine, products
from pqdb.indexes.ivfpq.search.costs import USUAL_K, Calibration
from pqdb.indexes.ivfpq.search.plan import Need, Planner
from pqdb.indexes.ivfpq.training import calibration
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.quantize.codec_errors import stored_and_simulated
from pqdb.rows import packed
from pqdb.rows.selection import Lists
from pqdb.store.transaction import Transaction

_QUERIES, _DEPTH = 512, 48  # the stored rows among which a query's true neighbours are looked for
_RUNNERS_UP = 2  # rows that take the place of those which a search misses
_COORDINATES_AT_ONCE = 1 << 19
_SEARCH_TARGET = 0.9  # rows that the search misses are absent from both rankings, so they matter little


class Loss(NamedTuple):
    """What compression does to recall@10. A training keeps these among its figures."""

    ceiling: float = 1.0
    # The recall that is lost for each share of the stored rows' nearest that a search misses. It is under 1,
    # since a missed row may be no true neighbour, and the row that takes its place may be one.
    miss_cost: float = 1.0


def recall_and_ceiling(txn: Transaction, index: IndexView) -> tuple[float, float]:
    """Recall@10 against the rows as they were given: of a default search, and of an exact one."""
    recall = calibration.measured_recall(txn, index)
    figures = index.state.figures if index.state.model else {}
    loss = Loss(*(figures.get(name, 1.0) for name in Loss._fields))
    if index.space.blocks.is_compressed and not figures:
        loss = index.remember("head", "ceiling", lambda: estimate(txn, index))
    if not index.space.form.has_vectors:  # nothing better was measured than a default search
        return recall, recall
    return loss.ceiling - loss.miss_cost * (1 - recall), loss.ceiling


def _stored_and_given(
    txn: Transaction, index: IndexView, slots: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Along the codec's axes. Rows with the same code get the same error, as copies of one row have."""
    codec, codes = index.space.codec(txn), index.space.read_kept(txn, slots)
    _, firsts, copies = np.unique(codes.view(f"V{codes.shape[1]}").ravel(), True, True)
    stored, given = stored_and_simulated(codec, codes[firsts], index.space.blocks.error_ratio, rng)
    return stored[copies], given[copies]


def _neighbours(txn: Transaction, index: IndexView, queries: np.ndarray, own: Lists) -> list[bytes]:
    if not index.state.model:
        return products.search(txn, index, queries, _DEPTH, None, own, bare=True)
    guess = Calibration.guessed(index.entry_count(txn))
    plan = Planner(txn, index, Need(_DEPTH, _SEARCH_TARGET), guess, index.space.keep).scan()
    return engine.search(txn, index, queries, plan._replace(bare=True), None, own)


def estimate(txn: Transaction, index: IndexView) -> Loss:
    space, rng = index.space, np.random.default_rng(0)
    is_stored = space.present(txn)
    is_stored[list(space.changed())] = False
    drawn = rng.permutation(np.flatnonzero(is_stored))[:_QUERIES]
    step = 1 + _COORDINATES_AT_ONCE // (_DEPTH * space.dim)
    are_true, are_next_true = [], []  # of each query's ten nearest stored rows, and of the few after them
    for start in range(0, len(drawn), step):
        own = drawn[start : start + step]
        queries = _stored_and_given(txn, index, own, rng)[1]
        hits = _neighbours(txn, index, space.codec(txn).rotation.back(queries), Lists.of(list(own[:, None])))
        near = [slots[is_stored[slots]] for slots in map(packed.slots, hits)]
        edges = np.cumsum([len(slots) for slots in near])[:-1]
        sides = (np.split(rows, edges) for rows in _stored_and_given(txn, index, np.concatenate(near), rng))
        for query, *both in zip(queries, *sides, strict=True):
            if count := min(USUAL_K, len(both[0])):
                asked = query[None].astype(np.float64)
                stored, given = (
                    space.blocks.measure.distance_matrix(asked, rows.astype(np.float64))[0] for rows in both
                )
                is_true = given[stored.argsort()] <= np.sort(given)[count - 1]
                are_true += is_true[:count].tolist()
                are_next_true += is_true[count : count + _RUNNERS_UP].tolist()
    if not are_true:
        return Loss()
    ceiling = max(sum(are_true), 1) / len(are_true)
    return Loss(ceiling, max(ceiling - sum(are_next_true) / max(len(are_next_true), 1), ceiling / 2))
