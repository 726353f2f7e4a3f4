"""What a codec's errors do to a ranking, and random errors that stand in for them once the rows are gone."""

from typing import NamedTuple

import numpy as np

from pqdb.quantize.codec import Codec, at_unit_length
from pqdb.quantize.linear import squared_norms

_ROWS, _QUERIES, _NEIGHBOURS = 2048, 256, 24
FEWEST_ROWS = 2 * _QUERIES
_MOST_SWAPPED = 0.45  # of the pairs; a half would be no order at all
_FEW_SWAPPED = 0.002  # added to each share, so that a chance pair or two decides nothing
_LEAST_HARM, _MOST_HARM = 0.8, 9.0


class Disorder(NamedTuple):
    """Noise against signal, in the scores of a query's nearest rows."""

    real: float
    simulated: float  # by random errors

    @property
    def harm(self) -> float:
        """By how much the random errors' variance must be multiplied to do as much harm as the real ones.

        It is above 1 where near rows span few directions: their errors then lie along their queries. It is
        never taken as far under 1, since a sample is sparser than its collection, and so easier to rank.
        """
        return float(np.clip((self.real / self.simulated) ** 2, _LEAST_HARM, _MOST_HARM))


def error_ratio(gains: np.ndarray, errors: np.ndarray) -> float:
    """The mean squared error of some rows, each over its squared gain. 0 if all lie on their anchors."""
    ratios = np.square(errors[gains > 0] / gains[gains > 0])
    return float(ratios.mean()) if len(ratios) else 0.0


def stored_and_simulated(
    codec: Codec, codes: np.ndarray, ratio: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows along the codec's axes, and the same with random errors. `ratio` is their `error_ratio`."""
    stored, anchors = codec.decode_points(codes), codec.anchors_of(codes)
    spreads = np.sqrt([book.errors for book in codec.books])[codec.book_of_anchor[anchors]]
    spreads *= (codec.gains(codes) * ratio**0.5).astype(np.float32)[:, None]
    # Random signs are much quicker to draw than normal values, and their sums are as normal.
    bits = np.unpackbits(np.frombuffer(rng.bytes(spreads.size // 8), np.uint8)).view(np.int8)
    return stored, stored + spreads * (2 * bits - 1).reshape(spreads.shape)


def disorder(codec: Codec, rows: np.ndarray) -> Disorder:
    """Measured on a sample of at least FEWEST_ROWS, with its last rows as the queries."""
    queries, rows = codec.points(rows[-_QUERIES:]), rows[: min(_ROWS, len(rows) - _QUERIES)]
    codes, errors = codec.encode(rows)
    distinct = np.unique(codes.view(f"V{codec.row_bytes}").ravel(), return_index=True)[1]
    codes, errors, given = codes[distinct], errors[distinct], codec.points(rows[distinct])
    if len(codes) <= _NEIGHBOURS:
        return Disorder(1.0, 1.0)
    ratio = error_ratio(codec.gains(codes), errors)
    stored, simulated = stored_and_simulated(codec, codes, ratio, np.random.default_rng(0))
    ranked = _scores(codec, queries, stored)
    nearest = ranked.argpartition(_NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    nearest = np.take_along_axis(nearest, np.take_along_axis(ranked, nearest, 1).argsort(axis=1), 1)
    scores = (np.take_along_axis(_scores(codec, queries, each), nearest, 1) for each in (given, simulated))
    return Disorder(*map(_noise_in, scores))


def _noise_in(scores: np.ndarray) -> float:
    """From how many pairs in each row are out of order. For Gaussian scores, that is arctan(noise) / pi."""
    first, second = np.triu_indices(scores.shape[1], 1)
    swapped = float((scores[:, first] > scores[:, second]).mean())
    return float(np.tan(np.pi * min(swapped + _FEW_SWAPPED, _MOST_SWAPPED)))


def _scores(codec: Codec, queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(queries, points), lowest for the nearest. float64, in which no squares overflow."""
    points = (at_unit_length(points) if codec.normalises else points).astype(np.float64)
    products = -2 * queries.astype(np.float64) @ points.T
    return products + squared_norms(points) if codec.is_euclidean else products
