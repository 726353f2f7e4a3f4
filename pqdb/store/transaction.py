"""One LMDB transaction, through which every value is checksummed, and errors become pqdb's."""

import contextlib
import errno
import itertools
import struct
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import lmdb
import msgpack
import numpy as np

from pqdb import errors
from pqdb.platform import paging, system
from pqdb.store import keys, pages
from pqdb.store.tree import Tree

BLOCK_HEADER = 48  # after LMDB's own 16 bytes, this puts a block's contents on a cache line
_PIECE = 256 * 1024 - pages.PAGE_HEADER - 4  # long values are cut up, as LMDB needs adjoining pages
_SUM, _LENGTH = struct.Struct("<I"), struct.Struct("<Q")
_BLOCK_START = bytes(BLOCK_HEADER - 4)
_BLOCKS_AHEAD = 64  # how many are requested from the disk at once
_FEWEST_SCANNED = 12  # fewer blocks than this never count as a scan
_SMALL_VALUE = 1024  # bytes; up to here a value never has pages of its own
_ARRAY = 1  # msgpack extension code
_ARRAY_HEADER = 64  # bytes for an array's dtype and shape


def translate(error: lmdb.Error | OSError) -> errors.Error:
    code = getattr(error, "winerror" if isinstance(error, OSError) else "code", None)
    code = system.errno_of(code) if code else getattr(error, "errno", None)
    is_partial_write = code == errno.EIO and isinstance(error, lmdb.Error)  # as LMDB 0.9 reports it
    if code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or is_partial_write:
        return errors.DiskFull(f"the disk is full or refused the write; earlier data is intact ({error})")
    if isinstance(error, lmdb.MapFullError):
        return errors.DiskFull("the transaction outgrew the address space reserved for it; repeat it")
    if code in (errno.EACCES, errno.EPERM, errno.EROFS):
        return errors.ReadOnly(f"no permission: {error}")
    if code == errno.EBUSY:
        return errors.Busy(f"another program is using the file: {error}")
    if code == errno.ENOENT:
        return errors.NotFound(f"a file or folder is gone: {error}")
    if code in (errno.ENAMETOOLONG, errno.ELOOP):
        return errors.InvalidInput(f"the path cannot be used: {error}")
    if isinstance(error, lmdb.ReadersFullError):
        return errors.Busy("too many reads and snapshots are open at once")
    if isinstance(error, lmdb.CorruptedError | lmdb.PageNotFoundError | lmdb.InvalidError | lmdb.PanicError):
        return errors.Corrupt(f"data.mdb is damaged: {error}")
    return errors.Error(f"storage failed: {error}")


@contextlib.contextmanager
def translating(*, files: bool = True) -> Iterator[None]:
    """Turn errors of LMDB, and of the file system if `files`, into pqdb's."""
    try:
        yield
    except lmdb.Error as error:
        raise translate(error) from None
    except OSError as error:
        if not files or error.errno is None:  # such as a TimeoutError from a signal handler
            raise
        raise translate(error) from None


def _pack_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    header = msgpack.packb([value.dtype.str, value.shape]).ljust(_ARRAY_HEADER)
    return msgpack.ExtType(_ARRAY, header + value.tobytes())


def _unpack_array(_: int, data: bytes) -> np.ndarray:
    header = msgpack.Unpacker()
    header.feed(data[:_ARRAY_HEADER])
    dtype, shape = header.unpack()
    return np.frombuffer(data, dtype, offset=_ARRAY_HEADER).reshape(shape)


def pack(value: Any) -> bytes:
    """msgpack, with NumPy arrays."""
    return msgpack.packb(value, default=_pack_array)


def unpack(data: Any) -> Any:
    return msgpack.unpackb(data, ext_hook=_unpack_array, strict_map_key=False)


def _checked(key: bytes, value: memoryview) -> memoryview:
    """The value without the checksum that it starts with."""
    body = value[4:]
    if len(value) < 4 or crc32(body, crc32(key)) != _SUM.unpack_from(value)[0]:
        raise errors.Corrupt(f"{keys.describe(key)} fails its checksum")
    return body


class Parts(NamedTuple):
    """Some parts of a block that `put_parts` wrote."""

    key: bytes
    edges: Sequence[int]  # where each of the block's parts starts, and where the last ends
    sums: Sequence[int]  # as it returned them; empty if they were not kept
    wanted: Sequence[int]


class Transaction:
    """Buffers that it returns are good until it writes or ends."""

    __slots__ = (
        *("changed_keys", "commit", "file", "is_cold", "lock", "page_size", "raw", "shared", "tree"),
        *("views", "started", "writable", "written"),
    )
    commit: int  # the one that it starts from
    file: int
    page_size: int

    def __init__(self, writable: bool = False) -> None:
        """It exists before it begins, so that whatever it comes to hold can be released."""
        self.writable = writable
        self.started = time.time()  # by which a reader judges whether rows have expired
        self.raw: Any = None
        self.shared: Any = None
        self.lock: Any = None
        self.tree: Tree | None = None  # a reader's; a writer begins only once every page is checked
        self.is_cold = False  # see `prefetch.py`
        self.written = 0  # bytes; while none, it sees exactly that commit
        self.views: dict[Any, Any] = {}
        if writable:
            self.changed_keys: set[bytes] = set()  # that `history.py` has yet to log

    def _look_up(self, key: bytes) -> memoryview | None:
        if (tree := self.tree) is not None and not tree.is_sound:
            tree.check_path(key)
        return self.raw.get(key)

    def _cursor(self, start: bytes, stop: bytes) -> Any:
        """Good between these keys, and for one step beyond either."""
        if (tree := self.tree) is not None and not tree.is_sound:
            tree.check_range(start, stop)
        return self.raw.cursor()

    def has(self, key: bytes) -> bool:
        return self._look_up(key) is not None

    def request(self, wanted: Sequence[bytes]) -> None:
        """While cold, have the disk start on those of these values that exist."""
        if self.is_cold and self.tree is not None and wanted:
            for span in self.tree.locate(wanted, True):
                paging.request(*span)

    def get(self, key: bytes, check: bool = True) -> memoryview:
        if self.is_cold:
            self.request([key])
        return self._value(key, check)

    def _value(self, key: bytes, check: bool) -> memoryview:
        value = self._look_up(key)
        if value is None:
            raise errors.Corrupt(f"{keys.describe(key)} is missing")
        return _checked(key, value) if check else value[4:]

    def find(self, key: bytes) -> memoryview | None:
        """A value that may be absent. Keys are in order, so a damaged one would be next to its place."""
        if (value := self._look_up(key)) is not None:
            return _checked(key, value)
        cursor = self._cursor(key, key)
        if cursor.set_range(key) and cursor.key()[:4] == key[:4]:
            self.get(bytes(cursor.key()))
        if cursor.prev() and cursor.key()[:4] == key[:4]:
            self.get(bytes(cursor.key()))
        return None

    def put(self, key: bytes, *parts: Any) -> None:
        checksum = crc32(key)
        for part in parts:
            checksum = crc32(part, checksum)
        self._store(key, checksum, parts)

    def _store(self, key: bytes, checksum: int, parts: Iterable[Any]) -> None:
        value = b"".join([_SUM.pack(checksum), *parts])
        old = self.raw.get(key)
        if old is not None and len(old) > _SMALL_VALUE:  # or LMDB would keep all of its pages
            self._free(key, old)
        self.written += len(value)
        self.changed_keys.add(key)
        self.raw.put(key, value)

    def delete(self, key: bytes) -> None:
        old = self.raw.get(key)
        if old is not None:
            self._free(key, old)

    def _free(self, key: bytes, old: memoryview) -> None:
        if pages.is_large(len(old), self.page_size):
            pages.check_extent(self.file, self.page_size, old)
        self.written += len(old)
        self.changed_keys.add(key)
        self.raw.delete(key)

    def keys_between(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        cursor = self._cursor(start, stop)
        if cursor.set_range(start):
            for key in cursor.iternext(values=False):
                if bytes(key) >= stop:
                    break
                yield bytes(key)

    def sizes_between(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, int]]:
        """Keys and their values' bytes. A reader touches none of the values."""
        for key in self.keys_between(start, stop):
            yield key, self.tree.locate([key], False)[0][1] if self.tree else len(self.raw.get(key))

    def used_bytes(self) -> int:
        """In the pages that hold values."""
        counts = self.raw.stat()
        return (counts["leaf_pages"] + counts["overflow_pages"]) * self.page_size

    def delete_between(self, start: bytes, stop: bytes) -> None:
        for key in list(self.keys_between(start, stop)):
            self.delete(key)

    def delete_numbers(self, owner: int, kind: int, start: int = 0, stop: int = 2**32 - 1) -> None:
        self.delete_between(keys.key(owner, kind, start), keys.key(owner, kind, stop))

    def block(self, key: bytes, check: bool = True) -> np.ndarray:
        """A block's bytes in place, with any padding. They stay there until the key is written again."""
        return np.frombuffer(self.get(key, check), np.uint8, offset=BLOCK_HEADER - 4)

    def blocks(self, numbers: Sequence[int], key_of: Callable[[int], bytes]) -> Iterator[np.ndarray]:
        """`block` for each. Scattered ones are requested, and a scan is left to the system's readahead."""
        wanted = list(map(key_of, numbers))
        is_scan = len(numbers) >= _FEWEST_SCANNED and 2 * len(numbers) > max(numbers) - min(numbers)
        self.request([] if is_scan else wanted[:_BLOCKS_AHEAD])
        for number, key in enumerate(wanted):
            if not (is_scan or number % _BLOCKS_AHEAD):
                self.request(wanted[number + _BLOCKS_AHEAD : number + 2 * _BLOCKS_AHEAD])
            yield np.frombuffer(self._value(key, True), np.uint8, offset=BLOCK_HEADER - 4)

    def check_parts(self, wanted: Sequence[Parts]) -> list[int]:
        """While cold: read only these parts. Returns each block's address, or 0 to have it checked whole."""
        assert self.tree is not None
        read, spans = self.tree.bytes_at, self.tree.locate([each.key for each in wanted], True)
        starts = [
            address + BLOCK_HEADER if len(each.sums) and size >= BLOCK_HEADER + each.edges[-1] else 0
            for each, (address, size) in zip(wanted, spans, strict=True)
        ]
        for (_, edges, _, parts), start in zip(wanted, starts, strict=True):
            for part in parts if start else ():
                paging.request(start + edges[part], edges[part + 1] - edges[part])
        for number, (key, edges, sums, parts) in enumerate(wanted):
            for part in parts if (start := starts[number]) else ():
                before = sums[part - 1] if part else crc32(_BLOCK_START, crc32(key))
                if crc32(read(start + edges[part], edges[part + 1] - edges[part]).data, before) != sums[part]:
                    starts[number] = 0
        return starts

    def put_parts(self, key: bytes, data: np.ndarray, edges: Sequence[int]) -> list[int]:
        """Store a block. Returns its checksum after each part, by which a part can be checked alone."""
        whole, sums = data.reshape(-1).view(np.uint8).data, [crc32(_BLOCK_START, crc32(key))]
        for start, stop in itertools.pairwise(edges):
            sums.append(crc32(whole[start:stop], sums[-1]))
        padding = bytes(max(0, self.page_size // 2 - len(whole)))
        self._store(key, crc32(padding, sums[-1]), (_BLOCK_START, whole, padding))
        return sums[1:]

    def put_block(self, key: bytes, *parts: Any) -> None:
        """Store a value that gets pages of its own: smaller ones move when their neighbours change."""
        size = sum(memoryview(part).nbytes for part in parts)
        self.put(key, _BLOCK_START, *parts, bytes(max(0, self.page_size // 2 - size)))

    def blob(self, owner: int, kind: int, number: int, start: int = 0, stop: int | None = None) -> bytes:
        """A copy of a value of any length, or of a part of it."""
        if stop is None:
            stop = _LENGTH.unpack_from(self.get(keys.key(owner, kind, number)))[0]
        start, stop = start + _LENGTH.size, stop + _LENGTH.size
        pieces = {
            at: keys.key(owner, kind, number, at // _PIECE)
            for at in range(start - start % _PIECE, stop, _PIECE)
        }
        self.request([*pieces.values()])
        return b"".join(self._value(key, True)[max(start - at, 0) : stop - at] for at, key in pieces.items())

    def put_blob(self, owner: int, kind: int, number: int, data: bytes) -> None:
        self.delete_numbers(owner, kind, number, number + 1)
        whole = memoryview(_LENGTH.pack(len(data)) + data)
        for piece, at in enumerate(range(0, len(whole), _PIECE)):
            self.put(keys.key(owner, kind, number, piece), whole[at : at + _PIECE])

    def load(self, owner: int, kind: int, number: int = 0) -> Any:
        return unpack(self.blob(owner, kind, number))

    def save(self, owner: int, kind: int, number: int, value: Any) -> None:
        self.put_blob(owner, kind, number, pack(value))
