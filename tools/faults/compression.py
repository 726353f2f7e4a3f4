"""Kill -9 a process during `compress()`. Its rows must be as they were given, or all compressed."""

import shutil
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import pqdb
from tools.faults.processes import Child, shared_numbers, stay
from tools.faults.script import require

_DIM, _TIMES = 64, 4
_BEGUN, _ENDED = 1, 2


def _victim(path: Path, status: np.ndarray) -> None:
    rows = pqdb.open(path)["rows"]
    status[0] = _BEGUN
    rows.compress(_TIMES)
    status[0] = _ENDED
    stay()


def _compress(path: Path) -> None:
    with pqdb.open(path) as db:
        db["rows"].compress(_TIMES)


def _contents(path: Path) -> tuple[str, np.ndarray]:
    with pqdb.open(path) as db:
        require(db.verify() == [], "the database does not verify")
        rows = db["rows"]
        vectors = np.array([record.vector for record in rows.scan()])
        require(rows.search(vectors[7], 1).ids == [7], "a search misses its own row")
        return rows.info().keep, vectors


def _killed_after(original: Path, path: Path, seconds: float) -> float:
    """Returns how long the call had run."""
    shutil.rmtree(path, ignore_errors=True)
    shutil.copytree(original, path)
    status = shared_numbers(1)
    with Child(_victim, path, status) as child:
        started = None
        while status[0] != _ENDED and (started is None or time.monotonic() - started < seconds):
            if child.has_ended:
                child.result()
            started = started or (time.monotonic() if status[0] else None)
            time.sleep(0.0002)
    return time.monotonic() - (started or time.monotonic())


def run(folder: Path, kills: int = 100, rows: int = 4000, seed: int = 0) -> dict[str, Any]:
    original, path, rng = folder / "original.pqdb", folder / "killed.pqdb", np.random.default_rng(seed)
    given = rng.standard_normal((rows, _DIM), np.float32)
    with pqdb.open(original) as db:
        collection = db.create_collection("rows", _DIM, metric="l2")
        collection.insert(range(rows - 5), given[:-5])
        collection.train()
        collection.insert(range(rows - 5, rows), given[-5:])
    _killed_after(original, path, np.inf)  # which may compile kernels
    whole, forms = _killed_after(original, path, np.inf), {"float32": given}
    forms["compressed"], left = _contents(path)[1], Counter[str]()
    for share in (np.arange(kills) + rng.random(kills)) / kills:
        _killed_after(original, path, whole * share)
        keep, vectors = _contents(path)
        require(np.array_equal(vectors, forms[keep]), f"the rows are not all {keep}")
        left[keep] += 1
        # In a child, like the first call: this process may have other BLAS kernels, which fit another codec.
        Child(_compress, path).result()
        require(np.array_equal(_contents(path)[1], forms["compressed"]), "a second call gave other rows")
    return {"kills": kills, "left as": dict(left)}
