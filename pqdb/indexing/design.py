"""Fitting a model to a sample, with every option that the user left open chosen from the data."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from pqdb.indexing.policy import SAMPLES_A_CODEWORD
from pqdb.kernels.shapes import to_bfloat16
from pqdb.quantize import rotation
from pqdb.quantize.linear import Nearest, centred, multiply, squared_norms, tiled
from pqdb.quantize.lloyd import refine
from pqdb.quantize.model import TINY, Model
from pqdb.quantize.product import fit_codebooks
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


def _frame(sample: np.ndarray, metric: str) -> tuple[np.ndarray, float]:
    """A centre and a scale that give the bulk of the rows unit length, whatever a few strays do."""
    some = sample[:: len(sample) // 2048 + 1].astype(np.float64)
    if metric == "cosine":
        some /= np.sqrt(squared_norms(some))[:, None]
    reaches = squared_norms(some - np.median(some[:256], axis=0))
    bulk = some[reaches <= 1e4 * np.quantile(reaches, 0.99, method="lower")]
    centre = bulk.mean(axis=0)
    spread = np.sqrt(squared_norms(bulk - centre).mean()) or np.sqrt(reaches.max()) or np.abs(centre).max()
    return centre, float(1 / (spread or 1))


def _shapes(residuals: np.ndarray) -> np.ndarray:
    return residuals / (np.sqrt(squared_norms(residuals)) + TINY)[:, None]


def fit(
    sample: np.ndarray, settings: Settings, rows: int, progress: Progress
) -> tuple[Model, dict[str, Any]]:
    """A model for `rows` rows like the sample, which is in random order, and the training's figures."""
    rng, dim = np.random.default_rng(rows), settings.dim
    centre, scale = _frame(sample, settings.metric)
    points = centred(sample, centre, scale, settings.metric == "cosine")
    cells, bits = min(cells_for(settings, rows), len(points)), settings.bits or 4
    width, axes = KNOBS.get("width", dim), None
    if width < dim:
        axes = np.ascontiguousarray(rotation.principal_axes(points[:8192])[1][:, :width])
        points = multiply(points, tiled(axes.T), width)
    subspaces = settings.subspaces or KNOBS.get("subspaces") or max(1, width // 2)
    iterations = KNOBS.get("iterations", _COARSE_ITERATIONS)
    coarse = refine(
        points, points[:cells], rng, 1e-3, iterations, lambda done: progress("cells", done, iterations)
    )
    centroids = coarse.codebook
    some = points[-max(SAMPLES_A_CODEWORD << bits, 8192) :]
    labels = Nearest(centroids)(points)
    squares = squared_norms(points - centroids[labels])
    spreads = np.sqrt(
        np.bincount(labels, squares, cells) / np.maximum(np.bincount(labels, minlength=cells), 1)
    )
    shapes = _shapes(some - centroids[labels[-len(some) :]])
    turn = None
    if KNOBS.get("opq") is not None:
        turn = rotation.balanced_axes(shapes, subspaces)
        turn = rotation.improve_rotation(shapes, turn, subspaces, 1 << bits, KNOBS["opq"])
        shapes, centroids = shapes @ turn, centroids @ turn
        axes = turn if axes is None else axes @ turn
    codebooks, distortions = fit_codebooks(shapes, subspaces, 1 << bits, 0, 15)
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
        gaps = squared_norms(centroids)[None] - 2 * centroids @ centroids.T
        model = dataclasses.replace(model, nearby=np.argpartition(gaps, 32, axis=1)[:, :32].astype(np.int32))
        placed = model.rotate(model.place(held))
        losses = model.second_cells(placed, Nearest(centroids)(placed))[1]
        model = dataclasses.replace(model, spill_limit=float(np.quantile(losses, KNOBS["spill"])))
    _, errors = model.encode(held, np.arange(len(held)))
    model = dataclasses.replace(model, misfit_error=4 * float(np.quantile(errors, 0.999)) + 1e-10)
    return model, {
        "cell_distortions": [each / scale**2 for each in coarse.distortions],
        "code_distortions": distortions,
    }
