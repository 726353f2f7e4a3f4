"""Write the small database of the current format that the tests open: `python -m tools.make_fixture`.

Once a format has been released, its file must stay as it is: it stands for what users have on disk.
"""

import datetime
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import pqdb

FIXTURES = Path(__file__).parent.parent / "tests" / "faults" / "fixtures"
DIM = 12
COLLECTIONS: dict[str, dict[str, Any]] = {
    "films": {"metric": "cosine", "bits": 4},
    "halves": {"metric": "dot", "keep": "float16", "bits": 8},
    "codes": {"metric": "l2", "bits": 4},
}
DELETED = frozenset([*range(20, 300, 5), 1])
ROWS = [row for row in range(603) if row not in DELETED]


def id_of(row: int) -> int | str:
    unusual: dict[int, int | str] = {1: -(2**62) - row, 2: f"é{row}", 3: f"long enough for a digest: {row}"}
    return unusual.get(row % 12, row)


def vectors_of(rows: Any) -> np.ndarray:
    """Plain integer arithmetic, so that no library's version matters. float16 holds the values exactly."""
    seeds = (np.array(rows, np.int64)[:, None] + 3) * (np.arange(DIM) + 5) * 7919
    return ((seeds * seeds // 97 % 251 - 125) / 16).astype(np.float32)


def metadata_of(row: int) -> dict[str, Any]:
    rare = {"seen": datetime.datetime(2020, 1, 2, 3, 4), "raw": b"\0\xff", "by": {"name": "Å", "score": 0.5}}
    return (
        {}
        if row % 7 == 0
        else {"year": 1990 + row % 30, "tags": ["ab"[row % 2]], **(rare if row % 50 == 2 else {})}
    )


def _put(collection: pqdb.Collection, rows: range) -> None:
    metadata = list(map(metadata_of, rows)) if collection.name == "films" else None
    collection.upsert(list(map(id_of, rows)), vectors_of(rows), metadata)


def write(target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, pqdb.open(Path(scratch, "db")) as db:
        for name, options in COLLECTIONS.items():
            collection = db.create_collection(name, DIM, auto_train=False, **options)
            _put(collection, range(400))
            collection.train()
            if name == "films":
                collection.tune(vectors_of(range(1000, 1020)))
            if name == "codes":
                collection.drop_vectors()
            _put(collection, range(300, 600))  # too many for the tail, so they make a delta
            collection.delete(list(map(id_of, sorted(DELETED - {1}))))
            _put(collection, range(300, 600))  # this seals the deletions, which leave holes
            collection.delete(id_of(1))
            _put(collection, range(600, 603))
        db.create_collection("empty", 3)
        db.backup(Path(scratch, "copy"))  # it leaves out free pages, and keeps holes and tails
        target.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(scratch, "copy", "data.mdb"), target / "data.mdb")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
