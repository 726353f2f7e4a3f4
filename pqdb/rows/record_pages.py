"""The ids and metadata of many rows in a few arrays, with no Python object for a row."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pqdb.kernels import loader
from pqdb.rows import blocks, records
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import Id

_LOCATE, COPY_SPANS = "rows.page_kernels.locate_records", "rows.page_kernels.copy_spans"


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """int64: where each of those runs starts if they lie side by side, and where the last ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


class ByteStrings(NamedTuple):
    """Side by side, as Arrow lays them out."""

    offsets: np.ndarray  # see `offsets_of`
    data: np.ndarray  # uint8

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> Self:
        sizes = np.fromiter(map(len, strings), np.int64, len(strings))
        return cls(offsets_of(sizes), np.frombuffer(b"".join(strings), np.uint8))

    @classmethod
    def copied(cls, addresses: np.ndarray, sizes: np.ndarray) -> Self:
        """From int64 addresses, of which those of empty strings are not read."""
        offsets = offsets_of(sizes)
        data = np.empty(offsets[-1], np.uint8)
        if len(data):
            loader.kernel(COPY_SPANS)(addresses, offsets, len(sizes), data)
        return cls(offsets, data)

    def to_list(self) -> list[bytes]:
        data = self.data.tobytes()
        return [data[start:end] for start, end in itertools.pairwise(self.offsets.tolist())]


class RecordPage(NamedTuple):
    """It owns its bytes, so it outlives the transaction and can be pickled."""

    id_numbers: np.ndarray  # int64, and 0 for a str id
    id_texts: ByteStrings  # UTF-8, and empty for an int id
    metadata: ByteStrings  # msgpack, and empty for a row without any

    def ids(self) -> list[Id]:
        pairs = zip(self.id_numbers.tolist(), self.id_texts.to_list(), strict=True)
        return [text.decode() if text else number for number, text in pairs]


def read(txn: Transaction, view: View, slots: np.ndarray) -> RecordPage:
    """For live int64 slots."""
    if not blocks.suits_kernel(_LOCATE, view.count, slots):
        ids, metadata = view.records(txn, slots)
        texts = [id.encode() if isinstance(id, str) else b"" for id in ids]
        return RecordPage(records.id_numbers(ids), ByteStrings.of(texts), ByteStrings.of(metadata))
    stored = slots[np.isin(slots, list(view.tail.logged), invert=True)] if view.tail.logged else slots
    view.stored.records.locate(txn, stored)  # which checks their blocks
    numbers, addresses, id_sizes, metadata_sizes = (np.empty(len(slots), np.int64) for _ in range(4))
    locate = loader.kernel(_LOCATE)
    locate(view.kernel_records(txn), slots, len(slots), numbers, addresses, id_sizes, metadata_sizes)
    return RecordPage(
        numbers,
        ByteStrings.copied(addresses, id_sizes),
        ByteStrings.copied(addresses + id_sizes, metadata_sizes),
    )
