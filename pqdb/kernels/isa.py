"""The few operations that are written for each instruction set: table look-ups and byte dot products."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from pqdb.kernels import cpu
from pqdb.kernels.lanes import I8, I16, I32, I64, Lanes, Vector, call, operation, read, shuffle, splat

SIMD = cpu.simd()
REGISTER = {"avx512": 64, "avx2": 32}.get(SIMD, 16)  # bytes
_HAS_VNNI = SIMD == "avx512" and cpu.target().has("avx512vnni")
# x86 without VNNI adds two byte products in 16 bits, so the unsigned side may only use seven.
BYTE_MIDDLE = 64 if SIMD in ("avx512", "avx2") and not _HAS_VNNI else 128
_BYTES, _WORDS = Vector(I8, 64), Lanes(types.uint16, 32)


def _joined(builder: Any, parts: list[Any]) -> Any:
    """One vector of several, which number a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return parts[0]


def _by_register(builder: Any, step: Callable[..., Any], *values: Any) -> Any:
    """Apply `step` to each register's worth of the values, and join the results."""
    lanes = [REGISTER * 8 // value.type.element.width for value in values]
    parts = [
        step(*(shuffle(builder, v, v, range(i * n, i * n + n)) for v, n in zip(values, lanes, strict=True)))
        for i in range(values[0].type.count // lanes[0])
    ]
    return _joined(builder, parts)


def _one_by_one(builder: Any, table: Any, codes: Any, offset: int, shift: int, mask: int) -> Any:
    found = ir.Constant(_BYTES, None)
    for lane in range(64):
        code = builder.zext(builder.load(builder.gep(codes, [I64(lane)])), I64)
        index = builder.add(builder.and_(builder.lshr(code, I64(shift)), I64(mask)), I64(offset))
        found = builder.insert_element(found, builder.load(builder.gep(table, [index])), I32(lane))
    return found


def _shuffle16(builder: Any, table: Any, offset: int, indices: Any) -> Any:
    name = {
        "avx512": "llvm.x86.avx512.pshuf.b.512",
        "avx2": "llvm.x86.avx2.pshuf.b",
        "neon": "llvm.aarch64.neon.tbl1.v16i8",
    }[SIMD]
    entries = read(builder, table, I64(offset), Vector(I8, 16))
    entries = shuffle(builder, entries, entries, [i % 16 for i in range(REGISTER)])
    return _by_register(builder, lambda part: call(builder, name, part.type, entries, part), indices)


@operation(_WORDS)
def look_up_nibbles(builder: Any, kinds: Any, table: Any, codes: Any) -> Any:
    """For 64 bytes of two codes each, the sums from two tables of 16 entries up to 127; two sums a word."""
    if SIMD == "portable":
        low, high = (_one_by_one(builder, table, codes, 16 * i, 4 * i, 15) for i in (0, 1))
    else:
        packed = read(builder, codes, I64(0), _BYTES)
        low = _shuffle16(builder, table, 0, builder.and_(packed, splat(builder, I8(15), 64)))
        high = _shuffle16(builder, table, 16, builder.lshr(packed, splat(builder, I8(4), 64)))
    return builder.bitcast(builder.add(low, high), _WORDS.llvm)


def permute256(builder: Any, table: Any, indices: Any) -> Any:
    quarters = [read(builder, table, I64(offset), _BYTES) for offset in range(0, 256, 64)]
    name = "llvm.x86.avx512.vpermi2var.qi.512"
    low, high = (call(builder, name, _BYTES, quarters[i], indices, quarters[i + 1]) for i in (0, 2))
    return builder.select(builder.icmp_signed("<", indices, ir.Constant(_BYTES, None)), high, low)


def _table256(builder: Any, table: Any, indices: Any) -> Any:
    found = ir.Constant(_BYTES, None)
    for offset in range(0, 256, 64):  # an index past the four registers gives 0
        entries = [read(builder, table, I64(offset + 16 * i), Vector(I8, 16)) for i in range(4)]

        def step(part: Any, entries: Any = entries) -> Any:
            return call(builder, "llvm.aarch64.neon.tbl4.v16i8", part.type, *entries, part)

        local = builder.xor(indices, splat(builder, I8(offset), 64))
        found = builder.or_(found, _by_register(builder, step, local))
    return found


def _shuffle256(builder: Any, table: Any, indices: Any) -> Any:
    found = ir.Constant(_BYTES, None)
    for offset in range(0, 256, 16):  # an index past 15 saturates into the top bit, which gives 0
        local = builder.xor(indices, splat(builder, I8(offset), 64))
        local = call(builder, "llvm.uadd.sat.v64i8", _BYTES, local, splat(builder, I8(0x70), 64))
        found = builder.or_(found, _shuffle16(builder, table, offset, local))
    return found


@operation(_WORDS)
def look_up_bytes(builder: Any, kinds: Any, table: Any, codes: Any) -> Any:
    """For 64 one-byte codes, their entries in a table of 256; two entries a word."""
    if SIMD == "portable":
        return builder.bitcast(_one_by_one(builder, table, codes, 0, 0, 255), _WORDS.llvm)
    method = _table256 if SIMD == "neon" else permute256 if cpu.target().has("avx512vbmi") else _shuffle256
    return builder.bitcast(method(builder, table, read(builder, codes, I64(0), _BYTES)), _WORDS.llvm)


@operation(types.none)
def gather_bytes(builder: Any, kinds: Any, addresses: Any, offset: Any, out: Any) -> None:
    """Read 16 bytes at an offset from each of 64 addresses, and store them as 16 lines of a block's codes.

    Line n has everyone's byte n, alternately from the first and the second half of the addresses.
    """

    def piece(lane: int) -> Any:
        address = builder.load(builder.gep(addresses, [I64(lane // 2 + 32 * (lane % 2))]))
        return read(builder, builder.inttoptr(address, I8.as_pointer()), offset, Vector(I8, 16))

    lines = [_joined(builder, [piece(i + 16 * quarter) for quarter in range(4)]) for i in range(16)]
    # Four rounds of interleaving transpose each quarter. Every processor has an instruction for that.
    halves = [[64 * (i & 1) + (i & 48) + (i >> 1 & 7) + half for i in range(64)] for half in (0, 8)]
    for _ in range(4):
        lines = [shuffle(builder, lines[i], lines[i + 8], half) for i in range(8) for half in halves]
    for i, line in enumerate(lines):
        builder.store(line, builder.bitcast(builder.gep(out, [I64(64 * i)]), _BYTES.as_pointer()), align=1)


HAS_COMPRESS = SIMD == "avx512"


@operation(types.none)
def store_chosen(builder: Any, kinds: Any, pointer: Any, index: Any, values: Any, mask: Any) -> None:
    """Store the 32-bit lanes whose bit is set side by side, and anything after them. Needs HAS_COMPRESS."""
    register, flags = Lanes(kinds[2].element, 16), Vector(ir.IntType(1), 16)
    name = f"llvm.x86.avx512.mask.compress.v16{'f' if register.is_float else 'i'}32"
    for first in range(0, kinds[2].count, 16):
        some = shuffle(builder, values, values, range(first, first + 16))
        bits = builder.trunc(builder.lshr(mask, mask.type(first)), I16)
        packed = call(builder, name, register.llvm, some, some, builder.bitcast(bits, flags))
        place = builder.bitcast(builder.gep(pointer, [index]), packed.type.as_pointer())
        builder.store(packed, place, align=1)
        index = builder.add(index, builder.zext(builder.ctpop(bits), index.type))


@operation(Lanes(types.uint16, 64))
def join(builder: Any, kinds: Any, first: Any, second: Any) -> Any:
    return shuffle(builder, first, second, range(64))


def _add_products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each sum the products of its own four unsigned and four signed bytes."""
    ints, words = Vector(I32, REGISTER // 4), Vector(I16, REGISTER // 2)

    def step(total: Any, quad: Any, part: Any) -> Any:
        if _HAS_VNNI:  # as words, which LLVM 20 needs and later ones convert
            factors = builder.bitcast(quad, ints), builder.bitcast(part, ints)
            return call(builder, "llvm.x86.avx512.vpdpbusd.512", ints, total, *factors)
        if SIMD in ("avx512", "avx2"):
            bytes_name, words_name = {
                "avx512": ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
                "avx2": ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
            }[SIMD]
            pairs = call(builder, bytes_name, words, quad, part)
            ones = splat(builder, I16(1), words.count)
            return builder.add(total, call(builder, words_name, ints, pairs, ones))
        wide = Vector(I16, REGISTER)
        products = builder.mul(builder.zext(quad, wide), builder.sext(part, wide))
        for i in range(4):
            column = shuffle(builder, products, products, range(i, REGISTER, 4))
            total = builder.add(total, builder.sext(column, ints))
        return total

    as_bytes = Vector(I8, 4 * sums.type.count)
    return _by_register(
        builder, step, sums, *(builder.bitcast(each, as_bytes) for each in (unsigned, signed))
    )


def _add_quads(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    quad = splat(builder, read(builder, unsigned, I64(0), I32), sums.type.count)
    return _add_products(builder, sums, quad, signed)


@operation(lambda sums, *_: sums)
def add_byte_products(builder: Any, kinds: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each sum the dot product of its own four lanes of unsigned bytes with four of signed ones."""
    return _add_products(builder, sums, unsigned, signed)


@operation(lambda sums, *_: sums)
def add_quad_products(builder: Any, kinds: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each sum the dot product of four unsigned bytes with its own four signed bytes."""
    return _add_quads(builder, sums, unsigned, read(builder, signed, I64(0), Vector(I8, 4 * sums.type.count)))


@operation(lambda sums, *_: sums)
def add_shifted_products(builder: Any, kinds: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """The same, with each pair of signed bytes first shifted left by four bits, as one word."""
    words = read(builder, signed, I64(0), Vector(I16, 2 * sums.type.count))
    return _add_quads(builder, sums, unsigned, builder.shl(words, splat(builder, I16(4), words.type.count)))
