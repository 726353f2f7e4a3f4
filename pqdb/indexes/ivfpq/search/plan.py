"""How hard to search: from a recall target and the calibration to rows scanned and candidates re-ranked."""

import bisect
import math
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.kernels.shapes import BLOCK_EXTRA_LINES, FEWEST_WATCHED
from pqdb.indexes.ivfpq.state import Kind, Settings
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.shapes import ENTRY_CODE, FAR
from pqdb.store.transaction import Transaction

UNLIMITED = 1 << 40
CALIBRATED_KS = (1, 3, 10, 30, 100)
# The recalls that calibration finds a setting for; part of the format.
LEVELS = (1 - np.geomspace(0.95, 0.001, 400)).tolist()
_CORRELATION = 0.12  # between misses of one query's neighbours, which widens the error of a mean recall
_LEAST_SLOPES = (0.4, 0.8, 0.85)  # of a budget's parts against k, past the calibrated ones
# The share of hits that may come late in a watched search, as multiples of the share that may be missed:
# for a familiar and an unfamiliar query, where the plan allows for a filter and where it has no warning.
_LATENESS_FILTERED, _LATENESS_STRANGE = (4.0, 1.5), 1.0
_MOST_PLANNED_EXCLUSIONS = 100  # a longer list is rarely all near, and the search widens if it is
_REFUSAL = 3.0  # in the units of `Costs`
_PREPARING = 15_000.0  # a query's tables and cell scores, in the same units
_UNCERTAINTY = 2.0  # a scan of cells costs more than planned where the filter follows the vectors
_MOST_LISTED_BYTES = 64 << 20  # of a process's own copy of the entries, in slot order
_MOST_REMEMBERED = 512


class Effort(NamedTuple):
    """The kernel's `Job` fields of the same names."""

    k: int
    exact: bool = False
    estimates: bool = False
    bare: bool = False
    by_slot: bool = False
    scan_rows: int = UNLIMITED
    weighted: bool = False
    scan_cells: int = UNLIMITED
    candidates: int = 0
    most_rows: int = 4 * UNLIMITED
    most_candidates: int = 0
    far: float = FAR
    remote: float = FAR
    lost: float = FAR
    lonely: float = FAR
    late_share: float = 1.0
    wary_late_share: float = 1.0


class Costs(NamedTuple):
    """Rough nanoseconds; only their ratios matter. They are fixed, so that results are repeatable."""

    scanned_row: float
    candidate: float
    exact_row: float
    listed_row: float  # estimated from its own entry

    @classmethod
    def of(cls, dim: int, keep: str, code_bytes: int) -> "Costs":
        row_bytes = dim * (2 if keep == "float16" else 4)
        scanned_row, listed_row = (code_bytes + BLOCK_EXTRA_LINES) * 0.035, 4 + code_bytes * 0.25
        return cls(scanned_row, 60 + row_bytes * 0.035, 4 + row_bytes * 0.025, listed_row)

    def indexed(self, rows: Any, candidates: Any) -> Any:
        return rows * self.scanned_row + candidates * self.candidate

    def exact(self, matches: int, count: int) -> float:
        """Scattered rows cost more each than rows in sequence."""
        return min(matches * (self.exact_row + 40), count * self.exact_row)


def calibration_of(txn: Transaction, index: IndexView) -> dict[str, Any]:
    state = index.state
    return index.remember(
        "calibration", "all", lambda: txn.load(state.owner, Kind.CALIBRATION, state.calibration)
    )


def level_for(recall: float, k: int, queries: int) -> int:
    """The first level that meets the target although calibration saw only so many queries."""
    error = math.sqrt(recall * (1 - recall) * (1 + (k - 1) * _CORRELATION) / (k * queries))
    most = (0.006 if k >= 10 else 0.015) * math.sqrt(max(1.0, 1000 / queries))
    return bisect.bisect_left(LEVELS, recall + min(2.75 * error, most))


class Budget(NamedTuple):
    rows: float  # scanned, on average
    weighted_rows: float  # the goal that gives that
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
    span = math.log(ks[upper] / ks[lower]) or 1
    slopes = [math.log(high / low) / span for low, high in zip(lows, highs, strict=True)]
    if k > ks[-1]:  # on the safe side of two points' noise
        slopes = list(map(max, slopes, _LEAST_SLOPES))
    return Budget(*(high * (k / ks[upper]) ** slope for high, slope in zip(highs, slopes, strict=True)))


def expected_recall(txn: Transaction, index: IndexView) -> float:
    """What calibration measured for a default search with k = 10."""
    if not index.state.model:
        return 1.0
    calibration, target = calibration_of(txn, index), index.state.recall
    curve = calibration.get("tuned") or calibration["rows"]
    if index.space.keep == "codes":
        return calibration["recall"]
    if _budget(curve, target, 10) is None:  # search is exact
        return 1.0
    return float(LEVELS[level_for(target, 10, curve["queries"][0])])


class Need(NamedTuple):
    """What a search asks for, as far as planning goes."""

    k: int
    recall: float | None = None
    matches: int | None = None  # rows that pass the filter
    excluded: int = 0  # rows left out, which may well be the nearest
    nprobe: int | None = None
    candidates: int | None = None
    like_rows: bool = False  # the queries are stored rows, whatever the collection was tuned for
    is_blend: bool = False  # the query is a mean of rows, and so lies between them
    parts: int = 1  # collections, split at random, whose hits will be merged


def roughly(count: int) -> int:
    """Rounded down to three significant bits, so that like searches share a plan."""
    shift = max(count.bit_length() - 3, 0)
    return count >> shift << shift


def plan(txn: Transaction, index: IndexView, need: Need) -> Effort:
    efforts: dict[Need, Effort] = index.remember("head", "efforts", dict)
    effort = efforts.get(need)
    if effort is None:
        if len(efforts) > _MOST_REMEMBERED:
            efforts.clear()
        k = max(1, min(need.k, index.state.slots + 512))  # the tail is smaller than that
        effort = Effort(k, exact=True)
        if index.state.model:
            calibration = calibration_of(txn, index)
            curve = calibration["rows"] if need.like_rows else calibration.get("tuned") or calibration["rows"]
            effort = effort_for(need._replace(k=k), index, index.settings, curve, index.entry_count(txn))
        efforts[need] = effort
    return effort


def effort_for(
    need: Need, index: IndexView, settings: Settings, curve: dict[str, Any], entries: int
) -> Effort:
    state, k, count = index.state, need.k, max(index.space.blocks.count, 1)
    recall = settings.recall if need.recall is None else need.recall
    growth = max(1.0, entries / max(curve["entries"], 1))
    matching = count if need.matches is None else max(1, min(need.matches, count))
    # Among a share of the rows, the best k lie as far out as the best k / share of all rows do.
    share = matching / count * min(1.0, count / curve["count"] / growth)
    excluded = min(need.excluded, _MOST_PLANNED_EXCLUSIONS)
    own = 1 + (k - 1) / need.parts  # as far down this part's ranking as the merged best k reach
    # In a collection that has grown, k rows lie as near as k / growth did, and each step passes more rows.
    far = _budget(curve, recall, max(1, (own + 2 * excluded) / share / growth))
    near = _budget(curve, recall, max(1, k / growth))
    wanted = 16 * k if near is None else round(near.candidates * growth * (1 + excluded / k) ** 0.2)
    wanted = min(max(k, need.candidates or wanted), entries + k)
    effort = Effort(k, scan_cells=min(need.nprobe or UNLIMITED, state.figures["nlist"]), candidates=wanted)
    if far is not None and not need.nprobe:
        effort = effort._replace(
            scan_rows=math.ceil(min(far.weighted_rows * growth, UNLIMITED)), weighted=True
        )
    if not (need.nprobe or need.candidates):
        is_filtered = 2 * matching < count or need.excluded > k
        multiples = _LATENESS_FILTERED if is_filtered else (_LATENESS_STRANGE,) * 2
        late_share, wary = (min(each * max(1 - recall, 0.01), 0.4) for each in multiples)
        late_share = late_share if is_filtered or need.is_blend else 1.0
        effort = effort._replace(**curve["familiar"], late_share=late_share, wary_late_share=wary)
    if settings.keep == "codes":  # there is no exact search to fall back on
        return effort._replace(estimates=True, candidates=k, most_candidates=4 * max(k, FEWEST_WATCHED))
    if need.nprobe or need.candidates:
        return effort._replace(most_candidates=max(wanted, 4 * k))
    costs = Costs.of(settings.dim, settings.keep, state.figures["code_bytes"])
    exact_cost = costs.exact(matching, count)
    cells_cost = by_slot_cost = math.inf
    if near is not None and far is not None:
        rows = min(far.rows * growth, entries)
        refused = min(rows, 3 * wanted * (1 / share - 1))  # good estimates that the filter turns away
        cells_cost = costs.indexed(rows, wanted) + _REFUSAL * refused
    listed_bytes = state.slots * (ENTRY_CODE + state.figures["code_bytes"])
    if near is not None and 2 * matching < count and listed_bytes <= _MOST_LISTED_BYTES:
        by_slot_cost = _PREPARING + matching * costs.listed_row + wanted * costs.candidate
    if min(cells_cost, by_slot_cost) > exact_cost:
        return Effort(k, exact=True)
    most_candidates = min(512 * wanted, exact_cost / costs.candidate / 2)
    effort = effort._replace(
        most_candidates=max(2 * wanted, 2 * max(k, FEWEST_WATCHED), int(most_candidates))
    )
    if by_slot_cost < _UNCERTAINTY * cells_cost:  # more candidates cost less here than a second pass
        return effort._replace(by_slot=True, candidates=wanted * 3 // 2)
    most_rows = exact_cost / costs.scanned_row
    return effort._replace(most_rows=int(most_rows)) if most_rows < entries else effort
