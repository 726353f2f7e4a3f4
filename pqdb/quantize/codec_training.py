"""Fitting a codec to a sample of rows, and adding a book for rows of a new kind."""

import dataclasses

import numpy as np

from pqdb.kernels.trellis_structs import GROUP
from pqdb.quantize import codec_errors, trellis
from pqdb.quantize.codec import Book, Codec, at_unit_length, code_layer, lengths_of
from pqdb.quantize.codec_errors import Disorder, disorder
from pqdb.quantize.linear import centred, rounded_to_bytes, squared_norms
from pqdb.quantize.lloyd import coarse_cells
from pqdb.quantize.rotation import principal_axes

SAMPLE_ROWS = 12_800
FEWEST_AVERAGED = 16  # rows behind an anchor or a centre, so that none gives a row away after its deletion
_ROWS_AN_ANCHOR, _MOST_ANCHORS = 64, 1024  # in a book
_ROWS_A_SAMPLED = 16  # so that a large collection's anchors take a thousandth of a byte for each value
_MOST_SAMPLED_VALUES = 1 << 25
_SHARES = (0.25, 0.5, 1.0, 1.0)  # of the sample, in each iteration for the anchors
# From so many rows an axis, principal axes are learnt. Those of fewer would show the rows.
_ROWS_AN_AXIS = 4
_TRIAL_ROWS = 512
_LEVEL_COORDINATES, _LEVEL_ITERATIONS = 1 << 17, 6
_PRIOR_ROWS = 8  # of even spread, added to the sample's, so that no axis is given up on little evidence
_STRAY = 16  # times the usual squared distance from an anchor, past which a row has no part in it
_UNIT_TOLERANCE = 0.01


def sample_size(dim: int, rows: int) -> int:
    """For a codec of so many rows."""
    wanted = min(rows // _ROWS_A_SAMPLED, _ROWS_AN_ANCHOR * _MOST_ANCHORS, _MOST_SAMPLED_VALUES // dim)
    return max(wanted, SAMPLE_ROWS)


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
    """Each axis's share. The residuals are taken at unit length, so that no row weighs more than another."""
    sums = np.square(at_unit_length(residuals)).sum(axis=0, dtype=np.float64)
    sums[:dim] += _PRIOR_ROWS / dim * min(1, dim / len(residuals))
    return sums / sums.sum()


def _with_layers(codec: Codec, book: Book, residuals: np.ndarray) -> Book:
    """The book with its bits and steps, and with the errors that they leave."""
    layers, room = [], codec.row_bytes - codec.header_bytes
    variances, left = _variances(residuals, codec.dim), residuals[:_TRIAL_ROWS]
    for remaining in range(codec.layer_count, 0, -1):
        layers.append(layer := trellis.plan_layer(variances, room // remaining))
        left, room = code_layer(left, layer, codec.levels)[2], room - layer.stream_bytes
        variances = _variances(left, codec.dim)
    bits, steps = (np.array(each) for each in zip(*layers, strict=True))
    bits = bits[:, ::GROUP].astype(np.uint8)
    return book._replace(bits=bits, steps=steps, errors=variances.astype(np.float32))


def _with_fitted_levels(codec: Codec, rows: np.ndarray) -> Codec:
    book, points = codec.books[0], codec.points(rows[: 1 + _LEVEL_COORDINATES // codec.dim])
    shapes = at_unit_length(_residuals(codec, book, points))
    levels = trellis.fit_levels(shapes, book.layers[0], codec.levels, _LEVEL_ITERATIONS)
    return with_books(codec, codec.books, levels=levels)


def _along_principal_axes(
    mixed: Codec, centre: np.ndarray, anchors: np.ndarray, residuals: np.ndarray, rows: np.ndarray
) -> Codec:
    """The centre, the anchors and the rows' residuals are along the axes of `mixed`."""
    mixing = mixed.rotation
    shapes = at_unit_length(mixing.back(residuals))
    axes = [rounded_to_bytes(principal_axes(shapes[:, band])[1].T)[0].T.copy() for band in mixing.bands]
    learnt = dataclasses.replace(mixed, axes=axes)
    turned = learnt.rotation.forth(mixing.back(np.vstack([centre, anchors])))
    book = _without_layers(turned[0], turned[1:])
    return with_books(learnt, [_with_layers(learnt, book, _residuals(learnt, book, learnt.points(rows)))])


def fit_codec(rows: np.ndarray, row_bytes: int, normalises: bool, is_euclidean: bool = True) -> Codec:
    """`rows` are a sample in random order. Those past SAMPLE_ROWS only give it more anchors."""
    dim, keeps_lengths = rows.shape[1], normalises and np.abs(lengths_of(rows) - 1).max() > _UNIT_TOLERANCE
    codec = Codec(
        dim, row_bytes, normalises, bool(keeps_lengths), None, trellis.first_levels(), [], is_euclidean
    )
    points = codec.points(rows)
    centre, anchors = _anchors(points)
    rows, points, book = rows[:SAMPLE_ROWS], points[:SAMPLE_ROWS], _without_layers(centre, anchors)
    residuals = _residuals(codec, book, points)
    codec = with_books(codec, [_with_layers(codec, book, residuals)])
    if len(rows) < max(_ROWS_AN_AXIS * min(dim, codec.rotation.band), codec_errors.FEWEST_ROWS):
        return _with_fitted_levels(codec, rows)
    # Along their principal axes, sparse rows have a few large values, and all the queries that find them too.
    options = _along_principal_axes(codec, centre, anchors, residuals, rows), codec
    codec, measured = min(((each, disorder(each, rows)) for each in options), key=lambda pair: pair[1].real)
    return _with_fitted_levels(with_books(codec, [_with_harm(codec.books[0], measured)]), rows)


def _with_harm(book: Book, measured: Disorder) -> Book:
    return book._replace(errors=book.errors * measured.harm)


def with_another_book(codec: Codec, rows: np.ndarray) -> Codec:
    """The same codec for the rows that it has coded, with anchors and bits for rows like this sample."""
    points = codec.points(rows)
    book = _without_layers(*_anchors(points))
    book = _with_layers(codec, book, _residuals(codec, book, points))
    if len(rows) >= codec_errors.FEWEST_ROWS:
        book = _with_harm(book, disorder(with_books(codec, [book]), rows))
    return with_books(codec, [*codec.books, book])
