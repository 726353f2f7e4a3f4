"""Checks LMDB's own pages before LMDB follows them, since it answers damage there with a signal.

Values are not read here: they carry checksums. Each step takes many pages at once, as NumPy arrays.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.errors import Corrupt
from pqdb.platform import files, paging
from pqdb.store.keys import KEY_BYTES
from pqdb.store.pages import (
    BRANCH,
    LEAF,
    NODE_HEADER,
    OVERFLOW,
    PAGE_HEADER,
    Meta,
    TreeRecord,
    is_large,
    pages_for,
    read_headers,
    require,
)

_PAGE = np.dtype([("number", "<i8"), ("pad", "<u2"), ("flags", "<u2"), ("lower", "<u2"), ("upper", "<u2")])
_EXTENT = np.dtype([("number", "<i8"), ("pad", "<u2"), ("flags", "<u2"), ("pages", "<u4")])
_NUMBER_BYTES = 8  # of a page's number, and of a commit's, which is the key in the free list
_LEAST_NODE = 20  # bytes, with its entry in the page's list
_HEADER_PAGES = 2
_NO_PAGE = 2**64 - 1
_MOST_DEPTH = 15
_PAGES_AT_ONCE = 1024
_NO_ROOT = "a tree has no valid root"
_BAD_FREE_LIST = "the list of free pages is damaged"
_BAD_NODE_SIZE = "a tree page has a node of a wrong size"


class _Nodes(NamedTuple):
    """Those of some pages, in order."""

    starts: np.ndarray  # in the file
    sizes: np.ndarray  # of their values; in a branch, the low 32 bits of a child's page number
    flags: np.ndarray  # in a branch, the high bits of that number
    key_bytes: np.ndarray
    used_bytes: int  # by all of them, as the pages' headers have it


class _Walk:
    """Visits a commit's trees level by level, and notes every page that they claim."""

    def __init__(self, data: np.ndarray, meta: Meta) -> None:
        self.size, self.commit = meta.free.page_size, meta.commit
        self.last_freed = np.empty(0, np.int64)  # the pages that this commit gave up
        self.data = data[: len(data) - len(data) % self.size]
        self.pages, self.address = self.data.reshape(-1, self.size), data.ctypes.data
        self.starts, self.lengths = [np.zeros(1, np.int64)], [np.full(1, _HEADER_PAGES)]
        self.extents: list[tuple[np.ndarray, np.ndarray]] = []

    def claim(self, starts: np.ndarray, lengths: np.ndarray) -> None:
        self.starts.append(starts)
        self.lengths.append(lengths)

    def require_stored(self, starts: np.ndarray, lengths: np.ndarray) -> None:
        inside = (starts >= _HEADER_PAGES) & (starts <= len(self.pages) - lengths)
        require(inside.all(), "it is cut short, or a page number points past its end")

    def claim_stored(self, starts: np.ndarray, lengths: np.ndarray) -> None:
        self.require_stored(starts, lengths)
        self.claim(starts, lengths)

    def request(self, starts: np.ndarray, lengths: np.ndarray) -> None:
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            paging.request(self.address + start * self.size, length * self.size)

    def free_list(self, meta: Meta, other: Meta) -> None:
        self.tree(meta.free, True)
        self.require_headers()  # LMDB frees the free list's own large values in any write
        # One flipped bit in a commit number can make the older header pass for the newer. Every commit frees
        # the root of the one before, which tells them apart.
        follows = other.commit > meta.commit or meta.commit == 1 or other.main.root in self.last_freed
        require(follows, "its two headers disagree")

    def tree(self, tree: TreeRecord, is_free_list: bool) -> None:
        require((tree.root == _NO_PAGE) == (tree.depth == 0) and tree.depth <= _MOST_DEPTH, _NO_ROOT)
        level = np.array([tree.root], np.uint64).astype(np.int64)
        keys = np.zeros(1 if tree.depth else 0, f"S{KEY_BYTES}")  # the least that each page may hold
        for height in reversed(range(tree.depth)):
            self.claim_stored(level, np.ones_like(level))
            require(len(level) <= len(self.pages), "a tree has more pages than the file")
            visit = self.branches if height else self.leaves
            parts = np.split(level, range(_PAGES_AT_ONCE, len(level), _PAGES_AT_ONCE))
            found = [visit(part, is_free_list) for part in parts]
            starts, level = (np.concatenate(column) for column in zip(*found, strict=True))
            keys = self.ordered_keys(starts, keys, is_free_list, is_leaf=not height)
        require(len(keys) == tree.entries, "a tree does not hold as many values as its header says")

    def ordered_keys(
        self, starts: np.ndarray, least: np.ndarray, is_free_list: bool, is_leaf: bool
    ) -> np.ndarray:
        """A level's keys. Out of order, they would hide values from look-ups and from copies."""
        is_first = self.is_first_in_page(starts)
        require(np.count_nonzero(is_first) == len(least), "a page is claimed twice")
        stored = slice(None) if is_leaf else ~is_first  # a branch's first key is implied
        # The free list's keys are little-endian numbers, which sort as bytes once they are reversed.
        places = np.arange(_NUMBER_BYTES)[::-1] if is_free_list else np.arange(KEY_BYTES)
        keys = np.zeros(len(starts), least.dtype)
        keys[is_first] = least
        windows = np.lib.stride_tricks.sliding_window_view(self.data, len(places))
        keys[stored] = windows[starts[stored] + NODE_HEADER].take(places, 1).view(f"S{len(places)}")[:, 0]
        in_order = (keys[1:] > keys[:-1]).all() and (keys[is_first] >= least).all()
        require(in_order and (keys[:-1][is_first[1:]] < least[1:]).all(), "its keys are out of order")
        return keys

    def is_first_in_page(self, starts: np.ndarray) -> np.ndarray:
        return np.diff(starts // self.size, prepend=-1) != 0

    def numbers_at(self, offsets: np.ndarray) -> np.ndarray:
        return self.data[offsets[:, None] + np.arange(_NUMBER_BYTES)].view("<i8")[:, 0]

    def headers(self, numbers: np.ndarray, layout: np.dtype) -> np.ndarray:
        return self.pages[numbers, :PAGE_HEADER].view(layout)[:, 0]

    def nodes(self, numbers: np.ndarray, flags: int) -> _Nodes:
        """A page lists its nodes' offsets from its header to `lower`, and holds them from `upper` on."""
        self.request(numbers, np.ones_like(numbers))
        header, words = self.headers(numbers, _PAGE), self.pages[numbers].view("<u2")
        lower, upper = header["lower"].astype(np.int64), header["upper"].astype(np.int64)
        sound = (header["number"] == numbers) & (header["flags"] == flags) & (lower % 2 == 0)
        sound &= (lower > PAGE_HEADER) & (lower <= upper) & (upper < self.size)
        require(sound.all(), "a tree page has a damaged header")
        counts = (lower - PAGE_HEADER) // 2
        page, place = np.nonzero(np.arange(self.size // _LEAST_NODE) < counts[:, None])
        offsets = words[page, PAGE_HEADER // 2 + place].astype(np.int64)
        sound = (offsets >= upper[page]) & (offsets <= self.size - NODE_HEADER) & (offsets % 2 == 0)
        require(sound.all() and len(page) == counts.sum(), "a tree page has a bad pointer")
        node_words = words[page[:, None], offsets[:, None] // 2 + np.arange(NODE_HEADER // 2)]
        low, high, node_flags, key_bytes = node_words.astype(np.int64).T
        starts = numbers[page] * self.size + offsets
        return _Nodes(starts, low | high << 16, node_flags, key_bytes, (self.size - upper).sum())

    def require_packed(self, nodes: _Nodes, sizes: np.ndarray) -> None:
        """LMDB keeps a page's nodes side by side up to its end."""
        order = nodes.starts.argsort()
        starts, ends = nodes.starts[order], (nodes.starts + sizes + sizes % 2)[order]
        joined = (ends == np.append(starts[1:], 0)) | (ends == (starts // self.size + 1) * self.size)
        require(joined.all() and (ends - starts).sum() == nodes.used_bytes, _BAD_NODE_SIZE)

    def branches(self, numbers: np.ndarray, is_free_list: bool) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' offsets, and the pages that they point to."""
        nodes = self.nodes(numbers, BRANCH)
        is_whole = nodes.key_bytes == (_NUMBER_BYTES if is_free_list else KEY_BYTES)
        is_implied = self.is_first_in_page(nodes.starts) & (nodes.key_bytes == 0)
        require((is_whole | is_implied).all(), "a key is damaged")
        self.require_packed(nodes, NODE_HEADER + nodes.key_bytes)
        return nodes.starts, nodes.sizes | nodes.flags << 32

    def leaves(self, numbers: np.ndarray, is_free_list: bool) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' offsets, and the first pages of the large values."""
        nodes = self.nodes(numbers, LEAF)
        key_bytes = _NUMBER_BYTES if is_free_list else KEY_BYTES
        require(((nodes.flags <= 1) & (nodes.key_bytes == key_bytes)).all(), "a key is damaged")
        large, values = nodes.flags == 1, nodes.starts + NODE_HEADER + key_bytes
        self.require_packed(nodes, NODE_HEADER + key_bytes + np.where(large, _NUMBER_BYTES, nodes.sizes))
        firsts, lengths = self.numbers_at(values[large]), pages_for(nodes.sizes[large], self.size)
        if is_free_list:  # LMDB may shorten one of its own values in place, and keep the pages
            self.require_stored(firsts, lengths)
            self.request(firsts, lengths)
            lengths = np.maximum(lengths, self.headers(firsts, _EXTENT)["pages"])
        self.claim_stored(firsts, lengths)
        self.extents.append((firsts, lengths))
        if is_free_list:
            values[large] = firsts * self.size + PAGE_HEADER
            self.claim_freed(nodes, values)
        else:
            require((large == is_large(nodes.sizes, self.size)).all(), _BAD_NODE_SIZE)
        return nodes.starts, firsts

    def claim_freed(self, nodes: _Nodes, values: np.ndarray) -> None:
        """Each value of the free list is a count, and then the pages that one commit gave up."""
        commits = self.numbers_at(nodes.starts + NODE_HEADER)
        require(((commits > 0) & (commits <= self.commit)).all(), _BAD_FREE_LIST)
        for commit, start, size in zip(commits.tolist(), values.tolist(), nodes.sizes.tolist(), strict=True):
            require(size > 0 and size % _NUMBER_BYTES == 0, _BAD_FREE_LIST)
            listed = self.data[start : start + size].copy().view("<i8")
            require(0 <= listed[0] < len(listed), _BAD_FREE_LIST)
            freed = listed[1 : 1 + listed[0]]
            self.claim(freed, np.ones_like(freed))
            if commit == self.commit:
                self.last_freed = freed

    def require_headers(self) -> None:
        for firsts, lengths in self.extents:
            header = self.headers(firsts, _EXTENT)
            sound = (
                (header["number"] == firsts) & (header["flags"] == OVERFLOW) & (header["pages"] == lengths)
            )
            require(sound.all(), "a large value has a bad header")


def check_commit(file: int, commit: int, *, thorough: bool = False) -> bool:
    """Raise Corrupt unless the commit's pages are all there, well formed, and claimed once each.

    The caller holds a read transaction on it. `thorough` also touches every large value. Returns False,
    having checked nothing, if later commits have replaced its header.
    """
    headers = read_headers(file)
    meta, other = headers[commit % 2], headers[1 - commit % 2]
    if meta.commit != commit:
        return False
    try:
        _check_pages(file, meta, other, thorough)
    except (Corrupt, KeyboardInterrupt) as error:
        # Its frames would keep the file mapped, and Windows can neither cut nor replace such a file.
        raise error.with_traceback(None) from None
    return True


def _check_pages(file: int, meta: Meta, other: Meta, thorough: bool) -> None:
    walk = _Walk(np.frombuffer(files.map_for_reading(file), np.uint8), meta)
    walk.free_list(meta, other)
    walk.tree(meta.main, False)
    starts, lengths = np.concatenate(walk.starts), np.concatenate(walk.lengths)
    order = starts.argsort()
    starts, ends = starts[order], (starts + lengths)[order]
    require(starts[0] == 0 and (starts[1:] >= ends[:-1]).all(), "a page is claimed twice")
    require(ends[-1] <= meta.last_page + 1, "a page lies past the last one")
    require(lengths.sum() == meta.last_page + 1, "some pages are neither used nor free")
    if thorough:
        walk.require_headers()


class PathChecker:
    """Checks some of a commit's pages, which is enough to read through them but not to write.

    A damaged pointer may lead to an earlier version of its page or value, whose checksums hold. Those are
    free, so it reads the whole free list first.
    """

    def __init__(self, memory: Any, file: int, meta: Meta, other: Meta) -> None:
        end = (meta.last_page + 1) * meta.free.page_size
        self._data, self._meta = np.frombuffer(memory, np.uint8)[: min(files.size(file), end)], meta
        walk = _Walk(self._data, meta)
        walk.free_list(meta, other)
        self._free = free = np.sort(np.concatenate(walk.starts))
        missing = meta.last_page + 1 - len(walk.pages)  # LMDB may not have written the last few, if free
        require(len(free) - free.searchsorted(len(walk.pages)) == missing, "it is cut short")
        require(0 < meta.main.depth <= _MOST_DEPTH and meta.main.root <= meta.last_page, _NO_ROOT)

    def check(self, found: Sequence[tuple[bytes, bytes, int]], are_leaves: bool) -> None:
        """Pages of one height in order, each as its least key, the key after its range, and its number."""
        lows, highs, numbers = zip(*found, strict=True)
        walk, level = _Walk(self._data, self._meta), np.array(numbers)
        walk.claim_stored(level, np.ones_like(level))
        starts, _ = (walk.leaves if are_leaves else walk.branches)(level, False)
        keys = walk.ordered_keys(starts, np.array(lows, f"S{KEY_BYTES}"), False, are_leaves)
        lasts = keys[np.diff(starts // walk.size, append=-1) != 0]
        require((lasts < np.array(highs)).all(), "its keys are out of order")
        used = np.concatenate(walk.starts[1:])
        require((self._free[self._free[:-1].searchsorted(used)] != used).all(), "a page is claimed twice")
