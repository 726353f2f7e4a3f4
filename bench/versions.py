"""Time this tree against an earlier commit, in interleaved rounds: python -m bench.versions [SET...]

Each runs in a process of its own, with default settings. A ratio above 1 means that this tree is quicker.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path

from bench.datasets import Dataset
from tools.released import RELEASED, ROOT, Interpreter, unpack

SET_UP = """
import shutil, time
metadata = [{"shelf": row % 10, "brand": f"brand {row % 97}"} for row in range(len(rows))]

def load(path, metadata=None):
    with pqdb.open(path) as db:
        db.create_collection("c", rows.shape[1], metric=metric).insert(range(len(rows)), rows, metadata)

def timed(work):
    start = time.perf_counter()
    answer = work()
    return time.perf_counter() - start, answer

load(folder / "searched", metadata)
c = pqdb.open(folder / "searched")["c"]
small = pqdb.open(folder / "written", sync=False).create_collection("c", rows.shape[1], auto_train=False)
"""
EACH = "[c.search(query, {}).ids for query in queries]".format
SEARCHES = {
    "one query a call": EACH(""),
    "batch, one thread": "c.search_many(queries, threads=1).ids",
    "filter keeping 10%": EACH("where={'shelf': 3}"),
    "excluding 3 ids": EACH("exclude=[1, 2, 3]"),
    "grouped": EACH("group_by='brand'"),
    "get": "[c.get(row).id for row in range(0, len(rows), 50)]",
}
WRITES = {
    "load and train": "(load(folder / 'loaded'), shutil.rmtree(folder / 'loaded'))",
    "one row a write": "[small.insert(len(small), row, metadata[0]) for row in rows[:1000]]",
}


def compare(data: Dataset, trees: list[Path], folder: Path, rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        sides = [stack.enter_context(Interpreter(tree)) for tree in trees]
        for number, side in enumerate(sides):
            given = {"rows": data.train, "queries": data.test, "metric": data.metric}
            side.run(SET_UP, folder=folder / str(number), **given)
        for name, job in (SEARCHES | WRITES).items():
            turns = [
                [side.value(f"timed(lambda: {job})") for side in sides]
                for _ in range(rounds if name in SEARCHES else rounds // 4 + 1)
            ]
            old, new = (min(turn[side][0] for turn in turns) for side in range(2))
            is_plain = name in list(SEARCHES)[:2]
            recalls = " / ".join(f"{data.truth.recall(found, 10):.3f}" for _, found in turns[0] if is_plain)
            print(
                f"| {data.name} | {name} | {old * 1e3:.1f} | {new * 1e3:.1f} | {old / new:.2f} | {recalls} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["fashion", "wordnet"])
    parser.add_argument("--commit", default=RELEASED)
    parser.add_argument("--rounds", type=int, default=12)
    arguments = parser.parse_args()
    print(
        f"| Set | Job | {arguments.commit}, ms | This tree, ms | Ratio | Recall |\n|---|---|---|---|---|---|"
    )
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as scratch:
            old = unpack(arguments.commit, Path(scratch, "old"))
            compare(Dataset(name), [old, ROOT], Path(scratch), arguments.rounds)


if __name__ == "__main__":
    main()
