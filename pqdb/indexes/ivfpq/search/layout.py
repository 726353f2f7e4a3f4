"""A model and its cells, arranged as the search kernel reads them."""

from typing import Any

import numpy as np

from pqdb.indexes.ivfpq.kernels.graph_structs import WALK_ROOM
from pqdb.indexes.ivfpq.kernels.structs import (
    ABSENT,
    FRESH,
    MERGED,
    SAMPLE,
    SIZE,
    TRAITS,
    Centroids,
    Index,
    Rows,
)
from pqdb.indexes.ivfpq.nodes import node_bytes
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels import cpu
from pqdb.kernels.abi import FAR, aligned_copy, from_bfloat16
from pqdb.quantize.linear import padded, rounded_to_bytes, squared_norms
from pqdb.quantize.model import TINY, Model
from pqdb.store.transaction import Transaction

# Under dot, a cell is ranked by its centroid's score plus this many deviations of its rows' scores.
_DEVIATIONS = 5.0
_ROUNDING = 3e-3  # of a residual's energy: what gains and tables lose, however good the codes
_SPREAD_SHARE = 0.25  # of two cells equally near, the tighter holds more neighbours for each row scanned
_MOST_MOVED = 0.07  # by rounding a query before its rotation, as a share of a tight cell's spread
_FEWEST_FOR_NIBBLES = 100_000  # bytes of centroids; fewer take a search under half a microsecond
_MOST_ROUNDED = 0.05  # of a cell's squared spread, that nibbles may move its centroid by, for nine in ten


def _widened(matrix: np.ndarray, multiple: int) -> np.ndarray:
    return padded(matrix.T, multiple).T


def in_nibbles(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of numbers within 120 of 0, eight to four bytes; and what the kernel will read for each.

    It takes the last four from the bytes as they are, and the first four after shifting each pair of bytes
    left by a nibble. So each is read with the nibble below it as its low bits, which rounding allows for.
    """
    wanted = values.reshape(len(values), -1, 2, 2, 2)  # which quad, which word, which byte
    read, words = np.empty(wanted.shape, np.int8), np.zeros(wanted[:, :, 0, :, 0].shape, np.uint16)
    below = np.zeros(words.shape, np.int8)
    for place in range(4):
        own = np.s_[:, :, place & 1, :, place >> 1]
        nibbles = np.rint((wanted[own] - below) / np.float32(16)).clip(-8, 7).astype(np.int8)
        read[own], below = 16 * nibbles + below, nibbles & 15
        words |= below.astype(np.uint16) << 4 * place
    return words.view(np.int8).reshape(len(values), -1), read.reshape(values.shape)


def _interleaved(rows: np.ndarray) -> np.ndarray:
    """int8 rows as [rows / 64][quads][64][4]."""
    rows = padded(rows, 64)
    return aligned_copy(rows.view(np.int32).reshape(len(rows) // 64, 64, -1).transpose(0, 2, 1)).view(np.int8)


def _table(
    stored: np.ndarray, read: np.ndarray, units: np.ndarray, steps: np.ndarray, biases: np.ndarray
) -> Centroids:
    return Centroids(
        has_nibbles=stored is not read,
        columns=_interleaved(stored),
        units=aligned_copy(padded(units, 64)),
        steps=aligned_copy(padded(-2 * steps, 64)),
        sums=aligned_copy(padded(read.sum(axis=1, dtype=np.float32), 64)),
        biases=aligned_copy(padded(biases, 64, FAR)),
    )


def _tables(model: Model, energies: np.ndarray, leanings: np.ndarray) -> tuple[Centroids, Centroids]:
    """Exact centroids, and those to rank by. A cell's score is its squared distance plus its leaning."""
    small, centroids = _widened(model.cell_codes, 8), _widened(model.centroids, 8)
    pull, ones = model.is_euclidean, np.ones(small.shape[1], np.float32)
    fine = _table(small, small, ones, model.cell_steps, pull * squared_norms(centroids) + leanings)
    if small.nbytes < _FEWEST_FOR_NIBBLES:
        return fine, fine
    units = np.sqrt(np.square(centroids).mean(axis=0)) + TINY
    steps = np.abs(scaled := centroids / units).max(axis=1) / np.float32(120) + TINY
    stored, read = in_nibbles(scaled / steps[:, None])
    rounded = read * steps[:, None] * units
    errors = squared_norms(rounded - centroids)
    if np.count_nonzero(errors > _MOST_ROUNDED * energies) > len(errors) / 10:
        return fine, fine
    return fine, _table(stored, read, units, steps, pull * (squared_norms(rounded) - errors) + leanings)


def _coarsest_step(model: Model) -> float:
    """Rounding to a step moves a coordinate by the step over the root of 12, on average.

    It is 0 where bytes are no faster, and where estimates are returned as distances.
    """
    if model.rotation is None or model.faithful or cpu.simd() not in ("avx512", "avx2"):
        return 0.0
    tight = np.sort(model.spreads)[len(model.spreads) // 10]
    return float(_MOST_MOVED * tight * (12 / len(model.centre)) ** 0.5)


def _model_fields(model: Model) -> dict[str, Any]:
    (cells, width), pairs = model.centroids.shape, 8 // model.bits
    energies = np.maximum(model.spreads**2, np.float32(1e-12))
    if not model.is_euclidean:
        leanings = -2 * _DEVIATIONS / width**0.5 * model.spreads
    else:
        leanings = _SPREAD_SHARE * energies
    mean_shifts = (model.is_euclidean) * energies - leanings
    fine, ranking = _tables(model, energies, leanings)
    fields = {
        "centre": padded(model.centre, 16),
        "centroids": _widened(model.cell_codes, 64),
        "traits": np.stack([energies, mean_shifts, 0 * energies, -2 * model.cell_steps], axis=1),
        "columns": padded(np.maximum(model.columns, 0), pairs),
        "codebooks": padded(-2 * model.codebooks, pairs).transpose(0, 2, 1),
    }
    if model.rotation is not None:
        rotation = padded(_widened(model.rotation, 64), 2)
        fields["rotation"] = rotation.reshape(len(rotation), -1, 64).transpose(1, 0, 2)
        axes, axis_steps = rounded_to_bytes(from_bfloat16(model.rotation).T)
        fields["small_rotation"] = _interleaved(_widened(axes, 8))
        fields["rotation_sums"] = padded(axes.sum(axis=1, dtype=np.float32), 64)
        fields["rotation_steps"] = padded(axis_steps, 64)
    return {name: aligned_copy(array) for name, array in fields.items()} | {
        "scale": model.scale,
        "rotated": model.rotation is not None,
        "width": fields["centroids"].shape[1],
        "cells": cells,
        "quads": (width + -width % 8) // 4,
        "fine_centroids": fine,
        "ranking_centroids": ranking,
        "coarsest_step": _coarsest_step(model),
        "subspaces": len(fields["codebooks"]),
        "subspace_dim": model.codebooks.shape[2],
        "codewords": model.codebooks.shape[1],
        "code_bytes": model.code_bytes,
        "mean_energy": float(energies.mean()),
        "spilled": model.spills,
        "worst_error": model.worst_error,
    }


def kernel_index(txn: Transaction, index: IndexView, by_slot: bool) -> Index:
    def build() -> Index:
        fields = index.remember("model", "fields", lambda: _model_fields(index.model(txn)))
        merged, fresh = index.merged_cells(txn).spans, index.fresh_cells(txn)
        sizes = merged[:, 1] + fresh[:, 1]
        built = Index(**fields, merged=merged, fresh=fresh, last_state=FRESH if fresh[:, 1].any() else MERGED)
        built.traits = aligned_copy(built.traits)
        built.traits[:, SIZE], sample = sizes, np.ones((SAMPLE, TRAITS), np.float32)
        sample[:, SIZE], sample[: len(sizes)] = 0, built.traits[:SAMPLE]
        sample[:, SIZE] *= max(len(sizes) / SAMPLE, 1)
        built.sample = aligned_copy(sample.T)
        built.code_error = (index.state.figures["error"] + _ROUNDING * built.mean_energy) / index.space.dim
        built.code_count = int(sizes.sum())
        # A route has room for every cell, for a list of every slot, or for a walk and the fresh cells.
        built.blocks = max(built.code_count, index.state.slots + 512) // 64 + 2 * len(sizes)
        built.graph, built.node_bytes = index.graph().for_kernels, node_bytes(built.code_bytes)
        if index.state.graph_slots:
            built.blocks += WALK_ROOM // 64 + 2
        if by_slot:
            nodes, (_, fresh_nodes, built.fresh_places) = index.nodes_by_slot(txn)
            built.nodes, built.fresh_nodes = nodes.view(np.uint8), fresh_nodes.view(np.uint8)
            built.entry_count = len(nodes)
        return built

    return index.remember("layers", ("index", by_slot), build)


def kernel_rows(txn: Transaction, index: IndexView, indexed: bool) -> Rows:
    def build() -> Rows:
        layers = index.layers(txn) if indexed else index.plain_layers(txn)
        if (demand := index.view.stored.demand) is not None and index.state.is_loading:
            demand.note()
        states, overridden = layers.states, index.space.overridden()
        if is_overridden := bool(states[overridden].any()):
            states = states.copy()
            states[overridden] = ABSENT
        return Rows(
            **index.space.kernel_fields(txn),
            states=states,
            all_merged_current=layers.all_merged_current and not is_overridden,
            uncoded_count=len(layers.uncoded),
            uncoded=layers.uncoded,
        )

    return index.view.remember((index.state.owner, "rows", indexed), build)
