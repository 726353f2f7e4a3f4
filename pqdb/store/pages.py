"""The layout of LMDB's pages, and reading the headers of its file and of its large values.

The layout is that of LMDB 0.9 on 64-bit little-endian machines. `page_checks.py` checks the trees' pages.
"""

import ctypes
import struct
from typing import Any, NamedTuple

import numpy as np

from pqdb.errors import Corrupt, UnsupportedFormat
from pqdb.platform import files, paging
from pqdb.store.keys import KEY_BYTES

PAGE_HEADER, NODE_HEADER = 16, 8
_META = struct.Struct("<QHHIIIQQ" + "IHHQQQQQ" * 2 + "QQ")
_PAGE_SIZE_FIELD = 8  # in `_META`
_EXTENT = struct.Struct("<QHHI")
BRANCH, LEAF, OVERFLOW, _DIRTY = 1, 2, 4, 16  # a page's flags
LOWER_OFFSET = 12  # in a page's header, of where its list of nodes ends
_MAGIC, _VERSION = 0xBEEFC0DE, 1
PAGE_SIZES = 4096, 8192, 16384, 32768
_PAGE_NUMBER_BYTES = 5  # that are ever used
_TREE_FLAGS, _INTEGER_KEYS = 0x7F, 8  # the free list's flags also hold the environment's
_MOST_UNWRITTEN = 2**34  # bytes of free pages that may lie past the file's end, beyond its own length
_HEADER_TRIES = 100
_COMPARED_BYTES = 32  # of a large value, to tell that it is the one that the file has there


class TreeRecord(NamedTuple):
    page_size: int  # set in the free list's record only
    flags: int
    depth: int
    branches: int
    leaves: int
    overflows: int
    entries: int
    root: int


class Meta(NamedTuple):
    free: TreeRecord
    main: TreeRecord
    last_page: int
    commit: int


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Corrupt(f"data.mdb is damaged: {problem}")


def address_of(memory: Any) -> int:
    return np.frombuffer(memory, np.uint8, 1).ctypes.data


def _read_meta(file: int, offset: int) -> Meta:
    return parse_header(files.read_at(file, _META.size, offset))


def parse_header(raw: bytes) -> Meta:
    require(len(raw) == _META.size, "it is cut short inside its header")
    fields = _META.unpack(raw)
    magic, version = fields[4:6]
    require(magic == _MAGIC and version == _VERSION, "its header is not that of an LMDB 0.9 file")
    meta = Meta(TreeRecord(*fields[8:16]), TreeRecord(*fields[16:24]), *fields[24:])
    require(meta.free.page_size in PAGE_SIZES, "its header has an impossible page size")
    return meta


def with_page_size(empty: bytes, page_size: int) -> bytes:
    """A new file, which is just its two headers, for pages of another size. LMDB takes the system's."""
    resized = b""
    for start in (0, parse_header(empty[: _META.size]).free.page_size):
        fields = list(_META.unpack_from(empty, start))
        fields[_PAGE_SIZE_FIELD] = page_size
        resized += _META.pack(*fields).ljust(page_size, b"\0")
    return resized


def request_headers(file: int) -> None:
    """A first plain read would look like the start of a scan, and set the system reading ahead."""
    if size := min(files.size(file), 2 * paging.PAGE):
        start = files.map_for_reading(file, size)
        paging.request(address_of(start), size)


def read_headers(file: int) -> tuple[Meta, Meta]:
    """Those of the last even and the last odd commit. LMDB would silently pass over a damaged one."""
    for _ in range(_HEADER_TRIES):  # a writer may be replacing one just now
        first = _read_meta(file, 0)
        second = _read_meta(file, first.free.page_size)
        if (first, second) == (_read_meta(file, 0), _read_meta(file, first.free.page_size)):
            in_step = abs(first.commit - second.commit) == 1 and second.commit % 2 == 1
            if in_step and first.free.page_size == second.free.page_size:
                break
    else:
        require(False, "its two headers disagree")
    meta, size = max(first, second, key=lambda each: each.commit), files.size(file)
    if meta.main.flags.bit_count() > 1:  # one flag alone may be a flipped bit
        raise UnsupportedFormat("data.mdb is an LMDB file, but not a pqdb database")
    require(
        meta.main.flags == 0 and meta.free.flags & _TREE_FLAGS == _INTEGER_KEYS,
        "its header has unknown flags",
    )
    require(meta.free.page_size * 2 <= size, "it is cut short inside its header")
    require(meta.last_page * meta.free.page_size < 2 * size + _MOST_UNWRITTEN, "it is cut short")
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
    step = min(PAGE_SIZES)  # the map is aligned to the system's pages, which may be smaller than the file's
    for page in range(address - address % step, address - page_size, -step):
        start = ctypes.string_at(page, PAGE_HEADER + address - page)
        number = int.from_bytes(start[:_PAGE_NUMBER_BYTES], "little")
        if files.read_at(file, len(start), number * page_size) == start:
            return page - number * page_size
    raise Corrupt("data.mdb is damaged: a page has a wrong number")


def is_large(value_bytes: Any, page_size: int) -> Any:
    """Whether LMDB gives a value pages of its own."""
    return NODE_HEADER + KEY_BYTES + value_bytes > (page_size - PAGE_HEADER) // 2 - 2


def pages_for(value_bytes: Any, page_size: int) -> Any:
    """How many a large value takes."""
    return (PAGE_HEADER + value_bytes + page_size - 1) // page_size


def check_extent(file: int, page_size: int, value: memoryview) -> None:
    """Raise Corrupt if freeing this large value would make LMDB free other pages."""
    start = ctypes.string_at(address_of(value) - PAGE_HEADER, PAGE_HEADER + _COMPARED_BYTES)
    number, _, flags, length = _EXTENT.unpack_from(start)
    sound = length == pages_for(len(value), page_size) and flags & ~_DIRTY == OVERFLOW
    if sound and not flags & _DIRTY:
        sound = (
            number < 256**_PAGE_NUMBER_BYTES and files.read_at(file, len(start), number * page_size) == start
        )
    require(sound, "a large value has a bad header")
