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
from pqdb.query.page.facets import NO_SUMMARY, Summary
from pqdb.results import display
from pqdb.results.hit import Hit, Words
from pqdb.results.json_ready import JsonReady, json_object
from pqdb.rows import packed
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.types import Metric
from pqdb.values.arrays import whole_number
from pqdb.values.fields import trimmed
from pqdb.values.metadata import Id, unpack_metadata


class Origin(NamedTuple):
    """What one query's hits know of their search."""

    steps: Sequence[Step] = ()
    start: cursor.Fingerprint | str | None = None  # for `cursor.following`; None if the search cannot go on
    more: bool = False
    group_by: str | None = None
    skipped: bytes = b""  # the packed hits before an offset


LazyOrigin = tuple[Any, ...]  # a function that makes an Origin, and its arguments: most hits never need one
_NO_ORIGIN = (Origin,)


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
    """The hits of one query: a sequence of `Hit`, best first. They stay valid after later writes.

    Ties go by id: ints by value, then strs by code point. `dict(hits)` gives `hits` and `cursor` with only
    the types of JSON, which is what FastAPI sends if a route returns them. It also has `total` and `facets`
    if the search asked for them.

    Example:
        >>> hits = items.search([1, 0], k=2)
        >>> hits.ids, hits.scores.round(2).tolist()
        (['boot', 'clog'], [1.0, 0.8])
        >>> items.search([1, 0], k=2, after=hits.cursor).ids
        ['sock']
    """

    __slots__ = ("_hits", "_layout", "_lazy_origin", "_packed", "_summary", "_text")

    def __init__(
        self,
        found: bytes,
        layout: Layout,
        origin: LazyOrigin = _NO_ORIGIN,
        text: str | None = None,
        summary: Summary = NO_SUMMARY,
    ) -> None:
        self._packed, self._layout, self._lazy_origin = found, layout, origin
        self._text, self._summary = text, summary
        self._hits: list[Hit] | None = None

    @classmethod
    def from_hits(cls, hits: Sequence[Hit], metric: Metric) -> "Hits":
        """Make `Hits` from single hits. Their scores follow from their distances.

        Args:
            hits: The hits, in the order that they are to have.
            metric: The metric of their distances.

        Returns:
            The hits, without a cursor.

        Raises:
            InvalidInput: The metric is "hamming", whose score needs the number of bits.

        Example:
            >>> pqdb.Hits.from_hits([pqdb.Hit("boot", 0.25, 0, {})], "cosine").scores.tolist()
            [0.75]
        """
        ids, distances = inputs.id_list([hit.id for hit in hits]), np.array([hit.distance for hit in hits])
        metadata = [inputs.packed_row(hit.metadata, row) for row, hit in enumerate(hits)]
        return cls(packed.pack(np.zeros(len(hits)), distances, ids, metadata), _layout_for(metric))

    @classmethod
    def merge(cls, parts: Sequence["Hits"], k: int) -> "Hits":
        """Merge the hits of one search in several collections.

        Args:
            parts: The hits from each collection.
            k: How many to keep.

        Returns:
            The best `k`, without a cursor.

        Raises:
            InvalidInput: There are no parts, or their metrics or the parts of their scores differ.

        Example:
            >>> hats = db.create_collection("hats", dim=2)
            >>> hats.insert("cap", [1, 0.1])
            >>> pqdb.Hits.merge([items.search([1, 0]), hats.search([1, 0])], k=2).ids
            ['boot', 'cap']
        """
        layout = _shared_layout(parts)
        return cls(packed.merge([part._packed for part in parts], whole_number(k, "k")), layout)

    @property
    def ids(self) -> list[Id]:
        """The hits' ids, as a list."""
        return packed.ids(self._packed)

    @property
    def distances(self) -> np.ndarray:
        """The hits' distances, as a float64 array."""
        details = packed.details(self._packed)
        return self._layout.reported(details[:, 0] if details.size else packed.distances(self._packed))

    @property
    def scores(self) -> np.ndarray:
        """The hits' scores, as a float64 array."""
        return packed.scores(self._packed, self._layout.best_score)

    @property
    def cursor(self) -> str | None:
        """A URL-safe str to pass as `after` for the next page. It is None on the last page."""
        _, start, more, group_by, skipped = self._origin()
        if not more or start is None:
            return None
        start = cursor.following(start, skipped, group_by) if skipped else start
        return cursor.following(start, self._packed, group_by)

    @property
    def total(self) -> int | None:
        """How many rows match the search, on all its pages. None unless it had `total=True`."""
        return self._summary.total

    @property
    def facets(self) -> dict[str, Any]:
        """Each of the search's `facets`, counted over all the rows that match."""
        return self._summary.facets or {}

    def explain(self) -> str:
        """Say which way the search went, and what it scanned and measured.

        Returns:
            A few lines for people to read. Their wording may change.

        Example:
            >>> items.search([1, 0]).explain().splitlines()[0]
            'score: default'
        """
        return _explained(self._layout, self._origin().steps)

    def to_dicts(self) -> list[dict[str, Any]]:
        """Convert the hits to plain dicts.

        Returns:
            Each hit's `id`, `distance`, `score`, `metadata` and `parts`. The distance is None for a row
            without a vector.

        Example:
            >>> items.search([1, 0], k=1, fields=[]).to_dicts()
            [{'id': 'boot', 'distance': 0.0, 'score': 1.0, 'metadata': {}, 'parts': {'default': 1.0}}]
        """
        return [hit._as_dict() for hit in self]

    def to_pandas(self) -> Any:
        """Convert the hits to a table. This needs pandas.

        Returns:
            A DataFrame with the columns `id`, `score` and `distance`, `parts.NAME` if the score has several
            parts, and one for each field. A field whose name is taken gets `metadata.` before it.

        Example:
            >>> list(items.search([1, 0], fields=["price"]).to_pandas().columns)
            ['id', 'score', 'distance', 'price']
        """
        return _frame([hit._as_row() for hit in self])

    def keys(self) -> tuple[str, ...]:
        return (
            "hits",
            "cursor",
            *(name for name, value in self._summary._asdict().items() if value is not None),
        )

    def _json_field(self, name: str) -> Any:
        if name == "facets" and name in self.keys():
            return {each: json_object(facet) for each, facet in self.facets.items()}
        return list(map(dict, self)) if name == "hits" else super()._json_field(name)

    def _origin(self) -> Origin:
        return self._lazy_origin[0](*self._lazy_origin[1:])

    def _all(self) -> list[Hit]:
        if self._hits is None:
            found, (_, names, fields, bit_count, contexts, wording) = self._packed, self._layout
            details, metadata = packed.details(found), packed.metadata(found)
            words: Iterable[Words | None] = repeat(None)
            if self._text is not None and wording is not None:
                words = zip(repeat(self._text), repeat(wording), metadata)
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
            rows = map(unpack_metadata, metadata)
            self._hits = list(map(Hit, self.ids, distances, scores, rows, parts, words))
            if contexts:
                for hit in self._hits:
                    hit.context = contexts.get(hit.id)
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
        return Hits(packed.take(self._packed, places), self._layout, origin, self._text, self._summary)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hits | list | tuple) and self._all() == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hits, (self._packed, self._layout, (Origin, *self._origin()), self._text, self._summary)

    def __repr__(self) -> str:
        return display.listing("Hits", list(map(repr, self[: display.MOST_ROWS])), len(self))

    def _repr_html_(self) -> str:
        rows = [hit._as_row() for hit in self[: display.MOST_ROWS]]
        return display.table(rows, display.counted(len(rows), len(self), "hits"))


def _with_more(origin: LazyOrigin) -> Origin:
    """What a slice leaves out is still to come."""
    return origin[0](*origin[1:])._replace(more=True)


class BatchHits(JsonReady, Sequence[Hits]):
    """The hits of several queries: a sequence of `Hits`, in the order of the queries.

    Example:
        >>> batch = items.search_many([[1, 0], [0, 1]], k=2)
        >>> batch.ids, batch.scores.shape, batch[1][0].id
        ([['boot', 'clog'], ['sock', 'clog']], (2, 2), 'sock')
    """

    def __init__(
        self,
        found: list[bytes],
        layout: Layout,
        origin: LazyOrigin | None = None,
        numbers: range | None = None,
        texts: Sequence[str] | None = None,
        summaries: Sequence[Summary] | None = None,
    ) -> None:
        """`origin` takes a query's number as one more argument."""
        self._packed, self._layout, self._lazy_origin = found, layout, origin
        self._numbers = range(len(found)) if numbers is None else numbers
        self._texts, self._summaries = texts, summaries  # by the queries' numbers

    @classmethod
    def from_hits(cls, each: Sequence[Sequence[Hit]], metric: Metric) -> "BatchHits":
        """Make `BatchHits` from single hits, as `Hits.from_hits` does.

        Args:
            each: A list of hits for each query.
            metric: The metric of their distances.

        Returns:
            The batch.

        Example:
            >>> pqdb.BatchHits.from_hits([[pqdb.Hit("boot", 0.25, 0, {})], []], "cosine").ids
            [['boot'], []]
        """
        return cls([Hits.from_hits(hits, metric)._packed for hits in each], _layout_for(metric))

    @classmethod
    def merge(cls, parts: Sequence["BatchHits"], k: int) -> "BatchHits":
        """Merge the hits of the same queries in several collections.

        Args:
            parts: The batch from each collection.
            k: How many hits to keep for each query.

        Returns:
            The best `k` of each query.

        Raises:
            InvalidInput: There are no parts, or they differ in their metrics or their numbers of queries.

        Example:
            >>> hats = db.create_collection("hats", dim=2)
            >>> hats.insert("cap", [1, 0.1])
            >>> pqdb.BatchHits.merge([each.search_many([[1, 0]]) for each in (items, hats)], k=2).ids
            [['boot', 'cap']]
        """
        layout = _shared_layout(parts)
        if len(set(map(len, parts))) > 1:
            raise InvalidInput(f"merge needs the same queries in every part, got {list(map(len, parts))}")
        return cls(packed.merge_many([part._packed for part in parts], whole_number(k, "k")), layout)

    @property
    def ids(self) -> list[list[Id]]:
        """A list of ids for each query."""
        return packed.ids_of_each(self._packed)

    @property
    def distances(self) -> np.ndarray:
        """An array with a row for each query. A row with fewer hits than another ends in infinity."""
        if (table := packed.as_table(self._packed)) is not None:
            return self._layout.reported(table[:, 1].view(np.float64))
        return self._padded([hits.distances for hits in self], np.inf)

    @property
    def scores(self) -> np.ndarray:
        """An array with a row for each query. A row with fewer hits than another ends in minus infinity."""
        if (table := packed.as_table(self._packed)) is not None:
            return self._layout.best_score - table[:, 1].view(np.float64)
        return self._padded([hits.scores for hits in self], -np.inf)

    def _padded(self, rows: list[np.ndarray], filler: float) -> np.ndarray:
        result = np.full((len(self), max(map(len, rows), default=0)), filler)
        for row, found in zip(result, rows, strict=True):
            row[: len(found)] = found
        return result

    def explain(self) -> str:
        """Say which ways the queries went, and what they scanned and measured on average.

        Returns:
            A few lines for people to read. Their wording may change.

        Example:
            >>> items.search_many([[1, 0], [0, 1]]).explain().splitlines()[0]
            'score: default'
        """
        return self[0].explain() if self else _explained(self._layout, ())

    def to_dicts(self) -> list[list[dict[str, Any]]]:
        """Convert the hits to plain dicts.

        Returns:
            For each query, what `Hits.to_dicts` gives.

        Example:
            >>> [hits[0]["id"] for hits in items.search_many([[1, 0], [0, 1]]).to_dicts()]
            ['boot', 'sock']
        """
        return [hits.to_dicts() for hits in self]

    def to_pandas(self) -> Any:
        """Convert the hits to one table. This needs pandas.

        Returns:
            A DataFrame as from `Hits.to_pandas`, with each query's position in the column `query`.

        Example:
            >>> items.search_many([[1, 0], [0, 1]], k=2).to_pandas()["query"].tolist()
            [0, 0, 1, 1]
        """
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
        if self._texts is None and self._summaries is None:
            return map(Hits, self._packed, repeat(self._layout), origins)
        return (self[place] for place in range(len(self)))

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
            shared = self._layout, self._lazy_origin, self._numbers[place], self._texts, self._summaries
            return BatchHits(self._packed[place], *shared)
        found, number = self._packed[place], self._numbers[place]
        return Hits(
            found,
            self._layout,
            _NO_ORIGIN if self._lazy_origin is None else (*self._lazy_origin, number),
            self._texts[number] if self._texts else None,
            self._summaries[number] if self._summaries else NO_SUMMARY,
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
