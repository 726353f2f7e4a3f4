"""Writer and reader processes, two threads each, on one collection that is retrained meanwhile."""

import contextlib
import itertools
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import pqdb
from tools.faults.processes import Child, shared_numbers
from tools.faults.script import Script, check_searches, require, set_up, vectors_of

_THREADS = 2


class Crowd:
    """Each writing thread follows its own script, and posts the last step that returned."""

    def __init__(self, db: pqdb.Database, writers: int, rows: int, seed: int) -> None:
        self.db, self._seed, self._rows = db, seed, rows // (writers * _THREADS)
        self.acknowledged, self._stop = shared_numbers(writers * _THREADS), shared_numbers(1)

    def scripts(self) -> list[Script]:
        return [Script(self._seed, writer, self._rows) for writer in range(len(self.acknowledged))]

    def stop(self) -> None:
        self._stop[0] = 1

    def in_threads(self, work: Callable[[int], int], process: int) -> int:
        def guarded(number: int) -> int:
            try:
                return work(number)
            finally:
                self.stop()

        warnings.simplefilter("error")
        with ThreadPoolExecutor(_THREADS) as pool:
            return sum(pool.map(guarded, range(process * _THREADS, (process + 1) * _THREADS)))

    def write(self, writer: int) -> int:
        """Returns how many transactions it committed."""
        script, transactions = self.scripts()[writer], 0
        for number in itertools.count(1):
            transactions += script.step(number).kind == "transaction"
            script.perform(self.db, number)
            self.acknowledged[writer] = number
            script.forget_before(number)
            if writer == 0 and number % 40 == 2:
                self.db["rows"].train()
            if self._stop[0] and number >= 2:
                break
        return transactions

    def read(self, reader: int) -> int:
        """Returns how many rounds of checks it made."""
        scripts, rng = self.scripts(), np.random.default_rng([self._seed, reader])
        for rounds in itertools.count(1):
            first = self.acknowledged.tolist()
            for script, step in zip(scripts, first, strict=True):
                script.forget_before(step)
            self._check_single_calls(scripts, first, rng)
            self.check_snapshot(scripts, rng)
            if self._stop[0]:
                return rounds
        raise AssertionError

    def _check_single_calls(self, scripts: list[Script], first: list[int], rng: np.random.Generator) -> None:
        """Outside a snapshot, a call sees some commit between its start and its end."""
        rows, writer = self.db["rows"], rng.integers(len(scripts))
        queries = vectors_of(rng.integers(1 << 20, size=20), 0)
        records, found = rows.get(scripts[writer].ids), list(map(rows.search, queries))
        last = (self.acknowledged + 1).tolist()
        scripts[writer].step_of(records, first[writer], last[writer])
        for query, hits in zip(queries, found, strict=True):
            require(len(set(hits.ids)) == 10, "hits are missing")
            for hit in hits:
                row, written = hit.metadata["row"], hit.metadata["written"]
                owner, place = divmod(row, self._rows)
                states = map(scripts[owner].state, range(first[owner], last[owner] + 1))
                require(any(state[0, place] == written for state in states), "a hit is stale or uncommitted")
                distance = np.linalg.norm(vectors_of(row, written) - query)
                require(hit.id == scripts[owner].ids[place], "a hit has another row's id")
                require(abs(hit.distance - distance) < 1e-4, "a hit's distance is wrong")

    def check_snapshot(self, scripts: list[Script], rng: np.random.Generator) -> None:
        first = self.acknowledged.tolist()
        with self.db.snapshot():
            last = (self.acknowledged + 1).tolist()
            steps = [
                script.step_of(self.db["rows"].get(script.ids), *bounds)
                for script, *bounds in zip(scripts, first, last, strict=True)
            ]
            for _ in range(5):
                check_searches(self.db, scripts, steps, rng)


def run(
    folder: Path, seconds: float = 300, writers: int = 4, readers: int = 4, rows: int = 30_000, seed: int = 0
) -> dict[str, Any]:
    with pqdb.open(folder / "crowd.pqdb") as db, contextlib.ExitStack() as stack:
        crowd = Crowd(db, writers, rows, seed)
        set_up(db, crowd.scripts())
        children = [
            stack.enter_context(Child(crowd.in_threads, work, process))
            for work, count in ((crowd.write, writers), (crowd.read, readers))
            for process in range(count)
        ]
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not any(child.has_ended for child in children):
            time.sleep(0.05)
        crowd.stop()
        counts = [child.result() for child in children]
        scripts = crowd.scripts()
        for script, step in zip(scripts, crowd.acknowledged.tolist(), strict=True):
            script.forget_before(step)
        crowd.check_snapshot(scripts, np.random.default_rng(seed))
        require(next(db["tally"].scan()).metadata["count"] == sum(counts[:writers]), "an increment was lost")
        require(not (problems := db.verify()), f"verify found {problems}")
        return {
            "steps": int(crowd.acknowledged.sum()),
            "transactions": sum(counts[:writers]),
            "trainings": db["rows"].info().trainings - 1,
            "rounds of checks": sum(counts[writers:]),
        }
