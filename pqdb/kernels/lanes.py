"""SIMD registers as Numba values, so that kernels read as plain Python.

`+ - * /` and `& >> <<` work lane by lane, and spread a scalar over all lanes. A comparison gives an
integer with one bit a lane. LLVM splits wide values to fit the processor.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pqdb.kernels import cpu

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64, Vector = ir.FloatType(), ir.DoubleType(), ir.VectorType
TILE = cpu.tile()


class Lanes(types.Type):
    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        self.is_float = isinstance(element, types.Float)
        scalar = {32: F32, 64: F64}[element.bitwidth] if self.is_float else ir.IntType(element.bitwidth)
        self.llvm = Vector(scalar, count)
        super().__init__(f"{element}x{count}")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, kind.llvm)


def operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `build(builder, kinds, *values)` callable from kernels; `result` may be a function of kinds."""

    def wrap(build: Callable[..., Any]) -> Any:
        def typer(_: Any, *kinds: Any) -> Any:
            def codegen(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                value = build(builder, kinds, *cgutils.unpack_tuple(builder, packed[0]))
                return context.get_dummy_value() if value is None else value

            returned = result if isinstance(result, types.Type) else result(*kinds)
            return returned(types.StarArgTuple(kinds)), codegen

        typer.__name__ = build.__name__
        return intrinsic(typer)

    return wrap


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(Vector(I32, len(lanes)), lanes))


def splat(builder: Any, value: Any, count: int) -> Any:
    one = builder.insert_element(ir.Constant(Vector(value.type, 1), None), value, I32(0))
    return shuffle(builder, one, one, [0] * count)


def read(builder: Any, pointer: Any, index: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer()), align=1)


def _convert(builder: Any, value: Any, source: Lanes, target: Lanes) -> Any:
    wider = target.element.bitwidth > source.element.bitwidth
    if source.llvm == target.llvm:
        return value
    if source.is_float and target.is_float:
        return (builder.fpext if wider else builder.fptrunc)(value, target.llvm)
    if source.is_float:
        whole = builder.fptosi(value, Vector(I32, source.count))
        return _convert(builder, whole, Lanes(types.int32, source.count), target)
    if target.is_float:
        return (builder.sitofp if source.element.signed else builder.uitofp)(value, target.llvm)
    extend = builder.sext if source.element.signed else builder.zext
    return (extend if wider else builder.trunc)(value, target.llvm)


def _as_lanes(builder: Any, value: Any, kind: Any, target: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return _convert(builder, value, kind, target)
    source = Lanes(types.unliteral(kind), target.count)
    return _convert(builder, splat(builder, value, target.count), source, target)


def family(element: Any, count: int) -> tuple[Any, Any]:
    """`make(scalar or lanes)` and `load(pointer, index)`, both converting to one kind of lanes."""
    target = Lanes(element, count)

    def make(builder: Any, kinds: Any, value: Any) -> Any:
        return _as_lanes(builder, value, kinds[0], target)

    def load(builder: Any, kinds: Any, pointer: Any, index: Any) -> Any:
        source = Lanes(kinds[0].dtype, count)
        return _convert(builder, read(builder, pointer, index, source.llvm), source, target)

    return operation(target)(make), operation(target)(load)


floats16, load_floats16 = family(types.float32, 16)
floats64, load_floats64 = family(types.float32, 64)
doubles16, load_doubles16 = family(types.float64, 16)
tile, load_tile = family(types.float32, TILE)
ints64, load_ints64 = family(types.int32, 64)
int_tile, _ = family(types.int32, TILE)
ints16, load_ints16 = family(types.int32, 16)
words32, _ = family(types.uint16, 32)
bytes64, load_bytes64 = family(types.uint8, 64)


@operation(Lanes(types.int32, 16))
def lane_numbers16(builder: Any, kinds: Any) -> Any:
    return ir.Constant(Vector(I32, 16), list(range(16)))


@operation(Lanes(types.int32, 64))
def lane_numbers64(builder: Any, kinds: Any) -> Any:
    return ir.Constant(Vector(I32, 64), list(range(64)))


@operation(Lanes(types.float32, 64))
def load_bfloats64(builder: Any, kinds: Any, pointer: Any, index: Any) -> Any:
    bits = builder.zext(read(builder, pointer, index, Vector(I16, 64)), Vector(I32, 64))
    return builder.bitcast(builder.shl(bits, splat(builder, I32(16), 64)), Vector(F32, 64))


@operation(lambda lanes: Lanes(types.int32 if lanes.is_float else types.float32, lanes.count))
def same_bits(builder: Any, kinds: Any, values: Any) -> Any:
    """float32 lanes read as int32, or the other way."""
    return builder.bitcast(values, Vector(I32 if kinds[0].is_float else F32, kinds[0].count))


def _widen_halves(builder: Any, bits: Any) -> Any:
    count = bits.type.count
    if cpu.target().has("f16c") or cpu.simd() == "neon":
        return builder.fpext(builder.bitcast(bits, Vector(ir.HalfType(), count)), Vector(F32, count))
    # Without the instruction LLVM would call a library. Stored values are finite, so moving the
    # bits into place and correcting the exponent is exact.
    moved = builder.shl(builder.sext(bits, Vector(I32, count)), splat(builder, I32(13), count))
    moved = builder.and_(moved, splat(builder, I32(0x8FFFE000), count))
    return builder.fmul(builder.bitcast(moved, Vector(F32, count)), splat(builder, F32(2.0**112), count))


def _load_row(builder: Any, element: Any, pointer: Any, index: Any, count: int) -> Any:
    values = read(builder, pointer, index, Lanes(element, count).llvm)
    if element == types.uint16:
        values, element = _widen_halves(builder, values), types.float32
    return _convert(builder, values, Lanes(element, count), Lanes(types.float64, count))


@operation(Lanes(types.float64, 16))
def load_row16(builder: Any, kinds: Any, pointer: Any, index: Any) -> Any:
    """Sixteen coordinates from float32 or bytes, or from float16 behind a uint16 pointer."""
    return _load_row(builder, kinds[0].dtype, pointer, index, 16)


@operation(types.float64)
def load_row1(builder: Any, kinds: Any, pointer: Any, index: Any) -> Any:
    return builder.extract_element(_load_row(builder, kinds[0].dtype, pointer, index, 1), I32(0))


@operation(types.none)
def store(builder: Any, kinds: Any, pointer: Any, index: Any, values: Any) -> None:
    target = Lanes(kinds[0].dtype, kinds[2].count)
    place = builder.bitcast(builder.gep(pointer, [index]), target.llvm.as_pointer())
    builder.store(_convert(builder, values, kinds[2], target), place, align=1)


def _pointer_at(element: Any) -> Any:
    def at(builder: Any, kinds: Any, address: Any) -> Any:
        return builder.inttoptr(address, Lanes(element, 1).llvm.element.as_pointer())

    return operation(types.CPointer(element))(at)


bytes_at, uint16s_at, int32s_at, int64s_at, floats_at, doubles_at = map(
    _pointer_at, (types.uint8, types.uint16, types.int32, types.int64, types.float32, types.float64)
)
int8s_at = _pointer_at(types.int8)


@operation(types.int64)
def address_of(builder: Any, kinds: Any, pointer: Any) -> Any:
    return builder.ptrtoint(pointer, I64)


@operation(lambda pointer, _: pointer)
def advance(builder: Any, kinds: Any, pointer: Any, count: Any) -> Any:
    return builder.gep(pointer, [count])


@operation(types.none)
def copy_bytes(builder: Any, kinds: Any, target: Any, source: Any, count: Any) -> None:
    target, source = (builder.inttoptr(address, I8.as_pointer()) for address in (target, source))
    cgutils.raw_memcpy(builder, target, source, count, 1)


@operation(types.none)
def prefetch(builder: Any, kinds: Any, address: Any) -> None:
    pointer = builder.inttoptr(address, I8.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


@operation(types.none)
def call_address(builder: Any, kinds: Any, function: Any, *values: Any) -> None:
    """Call a C function of 64-bit integers, and ignore what it returns."""
    kind = ir.FunctionType(ir.VoidType(), [I64] * len(values))
    builder.call(builder.inttoptr(function, kind.as_pointer()), values)


@operation(types.int64)
def lowest_bit(builder: Any, kinds: Any, mask: Any) -> Any:
    return call(builder, "llvm.cttz.i64", I64, mask, ir.IntType(1)(0))


@operation(types.float64)
def square_root(builder: Any, kinds: Any, value: Any) -> Any:
    return call(builder, "llvm.sqrt.f64", F64, value)  # math.sqrt may compile to a library call


@operation(types.int64)
def count_bits(builder: Any, kinds: Any, mask: Any) -> Any:
    return builder.ctpop(mask)


def _compare(builder: Any, kind: Lanes, symbol: str, left: Any, right: Any) -> Any:
    if kind.is_float:
        return builder.fcmp_ordered(symbol, left, right)
    return (builder.icmp_signed if kind.element.signed else builder.icmp_unsigned)(symbol, left, right)


def _define(function: Any, build: Callable[..., Any], result: Any = None) -> None:
    @type_callable(function)
    def typing(_: Any) -> Any:
        return lambda left, right: (result or left) if isinstance(left, Lanes) else None

    def lowering(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = signature.args[0]
        return build(builder, kind, values[0], _as_lanes(builder, values[1], signature.args[1], kind))

    for right in (Lanes, types.Number):
        lower_builtin(function, Lanes, right)(lowering)


def _arithmetic(on_floats: str, on_ints: str) -> Callable[..., Any]:
    def build(builder: Any, kind: Lanes, left: Any, right: Any) -> Any:
        if kind.is_float:
            return getattr(builder, on_floats)(left, right, flags=["contract"])
        return getattr(builder, on_ints)(left, right)

    return build


def _bit_mask(symbol: str) -> Callable[..., Any]:
    def build(builder: Any, kind: Lanes, left: Any, right: Any) -> Any:
        bits = builder.bitcast(_compare(builder, kind, symbol, left, right), ir.IntType(kind.count))
        return builder.zext(bits, I64)

    return build


def _extreme(symbol: str) -> Callable[..., Any]:
    return lambda builder, kind, a, b: builder.select(_compare(builder, kind, symbol, a, b), a, b)


_add = _arithmetic("fadd", "add")
for _functions, _build in [
    ((operator.add, operator.iadd), _add),
    ((operator.sub, operator.isub), _arithmetic("fsub", "sub")),
    ((operator.mul,), _arithmetic("fmul", "mul")),
    ((operator.and_,), _arithmetic("", "and_")),
    ((operator.rshift,), _arithmetic("", "lshr")),
    ((operator.lshift,), _arithmetic("", "shl")),
]:
    for _function in _functions:
        _define(_function, _build)
for _function, _symbol in [(operator.lt, "<"), (operator.le, "<="), (operator.eq, "=="), (operator.gt, ">")]:
    _define(_function, _bit_mask(_symbol), types.int64)


def _pairwise(step: Callable[..., Any]) -> Any:
    def build(builder: Any, kinds: Any, left: Any, right: Any) -> Any:
        return step(builder, kinds[0], left, _as_lanes(builder, right, kinds[1], kinds[0]))

    return operation(lambda left, _: left)(build)


def _reduction(step: Callable[..., Any]) -> Any:
    def build(builder: Any, kinds: Any, values: Any) -> Any:
        while half := values.type.count // 2:
            low, high = (shuffle(builder, values, values, range(at, at + half)) for at in (0, half))
            values = step(builder, kinds[0], low, high)
        return builder.extract_element(values, I32(0))

    return operation(lambda lanes: lanes.element)(build)


smaller, larger = _pairwise(_extreme("<")), _pairwise(_extreme(">"))
total, least, most = _reduction(_add), _reduction(_extreme("<")), _reduction(_extreme(">"))


@operation(lambda mask, chosen, other: other)
def where(builder: Any, kinds: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the lanes whose bit is set, and `other` elsewhere."""
    count = kinds[2].count
    flags = builder.bitcast(builder.trunc(mask, ir.IntType(count)), Vector(ir.IntType(1), count))
    return builder.select(flags, _as_lanes(builder, chosen, kinds[1], kinds[2]), other)
