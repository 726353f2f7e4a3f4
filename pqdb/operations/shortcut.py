"""The search of a hot loop, which has a float32 array and no option but `recall`.

It is the usual search, less the steps that have nothing to do for it. Those would take a twentieth of the
time in a small collection. The usual search leaves a shortcut on its view, for the next one like it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.query.plan import Plan
from pqdb.query.request import Request
from pqdb.query.retrievers.vector import VectorRetriever
from pqdb.results.hits import Hits, Origin
from pqdb.rows import packed
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_FLOAT32 = np.dtype(np.float32)


def leave_on(
    txn: Transaction, view: View, request: Request, plan: Plan, origin_of: Callable[..., Origin]
) -> None:
    """For a plain request of the main space. `origin_of` tells later what the hits' cursor is."""
    retriever, k = plan.ranker, request.k
    if type(retriever) is not VectorRetriever:
        return
    if (search := retriever.prepared(txn, view, k)) is None:
        return
    (shape,), layout, rows, way = plan.dims, plan.layout, search.count, retriever.way_of(search.plan)
    is_exact, outdated = search.plan.exact, search.outdated

    def shortcut(txn: Transaction, view: View, name: str, query: Any) -> Hits | None:
        """None leaves the query to the usual search, which converts it or says what is wrong with it."""
        if type(query) is not np.ndarray or query.dtype != _FLOAT32 or query.shape != shape:
            return None
        if search.caution != search.audit.caution:
            view.prepared.pop(request, None)
            return None
        try:
            hits, scanned, measured = search.run(txn, view, query, None, None)
        except InvalidInput:
            return None
        if outdated is not None and not outdated.isdisjoint(packed.slot_list(hits)):
            view.prepared.pop(request, None)
            return None
        step = way, 1, rows, scanned, rows if is_exact else measured, 0
        return Hits(hits, layout, (origin_of, name, request, layout, [query.tobytes()], rows > k, [step]))

    view.prepared.put(request, shortcut)
