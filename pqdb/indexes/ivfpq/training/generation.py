"""Building the next generation of cells in bounded transactions, unseen until one commit switches to it."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pqdb.indexes.ivfpq import cells, health
from pqdb.indexes.ivfpq.deltas import Delta
from pqdb.indexes.ivfpq.kernels.shapes import MERGED
from pqdb.indexes.ivfpq.state import Kind, State
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.shapes import entry_dtype
from pqdb.quantize.model import Model
from pqdb.rows import blocks, writer
from pqdb.rows.access import Place
from pqdb.rows.head import Head, SpaceKind, write_head
from pqdb.rows.stored import Stored
from pqdb.rows.view import View
from pqdb.store.environment import Environment
from pqdb.store.interrupts import contextmanager
from pqdb.store.transaction import Transaction, translating

_BYTES_A_TRANSACTION = 16 << 20
_INDEX_KINDS = (Kind.MODEL, Kind.CELL_DIRECTORY, Kind.CELLS)


class CellSorter:
    """Takes entries in any order and gives them back by ranges of cells; many go through a file."""

    def __init__(self, environment: Environment, model: Model, rows: int) -> None:
        self._dtype, count = entry_dtype(model.code_bytes), len(model.centroids)
        groups = min(count, 1 + rows * self._dtype.itemsize // _BYTES_A_TRANSACTION)
        self._edges = np.linspace(0, count, groups + 1).astype(np.int64)
        self._pieces: list[list[tuple[int, int]]] = [[] for _ in range(groups)]
        self._file = tempfile.SpooledTemporaryFile(_BYTES_A_TRANSACTION, dir=str(environment.path))  # noqa: SIM115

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


def save_calibration(txn: Transaction, head: Head, state: State, calibration: Any) -> None:
    txn.delete_numbers(state.owner, Kind.CALIBRATION)
    state.calibration = 0 if calibration is None else head.next_serial()
    if calibration is not None:
        txn.save(state.owner, Kind.CALIBRATION, state.calibration, calibration)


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
        self._model: Model | None = None  # set if it differs from the collection's
        self._caught_up: dict[int, tuple[Delta, np.ndarray]] = {}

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

    def merge_cells(self) -> None:
        """Fill it with the current generation's live entries and those of the deltas."""
        with self.reading() as (txn, index):
            layers, directory = index.layers(txn), index.directory(txn)
        was_present = np.zeros(len(layers.states), bool)
        was_present[: len(self.present)] = self.present
        for entries, stop in current_entries(self.reading, directory, layers):
            self.cells.add(entries.compress(was_present[entries["slot"]]), stop)
        self.cells.finish(directory.code_bytes, layers.loose[was_present[layers.loose]])

    def _next_head(self, head: Head) -> tuple[Head, State]:
        head = head.copy()
        state = head.vector_index(self._space)
        state.generation, state.merged = self._number, self.start.deltas
        state.unmerged -= self.start.unmerged
        state.is_loading &= state.unmerged > 0
        if self._model is not None or not self.cells.cells:
            state.model = self._number if self.cells.cells else 0
            state.rewritten -= self.start.rewritten
            state.coded, state.coded_error, state.misfits = 0, 0.0, 0
        return head, state

    def _recode(self, txn: Transaction, index: IndexView) -> None:
        """Code with the new model the rows of the deltas since the start, or since the last call."""
        for number in range(self.start.deltas + 1 + len(self._caught_up), index.state.deltas + 1):
            assert self._model is not None
            delta = index.delta(txn, number)
            slots, vectors = _stored_rows(txn, index, delta.moved)
            entries, errors = self._model.encode(vectors, slots)
            self._caught_up[number] = delta._replace(model=self._number, entries=entries), errors

    def preview(self, txn: Transaction, index: IndexView) -> IndexView:
        """The index as it would be after the switch, for calibration."""
        self._recode(txn, index)
        view = index.view
        stored = Stored(self._next_head(view.head)[0], None, False)
        stored.vectors, stored.records = view.stored.vectors, view.stored.records
        preview = IndexView.of(View(stored, view.tail), self._space)
        for number, (delta, _) in self._caught_up.items():
            preview.remember("cells", ("delta", number), lambda: delta)  # noqa: B023
        return preview

    def switch(
        self, calibration: Any = None, figures: dict[str, Any] | None = None, drop_vectors: bool = False
    ) -> None:
        """Make it current. With no cells added, the space is left without an index."""
        if self._model is not None:
            for _ in range(3):  # each round is shorter, and the last needs the write lock
                with self.reading() as (txn, index):
                    self._recode(txn, index)

        def write(txn: Transaction, view: View) -> None:
            head, state = self._next_head(view.head)
            if self._model is not None:
                self._recode(txn, IndexView.of(view, self._space))
                for number, (delta, errors) in self._caught_up.items():
                    delta.save(txn, state.owner, number)
                    state.note_errors(self._model, errors)
            if calibration is not None or not state.model:
                save_calibration(txn, head, state, calibration)
            if figures is not None and drop_vectors:
                state.figures |= figures
            elif figures is not None:
                health.discard_damaged_history(txn, state)
                state.training_count += 1
                state.figures = {
                    name: value for name, value in figures.items() if not isinstance(value, list)
                }
                txn.save(state.owner, Kind.TRAINING, state.training_count, figures)
            if drop_vectors:
                head.space(self._space).keep = "codes"
                state.rewritten, state.has_queries = 0, False
                txn.delete_numbers(self._space, SpaceKind.VECTORS)
                txn.delete_numbers(state.owner, Kind.QUERIES)
            txn.delete_numbers(state.owner, Kind.DELTA, 0, state.merged + 1)
            _delete_other_generations(txn, state)
            write_head(txn, head, view.tail.records)

        self._place.write(write)


def _stored_rows(txn: Transaction, index: IndexView, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slots = slots[index.space.stored_present(txn)[slots]]
    return slots, index.space.read_stored(txn, slots)


def current_entries(
    reading: Any, directory: cells.Directory, layers: Any
) -> Iterator[tuple[np.ndarray, int]]:
    """A generation's live entries together with the fresh ones, in bounded groups: each with its end cell."""
    first, parts = 0, []
    for segment in directory.segments:
        with reading() as (txn, _):
            entries = directory.entries(txn, segment)
        parts.append(entries.compress(layers.states[entries["slot"]] == MERGED).data)
        stop = directory.starts[segment + 1]
        if stop == len(directory.sizes) or sum(part.nbytes for part in parts) > _BYTES_A_TRANSACTION:
            parts.append(
                layers.fresh.compress((layers.fresh["cell"] >= first) & (layers.fresh["cell"] < stop)).data
            )
            yield np.frombuffer(b"".join(parts), entries.dtype), stop
            first, parts = stop, []
