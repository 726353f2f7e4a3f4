"""What updating a backup sends, and how long it takes against a full backup: python -m bench.copies

The rows are synthetic, with three metadata fields. Their store is built once, and kept in the cache. Every
backup and update is on the disk when its time ends. The copy is opened anew for each update.
"""

import argparse
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import pqdb
from bench import ours, report
from bench.peers import CACHE

CHANGES = 100


def stored(count: int, dim: int) -> Path:
    path = CACHE / "copies" / f"{count}x{dim}"
    if not path.exists():
        rng = np.random.default_rng(0)
        centres = rng.normal(size=(1000, dim)).astype(np.float32)
        rows = centres[rng.integers(1000, size=count)] + rng.standard_normal((count, dim), np.float32) / 2
        metadata = [{"stock": row % 50, "brand": f"b{row % 300}", "price": row % 997} for row in range(count)]
        shutil.rmtree(draft := path.with_suffix(".partial"), ignore_errors=True)
        ours.load(draft, rows, "l2", metadata)
        draft.rename(path)
    return path


def timed(db: pqdb.Database, copy: Path) -> tuple[int, float]:
    """The bytes that a backup or an update sends, and its seconds."""
    db[ours.NAME].wait()
    start = time.perf_counter()
    sent = db.backup(copy, update=True)
    seconds = time.perf_counter() - start
    with pqdb.open(copy, readonly=True) as opened:
        assert opened.version == db.version
    return sent, seconds


def steps(
    db: pqdb.Database, folder: Path, rounds: int, long: bool
) -> Iterator[tuple[str, tuple[int, float]]]:
    """The first is the full backup."""
    rows, copy, rng = db[ours.NAME], folder / "copy", np.random.default_rng(1)

    def some_ids(count: int) -> list[int]:
        return [id for id in rng.choice(len(rows), 2 * count, replace=False).tolist() if id in rows][:count]

    def change_stock() -> None:
        for id in some_ids(CHANGES):
            rows.update_metadata(id, {"stock": int(rng.integers(50, 1000))})

    def after_changes(path: Path) -> tuple[int, float]:
        change_stock()
        return timed(db, path)

    yield "Full backup", timed(db, copy)
    yield "No change", tuple(np.median([timed(db, copy) for _ in range(rounds)], axis=0))
    yield f"{CHANGES} changes of metadata, first update", after_changes(copy)
    later = [after_changes(copy) for _ in range(rounds)]
    yield f"The same {rounds} more times, median", tuple(np.median(later, axis=0))
    yield "The same, most", tuple(np.max(later, axis=0))
    yield "Full backup after those changes", timed(db, folder / "rewritten")
    yield f"{CHANGES} changes, first update of that one", after_changes(folder / "rewritten")
    shutil.rmtree(folder / "rewritten")
    timed(db, copy)
    ids = some_ids(1000)
    rows.update_vectors(ids, [record.vector for record in rows.get(ids[::-1])])
    yield "1,000 scattered vectors replaced", timed(db, copy)
    rows.delete(some_ids(1000))
    yield "1,000 scattered rows deleted", timed(db, copy)
    if long:
        rows.train()
        yield "A retraining", timed(db, copy)
        db.compact()
        yield "`compact` after those deletions", timed(db, copy)
        yield f"{CHANGES} changes after that", after_changes(copy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--long", action="store_true", help="also retrain and compact")
    args = parser.parse_args()
    print(f"{report.hardware()}\n")
    with ours.scratch() as folder:
        shutil.copytree(stored(args.rows, args.dim), folder / "db")
        with pqdb.open(folder / "db") as db:
            db[ours.NAME].configure()  # a commit, so that the copied file is on the disk before any timing
            measured = list(steps(db, folder, args.rounds, args.long))
    size, full = measured[0][1]
    table = [
        {"after": name, "bytes": int(sent), "% of the file": 100 * sent / size, "ms": 1000 * seconds}
        | {"a full backup's time over it": full / seconds}
        for name, (sent, seconds) in measured
    ]
    report.table(f"Updating a backup of {args.rows:,} rows of {args.dim} dimensions", table)
