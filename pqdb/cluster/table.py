"""The item-to-item table as Parquet: each page of rows is searched on every shard, merged and written."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import fsspec
import numpy as np
import pyarrow
import pyarrow.parquet
from fsspec.implementations.local import LocalFileSystem

import pqdb
from pqdb.cluster import bulk, worker
from pqdb.cluster.dispatch import Attempt, Dispatcher
from pqdb.cluster.layout import Batch, Shard
from pqdb.operations import searching
from pqdb.platform import system
from pqdb.query.found import Layout
from pqdb.query.request import Request
from pqdb.rows import packed
from pqdb.rows.head import Shape
from pqdb.values.metadata import Id

_STARTED, _DONE = "_STARTED", "_SUCCESS"  # readers of Parquet folders pass over names with an underscore


class Target(NamedTuple):
    folder: str
    as_text: bool  # the type of the id columns
    may_convert: bool
    spaces: dict[str, Shape]  # that are searched
    layout: Layout

    def column(self, ids: list[Id]) -> Any:
        if not self.may_convert and any(isinstance(id, str) != self.as_text for id in ids):
            raise pqdb.InvalidInput(
                "the ids are ints and strs, and a column has one type; pass text_ids=True"
            )
        return pyarrow.array(list(map(str, ids)), "string") if self.as_text else pyarrow.array(ids, "int64")


def new_folder(folder: str | os.PathLike[str]) -> str:
    """Claim an empty folder, and return its full URL."""
    files, path = fsspec.url_to_fs(os.fspath(folder))
    if files.exists(path) and files.ls(path):
        raise pqdb.AlreadyExists(f"{folder} is not an empty folder; old files would mix with the new table")
    files.makedirs(path, exist_ok=True)
    files.touch(f"{path}/{_STARTED}")
    return files.unstrip_protocol(path)


def _search(rows: pqdb.Collection, page: Batch, target: Target, request: Request) -> list[bytes]:
    ids, vectors = page.having(target.spaces)
    return worker.rank(rows, searching.around_rows(request, ids, vectors), target.spaces) if ids else []


def _create_within(file: Path, shards: list[Shard]) -> None:
    """Create an empty file that is no more readable than the shards on this machine."""
    originals = filter(os.path.exists, (Path(shard.folder, "data.mdb").expanduser() for shard in shards))
    os.close(system.create_within(originals, file))


def _write_part(
    target: Target, shards: list[Shard], name: str, k: int, page: Batch, *found: list[bytes]
) -> int:
    ids = page.having(target.spaces)[0]
    if not ids:
        return 0
    files, path = fsspec.url_to_fs(target.folder)
    if not files.exists(f"{path}/{_STARTED}"):
        raise pqdb.InvalidInput(f"{target.folder} must be on storage that the client and all workers share")
    hits = pqdb.BatchHits(packed.merge_many(found, k), target.layout)
    neighbors, distances = hits.ids, hits.distances
    rows, ranks = np.nonzero(np.arange(distances.shape[1]) < np.array(list(map(len, neighbors)))[:, None])
    columns = {
        "id": target.column(ids).take(rows),
        "rank": ranks + 1,
        "neighbor": target.column([id for each in neighbors for id in each]),
        "distance": distances[rows, ranks],
        "score": hits.scores[rows, ranks],
    }
    if isinstance(files, LocalFileSystem):
        _create_within(Path(path, name), shards)
    with files.open(f"{path}/{name}", "wb") as file:
        pyarrow.parquet.write_table(pyarrow.table(columns), file)
    return len(rows)


def write(
    dispatcher: Dispatcher,
    shards: list[Shard],
    target: Target,
    request: Request,
    report: Callable[[int], None],
) -> int:
    def use(attempt: Attempt, wave: int, pages: dict[Shard, Any]) -> list[Any]:
        parts = []
        for home, page in pages.items():
            search = functools.partial(_search, target=target, request=request)
            found = [attempt.on_shard(shard, search, page) for shard in shards]
            name = f"part-{home.number:04}-{wave:06}.parquet"  # a repeated wave overwrites its own files
            part = functools.partial(_write_part, target, shards, name, request.k)
            parts.append(attempt.submit(part, page, *found, on=home.worker))
        return parts

    lines = sum(map(sum, bulk.waves(dispatcher, shards, [], worker.queries_a_page(request.k), use, report)))
    files, path = fsspec.url_to_fs(target.folder)
    files.mv(f"{path}/{_STARTED}", f"{path}/{_DONE}")
    return lines
