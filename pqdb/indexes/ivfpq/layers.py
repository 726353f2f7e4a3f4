"""Where a search finds each row. A reader follows each flush at the cost of what that changed.

The result depends on the deltas alone, not on how many of them were followed at a time.
"""

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pqdb.indexes.ivfpq import cells
from pqdb.indexes.ivfpq.deltas import Delta
from pqdb.indexes.ivfpq.kernels.structs import ABSENT, BLOCK_ROWS, FRESH, MERGED, UNCODED
from pqdb.kernels.abi import aligned, entry_dtype
from pqdb.platform import locks

_ROOM = 3  # times the blocks in use, after which they are moved together again


def padded_states(present: np.ndarray, slots: int) -> np.ndarray:
    """With every present slot as merged."""
    states = np.zeros(slots + -slots % 64, np.uint8)
    np.multiply(present, np.uint8(MERGED), out=states[: len(present)])
    return states


class Layers:
    """Never changed once made."""

    def __init__(self, states: np.ndarray, uncoded: np.ndarray, code_bytes: int = 0, model: int = 0) -> None:
        self.states = states  # uint8, one a slot, padded to 64
        self.uncoded = uncoded  # int32 slots, sorted
        self.all_merged_current = bool(model)
        self.deltas: tuple[Delta, ...] = ()
        self._code_bytes, self._model = code_bytes, model

    @classmethod
    def of_generation(cls, directory: cells.Directory, present: np.ndarray, model: int) -> "Layers":
        """Right once the deltas are added, which name every slot whose presence has changed."""
        states, uncoded = (
            padded_states(present, len(present)),
            np.sort(directory.uncoded[present[directory.uncoded]]),
        )
        states[uncoded] = UNCODED
        return cls(states, uncoded, directory.code_bytes, model)

    def with_deltas(self, deltas: Sequence[Delta], present: np.ndarray) -> "Layers":
        """`present` is as of the last of them."""
        states = np.zeros(len(present) + -len(present) % 64, np.uint8)
        states[: len(self.states)] = self.states
        moved = np.concatenate([self.uncoded[:0], *(delta.moved for delta in deltas)])
        entries, is_current = self.entries_of(deltas)
        states[moved] = np.where(present[moved], UNCODED, ABSENT)
        coded = entries["slot"][is_current]
        states[coded] = np.where(present[coded], FRESH, ABSENT)
        uncoded = np.concatenate([each[states[each] == UNCODED] for each in (self.uncoded, moved)])
        uncoded.sort(kind="stable")
        layers = Layers(
            states, uncoded[np.diff(uncoded, prepend=-1) != 0].astype(np.int32), self._code_bytes, self._model
        )
        layers.all_merged_current = self.all_merged_current and not any(delta.replaced for delta in deltas)
        layers.deltas = (*self.deltas, *deltas)
        return layers

    def entries_of(self, deltas: Sequence[Delta]) -> tuple[np.ndarray, np.ndarray]:
        """Those that the model made, in order, and whether no later one of these deltas voids each."""
        dtype, places = entry_dtype(self._code_bytes), np.arange(len(deltas))
        parts = [
            each.entries if each.entries is not None and each.model == self._model else np.empty(0, dtype)
            for each in deltas
        ]
        entries = np.frombuffer(b"".join(part.data for part in parts), dtype)
        if len(deltas) < 2:
            return entries, np.ones(len(entries), bool)
        moved = np.concatenate([delta.moved for delta in deltas])
        order = moved.argsort(kind="stable")
        last = places.repeat([len(delta.moved) for delta in deltas])[order]
        last = last[moved[order].searchsorted(entries["slot"], "right") - 1]
        return entries, last == places.repeat([len(part) for part in parts])

    @cached_property
    def fresh(self) -> np.ndarray:
        """The current entries of the deltas."""
        entries, is_current = self.entries_of(self.deltas)
        return entries.compress(is_current & (self.states[entries["slot"]] == FRESH))


class _Arena:
    """Blocks that are written once each, so that a search of an older commit is never disturbed."""

    def __init__(self, blocks: int, code_bytes: int) -> None:
        width = cells.block_bytes(code_bytes)
        self.blocks = aligned(blocks * width, np.uint8).reshape(blocks, width)
        self._used, self._lock = 0, locks.Lock()

    def take(self, count: int) -> int | None:
        with self._lock:
            start, self._used = self._used, self._used + count
        return start if start + count <= len(self.blocks) else None


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())


def _blocks_for(rows: np.ndarray) -> np.ndarray:
    return (rows + BLOCK_ROWS - 1) // BLOCK_ROWS


class FreshCells:
    """The deltas' entries, laid out for the scan in this process's memory. A void one keeps its place."""

    def __init__(self, count: int, code_bytes: int) -> None:
        self.deltas, self._code_bytes = 0, code_bytes
        self.sizes, self._firsts = np.zeros((2, count), np.int64)
        self._arena, self._states = _Arena(0, code_bytes), np.empty(0, np.uint8)

    @property
    def addresses(self) -> np.ndarray:
        """int64 (cells, 2): each cell's address and rows, good while this is kept."""
        blocks = self._arena.blocks
        return np.stack([blocks.ctypes.data + self._firsts * blocks.shape[1], self.sizes], axis=1)

    def _void(self, deltas: Sequence[Delta], slots: int) -> tuple[np.ndarray, np.ndarray]:
        """The cells and places of the entries that the deltas replace."""
        moved = np.concatenate([self.sizes[:0], *(delta.moved for delta in deltas)])
        if not (self._states[moved[moved < len(self._states)]] == FRESH).any():
            return moved[:0], moved[:0]
        is_moved, counts = np.zeros(slots + 1, bool), _blocks_for(self.sizes)  # the last is for slot -1
        is_moved[moved] = True
        held = cells.slots_in(self._arena.blocks, self._code_bytes)[_ranges(self._firsts, counts)]
        found, edges = np.flatnonzero(is_moved[held]), cells.first_blocks(self.sizes) * BLOCK_ROWS
        homes = edges.searchsorted(found, "right") - 1
        return homes, found - edges[homes]

    def following(self, layers: Layers) -> "FreshCells":
        """The same with the later deltas of those layers. Each cell that changes moves to new blocks."""
        deltas = layers.deltas[self.deltas :]
        entries, is_current = layers.entries_of(deltas)
        void_cells, void_places = self._void(deltas, len(layers.states))
        added = np.bincount(entries["cell"], minlength=len(self.sizes))
        after = copy.copy(self)
        after._states = layers.states
        after.deltas, after.sizes, after._firsts = len(layers.deltas), self.sizes + added, self._firsts.copy()
        is_changed, had, needs = added > 0, _blocks_for(self.sizes), _blocks_for(after.sizes)
        is_changed[void_cells] = True
        if (start := self._arena.take(int(needs[is_changed].sum()))) is None:
            after._arena, is_changed = _Arena(_ROOM * int(needs.sum()), self._code_bytes), needs > 0
            start = after._arena.take(int(needs.sum())) or 0
        blocks, had, needs = after._arena.blocks, had[is_changed], needs[is_changed]
        firsts = after._firsts[is_changed] = start + needs.cumsum() - needs
        sources = np.zeros(needs.sum(), np.int64)
        sources[_ranges(firsts - start, had)] = _ranges(self._firsts[is_changed], had)
        if had.any():
            older = self._arena.blocks[: sources.max() + 1]  # NumPy copies twice if the two might overlap
            older.take(sources, 0, blocks[start : start + len(sources)], "clip")
        cells.clear_blocks(blocks, _ranges(firsts + had, needs - had), self._code_bytes)
        order = entries["cell"].astype(np.min_scalar_type(len(added))).argsort(kind="stable")
        places = _ranges(after._firsts * BLOCK_ROWS + self.sizes, added)
        kept = is_current[order]
        cells.put_rows(blocks, places[kept], entries.take(order[kept]))
        cells.clear_rows(blocks, after._firsts[void_cells] * BLOCK_ROWS + void_places, self._code_bytes)
        return after
