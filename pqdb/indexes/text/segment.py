"""A segment: the inverted text of up to 65,536 rows. It never changes: dead rows are marked beside it."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from pqdb.indexes.text import dictionary, structs
from pqdb.indexes.text.drafts import Draft, Written
from pqdb.indexes.text.scheme import Scheme
from pqdb.indexes.text.structs import ROW_MASK, SEGMENT_ROWS, WORD_SHIFT, Dictionary
from pqdb.kernels.abi import address_of
from pqdb.kernels.loader import kernel
from pqdb.store import keys
from pqdb.store.pages import PAGE_HEADER
from pqdb.store.transaction import BLOCK_HEADER, Transaction

_KERNELS = "indexes.text.kernels.lists."
_PIECE_BYTES, _PAGE_BYTES = 32 * 1024, 4096  # a search reads and checks one piece a term
_ENTRY_BYTES = 10  # beside each list in a piece: its int64 term and its uint16 offset
_PADDING = bytes(8)  # kernels read whole words


@keys.named
class Kind(IntEnum):
    TEXT_DIRECTORY = 32
    TEXT_SLOTS = 33
    TEXT_LENGTHS = 34
    TEXT_ENDS = 35
    TEXT_LISTS = 36
    TEXT_LIVE = 37
    TEXT_WORDS = 38


def _piece_starts(starts: np.ndarray) -> list[int]:
    """Each piece's first list, from the lists' offsets and their end. Pieces fill their pages if they can."""
    totals, firsts = starts + _ENTRY_BYTES * np.arange(len(starts)), [0]
    overhead = PAGE_HEADER + BLOCK_HEADER + 8 + len(_PADDING)
    while totals[-1] - (base := totals[firsts[-1]]) > _PIECE_BYTES:
        low, high = totals.searchsorted([base + _PIECE_BYTES, base + 2 * _PIECE_BYTES])
        firsts.append(int(low + ((base - overhead - totals[low : high + 1]) % _PAGE_BYTES).argmin()))
    return [first for first in firsts if first < len(starts) - 1]


class Segment:
    """Its pieces are read when first needed. Use one only under a transaction that sees it."""

    def __init__(
        self,
        place: tuple[int, int],
        slots: np.ndarray,
        lengths: np.ndarray,
        size: int,
        first_terms: np.ndarray,
    ) -> None:
        self.place = place  # owner and number, if it is stored
        self.slots, self.lengths, self.size = slots, lengths, size  # the last counts occurrences
        self.first_terms = first_terms  # of each piece, and then the very last term
        self.addresses = np.zeros(len(first_terms) - 1, np.int64)
        self.columns = np.zeros(structs.COLUMNS, np.int64)  # its line in a table of segments
        self.columns[[structs.ROWS, structs.PIECE_COUNT]] = len(slots), len(self.addresses)
        arrays = slots, lengths, first_terms, self.addresses
        self.columns[[structs.SLOTS, structs.LENGTHS, structs.FIRST_TERMS, structs.PIECES]] = list(
            map(address_of, arrays)
        )
        self._pieces: dict[int, np.ndarray] = {}
        self._ends: np.ndarray | None = None
        self._words: dictionary.Packed | None = None  # unless it is stored
        self._dictionary: list[Dictionary] = []  # the first that any thread has made

    @classmethod
    def of(cls, draft: Draft, scheme: Scheme) -> "Segment":
        rows, count = len(draft.slots), len(draft.occurrences)
        lists = np.zeros(11 * count + 32 * len(draft.terms), np.uint8)  # more than the longest forms take
        places, starts = np.empty((2, len(draft.terms) + 1), np.int64)
        work = np.empty(rows, np.int32), np.empty(rows, np.float32)
        fields = draft.ends, scheme.weights, len(scheme.fields), draft.lengths
        written = kernel(_KERNELS + "write_lists")(
            draft.occurrences, count, *fields, rows, *work, lists, places, starts
        )
        terms = draft.terms[places[:written]]
        firsts = _piece_starts(starts[: written + 1])
        segment = cls((0, 0), draft.slots, draft.lengths, count, terms[[*firsts, -1]])
        segment._ends = draft.ends
        for number, (first, stop) in enumerate(zip(firsts, [*firsts[1:], written], strict=True)):
            offsets = (starts[first:stop] - starts[first]).astype("<u2")
            parts: Any = (
                np.int64(stop - first),
                terms[first:stop],
                offsets,
                lists[starts[first] : starts[stop]],
            )
            segment._keep(number, np.frombuffer(b"".join([*parts, _PADDING]), np.uint8))
        numbers = np.zeros(len(draft.terms), np.int64)  # of the terms' lists
        numbers[places[:written]] = np.arange(written)
        segment._words = dictionary.pack(draft.written, numbers, address_of(lists) + starts[:written], rows)
        return segment

    def save(self, txn: Transaction, owner: int, number: int) -> None:
        rows, ends = len(self.slots), self.ends(txn)
        first = self.slots[0] if self.slots[-1] - self.slots[0] + 1 == rows else None
        txn.save(owner, Kind.TEXT_DIRECTORY, number, [rows, self.size, first, self.first_terms])
        if first is None:
            txn.put_block(keys.key(owner, Kind.TEXT_SLOTS, number), self.slots)
        txn.put_block(keys.key(owner, Kind.TEXT_LENGTHS, number), self.lengths)
        txn.save(owner, Kind.TEXT_ENDS, number, ends.astype(np.min_scalar_type(ends.max())))
        txn.save(owner, Kind.TEXT_WORDS, number, list(self.words(txn)))
        for piece, data in self._pieces.items():
            txn.put_block(keys.key(owner, Kind.TEXT_LISTS, number, piece), data)

    @classmethod
    def load(cls, txn: Transaction, owner: int, number: int) -> "Segment":
        rows, size, first, first_terms = txn.load(owner, Kind.TEXT_DIRECTORY, number)
        if first is None:
            slots = _block(txn, keys.key(owner, Kind.TEXT_SLOTS, number))[: 4 * rows].view("<i4")
        else:
            slots = np.arange(first, first + rows, dtype=np.int32)
        lengths = _block(txn, keys.key(owner, Kind.TEXT_LENGTHS, number))[: 4 * rows].view("<f4")
        return cls((owner, number), slots, lengths, size, first_terms)

    def _keep(self, number: int, data: np.ndarray) -> None:
        self.addresses[number] = address_of(self._pieces.setdefault(number, data))

    def piece(self, txn: Transaction, number: int) -> np.ndarray:
        if not self.addresses[number]:
            self._keep(number, _block(txn, keys.key(self.place[0], Kind.TEXT_LISTS, self.place[1], number)))
        return self._pieces[number]

    def read_pieces(self, txn: Transaction, terms: np.ndarray) -> None:
        for number in set(self.first_terms[1:-1].searchsorted(terms, "right").tolist()):
            self.piece(txn, number)

    def ends(self, txn: Transaction) -> np.ndarray:
        ends = self._ends
        if ends is None:
            ends = self._ends = txn.load(self.place[0], Kind.TEXT_ENDS, self.place[1]).astype(np.int32)
        return ends

    def words(self, txn: Transaction) -> dictionary.Packed:
        return self._words or dictionary.Packed(*txn.load(self.place[0], Kind.TEXT_WORDS, self.place[1]))

    def list_addresses(self, txn: Transaction) -> np.ndarray:
        """Of all its lists, in the order of their terms."""
        found = []
        for number in range(len(self.addresses)):
            piece = self.piece(txn, number)
            count = int(piece[:8].view("<i8")[0])
            offsets = piece[8 + 8 * count :][: 2 * count].view("<u2").astype(np.int64)
            found.append(offsets + (address_of(piece) + 8 + _ENTRY_BYTES * count))
        return np.concatenate(found)

    def searchable_words(self, txn: Transaction) -> Dictionary:
        """It is unpacked by the first search that needs it."""
        if not self._dictionary:
            self._dictionary.append(dictionary.for_search(self.words(txn), self.list_addresses(txn)))
        return self._dictionary[0]

    def rows_of(self, slots: np.ndarray) -> np.ndarray:
        """The rows that were made for any of these slots."""
        slots = slots[(slots >= self.slots[0]) & (slots <= self.slots[-1])].astype(np.int32)
        rows = self.slots.searchsorted(slots)
        return rows[self.slots[rows] == slots]


def _block(txn: Transaction, key: bytes) -> np.ndarray:
    """In place, unless the transaction has written: the block may then be where it will not stay."""
    return txn.block(key).copy() if txn.written else txn.block(key)


def _merged_words(
    txn: Transaction, segments: Sequence[Segment], new_terms: np.ndarray, new_rows: np.ndarray
) -> Written:
    """`new_terms` and `new_rows` have those of all the segments, one after another."""
    words: list[bytes] = []
    terms, numbers, rows = [], [], []
    for segment in segments:
        lists = segment.list_addresses(txn)
        own = dictionary.unpack(segment.words(txn), lists, len(segment.slots), segment.size)
        moved = new_rows[own.pairs & ROW_MASK]
        terms.append(new_terms[own.terms])
        numbers.append((own.pairs[moved >= 0] >> WORD_SHIFT) + len(words))
        rows.append(moved[moved >= 0])
        words += own.words
        new_terms, new_rows = new_terms[len(lists) :], new_rows[len(segment.slots) :]
    return Written.of(words, np.concatenate(terms), np.concatenate(numbers), np.concatenate(rows))


def merge(txn: Transaction, parts: Sequence[tuple[Segment, np.ndarray]]) -> Draft:
    """One draft of some segments, each given with a new slot for each row, or -1 to leave it out."""
    given = np.concatenate([slots for _, slots in parts])
    order = given.argsort(kind="stable")[np.count_nonzero(given < 0) :]
    new_rows = np.full(len(given), -1)
    new_rows[order] = np.arange(len(order))
    pieces = [[each.piece(txn, number) for number in range(len(each.addresses))] for each, _ in parts]
    old_terms = [piece[8:][: 8 * piece[:8].view("<i8")[0]].view("<i8") for some in pieces for piece in some]
    terms, new_terms = np.unique(np.concatenate(old_terms), return_inverse=True)
    written = _merged_words(txn, [each for each, _ in parts], new_terms, new_rows)
    occurrences = np.empty(sum(each.size for each, _ in parts), np.int64)
    work = np.empty(SEGMENT_ROWS, np.int32)
    read_piece, count, sizes = kernel(_KERNELS + "read_piece"), 0, map(len, old_terms)
    for (segment, _), some in zip(parts, pieces, strict=True):
        rows, ends = len(segment.slots), segment.ends(txn)
        for piece in some:
            arguments = ends, ends.shape[1], new_terms, new_rows, work, occurrences[count:]
            count += read_piece(address_of(piece), rows, *arguments)
            new_terms = new_terms[next(sizes) :]
        new_rows = new_rows[rows:]
    occurrences[:count].sort()
    lengths = np.concatenate([each.lengths for each, _ in parts])[order]
    all_ends = np.concatenate([each.ends(txn) for each, _ in parts])[order]
    return Draft(given[order].astype(np.int32), lengths, all_ends, terms, occurrences[:count], written)
