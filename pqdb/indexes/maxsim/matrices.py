"""The stored matrices. Each is under its slot, in pieces of whole vectors that kernels read in place.

A piece starts with the number of vectors in the whole matrix, so that a reader knows if one is missing.
"""

import itertools
import struct
from collections.abc import Iterable

import numpy as np

from pqdb.errors import Corrupt
from pqdb.indexes.maxsim.state import Kind
from pqdb.rows.head import Shape
from pqdb.store import keys
from pqdb.store.pages import PAGE_HEADER
from pqdb.store.transaction import Transaction
from pqdb.values.forms import FORMS

VALUES_AT_ONCE = 1 << 22
_LENGTH = struct.Struct("<I")
_CHECKSUM_BYTES = 4
_OVERHEAD = PAGE_HEADER + _CHECKSUM_BYTES + _LENGTH.size
_MOST_BYTES = 256 * 1024  # of a piece, as LMDB needs adjoining pages for it
_FEW_PAGES = 16  # of a piece; among more, a last page that is nearly empty matters less than another read


def _next_piece(vectors: int, row_bytes: int, page_size: int) -> int:
    """How many of the remaining vectors it takes. A few that would need a page of their own are left over.

    As a small value, they then share a page with those of other rows.
    """
    size = vectors * row_bytes + _OVERHEAD
    if size > _MOST_BYTES:
        size = _MOST_BYTES
    elif page_size < size < _FEW_PAGES * page_size and size % page_size < page_size // 2:
        size -= size % page_size
    return max(1, (size - _OVERHEAD) // row_bytes)


def write(txn: Transaction, owner: int, slot: int, kept: np.ndarray) -> None:
    """`kept` has a row of stored values for each vector. The slot must hold no matrix."""
    header, start, piece = _LENGTH.pack(len(kept)), 0, 0
    while start < len(kept):
        stop = start + _next_piece(len(kept) - start, kept[0].nbytes, txn.page_size)
        txn.put(keys.key(owner, Kind.MATRIX, slot, piece), header, np.ascontiguousarray(kept[start:stop]))
        start, piece = stop, piece + 1


def length(txn: Transaction, owner: int, slot: int, row_bytes: int) -> int:
    """How many vectors a slot holds. They are not read, so they may be damaged."""
    sizes = txn.sizes_between(keys.key(owner, Kind.MATRIX, slot), keys.key(owner, Kind.MATRIX, slot + 1))
    return sum((size - _CHECKSUM_BYTES - _LENGTH.size) // row_bytes for _, size in sizes)


def remove(txn: Transaction, owner: int, slot: int) -> None:
    txn.delete_numbers(owner, Kind.MATRIX, slot, slot + 1)


def pieces(txn: Transaction, owner: int, slot: int, row_bytes: int, check: bool = True) -> list[memoryview]:
    """A matrix's stored values, which are good until the transaction writes or ends."""
    first = txn.get(keys.key(owner, Kind.MATRIX, slot), check)
    found = [first[_LENGTH.size :]]
    missing = _LENGTH.unpack_from(first)[0] * row_bytes - len(found[0])
    while missing > 0:
        found.append(txn.get(keys.key(owner, Kind.MATRIX, slot, len(found)), check)[_LENGTH.size :])
        missing -= len(found[-1])
    if missing:
        raise Corrupt(f"{keys.describe(keys.key(owner, Kind.MATRIX, slot))} has the wrong length")
    return found


def joined(stored: Iterable[memoryview], shape: Shape) -> np.ndarray:
    """From a matrix's pieces, a copy of what `write` was given."""
    data = bytearray().join(stored)
    if shape.is_compressed:
        return np.frombuffer(data, np.uint8).reshape(-1, shape.code_bytes)
    return np.frombuffer(data, FORMS[shape.keep].dtype).reshape(-1, shape.dim)


def stored_slots(txn: Transaction, owner: int) -> list[int]:
    stored = txn.keys_between(keys.key(owner, Kind.MATRIX), keys.key(owner, Kind.MATRIX + 1))
    return list(dict.fromkeys(keys.split(key)[2] for key in stored))


def split_like(stacked: np.ndarray, matrices: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Undo `np.concatenate(matrices)`, on an array with as many rows."""
    return np.split(stacked, np.cumsum([len(each) for each in matrices])[:-1])


def in_batches(matrices: Iterable[np.ndarray]) -> list[slice]:
    """Runs of rows that hold about VALUES_AT_ONCE values each, to bound the memory of work on them."""
    batches = np.cumsum([each.size for each in matrices], dtype=np.int64) // VALUES_AT_ONCE
    edges = [0, *(np.flatnonzero(np.diff(batches)) + 1).tolist(), len(batches)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges) if start < stop]
