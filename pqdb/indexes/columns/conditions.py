"""A filter's parts on one view, and how they combine: the cheap and the selective go first."""

from abc import ABC, abstractmethod
from operator import attrgetter

import numpy as np

from pqdb.indexes.columns.column import distinct
from pqdb.indexes.columns.structs import FAILS, HOLDS
from pqdb.indexes.columns.view import KERNELS, ColumnsView
from pqdb.kernels import loader
from pqdb.rows.selection import Selection, lazy

# What it takes to test a row. A condition that is not CHEAP meets only the rows that the others leave.
CHEAP, ARITHMETIC, READING = range(3)
_NARROW = 48  # rows are listed if under one in so many may match


def slots_in(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(mask).astype(np.int32)


class Condition(ABC):
    """Slots are int32, live and distinct. Each method returns an array that the caller may change."""

    cost = CHEAP
    columns: ColumnsView
    size: int  # no more rows meet it
    fewest = 0  # and no fewer
    is_linkable = False  # whether it consists of tests that `kernels.check_slots` can follow

    @property
    def is_narrow(self) -> bool:
        return _NARROW * self.size <= self.columns.count

    @abstractmethod
    def holds(self, slots: np.ndarray) -> np.ndarray:
        """Whether each of some slots meets it."""

    def linked(self, if_true: int, if_false: int) -> int:
        """Chain its tests, so that a row goes on to one of these. Returns the first; see `Ranges`."""
        raise NotImplementedError

    def listed(self) -> np.ndarray:
        """The slots that meet it, in any order."""
        return slots_in(self.marked())

    def marked(self) -> np.ndarray:
        """The same as a mask."""
        return self.narrow(self.columns.live())

    def unmarked(self) -> np.ndarray:
        """A mask of the rows that do not meet it."""
        return self.columns.live() & ~self.marked()

    def narrow(self, mask: np.ndarray) -> np.ndarray:
        """Clear a mask's slots that do not meet it, testing only those that are set."""
        if len(slots := slots_in(mask)):
            mask[slots] = self.holds(slots)
        return mask


class Given(Condition):
    """Rows that were chosen elsewhere."""

    def __init__(self, columns: ColumnsView, rows: Selection) -> None:
        self.columns, self._rows = columns, rows
        self.size = self.fewest = rows.count

    def holds(self, slots: np.ndarray) -> np.ndarray:
        return self._rows.mask[slots]

    def listed(self) -> np.ndarray:
        return self._rows.slots.copy()

    def marked(self) -> np.ndarray:
        return self._rows.mask.copy()


class Opposite(Condition):
    def __init__(self, part: Condition) -> None:
        self.columns, self.cost, self._part, rows = part.columns, part.cost, part, part.columns.count
        self.size, self.fewest = rows - part.fewest, max(rows - part.size, 0)
        self.is_linkable = part.is_linkable

    def linked(self, if_true: int, if_false: int) -> int:
        return self._part.linked(if_false, if_true)

    def holds(self, slots: np.ndarray) -> np.ndarray:
        return ~self._part.holds(slots)

    def marked(self) -> np.ndarray:
        return self._part.unmarked()

    def unmarked(self) -> np.ndarray:
        return self._part.marked()

    def narrow(self, mask: np.ndarray) -> np.ndarray:
        return np.logical_xor(mask, self._part.narrow(mask.copy()), out=mask)


class Every(Condition):
    def __init__(self, columns: ColumnsView, parts: list[Condition]) -> None:
        self.columns, self._parts = columns, sorted(parts, key=attrgetter("cost", "size"))
        self.size = min([columns.count, *[part.size for part in parts]])
        self.fewest = max(columns.count - sum([columns.count - part.fewest for part in parts]), 0)
        self.cost = self._parts[-1].cost if parts else CHEAP
        self.is_linkable = all(part.is_linkable for part in parts)

    def linked(self, if_true: int, if_false: int) -> int:
        for part in reversed(self._parts):
            if_true = part.linked(if_true, if_false)
        return if_true

    def holds(self, slots: np.ndarray) -> np.ndarray:
        return _until(False, self._parts, slots)

    def listed(self) -> np.ndarray:
        first = next((part for part in self._parts if part.is_narrow), None)
        if first is None:
            return super().listed()
        slots = first.listed()
        for part in self._parts:
            if part is not first and len(slots):
                slots = slots[part.holds(slots)]
        return slots

    def marked(self) -> np.ndarray:
        mask = self._parts[0].marked() if self._parts else self.columns.live()
        for part in self._parts[1:]:
            mask = np.logical_and(mask, part.marked(), out=mask) if part.cost == CHEAP else part.narrow(mask)
        return mask


class Some(Condition):
    def __init__(self, columns: ColumnsView, parts: list[Condition]) -> None:
        self.columns, self._parts = columns, sorted(parts, key=lambda part: (part.cost, -part.size))
        self.size = min(columns.count, sum(part.size for part in parts))
        self.fewest = max((part.fewest for part in parts), default=0)
        self.cost = self._parts[-1].cost if parts else CHEAP
        self.is_linkable = all(part.is_linkable for part in parts)

    def linked(self, if_true: int, if_false: int) -> int:
        for part in reversed(self._parts):
            if_false = part.linked(if_true, if_false)
        return if_false

    def holds(self, slots: np.ndarray) -> np.ndarray:
        return _until(True, self._parts, slots)

    def listed(self) -> np.ndarray:
        if not self.is_narrow:
            return super().listed()
        return distinct(np.concatenate([np.empty(0, np.int32), *(part.listed() for part in self._parts)]))

    def marked(self) -> np.ndarray:
        mask = np.zeros(self.columns.size, bool)
        for part in self._parts:
            if part.is_narrow:
                mask[part.listed()] = True
            else:
                mask |= part.marked()
        return mask


class Untested(Selection):
    """The rows that meet a linkable condition, found only in the form that one search's plan asks for."""

    is_listed = False

    def __init__(self, condition: Condition, is_sieved: bool) -> None:
        """`is_sieved` if a scan of cells would meet too few rows for marking them all to pay."""
        self._condition, self._is_sieved, self.count = condition, is_sieved, condition.fewest

    def sieve(self) -> tuple[int, int] | None:
        """Good until the condition is next used."""
        if not self._is_sieved:
            return None
        return loader.kernel(KERNELS["check_slots"]).address, self._condition.linked(HOLDS, FAILS)

    @lazy
    def mask(self) -> np.ndarray:
        return self._condition.marked()

    @lazy
    def slots(self) -> np.ndarray:
        return self._condition.listed()


def _until(verdict: bool, parts: list[Condition], slots: np.ndarray) -> np.ndarray:
    """A slot is tested by one part after another, until one gives the verdict."""
    found, undecided = np.full(len(slots), verdict), np.arange(len(slots))
    for part in parts:
        if len(undecided):
            undecided = undecided[part.holds(slots[undecided]) != verdict]
    found[undecided] = not verdict
    return found
