"""The rows that `ingest` makes, and how they are found again.

A row's id is its file's key and a hash of its text. So a passage keeps its id and its vectors while the text
around it changes, and when its file is renamed. The field `OWN` marks it as made by `ingest`. That holds the
file's absolute `path` and the ids of the `previous` and `next` passages, and in a file's first passage also
what tells whether the file has changed.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pqdb.operations import reading, writing
from pqdb.query.local import Local
from pqdb.query.paging import Pin, Read
from pqdb.results.records import Record
from pqdb.texts.cutting import Passage
from pqdb.values import filters
from pqdb.values.metadata import Id

OWN = "_ingest"
_KEY_BYTES = 8
_WITHOUT_VECTORS = reading.Parts(None, False)


@dataclass
class StoredFile:
    path: str
    source: str
    key: str
    first: Id | None = None  # its first passage
    digest: str | None = None  # None if some of its passages have been deleted
    stamp: str | None = None  # its size and times
    is_settled: bool = False  # whether any change since it was read must have changed the stamp
    count: int = 0


def short_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=_KEY_BYTES).hexdigest()


def own_part(row: Record) -> dict[str, Any] | None:
    """None for a row of the user's, even one with a copy of a passage's metadata."""
    own = row.metadata.get(OWN)
    return own if isinstance(own, dict) and str(row.id).startswith(f"{own.get('key')}-") else None


def without_own(metadata: dict[str, Any]) -> dict[str, Any]:
    """As it is shown to a reader."""
    return {name: value for name, value in metadata.items() if name != OWN}


def rows_of(file: StoredFile, passages: Sequence[Passage]) -> dict[Id, dict[str, Any]]:
    seen: Counter[str] = Counter()
    ids = []
    for passage in passages:
        seen[passage.text] += 1
        ids.append(f"{file.key}-{short_hash(f'{seen[passage.text]} {passage.text}')}")
    rows: dict[Id, dict[str, Any]] = {}
    for passage, id, previous, following in zip(passages, ids, [None, *ids], [*ids[1:], None], strict=False):
        own: dict[str, Any] = {"path": file.path, "key": file.key, "previous": previous, "next": following}
        if previous is None:
            own |= {"digest": file.digest, "stamp": file.stamp, "settled": file.is_settled, "count": len(ids)}
        rows[id] = {"text": passage.text, "source": file.source, "line": passage.line}
        rows[id] |= {"heading": passage.heading, **({"page": passage.page} if passage.page else {}), OWN: own}
    return rows


def _scan(read: Read, where: dict[str, Any]) -> Iterator[tuple[Record, dict[str, Any]]]:
    """Without the warning that no row has the field."""
    parts, pinned = reading.Parts(frozenset({"source", OWN}), False), read(Pin.of, []).around(read)
    for page in reading.pages(pinned, filters.parse(where), partial(reading.records, parts=parts)):
        yield from ((row, own) for row in page if (own := own_part(row)))


def stored_files(read: Read) -> dict[str, StoredFile]:
    """By path. It reads one row a file, unless the count of rows shows that some have been deleted."""
    files = {}
    for row, own in _scan(read, {f"{OWN}.count": {"$exists": True}}):
        state = own["digest"], own["stamp"], own["settled"], own["count"]
        files[own["path"]] = StoredFile(
            own["path"], row.metadata.get("source", ""), own["key"], row.id, *state
        )
    every = {f"{OWN}.key": {"$exists": True}}
    if read(reading.matching_rows, filters.parse(every)) != sum(file.count for file in files.values()):
        counts: Counter[str] = Counter()
        for row, own in _scan(read, every):
            counts[own["path"]] += 1
            files.setdefault(own["path"], StoredFile(own["path"], row.metadata.get("source", ""), own["key"]))
        for file in files.values():
            if counts[file.path] != file.count:
                file.digest = file.stamp = None
    return files


def rows_at(local: Local, paths: list[str]) -> dict[Id, dict[str, Any]]:
    """The metadata of the passages of some files."""
    where = filters.parse({f"{OWN}.path": {"$in": paths}})
    rows = reading.records(local, writing.chosen_slots(local, None, where), _WITHOUT_VECTORS)
    return {row.id: row.metadata for row in rows if own_part(row)}


def neighbours(local: Local, row: Record, side: str, count: int) -> list[Record]:
    """Up to so many passages on the side "previous" or "next", the nearest first."""
    found: dict[Id, Record] = {}
    while len(found) < count and (own := own_part(row)) and own.get(side) and own[side] not in found:
        (neighbour,) = reading.get(local, [own[side]], _WITHOUT_VECTORS)
        if neighbour is None:
            break
        found[neighbour.id] = row = neighbour
    return list(found.values())
