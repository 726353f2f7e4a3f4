"""How much work a search is likely to be. This steers the choice of a way; the stop rule decides recall."""

from typing import NamedTuple

from pqdb.indexes.ivfpq.kernels.structs import BLOCK_EXTRA_LINES
from pqdb.values.forms import FORMS

USUAL_K, USUAL_MISSED = 10, 0.05  # what a calibration's amounts of work are for
SEED_SCAN = 40.0  # codes that are scanned for seeds, for each row that a walk expands
_NEW_ROWS = 11  # that the edges of such a row lead to, as a rule

# Work grows as these powers of k, of the recall's odds and of the size. They fit the sets in bench/.
_SCAN_BY_K, _SCAN_BY_CARE, _SCAN_BY_SIZE = 0.45, 0.5, 0.6
_WALK_BY_K, _WALK_BY_CARE = 0.55, 0.5
_CANDIDATES_BY_K, _CANDIDATES_BY_CARE = 0.7, 0.4
_FEWEST_A_HIT, _FEWEST_SPARE_CANDIDATES, _USUAL_CANDIDATES = 8, 4, 40.0

# Nanoseconds: for a byte read in sequence or out of it, and for reaching a vector, a node or a row's edges.
_STREAMED_BYTE, _FETCHED_BYTE, _GATHERED_BYTE = 0.025, 0.035, 0.05
_NEXT_VECTOR, _SCATTERED_VECTOR, _CANDIDATE = 4.0, 40.0, 60.0
_NODE, _EDGES = 4.5, 110.0


def usual_scan(rows: int) -> float:
    """The codes that a search of so many scans, on typical data."""
    return 1.3 * rows**0.65


class Calibration(NamedTuple):
    """What one index adds to the stop rule, and the work that a usual search then takes."""

    cell_bias: float
    candidate_bias: float
    rows: float  # codes scanned
    candidates: float
    codes: int  # in the index at the time
    target: float | None = None  # for which `recall` was measured
    recall: float = 0.0
    walk_bias: float = 0.0
    walked: float = 0.0  # rows that a walk expands; 0 where it is no quicker than a scan

    @classmethod
    def guessed(cls, codes: int) -> "Calibration":
        """For an index that has not been measured: the rule as it is, and work typical for its size."""
        return cls(0.0, 0.0, usual_scan(codes), _USUAL_CANDIDATES, codes)

    def to_scan(self, codes: int, k: float, missed: float) -> float:
        growth = (codes / max(self.codes, 1)) ** _SCAN_BY_SIZE
        rows = self.rows * growth * (k / USUAL_K) ** _SCAN_BY_K * (USUAL_MISSED / missed) ** _SCAN_BY_CARE
        return min(max(rows, _FEWEST_A_HIT * k), codes)

    def to_walk(self, k: float, missed: float) -> float:
        rows = self.walked * (k / USUAL_K) ** _WALK_BY_K * (USUAL_MISSED / missed) ** _WALK_BY_CARE
        return max(rows, k)

    def to_measure(self, k: int, missed: float) -> float:
        spare = max(self.candidates - USUAL_K, _FEWEST_SPARE_CANDIDATES)
        return k + spare * (k / USUAL_K) ** _CANDIDATES_BY_K * (USUAL_MISSED / missed) ** _CANDIDATES_BY_CARE

    def with_scan(self, rows: float, candidates: float, missed: float) -> "Calibration":
        """The inverse of `to_scan` and `to_measure`, at the usual k."""
        care = USUAL_MISSED / missed
        spare = (candidates - USUAL_K) / care**_CANDIDATES_BY_CARE
        return self._replace(rows=rows / care**_SCAN_BY_CARE, candidates=USUAL_K + spare)

    def with_walk(self, rows: float, missed: float) -> "Calibration":
        """The inverse of `to_walk`, at the usual k."""
        return self._replace(walked=rows / (USUAL_MISSED / missed) ** _WALK_BY_CARE)


class Costs(NamedTuple):
    """Rough nanoseconds; only their ratios matter. They are fixed, so that results are repeatable."""

    scanned_row: float
    candidate: float
    exact_row: float
    listed_row: float  # estimated from its node
    walked_row: float  # expanded, with the nodes that it leads to and its share of the scan for seeds

    @classmethod
    def of(cls, dim: int, keep: str, code_bytes: int) -> "Costs":
        row_bytes = FORMS[keep].row_bytes(dim)
        scanned_row = (code_bytes + BLOCK_EXTRA_LINES) * _FETCHED_BYTE
        listed_row = _NODE + code_bytes * _GATHERED_BYTE
        return cls(
            scanned_row=scanned_row,
            candidate=_CANDIDATE + row_bytes * _FETCHED_BYTE,
            exact_row=_NEXT_VECTOR + row_bytes * _STREAMED_BYTE,
            listed_row=listed_row,
            walked_row=_EDGES + _NEW_ROWS * listed_row + SEED_SCAN * scanned_row,
        )

    def exact(self, matches: int, count: int) -> float:
        """Scattered rows cost more each than rows in sequence."""
        return min(matches * (self.exact_row + _SCATTERED_VECTOR), count * self.exact_row)
