"""What runs on a worker. A shard is a database with two collections: its rows and the layout."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import distributed
import numpy as np

import pqdb
from pqdb.cluster.layout import VERSION, Batch, Layout, Shard
from pqdb.operations import browsing, reading, schema, writing
from pqdb.platform import locks
from pqdb.query.found import Found
from pqdb.query.local import Local
from pqdb.query.paging import Pin
from pqdb.query.request import Request
from pqdb.rows.head import Shape
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import Id

ROWS, LAYOUT = "rows", "layout"
PAGE_ROWS, _PAGE_BYTES = 8192, 16 << 20
_MOST_CURSORS = 1024

_lock = locks.Lock()
_databases: dict[Shard, pqdb.Database] = {}
_cursors: dict[tuple[str, Id], Iterator[pqdb.Record]] = {}


class _Rehearsed(Exception):
    """Rolls a write back."""


def _name() -> str:
    return str(distributed.get_worker().name)


def _record(folder: str | Path) -> dict[str, Any]:
    """The stored layout, with the shard's number; empty for a database that is no shard."""
    with pqdb.open(folder, readonly=True) as db:
        found = db[LAYOUT].get(0) if LAYOUT in db else None
    if found and found.metadata.get("version", 0) > VERSION:
        raise pqdb.UnsupportedFormat(f"{folder} on worker {_name()!r} is a shard from a newer pqdb")
    return found.metadata if found and "identity" in found.metadata else {}


def folders_in(path: str) -> list[str]:
    if not (folder := Path(path).expanduser()).root:
        raise pqdb.InvalidInput(f"{path} is not an absolute path on worker {_name()!r}")
    return sorted(map(str, folder.glob("shard-*")))


def find_layout(path: str) -> Layout | None:
    """That of the first shard under `path` that belongs to this worker."""
    for folder in folders_in(path):
        try:
            record = _record(folder)
        except pqdb.NotFound:
            continue
        if record and record["workers"][record["number"]] == _name():
            return Layout(record["identity"], record["workers"])
    return None


def create(shard: Shard, layout: Layout, options: dict[str, Any]) -> None:
    """The shard counts as unfinished until `finish`."""
    with pqdb.open(shard.folder) as db, db.transaction():
        if not db.collections():
            record = dataclasses.asdict(layout) | {"version": VERSION, "number": shard.number, "whole": False}
            db.create_collection(LAYOUT, 1, metric="l2").insert(0, [0], record)
            db.create_collection(ROWS, **options)
    check(shard, whole=False)


def finish(shard: Shard) -> None:
    check(shard, whole=False)
    with pqdb.open(shard.folder) as db:
        db[LAYOUT].update_metadata(0, {"whole": True})


def check(shard: Shard, whole: bool = True) -> None:
    place = f"{shard.folder} on worker {shard.worker!r}"
    try:
        record = _record(shard.folder)
    except pqdb.NotFound:
        raise pqdb.NotFound(f"shard {shard.number} is missing: there is no database at {place}") from None
    if record.get("identity") != shard.identity:
        raise pqdb.Corrupt(f"{place} is not from the same sharded collection as the other shards")
    if record["number"] != shard.number:
        raise pqdb.Corrupt(f"{place} holds shard {record['number']}, not shard {shard.number}")
    if whole and not record["whole"]:
        raise pqdb.Corrupt(
            f"{place} is from a create or reshard that has not finished; if none is running, "
            "delete the shards' folders and start it again"
        )


def reopen(shard: Shard) -> None:
    """Check the folder as it is now, which may have been restored since this worker opened it."""
    with _lock:
        _databases.pop(shard, None)
    check(shard)


def close(shard: Shard) -> None:
    with _lock:
        if db := _databases.pop(shard, None):
            _cursors.clear()  # they may read through this handle, and will find their places again
            db.close()


@dataclasses.dataclass(frozen=True)
class Task:
    """Calls a function on a shard's collection, which stays open between tasks."""

    shard: Shard

    def __repr__(self) -> str:
        return f"pqdb_shard_{self.shard.number}"  # Dask names the task after this

    def __call__(self, work: Callable[..., Any], *arguments: Any) -> Any:
        shard = self.shard
        if _name() != shard.worker:
            raise ConnectionError(f"worker {_name()!r} now has the address that {shard.worker!r} had")
        with _lock:
            if shard not in _databases:
                check(shard, whole=False)
                _databases[shard] = pqdb.open(shard.folder)
            db = _databases[shard]
        return work(db[ROWS], *arguments)


def ask(question: Callable[[Local], Any], rows: pqdb.Collection) -> Any:
    return rows._read(question)


def ask_view(question: Callable[[Transaction, View], Any], rows: pqdb.Collection) -> Any:
    return rows._read(lambda local: question(local.txn, local.view))


def shapes(rows: pqdb.Collection) -> dict[str, Shape]:
    return rows._read(lambda local: {name: own.shape() for name, own in local.spaces.items()})


def require_options(rows: pqdb.Collection, design: schema.Design) -> None:
    rows._read(lambda local: schema.exists(local.txn, ROWS, design, exist_ok=True))


def _seen_by_queries(shape: Shape) -> tuple[int, str, bool]:
    return shape.given_dim, shape.metric, shape.multi


def rank(rows: pqdb.Collection, request: Request, spaces: Mapping[str, Shape]) -> Found:
    """On as many threads as Dask gave this worker, since others may share the machine."""
    threads = request.threads or distributed.get_worker().state.nthreads

    def checked(local: Local) -> Found:
        for name in request.vectors:  # which the client checked against `spaces`
            own = local.spaces.get(name)
            if own is None or _seen_by_queries(own) != _seen_by_queries(spaces[name]):
                raise pqdb.Busy(f"another client has changed the space {name!r}; open the collection again")
        return local.rank(request.but(threads=threads))

    return rows._read(checked)


def rehearse(work: Callable[[Local], Any], rows: pqdb.Collection) -> None:
    """Raise what the write would raise, and change nothing."""

    def undone(local: Local) -> Any:
        work(local)
        raise _Rehearsed

    with contextlib.suppress(_Rehearsed):
        rows._write(undone)


def upsert_all(rows: pqdb.Collection, *batches: Batch) -> int:
    for batch in batches:
        if batch.ids:
            rows.upsert(*batch)
    return sum(len(batch.ids) for batch in batches)


def stored(rows: pqdb.Collection, ids: list[Id]) -> list[Id]:
    """Those of the ids that the shard has."""
    pages = (ids[start : start + PAGE_ROWS] for start in range(0, len(ids), PAGE_ROWS))
    return [record.id for some in pages for record in rows.get(some) if record]


def change(work: Callable[[Local], writing.Outcome], rows: pqdb.Collection) -> int:
    """A write that the client has checked against all shards."""
    return rows._write(work)


def sample(rows: pqdb.Collection, space: str, size: int) -> tuple[list[Id], np.ndarray]:
    return rows._read(reading.sample, space, size)


def page(
    rows: pqdb.Collection, scan: str, after: Id | None, listing: browsing.Listing, limit: int, pin: Pin
) -> Batch:
    """The next rows of a scan, which any unique text names. A restarted worker finds its place again."""
    rows._read(pin.check)
    with _lock:
        records = None if after is None else _cursors.pop((scan, after), None)
    if records is None:
        records = browsing.unordered(rows._read, listing)
        if after is not None and not any(record.id == after for record in records):
            raise pqdb.Busy(f"a scan lost its place, since row {after!r} is gone; start it again")
    taken, size = [], 0
    for record in itertools.islice(records, limit):
        taken.append(record)
        size += sum(each.nbytes for each in record.vectors.values()) + len(repr(record.metadata))
        if size > _PAGE_BYTES:
            break
    spaces = shapes(rows)
    vectors: dict[str, Any] = {name: [record.vectors.get(name) for record in taken] for name in spaces}
    if not taken:
        return Batch([], vectors, [])
    with _lock:
        _cursors[scan, taken[-1].id] = records
        if len(_cursors) > _MOST_CURSORS:  # of scans that were given up
            del _cursors[next(iter(_cursors))]
    whole = {
        name: np.stack(own)
        for name, own in vectors.items()
        if not spaces[name].multi and all(each is not None for each in own)
    }
    return Batch([record.id for record in taken], vectors | whole, [record.metadata for record in taken])


def queries_a_page(k: int) -> int:
    """So that a shard's hits for a page of rows take bounded memory, whatever k is."""
    return max(1, min(PAGE_ROWS, 16 * PAGE_ROWS // k))
