"""Turn annotated Python functions into self-contained machine code, with Numba."""

import contextlib
import importlib
import inspect
import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, compiler, config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from pqdb.kernels import cpu
from pqdb.kernels.abi import Struct, kind_of

# Kernels never allocate or raise, so their code needs nothing of Numba at run time.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "debug": False, "no_cpython_wrapper": True}
_C_LIBRARY = {"memcpy", "memmove", "memset", "memset_pattern16"}  # the last is macOS's
_NEEDLESS_PASSES = re.compile(
    "(?i)inline_|nopython_(rewrites|supported)|legalization|lifting|raises|make_function|literal|parfor"
)
_SYMBOL = "kernel"
Function = TypeVar("Function", bound=Callable[..., Any])

# Conversions inside kernels. To a type checker their results are plain numbers.
int64: Callable[[Any], int] = cast(Any, np.int64)
float32: Callable[[Any], float] = cast(Any, np.float32)
float64: Callable[[Any], float] = cast(Any, np.float64)


def helper(function: Function) -> Function:
    """Mark a function that only kernels call."""
    signature = inspect.signature(function)

    class Typing(AbstractTemplate):
        key = function

        def generic(self, kinds: Any, named: Any) -> Any:
            given = signature.bind(*kinds, **named).arguments
            parameters = signature.parameters.values()
            kinds = [given.get(each.name) or numba.typeof(each.default) for each in parameters]
            return _translate(function, tuple(map(types.unliteral, kinds))).signature.replace(pysig=signature)

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, typed: Any, values: Any) -> Any:
        callee = _translate(function, typed.args)
        context.add_linking_libs([callee.library])
        return context.call_internal_no_propagate(builder, callee.fndesc, typed, values)[1]

    infer_global(function, types.Function(Typing))
    return function


class _Library(codegen.JITCodeLibrary):
    """A function as LLVM's text. Numba would optimise it with its callees, and emit code, at each caller."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.texts: list[str] = []
        self.callees: list[Any] = []

    def add_ir_module(self, module: Any) -> None:
        self.texts.append(cgutils.normalize_ir_text(str(module)))

    def add_linking_library(self, library: Any) -> None:
        self.callees.append(library)

    def linked(self, entry: ir.Module) -> Any:
        """One module with the entry, this function and all that it calls."""
        libraries, module = [self], llvm.parse_assembly(str(entry))
        for library in libraries:  # which grows meanwhile
            if isinstance(library, _Library):
                libraries += [each for each in dict.fromkeys(library.callees) if each not in libraries]
                for text in library.texts:
                    module.link_in(llvm.parse_assembly(text))
        for library in libraries:
            if not isinstance(library, _Library):  # one of Numba's own, such as `min`
                module.link_in(library._get_module_for_linking(), preserve=True)
        module.verify()
        return module


class _Pipeline(compiler.CompilerBase):
    """Numba's own, less the passes for what kernels lack, such as arrays, closures and exceptions."""

    def define_pipelines(self) -> list[Any]:
        usual = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        usual.passes = [each for each in usual.passes if not _NEEDLESS_PASSES.search(each[0].name())]
        return [usual]


@cache
def _as_text(function: Any, kinds: tuple[Any, ...], result: Any = None) -> Any:
    flags: Any = compiler.Flags()
    library = _Library(function.__qualname__)
    cpu_target.options.parse_as_flags(flags, {"nopython": True, **_OPTIONS})
    flags.no_compile = flags.no_cfunc_wrapper = True
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compiler.compile_extra(*contexts, function, kinds, result, flags, {}, library, _Pipeline)


def _entry(compiled: Any) -> ir.Module:
    """A C function that calls it."""
    context, typed = cpu_target.target_context, compiled.signature
    module = compiled.library.create_ir_module(_SYMBOL)
    kind = ir.FunctionType(ir.IntType(64), list(map(context.get_value_type, typed.args)))
    builder = ir.IRBuilder(ir.Function(module, kind, _SYMBOL).append_basic_block())
    builder.ret(context.call_internal_no_propagate(builder, compiled.fndesc, typed, builder.function.args)[1])
    return module


@cache
def _as_usual(function: Any, kinds: tuple[Any, ...]) -> Any:
    """For `with_plain_numba`."""
    return numba.njit(kinds, **_OPTIONS)(function).overloads[kinds]


_translate: Callable[..., Any] = _as_text  # how helpers are compiled; see `_compiling`


def _memoized(resolve: Callable[..., Any]) -> Callable[..., Any]:
    """Numba tries every meaning of `+` again at each `+`, several times over."""
    known = cache(lambda function, kinds, named: resolve(function, kinds, dict(named)))
    return lambda function, kinds, named: known(function, tuple(kinds), tuple(dict(named).items()))


@contextlib.contextmanager
def _compiling(translate: Callable[..., Any]) -> Iterator[None]:
    """Kernels cannot run as Python, so NUMBA_DISABLE_JIT is lifted while no other thread can compile."""
    global _translate
    with global_compiler_lock:
        settings: Any = config
        settings.reload_config()
        _translate, was_disabled = translate, settings.DISABLE_JIT
        typing: Any = cpu_target.typing_context
        try:
            settings.DISABLE_JIT, typing.resolve_function_type = 0, _memoized(typing.resolve_function_type)
            yield
        finally:
            settings.DISABLE_JIT = was_disabled
            vars(typing).pop("resolve_function_type", None)


class _StructType(types.Record):
    """A record whose fields may be pointers, which NumPy has no type for."""

    def __repr__(self) -> str:
        return self.name

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))

    def can_convert_to(self, typingctx: Any, other: Any) -> None:
        """Numba would pass one as its base struct if a helper was compiled for that, and warn the user."""


@register_model(_StructType)
class _StructModel(models.RecordModel):
    """A struct that is a field of another is stored as its address."""

    def get_data_type(self) -> Any:
        return self.get_value_type()

    def load_from_data_pointer(self, builder: Any, ptr: Any, align: Any = None) -> Any:
        return builder.load(ptr, align=align)


@cache
def _numba_type(annotation: Any) -> Any:
    kind = kind_of(annotation)
    if kind == "struct":
        struct: type[Struct] = annotation
        fields: list[Any] = [
            (name, {"type": _numba_type(field), "offset": 8 * position})
            for position, (name, field) in enumerate(struct.annotations.items())
        ]
        record = _StructType(fields, 8 * len(fields), True)
        record.name = struct.__name__  # symbols and messages would otherwise spell out every field
        return record
    if kind in ("int", "float"):
        return getattr(types, kind + "64")
    return types.CPointer(getattr(types, kind))


def _find(name: str) -> tuple[Any, list[Any]]:
    """A kernel's function, and the annotations of its parameters."""
    module_name, function_name = name.rsplit(".", 1)
    function = getattr(importlib.import_module(f"pqdb.{module_name}"), function_name)
    return function, [each.annotation for each in inspect.signature(function).parameters.values()]


def to_image(name: str) -> bytes:
    """A kernel in the form that `loader.image_of` describes."""
    function, parameters = _find(name)
    with _compiling(_as_text):
        compiled = _as_text(function, tuple(map(_numba_type, parameters)), types.int64)
        module = compiled.library.linked(_entry(compiled))
    machine = cpu.target_machine()
    for part in module.functions:
        if not part.is_declaration and part.name != _SYMBOL:
            part.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    outside = {f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")}
    if outside - _C_LIBRARY:
        raise RuntimeError(f"kernel {name} would need Numba's run time for {sorted(outside)}")
    header = json.dumps([_SYMBOL, list(map(kind_of, parameters))])
    return header.encode() + b"\n" + machine.emit_object(module)


def with_plain_numba(name: str) -> tuple[list[str], int, Any]:
    """The kinds of its parameters, its address, and what keeps that alive."""
    function, parameters = _find(name)
    with _compiling(_as_usual):
        compiled: Any = numba.cfunc(types.int64(*map(_numba_type, parameters)), **_OPTIONS)(function)
    return list(map(kind_of, parameters)), compiled.address, compiled
