"""How many of the true neighbours an exact search of compressed rows finds.

The rows as they were given are gone, but each one's error was measured as it was coded. So they are stood
in for by the stored rows plus random errors of those sizes, along the axes where the errors lie.
"""

import numpy as np

from pqdb.indexes.ivfpq.search import engine, products
from pqdb.indexes.ivfpq.search.costs import USUAL_K, Calibration
from pqdb.indexes.ivfpq.search.plan import Need, Planner
from pqdb.indexes.ivfpq.training import calibration
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows import packed
from pqdb.rows.selection import Lists
from pqdb.store.transaction import Transaction

_QUERIES, _DEPTH = 512, 64  # the stored rows among which a query's true neighbours are looked for
_COORDINATES_AT_ONCE = 1 << 21
_SEARCH_TARGET = 0.9  # rows that the search misses are absent from both rankings, so they matter little


def recall_and_ceiling(txn: Transaction, index: IndexView) -> tuple[float, float]:
    """Recall@10 against the rows as they were given: of a default search, and of an exact one."""
    recall, figures = (
        calibration.measured_recall(txn, index),
        index.state.figures if index.state.model else {},
    )
    kept = figures.get("ceiling", 1.0)  # by compression
    if index.space.blocks.is_compressed and not figures:
        kept = index.remember("head", "ceiling", lambda: estimate(txn, index))
    if index.space.form.has_vectors:
        return recall * kept, kept
    return recall * kept, max(recall, figures.get("codes_ceiling", 0.0)) * kept  # format 2 lacks the figure


def _stored_and_given(
    txn: Transaction, index: IndexView, slots: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Along the codec's axes. Rows with the same code get the same error, as copies of one row have."""
    codec, codes = index.space.codec(txn), index.space.read_kept(txn, slots)
    _, firsts, copies = np.unique(codes.view(f"V{codes.shape[1]}").ravel(), True, True)
    codes = codes[firsts]
    sizes = (codec.gains(codes) * index.space.blocks.error_ratio**0.5).astype(np.float32)
    stored = codec.decode_points(codes)
    errors = rng.standard_normal(stored.shape, np.float32) * np.sqrt(codec.error_shares(codes))
    return stored[copies], (stored + sizes[:, None] * errors)[copies]


def _neighbours(txn: Transaction, index: IndexView, queries: np.ndarray, own: Lists) -> list[bytes]:
    if not index.state.model:
        return products.search(txn, index, queries, _DEPTH, None, own, bare=True)
    guess = Calibration.guessed(index.entry_count(txn))
    plan = Planner(txn, index, Need(_DEPTH, _SEARCH_TARGET), guess, index.space.keep).scan()
    return engine.search(txn, index, queries, plan._replace(bare=True), None, own)


def estimate(txn: Transaction, index: IndexView) -> float:
    space, rng = index.space, np.random.default_rng(0)
    is_stored = space.present(txn)
    is_stored[list(space.changed())] = False
    drawn = rng.permutation(np.flatnonzero(is_stored))[:_QUERIES]
    found, wanted, step = 0, 0, 1 + _COORDINATES_AT_ONCE // (_DEPTH * space.dim)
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
                found += int((given[stored.argsort()[:count]] <= np.sort(given)[count - 1]).sum())
                wanted += count
    return max(found, 1) / wanted if wanted else 1.0
