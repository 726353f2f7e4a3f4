"""The way in to the index for a score of several parts: a search that stops before it measures anything.

What it leaves in its worker is read, and extended, through `kernels/stream.py`.
"""

from typing import Any

import numpy as np

from pqdb.indexes.ivfpq.search import engine, layout
from pqdb.indexes.ivfpq.search.audit import audit_of
from pqdb.indexes.ivfpq.search.plan import UNLIMITED, Costs, Need, Plan, plan
from pqdb.indexes.ivfpq.search.worker import UNRESTRICTED, Worker, pointers
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.abi import ENTRY_CODE
from pqdb.platform import locks
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_MOST_ENTRY_BYTES = 256 << 20  # past this, a row that another part has found is measured and not estimated


class Probe:
    """For one view. Without `cells` there is no index to search, or it would not pay."""

    def __init__(self, txn: Transaction, index: IndexView, need: Need | None) -> None:
        """With no `need`, it leaves the index alone. Where the vectors were dropped, there must be one."""
        space, self._audit, chosen = index.space, audit_of(index), Plan(1, exact=True)
        self._caution = self._audit.caution
        if need is not None:
            chosen = plan(txn, index, need._replace(caution=self._caution))
        self._structs, self._owner = engine.structs_for(txn, index, chosen), space.blocks.owner
        code_bytes = self._structs[1].code_bytes
        costs = Costs.of(space.dim, space.keep, code_bytes)
        has_entries = chosen.estimates or index.state.slots * (ENTRY_CODE + code_bytes) <= _MOST_ENTRY_BYTES
        has_entries = has_entries and not chosen.exact
        if has_entries:
            self._structs = self._structs[0], layout.kernel_index(txn, index, by_slot=True)
        self.cells, self.missed = self._structs[1].cells, chosen.missed
        self._addresses = pointers(self._structs)
        row_cost = costs.listed_row if has_entries else costs.candidate
        self.fields = (
            *(each.address for each in self._structs),
            chosen.estimates,
            costs.scanned_row,
            row_cost,
        )  # of the kernel's `Part`
        unmeasured: dict[str, Any] = {
            "estimates": True,
            "bare": True,
            "pool_size": 2 * chosen.k + 16,
            "most_candidates": chosen.k,
        }
        self._plan = chosen._replace(**unmeasured, most_rows=UNLIMITED)
        self._idle: list[Worker] = index.remember("layers", "probing workers", list)

    def is_current(self) -> bool:
        return self._caution == self._audit.caution

    def search(self, txn: Transaction, view: View, query: np.ndarray, resolving: locks.Lock | None) -> Worker:
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = Worker(*self._structs)
        if worker.plan is not self._plan:
            worker.prepare(self._plan)
        worker.query_bytes[:] = query.tobytes()
        if worker.run(worker.address, *self._addresses) < 0:
            engine.resume(txn, view, self._owner, worker, self._idle, self._structs, UNRESTRICTED, resolving)
        return worker

    def release(self, worker: Worker) -> None:
        if worker.is_small:
            self._idle.append(worker)
