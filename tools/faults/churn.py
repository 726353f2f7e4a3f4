"""Upsert every row many times over, and watch the file and the process's private memory."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import pqdb
from tools.faults.layout import file_size
from tools.faults.processes import Child
from tools.faults.script import require

MOST_GROWTH = 2.5


def private_megabytes() -> float:
    memory = psutil.Process().memory_info()
    return (getattr(memory, "private", memory.rss) - getattr(memory, "shared", 0)) / 2**20


def _churn(path: Path, rows: int, dim: int, rounds: int, batch: int, shuffled: bool, seed: int) -> Any:
    rng, sizes, memory = np.random.default_rng(seed), [], []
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
            memory.append(private_megabytes())
        require(collection.count({"round": rounds}) == rows and not db.verify(), "rows were lost")
    half = rounds // 2
    return {
        "first MB": round(sizes[0] / 1e6, 1),
        "growth": round(max(sizes) / sizes[0], 2),
        "private MiB, first half": [round(pick(memory[1 : half + 1])) for pick in (min, max)],
        "private MiB, second half": [round(pick(memory[half + 1 :])) for pick in (min, max)],
    }


def run(
    folder: Path, rows: int = 50_000, dim: int = 128, rounds: int = 20, batch: int = 1000, seed: int = 0
) -> dict[str, Any]:
    figures = {}
    for size, shuffled in itertools.product((rows, batch), (False, True)):
        name = f"{size} a call, {'shuffled' if shuffled else 'in order'}"
        figures[name] = Child(_churn, folder / name, rows, dim, rounds, size, shuffled, seed).result(3600)
    for each in figures.values():
        # The allocator keeps freed memory for a round or two, but only a leak raises the least.
        earlier, later = each["private MiB, first half"][0], each["private MiB, second half"][0]
        require(each["growth"] < MOST_GROWTH, f"the file grew too much: {figures}")
        require(later <= 1.1 * earlier + 4, f"private memory is still growing: {figures}")
    return figures
