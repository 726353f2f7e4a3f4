"""Coded rows by slot, for estimating rows that no scan of cells has met.

A row's *node* has the finer of its entries. Nodes fill whole cache lines or even parts of one.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.kernels.structs import CODE_STEP, NODE_CELL, NODE_GAIN, NODE_OFFSET
from pqdb.indexes.ivfpq.layers import Layers
from pqdb.kernels.abi import aligned

LINE = 64
CODE_BYTES_IN_A_LINE = LINE + NODE_GAIN


def node_bytes(code_bytes: int) -> int:
    needed = code_bytes - NODE_GAIN
    return max(CODE_STEP, 1 << (needed - 1).bit_length()) if needed <= 2 * LINE else needed + -needed % LINE


def node_dtype(code_bytes: int) -> np.dtype:
    size = node_bytes(code_bytes)
    return np.dtype(
        {
            "names": ["code", "gain", "cell", "offset"],
            "formats": [("u1", (code_bytes,)), "<u2", "<i4", "<f4"],
            "offsets": [0, size + NODE_GAIN, size + NODE_CELL, size + NODE_OFFSET],
            "itemsize": size,
        }
    )


def as_bytes(nodes: np.ndarray) -> np.ndarray:
    """A view (nodes, bytes). NumPy copies that much faster than field by field, and with the padding."""
    return nodes.view(np.uint8).reshape(len(nodes), nodes.itemsize)


def no_nodes(count: int, code_bytes: int) -> np.ndarray:
    """With cell -1, and the highest gain."""
    nodes = aligned(count * node_bytes(code_bytes), np.uint8)
    nodes.fill(255)
    return nodes.view(node_dtype(code_bytes))


def nodes_of(entries: np.ndarray) -> np.ndarray:
    nodes = no_nodes(len(entries), entries.dtype["code"].shape[0])
    for name in nodes.dtype.names or ():
        nodes[name] = entries[name]
    return nodes


def keep_finer(table: np.ndarray, places: np.ndarray, entries: np.ndarray) -> None:
    """A smaller gain means a shorter residual, and so a smaller error."""
    while (is_finer := entries["gain"] < table["gain"][places]).any():
        places, entries = places[is_finer], entries.compress(is_finer)
        as_bytes(table)[places] = as_bytes(nodes_of(entries))


def merged_table(parts: Iterable[np.ndarray], slots: int, code_bytes: int) -> np.ndarray:
    """A generation's nodes, each at its slot."""
    table = no_nodes(slots, code_bytes)
    for entries in parts:
        keep_finer(table, entries["slot"], entries)
    return table


class FreshNodes(NamedTuple):
    """Those of the deltas, kept apart so that a flush need not copy the generation's."""

    deltas: int
    table: np.ndarray  # a void node keeps its place
    places: np.ndarray  # int32: where each fresh slot is in the table

    @classmethod
    def none(cls, code_bytes: int) -> "FreshNodes":
        return cls(0, no_nodes(0, code_bytes), np.empty(0, np.int32))

    def following(self, layers: Layers) -> "FreshNodes":
        """The same with the later deltas of those layers."""
        entries, is_current = layers.entries_of(layers.deltas[self.deltas :])
        entries, old = entries.compress(is_current), len(self.table)
        slots, numbers = np.unique(entries["slot"], return_inverse=True)
        table = no_nodes(old + len(slots), entries.dtype["code"].shape[0])
        as_bytes(table)[:old] = as_bytes(self.table)
        keep_finer(table, old + numbers, entries)
        places = np.zeros(len(layers.states), np.int32)
        places[: len(self.places)] = self.places
        places[slots] = old + np.arange(len(slots))
        return FreshNodes(len(layers.deltas), table, places)
