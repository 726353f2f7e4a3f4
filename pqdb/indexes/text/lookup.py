"""Looking a text up in a corpus. All the words near a typed one, by prefix or by typos, make one term."""

import math
import threading
from array import array
from typing import NamedTuple

import numpy as np

from pqdb.indexes.text import structs, tokens, typed
from pqdb.indexes.text.corpus import Corpus, Query, Statistics
from pqdb.indexes.text.structs import FREQUENCIES, LISTS, ONCE, SEGMENT_ROWS, Nearness
from pqdb.indexes.text.typed import Typed, Word
from pqdb.kernels.abi import address_of
from pqdb.kernels.loader import kernel
from pqdb.store.transaction import Transaction

# Of a word's weight, what the words near it get. With less, a cut or misspelt word finds its row less often.
NEAR_SHARE = 11 / 16
_MOST_BYTES_A_ROW, _MOST_BYTES_A_LIST = 5, 64


class _NearLists(NamedTuple):
    data: np.ndarray
    addresses: list[int]  # for each segment, or 0
    frequency: int  # the rows that have the word or one near it


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.job = Nearness(
            counts=np.zeros(SEGMENT_ROWS, np.float32),
            marks=np.zeros(SEGMENT_ROWS // 64, np.int64),
            own_marks=np.zeros(SEGMENT_ROWS // 64, np.int64),
            rows=np.empty(SEGMENT_ROWS + 1, np.int32),
            row_counts=np.empty(SEGMENT_ROWS + 1, np.float32),
            letters=np.empty(structs.LETTERS_ROOM, np.int32),
            passed=np.empty(structs.SIGNATURE_BATCH, np.uint8),
        )
        self.out = np.empty(0, np.uint8)


_workspace = _Workspace()


def _near_lists(txn: Transaction, corpus: Corpus, word: Word) -> _NearLists:
    if (known := corpus.near_lists.get(word)) is not None:
        return known
    segments = [part.segment for part in corpus.parts]
    dictionaries = array("q", [segment.searchable_words(txn).address for segment in segments])
    room = sum(_MOST_BYTES_A_ROW * len(segment.slots) + _MOST_BYTES_A_LIST for segment in segments)
    if len(_workspace.out) < room:
        _workspace.out = np.empty(room, np.uint8)
    own, job, out = Query(txn, corpus, word.terms, [0] * len(word.terms)), _workspace.job, _workspace.out
    written, starts = tokens.written_form(word.spelling), array("q", dictionaries)
    size = kernel("indexes.text.kernels.near.write_near_lists").raw(
        own.address,
        job.address,
        dictionaries.buffer_info()[0],
        written,
        len(written),
        word.is_prefix,
        word.edits,
        address_of(out),
        starts.buffer_info()[0],
    )
    data = out[:size].copy()
    first = address_of(data)
    addresses = [0 if start < 0 else first + start for start in starts]
    return corpus.near_lists.put(word, _NearLists(data, addresses, job.written("frequency")))


class _TypedQuery(Query):
    """Its terms are those of the words themselves, and then one for each word that has near ones."""

    __slots__ = ("_lists", "_near", "_own", "_rows", "_typed")

    def __init__(self, txn: Transaction, corpus: Corpus, text: Typed) -> None:
        own: dict[int, int] = {}
        near: dict[Word, int] = {}
        for word in text.words:
            for term in word.terms:
                own[term] = own.get(term, 0) + word.repeats // len(word.terms)
            if word.is_prefix or word.edits:
                near[_alone(word)] = near.get(_alone(word), 0) + math.ceil(NEAR_SHARE * word.repeats)
        # Any term will do for a near one, since its lists are replaced.
        super().__init__(txn, corpus, [*own, *[0] * len(near)], [*own.values(), *near.values()])
        self._typed, self._rows = text, corpus.rows
        self._own = {term: place for place, term in enumerate(own)}
        self._near = {word: place for place, word in enumerate(near, len(own))}
        self._lists = [_near_lists(txn, corpus, word) for word in near]
        for place, lists in enumerate(self._lists, len(own)):
            self._words[self._section(FREQUENCIES).start + place] = lists.frequency
            self._words[self._section(LISTS).start + place :: self.size] = array("q", lists.addresses)
        if near:
            statistics = self.statistics()
            self.entries = sum(statistics.frequencies)
            self.adopt(statistics)

    def adopt(self, statistics: Statistics) -> None:
        super().adopt(statistics)
        self._rows = statistics.rows

    def _places(self, word: Word) -> list[int]:
        near = self._near.get(_alone(word))
        return [*map(self._own.__getitem__, word.terms), *([] if near is None else [near])]

    def clauses(self) -> list[list[int]]:
        words = self._typed.words
        clauses = (
            tuple(place for ahead in (0, *word.wholes) for place in self._places(words[number + ahead]))
            for number, word in enumerate(words)
            if word.terms and word.wholes is not None
        )
        return list(map(list, dict.fromkeys(clauses)))

    def total_idf(self) -> float:
        """A word that no row has is as rare as those near it, and a joined form that none has is left out.

        In a query of codes alone each counts once here, though in BM25 once for each of its parts. That
        puts a row that has it before the rows that are only near.
        """
        frequencies, total = self.statistics().frequencies, 0.0
        for word in self._typed.words:
            found = [frequencies[place] for place in self._places(word)]
            own = found[: len(word.terms)]
            counted = own if any(own) else found[-1:]
            if any(counted) or (own and (word.wholes is not None or self._typed.is_look_up)):
                idfs = [math.log((self._rows + 1) / (frequency + 0.5)) for frequency in counted]
                total += min(word.repeats / ONCE, 1) * sum(idfs) / len(idfs)
        return total


def _alone(word: Word) -> Word:
    """Without what depends on its place in the text, so that equal words share their lists."""
    return Word(word.spelling, word.terms, 0, None, word.is_prefix, word.edits)


def look_up(txn: Transaction, corpus: Corpus, text: str, prefix: bool, typos: bool) -> Query:
    language = corpus.scheme.language
    repeats = None if prefix or typos else typed.plain_repeats(text, language)
    if repeats is not None:
        return Query(txn, corpus, repeats, repeats.values())
    return _TypedQuery(txn, corpus, typed.parse(text, language, prefix, typos))
