"""From rows' metadata to drafts of segments."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pqdb.indexes.text import tokens
from pqdb.indexes.text.scheme import Scheme
from pqdb.indexes.text.structs import FOR_ROW, ROW_MASK, ROW_SHIFT, SEGMENT_ROWS, TERM_SHIFT, WORD_SHIFT
from pqdb.kernels.threads import in_chunks
from pqdb.rows.head import Head
from pqdb.rows.index import stored_metadata
from pqdb.store.transaction import Transaction

_MOST_METADATA_BYTES = 16 << 20  # for one segment, so that its terms can be numbered in 23 bits
_THREADS = 2  # half of the work holds the interpreter's lock, so more would gain little


class Written(NamedTuple):
    """The words as they were written, for the dictionary."""

    words: list[bytes]  # sorted; some may not occur
    terms: np.ndarray  # the place of each one's term in `Draft.terms`
    pairs: np.ndarray  # word << WORD_SHIFT | row, sorted; they may repeat

    @classmethod
    def of(cls, words: list[bytes], terms: np.ndarray, numbers: np.ndarray, rows: np.ndarray) -> "Written":
        """From words that may repeat, their terms' places, and the number and row of each occurrence."""
        distinct = sorted(dict.fromkeys(words))
        rank_of = dict(zip(distinct, itertools.count(), strict=False))
        ranks = np.fromiter(map(rank_of.__getitem__, words), np.int64, len(words))
        own_terms = np.empty(len(distinct), np.int64)
        own_terms[ranks] = terms
        pairs = (ranks << WORD_SHIFT)[numbers]
        pairs += rows
        pairs.sort()
        return cls(
            distinct, own_terms, pairs[pairs.searchsorted(1 << WORD_SHIFT) :] if b"" in rank_of else pairs
        )


class Draft(NamedTuple):
    """A segment before it is packed."""

    slots: np.ndarray  # int32, rising
    lengths: np.ndarray  # float32: each row's words, times their fields' weights
    ends: np.ndarray  # int32 (rows, fields)
    terms: np.ndarray  # int64, rising; some may not occur
    occurrences: np.ndarray  # sorted
    written: Written


def _draft(slots: np.ndarray, metadata: list[bytes], scheme: Scheme) -> Draft:
    has_text, texts = scheme.texts(metadata)
    words = tokens.cut(texts, len(scheme.fields), FOR_ROW)
    terms, occurrences = tokens.occurrences_of(words, scheme.language)
    terms, places = np.unique(terms, return_inverse=True)
    written = Written.of(
        [each if each.isascii() else tokens.written_form(each) for each in words.spellings],
        places[: len(words.spellings)],
        words.occurrences >> TERM_SHIFT,
        words.occurrences >> ROW_SHIFT & ROW_MASK,
    )
    occurrences += ((places - np.arange(len(places))) << TERM_SHIFT)[occurrences >> TERM_SHIFT]
    occurrences.sort()
    lengths = (words.sizes * scheme.weights).sum(axis=1).astype(np.float32)
    return Draft(slots[has_text].astype(np.int32), lengths, words.ends, terms, occurrences, written)


def _batches(slots: np.ndarray, metadata: Iterable[bytes]) -> Iterator[tuple[np.ndarray, list[bytes]]]:
    batch: list[bytes] = []
    size = 0
    for packed in metadata:
        batch.append(packed)
        size += len(packed)
        if len(batch) == SEGMENT_ROWS or size > _MOST_METADATA_BYTES:
            yield slots[: len(batch)], batch
            slots, batch, size = slots[len(batch) :], [], 0
    if batch:
        yield slots, batch


def _drafts(slots: np.ndarray, metadata: Iterable[bytes], scheme: Scheme) -> Iterator[Draft]:
    batches = _batches(slots, metadata)
    while some := list(itertools.islice(batches, _THREADS)):
        drafts = in_chunks(lambda place, _: _draft(*some[place], scheme), len(some), 1)
        yield from (draft for draft in drafts if len(draft.occurrences))


def drafts_of(slots: np.ndarray, metadata: Sequence[bytes], scheme: Scheme) -> Iterator[Draft]:
    """Drafts that hold those of the rows that have text. Only a few are in memory at a time."""
    order = slots.argsort(kind="stable")
    return _drafts(slots[order], map(metadata.__getitem__, order.tolist()), scheme)


def stored_drafts(txn: Transaction, head: Head, slots: np.ndarray, scheme: Scheme) -> Iterator[Draft]:
    """The same for rising live slots in the blocks."""
    return _drafts(slots, stored_metadata(txn, head, slots), scheme)
