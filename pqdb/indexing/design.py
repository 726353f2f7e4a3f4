"""Fitting a model to a sample, with every option that the user left open chosen from the data."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from pqdb.indexing.policy import SAMPLES_A_CODEWORD
from pqdb.kernels.shapes import to_bfloat16
from pqdb.kernels.threads import in_chunks
from pqdb.quantize import rotation
from pqdb.quantize.linear import centred, multiply, robust_frame, squared_norms, tiled
from pqdb.quantize.lloyd import coarse_cells
from pqdb.quantize.model import TINY, Model
from pqdb.quantize.product import fit_codebooks, random_start
from pqdb.storage.catalog import Settings

KNOBS: dict[str, Any] = {}
_MOST_SAMPLE_BYTES = 256 << 20
_COARSE_ITERATIONS = 8
Progress = Callable[[str, int, int], None]


def cells_for(settings: Settings, rows: int) -> int:
    if settings.nlist:
        return settings.nlist
    if "nlist" in KNOBS:
        return KNOBS["nlist"]
    most = min(rows // (SAMPLES_A_CODEWORD + 1), 8192, _MOST_SAMPLE_BYTES // (4 * settings.dim * 20))
    cells = max(1, min(int(4 * rows**0.5), most))
    return cells - cells % 64 if cells > 64 else cells


def sample_size(settings: Settings, rows: int) -> int:
    cells = cells_for(settings, rows)
    wanted = SAMPLES_A_CODEWORD * max(cells, 512)
    return min(rows, wanted, max(_MOST_SAMPLE_BYTES // (4 * settings.dim), 4 * max(cells, 256)))


def _shapes(residuals: np.ndarray) -> np.ndarray:
    return residuals / (np.sqrt(squared_norms(residuals)) + TINY)[:, None]


def fit(
    sample: np.ndarray, settings: Settings, rows: int, progress: Progress
) -> tuple[Model, dict[str, Any]]:
    """A model for `rows` rows like the sample, which is in random order, and the training's figures."""
    rng, dim = np.random.default_rng(rows), settings.dim
    centre, scale = robust_frame(sample[:1024], settings.metric == "cosine")
    cells, bits = min(cells_for(settings, rows), len(sample)), settings.bits or 4
    width, axes = KNOBS.get("width", dim), None
    if width < dim:
        axes = np.ascontiguousarray(rotation.principal_axes(centred(sample[:4096], centre, scale, settings.metric == "cosine"))[1][:, :width])
    matrix = None if axes is None else tiled(axes.T)
    points = np.empty((len(sample), width), np.float32)

    def place(start: int, stop: int) -> None:
        some = centred(sample[start:stop], centre, scale, settings.metric == "cosine")
        points[start:stop] = some if matrix is None else multiply(some, matrix, width)

    in_chunks(place, len(sample), 1 + (1 << 18) // dim)
    subspaces = settings.subspaces or KNOBS.get("subspaces") or max(1, width // 2)
    shares = KNOBS.get("shares", (.25, .25, .5, .5, 1, 1))
    coarse, labels, squares = coarse_cells(points, cells, shares, rng, lambda done: progress("cells", done, len(shares)))
    centroids = coarse.codebook
    spreads = np.sqrt(np.bincount(labels, squares, cells) / np.maximum(np.bincount(labels, minlength=cells), 1))
    some = points[-max(SAMPLES_A_CODEWORD << bits, 4096) :]
    shapes = _shapes(some - centroids[labels[-len(some) :]])
    turn = None
    if KNOBS.get("opq") is not None:
        turn = rotation.balanced_axes(shapes, subspaces)
        turn = rotation.improve_rotation(shapes, turn, subspaces, 1 << bits, KNOBS["opq"])
        shapes, centroids = shapes @ turn, centroids @ turn
        axes = turn if axes is None else axes @ turn
    codebooks, distortions = fit_codebooks(shapes, subspaces, 1 << bits, 0, 10, random_start(shapes, subspaces, 1 << bits))
    model = Model(
        settings.metric,
        centre,
        scale,
        None if axes is None else to_bfloat16(axes),
        centroids,
        spreads.astype(np.float32),
        codebooks,
        along_weight=KNOBS.get("along", 1.0),
        lost_weight=KNOBS.get("lost", 1.0),
        faithful=KNOBS.get("faithful", False),
    )
    held = sample[-2048:]
    if KNOBS.get("spill"):
        losses = dataclasses.replace(model, spill_limit=1.0).homes(model.rotate(model.place(held)))[2]
        model = dataclasses.replace(model, spill_limit=float(np.quantile(losses, KNOBS["spill"])))
    _, errors = model.encode(held, np.arange(len(held)))
    model = dataclasses.replace(model, misfit_error=4 * float(np.quantile(errors, 0.999)) + 1e-10)
    return model, {
        "cell_distortions": [each / scale**2 for each in coarse.distortions],
        "code_distortions": distortions,
    }
