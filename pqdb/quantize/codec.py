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

from pqdb.kernels.abi import aligned_copy, from_bfloat16, to_bfloat16
from pqdb.kernels.loader import kernel
from pqdb.kernels.threads import in_chunks
from pqdb.kernels.trellis_structs import GROUP, RUN, Decoder
from pqdb.quantize import trellis
from pqdb.quantize.axes import Rotation
from pqdb.quantize.linear import Nearest, centred, row_dots, squared_norms
from pqdb.quantize.trellis import Layer

_COORDINATES_A_CHUNK = 1 << 17  # keeps a chunk's temporaries in cache
_LEAST_KEPT = 0.5  # of a residual's length, for its stream to be stretched to all of it
_SPARE_BYTES = 8  # of a row, for its header, and too few for a second layer


def lengths_of(rows: np.ndarray) -> np.ndarray:
    """float64, in which no float32 row overflows or vanishes."""
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))


def at_unit_length(rows: np.ndarray) -> np.ndarray:
    return centred(rows, np.zeros(rows.shape[1]), 1.0, normalise=True)


class Book(NamedTuple):
    """For rows of one kind. Its arrays are along the codec's axes."""

    centre: np.ndarray  # float32 (width,)
    anchor_codes: np.ndarray  # int8 (anchors, width): from the centre, in steps
    anchor_steps: np.ndarray  # float32 (anchors,)
    bits: np.ndarray  # uint8 (layers, groups)
    steps: np.ndarray  # float32 (layers, width)
    errors: np.ndarray  # float32 (width,): each axis's share of a row's squared error, times their harm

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
    """bfloat16 gains, streams, and what they leave of the residuals.

    A gain keeps the residual's length. The least-squares gain would pull each row towards its anchor, by an
    amount of its own, and so rank it worse.
    """
    shapes = at_unit_length(residuals)
    streams, _, decoded = trellis.encode(shapes, layer, levels)
    gains = to_bfloat16(
        row_dots(residuals, shapes) / np.maximum(np.sqrt(squared_norms(decoded)), _LEAST_KEPT)
    )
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
    is_euclidean: bool = True  # if not, rows are ranked by their dot products

    def as_stored(self) -> dict[str, Any]:
        fields = self.dim, self.row_bytes, self.normalises, self.keeps_lengths, self.axes, self.levels
        return {"fields": [*fields, self.is_euclidean], "books": list(map(list, self.books))}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Codec":
        dim, row_bytes, normalises, keeps_lengths, axes, levels, is_euclidean = stored["fields"]
        books = [Book(*book) for book in stored["books"]]
        return cls(dim, row_bytes, normalises, keeps_lengths, axes, levels, books, is_euclidean)

    @cached_property
    def rotation(self) -> Rotation:
        return Rotation(self.dim, self.axes)

    @property
    def layer_count(self) -> int:
        """A second is added where one could not use the bytes."""
        most_bytes = trellis.MOST_BITS * (self.dim + -self.dim % GROUP) // 8 + _SPARE_BYTES
        return 2 if self.row_bytes > most_bytes else 1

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
        books, (axes, axis_steps) = self.books, self.rotation.for_kernels()
        starts, word_bytes, shifts = self._window_places()
        centres = np.array([book.centre for book in books])
        anchor_steps = np.concatenate([book.anchor_steps for book in books])
        return Decoder(
            width=self.rotation.width,
            band=self.rotation.band,
            axes=aligned_copy(axes),
            axis_steps=aligned_copy(axis_steps),
            layers=self.layer_count,
            levels=aligned_copy(self.levels),
            anchor_count=len(anchor_steps),
            anchor_codes=aligned_copy(np.concatenate([book.anchor_codes for book in books])),
            anchor_steps=anchor_steps,
            anchor_reaches=np.abs(centres).max(axis=1)[self.book_of_anchor] + 127 * anchor_steps,
            books=self.book_of_anchor,
            centres=aligned_copy(centres),
            steps=aligned_copy(np.array([book.steps for book in books])),
            starts=starts.astype(np.int32),
            word_bytes=aligned_copy(word_bytes.astype(np.uint8)),
            shifts=aligned_copy(shifts.astype(np.uint8)),
            readable=(1 << self.row_bytes) - 1 if self.row_bytes < 64 else -1,
        )

    def _window_places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`Decoder.starts`, `word_bytes` and `shifts`. No word reaches outside the row."""
        bits = np.array([book.bits for book in self.books], np.int64).repeat(GROUP, axis=2)
        bits[:, :, 0] += 8  # each stream's first byte
        ends = 8 * self.header_bytes + bits.reshape(len(bits), -1).cumsum(axis=1)  # of each axis's window
        ends = ends.reshape(-1, RUN // 8, 8)  # by run, word and axis
        words = np.maximum(ends[:, :, -1:] // 8 - 8, 0)
        starts = np.minimum(words[:, :1], max(self.row_bytes - 64, 0))
        return starts, words - starts + np.arange(8), ends - 8 - 8 * words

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
        codes = np.ascontiguousarray(codes)
        addresses = codes.ctypes.data + self.row_bytes * np.arange(len(codes))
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
