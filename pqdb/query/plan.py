"""How hard to search: from a recall target and the calibration to rows scanned and candidates re-ranked."""

import bisect
import math
from typing import Any, NamedTuple

import numpy as np

from pqdb.kernels.shapes import BLOCK_EXTRA_LINES, FAR, FEWEST_WATCHED
from pqdb.storage.keys import Kind
from pqdb.storage.transaction import Transaction
from pqdb.storage.view import View

UNLIMITED = 1 << 40
CALIBRATED_KS = (1, 3, 10, 30, 100)
LEVELS = (1 - np.geomspace(0.95, 0.001, 400)).tolist()  # the recalls that calibration finds a setting for
_CORRELATION = 0.12  # between misses of one query's neighbours, which widens the error of a mean recall
_UNWEIGHTED = 1.4  # times the rows, for the same recall when every query scans equally many
_LATE_SHARE = 1.0


class Effort(NamedTuple):
    """The kernel's `Job` fields of the same names."""

    k: int
    exact: bool = False
    estimates: bool = False
    bare: bool = False
    scan_rows: int = UNLIMITED
    weighted: bool = False
    scan_cells: int = UNLIMITED
    candidates: int = 0
    most_rows: int = 4 * UNLIMITED
    most_candidates: int = 0
    familiar_low: float = -FAR
    familiar_high: float = FAR
    late_share: float = 1.0
    wary_late_share: float = 1.0


class Costs(NamedTuple):
    """Rough nanoseconds; only their ratios matter. They are fixed, so that results are repeatable."""

    scanned_row: float
    candidate: float
    exact_row: float

    @classmethod
    def of(cls, dim: int, keep: str, code_bytes: int) -> "Costs":
        row_bytes = dim * (2 if keep == "float16" else 4)
        return cls((code_bytes + BLOCK_EXTRA_LINES) * 0.035, 60 + row_bytes * 0.035, 4 + row_bytes * 0.025)

    def indexed(self, rows: Any, candidates: Any) -> Any:
        return rows * self.scanned_row + candidates * self.candidate

    def exact(self, matches: int, count: int) -> float:
        """Scattered rows cost more each than rows in sequence."""
        return min(matches * (self.exact_row + 15), count * self.exact_row)


def calibration_of(txn: Transaction, view: View) -> dict[str, Any]:
    head = view.head
    name = "calibration", head.calibration
    return view.sealed.remember(name, lambda: txn.load(head.number, Kind.CALIBRATION, head.calibration))


def level_for(recall: float, k: int, queries: int) -> int:
    """The first level that meets the target although calibration saw only so many queries."""
    error = math.sqrt(recall * (1 - recall) * (1 + (k - 1) * _CORRELATION) / (k * queries))
    most = (0.006 if k >= 10 else 0.015) * math.sqrt(max(1.0, 1000 / queries))
    return bisect.bisect_left(LEVELS, recall + min(2.75 * error, most))


class Budget(NamedTuple):
    rows: float  # scanned, on average
    weighted_rows: float  # the goal that gives that; 0 past the calibrated k, where it cannot be told
    candidates: float


def _budget(curve: dict[str, Any], recall: float, k: float) -> Budget | None:
    """Along straight lines between the calibrated k, on logarithmic scales. None if out of reach."""
    ks = curve["ks"]
    upper = min(bisect.bisect_left(ks, k), len(ks) - 1)
    lower = upper if ks[upper] == k else max(upper - 1 - (k > ks[-1]), 0)
    levels = [level_for(recall, ks[place], curve["queries"][place]) for place in (lower, upper)]
    if max(levels) >= len(LEVELS) or (lower == upper and ks[upper] != k):
        return None
    lows, highs = (
        curve["budgets"][place, level].tolist() for place, level in zip((lower, upper), levels, strict=True)
    )
    if not (lows[0] and highs[0]):
        return None
    slopes = [
        math.log(high / low) / (math.log(ks[upper] / ks[lower]) or 1)
        for low, high in zip(lows, highs, strict=True)
    ]
    if k <= ks[-1]:
        return Budget(*(high * (k / ks[upper]) ** slope for high, slope in zip(highs, slopes, strict=True)))
    beyond = k / ks[-1]
    return Budget(
        _UNWEIGHTED * highs[0] * beyond ** max(slopes[0], 0.35), 0, highs[2] * beyond ** max(slopes[2], 0.85)
    )


def without_vectors(curve: dict[str, Any], recall: float, cells: int, k: int = 10) -> Effort:
    """What `plan` gives, right after `drop_vectors`."""
    effort, budget = (
        Effort(k, estimates=True, scan_cells=cells, candidates=k, most_candidates=k),
        _budget(curve, recall, k),
    )
    return (
        effort
        if budget is None
        else effort._replace(scan_rows=math.ceil(budget.weighted_rows), weighted=True)
    )


def expected_recall(txn: Transaction, view: View) -> float:
    """What calibration measured for a default search with k = 10."""
    if not view.head.model:
        return 1.0
    calibration, target = calibration_of(txn, view), view.settings.recall
    curve = calibration.get("tuned") or calibration["rows"]
    if view.settings.keep == "codes":
        return calibration["recall"]
    return (
        1.0
        if _budget(curve, target, 10) is None
        else float(LEVELS[level_for(target, 10, curve["queries"][0])])
    )


def plan(
    txn: Transaction,
    view: View,
    k: int,
    recall: float | None = None,
    *,
    matches: int | None = None,
    excluded: int = 0,
    nprobe: int | None = None,
    candidates: int | None = None,
    like_rows: bool = False,
) -> Effort:
    """`matches` rows pass the filter, and about `excluded` near ones are left out. `like_rows` says that
    the queries are stored rows, whatever the collection was tuned for."""
    head, settings = view.head, view.settings
    k = max(1, min(k, head.slots + 512))  # the tail is smaller than that
    recall = settings.recall if recall is None else recall
    by_hand, has_vectors = nprobe is not None or candidates is not None, settings.keep != "codes"
    if not head.model or (recall >= 1 and has_vectors and not by_hand):
        return Effort(k, exact=True)
    calibration, figures = calibration_of(txn, view), head.figures
    curve = calibration["rows"] if like_rows else calibration.get("tuned") or calibration["rows"]
    entries = view.sealed.entry_count(txn)
    growth = max(1.0, entries / max(curve["entries"], 1))
    # Among a share of the rows, the best k lie as far out as the best k / share of all rows do.
    alive = min(1.0, max(head.count, 1) / curve["count"] / growth)
    matching = head.count if matches is None else min(matches, head.count)
    reach = (k + excluded) * max(head.count, 1) / max(matching, 1) / alive
    far, near = _budget(curve, recall, reach), _budget(curve, recall, k)
    wanted = 16 * k if near is None else math.ceil(near.candidates * (growth**2 * (1 + excluded / k)) ** 0.25)
    wanted = min(max(k, wanted if candidates is None else candidates), entries + k) if has_vectors else k
    effort = Effort(
        k, estimates=not has_vectors, scan_cells=min(nprobe or UNLIMITED, figures["nlist"]), candidates=wanted
    )
    if far is not None and not nprobe:
        goal = math.ceil((far.weighted_rows or far.rows) * growth)
        effort = effort._replace(scan_rows=goal, weighted=far.weighted_rows > 0)
    if by_hand or not has_vectors:
        return effort._replace(most_candidates=max(wanted, 4 * k))
    costs = Costs.of(settings.dim, settings.keep, figures["code_bytes"])
    exact_cost = costs.exact(matching, head.count)
    if far is None or near is None or costs.indexed(min(far.rows * growth, entries), wanted) > exact_cost:
        return Effort(k, exact=True)
    wary, most_rows = max(1 - recall, 0.01), exact_cost / costs.scanned_row
    most_candidates = min(32 * wanted, exact_cost / costs.candidate / 4)
    return effort._replace(
        most_rows=int(most_rows) if most_rows < entries else effort.most_rows,
        most_candidates=max(2 * wanted, 2 * FEWEST_WATCHED, int(most_candidates)),
        familiar_low=curve["familiar"][0],
        familiar_high=curve["familiar"][1],
        late_share=wary if 2 * matching < head.count else _LATE_SHARE,
        wary_late_share=wary,
    )
