"""When the stored rows expire, read from the column of the field that says so."""

import math
from typing import NamedTuple

import numpy as np

from pqdb.indexes.columns.runs import Run, stored_runs
from pqdb.indexes.columns.view import columns_of
from pqdb.rows.tail import Tail
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.deadlines import Schedule, deadlines_of_keys

# A schedule has the rows that have expired, and of each run so many more, or this share more if that is
# larger. So the work of making the next one is small for each row that expires meanwhile.
_ROWS_AHEAD, _SHARE_AHEAD = 4096, 1 / 4


class _ByDeadline(NamedTuple):
    """A run's rows that expire, whether or not the run is still current for them."""

    deadlines: np.ndarray  # float64, rising
    slots: np.ndarray  # int32

    def horizon(self, now: float) -> float:
        passed = int(self.deadlines.searchsorted(now, "right"))
        last = passed + max(_ROWS_AHEAD, int(passed * _SHARE_AHEAD))
        return float(self.deadlines[last]) if last < len(self.deadlines) else math.inf


def _by_deadline(txn: Transaction, run: Run, name: str) -> _ByDeadline | None:
    """A run never changes, so this is worked out once."""
    if (field := run.field(txn, name)) is None:
        return None
    known = run.derived(txn, name)
    if _ByDeadline not in known:
        rows, codes = field.values.among(np.ones(run.rows, bool))
        deadlines = field.values.each(deadlines_of_keys, codes)
        order = deadlines.argsort()[: np.count_nonzero(deadlines < np.inf)]
        known[_ByDeadline] = _ByDeadline(deadlines[order], run.slots_at(rows[order]).astype(np.int32))
    return known[_ByDeadline]


def schedule(txn: Transaction, view: View, name: str, now: float) -> Schedule:
    """Of the rows as they are stored, whatever the tail says of them. Its horizon lies after `now`."""
    runs = [_by_deadline(txn, run, name) for run in stored_runs(txn, view)]
    horizon = min((run.horizon(now) for run in runs if run), default=math.inf)
    columns = columns_of(txn, View(view.stored, Tail()))
    deadlines, slots = [np.empty(0)], [np.empty(0, np.int32)]
    for number, run in enumerate(runs):
        if run and (count := run.deadlines.searchsorted(horizon)):
            is_current = columns.run_of[run.slots[:count]] == number
            deadlines.append(run.deadlines[:count][is_current])
            slots.append(run.slots[:count][is_current])
    merged = np.concatenate(deadlines)
    order = merged.argsort(kind="stable")  # which merges sorted parts
    return Schedule(merged[order], np.concatenate(slots)[order], horizon)
