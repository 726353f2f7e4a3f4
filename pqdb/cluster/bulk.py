"""Moving many rows from worker to worker. They go in waves, which bound memory and are safe to repeat."""

import functools
import operator
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import dask
import numpy as np

from pqdb import inputs
from pqdb.cluster import frames, worker
from pqdb.cluster.dispatch import Attempt, Dispatcher
from pqdb.cluster.layout import Batch, Shard
from pqdb.errors import InvalidInput
from pqdb.inputs.options import space_name
from pqdb.operations import browsing, writing
from pqdb.query.paging import Pin
from pqdb.rows.head import Shape
from pqdb.rows.index import Progress
from pqdb.values.arrays import describe
from pqdb.values.metadata import Id, unpack_metadata

_PARTITIONS_A_WORKER = 2  # in one wave
Spaces = Mapping[str, Shape]


class Source(NamedTuple):
    partitions: int
    batches: Callable[[int, int], list[Any]]  # a delayed Batch for each partition in a range


def checked_batch(spaces: Spaces, ids: Any, vectors: Any, metadata: Any = None) -> Batch:
    ids = inputs.paired_ids(ids)
    if metadata is not None:  # as built-in values, since a worker may lack the caller's classes
        packed = inputs.packed_metadata(metadata, len(ids))
        metadata = [None if each is None else unpack_metadata(each) for each in packed]
    checked: dict[str, Any] = {}
    for name, (places, rows) in writing.vectors_by_space(spaces, vectors, len(ids)).items():
        checked[name] = (
            rows if places is None else list(map(dict(zip(places, rows, strict=True)).get, range(len(ids))))
        )
    return Batch(ids, checked, metadata)


def reporter(progress: Progress | None, stage: str, total: int) -> Callable[[int], None]:
    return lambda done: progress(stage, min(done, total), total) if progress else None


def _from_partition(read: Callable[..., Batch], number: int, *parts: Any) -> Batch:
    try:
        return read(*parts)
    except InvalidInput as error:
        raise InvalidInput(f"partition {number}: {error}") from None


def _delayed(read: Callable[..., Batch], start: int, *columns: Any) -> list[Any]:
    task = dask.delayed(functools.partial(_from_partition, read), pure=False)
    return [task(number, *parts) for number, parts in enumerate(zip(*columns, strict=True), start)]


def _array_source(vectors: Any, ids: Any, space: str, shape: Shape) -> Source:
    import dask.array

    if vectors.ndim != 2 or vectors.shape[1] not in (shape.dim, shape.given_dim):
        raise InvalidInput(f"expected an array of {shape.dim} values a row, got shape {vectors.shape}")
    if np.isnan(vectors.shape[0]):
        raise InvalidInput("the array's length is unknown; call its compute_chunk_sizes() first")
    vectors = vectors.rechunk({1: -1})
    ids = dask.array.arange(len(vectors), chunks=vectors.chunks[:1]) if ids is None else ids
    if not isinstance(ids, dask.array.Array) or ids.shape != vectors.shape[:1]:
        raise InvalidInput(f"ids must be a Dask array of {len(vectors):,} ids, got {describe(ids)}")
    arrays, read = (
        (ids.rechunk(vectors.chunks[:1]), vectors),
        functools.partial(checked_batch, {space: shape}),
    )

    def batches(start: int, stop: int) -> list[Any]:
        return _delayed(read, start, *(each.blocks[start:stop].to_delayed().ravel() for each in arrays))

    return Source(vectors.numblocks[0], batches)


def _frame_batch(
    spaces: Spaces, id_column: str, columns: Mapping[Any, Any], rest: list[str], frame: Any
) -> Batch:
    vectors = {name: frames.vectors(frame, own) for name, own in columns.items()}
    # Only among named columns may a gap mean that the row lacks the space.
    given = next(iter(vectors.values())) if None in vectors else vectors
    return checked_batch(spaces, frames.values(frame[id_column]), given, frames.metadata(frame, rest))


def _frame_source(frame: Any, id_column: str, columns: Mapping[Any, Any], spaces: Spaces) -> Source:
    frame = frames.with_own_types(frame)
    if id_column not in frame.columns and frame.index.name == id_column:
        frame = frame.reset_index()
    columns = {name: own if isinstance(own, str) else list(own) for name, own in columns.items()}
    used = [
        id_column,
        *(name for own in columns.values() for name in ([own] if isinstance(own, str) else own)),
    ]
    if missing := [name for name in used if name not in frame.columns]:
        raise InvalidInput(f"there is no column {missing[0]!r} among {describe(list(frame.columns))}")
    if not frame.columns.is_unique:
        raise InvalidInput(f"columns need distinct names, got {describe(list(frame.columns))}")
    rest = [name for name in frame.columns if name not in used]
    read, frame = functools.partial(_frame_batch, spaces, id_column, columns, rest), frame.optimize()

    def batches(start: int, stop: int) -> list[Any]:
        return _delayed(read, start, frame.partitions[start:stop].to_delayed())

    return Source(frame.npartitions, batches)


def source(data: Any, ids: Any, id_column: str, vector_column: Any, space: Any, spaces: Spaces) -> Source:
    if hasattr(data, "chunks"):
        name = space_name(spaces, space)
        return _array_source(data, ids, name, spaces[name])
    if not hasattr(data, "columns"):
        raise InvalidInput(
            f"of Dask's collections, load takes an array or a DataFrame, got {type(data).__name__}"
        )
    if ids is not None:
        raise InvalidInput("ids is for arrays; a DataFrame's are in id_column")
    if isinstance(vector_column, Mapping) or not spaces:
        columns = {space_name(spaces, name): own for name, own in vector_column.items()} if spaces else {}
        return _frame_source(data, id_column, columns, spaces)
    name = space_name(spaces, space)
    return _frame_source(data, id_column, {None: vector_column}, {name: spaces[name]})


def _distribute(attempt: Attempt, batches: list[Any], shards: list[Shard]) -> list[Any]:
    """Upsert the futures' rows in order, sending each shard only its own."""
    splits = [attempt.submit(Batch.split, batch, len(shards)) for batch in batches]
    return [
        attempt.on_shard(
            shard,
            worker.upsert_all,
            *(attempt.submit(operator.getitem, each, shard.number) for each in splits),
        )
        for shard in shards
    ]


def load(dispatcher: Dispatcher, shards: list[Shard], source: Source, progress: Progress | None) -> int:
    names = {shard.worker for shard in shards}
    wave, rows = _PARTITIONS_A_WORKER * len(names), 0
    report = reporter(progress, "loading", source.partitions)

    async def job(batches: list[Any], attempt: Attempt) -> list[Any]:
        return _distribute(attempt, attempt.compute(batches), shards)

    for start in range(0, source.partitions, wave):
        stop = min(start + wave, source.partitions)
        rows += sum(dispatcher.run(functools.partial(job, source.batches(start, stop)), names))
        report(stop)
    return rows


def _ending(page: Batch) -> tuple[int, list[Id]]:
    return len(page.ids), page.ids[-1:]


def waves(
    dispatcher: Dispatcher,
    shards: list[Shard],
    others: list[Shard],
    limit: int,
    use: Callable[[Attempt, int, dict[Shard, Any]], list[Any]],
    report: Callable[[int], None],
) -> Iterator[list[Any]]:
    """Scan all shards a page at a time, and yield the results of the futures that `use` makes of each wave.

    `use` gets the wave's number and a future page for each shard that has not ended, and may run on `others`.
    """
    scan, names = uuid.uuid4().hex, {shard.worker for shard in shards + others}
    places: dict[Shard, Id | None] = dict.fromkeys(shards)
    number = done = 0
    listing = browsing.Listing.of(None, None, None, 0, None, True)
    pin_of = functools.partial(worker.ask, functools.partial(Pin.of, spaces=None, by_slot=False))
    pins = dict(zip(shards, dispatcher.each(dict.fromkeys(shards, pin_of)), strict=True))

    async def job(attempt: Attempt) -> list[Any]:
        read = functools.partial(worker.page, listing=listing, limit=limit)
        pages = {
            shard: attempt.on_shard(
                shard, functools.partial(read, scan=f"{scan}{shard.number}", after=after, pin=pins[shard])
            )
            for shard, after in places.items()
        }
        return [*(attempt.submit(_ending, page) for page in pages.values()), *use(attempt, number, pages)]

    while places:
        results = dispatcher.run(job, names)
        endings = dict(zip(places, results, strict=False))
        places = {shard: last[0] for shard, (_, last) in endings.items() if last}
        number, done = number + 1, done + sum(count for count, _ in endings.values())
        report(done)
        yield results[len(endings) :]


def copy(
    dispatcher: Dispatcher, shards: list[Shard], targets: list[Shard], report: Callable[[int], None]
) -> int:
    def use(attempt: Attempt, _: int, pages: dict[Shard, Any]) -> list[Any]:
        return _distribute(attempt, list(pages.values()), targets)

    return sum(map(sum, waves(dispatcher, shards, targets, worker.PAGE_ROWS, use, report)))
