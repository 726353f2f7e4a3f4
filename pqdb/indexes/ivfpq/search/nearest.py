"""The way in to the index for a search: the nearest rows of one space, as packed hits."""

import numpy as np

from pqdb.indexes.ivfpq.search import engine, products
from pqdb.indexes.ivfpq.search.plan import Effort, Need, plan, roughly
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows import packed
from pqdb.rows.selection import Lists, Scope, Selection
from pqdb.rows.view import SpaceView
from pqdb.store.transaction import Transaction


def nearest(
    txn: Transaction,
    space: SpaceView,
    queries: np.ndarray,
    scope: Scope,
    need: Need,
    exact: bool = False,
    threads: int | None = None,
) -> list[bytes]:
    """`need` has what the caller asked for. Its `matches` and `excluded` are worked out here."""
    index, (allowed, lists, masked_out) = IndexView(space), scope
    if allowed is not None and not space.is_whole:
        allowed = Selection(space.view, slots=allowed.slots[space.has(txn, allowed.slots)])

    def search(rows: np.ndarray, lists: Lists | None, excluded: int) -> list[bytes]:
        effort = Effort(max(1, min(need.k, space.count)), exact=True)
        if not exact:
            matches = None if allowed is None else roughly(allowed.count)
            effort = plan(txn, index, need._replace(matches=matches, excluded=roughly(masked_out + excluded)))
        # Many queries share the reading of a few rows, which makes exact search the quickest.
        if len(rows) >= products.FEWEST_QUERIES and (effort.exact or effort.by_slot):
            return products.search(txn, index, rows, effort.k, allowed, lists, threads)
        return engine.search(txn, index, rows, effort, allowed, lists, threads)

    if lists is None:
        return search(queries, None, 0)
    # Calibration leaves a row's own slot out too, so that one needs no allowance.
    sizes = [max(stop - start - need.like_rows, 0) for start, stop in lists.spans.tolist()]
    if len(set(sizes)) == 1:
        return search(queries, lists, sizes[0])
    found, counts = [packed.EMPTY] * len(queries), np.array(sizes)
    classes = np.frexp(4 * counts // need.k)[1]  # queries that exclude about as many share a plan
    for size_class in np.unique(classes):
        members = np.flatnonzero(classes == size_class)
        answers = search(queries[members], lists.part(members), int(counts[members].max()))
        for number, hits in zip(members.tolist(), answers, strict=True):
            found[number] = hits
    return found


def prepared(txn: Transaction, space: SpaceView, need: Need) -> engine.Lookup | None:
    """A search without filters, ready to repeat on this view; None while NumPy serves the collection."""
    index = IndexView(space)
    return None if engine.stays_plain(index) else engine.Lookup(txn, index, plan(txn, index, need))
