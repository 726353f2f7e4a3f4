"""Trellis-coded quantization: a row as one stream of bits, in which each axis adds a few.

An axis's value is looked up by a *window*: the last 8 bits of the stream so far. Neighbouring axes share
bits, so Viterbi's algorithm chooses them all together. That leaves about two thirds of the error that
rounding each axis alone would, and any axis can still be decoded without the others.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pqdb.kernels.abi import aligned
from pqdb.kernels.loader import kernel
from pqdb.kernels.trellis_structs import GROUP, WINDOWS

MOST_BITS = 7  # an axis
UNIT = 32  # the level that stands for one standard deviation
# An error counts as much as queries point its way, so strong axes get more bits than their variance asks for.
_EMPHASIS = 1.75
# How widely the levels spread against an axis's values, for 0 to MOST_BITS bits. More bits reach further.
_SPREADS = np.array([0, 0.85, 1.0, 1.07, 1.15, 1.28, 1.42, 1.58])
_PRIOR_VALUES = 4  # that hold a level where it is, so that one which is seldom used does not stray
_SCRAMBLER = 157  # odd and near 256 / the golden ratio, so that windows which share bits get levels far apart


class Layer(NamedTuple):
    """How one stream describes rows of unit length."""

    bits: np.ndarray  # int64 (width,), the same within a group
    steps: np.ndarray  # float32 (width,)

    @property
    def stream_bytes(self) -> int:
        """The first byte only fills the first windows."""
        return 1 + int(self.bits.sum()) // 8


def plan_layer(variances: np.ndarray, stream_bytes: int) -> Layer:
    """Reverse water-filling: each further bit goes to the group of axes whose error matters most."""
    errors = (variances**_EMPHASIS).reshape(-1, GROUP).sum(axis=1)[:, None] / 4.0 ** np.arange(MOST_BITS)
    chosen = np.argsort(-errors.ravel(), kind="stable")[: (stream_bytes - 1) * 8 // GROUP]
    bits = np.bincount(chosen // MOST_BITS, minlength=len(errors))
    bits = bits.repeat(GROUP)
    return Layer(bits, (_SPREADS[bits] * np.sqrt(variances) / UNIT).astype(np.float32))


def first_levels() -> np.ndarray:
    """int8 (WINDOWS,): quantiles of a normal distribution."""
    quantiles = np.array([NormalDist().inv_cdf((rank + 0.5) / WINDOWS) for rank in range(WINDOWS)])
    return _as_levels(UNIT * quantiles[np.arange(WINDOWS) * _SCRAMBLER % WINDOWS])


def _as_levels(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(-127, 127).astype(np.int8)


class Coded(NamedTuple):
    streams: np.ndarray  # uint8 (rows, stream_bytes)
    windows: np.ndarray  # uint8 (rows, width)
    decoded: np.ndarray  # float32 (rows, width)


def encode(targets: np.ndarray, layer: Layer, levels: np.ndarray) -> Coded:
    (count, width), axes = targets.shape, np.flatnonzero(layer.bits)
    streams, windows = np.zeros((count, layer.stream_bytes), np.uint8), np.zeros((count, width), np.uint8)
    decoded, scratch = np.zeros((count, width), np.float32), aligned(18 * WINDOWS, np.float32)
    scratch.fill(0)
    given = targets, count, width, axes, len(axes), *layer, levels.astype(np.float32)
    choices = aligned(8 * WINDOWS * len(axes), np.uint8)
    kernel("kernels.viterbi.encode")(*given, scratch, choices, windows, decoded, streams, layer.stream_bytes)
    return Coded(streams, windows, decoded)


def fit_levels(targets: np.ndarray, layer: Layer, levels: np.ndarray, iterations: int) -> np.ndarray:
    """Lloyd's algorithm: code the rows, and move each level to the mean of the values that it stood for."""
    weights = np.broadcast_to(np.square(layer.steps), targets.shape).ravel()
    moments, prior = (targets * layer.steps).ravel(), _PRIOR_VALUES * float(weights.mean()) + 1e-30
    for _ in range(iterations):
        windows = encode(targets, layer, levels).windows.ravel()
        sums, sizes = (np.bincount(windows, each, WINDOWS) for each in (moments, weights))
        levels = _as_levels((sums + prior * levels.astype(np.float64)) / (sizes + prior))
    return levels
