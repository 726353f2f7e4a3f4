"""Copies of the coded rows' entries, found by slot, for estimating rows that no scan of cells has met.

A row in two cells has the finer of its entries here.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.layers import Layers
from pqdb.kernels.abi import entry_dtype


def _no_entries(count: int, code_bytes: int) -> np.ndarray:
    """With cell -1 and the highest gain, and one to spare, since the kernel reads past an entry's end."""
    dtype = entry_dtype(code_bytes)
    return np.full((count + 1) * dtype.itemsize, 255, np.uint8).view(dtype)


def _keep_finer(table: np.ndarray, places: np.ndarray, entries: np.ndarray) -> None:
    """A smaller gain means a shorter residual, and so a smaller error."""
    whole = np.dtype((np.void, table.itemsize))  # copied many times faster than field by field
    while (is_finer := entries["gain"] < table["gain"][places]).any():
        places, entries = places[is_finer], entries.compress(is_finer)
        table.view(whole)[places] = entries.view(whole)


def merged_table(parts: Iterable[np.ndarray], slots: int, code_bytes: int) -> np.ndarray:
    """A generation's entries, each at its slot."""
    table = _no_entries(slots, code_bytes)
    for entries in parts:
        _keep_finer(table, entries["slot"], entries)
    return table


class FreshEntries(NamedTuple):
    """Those of the deltas, kept apart so that a flush need not copy the generation's."""

    deltas: int
    table: np.ndarray  # a void entry keeps its place
    places: np.ndarray  # int32: where each fresh slot is in the table

    @classmethod
    def none(cls, code_bytes: int) -> "FreshEntries":
        return cls(0, _no_entries(0, code_bytes), np.empty(0, np.int32))

    def following(self, layers: Layers) -> "FreshEntries":
        """The same with the later deltas of those layers."""
        entries, is_current = layers.entries_of(layers.deltas[self.deltas :])
        entries, old = entries.compress(is_current), self.table[:-1]
        slots, numbers = np.unique(entries["slot"], return_inverse=True)
        new = _no_entries(len(slots), entries.dtype["code"].shape[0])
        _keep_finer(new, numbers, entries)
        places = np.zeros(len(layers.states), np.int32)
        places[: len(self.places)], places[slots] = self.places, len(old) + np.arange(len(slots))
        table = np.concatenate([old.view(np.uint8), new.view(np.uint8)]).view(new.dtype)
        return FreshEntries(len(layers.deltas), table, places)
