"""Giving a generation of cells its graph: from nothing, or from that of the generation before."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from pqdb.indexes.ivfpq import cells, nodes
from pqdb.indexes.ivfpq.graph import linking
from pqdb.indexes.ivfpq.graph.points import PointWriter, bytes_a_point
from pqdb.indexes.ivfpq.graph.screening import NEAR_CELLS, Members
from pqdb.indexes.ivfpq.kernels.graph_structs import DEGREE
from pqdb.indexes.ivfpq.kernels.linking_structs import Points
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.threads import in_chunks
from pqdb.platform.capacity import memory_bytes
from pqdb.quantize.linear import Nearest
from pqdb.quantize.model import Model
from pqdb.rows.index import Progress
from pqdb.store.transaction import Transaction

Reading = Callable[[], AbstractContextManager[tuple[Transaction, IndexView]]]
_FEWEST_EDGES = 3 * DEGREE // 4  # a row that deletions leave with fewer is linked again
_MOST_WIDTH = 500  # wider rows are compared on the axes that the model keeps
_MOST_MEMORY = 0.5  # of what the process may fill
_REGIONS = 64  # of near cells, whose rows are linked together so that their points stay in cache
_COORDINATES_A_READ, _COORDINATES_A_CHUNK = 1 << 22, 1 << 18


def node_table(reading: Reading, directory: cells.Directory, slots: int) -> np.ndarray:
    def entries(segment: int) -> np.ndarray:
        with reading() as (txn, _):
            return directory.entries(txn, segment)

    return nodes.merged_table(map(entries, directory.segments), slots, directory.code_bytes)


def renumbered(edges: np.ndarray, new_slots: np.ndarray, slots: int) -> np.ndarray:
    """For so many slots, the edges between the rows whose new slot is not -1."""
    result, staying = linking.no_edges(slots), np.flatnonzero(new_slots[: len(edges)] >= 0)
    for some in np.array_split(staying, 1 + len(staying) * DEGREE // _COORDINATES_A_CHUNK):
        own, targets = new_slots[some], new_slots[edges[some]]
        result[own] = np.where(targets >= 0, targets, own[:, None])
    return result


def _point_width(model: Model) -> int:
    return len(model.centre) if len(model.centre) <= _MOST_WIDTH else model.centroids.shape[1]


def fits_in_memory(model: Model, slots: int) -> bool:
    """A graph is built in memory. One that could not be would not stay there to be walked, either."""
    own = bytes_a_point(_point_width(model)) + nodes.node_bytes(model.code_bytes)
    return slots * (own + linking.BYTES_A_SLOT) <= _MOST_MEMORY * memory_bytes()


def _read_points(
    reading: Reading, model: Model, is_node: np.ndarray, is_unlinked: np.ndarray
) -> tuple[Points, np.ndarray]:
    """Each slot's point and, if it is unlinked, its nearest cells. Rows that have gone leave both masks."""
    writer, dim = PointWriter(len(is_node), _point_width(model)), len(model.centre)
    near_cells = np.zeros((len(is_node), min(NEAR_CELLS, len(model.centroids))), np.int32)

    def convert(start: int, stop: int) -> None:
        own, placed = slots[start:stop], model.place(vectors[start:stop])
        if _point_width(model) < dim:
            placed = model.rotate(placed)
        writer.put(own, placed)
        wanting = placed[is_unlinked[own]]
        wanting = wanting if _point_width(model) < dim else model.rotate(wanting)
        near_cells[own[is_unlinked[own]]] = model.nearest_cells(wanting, near_cells.shape[1])

    everything = np.flatnonzero(is_node)
    for some in np.array_split(everything, 1 + len(everything) * dim // _COORDINATES_A_READ):
        with reading() as (txn, index):
            is_node[some] = index.space.stored_present(txn)[some]
            slots = some[is_node[some]]
            vectors = index.space.read_stored(txn, slots)
        in_chunks(convert, len(slots), 1 + _COORDINATES_A_CHUNK // dim)
    is_unlinked &= is_node
    return writer.points, near_cells


def build(
    reading: Reading, model: Model, table: np.ndarray, edges: np.ndarray, progress: Progress
) -> np.ndarray:
    """Edges for all the nodes of a table, going on from those that they have.

    A row may be read at a later commit than its node's. It is then in a later delta, which voids the node.
    """
    homes, own = table["cell"], np.arange(len(table), dtype=np.int32)
    is_node = homes >= 0
    is_unlinked = is_node & (np.count_nonzero(edges != own[:, None], axis=1) < _FEWEST_EDGES)
    points, near_cells = _read_points(reading, model, is_node, is_unlinked)
    edges = renumbered(edges, np.where(is_node, own, -1), len(table))
    members = Members.of(own[is_node], homes[is_node], len(model.centroids))
    regions = Nearest(model.centroids[:_REGIONS])(model.centroids)
    rows = members.slots[is_unlinked[members.slots]]
    rows = rows[regions[homes[rows]].argsort(kind="stable")]
    done = 0

    def report(more: int) -> None:
        nonlocal done
        done += more
        progress("linking", done, linking.Linker.STEPS * len(rows))

    linking.Linker(points, edges, report).link(rows, near_cells, members)
    return edges
