"""Taking deleted rows out of a model's centroids.

The centroid of a small cell is all but one of its rows, and that of a cell whose rows have gone still
describes them. Such a centroid gives itself away by lying off the mean of the rows that remain. So it is
moved to that mean, and its cell is coded again.
"""

from collections.abc import Callable, Iterator

import numpy as np

from pqdb.indexes.ivfpq.view import IndexView
from pqdb.quantize.linear import squared_norms
from pqdb.quantize.model import Model
from pqdb.store.transaction import Transaction

# A mean of n rows lies off by 1 / n of their squared spread, so a centroid that stays averages ten or more.
_MOST_OFF = 0.1
_COORDINATES_AT_ONCE = 1 << 21
Entries = Callable[[], Iterator[np.ndarray]]  # a pass over the entries of the rows that remain


class Refit:
    """A model for the rows that remain, and the means to bring their entries into line with it."""

    def __init__(self, txn: Transaction, index: IndexView, remaining: Entries) -> None:
        self._txn, self._space, model = txn, index.space, index.model(txn)
        self._step = 1 + _COORDINATES_AT_ONCE // index.space.dim
        sizes = sum(np.bincount(each["cell"], minlength=len(model.centroids)) for each in remaining())
        is_empty, centroids = np.equal(sizes, 0), model.centroids.copy()
        self._is_moved = is_empty
        # Without their vectors, rows cannot be coded again without changing.
        if (index.state.rewritten or index.space.changed()) and index.space.form.has_vectors:
            members = _members(remaining, index.state.slots, self._step)
            self._is_moved = _lies_off(model, members)
            sums, counts = np.zeros(centroids.shape), np.zeros(len(centroids))
            for entries in members():
                entries = entries.compress(self._is_moved[entries["cell"]])
                _add_by_cell(sums, entries["cell"], model.rotate(model.place(self._vectors(entries))))
                counts += np.bincount(entries["cell"], minlength=len(counts))
            is_empty = self._is_moved & (counts == 0)
            centroids[counts > 0] = sums[counts > 0] / counts[counts > 0, None]
        # An empty cell doubles another. At the origin it would be near to every query, and be scanned first.
        centroids[is_empty] = np.resize(centroids[~is_empty], centroids[is_empty].shape)
        self.model = model.with_centroids(np.flatnonzero(self._is_moved), centroids[self._is_moved])

    def _vectors(self, entries: np.ndarray) -> np.ndarray:
        return self._space.read_stored(self._txn, entries["slot"].astype(np.int64))

    def recode(self, entries: np.ndarray) -> None:
        """In place."""
        moved = np.flatnonzero(self._is_moved[entries["cell"]])
        for start in range(0, len(moved), self._step):
            some = moved[start : start + self._step]
            entries[some] = self.model.recode(self._vectors(entries[some]), entries[some])


def _members(remaining: Entries, slots: int, step: int) -> Entries:
    """Of a row in two cells, only the entry in the nearer one, which has the smaller gain."""
    least_gains = np.full(slots, np.iinfo(np.uint16).max, np.uint16)
    for entries in remaining():
        np.minimum.at(least_gains, entries["slot"], entries["gain"])

    def members() -> Iterator[np.ndarray]:
        for entries in remaining():
            entries = entries.compress(entries["gain"] == least_gains[entries["slot"]])
            yield from (entries[start : start + step] for start in range(0, len(entries), step))

    return members


def _add_by_cell(sums: np.ndarray, cells: np.ndarray, rows: np.ndarray) -> None:
    """It is quickest where the rows of a cell lie together."""
    if len(cells):
        starts = np.flatnonzero(np.diff(cells, prepend=-1))
        np.add.at(sums, cells[starts], np.add.reduceat(rows, starts))


def _lies_off(model: Model, members: Entries) -> np.ndarray:
    """For each cell, whether its centroid lies off its rows' mean, as far as their codes tell."""
    count = len(model.centroids)
    sums, energies, sizes = np.zeros(model.centroids.shape), np.zeros(count), np.zeros(count)
    for entries in members():
        residuals = model.decode_residuals(entries)
        _add_by_cell(sums, entries["cell"], residuals)
        energies += np.bincount(entries["cell"], squared_norms(residuals), count)
        sizes += np.bincount(entries["cell"], minlength=count)
    return (sizes == 0) | (squared_norms(sums) > _MOST_OFF * energies * sizes)
