"""A collection whose rows are spread over the disks of Dask workers."""

import functools
import os
import posixpath
import uuid
from collections.abc import Callable, Mapping, Sequence
from operator import methodcaller
from typing import Any, Self

import distributed

from pqdb import inputs
from pqdb.arrays import describe, whole_number
from pqdb.cluster import bulk, table, worker
from pqdb.cluster.dispatch import Dispatcher
from pqdb.cluster.layout import MOST_SHARDS, Layout, Shard, ids_by_shard, rows_by_shard
from pqdb.cluster.reading import ShardReader
from pqdb.errors import AlreadyExists, InvalidInput, NotFound
from pqdb.operations import searching, updating, writing
from pqdb.options import index_settings, settings
from pqdb.rows.index import Progress
from pqdb.values.metadata import Id

StrPath = str | os.PathLike[str]
TIMEOUT = 60.0


def _worker_path(path: Any) -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text.startswith(("/", "~")) or "\0" in text:
        raise InvalidInput(f"path is a folder on each worker, so it must be absolute; got {describe(path)}")
    return posixpath.normpath(text)


def _placement(dispatcher: Dispatcher, workers: Any, shards: Any) -> list[str]:
    """The name of each shard's worker."""
    present = dispatcher.workers()
    if workers is None:
        names = sorted(present)
    else:
        names = list(map(str, [workers] if inputs.is_one_id(workers) else workers))
    if not names:
        raise InvalidInput("there are no workers to hold shards; see Client.wait_for_workers")
    for name in names:
        if name not in present:
            raise NotFound(f"no worker is named {name!r}; the names are {', '.join(sorted(present))}")
        if name == present[name]["address"]:
            raise InvalidInput(f"the worker at {name} has no name to be found by again; start it with --name")
    count = whole_number(len(names) if shards is None else shards, "shards", 1, MOST_SHARDS)
    return [names[number % len(names)] for number in range(count)]


class ShardedCollection(ShardReader):
    """Made by `create` or `open`. Safe to share among threads.

    A write is atomic on each shard, not across them. A call raises `Unreachable` once a worker that it
    needs has been away for `timeout` seconds.
    """

    def __repr__(self) -> str:
        return f"<pqdb.cluster.ShardedCollection {self.path} on {', '.join(self._layout.workers)}>"

    @classmethod
    def create(
        cls,
        client: distributed.Client,
        path: StrPath,
        dim: int,
        *,
        workers: Sequence[str] | None = None,
        shards: int | None = None,
        timeout: float = TIMEOUT,
        exist_ok: bool = False,
        metric: str | None = None,
        keep: str | None = None,
        recall: float | None = None,
        subspaces: int | None = None,
        bits: int | None = None,
        nlist: int | None = None,
        auto_train: bool | None = None,
    ) -> Self:
        """Make a shard under `path` on each of the workers, by default all; `shards` are dealt out in turn.

        The other options are those of `Database.create_collection`, and apply to each shard.
        """
        options = {"metric": metric, "keep": keep, "recall": recall, "auto_train": auto_train}
        given = settings(dim, options | {"subspaces": subspaces, "bits": bits, "nlist": nlist})
        dispatcher, path = Dispatcher(client, timeout), _worker_path(path)
        if inputs.flag(exist_ok, "exist_ok") and (layout := cls._find(dispatcher, path)):
            existing = cls._opened(dispatcher, path, layout)
            placed: dict[str, Any] = {} if shards is None else {"shards": shards}
            if workers is not None:
                placed["workers"] = _placement(dispatcher, workers, shards)
            stored = existing._options() | {"shards": len(layout.workers), "workers": layout.workers}
            for name, value in (given | placed).items():
                if stored.get(name) != value:
                    raise AlreadyExists(f"{path} exists with {name}={stored.get(name)!r}, not {value!r}")
            return existing
        options = {"metric": "cosine", "keep": "float32"} | given
        created = cls._start(dispatcher, path, _placement(dispatcher, workers, shards), options)
        created._for_each_folder(worker.finish)
        return created

    @classmethod
    def _start(cls, dispatcher: Dispatcher, path: str, names: list[str], options: dict[str, Any]) -> Self:
        """Empty shards, which `open` refuses until they are marked as finished."""
        asked = sorted(dispatcher.workers().keys() | names)
        taken = dispatcher.on_workers([(name, functools.partial(worker.folders_in, path)) for name in asked])
        for name, folders in zip(asked, taken, strict=True):
            if folders:
                raise AlreadyExists(f"{folders[0]} exists already on worker {name!r}")
        created = cls(dispatcher, path, Layout(uuid.uuid4().hex, names, options))
        created._for_each_folder(functools.partial(worker.create, layout=created._layout))
        return created

    @classmethod
    def open(cls, client: distributed.Client, path: StrPath, *, timeout: float = TIMEOUT) -> Self:
        """Raises NotFound if a shard is missing, and Corrupt if one is from another collection."""
        dispatcher, path = Dispatcher(client, timeout), _worker_path(path)
        if (layout := cls._find(dispatcher, path)) is None:
            raise NotFound(f"no connected worker has a shard of its own under {path}; check their names")
        return cls._opened(dispatcher, path, layout)

    @staticmethod
    def _find(dispatcher: Dispatcher, path: str) -> Layout | None:
        calls = [(name, functools.partial(worker.find_layout, path)) for name in sorted(dispatcher.workers())]
        return next(filter(None, dispatcher.on_workers(calls)), None)

    @classmethod
    def _opened(cls, dispatcher: Dispatcher, path: str, layout: Layout) -> Self:
        opened = cls(dispatcher, path, layout)
        opened._for_each_folder(worker.reopen)
        return opened

    def _for_each_folder(self, work: Callable[..., None]) -> None:
        self._dispatcher.on_workers(
            [(shard.worker, functools.partial(work, shard)) for shard in self._shards]
        )

    def _options(self) -> dict[str, Any]:
        info = self.info()
        return self._layout.options | {"recall": info.target_recall, "auto_train": info.auto_train}

    def close(self) -> None:
        """Have the workers close the shards, as `pqdb compact` needs. Any later call opens them again."""
        self._for_each_folder(worker.close)

    # Writing

    def _put(self, method: str, ids: list[Id], vectors: Any, metadata: Any) -> None:
        batch = bulk.checked_batch(self._layout.shape, ids, vectors, metadata)
        if method == "insert" and (stored := self._stored(ids)):
            row = next(row for row, id in enumerate(ids) if id in stored)
            problem, advice = f"{ids[row]!r} is stored already", "use upsert to replace it"
            raise AlreadyExists(problem, argument="ids", row=row, advice=advice)
        parts = zip(self._shards, batch.split(len(self._shards)), strict=True)
        works = {shard: methodcaller(method, *part) for shard, part in parts if part.ids}
        size = batch.vectors.nbytes + (0 if metadata is None else 1024 * len(ids))
        self._dispatcher.each(works, size, repeatable=method == "upsert")

    def _stored(self, ids: list[Id]) -> set[Id]:
        return set().union(*self._source.by_id(ids, lambda own: functools.partial(worker.stored, ids=own)))

    def insert(self, ids: Any, vectors: Any, metadata: Any = None) -> None:
        """Add rows. Bad input or a stored or repeated id refuses the batch before any shard writes."""
        ids = inputs.paired_ids(ids)
        inputs.refuse_repeats(ids)
        self._put("insert", ids, vectors, metadata)

    def upsert(self, ids: Any, vectors: Any, metadata: Any = None) -> None:
        """Add or replace rows. After any error it is safe to repeat."""
        self._put("upsert", inputs.paired_ids(ids), vectors, metadata)

    def update_metadata(
        self,
        ids: Any = None,
        metadata: Any = None,
        *,
        unset: Sequence[str] = (),
        where: Any = None,
        increment: Mapping[str, Any] | None = None,
    ) -> int:
        """As `Collection.update_metadata`. With `increment` or `where`, a failed try is not repeated."""
        update = updating.checked(ids, metadata, unset, where, increment)
        writing.refuse_unknown(self._source, update.where, "changed")
        updates = dict.fromkeys(self._shards, update)
        if update.ids is not None:
            stored = self._stored(update.ids)
            for row, id in enumerate(update.ids):
                if id not in stored:
                    raise NotFound(f"there is no row with the id {id!r}", argument="ids", row=row)
            parts = zip(self._shards, rows_by_shard(update.ids, len(self._shards)), strict=True)
            updates = {shard: update.only(rows) for shard, rows in parts if rows}
        works = {shard: functools.partial(updating.apply, update=own) for shard, own in updates.items()}
        return self._change(
            works, 1024 * len(update.ids or ()), not update.increment and update.where is None
        )

    def delete(self, ids: Any = None, *, where: Any = None) -> int:
        """Delete the rows that have one of the ids and meet the filter, and say how many there were."""
        (ids, where), count = writing.deletion(ids, where), len(self._shards)
        writing.refuse_unknown(self._source, where, "deleted")
        parts = zip(self._shards, [None] * count if ids is None else ids_by_shard(ids, count), strict=True)
        works = {
            shard: functools.partial(writing.delete, ids=own, where=where)
            for shard, own in parts
            if own != []
        }
        return self._change(works, 16 * len(ids or ()), repeatable=False)

    def _change(self, works: Mapping[Shard, writing.Work], payload_bytes: int, repeatable: bool) -> int:
        changes = {shard: functools.partial(worker.change, work) for shard, work in works.items()}
        return sum(self._dispatcher.each(changes, payload_bytes, repeatable=repeatable))

    # Training

    def train(self) -> None:
        """Train or retrain every shard now, each on its own rows."""
        self._source.everywhere(methodcaller("train"))

    def tune(self, queries: Any, *, recall: float | None = None) -> None:
        """Calibrate every shard on the application's own queries."""
        rows = inputs.vectors(queries, self._layout.shape, "queries")
        self._source.everywhere(methodcaller("tune", rows, recall=recall), rows.nbytes)

    def configure(self, *, recall: float | None = None, auto_train: bool | None = None) -> None:
        """Change the recall target, or whether the shards train themselves."""
        index_settings({"recall": recall, "auto_train": auto_train})
        self._source.everywhere(methodcaller("configure", recall=recall, auto_train=auto_train))

    # Jobs whose rows never pass through the client

    def load(
        self,
        data: Any,
        *,
        ids: Any = None,
        id_column: str = "id",
        vector_column: str | Sequence[str] = "vector",
        progress: Progress | None = None,
    ) -> int:
        """Upsert a Dask array or DataFrame, partition by partition, and say how many rows it had.

        An array's ids are a second Dask array, or else the row numbers. A frame's other columns become
        metadata. After an error some partitions may be stored, and it is safe to load again.
        """
        source = bulk.source(data, ids, id_column, vector_column, self._layout.shape)
        return bulk.load(self._dispatcher, self._shards, source, inputs.callback(progress))

    def write_neighbors(
        self,
        folder: StrPath,
        k: int = 10,
        *,
        text_ids: bool = False,
        progress: Progress | None = None,
        **options: Any,
    ) -> int:
        """Write `neighbors` as Parquet files, to a new folder or URL that the client and all workers reach.

        Returns the number of lines. `text_ids` writes every id as text, which mixed ids need.
        """
        request = searching.checked(self._source, k, options)
        if request.diversity or request.group_by is not None:
            raise InvalidInput("write_neighbors takes neither diversity nor group_by; neighbors() does")
        first = next(self._pages(None, 1), None)
        as_text = inputs.flag(text_ids, "text_ids") or bool(first and isinstance(first.ids[0], str))
        report = bulk.reporter(inputs.callback(progress), "searching", len(self))
        target = table.Target(table.new_folder(folder), as_text, text_ids, self._layout.shape.metric)
        return table.write(self._dispatcher, self._shards, target, request, report)

    def reshard(
        self,
        path: StrPath,
        *,
        workers: Sequence[str] | None = None,
        shards: int | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Copy the rows to a new collection, placed as by `create`. Writes meanwhile may be missed."""
        options, names = self._options(), _placement(self._dispatcher, workers, shards)
        if any(part.keep == "codes" for part in self.shard_info().values()):
            raise InvalidInput("reshard needs the vectors, which drop_vectors() removed from a shard")
        report = bulk.reporter(inputs.callback(progress), "copying", len(self))
        copy = self._start(self._dispatcher, _worker_path(path), names, options | {"auto_train": False})
        bulk.copy(self._dispatcher, self._shards, copy._shards, report)
        copy.configure(auto_train=options["auto_train"])  # so it trains once, on all its rows
        copy._for_each_folder(worker.finish)
        return copy
