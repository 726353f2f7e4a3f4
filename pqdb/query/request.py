"""A search as checked input. It holds no slots, so it means the same on any shard."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns.ordering import SortKey
from pqdb.indexes.text.corpus import Statistics
from pqdb.values.boosts import Term
from pqdb.values.filters import All, Filter
from pqdb.values.metadata import Id

_PER_QUERY = ("where_each", "exclude_each", "texts", "statistics", "factors", "examples")
_ROUNDING = 1e-14  # of a distance or a score, as a share of its size


class Examples(NamedTuple):
    """Stand in for a query: a row scores as for the liked one that suits it best."""

    weights: np.ndarray  # of the liked ones
    vectors: dict[str, np.ndarray]  # by space: the liked ones, then any that are unliked


class Facet(NamedTuple):
    """Counts by value, unless it has `ranges` or `stats`."""

    name: str  # under which it is returned
    field: str
    limit: int
    ranges: tuple[bytes, ...] = ()  # the keys of the edges
    stats: bool = False
    where: Filter | None = None  # in place of the search's


class Seen(NamedTuple):
    """What earlier pages gave."""

    ids: Sequence[Id] = ()
    groups: Mapping[bytes, int] = {}  # how many rows each has had


@dataclass(eq=False)
class Request:
    """One query or a batch of them. Threads may share a request, so once it is made, change it with `but`."""

    # Which rows may be found:
    where: Filter | None = None
    among: Sequence[Id] | None = None
    exclude: Sequence[Id] = ()
    min_score: float = -math.inf
    max_distance: float = math.inf
    match_all: bool = False  # whether a row needs all the text's words
    # How they score:
    weights: Mapping[str, float] = field(default_factory=dict)  # of the spaces; 1 where none is given
    text_weight: float | None = None
    prefix: bool = False
    typos: bool = False
    boost: Sequence[Term] = ()
    # Which of them are returned:
    k: int = 10
    fields: frozenset[str] | None = None
    diversity: float = 0.0
    group_by: str | None = None
    per_group: int = 1
    shares: Sequence[float] | None = None  # if given, the queries fill one list of hits, in these proportions
    order: tuple[SortKey, ...] = ()
    pinned: Mapping[Id, int] = field(default_factory=dict)
    offset: int = 0
    after: str | None = None  # a cursor, not yet read
    seen: Seen = Seen()  # noqa: RUF009
    # What is said of all the matches:
    total: bool = False
    facets: Sequence[Facet] | None = None
    # How hard to look:
    recall: float | None = None
    exact: bool = False
    nprobe: int | None = None
    candidates: int | None = None
    like_rows: bool = False  # the queries are stored rows
    parts: int = 1  # collections, split at random, whose hits will be merged
    threads: int | None = None
    # One for each query:
    vectors: dict[str, np.ndarray] = field(default_factory=dict)  # float32 rows or matrices, by space
    texts: Sequence[str] | None = None
    where_each: Sequence[Filter | None] | None = None  # equal filters are one object
    exclude_each: Sequence[Sequence[Id]] | None = None
    statistics: Sequence[Statistics] | None = None  # of all shards, if the rows are only some of them
    factors: Sequence[float] | None = None  # by which the spaces' weights are multiplied
    examples: Sequence[Examples] | None = None  # in place of the query's own vectors

    # Set by the input checks: `shape()` if the hits are simply the best rows, on a first page, or else None.
    first_page_shape: tuple[Any, ...] | None = None
    is_plain: bool = False  # whether it has no option but `recall`. Equal ones are then one object.

    def shape(self) -> tuple[Any, ...]:
        """All that a `Plan` may depend on, besides the spaces. The rest are values, bound at each call."""
        return (
            self.k,
            self.fields,
            self.recall,
            self.exact,
            self.nprobe,
            self.candidates,
            self.like_rows,
            self.reranks,
            self.parts,
            self.text_weight,
            self.texts is None,
            self.prefix,
            self.typos,
            self.factors is None,
            self.examples is None,
            tuple(self.weights.items()) if self.weights else None,
            tuple(map(Term.shape, self.boost)) if self.boost else None,
        )

    @property
    def queries(self) -> int:
        for rows in self.vectors.values():
            return len(rows)
        return 1 if self.texts is None else len(self.texts)

    @property
    def reranks(self) -> bool:
        """Whether it asks for given rows to be put in order, and says nothing of how well."""
        return self.among is not None and self.recall is None

    @property
    def is_page(self) -> bool:
        """Whether it has an option of a results page."""
        return bool(self.order or self.pinned or self.offset) or self.has_summary

    @property
    def has_summary(self) -> bool:
        return self.total or self.facets is not None

    @property
    def is_hybrid(self) -> bool:
        return self.texts is not None and bool(self.vectors)

    @property
    def space(self) -> str:
        """The first one, in which hits have their distance."""
        return next(iter(self.vectors))

    def filter_of(self, number: int) -> Filter | None:
        own = self.where_each[number] if self.where_each else None
        if own is None or self.where is None:
            return self.where if own is None else own
        return All([self.where, own])

    def copy(self) -> "Request":
        copied = object.__new__(Request)  # several times quicker than dataclasses.replace
        copied.__dict__ = self.__dict__.copy()
        return copied

    def but(self, **changes: Any) -> "Request":
        changed = self.copy()
        changed.__dict__.update(changes, first_page_shape=None)
        return changed

    def only(self, numbers: Sequence[int]) -> "Request":
        """The same for some of the queries."""
        lists = {name: [each[n] for n in numbers] for name in _PER_QUERY if (each := self.__dict__[name])}
        vectors = {space: rows.take(numbers, 0) for space, rows in self.vectors.items()}
        return self.but(vectors=vectors, **lists)

    def one(self, number: int) -> "Request":
        """The same for one of the queries, with its own filter in `where`."""
        return self.only([number]).but(where=self.filter_of(number), where_each=None)


def widened(bound: float, floor: float) -> float:
    """A bound plus its rounding error, or that of `floor`, so that an earlier hit at the bound is inside."""
    size = abs(bound)
    return bound if size == math.inf else bound + _ROUNDING * max(size, floor)
