"""A collection with a graph, under filters, writes and several callers.

Each part works on a changed copy of the store that `bench.compare` left, and keeps it for the next run.
"""

import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

import pqdb
from bench import conditions, filters, ours, report
from bench.datasets import Dataset
from bench.process import isolated
from bench.timing import rates, ready

ROWS_A_WRITE = 200


@contextmanager
def opened(data: Dataset, name: str = "", change: Callable | None = None) -> Iterator[pqdb.Collection]:
    if not ours.store(data).exists():
        isolated(ours.build, data.path)
    path = ours.store(data).with_name(f"pqdb-{name}") if change else ours.store(data)
    if not path.exists():
        draft = shutil.copytree(ours.store(data), path.with_suffix(".part"), dirs_exist_ok=True)
        with pqdb.open(draft, sync=False) as db:
            change(db[ours.NAME])
        draft.rename(path)
    ours.read_through(path)
    with pqdb.open(path, readonly=True) as db:
        yield db[ours.NAME]


def filtered(args):
    """Six kinds of filter, another in every query, over the time of an unfiltered search."""
    for data in map(Dataset, args.sets or ["passages"]):
        made = conditions.Fields(data.count)

        def add_fields(collection, made=made):
            collection.update_metadata(range(made.count), made.metadata())

        with opened(data, "fields", add_fields) as collection:
            yield from filters.time_kinds(data, collection, made)


def _replace(data: Dataset, share: float) -> tuple[Callable, np.ndarray]:
    """Writes in which some rows trade their vectors, and the row of the set that each id then has."""
    rng, holds = np.random.default_rng(0), np.arange(data.count)
    ids = rng.choice(data.count, int(share * data.count), replace=False)
    holds[ids] = np.roll(ids, 1)

    def change(collection):
        for some in np.array_split(ids, len(ids) // ROWS_A_WRITE):
            collection.upsert(some, data.train[holds[some]])

    return change, holds


def replaced(args):
    """Searching after small writes have replaced some of the rows, and their upkeep is done."""
    for data in map(Dataset, args.sets or ["passages"]):
        for share in 0.1, 0.48:  # just short of a merge, and of a new training
            change, holds = _replace(data, share)
            with opened(data) as fresh, opened(data, f"replaced-{100 * share:.0f}", change) as changed:
                runs = {"fresh": ours.one_by_one(fresh, 10), "changed": ours.one_by_one(changed, 10)}
                qps = rates({name: ready(run, data.test) for name, run in runs.items()}, 8)
                yield {
                    "set": data.name,
                    "replaced": f"{share:.0%}",
                    "trainings": changed.info().trainings,
                    "recall": data.truth.recall([holds[ids] for ids in runs["changed"](data.test)], 10),
                    "fresh recall": data.truth.recall(runs["fresh"](data.test), 10),
                    "time over a fresh build's": qps["fresh"] / qps["changed"],
                }


def callers(args):
    """Two threads that each call `search`, against one."""
    for data in map(Dataset, args.sets or ["passages"]):
        with opened(data) as collection, ThreadPoolExecutor(2) as pool:
            run = ours.one_by_one(collection, 10)

            def together(queries, run=run):
                return list(pool.map(run, (queries, queries[::-1])))

            queries = np.tile(data.test, (4, 1))
            qps = rates({"one": ready(run, queries), "two": ready(together, queries)}, 6)
            yield {"set": data.name, "one": qps["one"], "gain of two": 2 * qps["two"] / qps["one"]}


if __name__ == "__main__":
    report.run_parts(__doc__, filtered, replaced, callers)
