"""Adding a graph to the current generation. Searches scan its cells until the one commit that names it."""

import logging
import time
from collections.abc import Callable, Iterator

import numpy as np

from pqdb.indexes.ivfpq import nodes
from pqdb.indexes.ivfpq.graph import linking, stored
from pqdb.indexes.ivfpq.kernels.structs import MERGED
from pqdb.indexes.ivfpq.search.costs import Calibration, Costs
from pqdb.indexes.ivfpq.state import Kind
from pqdb.indexes.ivfpq.training import calibration, graph_building, policy
from pqdb.indexes.ivfpq.training.generation import save_calibration
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows.access import Place
from pqdb.rows.head import write_head
from pqdb.rows.index import Progress
from pqdb.rows.view import View
from pqdb.store.interrupts import contextmanager
from pqdb.store.transaction import Transaction

_LONG_SCAN = 30_000  # nanoseconds in `Costs`: about twice a usual walk, which is worth the time to link
_log = logging.getLogger("pqdb")


class _Overtaken(Exception):
    """Writes have made a training due, or wait for a merge."""


def is_worth_a_graph(scan: Calibration, costs: Costs) -> bool:
    return scan.rows * costs.scanned_row > _LONG_SCAN


def link_rows(place: Place, space: int, progress: Progress) -> None:
    """The caller holds the collection's trainer lock. The graph is kept only if it measures better."""
    started, linker = time.monotonic(), _Linker(place, space, progress)
    try:
        slots = linker.store_graph()
    except _Overtaken:
        _log.info("gave up linking %r for now: writes have overtaken it", place.name)
        return
    found = linker.calibrations(slots) if slots else {}
    is_kept = any(each.walked for each in found.values())

    def switch(txn: Transaction, view: View) -> None:
        head = view.head.copy()
        state = head.vector_index(space)
        state.wants_graph, state.graph_slots = is_kept, slots if is_kept else 0
        if is_kept:
            save_calibration(txn, head, state, found)
        else:
            txn.delete_numbers(state.owner, Kind.GRAPH)
        write_head(txn, head, view.tail.records)

    place.write(switch)
    outcome = "linked" if is_kept else "found no use for a graph of"
    _log.info("%s %r in %.2f s", outcome, place.name, time.monotonic() - started)


class _Linker:
    def __init__(self, place: Place, space: int, progress: Progress) -> None:
        self._place, self._space, self._progress = place, space, progress

    @contextmanager
    def _reading(self) -> Iterator[tuple[Transaction, IndexView]]:
        with self._place.reading() as (txn, view):
            yield txn, IndexView.of(view, self._space)

    def _write(self, work: Callable[[Transaction], None]) -> None:
        def write(txn: Transaction, view: View) -> None:
            view.head.space(self._space)  # raises if it was dropped
            work(txn)

        self._place.write(write)

    def _report(self, stage: str, done: int, total: int) -> None:
        self._progress(stage, done, total)
        with self._reading() as (_, index):
            is_stale = policy.due(index.state, index.settings, index.count) is policy.Task.TRAIN
            if is_stale or policy.lag(index.state, index.count) > 1:
                raise _Overtaken

    def store_graph(self) -> int:
        """Returns how many slots it covers, or 0 if none was made."""
        with self._reading() as (txn, index):
            state, model, directory = index.state, index.model(txn), index.directory(txn)
            is_current = index.layers(txn).states[: state.slots] == MERGED
        if not graph_building.fits_in_memory(model, state.slots):
            return 0
        self._write(lambda txn: txn.delete_numbers(state.owner, Kind.GRAPH))  # left by one that was killed
        table = graph_building.node_table(self._reading, directory, state.slots)
        nodes.as_bytes(table)[~is_current] = nodes.as_bytes(nodes.no_nodes(1, model.code_bytes))
        edges = graph_building.build(self._reading, model, table, linking.no_edges(state.slots), self._report)
        stored.save(self._write, state.owner, state.generation, edges, table)
        return state.slots

    def calibrations(self, graph_slots: int) -> dict[str, Calibration]:
        self._progress("calibrating", 0, 1)
        with self._reading() as (txn, index):
            head, live = index.view.head.copy(), np.flatnonzero(index.space.present(txn))
            head.vector_index(self._space).graph_slots = graph_slots
            drawn = np.random.default_rng(graph_slots).permutation(live)
            found = calibration.on_graph(txn, index.under(head), drawn) if len(live) else {}
        self._progress("calibrating", 1, 1)
        return found
