"""A program to zip or freeze: it goes past the first training, so it needs kernels and the data files.

With the argument `warm-up`, it only compiles the kernels. It prints what it did.
"""

import sys
import tempfile

import numpy as np

import pqdb

ROWS = 13_000


def warm_up() -> None:
    steps = []
    folder = pqdb.warm_up(progress=lambda *step: steps.append(step))
    print(f"{len(steps)} kernels in {folder}")


def search() -> None:
    rows = np.random.default_rng(0).normal(size=(ROWS, 8))
    metadata = [{"title": f"film {row % 99}", "year": row % 40} for row in range(ROWS)]
    with tempfile.TemporaryDirectory() as folder, pqdb.open(folder) as db:
        films = db.create_collection("films", 8, text="title")
        films.insert(range(ROWS), rows, metadata)
        films.wait()
        nearest = films.search(rows[7], 1).ids, films.search(rows[7], 1, text="film 7", where={"year": 7}).ids
        print(f"trained={films.info().trained} found={nearest} compiled={'numba' in sys.modules}")


if __name__ == "__main__":
    if sys.argv[1:] == ["warm-up"]:
        warm_up()
    else:
        search()
