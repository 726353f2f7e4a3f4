"""Cursors. One lists the rows that earlier pages gave, since any write may move a row across a score.

It is URL-safe base64 of a CRC-32 and then deflated MessagePack: the search's mark, the ids, and the groups.
"""

import base64
import hashlib
import math
import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import msgpack
import numpy as np

from pqdb.errors import InvalidInput
from pqdb.query.request import Request, Seen
from pqdb.rows.packed import id_order
from pqdb.values.arrays import describe
from pqdb.values.boosts import MOMENT

MOST_CHARACTERS, _MOST_BYTES = 1_000_000, 4_000_000  # as text, and inflated
_DIRECTIONS = 4
_JITTER = 0.02  # an embedding service may answer the same question a little differently each time


class Mark(NamedTuple):
    """What tells one search from another."""

    digest: bytes
    sketch: list[float]

    def matches(self, other: "Mark") -> bool:
        if self.digest != other.digest or len(self.sketch) != len(other.sketch):
            return False
        sides = (np.reshape(mark.sketch, (-1, _DIRECTIONS)).tolist() for mark in (self, other))
        return all(
            math.dist(own, theirs) <= _JITTER * math.hypot(*own) for own, theirs in zip(*sides, strict=True)
        )


@lru_cache(16)
def _directions(dim: int) -> np.ndarray:
    """So short that no product overflows."""
    noise = np.frombuffer(hashlib.shake_128().digest(_DIRECTIONS * dim), np.int8)
    return ((noise + 0.5) / (256 * dim)).astype(np.float32).reshape(_DIRECTIONS, dim)


def sketches(spaces: Iterable[np.ndarray]) -> np.ndarray:
    """A few projections of each query's vectors."""
    with np.errstate(under="ignore"):  # a product for each query is too small for BLAS to start threads
        found = [(rows[:, None] @ _directions(rows.shape[1]).T)[:, 0] for rows in spaces]
    return np.concatenate(found, axis=1) if found else np.empty(0)


def mark_of(subject: Any, request: Request, sketch: np.ndarray) -> Mark:
    """For a request of one query. What may well change from page to page is left out.

    That is k, the fields, the effort, `exclude`, and the moment that a boost calls now.
    """
    terms = [term._replace(origin=()) if term.reading == MOMENT else term for term in request.boost]
    rows = request.filter_of(0), request.among and sorted(set(request.among), key=id_order)
    score = sorted(request.weights.items()), request.texts and request.texts[0], request.text_weight, terms
    rules = request.group_by, request.per_group, request.diversity, request.min_score, request.max_distance
    return Mark(
        hashlib.blake2b(ascii((subject, rows, score, rules)).encode(), digest_size=8).digest(),
        sketch.tolist(),
    )


def _as_text(body: bytes) -> str:
    return base64.urlsafe_b64encode(zlib.crc32(body).to_bytes(4) + body).decode().rstrip("=")


def written(mark: Mark, seen: Seen) -> str:
    plain = msgpack.packb([*mark, seen.ids, seen.groups])
    text = _as_text(zlib.compress(plain, wbits=-15))
    if len(text) > MOST_CHARACTERS or len(plain) > _MOST_BYTES:
        raise InvalidInput(
            f"the {len(seen.ids):,} rows so far are too many for a cursor, whose limit is "
            f"{MOST_CHARACTERS:,} characters and {_MOST_BYTES:,} bytes of ids",
            advice="ask for them all with a larger k",
        )
    return text


def _fields(text: str) -> tuple[Mark, Seen]:
    """Raises ValueError or zlib.error unless the text is as `written` makes it."""
    body, inflater = base64.urlsafe_b64decode(text + "==")[4:], zlib.decompressobj(-15)
    if _as_text(body) != text:
        raise ValueError
    match msgpack.unpackb(inflater.decompress(body, _MOST_BYTES)):
        case [bytes(digest), list(sketch), list(ids), dict(groups)] if (
            inflater.eof
            and all(type(each) is float for each in sketch)
            and all((type(id) is int and id < 2**63) or (type(id) is str and id) for id in ids)
            and all(type(group) is bytes and group and type(size) is int for group, size in groups.items())
        ):
            return Mark(digest, sketch), Seen(ids, groups)
    raise ValueError


def read(text: Any, mark: Mark) -> Seen:
    if not isinstance(text, str):
        raise InvalidInput(f"after must be the cursor of an earlier page, got {describe(text)}")
    if len(text) > MOST_CHARACTERS:
        raise InvalidInput(f"after has {len(text):,} characters, and a cursor's limit is {MOST_CHARACTERS:,}")
    try:
        its_mark, seen = _fields(text)
    except (ValueError, zlib.error):
        raise InvalidInput("after is not a cursor, or is one that was cut short or garbled") from None
    if not mark.matches(its_mark):
        raise InvalidInput(
            "the cursor in after is from another search",
            advice="keep the query, filter, weights, boosts and groups of the first page",
        )
    return seen
