"""Find a peer's fastest settings for a recall. Every point measured is cached beside its index."""

import json
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from bench.datasets import Dataset
from bench.indexes import built, describe, locate, log, write
from bench.peers import PEERS, Peer
from bench.timing import each

LADDER = sorted({round(1.25**step) for step in range(32)})
SINGLE_QUERIES = 300


def timed(run: Callable, queries) -> tuple[list, float]:
    """Results, and queries a CPU second, which a busy machine disturbs less than it does the clock."""
    start = time.process_time()
    results = run(queries)
    return results, len(queries) / max(time.process_time() - start, 1e-6)


def interpolate(recall: float, low: tuple[float, float], high: tuple[float, float]) -> float:
    """The value at `recall` between two (recall, value) points: linear in log value and log miss rate."""
    at, start, end = (math.log(1.0001 - r) for r in (recall, low[0], high[0]))
    share = 1 if start == end else min(max((at - start) / (end - start), 0), 1)
    return low[1] * (high[1] / low[1]) ** share


def first_reaching(reaches: Callable[[int], bool], start: int, size: int) -> int:
    """The lowest step that `reaches`, or `size` if none does. Gallops out from `start`, then bisects."""
    low, high, step, stride = -1, size, min(start, size - 1), 1
    while high - low > 1:
        low, high = (low, step) if reaches(step) else (step, high)
        step = low + stride if high == size else high - stride if low == -1 else (low + high) // 2
        step, stride = min(max(step, low + 1), high - 1), min(stride * 2, 4)
    return high


class Index:
    """One variant of a peer. It is loaded only when a point is not in the cache."""

    def __init__(self, name: str, data: Dataset, variant: dict):
        self.data, self.facts = data, built(name, data, variant)
        self.name, self.variant = name, variant
        self.unloaded = locate(name, data, variant)
        self.file = self.unloaded.folder.with_suffix(f".{data.queries}-sweep")
        self.points = json.loads(self.file.read_text()) if self.file.exists() else {}

    @cached_property
    def peer(self) -> Peer:
        peer = locate(self.name, self.data, self.variant)
        peer.load()
        return peer

    def unload(self) -> None:
        self.__dict__.pop("peer", None)

    def runner(self, k: int, effort: int, depth: float, batch: bool, threads: int = 1) -> Callable:
        search = self.peer.searcher(k, effort, depth, batch, threads)
        return search if batch else each(search)

    def measure(self, k: int, effort: int, depth: float, batch: bool, speed: bool = True) -> dict:
        """A point's speed and recall. A library's recall comes only from batches, which are quicker."""
        batch = batch or (self.unloaded.library and not speed)
        key = f"{k} {effort} {depth} {'batch' if batch else 'single'}"
        if key not in self.points:
            run, brief = self.runner(k, effort, depth, batch), self.unloaded.library and not batch
            run(self.data.test[-30:])
            results, qps = timed(run, self.data.test[: SINGLE_QUERIES if brief else None])
            self.points[key] = {"qps": qps} | (
                {} if brief else {"recall": self.data.truth.recall(results, k)}
            )
            if not os.environ.get("BENCH_AVX2"):  # which chooses among the settings by the usual sweep
                write(self.file, self.points)
        return self.points[key]

    def retime(self, setting: "Setting", batch: bool) -> None:
        """Time a setting's points again, and keep the better speeds."""
        queries = self.data.test[: None if batch else SINGLE_QUERIES]
        for effort in setting.recalls if setting.reached else ():
            point = self.measure(setting.k, effort, setting.depth, batch)
            run = self.runner(setting.k, effort, setting.depth, batch)
            run(self.data.test[-30:])
            point["qps"] = max(point["qps"], timed(run, queries)[1])
        write(self.file, self.points)

    def settings(self, k: int, recall: float, batch: bool) -> list["Setting"]:
        """The efforts around `recall` at each depth, from the deepest down until speed falls off."""
        ladder = [k, *(e for e in LADDER if e > k)] if self.unloaded.graph else LADDER
        ladder = ladder if self.unloaded.library else ladder[::2]
        found, step = [], 3 if self.unloaded.graph or not self.unloaded.library else 10
        for depth in reversed(self.unloaded.depths):
            if k * depth > 1000:
                continue
            slowest = 0.6 * max((s.estimate for s in found if s.reached), default=0)

            def point(i, depth=depth):
                return self.measure(k, ladder[i], depth, batch, speed=False)

            def hopeless(i, slowest=slowest):
                """More effort has stopped helping, or a deeper setting is faster already."""
                stalled = i >= 4 and point(i)["recall"] - point(i - 4)["recall"] < 0.002
                return stalled or point(i)["qps"] < slowest

            step = first_reaching(lambda i: point(i)["recall"] >= recall or hopeless(i), step, len(ladder))
            step = min(step, len(ladder) - 1)
            recalls = {ladder[i]: point(i)["recall"] for i in range(max(step - 1, 0), step + 1)}
            setting = Setting(self, k, recall, depth, recalls)
            setting.estimate = setting.speed({e: self.measure(k, e, depth, batch)["qps"] for e in recalls})
            found.append(setting)
            if not setting.reached or setting.estimate < slowest:
                break
        return found


@dataclass
class Setting:
    """An index at one depth, with the recall of the efforts just under and just over a goal."""

    index: Index
    k: int
    goal: float
    depth: float
    recalls: dict[int, float]
    estimate: float = 0

    @property
    def reached(self) -> bool:
        return max(self.recalls.values()) >= self.goal

    @property
    def recall(self) -> float:
        """The goal, unless the least effort passes it or the most falls short."""
        return min(max(self.goal, min(self.recalls.values())), max(self.recalls.values()))

    def speed(self, qps: dict[int, float]) -> float:
        points = [(recall, qps[effort]) for effort, recall in self.recalls.items()]
        return interpolate(self.goal, points[0], points[-1])

    def rank(self, qps: float | None = None) -> tuple[float, float]:
        return min(self.recall, self.goal), qps or self.estimate

    def __str__(self) -> str:
        knob = "ef" if self.index.unloaded.graph else "odds" if self.index.name == "released" else "nprobe"
        depth = f" refine={self.depth}k" if self.depth else ""
        return f"{describe(self.index.variant)} {knob}={'-'.join(map(str, self.recalls))}{depth}"


class Sweep:
    """All the variants of one peer on one set."""

    def __init__(self, name: str, data: Dataset, retime: bool = False):
        self.kind, self.retime = PEERS[name], retime
        self._retimed: set[tuple[int, float, bool]] = set()
        self.indexes = [Index(name, data, variant) for variant in self.kind.variants(data)]

    def shortlist(self, k: int, recall: float, batch: bool) -> list[Setting]:
        """The settings worth timing at `recall`, among the variants that do best near it, or at 0.95."""
        leaders, target = [], max(round(recall, 2), 0.95)
        for index in self.indexes:
            loaded, known = "peer" in vars(index), len(index.points)
            if self.retime and (k, target, batch) not in self._retimed:
                for setting in index.settings(k, target, batch):
                    index.retime(setting, batch)
            leaders.append(max(index.settings(k, target, batch), key=Setting.rank))
            if len(index.points) > known:
                log(f"{index.data.name}: swept {index.name} at k={k}, recall {target}: {leaders[-1]}")
            if not loaded:
                index.unload()
        self._retimed.add((k, target, batch))
        leaders = sorted(leaders, key=Setting.rank, reverse=True)[: 3 if self.kind.library else 1]
        settings = [s for leader in leaders for s in leader.index.settings(k, recall, batch)]
        best = sorted(settings, key=Setting.rank, reverse=True)[: 4 if self.kind.library else 1]
        return [s for s in best if s is best[0] or (s.reached and s.estimate > 0.75 * best[0].estimate)]
