"""Building the next generation of cells in bounded transactions, unseen until one commit switches to it."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from pqdb.kernels.shapes import MERGED, entry_dtype
from pqdb.quantize.model import Model
from pqdb.storage import blocks, catalog, cells, survey, writer
from pqdb.storage.catalog import Head
from pqdb.storage.deltas import Delta
from pqdb.storage.sealed import Sealed, read_live
from pqdb.storage.view import View, view_by_number
from pqdb.store.environment import Environment, translating
from pqdb.store.interrupts import contextmanager
from pqdb.store.keys import Kind
from pqdb.store.transaction import Transaction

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


def _delete_other_generations(txn: Transaction, head: Head) -> None:
    for kind in _INDEX_KINDS:
        current = head.model if kind == Kind.MODEL else head.generation
        txn.delete_numbers(head.number, kind, 0, current)
        txn.delete_numbers(head.number, kind, current + 1)


def save_calibration(txn: Transaction, head: Head, calibration: Any) -> None:
    txn.delete_numbers(head.number, Kind.CALIBRATION)
    head.calibration = 0 if calibration is None else head.next_serial()
    if calibration is not None:
        txn.save(head.number, Kind.CALIBRATION, head.calibration, calibration)


class Generation:
    """The caller holds the collection's trainer lock throughout.

    It takes the slots that are `live` at `start`. They may be read at any later commit: whatever changed
    since is in a later delta, which voids what this generation says of it.
    """

    def __init__(self, environment: Environment, number: int, durable: bool) -> None:
        self._environment, self._collection, self._durable = environment, number, durable
        self.start, self.live = self._write(self._begin)
        self._number = self.start.generation + 1
        self._sizes: list[np.ndarray] = []
        self._starts: list[int] = []
        self._next_cell = 0
        self._model: Model | None = None  # set if it differs from the collection's
        self._caught_up: dict[int, tuple[Delta, np.ndarray]] = {}

    def _write(self, work: Any) -> Any:
        environment = self._environment
        return environment.write(
            lambda txn: work(txn, view_by_number(environment, txn, self._collection)), self._durable
        )

    @staticmethod
    def _begin(txn: Transaction, view: View) -> tuple[Head, np.ndarray]:
        head = writer.seal(txn, view) if view.tail.rows else view.head
        _delete_other_generations(txn, head)  # left by a trainer that was killed
        return head, read_live(txn, head)

    @contextmanager
    def reading(self) -> Iterator[tuple[Transaction, View]]:
        with self._environment.reading() as txn:
            yield txn, view_by_number(self._environment, txn, self._collection)

    def sealed_rows(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the slots that are sealed and live now, and their vectors."""
        with self.reading() as (txn, view):
            return _sealed_rows(txn, view, slots)

    def add_cells(self, entries: np.ndarray, stop: int) -> None:
        """Store the next cells, up to `stop`."""
        write, sizes, starts = cells.storing(self._collection, self._number, entries, self._next_cell, stop)
        self._write(lambda txn, _: write(txn))
        self._sizes.append(sizes)
        self._starts += starts
        self._next_cell = stop

    def finish_cells(self, code_bytes: int, loose: np.ndarray, new_model: Model | None) -> None:
        layout = (
            code_bytes,
            np.concatenate(self._sizes),
            [*self._starts, self._next_cell],
            loose.astype("<i4"),
        )
        self._model = new_model

        def write(txn: Transaction, _: View) -> None:
            cells.Directory(self._collection, self._number, *layout).save(txn)
            if new_model is not None:
                txn.save(self._collection, Kind.MODEL, self._number, new_model.as_dict())

        self._write(write)

    def merge_cells(self) -> None:
        """Fill it with the current generation's live entries and those of the deltas."""
        with self.reading() as (txn, view):
            layers, directory = view.sealed.layers(txn), view.sealed.directory(txn)
        was_live = np.zeros(len(layers.states), bool)
        was_live[: len(self.live)] = self.live
        for entries, stop in current_entries(self.reading, directory, layers):
            self.add_cells(entries.compress(was_live[entries["slot"]]), stop)
        self.finish_cells(directory.code_bytes, layers.loose[was_live[layers.loose]], None)

    def _next_head(self, head: Head) -> Head:
        head = head.copy()
        head.generation, head.merged_seal = self._number, self.start.seal
        head.unmerged -= self.start.unmerged
        if self._model is not None or not self._sizes:
            head.model = self._number if self._sizes else 0
            head.rewritten -= self.start.rewritten
            head.coded, head.coded_error, head.misfits = 0, 0.0, 0
        return head

    def _recode(self, txn: Transaction, view: View) -> None:
        """Code with the new model the rows of the deltas since the start, or since the last call."""
        for seal in range(self.start.seal + 1 + len(self._caught_up), view.head.seal + 1):
            assert self._model is not None
            delta = view.sealed.delta(txn, seal)
            slots, vectors = _sealed_rows(txn, view, delta.moved)
            entries, errors = self._model.encode(vectors, slots)
            self._caught_up[seal] = delta._replace(model=self._number, entries=entries), errors

    def preview(self, txn: Transaction, view: View) -> View:
        """The collection as it would be after the switch, for calibration."""
        self._recode(txn, view)
        sealed = Sealed(txn, self._next_head(view.head), None, False)
        sealed.vectors, sealed.records = view.sealed.vectors, view.sealed.records
        sealed.deltas.update({seal: delta for seal, (delta, _) in self._caught_up.items()})
        return View(sealed, view.tail)

    def switch(
        self, calibration: Any = None, figures: dict[str, Any] | None = None, drop_vectors: bool = False
    ) -> None:
        """Make it current. With no cells added, the collection is left without an index."""
        if self._model is not None:
            for _ in range(3):  # each round is shorter, and the last needs the write lock
                with self.reading() as (txn, view):
                    self._recode(txn, view)

        def write(txn: Transaction, view: View) -> None:
            head = self._next_head(view.head)
            if self._model is not None:
                self._recode(txn, view)
                for seal, (delta, errors) in self._caught_up.items():
                    delta.save(txn, head.number, seal)
                    writer.note_errors(head, self._model, errors)
            if calibration is not None or not head.model:
                save_calibration(txn, head, calibration)
            if figures is not None and drop_vectors:
                head.figures = head.figures | figures
            elif figures is not None:
                survey.discard_damaged_history(txn, head)
                head.training_count += 1
                head.figures = {name: value for name, value in figures.items() if not isinstance(value, list)}
                txn.save(head.number, Kind.TRAINING, head.training_count, figures)
            if drop_vectors:
                head.settings = dataclasses.replace(head.settings, keep="codes")
                head.rewritten, head.has_queries = 0, False
                txn.delete_numbers(head.number, Kind.VECTORS)
                txn.delete_numbers(head.number, Kind.QUERIES)
            txn.delete_numbers(head.number, Kind.DELTA, 0, head.merged_seal + 1)
            _delete_other_generations(txn, head)
            catalog.write_head(txn, head, view.tail.records)

        self._write(write)


def _sealed_rows(txn: Transaction, view: View, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    slots = slots[view.sealed.live(txn)[slots]]
    return slots, blocks.read_vectors(txn, view.sealed.vectors, view.head, slots)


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
