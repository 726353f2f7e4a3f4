"""Checking that the text index holds the words of the rows, and no others."""

from collections.abc import Iterable, Iterator

import numpy as np

from pqdb.indexes.text.drafts import Draft, stored_drafts
from pqdb.indexes.text.scheme import Scheme
from pqdb.indexes.text.segment import Segment, merge
from pqdb.indexes.text.structs import (
    POSITION_MASK,
    ROW_MASK,
    ROW_SHIFT,
    SPOT_MASK,
    TERM_SHIFT,
    WORD_SHIFT,
)
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction


def _fingerprints(draft: Draft) -> np.ndarray:
    """For each row, a sum over its terms and their positions, its words, its fields and its length."""
    found, prints = draft.occurrences, draft.lengths.view(np.int32) + draft.ends.sum(axis=1, dtype=np.int64)
    terms = draft.terms[found >> TERM_SHIFT] * (2 * (found & POSITION_MASK) + 1)
    np.add.at(prints, (found & SPOT_MASK) >> ROW_SHIFT, terms)
    words, _, pairs = draft.written
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    hashes = np.fromiter(map(hash, words), np.int64, len(words))
    np.add.at(prints, pairs & ROW_MASK, hashes[pairs >> WORD_SHIFT])
    return np.where(draft.lengths > 0, prints, 0)


def problems(
    txn: Transaction, view: View, scheme: Scheme, parts: Iterable[tuple[Segment, np.ndarray]]
) -> Iterator[str]:
    """Each segment comes with its rows' slots, -1 for a dead one."""
    balance = np.zeros(view.slot_limit, np.int64)
    for segment, slots in parts:
        draft = merge(txn, [(segment, segment.slots)])
        again, numbers = Segment.of(draft, scheme), range(len(segment.addresses))
        if not np.array_equal(again.first_terms, segment.first_terms) or not all(
            segment.piece(txn, number).tobytes().startswith(again.piece(txn, number).data)
            for number in numbers
        ):
            yield "the counts in a text segment differ from its positions"
        if slots.max() >= view.slot_limit:
            yield "a text segment has a row that is not stored"
            return
        balance[slots[slots >= 0]] += _fingerprints(draft)[slots >= 0]
    for draft in stored_drafts(txn, view.head, np.flatnonzero(view.live(txn)), scheme):
        balance[draft.slots] -= _fingerprints(draft)
    if wrong := np.count_nonzero(balance):
        yield f"the text index differs from the text of {wrong:,} rows"
