"""What expiry costs: a collection that has it, against a copy of the same file that has none."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

import pqdb
from bench import ours, report
from bench.datasets import Dataset
from bench.ours import CACHE
from bench.timing import seconds

ROWS, QUERIES, ROUNDS = 100_000, 400, 3
FIRST_DEADLINE = 4e9  # the rows expire a second apart from then on, in random order
SEARCHES = {
    "plain": lambda rows, query, text: rows.search(query),
    "filter keeping 10%": lambda rows, query, text: rows.search(query, where={"shelf": 3}),
    "boosted": lambda rows, query, text: rows.search(query, boost=[{"field": "sold", "weight": 0.02}]),
    "text": lambda rows, query, text: rows.search(text=text),
    "hybrid": lambda rows, query, text: rows.search(query, text=text),
    "with facets": lambda rows, query, text: rows.search(query, where={"shelf": 3}, facets=["brand"]),
    "grouped": lambda rows, query, text: rows.search(query, group_by="brand"),
}
# The share of the rows that have expired and that nobody has deleted, and how many more expire a second.
STATES = {
    "none expired": (0, 0),
    "a tenth expired": (0.1, 0),
    "half": (0.5, 0),
    "100 expire a second": (0, 100),
    "1,000 a second": (0, 1000),
    "a tenth, and 100 a second": (0.1, 100),
}


def texts(count: int, words: int) -> list[str]:
    numbers = np.random.default_rng(words).zipf(1.2, (count, words)) % 20_000
    return [" ".join(f"w{number}" for number in row) for row in numbers.tolist()]


def stores(data: Dataset) -> tuple[Path, Path]:
    """Without expiry, and with it."""
    folder, rows = CACHE / f"expiry-{data.name}", data.train[:ROWS]
    if not (folder / "expiring").exists():
        shutil.rmtree(folder, ignore_errors=True)
        rng = np.random.default_rng(0)
        fields = zip(rng.permutation(len(rows)).tolist(), rng.random(len(rows)).tolist(), strict=True)
        metadata = [
            {"until": FIRST_DEADLINE + turn, "sold": sold, "shelf": row % 10, "brand": row % 97, "body": body}
            for row, ((turn, sold), body) in enumerate(zip(fields, texts(len(rows), 20), strict=True))
        ]
        ours.load(folder / "plain", rows, data.metric, metadata, text="body")
        shutil.copytree(folder / "plain", folder / "draft")
        with pqdb.open(folder / "draft") as db:
            db[ours.NAME].configure(expires="until")
        (folder / "draft").rename(folder / "expiring")
    return folder / "plain", folder / "expiring"


@contextmanager
def expiring(gone: float, rate: float) -> Iterator[None]:
    """Set the clock to when so many rows have expired, and let it run so that `rate` more do each second."""
    origin = FIRST_DEADLINE - 1 + gone - rate * time.perf_counter()
    with mock.patch("time.time", lambda: origin + rate * time.perf_counter()):
        yield


def _searches(data: Dataset):
    queries = list(zip(data.test[:QUERIES], texts(QUERIES, 3), strict=True))
    paths = stores(data)
    for path in paths:
        ours.read_through(path)
    with pqdb.open(paths[0], readonly=True) as plain, pqdb.open(paths[1], readonly=True) as other:
        both = plain[ours.NAME], other[ours.NAME]
        count = len(both[0])
        for name, search in SEARCHES.items():

            def run(rows, search=search) -> float:
                return seconds(lambda: [search(rows, *query).ids for query in queries])

            line = {"set": data.name, "search": name}
            for state, (share, rate) in STATES.items():
                with expiring(share * count, rate):
                    without, with_expiry = np.min([list(map(run, both)) for _ in range(ROUNDS + 1)], axis=0)
                line.setdefault("µs without", 1e6 * without / QUERIES)
                line[state] = with_expiry / without
            yield line


def searches(args):
    """Time of a search with expiry over its time without, on a read-only handle, one query a call."""
    for data in map(Dataset, args.sets or ["wordnet"]):
        yield from _searches(data)


def _insert_times(rows: pqdb.Collection, vectors: np.ndarray) -> list[float]:
    fields = {"until": 2 * FIRST_DEADLINE, "body": "w1 w2"}
    return [seconds(rows.insert, f"{time.perf_counter_ns()}", vector, fields) for vector in vectors]


def writes(args):
    """Durable one-row inserts, and the first one after half of the rows have expired at once."""
    for data in map(Dataset, args.sets or ["wordnet"]):
        for label, path in zip(("without expiry", "with"), stores(data), strict=True):
            with ours.scratch() as folder, pqdb.open(shutil.copytree(path, folder / "db")) as db:
                rows = db[ours.NAME]
                _insert_times(rows, data.test[:300])
                with expiring(0, 1000):
                    steady = _insert_times(rows, data.test)
                with expiring(len(rows) / 2, 0):
                    (first,) = _insert_times(rows, data.test[:1])
            yield {
                "set": data.name,
                "collection": label,
                "mean ms, as 1,000 expire a second": 1000 * float(np.mean(steady)),
                "ms after half have expired": 1000 * first,
            }


if __name__ == "__main__":
    report.run_parts(__doc__, searches, writes)
