"""Time and memory at ten times scifact's size, under compress=16: python -m bench.multi.scale

Each added row joins the first half of one document to the second half of another. The database is built
once, which takes minutes, and kept in the cache with the results of exact searches.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import pqdb
from bench.multi import data
from bench.process import disk, growth, isolated, memory
from bench.text.data import cached

EXACT_QUERIES, BATCH_ROWS = 50, 1024


def build(path: Path, times: int) -> None:
    docs, rng = data.load("scifact").docs, np.random.default_rng(0)
    before, started, peak = memory(), time.process_time(), [0]

    def note_memory(*_: object) -> None:
        peak[0] = max(peak[0], growth(before)["private"])

    with pqdb.open(path, sync=False) as db:
        space = pqdb.Space(docs[0].shape[1], multi=True, compress=16, auto_train=False)
        rows = db.create_collection("docs", spaces={"tokens": space})
        for start in range(0, times * len(docs), BATCH_ROWS):
            ids = range(start, min(start + BATCH_ROWS, times * len(docs)))
            pairs = [(id % len(docs), id if id < len(docs) else rng.integers(len(docs))) for id in ids]
            rows.insert(
                ids,
                [np.vstack([docs[a][: len(docs[a]) // 2], docs[b][len(docs[b]) // 2 :]]) for a, b in pairs],
            )
        written, before = time.process_time(), memory()
        rows.train(progress=note_memory)
    print(f"writing {written - started:.0f} s, training {time.process_time() - written:.0f} s of CPU")
    print(f"training took {peak[0] / 1e6:,.0f} MB of private memory, as seen between its steps")


def measure(path: Path, queries: list[np.ndarray]) -> None:
    before = memory()
    with pqdb.open(path, readonly=True) as db:
        rows = db["docs"]
        first = data.timed(rows.search, queries[:1], rounds=1)[1]
        hits, ms = data.timed(rows.search, queries)
        used, info = growth(before), rows.info()
        exact = cached(
            path.with_suffix(".json"),
            lambda: [rows.search(each, exact=True).ids for each in queries[:EXACT_QUERIES]],
        )
    recall = np.mean([len(set(own.ids) & set(true)) / 10 for own, true in zip(hits, exact, strict=False)])
    print(f"{info.count:,} rows, {info.vectors:,} vectors, {disk(path) / 1e6:,.0f} MB on disk")
    print(
        f"{ms:.1f} ms a search, {first:,.0f} ms for the first; recall@10 {recall:.3f} of {len(exact)} queries"
    )
    print(
        f"searching took {used['private'] / 1e6:,.0f} MB private, {used['resident'] / 1e6:,.0f} MB resident"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--times", type=int, default=10)
    times = parser.parse_args().times
    path = data.CACHE / f"scifact-times-{times}.pqdb"
    if not path.exists():
        isolated(build, path, times)
    isolated(measure, path, data.load("scifact").queries)


if __name__ == "__main__":
    main()
