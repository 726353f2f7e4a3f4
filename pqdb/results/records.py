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
    """One stored row.

    It unpacks like a named tuple. `dict(record)` gives it with only the types of JSON.

    Attributes:
        id: The row's id.
        vector: Its vector in the default space or the only one, as an array. It is as stored, and not scaled
            to unit length. None if there is no such vector, or if `vectors=False` was passed.
        metadata: Its fields, or those that `fields` named.

    Example:
        >>> id, vector, metadata = items.get("boot")
        >>> id, vector.tolist(), metadata["price"]
        ('boot', [1.0, 0.0], 120)
    """

    __slots__ = ("_vectors", "id", "metadata", "vector")
    __match_args__ = _fields = ("id", "vector", "metadata")

    def __init__(
        self, id: Id, vector: Any, metadata: dict[str, Any], vectors: dict[str, np.ndarray] | None = None
    ) -> None:
        self.id = id
        self.vector = vector
        self.metadata = metadata
        self._vectors = vectors

    @property
    def vectors(self) -> dict[str, np.ndarray]:
        """All the vectors that the row has, by space."""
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
    """How some queries fared against exact search.

    Attributes:
        recall: The mean share of the true hits that were found.
        recall_p5: One query in twenty gets this recall or less.
        recall_min: The lowest recall of any query.
        queries: How many queries there were.
    """

    recall: float
    recall_p5: float
    recall_min: float
    queries: int

    @classmethod
    def of(cls, found: Sequence[Hits], exact: Sequence[Hits]) -> "Recalls":
        """Compare hits with exact ones. A hit counts if exact search has it too, or one with its score.

        Args:
            found: The hits of each query.
            exact: The hits of the same queries with `exact=True`.

        Returns:
            The figures.

        Raises:
            InvalidInput: The two have different numbers of queries, or none.

        Example:
            >>> found = items.search([1, 0], k=2, exclude=["boot"])
            >>> pqdb.Recalls.of([found], [items.search([1, 0], k=2, exact=True)]).recall
            0.5
        """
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
    """The recall and latency of a search, as `Collection.evaluate` returns them.

    Attributes:
        recall: The mean share of the true hits that were found.
        recall_p5: One query in twenty gets this recall or less.
        latency_ms: The mean time of a search, with one query a call.
        queries: How many queries there were.
        k: How many hits were compared for each.
        recall_min: The lowest recall of any query.
        kinds: `Recalls` for each kind of query. If the queries were stored rows, this includes harder ones
            that were made from them.
    """

    recall: float
    recall_p5: float
    latency_ms: float
    queries: int
    k: int
    recall_min: float
    kinds: dict[str, Recalls]

    @classmethod
    def of(cls, found: Sequence[Hits], exact: Sequence[Hits], seconds: float, k: int) -> "Evaluation":
        """Make an evaluation from searches that you ran yourself.

        Args:
            found: The hits of each query.
            exact: The hits of the same queries with `exact=True`.
            seconds: How long it took to find all of `found`.
            k: How many hits each search asked for.

        Returns:
            The evaluation, without `kinds`.

        Raises:
            InvalidInput: `found` and `exact` have different numbers of queries, or none.

        Example:
            >>> found, exact = (items.search_many([[1, 0], [0, 1]], exact=each) for each in (False, True))
            >>> pqdb.Evaluation.of(found, exact, seconds=0.002, k=10).latency_ms
            1.0
        """
        whole = Recalls.of(found, exact)
        return cls(**vars(whole), latency_ms=1000 * seconds / len(found), k=k, kinds={})


@dataclass(frozen=True)
class Observation:
    """The recall of this process's own searches, as `Collection.observed` returns it.

    Attributes:
        recall: The estimate, or None before the first search was checked.
        low: The lower end of its 95% interval.
        high: The upper end.
        audited: How many searches were checked.
    """

    recall: float | None
    low: float
    high: float
    audited: int


@dataclass(frozen=True)
class Info:
    """A collection's size, options and index, as `Collection.info` returns them.

    The fields about vectors are of the default space or the only one. Without such a space they are None.

    Attributes:
        name: The collection's name.
        count: How many rows it has.
        dim: The length of a vector.
        metric: How vectors are compared.
        keep: How vectors are stored: as given at creation, "compressed", or "codes" after `drop_vectors`.
        auto_train: Whether writes train the index.
        target_recall: The recall that searches aim for.
        trained: Whether there is an index.
        trainings: How many trainings there have been.
        subspaces: How many parts the index cuts a vector into. Before training, as given at creation.
        bits: The size of each part's code. Before training, likewise.
        nlist: How many cells the index has. Before training, likewise.
        recall: Recall@10 of a default search, for the hardest kind of query that training tried, or what this
            process's searches got if that is clearly less. It is 1.0 while search is exact.
        ceiling: Recall@10 of an exact search, against the rows as they were given. It is 1.0 without loss.
        compress: How many times smaller than float32 the vectors are to be, or None.
        code_bytes: The size of a row's code in the index. None before training.
        rate: The same in bits a dimension.
        distortion: The mean squared distance from a row to what its code stands for. None before training.
        disk_bytes: The size of the whole database.
        simd: The instructions that searches use: "avx512", "avx2", "neon" or "portable".
        spaces: An `Info` for each space, whose `count` is of the rows that have a vector in it.
        text: The weight of each field in the text index. It is empty without one.
        language: The language of the text index, or None.
        model: The name or folder of the space's embedding model, or None.
        multi: Whether a row holds a matrix. The sizes of codes and the distortion are then of each vector.
        vectors: How many vectors the rows hold in all.
        expires: The field that says when a row expires, or None.
    """

    name: str
    count: int
    dim: int
    metric: str
    keep: str
    auto_train: bool
    target_recall: float
    trained: bool
    trainings: int
    subspaces: int | None
    bits: int | None
    nlist: int | None
    recall: float
    ceiling: float
    compress: float | None
    code_bytes: int | None
    rate: float | None
    distortion: float | None
    disk_bytes: int
    simd: str
    spaces: dict[str, "Info"] = field(default_factory=dict)
    text: dict[str, float] = field(default_factory=dict)
    language: str | None = None
    model: str | None = None
    multi: bool = False
    vectors: int = 0
    expires: str | None = None

    def __repr__(self) -> str:
        return summaries.as_text("pqdb.Info", summaries.facts(self))

    def _repr_html_(self) -> str:
        return summaries.as_html("pqdb.Info", summaries.facts(self))


@dataclass(frozen=True)
class Health:
    """Figures on the vector index and the file, as `Collection.health` returns them.

    Attributes:
        trainings: A dict of figures for each training, oldest first.
        cell_sizes: How many rows each cell of the index has. It is empty before training.
        codeword_use: How many rows use each codeword, with a line for each subspace. Empty before training.
        disk: The bytes of the database's file, by what they hold.
    """

    trainings: list[dict[str, Any]]
    cell_sizes: np.ndarray
    codeword_use: np.ndarray
    disk: dict[str, int]


@dataclass(frozen=True)
class Ingested:
    """What `Collection.ingest` did, counted in files. A renamed file counts as removed and as added.

    Attributes:
        added: The files that were new.
        changed: Those whose content had changed.
        removed: Those whose passages were deleted, because they are gone or no longer wanted.
        unchanged: Those that were as before.
        skipped: The reason for each file or folder that was passed over, by its relative path.
    """

    added: int
    changed: int
    removed: int
    unchanged: int
    skipped: dict[str, str]
