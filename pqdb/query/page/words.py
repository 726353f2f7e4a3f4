"""The page of a keyword search with few matches, in one call of a kernel.

The separate steps give the same result. But for rare words, the Python between them outlasts them.
"""

import threading
from typing import Any

import numpy as np

from pqdb.indexes.columns.bins import Counter
from pqdb.indexes.text import corpus
from pqdb.indexes.text.corpus import Query
from pqdb.indexes.text.structs import MARK_WORDS
from pqdb.kernels.abi import address_of
from pqdb.kernels.loader import kernel
from pqdb.query.found import Ranking
from pqdb.query.page.structs import Page
from pqdb.query.retrievers.text import WAY
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

KERNEL = "query.page.kernels.search_page"
MOST_HITS = 1024
_MOST_ENTRIES = 1 << 14  # in a query's lists
_HITS_ROOM = 1 << 17  # bytes


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.page: Page | None = None

    def new_page(self) -> Page:
        self.page = Page(
            job=corpus.new_ranking(corpus.USUAL_TERMS, corpus.USUAL_ROOM),
            marks=np.empty(MARK_WORDS, np.int64),
            slots=np.empty(_MOST_ENTRIES, np.int32),
            order=np.empty(_MOST_ENTRIES, np.int64),
            room=_MOST_ENTRIES,
            hits=np.empty(_HITS_ROOM // 8, np.int64).view(np.uint8),
            hits_room=_HITS_ROOM,
        )
        self.hits = self.page.hits.data
        return self.page


_workspace = _Workspace()


class WordsPage:
    """For one view, to which it does not refer, at most `MOST_HITS` hits, and some facets."""

    def __init__(self, txn: Transaction, view: View, k: int, counter: Counter) -> None:
        self._run, self._counter, self._records = kernel(KERNEL).raw, counter, view.kernel_records(txn)
        self._arguments = self._records.address, k, counter.addresses, len(counter.counts)
        self._k = k

    def search(
        self, txn: Transaction, view: View, query: Query, scope: Scope
    ) -> tuple[Ranking, int, list[Any]] | None:
        """The hits, the total and each count. None if it takes more memory, or blocks that are yet unread."""
        if query.entries > _MOST_ENTRIES or query.size >= corpus.USUAL_TERMS or scope.excluded is not None:
            return None
        page, counters = _workspace.page or _workspace.new_page(), self._counter.workspace()
        allowed = None if scope.allowed is None else address_of(scope.allowed.mask)
        places = corpus.one_clause(query.size)
        size = self._run(page.address, query.address, places, allowed, *self._arguments, counters.address)
        if size < 0:
            return None
        hits, total = _workspace.hits[:size].tobytes(), page.written("total")
        step = WAY, 1, scope.rows(view), 0, 0, query.entries
        return (hits, total > self._k, [step]), total, self._counter.results(txn, view, counters)
