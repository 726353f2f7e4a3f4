"""What pqdb costs to run: loading, small writes, sharing, disk, memory, start-up and scale."""

import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import lmdb
import numpy as np

import pqdb
from bench import ours, report
from bench.datasets import Dataset
from bench.process import disk, growth, isolated, memory
from bench.timing import each, rates, ready, seconds

FIRST_RESULT = """
import sys, pqdb
rows = pqdb.open(sys.argv[1], readonly=True)[sys.argv[2]]
print(rows.search([1.0] * int(sys.argv[3])).ids, flush=True)
"""
FIRST_USE = """
import sys, numpy, pqdb
vectors = numpy.random.default_rng(0).normal(size=(int(sys.argv[2]), 64))
rows = pqdb.open(sys.argv[1]).create_collection("rows", 64)
rows.insert(list(range(len(vectors))), vectors)
print(rows.search(vectors[0]).ids, flush=True)
"""


def batches(args):
    """Loading in batches of 1,000 against one call, in seconds with all training."""
    for data in map(Dataset, args.sets or ["wallpapers"]):
        ours.warm(data)
        with ours.scratch() as folder:
            whole = ours.load(folder / "whole", data.train, data.metric)
            parts = ours.load(folder / "parts", data.train, data.metric, batch=1000)
            ratio = disk(folder / "parts") / data.train.nbytes
        yield {
            "set": data.name,
            "one call": whole,
            "batches": parts,
            "ratio": parts / whole,
            "disk / raw": ratio,
        }


def inserts(args):
    """Durable one-row inserts a second, against bare synced LMDB commits of the same vector."""
    for data in map(Dataset, args.sets or ["wallpapers"]):
        ids = itertools.count(data.count)
        with (
            ours.loaded(data.train, data.metric) as collection,
            ours.scratch() as folder,
            lmdb.open(str(folder), map_size=1 << 30) as env,
        ):

            def commit(vector, ids=ids):
                with env.begin(write=True) as txn:
                    txn.put(next(ids).to_bytes(8), vector.tobytes())

            writes = {"pqdb": lambda vector, ids=ids: collection.insert(next(ids), vector), "LMDB": commit}
            rate = rates({name: ready(each(write), data.test) for name, write in writes.items()}, 3)
        yield {"set": data.name, **rate, "ratio": rate["pqdb"] / rate["LMDB"]}


def write_steadily(path: Path, vectors: np.ndarray, first: int, running, stopping, commits) -> None:
    """While `running` is set, commit one new row every 10 ms."""
    with pqdb.open(path) as db:
        collection, rng = db[ours.NAME], np.random.default_rng(0)
        while running.wait() and not stopping.is_set():
            due = time.perf_counter() + 0.01
            collection.insert(first + commits.value, rng.choice(vectors, 2).mean(axis=0))
            commits.value += 1
            time.sleep(max(due - time.perf_counter(), 0))


def sustained(collection, queries: np.ndarray, duration: float = 2) -> float:
    """Queries a second on average, since a best round would miss the cost of catching up with a writer."""
    run, count, start = ours.one_by_one(collection, 10), 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < duration:
        count += len(run(queries))
    return count / elapsed


def writer(args):
    """Queries a second, alone and beside a process that commits 100 single rows a second."""
    context = multiprocessing.get_context("spawn")
    for data in map(Dataset, args.sets or ["wallpapers"]):
        running, stopping, commits = context.Event(), context.Event(), context.Value("q")
        with ours.scratch() as folder:
            ours.load(folder / "db", data.train, data.metric)
            shared = (folder / "db", data.train[:1000], data.count, running, stopping, commits)
            process = context.Process(target=write_steadily, args=shared, daemon=True)
            process.start()
            with pqdb.open(folder / "db", readonly=True) as db:
                speed, alone, beside = partial(sustained, db[ours.NAME], data.test), 0.0, 0.0
                running.set()
                while commits.value < 20 and process.is_alive():
                    speed(0.1)
                first, writing = commits.value, 0.0
                for _ in range(3):
                    start = time.perf_counter()
                    running.set()
                    beside = max(beside, speed())
                    running.clear()
                    writing += time.perf_counter() - start
                    alone = max(alone, speed())
            stopping.set()
            running.set()
            process.join()
        row = {"alone": alone, "beside": beside, "ratio": beside / alone}
        yield {"set": data.name, **row, "commits a second": (commits.value - first) / writing}


def footprint(args):
    """Disk after one insert, and the memory that opening and 1,000 searches add to a new process."""
    for data in map(Dataset, args.sets or ["wallpapers", "wordnet", "fashion"]):
        with ours.scratch() as folder:
            ours.load(folder / "db", data.train, data.metric)
            isolated(ours.footprint, folder / "db", data.test[:1])  # so that compiling is not counted
            facts = isolated(ours.footprint, folder / "db", data.test)
        sizes = {f"{name} MB": size / 1e6 for name, size in facts.items()}
        yield {"set": data.name, **sizes, "disk / raw": facts["disk"] / data.train.nbytes}


def until_output(code: str, *args, env: dict[str, str] | None = None) -> float:
    """Seconds from starting an interpreter to its first line of output."""
    start = time.perf_counter()
    command = [sys.executable, "-c", code, *map(str, args)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | (env or {})) as process:
        process.stdout.readline()
        elapsed = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return elapsed


def startup(args):
    """Seconds to the first result in a new process, best of 5."""
    for data in map(Dataset, args.sets or ["wallpapers"]):
        with ours.scratch() as folder:
            ours.load(folder / "db", data.train, data.metric)
            result = min(until_output(FIRST_RESULT, folder / "db", ours.NAME, data.dim) for _ in range(5))
        numba = min(until_output("import numba; print(flush=True)") for _ in range(5))
        yield {"set": data.name, "first result": result, "import numba": numba, "difference": result - numba}


def compiling(args):
    """Seconds to insert and search in a new process, with Numba's cache empty and then filled."""
    for count in (1000, 20_000):
        with ours.scratch() as folder:
            env = {"NUMBA_CACHE_DIR": str(folder / "numba")}
            cold, warm = (until_output(FIRST_USE, folder / name, count, env=env) for name in ("cold", "warm"))
        yield {"rows": count, "empty cache": cold, "filled cache": warm, "difference": cold - warm}


def load_copies(path: Path, source: Path, copies: int) -> dict:
    """Load the set and perturbed copies of it in batches. Run this in a process of its own."""
    data, rng, elapsed = Dataset(source), np.random.default_rng(0), 0.0
    noise = 0.3 * data.train[:10_000].std(axis=0)
    ours.warm(data)
    before, peak, done = memory(), [0], threading.Event()

    def watch():
        while not done.wait(0.05):
            peak[0] = max(peak[0], growth(before)["private"])

    threading.Thread(target=watch, daemon=True).start()
    with pqdb.open(path) as db:
        collection = db.create_collection(ours.NAME, data.dim, metric=data.metric)
        for copy, start in itertools.product(range(copies), range(0, data.count, 100_000)):
            block = data.train[start : start + 100_000]
            block = block + noise * rng.standard_normal(block.shape, np.float32) if copy else block
            elapsed += seconds(collection.insert, copy * data.count + start + np.arange(len(block)), block)
        elapsed += seconds(collection.wait)
    done.set()
    return {"build s": elapsed, "peak private MB": peak[0] / 1e6, "disk MB": disk(path) / 1e6}


def scale(args):
    """A set against ten perturbed copies of it, loaded in batches of 100,000."""
    for data in map(Dataset, args.sets or ["wallpapers"]):
        with ours.scratch() as folder:
            builds = {
                copies: isolated(load_copies, folder / str(copies), data.path, copies) for copies in (1, 10)
            }
            with pqdb.open(folder / "1") as small, pqdb.open(folder / "10") as large:
                collections = {1: small[ours.NAME], 10: large[ours.NAME]}
                qps = rates({n: ready(ours.one_by_one(c, 10), data.test) for n, c in collections.items()}, 3)
                for copies, collection in collections.items():
                    yield {
                        "rows": len(collection),
                        **builds[copies],
                        "recall": float(collection.evaluate(data.test[:200]).recall),
                        "µs a query": 1e6 / qps[copies],
                        "latency ratio": qps[1] / qps[copies],
                        "build ratio": builds[copies]["build s"] / builds[1]["build s"],
                    }


if __name__ == "__main__":
    report.run_parts(__doc__, batches, inserts, writer, footprint, startup, compiling, scale)
