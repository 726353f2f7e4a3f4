"""Time several jobs against each other."""

import gc
import time
from collections.abc import Callable, Sequence


def seconds(function: Callable, *args) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def each(search: Callable) -> Callable:
    """Turn a search for one query into one that makes a call for each of many."""
    return lambda queries: [search(query) for query in queries]


def rates(jobs: dict[object, tuple[Callable, Sequence]], rounds: int = 5) -> dict:
    """Queries a second for each job: the best of interleaved rounds, after one round to warm up.

    A job is `(prepare, queries)`. `prepare()` is not timed, and returns the function to run on the queries.
    """
    best = dict.fromkeys(jobs, 0.0)
    for turn in range(rounds + 1):
        gc.collect()
        for name, (prepare, queries) in jobs.items():
            run = prepare()
            run(queries[-(len(queries) // 20 + 1) :])  # the previous job has emptied the CPU's caches
            rate = len(queries) / seconds(run, queries)
            best[name] = max(best[name], rate) if turn else 0.0
    return best


def ready(run: Callable, queries: Sequence) -> tuple[Callable, Sequence]:
    """A job that needs no preparation."""
    return lambda: run, queries
