"""The text of one view: the stored segments, with the tail laid over them."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.indexes.text.corpus import Corpus, Part
from pqdb.indexes.text.drafts import Draft, drafts_of, stored_drafts
from pqdb.indexes.text.index import Entry, TextIndex
from pqdb.indexes.text.scheme import Scheme
from pqdb.indexes.text.segment import Segment
from pqdb.rows.head import Head
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

Batch = tuple[dict[int, bytes], list[Part]]  # some rows of a tail, by slot, and their parts


def _in_memory(drafts: Iterable[Draft], scheme: Scheme) -> list[Part]:
    return [Part.of(Segment.of(draft, scheme)) for draft in drafts]


def _stored_parts(txn: Transaction, view: View, index: TextIndex, scheme: Scheme) -> list[Part]:
    stored, owner = view.stored, index.owner
    if index.is_stale:  # until a write renews it
        return _in_memory(stored_drafts(txn, view.head, np.flatnonzero(stored.live(txn)), scheme), scheme)

    def part(entry: Entry) -> Part:
        load = partial(Segment.load, txn, owner, entry.number)
        return Part.of(stored.remember((owner, "segment", entry.number), load), index.live(txn, entry))

    return [stored.remember((owner, "part", entry), partial(part, entry)) for entry in index.segments]


def _tail_parts(view: View, index: TextIndex, scheme: Scheme) -> list[Part]:
    """Batches from earlier views are used again, so a search after each write does not cut the whole tail."""
    latest: list[list[Batch]] = view.stored.remember((index.owner, "tail", index.stemmer), lambda: [[]])
    rest = {slot: row.metadata for slot, row in view.tail.live_rows().items()}
    batches = []
    for rows, parts in latest[0]:
        current = {slot: rest.pop(slot) for slot, packed in rows.items() if rest.get(slot) == packed}
        if 0 < len(current) < len(rows):
            parts = [part.without(np.array(list(rows.keys() - current.keys()))) for part in parts]
        if current:
            batches.append((current, parts))
    if rest:
        while batches and len(batches[-1][0]) <= len(rest):
            rest |= batches.pop()[0]
        batches.append(
            (rest, _in_memory(drafts_of(np.array(list(rest)), list(rest.values()), scheme), scheme))
        )
    latest[0] = batches
    return [part for _, parts in batches for part in parts]


def _corpus(txn: Transaction, view: View) -> Corpus:
    index = view.head.index(TextIndex.kind)
    if index is None:
        raise InvalidInput("the collection has no text index", advice="add one with configure(text=[...])")
    scheme = view.stored.remember((index.owner, "scheme"), lambda: index.scheme)
    parts = view.stored.remember((index.owner, "parts"), lambda: _stored_parts(txn, view, index, scheme))
    if len(slots := view.tail.overridden[view.tail.overridden < view.head.slots]):
        parts = [part.without(slots) for part in parts]
    return Corpus(scheme, [*parts, *_tail_parts(view, index, scheme)], view.slot_limit)


def corpus_of(txn: Transaction, view: View) -> Corpus:
    return view.remember("text", lambda: _corpus(txn, view))


def language_of(head: Head) -> str | None:
    index = head.index(TextIndex.kind)
    return index and index.language
