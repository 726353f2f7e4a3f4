"""Building the next generation of cells in bounded transactions, unseen until one commit switches to it."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pqdb.indexes.ivfpq import cells, health
from pqdb.indexes.ivfpq.deltas import Delta
from pqdb.indexes.ivfpq.graph import stored
from pqdb.indexes.ivfpq.kernels.structs import MERGED
from pqdb.indexes.ivfpq.state import Kind, State
from pqdb.indexes.ivfpq.training import graph_building
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.abi import entry_dtype
from pqdb.quantize.model import Model
from pqdb.rows import blocks, writer
from pqdb.rows.access import Place
from pqdb.rows.head import Head, write_head
from pqdb.rows.index import Progress
from pqdb.rows.view import View
from pqdb.store.environment import Environment
from pqdb.store.interrupts import contextmanager
from pqdb.store.transaction import Transaction, translating

_BYTES_IN_MEMORY = 16 << 20
_COORDINATES_A_DELTA = 1 << 22
_COORDINATES_UNDER_LOCK = 1 << 18  # the most that the switch codes
_MOST_ROUNDS = 8  # of catching up with writers
_MOST_RELINKED = 0.3  # of the rows. A merge of more leaves the graph to be built anew.
_RECODED = 1 << 31  # plus the number of the last delta that one stands for
_INDEX_KINDS = (Kind.MODEL, Kind.CELL_DIRECTORY, Kind.CELLS, Kind.GRAPH)


class CellSorter:
    """Takes entries in any order and gives them back by ranges of cells; many go through a file."""

    def __init__(self, environment: Environment, model: Model, rows: int) -> None:
        self._dtype, count = entry_dtype(model.code_bytes), len(model.centroids)
        groups = min(count, 1 + rows * self._dtype.itemsize // _BYTES_IN_MEMORY)
        self._edges = np.linspace(0, count, groups + 1).astype(np.int64)
        self._pieces: list[list[tuple[int, int]]] = [[] for _ in range(groups)]
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, dir=str(environment.path))  # noqa: SIM115

    def close(self) -> None:
        with contextlib.suppress(OSError):  # flushing to a full disk
            self._file.close()

    def add(self, entries: np.ndarray) -> None:
        groups = (self._edges.searchsorted(entries["cell"], "right") - 1).astype(np.uint16)
        start = self._file.tell()
        with translating():
            self._file.write(entries.take(groups.argsort(kind="stable")).view(np.uint8).data)
        for pieces, size in zip(self._pieces, np.bincount(groups) * self._dtype.itemsize, strict=False):
            pieces.append((start, size))
            start += size

    def groups(self) -> Iterator[tuple[np.ndarray, int]]:
        """Entries, and the cell after their range."""
        for pieces, stop in zip(self._pieces, self._edges[1:].tolist(), strict=True):
            data = bytearray()
            with translating():
                for start, size in pieces:
                    self._file.seek(start)
                    data += self._file.read(size)
            yield np.frombuffer(data, self._dtype), stop


def _delete_other_generations(txn: Transaction, state: State) -> None:
    for kind in _INDEX_KINDS:
        current = state.model if kind == Kind.MODEL else state.generation
        txn.delete_numbers(state.owner, kind, 0, current)
        txn.delete_numbers(state.owner, kind, current + 1)
    txn.delete_numbers(state.owner, Kind.DELTA, _RECODED, min(state.recoded, default=_RECODED))
    txn.delete_numbers(state.owner, Kind.DELTA, max(state.recoded, default=_RECODED) + 1)


def save_calibration(txn: Transaction, head: Head, state: State, calibration: Any) -> None:
    txn.delete_numbers(state.owner, Kind.CALIBRATION)
    state.calibration = 0 if calibration is None else head.next_serial()
    if calibration is not None:
        txn.save(state.owner, Kind.CALIBRATION, state.calibration, calibration)


def discard_index(txn: Transaction, state: State) -> None:
    """Leave the space as it is before a first training. Numbers go on, so that readers keep nothing."""
    for kind in (*_INDEX_KINDS, Kind.DELTA, Kind.CALIBRATION):
        txn.delete_numbers(state.owner, kind)
    state.generation, state.merged, state.recoded = state.generation + 1, state.deltas, []
    state.model = state.calibration = state.graph_slots = state.unmerged = state.deferred = 0
    state.rewritten = state.coded = state.misfits = 0
    state.coded_error, state.wants_graph, state.is_loading = 0.0, False, False


class Generation:
    """The caller holds the collection's trainer lock throughout.

    It takes the slots that are `present` at `start`. They may be read at any later commit: whatever changed
    since is in a later delta, which voids what this generation says of it.
    """

    def __init__(self, place: Place, space: int) -> None:
        self._place, self._space = place, space
        self.start, self.settings, self.present = place.write(self._begin)
        self._number = self.start.generation + 1
        self.cells = cells.Builder(self.start.owner, self._number, self._write)
        self._graph_slots = 0
        self._model: Model | None = None  # set if it differs from the collection's
        self._recoded: dict[int, tuple[Delta, np.ndarray]] = {}  # with the errors of their rows
        self._followed = self.start.deltas  # the last delta that those stand for

    def _write(self, work: Callable[[Transaction], None]) -> None:
        def write(txn: Transaction, view: View) -> None:
            view.head.space(self._space)  # raises if it was dropped
            work(txn)

        self._place.write(write)

    def _begin(self, txn: Transaction, view: View) -> tuple[State, Any, np.ndarray]:
        head = writer.flush(txn, view, None).head if view.tail.rows else view.head
        state, space = head.vector_index(self._space), head.space(self._space)
        _delete_other_generations(txn, state)  # left by a trainer that was killed
        return (
            state,
            state.settings(space),
            blocks.read_present(txn, head, space, blocks.read_live(txn, head)),
        )

    @contextmanager
    def reading(self) -> Iterator[tuple[Transaction, IndexView]]:
        with self._place.reading() as (txn, view):
            yield txn, IndexView.of(view, self._space)

    def stored_rows(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the slots that have a stored vector now, and the vectors."""
        with self.reading() as (txn, index):
            return _stored_rows(txn, index, slots)

    def use_model(self, model: Model) -> None:
        self._model = model
        self._write(lambda txn: txn.save(self.start.owner, Kind.MODEL, self._number, model.as_dict()))

    def merge_cells(self, progress: Progress) -> None:
        """Fill it with the current generation's live entries and those of the deltas."""
        with self.reading() as (txn, index):
            layers, directory = index.layers(txn), index.directory(txn)
            model = index.model(txn) if self.start.deferred else None
        was_present = np.zeros(len(layers.states), bool)
        was_present[: len(self.present)] = self.present
        fresh, uncoded = [layers.fresh], layers.uncoded[was_present[layers.uncoded]]
        if model is not None:
            step = 1 + _COORDINATES_A_DELTA // self.settings.dim
            for start in range(0, len(uncoded), step):
                slots, vectors = self.stored_rows(uncoded[start : start + step])
                fresh.append(model.encode_later(vectors, slots, self.start.figures["error"])[0])
            uncoded = np.setdiff1d(uncoded, np.concatenate([part["slot"] for part in fresh]))
        for entries, stop in current_entries(self.reading, directory, layers.states, np.concatenate(fresh)):
            self.cells.add(entries.compress(was_present[entries["slot"]]), stop)
        self.cells.finish(directory.code_bytes, uncoded)
        if self.start.graph_slots and self.start.unmerged <= _MOST_RELINKED * self.start.graph_slots:
            self._carry_graph((layers.states == MERGED) & was_present, progress)

    def _carry_graph(self, is_unchanged: np.ndarray, progress: Progress) -> None:
        """Keep the edges between the rows that have not changed, and link the others."""
        slots, owner = len(self.present), self.start.owner
        with self.reading() as (txn, index):
            model, directory = index.model(txn), cells.Directory.load(txn, owner, self._number)
            if not graph_building.fits_in_memory(model, slots):
                return
            edges = index.graph().edges(txn)
        edges = graph_building.renumbered(
            edges, np.where(is_unchanged, np.arange(len(is_unchanged)), -1), slots
        )
        table = graph_building.node_table(self.reading, directory, slots)
        edges = graph_building.build(self.reading, model, table, edges, progress)
        stored.save(self._write, owner, self._number, edges, table)
        self._graph_slots = slots

    def _next_head(self, head: Head) -> tuple[Head, State]:
        head = head.copy()
        state = head.vector_index(self._space)
        state.generation, state.merged, state.recoded = self._number, self._followed, list(self._recoded)
        state.graph_slots = self._graph_slots
        state.deferred -= self.start.deferred
        state.unmerged -= self.start.unmerged
        state.is_loading &= state.unmerged > 0
        if self._model is not None or not self.cells.cells:
            state.model = self._number if self.cells.cells else 0
            state.wants_graph = False
            state.rewritten -= self.start.rewritten
            state.coded, state.coded_error, state.misfits = 0, 0.0, 0
        return head, state

    def _behind(self, txn: Transaction, index: IndexView) -> dict[int, Delta]:
        return {
            number: index.delta(txn, number) for number in range(self._followed + 1, index.state.deltas + 1)
        }

    def _coordinates(self, deltas: Iterable[Delta]) -> int:
        return sum(len(delta.moved) for delta in deltas) * self.settings.dim

    def _recode(
        self, deltas: dict[int, Delta], read: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    ) -> int:
        """Make one delta of the new model for some that come next. Returns its number."""
        assert self._model is not None
        moved = np.unique(np.concatenate([delta.moved for delta in deltas.values()]))
        slots, vectors = read(moved)
        entries, errors = self._model.encode_later(vectors, slots, self.start.figures.get("error", 0.0))
        replaced, number = sum(delta.replaced for delta in deltas.values()), _RECODED + max(deltas)
        self._recoded[number], self._followed = (
            (Delta(moved, replaced, self._number, entries), errors),
            max(deltas),
        )
        return number

    def catch_up(self) -> None:
        """Code with the new model what has changed since the start, until little is left."""
        for _ in range(_MOST_ROUNDS):
            with self.reading() as (txn, index):
                behind = self._behind(txn, index)
            if self._coordinates(behind.values()) <= _COORDINATES_UNDER_LOCK // 2:
                return
            group: dict[int, Delta] = {}
            for number, delta in behind.items():
                group[number] = delta
                if number == index.state.deltas or self._coordinates(group.values()) > _COORDINATES_A_DELTA:
                    made, group = self._recode(group, self.stored_rows), {}
                    self._write(partial(self._recoded[made][0].save, owner=self.start.owner, number=made))

    def preview(self, txn: Transaction, index: IndexView) -> IndexView:
        """The index as it would be after the switch, for calibration. The very latest rows lack codes."""
        return index.under(self._next_head(index.view.head)[0])

    def switch(
        self,
        calibration: Any = None,
        figures: dict[str, Any] | None = None,
        wants_graph: bool = False,
    ) -> None:
        """Make it current. With no cells added, the space is left without an index."""
        if self._model is not None:
            self.catch_up()
        recoded, followed = self._recoded, self._followed

        def write(txn: Transaction, view: View) -> None:
            self._recoded, self._followed = dict(recoded), followed  # it may be run again
            index = IndexView.of(view, self._space)
            behind = {} if self._model is None else self._behind(txn, index)
            if behind and self._coordinates(behind.values()) <= _COORDINATES_UNDER_LOCK:
                made, behind = self._recode(behind, partial(_stored_rows, txn, index)), {}
                self._recoded[made][0].save(txn, self.start.owner, made)
            head, state = self._next_head(view.head)
            if self._model is not None:
                state.deferred = sum(len(delta.moved) for delta in behind.values())
                for _, errors in self._recoded.values():
                    state.note_errors(self._model, errors)
            state.wants_graph |= wants_graph
            state.deferred *= bool(state.model)
            if calibration is not None or not state.model:
                save_calibration(txn, head, state, calibration)
            if figures is not None:
                health.discard_damaged_history(txn, state)
                state.training_count += 1
                state.figures = {
                    name: value for name, value in figures.items() if not isinstance(value, list)
                }
                txn.save(state.owner, Kind.TRAINING, state.training_count, figures)
            txn.delete_numbers(state.owner, Kind.DELTA, 0, state.merged + 1)
            _delete_other_generations(txn, state)
            write_head(txn, head, view.tail.records)

        self._place.write(write)


def _stored_rows(txn: Transaction, index: IndexView, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slots = slots[index.space.stored_present(txn)[slots]]
    return slots, index.space.read_stored(txn, slots)


def current_entries(
    reading: Any, directory: cells.Directory, states: np.ndarray, fresh: np.ndarray
) -> Iterator[tuple[np.ndarray, int]]:
    """A generation's live entries together with the fresh ones, in bounded groups: each with its end cell."""
    first, parts, homes = 0, [], np.ascontiguousarray(fresh["cell"])
    for segment in directory.segments:
        with reading() as (txn, _):
            entries = directory.entries(txn, segment)
        parts.append(entries.compress(states[entries["slot"]] == MERGED).data)
        stop = directory.starts[segment + 1]
        if stop == len(directory.sizes) or sum(part.nbytes for part in parts) > _BYTES_IN_MEMORY:
            parts.append(fresh.compress((homes >= first) & (homes < stop)).data)
            yield np.frombuffer(b"".join(parts), entries.dtype), stop
            first, parts = stop, []
