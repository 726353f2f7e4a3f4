"""Describing a value by how it differs from the copy's, so that one changed row does not send its block."""

import hashlib
from typing import NamedTuple

from pqdb.maintenance.replication.messages import garbled

_PIECE = 2048  # bytes; values are compared in pieces, at the same offsets
_VALUE_DIGEST, _PIECE_DIGEST = 16, 8  # bytes


class Change(NamedTuple):
    key: bytes
    digest: bytes | None  # of the new value; None deletes the key
    kept: bytes = b""  # for each of the first pieces: 1 to keep the old value's, or 0 to take it from `data`
    data: bytes = b""  # the other pieces


def digest_of(value: bytes | memoryview) -> bytes:
    """A stored checksum would not do: anybody who writes metadata could make two values share one."""
    return hashlib.sha256(value).digest()[:_VALUE_DIGEST]


def piece_digests(value: memoryview) -> bytes:
    """Those of its whole pieces. A shorter last one is always sent."""
    starts = range(0, len(value) - _PIECE + 1, _PIECE)
    return b"".join([digest_of(value[at : at + _PIECE])[:_PIECE_DIGEST] for at in starts])


def change_to(key: bytes, value: memoryview, digest: bytes, old_digests: bytes) -> Change:
    """`old_digests` are the `piece_digests` of the copy's value."""
    own = piece_digests(value[: len(old_digests) // _PIECE_DIGEST * _PIECE])
    kept = bytes(
        own[at : at + _PIECE_DIGEST] == old_digests[at : at + _PIECE_DIGEST]
        for at in range(0, len(own), _PIECE_DIGEST)
    ).rstrip(b"\0")
    sent = [value[place * _PIECE : (place + 1) * _PIECE] for place, is_kept in enumerate(kept) if not is_kept]
    return Change(key, digest, kept, b"".join([*sent, value[len(kept) * _PIECE :]]))


def applied(change: Change, old: memoryview) -> bytes:
    """The new value."""
    if len(change.kept) * _PIECE > len(old):
        raise garbled()
    pieces, data, taken = [], memoryview(change.data), 0
    for place, is_kept in enumerate(change.kept):
        if is_kept:
            pieces.append(old[place * _PIECE : (place + 1) * _PIECE])
        else:
            pieces.append(data[taken : taken + _PIECE])
            taken += _PIECE
    value = b"".join([*pieces, data[taken:]])
    if digest_of(value) != change.digest:
        raise garbled("a value does not match its digest")
    return value
