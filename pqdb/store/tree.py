"""One commit's B-tree, followed without LMDB: to check a path before LMDB takes it, and to find a value
without touching it, since py-lmdb reads every page of a value that it returns.
"""

import bisect
import struct
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pqdb.platform import paging
from pqdb.store import page_checks, pages
from pqdb.store.keys import AFTER_LAST, FIRST, KEY_BYTES
from pqdb.store.pages import NODE_HEADER, PAGE_HEADER

FEW_PAGES = 32  # a tree of so many is checked whole on opening
_PAGES_A_COMMIT = 100  # that could be checked in the time that starting on another commit takes
_NODE, _WORD, _NUMBER = struct.Struct("<IHH"), struct.Struct("<H"), struct.Struct("<Q")


class Page(NamedTuple):
    """With the range of keys that its parent gives it."""

    low: bytes
    high: bytes
    number: int


class Tree:
    """Use it only under a read transaction on its commit."""

    def __init__(self, commit: int, headers: Sequence[bytes], memory: Any, file: int, is_sound: bool) -> None:
        """`memory` is the mapped file, whose slices are bytes. `is_sound`, if every page has been checked."""
        self.commit, self._headers, self._memory, self._file = commit, headers, memory, file
        self.is_sound = is_sound
        self.checked: set[Page] = set()
        self._leaves: list[Page] = []  # those reached, in order

    def in_memory(self, memory: Any) -> "Tree":
        return Tree(self.commit, self._headers, memory, self._file, self.is_sound)

    @cached_property
    def _metas(self) -> tuple[pages.Meta, pages.Meta]:
        """Its own header and the other."""
        own = self.commit % 2
        return pages.parse_header(self._headers[own]), pages.parse_header(self._headers[1 - own])

    @cached_property
    def address(self) -> int:
        return pages.address_of(self._memory)

    @cached_property
    def _page_size(self) -> int:
        return self._metas[0].free.page_size

    @property
    def size(self) -> int:
        return (self._metas[0].last_page + 1) * self._page_size

    @property
    def shape(self) -> pages.TreeRecord:
        return self._metas[0].main

    @cached_property
    def _checker(self) -> page_checks.PathChecker:
        return page_checks.PathChecker(self._memory, self._file, *self._metas)

    def _prepare(self, level: Sequence[Page], is_leaf: bool, is_cold: bool) -> None:
        """Make pages of one height safe to read."""
        distinct = set(level)
        new = [] if self.is_sound else sorted(distinct - self.checked)
        if is_cold:  # the checker requests the new ones
            for page in distinct.difference(new):
                paging.request(self.address + page.number * self._page_size, self._page_size)
        if new:
            self._checker.check(new, is_leaf)
            self.checked.update(new)

    def _key(self, node: int) -> bytes:
        return self._memory[node + NODE_HEADER : node + NODE_HEADER + KEY_BYTES]

    def _search(self, page: Page, key: bytes) -> tuple[int, Sequence[int], int]:
        """The page's offset, its nodes' offsets in it, and the last node not above the key, or the first."""
        start, memory = page.number * self._page_size, self._memory
        (lower,) = _WORD.unpack_from(memory, start + pages.LOWER_OFFSET)
        nodes = memoryview(memory[start + PAGE_HEADER : start + lower]).cast("H")
        first, end = start + NODE_HEADER, start + NODE_HEADER + KEY_BYTES
        return start, nodes, bisect.bisect(nodes, key, 1, key=lambda at: memory[first + at : end + at]) - 1

    def _child(self, page: Page, key: bytes) -> Page:
        start, nodes, place = self._search(page, key)
        low = self._key(start + nodes[place]) if place else page.low
        high = self._key(start + nodes[place + 1]) if place + 1 < len(nodes) else page.high
        lower, upper, _ = _NODE.unpack_from(self._memory, start + nodes[place])
        return Page(low, high, lower | upper << 32)

    def _known_leaf(self, key: bytes) -> Page | None:
        place = bisect.bisect(self._leaves, (key, AFTER_LAST + b"\0"))
        if place == 0:
            return None
        leaf = self._leaves[place - 1]
        return leaf if leaf.low <= key < leaf.high else None

    def _descend(self, wanted: Sequence[bytes], is_cold: bool) -> list[Page]:
        """The leaf of each key. New ones are sought side by side, so that each level is read at once."""
        known = list(map(self._known_leaf, wanted))
        new = [key for key, leaf in zip(wanted, known, strict=True) if leaf is None]
        level = [Page(FIRST, AFTER_LAST, self.shape.root)] * len(new)
        for _ in range(self.shape.depth - 1):
            self._prepare(level, False, is_cold)
            level = list(map(self._child, level, new))
        found = iter(level)
        leaves = [leaf or next(found) for leaf in known]
        self._prepare(leaves, True, is_cold)
        for leaf in set(level):
            bisect.insort(self._leaves, leaf)
        return leaves

    def check_path(self, key: bytes) -> Page:
        """Raise Corrupt unless LMDB can look the key up."""
        return self._known_leaf(key) or self._descend([key], False)[0]

    def check_range(self, start: bytes, stop: bytes) -> None:
        """The same for a cursor that goes over these keys, and one further each way."""
        leaf = self.check_path(start)
        if leaf.low != FIRST:
            self.check_path((int.from_bytes(leaf.low) - 1).to_bytes(KEY_BYTES))
        while leaf.high != AFTER_LAST and leaf.low <= stop:
            leaf = self.check_path(leaf.high)

    def locate(self, wanted: Sequence[bytes], is_cold: bool) -> list[tuple[int, int]]:
        """Each value's address and size, or zeros if it is missing."""
        found = []
        for key, leaf in zip(wanted, self._descend(wanted, is_cold), strict=True):
            start, nodes, place = self._search(leaf, key)
            if self._key(node := start + nodes[place]) != key:
                found.append((0, 0))
                continue
            offset, size = node + NODE_HEADER + KEY_BYTES, _NODE.unpack_from(self._memory, node)[0]
            if pages.is_large(size, self._page_size):
                offset = _NUMBER.unpack_from(self._memory, offset)[0] * self._page_size + PAGE_HEADER
            found.append((self.address + offset, size))
        return found

    def bytes_at(self, address: int, size: int) -> np.ndarray:
        return np.frombuffer(self._memory, np.uint8, size, address - self.address)


class Trees:
    """One file's commits, and how far its pages are known to be sound.

    Reads check the paths that they take, so opening costs the same at any size. All pages are checked before
    a write, and once that is no dearer than the checks of paths have been, which start anew at each commit.
    """

    def __init__(self) -> None:
        self.is_sound, self._affordable_pages = False, FEW_PAGES
        self._memory: Any = None
        self.commits: Any = None  # those in the file's two headers
        self.last: Tree | None = None  # that a transaction began with

    def attach(self, memory: Any, file: int, page_size: int) -> None:
        self._memory, self._file, self._page_size, self.last = memory, file, page_size, None
        self.commits = pages.watch_commits(memory, page_size)

    def detach(self) -> None:
        self._memory = self.commits = self.last = None

    def check_all(self, commit: int, thorough: bool = False) -> bool:
        """See `page_checks.check_commit`."""
        if is_checked := page_checks.check_commit(self._file, commit, thorough=thorough):
            self.is_sound, self.last = True, None
        return is_checked

    def at(self, commit: int, is_written: bool) -> Tree | None:
        """None for a writer. The caller then makes sure that the headers still hold this commit."""
        if is_written:
            self.is_sound = self.is_sound or self.check_all(commit)
            return None
        headers = pages.copy_headers(self._memory, self._page_size)
        if not self.is_sound:
            if (last := self.last) is not None:
                self._affordable_pages += _PAGES_A_COMMIT + len(last.checked)
            shape = pages.parse_header(headers[commit & 1]).main
            if shape.branches + shape.leaves <= self._affordable_pages:
                self.check_all(commit)
        return Tree(commit, headers, self._memory, self._file, self.is_sound)
