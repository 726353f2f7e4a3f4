"""Data that is not in memory: what a search reads, its speed beside LanceDB, and what upkeep needs."""

import contextlib
import io
import itertools
import shutil
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import pqdb
from bench import indexes, ours, pagecache, report
from bench.datasets import Dataset
from bench.peers import LanceDB
from bench.process import disk, growth, isolated, memory
from pqdb.cli import main

K, TARGET = 10, 0.95
LANCE_VARIANTS = [{"index": "IvfSq"}, {"index": "IvfPq"}]


def stored(data: Dataset) -> Path:
    if not ours.store(data).exists():
        isolated(ours.build, data.path)
    return ours.store(data)


def load_kernels(path: Path, queries: np.ndarray) -> None:
    with pqdb.open(path, readonly=True) as db:
        ours.one_by_one(db[ours.NAME], K)(queries[-20:])


def first_searches(path: Path, queries: np.ndarray) -> dict:
    load_kernels(path, queries)
    pagecache.drop(path)
    marks = [(pagecache.bytes_read(), time.perf_counter())]
    with pqdb.open(path, readonly=True) as db:
        rows = db[ours.NAME]
        marks.append((pagecache.bytes_read(), time.perf_counter()))
        for query in queries[:101]:
            rows.search(query, K)
            marks.append((pagecache.bytes_read(), time.perf_counter()))
    read, taken = np.diff(marks, axis=0).T
    return {
        "file MB": disk(path) / 1e6,
        "opening MB": read[0] / 1e6,
        "with one search MB": read[:2].sum() / 1e6,
        "% of the file": 100 * read[:2].sum() / disk(path),
        "ms": 1e3 * taken[:2].sum(),
        "next 100: mean MB": read[2:].mean() / 1e6,
        "most MB": read[2:].max() / 1e6,
        "over 2 MB": int((read[2:] > 2e6).sum()),
        "mean ms": 1e3 * taken[2:].mean(),
    }


def first(args):
    """Reads from the disk to open a database of which nothing is in memory, and to search it."""
    for data in map(Dataset, args.sets or ["wallpapers"]):
        yield {"set": data.name, **isolated(first_searches, stored(data), data.test)}


def within(limit: int, folder: Path, search: Callable, queries: np.ndarray) -> tuple[list, dict]:
    """Whenever `limit` bytes have been read, all of the folder's pages are dropped, which is not timed."""
    found, taken = [], []
    pagecache.drop(folder)
    start = dropped_at = pagecache.bytes_read()
    for query in queries:
        began = time.perf_counter()
        found.append(search(query))
        taken.append(1e3 * (time.perf_counter() - began))
        if pagecache.bytes_read() - dropped_at > limit:
            pagecache.drop(folder)
            dropped_at = pagecache.bytes_read()
    return found, {
        "mean ms": float(np.mean(taken)),
        "99th percentile": float(np.percentile(taken, 99)),
        "MB read a search": (pagecache.bytes_read() - start) / len(queries) / 1e6,
    }


def ours_within(limit: int, source: Path) -> tuple[list, dict]:
    data = Dataset(source)
    load_kernels(ours.store(data), data.test)
    before = memory()
    with pqdb.open(ours.store(data), readonly=True) as db:
        rows = db[ours.NAME]
        found, figures = within(limit, ours.store(data), lambda query: rows.search(query, K).ids, data.test)
        return found, figures | {"private MB": growth(before)["private"] / 1e6}


def lance_settings(source: Path, variant: dict) -> list[list[int]]:
    """For each depth of re-ranking, the fewest probes that reach the target."""
    data = Dataset(source)
    peer = indexes.locate("lancedb", data, variant)
    if not peer.folder.exists():
        peer.build()
    peer.load()

    def is_enough(probes: int, depth: int) -> bool:
        return data.truth.recall(list(map(peer.searcher(K, probes, depth), data.test[:150])), K) >= TARGET

    fewest = (
        next(([probes, depth] for probes in (12, 16, 20, 26, 34, 44) if is_enough(probes, depth)), None)
        for depth in {"IvfSq": (0,), "IvfPq": (50,)}[variant["index"]]
    )
    return list(filter(None, fewest))


def lance_within(limit: int, source: Path, variant: dict, setting: list[int]) -> tuple[list, dict]:
    """Its own cache of the index, which is private memory, may take the limit once more."""
    import lancedb

    data = Dataset(source)
    peer = indexes.locate("lancedb", data, variant)
    peer.load()
    peer.searcher(K, *setting)(data.test[-1])
    before, session = memory(), lancedb.Session(index_cache_size_bytes=limit)
    peer.table = lancedb.connect(peer.folder, session=session).open_table("rows")
    found, figures = within(limit, peer.folder, peer.searcher(K, *setting), data.test)
    return found, figures | {"private MB": growth(before)["private"] / 1e6}


def limited(args):
    """One query a call, from cold, with memory for a share of pqdb's file."""
    for data, share in itertools.product(map(Dataset, args.sets or ["wallpapers"]), (4, 16)):
        limit = disk(stored(data)) // share
        runs = {"pqdb": partial(ours_within, limit, data.path)}
        for variant in LANCE_VARIANTS if LanceDB.installed() else ():
            notes = indexes.CACHE / data.name / f"cold-lancedb-{variant['index']}.json"
            for setting in indexes.cached(notes, partial(isolated, lance_settings, data.path, variant)):
                name = "LanceDB {}, {} probes, refine {}".format(variant["index"], *setting)
                runs[name] = partial(lance_within, limit, data.path, variant, setting)
        for name, run in runs.items():
            found, figures = isolated(run)
            yield {"limit MB": limit / 1e6, "system": name, "recall": data.truth.recall(found, K), **figures}


def peak_of(task: str, folder: Path) -> float:
    """MB of private memory that a task adds at its height."""
    database, peak, is_done = folder / "db", 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not is_done.wait(0.01):
            peak = max(peak, growth(before)["private"])

    before = memory()
    threading.Thread(target=watch, daemon=True).start()
    if task == "import":
        arguments = [database, ours.NAME, folder / "rows.npy", "--metric", "l2", "--first-id", 0]
        with contextlib.redirect_stdout(io.StringIO()):
            main(["import", *map(str, arguments)], standalone_mode=False)
    else:
        with pqdb.open(database) as db:
            tasks = {"train": db[ours.NAME].train, "backup": partial(db.backup, folder / "copy")}
            (tasks.get(task) or getattr(db, task))()
    is_done.set()
    shutil.rmtree(folder / "copy", ignore_errors=True)
    return peak / 1e6


def upkeep(args):
    """Peak private MB of each long task, on a quarter of the rows and on all."""
    for data, share in itertools.product(map(Dataset, args.sets or ["wallpapers"]), (4, 1)):
        ours.warm(data)
        with ours.scratch() as folder:
            np.save(folder / "rows.npy", data.train[: data.count // share])
            tasks = "import", "train", "verify", "backup", "compact"
            peaks = {task: isolated(peak_of, task, folder) for task in tasks}
            yield {"rows": data.count // share, "file MB": disk(folder / "db") / 1e6, **peaks}


def codes(args):
    """Bytes a row for 500,000 rows with 16-byte codes, loaded in batches, after drop_vectors and compact."""
    for data in map(Dataset, args.sets or ["wallpapers"]):
        with ours.scratch() as folder:
            rows = data.train[:500_000]
            ours.load(folder / "db", rows, data.metric, batch=20_000, subspaces=32, bits=4)
            with pqdb.open(folder / "db") as db:
                db[ours.NAME].drop_vectors()
                db.compact()
                parts = {name: size / len(rows) for name, size in db[ours.NAME].health().disk.items() if size}
            yield {"set": data.name, "all": disk(folder / "db") / len(rows), **parts}


if __name__ == "__main__":
    report.run_parts(__doc__, first, limited, upkeep, codes)
