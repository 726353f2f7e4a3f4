"""Kernels that decode compressed rows, whose code `quantize/trellis.py` explains."""

from typing import Any

from llvmlite import ir
from numba import types

from pqdb.kernels import cpu
from pqdb.kernels.abi import Float32s, Int64s
from pqdb.kernels.compiler import float32, helper, int64
from pqdb.kernels.isa import permute256
from pqdb.kernels.lanes import (
    F32,
    I8,
    I32,
    I64,
    Lanes,
    Vector,
    advance,
    bytes_at,
    call,
    floats64,
    load_floats64,
    load_ints64,
    operation,
    read,
    store,
    uint16s_at,
)
from pqdb.kernels.trellis_structs import RUN, WINDOWS, Decoder

_BYTES, _FLAGS = Vector(I8, RUN), Vector(ir.IntType(1), RUN)


@operation(Lanes(types.int8, RUN))
def look_up_run(
    builder: Any, kinds: Any, levels: Any, source: Any, readable: Any, word_bytes: Any, shifts: Any
) -> Any:
    """The levels of a run of axes, from the bytes at `source`. `Decoder` explains the other arguments."""
    if cpu.target().has("avx512vbmi"):
        flags, zeros = builder.bitcast(readable, _FLAGS), ir.Constant(_BYTES, None)
        pointer = builder.bitcast(source, _BYTES.as_pointer())
        given = call(builder, "llvm.masked.load.v64i8.p0", _BYTES, pointer, I32(1), flags, zeros)
        word_bytes, shifts = (read(builder, each, I64(0), _BYTES) for each in (word_bytes, shifts))
        words = call(builder, "llvm.x86.avx512.permvar.qi.512", _BYTES, given, word_bytes)
        windows = call(builder, "llvm.x86.avx512.pmultishift.qb.512", _BYTES, shifts, words)
        return permute256(builder, levels, windows)
    found = ir.Constant(_BYTES, None)
    for first in range(0, RUN, 8):
        word = read(builder, source, builder.zext(read(builder, word_bytes, I64(first), I8), I64), I64)
        for lane in range(first, first + 8):
            shift = builder.zext(read(builder, shifts, I64(lane), I8), I64)
            window = builder.and_(builder.lshr(word, shift), I64(WINDOWS - 1))
            found = builder.insert_element(found, read(builder, levels, window, I8), I32(lane))
    return found


@operation(types.float32)
def from_bfloat(builder: Any, kinds: Any, bits: Any) -> Any:
    return builder.bitcast(builder.shl(builder.zext(bits, I32), I32(16)), F32)


@helper
def anchor_of(decoder: Decoder, row: int) -> int:
    return min(int64(uint16s_at(row)[0]), decoder.anchor_count - 1)


@helper
def gain_of(row: int, layer: int) -> float:
    return from_bfloat(uint16s_at(row)[1 + layer])


@helper
def layer_run(decoder: Decoder, row: int, book: int, layer: int, first: int) -> tuple[Any, Any]:
    """The levels of a run of axes, and what 1 stands for on each."""
    place = (book * decoder.layers + layer) * decoder.width + first
    source = bytes_at(row + decoder.starts[place // RUN])
    word_bytes, shifts = advance(decoder.word_bytes, place), advance(decoder.shifts, place)
    levels = look_up_run(decoder.levels, source, decoder.readable, word_bytes, shifts)
    return floats64(levels), load_floats64(decoder.steps, place) * gain_of(row, layer)


@helper
def decode_run(decoder: Decoder, row: int, anchor: int, first: int) -> Any:
    """A row's coordinates along RUN of the codec's axes, before any length is applied."""
    book, width = int64(decoder.books[anchor]), decoder.width
    values = load_floats64(decoder.anchor_codes, anchor * width + first) * decoder.anchor_steps[anchor]
    values += load_floats64(decoder.centres, book * width + first)
    levels, steps = layer_run(decoder, row, book, int64(0), first)
    values += levels * steps
    if decoder.layers > 1:
        levels, steps = layer_run(decoder, row, book, int64(1), first)
        values += levels * steps
    return values


def decode(decoder: Decoder, addresses: Int64s, count: int, out: Float32s) -> int:
    for number in range(count):
        row = addresses[number]
        anchor = anchor_of(decoder, row)
        for first in range(0, decoder.width, RUN):
            store(out, number * decoder.width + first, decode_run(decoder, row, anchor, first))
    return 0


@helper
def rotate_direction(decoder: Decoder, query: Float32s, dim: int, length: float, out: Float32s) -> None:
    """The query at unit length, along the codec's axes. `out` has room for twice their number."""
    direction, matrix, shrink = advance(out, decoder.width), decoder.axes, 1 / max(length, 1e-300)
    direction[(dim - 1) | 1] = 0  # the last pair may lack its second dimension
    for i in range(dim):
        direction[i] = float32(query[i] * shrink)
    for start in range(0, decoder.width, RUN):
        first = start // decoder.band * decoder.band
        even, odd = floats64(0), floats64(0)
        for i in range(first, min(first + decoder.band, dim), 2):
            pairs, matrix = load_ints64(matrix, 0), advance(matrix, RUN)
            even += floats64(pairs << 16) * direction[i]
            odd += floats64(pairs & -65536) * direction[i + 1]
        store(out, start, (even + odd) * load_floats64(decoder.axis_steps, start))
