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
    """Queries a second for each job: the best of interleaved rounds.

    In each round a job runs twice and the second run is timed, so that none pays for the caches that
    another has emptied.

    A job is `(prepare, queries)`. `prepare()` is not timed, and returns the function to run on the queries.
    """
    best = dict.fromkeys(jobs, 0.0)
    for _ in range(rounds):
        gc.collect()
        for name, (prepare, queries) in jobs.items():
            run = prepare()
            run(queries)
            best[name] = max(best[name], len(queries) / seconds(run, queries))
    return best


def ready(run: Callable, queries: Sequence) -> tuple[Callable, Sequence]:
    """A job that needs no preparation."""
    return lambda: run, queries
