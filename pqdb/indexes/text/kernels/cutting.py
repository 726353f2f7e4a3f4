"""Cut UTF-8 into words, and hash them."""

from pqdb.indexes.text.structs import (
    BREAK,
    BREAK_BYTE,
    CLASS_BLOCK,
    DIGIT,
    FOR_MATCH,
    FOR_PHRASE,
    FOR_ROW,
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
from pqdb.kernels.lanes import address_of, advance

_UNDERSCORE, _DOT, _HYPHEN, _PLUS, _SHARP, _APOSTROPHE, _COMMA, _S, _V, _BLANK = b"_.-+#',sv "
_LONGEST_UNIT = 4  # letters after a number, as in 750 ml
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


def hash_words(text: UInt8s, sizes: Int64s, count: int, out: Int64s) -> int:
    """The term of each of so many words, which follow one another in the text."""
    start = int64(0)
    for word in range(count):
        out[word] = hash_of(text, start, start + sizes[word])
        start += sizes[word]
    return 0


@helper
def cell_of(job: Cutting, value: int) -> int:
    """Where a hash is in the table, or the empty cell for it."""
    table, hashes, mask = job.table, job.hashes, job.table_size - 1
    cell = value >> 32 & mask
    while table[cell] and hashes[table[cell] - 1] != value:
        cell = (cell + 1) & mask
    return cell


@helper
def add_word(job: Cutting, text: UInt8s, start: int, stop: int, value: int) -> int:
    for at in range(start, stop):
        job.spelling[job.spelling_bytes + at - start] = lower(int64(text[at]))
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
def is_digit(byte: int) -> bool:
    return 48 <= byte <= 57


@helper
def add_occurrence(job: Cutting, text: UInt8s, start: int, stop: int, position: int) -> None:
    value = hash_of(text, start, stop)
    word = int64(job.table[cell_of(job, value)]) or add_word(job, text, start, stop, value)
    job.occurrences[job.occurrence_count] = (word - 1) << TERM_SHIFT | job.row << ROW_SHIFT | position
    job.occurrence_count += 1


@helper
def note_span(job: Cutting, start: int, stop: int, parts: int) -> None:
    if address_of(job.spans):
        span = advance(job.spans, 3 * job.occurrence_count)
        span[0], span[1], span[2] = start, stop, parts


@helper
def emit(job: Cutting, start: int, stop: int, position: int) -> None:
    note_span(job, start, stop, int64(1))
    add_occurrence(job, job.text, start, min(stop, start + MOST_WORD_BYTES), position)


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
def past_digits(job: Cutting, at: int) -> int:
    while is_digit(job.text[at]):
        at += 1
    return at


@helper
def past_unit(job: Cutting, start: int) -> int:
    """Where a word of a few ASCII letters ends, or `start` if there is none."""
    at = start
    while at < start + _LONGEST_UNIT and 97 <= lower(int64(job.text[at])) <= 122:
        at += 1
    return start if LOWER <= read(job, at)[0] <= MARK else at


@helper
def emit_number_and_unit(job: Cutting, start: int, stop: int) -> None:
    """The parts of `750ml`. Only rows have them, or a query for it would find `500ml`."""
    unit = past_digits(job, start)
    if start < unit < stop and past_unit(job, unit) == stop:
        emit(job, start, unit, job.position)
        emit(job, unit, stop, job.position)


@helper
def cut_word(job: Cutting, start: int) -> int:
    """Returns where it ends."""
    kind, stop = read(job, start)
    first, later = 1 << kind, 0  # the classes seen, as bits
    kind, after = read(job, stop)
    while LOWER <= kind <= MARK:
        stop, later = after, later | 1 << kind
        kind, after = read(job, stop)
    emit(job, start, stop, job.position)
    if first == 1 << DIGIT and job.purpose == FOR_ROW:
        emit_number_and_unit(job, start, stop)
    if later & 1 << UPPER and (first | later) & 1 << LOWER and job.purpose == FOR_ROW:
        emit_humps(job, start, stop)
    sign = job.text[stop]
    if sign in (_PLUS, _SHARP):  # C++, C#, A+
        if sign == _PLUS and job.text[stop + 1] == _PLUS:
            emit(job, start, stop + 2, job.position)
        elif not starts_word(job, stop + 1):
            emit(job, start, stop + 1, job.position)
    job.position += 1
    return stop


@helper
def emit_whole(job: Cutting, start: int, stop: int, parts: int, position: int) -> None:
    """Several words as one, without their joints. Those between digits stay, as 1.5 is not 15."""
    if job.purpose == FOR_PHRASE:  # which asks for the parts in a row
        return
    text, size = job.text, int64(0)
    is_version = lower(int64(text[start])) == _V and is_digit(text[start + 1])
    for at in range(start + is_version, stop):
        is_joint = text[at] in (_UNDERSCORE, _DOT, _HYPHEN)
        if is_joint and not (is_digit(text[at - 1]) and is_digit(text[at + 1])):
            continue
        if text[at] not in (_APOSTROPHE, _COMMA, _BLANK) and size < MOST_WORD_BYTES:
            job.joined[size], size = text[at], size + 1
    note_span(job, start, stop, parts)
    add_occurrence(job, job.joined, int64(0), size, position)


@helper
def emit_with_unit(job: Cutting, start: int, stop: int) -> None:
    """A row's `750 ml` is also `750ml`. The number lies between the two places."""
    if job.text[stop] == _BLANK and stop + 1 < job.field_stop and past_unit(job, stop + 1) > stop + 1:
        emit_whole(job, start, past_unit(job, stop + 1), int64(2), job.position)


@helper
def joint_after(job: Cutting, stop: int) -> tuple[int, int]:
    """What joins a word to the next, or else a blank, and where that one starts.

    An apostrophe and the comma of thousands bind as `_` does. A stemmer needs no help with `'s`.
    """
    text, after = job.text, stop + 1
    joint = int64(text[stop])
    while joint == _UNDERSCORE and text[after] == _UNDERSCORE:
        after += 1
    if joint == _APOSTROPHE and (lower(int64(text[after])) != _S or starts_word(job, after + 1)):
        joint = _UNDERSCORE
    if joint == _COMMA and is_digit(text[stop - 1]) and past_digits(job, after) == after + 3:
        joint = _UNDERSCORE
    return joint if joint in (_UNDERSCORE, _DOT, _HYPHEN) and starts_word(job, after) else _BLANK, after


@helper
def cut_identifier(job: Cutting, start: int) -> int:
    """Words joined by `_`, then by `.`, then by `-`. Each such run is a word too."""
    word = underscored = dotted = start  # where the runs start, and then at which positions
    first = first_underscored = first_dotted = job.position
    while True:
        stop = cut_word(job, word)
        (joint, after), last = joint_after(job, stop), job.position - 1
        if joint != _UNDERSCORE:
            if underscored < word:
                emit_whole(job, underscored, stop, job.position - first_underscored, last)
            if joint != _DOT:
                if dotted < underscored:
                    emit_whole(job, dotted, stop, job.position - first_dotted, last)
                if joint != _HYPHEN:
                    break
                dotted, first_dotted = after, job.position
            underscored, first_underscored = after, job.position
        word = after
    if start < dotted:
        emit_whole(job, start, stop, job.position - first, last)
    if job.purpose == FOR_ROW and past_digits(job, word) == stop:
        emit_with_unit(job, dotted, stop)
    return stop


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
            size, job.field_stop = 0, stops[field]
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
