"""Reading blocks in kernels: the layouts of `records.py` and `packed.py`, and stored vectors."""

import numpy as np

from pqdb.kernels.abi import Float64s, Int32s, Int64s, UInt8s
from pqdb.kernels.bisecting import first_from
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import (
    address_of,
    advance,
    bytes_at,
    call_address,
    copy_bytes,
    doubles_at,
    floats_at,
    int32s_at,
    int64s_at,
    load_row1,
    load_row16,
    prefetch,
    store,
    uint16s_at,
)
from pqdb.rows.structs import BLOCK_LEAD, MOST_PARTS, NEEDS_BLOCKS, NEEDS_ROOM, Records, Vectors


@helper
def request(records: Records, address: int, size: int) -> None:
    """While the database is cold, have the disk start on these bytes."""
    function = records.paging[0]
    if function:
        start = address & records.paging[2]
        call_address(function, start, address + size - start, records.paging[1])


@helper
def find_vector(space: Vectors, slot: int) -> int:
    """The address of a stored vector, or 0 if it is unchecked."""
    block, size = int64(np.uint32(slot) // np.uint32(space.vector_rows)), space.row_bytes
    start, place = space.vector_blocks[block], slot - block * space.vector_rows
    if start <= 0:
        offset = BLOCK_LEAD + place * size
        needed = (2 << (offset + size - 1 >> space.part_shift)) - (1 << (offset >> space.part_shift))
        if -start & needed != needed:
            return 0
        start = (-start >> MOST_PARTS) * BLOCK_LEAD
    return start + place * size


@helper
def position_of(slots: Int32s, count: int, slot: int) -> int:
    """Among sorted slots, or -1."""
    place = first_from(slots, int64(0), count, slot)
    return place if place < count and slots[place] == slot else -1


@helper
def find_block(records: Records, slot: int) -> tuple[int, int, int]:
    """The address of a row's block of records (0 if unchecked), the block's rows, and the row's place."""
    at = position_of(records.recent_slots, records.recent_count, slot)
    if at >= 0:
        return address_of(records.recent_records), records.recent_count, at
    at = position_of(records.patched_slots, records.patched_count, slot)
    if at >= 0:
        patch, place = int64(records.patched_places[2 * at]), int64(records.patched_places[2 * at + 1])
        return records.patch_spans[2 * patch], records.patch_spans[2 * patch + 1], place
    block = int64(np.uint32(slot) // np.uint32(records.record_rows))
    return records.record_blocks[block], records.record_rows, slot - block * records.record_rows


@helper
def read_record(block: int, rows: int, place: int) -> tuple[int, int, int]:
    """The id's number, and the record's address and size."""
    if block & 1:  # a counting block
        return (block >> 1) + place, block, 0
    ends = int32s_at(block + 8 * rows)
    begin = int64(ends[place - 1]) if place else 0
    return int64s_at(block)[place], block + 12 * rows + begin, ends[place] - begin


@helper
def read_id(records: Records, slot: int) -> tuple[int, int, int]:
    """The id's number, and the address and size of its text, which is empty for an int."""
    block, rows, place = find_block(records, slot)
    number, record, size = read_record(block, rows, place)
    return number, record + 2, int64(bytes_at(record)[0]) + 256 * int64(bytes_at(record)[1]) if size else 0


@helper
def id_precedes(records: Records, slot: int, other: int) -> bool:
    """The order of ties: ints by value, then strs by their UTF-8. Both blocks must have been checked."""
    number, text, size = read_id(records, slot)
    other_number, other_text, other_size = read_id(records, other)
    for i in range(min(size, other_size)):
        if bytes_at(text)[i] != bytes_at(other_text)[i]:
            return bytes_at(text)[i] < bytes_at(other_text)[i]
    return size < other_size if size or other_size else number < other_number


@helper
def start_hits(hits: int, count: int) -> tuple[Int64s, Float64s, Int64s, Int64s]:
    """Begin packed hits at an address. Returns their id numbers, distances, slots and record ends."""
    int64s_at(hits)[0] = count
    ids = int64s_at(hits + 8)
    return ids, doubles_at(hits + 8 + 8 * count), advance(ids, 2 * count), advance(ids, 3 * count)


@helper
def fill_hits(records: Records, hits: int, room: int) -> int:
    """Add ids and records to packed hits that have their count, distances and slots. Returns the size.

    `room` is at least that of hits without records.
    """
    count = int64s_at(hits)[0]
    ids, _, slots, ends = start_hits(hits, count)
    used = 8 + 32 * count
    for i in range(count):
        block, rows, place = find_block(records, slots[i])
        if block == 0:
            return NEEDS_BLOCKS
        if not block & 1:
            request(records, block, 12 * rows)
            prefetch(block + 8 * place)
            prefetch(block + 8 * rows + 4 * place)
    for i in range(count if records.paging[0] else 0):
        block, rows, place = find_block(records, slots[i])
        _, record, size = read_record(block, rows, place)
        if size:
            request(records, record, size)
    for i in range(count):
        block, rows, place = find_block(records, slots[i])
        ids[i], record, size = read_record(block, rows, place)
        if used + size + 8 > room:
            return NEEDS_ROOM
        if size:
            copy_bytes(hits + used, record, size)
        used += size
        ends[i] = used - 8 - 32 * count
    while used & 7:
        bytes_at(hits)[used], used = 0, used + 1
    return used


def find_records(
    blocks: Int64s, places: Int64s, count: int, rows: int, numbers: Int64s, spans: Int64s
) -> int:
    """For places in record blocks: the id's number, and the record's address and size."""
    for i in range(count):
        numbers[i], spans[2 * i], spans[2 * i + 1] = read_record(blocks[i], rows, places[i])
    return 0


def gather(addresses: Int64s, count: int, size: int, widens: int, out: UInt8s) -> int:
    """Copy stored rows of so many bytes side by side. If it `widens`, from float16 to float32."""
    dim, floats = size >> 1, floats_at(address_of(out))
    for row in range(count):
        if not widens:
            copy_bytes(address_of(out) + row * size, addresses[row], size)
            continue
        for i in range(0, dim - 15, 16):
            store(floats, row * dim + i, load_row16(uint16s_at(addresses[row]), i))
        for i in range(dim & -16, dim):
            floats[row * dim + i] = load_row1(uint16s_at(addresses[row]), i)
    return 0
