"""Writing matrices in the form that their space keeps, which may be compressed."""

from collections.abc import Sequence

import numpy as np

from pqdb.indexes.maxsim import matrices
from pqdb.indexes.maxsim.state import FEWEST_VECTORS, State
from pqdb.quantize import codec_training
from pqdb.quantize.codec import Codec
from pqdb.rows import compression
from pqdb.rows.head import VectorBlocks
from pqdb.rows.stored import Stored
from pqdb.store.transaction import Transaction
from pqdb.values.forms import FORMS

# A codec that is fitted to few rows suits only those. So one waits for this many, unless they are very long.
_FEWEST_ROWS, _ENOUGH_VECTORS = 256, 10 * FEWEST_VECTORS
_TRIAL_VECTORS = 512
_DRIFT = 1.3  # times the usual squared error, from which another book is tried
_WORTH_A_BOOK = 0.85  # the most that its squared error may be, against that without it
_FEWEST_ROWS_FOR_A_BOOK, _MOST_BOOKS = 32, 16


def is_compression_due(space: VectorBlocks, vectors: int) -> bool:
    is_enough = vectors >= (FEWEST_VECTORS if space.count >= _FEWEST_ROWS else _ENOUGH_VECTORS)
    return is_enough and not space.is_compressed and compression.would_shrink(space)


def _share_of(matrix: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    """One of so many rows' part of a sample for a codec."""
    return matrix[rng.permutation(len(matrix))[: -(-codec_training.SAMPLE_ROWS // rows)]]


def _squared_error(codec: Codec, vectors: np.ndarray) -> float:
    return float(np.square(codec.encode(vectors[:_TRIAL_VECTORS])[1]).mean())


class Keeper:
    """For one space in one write transaction. It changes `state` and `space`, which are the next head's."""

    def __init__(self, txn: Transaction, stored: Stored, state: State, space: VectorBlocks) -> None:
        self._txn, self._stored, self._state, self._space = txn, stored, state, space
        self._codec = compression.codec_of(txn, stored, space) if space.is_compressed else None

    def remove(self, slots: np.ndarray) -> None:
        state = self._state
        for slot in slots.tolist():
            count = matrices.length(self._txn, state.owner, slot, self._space.row_bytes)
            matrices.remove(self._txn, state.owner, slot)
            state.vectors, state.rewritten = state.vectors - count, state.rewritten + count

    def write(self, slots: np.ndarray, rows: Sequence[np.ndarray]) -> None:
        """Into slots that hold none."""
        state, count = self._state, sum(map(len, rows))
        state.vectors += count
        if self._codec is None:
            kept = [each.astype(FORMS[self._space.keep].dtype, copy=False) for each in rows]
        else:
            codes, errors = self._codec.encode(np.concatenate(rows))
            mean = float(np.square(errors).mean())
            state.squared_error += (mean - state.squared_error) * count / state.vectors
            kept = matrices.split_like(codes, rows)
        for slot, own in zip(slots.tolist(), kept, strict=True):
            matrices.write(self._txn, state.owner, slot, own)

    def suit(self, coming: Sequence[np.ndarray]) -> None:
        """Give the codec another book, if that suits many coming rows clearly better."""
        codec, rng = self._codec, np.random.default_rng(len(coming))
        if codec is None or len(coming) < _FEWEST_ROWS_FOR_A_BOOK or len(codec.books) >= _MOST_BOOKS:
            return
        # The book is tried on rows that it has not seen, since a row's own vectors are much alike.
        tried, seen = (
            rng.permutation(np.concatenate([_share_of(each, len(rows), rng) for each in rows]))
            for rows in (coming[::4], [each for place, each in enumerate(coming) if place % 4])
        )
        error = _squared_error(codec, tried)
        if error > _DRIFT * self._state.squared_error:
            grown = codec_training.with_another_book(codec, seen[: codec_training.SAMPLE_ROWS])
            if _squared_error(grown, tried) < _WORTH_A_BOOK * error:
                self._use(grown)

    def _use(self, codec: Codec) -> None:
        compression.save_codec(self._txn, self._space, codec)
        self._codec = codec

    def compress(self, coming: Sequence[np.ndarray] = ()) -> None:
        """Give the space a codec, fitted to the stored rows and the coming ones, and code the stored."""
        txn, state, space = self._txn, self._state, self._space
        older, older_shape, older_error = self._codec, space.shape(), state.squared_error
        slots, rng = matrices.stored_slots(txn, state.owner), np.random.default_rng(0)

        def read(slot: int) -> np.ndarray:
            kept = matrices.joined(
                matrices.pieces(txn, state.owner, slot, older_shape.row_bytes), older_shape
            )
            return kept.astype(np.float32, copy=False) if older is None else older.decode(kept)

        drawn = rng.permutation(len(slots) + len(coming))[: codec_training.SAMPLE_ROWS].tolist()
        rows = (read(slots[at]) if at < len(slots) else coming[at - len(slots)] for at in drawn)
        sample = rng.permutation(np.concatenate([_share_of(each, len(drawn), rng) for each in rows]))
        assert space.compress is not None
        row_bytes = compression.row_bytes_for(space.dim, space.compress)
        metric, sample = space.measure, sample[: codec_training.SAMPLE_ROWS]
        self._use(codec_training.fit_codec(sample, row_bytes, metric.normalises, metric.is_euclidean))
        rows_at_once = 1 + matrices.VALUES_AT_ONCE * len(slots) // max(space.dim * state.vectors, 1)
        space.keep, space.code_bytes, state.vectors = "compressed", row_bytes, 0
        for start in range(0, len(slots), rows_at_once):
            some = slots[start : start + rows_at_once]
            stored = list(map(read, some))
            for slot in some:
                matrices.remove(txn, state.owner, slot)
            self.write(np.array(some), stored)
        state.squared_error += older_error
        state.forget_addresses()
