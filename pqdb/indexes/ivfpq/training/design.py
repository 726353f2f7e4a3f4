"""Fitting a model to a sample: cells, rotation and codebooks, each option kept only if it measures better."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from pqdb.errors import Error
from pqdb.indexes.ivfpq.training import shape
from pqdb.indexes.ivfpq.training.policy import SAMPLES_A_CODEWORD
from pqdb.indexes.ivfpq.training.sample import Sample
from pqdb.kernels.abi import to_bfloat16
from pqdb.quantize import rotation
from pqdb.quantize.linear import (
    centred,
    multiply,
    robust_frame,
    rounded_to_bytes,
    row_dots,
    squared_norms,
    tiled,
)
from pqdb.quantize.lloyd import coarse_cells
from pqdb.quantize.model import MISFIT_FACTOR, TINY, Model
from pqdb.quantize.product import decode_codes, encode_rows, fit_codebooks, random_start, split_columns
from pqdb.rows.index import Progress
from pqdb.values.metrics import METRICS

_SHARES = (0.25, 0.25, 0.5, 0.5, 1.0, 1.0)  # of the sample, in each iteration for the cells
_ALONG_WEIGHTS = (1.0, 3.0, 9.0)  # tried under dot
_PILOT, _HELD_OUT = 4096, 1024
_WORTH_ROTATING = 0.97  # the most that a rotation's error may be, against none
_WORTH_REFINING = 200_000  # rows, from which refining the rotation is a small part of training


def _placed(
    sample: Sample, count: int, centre: Callable[[np.ndarray], np.ndarray], axes: np.ndarray | None
) -> np.ndarray:
    if axes is None:
        return sample.points(slice(count), centre, sample.settings.dim)
    matrix, width = tiled(axes.T), axes.shape[1]
    return sample.points(slice(count), lambda vectors: multiply(centre(vectors), matrix, width), width)


def _fit_shapes(shapes: np.ndarray, subspaces: int, bits: int) -> tuple[np.ndarray, list[float], float]:
    """Codebooks, their distortion by iteration, and their error on shapes that they have not seen."""
    held = min(_HELD_OUT, max(1, (len(shapes) - (8 << bits)) // 4))
    seen, unseen, columns = shapes[held:], shapes[:held], split_columns(shapes.shape[1], subspaces)
    start = random_start(seen, subspaces, 1 << bits)
    codebooks, distortions = fit_codebooks(seen, subspaces, 1 << bits, 0, 2 * bits, start)
    decoded = decode_codes(encode_rows(unseen, columns, codebooks), columns, codebooks)
    return codebooks, distortions, float(squared_norms(unseen - decoded).mean())


def _best_rotation(shapes: np.ndarray, chosen: shape.Shape, rows: int) -> tuple[np.ndarray | None, Any]:
    """The rotation of the data, if any, with its turn within the kept axes and what `_fit_shapes` gives."""

    def fit(turn: np.ndarray | None) -> tuple[np.ndarray | None, Any]:
        return turn, _fit_shapes(shapes if turn is None else shapes @ turn, chosen.subspaces, chosen.bits)

    if chosen.axes is None:
        return fit(None)
    balanced = rotation.balanced_axes(shapes, chosen.subspaces)
    options = [fit(balanced)]
    if rows >= _WORTH_REFINING:
        options.append(
            fit(rotation.improve_rotation(shapes, balanced, chosen.subspaces, 1 << chosen.bits, 4))
        )
    best = min(options, key=lambda option: option[1][2])
    if chosen.axes.shape[0] == chosen.axes.shape[1]:
        plain = fit(np.ascontiguousarray(chosen.axes.T))  # back to the data's own axes
        if best[1][2] > _WORTH_ROTATING * plain[1][2]:
            return None, plain[1]
    return best


def _score_error(model: Model, held: np.ndarray) -> float:
    """The mean squared error of the dot products between some rows and the rows that they score highest."""
    points = model.rotate(model.place(held)) + model.origin
    entries, _ = model.encode(held, np.arange(len(held)))
    errors = points - model.origin - model.decode_points(entries)
    queries = points[:256] / (np.sqrt(squared_norms(points[:256])) + TINY)[:, None]
    scores = queries @ points.T
    np.fill_diagonal(scores, -np.inf)
    return float(np.square(row_dots(queries, errors[scores.argmax(axis=1)])).mean())


def fit(sample: Sample, rows: int, progress: Progress) -> tuple[Model, dict[str, Any]]:
    """A model for `rows` rows like the sample, and the training's figures."""
    settings, pilot, held = (
        sample.settings,
        sample.rows(slice(_PILOT)),
        sample.rows(slice(-2 * _HELD_OUT, None)),
    )
    rng, metric = np.random.default_rng(rows), METRICS[settings.metric]
    centre, scale = robust_frame(pilot[:1024], metric.normalises)
    pilot = centred(pilot, centre, scale, metric.normalises)
    chosen = shape.choose(pilot[squared_norms(pilot) < 1e4], settings, rows)
    count = SAMPLES_A_CODEWORD * max(chosen.cells, 1 << chosen.bits, 128)
    points = _placed(sample, count, lambda some: centred(some, centre, scale, metric.normalises), chosen.axes)
    cells = min(chosen.cells, len(points))
    coarse, labels, squares = coarse_cells(
        points, cells, _SHARES, rng, lambda done: progress("cells", done, len(_SHARES))
    )
    sizes = np.bincount(labels, minlength=cells)
    # One typical row more in each cell keeps a cell of few samples from looking tight.
    spreads = np.sqrt((np.bincount(labels, squares, cells) + np.median(squares)) / (sizes + 1)).astype(
        np.float32
    )

    progress("codebooks", 0, 1)
    some = np.arange(len(points))[-max(SAMPLES_A_CODEWORD << chosen.bits, _PILOT) - _HELD_OUT :]
    residuals = points[some] - coarse.codebook[labels[some]]
    shapes = residuals / (np.sqrt(squared_norms(residuals)) + TINY)[:, None]
    turn, (codebooks, distortions, _) = _best_rotation(shapes, chosen, rows)
    # Codeword n of every subspace began as a piece of one row, which their order must not give away.
    codebooks = np.take_along_axis(codebooks, codebooks[:, :, :1].argsort(axis=1), axis=1)
    axes, centroids = chosen.axes, coarse.codebook
    if axes is not None:
        axes, centroids = (None, centroids @ axes.T) if turn is None else (axes @ turn, centroids @ turn)
    if not all(np.isfinite(part).all() for part in (centroids, spreads, codebooks)):  # kernels rely on it
        raise Error("training gave values that are not finite; NumPy's linear algebra may be faulty here")
    stored_axes = None if axes is None else to_bfloat16(axes)
    model = Model(
        settings.metric, centre, scale, stored_axes, *rounded_to_bytes(centroids), spreads, codebooks
    )
    if not metric.is_euclidean:
        options = [dataclasses.replace(model, along_weight=weight) for weight in _ALONG_WEIGHTS]
        model = min(options, key=lambda option: _score_error(option, held))
    _, errors = model.encode(held, np.arange(len(held)))
    misfit_error = MISFIT_FACTOR * float(np.quantile(errors, 0.999, method="lower")) + 1e-10
    model = dataclasses.replace(model, misfit_error=misfit_error, spills=chosen.spills)
    progress("codebooks", 1, 1)
    cell_distortions = [each / scale**2 for each in coarse.distortions]
    return model, {"cell_distortions": cell_distortions, "code_distortions": distortions}
