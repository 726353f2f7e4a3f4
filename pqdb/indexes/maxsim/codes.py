"""The stored codes: one block for every BLOCK_ROWS slots of which any has a matrix.

A block is int32 edges, then each row's *coarse* part, then each row's *fine* part. So a scan of the coarse
parts skips the rest. Both parts are empty for a row without codes.

    coarse: int32 vectors, float32 step, int8 offset [width], uint16 cells [vectors], padding to 4 bytes
    fine:   uint8 codes [vectors][subspaces]
"""

import itertools
import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pqdb.indexes.maxsim.state import Kind
from pqdb.indexes.maxsim.structs import BLOCK_ROWS, ROW_HEADER
from pqdb.store import keys
from pqdb.store.transaction import Transaction

_EDGES = struct.Struct(f"<{2 * BLOCK_ROWS + 1}i")
_HEADER = struct.Struct("<if")


class Coded(NamedTuple):
    """One row."""

    coarse: bytes = b""
    fine: bytes = b""

    @classmethod
    def of(cls, step: float, offset: np.ndarray, cells: np.ndarray, codes: np.ndarray) -> "Coded":
        coarse = _HEADER.pack(len(cells), step) + offset.tobytes() + cells.astype("<u2").tobytes()
        return cls(coarse + bytes(-len(coarse) % 4), codes.tobytes())

    @property
    def length(self) -> int:
        """Its number of vectors."""
        return _HEADER.unpack_from(self.coarse)[0] if self.coarse else 0

    def cells(self, width: int) -> np.ndarray:
        return np.frombuffer(self.coarse[ROW_HEADER + width :], "<u2", self.length)


NO_CODES = Coded()


def key(owner: int, generation: int, block: int) -> bytes:
    return keys.key(owner, Kind.MATRIX_CODES, generation, block)


def stored_blocks(txn: Transaction, owner: int, generation: int) -> list[int]:
    stored = txn.keys_between(key(owner, generation, 0), key(owner, generation + 1, 0))
    return [keys.split(each)[3] for each in stored]


def read(txn: Transaction, owner: int, generation: int, block: int) -> list[Coded]:
    data = txn.block(key(owner, generation, block))
    parts = [data[start:stop].tobytes() for start, stop in itertools.pairwise(_EDGES.unpack_from(data.data))]
    return list(map(Coded, parts[:BLOCK_ROWS], parts[BLOCK_ROWS:]))


def write(txn: Transaction, owner: int, generation: int, rows: Mapping[int, Coded]) -> None:
    """Store the blocks that these slots fall in, with no codes for their other slots."""
    for block in sorted({slot // BLOCK_ROWS for slot in rows}):
        own = [rows.get(block * BLOCK_ROWS + place, NO_CODES) for place in range(BLOCK_ROWS)]
        parts = [row.coarse for row in own] + [row.fine for row in own]
        edges = itertools.accumulate(map(len, parts), initial=_EDGES.size)
        txn.put_block(key(owner, generation, block), _EDGES.pack(*edges), *parts)


def drop_generations(txn: Transaction, owner: int, but: int) -> None:
    """Delete all codes and models except those of one generation."""
    for kind in Kind.MATRIX_CODES, Kind.MATRIX_MODEL:
        txn.delete_numbers(owner, kind, 0, but)
        txn.delete_numbers(owner, kind, but + 1)
