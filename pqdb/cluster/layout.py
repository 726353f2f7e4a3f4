"""Which worker holds each shard, and which shard holds each id."""

import dataclasses
import hashlib
import posixpath
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.rows.head import Shape
from pqdb.values.metadata import Id

VERSION = 1  # of the stored layout and of `homes`
MOST_SHARDS = 1024


class Shard(NamedTuple):
    worker: str  # a name, which outlives the worker's address
    folder: str
    number: int
    identity: str  # random, and shared by the shards of one collection


@dataclasses.dataclass(frozen=True)
class Layout:
    identity: str
    workers: list[str]  # one for each shard
    options: dict[str, Any]  # as passed to `create_collection`, with dim, metric and keep always there

    def shards(self, path: str) -> list[Shard]:
        return [
            Shard(worker, posixpath.join(path, f"shard-{number}"), number, self.identity)
            for number, worker in enumerate(self.workers)
        ]

    @property
    def shape(self) -> Shape:
        """Enough for checking vectors before they are sent."""
        return Shape(self.options["dim"], self.options["metric"], self.options["keep"])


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
    vectors: np.ndarray
    metadata: list[Any] | None

    def split(self, shards: int) -> list["Batch"]:
        ids, vectors, metadata = self
        return [
            Batch([ids[row] for row in rows], vectors[rows], metadata and [metadata[row] for row in rows])
            for rows in rows_by_shard(ids, shards)
        ]
