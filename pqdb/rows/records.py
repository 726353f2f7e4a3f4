"""A row's id and metadata as bytes, and the blocks that hold them.

A record is empty for an int id without metadata. Otherwise it is the id's length (uint16, 0 for an int),
its UTF-8, and the metadata as msgpack. A block of n rows is n int64 ids, n int32 record ends, the records.
A *counting* block, whose records are empty and whose ids go up by one, is its first id alone.
"""

import itertools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from pqdb.values.metadata import Id

_NO_ID = b"\0\0"


def make_record(id: Id, metadata: bytes) -> bytes:
    if isinstance(id, str):
        text = id.encode()
        return len(text).to_bytes(2, "little") + text + metadata
    return _NO_ID + metadata if metadata else b""


def id_of(number: int, record: bytes) -> Id:
    length = record[0] | record[1] << 8 if record else 0
    return record[2 : 2 + length].decode() if length else number


def metadata_of(record: bytes) -> bytes:
    return record[2 + (record[0] | record[1] << 8) :] if record else b""


def id_numbers(ids: Sequence[Id]) -> np.ndarray:
    return np.array([0 if type(id) is str else id for id in ids], "<i8")


def join_block(numbers: np.ndarray, records: Sequence[bytes]) -> bytes:
    ends = np.fromiter(itertools.accumulate(map(len, records)), "<i4", len(records))
    return b"".join([numbers.tobytes(), ends.tobytes(), *records])


def are_counting(numbers: np.ndarray) -> bool:
    first, last = int(numbers[0]), int(numbers[-1])
    is_plausible = 0 <= first < 1 << 62 and last - first == len(numbers) - 1
    return is_plausible and numbers.tobytes() == np.arange(first, last + 1).tobytes()


def first_of_counting(block: np.ndarray) -> int | None:
    return int.from_bytes(block.data, "little") if len(block) == 8 else None


def split_block(block: np.ndarray, rows: int, places: Any = slice(None)) -> tuple[np.ndarray, list[bytes]]:
    """Copies of the id numbers and records at some places of a block."""
    if (first := first_of_counting(block)) is not None:
        numbers = np.arange(first, first + rows)[places]
        return numbers, [b""] * len(numbers)
    numbers, ends = block[: 8 * rows].view("<i8")[places].copy(), block[8 * rows : 12 * rows].view("<i4")
    if not ends[-1]:
        return numbers, [b""] * len(numbers)
    body, starts = block[12 * rows :].data, np.concatenate([[0], ends[:-1]])[places].tolist()
    return numbers, [
        body[start:end].tobytes() for start, end in zip(starts, ends[places].tolist(), strict=True)
    ]


def one_of_block(block: np.ndarray, rows: int, place: int) -> tuple[int, bytes]:
    (number,) = struct.unpack_from("<q", block.data, 8 * place)
    start, end = struct.unpack_from("<ii", block.data, 8 * rows + 4 * place - 4)
    return number, block.data[12 * rows + (start if place else 0) : 12 * rows + end].tobytes()


def bytes_in_block(block: np.ndarray, rows: int) -> int:
    if first_of_counting(block) is not None:
        return 0
    return struct.unpack_from("<i", block.data, 12 * rows - 4)[0]
