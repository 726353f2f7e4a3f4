"""A collection whose rows are spread over the disks of Dask workers."""

from __future__ import annotations  # so that help() shows the types by their names

import functools
import os
import posixpath
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import methodcaller
from pathlib import Path, PureWindowsPath
from typing import Any, Self, Unpack

import distributed

from pqdb import inputs
from pqdb.cluster import backups, bulk, table, worker
from pqdb.cluster.dispatch import Dispatcher
from pqdb.cluster.layout import MOST_SHARDS, Layout, Shard, ids_by_shard, rows_by_shard
from pqdb.cluster.tables import ShardTables
from pqdb.collection import Collection
from pqdb.collection.docstrings import documented_as
from pqdb.errors import AlreadyExists, InvalidInput, NotFound
from pqdb.inputs.options import Space, example_spaces, space_name
from pqdb.operations import describing, schema, searching, updating, writing
from pqdb.query import slips
from pqdb.query.plan import layout_of
from pqdb.rows.head import Shape
from pqdb.types import (
    CollectionOptions,
    Filter,
    Ids,
    Matrix,
    Metadata,
    Progress,
    SearchOptions,
    Settings,
    Vectors,
)
from pqdb.values.arrays import describe, whole_number
from pqdb.values.forms import FORMS
from pqdb.values.metadata import Id

StrPath = str | os.PathLike[str]
TIMEOUT = 60.0


def _worker_path(path: Any) -> str:
    """With forward slashes, since the workers' system may not be the client's."""
    text = Path(path).as_posix() if isinstance(path, os.PathLike) else path
    if isinstance(text, str) and PureWindowsPath(text).is_absolute():
        text = PureWindowsPath(text).as_posix()
    if not isinstance(text, str) or not re.match(r"[/~]|[A-Za-z]:/", text) or "\0" in text:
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


_NO_MODELS = "a sharded collection cannot have a model; give it vectors"


class ShardedCollection(ShardTables):
    """A collection whose rows are spread over the disks of Dask workers. `create` and `open` give one.

    It has the calls of `Collection`, but for `drop_vectors`, `health`, `ingest` and `embed`. It cannot have
    a model, so it takes no questions. There are no transactions, and a write is all or nothing on each shard,
    not across them. Any call raises `Unreachable` once a worker that it needs has been away for `timeout`
    seconds. It can be shared among threads.

    The examples of its calls start from this one. `client` is a Dask client, and `folder` an absolute path.

    Attributes:
        path: The collection's folder on each worker.

    Example:
        >>> from pqdb.cluster import ShardedCollection
        >>> items = ShardedCollection.create(client, f"{folder}/items", dim=2, text="title")
        >>> items.insert(
        ...     ["boot", "clog", "sock"],
        ...     [[1, 0], [0.8, 0.6], [0, 1]],
        ...     [
        ...         {"title": "Walking boot", "brand": "Alta", "price": 120},
        ...         {"title": "Garden clog", "brand": "Bos", "price": 45},
        ...         {"title": "Walking sock", "brand": "Alta", "price": 9},
        ...     ],
        ... )
    """

    def __repr__(self) -> str:
        return f"<pqdb.cluster.ShardedCollection {self.path} on {', '.join(self._layout.workers)}>"

    @classmethod
    def create(
        cls,
        client: distributed.Client,
        path: StrPath,
        dim: int | None = None,
        *,
        workers: Sequence[str] | None = None,
        shards: int | None = None,
        timeout: float = TIMEOUT,
        exist_ok: bool = False,
        **options: Unpack[CollectionOptions],
    ) -> Self:
        """Make an empty sharded collection.

        Args:
            client: A Dask client.
            path: An absolute path, for the folder on each worker.
            dim: The length of each row's vector.
            workers: The names of the workers that are to hold shards. By default, all that are connected.
            shards: How many shards to deal to those workers in turn. By default, one each.
            timeout: How many seconds a call waits for a worker that is away.
            exist_ok: Whether to return an existing collection, if it agrees with every option that is given.
            **options: Those of `Database.create_collection`, for each shard.

        Returns:
            The collection.

        Raises:
            AlreadyExists: A worker has a shard at `path` and `exist_ok` is false, or the options differ.
            NotFound: No connected worker has one of the names.
            InvalidInput: There are no workers, one was started without a name, or an option is wrong.

        Example:
            >>> len(ShardedCollection.create(client, f"{folder}/hats", dim=2, shards=4).shard_info())
            4
        """
        design = schema.Design.of(dim, **options)
        if design.has_models:
            raise InvalidInput(_NO_MODELS)
        dispatcher, path = Dispatcher(client, timeout), _worker_path(path)
        if inputs.flag(exist_ok, "exist_ok") and (layout := cls._find(dispatcher, path)):
            existing = cls._opened(dispatcher, path, layout)
            placed: dict[str, Any] = {} if shards is None else {"shards": shards}
            if workers is not None:
                placed["workers"] = _placement(dispatcher, workers, shards)
            stored = {"shards": len(layout.workers), "workers": layout.workers}
            for name, value in placed.items():
                if stored[name] != value:
                    raise AlreadyExists(f"{path} exists with {name}={stored[name]!r}, not {value!r}")
            existing._source.on_first(functools.partial(worker.require_options, design=design))
            return existing
        created = cls._start(
            dispatcher, path, _placement(dispatcher, workers, shards), {**options, "dim": dim}
        )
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
        created = cls(dispatcher, path, Layout(uuid.uuid4().hex, names))
        created._for_each_folder(functools.partial(worker.create, layout=created._layout, options=options))
        created._source.read_spaces()
        return created

    @classmethod
    def open(cls, client: distributed.Client, path: StrPath, *, timeout: float = TIMEOUT) -> Self:
        """Open a sharded collection.

        Args:
            client: A Dask client.
            path: The path that was given to `create`.
            timeout: How many seconds a call waits for a worker that is away.

        Returns:
            The collection.

        Raises:
            NotFound: A shard is missing.
            Corrupt: A shard is from another collection, in the wrong folder or unfinished.

        Example:
            >>> len(ShardedCollection.open(client, f"{folder}/items"))
            3
        """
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
        opened._source.read_spaces()
        return opened

    def _for_each_folder(self, work: Callable[..., None]) -> None:
        self._dispatcher.on_workers(
            [(shard.worker, functools.partial(work, shard)) for shard in self._shards]
        )

    def close(self) -> None:
        """Have the workers close the shards, as `pqdb compact` needs. Any later call opens them again.

        Example:
            >>> items.close()
            >>> len(items)
            3
        """
        self._for_each_folder(worker.close)

    def backup(self, path: StrPath, *, update: bool = False) -> int:
        """Have each worker back its shards up, as `Database.backup` does. `open` takes the copy's path too.

        Each shard's copy is of one commit, but a write during the call may be in only some of them. After a
        failure, repeat it with `update=True`.

        Args:
            path: An absolute path, for the copy's folder on each worker.
            update: Whether to bring an earlier backup at `path` up to date, or make it if there is none.

        Returns:
            The bytes that were sent, over all shards.

        Raises:
            AlreadyExists: A shard's copy exists already or, with `update`, is not one that can be updated.

        Example:
            >>> size = items.backup(f"{folder}/copy")
            >>> items.backup(f"{folder}/copy", update=True)
            0
        """
        return backups.back_up(
            self._dispatcher, self._shards, _worker_path(path), inputs.flag(update, "update")
        )

    # Writing

    def _put(self, method: str, ids: list[Id], vectors: Any, metadata: Any) -> None:
        batch = bulk.checked_batch(self._source.spaces, ids, vectors, metadata)
        if method == "update_vectors":
            self._require_stored(ids)
        if method == "insert" and (stored := self._stored(ids)):
            row = next(row for row, id in enumerate(ids) if id in stored)
            problem, advice = f"{ids[row]!r} is stored already", "use upsert to replace it"
            raise AlreadyExists(problem, argument="ids", row=row, advice=advice)
        parts = zip(self._shards, batch.split(len(self._shards)), strict=True)
        count = 2 if method == "update_vectors" else 3  # which takes no metadata
        works = {shard: methodcaller(method, *part[:count]) for shard, part in parts if part.ids}
        self._dispatcher.each(works, batch.size, repeatable=method != "insert")

    def _require_stored(self, ids: list[Id]) -> None:
        stored = self._stored(ids)
        for row, id in enumerate(ids):
            if id not in stored:
                raise NotFound(f"there is no row with the id {id!r}", argument="ids", row=row)

    def _stored(self, ids: list[Id]) -> set[Id]:
        return set().union(*self._source.by_id(ids, lambda own: functools.partial(worker.stored, ids=own)))

    @documented_as(Collection.insert)
    def insert(self, ids: Ids, vectors: Vectors | None, metadata: Metadata | None = None) -> None:
        """Bad input or a stored or repeated id refuses the batch before any shard writes."""
        ids = inputs.paired_ids(ids)
        inputs.refuse_repeats(ids)
        self._put("insert", ids, vectors, metadata)

    @documented_as(Collection.upsert)
    def upsert(self, ids: Ids, vectors: Vectors | None, metadata: Metadata | None = None) -> None:
        """After any error it is safe to repeat."""
        self._put("upsert", inputs.paired_ids(ids), vectors, metadata)

    @documented_as(Collection.update_vectors)
    def update_vectors(self, ids: Ids, vectors: Vectors) -> None:
        self._put("update_vectors", inputs.paired_ids(ids), vectors, None)

    @documented_as(Collection.update_metadata)
    def update_metadata(
        self,
        ids: Ids | None = None,
        metadata: Metadata | None = None,
        *,
        unset: Sequence[str] = (),
        where: Filter | None = None,
        increment: Mapping[str, Any] | None = None,
    ) -> int:
        """With `increment` or `where`, it is not tried again if a worker restarts."""
        update = updating.checked(ids, metadata, unset, where, increment)
        update = updating.without_slips(self._source, update)
        updates = dict.fromkeys(self._shards, update)
        if update.ids is not None:
            self._require_stored(update.ids)
            parts = zip(self._shards, rows_by_shard(update.ids, len(self._shards)), strict=True)
            updates = {shard: update.only(rows) for shard, rows in parts if rows}
        works = {shard: functools.partial(updating.apply, update=own) for shard, own in updates.items()}
        return self._change(
            works, 1024 * len(update.ids or ()), not update.increment and update.where is None
        )

    @documented_as(Collection.delete)
    def delete(self, ids: Ids | None = None, *, where: Filter | None = None) -> int:
        (id_list, condition), count = writing.deletion(ids, where), len(self._shards)
        condition = slips.for_write(self._source, id_list, condition, "deleted")
        own_ids = [None] * count if id_list is None else ids_by_shard(id_list, count)
        parts = zip(self._shards, own_ids, strict=True)
        works = {
            shard: functools.partial(writing.delete, ids=own, where=condition)
            for shard, own in parts
            if own != []
        }
        return self._change(works, 16 * len(id_list or ()), repeatable=False)

    def _change(self, works: Mapping[Shard, writing.Work], payload_bytes: int, repeatable: bool) -> int:
        changes = {shard: functools.partial(worker.change, work) for shard, work in works.items()}
        return sum(self._dispatcher.each(changes, payload_bytes, repeatable=repeatable))

    # Spaces and options

    def _reshape(self, work: writing.Work, is_done: Callable[[dict[str, Shape]], bool]) -> None:
        """No shard changes unless all can. After a failure, the same call changes the rest."""
        shapes = zip(self._shards, self._source.everywhere(worker.shapes), strict=True)
        shards = [shard for shard, spaces in shapes if not is_done(spaces)] or self._shards
        self._dispatcher.each(dict.fromkeys(shards, functools.partial(worker.rehearse, work)))
        self._change(dict.fromkeys(shards, work), 0, repeatable=False)
        self._source.read_spaces()

    @documented_as(Collection.add_space)
    def add_space(self, name: str, dim_or_space: int | Space) -> None:
        name = inputs.collection_name(name, "space")
        if isinstance(dim_or_space, Space) and dim_or_space.model is not None:
            raise InvalidInput(_NO_MODELS)
        self._reshape(
            functools.partial(schema.add_space, name=name, space=dim_or_space), lambda own: name in own
        )

    @documented_as(Collection.drop_space)
    def drop_space(self, name: str) -> None:
        name = inputs.collection_name(name, "space")
        self._reshape(functools.partial(schema.drop_space, name=name), lambda own: name not in own)

    @documented_as(Collection.rename_space)
    def rename_space(self, old: str, new: str, *, replace: bool = False) -> None:
        old = inputs.collection_name(old, "space")
        work = functools.partial(schema.rename_space, old=old, new=new, replace=replace)
        self._reshape(work, lambda own: old not in own)

    @documented_as(Collection.configure)
    def configure(self, **options: Unpack[Settings]) -> None:
        self._source.everywhere(methodcaller("configure", **options))
        self._source.read_spaces()

    # Training

    @documented_as(Collection.train)
    def train(self, *, space: str | None = None) -> None:
        """Each shard trains on its own rows."""
        self._source.everywhere(methodcaller("train", space=space))

    @documented_as(Collection.wait)
    def wait(self) -> None:
        self._source.everywhere(methodcaller("wait"))

    @documented_as(Collection.compress)
    def compress(self, times: float, *, space: str | None = None) -> None:
        """Each shard is compressed by itself. If it is stopped, call it again."""
        self._source.everywhere(methodcaller("compress", times, space=space))
        self._source.read_spaces()

    @documented_as(Collection.tune)
    def tune(
        self, queries: Matrix | Iterable[Matrix], *, recall: float | None = None, space: str | None = None
    ) -> None:
        name = space_name(self._source.spaces, space)
        rows = inputs.vectors(queries, self._source.spaces[name], "queries")
        self._source.everywhere(methodcaller("tune", rows, recall=recall, space=name), rows.nbytes)

    # Jobs whose rows never pass through the client

    def write_neighbors(
        self,
        folder: StrPath,
        k: int = 10,
        *,
        space: str | None = None,
        text_ids: bool = False,
        progress: Progress | None = None,
        **options: Unpack[SearchOptions],
    ) -> int:
        """Have the workers write the nearest other rows of every row, as Parquet files.

        The columns are `id`, `rank`, `neighbor`, `distance` and `score`. A file `_SUCCESS` appears at the
        end. On a file system, the files are no more readable than the shards.

        Args:
            folder: A new or empty folder or URL, which the client and all workers share.
            k: How many hits to find for each row.
            space: The space to search in. To search in several, name them in `weights` instead.
            text_ids: Whether to write every id as text, which a mix of int and str ids needs.
            progress: Called as `progress(stage, done, total)` as the work advances.
            **options: Those of `search`, but for `text`, `diversity` and `group_by`.

        Returns:
            How many lines were written.

        Example:
            >>> items.write_neighbors(f"{folder}/similar", k=2)
            6
        """
        request, known = searching.checked(self._source, k, options), self._source.spaces
        if request.diversity or request.group_by is not None or request.texts is not None:
            raise InvalidInput(
                "write_neighbors takes neither diversity nor group_by nor text; neighbors() does"
            )
        if request.is_page:
            raise InvalidInput("write_neighbors takes no option of a results page; neighbors() does")
        spaces = {name: known[name] for name in example_spaces(known, space, request)}
        request = searching.settled(known, request.but(vectors=dict.fromkeys(spaces)))
        first = next(self._pages(None, 1), None)
        as_text = inputs.flag(text_ids, "text_ids") or bool(first and isinstance(first.ids[0], str))
        report = bulk.reporter(inputs.callback(progress), "searching", len(self))
        target = table.Target(table.new_folder(folder), as_text, text_ids, spaces, layout_of(known, request))
        return table.write(self._dispatcher, self._shards, target, request, report)

    def reshard(
        self,
        path: StrPath,
        *,
        workers: Sequence[str] | None = None,
        shards: int | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Copy the rows and options to a new collection with other shards.

        Stop writing first, since the copy may miss later writes, and repeat any `tune` afterwards. The old
        collection stays until you delete its folders.

        Args:
            path: An absolute path, for the new folder on each worker.
            workers: The names of the workers that are to hold shards. By default, all that are connected.
            shards: How many shards to deal to those workers in turn. By default, one each.
            progress: Called as `progress(stage, done, total)` as the work advances.

        Returns:
            The new collection.

        Raises:
            AlreadyExists: A worker has a shard at `path`.
            InvalidInput: A shard's vectors were dropped.

        Example:
            >>> len(items.reshard(f"{folder}/wider", shards=3))
            3
        """
        options, names = (
            self._definition(),
            _placement(self._dispatcher, workers, shards),
        )
        if any(
            not FORMS[own.keep].has_vectors
            for part in self.shard_info().values()
            for own in part.spaces.values()
        ):
            raise InvalidInput("reshard needs the vectors, which drop_vectors() removed from a shard")
        report = bulk.reporter(inputs.callback(progress), "copying", len(self))
        copy = self._start(self._dispatcher, _worker_path(path), names, options)
        if pauses := describing.automatic_training(options) == {True}:  # so it trains once, on all its rows
            copy.configure(auto_train=False)
        bulk.copy(self._dispatcher, self._shards, copy._shards, report)
        if pauses:
            copy.configure(auto_train=True)
        copy._for_each_folder(worker.finish)
        return copy
