"""Searching one view's text: a `Corpus` is its segments, and a `Query` is some words looked up in them."""

import struct
import threading
from array import array
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.text import structs
from pqdb.indexes.text.scheme import Scheme
from pqdb.indexes.text.segment import Segment
from pqdb.indexes.text.structs import (
    END_OF_CLAUSE,
    FREQUENCIES,
    K1,
    LISTS,
    MOST_TYPO_WORDS,
    SEGMENT_ROWS,
    WEIGHTS,
    WINDOW,
    B,
    Ranking,
    Terms,
)
from pqdb.kernels.abi import address_of, checked_address
from pqdb.kernels.loader import kernel
from pqdb.rows.cache import Cache
from pqdb.store.transaction import Transaction

_SCORING = "indexes.text.kernels.scoring."
_LOCATE, _SCORE_SLOTS = _SCORING + "locate", _SCORING + "score_slots"
_RANK = "indexes.text.kernels.ranking.rank"
_LIST_MATCHES = "indexes.text.kernels.matches.list_matches"
_HEADER = len(Terms.annotations)  # words
_NORM = slice(list(Terms.annotations).index("flat"), _HEADER)
USUAL_TERMS, USUAL_ROOM = 256, 3 * WINDOW  # that working memory is made for at least
_LOOK_UP_STEPS = 8  # rows of a list that can be scored in the time of finding one


class Statistics(NamedTuple):
    """All that BM25 knows of a collection, for one query. Those of shards add up to those of their union."""

    rows: int  # that have a word
    length: float  # of them all
    frequencies: tuple[int, ...]  # for each of the query's terms, the rows that have it

    @classmethod
    def total(cls, parts: Sequence["Statistics"]) -> "Statistics":
        rows, lengths, frequencies = zip(*parts, strict=True)
        return cls(sum(rows), sum(lengths), tuple(map(sum, zip(*frequencies, strict=True))))


class Part(NamedTuple):
    """A segment, and which of its rows are dead."""

    segment: Segment
    dead: np.ndarray | None  # a bit for each row, lowest first, in whole words
    rows: int  # that are live and have a word
    length: float  # of those

    @classmethod
    def of(cls, segment: Segment, live: np.ndarray | None = None) -> "Part":
        lengths = segment.lengths
        whole = cls(segment, None, int(np.count_nonzero(lengths)), float(lengths.sum(dtype=np.float64)))
        return whole if live is None else whole._without_rows(np.flatnonzero(~live))

    def _without_rows(self, rows: np.ndarray) -> "Part":
        if self.dead is not None:
            rows = rows[self.dead[rows >> 3] >> (rows & 7) & 1 == 0]
        if not len(rows):
            return self
        dead = np.zeros(len(self.segment.slots) // 8 + 8, np.uint8) if self.dead is None else self.dead.copy()
        np.add.at(dead, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
        lost = self.segment.lengths[rows].astype(np.float64)
        return Part(
            self.segment, dead, self.rows - int(np.count_nonzero(lost)), self.length - float(lost.sum())
        )

    def without(self, slots: np.ndarray) -> "Part":
        return self._without_rows(self.segment.rows_of(slots))


def _norm_words(scheme: Scheme, rows: int, length: float) -> "array[int]":
    """The bits of `Terms.flat` and `Terms.slope`."""
    saturation = K1 * scheme.scale
    return array("q", struct.pack("2d", saturation * (1 - B), saturation * B * rows / (length or 1)))


class Corpus:
    """No slot is live in two of its parts."""

    def __init__(self, scheme: Scheme, parts: Sequence[Part], slot_limit: int) -> None:
        self.scheme, self.slot_limit = scheme, slot_limit
        self.parts = [part for part in parts if part.rows]
        self.rows, self.length = sum(part.rows for part in parts), sum(part.length for part in parts)
        self._table = np.array([part.segment.columns for part in self.parts], np.int64).reshape(
            -1, structs.COLUMNS
        )
        self._table[:, structs.DEAD] = [
            0 if part.dead is None else address_of(part.dead) for part in self.parts
        ]
        # The fields of `Terms` from `table` on, as int64
        self.fields = address_of(self._table), len(self.parts), *_norm_words(scheme, self.rows, self.length)
        self.near_lists: Cache[Any, Any] = Cache(MOST_TYPO_WORDS + 8)  # those of the latest query or so


def new_ranking(terms: int, room: int) -> Ranking:
    return Ranking(
        sums=np.zeros(WINDOW, np.float32),
        candidates=np.empty(SEGMENT_ROWS, np.int32),
        chosen=np.empty(WINDOW + 1, np.int32),
        cursors=np.empty(structs.CURSOR_WORDS * terms, np.int64),
        bounds=np.empty(terms + 1, np.float32),
        heap=np.empty(room, np.float32),  # k keys, and room for their items
        room=room,
        found=np.empty(room, np.int64),
        scores=np.empty(room, np.float64),
    )


class _Workspace(threading.local):
    job: Ranking | None = None

    def __init__(self) -> None:
        self._marks = np.empty(structs.MARK_WORDS, np.int64)
        self.marks = address_of(self._marks)

    def with_room(self, terms: int, room: int) -> Ranking:
        job = self.job
        if job is None or len(job.bounds) <= terms or job.room < room:
            job = new_ranking(max(terms, USUAL_TERMS), max(room, USUAL_ROOM))
            if room <= 4 * WINDOW:  # a rare large one is not kept
                self.job = job
        return job


_workspace = _Workspace()


def _joined(clauses: Iterable[Iterable[int]]) -> bytes:
    """As `list_matches` takes them."""
    return array("q", [place for clause in clauses for place in (*clause, END_OF_CLAUSE)]).tobytes()


@lru_cache(maxsize=16)
def one_clause(terms: int) -> bytes:
    return _joined([range(terms)])


class Query:
    """Good for as long as the transaction that it was made under."""

    __slots__ = ("_words", "address", "corpus", "entries", "size")

    def __init__(
        self, txn: Transaction, corpus: Corpus, terms: Collection[int], repeats: Collection[int]
    ) -> None:
        """`repeats` says how often each term counts, in units of 1 / ONCE."""
        self.corpus, self.size = corpus, len(terms)
        # `Terms` followed by its sections, which is several times quicker to make than a `Struct`.
        self._words = words = array("q", [0, self.size, *corpus.fields, *terms, *repeats])
        words.frombytes(bytes(8 * self.size * (LISTS - FREQUENCIES + len(corpus.parts))))
        self.address = words.buffer_info()[0]
        words[0], locate = self.address + 8 * _HEADER, kernel(_LOCATE).raw
        self.entries = locate(self.address, corpus.rows)  # in all its lists
        if self.entries == structs.NEEDS_PIECES:
            for part in corpus.parts:
                part.segment.read_pieces(txn, np.array(list(terms), np.int64))
            self.entries = locate(self.address, corpus.rows)

    def _section(self, number: int) -> slice:
        return slice(_HEADER + number * self.size, _HEADER + (number + 1) * self.size)

    def total_idf(self) -> float:
        """The sum of its words' idfs, which is the BM25 of a row of mean length that has each word once."""
        return sum(memoryview(self._words[self._section(WEIGHTS)].tobytes()).cast("d")) / (K1 + 1)

    def clauses(self) -> list[list[int]]:
        """For each word that `match="all"` asks for, the places of the terms of which a row needs one."""
        return [[place] for place in range(self.size)]

    def matches(self, needs_all: bool, allowed: np.ndarray | None = None) -> np.ndarray:
        """The int32 slots of the rows that have any of the words, or all. `allowed` is as for `best`."""
        room = min(self.entries, self.corpus.rows)
        slots = np.empty(room, np.int32)
        if not room:
            return slots
        places = _joined(self.clauses()) if needs_all else one_clause(self.size)
        mask, run = None if allowed is None else address_of(allowed), kernel(_LIST_MATCHES).raw
        found = run(self.address, places, len(places) // 8, mask, _workspace.marks, address_of(slots), room)
        return slots[:found]

    def statistics(self) -> Statistics:
        """This corpus's own, unless others were adopted."""
        return Statistics(
            self.corpus.rows, self.corpus.length, tuple(self._words[self._section(FREQUENCIES)])
        )

    def adopt(self, statistics: Statistics) -> None:
        memoryview(self._words)[self._section(FREQUENCIES)] = array("q", statistics.frequencies)
        kernel(_SCORING + "weigh").raw(self.address, statistics.rows)
        memoryview(self._words)[_NORM] = _norm_words(self.corpus.scheme, statistics.rows, statistics.length)

    def best(self, k: int, allowed: np.ndarray | None = None) -> tuple[bytes, bytes]:
        """int64 slots and float64 scores, in no order: the best k, all that tie with them, maybe a few more.

        `allowed` has a uint8 for each slot. A row with none of the terms is never among them.
        """
        k, mask = min(k, self.entries), None if allowed is None else checked_address(allowed, "uint8")
        if not k:
            return b"", b""
        rank, job = kernel(_RANK).raw, _workspace.with_room(self.size, 2 * (k + WINDOW))
        count = rank(self.address, job.address, k, mask)
        while count == structs.NEEDS_ROOM:  # for ties
            job = _workspace.with_room(self.size, 8 * job.room)
            count = rank(self.address, job.address, k, mask)
        return job.found[:count].tobytes(), job.scores[:count].tobytes()

    def is_quicker_to_score(self, slots: int) -> bool:
        """Whether looking so many slots up is quicker than going through the lists."""
        return slots * self.size * _LOOK_UP_STEPS < self.entries

    def scores(self, slots: np.ndarray) -> np.ndarray:
        """The exact float64 score of each slot: 0 if it has none of the terms, or no row."""
        if 64 * len(slots) > self.corpus.slot_limit and not self.is_quicker_to_score(len(slots)):
            return self.all_scores()[slots]
        out, score = np.empty(len(slots)), kernel(_SCORE_SLOTS).raw
        score(self.address, slots.astype(np.int64, copy=False).tobytes(), len(slots), address_of(out))
        return out

    def all_scores(self, size: int = 0) -> np.ndarray:
        """The same for every slot, padded to `size`."""
        out = np.zeros(max(self.corpus.slot_limit, size))
        kernel(_SCORING + "score_all")(self.address, np.empty(SEGMENT_ROWS, np.int32), out)
        return out
