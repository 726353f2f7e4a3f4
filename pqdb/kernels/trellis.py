"""Kernels for compressed rows, whose code `quantize/trellis.py` explains."""

from typing import Any

from llvmlite import ir
from numba import types

from pqdb.kernels import cpu
from pqdb.kernels.abi import FAR, Float32s, Float64s, Int32s, Int64s, UInt8s
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.isa import permute256
from pqdb.kernels.lanes import (
    I8,
    I32,
    I64,
    Lanes,
    Vector,
    advance,
    bytes_at,
    floats16,
    floats64,
    ints16,
    load_floats16,
    load_floats64,
    operation,
    read,
    same_bits,
    shuffle,
    smaller,
    splat,
    square_root,
    store,
    uint16s_at,
    where,
)
from pqdb.kernels.trellis_structs import GROUP, WINDOWS, Decoder


@operation(Lanes(types.int8, GROUP))
def look_up_windows(builder: Any, kinds: Any, levels: Any, end: Any, bits: Any) -> Any:
    """The levels of 16 axes with so many bits each, whose bits stop at `end`.

    Eight windows lie within the 64 bits that stop where they do. So it reads up to 7 bytes before the bits.
    """
    places = ir.Constant(Vector(I64, 8), list(range(7, -1, -1)))
    shifts = builder.sub(splat(builder, I64(56), 8), builder.mul(splat(builder, bits, 8), places))
    words = [read(builder, end, start, I64) for start in (builder.sub(I64(-8), bits), I64(-8))]
    if cpu.target().has("avx512vbmi"):
        low, high = (
            builder.trunc(builder.lshr(splat(builder, word, 8), shifts), Vector(I8, 8)) for word in words
        )
        found = permute256(builder, levels, shuffle(builder, low, high, [lane % GROUP for lane in range(64)]))
        return shuffle(builder, found, found, range(GROUP))
    found = ir.Constant(Vector(I8, GROUP), None)
    for lane in range(GROUP):
        shift = builder.sub(I64(56), builder.mul(bits, I64(7 - lane % 8)))
        window = builder.and_(builder.lshr(words[lane // 8], shift), I64(WINDOWS - 1))
        found = builder.insert_element(found, builder.load(builder.gep(levels, [window])), I32(lane))
    return found


@helper
def bfloat_at(address: int) -> Any:
    """In every lane."""
    return same_bits(ints16(uint16s_at(address)[0]) << 16)


@helper
def open_row(decoder: Decoder, row: int) -> tuple[Float32s, Float32s, Int32s]:
    """A row's anchor, and its book's steps and spans."""
    number = min(int64(uint16s_at(row)[0]), decoder.anchor_count - 1)
    start = decoder.books[number] * decoder.layers * decoder.width
    anchor = advance(decoder.anchors, number * decoder.width)
    return anchor, advance(decoder.steps, start), advance(decoder.spans, start >> 4)


@helper
def add_layer(decoder: Decoder, row: int, values: Any, gain: Any, steps: Float32s, span: int) -> Any:
    bits = span & 15
    if not bits:
        return values
    levels = look_up_windows(advance(decoder.levels, bits * WINDOWS), bytes_at(row + (span >> 4)), bits)
    return values + floats16(levels) * (load_floats16(steps, 0) * gain)


@helper
def decode_group(decoder: Decoder, row: int, opened: tuple[Float32s, Float32s, Int32s], first: int) -> Any:
    """Sixteen of a row's coordinates along the codec's axes, before any length is applied."""
    anchor, steps, spans = opened
    values, second = load_floats16(anchor, first), first + decoder.width
    values = add_layer(
        decoder, row, values, bfloat_at(row + 2), advance(steps, first), int64(spans[first >> 4])
    )
    if decoder.layers == 1:
        return values
    return add_layer(
        decoder, row, values, bfloat_at(row + 4), advance(steps, second), int64(spans[second >> 4])
    )


@helper
def turn_query(decoder: Decoder, query: Float32s, dim: int, square: float, out: Float64s) -> None:
    """The query along the codec's axes. It is turned at unit length, so that no sum overflows."""
    length, matrix = square_root(square), decoder.axes
    shrink = float32(min(1 / max(length, 1e-38), 1e38))
    for start in range(0, decoder.width, 64):
        first = start // decoder.band * decoder.band
        even, odd, last = floats64(0), floats64(0), min(first + decoder.band, dim) - 1
        for i in range(first, last + 1, 2):  # a band's rows are padded to an even number with zeros
            even += load_floats64(matrix, 0) * (query[i] * shrink)
            odd += load_floats64(matrix, 64) * (query[min(i + 1, last)] * shrink)
            matrix = advance(matrix, 128)
        store(out, start, even + odd)
    for i in range(decoder.width):
        out[i] /= shrink


def decode(decoder: Decoder, addresses: Int64s, count: int, out: Float32s) -> int:
    for number in range(count):
        row = addresses[number]
        opened = open_row(decoder, row)
        for first in range(0, decoder.width, GROUP):
            store(out, number * decoder.width + first, decode_group(decoder, row, opened, first))
    return 0


@helper
def extend_paths(
    old: Float32s, new: Float32s, target: Any, levels: Float32s, step: float, bits: int, choices: UInt8s
) -> None:
    """One step of Viterbi's algorithm, for 16 rows. `old` and `new` have each window's least cost."""
    states = WINDOWS >> bits
    for state in range(states):
        best, choice = load_floats16(old, 16 * (state << bits)), ints16(0)
        for dropped in range(1, 1 << bits):
            cost = load_floats16(old, 16 * (state << bits | dropped))
            choice, best = where(cost < best, dropped, choice), smaller(cost, best)
        store(choices, 16 * state, choice)
        for added in range(1 << bits):
            window = state + added * states
            gap = target - levels[window] * step
            store(new, 16 * window, best + gap * gap)


def encode(
    targets: Float32s,
    count: int,
    width: int,
    bits: Int64s,
    steps: Float32s,
    levels: Float32s,
    costs: Float32s,
    choices: UInt8s,
    windows: UInt8s,
    streams: UInt8s,
    stream_bytes: int,
) -> int:
    """Find each row's best stream of bits, and each axis's window. `bits` has a number for each axis.

    `costs` has room for 2 x 256 x 16 + 16 values, and `choices` for width x 128 x 16 + 16.
    `streams` and `windows` start as zeros.
    """
    lanes, ends = advance(costs, 32 * WINDOWS), advance(choices, width * 8 * WINDOWS)
    for first in range(0, count, 16):
        old, new, used, position = costs, advance(costs, 16 * WINDOWS), min(16, count - first), int64(8)
        for window in range(WINDOWS):
            store(old, 16 * window, floats16(0))
        for axis in range(width):
            if bits[axis]:
                for lane in range(used):
                    lanes[lane] = targets[(first + lane) * width + axis]
                own_levels, own_choices = (
                    advance(levels, bits[axis] * WINDOWS),
                    advance(choices, axis * 8 * WINDOWS),
                )
                extend_paths(
                    old, new, load_floats16(lanes, 0), own_levels, steps[axis], bits[axis], own_choices
                )
                old, new, position = new, old, position + bits[axis]
        best, choice = floats16(FAR), ints16(0)
        for window in range(WINDOWS):
            cost = load_floats16(old, 16 * window)
            choice, best = where(cost < best, window, choice), smaller(cost, best)
        store(ends, 0, choice)
        for axis in range(width - 1, -1, -1):
            size = bits[axis]
            position -= size
            for lane in range(used if size else 0):
                window, stream = int64(ends[lane]), advance(streams, (first + lane) * stream_bytes)
                windows[(first + lane) * width + axis], state = window, window & (255 >> size)
                added = window >> 8 - size << (position & 7)
                stream[position >> 3] |= added & 255
                stream[position + size - 1 >> 3] |= added >> 8
                ends[lane] = state << size | choices[axis * 8 * WINDOWS + 16 * state + lane]
        for lane in range(used):
            streams[(first + lane) * stream_bytes] = ends[lane]
    return 0
