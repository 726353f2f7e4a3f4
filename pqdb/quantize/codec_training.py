"""Fitting a codec to a sample of rows, and adding a book for rows of a new kind."""

import dataclasses

import numpy as np

from pqdb.kernels.trellis_structs import GROUP
from pqdb.quantize import trellis
from pqdb.quantize.codec import Book, Codec, at_unit_length, code_layer, lengths_of
from pqdb.quantize.linear import centred, rounded_to_bytes, squared_norms
from pqdb.quantize.lloyd import coarse_cells
from pqdb.quantize.rotation import principal_axes

SAMPLE_ROWS = 12_800
FEWEST_AVERAGED = 16  # rows behind an anchor or a centre, so that none gives a row away after its deletion
_ROWS_AN_ANCHOR, _MOST_ANCHORS = 64, 192  # in a book
_SHARES = (0.25, 0.5, 1.0, 1.0)  # of the sample, in each iteration for the anchors
# From so many rows, principal axes are learnt. Those of fewer would show the rows.
_ROWS_AN_AXIS, _FEWEST_FOR_AXES = 4, 256
_TRIAL_ROWS = 512
_LEVEL_COORDINATES, _LEVEL_ITERATIONS = 1 << 18, 8
_PRIOR_ROWS = 8  # of even spread, added to the sample's, so that no axis is given up on little evidence
_STRAY = 16  # times the usual squared distance from an anchor, past which a row has no part in it
_UNIT_TOLERANCE = 0.01


def _frame(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The mean of the nearer half or more, and a scale that brings those to about unit length.

    Strays in the centre would cost every other row its precision.
    """
    reaches = squared_norms(points - np.median(points, axis=0))
    usual = np.median(reaches)
    return points[reaches <= _STRAY * usual].mean(axis=0), float(usual or reaches.max() or 1) ** -0.5


def _anchors(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre and anchors around it, each a mean of enough rows, and the origin if there are too few."""
    nowhere = np.zeros((1, points.shape[1]), np.float32)
    if len(points) < 2 * FEWEST_AVERAGED:
        return nowhere[0], nowhere
    centre, scale = _frame(points[:1024].astype(np.float64))
    placed, count = centred(points, centre, scale), min(_MOST_ANCHORS, len(points) // _ROWS_AN_ANCHOR + 1)
    _, labels, squares = coarse_cells(placed, count, _SHARES, np.random.default_rng(0), lambda _: None)
    usual = np.flatnonzero(squares <= _STRAY * np.quantile(squares, 0.9))
    order = usual[labels[usual].argsort(kind="stable")]
    cells = np.split(placed[order], np.flatnonzero(np.diff(labels[order])) + 1)
    means = [cell.mean(axis=0) for cell in cells if len(cell) >= FEWEST_AVERAGED]
    return centre.astype(np.float32), (np.array(means or nowhere, np.float64) / scale).astype(np.float32)


def _without_layers(centre: np.ndarray, anchors: np.ndarray) -> Book:
    nothing = np.empty(0)
    return Book(centre, *rounded_to_bytes(anchors), nothing, nothing, nothing)


def _residuals(codec: Codec, book: Book, points: np.ndarray) -> np.ndarray:
    alone = with_books(codec, [book])
    return points - alone.anchors[alone.nearest_anchors(points)]


def with_books(codec: Codec, books: list[Book], **changes: np.ndarray) -> Codec:
    changed = dataclasses.replace(codec, books=books, **changes)  # type: ignore[arg-type]
    vars(changed)["rotation"] = codec.rotation  # which takes long to work out
    return changed


def _variances(residuals: np.ndarray, dim: int) -> np.ndarray:
    """Of residuals at unit length, so that no row weighs more than another."""
    sums = np.square(at_unit_length(residuals)).sum(axis=0, dtype=np.float64)
    sums[:dim] += _PRIOR_ROWS / dim * min(1, dim / len(residuals))
    return sums / sums.sum()


def _with_layers(codec: Codec, book: Book, residuals: np.ndarray, learns: bool) -> tuple[Book, np.ndarray]:
    """The book with its bits and steps; and the levels, fitted to its first layer if it `learns`."""
    layers, levels, room = [], codec.levels, codec.row_bytes - codec.header_bytes
    variances, lengths = _variances(residuals, codec.dim), lengths_of(residuals)
    few = slice(max(256, _LEVEL_COORDINATES // codec.dim))
    left = residuals[few]
    for remaining in range(codec.layer_count, 0, -1):
        layers.append(layer := trellis.plan_layer(variances, room // remaining))
        if learns and len(layers) == 1:
            levels = trellis.fit_levels(at_unit_length(left), layer, levels, _LEVEL_ITERATIONS)
        left, room = code_layer(left, layer, levels)[2], room - layer.stream_bytes
        variances = _variances(
            (left / np.maximum(lengths[few], 1e-37)[:, None]).astype(np.float32), codec.dim
        )
    bits, steps = (np.array(each) for each in zip(*layers, strict=True))
    bits = bits[:, ::GROUP].astype(np.uint8)
    return book._replace(bits=bits, steps=steps, errors=variances.astype(np.float32)), levels


def _with_first_book(codec: Codec, book: Book, points: np.ndarray) -> Codec:
    book, levels = _with_layers(codec, book, _residuals(codec, book, points), learns=True)
    return with_books(codec, [book], levels=levels)


def fit_codec(rows: np.ndarray, row_bytes: int, normalises: bool) -> Codec:
    """`rows` are a sample in random order."""
    dim, keeps_lengths = rows.shape[1], normalises and np.abs(lengths_of(rows) - 1).max() > _UNIT_TOLERANCE
    mixed = Codec(dim, row_bytes, normalises, bool(keeps_lengths), None, trellis.first_levels(), [])
    points, mixing = mixed.points(rows), mixed.rotation
    centre, anchors = _anchors(points)
    mixed = _with_first_book(mixed, _without_layers(centre, anchors), points)
    if len(rows) < max(_ROWS_AN_AXIS * min(dim, mixing.band), _FEWEST_FOR_AXES):
        return mixed
    shapes = at_unit_length(mixing.back(_residuals(mixed, mixed.books[0], points)))
    axes = [rounded_to_bytes(principal_axes(shapes[:, band])[1].T)[0].T.copy() for band in mixing.bands]
    learnt = dataclasses.replace(mixed, axes=axes, levels=trellis.first_levels())
    turned = learnt.rotation.forth(mixing.back(np.vstack([centre, anchors])))
    learnt = _with_first_book(learnt, _without_layers(turned[0], turned[1:]), learnt.points(rows))
    # Along their principal axes, sparse rows have a few large values, which no level reaches.
    return min(learnt, mixed, key=lambda codec: _relative_error(codec, rows[-_TRIAL_ROWS:]))


def _relative_error(codec: Codec, rows: np.ndarray) -> float:
    codes, errors = codec.encode(rows)
    return float(np.square(errors / np.maximum(codec.gains(codes), 1e-300)).mean())


def with_another_book(codec: Codec, rows: np.ndarray) -> Codec:
    """The same codec for the rows that it has coded, with anchors and bits for rows like this sample."""
    points = codec.points(rows)
    book = _without_layers(*_anchors(points))
    book, _ = _with_layers(codec, book, _residuals(codec, book, points), learns=False)
    return with_books(codec, [*codec.books, book])
