"""The bits of a dictionary, which say which rows of a term's list have each of its words."""

from pqdb.indexes.text.kernels.lists import list_rows, open_list, place_of
from pqdb.indexes.text.structs import ROW_MASK, SEGMENT_ROWS, WORD_SHIFT, Dictionary
from pqdb.kernels.abi import Int32s, Int64s, UInt8s
from pqdb.kernels.compiler import helper, int64


def count_bit_bytes(
    pairs: Int64s, firsts: Int64s, lists: Int64s, words: int, segment_rows: int, has_bits: UInt8s
) -> int:
    """Note which words need bits. Each word's pairs begin at its entry in `firsts`."""
    total = 0
    for word in range(words):
        size, rows = open_list(lists[word], segment_rows).size, 1
        for i in range(firsts[word] + 1, firsts[word + 1]):
            rows += pairs[i] != pairs[i - 1]
        has_bits[word] = rows < size
        total += (size + 7) >> 3 if rows < size else 0
    return total


def write_bits(
    pairs: Int64s, firsts: Int64s, lists: Int64s, words: int, segment_rows: int, has_bits: UInt8s, out: UInt8s
) -> int:
    """Into zeros. Each word's bits start at a whole byte."""
    start = 0
    for word in range(words):
        if has_bits[word]:
            found = open_list(lists[word], segment_rows)
            for i in range(firsts[word], firsts[word + 1]):
                place = place_of(found, pairs[i] & ROW_MASK)
                if place >= 0:
                    out[start + (place >> 3)] |= 1 << (place & 7)
            start += (found.size + 7) >> 3
    return start


def find_bits(words: Dictionary) -> int:
    """Fill in the `bit_starts` that are not -1."""
    start = 0
    for word in range(words.count):
        if words.bit_starts[word] >= 0:
            words.bit_starts[word] = start
            start += (open_list(words.lists[word], int64(SEGMENT_ROWS)).size + 7) >> 3
    return start


@helper
def has_word(words: Dictionary, word: int, place: int) -> bool:
    """Whether the row at a place in the word's list has that very word."""
    start = words.bit_starts[word]
    return start < 0 or words.bits[start + (place >> 3)] >> (place & 7) & 1 != 0


def read_pairs(words: Dictionary, segment_rows: int, rows: Int32s, out: Int64s) -> int:
    """Write word << WORD_SHIFT | row for each row of each word. `rows` is working memory."""
    count = 0
    for word in range(words.count):
        found = open_list(words.lists[word], segment_rows)
        list_rows(found, rows)
        for place in range(found.size):
            out[count] = word << WORD_SHIFT | rows[place]
            count += has_word(words, word, place)
    return count
