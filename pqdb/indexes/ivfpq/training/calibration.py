"""Fitting the stop rule to one index: two biases, set by running searches against exact ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.search import engine, products
from pqdb.indexes.ivfpq.search.audit import audit_of, interval
from pqdb.indexes.ivfpq.search.plan import (
    USUAL_K,
    USUAL_MISSED,
    Calibration,
    Need,
    Plan,
    calibration_for,
    calibrations,
    plan_with,
)
from pqdb.indexes.ivfpq.state import Kind
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.shapes import FAR
from pqdb.rows import packed
from pqdb.rows.selection import Lists
from pqdb.store.transaction import Transaction

STORED_QUERIES = 512
_MOST_COMPARISONS = 1 << 27  # of a query with a row, to measure outside a training
_GAP = 24  # nearest rows that are left out, for queries that fall where no row is
_BLEND = 4
_USED, _USED_TUNED = (
    0.8,
    0.87,
)  # of the share that may be missed; the rest is for sampling error and for other queries
_LOWEST, _LOWEST_TUNED = -0.3, -3.0  # biases
_MOST_TURNS, _NEAR = 6, 0.15  # how close to the goal the misses must come, as a logarithm
_THOROUGH = 3.0  # added to the candidates' bias, to see what the cells alone miss
_PRIOR_MISSES = 8.0  # added to both those seen and those allowed, so that a few move nothing far


class Trial(NamedTuple):
    """Queries of one kind, with their true neighbours."""

    queries: np.ndarray
    excluded: Lists | None
    exact: list[bytes]


def _exact(txn: Transaction, index: IndexView, queries: np.ndarray, k: int, own: Lists | None) -> list[bytes]:
    return products.search(txn, index, queries, k, None, own, bare=True, rough=True)


def stored_trials(txn: Transaction, index: IndexView, slots: np.ndarray) -> list[Trial]:
    """Stored rows, and three harder kinds of query made of them.

    A row without its nearest is like a query under a filter or on a new topic, a mean of rows is like a
    user's profile, and what sets a row apart from its neighbour is like a query of a few rare words.
    """
    rows = index.space.read(txn, slots)
    # Copies of one vector find each other whatever the settings, so only one of them counts.
    distinct = list({row.tobytes(): number for number, row in enumerate(rows)}.values())
    rows, slots = rows[distinct], slots[distinct]
    found = _exact(txn, index, rows, _GAP + USUAL_K, Lists.one_each(slots))
    nearest = [packed.take(hits, range(min(USUAL_K, packed.count(hits)))) for hits in found]
    trials, half = [Trial(rows, Lists.one_each(slots), nearest)], len(rows) // 2
    if index.count < 4 * (_GAP + USUAL_K) or half < _BLEND:
        return trials
    gaps = [np.sort(np.append(packed.slots(found[i])[:_GAP], slots[i])) for i in range(half)]
    beyond = [packed.take(hits, range(_GAP, _GAP + USUAL_K)) for hits in found[:half]]
    trials.append(Trial(rows[:half], Lists.of(gaps), beyond))
    members = half + (np.arange(half)[:, None] + np.arange(_BLEND) ** 2) % half
    neighbours = index.space.read(txn, np.array([packed.slots(hits)[-1] for hits in nearest[-half:]]))
    centre = rows.mean(axis=0, dtype=np.float64)
    for made, own in (
        (rows[members].mean(axis=1, dtype=np.float64), np.sort(slots[members])),
        (centre + rows[-half:] - neighbours, slots[-half:, None]),
    ):
        queries = made.clip(-FAR, FAR).astype(np.float32)
        if (usable := queries.any(axis=1)).any():
            queries, excluded = queries[usable], Lists.of(list(own[usable]))
            trials.append(Trial(queries, excluded, _exact(txn, index, queries, USUAL_K, excluded)))
    return trials


def _known_trials(txn: Transaction, index: IndexView, queries: np.ndarray) -> list[Trial]:
    return [Trial(queries, None, _exact(txn, index, queries, USUAL_K, None))]


def _missed(txn: Transaction, index: IndexView, trial: Trial, plan: Plan, work: engine.Work | None) -> float:
    """The mean share of the true neighbours that a search misses. A row as near as one counts for it."""
    found = engine.search(
        txn, index, trial.queries, plan._replace(bare=True), None, trial.excluded, work=work
    )
    if plan.estimates:
        pairs = zip(map(packed.slots, found), map(packed.slots, trial.exact), strict=True)
        right = sum(len(np.intersect1d(*pair)) for pair in pairs)
    else:
        pairs = zip(map(packed.distances, found), map(packed.distances, trial.exact), strict=True)
        right = sum(int(own.searchsorted(true[-1], "right")) for own, true in pairs if len(true))
    return 1 - (right + 1e-9) / (sum(map(packed.count, trial.exact)) + 1e-9)


def _excess(trials: Sequence[Trial], missed: Sequence[float], allowed: float) -> float:
    """The logarithm of how many times too much the worst kind of query misses."""
    priors = [_PRIOR_MISSES / (USUAL_K * len(trial.queries)) for trial in trials]
    pairs = zip(missed, priors, strict=True)
    return max(math.log((max(each, 0) + prior) / (allowed + prior)) for each, prior in pairs)


def _fit(
    txn: Transaction, index: IndexView, trials: Sequence[Trial], target: float, used: float, lowest: float
) -> Calibration:
    """Misses follow a bias nearly in proportion, so as a rule one correction settles it."""
    fitted = Calibration.guessed(index.entry_count(txn))._replace(cell_bias=0.0, candidate_bias=0.0)
    for turn in range(_MOST_TURNS):
        # `nprobe` keeps the plan to the cells, where exact search might be cheaper.
        plan = plan_with(txn, index, Need(USUAL_K, target, nprobe=1), fitted, "float32")._replace(cells=0)
        work, queries = engine.Work(), len(trials[0].queries)
        in_all = [_missed(txn, index, each, plan, None if i else work) for i, each in enumerate(trials)]
        tried, fitted = fitted, fitted.with_work(work.scanned / queries, work.measured / queries, plan.missed)
        goal = used * (1 - target)
        excess = _excess(trials, in_all, goal)
        if turn and excess < _NEAR and (excess > -_NEAR or turn > 1 or lowest in fitted[:2]):
            # Planning needs the work roughly; where searches start is best left as it was tried.
            is_alike = fitted.rows < 2 * tried.rows and fitted.candidates < 2 * tried.candidates
            return tried if is_alike else fitted
        in_cells = [0.0] * len(trials)
        if 2 * work.scanned < queries * fitted.codes or not turn:
            thorough = plan._replace(candidate_bias=plan.candidate_bias + _THOROUGH)
            in_cells = [_missed(txn, index, each, thorough, None) for each in trials]
        for_cells = _excess(trials, in_cells, goal * plan.missed_in_cells / plan.missed) * any(in_cells)
        cell_bias = max(fitted.cell_bias + for_cells * max(turn, 1), lowest)
        left = goal - max(in_cells) * math.exp(fitted.cell_bias - cell_bias)
        for_candidates = _excess(trials, np.subtract(in_all, in_cells).tolist(), max(left, goal / 8))
        candidate_bias = max(fitted.candidate_bias + for_candidates * max(turn, 1), lowest)
        fitted = fitted._replace(cell_bias=cell_bias, candidate_bias=candidate_bias)
    return fitted._replace(candidates=fitted.codes)  # no bias was enough, so searches will be exact


def _measured(
    txn: Transaction, index: IndexView, trials: Sequence[Trial], fitted: Calibration, target: float
) -> Calibration:
    keep = "codes" if index.model(txn).faithful else None
    plan = plan_with(txn, index, Need(USUAL_K, target), fitted, keep)
    trials = trials[:1] if plan.estimates else trials  # the codes' own limit, as for any quantizer
    missed = 0.0 if plan.exact else max(_missed(txn, index, trial, plan, None) for trial in trials)
    return fitted._replace(target=target, recall=1 - missed)


def on_stored_rows(txn: Transaction, index: IndexView, slots: np.ndarray) -> Calibration:
    trials = stored_trials(txn, index, slots[:STORED_QUERIES])
    return _measured(
        txn, index, trials, _fit(txn, index, trials, 1 - USUAL_MISSED, _USED, _LOWEST), index.state.recall
    )


def on_known_queries(txn: Transaction, index: IndexView, queries: np.ndarray, target: float) -> Calibration:
    trials = _known_trials(txn, index, queries)
    fitted = _fit(txn, index, trials, min(max(target, 0.7), 0.99), _USED_TUNED, _LOWEST_TUNED)
    return _measured(txn, index, trials, fitted, target)


def measured_recall(txn: Transaction, index: IndexView) -> float:
    """Recall@10 of default searches, for the hardest kind of query that was tried.

    It is measured now if training did not do so for today's target. If this process's own searches have
    clearly had less, it is theirs.
    """
    state = index.state
    if not state.model or not index.count:
        return 1.0
    fitted = calibration_for(txn, index)
    if index.space.keep == "codes":  # format 1 has the figure alone
        return fitted.recall or txn.load(state.owner, Kind.CALIBRATION, state.calibration).get("recall", 0.0)

    def measure() -> float:
        if "known" in calibrations(txn, index):
            trials = _known_trials(txn, index, txn.load(state.owner, Kind.QUERIES)[:STORED_QUERIES])
        else:
            slots = np.flatnonzero(index.space.present(txn))
            size = min(len(slots), max(64, min(STORED_QUERIES, _MOST_COMPARISONS // len(slots))))
            trials = stored_trials(txn, index, np.random.default_rng(0).choice(slots, size, replace=False))
        return _measured(txn, index, trials, fitted, state.recall).recall

    recall = fitted.recall
    if fitted.target != state.recall:
        recall = index.remember("calibration", ("recall", state.recall), measure)
    if checks := [each for each in audit_of(index).checks.copy() if each.allowed == 1 - state.recall]:
        seen, _, high = interval(checks)
        return seen if high < recall else recall
    return recall
