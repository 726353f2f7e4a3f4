"""What searches return. All of it is copied out of the store, so it stays valid after later writes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple, overload

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.inputs import options
from pqdb.query import cursor
from pqdb.query.found import Step, described
from pqdb.query.request import Seen
from pqdb.query.variety import groups_of
from pqdb.results import display
from pqdb.results.json_ready import JsonReady, finite_or_none
from pqdb.results.row import Row
from pqdb.rows import packed
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.values.arrays import whole_number
from pqdb.values.fields import trimmed
from pqdb.values.metadata import Id, unpack_metadata

BM25 = "bm25"  # the metric of a keyword search's hits


class Layout(NamedTuple):
    """How to read packed hits."""

    metric: str
    parts: tuple[str, ...] = (DEFAULT_SPACE,)
    fields: frozenset[str] | None = None


class Trail(NamedTuple):
    """What one query's hits know of their search."""

    steps: Sequence[Step] = ()
    mark: cursor.Mark | None = None  # None if the search cannot go on
    more: bool = False
    seen: Seen = Seen()
    group_by: str | None = None


Lazy = tuple[Any, ...]  # a function that makes a Trail, and its arguments: most hits never need one
_NO_TRAIL = (Trail,)


class Hit(Row):
    """One row that a search found. `dict(hit)` is its JSON form."""

    __slots__ = ("_parts", "distance", "id", "metadata", "score")
    __match_args__ = _fields = ("id", "distance", "score", "metadata")

    def __init__(
        self,
        id: Id,
        distance: float,
        score: float,
        metadata: dict[str, Any],
        parts: dict[str, float] | None = None,
    ) -> None:
        self.id = id
        self.distance = distance  # smaller is nearer
        self.score = score  # larger is better
        self.metadata = metadata
        self._parts = parts

    @property
    def parts(self) -> dict[str, float]:
        """Each space's, the text's and each boost's share of the score."""
        return self._parts or {DEFAULT_SPACE: self.score}

    def keys(self) -> tuple[str, ...]:
        return *self._fields, "parts"

    def __repr__(self) -> str:
        shown = self._asdict() | ({"parts": self.parts} if len(self.parts) > 1 else {})
        return f"Hit({', '.join(f'{name}={display.brief(value)}' for name, value in shown.items())})"

    def _as_dict(self) -> dict[str, Any]:
        return self._asdict() | {"distance": finite_or_none(self.distance), "parts": self.parts}

    def _as_row(self) -> dict[str, Any]:
        """Flat. A field that is named like another column goes under `metadata.`."""
        row = {"id": self.id, "score": self.score, "distance": self.distance}
        row |= {f"parts.{name}": share for name, share in self.parts.items() if len(self.parts) > 1}
        for name, value in self.metadata.items():
            column = name
            while column in row or column == "query" or (column != name and column in self.metadata):
                column = f"metadata.{column}"
            row[column] = value
        return row

    def _repr_html_(self) -> str:
        return display.table([self._as_row()], "")


def _frame(rows: list[dict[str, Any]], *first: str) -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_pandas() needs pandas: pip install pandas") from error
    return pandas.DataFrame(rows, columns=None if rows else [*first, "id", "score", "distance"])


def _explained(layout: Layout, steps: Sequence[Step]) -> str:
    score = " + ".join(map(display.printable, layout.parts))
    return "\n".join([f"score: {score}", *(described(steps) or ["no search was recorded"])])


def _shared_layout(parts: Sequence["Hits"] | Sequence["BatchHits"]) -> Layout:
    metrics = sorted({part._layout.metric for part in parts})
    if len(metrics) != 1:
        raise InvalidInput(f"merge needs at least one part, all with the same metric, got {metrics}")
    each = (
        hits for part in parts for hits in ([part._packed] if isinstance(part, Hits) else part._packed[:1])
    )
    if len({packed.details(hits).shape[1] for hits in each if packed.count(hits)}) > 1:
        raise InvalidInput("merge needs hits whose scores have the same parts")
    return parts[int(np.argmax(list(map(len, parts))))]._layout


class Hits(JsonReady, Sequence[Hit]):
    """One query's hits, best first. `dict(hits)` is their JSON form: the `hits` and the `cursor`."""

    __slots__ = ("_hits", "_layout", "_packed", "_trail")

    def __init__(self, found: bytes, layout: Layout, trail: Lazy = _NO_TRAIL) -> None:
        self._packed, self._layout, self._trail = found, layout, trail
        self._hits: list[Hit] | None = None

    @classmethod
    def from_hits(cls, hits: Sequence[Hit], metric: str) -> "Hits":
        """The hits in the order given; scores follow from their distances."""
        ids, distances = inputs.id_list([hit.id for hit in hits]), np.array([hit.distance for hit in hits])
        metadata = [inputs.packed_row(hit.metadata, row) for row, hit in enumerate(hits)]
        return cls(
            packed.pack(np.zeros(len(hits)), distances, ids, metadata), Layout(options.metric_name(metric))
        )

    @classmethod
    def merge(cls, parts: Sequence["Hits"], k: int) -> "Hits":
        """The best k of one query's hits in several collections with the same metric."""
        layout = _shared_layout(parts)
        return cls(packed.merge([part._packed for part in parts], whole_number(k, "k")), layout)

    @property
    def ids(self) -> list[Id]:
        return packed.ids(self._packed)

    @property
    def distances(self) -> np.ndarray:
        details = packed.details(self._packed)
        return (details[:, 0] if details.size else packed.distances(self._packed)).copy()

    @property
    def scores(self) -> np.ndarray:
        return packed.scores(self._packed, self._layout.metric)

    @property
    def cursor(self) -> str | None:
        """For `after=`, to get the next page. None on the last one."""
        _, mark, more, seen, group_by = self._followed()
        if mark is None or not more:
            return None
        groups = Counter(
            group for each in packed.metadata(self._packed) for group in groups_of(each, group_by)
        )
        return cursor.written(mark, Seen([*seen.ids, *self.ids], Counter(seen.groups) + groups))

    def explain(self) -> str:
        """Which way the search went, and what it scanned and measured."""
        return _explained(self._layout, self._followed().steps)

    def to_dicts(self) -> list[dict[str, Any]]:
        """Each hit's id, distance, score, metadata and parts. The distance is None if it has no vector."""
        return [hit._as_dict() for hit in self]

    def to_pandas(self) -> Any:
        """A row for each hit: its id, score and distance, any parts of the score, and its fields."""
        return _frame([hit._as_row() for hit in self])

    def keys(self) -> tuple[str, ...]:
        return "hits", "cursor"

    def _json_field(self, name: str) -> Any:
        return list(map(dict, self)) if name == "hits" else super()._json_field(name)

    def _followed(self) -> Trail:
        return self._trail[0](*self._trail[1:])

    def _all(self) -> list[Hit]:
        if self._hits is None:
            found, (metric, names, fields) = self._packed, self._layout
            details, keys, metadata = (
                packed.details(found),
                packed.distances(found).tolist(),
                packed.metadata(found),
            )
            metadata = metadata if fields is None else [trimmed(each, fields) for each in metadata]
            top = 1.0 if metric == "cosine" and not details.size else 0.0
            distances, scores = details[:, 0].tolist() if details.size else keys, [top - key for key in keys]
            hits = list(map(Hit, self.ids, distances, scores, map(unpack_metadata, metadata)))
            if details.size or names != (DEFAULT_SPACE,):
                for hit, shares in zip(
                    hits, details[:, 1:].tolist() if details.size else zip(scores), strict=True
                ):
                    hit._parts = dict(zip(names, shares, strict=True))
            self._hits = hits
        return self._hits

    def __len__(self) -> int:
        return packed.count(self._packed)

    def __iter__(self) -> Iterator[Hit]:
        return iter(self._all())

    @overload
    def __getitem__(self, place: int) -> Hit: ...
    @overload
    def __getitem__(self, place: slice) -> "Hits": ...
    @overload
    def __getitem__(self, place: str) -> Any: ...
    def __getitem__(self, place: int | slice | str) -> Any:
        if isinstance(place, str):
            return self._json_field(place)
        if not isinstance(place, slice):
            return self._all()[place]
        places = range(len(self))[place]
        trail = self._trail if len(places) == len(self) else (_with_more, self._trail)
        return Hits(packed.take(self._packed, places), self._layout, trail)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hits | list | tuple) and self._all() == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hits, (self._packed, self._layout, (Trail, *self._followed()))

    def __repr__(self) -> str:
        return display.listing("Hits", list(map(repr, self[: display.MOST_ROWS])), len(self))

    def _repr_html_(self) -> str:
        rows = [hit._as_row() for hit in self[: display.MOST_ROWS]]
        return display.table(rows, display.counted(len(rows), len(self), "hits"))


def _with_more(trail: Lazy) -> Trail:
    """What a slice leaves out is still to come."""
    return trail[0](*trail[1:])._replace(more=True)


class BatchHits(JsonReady, Sequence[Hits]):
    """The hits of several queries. `trail` takes a query's number as one more argument."""

    def __init__(
        self, found: list[bytes], layout: Layout, trail: Lazy | None = None, numbers: range | None = None
    ) -> None:
        self._packed, self._layout, self._trail = found, layout, trail
        self._numbers = range(len(found)) if numbers is None else numbers

    @classmethod
    def from_hits(cls, each: Sequence[Sequence[Hit]], metric: str) -> "BatchHits":
        return cls(
            [Hits.from_hits(hits, metric)._packed for hits in each], Layout(options.metric_name(metric))
        )

    @classmethod
    def merge(cls, parts: Sequence["BatchHits"], k: int) -> "BatchHits":
        """For each query, the best k of its hits in several collections with the same metric."""
        layout = _shared_layout(parts)
        if len(set(map(len, parts))) > 1:
            raise InvalidInput(f"merge needs the same queries in every part, got {list(map(len, parts))}")
        return cls(packed.merge_many([part._packed for part in parts], whole_number(k, "k")), layout)

    @property
    def ids(self) -> list[list[Id]]:
        return packed.ids_of_each(self._packed)

    @property
    def distances(self) -> np.ndarray:
        """(queries, most hits). Where a query has fewer hits than another, its row ends in infinity."""
        if (table := packed.as_table(self._packed)) is not None:
            return table[:, 1].view(np.float64).copy()
        return self._padded([hits.distances for hits in self], np.inf)

    @property
    def scores(self) -> np.ndarray:
        if packed.as_table(self._packed) is not None:
            return (self._layout.metric == "cosine") - self.distances
        return self._padded([hits.scores for hits in self], -np.inf)

    def _padded(self, rows: list[np.ndarray], filler: float) -> np.ndarray:
        result = np.full((len(self), max(map(len, rows), default=0)), filler)
        for row, found in zip(result, rows, strict=True):
            row[: len(found)] = found
        return result

    def explain(self) -> str:
        """Which ways the queries went, and what they scanned and measured on average."""
        return self[0].explain() if self else _explained(self._layout, ())

    def to_dicts(self) -> list[list[dict[str, Any]]]:
        return [hits.to_dicts() for hits in self]

    def to_pandas(self) -> Any:
        """As for `Hits`, with each query's position in the column `query`."""
        return _frame([{"query": n} | hit._as_row() for n, hits in enumerate(self) for hit in hits], "query")

    def keys(self) -> tuple[str, ...]:
        return ("hits",)

    def _json_field(self, name: str) -> Any:
        return [hits["hits"] for hits in self] if name == "hits" else super()._json_field(name)

    def __len__(self) -> int:
        return len(self._packed)

    def __iter__(self) -> Iterator[Hits]:
        trail = self._trail
        trails = repeat(_NO_TRAIL) if trail is None else ((*trail, number) for number in self._numbers)
        return map(Hits, self._packed, repeat(self._layout), trails)

    @overload
    def __getitem__(self, place: int) -> Hits: ...
    @overload
    def __getitem__(self, place: slice) -> "BatchHits": ...
    @overload
    def __getitem__(self, place: str) -> Any: ...
    def __getitem__(self, place: int | slice | str) -> Any:
        if isinstance(place, str):
            return self._json_field(place)
        if isinstance(place, slice):
            return BatchHits(self._packed[place], self._layout, self._trail, self._numbers[place])
        found = self._packed[place]
        return Hits(
            found, self._layout, _NO_TRAIL if self._trail is None else (*self._trail, self._numbers[place])
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BatchHits | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        lines = [f"{len(hits):,} hits: {display.brief(hits.ids)}" for hits in self[: display.MOST_ROWS]]
        return display.listing("BatchHits", lines, len(self))

    def _repr_html_(self) -> str:
        first = enumerate(self[: display.MOST_ROWS // 4])
        rows = [{"query": number} | hit._as_row() for number, hits in first for hit in hits[:4]]
        total = sum(map(packed.count, self._packed))
        return display.table(rows, display.counted(len(rows), total, f"hits of {len(self):,} queries"))
