"""A segment's dictionary: its words as they were written, which prefixes and typos are looked up in.

Several words share a stem, and so a list. A word that is not in every row of its list has a bit for each.
A word is thus found in exactly the rows that have it, however the rows lie in segments or shards.
"""

import zlib
from typing import NamedTuple

import numpy as np

from pqdb.indexes.text.drafts import Written
from pqdb.indexes.text.structs import MOST_WORD_BYTES, WORD_SHIFT, Dictionary
from pqdb.kernels.loader import kernel

_KERNELS = "indexes.text.kernels.words."
_LEVEL = 1  # of zlib; higher ones save a tenth, and take several times as long


class Packed(NamedTuple):
    """As it is stored. Each part is compressed with zlib."""

    text: bytes  # each word and a space
    lists: bytes  # for each word, twice the number of its list, plus 1 if it has bits; see `_by_byte`
    bits: bytes


def _by_byte(numbers: np.ndarray) -> bytes:
    """uint32, with all the lowest bytes first, so that the high ones compress."""
    return numbers.astype("<u4").view(np.uint8).reshape(-1, 4).T.tobytes()


def pack(written: Written, numbers: np.ndarray, lists: np.ndarray, rows: int) -> Packed:
    """`numbers` has the number of each term's list, and `lists` the address of each list."""
    words, terms, pairs = written
    firsts = pairs.searchsorted(np.arange(len(words) + 1) << WORD_SHIFT)
    used = np.flatnonzero(np.diff(firsts))
    own = numbers[terms[used]]
    arguments = pairs, np.append(firsts[used], len(pairs)), lists[own], len(used), rows
    has_bits = np.empty(len(used), np.uint8)
    bits = np.zeros(kernel(_KERNELS + "count_bit_bytes")(*arguments, has_bits), np.uint8)
    kernel(_KERNELS + "write_bits")(*arguments, has_bits, bits)
    text = b" ".join([*map(words.__getitem__, used.tolist()), b""])
    return Packed(
        *(zlib.compress(each, _LEVEL) for each in (text, _by_byte(2 * own + has_bits), bits.tobytes()))
    )


def _opened(packed: Packed, lists: np.ndarray) -> tuple[Dictionary, np.ndarray]:
    """Without what only typos need. Also the number of each word's list."""
    text, entries, bits = (np.frombuffer(zlib.decompress(each), np.uint8) for each in packed)
    entries = entries.reshape(4, -1).T.copy().view("<u4")[:, 0].astype(np.int64)
    words = Dictionary(
        count=len(entries),
        text=text,
        starts=np.append(0, np.flatnonzero(text == ord(" ")) + 1).astype(np.int32),
        lists=lists[entries >> 1],
        bit_starts=((entries & 1) - 1).astype(np.int32),
        bits=bits,
    )
    kernel(_KERNELS + "find_bits")(words)
    return words, entries >> 1


def unpack(packed: Packed, lists: np.ndarray, rows: int, occurrences: int) -> Written:
    """Its terms are numbered as their lists are."""
    words, numbers = _opened(packed, lists)
    pairs = np.empty(occurrences + 1, np.int64)
    count = kernel(_KERNELS + "read_pairs")(words, rows, np.empty(rows, np.int32), pairs)
    return Written(words.text.tobytes().split(), numbers, pairs[:count])


def for_search(packed: Packed, lists: np.ndarray) -> Dictionary:
    words, _ = _opened(packed, lists)
    lengths, signatures = np.empty(words.count, np.uint8), np.empty(words.count, np.int64)
    kernel("indexes.text.kernels.near.describe_words")(
        words, np.empty(MOST_WORD_BYTES, np.int32), lengths, signatures
    )
    order = lengths.argsort(kind="stable")[np.count_nonzero(lengths == 0) :]
    words.by_length, words.signatures = order.astype(np.int32), signatures[order]
    words.length_starts = lengths[order].searchsorted(np.arange(MOST_WORD_BYTES + 2)).astype(np.int32)
    return words
