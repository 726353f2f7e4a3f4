"""A search as checked input. It holds no slots, so it means the same on any shard."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.text.corpus import Statistics
from pqdb.values.boosts import Term
from pqdb.values.filters import All, Filter
from pqdb.values.metadata import Id

_EACH = ("where_each", "among_each", "exclude_each", "texts", "statistics", "scales", "examples")


class Scale(NamedTuple):
    """A score is offset + per_vector x the spaces' weighted scores + per_bm25 x BM25, and then the boosts."""

    offset: float = 0.0
    per_vector: float = 1.0
    per_bm25: float = 1.0


class Examples(NamedTuple):
    """Stand in for a query: a row scores as for the liked one that suits it best."""

    weights: np.ndarray  # of the liked ones
    vectors: dict[str, np.ndarray]  # by space: the liked ones, then any that are unliked


class Seen(NamedTuple):
    """What earlier pages gave."""

    ids: Sequence[Id] = ()
    groups: Mapping[bytes, int] = {}  # how many rows each has had


@dataclass
class Request:
    k: int = 10
    where: Filter | None = None
    among: Sequence[Id] | None = None
    exclude: Sequence[Id] = ()
    weights: Mapping[str, float] = field(default_factory=dict)  # of the spaces where they are not 1
    text_weight: float | None = None
    boost: Sequence[Term] = ()
    min_score: float = -math.inf
    max_distance: float = math.inf
    diversity: float = 0.0
    group_by: str | None = None
    per_group: int = 1
    shares: Sequence[float] | None = None  # if given, the queries fill one list of hits, in these proportions
    seen: Seen = Seen()  # noqa: RUF009
    fields: frozenset[str] | None = None
    recall: float | None = None
    exact: bool = False
    nprobe: int | None = None
    candidates: int | None = None
    like_rows: bool = False  # the queries are stored rows
    parts: int = 1  # collections, split at random, whose hits will be merged
    threads: int | None = None
    # One for each query:
    vectors: dict[str, np.ndarray] = field(default_factory=dict)  # float32 rows, by space
    where_each: Sequence[Filter | None] | None = None  # equal filters are one object
    among_each: Sequence[Sequence[Id]] | None = None  # in place of `among`
    exclude_each: Sequence[Sequence[Id]] | None = None
    texts: Sequence[str] | None = None
    statistics: Sequence[Statistics] | None = None  # of all shards, if the rows are only some of them
    scales: Sequence[Scale] | None = None  # if not given, a hybrid search finds its own
    examples: Sequence[Examples] | None = None  # in place of the query's own vectors

    @property
    def queries(self) -> int:
        return len(next(iter(self.vectors.values()), self.texts or ()))

    @property
    def is_hybrid(self) -> bool:
        return self.texts is not None and bool(self.vectors)

    @property
    def is_weighted(self) -> bool:
        """Whether the score is more than one vector's, one text's, or the usual blend of those two."""
        return bool(self.boost or self.weights or self.examples or len(self.vectors) > 1)

    @property
    def is_bounded(self) -> bool:
        return self.min_score > -math.inf or self.max_distance < math.inf

    @property
    def space(self) -> str:
        """The first one, in which hits have their distance."""
        return next(iter(self.vectors))

    def filter_of(self, number: int) -> Filter | None:
        own = self.where_each[number] if self.where_each else None
        if own is None or self.where is None:
            return self.where if own is None else own
        return All([self.where, own])

    def but(self, **changes: Any) -> "Request":
        changed = object.__new__(Request)  # several times quicker than dataclasses.replace
        changed.__dict__ = self.__dict__ | changes
        return changed

    def only(self, numbers: Sequence[int]) -> "Request":
        """The same for some of the queries."""
        lists = {name: [each[n] for n in numbers] for name in _EACH if (each := self.__dict__[name])}
        return self.but(
            vectors={space: rows.take(numbers, 0) for space, rows in self.vectors.items()}, **lists
        )


def widened(bound: float, floor: float) -> float:
    """A bound plus its rounding error, or that of `floor`, so that an earlier hit at the bound is inside."""
    return bound + 1e-14 * max(min(abs(bound), 1e300), floor)
