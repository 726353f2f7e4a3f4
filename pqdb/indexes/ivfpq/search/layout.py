"""A model and its cells, arranged as the search kernel reads them."""

from typing import Any

import numpy as np

from pqdb.indexes.ivfpq.kernels.shapes import ABSENT, Index, Rows
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels import cpu
from pqdb.kernels.shapes import FAR, aligned_copy, from_bfloat16
from pqdb.quantize.linear import padded, rounded_to_bytes, squared_norms
from pqdb.quantize.model import Model
from pqdb.store.transaction import Transaction

# Under dot, a cell is ranked by its centroid's score plus this many deviations of its rows' scores.
_DEVIATIONS = 5.0
_ROUNDING = 3e-3  # of a residual's energy: what gains and tables lose, however good the codes
_SPREAD_SHARE = 0.25  # of two cells equally near, the tighter holds more neighbours for each row scanned
_MOST_MOVED = 0.07  # by rounding a query before its rotation, as a share of a tight cell's spread


def _widened(matrix: np.ndarray, multiple: int) -> np.ndarray:
    return padded(matrix.T, multiple).T


def _in_quads(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 vectors as the kernel's `byte_products` reads them, and the sum of each."""
    columns = padded(_widened(columns, 8), 64)
    quads = columns.view(np.int32).reshape(len(columns) // 64, 64, -1).transpose(0, 2, 1)
    return np.ascontiguousarray(quads).view(np.int8), columns.sum(axis=1, dtype=np.float32)


def _coarsest_step(model: Model) -> float:
    """Rounding to a step moves a coordinate by the step over the root of 12, on average.

    It is 0 where bytes are no faster, and where estimates are returned as distances.
    """
    if model.rotation is None or model.faithful or cpu.simd() not in ("avx512", "avx2"):
        return 0.0
    tight = np.sort(model.spreads)[len(model.spreads) // 10]
    return float(_MOST_MOVED * tight * (12 / len(model.centre)) ** 0.5)


def _model_fields(model: Model) -> dict[str, Any]:
    cells, width = model.centroids.shape
    small, steps = model.cell_codes, model.cell_steps
    energies = np.maximum(model.spreads**2, np.float32(1e-12))
    if model.metric == "dot":
        biases = -2 * _DEVIATIONS / width**0.5 * model.spreads
        mean_shifts = -biases
    else:
        biases = squared_norms(model.centroids) + _SPREAD_SHARE * energies
        mean_shifts = (1 - _SPREAD_SHARE) * energies
    quads, sums = _in_quads(small)
    pairs = 8 // model.bits
    fields = {
        "centre": padded(model.centre, 16),
        "centroids": _widened(small, 64),
        "small_centroids": quads,
        "centroid_steps": padded(-2 * steps, 64),
        "centroid_sums": sums,
        "centroid_biases": padded(biases, 64, FAR),
        "energies": padded(energies, 16, 1),
        "mean_shifts": padded(mean_shifts, 16),
        "columns": padded(np.maximum(model.columns, 0), pairs),
        "codebooks": padded(-2 * model.codebooks, pairs).transpose(0, 2, 1),
    }
    if model.rotation is not None:
        rotation = padded(_widened(model.rotation, 64), 2)
        fields["rotation"] = rotation.reshape(len(rotation), -1, 64).transpose(1, 0, 2)
        axes, axis_steps = rounded_to_bytes(from_bfloat16(model.rotation).T)
        fields["small_rotation"], fields["rotation_sums"] = _in_quads(axes)
        fields["rotation_steps"] = padded(axis_steps, 64)
    return {name: aligned_copy(array) for name, array in fields.items()} | {
        "scale": model.scale,
        "rotated": model.rotation is not None,
        "width": fields["centroids"].shape[1],
        "cells": cells,
        "quads": quads.shape[1],
        "coarsest_step": _coarsest_step(model),
        "subspaces": len(fields["codebooks"]),
        "subspace_dim": model.codebooks.shape[2],
        "codewords": model.codebooks.shape[1],
        "code_bytes": model.code_bytes,
        "spilled": model.spills,
        "worst_error": model.worst_error,
    }


def kernel_index(txn: Transaction, index: IndexView, by_slot: bool) -> Index:
    def build() -> Index:
        fields = index.remember("model", "fields", lambda: _model_fields(index.model(txn)))
        merged, fresh = index.merged_cells(txn).spans, index.fresh_cells(txn)
        sizes = merged[:, 1] + fresh[:, 1]
        built = Index(**fields, merged=merged, fresh=fresh, sizes=padded(sizes.astype(np.float32), 16))
        rounding = _ROUNDING * float(np.mean(np.square(index.model(txn).spreads)))
        built.code_error = (index.state.figures["error"] + rounding) / index.space.dim
        built.code_count = int(sizes.sum())
        # A route has room for every cell, or for a list of every slot.
        built.blocks = max(built.code_count, index.state.slots + 512) // 64 + 2 * len(sizes)
        if by_slot:
            entries = index.entries_by_slot(txn)
            built.entries, built.entry_count = entries.view(np.uint8), len(entries) - 1
        return built

    return index.remember("layers", ("index", by_slot), build)


def kernel_rows(txn: Transaction, index: IndexView, indexed: bool) -> Rows:
    def build() -> Rows:
        layers = index.layers(txn) if indexed else index.plain_layers(txn)
        if (demand := index.view.stored.demand) is not None and index.state.is_loading:
            demand.note()
        states = layers.states
        if overridden := [slot for slot in index.space.changed() if slot < len(states) and states[slot]]:
            states = states.copy()
            states[overridden] = ABSENT
        return Rows(
            **index.space.kernel_fields(txn),
            states=states,
            all_merged_current=layers.all_merged_current and not overridden,
            uncoded_count=len(layers.uncoded),
            uncoded=layers.uncoded,
        )

    return index.view.remember((index.state.owner, "rows", indexed), build)
