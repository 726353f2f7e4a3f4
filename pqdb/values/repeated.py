"""Checking an option once, where a program passes an equal one on every call."""

import pickle
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Checked = TypeVar("Checked")
_MOST_KEPT, _LONGEST_KEPT = 256, 4096  # values, and bytes of each


class Repeated(Generic[Checked]):
    """Gives the same object for equal values. It compares pickles, as `==` takes 1 for True."""

    def __init__(self, check: Callable[[Any], Checked]) -> None:
        self._check = check
        self._known: dict[bytes, Checked] = {}

    def checked(self, given: Any) -> Checked:
        try:
            key = pickle.dumps(given)
        except Exception:  # whatever cannot be pickled is checked each time
            return self._check(given)
        if (known := self._known.get(key)) is not None:
            return known
        checked = self._check(given)
        if len(key) <= _LONGEST_KEPT:
            if len(self._known) >= _MOST_KEPT:
                self._known.clear()
            self._known[key] = checked
        return checked
