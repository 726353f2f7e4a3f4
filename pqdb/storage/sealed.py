"""A collection's sealed blocks at one version of its head, with what this process has learnt of them.

Everything is read when first needed, and what did not change is taken over from the version before.
Use one only under a transaction that sees its head: it holds addresses in the map.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pqdb.errors import Corrupt
from pqdb.kernels.shapes import FRESH, LOOSE, MERGED, aligned_copy, entry_dtype
from pqdb.storage import cells
from pqdb.storage.blocks import BlockTable
from pqdb.storage.catalog import Head
from pqdb.storage.columns import Run
from pqdb.storage.deltas import Delta
from pqdb.storage.idmap import IdMap
from pqdb.store.keys import Kind
from pqdb.store.transaction import Transaction

Value = TypeVar("Value")


class Layers(NamedTuple):
    """Where a search finds each live row."""

    states: np.ndarray  # uint8, one a slot, padded to 64
    loose: np.ndarray  # int32 slots
    fresh: np.ndarray | None  # the current entries of the deltas
    all_merged_current: bool


class Sealed:
    def __init__(self, txn: Transaction, head: Head, older: "Sealed | None", private: bool) -> None:
        self.head, self.private = head, private
        self.vectors = BlockTable(head, Kind.VECTORS, head.vector_rows, private)
        self.records = BlockTable(head, Kind.RECORDS, head.record_rows, private)
        self._known: dict[tuple[Any, ...], Any] = {}
        self.deltas: dict[int, Delta] = {}
        self._older_ids: IdMap | None = None
        self.searches: dict[Any, Any] = {}  # plans and working memory, for the query layer
        if older is not None and older.head.version <= head.version:
            self._inherit(txn, older)

    def _inherit(self, txn: Transaction, older: "Sealed") -> None:
        head = self.head
        current = {("model", head.model), ("cells", head.generation), ("seal", head.seal)}
        current |= {("run", number) for number, _ in head.column_runs} | {("calibration", head.calibration)}
        self._known = {name: value for name, value in older._known.copy().items() if name[:2] in current}
        self._older_ids = older._known.get(("seal", older.head.seal, "ids"), older._older_ids)
        if older.head.generation == head.generation:
            self.deltas = older.deltas.copy()
        has_addresses = older.vectors.addresses.any() or older.records.addresses.any()
        if older.head.seal >= head.merged_seal and has_addresses:
            try:
                deltas = [self.delta(txn, seal) for seal in range(older.head.seal + 1, head.seal + 1)]
            except Corrupt:  # part of the index, without which rows are still readable
                return
            moved = np.concatenate([np.empty(0, np.int32), *(delta.moved for delta in deltas)])
            self.vectors.inherit(older.vectors, moved)
            if older.head.record_layout == head.record_layout:
                self.records.inherit(older.records, np.concatenate([moved, *(d.touched for d in deltas)]))

    def remember(self, name: tuple[Any, ...], make: Callable[[], Value]) -> Value:
        """A value made once. A name that starts with "model", "cells", "seal", "run" or "calibration" and
        that thing's number is kept for as long as the thing is."""
        if name not in self._known:
            return self._known.setdefault(name, make())
        return self._known[name]

    def ids(self, txn: Transaction) -> IdMap:
        name = "seal", self.head.seal, "ids"
        return self.remember(name, lambda: IdMap(txn, self.head, self.private, self._older_ids))

    def live(self, txn: Transaction) -> np.ndarray:
        return self.remember(("seal", self.head.seal, "live"), lambda: read_live(txn, self.head))

    def free_slots(self, txn: Transaction) -> np.ndarray:
        if self.head.count == self.head.slots:
            return _NO_SLOTS
        return self.remember(("seal", self.head.seal, "free"), lambda: np.flatnonzero(~self.live(txn)))

    def column_runs(self, txn: Transaction) -> list[Run]:
        def run(number: int) -> Run:
            return self.remember(("run", number), lambda: Run.load(txn, self.head.number, number))

        return self.remember(("runs",), lambda: [run(number) for number, _ in self.head.column_runs])

    def delta(self, txn: Transaction, seal: int) -> Delta:
        if seal not in self.deltas:
            self.deltas[seal] = Delta.load(txn, self.head.number, seal)
        return self.deltas[seal]

    def directory(self, txn: Transaction) -> cells.Directory:
        name = "cells", self.head.generation, "directory"
        return self.remember(name, lambda: cells.Directory.load(txn, self.head.number, self.head.generation))

    def layers(self, txn: Transaction) -> Layers:
        return self.remember(("layers",), lambda: self._find_layers(txn))

    def entry_count(self, txn: Transaction) -> int:
        """How many codes a scan of every cell would pass, void ones included."""
        fresh = self.layers(txn).fresh
        assert fresh is not None
        return self.remember(("entries",), lambda: int(self.directory(txn).sizes.sum()) + len(fresh))

    def plain_layers(self, txn: Transaction) -> Layers:
        """Enough for an exact search, which must not depend on the index."""

        def find() -> Layers:
            states = np.zeros(self.head.slots + -self.head.slots % 64, np.uint8)
            states[: self.head.slots] = self.live(txn) * np.uint8(MERGED)
            return Layers(states, np.empty(0, np.int32), None, False)

        return self.remember(("seal", self.head.seal, "states"), find)

    def _find_layers(self, txn: Transaction) -> Layers:
        head, directory, live = self.head, self.directory(txn), self.live(txn)
        states = np.zeros(head.slots + -head.slots % 64, np.uint8)
        states[: head.slots] = MERGED
        states[directory.loose] = LOOSE
        deltas = [self.delta(txn, seal) for seal in range(head.merged_seal + 1, head.seal + 1)]
        fresh = [np.empty(0, entry_dtype(directory.code_bytes))]
        for delta in reversed(deltas):
            if delta.entries is not None and delta.model == head.model:
                current = (states[delta.entries["slot"]] != FRESH) & (states[delta.entries["slot"]] != _SEEN)
                fresh.append(delta.entries.compress(current))
                states[fresh[-1]["slot"]] = FRESH
            states[delta.moved[states[delta.moved] != FRESH]] = _SEEN
        for delta in deltas:
            states[delta.moved[states[delta.moved] == _SEEN]] = LOOSE
        states[: head.slots] *= live
        loose = np.flatnonzero(states == LOOSE).astype(np.int32)
        joined = np.frombuffer(b"".join(part.data for part in fresh), fresh[0].dtype)
        return Layers(states, loose, joined, not any(delta.replaced for delta in deltas))

    def merged_cells(self, txn: Transaction) -> np.ndarray:
        """int64 (cells, 2): the address and rows of each stored cell."""

        def resolve() -> tuple[np.ndarray, list[np.ndarray]]:
            directory = self.directory(txn)
            found = [directory.blocks(txn, segment) for segment in directory.segments]
            found = [(aligned_copy(blocks), sizes) for blocks, sizes in found] if txn.written else found
            return np.concatenate([cells.addresses(*each) for each in found]), [blocks for blocks, _ in found]

        return self.remember(("cells", self.head.generation, "addresses"), resolve)[0]

    def fresh_cells(self, txn: Transaction) -> np.ndarray:
        """The same for the entries of the deltas, laid out in this process's memory."""

        def lay_out() -> tuple[np.ndarray, np.ndarray]:
            fresh = self.layers(txn).fresh
            assert fresh is not None
            blocks, sizes = cells.lay_out(fresh, 0, len(self.directory(txn).sizes))
            return cells.addresses(blocks, sizes), blocks

        return self.remember(("fresh",), lay_out)[0]

    def entries_by_slot(self, txn: Transaction) -> np.ndarray:
        """A copy of each coded slot's entry, the finer if it has two. Others have a stale one, or cell -1."""

        def of_merged() -> np.ndarray:
            directory = self.directory(txn)
            table = _no_entries(self.head.slots, directory.code_bytes)
            for segment in directory.segments:
                _keep_finer(table, directory.entries(txn, segment))
            return table

        def of_all() -> np.ndarray:
            fresh = self.layers(txn).fresh
            merged = self.remember(("cells", self.head.generation, "by slot"), of_merged)
            if fresh is None or not len(fresh):
                return merged
            table = _no_entries(self.head.slots, self.directory(txn).code_bytes)
            table.view(np.uint8)[: merged.nbytes] = merged.view(np.uint8)
            table["gain"][fresh["slot"]] = _NO_GAIN
            _keep_finer(table, fresh)
            return table

        return self.remember(("by slot",), of_all)

    def entries_of(self, txn: Transaction, slots: np.ndarray) -> np.ndarray:
        """One entry for each of some coded slots."""
        directory, layers = self.directory(txn), self.layers(txn)
        assert layers.fresh is not None

        def find_segments() -> np.ndarray:
            segments = np.zeros(self.head.slots, np.int32)
            for segment in directory.segments:
                segments[directory.slots(txn, segment)] = segment
            return segments

        merged = slots[layers.states[slots] == MERGED]
        segments = self.remember(("cells", self.head.generation, "segments"), find_segments)[merged]
        found = [layers.fresh.compress(np.isin(layers.fresh["slot"], slots))]
        for segment in np.unique(segments).tolist():
            entries = directory.entries(txn, segment)
            found.append(entries.compress(np.isin(entries["slot"], merged[segments == segment])))
        entries = np.concatenate(found)
        order = entries["slot"].argsort()
        return entries.take(order[entries["slot"].searchsorted(slots, sorter=order)])


_NO_SLOTS = np.empty(0, np.int64)
_NO_GAIN = 0xFFFF  # as an integer, above every gain
_SEEN = 255  # while deltas are read newest first: changed by a later one, which gave it no code


def _no_entries(slots: int, code_bytes: int) -> np.ndarray:
    """With one to spare, since the kernel reads a little past an entry's end."""
    dtype = entry_dtype(code_bytes)
    return np.full((slots + 1) * dtype.itemsize, 255, np.uint8).view(dtype)


def _keep_finer(table: np.ndarray, entries: np.ndarray) -> None:
    """A smaller gain means a shorter residual, and so a smaller error."""
    whole = np.dtype((np.void, table.itemsize))  # copied many times faster than field by field
    while len(entries := entries.compress(entries["gain"] < table["gain"][entries["slot"]])):
        table.view(whole)[entries["slot"]] = entries.view(whole)


def read_live(txn: Transaction, head: Head) -> np.ndarray:
    """Whether each slot holds a row. The bits are stored only while some do not."""
    if head.count == head.slots:
        return np.ones(head.slots, bool)
    return np.unpackbits(txn.load(head.number, Kind.LIVE), count=head.slots).view(bool)
