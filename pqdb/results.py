"""What the API returns. All of it is copied out of the store, so it stays valid after later writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np

from pqdb import inputs, options
from pqdb.arrays import whole_number
from pqdb.errors import InvalidInput
from pqdb.rows import packed
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.values.metadata import Id, unpack_metadata


class _Record(NamedTuple):
    id: Id
    vector: Any  # of the default space or the only one: a float32 array, or None
    metadata: dict[str, Any]


class Record(_Record):
    @cached_property
    def vectors(self) -> dict[str, np.ndarray]:
        """Those that the row has, by space."""
        return {} if self.vector is None else {DEFAULT_SPACE: self.vector}

    def __eq__(self, other: object) -> bool:
        """A tuple's own comparison would raise on the arrays."""
        if not isinstance(other, tuple) or len(other) != 3:
            return NotImplemented
        if isinstance(other, Record) and len(self.vectors) + len(other.vectors) > 2 * (
            self.vector is not None
        ):
            names = self.vectors.keys() | other.vectors.keys()
            if not all(
                np.array_equal(self.vectors.get(name, ()), other.vectors.get(name, ())) for name in names
            ):
                return False
        return self.id == other[0] and np.array_equal(self.vector, other[1]) and self.metadata == other[2]

    def __ne__(self, other: object) -> bool:
        return not self == other


class Hit(NamedTuple):
    id: Id
    distance: float  # smaller is nearer
    score: float  # larger is better
    metadata: dict[str, Any]


BM25 = "bm25"  # the metric of a keyword search's hits


def _scores(distances: np.ndarray, metric: str) -> np.ndarray:
    return (1.0 if metric == "cosine" else 0.0) - distances


def _shared_metric(parts: Sequence["Hits"] | Sequence["BatchHits"]) -> str:
    metrics = sorted({part._metric for part in parts})
    if len(metrics) != 1:
        raise InvalidInput(f"merge needs at least one part, all with the same metric, got {metrics}")
    return metrics[0]


class Hits(Sequence[Hit]):
    """One query's hits, best first."""

    __slots__ = ("_hits", "_metric", "_packed")

    def __init__(self, found: bytes, metric: str) -> None:
        self._packed, self._metric = found, metric
        self._hits: list[Hit] | None = None

    @classmethod
    def from_hits(cls, hits: Sequence[Hit], metric: str) -> "Hits":
        """The hits in the order given; scores follow from their distances."""
        ids, distances = inputs.id_list([hit.id for hit in hits]), np.array([hit.distance for hit in hits])
        metadata = [inputs.packed_row(hit.metadata, row) for row, hit in enumerate(hits)]
        return cls(packed.pack(np.zeros(len(hits)), distances, ids, metadata), options.metric_name(metric))

    @classmethod
    def merge(cls, parts: Sequence["Hits"], k: int) -> "Hits":
        """The best k of one query's hits in several collections with the same metric."""
        metric = _shared_metric(parts)
        return cls(packed.merge([part._packed for part in parts], whole_number(k, "k")), metric)

    @property
    def ids(self) -> list[Id]:
        return packed.ids(self._packed)

    @property
    def distances(self) -> np.ndarray:
        details = packed.details(self._packed)
        return (details[:, 0] if details.size else packed.distances(self._packed)).copy()

    @property
    def scores(self) -> np.ndarray:
        found = packed.distances(self._packed)
        return -found if packed.details(self._packed).size else _scores(found, self._metric)

    def _all(self) -> list[Hit]:
        if self._hits is None:
            metadata = map(unpack_metadata, packed.metadata(self._packed))
            self._hits = list(map(Hit, self.ids, self.distances.tolist(), self.scores.tolist(), metadata))
        return self._hits

    def __len__(self) -> int:
        return packed.count(self._packed)

    def __iter__(self) -> Iterator[Hit]:
        return iter(self._all())

    @overload
    def __getitem__(self, place: int) -> Hit: ...
    @overload
    def __getitem__(self, place: slice) -> "Hits": ...
    def __getitem__(self, place: int | slice) -> "Hit | Hits":
        if isinstance(place, slice):
            return Hits(packed.take(self._packed, range(len(self))[place]), self._metric)
        return self._all()[place]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hits | list | tuple) and self._all() == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hits, (self._packed, self._metric)

    def __repr__(self) -> str:
        return f"Hits({self._all()!r})"


class BatchHits(Sequence[Hits]):
    """The hits of several queries."""

    def __init__(self, found: list[bytes], metric: str) -> None:
        self._packed, self._metric = found, metric

    @classmethod
    def from_hits(cls, each: Sequence[Sequence[Hit]], metric: str) -> "BatchHits":
        return cls([Hits.from_hits(hits, metric)._packed for hits in each], metric)

    @classmethod
    def merge(cls, parts: Sequence["BatchHits"], k: int) -> "BatchHits":
        """For each query, the best k of its hits in several collections with the same metric."""
        metric = _shared_metric(parts)
        if len(set(map(len, parts))) > 1:
            raise InvalidInput(f"merge needs the same queries in every part, got {list(map(len, parts))}")
        return cls(packed.merge_many([part._packed for part in parts], whole_number(k, "k")), metric)

    @property
    def ids(self) -> list[list[Id]]:
        return packed.ids_of_each(self._packed)

    @property
    def distances(self) -> np.ndarray:
        """(queries, most hits). Where a query has fewer hits than another, its row ends in infinity."""
        if (table := packed.as_table(self._packed)) is not None:
            return table[:, 1].view(np.float64).copy()
        return self._padded([hits.distances for hits in self], np.inf)

    def _padded(self, rows: list[np.ndarray], filler: float) -> np.ndarray:
        result = np.full((len(self), max(map(len, rows), default=0)), filler)
        for row, found in zip(result, rows, strict=True):
            row[: len(found)] = found
        return result

    @property
    def scores(self) -> np.ndarray:
        if packed.as_table(self._packed) is not None:
            return _scores(self.distances, self._metric)
        return self._padded([hits.scores for hits in self], -np.inf)

    def __len__(self) -> int:
        return len(self._packed)

    @overload
    def __getitem__(self, place: int) -> Hits: ...
    @overload
    def __getitem__(self, place: slice) -> "BatchHits": ...
    def __getitem__(self, place: int | slice) -> "Hits | BatchHits":
        if isinstance(place, slice):
            return BatchHits(self._packed[place], self._metric)
        return Hits(self._packed[place], self._metric)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BatchHits | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<BatchHits of {len(self)} queries>"


@dataclass(frozen=True)
class Evaluation:
    recall: float  # the mean over the queries
    recall_p5: float  # one query in twenty gets this or less
    latency_ms: float  # mean, one query a call
    queries: int
    k: int

    @classmethod
    def of(cls, found: Sequence[Hits], exact: Sequence[Hits], seconds: float, k: int) -> "Evaluation":
        """A hit counts if exact search has it too, or one at the same distance."""
        if not len(found) or len(found) != len(exact):
            raise InvalidInput(f"expected hits for the same queries, got {len(found)} and {len(exact)}")
        recalls = []
        for hits, truth in zip(found, exact, strict=True):
            ties = np.isclose(hits.distances[:, None], truth.distances[-1:], rtol=1e-12, atol=0)
            is_right = ties.any(axis=1)
            true_ids = set(truth.ids)
            is_right |= np.array([id in true_ids for id in hits.ids], bool)
            recalls.append(min(1.0, is_right.sum() / len(truth)) if len(truth) else 1.0)
        return cls(
            float(np.mean(recalls)),
            float(np.quantile(recalls, 0.05)),
            1000 * seconds / len(found),
            len(found),
            k,
        )


@dataclass(frozen=True)
class Info:
    """The index's fields are None until the collection is trained, unless they were set at creation.

    They and the space's own are of the default space or the only one, and None if there is no such space.
    """

    name: str
    count: int
    dim: int
    metric: str
    keep: str  # "float32", "float16", or "codes" after drop_vectors()
    auto_train: bool
    target_recall: float
    trained: bool
    trainings: int
    subspaces: int | None
    bits: int | None
    nlist: int | None
    recall: float  # recall@10 of a default search as calibrated; 1.0 while search is exact
    code_bytes: int | None
    rate: float | None  # bits a dimension
    distortion: float | None  # mean squared distance from a row to its decoded code
    disk_bytes: int  # of the whole database
    simd: str
    spaces: dict[str, "Info"] = field(default_factory=dict)  # `count` is of the rows that have the space
    text: dict[str, float] = field(default_factory=dict)  # the weight of each field in the text index
    language: str | None = None


@dataclass(frozen=True)
class Health:
    trainings: list[dict[str, Any]]  # oldest first
    cell_sizes: np.ndarray  # codes in each cell; empty while untrained
    codeword_use: np.ndarray  # (subspaces, codewords) counts; empty while untrained
    disk: dict[str, int]  # bytes of the database's file, by what they hold
