"""What searches return. All of it is copied out of the store, so it stays valid after later writes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple, overload

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.inputs import options
from pqdb.query import cursor
from pqdb.query.found import Layout, Step, described
from pqdb.results import display
from pqdb.results.json_ready import JsonReady, finite_or_none
from pqdb.results.row import Row
from pqdb.rows import packed
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.values.arrays import whole_number
from pqdb.values.fields import trimmed
from pqdb.values.metadata import Id, unpack_metadata


class Origin(NamedTuple):
    """What one query's hits know of their search."""

    steps: Sequence[Step] = ()
    start: cursor.Fingerprint | str | None = None  # for `cursor.following`; None if the search cannot go on
    more: bool = False
    group_by: str | None = None


LazyOrigin = tuple[Any, ...]  # a function that makes an Origin, and its arguments: most hits never need one
_NO_ORIGIN = (Origin,)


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


def _layout_for(metric: Any) -> Layout:
    if options.metric_name(metric) == "hamming":
        raise InvalidInput("a Hamming score depends on the number of bits, which from_hits does not know")
    return Layout(options.metric_name(metric))


def _shared_layout(parts: Sequence["Hits"] | Sequence["BatchHits"]) -> Layout:
    metrics = sorted({part._layout.metric for part in parts})
    if len(metrics) != 1:
        raise InvalidInput(f"merge needs at least one part, all with the same metric, got {metrics}")
    if len({part._layout.bit_count for part in parts}) > 1:
        raise InvalidInput("merge needs hits of hashes with the same number of bits")
    each = (
        hits for part in parts for hits in ([part._packed] if isinstance(part, Hits) else part._packed[:1])
    )
    if len({packed.details(hits).shape[1] for hits in each if packed.count(hits)}) > 1:
        raise InvalidInput("merge needs hits whose scores have the same parts")
    return parts[int(np.argmax(list(map(len, parts))))]._layout


class Hits(JsonReady, Sequence[Hit]):
    """One query's hits, best first. `dict(hits)` is their JSON form: the `hits` and the `cursor`."""

    __slots__ = ("_hits", "_layout", "_lazy_origin", "_packed")

    def __init__(self, found: bytes, layout: Layout, origin: LazyOrigin = _NO_ORIGIN) -> None:
        self._packed, self._layout, self._lazy_origin = found, layout, origin
        self._hits: list[Hit] | None = None

    @classmethod
    def from_hits(cls, hits: Sequence[Hit], metric: str) -> "Hits":
        """The hits in the order given; scores follow from their distances."""
        ids, distances = inputs.id_list([hit.id for hit in hits]), np.array([hit.distance for hit in hits])
        metadata = [inputs.packed_row(hit.metadata, row) for row, hit in enumerate(hits)]
        return cls(packed.pack(np.zeros(len(hits)), distances, ids, metadata), _layout_for(metric))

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
        return self._layout.reported(details[:, 0] if details.size else packed.distances(self._packed))

    @property
    def scores(self) -> np.ndarray:
        return packed.scores(self._packed, self._layout.best_score)

    @property
    def cursor(self) -> str | None:
        """For `after=`, to get the next page. None on the last one."""
        _, start, more, group_by = self._origin()
        return cursor.following(start, self._packed, group_by) if more and start is not None else None

    def explain(self) -> str:
        """Which way the search went, and what it scanned and measured."""
        return _explained(self._layout, self._origin().steps)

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

    def _origin(self) -> Origin:
        return self._lazy_origin[0](*self._lazy_origin[1:])

    def _all(self) -> list[Hit]:
        if self._hits is None:
            found, (_, names, fields, bit_count) = self._packed, self._layout
            details, metadata = packed.details(found), packed.metadata(found)
            if fields is not None:
                metadata = [trimmed(each, fields) for each in metadata]
            scores = packed.scores(found, self._layout.best_score).tolist()
            if details.size:
                distances, shares = details[:, 0].tolist(), details[:, 1:].tolist()
            else:
                distances, shares = packed.distances(found).tolist(), zip(scores)
            if bit_count:
                distances = self.distances.tolist()
            parts: Iterable[dict[str, float] | None] = repeat(None)
            if names != (DEFAULT_SPACE,):
                parts = [dict(zip(names, own, strict=True)) for own in shares]
            self._hits = list(map(Hit, self.ids, distances, scores, map(unpack_metadata, metadata), parts))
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
        origin = self._lazy_origin if len(places) == len(self) else (_with_more, self._lazy_origin)
        return Hits(packed.take(self._packed, places), self._layout, origin)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hits | list | tuple) and self._all() == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hits, (self._packed, self._layout, (Origin, *self._origin()))

    def __repr__(self) -> str:
        return display.listing("Hits", list(map(repr, self[: display.MOST_ROWS])), len(self))

    def _repr_html_(self) -> str:
        rows = [hit._as_row() for hit in self[: display.MOST_ROWS]]
        return display.table(rows, display.counted(len(rows), len(self), "hits"))


def _with_more(origin: LazyOrigin) -> Origin:
    """What a slice leaves out is still to come."""
    return origin[0](*origin[1:])._replace(more=True)


class BatchHits(JsonReady, Sequence[Hits]):
    """The hits of several queries. `origin` takes a query's number as one more argument."""

    def __init__(
        self,
        found: list[bytes],
        layout: Layout,
        origin: LazyOrigin | None = None,
        numbers: range | None = None,
    ) -> None:
        self._packed, self._layout, self._lazy_origin = found, layout, origin
        self._numbers = range(len(found)) if numbers is None else numbers

    @classmethod
    def from_hits(cls, each: Sequence[Sequence[Hit]], metric: str) -> "BatchHits":
        return cls([Hits.from_hits(hits, metric)._packed for hits in each], _layout_for(metric))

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
            return self._layout.reported(table[:, 1].view(np.float64))
        return self._padded([hits.distances for hits in self], np.inf)

    @property
    def scores(self) -> np.ndarray:
        if (table := packed.as_table(self._packed)) is not None:
            return self._layout.best_score - table[:, 1].view(np.float64)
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
        origin = self._lazy_origin
        origins = repeat(_NO_ORIGIN) if origin is None else ((*origin, number) for number in self._numbers)
        return map(Hits, self._packed, repeat(self._layout), origins)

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
            return BatchHits(self._packed[place], self._layout, self._lazy_origin, self._numbers[place])
        found = self._packed[place]
        return Hits(
            found,
            self._layout,
            _NO_ORIGIN if self._lazy_origin is None else (*self._lazy_origin, self._numbers[place]),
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
