"""What the API returns, other than hits. It is copied out of the store, so later writes leave it valid."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.results import summaries
from pqdb.results.hits import Hits
from pqdb.results.row import Row
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.values.metadata import Id


class Record(Row):
    """One stored row. `dict(record)` is its JSON form."""

    __slots__ = ("_vectors", "id", "metadata", "vector")
    __match_args__ = _fields = ("id", "vector", "metadata")

    def __init__(
        self, id: Id, vector: Any, metadata: dict[str, Any], vectors: dict[str, np.ndarray] | None = None
    ) -> None:
        self.id = id
        self.vector = vector  # of the default space or the only one: a float32 array, or None
        self.metadata = metadata
        self._vectors = vectors

    @property
    def vectors(self) -> dict[str, np.ndarray]:
        """Those that the row has, by space."""
        if self._vectors is not None:
            return self._vectors
        return {} if self.vector is None else {DEFAULT_SPACE: self.vector}

    def keys(self) -> tuple[str, ...]:
        return (*self._fields, "vectors") if self._has_other_spaces else self._fields

    @property
    def _has_other_spaces(self) -> bool:
        """Whether it has a vector besides `vector`."""
        return len(self.vectors) > (0 if self.vector is None else 1)

    def __eq__(self, other: object) -> bool:
        """A tuple's own comparison would raise on the arrays."""
        if not isinstance(other, Record | tuple) or len(other) != len(self):
            return NotImplemented
        if isinstance(other, Record) and (self._has_other_spaces or other._has_other_spaces):
            own, theirs = self.vectors, other.vectors
            if own.keys() != theirs.keys() or not all(np.array_equal(own[s], theirs[s]) for s in own):
                return False
        return self.id == other[0] and np.array_equal(self.vector, other[1]) and self.metadata == other[2]

    def __repr__(self) -> str:
        return f"Record(id={self.id!r}, vector={self.vector!r}, metadata={self.metadata!r})"


@dataclass(frozen=True)
class Recalls:
    """How some queries fared against exact search."""

    recall: float  # the mean
    recall_p5: float  # one query in twenty gets this or less
    recall_min: float
    queries: int

    @classmethod
    def of(cls, found: Sequence[Hits], exact: Sequence[Hits]) -> "Recalls":
        """A hit counts if exact search has it too, or one with the same score."""
        if not len(found) or len(found) != len(exact):
            raise InvalidInput(f"expected hits for the same queries, got {len(found)} and {len(exact)}")
        recalls = []
        for hits, truth in zip(found, exact, strict=True):
            ties = np.isclose(hits.scores[:, None], truth.scores[-1:], rtol=1e-12, atol=0)
            is_right = ties.any(axis=1)
            true_ids = set(truth.ids)
            is_right |= np.array([id in true_ids for id in hits.ids], bool)
            recalls.append(min(1.0, is_right.sum() / len(truth)) if len(truth) else 1.0)
        return cls(
            float(np.mean(recalls)), float(np.quantile(recalls, 0.05)), float(min(recalls)), len(found)
        )


@dataclass(frozen=True)
class Evaluation:
    recall: float  # the mean over the queries
    recall_p5: float  # one query in twenty gets this or less
    latency_ms: float  # mean, one query a call
    queries: int
    k: int
    recall_min: float
    kinds: dict[str, Recalls]  # parts of those queries and, if they are stored rows, harder ones made of them

    @classmethod
    def of(cls, found: Sequence[Hits], exact: Sequence[Hits], seconds: float, k: int) -> "Evaluation":
        whole = Recalls.of(found, exact)
        return cls(**vars(whole), latency_ms=1000 * seconds / len(found), k=k, kinds={})


@dataclass(frozen=True)
class Observation:
    """The recall of this process's own searches, from a sample that was repeated more deeply."""

    recall: float | None  # None before the first audit
    low: float  # a 95% interval
    high: float
    audited: int  # searches


@dataclass(frozen=True)
class Info:
    """The index's fields are None until the collection is trained, unless they were set at creation.

    They and the space's own are of the default space or the only one, and None if there is no such space.
    """

    name: str
    count: int
    dim: int
    metric: str
    keep: str  # "float32", "float16", "int8", "uint8", "compressed", or "codes" after drop_vectors()
    auto_train: bool
    target_recall: float
    trained: bool
    trainings: int
    subspaces: int | None
    bits: int | None
    nlist: int | None
    recall: float  # recall@10 of a default search, the lowest that was measured; 1.0 while search is exact
    ceiling: float  # the same of an exact search, against the rows as they were given; 1.0 without loss
    compress: float | None  # how many times smaller than float32 the space is to be
    code_bytes: int | None
    rate: float | None  # bits a dimension
    distortion: float | None  # mean squared distance from a row to its decoded code
    disk_bytes: int  # of the whole database
    simd: str
    spaces: dict[str, "Info"] = field(default_factory=dict)  # `count` is of the rows that have the space
    text: dict[str, float] = field(default_factory=dict)  # the weight of each field in the text index
    language: str | None = None

    def __repr__(self) -> str:
        return summaries.as_text("pqdb.Info", summaries.facts(self))

    def _repr_html_(self) -> str:
        return summaries.as_html("pqdb.Info", summaries.facts(self))


@dataclass(frozen=True)
class Health:
    trainings: list[dict[str, Any]]  # oldest first
    cell_sizes: np.ndarray  # codes in each cell; empty while untrained
    codeword_use: np.ndarray  # (subspaces, codewords) counts; empty while untrained
    disk: dict[str, int]  # bytes of the database's file, by what they hold
