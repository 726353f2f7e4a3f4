"""Speed, disk and memory of text search: python -m bench.text.speed [PART...]

build     index the passages with each engine; the next part needs it
keywords  short and long queries, k = 10, one a call
filters   $match and $phrase beside FTS5
vectors   store the passages with vectors, in pqdb and LanceDB; the next part needs it
hybrid    a hybrid search beside its two halves and LanceDB's
writes    one-row writes with and without a text index
scale     pqdb at one and ten times the size
"""

import argparse
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import pqdb
from bench.process import disk, growth, isolated, memory
from bench.text import data
from bench.text.engines import ENGINES, K
from bench.timing import each, rates, ready, seconds

FEWER_QUERIES = {"FTS5": 25, "LanceDB": 100}


def table(columns: list[str], rows: list[list]) -> None:
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for row in rows:
        cells = [f"{cell:,.{0 if cell >= 20 else 2}f}" if isinstance(cell, float) else cell for cell in row]
        print("|", " | ".join(cells), "|")
    print(flush=True)


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def opened(name: str, folder: Path):
    engine = ENGINES[name]()
    engine.open(folder)
    return engine


def microseconds(jobs: dict) -> dict:
    return {
        name: 1e6 / rate for name, rate in rates({name: ready(*job) for name, job in jobs.items()}, 3).items()
    }


def build(cache: Path, texts: list[str], names: list[str]) -> None:
    rows = []
    for name in names:
        ENGINES[name]().build(emptied(cache / name), texts[:1000])  # loads or compiles its code
        rounds = range(3 if name in ("pqdb", "FTS5", "tantivy") else 1)
        taken = min(seconds(ENGINES[name]().build, emptied(cache / name), texts) for _ in rounds)
        rows.append([name, taken, disk(cache / name) / 1e6])
    with pqdb.open(emptied(cache / "plain")) as db:
        plain = db.create_collection("passages", 1, auto_train=False)
        plain.insert(range(len(texts)), np.ones((len(texts), 1)), [{"text": text} for text in texts])
        taken = seconds(partial(plain.configure, text="text"))
        rows.append(["pqdb, the index alone", taken, plain.health().disk["text index"] / 1e6])
    taken = seconds(ENGINES["tantivy"]().build, emptied(cache / "plain"), texts, False)
    rows.append(["tantivy, the index alone", taken, disk(cache / "plain") / 1e6])
    table([f"Storing and indexing {len(texts):,} passages", "Seconds", "MB"], rows)


def keywords(cache: Path, texts: list[str], names: list[str]) -> None:
    runs, kinds = {}, data.queries(texts)
    for name in names:
        engine = opened(name, cache / name)
        if hasattr(engine, "search"):
            runs[name] = each(engine.search)
        if hasattr(engine, "search_many"):
            runs[f"{name}, all in one call"] = engine.search_many
    taken = microseconds(
        {
            (name, kind): (run, kinds[kind][: FEWER_QUERIES.get(name)])
            for name, run in runs.items()
            for kind in kinds
        }
    )
    table(["Microseconds a query", *kinds], [[name, *(taken[name, kind] for kind in kinds)] for name in runs])


def filters(cache: Path, texts: list[str], names: list[str]) -> None:
    ours, fts5 = opened("pqdb", cache / "pqdb"), opened("FTS5", cache / "FTS5")
    jobs, queries = {}, data.queries(texts)["short"][:200]
    for operator, form in (("$match", "{}"), ("$phrase", '"{}"')):
        jobs[operator, "pqdb"] = (
            each(lambda words, op=operator: ours.rows.count({"text": {op: words}})),
            queries,
        )
        jobs[operator, "FTS5"] = each(fts5.count), [form.format(query) for query in queries]
    taken = microseconds(jobs)
    rows = [
        [operator, taken[operator, "pqdb"], taken[operator, "FTS5"]] for operator in ("$match", "$phrase")
    ]
    table(["Microseconds to count the matches", "pqdb", "FTS5"], rows)


def _embeddings(cache: Path, texts: list[str]) -> list[np.ndarray]:
    """Those of the passages, of the short queries and of the long ones."""
    every = [*texts, *(query for queries in data.queries(texts).values() for query in queries)]
    made = data.cached(cache / "passages.npy", lambda: data.embed_roughly(every))
    return np.split(made, [len(texts), len(texts) + data.QUERIES])


def vectors(cache: Path, texts: list[str], names: list[str]) -> None:
    for name in {"pqdb", "LanceDB"}.intersection(names):
        ENGINES[name]().build(emptied(cache / f"{name}-hybrid"), texts, _embeddings(cache, texts)[0])


def hybrid(cache: Path, texts: list[str], names: list[str]) -> None:
    ours, lance = (opened(name, cache / f"{name}-hybrid") for name in ("pqdb", "LanceDB"))
    runs = {
        "pqdb, the vector alone": lambda pair: ours.rows.search(pair[0], K).ids,
        "pqdb, the text alone": lambda pair: ours.search(pair[1]),
        "pqdb, one and then the other": lambda pair: (ours.rows.search(pair[0], K).ids, ours.search(pair[1])),
        "pqdb, hybrid": lambda pair: ours.hybrid(*pair),
        "LanceDB, hybrid": lambda pair: lance.hybrid(*pair),
    }
    kinds = {
        kind: list(zip(embedded, queries, strict=True))
        for (kind, queries), embedded in zip(
            data.queries(texts).items(), _embeddings(cache, texts)[1:], strict=True
        )
    }
    taken = microseconds(
        {
            (name, kind): (each(run), pairs[: FEWER_QUERIES.get(name.split(",")[0])])
            for name, run in runs.items()
            for kind, pairs in kinds.items()
        }
    )
    table(["Microseconds a query", *kinds], [[name, *(taken[name, kind] for kind in kinds)] for name in runs])


def writes(cache: Path, texts: list[str], names: list[str]) -> None:
    """Means over 3,000 writes, so flushes and merges are in them."""
    random, rows = np.random.default_rng(0), []
    points = random.normal(size=(len(texts), 8))
    for sync in (True, False):
        with tempfile.TemporaryDirectory(dir=cache) as folder, pqdb.open(folder, sync=sync) as db:
            both = [
                db.create_collection(str(text), 8, text=text, auto_train=False) for text in (None, "text")
            ]
            for one in both:
                one.insert(range(len(texts)), points, [{"text": text} for text in texts])
            both[1].wait()
            for kind, first in (("new", len(texts)), ("replacing", 0)):
                taken = np.zeros(2)
                for place in random.choice(len(texts), 3000, replace=False).tolist():
                    row = first + place, points[place - 1], {"text": texts[place - 1]}
                    taken += [seconds(one.upsert, *row) for one in both]
                rows.append([f"{kind}, sync={sync}", *(taken / 3000 * 1e6), taken[1] / taken[0]])
    table(["Microseconds to write a row", "Without text", "With", "Ratio"], rows)


def _load(folder: Path, cache: Path, times: int) -> tuple[float, float]:
    texts = data.cached(cache / "passages.json", data.passages)
    before, start = memory()["private"], time.perf_counter()
    peak = 0
    with pqdb.open(folder) as db:
        rows = db.create_collection("passages", text="text")
        for _ in range(times):
            for at in range(0, len(texts), 50_000):
                batch = [{"text": text} for text in texts[at : at + 50_000]]
                rows.insert(np.arange(len(batch)) + len(rows), None, batch)
                peak = max(peak, memory()["private"] - before)
        rows.wait()
    return time.perf_counter() - start, peak / 1e6


def _serve(folder: Path, kinds: dict[str, list[str]]) -> list[float]:
    before, start = memory(), time.perf_counter()
    engine = opened("pqdb", folder)
    engine.search(kinds["short"][0])
    first = time.perf_counter() - start
    taken = microseconds({kind: (each(engine.search), queries) for kind, queries in kinds.items()})
    return [first * 1e3, *taken.values(), growth(before)["private"] / 1e6]


def scale(cache: Path, texts: list[str], names: list[str]) -> None:
    """The larger collection holds each passage ten times."""
    rows = []
    for times in (1, 10):
        with tempfile.TemporaryDirectory(dir=cache) as name:
            loading = isolated(_load, Path(name), cache, times)
            serving = isolated(_serve, Path(name), data.queries(texts))
            rows.append([f"{times * len(texts):,}", *loading, disk(Path(name)) / 1e6, *serving])
    loading = ["Load, s", "Private MB between batches", "Disk, MB"]
    table(
        ["Passages", *loading, "Open and search, ms", "Short, µs", "Long, µs", "Private MB to search"], rows
    )


PARTS = {part.__name__: part for part in (build, keywords, filters, vectors, hybrid, writes, scale)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--cache", type=Path, default=data.CACHE)
    parser.add_argument("--engines", default=",".join(ENGINES))
    args = parser.parse_args()
    texts = data.cached(args.cache / "passages.json", data.passages)
    for part in args.parts:
        PARTS[part](args.cache, texts, args.engines.split(","))


if __name__ == "__main__":
    main()
