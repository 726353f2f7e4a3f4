"""Which way a search goes, and where the stop rule starts: from the recall target and the calibration."""

import math
from typing import NamedTuple

from pqdb.indexes.ivfpq.kernels.structs import BLOCK_EXTRA_LINES
from pqdb.indexes.ivfpq.state import Kind
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.abi import ENTRY_CODE
from pqdb.store.transaction import Transaction

UNLIMITED = 1 << 40
USUAL_K, USUAL_MISSED = 10, 0.05  # what a calibration's amounts of work are for
LEAST_MISSED = 0.00099  # a higher target is met by exact search
_FEWEST_CANDIDATES = 8  # to judge the estimates' errors by
_LOWEST_UNTRIED = -0.3  # bias: calibration tries only one k, and few ways of leaving rows out
_STALE_CAUTION = math.log(2)  # added to both biases while a training is due
_REFUSAL = 3.0  # in the units of `Costs`
_PREPARING = 15_000.0  # a query's tables and cell scores, in the same units
_UNCERTAINTY = 2.0  # a scan of cells costs more than planned where the filter follows the vectors
_MOST_LISTED_BYTES = 64 << 20  # of a process's own copy of the entries, in slot order
_MOST_REMEMBERED = 512


class Need(NamedTuple):
    """What a search asks for, as far as planning goes."""

    k: int
    recall: float | None = None
    matches: int | None = None  # rows that pass the filter
    nprobe: int | None = None
    candidates: int | None = None
    like_rows: bool = False  # the queries are stored rows, whatever the collection was tuned for
    parts: int = 1  # collections, split at random, whose hits will be merged
    excludes: bool = False  # whether the queries leave out listed rows, other than their own
    caution: float = 0.0  # added to the stop rule's log odds of a miss, after a shortfall


class Plan(NamedTuple):
    """The fields of the kernel's `Effort`."""

    k: int
    exact: bool = False
    estimates: bool = False  # answer from the codes, without re-ranking
    bare: bool = False  # leave records out
    by_slot: bool = False  # estimate every listed row, in place of scanning cells
    cells: int = 0  # to scan; 0 leaves it to the stop rule
    candidates: int = 0  # to measure; likewise
    own_hits: int = 1  # how many of the k will be kept, once merged with other parts'
    matching: float = 1.0  # the share of the rows that the filter keeps
    missed: float = USUAL_MISSED  # the share of the true neighbours that may be
    missed_in_cells: float = USUAL_MISSED / 2  # of which in cells that are not scanned
    cell_bias: float = 0.0  # added to the rule's log odds of a miss
    candidate_bias: float = 0.0
    first_rows: int = 1  # to scan before the rule is first asked
    first_candidates: int = 1
    pool_size: int = 1
    most_rows: int = UNLIMITED  # going on past these turns into an exact search
    most_candidates: int = 0


class Calibration(NamedTuple):
    """What one index adds to the stop rule, and the work that a usual search then takes."""

    cell_bias: float
    candidate_bias: float
    rows: float  # codes scanned
    candidates: float
    codes: int  # in the index at the time
    target: float | None = None  # for which `recall` was measured
    recall: float = 0.0

    @classmethod
    def guessed(cls, codes: int) -> "Calibration":
        """For an index that has not been measured: the rule as it is, and work typical for its size."""
        return cls(0.0, 0.0, 1.3 * codes**0.65, 40.0, codes)

    def work(self, codes: int, k: float, missed: float) -> tuple[float, float]:
        """Codes scanned and candidates measured. These steer costs only: the stop rule decides recall."""
        depth, care = k / USUAL_K, USUAL_MISSED / missed
        rows = self.rows * (codes / max(self.codes, 1)) ** 0.6 * depth**0.45 * care**0.5
        candidates = k + max(self.candidates - USUAL_K, 4) * depth**0.7 * care**0.4
        return min(max(rows, 8 * k), codes), candidates

    def with_work(self, rows: float, candidates: float, missed: float) -> "Calibration":
        """The inverse of `work`, at the usual k."""
        care = USUAL_MISSED / missed
        return self._replace(rows=rows / care**0.5, candidates=USUAL_K + (candidates - USUAL_K) / care**0.4)


class Costs(NamedTuple):
    """Rough nanoseconds; only their ratios matter. They are fixed, so that results are repeatable."""

    scanned_row: float
    candidate: float
    exact_row: float
    listed_row: float  # estimated from its own entry

    @classmethod
    def of(cls, dim: int, keep: str, code_bytes: int) -> "Costs":
        row_bytes = dim * (2 if keep == "float16" else 4)
        scanned_row, listed_row = (code_bytes + BLOCK_EXTRA_LINES) * 0.035, 4.5 + code_bytes * 0.05
        return cls(scanned_row, 60 + row_bytes * 0.035, 4 + row_bytes * 0.025, listed_row)

    def exact(self, matches: int, count: int) -> float:
        """Scattered rows cost more each than rows in sequence."""
        return min(matches * (self.exact_row + 40), count * self.exact_row)


def calibrations(txn: Transaction, index: IndexView) -> dict[str, Calibration]:
    """By the queries they were made on: "stored" rows, and the user's "known" ones. Format 1 has neither."""

    def load() -> dict[str, Calibration]:
        saved = txn.load(index.state.owner, Kind.CALIBRATION, index.state.calibration)
        return {name: Calibration(*saved[name]) for name in ("stored", "known") if name in saved}

    return index.remember("calibration", "calibrations", load)


def calibration_for(txn: Transaction, index: IndexView, like_rows: bool = False) -> Calibration:
    found = calibrations(txn, index)
    known = None if like_rows else found.get("known")
    return known or found.get("stored") or Calibration.guessed(index.entry_count(txn))


def roughly(count: int) -> int:
    """Rounded down to three significant bits, so that like searches share a plan."""
    shift = max(count.bit_length() - 3, 0)
    return count >> shift << shift


def plan(txn: Transaction, index: IndexView, need: Need) -> Plan:
    plans: dict[Need, Plan] = index.remember("head", "plans", dict)
    found = plans.get(need)
    if found is None:
        if len(plans) > _MOST_REMEMBERED:
            plans.clear()
        k = max(1, min(need.k, index.state.slots + 512))  # the tail is smaller than that
        found = Plan(k, exact=True)
        if index.state.model:
            caution = need.caution + _STALE_CAUTION * index.state.is_stale(index.space.blocks.count)
            calibration = calibration_for(txn, index, need.like_rows)
            found = plan_with(txn, index, need._replace(k=k, caution=caution), calibration)
        plans[need] = found
    return found


def plan_with(
    txn: Transaction, index: IndexView, need: Need, calibration: Calibration, keep: str | None = None
) -> Plan:
    """`keep` stands in for the space's own, while its vectors are being dropped."""
    state, k, keep = index.state, need.k, keep or index.space.keep
    count, codes = max(index.space.blocks.count, 1), index.entry_count(txn)
    matches = count if need.matches is None else max(1, min(need.matches, count))
    asked = 1 - (state.recall if need.recall is None else need.recall)
    # Very short searches give the rule few signs, and cost little to lengthen.
    missed = max(min(asked, USUAL_MISSED * (asked / USUAL_MISSED) ** 0.75), LEAST_MISSED)
    own_hits, share = math.ceil(1 + (k - 1) / need.parts), matches / count
    # Among a share of the rows, the best k lie as far out as the best k / share of all rows do.
    rows = calibration.work(codes, own_hits / share, missed)[0]
    candidates = calibration.work(codes, k, missed)[1]
    costs = Costs.of(index.space.dim, keep, state.figures["code_bytes"])
    scanning, measuring = rows * costs.scanned_row, candidates * costs.candidate
    estimates = candidates * (1.5 if index.model(txn).spills else 1)  # a row may be met twice
    first_candidates = need.candidates or round(max(0.7 * estimates, k + 3, _FEWEST_CANDIDATES))
    is_as_tried = matches == count and not need.excludes and 2 * k >= USUAL_K
    lowest = -math.inf if is_as_tried else _LOWEST_UNTRIED
    found = Plan(
        k,
        cells=min(need.nprobe or 0, state.figures["nlist"]),
        candidates=min(need.candidates or 0, codes + k),
        own_hits=own_hits,
        matching=share,
        missed=missed,
        # Each stage may miss in proportion to what it costs to miss less.
        missed_in_cells=missed * min(max(scanning / (scanning + measuring / 2), 0.3), 0.8),
        cell_bias=max(calibration.cell_bias, lowest) + need.caution,
        candidate_bias=max(calibration.candidate_bias, lowest) + need.caution,
        first_rows=max(64, round(0.45 * rows * share**0.25)),
        first_candidates=min(max(first_candidates, k), codes + k),
    )
    wanted = found.first_candidates + 1 if need.candidates else 1.5 * estimates
    pool_size = round(max(wanted, 2 * k + 16))
    found = found._replace(pool_size=pool_size, most_candidates=min(64 * pool_size, codes + pool_size))
    if keep == "codes":  # there is no exact search to fall back on
        return found._replace(estimates=True, missed_in_cells=missed, pool_size=2 * k + 16)
    if need.nprobe or need.candidates:
        return found
    exact_cost, by_slot_cost = costs.exact(matches, count), math.inf
    refused = min(rows, 3 * candidates * (1 / share - 1))  # good estimates that the filter turns away
    cells_cost = scanning + measuring + _REFUSAL * refused
    if 2 * matches < count and state.slots * (ENTRY_CODE + state.figures["code_bytes"]) <= _MOST_LISTED_BYTES:
        by_slot_cost = _PREPARING + matches * costs.listed_row + measuring
    if asked < LEAST_MISSED or min(cells_cost, by_slot_cost) > exact_cost:
        return Plan(k, exact=True)
    most_candidates = max(2 * pool_size, int(min(512 * estimates, exact_cost / costs.candidate / 2)))
    if by_slot_cost < _UNCERTAINTY * cells_cost:
        first = round(max(0.7 * candidates, k + 3, _FEWEST_CANDIDATES))
        return found._replace(by_slot=True, first_candidates=first, most_candidates=most_candidates)
    most_rows = int(exact_cost / costs.scanned_row)
    return found._replace(
        most_candidates=most_candidates, most_rows=most_rows if most_rows < codes else UNLIMITED
    )
