"""The vector index at one view, with what this process has learnt of it."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from pqdb.indexes.ivfpq import cells
from pqdb.indexes.ivfpq.deltas import Delta
from pqdb.indexes.ivfpq.graph.stored import StoredGraph
from pqdb.indexes.ivfpq.kernels.structs import MERGED
from pqdb.indexes.ivfpq.layers import FreshCells, Layers, padded_states
from pqdb.indexes.ivfpq.nodes import FreshNodes, merged_table
from pqdb.indexes.ivfpq.state import Kind, Settings, State
from pqdb.quantize.model import Model
from pqdb.rows.head import Head
from pqdb.rows.stored import Stored
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction

Value = TypeVar("Value")
Follower = TypeVar("Follower", FreshCells, FreshNodes)


class IndexView:
    """Cheap to make: what it reads is remembered by the view's `Stored`."""

    def __init__(self, space: SpaceView) -> None:
        self.space, self.view, self.count = space, space.view, space.count
        self.state: State = space.view.head.vector_index(space.blocks.owner)

    @classmethod
    def of(cls, view: View, space: int) -> "IndexView":
        return cls(SpaceView(view, view.head.space(space)))

    def under(self, head: Head) -> "IndexView":
        """As it would be if a changed copy of its head were committed. The rows must be the same."""
        stored = Stored(head, None, False)
        stored.vectors, stored.records = self.view.stored.vectors, self.view.stored.records
        return IndexView.of(View(stored, self.view.tail), self.state.space)

    @property
    def settings(self) -> Settings:
        return self.state.settings(self.space.blocks)

    def remember(self, part: str, name: Any, make: Callable[[], Value]) -> Value:
        """A value made once for as long as a part of `State.parts` stays, or else for this head."""
        number = self.state.parts().get(part)
        return self.view.stored.remember((self.state.owner, part, number, name), make)

    def model(self, txn: Transaction) -> Model:
        state = self.state
        return self.remember(
            "model", "model", lambda: Model(**txn.load(state.owner, Kind.MODEL, state.model))
        )

    def delta(self, txn: Transaction, number: int) -> Delta:
        return self.remember("cells", ("delta", number), lambda: Delta.load(txn, self.state.owner, number))

    def directory(self, txn: Transaction) -> cells.Directory:
        state = self.state
        return self.remember(
            "cells", "directory", lambda: cells.Directory.load(txn, state.owner, state.generation)
        )

    def layers(self, txn: Transaction) -> Layers:
        return self.remember("layers", "layers", lambda: self._find_layers(txn))

    def entry_count(self, txn: Transaction) -> int:
        """How many codes a scan of every cell would pass, void ones included."""
        return self.remember(
            "layers",
            "entries",
            lambda: int(self.directory(txn).sizes.sum() + self.fresh_cells(txn)[:, 1].sum()),
        )

    def plain_layers(self, txn: Transaction) -> Layers:
        """Enough for an exact search, which must not depend on the index."""

        def find() -> Layers:
            return Layers(
                padded_states(self.space.stored_present(txn), self.state.slots), np.empty(0, np.int32)
            )

        return self.remember("layers", "plain", find)

    def _latest(self) -> dict[str, Any]:
        """What was last worked out for this generation, to go on from. Only commits may add to it."""
        latest: dict[str, Any] = self.remember("cells", "latest", dict)
        return latest.copy() if self.view.stored.private else latest

    def _find_layers(self, txn: Transaction) -> Layers:
        numbers, present, latest = self.state.unmerged_deltas, self.space.stored_present(txn), self._latest()
        older = latest.get("layers")
        if is_behind := older is not None and (
            len(older.deltas) > len(numbers) or len(older.states) > len(present) + 63
        ):
            older = None
        older = older or Layers.of_generation(self.directory(txn), present, self.state.model)
        layers = older.with_deltas(
            [self.delta(txn, number) for number in numbers[len(older.deltas) :]], present
        )
        if not is_behind:
            latest["layers"] = layers
        return layers

    def merged_cells(self, txn: Transaction) -> cells.CellTable:
        return self.remember("cells", "table", lambda: cells.CellTable(self.directory(txn)))

    def graph(self) -> StoredGraph:
        return self.remember("graph", "graph", lambda: StoredGraph(self.state))

    def _followed(self, txn: Transaction, name: str, none: Callable[[], Follower]) -> Follower:
        """Something made of the deltas, going on from what an earlier view made of fewer."""

        def follow() -> Follower:
            layers, latest = self.layers(txn), self._latest()
            older = latest.get(name)
            if older is None or older.deltas > len(layers.deltas):
                older = none()
            newer = older.following(layers)
            if newer.deltas >= latest.get(name, newer).deltas:
                latest[name] = newer
            return newer

        return self.remember("layers", name, follow)

    def fresh_cells(self, txn: Transaction) -> np.ndarray:
        """int64 (cells, 2): each cell's address and rows among the deltas' entries, laid out in memory."""
        directory = self.directory(txn)
        none = partial(FreshCells, len(directory.sizes), directory.code_bytes)
        return self._followed(txn, "fresh cells", none).addresses

    def nodes_by_slot(self, txn: Transaction) -> tuple[np.ndarray, FreshNodes]:
        """Of the slots whose state is merged, and of the fresh ones."""
        directory = self.directory(txn)
        parts = (directory.entries(txn, segment) for segment in directory.segments)
        merged = partial(merged_table, parts, self.state.slots, directory.code_bytes)
        fresh = self._followed(txn, "fresh nodes", partial(FreshNodes.none, directory.code_bytes))
        return self.remember("cells", "by slot", merged), fresh

    def slots_by_cell(self, txn: Transaction) -> np.ndarray:
        """Every slot, ordered so that rows near each other come together."""
        places = np.full(self.view.slot_limit, -1, np.int32)
        if self.state.model:
            directory, start = self.directory(txn), 0
            for segment in directory.segments:
                slots = directory.slots(txn, segment)
                places[slots], start = np.arange(start, start + len(slots)) >> 1, start + len(slots)
        return places.argsort(kind="stable").astype(np.int32)

    def entries_of(self, txn: Transaction, slots: np.ndarray) -> np.ndarray:
        """One entry for each of some coded slots."""
        directory, layers = self.directory(txn), self.layers(txn)

        def find_segments() -> np.ndarray:
            segments = np.zeros(self.state.slots, np.int32)
            for segment in directory.segments:
                segments[directory.slots(txn, segment)] = segment
            return segments

        merged = slots[layers.states[slots] == MERGED]
        segments = self.remember("cells", "segments", find_segments)[merged]
        found = [layers.fresh.compress(np.isin(layers.fresh["slot"], slots))]
        for segment in np.unique(segments).tolist():
            entries = directory.entries(txn, segment)
            found.append(entries.compress(np.isin(entries["slot"], merged[segments == segment])))
        entries = np.concatenate(found)
        order = entries["slot"].argsort()
        return entries.take(order[entries["slot"].searchsorted(slots, sorter=order)])
