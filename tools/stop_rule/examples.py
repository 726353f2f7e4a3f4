"""Stopping real searches at fixed points, to note the signs there and the share that was truly missed."""

import itertools
import tempfile
import threading
from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

import numpy as np

import pqdb
from pqdb.indexes.ivfpq.kernels.structs import LIMITS, SIGNS, UNITS
from pqdb.indexes.ivfpq.search import engine, products
from pqdb.indexes.ivfpq.search.plan import Plan
from pqdb.indexes.ivfpq.search.worker import Restriction, Worker
from pqdb.indexes.ivfpq.training import calibration
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows import packed
from pqdb.rows.selection import Lists, Selection
from tools.stop_rule.sets import Set, kinds_of_query

_QUERIES = 64
_ENOUGH = 0.0015  # a mean miss at which longer searches have nothing to add


class Examples(NamedTuple):
    """One kind of search on one set. The axes are queries and pauses; signs are NaN where none were read."""

    name: tuple[str, str, int]  # the set, the kind, and k
    signs: np.ndarray
    missed: np.ndarray
    work: np.ndarray


def unlimited_weights() -> np.ndarray:
    weights = np.zeros((LIMITS + 1, UNITS), np.float32)
    weights[LIMITS] = np.repeat([-1e4, 1e4], SIGNS)
    return weights


class _Searcher:
    def __init__(self, txn, index: IndexView, rng: np.random.Generator) -> None:
        self.txn, self.index, self.rng = txn, index, rng
        self.structs = engine.structs_for(txn, index, Plan(1))
        self.worker = Worker(*self.structs)
        rule = self.worker.job.rule
        rule.cell_weights = rule.candidate_weights = unlimited_weights()
        index.space.table.resolve_all(txn, index.space.stored_present(txn))
        index.view.stored.records.resolve_all(txn, index.view.stored.live(txn))
        directory = index.directory(txn)
        entries = [directory.entries(txn, each)[["slot", "cell"]] for each in directory.segments]
        entries.append(index.layers(txn).fresh[["slot", "cell"]])
        slots, cells = (np.concatenate([each[name] for each in entries]) for name in ("slot", "cell"))
        self.homes = np.full((index.view.slot_limit, 2), -1)  # -1 for a row that is always measured
        self.homes[slots, 0], self.homes[slots[::-1], 1] = cells, cells[::-1]

    def ask(self, query: np.ndarray, restriction: Restriction, true: bytes, signs: np.ndarray) -> tuple:
        """The signs, the share of `true` in cells not scanned, and the share not found."""
        signs[:] = np.nan
        (hits,) = self.worker.answer(
            self.txn, self.index, self.structs, query[None], restriction, threading.Lock()
        )
        homes = self.homes[packed.slots(true)]
        cells = self.worker.job.cells
        is_met = np.isin(homes, cells.order[: cells.written("taken")]) | (homes < 0)
        found = packed.distances(hits).searchsorted(packed.distances(true)[-1], "right")
        return signs[:SIGNS].copy(), 1 - is_met.any(axis=1).mean(), 1 - found / len(homes)

    def examples(self, name, queries, allowed: Selection | None, excluded: Lists | None) -> list[Examples]:
        k, job, codes = name[2], self.worker.job, self.structs[1].code_count
        truth = products.search(self.txn, self.index, queries, k, allowed, excluded, bare=True)
        mask, share = allowed and allowed.mask, allowed.count / self.index.count if allowed else 1.0
        each = [
            Restriction(mask, None, excluded and excluded.part(slice(i, i + 1))) for i in range(len(truth))
        ]
        plan = Plan(k, bare=True, own_hits=k, matching=share, cell_bias=-99.0, candidate_bias=-99.0)
        plan = plan._replace(pool_size=2 * k + 16, most_candidates=codes)
        shift = self.rng.uniform(0.8, 1.25)

        def ladder(plans: Iterator[Plan], signs: np.ndarray, is_cells: bool) -> Examples:
            steps = []
            for step in plans:
                self.worker.prepare(step)
                rows = []
                for one in zip(queries, each, truth, strict=True):
                    seen, in_cells, in_all = self.ask(*one, signs)
                    work = job.route.written("rows") if is_cells else job.shortlist.written("count")
                    rows.append((seen, in_cells if is_cells else max(in_all - in_cells, 0), work))
                steps.append(list(map(np.array, zip(*rows, strict=True))))
                if len(steps) > 2 and steps[-1][1].mean() + steps[-2][1].mean() / 3 < _ENOUGH:
                    break
            return Examples(
                name, *(np.stack(part, axis=1, dtype=np.float32) for part in zip(*steps, strict=True))
            )

        goals = [round(each) for each in shift * max(100, 4 * k) * 1.5 ** np.arange(24) if each < 1.5 * codes]
        plans = (plan._replace(estimates=True, first_rows=goal) for goal in goals)
        cells = ladder(plans, job.rule.cell_signs, True)
        enough = np.append(
            cells.missed.mean(axis=0)[:-1] < self.rng.choice([0.1, 0.04, 0.015]), True
        ).argmax()
        counts = np.unique(np.round(k + 2 + shift * (1 + k / 8) * (1.55 ** np.arange(17) - 0.5)).astype(int))
        plans = (
            plan._replace(first_rows=goals[enough], first_candidates=m)
            for m in counts[counts < 8000].tolist()
        )
        return [cells, ladder(plans, job.rule.candidate_signs, False)]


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


def collect(name: str, data: Set) -> list[list[Examples]]:
    """For each kind of search on the set, the examples for cells and for candidates."""
    rng, first = np.random.default_rng(list(name.encode())), len(data.rows) - data.late

    def work(local) -> list[list[Examples]]:
        txn, index = local.txn, IndexView(local.space("default"))
        searcher, found = _Searcher(txn, index, rng), []
        for kind, queries in kinds_of_query(data, _QUERIES, rng):
            queries = np.ascontiguousarray(queries, np.float32)
            ks = (1, 3, 10, 10, 100, 700) if kind == "plain" else (10, int(rng.choice([1, 4, 30, 100])))
            for number, k in enumerate(ks):
                if kind == "plain":
                    queries = np.ascontiguousarray(data.spare[number * _QUERIES :][:_QUERIES], np.float32)
                found.append(
                    searcher.examples((name, kind, k), queries[: 24 if k > 100 else None], None, None)
                )
            restrictions = (
                list(_restrictions(txn, index, data, queries, rng)) if kind not in ("noisy", "detail") else []
            )
            for way, *limits in itertools.compress(restrictions, rng.random(5) < (kind == "plain") + 0.25):
                k = int(rng.choice([2, 10, 10, 10, 40]))
                found.append(searcher.examples((name, f"{kind}, {way}", k), queries, *limits))
        return found

    with tempfile.TemporaryDirectory() as folder, pqdb.open(folder, sync=False) as db:
        options = {"metric": data.metric, "auto_train": False, **(data.options or {})}
        collection = db.create_collection("rows", data.rows.shape[1], **options)
        collection.insert(range(first), data.rows[:first])
        with mock.patch.object(calibration, "STORED_QUERIES", 4):  # it would run on the old weights
            collection.train()
        collection.insert(range(first, len(data.rows)), data.rows[first:])
        return collection._read(work)
