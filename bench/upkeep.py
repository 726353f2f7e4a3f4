"""A live service: what writers and readers feel of upkeep, and what small writes cost."""

import multiprocessing
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import pqdb
from bench import ours, report
from bench.datasets import Dataset
from bench.process import disk
from bench.timing import seconds
from bench.truth import Truth, nearest

FIRST_ROWS, LAST_ROWS, BATCH = 20_000, 500_000, 100
QUERIES, CHECK_EVERY = 300, 30_000
IDLE_FIRST, EARLY, BETWEEN, LATE, SETTLING, IDLE_LAST, DONE = range(7)


def drifting(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Rows in a noisy order along their first principal axis, and one in 100 of them held out as queries."""
    rng = np.random.default_rng(0)
    rows = data.train[rng.permutation(data.count)[: LAST_ROWS * 100 // 99 + 1]]
    sample = rows[:10_000] - rows[:10_000].mean(axis=0)
    along = rows @ np.linalg.eigh(sample.T @ sample)[1][:, -1]
    rows = rows[(along + 0.3 * along.std() * rng.standard_normal(len(rows))).argsort()]
    return np.delete(rows, slice(None, None, 100), axis=0)[:LAST_ROWS], rows[::100]


def queries_at(queries: np.ndarray, count: int) -> np.ndarray:
    """Half are like the newest rows, and half like any so far."""
    seen = count // 99
    return queries[np.r_[seen - QUERIES // 2 : seen, np.linspace(0, seen - 1, QUERIES // 2).astype(int)]]


def read_steadily(path: Path, queries: np.ndarray, phase, answers) -> None:
    """Time searches in each phase until the last, and now and then keep the hits of one commit."""
    times, samples, next_check = {}, [], FIRST_ROWS
    with pqdb.open(path, readonly=True) as db:
        rows, rng = db[ours.NAME], np.random.default_rng(0)
        rows.search_many(queries, threads=1)
        answers.put(None)
        while (now := phase.value) != DONE:
            with db.snapshot():
                if (count := len(rows)) >= next_check:
                    samples.append((count, [rows.search(query).ids for query in queries_at(queries, count)]))
                    next_check = count + CHECK_EVERY
            for query in rng.permutation(queries_at(queries, count)):
                times.setdefault(now, []).append(seconds(rows.search, query))
    answers.put((times, samples))


def grow(path: Path, rows: np.ndarray, queries: np.ndarray, metric: str, in_thread: bool) -> dict:
    context, writes = multiprocessing.get_context("spawn"), []
    phase, answers = context.Value("i", IDLE_FIRST, lock=False), context.Queue()
    ours.load(path, rows[:FIRST_ROWS], metric)
    start_reader = threading.Thread if in_thread else context.Process
    reader = start_reader(target=read_steadily, args=(path, queries, phase, answers), daemon=True)
    reader.start()
    answers.get(timeout=600)
    time.sleep(1)
    with pqdb.open(path) as db:
        collection = db[ours.NAME]
        for start in range(FIRST_ROWS, len(rows), BATCH):
            phase.value = EARLY if start < 2 * FIRST_ROWS else BETWEEN if start < 0.8 * len(rows) else LATE
            block = rows[start : start + BATCH]
            writes.append(seconds(collection.insert, range(start, start + len(block)), block))
        phase.value = SETTLING
        collection.wait()
        for phase.value in (SETTLING, IDLE_LAST):
            time.sleep(1)
        trainings, phase.value = collection.info().trainings, DONE
    times, samples = answers.get(timeout=600)
    reader.join()
    recalls = []
    for count, hits in samples:
        some = queries_at(queries, count)
        recalls.append(
            Truth(rows[:count], some, metric, nearest(rows[:count], some, metric, 10)[0]).recall(hits, 10)
        )
    p99 = {phase: 1e6 * float(np.quantile(each, 0.99)) for phase, each in times.items()}
    return {
        "rows a second": int((len(rows) - FIRST_ROWS) / sum(writes)),
        "median write ms": 1000 * float(np.median(writes)),
        "slowest write ms": 1000 * max(writes),
        "lowest recall": min(recalls),
        "p99 µs: idle at first": p99[IDLE_FIRST],
        "to 40,000 rows": p99[EARLY],
        "between": p99[BETWEEN],
        "from 400,000 rows": p99[LATE],
        "idle at last": p99[IDLE_LAST],
        "trainings": trainings,
        "disk / raw": disk(path) / rows.nbytes,
    }


def _growth(args, in_thread: bool):
    for data in map(Dataset, args.sets or ["wallpapers"]):
        rows, queries = drifting(data)
        ours.warm(data)
        with ours.scratch() as folder:
            whole = ours.load(folder / "whole", rows, data.metric)
            found = grow(folder / "grown", rows, queries, data.metric, in_thread)
        yield {
            "set": data.name,
            "one call s": whole,
            "over slowest": 1000 * whole / found["slowest write ms"],
            **found,
        }


def growth(args):
    """Growing from 20,000 to 500,000 drifting rows, 100 a write without a pause, beside a reading process."""
    return _growth(args, in_thread=False)


def threaded(args):
    """The same with the reader on a thread of the writer's process."""
    return _growth(args, in_thread=True)


def bytes_written(collection, call, batches: list[np.ndarray]) -> int:
    def total() -> int:
        return int(re.findall(r"wchar: (\d+)", Path("/proc/self/io").read_text())[0])

    before = total()
    for ids in batches:
        call(ids)
    collection.wait()
    return total() - before


def _changes(data: Dataset):
    rng, rows = np.random.default_rng(0), data.train[:200_000]
    metadata = [{"title": f"row {row} " * 8, "views": 0} for row in range(len(rows))]
    with ours.loaded(rows, data.metric, metadata) as collection:
        calls = {
            "upsert, unchanged": lambda ids: collection.upsert(ids, rows[ids], [metadata[id] for id in ids]),
            "update_metadata": lambda ids: collection.update_metadata(ids, increment={"views": 1}),
            "update_vectors": lambda ids: collection.update_vectors(ids, rows[ids[::-1]]),
            "delete": collection.delete,
        }
        for name, call in calls.items():
            first, *others = rng.permutation(len(rows))[:51_000].reshape(51, -1)
            one, many = bytes_written(collection, call, [first]), bytes_written(collection, call, others)
            yield {"set": data.name, "call": name, "one": one / 1000, "each of 50": many / 50_000}


def changes(args):
    """KB written by a call on 1,000 scattered rows of 200,000, and for each of 50 calls with upkeep."""
    for data in map(Dataset, args.sets or ["wallpapers"]):
        yield from _changes(data)


def insert_together(collection, vectors: np.ndarray, count: int) -> None:
    def insert(rows: np.ndarray) -> None:
        for row in rows.tolist():
            collection.insert(first + row, vectors[row])

    first = len(collection)
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(insert, np.array_split(np.arange(len(vectors)), count)))


def threads(args):
    """Durable one-row inserts a second, by the number of threads that write at once. Best of 3."""
    for data in map(Dataset, args.sets or ["wallpapers"]):
        with ours.loaded(data.train[:20_000], data.metric) as collection:
            rates = dict.fromkeys((1, 4, 16), 0.0)
            for count in [*rates] * 3:
                elapsed = seconds(insert_together, collection, data.test[:640], count)
                rates[count] = max(rates[count], 640 / elapsed)
        yield {"set": data.name} | {str(count): rate for count, rate in rates.items()}


if __name__ == "__main__":
    report.run_parts(__doc__, growth, threaded, changes, threads)
