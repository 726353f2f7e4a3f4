"""Cut UTF-8 into words, and hash them."""

from pqdb.indexes.text.structs import (
    BREAK,
    BREAK_BYTE,
    CLASS_BLOCK,
    DIGIT,
    FOR_MATCH,
    FOR_ROW,
    FOR_SEARCH,
    LOWER,
    MARK,
    MOST_WORD_BYTES,
    ROW_SHIFT,
    SPACE,
    SYMBOL,
    TERM_SHIFT,
    UNKNOWN,
    UNSPACED,
    UPPER,
    Cutting,
)
from pqdb.kernels.abi import Int32s, Int64s, UInt8s
from pqdb.kernels.compiler import helper, int64

_UNDERSCORE, _DOT, _HYPHEN, _PLUS, _SHARP, _V, _BLANK = b"_.-+#v "
_SEED, _MULTIPLIER = 0x243F6A8885A308D3, 0x5851F42D4C957F2D


@helper
def lower(byte: int) -> int:
    return byte + 32 * (65 <= byte <= 90)


@helper
def hash_of(text: UInt8s, start: int, stop: int) -> int:
    value = _SEED
    for at in range(start, stop):
        value = (value ^ lower(int64(text[at]))) * _MULTIPLIER
        value ^= value >> 32 & 0xFFFFFFFF
    return value * _MULTIPLIER


def hash_words(spelling: UInt8s, size: int, out: Int64s) -> int:
    """The term of each word, where a space follows each."""
    start = count = 0
    for at in range(size):
        if spelling[at] == _BLANK:
            out[count] = hash_of(spelling, start, at)
            start, count = at + 1, count + 1
    return count


@helper
def cell_of(job: Cutting, value: int) -> int:
    """Where a hash is in the table, or the empty cell for it."""
    table, hashes, mask = job.table, job.hashes, job.table_size - 1
    cell = value >> 32 & mask
    while table[cell] and hashes[table[cell] - 1] != value:
        cell = (cell + 1) & mask
    return cell


@helper
def add_word(job: Cutting, start: int, stop: int, value: int) -> int:
    for at in range(start, stop):
        job.spelling[job.spelling_bytes + at - start] = lower(int64(job.text[at]))
    job.spelling_bytes += stop - start + 1
    job.spelling[job.spelling_bytes - 1] = _BLANK
    job.hashes[job.word_count] = value
    job.word_count += 1
    first = job.word_count - 1
    if 2 * job.word_count > job.table_size:
        first, job.table_size = 0, max(2 * job.table_size, 64)
        for cell in range(job.table_size):
            job.table[cell] = 0
    for word in range(first, job.word_count):
        job.table[cell_of(job, job.hashes[word])] = word + 1
    return job.word_count


@helper
def emit(job: Cutting, start: int, stop: int, position: int) -> None:
    stop = min(stop, start + MOST_WORD_BYTES)
    value = hash_of(job.text, start, stop)
    word = int64(job.table[cell_of(job, value)]) or add_word(job, start, stop, value)
    job.occurrences[job.occurrence_count] = (word - 1) << TERM_SHIFT | job.row << ROW_SHIFT | position
    job.occurrence_count += 1


@helper
def read_wide(job: Cutting, at: int) -> tuple[int, int]:
    lead = int64(job.text[at])
    if lead == BREAK_BYTE:
        return BREAK, at + 1
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    code = lead & 0x7F >> size
    for i in range(1, size):
        code = code << 6 | job.text[at + i] & 0x3F
    if job.classes[code] == UNKNOWN:
        job.unknown_blocks[code // CLASS_BLOCK] = job.is_incomplete = 1
        return SPACE, at + size
    return int64(job.classes[code]), at + size


@helper
def read(job: Cutting, at: int) -> tuple[int, int]:
    """A character's class, and where the next one starts."""
    byte = job.text[at]
    return (int64(job.classes[byte]), at + 1) if byte < 0x80 else read_wide(job, at)


@helper
def starts_word(job: Cutting, at: int) -> bool:
    return LOWER <= read(job, at)[0] <= DIGIT


@helper
def emit_humps(job: Cutting, start: int, stop: int) -> None:
    """The parts of `getHTTPResponse`. Only rows have them, so that a query's case never matters."""
    text, classes, hump = job.text, job.classes, start
    for at in range(start + 1, stop):
        if max(text[at - 1], text[at]) < 0x80 and classes[text[at]] == UPPER:
            leads_lower = at + 2 < stop and text[at + 1] >= 97 and text[at + 2] >= 97
            if classes[text[at - 1]] == LOWER or leads_lower:
                if at - hump > 1:
                    emit(job, hump, at, job.position)
                hump = at
    if start < hump < stop - 1:
        emit(job, hump, stop, job.position)


@helper
def cut_word(job: Cutting, start: int) -> tuple[int, bool]:
    """Where the word ends, and whether it has a digit."""
    kind, stop = read(job, start)
    first, later = 1 << kind, 0  # the classes seen, as bits
    kind, after = read(job, stop)
    while LOWER <= kind <= MARK:
        stop, later = after, later | 1 << kind
        kind, after = read(job, stop)
    emit(job, start, stop, job.position)
    if later & 1 << UPPER and (first | later) & 1 << LOWER and job.purpose == FOR_ROW:
        emit_humps(job, start, stop)
    sign = job.text[stop]
    if sign in (_PLUS, _SHARP):  # C++, C#, A+
        if sign == _PLUS and job.text[stop + 1] == _PLUS:
            emit(job, start, stop + 2, job.position)
        elif not starts_word(job, stop + 1):
            emit(job, start, stop + 1, job.position)
    job.position += 1
    return stop, (first | later) & 1 << DIGIT != 0


@helper
def emit_whole(job: Cutting, start: int, stop: int) -> None:
    if job.purpose <= FOR_SEARCH:  # a filter asks for the parts in a row instead
        is_version = lower(int64(job.text[start])) == _V and 48 <= job.text[start + 1] <= 57
        emit(job, start + is_version, stop, job.position - 1)


@helper
def cut_identifier(job: Cutting, start: int) -> int:
    """Words joined by `_`, then by `.`, then by `-`. Each such run is a word too, unless it is mere prose."""
    text, word, underscored, dotted, is_code = job.text, start, start, start, False
    while True:
        stop, has_digit = cut_word(job, word)
        joint, after = text[stop], stop + 1
        while joint == _UNDERSCORE and text[after] == _UNDERSCORE:
            after += 1
        if joint not in (_UNDERSCORE, _DOT, _HYPHEN) or not starts_word(job, after):
            joint = _BLANK
        is_code |= has_digit or joint in (_UNDERSCORE, _DOT)
        if joint != _UNDERSCORE:
            if underscored < word:
                emit_whole(job, underscored, stop)
            if joint != _DOT:
                if dotted < underscored:
                    emit_whole(job, dotted, stop)
                if joint != _HYPHEN:
                    if start < dotted and is_code:
                        emit_whole(job, start, stop)
                    return stop
                dotted = after
            underscored = after
        word = after


@helper
def cut_unspaced(job: Cutting, start: int) -> int:
    """Each pair of characters. A row also has each one alone, for a query of one."""
    previous, first = start, start
    kind, stop = read(job, start)
    while kind == UNSPACED:
        kind, after = read(job, stop)
        while kind == MARK:
            stop = after
            kind, after = read(job, stop)
        if start > first:
            emit(job, previous, stop, job.position - 1)
        if job.purpose == FOR_ROW or (start == first and kind != UNSPACED):
            emit(job, start, stop, job.position)
        job.position += 1
        previous, start, stop = start, stop, after
    return start


def cut(job: Cutting, stops: Int64s, rows: int, fields: int, ends: Int32s, sizes: Int32s) -> int:
    """Cut each field of each row. A space follows each in the text, and `stops` are just past those.

    A row's positions run on through its fields: `ends` gets where each field's end, `sizes` its words.
    """
    at, job.table[0], job.table_size = 0, 0, 1
    for row in range(rows):
        job.row, job.position = row, 0
        for field in range(row * fields, (row + 1) * fields):
            size = 0
            while at < stops[field]:
                kind, after = read(job, at)
                if kind in (SPACE, MARK, BREAK):
                    at, job.position = after, job.position + (kind == BREAK)
                    continue
                before = job.position
                if kind == SYMBOL:
                    emit(job, at, after, before)
                    at, job.position = after, before + 1
                else:
                    at = cut_unspaced(job, at) if kind == UNSPACED else cut_identifier(job, at)
                size += job.position - before
                job.position += job.purpose == FOR_MATCH  # a gap parts what need not be adjacent
            ends[field], sizes[field] = job.position, size
    return job.occurrence_count
