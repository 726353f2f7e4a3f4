"""The keys of the store. Every value has a number and must exist, so a damaged key cannot hide one."""

import struct
from enum import IntEnum

FORMAT_VERSION = 1
_KEY = struct.Struct(">IBII")
KEY_BYTES = _KEY.size


class Kind(IntEnum):
    TIP = 0  # first, so that a small write touches one leaf page for tip and tail
    TAIL = 1
    HEAD = 2
    LIVE = 3
    VECTORS = 4
    RECORDS = 5
    ID_RUNS = 6
    ID_CHUNK = 7
    COLUMN_DIRECTORY = 8
    COLUMNS = 9
    DELTA = 10
    MODEL = 11
    CELL_DIRECTORY = 12
    CELLS = 13
    CALIBRATION = 14
    QUERIES = 15
    TRAINING = 16


def key(collection: int, kind: int, number: int = 0, piece: int = 0) -> bytes:
    return _KEY.pack(collection, kind, number, piece)


def split(stored: bytes) -> tuple[int, int, int, int]:
    return _KEY.unpack(stored)


def describe(stored: bytes) -> str:
    collection, kind, number, piece = split(stored)
    name = Kind(kind).name.lower().replace("_", " ") if kind < len(Kind) else f"kind {kind}"
    return f"{name} {number}.{piece} of collection #{collection}" if collection else "the catalog"


CATALOG = key(0, Kind.HEAD)
