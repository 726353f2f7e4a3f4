"""A search as checked input. It holds no slots, so it means the same on any shard."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.text.corpus import Statistics
from pqdb.values.filters import Filter
from pqdb.values.metadata import Id


class Scale(NamedTuple):
    """A hybrid score is offset - per_distance * distance + per_bm25 * BM25."""

    offset: float
    per_distance: float
    per_bm25: float


@dataclass
class Request:
    k: int = 10
    where: Filter | None = None
    among: Sequence[Id] | None = None
    exclude: Sequence[Id] = ()
    recall: float | None = None
    exact: bool = False
    diversity: float = 0.0
    group_by: str | None = None
    per_group: int = 1
    nprobe: int | None = None
    candidates: int | None = None
    like_rows: bool = False  # the queries are stored rows
    is_blend: bool = False  # the query is a mean of several vectors
    parts: int = 1  # collections, split at random, whose hits will be merged
    threads: int | None = None
    text_weight: float | None = None
    # One for each query:
    vectors: dict[str, np.ndarray] = field(default_factory=dict)  # float32 rows, by space
    exclude_each: Sequence[Sequence[Id]] | None = None
    texts: Sequence[str] | None = None
    statistics: Sequence[Statistics] | None = None  # of all shards, if the rows are only some of them
    scales: Sequence[Scale] | None = None  # if not given, each search finds its own

    @property
    def queries(self) -> int:
        return len(next(iter(self.vectors.values()), self.texts or ()))

    @property
    def is_hybrid(self) -> bool:
        return self.texts is not None and bool(self.vectors)

    @property
    def space(self) -> str:
        """The first one, by whose metric hits have their distance."""
        return next(iter(self.vectors))

    def but(self, **changes: Any) -> "Request":
        return Request(**vars(self) | changes)

    def only(self, part: slice) -> "Request":
        """The same for some of the queries."""
        return self.but(
            vectors={space: rows[part] for space, rows in self.vectors.items()},
            exclude_each=self.exclude_each and self.exclude_each[part],
            texts=self.texts and self.texts[part],
            statistics=self.statistics and self.statistics[part],
            scales=self.scales and self.scales[part],
        )
