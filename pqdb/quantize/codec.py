"""Rows in a fixed number of bytes each, which need no index to be read.

Along the codec's axes, a row is an *anchor* plus, for each of one or two layers, a gain times a decoded
stream (`trellis.py`). Anchors come in *books*, each with its own spread of bits over the axes. A codec only
ever gains books, so a row that is stored never needs to be coded again.
"""

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pqdb.kernels.abi import Matrix, aligned_copy, from_bfloat16, to_bfloat16
from pqdb.kernels.loader import kernel
from pqdb.kernels.threads import in_chunks
from pqdb.kernels.trellis_structs import GROUP, Decoder
from pqdb.quantize import trellis
from pqdb.quantize.linear import Nearest, centred, multiply, padded, tiled
from pqdb.quantize.trellis import Layer

_COORDINATES_A_CHUNK = 1 << 17  # keeps a chunk's temporaries in cache
_LONGEST_ROTATION, _BAND = 1024, 384  # wider rows are rotated in bands, since every query pays for it


def band_of(dim: int) -> int:
    return dim + -dim % 64 if dim <= _LONGEST_ROTATION else _BAND


def lengths_of(rows: np.ndarray) -> np.ndarray:
    """float64, in which no float32 row overflows or vanishes."""
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))


def at_unit_length(rows: np.ndarray) -> np.ndarray:
    return centred(rows, np.zeros(rows.shape[1]), 1.0, normalise=True)


class Rotation:
    """Orthonormal axes, from the rounded ones that are stored for each band."""

    def __init__(self, dim: int, rounded: list[np.ndarray] | None) -> None:
        """Without `rounded`, the axes are fixed ones that mix all of a band's dimensions."""
        self.dim, self.width, self.band = dim, dim + -dim % GROUP, band_of(dim)
        self.bands = [slice(start, min(start + self.band, dim)) for start in range(0, dim, self.band)]
        mixing = (_mixing_axes(band.stop - band.start) for band in self.bands)
        self._axes = [each.astype(np.float32) for each in (map(_orthonormal, rounded) if rounded else mixing)]

    @cached_property
    def _forth(self) -> list[Matrix]:
        return [tiled(axes.T) for axes in self._axes]

    @cached_property
    def _back(self) -> list[Matrix]:
        return [tiled(axes) for axes in self._axes]

    def _times(self, rows: np.ndarray, matrices: list[Matrix], width: int) -> np.ndarray:
        out = np.zeros((len(rows), width), np.float32)
        for band, matrix in zip(self.bands, matrices, strict=True):
            out[:, band] = multiply(np.ascontiguousarray(rows[:, band]), matrix, matrix.dim)
        return out

    def forth(self, rows: np.ndarray) -> np.ndarray:
        return self._times(rows, self._forth, self.width)

    def back(self, points: np.ndarray) -> np.ndarray:
        return self._times(points, self._back, self.dim)

    def for_kernels(self) -> np.ndarray:
        """`Decoder.axes`."""
        wide = (padded(padded(axes.T, 64).T, 2) for axes in self._axes)
        return np.concatenate([each.reshape(len(each), -1, 64).transpose(1, 0, 2).ravel() for each in wide])


def _orthonormal(rounded: np.ndarray) -> np.ndarray:
    axes, triangle = np.linalg.qr(rounded.astype(np.float64))
    return axes * np.sign(triangle.diagonal())


def _mixing_axes(size: int) -> np.ndarray:
    """The cosine transform of type 4, after flipping the signs of an irregular half of the dimensions."""
    places = np.arange(size) + 0.5
    signs = np.where(np.square(np.arange(size)) * 40_503 % 65_521 < 32_760, 1.0, -1.0)
    return signs[:, None] * np.sqrt(2 / size) * np.cos(np.pi / size * np.outer(places, places))


class Book(NamedTuple):
    """For rows of one kind. Its arrays are along the codec's axes."""

    centre: np.ndarray  # float32 (width,)
    anchor_codes: np.ndarray  # int8 (anchors, width): from the centre, in steps
    anchor_steps: np.ndarray  # float32 (anchors,)
    bits: np.ndarray  # uint8 (layers, groups)
    steps: np.ndarray  # float32 (layers, width)
    errors: np.ndarray  # float32 (width,): each axis's share of a row's squared error

    @property
    def anchors(self) -> np.ndarray:
        return self.centre + self.anchor_codes * self.anchor_steps[:, None]

    @property
    def layers(self) -> list[Layer]:
        bits = self.bits.astype(np.int64).repeat(GROUP, axis=1)
        return [Layer(own, steps.copy()) for own, steps in zip(bits, self.steps, strict=True)]


def code_layer(
    residuals: np.ndarray, layer: Layer, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """bfloat16 gains, streams, and what they leave of the residuals."""
    shapes = at_unit_length(residuals)
    streams, places = trellis.encode(shapes, layer, levels)
    decoded = trellis.decoded(places, layer, levels)
    fits = np.einsum("ij,ij->i", shapes, decoded) / (np.einsum("ij,ij->i", decoded, decoded) + 1e-30)
    gains = to_bfloat16(lengths_of(residuals) * fits)
    return gains, streams, residuals - from_bfloat16(gains)[:, None] * decoded


@dataclass(frozen=True)
class Codec:
    """A row is uint16s (its anchor, each layer's gain, its length if that is kept) and then the streams."""

    dim: int
    row_bytes: int
    normalises: bool  # whether rows are coded at unit length
    keeps_lengths: bool  # and then given back at their own
    axes: list[np.ndarray] | None  # int8 for each band
    levels: np.ndarray
    books: list[Book]

    def as_stored(self) -> dict[str, Any]:
        fields = self.dim, self.row_bytes, self.normalises, self.keeps_lengths, self.axes, self.levels
        return {"fields": list(fields), "books": list(map(list, self.books))}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Codec":
        dim, row_bytes, normalises, keeps_lengths, axes, levels = stored["fields"]
        books = [Book(*book) for book in stored["books"]]
        return cls(dim, row_bytes, normalises, keeps_lengths, axes, levels, books)

    @cached_property
    def rotation(self) -> Rotation:
        return Rotation(self.dim, self.axes)

    @property
    def layer_count(self) -> int:
        """A second is added where one could not use the bytes."""
        return 1 + (8 * self.row_bytes > trellis.MOST_BITS * self.rotation.width + 64)

    @property
    def header_bytes(self) -> int:
        return 2 * (1 + self.layer_count + self.keeps_lengths)

    @cached_property
    def anchors(self) -> np.ndarray:
        return np.concatenate([book.anchors for book in self.books])

    @cached_property
    def book_of_anchor(self) -> np.ndarray:
        sizes = [len(book.anchor_steps) for book in self.books]
        return np.arange(len(sizes), dtype=np.int32).repeat(sizes)

    @cached_property
    def _finders(self) -> list[tuple[np.ndarray, float, Nearest]]:
        """For each book: a centre and a scale that bring its anchors near 1, and the search among those."""
        finders = []
        for book in self.books:
            centre, scale = (
                book.centre.astype(np.float64),
                1 / max(127 * float(book.anchor_steps.max()), 1e-30),
            )
            finders.append((centre, scale, Nearest(centred(book.anchors, centre, scale), rough=True)))
        return finders

    @cached_property
    def decoder(self) -> Decoder:
        bits = np.array([book.bits for book in self.books], np.int32)
        sizes = bits * (GROUP // 8)
        sizes[:, :, 0] += 1  # each stream's first byte
        ends = self.header_bytes + sizes.reshape(len(bits), -1).cumsum(axis=1).reshape(bits.shape)
        return Decoder(
            width=self.rotation.width,
            band=self.rotation.band,
            axes=aligned_copy(self.rotation.for_kernels()),
            layers=self.layer_count,
            levels=aligned_copy(self.levels),
            anchor_count=len(self.anchors),
            anchors=aligned_copy(self.anchors),
            books=self.book_of_anchor,
            steps=aligned_copy(np.array([book.steps for book in self.books])),
            spans=(ends << 4 | bits).astype(np.int32),
        )

    def points(self, rows: np.ndarray) -> np.ndarray:
        """Rows along the axes."""
        rows = np.ascontiguousarray(rows, np.float32)
        return self.rotation.forth(at_unit_length(rows) if self.normalises else rows)

    def nearest_anchors(self, points: np.ndarray) -> np.ndarray:
        firsts = self.book_of_anchor.searchsorted(np.arange(len(self.books)))
        found = np.array(
            [nearest(centred(points, centre, scale)) for centre, scale, nearest in self._finders]
        )
        found += firsts[:, None].astype(np.int32)
        if len(found) == 1:
            return found[0]
        gaps = [lengths_of(points - self.anchors[each]) for each in found]
        return found[np.argmin(gaps, axis=0), np.arange(len(points))]

    def encode(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """uint8 (rows, row_bytes), and the length of each row's error; under cosine, at unit length."""
        codes, errors = np.zeros((len(rows), self.row_bytes), np.uint8), np.empty(len(rows))

        def work(start: int, stop: int) -> None:
            errors[start:stop] = self._encode_into(rows[start:stop], codes[start:stop])

        in_chunks(work, len(rows), 16 * (1 + _COORDINATES_A_CHUNK // 16 // self.dim))
        return codes, errors

    def _encode_into(self, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        points, header = self.points(rows), self._header(codes)
        header[:, 0] = anchors = self.nearest_anchors(points)
        residuals, books = points - self.anchors[anchors], self.book_of_anchor[anchors]
        for book in np.unique(books).tolist():
            own, start = np.flatnonzero(books == book), self.header_bytes
            for number, layer in enumerate(self.books[book].layers, 1):
                header[own, number], streams, residuals[own] = code_layer(residuals[own], layer, self.levels)
                codes[own, start : start + layer.stream_bytes] = streams
                start += layer.stream_bytes
        if self.keeps_lengths:
            header[:, -1] = to_bfloat16(lengths_of(rows))
        return lengths_of(residuals)

    def _header(self, codes: np.ndarray) -> np.ndarray:
        return codes[:, : self.header_bytes].view("<u2")

    def decode_points(self, codes: np.ndarray) -> np.ndarray:
        points = np.empty((len(codes), self.rotation.width), np.float32)
        room = np.concatenate(
            [np.zeros(8, np.uint8), codes.ravel()]
        )  # the kernel reads a little before a row
        addresses = room.ctypes.data + 8 + self.row_bytes * np.arange(len(codes))
        kernel("kernels.trellis.decode")(self.decoder, addresses, len(codes), points)
        return points

    def decode(self, codes: np.ndarray) -> np.ndarray:
        rows = np.empty((len(codes), self.dim), np.float32)

        def work(start: int, stop: int) -> None:
            some = self.rotation.back(self.decode_points(codes[start:stop]))
            rows[start:stop] = at_unit_length(some) if self.normalises else some
            if self.keeps_lengths:
                rows[start:stop] *= from_bfloat16(self._header(codes[start:stop])[:, -1:])

        in_chunks(work, len(codes), 1 + _COORDINATES_A_CHUNK // self.dim)
        return rows

    def anchors_of(self, codes: np.ndarray) -> np.ndarray:
        return self._header(codes)[:, 0]

    def with_only(self, used: Set[int]) -> "Codec":
        """Without what its other anchors, and its books that have none in use, tell of rows that are gone."""
        books, is_used = [], np.isin(np.arange(len(self.book_of_anchor)), list(used))
        for number, book in enumerate(self.books):
            own = is_used[self.book_of_anchor == number]
            codes, steps = book.anchor_codes * own[:, None], book.anchor_steps * own
            books.append(
                book._replace(centre=book.centre * own.any(), anchor_codes=codes, anchor_steps=steps)
            )
        return replace(self, books=books)

    def gains(self, codes: np.ndarray) -> np.ndarray:
        """float64: about how far each row lies from its anchor. Its error is in proportion to that."""
        return from_bfloat16(self._header(codes)[:, 1]).astype(np.float64)

    def error_shares(self, codes: np.ndarray) -> np.ndarray:
        """(rows, width): how each row's squared error is spread over the axes."""
        return np.array([book.errors for book in self.books])[self.book_of_anchor[self.anchors_of(codes)]]
