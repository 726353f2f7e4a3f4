"""Stopping real searches at fixed points, to note the signals there and the share that was truly missed."""

import itertools
import tempfile
import threading
from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

import numpy as np

import pqdb
from pqdb.indexes.ivfpq.kernels.signal_structs import SIGNALS, UNITS, WEIGHT_ROWS
from pqdb.indexes.ivfpq.search import engine, products
from pqdb.indexes.ivfpq.search.plan import UNLIMITED, Plan, calibration_for
from pqdb.indexes.ivfpq.search.worker import Restriction, Worker
from pqdb.indexes.ivfpq.training import calibration, trainer
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows import packed
from pqdb.rows.selection import Lists, Selection
from tools.stop_rule.sets import Set, kinds_of_query

STAGES = "cell", "walk", "candidate"  # in the order of the weights
_QUERIES, _WALK_QUERIES = 64, 128
_ENOUGH = 0.0015  # a mean miss at which longer searches have nothing to add
_LONGEST_WALK, _MOST_CANDIDATES = 4000, 8000
_NEVER_FILTERED = "noisy", "detail", "foreign", "weak axes", "whitened", "in part", "mean of four"
_STOP = -99.0  # a bias at which the rule stops at its first pause


class Examples(NamedTuple):
    """One kind of search on one set. Axes are queries and pauses. Signals start with NaN where unread."""

    stage: str
    name: tuple[str, str, int]  # the set, the kind, and k
    signals: np.ndarray
    missed: np.ndarray
    work: np.ndarray


class _Case(NamedTuple):
    query: np.ndarray
    restriction: Restriction
    true: bytes


class _Searcher:
    def __init__(self, txn, index: IndexView, rng: np.random.Generator, only_walks: bool) -> None:
        self.txn, self.index, self.rng, self.only_walks = txn, index, rng, only_walks
        self.structs = engine.structs_for(txn, index, Plan(1))
        self.structs[0].paging = np.zeros(1, np.int64)  # so that it walks even if the file is cold
        self.worker = Worker(*self.structs)
        for stage in STAGES:
            setattr(self.worker.job.rule, f"{stage}_weights", np.zeros((WEIGHT_ROWS, UNITS), np.float32))
        index.graph().check_all(txn)
        index.space.table.resolve_all(txn, index.space.stored_present(txn))
        index.view.stored.records.resolve_all(txn, index.view.stored.live(txn))
        directory = index.directory(txn)
        entries = [directory.entries(txn, each)[["slot", "cell"]] for each in directory.segments]
        entries.append(index.layers(txn).fresh[["slot", "cell"]])
        slots, cells = (np.concatenate([each[name] for each in entries]) for name in ("slot", "cell"))
        self.homes = np.full((index.view.slot_limit, 2), -1)  # -1 for a row that is always measured
        self.vertices = np.full(index.view.slot_limit, -1)
        self.vertices[index.graph().slots(txn)] = np.arange(index.state.graph_slots)
        self.homes[slots, 0], self.homes[slots[::-1], 1] = cells, cells[::-1]

    def _unmet(self, true: np.ndarray) -> float:
        """The share of some slots that the last search gave no estimate."""
        job, homes = self.worker.job, self.homes[true]
        is_met = np.isin(homes, job.cells.order[: job.cells.written("taken")], kind="table").any(axis=1)
        if job.tally[2]:
            is_met |= np.isin(self.vertices[true], job.frontier.met[: job.frontier.written("count")])
        return 1 - np.mean(is_met | (homes[:, 0] < 0))

    def _ask(self, stage: str, case: _Case) -> tuple[np.ndarray, float, int]:
        """The stage's signals, the share that it missed, and its work."""
        job = self.worker.job
        signals = np.frombuffer(getattr(job.rule, f"{stage}_signals").words, np.float64)[:SIGNALS]
        signals[0] = np.nan
        (hits,) = self.worker.answer(
            self.txn, self.index, self.structs, case.query[None], case.restriction, threading.Lock()
        )
        unmet = self._unmet(packed.slots(case.true))
        if stage != "candidate":
            return signals.copy(), unmet, job.route.written("rows")
        true = packed.distances(case.true)
        found = packed.distances(hits).searchsorted(true[-1], "right") / len(true)
        return signals.copy(), max(1 - found - unmet, 0), job.shortlist.written("count")

    def _ladder(self, stage: str, name: tuple, cases: list[_Case], plans: list[Plan]) -> Examples:
        steps = []
        for plan in plans:
            self.worker.prepare(plan)
            steps.append(list(map(np.array, zip(*(self._ask(stage, case) for case in cases), strict=True))))
            if len(steps) > 2 and steps[-1][1].mean() + steps[-2][1].mean() / 3 < _ENOUGH:
                break
        with np.errstate(over="ignore"):
            parts = [np.stack(part, axis=1, dtype=np.float32) for part in zip(*steps, strict=True)]
        return Examples(stage, name, *parts)

    def examples(self, name, queries, allowed: Selection | None, excluded: Lists | None) -> list[Examples]:
        k, codes, rng = name[2], self.structs[1].code_count, self.rng
        truth = products.search(self.txn, self.index, queries, k, allowed, excluded, bare=True)
        mask, share = allowed and allowed.mask, allowed.count / self.index.count if allowed else 1.0
        cases = [
            _Case(query, Restriction(mask, None, excluded and excluded.part(slice(i, i + 1))), true)
            for i, (query, true) in enumerate(zip(queries, truth, strict=True))
        ]
        plan = Plan(k, bare=True, own_hits=k, matching=share, pool_size=2 * k + 16, most_candidates=codes)
        plan = plan._replace(cell_bias=_STOP, walk_bias=_STOP, candidate_bias=_STOP, most_walked=UNLIMITED)
        shift = rng.uniform(0.8, 1.25)
        goals = [round(each) for each in shift * max(100, 4 * k) * 1.5 ** np.arange(24) if each < 1.5 * codes]
        ways = [plan._replace(first_rows=goal) for goal in goals]
        goals = [
            round(each) for each in shift * max(12, k / 2) * 1.5 ** np.arange(24) if each < _LONGEST_WALK
        ]
        walks = [plan._replace(first_walked=goal) for goal in goals]
        found = []
        if self.index.state.graph_slots and k <= 100:
            briefly = [each._replace(candidates=k, first_candidates=k) for each in walks]
            found.append(self._ladder("walk", name, cases, briefly))
        if self.only_walks:
            return found
        briefly = [each._replace(estimates=True) for each in ways]
        found.append(finding := self._ladder("cell", name, cases[:_QUERIES], briefly))
        if len(found) > 1 and rng.random() < 0.6:
            finding, ways = found[0], walks
        enough = np.append(finding.missed.mean(axis=0)[:-1] < rng.choice([0.1, 0.04, 0.015]), True).argmax()
        counts = np.unique(np.round(k + 2 + shift * (1 + k / 8) * (1.55 ** np.arange(17) - 0.5)).astype(int))
        plans = [
            ways[enough]._replace(first_candidates=m) for m in counts[counts < _MOST_CANDIDATES].tolist()
        ]
        return [*found, self._ladder("candidate", name, cases[:_QUERIES], plans)]


def _restrictions(txn, index: IndexView, data: Set, queries: np.ndarray, rng) -> Iterator[tuple]:
    """Filters that ignore the vectors, that follow them, and that bar the nearest rows."""
    anchors = data.rows[rng.choice(len(data.rows), 150)].astype(np.float32)
    parts = np.array_split(data.rows, 1 + len(data.rows) // 50_000)
    offsets = np.square(anchors).sum(axis=1) / 2
    topic = np.concatenate([(part.astype(np.float32) @ anchors.T - offsets).argmax(axis=1) for part in parts])
    side = data.rows @ (anchors[0] - anchors[1])
    for name, mask in (
        ("some", rng.random(len(topic)) < rng.choice([0.03, 0.1, 0.4])),
        ("topics", (rng.random(len(anchors)) < rng.choice([0.15, 0.5]))[topic]),
        ("side", side >= np.quantile(side, rng.choice([0.5, 0.9]))),
    ):
        if mask.sum() > 300:
            yield name, Selection(index.view, slots=np.flatnonzero(mask)), None
    nearest = list(map(packed.slots, products.search(txn, index, queries, 600, bare=True)))
    yield "seen", None, Lists.of([np.sort(slots[: rng.choice([20, 100, 600])]) for slots in nearest])
    yield "other topics", None, Lists.of([np.flatnonzero(topic == topic[slots[0]]) for slots in nearest])


def _kept_graph(txn, index: IndexView, _) -> dict:
    return {"stored": calibration_for(txn, index)._replace(walked=1.0)}


def collect(name: str, data: Set, only_walks: bool = False) -> list[Examples]:
    """For each kind of search on the set, the examples for each stage."""
    count = _WALK_QUERIES if data.has_graph else _QUERIES
    rng, first = np.random.default_rng(list(name.encode())), len(data.rows) - data.late

    def work(local) -> list[Examples]:
        txn, index = local.txn, IndexView(local.space("default"))
        searcher, found = _Searcher(txn, index, rng, only_walks), []
        for kind, queries in kinds_of_query(data, count, rng):
            queries = np.ascontiguousarray(queries, np.float32)
            ks = (1, 3, 10, 10, 100, 700) if kind == "plain" else (10, int(rng.choice([1, 4, 30, 100])))
            for number, k in enumerate(ks):
                if kind == "plain":
                    queries = np.ascontiguousarray(data.spare[number * count :][:count], np.float32)
                found += searcher.examples((name, kind, k), queries[: 24 if k > 100 else None], None, None)
            restrictions = (
                list(_restrictions(txn, index, data, queries, rng)) if kind not in _NEVER_FILTERED else []
            )
            for way, *limits in itertools.compress(restrictions, rng.random(5) < (kind == "plain") + 0.25):
                k = int(rng.choice([2, 10, 10, 10, 40]))
                found += searcher.examples((name, f"{kind}, {way}", k), queries, *limits)
        return found

    with tempfile.TemporaryDirectory() as folder, pqdb.open(folder, sync=False) as db:
        options = {"metric": data.metric, "auto_train": False, **(data.options or {})}
        collection = db.create_collection("rows", data.rows.shape[1], **options)
        collection.insert(range(first), data.rows[:first])
        with (  # calibration would run on the old weights
            mock.patch.object(calibration, "STORED_QUERIES", 4),
            mock.patch.object(calibration, "on_graph", _kept_graph),
            mock.patch.object(trainer, "is_worth_a_graph", lambda *_: data.has_graph),
        ):
            collection.train()
            collection.wait()
        collection.insert(range(first, len(data.rows)), data.rows[first:])
        return collection._read(work)
