"""Going through a collection's rows a page at a time, each page in a transaction of its own."""

import numpy as np

from pqdb.errors import Busy
from pqdb.query import scope
from pqdb.rows.head import Head
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import Filter

_PAGE_ROWS, _PAGE_BYTES = 8192, 8 << 20


def page_rows(head: Head, records_a_row: int = 1) -> int:
    row_bytes = records_a_row * (32 + head.record_bytes // max(head.count, 1))
    row_bytes += 4 * sum([space.dim for space in head.spaces.values()])
    return max(16, min(_PAGE_ROWS, _PAGE_BYTES // row_bytes))


class Pager:
    """A row keeps its slot, so one that stays is met once, whatever is written meanwhile."""

    def __init__(
        self,
        first: View,
        where: Filter | None,
        records_a_row: int,
        start: int,
        order: np.ndarray | None,
        window: range,
    ) -> None:
        """It starts at a slot, and gives the matching rows whose numbers from there are in the window."""
        head = first.head
        self._identity, self._where, self._order = (head.number, head.numbering), where, order
        self._next, self._end = start, first.slot_limit  # rows added later may be left out
        self._rows = page_rows(head, records_a_row)
        self._to_skip, self._to_give = window.start, len(window)
        self._masked: View | None = None

    @property
    def is_done(self) -> bool:
        return self._next >= self._end or not self._to_give

    def next_slots(self, txn: Transaction, view: View) -> np.ndarray:
        """The next live, matching slots; perhaps none."""
        if (view.head.number, view.head.numbering) != self._identity:
            raise Busy("the collection was replaced or compacted during the iteration; use snapshot()")
        if self._masked is not view:
            mask = view.live(txn) if self._where is None else scope.matches(txn, view, self._where).mask
            self._mask, self._masked = np.pad(mask, (0, max(self._end - len(mask), 0))), view
        start, stop = self._next, min(self._next + 16 * self._rows, self._end)
        slots = np.arange(start, stop) if self._order is None else self._order[start:stop].astype(np.int64)
        places = np.flatnonzero(self._mask[slots])
        places, self._to_skip = places[self._to_skip :], max(self._to_skip - len(places), 0)
        rows = min(self._rows, self._to_give, len(places))
        self._next = stop if rows == len(places) else start + int(places[rows])
        self._to_give -= rows
        return slots[places[:rows]]
