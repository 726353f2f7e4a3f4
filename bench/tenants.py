"""Many tenants: a collection each in one database, or a database each in one process."""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

import pqdb
from bench import ours, report
from bench.process import isolated, memory
from bench.timing import seconds

COLLECTIONS, DATABASES = 3000, 2000
ROWS = np.random.default_rng(0).normal(size=(300, 64)).astype(np.float32)


def fill(db: pqdb.Database, name: str, count: int) -> pqdb.Collection:
    rows = db.create_collection(name, ROWS.shape[1])
    rows.insert(range(count), ROWS[:count])
    return rows


def a_tenants_life(db: pqdb.Database) -> dict[str, Callable]:
    """Calls that, made in order, leave the database as it was."""

    def missing() -> None:
        assert "nobody" not in db

    return {
        "create": lambda: db.create_collection("new", ROWS.shape[1]),
        "insert 300 rows": lambda: db["new"].insert(range(len(ROWS)), ROWS),
        "insert a row": lambda: db["new"].insert(-1, ROWS[0]),
        "search after a write": lambda: db["new"].search(ROWS[1]),
        "search again": lambda: db["new"].search(ROWS[2]),
        "info and health": lambda: (db["new"].info(), db["new"].health()),
        "look for a name": missing,
        "drop": lambda: db.drop_collection("new"),
        "open another": lambda: db["tenant-0"].count(),
    }


def collections(_):
    """Median µs of each call, with every commit synced, beside one other collection and among 3,000."""
    with ours.scratch() as folder, pqdb.open(folder / "few") as few, pqdb.open(folder / "many") as many:
        fill(few, "tenant-0", 20)
        with many.transaction():
            tenants = [fill(many, f"tenant-{number}", 20) for number in range(COLLECTIONS)]
        before = memory()["private"]
        for tenant in tenants:
            tenant.search(ROWS[0])
        private, taken = (memory()["private"] - before) / COLLECTIONS, defaultdict(list)
        for _, db in itertools.product(range(500), (few, many)):
            for name, call in a_tenants_life(db).items():
                taken[name, db is many].append(1e6 * seconds(call))
        for name in a_tenants_life(few):
            alone, among = (float(np.median(taken[name, is_many])) for is_many in (False, True))
            yield {"call": name, "alone": alone, "among 3,000": among, "ratio": among / alone}
        yield {"call": "KB kept for each that was searched", "among 3,000": private / 1e3}


def holdings() -> np.ndarray:
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    return np.array(
        [pages * os.sysconf("SC_PAGESIZE"), memory()["private"], len(os.listdir("/proc/self/fd"))]
    )


def hold_open(folder: Path, is_new: bool) -> dict:
    with pqdb.open(folder / f"first-{is_new}") as db:
        fill(db, "rows", 20).search(ROWS[0])
    before, held, start = holdings(), [], time.perf_counter()
    for number in range(DATABASES):
        db = pqdb.open(folder / str(number), sync=False)
        held.append(fill(db, "rows", 20) if is_new else db["rows"])
        assert held[-1].search(ROWS[7], 1).ids == [7]
    each = (time.perf_counter() - start) / DATABASES
    again = seconds(lambda: [rows.search(ROWS[0]) for rows in held]) / DATABASES
    space, private, descriptors = (holdings() - before) / DATABASES
    return {
        "databases": f"{DATABASES:,} {'created and written' if is_new else 'opened'}, and searched",
        "ms each": 1e3 * each,
        "ms a search, in turn": 1e3 * again,
        "address space MB": space / 1e6,
        "private MB": private / 1e6,
        "descriptors": descriptors,
    }


def databases(_):
    """One process with 2,000 small databases open, and what it holds for each."""
    with ours.scratch() as folder:
        for is_new in (True, False):
            yield isolated(hold_open, folder, is_new)


if __name__ == "__main__":
    report.run_parts(__doc__, collections, databases)
