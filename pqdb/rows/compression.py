"""Keeping a space's rows compressed: when it gets a codec, and when that gets another book."""

import hashlib
from typing import Any

import numpy as np

from pqdb.quantize import codec_training
from pqdb.quantize.codec import Codec, at_unit_length
from pqdb.quantize.codec_errors import error_ratio
from pqdb.rows import blocks
from pqdb.rows.head import SpaceKind, VectorBlocks
from pqdb.rows.stored import Stored
from pqdb.store.transaction import Transaction, pack
from pqdb.values.forms import refuse_large
from pqdb.values.metrics import METRICS

FEWEST_ROWS = codec_training.SAMPLE_ROWS  # until a space has so many, they are kept as they were given
# At some factors, the share of a row's bytes that is left for the index and the models. At 4, more bits for
# the rows would add little recall, and an index with two cells a row is much quicker. Among many rows,
# neighbours are harder to tell apart, so at 16 the rows need all that they can get. At 2 they can spare the
# room for a graph.
_FACTORS, _FEW_ROWS, _MANY_ROWS = (2, 4, 8, 16), 200_000, 800_000
_SHARES_AMONG_FEW, _SHARES_AMONG_MANY = (0.23, 0.41, 0.26, 0.32), (0.46, 0.41, 0.26, 0.21)
_LEAST_INDEX_BYTES = 21
_LEAST_ROW_BYTES = 17
_BESIDE_STREAM = 4  # bytes of a row: its anchor and its gain
_COORDINATES_AT_ONCE = 1 << 22
_FEWEST_FOR_A_BOOK = 2 * codec_training.FEWEST_AVERAGED
_TRIAL_ROWS = 512
_DRIFT = 1.15  # times the usual length of a row's error, from which another book is tried
_WORTH_A_BOOK = 0.92  # the most that its errors may be, against those without it
_MOST_BOOKS = 64  # each makes coding slower
_NOTHING = np.empty(0, bool)


def allowance(dim: int, times: float) -> float:
    """The bytes that a row may take, with its share of the index."""
    return 4 * dim / times


def row_bytes_for(dim: int, times: float, rows: int = 0) -> int:
    """Odd: a stream has a first byte and then two at a time, and the header is uint16s."""
    shares = [np.interp(times, _FACTORS, each) for each in (_SHARES_AMONG_FEW, _SHARES_AMONG_MANY)]
    total, share = allowance(dim, times), float(np.interp(rows, (_FEW_ROWS, _MANY_ROWS), shares))
    own = max(total - max(share * total, _LEAST_INDEX_BYTES), total / 2, _LEAST_ROW_BYTES)
    return (int(own) - 1) | 1


def would_shrink(space: VectorBlocks, times: float | None = None) -> bool:
    """Whether its rows are larger than a factor asks for at any count. The factor is by default its own."""
    if (times := times or space.compress) is None:
        return False
    return all(row_bytes_for(space.dim, times, rows) < space.row_bytes for rows in (_FEW_ROWS, _MANY_ROWS))


def codec_of(txn: Transaction, stored: Stored, space: VectorBlocks) -> Codec:
    def load() -> Codec:
        return Codec.from_stored(txn.load(space.owner, SpaceKind.CODEC))

    return stored.remember((space.owner, "codec", space.codec), load)


def save_codec(txn: Transaction, space: VectorBlocks, codec: Codec) -> None:
    """The head names it by a digest, since a serial number could come again after a rollback."""
    fields = codec.as_stored()
    txn.save(space.owner, SpaceKind.CODEC, 0, fields)
    space.codec = int.from_bytes(hashlib.blake2b(pack(fields), digest_size=7).digest(), "little")


def _drawn(count: int, size: int) -> np.ndarray:
    return np.random.default_rng(count).choice(count, min(count, size), replace=False)


def _note_errors(space: VectorBlocks, codec: Codec, codes: np.ndarray, errors: np.ndarray) -> None:
    """Keep `error_ratio` the mean over about as many of the latest rows as the space has."""
    gains = codec.gains(codes)
    if count := int(np.count_nonzero(gains)):
        weight = count / max(space.count, count)
        space.error_ratio += weight * (error_ratio(gains, errors) - space.error_ratio)


def _usual_error(codec: Codec, rows: np.ndarray) -> float:
    """A high quantile, which a new kind of row raises even where it is mixed with the old."""
    return float(np.quantile(codec.encode(rows[:_TRIAL_ROWS])[1], 0.75))


def compress_stored(
    txn: Transaction,
    stored: Stored,
    space: VectorBlocks,
    present: np.ndarray,
    coming: np.ndarray | None = None,
    dropping_to: int | None = None,
) -> float:
    """Give the space a codec, fitted to its stored rows and those that are `coming`, and code the stored.

    Rows are as long as the space's factor allows, or for `drop_vectors` have a stream of `dropping_to` bytes.
    Returns their mean squared error.
    """
    slots, metric = np.flatnonzero(present), METRICS[space.metric]
    coming = np.empty((0, space.dim), np.float32) if coming is None else coming
    older = codec_of(txn, stored, space) if space.is_compressed else None

    def read(some: np.ndarray) -> tuple[np.ndarray, Any]:
        """The rows, and the length of the error that they have already."""
        kept = blocks.read_for_writer(txn, space, some)
        if older is None:
            refuse_large(rows := kept.astype(np.float32, copy=False))
            return rows, 0.0
        return older.decode(kept), older.gains(kept) * space.error_ratio**0.5

    count = len(slots) + len(coming)
    drawn = _drawn(count, codec_training.sample_size(space.dim, count))
    sample, is_stored = np.empty((len(drawn), space.dim), np.float32), drawn < len(slots)
    sample[is_stored], sample[~is_stored] = (
        read(slots[drawn[is_stored]])[0],
        coming[drawn[~is_stored] - len(slots)],
    )
    if dropping_to is None:
        assert space.compress is not None
        row_bytes = row_bytes_for(space.dim, space.compress, count)
    else:
        row_bytes = max(dropping_to + _BESIDE_STREAM, _LEAST_ROW_BYTES) | 1
        sample = at_unit_length(sample) if metric.normalises else sample  # so that no lengths are kept
    codec = codec_training.fit_codec(sample, row_bytes, metric.normalises, metric.is_euclidean)
    codes, errors = np.empty((len(slots), row_bytes), np.uint8), np.empty(len(slots))
    for start in range(0, len(slots), step := 1 + _COORDINATES_AT_ONCE // space.dim):
        rows, earlier = read(slots[page := slice(start, start + step)])
        codes[page], added = codec.encode(rows)
        errors[page] = np.hypot(earlier, added)
    txn.delete_numbers(space.owner, SpaceKind.VECTORS)
    txn.delete_numbers(space.owner, SpaceKind.VECTOR_SUMS)
    space.keep, space.code_bytes = "compressed", row_bytes
    space.rows = blocks.vector_rows_for(row_bytes, txn.page_size)
    space.writes, space.latest = space.writes + 1, b""  # so that readers keep no address
    space.error_ratio, space.usual_error, space.book_rows = 0.0, _usual_error(codec, sample), len(sample)
    save_codec(txn, space, codec)
    _note_errors(space, codec, codes, errors)
    blocks.write_vectors(txn, space, _NOTHING, slots, codes)
    return float(np.square(errors).sum()) / max(len(errors), 1)


def encode(
    txn: Transaction, stored: Stored, space: VectorBlocks, rows: np.ndarray
) -> tuple[Codec, np.ndarray]:
    """The rows' codes, and the codec, which first gains a book if that suits them clearly better."""
    codec = codec_of(txn, stored, space)
    if len(rows) >= _FEWEST_FOR_A_BOOK and len(codec.books) < _MOST_BOOKS:
        sample = rows[_drawn(len(rows), codec_training.SAMPLE_ROWS)]
        error = _usual_error(codec, sample)
        if error > _DRIFT * space.usual_error or len(sample) >= 4 * space.book_rows:
            grown = codec_training.with_another_book(codec, sample)
            space.usual_error, space.book_rows = _usual_error(grown, sample), len(sample)
            if space.usual_error < _WORTH_A_BOOK * error:
                save_codec(txn, space, codec := grown)
            else:
                space.usual_error = error
    codes, errors = codec.encode(rows)
    _note_errors(space, codec, codes, errors)
    return codec, codes


def is_due(space: VectorBlocks) -> bool:
    """Whether a space that is to be compressed has come to have enough rows."""
    return not space.is_compressed and space.count >= FEWEST_ROWS and would_shrink(space)
