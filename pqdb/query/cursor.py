"""Cursors. One lists the rows that earlier pages gave, since any write may move a row across a score.

It is URL-safe base64 of a header and a deflate stream. The stream holds MessagePack: the search's
fingerprint, and then each page's ids and groups. A page is appended without reading those before it.
"""

import base64
import hashlib
import math
import struct
import zlib
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import msgpack
import numpy as np

from pqdb.errors import InvalidInput
from pqdb.query.collectors.groups import groups_of
from pqdb.query.request import Request, Seen
from pqdb.rows import packed
from pqdb.values.arrays import describe
from pqdb.values.boosts import MOMENT
from pqdb.values.metadata import Id

MOST_CHARACTERS, _MOST_BYTES = 1_000_000, 4_000_000  # as text, and inflated
_HEADER = struct.Struct("<3I")  # the stream's CRC-32, its size when inflated, and the number of ids
HEADER_CHARACTERS = _HEADER.size * 4 // 3
_WINDOW = (
    -12
)  # a raw stream that looks back 4 KiB; a larger window takes longer to set up than a page to deflate
_DIRECTIONS = 4
_JITTER = 0.02  # an embedding service may answer the same question a little differently each time


class Fingerprint(NamedTuple):
    """What tells one search from another."""

    digest: bytes
    sketch: list[float]

    def matches(self, other: "Fingerprint") -> bool:
        if self.digest != other.digest or len(self.sketch) != len(other.sketch):
            return False
        own, theirs = (np.reshape(each.sketch, (-1, _DIRECTIONS)).tolist() for each in (self, other))
        return all(math.dist(a, b) <= _JITTER * math.hypot(*a) for a, b in zip(own, theirs, strict=True))


@lru_cache(16)
def _directions(dim: int) -> np.ndarray:
    """So short that no product overflows."""
    noise = np.frombuffer(hashlib.shake_128().digest(_DIRECTIONS * dim), np.int8)
    return ((noise + 0.5) / (256 * dim)).astype(np.float32).reshape(_DIRECTIONS, dim)


def _projections(queries: np.ndarray) -> np.ndarray:
    if queries.ndim != 2:  # matrices, each of which counts as one long vector
        each = [matrix.ravel() @ _directions(matrix.size).T for matrix in queries]
        return np.array(each).reshape(-1, _DIRECTIONS)
    return (queries[:, None] @ _directions(queries.shape[1]).T)[:, 0]


def sketches(spaces: Iterable[np.ndarray]) -> np.ndarray:
    """A few projections of each query's vectors."""
    with np.errstate(under="ignore"):  # a product for each query is too small for BLAS to start threads
        found = list(map(_projections, spaces))
    return np.concatenate(found, axis=1) if found else np.empty(0)


def fingerprint_of(subject: Any, request: Request, sketch: np.ndarray) -> Fingerprint:
    """For a request of one query. What may well change from page to page is left out.

    That is k, the fields, the effort, `exclude`, `offset`, the facets, and the moment that a boost calls now.
    """
    terms = [term._replace(origin=()) if term.reading == MOMENT else term for term in request.boost]
    among = None if request.among is None else sorted(set(request.among), key=packed.id_order)
    text = request.texts[0] if request.texts else None
    rows = subject, sorted(request.vectors), request.filter_of(0), among
    weights = sorted((space, weight) for space, weight in request.weights.items() if weight != 1)
    score = weights, text, request.text_weight, terms, request.prefix, request.typos
    rules = request.group_by, request.per_group, request.diversity, request.min_score, request.max_distance
    page = request.match_all, request.order, sorted(request.pinned.items(), key=lambda pair: pair[1])
    digest = hashlib.blake2b(ascii((rows, score, rules, page)).encode(), digest_size=8).digest()
    return Fingerprint(digest, sketch.tolist())


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _decoded(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def _appended(cursor: str, plain: bytes, new_ids: int) -> str:
    """Of an empty str too."""
    checksum, size, ids = _HEADER.unpack(_decoded(cursor[:HEADER_CHARACTERS])) if cursor else (0, 0, 0)
    deflater = zlib.compressobj(wbits=_WINDOW, memLevel=4)
    piece = deflater.compress(plain) + deflater.flush(zlib.Z_SYNC_FLUSH)
    header = _HEADER.pack(zlib.crc32(piece, checksum), size + len(plain), ids + new_ids)
    whole = len(cursor) - len(cursor) % 4  # base64 goes by fours, so the last few characters are written anew
    return _encoded(header) + cursor[HEADER_CHARACTERS:whole] + _encoded(_decoded(cursor[whole:]) + piece)


def rows_in(cursor: str) -> int:
    """How many ids a sound cursor lists."""
    return _HEADER.unpack(_decoded(cursor[:HEADER_CHARACTERS]))[2]


def following(start: Fingerprint | str, hits: bytes, group_by: str | None) -> str:
    """The cursor after a page, from the cursor before it or, for the first page, the search's fingerprint."""
    ids, groups = packed.ids(hits), Counter[bytes]()
    if group_by is not None:
        groups.update(group for metadata in packed.metadata(hits) for group in groups_of(metadata, group_by))
    plain = msgpack.packb([ids, groups])
    if isinstance(start, Fingerprint):
        start, plain = "", msgpack.packb(start) + plain
    cursor = _appended(start, plain, len(ids))
    _, size, rows = _HEADER.unpack(_decoded(cursor[:HEADER_CHARACTERS]))
    if len(cursor) > MOST_CHARACTERS or size > _MOST_BYTES:
        raise InvalidInput(
            f"the {rows:,} rows so far are too many for a cursor, whose limit is "
            f"{MOST_CHARACTERS:,} characters and {_MOST_BYTES:,} bytes of ids",
            advice="ask for them all with a larger k",
        )
    return cursor


def _is_id(id: Any) -> bool:
    return (type(id) is int and id < 2**63) or (type(id) is str and id != "")


def _contents(cursor: str) -> tuple[Fingerprint, Seen]:
    """Raises ValueError, struct.error or zlib.error unless the cursor is as `following` makes it."""
    data = _decoded(cursor)
    (checksum, size, rows), stream = _HEADER.unpack_from(data), data[_HEADER.size :]
    if _encoded(data) != cursor or zlib.crc32(stream) != checksum:
        raise ValueError
    plain = zlib.decompressobj(_WINDOW).decompress(stream, _MOST_BYTES)
    unpacker = msgpack.Unpacker(max_buffer_size=_MOST_BYTES)
    unpacker.feed(plain)
    first, *pages = unpacker
    ids: list[Id] = []
    groups = Counter[bytes]()
    for page in pages:
        match page:
            case [list(own_ids), dict(sizes)] if all(
                type(group) is bytes and group and type(count) is int for group, count in sizes.items()
            ):
                ids += own_ids
                if sizes:
                    groups.update(sizes)
            case _:
                raise ValueError
    is_whole = unpacker.tell() == len(plain) == size and len(ids) == rows and all(map(_is_id, ids))
    match first:
        case [bytes(digest), list(sketch)] if is_whole and all(type(each) is float for each in sketch):
            return Fingerprint(digest, sketch), Seen(ids, dict(groups))
    raise ValueError


def checked(cursor: Any) -> str:
    if not isinstance(cursor, str):
        raise InvalidInput(f"after must be the cursor of an earlier page, got {describe(cursor)}")
    if len(cursor) > MOST_CHARACTERS:
        raise InvalidInput(
            f"after has {len(cursor):,} characters, and a cursor's limit is {MOST_CHARACTERS:,}"
        )
    return cursor


def read(cursor: str, fingerprint: Fingerprint) -> Seen:
    try:
        its_own, seen = _contents(cursor)
    except (ValueError, struct.error, zlib.error):
        raise InvalidInput("after is not a cursor, or is one that was cut short or garbled") from None
    if not fingerprint.matches(its_own):
        raise InvalidInput(
            "the cursor in after is from another search",
            advice="keep the query, filter, weights, boosts, order and groups of the first page",
        )
    return seen
