"""The rows that `ingest` makes, and how they are found again.

A row's id is its file's key and a hash of its text. So a passage keeps its id and its vectors while the text
around it changes, and when its file is renamed. The field `OWN` marks it as made by `ingest`. That holds
hashes of the paths of the `file` and of the `root` that its source is relative to, so that no row tells where
they are. It also has the ids of the `previous` and `next` passages, and in a file's first passage what tells
whether the file has changed.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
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
    path: str  # absolute, or only its hash if the file was ingested from elsewhere
    source: str
    key: str
    first: Id | None = None  # its first passage
    digest: str | None = None  # None if some of its passages have been deleted
    stamp: str | None = None  # its size, times and inode
    is_settled: bool = False  # whether any change since it was read must have changed the stamp
    count: int = 0

    def place(self) -> dict[str, str]:
        root = Path(self.path).parents[self.source.count("/")]
        return {"file": short_hash(self.path), "root": short_hash(str(root))}


def short_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=_KEY_BYTES).hexdigest()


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
    place = file.place()
    for passage, id, previous, following in zip(passages, ids, [None, *ids], [*ids[1:], None], strict=False):
        own: dict[str, Any] = {**place, "key": file.key, "previous": previous, "next": following}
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


def _place_hash(path: str) -> str:
    return short_hash(path) if os.path.isabs(path) else path


def stored_files(read: Read, folders: Iterable[Path]) -> dict[str, StoredFile]:
    """By path. It reads one row a file, unless the count of rows shows that some have been deleted.

    A file's real path is known only if it was ingested from one of `folders`.
    """
    roots = {short_hash(str(folder)): folder for folder in folders}
    files: dict[str, StoredFile] = {}

    def file_of(row: Record, own: dict[str, Any]) -> StoredFile:
        source = str(row.metadata.get("source", ""))
        path = str(roots[own["root"]] / source) if own["root"] in roots else ""
        path = path if short_hash(path) == own["file"] else own["file"]
        return files.setdefault(path, StoredFile(path, source, own["key"]))

    for row, own in _scan(read, {f"{OWN}.count": {"$exists": True}}):
        file = file_of(row, own)
        file.first, file.digest, file.stamp = row.id, own["digest"], own["stamp"]
        file.is_settled, file.count = own["settled"], own["count"]
    every = {f"{OWN}.key": {"$exists": True}}
    if read(reading.matching_rows, filters.parse(every)) != sum(file.count for file in files.values()):
        counts = Counter(file_of(row, own).path for row, own in _scan(read, every))
        for file in files.values():
            if counts[file.path] != file.count:
                file.digest = file.stamp = None
    return files


def rows_at(local: Local, paths: list[str]) -> dict[Id, dict[str, Any]]:
    """The metadata of the passages of some files."""
    where = filters.parse({f"{OWN}.file": {"$in": list(map(_place_hash, paths))}})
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
