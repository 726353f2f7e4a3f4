"""Which worker holds each shard, and which shard holds each id."""

import dataclasses
import hashlib
import posixpath
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.values.metadata import Id

VERSION = 1  # of the stored layout and of `homes`
MOST_SHARDS = 1024


class Shard(NamedTuple):
    worker: str  # a name, which outlives the worker's address
    folder: str
    number: int
    identity: str  # random, and shared by the shards of one collection

    def folder_under(self, path: str) -> str:
        return _folder(path, self.number)


def _folder(path: str, number: int) -> str:
    return posixpath.join(path, f"shard-{number}")


@dataclasses.dataclass(frozen=True)
class Layout:
    identity: str
    workers: list[str]  # one for each shard

    def shards(self, path: str) -> list[Shard]:
        return [
            Shard(worker, _folder(path, number), number, self.identity)
            for number, worker in enumerate(self.workers)
        ]


def _bits(id: Id) -> int:
    if isinstance(id, int):
        return id
    return int.from_bytes(hashlib.blake2b(id.encode(), digest_size=8).digest(), "little", signed=True)


def homes(ids: Sequence[Id], shards: int) -> np.ndarray:
    """Each id's shard. The same in every process and release, and even for ids that follow a pattern."""
    mixed = np.fromiter(map(_bits, ids), np.int64, len(ids)).view(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's finaliser
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return ((mixed ^ mixed >> np.uint64(31)) % np.uint64(shards)).astype(np.intp)


def rows_by_shard(ids: Sequence[Id], shards: int) -> list[list[int]]:
    """For each shard, the positions of its ids, in order."""
    places = homes(ids, shards)
    ends = np.bincount(places, minlength=shards).cumsum()
    return [rows.tolist() for rows in np.split(places.argsort(kind="stable"), ends[:-1])]


def ids_by_shard(ids: Sequence[Id], shards: int) -> list[list[Id]]:
    return [[ids[row] for row in rows] for rows in rows_by_shard(ids, shards)]


class Batch(NamedTuple):
    """Checked rows, in the order of `upsert`'s arguments."""

    ids: list[Id]
    vectors: dict[str, Any]  # by space: a matrix, or a list with None for a row that lacks it
    metadata: list[Any] | None

    @property
    def size(self) -> int:
        """Roughly, in bytes."""
        size = sum(each.nbytes for own in self.vectors.values() for each in _arrays(own))
        return size + (0 if self.metadata is None else 1024 * len(self.ids))

    def take(self, rows: list[int]) -> "Batch":
        ids, vectors, metadata = self
        taken = {
            name: [own[row] for row in rows] if type(own) is list else own[rows]
            for name, own in vectors.items()
        }
        return Batch([ids[row] for row in rows], taken, metadata and [metadata[row] for row in rows])

    def split(self, shards: int) -> list["Batch"]:
        return list(map(self.take, rows_by_shard(self.ids, shards)))

    def having(self, spaces: Collection[str]) -> tuple[list[Id], dict[str, np.ndarray]]:
        """The rows that have a vector in each of some spaces, and those vectors."""
        columns = [self.vectors[space] for space in spaces]
        rows = [
            row for row, own in enumerate(zip(*columns, strict=True)) if all(each is not None for each in own)
        ]
        vectors = (_stacked([column[row] for row in rows]) for column in columns)
        return [self.ids[row] for row in rows], dict(zip(spaces, vectors, strict=True))


def _stacked(rows: list[np.ndarray]) -> np.ndarray:
    """As a request holds its queries: matrices are a 1-D array of objects."""
    return np.fromiter(rows, object) if rows and rows[0].ndim == 2 else np.array(rows, np.float32)


def _arrays(vectors: Any) -> list[np.ndarray]:
    if type(vectors) is list or vectors.dtype == object:
        return [each for each in vectors if each is not None]
    return [vectors]
