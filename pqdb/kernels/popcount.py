"""Counting the bits in which packed hashes differ."""

from typing import Any

from numba import types

from pqdb.kernels.abi import Int64s, UInt8s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import (
    I64,
    Lanes,
    Vector,
    address_of,
    advance,
    bytes_at,
    call,
    count_bits,
    int64s_at,
    lowest_bit,
    operation,
    read,
    shuffle,
)

RUN = 16  # hashes that are compared together


def _run_of(words: int) -> Any:
    def build(builder: Any, kinds: Any, rows: Any, query: Any) -> Any:
        kind, pattern = Vector(I64, RUN * words), read(builder, query, I64(0), Vector(I64, words))
        pattern = shuffle(builder, pattern, pattern, [lane % words for lane in range(kind.count)])
        unequal = builder.xor(read(builder, rows, I64(0), kind), pattern)
        counts = call(builder, f"llvm.ctpop.v{kind.count}i64", kind, unequal)
        while (lanes := counts.type.count) > RUN:
            counts = builder.add(*(shuffle(builder, counts, counts, range(odd, lanes, 2)) for odd in (0, 1)))
        return counts

    return operation(Lanes(types.int64, RUN))(build)


_run_of_1, _run_of_2, _run_of_4, _run_of_8 = map(_run_of, (1, 2, 4, 8))


@helper
def differing_bits(row: UInt8s, query: UInt8s, size: int) -> int:
    count, words, asked = int64(0), int64s_at(address_of(row)), int64s_at(address_of(query))
    for i in range(size >> 3):
        count += count_bits(words[i] ^ asked[i])
    for i in range(size & -8, size):
        count += count_bits(int64(row[i] ^ query[i]))
    return count


@helper
def near_in_run(rows: UInt8s, count: int, query: UInt8s, size: int, most: int) -> int:
    """A bit for each of up to RUN consecutive hashes of `size` bytes that differs in at most `most` bits."""
    if count >= RUN:
        if size == 8:
            return _run_of_1(rows, query) <= most
        if size == 16:
            return _run_of_2(rows, query) <= most
        if size == 32:
            return _run_of_4(rows, query) <= most
        if size == 64:
            return _run_of_8(rows, query) <= most
    near = int64(0)
    for i in range(min(count, RUN)):
        near |= int64(differing_bits(advance(rows, i * size), query, size) <= most) << i
    return near


def pairs_in_buckets(
    hashes: UInt8s, size: int, ends: Int64s, first: int, last: int, most: int, pairs: Int64s, room: int
) -> int:
    """Pairs within `most` bits of a row from `first` on, and a later one before that row's entry in `ends`.

    It stops at `last`, or before a row whose pairs might not fit. `pairs` gets that row, and then the pairs.
    Returns their number.
    """
    found = int64(0)
    for row in range(first, last):
        pairs[0], end = row, ends[row]
        if found + end - row > room:
            return found
        for start in range(row + 1, end, RUN):
            near = near_in_run(
                advance(hashes, start * size), end - start, advance(hashes, row * size), size, most
            )
            while near:
                pairs[2 * found + 1], pairs[2 * found + 2] = row, start + lowest_bit(near)
                found, near = found + 1, near & (near - 1)
    pairs[0] = last
    return found


@helper
def tally_hit(tally: Int64s, distance: int, k: int) -> None:
    """A tally is the greatest distance of the best k, the hits within it, and the hits at each distance."""
    tally[1] += 1
    tally[2 + distance] += 1
    while tally[1] - tally[2 + tally[0]] >= k:
        tally[1] -= tally[2 + tally[0]]
        tally[0] -= 1


def screen(
    blocks: Int64s,
    block_rows: int,
    slots: int,
    allowed: UInt8s,
    queries: UInt8s,
    count: int,
    size: int,
    k: int,
    tallies: Int64s,
    found: Int64s,
    room: int,
) -> int:
    """Note query, slot and distance of each allowed hash that is among a query's best k so far.

    Returns their number, which is `room` if it had to stop.
    """
    noted = int64(0)
    for first in range(0, slots, block_rows):
        block, rows = bytes_at(blocks[first // block_rows]), min(block_rows, slots - first)
        for number in range(count if address_of(block) > 0 else 0):
            query, tally = advance(queries, number * size), advance(tallies, number * (8 * size + 3))
            for start in range(0, rows, RUN):
                near = near_in_run(advance(block, start * size), rows - start, query, size, tally[0])
                while near:
                    row, near = start + lowest_bit(near), near & (near - 1)
                    distance = differing_bits(advance(block, row * size), query, size)
                    if allowed[first + row] and distance <= tally[0]:
                        tally_hit(tally, distance, k)
                        found[3 * noted], found[3 * noted + 1], found[3 * noted + 2] = (
                            number,
                            first + row,
                            distance,
                        )
                        noted += 1
                        if noted == room:
                            return room
    return noted
