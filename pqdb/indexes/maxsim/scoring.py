"""One query's MaxSim with given rows: exactly, or as their codes estimate it."""

import contextlib
from typing import Any

import numpy as np

from pqdb.indexes.maxsim.structs import CODEWORDS, VECTORS_AT_ONCE, Columns, Tables, group_size
from pqdb.indexes.maxsim.view import MatrixView
from pqdb.kernels.abi import FAR, aligned, aligned_copy
from pqdb.kernels.loader import kernel
from pqdb.quantize.codec import lengths_of
from pqdb.quantize.linear import padded, rounded_to_bytes
from pqdb.store.transaction import Transaction
from pqdb.values.forms import FLOAT32, FORMS

_MEASURE, _FILL_TABLES = "indexes.maxsim.kernels.measure", "indexes.maxsim.kernels.fill_tables"
_GATHER, _REFINE = "indexes.maxsim.kernels.gather", "indexes.maxsim.kernels.refine"
_VALUES_AT_ONCE = 1 << 20  # that one call measures: decoded ones stay in cache, and Ctrl-C is prompt
_LOOK_UPS_AT_ONCE = 1 << 26
NO_LOCK = contextlib.nullcontext()


def _in_groups(vectors: np.ndarray) -> np.ndarray:
    """[groups][dim][group size], with zeros in the unused lanes."""
    size = group_size()
    return aligned_copy(padded(vectors, size).reshape(-1, size, vectors.shape[1]).transpose(0, 2, 1))


def _at_unit_length(vectors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return vectors / np.where(lengths > 0, lengths, 1).astype(np.float32)[:, None]


class Exact:
    """Threads that share the transaction pass a lock, under which it is read."""

    def __init__(self, txn: Transaction, index: MatrixView, query: np.ndarray, lock: Any = NO_LOCK) -> None:
        self._txn, self._index, self._lock, self._length = txn, index, lock, len(query)
        shape, self._metric = index.shape, index.shape.measure
        if self._metric.normalises:
            query = _at_unit_length(query, lengths_of(query))
        with lock:
            self._codec = index.space.codec(txn) if shape.is_compressed else None
        if self._codec is not None:  # whose rows are measured along its own axes
            query = self._codec.rotation.forth(query)
        values, dim = _in_groups(query), query.shape[1]
        self._lanes = len(values) * group_size()
        self._rows_at_once = 1 + int(_VALUES_AT_ONCE / dim / index.mean_length)
        self._columns = Columns(
            dim=dim,
            metric=self._metric.code,
            form=FLOAT32 if shape.is_compressed else FORMS[shape.keep].code,
            row_bytes=4 * dim if shape.is_compressed else shape.row_bytes,
            groups=len(values),
            values=values,
            scratch=np.empty(VECTORS_AT_ONCE * dim, np.float32),
        )

    def __call__(self, slots: np.ndarray) -> np.ndarray:
        """float64, for slots that have a matrix."""
        scores, step = np.empty(len(slots)), self._rows_at_once
        for start in range(0, len(slots), step):
            best = self._best(slots[start : start + step])[:, : self._length].astype(np.float64)
            scores[start : start + step] = (best if self._metric.is_product else -np.sqrt(-best)).sum(axis=1)
        return scores

    def _best(self, slots: np.ndarray) -> np.ndarray:
        with self._lock:
            stored = self._index.pieces(self._txn, slots)
        row_bytes = self._index.shape.row_bytes
        rows = [row for row, own in enumerate(stored) for _ in own]
        pieces = [piece for own in stored for piece in own]
        lengths = [len(piece) // row_bytes for piece in pieces]
        if self._codec is None:
            addresses: Any = [np.frombuffer(piece, np.uint8).ctypes.data for piece in pieces]
        else:
            codes = np.frombuffer(b"".join(pieces), np.uint8).reshape(-1, row_bytes)
            points = self._codec.decode_points(codes)
            addresses = points.ctypes.data + points.strides[0] * np.cumsum([0, *lengths[:-1]])
        best = np.full((len(slots), self._lanes), -FAR, np.float32)
        table = np.array([addresses, lengths, rows], np.int64).T.copy()
        kernel(_MEASURE)(self._columns, table, len(table), best)
        return best


class Estimates:
    """For a trained space. A row that has no codes is estimated at infinity, so that it is measured."""

    def __init__(self, txn: Transaction, index: MatrixView, query: np.ndarray, lock: Any = NO_LOCK) -> None:
        with lock:
            model, blocks = index.model(txn), index.code_addresses(txn)
        books, size, lengths = model.for_kernels, group_size(), lengths_of(query)
        units = _at_unit_length(query, lengths)
        if model.normalises:
            lengths = np.ones(len(query))
        # Weights of at most 1 keep the kernels' sums in range, whatever the vectors' lengths.
        longest = float(lengths.max()) or 1.0
        weights = (lengths / longest).astype(np.float32)
        summed = np.einsum("i,ij->j", weights, units)
        self._gain = longest / model.scale
        self._base = longest * float(np.einsum("i,i", summed, model.centre))
        wide = np.zeros((len(query) + -len(query) % size, model.width), np.float32)
        wide[: len(query), : model.dim] = units
        (small, steps), groups = rounded_to_bytes(wide), len(wide) // size
        quads = small.view(np.int32).reshape(groups, size, -1).transpose(0, 2, 1)
        self._rows_at_once = 1 + int(_LOOK_UPS_AT_ONCE / (groups * index.mean_length * books.subspaces))
        self._tables = Tables(
            model=books,
            groups=groups,
            small=aligned_copy(quads).view(np.int8),
            small_steps=steps,
            small_sums=small.sum(axis=1, dtype=np.float32),
            rotated=_in_groups(model.rotated(units)),
            weights=padded(weights, size),
            summed=padded(summed, 16),
            blocks=blocks,
            cells=aligned(len(wide) * books.cells, np.uint8),
            codes=aligned(len(wide) * books.subspaces * CODEWORDS, np.uint16),
        )
        kernel(_FILL_TABLES)(self._tables)

    def by_centroids(self, slots: np.ndarray) -> np.ndarray:
        return self._scores(_GATHER, slots)

    def by_codes(self, slots: np.ndarray) -> np.ndarray:
        return self._scores(_REFINE, slots)

    def _scores(self, name: str, slots: np.ndarray) -> np.ndarray:
        found = np.empty(len(slots), np.float32)
        for start in range(0, len(slots), self._rows_at_once):
            some = slots[start : start + self._rows_at_once]
            kernel(name)(self._tables, some, len(some), found[start:])
        scores = found.astype(np.float64) * self._gain + self._base
        scores[found > FAR / 2] = np.inf
        return scores
