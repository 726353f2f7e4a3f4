"""A collection: rows of an id, vectors and metadata. The work of its calls is in `operations`."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, TypeVar, overload

from pqdb import inputs
from pqdb.connection import Connection
from pqdb.errors import Error, TrainingWarning
from pqdb.indexes.ivfpq.training.trainer import Trainer
from pqdb.indexes.text import settings as text_settings
from pqdb.inputs.options import Space, index_settings
from pqdb.inputs.options import request as checked_request
from pqdb.maintenance import upkeep
from pqdb.operations import (
    browsing,
    describing,
    duplicates,
    evaluating,
    reading,
    recommending,
    schema,
    searching,
    training,
    updating,
    writing,
)
from pqdb.query import slips
from pqdb.query.local import Local
from pqdb.results import summaries
from pqdb.results.hits import BatchHits, Hits
from pqdb.results.records import Evaluation, Health, Info, Observation, Record
from pqdb.rows.access import Place, view_of
from pqdb.rows.index import Progress
from pqdb.values.metadata import Id, unpack_metadata

Result = TypeVar("Result")


class Collection:
    """A handle on a name in a database. It is cheap, safe to share among threads, and can be pickled."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self.name = connection, name

    def __repr__(self) -> str:
        try:
            outline = self._read(describing.outline)
        except Error as error:  # a handle outlives its database, and debuggers print it then too
            outline = str(error)
        return f"<pqdb.Collection {self.name!r} in {str(self._connection.path)!r}: {outline}>"

    def _repr_html_(self) -> str | None:
        """None has the notebook use `repr`."""
        try:
            lines = summaries.facts(self.info())
        except Error:
            return None
        return summaries.as_html("pqdb.Collection", lines | {"path": str(self._connection.path)})

    def _read(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(local, *arguments)` under a transaction."""
        environment, name = self._connection.environment, self.name
        return environment.read(
            lambda txn: work(Local(txn, view_of(environment, txn, name), name), *arguments)
        )

    def _write(
        self, work: writing.Work, progress: Progress | None = None, *, ids: Any = None, now: bool = False
    ) -> int:
        """Commit `work`, and then see to the upkeep. Returns how many rows it changed.

        A write of a few `ids` may share its commit with those of other threads.
        """
        connection, environment, name = self._connection, self._connection.environment, self.name
        start = upkeep.Cost.since(environment)
        written, rows, warning = connection.write(
            lambda txn: work(Local(txn, view_of(environment, txn, name), name)),
            shared=progress is None and writing.are_few(ids),
        )
        place = Place(environment, written.head.number, connection.sync, name)
        with connection.timed():
            upkeep.after_write(place, written, rows, upkeep.Cost.since(environment, start), progress, now)
        if warning:
            warnings.warn(warning, TrainingWarning, stacklevel=3)
        return rows

    def _definition(self) -> dict[str, Any]:
        return self._read(describing.definition)

    def _train(self, call: str, plan: Callable[[Local], training.Tasks], progress: Progress | None) -> None:
        environment, progress = self._connection.for_writing(), inputs.callback(progress)
        environment.require_plain_thread(call)
        head, tasks = self._read(lambda local: (local.view.head, plan(local)))
        place = Place(environment, head.number, self._connection.sync, self.name)
        with upkeep.training(place, replaces_it=call == "train()"), self._connection.timed():
            for space, task in tasks.items():
                task(Trainer(place, head.spaces[space].owner, progress))

    # Writing

    def insert(
        self, ids: Any, vectors: Any, metadata: Any = None, *, progress: Progress | None = None
    ) -> None:
        """Add rows, all or none. An id that is stored already, or repeated, refuses the batch."""
        work = writing.put(ids, vectors, metadata, inputs.callback(progress), new=True, stored=False)
        self._write(work, progress, ids=ids)

    def upsert(
        self, ids: Any, vectors: Any, metadata: Any = None, *, progress: Progress | None = None
    ) -> None:
        """Add or replace rows; the last of a repeated id wins. Metadata of None and other spaces stay."""
        work = writing.put(ids, vectors, metadata, inputs.callback(progress), new=True, stored=True)
        self._write(work, progress, ids=ids)

    def update_vectors(self, ids: Any, vectors: Any, *, progress: Progress | None = None) -> None:
        """Give stored rows new vectors. Their metadata and other spaces stay."""
        work = writing.put(ids, vectors, None, inputs.callback(progress), new=False, stored=True)
        self._write(work, progress, ids=ids)

    def update_metadata(
        self,
        ids: Any = None,
        metadata: Any = None,
        *,
        unset: Sequence[str] = (),
        where: Any = None,
        increment: Mapping[str, Any] | None = None,
    ) -> int:
        """Set fields, add to those in `increment`, remove those in `unset`, and say in how many rows."""
        update = updating.checked(ids, metadata, unset, where, increment)
        return self._write(
            lambda local: updating.apply(local, updating.without_slips(local, update)), ids=ids
        )

    def delete(self, ids: Any = None, *, where: Any = None) -> int:
        """Delete the rows that have one of the ids and meet the filter, and say how many there were."""
        ids, where = writing.deletion(ids, where)

        def work(local: Local) -> writing.Outcome:
            return writing.delete(local, ids, slips.for_write(local, ids, where, "deleted"))

        return self._write(work, ids=ids)

    # Spaces and options

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the collection's own. `configure` replaces it."""
        return unpack_metadata(self._read(lambda local: local.view.head.metadata))

    def configure(
        self,
        *,
        recall: float | None = None,
        auto_train: bool | None = None,
        text: str | Sequence[str] | Mapping[str, float] | None = None,
        language: str | EllipsisType | None = ...,
        metadata: Mapping[str, Any] | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Change the options that are given, in every space. Setting `auto_train` does what is due now."""
        settings = index_settings({"recall": recall, "auto_train": auto_train})
        own = None if metadata is None else schema.own_metadata(metadata)
        words = text_settings.checked(text, language)
        self._write(
            lambda local: schema.configure(local, settings, own, words),
            inputs.callback(progress),
            now=auto_train is not None,
        )

    def add_space(self, name: str, dim_or_space: int | Space) -> None:
        """Stored rows lack it until `update_vectors` or `upsert` gives them a vector."""
        self._write(lambda local: schema.add_space(local, name, dim_or_space))

    def drop_space(self, name: str) -> None:
        self._write(lambda local: schema.drop_space(local, name))

    def rename_space(self, old: str, new: str, *, replace: bool = False) -> None:
        """It refuses to replace a space that some row has, if that row lacks `old`."""
        self._write(lambda local: schema.rename_space(local, old, new, replace))

    def missing(self, space: str) -> Iterator[Id]:
        """The ids of the rows that lack a space. Writing meanwhile is allowed, as for `scan`."""
        return reading.missing(self._read, space)

    # Training

    def train(self, *, space: str | None = None, progress: Progress | None = None) -> None:
        """Train or retrain the index now. Reads and writes go on meanwhile."""
        self._train("train()", lambda local: training.train(local, space), progress)

    def wait(self, *, progress: Progress | None = None) -> None:
        """Return when no upkeep is due or running. What has not begun is done on this thread."""
        connection, number = self._connection, self._read(lambda local: local.view.head.number)
        place = Place(connection.environment, number, connection.sync, self.name)
        with connection.timed():
            upkeep.wait(place, inputs.callback(progress), connection.readonly)

    def tune(self, queries: Any, *, recall: float | None = None, space: str | None = None) -> None:
        """Calibrate on the application's own queries, now and after each training. `recall` is kept."""
        self._train("tune()", lambda local: training.tune(local, space, queries, recall), None)

    def drop_vectors(self, *, space: str | None = None, progress: Progress | None = None) -> None:
        """For good, keep only the codes. `Database.compact` then gives the space back."""
        self._train("drop_vectors()", lambda local: training.drop_vectors(local, space), progress)

    def info(self) -> Info:
        return self._read(describing.info)

    def health(self, *, space: str | None = None) -> Health:
        """Each training's figures, how evenly cells and codewords are used, and where the disk space goes."""
        return self._read(describing.health, space)

    # Reading

    @overload
    def get(self, ids: Id, *, fields: Sequence[str] | None = None, vectors: bool = True) -> Record | None: ...
    @overload
    def get(self, ids: Any, *, fields: Sequence[str] | None = None, vectors: bool = True) -> Any: ...
    def get(self, ids: Any, *, fields: Sequence[str] | None = None, vectors: bool = True) -> Any:
        """A Record for each id, or None for an unknown one. One id gives one record."""
        found = self._read(reading.get, inputs.id_list(ids), reading.Parts.of(fields, vectors))
        return found[0] if inputs.is_one_id(ids) else found

    def scan(
        self,
        *,
        where: Any = None,
        order_by: str | Sequence[str] | None = None,
        limit: int | None = None,
        offset: int = 0,
        fields: Sequence[str] | None = None,
        vectors: bool = True,
    ) -> Iterator[Record]:
        """The matching records. Writing meanwhile is allowed; a row that stays is yielded exactly once.

        In `order_by`, "-" before a field descends. Rows without it come last, and ties go by id.
        """
        return browsing.scan(self._read, browsing.Listing.of(where, order_by, limit, offset, fields, vectors))

    def facets(self, field: str, *, where: Any = None, limit: int | None = 20) -> dict[Any, int]:
        """How many matching rows have each value, most frequent first. A list counts for each element."""
        return self._read(browsing.local_facets, field, where, limit)

    def count(self, where: Any = None) -> int:
        return self._read(reading.count, inputs.where_filter(where))

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True  # a handle on an empty collection is still a handle

    def __iter__(self) -> Iterator[Record]:
        return self.scan()

    def __contains__(self, id: Any) -> bool:
        ids = [inputs.checked_id(id, "id")]
        return self._read(lambda local: bool(local.view.find(local.txn, ids)[0] >= 0))

    # Searching

    def search(self, query: Any = None, k: int = 10, **options: Any) -> Hits:
        """The best k rows by one score, of vectors, a text and boosts, among those that the options allow."""
        return searching.search(self._connection.environment, self.name, query, checked_request(k, options))

    def search_many(
        self,
        queries: Any,
        k: int = 10,
        *,
        threads: int | None = None,
        where_each: Any = None,
        exclude_each: Any = None,
        text_each: Any = None,
        parts: int = 1,
        **options: Any,
    ) -> BatchHits:
        """`search` for each query, on all cores unless `threads` says otherwise.

        If the collection is one of several random `parts`, the recall target is for their merged hits.
        """
        options |= {"where_each": where_each, "exclude_each": exclude_each, "text_each": text_each}
        options |= {"threads": threads, "parts": parts}
        return self._read(searching.search_many, queries, k, options)

    def recommend(
        self,
        like: Any,
        unlike: Any = (),
        k: int = 10,
        *,
        strategy: str = "mean",
        skip_unknown: bool = False,
        space: str | None = None,
        **options: Any,
    ) -> Hits:
        """Search near the examples in `like` and away from those in `unlike`: ids, weighted ids or rows."""
        options |= {"strategy": strategy, "skip_unknown": skip_unknown}
        return self._read(recommending.recommend, like, unlike, k, space, options)

    def within(
        self,
        query: Any,
        *,
        max_distance: float | None = None,
        min_score: float | None = None,
        where: Any = None,
        space: str | None = None,
    ) -> Hits:
        """Exactly the rows in range, the bound included."""
        return self._read(searching.within, query, max_distance, min_score, where, space)

    def neighbors(
        self, k: int = 10, *, space: str | None = None, threads: int | None = None, **options: Any
    ) -> Iterator[tuple[Id, Hits]]:
        """Every row's id and its nearest other rows. `where` and the other options restrict the hits."""
        return reading.neighbors(self._read, k, space, threads, options)

    def duplicates(
        self,
        *,
        max_distance: float | None = None,
        min_score: float | None = None,
        where: Any = None,
        recall: float | None = None,
        space: str | None = None,
    ) -> Iterator[tuple[Id, Id, float]]:
        """Pairs of matching rows in range, each once: all or, through the index, `recall` of them."""
        return duplicates.duplicates(self._read, max_distance, min_score, where, recall, space)

    def observed(self, *, space: str | None = None) -> Observation:
        """The recall of this process's own searches, as far as they have been audited."""
        return describing.observation([self._read(lambda local: describing.audits(local, space))])

    def evaluate(
        self, queries: Any = None, k: int = 10, *, space: str | None = None, **options: Any
    ) -> Evaluation:
        """Recall and latency of `search` against exact search.

        By default the queries are stored rows, each of which leaves itself out.
        """

        def evaluate(local: Local) -> Evaluation:
            request = searching.checked(local, k, options)
            again = evaluating.repeatable(options, request)
            sample = functools.partial(reading.sample, local, size=evaluating.QUERIES)
            return evaluating.evaluate(
                local, queries, request, space, sample, functools.partial(self.search, **again)
            )

        with self._connection.environment.snapshot():
            return self._read(evaluate)
