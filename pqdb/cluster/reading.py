"""The half of a sharded collection's API that reads: ask the shards, and merge their answers."""

import dataclasses
import functools
import sys
import time
import uuid
import warnings
from collections.abc import Iterator
from operator import methodcaller
from typing import Any

import numpy as np

from pqdb import inputs
from pqdb.arrays import whole_number
from pqdb.cluster import variety, worker
from pqdb.cluster.dispatch import Dispatcher
from pqdb.cluster.layout import Batch, Layout, ids_by_shard
from pqdb.errors import InvalidInput, NotFound, UnknownFieldWarning
from pqdb.query import matching
from pqdb.query.variety import pool_size
from pqdb.results import BatchHits, Evaluation, Hits, Info, Record
from pqdb.values.metadata import Id

_EVALUATION_QUERIES, _TIMED_QUERIES = 1000, 20
_VARIED_AT_ONCE = 64  # queries, whose hits' vectors come to the client


class ShardReader:
    def __init__(self, dispatcher: Dispatcher, path: str, layout: Layout) -> None:
        self.path, self._dispatcher, self._layout = path, dispatcher, layout
        self._shards, self._settings = layout.shards(path), layout.settings
        self._known_fields: set[str] = set()

    def _everywhere(self, work: Any, payload_bytes: int = 0) -> list[Any]:
        return self._dispatcher.each(dict.fromkeys(self._shards, work), payload_bytes)

    def _by_id(self, ids: list[Id], work_for: Any) -> list[Any]:
        """The work that `work_for` makes of each shard's ids, on the shards that have any."""
        parts = zip(self._shards, ids_by_shard(ids, len(self._shards)), strict=True)
        return self._dispatcher.each({shard: work_for(own) for shard, own in parts if own}, 16 * len(ids))

    def _unknown_field(self, fields: list[str]) -> tuple[int, str | None]:
        """The row count and a message, if no shard has ever had one of the fields."""
        if not (fields := [field for field in fields if field not in self._known_fields]):
            return 0, None
        answers = self._everywhere(functools.partial(worker.unknown_fields, fields=fields))
        unknown = [field for field in fields if all(field in problems for _, problems in answers)]
        self._known_fields |= set(fields).difference(unknown)
        fullest = max(answers, key=lambda answer: answer[0])[1]
        return sum(count for count, _ in answers), fullest[unknown[0]] if unknown else None

    def _check_filter(self, where: Any, *more_fields: str | None) -> None:
        node = inputs.where_filter(where)
        fields = [] if node is None else matching.named_fields(node)
        count, problem = self._unknown_field(fields + [field for field in more_fields if field is not None])
        if count and problem:
            frame, level = sys._getframe(), 1
            while frame.f_back and frame.f_globals["__name__"].startswith("pqdb."):
                frame, level = frame.f_back, level + 1
            warnings.warn(problem, UnknownFieldWarning, stacklevel=level)

    def _checked(self, k: int, options: dict[str, Any]) -> dict[str, Any]:
        """The options that were given, k among them, in a form that can be sent."""
        asked = inputs.request(k, options)
        self._check_filter(options.get("where"), asked.group_by)
        given = {name: getattr(asked, name) for name, value in options.items() if value is not None}
        return given | {"k": asked.k, "where": options.get("where")}

    # Rows

    def get(self, ids: Any) -> Any:
        """A Record for each id, or None for an unknown one. One id gives one record."""
        wanted = inputs.id_list(ids)
        parts = self._by_id(wanted, lambda own: methodcaller("get", own))
        found = {record.id: record for part in parts for record in part if record}
        return found.get(wanted[0]) if inputs.is_one_id(ids) else list(map(found.get, wanted))

    def __contains__(self, id: Any) -> bool:
        return self.get(inputs.checked_id(id, "id")) is not None

    def count(self, where: Any = None) -> int:
        self._check_filter(where)
        return sum(self._everywhere(methodcaller("count", where)))

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True

    def _pages(self, where: Any, limit: int) -> Iterator[Batch]:
        for shard in self._shards:
            scan, after = uuid.uuid4().hex, None
            while True:
                work = functools.partial(worker.page, scan=scan, after=after, where=where, limit=limit)
                (page,) = self._dispatcher.each({shard: work})
                if not page.ids:
                    break
                after = page.ids[-1]
                yield page

    def scan(self, *, where: Any = None) -> Iterator[Record]:
        """Every matching record, a shard at a time, in bounded memory."""
        self._check_filter(where)
        return (
            record
            for page in self._pages(where, worker.PAGE_ROWS)
            for record in map(Record, page.ids, page.vectors, page.metadata or ())
        )

    def __iter__(self) -> Iterator[Record]:
        return self.scan()

    def shard_info(self) -> dict[tuple[str, str], Info]:
        """Each shard's figures, by its worker's name and its folder."""
        places = [(shard.worker, shard.folder) for shard in self._shards]
        return dict(zip(places, self._everywhere(methodcaller("info")), strict=True))

    def info(self) -> Info:
        """Totals of rows, cells and bytes, the lowest recall, and the rest from the least trained shard."""
        parts = list(self.shard_info().values())
        least = min(parts, key=lambda part: part.trainings if part.trained else -1)
        return dataclasses.replace(
            least,
            name=self.path,
            count=sum(part.count for part in parts),
            nlist=least.nlist and sum(part.nlist or 0 for part in parts),
            recall=min(part.recall for part in parts),
            disk_bytes=sum(part.disk_bytes for part in parts),
        )

    # Searching

    def search(self, query: Any, k: int = 10, **options: Any) -> Hits:
        """The k nearest rows of all shards, with the options of `Collection.search`."""
        return self._search(inputs.query(query, self._settings), None, **self._checked(k, options))[0]

    def search_many(
        self,
        queries: Any,
        k: int = 10,
        *,
        threads: int | None = None,
        exclude_each: Any = None,
        **options: Any,
    ) -> BatchHits:
        """`search` for each query, in one round trip. `threads` is for each shard."""
        rows = inputs.vectors(queries, self._settings, "queries")
        if exclude_each is not None:
            if inputs.is_one_id(exclude_each):
                raise InvalidInput("exclude_each must hold one list of ids for each query")
            exclude_each = [inputs.id_list(ids, f"exclude_each[{i}]") for i, ids in enumerate(exclude_each)]
            if len(exclude_each) != len(rows):
                raise InvalidInput(f"exclude_each has {len(exclude_each)} lists for {len(rows)} queries")
        threads = None if threads is None else whole_number(threads, "threads", 1, 1024)
        return self._search(rows, exclude_each, threads=threads, **self._checked(k, options))

    def _merged(self, queries: np.ndarray, each: list[list[Id]] | None, k: int, **options: Any) -> BatchHits:
        listed = sum(map(len, [options.get("among", ()), options.get("exclude", ()), *(each or ())]))
        options |= {"exclude_each": each, "parts": len(self._shards)}
        work = functools.partial(worker.search_many, queries=queries, k=k, **options)
        return BatchHits.merge(self._everywhere(work, queries.nbytes + 16 * listed), k)

    def _search(
        self,
        queries: np.ndarray,
        each: list[list[Id]] | None,
        k: int,
        diversity: float = 0.0,
        group_by: str | None = None,
        per_group: int = 1,
        **options: Any,
    ) -> BatchHits:
        if group_by is None and not diversity:
            return self._merged(queries, each, k, **options)
        metric, pool = self._settings.metric, pool_size(k) if diversity else k
        fetched = pool if group_by is None else variety.fetch_size(pool)
        each = each or [[]] * len(queries)

        def more(number: int, condition: dict[str, Any], taken: list[Id]) -> Hits:
            narrower = options | {"where": {"$and": [options["where"] or {}, condition]}}
            return self._merged(queries[[number]], [each[number] + taken], fetched, **narrower)[0]

        results: list[Any] = []
        for start in range(0, len(queries), _VARIED_AT_ONCE):
            part = slice(start, start + _VARIED_AT_ONCE)
            found: list[Any] = list(self._merged(queries[part], each[part], fetched, **options))
            if group_by is not None:
                found = [
                    variety.grouped(hits, functools.partial(more, number), pool, group_by, per_group)
                    for number, hits in enumerate(found, start)
                ]
            if diversity:
                found = self._diversified(found, k, diversity)
            results += found
        return BatchHits.from_hits(results, metric)

    def _diversified(self, pools: list[Any], k: int, diversity: float) -> list[Any]:
        records = self.get(list({hit.id for pool in pools for hit in pool}))
        vectors = {record.id: record.vector for record in records if record}
        pools = [[hit for hit in pool if hit.id in vectors] for pool in pools]  # not deleted since the search
        metric = self._settings.metric
        return [
            pool
            and variety.diversified(pool, np.stack([vectors[hit.id] for hit in pool]), metric, k, diversity)
            for pool in pools
        ]

    def recommend(self, like: Any, unlike: Any = (), k: int = 10, **options: Any) -> Hits:
        """As `Collection.recommend`; the examples may lie on any shards."""
        checked, means = self._checked(k, options), []
        for name, given in (("like", like), ("unlike", () if unlike is None else unlike)):
            examples = inputs.examples(given, name)
            if name == "like" and not len(examples):
                raise InvalidInput("like is empty; recommend needs at least one example")
            if isinstance(examples, list):
                checked["exclude"] = [*checked.get("exclude", ()), *examples]
                examples = self._vectors_of(examples, name)
            if len(examples):
                means.append(inputs.vectors(examples, self._settings, name).mean(axis=0, dtype=np.float64))
        query = inputs.vectors(means[0] + (means[0] - means[-1]) / 2, self._settings, "the examples' mean")
        return self._search(query, None, **checked)[0]

    def _vectors_of(self, ids: list[Id], name: str) -> np.ndarray:
        records = self.get(ids)
        for row, record in enumerate(records):
            if record is None:
                raise NotFound(f"{name}, row {row}: there is no row with the id {ids[row]!r}")
        return np.array([record.vector for record in records])

    def within(
        self,
        query: Any,
        *,
        max_distance: float | None = None,
        min_score: float | None = None,
        where: Any = None,
    ) -> Hits:
        """Exactly the rows in range, the bound included."""
        row = inputs.query(query, self._settings)[0]
        bound = {"max_distance": max_distance, "min_score": min_score}
        inputs.distance_limit(self._settings.metric, **bound)
        self._check_filter(where)
        parts = self._everywhere(methodcaller("within", row, where=where, **bound))
        return Hits.merge(parts, max(1, sum(map(len, parts))))

    def neighbors(
        self, k: int = 10, *, threads: int | None = None, **options: Any
    ) -> Iterator[tuple[Id, Hits]]:
        """Every row's id and its nearest other rows, through the client. See also `write_neighbors`."""
        checked = self._checked(k, options)
        checked["threads"] = None if threads is None else whole_number(threads, "threads", 1, 1024)

        def pairs() -> Iterator[tuple[Id, Hits]]:
            for ids, vectors, _ in self._pages(None, worker.queries_a_page(checked["k"])):
                yield from zip(ids, self._search(vectors, [[id] for id in ids], **checked), strict=True)

        return pairs()

    def evaluate(self, queries: Any = None, k: int = 10, **options: Any) -> Evaluation:
        """As `Collection.evaluate`, for the merged hits. Latency includes the round trip through Dask."""
        checked, each = self._checked(k, options), None
        if queries is None:
            work = functools.partial(worker.sample, count=-(-_EVALUATION_QUERIES // len(self._shards)))
            records = [record for part in self._everywhere(work) for record in part]
            queries, each = [record.vector for record in records], [[record.id] for record in records]
        rows = inputs.vectors(queries, self._settings, "queries")
        if not len(rows):
            raise InvalidInput("evaluate needs queries, or stored rows to use as queries")
        exactly: dict[str, Any] = checked | {"exact": True}
        exact = self._search(rows, each, **exactly)
        found = self._search(rows, each, **checked)
        timed, started = rows[:_TIMED_QUERIES], time.perf_counter()
        for row in timed:
            self._search(row[None], None, **checked)
        seconds = (time.perf_counter() - started) * len(rows) / len(timed)
        return Evaluation.of(found, exact, seconds, checked["k"])
