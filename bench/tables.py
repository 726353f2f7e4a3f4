"""Time `to_arrow` of a million rows against LanceDB's: python -m bench.tables

The rows are random, with 128 dimensions. One table has only int ids and vectors, and the other has str ids
and five fields. Both stores are built once, under bench/cache. Each time is the median of five reads from the
page cache. The first read of a process is given apart, since pqdb then checks its checksums.
"""

import argparse
import statistics
import time
from pathlib import Path

import lancedb
import numpy as np
import pyarrow as pa

import pqdb
from bench import report

DIM, BATCH_ROWS, RUNS = 128, 50_000, 5
CACHE = Path(__file__).parent / "cache"


def batches(count: int, has_fields: bool):
    random = np.random.default_rng(0)
    for start in range(0, count, BATCH_ROWS):
        ids = np.arange(start, min(start + BATCH_ROWS, count))
        values = random.standard_normal(len(ids) * DIM, np.float32)
        columns = {"id": ids, "vector": pa.FixedSizeListArray.from_arrays(values, DIM)}
        if has_fields:
            columns |= {
                "id": [f"item-{id}" for id in ids],
                "title": [f"The title of product number {id}" for id in ids],
                "brand": [f"brand {number}" for number in random.integers(0, 500, len(ids))],
                "price": random.uniform(1, 500, len(ids)).round(2),
                "stock": random.integers(0, 1000, len(ids)),
                "sale": random.random(len(ids)) < 0.1,
            }
        yield pa.record_batch(columns)


def stream(count: int, has_fields: bool) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(next(batches(1, has_fields)).schema, batches(count, has_fields))


def prepare(count: int, has_fields: bool) -> Path:
    folder = CACHE / f"tables-{count}-{'fields' if has_fields else 'plain'}"
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        lancedb.connect(folder / "lance").create_table("rows", stream(count, has_fields), mode="overwrite")
        with pqdb.open(folder / "pqdb", sync=False) as db:
            rows = db.create_collection("rows", DIM, auto_train=False, exist_ok=True)
            rows.load(stream(count, has_fields), upsert=True)
        (folder / "done").touch()
    return folder


def timed(read, count: int) -> dict:
    seconds = []
    for _ in range(1 + RUNS):
        start = time.perf_counter()
        rows = read()
        seconds.append(time.perf_counter() - start)
        assert rows == count
    return {"first, s": seconds[0], "median, s": statistics.median(seconds[1:])}


def warm(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 24):
                pass


def measure(folder: Path, count: int) -> dict[str, dict]:
    warm(folder)
    theirs = lancedb.connect(folder / "lance").open_table("rows")
    with pqdb.open(folder / "pqdb", readonly=True) as db:
        ours = db["rows"]
        reads = {
            "pqdb to_arrow": lambda: len(ours.to_arrow()),
            "LanceDB to_arrow": lambda: len(theirs.to_arrow()),
            "pqdb as a stream": lambda: sum(map(len, pa.RecordBatchReader.from_stream(ours))),
        }
        return {name: timed(read, count) for name, read in reads.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--prepare", action="store_true", help="only build the stores")
    arguments = parser.parse_args()
    folders = {"none": prepare(arguments.rows, False), "five": prepare(arguments.rows, True)}
    if not arguments.prepare:
        lines = [
            {"fields": fields, "read": name, **figures}
            for fields, folder in folders.items()
            for name, figures in measure(folder, arguments.rows).items()
        ]
        print(f"{report.hardware()}\n")
        report.table(f"Reading {arguments.rows:,} rows as Arrow", lines)
