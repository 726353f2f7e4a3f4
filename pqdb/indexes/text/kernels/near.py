"""The words near a typed one, by prefix or by edits, and one list of all their rows in each segment.

That list has the layout of a stored one, so the kernels that rank take it as one more term.
"""

from pqdb.indexes.text.kernels.lists import (
    count_at,
    list_rows,
    live_bits,
    mark_rows,
    open_list,
    write_postings,
)
from pqdb.indexes.text.kernels.scoring import section
from pqdb.indexes.text.kernels.words import has_word
from pqdb.indexes.text.structs import (
    COLUMNS,
    LENGTHS,
    LISTS,
    MOST_WORD_BYTES,
    ROWS,
    SIGNATURE_BATCH,
    Dictionary,
    Nearness,
    Terms,
)
from pqdb.kernels.abi import Int32s, Int64s, UInt8s
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.lanes import address_of, advance, count_bits, floats_at, int64s_at, lowest_bit, prefetch
from pqdb.kernels.structs import struct_at

_dictionary_at = struct_at(Dictionary)
_ROOM = MOST_WORD_BYTES + 1
_AHEAD = 8  # words whose lists are sent for


@helper
def decode(text: UInt8s, start: int, stop: int, out: Int32s) -> int:
    """Write a number for each character, and count them. Returns 0 for a code: ASCII that is no letter."""
    count = 0
    for at in range(start, stop):
        byte = int64(text[at])
        if byte & 0xC0 == 0x80:
            out[count - 1] = out[count - 1] << 6 | byte & 0x3F
        elif byte < 97:
            return 0
        else:
            out[count], count = byte, count + 1
    return count


@helper
def signature_of(letters: Int32s, count: int) -> int:
    """A bit for each letter, and another if it comes twice. An edit sets one at most, and clears one."""
    once = twice = 0
    for i in range(count):
        bit = 1 << (int64(letters[i]) & 31)
        twice |= once & bit
        once |= bit
    return once | twice << 32


def describe_words(words: Dictionary, letters: Int32s, lengths: UInt8s, signatures: Int64s) -> int:
    for word in range(words.count):
        count = decode(words.text, int64(words.starts[word]), int64(words.starts[word + 1] - 1), letters)
        lengths[word], signatures[word] = count, signature_of(letters, count)
    return 0


@helper
def edits_between(letters: Int32s, size: int, other_size: int, most: int) -> int:
    """Of the two words in `letters`, or more than `most`. Swapping two neighbours is one edit."""
    other = advance(letters, _ROOM)
    older, above, line = advance(letters, 2 * _ROOM), advance(letters, 3 * _ROOM), advance(letters, 4 * _ROOM)
    for j in range(other_size + 1):
        above[j] = j
    for i in range(1, size + 1):
        low, high, least = max(i - most, 1), min(i + most, other_size), i
        line[low - 1] = i  # cells further from the diagonal only need to be over `most`
        for j in range(low, high + 1):
            edits = min(above[j - 1] + (letters[i - 1] != other[j - 1]), above[j] + 1, line[j - 1] + 1)
            if i > 1 and j > 1 and letters[i - 1] == other[j - 2] and letters[i - 2] == other[j - 1]:
                edits = min(edits, older[j - 2] + 1)
            line[j], least = edits, min(least, edits)
        if least > most:
            return least
        if high < other_size:
            line[high + 1] = most + 1
        older, above, line = above, line, older
    return int64(above[other_size])


def is_typo(word: UInt8s, size: int, other: UInt8s, other_size: int, most: int, letters: Int32s) -> int:
    count = decode(word, int64(0), size, letters)
    other_count = decode(other, int64(0), other_size, advance(letters, _ROOM))
    if not other_count or abs(count - other_count) > most:
        return 0
    return int64(edits_between(letters, count, other_count, most) <= most)


@helper
def add_rows(job: Nearness, words: Dictionary, word: int, segment_rows: int, share: float) -> None:
    """A row counts by the near word that it has most often."""
    found, rows, counts, marks = open_list(words.lists[word], segment_rows), job.rows, job.counts, job.marks
    list_rows(found, rows)
    for place in range(found.size):
        if has_word(words, word, place):
            row = int64(rows[place])
            counts[row] = max(counts[row], float32(share) * count_at(found, place))
            marks[row >> 6] |= 1 << (row & 63)


@helper
def compare_start(words: Dictionary, word: int, typed: UInt8s, size: int) -> int:
    """0 if the word starts with what was typed, and else negative or positive as it sorts before or after."""
    text = advance(words.text, words.starts[word])
    for i in range(size):
        if text[i] != typed[i]:  # the space after a shorter word sorts first
            return int64(text[i]) - int64(typed[i])
    return 0


@helper
def add_completions(job: Nearness, words: Dictionary, typed: UInt8s, size: int, segment_rows: int) -> None:
    word, high = int64(0), words.count
    while word < high:
        middle = (word + high) >> 1
        if compare_start(words, middle, typed, size) < 0:
            word = middle + 1
        else:
            high = middle
    while word < words.count and compare_start(words, word, typed, size) == 0:
        prefetch(words.lists[min(word + _AHEAD, words.count - 1)])
        if words.starts[word + 1] - words.starts[word] > size + 1:
            add_rows(job, words, word, segment_rows, 1.0)
        word += 1


@helper
def pass_signatures(signatures: Int64s, count: int, own: int, most: int, passed: UInt8s) -> None:
    """Note those that lack at most so many of the word's bits, and have at most so many others: 1 or 2."""
    second = int64(most > 1)
    for i in range(count):
        lacking, extra = own & ~signatures[i], signatures[i] & ~own
        # Each step clears the lowest bit; the second clears none if only one is allowed.
        lacking, extra = lacking & (lacking - 1), extra & (extra - 1)
        lacking, extra = lacking & (lacking - second), extra & (extra - second)
        passed[i] = (lacking | extra) == 0
    for i in range(count, count + -count % 8):
        passed[i] = 0


@helper
def add_typos(job: Nearness, words: Dictionary, size: int, most: int, segment_rows: int) -> None:
    """Of the word in `job.letters`. Two edits count half as much as one."""
    own, other = signature_of(job.letters, size), advance(job.letters, _ROOM)
    first, stop = words.length_starts[size - most], words.length_starts[min(size + most + 1, _ROOM)]
    for start in range(first, stop, SIGNATURE_BATCH):
        count = min(SIGNATURE_BATCH, stop - start)
        pass_signatures(advance(words.signatures, start), count, own, most, job.passed)
        for eight in range(0, count, 8):
            passed = int64s_at(address_of(job.passed) + eight)[0]
            while passed:
                word = int64(words.by_length[start + eight + (lowest_bit(passed) >> 3)])
                passed &= passed - 1
                other_size = decode(
                    words.text, int64(words.starts[word]), int64(words.starts[word + 1] - 1), other
                )
                edits = edits_between(job.letters, size, other_size, most)
                if 0 < edits <= most:
                    add_rows(job, words, word, segment_rows, 1 / edits)


@helper
def take_rows(job: Nearness, segment: Int64s) -> int:
    """List the marked live rows that lack the word itself, and clear the marks and counts."""
    size, counts = 0, job.counts
    for i in range((segment[ROWS] + 63) >> 6):
        marked, own, live = job.marks[i], job.own_marks[i], live_bits(segment, i)
        job.frequency += count_bits((marked | own) & live)
        job.marks[i] = job.own_marks[i] = 0
        while marked:
            bit = lowest_bit(marked)
            row = 64 * i + bit
            job.rows[size], job.row_counts[size] = row, counts[row]
            counts[row] = 0
            size += (live & ~own) >> bit & 1
            marked &= marked - 1
    return size


def write_near_lists(
    own: Terms,
    job: Nearness,
    dictionaries: Int64s,
    typed: UInt8s,
    size: int,
    is_prefix: int,
    most_edits: int,
    out: UInt8s,
    starts: Int64s,
) -> int:
    """Write a list for each segment, and where it starts or -1. Returns the bytes written.

    `own` has the terms of the word itself. Its rows score by those, and are left out.
    """
    used = job.frequency = 0
    letter_count = decode(typed, int64(0), size, job.letters)
    for number in range(own.segments):
        segment, words = advance(own.table, number * COLUMNS), _dictionary_at(dictionaries[number])
        if is_prefix:
            add_completions(job, words, typed, size, segment[ROWS])
        if most_edits and letter_count > most_edits:
            add_typos(job, words, letter_count, most_edits, segment[ROWS])
        for term in range(own.size):
            if section(own, LISTS + number)[term]:
                mark_rows(open_list(section(own, LISTS + number)[term], segment[ROWS]), job.own_marks)
        count = take_rows(job, segment)
        starts[number] = used if count else -1
        if count:
            for i in range(used, used + 32 + segment[ROWS] // 8):  # its header and bitmap
                out[i] = 0
            lengths, address = floats_at(segment[LENGTHS]), address_of(out) + used
            used += write_postings(address, count, job.rows, job.row_counts, lengths, segment[ROWS]) - address
    return used
