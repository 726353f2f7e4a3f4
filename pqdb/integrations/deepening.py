"""Searching under a filter that only Python can test."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Found = TypeVar("Found")
_FIRST_DEPTH, _DEPTH_GROWTH = 4, 8  # how many times k are tried first, and how that grows until k pass


def best_passing(
    search: Callable[[int], Sequence[Found]], passes: Callable[[Found], bool], k: int
) -> list[Found]:
    """The first k that pass, of what `search(depth)` finds."""
    depth = _FIRST_DEPTH * k
    while True:
        found = search(depth)
        passed = list(filter(passes, found))
        if len(passed) >= k or len(found) < depth:
            return passed[:k]
        depth *= _DEPTH_GROWTH
