"""Figures about a collection as it is stored, for `info` and `health`, and the record of its trainings."""

import os
from collections import Counter
from typing import Any

import numpy as np

from pqdb.errors import Corrupt
from pqdb.kernels.shapes import MERGED
from pqdb.storage.catalog import Head
from pqdb.storage.view import View
from pqdb.store import keys
from pqdb.store.keys import Kind
from pqdb.store.pages import PAGE_HEADER
from pqdb.store.transaction import Transaction

_PURPOSES = {
    "vectors": (Kind.VECTORS,),
    "ids and metadata": (Kind.RECORDS, Kind.ID_RUNS, Kind.ID_CHUNK, Kind.LIVE),
    "filter columns": (Kind.COLUMN_DIRECTORY, Kind.COLUMNS),
    "codes": (Kind.CELL_DIRECTORY, Kind.CELLS, Kind.DELTA),
    "codebooks and calibration": (Kind.MODEL, Kind.CALIBRATION, Kind.QUERIES, Kind.TRAINING),
    "recent writes": (Kind.TIP, Kind.TAIL, Kind.HEAD),
}


def file_bytes(txn: Transaction) -> int:
    return os.fstat(txn.file).st_size


def trainings(txn: Transaction, view: View) -> list[dict[str, Any]]:
    stored = (txn.load(view.head.number, Kind.TRAINING, n + 1) for n in range(view.head.training_count))
    return [figures for figures in stored if figures is not None]


def discard_damaged_history(txn: Transaction, head: Head) -> None:
    """Training cannot rebuild earlier figures or tuning queries, so it gives up those that are damaged."""
    for number in range(1, head.training_count + 1):
        try:
            txn.load(head.number, Kind.TRAINING, number)
        except Corrupt:
            txn.save(head.number, Kind.TRAINING, number, None)
    try:
        if head.has_queries:
            txn.load(head.number, Kind.QUERIES)
    except Corrupt:
        head.has_queries = False
        txn.delete_numbers(head.number, Kind.QUERIES)


def code_use(txn: Transaction, view: View) -> tuple[np.ndarray, np.ndarray]:
    """How many current codes each cell holds, and how often each codeword of each subspace is used."""
    if not view.head.model:
        return np.zeros(0, np.int64), np.zeros((0, 0), np.int64)
    model, directory, layers = view.model(txn), view.sealed.directory(txn), view.sealed.layers(txn)
    sizes, use = np.zeros(len(model.centroids), np.int64), np.zeros(model.codebooks.shape[:2], np.int64)

    def add(entries: Any) -> None:
        sizes[:] += np.bincount(entries["cell"], minlength=len(sizes))
        places = model.unpack_codes(entries) + np.arange(model.subspaces) * model.codebooks.shape[1]
        use[:] += np.bincount(places.ravel(), minlength=use.size).reshape(use.shape)

    add(layers.fresh)
    for segment in directory.segments:
        entries = directory.entries(txn, segment)
        add(entries.compress(layers.states[entries["slot"]] == MERGED))
    return sizes, use


def disk_use(txn: Transaction, view: View) -> dict[str, int]:
    purpose_of: dict[int, str] = {kind: purpose for purpose, kinds in _PURPOSES.items() for kind in kinds}
    used = Counter(dict.fromkeys([*_PURPOSES, "other collections"], 0))
    for key, value in txn.raw.cursor():
        collection, kind, _, _ = keys.split(key)
        size = PAGE_HEADER + len(value)
        size += -size % txn.page_size if size > txn.page_size // 2 else 0
        if collection:
            used[purpose_of.get(kind, "") if collection == view.head.number else "other collections"] += size
    return {**used, "free and overhead": max(0, file_bytes(txn) - used.total())}
