"""Lloyd's algorithm: give each sample to its nearest codeword, move each codeword to its cell's mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.kernels.loader import kernel
from pqdb.quantize.linear import Nearest, centred, squared_norms
from pqdb.values.arrays import float_rows, numeric_array, real_number, whole_number

_MOST_HELD_OUT = 1024
_SMALL_CELL, _LARGE_CELL = 0.35, 1.5  # times the mean size
_APART = 3.0  # times the usual squared error
_SPLIT = 0.05  # of the way to one of its samples, that each half of a split cell moves
_SETTLING = 2  # last iterations, which split no cells
_REACH_BITS = 48  # sums of squares stay finite, and values 2**110 times smaller still have squares


@dataclass(frozen=True)
class LloydResult:
    """What `lloyd` returns.

    Attributes:
        codebook: The codewords, as a float32 array of shape (size, dim).
        distortions: The mean squared distance from a sample to its codeword, after each iteration.
    """

    codebook: np.ndarray
    distortions: list[float]


def _tally(
    samples: np.ndarray, codebook: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's sum and size, and each sample's squared error."""
    sums, sizes, errors = np.zeros(codebook.shape), np.zeros(len(codebook), np.int64), np.empty(len(samples))
    kernel("kernels.dense.tally")(samples, *samples.shape, labels, codebook, sums, sizes, errors)
    return sums, sizes, errors


def _assign(samples: np.ndarray, codebook: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return _tally(samples, codebook, Nearest(codebook)(samples))


def _draw(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` distinct positions, each as likely as its weight."""
    edges = np.cumsum(weights)
    return np.unique(np.minimum(edges.searchsorted(rng.random(count) * edges[-1], "right"), len(edges) - 1))


def spread_start(samples: np.ndarray, size: int, rng: np.random.Generator, power: float = 2) -> np.ndarray:
    """k-means++ seeding, drawn in growing batches so that it costs about one iteration.

    A sample is as likely as a power of its distance from those drawn before.
    """
    chosen = samples[rng.integers(len(samples), size=1)]
    errors = _assign(samples, chosen)[2]
    while len(chosen) < size and errors.any():
        more = samples[_draw(errors ** (power / 2), min(len(chosen) // 4 + 1, size - len(chosen)), rng)]
        errors = np.minimum(errors, _assign(samples, more)[2])
        chosen = np.concatenate([chosen, more])
    return np.resize(chosen, (size, samples.shape[1]))  # repeats only if samples are too few


def refine(
    samples: np.ndarray,
    codebook: np.ndarray,
    rng: np.random.Generator,
    epsilon: float,
    max_iterations: int,
) -> LloydResult:
    """Iterate from `codebook`, on checked samples that are centred and of about unit size."""
    codebook = np.array(codebook, np.float32, order="C")
    distortions: list[float] = []
    while True:
        sums, sizes, errors = _assign(samples, codebook)
        distortion = float(errors.mean())
        settled = bool(distortions) and distortions[-1] - distortion <= epsilon * distortion
        distortions.append(distortion)
        if distortion == 0 or len(distortions) >= max_iterations or (settled and sizes.all()):
            return LloydResult(codebook, distortions)
        _move(codebook, samples, sums, sizes, errors, rng)


def _move(
    codebook: np.ndarray,
    samples: np.ndarray,
    sums: np.ndarray,
    sizes: np.ndarray,
    errors: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Move each codeword to its cell's mean, and those of empty cells to badly coded samples."""
    np.divide(sums, sizes[:, None], out=codebook, where=sizes[:, None] > 0, casting="same_kind")
    if not sizes.all() and errors.any():
        empty = np.flatnonzero(sizes == 0)
        strays = _draw(errors, len(empty), rng)
        codebook[empty[: len(strays)]] = samples[strays]


def _even_out(
    codebook: np.ndarray, samples: np.ndarray, labels: np.ndarray, sizes: np.ndarray, usual_error: float
) -> None:
    """Use the codewords of the smallest cells to split the largest.

    In many dimensions, a mean of few samples lies far out and never gains more, while its neighbours grow
    large. A small cell that lies apart from all others has a reason to be small, and stays.
    """
    is_small = sizes < _SMALL_CELL * sizes.mean()
    small, others = np.flatnonzero(is_small), codebook[~is_small]
    gaps = squared_norms(codebook[small] - others[Nearest(others, rough=True)(codebook[small])])
    small = small[gaps < _APART * usual_error]
    small = small[sizes[small].argsort(kind="stable")]
    large = np.argsort(-sizes, kind="stable")[: len(small)]
    large = large[sizes[large] > _LARGE_CELL * sizes.mean()]
    members = np.zeros(len(codebook), np.int64)
    members[labels] = np.arange(len(labels))
    steps = np.float32(_SPLIT) * (samples[members[large]] - codebook[large])
    codebook[small[: len(large)]] = codebook[large] + steps
    codebook[large] -= steps


def coarse_cells(
    samples: np.ndarray,
    size: int,
    shares: Sequence[float],
    rng: np.random.Generator,
    on_iteration: Callable[[int], None],
) -> tuple[LloydResult, np.ndarray, np.ndarray]:
    """Lloyd for cells, which need be even more than exact: a random start, int8 products, and in each
    iteration only a share of the samples, which are in random order.

    Each distortion is that of the same few samples, which no earlier iteration has seen. An iteration's own
    samples would not do: those that it shares with the one before lie nearer to their codewords.

    Also returns the last iteration's label and squared error for each sample.
    """
    codebook, distortions, start = samples[:size].copy(), [], size
    held_out = samples[-min(_MOST_HELD_OUT, len(samples) // 16 + 1) :]
    for done, share in enumerate(shares, 1):
        usable = samples if done == len(shares) else samples[: max(size, len(samples) - len(held_out))]
        count = max(size, round(share * len(usable)))
        start = 0 if start + count > len(usable) else start
        some, start = usable[start : start + count], start + count
        nearest = Nearest(codebook, rough=True)
        distortions.append(float(_tally(held_out, codebook, nearest(held_out))[2].mean()))
        labels = nearest(some)
        sums, sizes, errors = _tally(some, codebook, labels)
        _move(codebook, some, sums, sizes, errors, rng)
        if done <= len(shares) - _SETTLING:
            _even_out(codebook, some, labels, sizes, float(np.median(errors)))
        on_iteration(done)
    return LloydResult(codebook, distortions), labels, errors


def standardise(samples: np.ndarray) -> tuple[np.ndarray, float]:
    """A centre and a power-of-two scale under which float32 keeps both the bulk and far outliers apart."""
    centre = np.median(samples[:: len(samples) // 255 + 1], axis=0).astype(np.float64)
    reach = max((samples.max(axis=0) - centre).max(), (centre - samples.min(axis=0)).max())
    return centre, 2.0 ** (_REACH_BITS - float(np.frexp(reach)[1]))


def scaled(samples: np.ndarray, centre: np.ndarray, scale: float) -> np.ndarray:
    """`centred`, past its limit on a coordinate."""
    return np.ldexp(centred(samples, centre, scale * 2.0 ** (20 - _REACH_BITS)), _REACH_BITS - 20)


def lloyd(
    samples: Any,
    size: int,
    *,
    initial: Any = None,
    epsilon: float = 1e-3,
    max_iterations: int = 100,
    seed: int = 0,
) -> LloydResult:
    """Fit codewords to samples by Lloyd's algorithm, also known as k-means. It needs no database.

    A codeword that is left without samples is moved to where it helps.

    Args:
        samples: An array of shape (count, dim), or (count,) for scalars.
        size: How many codewords to fit.
        initial: The codewords to start from. By default they are drawn from the samples.
        epsilon: It stops when an iteration lowers the distortion by this share or less.
        max_iterations: It also stops after so many iterations.
        seed: The same seed gives the same result, on any number of threads.

    Returns:
        A `LloydResult`.

    Raises:
        InvalidInput: There are fewer samples than codewords, or an argument is wrong.

    Example:
        >>> result = pqdb.lloyd([0, 2, 10, 12], 2)
        >>> sorted(result.codebook.ravel().tolist()), result.distortions[-1]
        ([1.0, 11.0], 1.0)
    """
    samples = _as_rows(samples, None, "samples")
    size = whole_number(size, "size")
    epsilon = real_number(epsilon, "epsilon", 0)
    max_iterations = whole_number(max_iterations, "max_iterations")
    rng = np.random.default_rng(whole_number(seed, "seed", 0))
    if len(samples) < size:
        raise InvalidInput(f"{size} codewords need at least {size} samples, got {len(samples)}")
    centre, scale = standardise(samples)
    points = scaled(samples, centre, scale)
    if initial is None:
        start = spread_start(points, size, rng)
    else:
        start = scaled(_as_rows(initial, samples.shape[1], "initial"), centre, scale)
        if len(start) != size:
            raise InvalidInput(f"initial must hold {size} codewords, got {len(start)}")
    result = refine(points, start, rng, epsilon, max_iterations)
    codebook = (result.codebook.astype(np.float64) / scale + centre).astype(np.float32)
    return LloydResult(codebook, [distortion / scale**2 for distortion in result.distortions])


def _as_rows(values: Any, dim: int | None, name: str) -> np.ndarray:
    array = numeric_array(values, dim, name)
    return float_rows(array[:, None] if array.ndim == 1 else array, dim, name)
