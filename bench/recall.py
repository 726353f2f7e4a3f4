"""Whether pqdb gives the recall asked for, and at what cost, on queries that calibration never saw."""

import math
import time
from collections.abc import Iterator
from functools import cache, partial
from itertools import product

import numpy as np

import pqdb
from bench import ours, report
from bench.datasets import Dataset
from bench.sweep import first_reaching
from bench.timing import rates, ready
from bench.truth import Truth
from bench.workloads import MADE, Workload, real, recalls, unseen

SMALL = ["wordnet", "fashion", "factors"]
ALL = ["wallpapers", *SMALL]
TARGET = 0.95


def measured(collection, truth: Truth, k: int = 10, **options) -> float:
    return truth.recall(ours.one_by_one(collection, k, **options)(truth.queries), k)


def outcome(data: Dataset, collection, truth: Truth, **columns) -> dict:
    recall = measured(collection, truth)
    return {"set": data.name, **columns, "recall": recall, "trainings": collection.info().trainings}


def targets(args):
    """Measured recall for each target and k."""
    for data in map(Dataset, args.sets or ALL):
        with ours.loaded(data.train, data.metric) as collection:
            for target in (0.8, 0.95, 0.99):
                recalls = {f"k={k}": measured(collection, data.truth, k, recall=target) for k in (1, 10, 100)}
                yield {"set": data.name, "target": str(target), **recalls}


def workloads(names: list[str] | None) -> Iterator[tuple[str, Workload]]:
    """For the parts that use these, `--sets` names workloads."""
    makers, read = dict(MADE), cache(Dataset)
    for name in ("fashion", "wallpapers", "wordnet"):
        makers |= real(name, read)
    makers |= unseen(read)
    for name in names or makers:
        yield name, makers[name](np.random.default_rng(0))


def hand_picked(collection, work: Workload, truth: list[set[int]]) -> list[dict]:
    """For each number of candidates, the fewest cells that reach the target on these very queries."""
    nlist = collection.info().nlist
    ladder = sorted({min(round(1.1**step), nlist) for step in range(101)})

    @cache
    def reaches(candidates: int, step: int) -> bool:
        found = work.search(collection, nprobe=ladder[step], candidates=candidates)
        return recalls(found, truth).mean() >= TARGET

    settings, step = [], len(ladder) // 3
    for candidates in (1500, 600, 350, 200, 120, 80, 55, 38, 27, 20, 15, 11):
        if not reaches(candidates, min(step + 8, len(ladder) - 1)) and settings:
            break
        step = min(first_reaching(partial(reaches, candidates), step, len(ladder)), len(ladder) - 1)
        if reaches(candidates, step):
            settings.append({"nprobe": ladder[step], "candidates": candidates})
    return settings


def uses(args):
    """Recall@10 on each workload's first pass, at three targets."""
    for name, work in workloads(args.sets):
        truth = work.truth()
        with work.loaded() as collection:
            found = {
                each: recalls(work.search(collection, recall=each), truth) for each in (TARGET, 0.8, 0.99)
            }
        yield {"workload": name, **{f"target {each}": float(found[each].mean()) for each in sorted(found)}}


def hard(args):
    """Processor time on each workload, over that of the best fixed setting at 0.95."""
    for name, work in workloads(args.sets):
        truth = work.truth()
        with work.loaded() as collection:
            settings = [{}, *hand_picked(collection, work, truth)]
            took = [math.inf] * len(settings)
            for turn, (number, setting) in product(range(5), enumerate(settings)):
                if not (turn and number and took[number] > 1.4 * min(took[1:])):
                    started = time.thread_time()
                    work.search(collection, **setting)
                    took[number] = min(took[number], (time.thread_time() - started) / len(work.queries))
            best = min(range(1, len(settings)), key=took.__getitem__, default=None)
            yield {
                "workload": name,
                "µs": 1e6 * took[0],
                "best fixed": best and " ".join(f"{key}={value}" for key, value in settings[best].items()),
                "ratio": best and took[0] / took[best],
            }


def audit(args):
    """In 100 seeded runs of 10,000 searches, how often the interval of `observed()` held the true recall."""
    for name, work in workloads(args.sets or ["wordnet_plain"]):
        truth, covered, seen = work.truth(), 0, []
        with ours.scratch() as folder:
            ours.load(folder / "db", work.rows, work.metric)
            for seed in range(100):
                order = np.random.default_rng(seed).integers(len(truth), size=10_000)
                with pqdb.open(folder / "db") as db:
                    found = [db[ours.NAME].search(query).ids for query in work.queries[order]]
                    seen.append(db[ours.NAME].observed())
                covered += seen[-1].low <= recalls(found, [truth[i] for i in order]).mean() <= seen[-1].high
        yield {
            "workload": name,
            "held": int(covered),
            "audited a run": float(np.mean([each.audited for each in seen])),
            "width": float(np.mean([each.high - each.low for each in seen])),
        }


def arrival(args):
    """Rows arrive in batches of 500, sorted along their main axis; queries come from the part loaded."""
    for data in map(Dataset, args.sets or SMALL):
        axis = np.linalg.eigh(np.cov(data.train[:10_000].T))[1][:, -1]
        rows = data.train[np.argsort(data.train @ axis)]
        batches = np.array_split(np.arange(len(rows)), len(rows) // 500)
        checks = {len(batches) * quarters // 4 for quarters in (2, 3, 4)}
        with ours.scratch() as folder, pqdb.open(folder / "db") as db:
            collection = db.create_collection(ours.NAME, data.dim, metric=data.metric)
            for number, ids in enumerate(batches, 1):
                collection.insert(ids, rows[ids])
                if number in checks:
                    queries = data.test[data.test @ axis <= rows[ids[-1]] @ axis]
                    truth = Truth(rows[: ids[-1] + 1], queries, data.metric)
                    yield outcome(data, collection, truth, rows=len(collection))


def rotation(args):
    """Every vector is replaced by a rotated one, in batches of 1,000."""
    for data in map(Dataset, args.sets or SMALL):
        turn = np.linalg.qr(np.random.default_rng(0).normal(size=(data.dim, data.dim)))[0].astype(np.float32)
        rows = data.train @ turn
        with ours.loaded(data.train, data.metric) as collection:
            for ids in np.array_split(np.arange(len(rows)), len(rows) // 1000):
                collection.upsert(ids, rows[ids])
            yield outcome(data, collection, Truth(rows, data.test @ turn, data.metric, data.truth.neighbors))


def deletion(args):
    """90% of the rows are deleted, in batches of 1,000."""
    for data in map(Dataset, args.sets or ALL):
        kept = data.count // 10
        doomed = np.random.default_rng(0).permutation(np.arange(kept, data.count))
        with ours.loaded(data.train, data.metric) as collection:
            for ids in np.array_split(doomed, len(doomed) // 1000):
                collection.delete(ids)
            truth = Truth(data.train[:kept], data.test, data.metric)
            yield outcome(data, collection, truth, rows=len(collection))


def shift(args):
    """Queries unlike the rows, before and after `tune` on 500 more of their kind."""
    for data in map(Dataset, args.sets or SMALL):
        kind, queries = "the other side's factors", data.other
        if queries is None:
            blends = np.random.default_rng(0).choice(data.test, (1000, 4)).mean(axis=1)
            kind, queries = "means of four unseen rows", blends
        truth = Truth(data.train, queries[500:], data.metric)
        with ours.loaded(data.train, data.metric) as collection:
            row = {"set": data.name, "queries": kind}
            for stage in ("default", "tuned"):
                if stage == "tuned":
                    collection.tune(queries[:500])
                qps = rates({stage: ready(ours.one_by_one(collection, 10), truth.queries)}, 2)[stage]
                row |= {f"{stage} recall": measured(collection, truth), f"{stage} µs": 1e6 / qps}
            yield row


if __name__ == "__main__":
    report.run_parts(__doc__, targets, uses, hard, audit, arrival, rotation, deletion, shift)
