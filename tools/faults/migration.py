"""Kill -9 a process during the write that upgrades a database of an older format, and see what is left."""

import shutil
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import pqdb
from pqdb.store import catalog
from tools.faults.processes import Child, shared_numbers
from tools.faults.script import require
from tools.make_fixture import BUILDERS, FIXTURES, vectors_of


def contents(path: Path) -> tuple[int, dict[str, list[pqdb.Record]]]:
    """The format, and every row, of a database that must be sound."""
    with pqdb.open(path, readonly=True) as db:
        require(not (problems := db.verify()), f"verify found {problems}")
        return db._environment.read(catalog.read_root)["format"], {name: list(db[name]) for name in db}


def _first_write(path: Path, status: np.ndarray) -> None:
    with pqdb.open(path) as db:
        status[0] = time.perf_counter_ns()
        db["films"].insert("new", vectors_of([0]))
        status[1] = time.perf_counter_ns()


def run(folder: Path, kills: int = 100, seed: int = 0) -> dict[str, Any]:
    """Goes on until so many kills have come between the start of the write and its return."""
    path, rng, status, outcomes = (
        folder / "old.pqdb",
        np.random.default_rng(seed),
        shared_numbers(2),
        Counter(),
    )
    for name in BUILDERS:
        before, seconds, landed = contents(shutil.copytree(FIXTURES / name, path)), 0.0, 0
        Child(_first_write, path, status).result()
        after, seconds = contents(path), (status[1] - status[0]) / 1e9
        while landed < kills / len(BUILDERS):
            shutil.rmtree(path)
            shutil.copytree(FIXTURES / name, path)
            status[:] = 0
            with Child(_first_write, path, status) as child:
                while not status[0] and not child.has_ended:
                    time.sleep(0)
                time.sleep(seconds * rng.random())
            found = contents(path)
            require(found == after or (found == before and not status[1]), "a kill left half an upgrade")
            if not status[1]:
                landed += 1
                outcomes[f"left in format {found[0]}"] += 1
            seconds *= 0.9 if status[1] else 1.02
        shutil.rmtree(path)
    return {"kills": outcomes.total(), **outcomes}
