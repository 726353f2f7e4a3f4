"""From rows' metadata to drafts of segments."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pqdb.indexes.text import tokens
from pqdb.indexes.text.scheme import Scheme
from pqdb.indexes.text.shapes import FOR_ROW, SEGMENT_ROWS, SPOT_MASK, TERM_SHIFT
from pqdb.rows.head import Head
from pqdb.rows.index import stored_metadata
from pqdb.store.transaction import Transaction

_MOST_METADATA_BYTES = 16 << 20  # for one segment, so that its terms can be numbered in 23 bits


class Draft(NamedTuple):
    """A segment before it is packed."""

    slots: np.ndarray  # int32, rising
    lengths: np.ndarray  # float32: each row's words, times their fields' weights
    ends: np.ndarray  # int32 (rows, fields)
    terms: np.ndarray  # int64, rising; some may not occur
    occurrences: np.ndarray  # sorted


def _draft(slots: np.ndarray, texts: list[bytes], scheme: Scheme) -> Draft:
    words = tokens.cut(texts, len(scheme.fields), FOR_ROW)
    terms, occurrences = tokens.occurrences_of(words, scheme.language)
    terms, places = np.unique(terms, return_inverse=True)
    occurrences = (places << TERM_SHIFT)[occurrences >> TERM_SHIFT] | occurrences & SPOT_MASK
    occurrences.sort()
    lengths = (words.sizes * scheme.weights).sum(axis=1).astype(np.float32)
    return Draft(slots.astype(np.int32), lengths, words.ends, terms, occurrences)


def drafts_of(slots: np.ndarray, metadata: Sequence[bytes], scheme: Scheme) -> Iterator[Draft]:
    """Drafts that hold those of the rows that have text."""
    order, start = slots.argsort(kind="stable"), 0
    totals = np.fromiter(map(len, metadata), np.int64, len(metadata))[order].cumsum()
    while start < len(order):
        stop = min(totals.searchsorted(totals[start] + _MOST_METADATA_BYTES, "right"), start + SEGMENT_ROWS)
        places, start = order[start:stop], stop
        has_text, texts = scheme.texts([metadata[place] for place in places.tolist()])
        if texts:
            yield _draft(slots[places[has_text]], texts, scheme)


def stored_drafts(txn: Transaction, head: Head, slots: np.ndarray, scheme: Scheme) -> Iterator[Draft]:
    """The same for rising live slots in the blocks, with only a segment's worth in memory at a time."""
    metadata: list[bytes] = []
    size = 0
    for stop, packed in enumerate(stored_metadata(txn, head, slots), 1):
        metadata.append(packed)
        size += len(packed)
        if stop == len(slots) or len(metadata) == SEGMENT_ROWS or size > _MOST_METADATA_BYTES:
            yield from drafts_of(slots[stop - len(metadata) : stop], metadata, scheme)
            metadata, size = [], 0
