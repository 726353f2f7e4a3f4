"""The search of a hot loop, which has a float32 array and no option but `recall`.

It is the usual search, less the steps that have nothing to do for it. Those would take a tenth of the time
in a small collection. The usual search leaves a shortcut on its view, for the next one like it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.indexes.ivfpq.search.nearest import PreparedSearch
from pqdb.query.found import Layout
from pqdb.query.plan import Plan
from pqdb.query.request import Request
from pqdb.query.retrievers.vector import VectorRetriever
from pqdb.results.hits import Hits, Origin
from pqdb.rows import packed
from pqdb.rows.no_transaction import NO_TRANSACTION, NeedsTransaction
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_FLOAT32 = np.dtype(np.float32)
Key = tuple[int, float | None]  # k and recall


class Shortcut(NamedTuple):
    search: PreparedSearch
    shape: tuple[int, ...]
    layout: Layout
    origin: Callable[[str, bytes, int, int], Origin]  # of a collection's name, a query and the work done


def leave_on(
    txn: Transaction, view: View, request: Request, plan: Plan, origin_of: Callable[..., Origin]
) -> None:
    """For a plain request of the main space. `origin_of` tells later what the hits' cursor is."""
    retriever, layout, key = plan.ranker, plan.layout, (request.k, request.recall)
    if type(retriever) is not VectorRetriever or key in view.prepared:
        return
    if (search := retriever.prepared(txn, view, request.k)) is None:
        return
    rows, way, is_exact = search.count, retriever.way_of(search.plan), search.plan.exact

    def origin(name: str, query: bytes, scanned: int, measured: int) -> Origin:
        step = way, 1, rows, scanned, rows if is_exact else measured, 0
        return origin_of(name, request, layout, [query], rows > request.k, [step])

    view.prepared.put(key, Shortcut(search, plan.dims[0], layout, origin))


def take(view: View, name: str, query: np.ndarray, key: Key) -> Hits | None:
    """None leaves the query to the usual search, which converts it or says what is wrong with it."""
    if (shortcut := view.prepared.get(key)) is None:
        return None
    search, shape, layout, origin = shortcut
    if query.dtype != _FLOAT32 or query.shape != shape:
        return None
    if search.caution == search.audit.caution:
        values = query.tobytes()
        try:
            hits, scanned, measured = search.run(NO_TRANSACTION, view, values, None, None)
        except (InvalidInput, NeedsTransaction):
            return None
        if search.outdated is None or search.outdated.isdisjoint(packed.slot_list(hits)):
            return Hits(hits, layout, (origin, name, values, scanned, measured))
    view.prepared.pop(key, None)
    return None
