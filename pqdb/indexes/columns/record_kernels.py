"""Deciding from the rows' own records what a column cannot: long texts, and the order of ids."""

from pqdb.indexes.columns.structs import FAILS, HOLDS, IN_DOUBT
from pqdb.kernels.abi import Int32s, UInt8s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import address_of, bytes_at, load_bytes64, lowest_bit, prefetch
from pqdb.rows.kernels import find_block, id_precedes, read_record
from pqdb.rows.structs import NEEDS_BLOCKS, Records

_OTHER, _TEXT, _MAP, _ARRAY = range(4)
_MISSING, _AMBIGUOUS = 0, -1
_LEAD, _DOT = 8, ord(".")


@helper
def read_length(at: int, size: int) -> int:
    length = int64(0)
    for i in range(size):
        length = length << 8 | int64(bytes_at(at)[i])
    return length


@helper
def read_header(at: int) -> tuple[int, int, int, int]:
    """Of a msgpack value: its kind, where its own bytes start, how many they are, and the values inside."""
    tag, at = int64(bytes_at(at)[0]), at + 1
    if 0xA0 <= tag <= 0xBF:
        return _TEXT, at, tag & 31, 0
    if 0x80 <= tag <= 0x9F:
        return (_MAP, at, 0, 2 * (tag & 15)) if tag < 0x90 else (_ARRAY, at, 0, tag & 15)
    if not 0xC4 <= tag <= 0xDF:
        return _OTHER, at, 0, 0
    if tag <= 0xC9:  # bin, and ext with its byte of type
        size = 1 << (tag - 0xC4) % 3
        return _OTHER, at + size, read_length(at, size) + (tag >= 0xC7), 0
    if tag <= 0xD3:  # numbers
        return _OTHER, at, 1 << (tag & 3), 0
    if tag <= 0xD8:  # ext of a fixed size
        return _OTHER, at, 1 + (1 << tag - 0xD4), 0
    if tag <= 0xDB:
        size = 1 << tag - 0xD9
        return _TEXT, at + size, read_length(at, size), 0
    size = 2 << (tag & 1)
    if tag <= 0xDD:
        return _ARRAY, at + size, 0, read_length(at, size)
    return _MAP, at + size, 0, 2 * read_length(at, size)


@helper
def skip_value(at: int) -> int:
    waiting = 1
    while waiting:
        _, start, size, inside = read_header(at)
        at, waiting = start + size, waiting - 1 + inside
    return at


@helper
def compare(left: int, left_size: int, right: int, right_size: int) -> int:
    for i in range(min(left_size, right_size)):
        if bytes_at(left)[i] != bytes_at(right)[i]:
            return int64(bytes_at(left)[i]) - int64(bytes_at(right)[i])
    return left_size - right_size


@helper
def find_field(metadata: int, name: int, name_size: int) -> int:
    """The address of the value that `values.paths.flatten` gives the name.

    It is _AMBIGUOUS if the name leads into a list, or into more than one dict.
    """
    while metadata > 0:
        _, at, _, inside = read_header(metadata)
        metadata, used = _MISSING, 0
        for _ in range(inside >> 1):
            _, key, size, _ = read_header(at)
            if size <= name_size and not compare(key, size, name, size):
                if size == name_size:
                    return key + size
                kind = read_header(key + size)[0] if bytes_at(name)[size] == _DOT else _OTHER
                if kind in (_MAP, _ARRAY):
                    metadata = _AMBIGUOUS if used or kind == _ARRAY else key + size
                    used = size + 1
            at = skip_value(key + size)
        name, name_size = name + used, name_size - used
    return metadata


@helper
def contains(text: int, size: int, part: int, part_size: int) -> bool:
    """Places are tried 64 at a time, by the part's first and last byte."""
    if not part_size:
        return True
    places, first, last = size - part_size + 1, bytes_at(part)[0], bytes_at(part)[part_size - 1]
    if places < 64:
        for start in range(places):
            if bytes_at(text)[start] == first and not compare(text + start, part_size, part, part_size):
                return True
        return False
    for step in range(0, places, 64):
        start = min(step, places - 64)
        likely = load_bytes64(bytes_at(text), start) == first
        likely &= load_bytes64(bytes_at(text), start + part_size - 1) == last
        while likely:
            if not compare(text + start + lowest_bit(likely), part_size, part, part_size):
                return True
            likely &= likely - 1
    return False


@helper
def has_blocks(records: Records, slots: Int32s, count: int) -> bool:
    for i in range(count):
        block, rows, place = find_block(records, slots[i])
        if not block:
            return False
        prefetch(block + 8 * rows + 4 * place)
    return True


def check_texts(
    records: Records,
    slots: Int32s,
    count: int,
    words: UInt8s,
    name_size: int,
    low_size: int,
    high_size: int,
    out: UInt8s,
) -> int:
    """Whether a field is a text in a range or, if `high_size` is -1, one that has the low as a part.

    `words` has the field's name, the low and the high, as UTF-8. Returns how many rows are in doubt.
    """
    if not has_blocks(records, slots, count):
        return NEEDS_BLOCKS
    name, doubts = address_of(words), 0
    low, high = name + name_size, name + name_size + low_size
    for i in range(-_LEAD, count):
        _, record, size = read_record(*find_block(records, slots[min(i + _LEAD, count - 1)]))
        for line in range(0, min(size + 63, 512), 64):
            prefetch(record + line)
        if i < 0:
            continue
        _, record, size = read_record(*find_block(records, slots[i]))
        id_size = 2 + int64(bytes_at(record)[0]) + 256 * int64(bytes_at(record)[1]) if size else 0
        value = find_field(record + id_size, name, name_size) if size > id_size else _MISSING
        verdict = FAILS if value == _MISSING else IN_DOUBT
        if value > 0:
            kind, text, size, _ = read_header(value)
            if high_size < 0:
                verdict = HOLDS if kind == _TEXT and contains(text, size, low, low_size) else FAILS
            elif kind == _TEXT:
                is_inside = compare(text, size, high, high_size) < 0 <= compare(text, size, low, low_size)
                verdict = HOLDS if is_inside else FAILS
        out[i], doubts = verdict, doubts + (verdict == IN_DOUBT)
    return doubts


@helper
def sift_down(records: Records, heap: Int32s, size: int, place: int) -> None:
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and id_precedes(records, heap[child], heap[child + 1])
        if id_precedes(records, heap[child], heap[place]):
            break
        heap[place], heap[child] = heap[child], heap[place]
        place = child


def keep_lowest_ids(records: Records, slots: Int32s, count: int, kept: int) -> int:
    """Leave the slots with the lowest ids in the first `kept` places, in any order."""
    if not has_blocks(records, slots, count):
        return NEEDS_BLOCKS
    for place in range(kept >> 1, -1, -1):
        sift_down(records, slots, kept, place)
    for i in range(kept, count):
        if id_precedes(records, slots[i], slots[0]):
            slots[0] = slots[i]
            sift_down(records, slots, kept, int64(0))
    return 0
