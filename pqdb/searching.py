"""The half of a collection's API that finds rows by their vectors."""

import itertools
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pqdb import inputs
from pqdb.arrays import whole_number
from pqdb.errors import InvalidInput, NotFound, UnknownFieldWarning
from pqdb.query import engine, matching, products, request
from pqdb.query.engine import Lists
from pqdb.query.filters import Filter
from pqdb.query.paging import Pager
from pqdb.query.plan import Need
from pqdb.query.request import Request
from pqdb.results import BatchHits, Evaluation, Hits
from pqdb.storage.view import View, view_of
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import Id

if TYPE_CHECKING:
    from pqdb.database import Database

Result = TypeVar("Result")
_FLOAT32 = np.dtype(np.float32)
_EVALUATION_QUERIES, _EVALUATION_SECONDS = 1000, 0.15


class Searchable:
    def __init__(self, database: "Database", name: str) -> None:
        self._database, self.name = database, name

    def _read(self, work: Callable[[Transaction, View], Result]) -> Result:
        environment = self._database._environment
        return environment.read(lambda txn: work(txn, view_of(environment, txn, self.name)))

    def search(
        self,
        query: Any,
        k: int = 10,
        *,
        where: Any = None,
        among: Any = None,
        exclude: Any = None,
        recall: float | None = None,
        exact: bool = False,
        diversity: float = 0.0,
        group_by: str | None = None,
        per_group: int = 1,
        nprobe: int | None = None,
        candidates: int | None = None,
    ) -> Hits:
        """The k nearest rows that meet `where`, are in `among` and are not in `exclude`."""
        environment = self._database._environment
        if (
            where is among is exclude is group_by is None
            and exact is False
            and type(k) is type(per_group) is int
            and (recall is None or type(recall) is float)
            and (nprobe is None or type(nprobe) is int)
            and (candidates is None or type(candidates) is int)
            and type(diversity) is float
            and not diversity
            and per_group == 1
        ):
            return environment.read(self._look_up, query, (k, recall, nprobe, candidates))
        options = {"where": where, "among": among, "exclude": exclude, "recall": recall, "exact": exact}
        options |= {"diversity": diversity, "group_by": group_by, "per_group": per_group}
        asked = inputs.request(k, options | {"nprobe": nprobe, "candidates": candidates})
        return self._read(
            lambda txn, view: self._run(txn, view, inputs.query(query, view.settings), asked)[0]
        )

    def _look_up(self, txn: Transaction, query: Any, options: tuple[Any, ...]) -> Hits:
        """A plain search. Its options are checked once for each view, and a float32 query by the kernel."""
        view = view_of(self._database._environment, txn, self.name)
        settings, lookup = view.settings, view.lookups.get(options)
        if lookup is None:
            k, recall, nprobe, candidates = options
            asked = inputs.request(k, {"recall": recall, "nprobe": nprobe, "candidates": candidates})
            self._check(txn, view, asked)
            lookup = request.lookup(txn, view, Need(asked.k, recall, None, 0, nprobe, candidates))
            if lookup is None:
                return self._run(txn, view, inputs.query(query, settings), asked)[0]
            view.lookups[options] = lookup
        if type(query) is not np.ndarray or query.dtype is not _FLOAT32 or query.shape != lookup.shape:
            query = inputs.query(query, settings)[0]
        try:
            return Hits(lookup(txn, view, query), settings.metric)
        except InvalidInput:
            inputs.query(query, settings)  # says what is wrong with it
            raise

    def search_many(
        self,
        queries: Any,
        k: int = 10,
        *,
        threads: int | None = None,
        exclude_each: Any = None,
        parts: int = 1,
        **options: Any,
    ) -> BatchHits:
        """`search` for each query, on all cores unless `threads` says otherwise.

        If the collection is one of several random `parts`, the recall target is for their merged hits.
        """
        asked = inputs.request(k, options)
        asked.parts = whole_number(parts, "parts")
        threads = None if threads is None else whole_number(threads, "threads", 1, 1024)
        if exclude_each is not None:
            if inputs.is_one_id(exclude_each):
                raise InvalidInput("exclude_each must hold one list of ids for each query")
            exclude_each = [inputs.id_list(ids, f"exclude_each[{i}]") for i, ids in enumerate(exclude_each)]

        def search(txn: Transaction, view: View) -> BatchHits:
            rows, each = inputs.vectors(queries, view.settings, "queries"), None
            if exclude_each is not None:
                if len(exclude_each) != len(rows):
                    raise InvalidInput(f"exclude_each has {len(exclude_each)} lists for {len(rows)} queries")
                each = request.lists_of(txn, view, exclude_each)
            return self._run(txn, view, rows, asked, each, threads)

        return self._read(search)

    def recommend(self, like: Any, unlike: Any = (), k: int = 10, **options: Any) -> Hits:
        """Search near the examples in `like` and away from those in `unlike`: ids, or rows of vectors."""
        asked = inputs.request(k, options)
        examples = {
            "like": inputs.examples(like, "like"),
            "unlike": inputs.examples(() if unlike is None else unlike, "unlike"),
        }
        if not len(examples["like"]):
            raise InvalidInput("like is empty; recommend needs at least one example")
        asked.is_blend = sum(map(len, examples.values())) > 1
        asked.exclude = [
            *asked.exclude,
            *(id for each in examples.values() if isinstance(each, list) for id in each),
        ]

        def recommend(txn: Transaction, view: View) -> Hits:
            means = []
            for name, given in examples.items():
                if isinstance(given, list):
                    rows = view.vectors(txn, self._known_slots(txn, view, given, name))
                else:
                    rows = inputs.vectors(given, view.settings, name)
                means += [rows.mean(axis=0, dtype=np.float64)] if len(rows) else []
            query = means[0] + (means[0] - means[-1]) / 2
            return self._run(txn, view, inputs.vectors(query, view.settings, "the examples' mean"), asked)[0]

        return self._read(recommend)

    def within(
        self,
        query: Any,
        *,
        max_distance: float | None = None,
        min_score: float | None = None,
        where: Any = None,
    ) -> Hits:
        """Exactly the rows in range, the bound included."""
        node = inputs.where_filter(where)

        def within(txn: Transaction, view: View) -> Hits:
            self._require_vectors(view, "within()")
            self._warn_of_unknown(txn, view, node)
            metric, row = view.settings.metric, inputs.query(query, view.settings)[0]
            limit = inputs.distance_limit(metric, max_distance, min_score)
            return Hits(request.within(txn, view, row, limit, node), metric)

        return self._read(within)

    def neighbors(
        self, k: int = 10, *, threads: int | None = None, **options: Any
    ) -> Iterator[tuple[Id, Hits]]:
        """Every row's id and its nearest other rows. `where` and the other options restrict the hits."""
        asked = inputs.request(k, options)
        asked.like_rows = True
        threads = None if threads is None else whole_number(threads, "threads", 1, 1024)
        self._read(lambda txn, view: self._check(txn, view, asked))

        def search(txn: Transaction, view: View, slots: np.ndarray) -> Iterator[tuple[Id, Hits]]:
            found = request.run(txn, view, view.vectors(txn, slots), asked, Lists.one_each(slots), threads)
            return zip(
                view.records(txn, slots)[0],
                map(Hits, found, itertools.repeat(view.settings.metric)),
                strict=True,
            )

        return itertools.chain.from_iterable(self._pages(None, search, 1 + asked.k, by_cell=True))

    def duplicates(
        self, *, max_distance: float | None = None, min_score: float | None = None
    ) -> Iterator[tuple[Id, Id, float]]:
        """Exactly the pairs of rows in range, each once. Every pair is compared."""
        view = self._read(lambda _, view: view)
        self._require_vectors(view, "duplicates()")
        metric, is_small = view.settings.metric, engine.stays_plain(view)
        limit = inputs.distance_limit(metric, max_distance, min_score)

        def page(txn: Transaction, view: View, slots: np.ndarray) -> tuple[int, list[Id], np.ndarray]:
            return int(slots[-1]) + 1, view.records(txn, slots)[0], view.vectors(txn, slots)

        def pairs() -> Iterator[tuple[Id, Id, float]]:
            for end, ids, left in self._pages(None, page):
                for _, others, right in itertools.chain(
                    [(end, ids, left)], self._pages(None, page, start=end)
                ):
                    for this, that, distance in products.close_pairs(metric, left, right, limit, is_small):
                        yield ids[this], others[that], distance

        return pairs()

    def evaluate(self, queries: Any = None, k: int = 10, **options: Any) -> Evaluation:
        """Recall and latency of `search` against exact search.

        By default the queries are stored rows, each of which leaves itself out.
        """
        asked = inputs.request(k, options)
        options |= {
            name: getattr(asked, name) for name in ("among", "exclude") if options.get(name) is not None
        }
        with self._database.snapshot():
            rows, own, exact = self._read(lambda txn, view: self._exact_answers(txn, view, queries, asked))
            rounds: list[float] = []  # the first checks the blocks that it touches, and short ones are noisy
            while len(rounds) < 2 or (len(rounds) < 8 and sum(rounds[1:]) < _EVALUATION_SECONDS):
                started = time.perf_counter()
                found = [self.search(row, asked.k + (own is not None), **options) for row in rows]
                rounds.append(time.perf_counter() - started)
            if own is not None:
                found = list(self._read(lambda txn, view: self._run(txn, view, rows, asked, own)))
        return Evaluation.of(found, exact, min(rounds), asked.k)

    def _exact_answers(
        self, txn: Transaction, view: View, queries: Any, asked: Request
    ) -> tuple[np.ndarray, Lists | None, BatchHits]:
        self._require_vectors(view, "evaluate()")
        if queries is None:
            slots = np.flatnonzero(view.live(txn))
            slots = np.random.default_rng(1).choice(
                slots, min(len(slots), _EVALUATION_QUERIES), replace=False
            )
            rows, own, asked.like_rows = view.vectors(txn, slots), Lists.one_each(slots), True
        else:
            rows, own = inputs.vectors(queries, view.settings, "queries"), None
        if not len(rows):
            raise InvalidInput("evaluate needs queries, or stored rows to use as queries")
        return rows, own, self._run(txn, view, rows, asked.exactly(), own)

    def _run(
        self,
        txn: Transaction,
        view: View,
        queries: np.ndarray,
        asked: Request,
        each: Lists | None = None,
        threads: int | None = None,
    ) -> BatchHits:
        self._check(txn, view, asked)
        return BatchHits(request.run(txn, view, queries, asked, each, threads), view.settings.metric)

    def _check(self, txn: Transaction, view: View, asked: Request) -> None:
        if asked.exact or asked.recall is not None:
            self._require_vectors(view, "exact=True" if asked.exact else "recall=")
        self._warn_of_unknown(txn, view, asked.where, asked.group_by)

    def _require_vectors(self, view: View, call: str) -> None:
        if view.settings.keep == "codes":
            raise InvalidInput(
                f"the vectors of {self.name!r} were dropped",
                advice=f"{call} needs the vectors, which drop_vectors() removed",
            )

    @staticmethod
    def _known_slots(txn: Transaction, view: View, ids: Sequence[Id], name: str) -> np.ndarray:
        slots = view.find(txn, ids)
        if len(slots) and slots.min() < 0:
            row = int(slots.argmin())
            raise NotFound(f"there is no row with the id {ids[row]!r}", argument=name, row=row)
        return slots

    @staticmethod
    def _warn_of_unknown(
        txn: Transaction, view: View, where: Filter | None, field: str | None = None
    ) -> None:
        fields = ([] if where is None else matching.named_fields(where)) + ([] if field is None else [field])
        if fields and view.count and (problem := matching.unknown_fields(txn, view, fields)):
            frame, level = sys._getframe(), 1
            while frame.f_back and frame.f_globals["__name__"].startswith("pqdb."):
                frame, level = frame.f_back, level + 1
            warnings.warn(problem, UnknownFieldWarning, stacklevel=level)

    def _pages(
        self,
        where: Filter | None,
        work: Callable[[Transaction, View, np.ndarray], Result],
        records_a_row: int = 1,
        start: int = 0,
        by_cell: bool = False,
    ) -> Iterator[Result]:
        """`work` on pages of the matching slots: in order from `start`, or with near rows together."""

        def begin(txn: Transaction, view: View) -> Pager:
            self._warn_of_unknown(txn, view, where)
            return Pager(view, where, records_a_row, start, view.slots_by_cell(txn) if by_cell else None)

        def page(txn: Transaction, view: View) -> list[Result]:
            slots = pager.next_slots(txn, view)
            return [work(txn, view, slots)] if len(slots) else []

        def pages() -> Iterator[Result]:
            while not pager.is_done:
                yield from self._read(page)

        pager = self._read(begin)
        return pages()
