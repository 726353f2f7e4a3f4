"""The rows that a search may return."""

from functools import cached_property

import numpy as np

from pqdb.kernels import loader
from pqdb.kernels.shapes import address_of
from pqdb.storage.view import View

_FEWEST_FOR_KERNEL = 100_000  # slots


def mask_size(view: View) -> int:
    return view.slot_limit + -view.slot_limit % 64


class Selection:
    """Live slots, known as a mask or, where they are few, as a list. The other form is made on demand."""

    def __init__(
        self, view: View, *, mask: np.ndarray | None = None, slots: np.ndarray | None = None
    ) -> None:
        self._size, self.is_listed = mask_size(view), slots is not None
        if slots is not None:
            self.slots, self.count = slots.astype(np.int32, copy=False), len(slots)
        if mask is not None:
            self.mask = mask

    @cached_property
    def mask(self) -> np.ndarray:
        """A bool for each slot, padded to 64."""
        mask = np.zeros(self._size, bool)
        mask.put(self.slots, True)
        return mask

    @cached_property
    def slots(self) -> np.ndarray:
        """int32, distinct, in any order."""
        if self._size < _FEWEST_FOR_KERNEL:
            return np.flatnonzero(self.mask).astype(np.int32)
        slots = np.empty(self.count + 1, np.int32)
        loader.kernel("kernels.filtering.list_marked").raw(
            address_of(self.mask), self._size, address_of(slots)
        )
        return slots[:-1]

    @cached_property
    def count(self) -> int:
        if self._size < _FEWEST_FOR_KERNEL:
            return int(np.count_nonzero(self.mask))
        return loader.kernel("kernels.filtering.count_marked").raw(address_of(self.mask), self._size)
