"""Flip bits in a database and cut it short; then read it, write to it and read it again."""

import contextlib
import itertools
import shutil
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import pqdb
from pqdb.platform import paging
from pqdb.store import prefetch, tree
from tools.faults import layout
from tools.faults.processes import Child, Died
from tools.faults.script import Script, metadata_of, require, set_up, vectors_of

GOOD = ("refused at open", "detected", "harmless")
AIMS = ("headers", "tree", "free list", "value headers")
_QUERIES = vectors_of(np.arange(0, 400, 40), 3)


def build(path: Path, rows: int, seed: int) -> None:
    """A trained collection with deltas, a tail and holes, in a file with free pages."""
    script = Script(seed, 0, rows)
    with pqdb.open(path, sync=False) as db:
        set_up(db, [script])
        db["rows"].configure(auto_train=False)
        with db.transaction():  # enough values for the tree to have branches
            for number in range(40):
                db.create_collection(f"empty-{number}", 2)
        for number in range(1, 25):
            script.perform(db, number)
        db["rows"].upsert(-1, _QUERIES[0], metadata_of(0, 0, 0))


def _reads(db: pqdb.Database, with_index: bool) -> Iterator[Callable[[], Any]]:
    def search(**options: Any) -> list[Any]:
        return [list(hits) for hits in db["rows"].search_many(_QUERIES, threads=1, **options)]

    def records(found: Any) -> dict[Any, Any]:
        return {each.id: (each.vector.tobytes(), each.metadata) for each in found if each is not None}

    yield lambda: {name: len(db[name]) for name in db}
    yield lambda: records(db["rows"].scan()) | records(db["tally"].scan())
    yield lambda: records(db["rows"].get([*range(-1, 500), "row-10", "row-20"]))
    yield lambda: db["rows"].count({"shelf": 3, "noted": {"$gte": 1}})
    yield lambda: search(exact=True, where={"shelf": 2})
    yield lambda: list(db["rows"].search(text="shelf2 step0 row40", k=30))
    yield lambda: db["rows"].count({"words": {"$phrase": "shelf3 step0"}})
    if with_index:
        yield lambda: search(nprobe=4)
        yield lambda: (db["rows"].info().recall, db["rows"].health().trainings)


def _writes(db: pqdb.Database) -> Iterator[Callable[[], Any]]:
    rows = np.arange(1, 4000, 7)
    yield lambda: db["rows"].upsert(-2, _QUERIES[1])
    yield lambda: db["rows"].upsert(rows, vectors_of(rows, 77), [{"shelf": 2}] * len(rows))
    yield lambda: db["rows"].delete(where={"shelf": 5})
    yield lambda: db.drop_collection("empty-7")
    yield db.compact


def _attempt(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except pqdb.Corrupt:
        return pqdb.Corrupt


def _right_answers(path: Path) -> list[list[Any]]:
    """Of the reads at first, and after each write."""
    with pqdb.open(path, sync=False) as db:
        answers = [[read() for read in _reads(db, True)]]
        for write in _writes(db):
            write()
            answers.append([read() for read in _reads(db, False)])
        return answers


def as_if_large_and_cold(change: Callable[[Any, str, Any], None] = setattr) -> None:
    """Have this process check only the pages, and the parts of values, that it reads."""
    change(tree, "FEW_PAGES", 0)
    change(prefetch, "SMALL_FILE", 0)
    change(paging, "disk_reads", itertools.count().__next__)


def _outcome(path: Path, right: list[list[Any]], is_cold: bool) -> str:
    if is_cold:
        as_if_large_and_cold()
    warnings.simplefilter("ignore", pqdb.TrainingWarning)
    try:
        db = pqdb.open(path, sync=False)
    except (pqdb.Corrupt, pqdb.UnsupportedFormat):
        return "refused at open"
    pairs = list(zip(map(_attempt, _reads(db, True)), right[0], strict=True))
    problems, done = db.verify(), 0
    with contextlib.suppress(pqdb.Corrupt):
        for write in _writes(db):
            write()
            done += 1
    db.close()
    with pqdb.open(path) as db:  # a write must never make things worse
        pairs += zip(map(_attempt, _reads(db, not done)), right[done], strict=True)
        later_problems = db.verify()
    if any(found is not pqdb.Corrupt and found != answer for found, answer in pairs):
        return "wrong result"
    has_raised = done < len(right) - 1 or any(found is pqdb.Corrupt for found, _ in pairs)
    return "detected" if problems else "missed by verify" if has_raised or later_problems else "harmless"


class Target:
    def __init__(self, folder: Path, rows: int, seed: int) -> None:
        self._path, self._is_cold = folder / "damaged.pqdb", False
        build(self._path, rows, seed)
        self.data = (self._path / "data.mdb").read_bytes()
        self.layout, self._right = layout.read(self.data), _right_answers(self._path)

    def outcome(self, data: bytes | bytearray) -> str:
        """Every other time, the file is read as a large one would be that is not in memory."""
        self._is_cold = not self._is_cold
        shutil.rmtree(self._path)
        self._path.mkdir()
        (self._path / "data.mdb").write_bytes(data)
        try:
            return Child(_outcome, self._path, self._right, self._is_cold).result(120)
        except Died as death:
            return f"signal or hang: {death}"
        except AssertionError as failure:
            return f"another error: {str(failure).strip().splitlines()[-1]}"

    def flip(self, offset: int, bit: int) -> str:
        data = bytearray(self.data)
        data[offset] ^= 1 << bit
        outcome = self.outcome(data)
        return outcome if outcome in GOOD else f"{outcome} (byte {offset}, bit {bit})"

    def cut(self, size: int) -> str:
        outcome = self.outcome(self.data[:size])
        is_missed = size < self.layout.end and outcome != "refused at open"
        return f"not refused: {outcome} ({size} bytes)" if is_missed else outcome


def run(
    folder: Path, flips: int = 500, aimed: int = 250, cuts: int = 20, rows: int = 8000, seed: int = 0
) -> dict[str, Any]:
    """`flips` anywhere in the file, and `aimed` more at each kind of LMDB's own bytes."""
    target, rng = Target(folder, rows, seed), np.random.default_rng(seed)
    size, page, end = len(target.data), target.layout.page_size, target.layout.end
    for _ in range(2):
        require(target.outcome(target.data) == "harmless", "the undamaged file does not pass")
    offsets = {"anywhere": rng.integers(size, size=flips)}
    offsets |= {aim: rng.choice(np.concatenate(target.layout.parts[aim]), aimed) for aim in AIMS}
    outcomes = {
        aim: Counter(target.flip(offset, int(rng.integers(8))) for offset in chosen.tolist())
        for aim, chosen in offsets.items()
    }
    sizes = [0, 100, page, 2 * page, size // 2, end - 1, size - page, *rng.integers(size, size=cuts)]
    outcomes["truncations"] = Counter(map(target.cut, sizes[:cuts]))
    figures = {aim: dict(counts) for aim, counts in outcomes.items()}
    require(all(outcome in GOOD for counts in outcomes.values() for outcome in counts), str(figures))
    return {"file bytes": size, **figures}
