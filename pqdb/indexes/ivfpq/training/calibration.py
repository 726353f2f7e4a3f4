"""Fitting the stop rule to one index: two biases, set by running searches against exact ones."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.search import engine, products
from pqdb.indexes.ivfpq.search.audit import audit_of, can_testify, interval
from pqdb.indexes.ivfpq.search.costs import USUAL_K, USUAL_MISSED, Calibration
from pqdb.indexes.ivfpq.search.plan import (
    Need,
    Plan,
    Planner,
    calibration_for,
    calibrations,
    costs_of,
    plan_with,
)
from pqdb.indexes.ivfpq.state import Kind
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.abi import FAR
from pqdb.rows import packed
from pqdb.rows.selection import Lists
from pqdb.store.transaction import Transaction

STORED_QUERIES = 512
_MOST_COMPARISONS = 1 << 27  # of a query with a row, to measure outside a training
_GAP = 24  # nearest rows that are left out, for queries that fall where no row is
_BLEND = 4
_MOST_SET_IF_SPARSE, _EXCERPT = 0.2, 0.125  # shares of a row's values
# Of the share that may be missed, what a kind of query may use. The rest is for sampling error.
_USED_BY_ROWS, _USED_BY_KNOWN, _USED_BY_HARDER = 0.78, 0.87, 0.84
_MOST_TURNS, _NEAR = 6, 0.08  # how close to the goal the misses must come, as a logarithm
_PILOT, _CHEAP_ROWS = 32, 15_000  # queries that show whether searches scan much, and codes that are not much
_THOROUGH = 3.0  # added to the candidates' bias, to see what the cells alone miss
_LOWEST_WALK_BIAS = -0.8
# Candidates. Codes that were cut to fit a budget need far more than is first guessed, and a query that ran
# out of them would turn into an exact search.
_MOST_FOR_SHORT_CODES = 32_768
_GUESSED_WALK = 70.0  # rows expanded
_WORTH_WALKING = 0.8  # the most that a walk may cost, against a scan
_PRIOR_MISSES = 8.0  # added to both those seen and those allowed, so that a few move nothing far


class Leeway(NamedTuple):
    """How far a calibration may lower the biases, and how many turns it spends on that."""

    cells: float
    candidates: float
    turns: int


# Fewer candidates save little time, and it is there that queries of other kinds would lose.
_USUAL, _TUNED, _NONE = Leeway(-0.5, 0.0, 2), Leeway(-3.0, -3.0, 4), Leeway(0.0, 0.0, 0)


class Trial(NamedTuple):
    """Queries of one kind, with their true neighbours."""

    queries: np.ndarray
    excluded: Lists | None
    exact: list[bytes]
    used: float = _USED_BY_HARDER
    hides_excluded: bool = True  # from a walk, since their own edges would lead straight to the answer


class Made(NamedTuple):
    """Queries that come of stored rows, and for each the sorted slots of those rows, which it leaves out."""

    queries: np.ndarray
    sources: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, sources: np.ndarray) -> "Made":
        queries = vectors.clip(-FAR, FAR).astype(np.float32)
        usable = queries.any(axis=1)
        return cls(queries[usable], sources[usable])

    def first(self, count: int) -> "Made":
        return Made(self.queries[:count], self.sources[:count])

    @property
    def excluded(self) -> Lists:
        return Lists.of(list(self.sources))


def _exact(txn: Transaction, index: IndexView, queries: np.ndarray, k: Any, own: Lists | None) -> list[bytes]:
    return products.search(txn, index, queries, k, None, own, bare=True, rough=True)


def _own_rows(txn: Transaction, index: IndexView, slots: np.ndarray) -> Made:
    """Copies of one vector find each other whatever the settings, so only one of them counts."""
    rows = index.space.read(txn, slots)
    distinct = list({row.tobytes(): number for number, row in enumerate(rows)}.values())
    return Made(rows[distinct], slots[distinct, None])


def _blends(own: Made) -> Made:
    half = len(own.queries) // 2
    members = half + (np.arange(half)[:, None] + np.arange(_BLEND) ** 2) % half
    return Made.of(own.queries[members].mean(axis=1, dtype=np.float64), np.sort(own.sources[members, 0]))


def _excerpts(own: Made) -> Made:
    """A few values of each row, if the rows are sparse. Counts of words, say, are searched by a few words.

    Such a query leans on single values, some of which a code gets badly wrong.
    """
    if np.count_nonzero(own.queries) > _MOST_SET_IF_SPARSE * own.queries.size:
        return own.first(0)
    rows = np.arange(STORED_QUERIES) % len(own.queries)
    is_kept = np.random.default_rng(0).random((len(rows), own.queries.shape[1])) < _EXCERPT
    return Made.of(own.queries[rows] * is_kept, own.sources[rows])


def _details(txn: Transaction, index: IndexView, own: Made, plan: Plan) -> Made:
    """What sets stored rows apart from a neighbour, which is like a query of a few rare words."""
    found = engine.search(txn, index, own.queries, plan._replace(bare=True), None, own.excluded)
    if not all(map(packed.count, found)):
        return own.first(0)
    neighbours = index.space.read(txn, np.array([packed.slots(hits)[-1] for hits in found]))
    return Made.of(own.queries.mean(axis=0, dtype=np.float64) + own.queries - neighbours, own.sources)


def _stored_trials(txn: Transaction, index: IndexView, own: Made, extra: Made) -> tuple[list[Trial], Trial]:
    """Stored rows; the same without their nearest, as on a new topic; means of several; and excerpts. Also a
    trial of the `extra` queries, so that all share one reading of the rows."""
    half = len(own.queries) // 2
    has_harder = index.count >= 4 * (_GAP + USUAL_K) and half >= _BLEND
    kinds = (
        own,
        _blends(own) if has_harder else own.first(0),
        _excerpts(own) if has_harder else own.first(0),
        extra,
    )
    queries = np.concatenate([kind.queries for kind in kinds])
    depths = USUAL_K + _GAP * (np.arange(len(queries)) < half)
    found = _exact(txn, index, queries, depths, Lists.of([each for kind in kinds for each in kind.sources]))
    nearest = (packed.first(hits, USUAL_K) for hits in found)
    rows, blends, excerpts, last = (
        Trial(kind.queries, kind.excluded, [*islice(nearest, len(kind.queries))]) for kind in kinds
    )
    trials = [rows._replace(used=_USED_BY_ROWS)]
    if has_harder:
        gaps = [np.sort(np.append(packed.slots(found[i])[:_GAP], own.sources[i])) for i in range(half)]
        beyond = [packed.take(hits, range(_GAP, _GAP + USUAL_K)) for hits in found[:half]]
        trials += [Trial(own.queries[:half], Lists.of(gaps), beyond, hides_excluded=False), blends, excerpts]
    return [trial for trial in trials if trial.exact], last


def _known_trials(txn: Transaction, index: IndexView, queries: np.ndarray) -> list[Trial]:
    return [Trial(queries, None, _exact(txn, index, queries, USUAL_K, None), _USED_BY_KNOWN)]


def _missed(txn: Transaction, index: IndexView, trial: Trial, plan: Plan, work: engine.Work | None) -> float:
    """The mean share of the true neighbours that a search misses. A row as near as one counts for it."""
    plan = plan._replace(bare=True, hides_excluded=trial.hides_excluded)
    if index.space.blocks.is_compressed and not plan.exact:
        plan = plan._replace(most_candidates=max(plan.most_candidates, _MOST_FOR_SHORT_CODES))
    found = engine.search(txn, index, trial.queries, plan, None, trial.excluded, work=work)
    pairs = zip(map(packed.distances, found), map(packed.distances, trial.exact), strict=True)
    right = sum(int(own.searchsorted(true[-1], "right")) for own, true in pairs if len(true))
    return 1 - (right + 1e-9) / (sum(map(packed.count, trial.exact)) + 1e-9)


def _excess(trials: Sequence[Trial], missed: np.ndarray, allowed: float | np.ndarray) -> float:
    """The logarithm of how many times too much the worst kind of query misses."""
    prior = _PRIOR_MISSES / (USUAL_K * np.array([len(trial.queries) for trial in trials]))
    return float(np.log((np.maximum(missed, 0) + prior) / (allowed + prior)).max())


def _planner(txn: Transaction, index: IndexView, fitted: Calibration, target: float) -> Planner:
    """With the costs of float32 rows, so that the form does not change a calibration."""
    return Planner(txn, index, Need(USUAL_K, target), fitted, "float32")


def _fit(
    txn: Transaction, index: IndexView, trials: Sequence[Trial], target: float, leeway: Leeway
) -> Calibration:
    """Misses follow a bias nearly in proportion, so as a rule one or two corrections settle it."""
    fitted = Calibration.guessed(index.entry_count(txn))._replace(cell_bias=max(leeway.cells, _USUAL.cells))
    goals, queries = (1 - target) * np.array([trial.used for trial in trials]), len(trials[0].queries)
    for turn in range(_MOST_TURNS):
        plan, work = _planner(txn, index, fitted, target).scan(), engine.Work()
        in_all = np.array(
            [_missed(txn, index, each, plan, None if i else work) for i, each in enumerate(trials)]
        )
        tried, fitted = fitted, fitted.with_scan(work.scanned / queries, work.measured / queries, plan.missed)
        for_cells = for_candidates = excess = _excess(trials, in_all, goals)
        is_lowest = turn >= leeway.turns or fitted[:2] == leeway[:2]
        if turn and excess < _NEAR and (excess > -_NEAR or is_lowest):
            # Planning needs the work roughly; where searches start is best left as it was tried.
            is_alike = fitted.rows < 1.5 * tried.rows and fitted.candidates < 2 * tried.candidates
            return tried._replace(target=target, recall=1 - float(in_all.max())) if is_alike else fitted
        if turn and 2 * work.scanned > queries * fitted.codes:
            for_cells = min(for_cells, 0.2)  # few cells are left to add
        elif (not turn and excess > -1) or excess > 0.5:
            thorough = plan._replace(candidate_bias=plan.candidate_bias + _THOROUGH)
            in_cells = np.array([_missed(txn, index, each, thorough, None) for each in trials])
            for_cells = _excess(trials, in_cells, goals * plan.missed_in_cells / plan.missed)
            left = goals - in_cells * math.exp(min(-for_cells, fitted.cell_bias - leeway.cells))
            for_candidates = _excess(trials, in_all - in_cells, np.maximum(left, goals / 8))
        stride = 1 + turn / 2 * (excess > 0)  # misses that the rule cannot see yield slowly
        cells, candidates = (
            fitted.cell_bias + stride * for_cells,
            fitted.candidate_bias + stride * for_candidates,
        )
        candidates = max(candidates, leeway.candidates)
        # Rows that one network misjudges are no ground for trusting the other more.
        cells = max(cells, min(leeway.cells + max(candidates, 0), 0))
        fitted = fitted._replace(cell_bias=cells, candidate_bias=candidates)
    return (
        fitted if excess < 3 * _NEAR else fitted._replace(candidates=fitted.codes)
    )  # which plans exact search


def _fit_walk(
    txn: Transaction,
    index: IndexView,
    trials: Sequence[Trial],
    scan: Calibration,
    target: float,
    lowest: float,
) -> Calibration:
    """Add the walk's bias to a calibration of the cells, if the walk then meets the target sooner."""
    index.graph().check_all(txn)
    fitted, costs = scan._replace(walk_bias=lowest / 2, walked=_GUESSED_WALK, target=None), costs_of(index)
    goals, queries = (1 - target) * np.array([trial.used for trial in trials]), len(trials[0].queries)
    for turn in range(_MOST_TURNS):
        plan, work = _planner(txn, index, fitted, target).walk(), engine.Work()
        missed = [_missed(txn, index, each, plan, None if i else work) for i, each in enumerate(trials)]
        excess = _excess(trials, np.array(missed), goals)
        is_settled = excess > -_NEAR or fitted.walk_bias == lowest or turn >= _MOST_TURNS - 2
        if turn and excess < _NEAR and is_settled:
            walking = max(work.walked * costs.walked_row, work.scanned * costs.scanned_row)
            scanning = queries * scan.to_scan(scan.codes, USUAL_K, plan.missed) * costs.scanned_row
            return (
                fitted if work.walked and walking < _WORTH_WALKING * scanning else scan._replace(walked=0.0)
            )
        bias = max(fitted.walk_bias + excess * plan.missed / plan.missed_in_cells, lowest)
        fitted = fitted._replace(walk_bias=bias).with_walk(max(work.walked / queries, 1), plan.missed)
    return scan._replace(walked=0.0)


def _measured(
    txn: Transaction, index: IndexView, trials: Sequence[Trial], fitted: Calibration, target: float
) -> Calibration:
    plan = plan_with(txn, index, Need(USUAL_K, target), fitted)
    if fitted.target == target and not plan.exact:
        return fitted
    missed = 0.0 if plan.exact else max(_missed(txn, index, trial, plan, None) for trial in trials)
    return fitted._replace(target=target, recall=1 - missed)


def on_stored_rows(txn: Transaction, index: IndexView, slots: np.ndarray) -> Calibration:
    own, leeway = _own_rows(txn, index, slots[:STORED_QUERIES]), _USUAL
    guess = Calibration.guessed(index.entry_count(txn))._replace(cell_bias=leeway.cells)
    plan, work, pilot = _planner(txn, index, guess, 1 - USUAL_MISSED).scan(), engine.Work(), own.first(_PILOT)
    engine.search(txn, index, pilot.queries, plan._replace(bare=True), None, pilot.excluded, work=work)
    if work.scanned > _PILOT * max(guess.codes / 8, _CHEAP_ROWS):  # many cost much, and could save little
        own, extra, leeway = own.first(len(own.queries) // 4 + 1), own.first(0), _NONE
    else:
        extra = _details(txn, index, own.first(STORED_QUERIES // 2), plan)
    trials, details = _stored_trials(txn, index, own, extra)
    if (
        details.exact
    ):  # on noisy rows these are mere noise, so they only keep the cells' bias from being lowered
        missed = np.array([_missed(txn, index, details, plan, None)])
        excess = _excess([details], missed, _USED_BY_HARDER * USUAL_MISSED)
        leeway = leeway._replace(cells=min(leeway.cells + 1.2 * max(excess, 0), 0))
    return _measured(
        txn,
        index,
        trials,
        _fit(txn, index, trials, 1 - USUAL_MISSED, leeway),
        index.state.target_for_stored(),
    )


def on_known_queries(txn: Transaction, index: IndexView, queries: np.ndarray, target: float) -> Calibration:
    trials = _known_trials(txn, index, queries)
    tried = min(max(target, 0.7), 0.99)
    fitted = _fit(txn, index, trials, tried, _TUNED)
    if index.state.graph_slots:
        fitted = _fit_walk(txn, index, trials, fitted, tried, _TUNED.cells)
    return _measured(txn, index, trials, fitted, target)


def on_graph(txn: Transaction, index: IndexView, slots: np.ndarray) -> dict[str, Calibration]:
    """The index's calibrations, extended to its new graph. `slots` are of random rows."""
    own, target = _own_rows(txn, index, slots[:STORED_QUERIES]), index.state.target_for_stored()
    trials, _ = _stored_trials(txn, index, own, own.first(0))
    scan = calibration_for(txn, index, like_rows=True)
    fitted = _fit_walk(txn, index, trials, scan, 1 - USUAL_MISSED, _LOWEST_WALK_BIAS)
    found = {"stored": _measured(txn, index, trials, fitted, target)}
    if index.state.has_queries:
        found["known"] = on_known_queries(txn, index, txn.load(index.state.owner, Kind.QUERIES), target)
    return found


def measured_recall(txn: Transaction, index: IndexView) -> float:
    """Recall@10 of default searches among the stored rows, for the hardest kind of query that was tried.

    It is measured now if training did not do so for today's target. If this process's own searches have
    clearly had less, it is theirs.
    """
    state = index.state
    if not state.model or not index.count:
        return 1.0
    fitted, target = calibration_for(txn, index), state.target_for_stored()
    if not index.space.form.has_vectors:  # format 1 has the figure alone
        return fitted.recall or txn.load(state.owner, Kind.CALIBRATION, state.calibration).get("recall", 0.0)

    def measure() -> float:
        if "known" in calibrations(txn, index):
            trials = _known_trials(txn, index, txn.load(state.owner, Kind.QUERIES)[:STORED_QUERIES])
        else:
            slots = np.flatnonzero(index.space.present(txn))
            size = min(len(slots), max(64, min(STORED_QUERIES, _MOST_COMPARISONS // len(slots))))
            own = _own_rows(txn, index, np.random.default_rng(0).choice(slots, size, replace=False))
            trials, _ = _stored_trials(txn, index, own, own.first(0))
        return _measured(txn, index, trials, fitted, target).recall

    recall = fitted.recall
    if fitted.target != target:
        recall = index.remember("calibration", ("recall", target), measure)
    checks = [each for each in audit_of(index).checks.copy() if each.allowed == 1 - state.recall]
    if can_testify(checks):
        seen, _, high = interval(checks)
        return seen if high < recall else recall
    return recall
