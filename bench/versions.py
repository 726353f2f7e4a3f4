"""Time this tree against an earlier commit, in interleaved rounds: python -m bench.versions [SET...]

Each runs in a process of its own, with default settings. Each call counts with the least time of its rounds.
The vectors are real. The fields and the words are made, and some words follow the vectors.
"""

import argparse
import contextlib
import re
import tempfile
from pathlib import Path

import numpy as np

from bench.datasets import Dataset
from tools.released import ROOT, Interpreter, unpack

COMMIT = "0871a73"  # 0.2.0
SET_UP = """
import functools, shutil, time
import numpy as np

queries = queries.astype(np.float32)  # an unpickled array has its own dtype object, which slows 0.2 down
rng, count = np.random.default_rng(0), len(rows)
planes, centre = rng.normal(size=(rows.shape[1], 40)).astype(np.float32), rows[::20].mean(axis=0)

def texts_of(vectors, fillers):
    cells = ((vectors - centre) @ planes > 0).reshape(-1, 4, 10) @ (1 << np.arange(10)) + 1024 * np.arange(4)
    common = rng.zipf(1.2, (len(vectors), fillers)) % 20_000 + 4096
    return [" ".join(f"w{word}" for word in words) for words in np.hstack([cells, common]).tolist()]

sold, bodies, texts = rng.pareto(1, count).round().tolist(), texts_of(rows, 16), texts_of(queries, 1)
metadata = [
    {"shelf": row % 10, "brand": f"brand {row % 97}", "sold": sold[row], "body": bodies[row]}
    for row in range(count)
]

def load(path, metadata=None, **options):
    with pqdb.open(path) as db:
        loaded = db.create_collection("c", rows.shape[1], metric=metric, **options)
        loaded.insert(range(count), rows, metadata)

def timed(work, *arguments):
    seconds, answers = [], []
    for each in zip(*arguments) if arguments else [()]:
        start = time.perf_counter()
        answer = work(*each)
        seconds.append(time.perf_counter() - start)
        answers.append(answer)
    return seconds, answers

load(folder / "searched", metadata, text="body")
db, elsewhere = pqdb.open(folder / "searched", sync=False), pqdb.open(folder / "written", sync=False)
c, sibling = db["c"], db.create_collection("sibling", 2)
other = elsewhere.create_collection("other", 2)
small = elsewhere.create_collection("small", rows.shape[1], auto_train=False)
for each in (sibling, other):
    each.insert(range(100), np.ones((100, 2)))
c.wait()
scores = np.median([c.search(query, 1000).scores[[0, 4, -1]] for query in queries[:20]], axis=0)
boost = [{"field": "sold", "log": True, "weight": float(scores[0] - scores[2]) / 8}]
bound, ten, many = float(scores[1]), np.int64(10), rng.choice(count, 1000, replace=False).tolist()

def brute_force(query, excluded):
    closeness = rows @ query
    if metric != "dot":
        closeness = closeness / lengths if metric == "cosine" else closeness - halves
    closeness[excluded] = -np.inf
    best = np.argpartition(closeness, -10)[-10:]
    return best[np.argsort(-closeness[best])].tolist()

lengths = np.linalg.norm(rows, axis=1)
halves = lengths**2 / 2
nearest = [c.search(query, count // 3, exact=True).ids for query in queries[:10]]

def pages(number):
    after, query = None, queries[rng.integers(len(queries))]
    for _ in range(number):
        after = c.search(query, after=after).cursor

def first_after(written):
    taken = []
    for query in queries[:60]:
        written.update_metadata(int(rng.integers(100)), {"views": int(rng.integers(1000))})
        taken += timed(c.search, [query])[0]
    return taken, None
"""


def each(options: str, query: str = "query") -> str:
    return f"timed(lambda query, text: c.search({query}, {options}).ids, queries, texts)"


# By table and row: an expression for the seconds and the answer, and the row that it is compared with.
PLAIN, ELSEWHERE, NUMPY = "plain", "a write to another database", "the same by NumPy's brute force"
SEARCHES = {
    PLAIN: (each(""), None),
    "batch, one thread": ("timed(lambda: c.search_many(queries, threads=1).ids)", PLAIN),
    "filter keeping 10%": (each("where={'shelf': 3}"), PLAIN),
    "text": (each("text=text", "None"), PLAIN),
    "boosted": (each("boost=boost"), PLAIN),
    "hybrid": (each("text=text"), PLAIN),
    "a NumPy k": (each("k=ten"), PLAIN),
    "a bound": (each("min_score=bound"), PLAIN),
    "one exclusion": (each("exclude=[7]"), PLAIN),
    "1,000 exclusions": (each("exclude=many"), PLAIN),
    "grouped": (each("group_by='brand'"), PLAIN),
}
FAR = {
    NUMPY: ("timed(brute_force, queries, nearest)", None),
    "without the nearest third": (
        "timed(lambda query, ids: c.search(query, exclude=ids).ids, queries, nearest)",
        NUMPY,
    ),
}
PAGES = {
    "200 pages": ("timed(lambda: pages(200))", None),
    "2,000 pages": ("timed(lambda: pages(2000))", "200 pages"),
}
AFTER_WRITES = {
    ELSEWHERE: ("first_after(other)", None),
    "a write to another collection": ("first_after(sibling)", ELSEWHERE),
    "a write to an unrelated field": ("first_after(c)", ELSEWHERE),
}
OTHERS = {
    "get, every 50th row": ("timed(lambda: [c.get(row).id for row in range(0, count, 50)])", None),
    "load and train": ("timed(lambda: (load(folder / 'loaded'), shutil.rmtree(folder / 'loaded')))", None),
    "1,000 writes of a row": ("timed(lambda: [small.insert(len(small), row) for row in rows[:1000]])", None),
}


def recall(side: Interpreter, job: str, found: list[list[int]]) -> str:
    """Against the same tree's exact search, for the first 100 queries."""
    if not job.startswith("timed(lambda query, "):
        return ""
    exact = job.replace("c.search(", "functools.partial(c.search, exact=True)(").replace(
        ", queries", ", queries[:100]"
    )
    pairs = [(set(own), set(true)) for own, true in zip(found, side.value(exact)[1], strict=False)]
    return f"{sum(len(own & true) for own, true in pairs) / sum(len(true) for _, true in pairs):.3f}"


def table(sides: list[Interpreter], jobs: dict, title: str, unit: float, rounds: int, commit: str) -> None:
    """Every round runs each job on each side, so that all ratios are of times that were taken together."""
    print(f"\n| {title} | {commit} | This tree | Difference | Ratio | Over the first row | Recall |")
    print("|---" * 7 + "|")
    turns = [
        {name: [side.value(job) for side in sides] for name, (job, _) in jobs.items()} for _ in range(rounds)
    ]
    least = {
        name: [np.min([turn[name][side][0] for turn in turns], axis=0).sum() / unit for side in (0, 1)]
        for name in jobs
    }
    for name, (job, base) in jobs.items():
        old, new = least[name]
        over = f"{old / least[base][0]:.2f} / {new / least[base][1]:.2f}" if base else ""
        recalls = [recall(side, job, found) for side, (_, found) in zip(sides, turns[-1][name], strict=True)]
        cells = f"{old:,.1f}", f"{new:,.1f}", f"{new - old:+,.1f}", f"{new / old:.2f}", over
        print(f"| {name} |", " | ".join(cells), "|", " / ".join(filter(None, recalls)), "|", flush=True)


def compare(data: Dataset, trees: list[Path], folder: Path, arguments: argparse.Namespace) -> None:
    rounds = arguments.rounds
    tables = [
        (SEARCHES, "Searches, µs a query", len(data.test) * 1e-6, rounds),
        (FAR, "Exclusions, µs a query", 10 * 1e-6, rounds),
        (PAGES, "Pages, ms", 1e-3, 2),
        (AFTER_WRITES, "First search after writes, µs", 60 * 1e-6, rounds),
        (OTHERS, "Other calls, ms", 1e-3, 3),
    ]
    print(f"\n{data.name}: {data.count:,} x {data.dim}. Pairs are for {arguments.commit} / this tree.")
    with contextlib.ExitStack() as stack:
        sides = [stack.enter_context(Interpreter(tree)) for tree in trees]
        for number, side in enumerate(sides):
            given = {"rows": data.train, "queries": data.test, "metric": data.metric}
            side.run(SET_UP, folder=folder / str(number), **given)
        for jobs, title, unit, own_rounds in tables:
            if re.search(arguments.tables, title, re.IGNORECASE):
                table(sides, jobs, title, unit, own_rounds, arguments.commit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["fashion", "wordnet"])
    parser.add_argument("--commit", default=COMMIT, help="0.2.0 or later")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--tables", default="", help="a pattern for the titles of those to print")
    arguments = parser.parse_args()
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as scratch:
            old = unpack(arguments.commit, Path(scratch, "old"))
            compare(Dataset(name), [old, ROOT], Path(scratch), arguments)


if __name__ == "__main__":
    main()
