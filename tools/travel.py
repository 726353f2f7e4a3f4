"""A database that one system writes and another continues: python -m tools.travel [FROM] TO

With one path it makes a database. With two it checks FROM, and checks TO if that exists. Otherwise it copies
FROM there and writes to the copy.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

import pqdb
from tools.faults.script import require

ROWS = 1500  # that each system adds
VECTORS = np.sin(np.arange(3 * ROWS * 16.0) ** 2).round(3).reshape(-1, 16)


def _metadata(row: int) -> dict[str, object]:
    return {"title": f"naïve 測試 number{row}", "shelf": row % 7}


def add(path: Path) -> None:
    with pqdb.open(path) as db:
        rows = db.create_collection("rows", 16, metric="l2", text="title", exist_ok=True)
        new = range(len(rows), len(rows) + ROWS)
        rows.insert(new[:-5], VECTORS[new[:-5]], list(map(_metadata, new[:-5])))
        rows.train()
        rows.insert(new[-5:], VECTORS[new[-5:]], list(map(_metadata, new[-5:])))


def check(path: Path, systems: int) -> None:
    size, count = sum(file.stat().st_size for file in path.iterdir()), systems * ROWS
    require(size < 8 << 20, f"{path} takes {size:,} bytes")
    with pqdb.open(path, readonly=True) as db:
        rows, some = db["rows"], list(range(count - 1, 0, -100))
        require(db.verify() == [] and len(rows) == count, "the database is not whole")
        require([each.metadata for each in rows.get(some)] == list(map(_metadata, some)), "metadata differs")
        require(rows.search_many(VECTORS[some], 1, nprobe=8).ids == [[row] for row in some], "hits differ")
        require([rows.search(text=f"number{row}").ids[0] for row in some] == some, "keyword hits differ")
        require(rows.count({"shelf": 0}) == len(range(0, count, 7)), "a filter differs")
    print(f"{sys.platform} read {count:,} rows from {path.name}")


def main() -> None:
    first, *others = map(Path, sys.argv[1:])
    if not others:
        return add(first)
    check(first, 1)
    if not others[0].exists():
        add(shutil.copytree(first, others[0]))
    check(others[0], 2)


if __name__ == "__main__":
    main()
