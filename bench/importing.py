"""Time `pqdb import` of .npy and Parquet against `insert` of the same rows: python -m bench.importing

Each load runs in a new process and includes training. An import's time also includes reading the file;
`insert` starts with the rows in memory. Memory is the peak that no file backs, sampled every 20 ms.
"""

import argparse
import contextlib
import io
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pqdb
from bench import ours, report
from bench.datasets import Dataset
from bench.process import isolated, memory
from pqdb.cli import main


def prepare(source: str, folder: Path) -> None:
    data = Dataset(source)
    ours.warm(data)
    np.save(folder / "rows.npy", data.train)
    vectors = pa.FixedSizeListArray.from_arrays(data.train.ravel(), data.dim).cast(pa.list_(pa.float32()))
    pq.write_table(pa.table({"id": np.arange(data.count), "vector": vectors}), folder / "rows.parquet")


def measure(way: str, folder: Path, metric: str) -> dict:
    rows = np.load(folder / "rows.npy") if way == "insert" else None
    peak, finished = 0, threading.Event()

    def watch():
        nonlocal peak
        while not finished.wait(0.02):
            peak = max(peak, memory()["private"])

    threading.Thread(target=watch, daemon=True).start()
    start, cpu = time.perf_counter(), time.process_time()
    if way == "insert":
        ours.load(folder / "db", rows, metric)
    else:
        arguments = ["import", str(folder / "db"), ours.NAME, str(folder / f"rows.{way}"), "--metric", metric]
        with contextlib.redirect_stdout(io.StringIO()):
            main([*arguments, *["--first-id", "0"] * (way == "npy")], standalone_mode=False)
    figures = {"seconds": time.perf_counter() - start, "CPU seconds": time.process_time() - cpu}
    finished.set()
    with pqdb.open(folder / "db", readonly=True) as db:
        info = db[ours.NAME].info()
    shutil.rmtree(folder / "db")
    return {"load": way, "rows": info.count, "trainings": info.trainings, **figures, "peak MB": peak // 10**6}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="wallpapers", help="a name or a path")
    parser.add_argument("--rounds", type=int, default=4, help="interleaved; the quickest counts")
    args = parser.parse_args()
    print(f"{report.hardware()}\n")
    ways, metric = ("insert", "npy", "parquet"), Dataset(args.set).metric
    with ours.scratch() as folder:
        isolated(prepare, args.set, folder)
        runs = [isolated(measure, way, folder, metric) for _ in range(args.rounds) for way in ways]
    best = [min((run for run in runs if run["load"] == way), key=lambda run: run["seconds"]) for way in ways]
    report.table("Importing", [run | {"against insert": run["seconds"] / best[0]["seconds"]} for run in best])
