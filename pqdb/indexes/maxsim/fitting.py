"""Choosing a model's size, and fitting it to a sample of rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pqdb.indexes.maxsim.matrices import in_batches, split_like
from pqdb.indexes.maxsim.model import Model
from pqdb.indexes.maxsim.state import State
from pqdb.indexes.maxsim.structs import CODEWORDS
from pqdb.quantize.codec_training import FEWEST_AVERAGED
from pqdb.quantize.linear import robust_frame, rounded_to_bytes
from pqdb.quantize.lloyd import coarse_cells
from pqdb.quantize.product import fit_codebooks
from pqdb.quantize.rotation import balanced_axes
from pqdb.rows.compression import allowance
from pqdb.rows.head import Shape
from pqdb.rows.index import Progress

FEWEST_SAMPLES = 256
_CELLS_A_ROOT, _MOST_AUTOMATIC_CELLS = 4, 8192  # times the square root of the number of vectors
_SAMPLES_A_CELL, _SAMPLES_FOR_CODEBOOKS = 32, 16_384
_SHARES = (0.25, 0.5, 1.0, 1.0)  # of the sample, in each iteration for the centroids
_FEWEST_SOURCES = 3  # rows behind a centroid, so that none gives a row away after its deletion
_USUAL_SUBSPACES, _FEWEST_SUBSPACES, _LEAST_DEPTH = 32, 4, 4
CELL_BYTES = 2
_CODEBOOK_ITERATIONS = 8
_SAMPLES_AN_AXIS, _LONGEST_ROTATION = 16, 1024  # past that width, every query would pay too much for it
_FRAME_SAMPLES = 2048
_HELD_OUT = 8  # one row in so many has no part in the centroids, and shows how well they suit new rows
_MISFIT = 1.2  # times the error that nearly all of those rows keep within
_ROUNDING = 1e-3  # the most error that an offset's own rounding leaves


def cell_count(state: State) -> int:
    automatic = min(round(_CELLS_A_ROOT * math.sqrt(state.vectors)), _MOST_AUTOMATIC_CELLS)
    return max(1, min(state.nlist or automatic, state.vectors // _SAMPLES_A_CELL))


def sample_size(state: State) -> int:
    """In vectors."""
    return max(_SAMPLES_A_CELL * cell_count(state), _SAMPLES_FOR_CODEBOOKS) * _HELD_OUT // (_HELD_OUT - 1)


def subspace_count(state: State, shape: Shape, rows: int) -> int:
    """Under `compress`, the codes get the bytes that the stored vectors and the rows' offsets leave."""
    count = min(_USUAL_SUBSPACES, -(-shape.dim // _LEAST_DEPTH))
    if shape.is_compressed and shape.compress:
        taken = shape.code_bytes + CELL_BYTES + shape.dim * rows / state.vectors
        count = min(count, max(_FEWEST_SUBSPACES, int(allowance(shape.dim, shape.compress) - taken)))
    return state.subspaces or count


def _shuffled(frame: Model, matrices: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Their vectors without their rows' means, in random order, and the number of each one's row."""
    lengths = [len(each) for each in matrices]
    places = split_like(np.random.default_rng(0).permutation(sum(lengths)), matrices)
    vectors, sources = np.empty((sum(lengths), frame.dim), np.float32), np.empty(sum(lengths), np.int64)
    for batch in in_batches(matrices):
        vectors[np.concatenate(places[batch])] = frame.points(matrices[batch]).without_means()
    sources[np.concatenate(places)] = np.arange(len(matrices)).repeat(lengths)
    return vectors, sources


def _with_centroids(frame: Model, matrices: Sequence[np.ndarray], cells: int, progress: Progress) -> Model:
    def on_iteration(done: int) -> None:
        progress("clustering", done, len(_SHARES))

    vectors, sources = _shuffled(frame, matrices)
    fit, labels, _ = coarse_cells(
        vectors, min(cells, len(vectors)), _SHARES, np.random.default_rng(0), on_iteration
    )
    pairs = np.unique(labels.astype(np.int64) * len(matrices) + sources)
    is_shared = np.bincount(pairs // len(matrices), minlength=len(fit.codebook)) >= _FEWEST_SOURCES
    centroids = fit.codebook[is_shared] if is_shared.any() else np.zeros((1, frame.dim), np.float32)
    codes, steps = rounded_to_bytes(centroids)
    return replace(frame, centroid_codes=codes, centroid_steps=steps)


def fit(
    matrices: Sequence[np.ndarray], normalises: bool, cells: int, subspaces: int, progress: Progress
) -> Model:
    """`matrices` are rows, or samples of their vectors, in random order."""
    dim, rng = matrices[0].shape[1], np.random.default_rng(0)
    some = np.concatenate([each[: 1 + _FRAME_SAMPLES // len(matrices)] for each in matrices[:_FRAME_SAMPLES]])
    to_come = np.empty(0)
    frame = Model(normalises, *robust_frame(some, normalises), to_come, to_come, to_come)
    held = len(matrices) // _HELD_OUT
    model = _with_centroids(frame, matrices[held:], cells, progress)

    # The held-out rows come first, so the codebooks mostly learn from residuals like those of new rows.
    enough = int(np.cumsum([len(each) for each in matrices]).searchsorted(_SAMPLES_FOR_CODEBOOKS)) + 1
    coarse = model.coarse(model.points(matrices[: max(held, enough)]))
    residuals = rng.permutation(coarse.residuals)[:_SAMPLES_FOR_CODEBOOKS]
    if dim <= _LONGEST_ROTATION and len(residuals) >= _SAMPLES_AN_AXIS * dim:
        model = replace(model, rotation=balanced_axes(residuals, subspaces))
    codewords = max(1, min(CODEWORDS, len(residuals) // FEWEST_AVERAGED))
    codebooks, distortions = fit_codebooks(
        model.rotated(residuals), subspaces, codewords, 0, _CODEBOOK_ITERATIONS
    )
    usual = float(np.quantile(coarse.errors[: held or None], 0.99))
    distortion = distortions[-1] / model.scale**2
    return replace(
        model, codebooks=codebooks, misfit_error=_MISFIT * usual + _ROUNDING, distortion=distortion
    )
