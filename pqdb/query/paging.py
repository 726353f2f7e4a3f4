"""Going through a collection's rows a page at a time, each page in a transaction of its own."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from pqdb.errors import Busy
from pqdb.query import scope
from pqdb.query.local import Local
from pqdb.rows.head import Head
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import Filter

Read = Callable[..., Any]  # runs `work(local, *arguments)` under a transaction of its own
_PAGE_ROWS, _PAGE_BYTES = 8192, 8 << 20


def page_rows(head: Head, records_a_row: int = 1) -> int:
    row_bytes = records_a_row * (32 + head.record_bytes // max(head.count, 1))
    for space in head.spaces.values():
        vectors_a_row = (
            1 + head.vector_index(space.owner).vectors // max(space.count, 1) if space.multi else 1
        )
        row_bytes += 4 * space.dim * vectors_a_row
    return max(16, min(_PAGE_ROWS, _PAGE_BYTES // row_bytes))


class Pin(NamedTuple):
    """What an iterator began on. Every iterator checks one before each page."""

    collection: int  # its number
    numbering: int | None  # of the slots; None if the iterator finds its rows by id
    spaces: dict[str, int]  # the owner number of each that it reads

    @classmethod
    def of(cls, local: Local, spaces: Iterable[str] | None, by_slot: bool = True) -> "Pin":
        """`spaces` is None for all of them."""
        head = local.view.head
        owners = {name: head.spaces[name].owner for name in (head.spaces if spaces is None else spaces)}
        return cls(head.number, head.numbering if by_slot else None, owners)

    def check(self, local: Local) -> None:
        head = local.view.head
        if head.number != self.collection or self.numbering not in (None, head.numbering):
            raise Busy("the collection was replaced or compacted during the iteration; use snapshot()")
        for name, owner in self.spaces.items():
            if name not in head.spaces or head.spaces[name].owner != owner:
                raise Busy(f"the space {name!r} was replaced or removed during the iteration; use snapshot()")

    def around(self, read: Read) -> Read:
        """`read`, with the check at the start of each transaction."""

        def checked(local: Local, work: Callable[..., Any], *arguments: Any) -> Any:
            self.check(local)
            return work(local, *arguments)

        return functools.partial(read, checked)


class Pager:
    """A row keeps its slot, so one that stays is visited once, whatever is written meanwhile."""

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
        self._where, self._order = where, order
        self._next, self._end = start, first.slot_limit  # rows added later may be left out
        self._rows = page_rows(first.head, records_a_row)
        self._to_skip, self._to_give = window.start, len(window)
        self._masked: View | None = None

    @property
    def is_done(self) -> bool:
        return self._next >= self._end or not self._to_give

    def next_slots(self, txn: Transaction, view: View) -> np.ndarray:
        """The next live, matching slots; perhaps none."""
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
