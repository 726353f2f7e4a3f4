"""pqdb as the benchmarks use it: through the public API, with row numbers as ids."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import pqdb
from bench.datasets import Dataset
from bench.peers import BUILD_THREADS, CACHE
from bench.process import disk, growth, memory

NAME = "rows"


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder on the cache's disk. The system's may be in memory, where syncing is free."""
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        yield Path(folder)


def load(path: Path, rows: np.ndarray, metric: str, metadata=None, batch: int = 0, **options) -> float:
    """Seconds to create a store, insert the rows (durably, training included) and close it."""
    start, batch = time.perf_counter(), batch or len(rows)
    with pqdb.open(path) as db:
        collection = db.create_collection(NAME, rows.shape[1], metric=metric, **options)
        for i in range(0, len(rows), batch):
            block = rows[i : i + batch]
            collection.insert(np.arange(i, i + len(block)), block, metadata and metadata[i : i + batch])
    return time.perf_counter() - start


@contextmanager
def loaded(rows: np.ndarray, metric: str, metadata=None, **options) -> Iterator["pqdb.Collection"]:
    """A temporary collection of the rows, closed and reopened."""
    with scratch() as folder:
        load(folder / "db", rows, metric, metadata, **options)
        with pqdb.open(folder / "db") as db:
            yield db[NAME]


def warm(data: Dataset) -> None:
    """Compile every kernel, and load those for inserting, training and searching."""
    pqdb.warm_up()
    with loaded(data.train[:13_000], data.metric) as collection:
        collection.search(data.test[0])


def one_by_one(collection, k: int, **options) -> Callable:
    if options.keys() == {"recall"}:  # as a program would write it, which is a little quicker than **
        recall = options["recall"]
        return lambda queries: [collection.search(query, k, recall=recall).ids for query in queries]
    return lambda queries: [collection.search(query, k, **options).ids for query in queries]


def in_batch(collection, k: int, threads: int | None = 1, **options) -> Callable:
    return lambda queries: collection.search_many(queries, k, threads=threads, **options).ids


def store(data: Dataset) -> Path:
    """Where the set's store with default settings is kept between commands."""
    return CACHE / data.name / "pqdb"


def read_through(path: Path) -> None:
    """Bring a store into the page cache, as the peers are loaded into memory."""
    with (path / "data.mdb").open("rb", buffering=0) as file:
        while file.read(1 << 24):
            pass


def build(source: Path) -> dict:
    """Rebuild the set's store on two cores. Run this in a process of its own."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:BUILD_THREADS])
    data = Dataset(source)
    shutil.rmtree(store(data), ignore_errors=True)
    store(data).parent.mkdir(parents=True, exist_ok=True)
    warm(data)
    cpu = time.process_time()
    return {"seconds": load(store(data), data.train, data.metric), "cpu_seconds": time.process_time() - cpu}


def footprint(path: Path, queries: np.ndarray) -> dict:
    """Disk, and how memory grows from opening and searching. Run this in a process of its own."""
    import numba  # noqa: F401  (as for the peers, imports are not counted)

    before = memory()
    with pqdb.open(path, readonly=True) as db:
        one_by_one(db[NAME], 10)(queries)
        return {**growth(before), "disk": disk(path)}
