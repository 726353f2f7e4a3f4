"""The rows that a search may return."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pqdb.kernels import loader
from pqdb.kernels.abi import address_of
from pqdb.rows.cache import lazy
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_FEWEST_FOR_KERNEL = 100_000  # slots


def mask_size(view: View) -> int:
    return view.slot_limit + -view.slot_limit % 64


def live_mask(txn: Transaction, view: View) -> np.ndarray:
    """Whether each slot holds a row, padded to 64. Not to be changed."""
    return view.remember("live mask", lambda: np.pad(view.live(txn), (0, mask_size(view) - view.slot_limit)))


class Selection:
    """Live slots, known as a mask or, where they are few, as a list. The other form is made on demand."""

    def __init__(
        self,
        view: View,
        *,
        mask: np.ndarray | None = None,
        slots: np.ndarray | None = None,
        count: int | None = None,
    ) -> None:
        self._size, self.is_listed = mask_size(view), slots is not None
        if slots is not None:
            self.slots, self.count = slots.astype(np.int32, copy=False), len(slots)
        if mask is not None:
            self.mask = mask
        if count is not None:
            self.count = count

    def sieve(self) -> tuple[int, int] | None:
        """For rows that are best tested as a search meets them: a kernel's address, and its first argument.

        It also takes int32 slots, their number, and room for a byte on each. `count` is then a lower bound.
        """
        return None

    @lazy
    def mask(self) -> np.ndarray:
        """A bool for each slot, padded to 64."""
        mask = np.zeros(self._size, bool)
        mask.put(self.slots, True)
        return mask

    @lazy
    def slots(self) -> np.ndarray:
        """int32, distinct, in any order."""
        if self._size < _FEWEST_FOR_KERNEL:
            return np.flatnonzero(self.mask).astype(np.int32)
        slots = np.empty(self.count + 1, np.int32)
        loader.kernel("kernels.masks.list_marked").raw(address_of(self.mask), self._size, address_of(slots))
        return slots[:-1]

    @lazy
    def count(self) -> int:
        if self._size < _FEWEST_FOR_KERNEL:
            return int(np.count_nonzero(self.mask))
        return loader.kernel("kernels.masks.count_marked").raw(address_of(self.mask), self._size)


class Lists(NamedTuple):
    """Sorted slots for each query: to leave out or, if `chosen`, the only stored rows to measure."""

    slots: np.ndarray  # int32
    spans: np.ndarray  # int64 (queries, 2)
    chosen: bool = False

    @classmethod
    def of(cls, lists: Sequence[np.ndarray]) -> "Lists":
        sizes = np.fromiter(map(len, lists), np.int64, len(lists))
        ends = sizes.cumsum()
        return cls(
            np.concatenate([np.empty(0, np.int32), *lists], dtype=np.int32), np.stack([ends - sizes, ends], 1)
        )

    @classmethod
    def of_pairs(cls, pairs: np.ndarray, queries: int, chosen: bool = False) -> "Lists":
        """From sorted int64 values of query << 32 | slot."""
        edges = pairs.searchsorted(np.arange(queries + 1) << 32)
        return cls(pairs.astype(np.int32), np.stack([edges[:-1], edges[1:]], axis=1), chosen)

    @classmethod
    def shared(cls, slots: np.ndarray, queries: int) -> "Lists":
        return cls(slots.astype(np.int32), np.full((queries, 2), (0, len(slots))))

    @classmethod
    def one_each(cls, slots: np.ndarray) -> "Lists":
        return cls(slots.astype(np.int32), np.arange(len(slots))[:, None] + np.arange(2))

    def part(self, which: slice | np.ndarray) -> "Lists":
        return self._replace(spans=np.ascontiguousarray(self.spans[which]))

    def row(self, number: int) -> np.ndarray:
        return self.slots[slice(*self.spans[number])]


class Scope(NamedTuple):
    """The rows that each query of a request may find. It has `excluded` or `excluded_each`, not both."""

    allowed: Selection | None = None  # None for all
    excluded: np.ndarray | None = None  # sorted int32 slots, which no query may find
    excluded_each: Lists | None = None

    def of_query(self, number: int) -> "Scope":
        return self if self.excluded_each is None else Scope(self.allowed, self.excluded_each.row(number))

    def lists(self, queries: int) -> Lists | None:
        """What each of so many queries leaves out."""
        return self.excluded_each if self.excluded is None else Lists.shared(self.excluded, queries)

    def rows(self, view: View) -> int:
        """How many are allowed, before any are left out."""
        return view.count if self.allowed is None else self.allowed.count

    def mask(self, txn: Transaction, view: View) -> np.ndarray:
        """A new one, for one query."""
        mask = (live_mask(txn, view) if self.allowed is None else self.allowed.mask).copy()
        if self.excluded is not None:
            mask[self.excluded] = False
        return mask


EVERY_ROW = Scope()


def without(txn: Transaction, view: View, allowed: Selection | None, excluded: np.ndarray) -> Selection:
    if allowed is not None and allowed.is_listed:
        return Selection(view, slots=np.setdiff1d(allowed.slots, excluded))
    return Selection(view, mask=Scope(allowed, excluded).mask(txn, view))
