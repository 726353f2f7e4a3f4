"""Time pqdb and the peers on one set, interleaved, at the recall that pqdb is measured to reach."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pqdb
from bench import ours
from bench.datasets import Dataset
from bench.sweep import LADDER, Setting, Sweep, first_reaching
from bench.timing import rates, ready, seconds
from bench.truth import Truth

LIBRARIES = ("released", "faiss", "scann", "hnswlib", "symphonyqg")
SLOW_QUERIES = 200  # timed for the databases; their recall is still measured on every query


class Heat(NamedTuple):
    k: int = 10
    recall: float = 0.95
    batch: bool = False
    peers: tuple[str, ...] | None = None  # None for all

    def __str__(self) -> str:
        return f"{'batch' if self.batch else 'single'}, k={self.k}, recall={self.recall}"


HEATS = {
    "single": [Heat()],
    "batch": [Heat(batch=True, peers=LIBRARIES)],
    "recall99": [Heat(10, 0.99, False, LIBRARIES), Heat(10, 0.99, True, ("faiss",))],
    "k100": [Heat(100, 0.95, batch, ("faiss",)) for batch in (False, True)],
    "curve": [Heat(10, recall, False, LIBRARIES) for recall in (0.8, 0.9)] + [Heat(10, 0.9, True, LIBRARIES)],
}


class Race:
    def __init__(self, data: Dataset, collection, peers: list[str], rounds: int, retime: bool):
        self.data, self.collection, self.rounds = data, collection, rounds
        self.sweeps = {name: sweep for name in peers if (sweep := Sweep(name, data, retime)).indexes}

    def ours(self, heat: Heat, threads: int = 1):
        if heat.batch:
            return ours.in_batch(self.collection, heat.k, threads, recall=heat.recall)
        return ours.one_by_one(self.collection, heat.k, recall=heat.recall)

    def recall(self, heat: Heat) -> float:
        return self.data.truth.recall(self.ours(heat)(self.data.test), heat.k)

    def jobs(self, heat: Heat, setting: Setting, threads: int = 1) -> dict:
        queries = self.data.test[: None if setting.index.unloaded.library else SLOW_QUERIES]
        run = partial(setting.index.runner, heat.k, depth=setting.depth, batch=heat.batch, threads=threads)
        return {
            (str(setting), threads, effort): (partial(run, effort), queries) for effort in setting.recalls
        }

    @staticmethod
    def speed(setting: Setting, qps: dict, threads: int = 1) -> float:
        return setting.speed({effort: qps[str(setting), threads, effort] for effort in setting.recalls})

    def run(self, heat: Heat) -> list[dict]:
        """A row for pqdb, then one for each peer at its best setting."""
        recall = self.recall(heat)
        shortlists = {
            name: sweep.shortlist(heat.k, recall, heat.batch)
            for name, sweep in self.sweeps.items()
            if heat.peers is None or name in heat.peers
        }
        jobs = {"pqdb": ready(self.ours(heat), self.data.test)}
        for setting in (setting for shortlist in shortlists.values() for setting in shortlist):
            jobs |= self.jobs(heat, setting)
        qps = rates(jobs, self.rounds)
        info = self.collection.info()
        chosen = f"nlist={info.nlist} subspaces={info.subspaces} bits={info.bits} {info.simd}"
        rows = [{"system": "pqdb", "recall": recall, "qps": qps["pqdb"], "setting": chosen}]
        for name, shortlist in shortlists.items():
            best = max(shortlist, key=lambda setting: setting.rank(self.speed(setting, qps)))
            rows.append(
                {
                    "system": self.sweeps[name].kind.label,
                    "recall": best.recall,
                    "qps": self.speed(best, qps),
                    "setting": str(best),
                }
            )
        return [{"heat": str(heat), **row, "ratio": qps["pqdb"] / row["qps"]} for row in rows]

    def threads(self) -> dict:
        """Batches on one thread, on two, and from two callers with a thread each."""
        heat, queries = Heat(batch=True), self.data.test
        one, two = self.ours(heat), self.ours(heat, 2)
        others = queries[::-1].copy()
        with ThreadPoolExecutor(2) as pool:
            callers = ready(lambda queries: list(pool.map(one, (queries, others[-len(queries) :]))), queries)
            jobs = {"one": ready(one, queries), "two": ready(two, queries), "callers": callers}
            if "faiss" in self.sweeps:
                faiss = self.sweeps["faiss"].shortlist(heat.k, self.recall(heat), True)[0]
                jobs |= self.jobs(heat, faiss, 2)
            qps = rates(jobs, 2 * self.rounds)
        row = {"one thread": qps["one"], "threads=2": qps["two"], "gain": qps["two"] / qps["one"]}
        row |= {"two callers": 2 * qps["callers"], "callers' gain": 2 * qps["callers"] / qps["one"]}
        if "faiss" in self.sweeps:
            row["FAISS, two threads"] = self.speed(faiss, qps, 2)
        return row

    def neighbors(self) -> dict:
        """Every row's 10 nearest others on two threads, beside FAISS searching all rows in one batch.

        FAISS has its best index for batches, and the most effort that keeps its recall under pqdb's.
        """
        data, heat, step = self.data, Heat(batch=True), self.data.count // 1000
        truth = Truth(data.train, data.train[::step], data.metric)
        truth.neighbors = [[i for i in row if i != n * step] for n, row in enumerate(truth.neighbors)]
        truth.neighbors = np.array([row[: heat.k] for row in truth.neighbors])

        def ours(_):
            return {id: hits.ids for id, hits in self.collection.neighbors(heat.k, threads=2)}

        table = ours(None)
        recall = truth.recall([table[id] for id in range(0, data.count, step)], heat.k)
        best = self.sweeps["faiss"].shortlist(heat.k, self.recall(heat), True)[0]
        runner = partial(best.index.runner, heat.k + 1, depth=best.depth, batch=True, threads=2)

        @cache
        def theirs(rung: int) -> float:
            found = runner(LADDER[rung])(truth.queries)
            return truth.recall([row[row != n * step] for n, row in enumerate(found)], heat.k)

        rung = max(first_reaching(lambda rung: theirs(rung) > recall, 10, len(LADDER) - 8) - 1, 0)
        rate = [data.count / seconds(run, data.train) for run in (ours, runner(LADDER[rung]))]
        row = {"pqdb": rate[0], "recall": recall, "FAISS": rate[1], "its recall": theirs(rung)}
        return row | {"ratio": rate[0] / rate[1]}


def held_to_avx2(source: Path, peers: list[str], rounds: int) -> list[dict]:
    """Run this in a process started with BENCH_AVX2 set. SymphonyQG has no switch, so it is not held."""
    data = Dataset(source)
    ours.read_through(ours.store(data))
    with pqdb.open(ours.store(data), readonly=True) as db:
        peers = [name for name in peers if name in ("faiss", "symphonyqg")]
        race = Race(data, db[ours.NAME], peers, rounds, retime=False)
        levels = {"pqdb": str(race.collection.info().simd)}
        if "faiss" in race.sweeps:
            import faiss

            levels["FAISS"] = faiss.SIMDConfig.get_level_name()
        if any("avx2" not in level.lower() for level in levels.values()):
            raise RuntimeError(f"expected AVX2 kernels, got {levels}")
        rows = race.run(Heat()) + race.run(Heat(batch=True))
    return [{**row, "heat": f"{row['heat']}, AVX2"} for row in rows]
