"""Which way a search goes, and where the stop rule starts: from the recall target and the calibration."""

import math
from typing import NamedTuple

from pqdb.indexes.ivfpq.nodes import node_bytes
from pqdb.indexes.ivfpq.search.costs import SEED_SCAN, USUAL_K, USUAL_MISSED, Calibration, Costs
from pqdb.indexes.ivfpq.state import Kind
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows.cache import Cache
from pqdb.rows.tail import MOST_ROWS
from pqdb.store.transaction import Transaction

UNLIMITED = 1 << 40
LEAST_MISSED = 0.00099  # a higher target is met by exact search
_LOW_TARGET_POWER = 0.88  # very short searches give the rule few signals, so low targets are overshot
_LOWEST_UNTRIED = -0.3  # bias: calibration tries only one k, and few ways of leaving rows out
_STALE_CAUTION = math.log(2)  # added to the biases while a training is due
_LEAST_FOR_FINDING, _MOST_FOR_FINDING = 0.3, 0.8  # of the misses that are allowed; the rest is for measuring
_FOR_WALKING = 0.9  # likewise
_AFTER_A_WALK = 1.3  # added to the candidates' bias: measuring more gains recall more cheaply than walking on

# Where the rule is first asked, and where a way is given up, as multiples of the usual work.
_FIRST_SCAN, _FIRST_WALK, _FIRST_CANDIDATES = 0.45, 0.45, 0.7
_LONGEST_WALK, _POOL, _MOST_POOLS, _MOST_CANDIDATES = 40, 1.5, 64, 512
_FEWEST_SCANNED, _FEWEST_WALKED, _FEWEST_CANDIDATES, _FEWEST_SPARE = 64, 16, 8, 3
_MET_TWICE = 1.5  # estimates for each candidate, where rows are in two cells
_FRESH_DEPTH = 0.7  # of a usual scan: rows without edges are few, so they may be missed twice as often

# In the units of `Costs`: a good estimate that the filter turns away, and a query's tables and cell scores.
_REFUSAL, _PREPARING = 9.0, 15_000.0
_UNCERTAINTY = 2.0  # a scan or a walk costs more than planned where the filter follows the vectors
_MOST_LISTED_BYTES = 64 << 20  # of a process's own copy of the nodes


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
    missed_in_cells: float = USUAL_MISSED / 2  # of which among the rows that get no estimate
    cell_bias: float = 0.0  # added to the rule's log odds of a miss
    candidate_bias: float = 0.0
    first_rows: int = 1  # to scan before the rule is first asked
    first_candidates: int = 1
    pool_size: int = 1
    most_rows: int = UNLIMITED  # going on past these turns into an exact search
    most_candidates: int = 0
    first_walked: int = 0  # rows to expand in the graph before the rule is first asked; 0 for no walk
    most_walked: int = 0  # going on past these turns into a scan
    walk_bias: float = 0.0
    seed_scan: float = SEED_SCAN  # codes that are scanned for seeds, for each row that is expanded
    fresh_scan: float = 0.0  # cells with so many codes for each expanded row are searched for fresh rows
    hides_excluded: bool = False  # the walk does not pass through the rows that a query leaves out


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


def costs_of(index: IndexView) -> Costs:
    return Costs.of(index.space.dim, index.space.keep, index.state.figures["code_bytes"])


def plan(txn: Transaction, index: IndexView, need: Need) -> Plan:
    plans: Cache[Need, Plan] = index.remember("head", "plans", Cache)
    found = plans.get(need)
    if found is None:
        k = max(1, min(need.k, index.state.slots + 2 * MOST_ROWS))
        found = Plan(k, exact=True)
        if index.state.model:
            caution = need.caution + _STALE_CAUTION * index.state.is_stale(index.space.blocks.count)
            calibration = calibration_for(txn, index, need.like_rows)
            recall = index.state.target_for_stored(need.recall)
            found = plan_with(txn, index, need._replace(k=k, recall=recall, caution=caution), calibration)
        plans.put(need, found)
    return found


def plan_with(txn: Transaction, index: IndexView, need: Need, calibration: Calibration) -> Plan:
    """The cheapest way."""
    planner = Planner(txn, index, need, calibration, index.space.keep)
    if not index.space.form.has_vectors:  # there is no exact search to fall back on
        scan = planner.scan()
        return scan._replace(estimates=True, missed_in_cells=scan.missed, pool_size=_least_pool(need.k))
    return planner.scan() if need.nprobe or need.candidates else planner.cheapest()


def _least_pool(k: int) -> int:
    """What the stop rule looks at."""
    return 2 * k + 16


class Planner:
    """The ways in which one need could be met, and what each would cost."""

    def __init__(
        self, txn: Transaction, index: IndexView, need: Need, calibration: Calibration, keep: str
    ) -> None:
        self._state, self._need, self._calibration = index.state, need, calibration
        self._count, self._codes = max(index.space.blocks.count, 1), index.entry_count(txn)
        self._matches = self._count if need.matches is None else max(1, min(need.matches, self._count))
        self._share, self._own_hits = self._matches / self._count, math.ceil(1 + (need.k - 1) / need.parts)
        self._asked = 1 - (index.state.recall if need.recall is None else need.recall)
        softened = USUAL_MISSED * (self._asked / USUAL_MISSED) ** _LOW_TARGET_POWER
        self._missed = max(min(self._asked, softened), LEAST_MISSED)
        # Among a share of the rows, the best k lie as far out as the best k / share of all rows do.
        self._scanned = calibration.to_scan(self._codes, self._own_hits / self._share, self._missed)
        self._walked = calibration.to_walk(self._own_hits / self._share, self._missed)
        self._measured = calibration.to_measure(need.k, self._missed)
        self._estimates = self._measured * (_MET_TWICE if index.model(txn).spills else 1)
        self._costs = Costs.of(index.space.dim, keep, index.state.figures["code_bytes"])

    def _bias(self, calibrated: float) -> float:
        need = self._need
        is_as_tried = self._share == 1 and not need.excludes and 2 * need.k >= USUAL_K
        return (calibrated if is_as_tried else max(calibrated, _LOWEST_UNTRIED)) + need.caution

    def _first(self, usual: float, share: float, fewest: int) -> int:
        """A filter's rows may lie near the query, so under one the rule is asked sooner."""
        return max(fewest, round(share * usual * self._share**0.25))

    def _first_candidates(self, usual: float) -> int:
        return round(max(_FIRST_CANDIDATES * usual, self._need.k + _FEWEST_SPARE, _FEWEST_CANDIDATES))

    def _missed_in_finding(self, cost: float) -> float:
        """Each stage may miss in proportion to what it costs to miss less."""
        share = cost / (cost + self._measured * self._costs.candidate / 2)
        return self._missed * min(max(share, _LEAST_FOR_FINDING), _MOST_FOR_FINDING)

    def scan(self) -> Plan:
        """Through the cells, whatever that costs."""
        need, k, codes = self._need, self._need.k, self._codes
        first_candidates = min(max(need.candidates or self._first_candidates(self._estimates), k), codes + k)
        wanted = first_candidates + 1 if need.candidates else _POOL * self._estimates
        pool_size = round(max(wanted, _least_pool(k)))
        return Plan(
            k,
            cells=min(need.nprobe or 0, self._state.figures["nlist"]),
            candidates=min(need.candidates or 0, codes + k),
            own_hits=self._own_hits,
            matching=self._share,
            missed=self._missed,
            missed_in_cells=self._missed_in_finding(self._scanned * self._costs.scanned_row),
            cell_bias=self._bias(self._calibration.cell_bias),
            candidate_bias=self._bias(self._calibration.candidate_bias),
            first_rows=self._first(self._scanned, _FIRST_SCAN, _FEWEST_SCANNED),
            first_candidates=first_candidates,
            pool_size=pool_size,
            most_candidates=min(_MOST_POOLS * pool_size, codes + pool_size),
        )

    def walk(self) -> Plan:
        """Through the graph, and through the cells where the walk fails or grows dearer than they are."""
        costs = self._costs
        as_dear_as_a_scan = self._scanned * costs.scanned_row / costs.walked_row
        return self.scan()._replace(
            first_walked=self._first(self._walked, _FIRST_WALK, _FEWEST_WALKED),
            most_walked=round(max(as_dear_as_a_scan, _LONGEST_WALK * self._walked)),
            missed_in_cells=_FOR_WALKING * self._missed,
            candidate_bias=self._bias(self._calibration.candidate_bias) + _AFTER_A_WALK,
            walk_bias=self._bias(self._calibration.walk_bias),
            fresh_scan=_FRESH_DEPTH * self._scanned / self._walked,
        )

    def _listing_cost(self) -> float:
        copy_bytes = self._state.slots * node_bytes(self._state.figures["code_bytes"])
        if 2 * self._matches >= self._count or copy_bytes > _MOST_LISTED_BYTES:
            return math.inf
        return _PREPARING + self._matches * self._costs.listed_row

    def cheapest(self) -> Plan:
        costs, measuring = self._costs, self._measured * self._costs.candidate
        found, finding = self.scan(), self._scanned * costs.scanned_row
        if self._state.graph_slots and self._calibration.walked and self._walked * costs.walked_row < finding:
            found, finding = self.walk(), self._walked * costs.walked_row
        refused = min(self._scanned / 3, self._measured * (1 / self._share - 1))
        index_cost, listing_cost = finding + measuring + _REFUSAL * refused, self._listing_cost() + measuring
        exact_cost = costs.exact(self._matches, self._count)
        if self._asked < LEAST_MISSED or min(index_cost, listing_cost) > exact_cost:
            return Plan(found.k, exact=True)
        affordable = min(_MOST_CANDIDATES * self._estimates, exact_cost / costs.candidate / 2)
        found = found._replace(most_candidates=max(2 * found.pool_size, int(affordable)))
        if listing_cost < _UNCERTAINTY * index_cost:
            return found._replace(by_slot=True, first_candidates=self._first_candidates(self._measured))
        most_rows = int(exact_cost / costs.scanned_row)
        return found._replace(most_rows=most_rows if most_rows < self._codes else UNLIMITED)
