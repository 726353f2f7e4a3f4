"""Time `search_many` on single-threaded Dask workers against one thread on one collection.

The 10,000 queries are the set's own and rows held out from it; recall is measured on the former. The
scheduler runs in this process, and everything listens on 127.0.0.1 only.
"""

import argparse
import time
from pathlib import Path

import dask.array
import distributed
import h5py
import numpy as np

from bench import ours, timing
from bench.datasets import Dataset
from bench.report import hardware, table
from bench.truth import Truth
from pqdb.cluster import ShardedCollection

K, QUERIES, PARTITION_ROWS = 10, 10_000, 50_000


def read_rows(path: Path, block_info: dict) -> np.ndarray:
    start, stop = block_info[None]["array-location"][0]
    with h5py.File(path) as file:
        return file["train"][start:stop].astype(np.float32)


def local_cluster(workers: int, folder: Path) -> distributed.LocalCluster:
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
        local_directory=str(folder),
    )


def compare(data: Dataset, workers: int, folder: Path, client: distributed.Client) -> list[dict]:
    count = data.count - min(QUERIES - len(data.test), data.count // 10)
    queries = np.resize(np.concatenate([data.test, data.train[count:]]), (QUERIES, data.dim))
    nearest = [[row for row in rows if row < count][:K] for rows in data.truth.neighbors.tolist()]
    truth = Truth(data.train[:count], data.test, data.metric, list(map(np.array, nearest)))

    chunks = dask.array.empty((count, data.dim), chunks=(PARTITION_ROWS, -1)).chunks
    rows = dask.array.map_blocks(
        read_rows, data.path.resolve(), chunks=chunks, meta=np.empty((0, 0), np.float32)
    )
    sharded = ShardedCollection.create(
        client, folder.resolve() / "sharded", data.dim, metric=data.metric, auto_train=False
    )
    loading = timing.seconds(sharded.load, rows) + timing.seconds(sharded.train)

    started = time.perf_counter()
    with ours.loaded(data.train[:count], data.metric) as single:
        systems = {
            "one collection, one thread": (single, time.perf_counter() - started),
            f"{workers} single-threaded workers": (sharded, loading),
        }
        batch = {name: ours.in_batch(each, K) for name, (each, _) in systems.items()}
        rates = timing.rates({name: timing.ready(run, queries) for name, run in batch.items()}, rounds=9)
        singly = timing.rates(
            {
                name: timing.ready(ours.one_by_one(each, K), queries[:100])
                for name, (each, _) in systems.items()
            }
        )
        return [
            {
                "system": name,
                "queries a second": rates[name],
                "speed-up": rates[name] / next(iter(rates.values())),
                "recall@10": truth.recall(batch[name](data.test), K),
                "ms for one search": 1000 / singly[name],
                "s to load and train": seconds,
                "disk bytes a row": each.info().disk_bytes / count,
                "code bytes": each.info().code_bytes,
            }
            for name, (each, seconds) in systems.items()
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", nargs="?", default="wallpapers", help="a name or a path")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    data = Dataset(args.set)
    ours.warm(data)
    with (
        ours.scratch() as folder,
        local_cluster(args.workers, folder) as cluster,
        distributed.Client(cluster, direct_to_workers=True) as client,
    ):
        client.wait_for_workers(args.workers)
        rows = compare(data, args.workers, folder, client)
    print(f"{hardware()}\n")
    table(f"search_many of {QUERIES:,} queries on {data.name}", rows)


if __name__ == "__main__":
    main()
