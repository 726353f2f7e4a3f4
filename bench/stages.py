"""Where the time of a search goes: python -m bench.stages [SET...] [--reuse]

The search kernel is compiled again, with the processor's clock read around each stage. Reading it costs
a few percent, and keeps one stage from overlapping the next. "Python" is all time outside the kernel.
"""

import argparse
import inspect
import sys
import time
from collections.abc import Callable
from importlib import import_module

import numpy as np
from numba import types

import pqdb
from bench import ours, report
from bench.datasets import Dataset
from bench.process import isolated
from pqdb.indexes.ivfpq.search.worker import KERNEL
from pqdb.kernels import compiler, loader
from pqdb.kernels.lanes import I64, call, int64s_at, operation

PACKAGE = "pqdb.indexes.ivfpq.kernels"
# A stage is the time in these functions, less that in any other stage's which they call.
STAGES = {
    "Python": (),
    "rotation": ("place_query",),
    "ranking cells": ("score_cells", "extend_route"),
    "tables": ("build_tables",),
    "scan": ("estimate_blocks",),
    "edges": ("walk_more",),
    "nodes": ("estimate_met",),
    "stop rule": ("find_candidates", "rerank"),
    "re-ranking": ("measure_best",),
    "results": ("search",),
}
_clock = np.zeros(len(STAGES) + 2, np.int64)  # ticks in each stage; the current stage, and when it began
_ADDRESS, _CURRENT, _SINCE = _clock.ctypes.data, len(STAGES), len(STAGES) + 1
_TIMED = """
def timed({names}):
    outer = enter({stage})
    result = function({names})
    enter(outer)
    return result
"""


@operation(types.int64)
def ticks(builder, kinds, _):
    return call(builder, "llvm.readcyclecounter", I64)


@compiler.helper
def enter(stage):
    clock, now = int64s_at(compiler.int64(_ADDRESS)), ticks(0)
    outer = clock[_CURRENT]
    clock[outer] += now - clock[_SINCE]
    clock[_CURRENT], clock[_SINCE] = stage, now
    return outer


def timed(function: Callable, stage: int) -> Callable:
    scope = {"enter": enter, "function": function, "__name__": __name__}
    exec(_TIMED.format(names=", ".join(inspect.signature(function).parameters), stage=stage), scope)
    scope["timed"].__annotations__ = function.__annotations__
    return scope["timed"]


def load_timed_kernel() -> None:
    top = import_module(f"{PACKAGE}.search")
    compiler.helper(top.search)
    modules = [vars(module) for name, module in sys.modules.items() if name.startswith(f"{PACKAGE}.")]
    for stage, names in enumerate(STAGES.values()):
        for name in names:
            users = [module for module in modules if name in module]
            wrapped = compiler.helper(timed(users[0][name], stage))
            for module in users:
                module[name] = wrapped
    usual = loader.image_of
    loader.image_of = lambda name: compiler.to_image(name) if name == KERNEL else usual(name)


def profile(run: Callable, queries: np.ndarray, rounds: int) -> dict[str, float]:
    """Microseconds a query, in the quickest round."""
    found = []
    for _ in range(rounds + 1):
        run(queries[:1])
        _clock[:_CURRENT], start = 0, time.perf_counter()
        run(queries)
        whole = (time.perf_counter() - start) * 1e6 / len(queries)
        run(queries[:1])  # which ends the last spell of Python
        found.append((whole, *(whole * _clock[:_CURRENT] / _clock[:_CURRENT].sum()).tolist()))
    return dict(zip(["in all", *STAGES], min(found), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["wallpapers", "wordnet", "fashion"])
    parser.add_argument("--reuse", action="store_true", help="search the pqdb store of an earlier run")
    parser.add_argument("--rounds", type=int, default=10)
    args, rows = parser.parse_args(), []
    load_timed_kernel()
    for data in map(Dataset, args.sets):
        if not (args.reuse and ours.store(data).exists()):
            isolated(ours.build, data.path)
        ours.read_through(ours.store(data))
        with pqdb.open(ours.store(data), readonly=True) as db:
            for calls, way in (("single", ours.one_by_one), ("batch", ours.in_batch)):
                run = way(db[ours.NAME], 10)
                row = {"set": data.name, "calls": calls, "recall": data.truth.recall(run(data.test), 10)}
                rows.append(row | profile(run, data.test, args.rounds))
    report.table(f"Microseconds a query, on {report.hardware()}", rows)


if __name__ == "__main__":
    main()
