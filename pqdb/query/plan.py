"""How hard to search: from a recall target and the calibration to rows scanned and candidates re-ranked."""

import math
from typing import Any, NamedTuple

import numpy as np

from pqdb.kernels.shapes import BLOCK_EXTRA_LINES, FAR, FEWEST_WATCHED
from pqdb.storage.keys import Kind
from pqdb.storage.transaction import Transaction
from pqdb.storage.view import View

UNLIMITED = 1 << 40
CALIBRATED_KS = (1, 3, 10, 30, 100)
LEVELS = 1 - np.geomspace(0.95, 0.001, 160)  # the recalls that calibration finds a setting for
_CORRELATION = 0.12  # between misses of one query's neighbours, which widens the error of a mean recall
_LATE_SHARE = 0.45  # an ordinary query is widened only when its hits show next to no sign of thinning out


class Effort(NamedTuple):
    """The kernel's `Job` fields of the same names."""

    k: int
    exact: bool = False
    estimates: bool = False
    bare: bool = False
    scan_rows: int = UNLIMITED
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
        return cls((code_bytes + BLOCK_EXTRA_LINES) * 0.025, 45 + row_bytes * 0.035, 4 + row_bytes * 0.025)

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
    most = (0.0065 if k >= 10 else 0.015) * math.sqrt(max(1.0, 1000 / queries))
    return int(LEVELS.searchsorted(recall + min(2.75 * error, most)))


def _budget(curve: dict[str, Any], recall: float, k: float) -> tuple[float, float] | None:
    """Rows and candidates, along straight lines between the calibrated k on logarithmic scales."""
    ks = curve["ks"]
    upper = min(int(np.searchsorted(ks, k)), len(ks) - 1)
    lower = upper if ks[upper] == k else max(upper - 1 - (k > ks[-1]), 0)
    levels = [level_for(recall, ks[place], curve["queries"]) for place in (lower, upper)]
    if max(levels) >= len(LEVELS) or (lower == upper and ks[upper] != k):
        return None
    budget = []
    for table, least_slope in ((curve["rows"], 0.35), (curve["candidates"], 0.85)):
        low, high = float(table[lower, levels[0]]), float(table[upper, levels[1]])
        if not (low and high):
            return None
        slope = math.log(high / low) / math.log(ks[upper] / ks[lower]) if lower < upper else 0.0
        budget.append(high * (k / ks[upper]) ** (max(slope, least_slope) if k > ks[-1] else slope))
    return budget[0], budget[1]


def expected_recall(txn: Transaction, view: View) -> float:
    """What calibration measured for a default search with k = 10."""
    if not view.head.model:
        return 1.0
    calibration, target = calibration_of(txn, view), view.settings.recall
    curve = calibration.get("tuned") or calibration["rows"]
    if view.settings.keep == "codes":
        return curve["codes_alone"]
    return (
        1.0 if _budget(curve, target, 10) is None else float(LEVELS[level_for(target, 10, curve["queries"])])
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
    layers = view.sealed.layers(txn)
    assert layers.fresh is not None
    entries = int(view.sealed.directory(txn).sizes.sum()) + len(layers.fresh)
    growth = max(1.0, entries / max(curve["entries"], 1))
    # Among a share of the rows, the best k lie as far out as the best k / share of all rows do.
    alive = min(1.0, max(head.count, 1) / curve["count"] / growth)
    matching = head.count if matches is None else min(matches, head.count)
    reach = (k + excluded) * max(head.count, 1) / max(matching, 1) / alive
    far, near = _budget(curve, recall, reach), _budget(curve, recall, k)
    rows = UNLIMITED if far is None else math.ceil(far[0] * growth)
    wanted = 16 * k if near is None else math.ceil(near[1] * (growth * (1 + excluded / k) ** 0.5) ** 0.5)
    wanted = min(max(k, wanted if candidates is None else candidates), entries + k) if has_vectors else k
    cells = min(nprobe or UNLIMITED, figures["nlist"])
    effort = Effort(k, False, not has_vectors, False, UNLIMITED if nprobe else rows, cells, wanted)
    if by_hand or not has_vectors:
        return effort._replace(most_candidates=max(wanted, 4 * k))
    costs = Costs.of(settings.dim, settings.keep, figures["code_bytes"])
    exact_cost = costs.exact(matching, head.count)
    if (
        far is None
        or near is None
        or min(rows, entries) * costs.scanned_row + wanted * costs.candidate > exact_cost
    ):
        return Effort(k, exact=True)
    wary = max(1 - recall, 0.01)
    most_rows = exact_cost / costs.scanned_row
    return effort._replace(
        most_rows=int(most_rows) if most_rows < entries else effort.most_rows,
        most_candidates=max(
            2 * wanted, 2 * FEWEST_WATCHED, int(min(32 * wanted, exact_cost / costs.candidate / 4))
        ),
        familiar_low=curve["familiar"][0],
        familiar_high=curve["familiar"][1],
        late_share=wary if 2 * matching < head.count else max(_LATE_SHARE, 1.5 - recall * 1.1),
        wary_late_share=wary,
    )
