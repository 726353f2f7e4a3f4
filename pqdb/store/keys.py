"""The keys of the store. Every value has a number and must exist, so a damaged key cannot hide one."""

import struct
from enum import IntEnum
from typing import TypeVar

_KEY = struct.Struct(">IBII")
KEY_BYTES = _KEY.size
FIRST, AFTER_LAST = bytes(KEY_BYTES), b"\xff" * (KEY_BYTES + 1)
KIND_NAMES: dict[int, str] = {}
Kinds = TypeVar("Kinds", bound=type[IntEnum])


def named(kinds: Kinds) -> Kinds:
    """Declare kinds of value. Their numbers are unique over the package, so that messages can name them."""
    for kind in kinds:
        name = kind.name.lower().replace("_", " ")
        if KIND_NAMES.setdefault(kind.value, name) != name:
            raise ValueError(f"kind {kind.value} is both {KIND_NAMES[kind.value]} and {name}")
    return kinds


def key(owner: int, kind: int, number: int = 0, piece: int = 0) -> bytes:
    """The owner is a collection, one of its spaces or indexes, or 0 for the catalog."""
    return _KEY.pack(owner, kind, number, piece)


def split(stored: bytes) -> tuple[int, int, int, int]:
    return _KEY.unpack(stored)


def describe(stored: bytes) -> str:
    owner, kind, number, piece = split(stored)
    name = KIND_NAMES.get(kind, f"kind {kind}")
    return f"{name} {number}.{piece} of part #{owner}" if owner else "the catalog"


CATALOG = key(0, 2)  # the same in every format, so that any version can refuse another's by name
