"""Upsert every row many times over, and watch the file and the process's private memory."""

import ctypes
import itertools
import platform
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import pqdb
from tools.faults.layout import file_size
from tools.faults.processes import Child
from tools.faults.script import require

MOST_GROWTH = 2.5
# Python's and NumPy's own count is exact. Private memory also shows a leak in a kernel or in LMDB.
_MOST_RISE = {"peak allocated": 1.1, "private": 1.3}
_M_MMAP_THRESHOLD, _LARGE_BLOCK = -3, 128 << 10  # for mallopt(3)


def _give_back_large_blocks() -> None:
    """Otherwise glibc keeps ever more of what trainings free, up to some 100 MiB, which looks like a leak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)


def _private_megabytes() -> float:
    memory = psutil.Process().memory_info()
    return (getattr(memory, "private", memory.rss) - getattr(memory, "shared", 0)) / 2**20


def _churn(path: Path, rows: int, dim: int, rounds: int, batch: int, shuffled: bool, seed: int) -> Any:
    rng, sizes, memory, allocated = np.random.default_rng(seed), [], [], []
    half = rounds // 2
    _give_back_large_blocks()
    tracemalloc.start()
    with pqdb.open(path) as db:
        collection = db.create_collection("rows", dim)
        for number in range(1 + rounds):
            ids = rng.permutation(rows) if shuffled and number else np.arange(rows)
            for start in range(0, rows, batch):
                some = ids[start : start + batch]
                vectors = rng.standard_normal((len(some), dim), np.float32)
                collection.upsert(some, vectors, [{"round": number}] * len(some))
            require(collection.search(vectors[0], 1).ids == [some[0]], "a row does not find itself")
            sizes.append(file_size(path))
            if number in (half, rounds):
                collection.wait()  # a training that is under way holds memory of its own
                memory.append(round(_private_megabytes()))
                allocated.append(round(tracemalloc.get_traced_memory()[1] / 2**20))
        require(collection.count({"round": rounds}) == rows and not db.verify(), "rows were lost")
    return {
        "first MB": round(sizes[0] / 1e6, 1),
        "growth": round(max(sizes) / sizes[0], 2),
        "peak allocated MiB, halfway and at the end": allocated,
        "private MiB, halfway and at the end": memory,
    }


def run(
    folder: Path, rows: int = 50_000, dim: int = 128, rounds: int = 20, batch: int = 1000, seed: int = 0
) -> dict[str, Any]:
    figures = {}
    for size, shuffled in itertools.product((rows, batch), (False, True)):
        name = f"{size} a call, {'shuffled' if shuffled else 'in order'}"
        figures[name] = Child(_churn, folder / name, rows, dim, rounds, size, shuffled, seed).result(3600)
    for each in figures.values():
        require(each["growth"] < MOST_GROWTH, f"the file grew too much: {figures}")
        for kind, most in _MOST_RISE.items():
            earlier, later = each[f"{kind} MiB, halfway and at the end"]
            require(later <= most * earlier + 4, f"{kind} memory is still growing: {figures}")
    return figures
