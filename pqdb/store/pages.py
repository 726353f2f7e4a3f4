"""Checks LMDB's own pages before LMDB follows them, since it answers damage there with a signal.

The layout is that of LMDB 0.9 on 64-bit little-endian machines. Values are not read here: they carry
checksums, and `check_extent` looks at the page header in front of a large one before it is freed.
"""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.errors import Corrupt, UnsupportedFormat
from pqdb.platform import files, paging
from pqdb.store.keys import KEY_BYTES

PAGE_HEADER, NODE_HEADER = 16, 8
_META = struct.Struct("<QHHIIIQQ" + "IHHQQQQQ" * 2 + "QQ")
_EXTENT = struct.Struct("<QHHI")
_MAGIC, _NO_PAGE = 0xBEEFC0DE, 2**64 - 1
_BRANCH, _LEAF, _OVERFLOW, _DIRTY = 1, 2, 4, 16
_PAGES_AT_ONCE, _LEAST_PAGE = 1024, 4096
_NO_ROOT = "a tree has no valid root"
_BAD_FREE_LIST = "the list of free pages is damaged"


class Tree(NamedTuple):
    page_size: int  # set in the free list's record only
    flags: int
    depth: int
    branches: int
    leaves: int
    overflows: int
    entries: int
    root: int


class Meta(NamedTuple):
    free: Tree
    main: Tree
    last_page: int
    commit: int


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise Corrupt(f"data.mdb is damaged: {problem}")


def address_of(memory: Any) -> int:
    return np.frombuffer(memory, np.uint8, 1).ctypes.data


def _read_meta(file: int, offset: int) -> Meta:
    return parse_header(files.read_at(file, _META.size, offset))


def parse_header(raw: bytes) -> Meta:
    _require(len(raw) == _META.size, "it is cut short inside its header")
    fields = _META.unpack(raw)
    _require(fields[4] == _MAGIC and fields[5] == 1, "its header is not that of an LMDB 0.9 file")
    meta = Meta(Tree(*fields[8:16]), Tree(*fields[16:24]), *fields[24:])
    _require(meta.free.page_size in (4096, 8192, 16384, 32768), "its header has an impossible page size")
    return meta


def request_headers(file: int) -> None:
    """A first plain read would look like the start of a scan, and set the system reading ahead."""
    if size := min(files.size(file), 2 * paging.PAGE):
        start = files.map_for_reading(file, size)
        paging.request(address_of(start), size)


def read_headers(file: int) -> tuple[Meta, Meta]:
    """Those of the last even and the last odd commit. LMDB would silently pass over a damaged one."""
    for _ in range(100):  # a writer may be replacing one just now
        first = _read_meta(file, 0)
        second = _read_meta(file, first.free.page_size)
        if (first, second) == (_read_meta(file, 0), _read_meta(file, first.free.page_size)):
            in_step = abs(first.commit - second.commit) == 1 and second.commit % 2 == 1
            if in_step and first.free.page_size == second.free.page_size:
                break
    else:
        _require(False, "its two headers disagree")
    meta, size = max(first, second, key=lambda each: each.commit), files.size(file)
    if meta.main.flags and meta.main.flags & (meta.main.flags - 1):
        raise UnsupportedFormat("data.mdb is an LMDB file, but not a pqdb database")
    _require(meta.main.flags == 0 and meta.free.flags & 0x7F == 8, "its header has unknown flags")
    _require(meta.free.page_size * 2 <= size, "it is cut short inside its header")
    _require(meta.last_page * meta.free.page_size < 2 * size + 2**34, "it is cut short")
    return first, second


def copy_headers(memory: Any, page_size: int) -> list[bytes]:
    """Unchecked, but not from the middle of a writer's replacing one."""
    earlier, headers = None, [b""]
    while headers != earlier:
        earlier, headers = headers, [memory[: _META.size], memory[page_size : page_size + _META.size]]
    return headers


def watch_commits(memory: Any, page_size: int) -> memoryview:
    """The commit numbers in the two headers, as they change."""
    words = memoryview(memory).cast("B")[: 2 * page_size].cast("Q")
    return words[_META.size // 8 - 1 :: page_size // 8]


def map_around(value: memoryview, file: int, page_size: int) -> int:
    """Where LMDB mapped the file. It does not say, but the page that a value starts in holds its number."""
    address = address_of(value)
    for page in range(address & -_LEAST_PAGE, address - page_size, -_LEAST_PAGE):
        start = ctypes.string_at(page, PAGE_HEADER + address - page)
        number = int.from_bytes(start[:5], "little")
        if files.read_at(file, len(start), number * page_size) == start:
            return page - number * page_size
    raise Corrupt("data.mdb is damaged: a page has a wrong number")


def is_large(value_bytes: Any, page_size: int) -> Any:
    """Whether LMDB gives a value pages of its own."""
    return NODE_HEADER + KEY_BYTES + value_bytes > (page_size - PAGE_HEADER) // 2 - 2


class _Walk:
    """Visits a commit's trees level by level, and notes every page that they claim."""

    def __init__(self, data: np.ndarray, meta: Meta) -> None:
        self.size, self.commit = meta.free.page_size, meta.commit
        self.last_freed = np.empty(0, np.int64)  # the pages that this commit gave up
        self.data = data[: len(data) - len(data) % self.size]
        self.pages, self.address = self.data.reshape(-1, self.size), data.ctypes.data
        self.starts, self.lengths = [np.zeros(1, np.int64)], [np.full(1, 2)]
        self.extents: list[tuple[np.ndarray, np.ndarray]] = []

    def claim(self, starts: np.ndarray, lengths: np.ndarray) -> None:
        self.starts.append(starts)
        self.lengths.append(lengths)

    def require_stored(self, starts: np.ndarray, lengths: np.ndarray) -> None:
        inside = (starts >= 2) & (starts <= len(self.pages) - lengths)
        _require(inside.all(), "it is cut short, or a page number points past its end")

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
        _require(follows, "its two headers disagree")

    def tree(self, tree: Tree, is_free_list: bool) -> None:
        _require((tree.root == _NO_PAGE) == (tree.depth == 0) and tree.depth < 16, _NO_ROOT)
        level = np.array([tree.root], np.uint64).astype(np.int64)
        keys = np.zeros(
            int(tree.depth > 0), f"S{KEY_BYTES}"
        )  # the least that each page of the level may hold
        for height in reversed(range(tree.depth)):
            self.claim_stored(level, np.ones_like(level))
            _require(len(level) <= len(self.pages), "a tree has more pages than the file")
            visit = self.branches if height else self.leaves
            parts = np.split(level, range(_PAGES_AT_ONCE, len(level), _PAGES_AT_ONCE))
            found = [visit(part, is_free_list) for part in parts]
            starts, level = (np.concatenate(column) for column in zip(*found, strict=True))
            keys = self.ordered_keys(starts, keys, is_free_list, is_leaf=not height)
        _require(len(keys) == tree.entries, "a tree does not hold as many values as its header says")

    def ordered_keys(
        self, starts: np.ndarray, least: np.ndarray, is_free_list: bool, is_leaf: bool
    ) -> np.ndarray:
        """A level's keys. Out of order, they would hide values from look-ups and from copies."""
        is_first = np.diff(starts // self.size, prepend=-1) != 0
        _require(np.count_nonzero(is_first) == len(least), "a page is claimed twice")
        stored = slice(None) if is_leaf else ~is_first  # a branch's first key is implied
        places = np.arange(7, -1, -1) if is_free_list else np.arange(KEY_BYTES)
        keys = np.zeros(len(starts), least.dtype)
        keys[is_first] = least
        windows = np.lib.stride_tricks.sliding_window_view(self.data, len(places))
        keys[stored] = windows[starts[stored] + NODE_HEADER].take(places, 1).view(f"S{len(places)}")[:, 0]
        in_order = (keys[1:] > keys[:-1]).all() and (keys[is_first] >= least).all()
        _require(in_order and (keys[:-1][is_first[1:]] < least[1:]).all(), "its keys are out of order")
        return keys

    def nodes(self, numbers: np.ndarray, flags: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """File offsets of the pages' nodes, their four 16-bit header words, and each page's used bytes."""
        self.request(numbers, np.ones_like(numbers))
        words = self.pages[numbers].view("<u2")
        lower, upper = words[:, 6].astype(np.int64), words[:, 7].astype(np.int64)
        sound = (words.view("<i8")[:, 0] == numbers) & (words[:, 5] == flags) & (lower % 2 == 0)
        sound &= (lower > PAGE_HEADER) & (lower <= upper) & (upper < self.size)
        _require(sound.all(), "a tree page has a damaged header")
        page, place = np.nonzero(np.arange(self.size // 20) < (lower[:, None] - PAGE_HEADER) // 2)
        offsets = words[page, PAGE_HEADER // 2 + place].astype(np.int64)
        sound = (offsets >= upper[page]) & (offsets <= self.size - 8) & (offsets % 2 == 0)
        _require(
            sound.all() and 2 * len(page) == (lower - PAGE_HEADER).sum(), "a tree page has a bad pointer"
        )
        header = words[page[:, None], offsets[:, None] // 2 + np.arange(4)].astype(np.int64)
        return numbers[page] * self.size + offsets, header, self.size - upper

    def require_packed(self, starts: np.ndarray, sizes: np.ndarray, used: np.ndarray) -> None:
        """LMDB keeps a page's nodes side by side up to its end."""
        order = starts.argsort()
        starts, ends = starts[order], (starts + sizes + sizes % 2)[order]
        joined = (ends == np.append(starts[1:], 0)) | (ends == (starts // self.size + 1) * self.size)
        _require(
            joined.all() and (ends - starts).sum() == used.sum(), "a tree page has a node of a wrong size"
        )

    def branches(self, numbers: np.ndarray, is_free_list: bool) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' offsets, and the pages that they point to."""
        starts, header, used = self.nodes(numbers, _BRANCH)
        is_first = np.diff(starts // self.size, prepend=-1) != 0
        is_whole = header[:, 3] == (8 if is_free_list else KEY_BYTES)
        _require((is_whole | (is_first & (header[:, 3] == 0))).all(), "a key is damaged")
        self.require_packed(starts, NODE_HEADER + header[:, 3], used)
        return starts, header[:, 0] | header[:, 1] << 16 | header[:, 2] << 32

    def leaves(self, numbers: np.ndarray, is_free_list: bool) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' offsets, and the first pages of the large values."""
        starts, header, used = self.nodes(numbers, _LEAF)
        key_bytes = 8 if is_free_list else KEY_BYTES
        _require(((header[:, 2] <= 1) & (header[:, 3] == key_bytes)).all(), "a key is damaged")
        sizes, large = header[:, 0] | header[:, 1] << 16, header[:, 2] == 1
        values = starts + NODE_HEADER + key_bytes
        self.require_packed(starts, NODE_HEADER + key_bytes + np.where(large, 8, sizes), used)
        firsts = self.data[values[large, None] + np.arange(8)].view("<i8")[:, 0]
        lengths = (PAGE_HEADER + sizes[large] + self.size - 1) // self.size
        if is_free_list:  # LMDB may shorten one of its own values in place, and keep the pages
            self.require_stored(firsts, lengths)
            self.request(firsts, lengths)
            lengths = np.maximum(lengths, self.pages[firsts, :PAGE_HEADER].view("<u4")[:, 3])
        self.claim_stored(firsts, lengths)
        self.extents.append((firsts, lengths))
        if is_free_list:
            values[large] = firsts * self.size + PAGE_HEADER
            commits = self.data[starts[:, None] + NODE_HEADER + np.arange(8)].view("<i8")[:, 0]
            _require(((commits > 0) & (commits <= self.commit)).all(), _BAD_FREE_LIST)
            for commit, start, size in zip(commits.tolist(), values.tolist(), sizes.tolist(), strict=True):
                listed = self.data[start : start + size - size % 8].copy().view("<i8")
                _require(size % 8 == 0 and len(listed) and 0 <= listed[0] < len(listed), _BAD_FREE_LIST)
                freed = listed[1 : 1 + listed[0]]
                self.claim(freed, np.ones_like(freed))
                if commit == self.commit:
                    self.last_freed = freed
        else:
            _require((large == is_large(sizes, self.size)).all(), "a tree page has a node of a wrong size")
        return starts, firsts

    def require_headers(self) -> None:
        for firsts, lengths in self.extents:
            headers = self.pages[firsts, :PAGE_HEADER]
            sound = (headers.view("<i8")[:, 0] == firsts) & (headers.view("<u2")[:, 5] == _OVERFLOW)
            _require((sound & (headers.view("<u4")[:, 3] == lengths)).all(), "a large value has a bad header")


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
    _require(starts[0] == 0 and (starts[1:] >= ends[:-1]).all(), "a page is claimed twice")
    _require(ends[-1] <= meta.last_page + 1, "a page lies past the last one")
    _require(lengths.sum() == meta.last_page + 1, "some pages are neither used nor free")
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
        _require(len(free) - free.searchsorted(len(walk.pages)) == missing, "it is cut short")
        _require(0 < meta.main.depth < 16 and meta.main.root <= meta.last_page, _NO_ROOT)

    def check(self, found: Sequence[tuple[bytes, bytes, int]], are_leaves: bool) -> None:
        """Pages of one height in order, each as its least key, the key after its range, and its number."""
        lows, highs, numbers = zip(*found, strict=True)
        walk, level = _Walk(self._data, self._meta), np.array(numbers)
        walk.claim_stored(level, np.ones_like(level))
        starts, _ = (walk.leaves if are_leaves else walk.branches)(level, False)
        keys = walk.ordered_keys(starts, np.array(lows, f"S{KEY_BYTES}"), False, are_leaves)
        lasts = keys[np.diff(starts // walk.size, append=-1) != 0]
        _require((lasts < np.array(highs)).all(), "its keys are out of order")
        used = np.concatenate(walk.starts[1:])
        _require((self._free[self._free[:-1].searchsorted(used)] != used).all(), "a page is claimed twice")


def check_extent(file: int, page_size: int, value: memoryview) -> None:
    """Raise Corrupt if freeing this large value would make LMDB free other pages."""
    start = ctypes.string_at(address_of(value) - PAGE_HEADER, PAGE_HEADER + 32)
    number, _, flags, length = _EXTENT.unpack_from(start)
    sound = length == -(-(PAGE_HEADER + len(value)) // page_size) and flags & ~_DIRTY == _OVERFLOW
    if sound and not flags & _DIRTY:
        sound = number < 2**40 and files.read_at(file, len(start), number * page_size) == start
    _require(sound, "a large value has a bad header")
