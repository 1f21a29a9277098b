"""Explicit vectors of float64, over LLVM's portable vector type.

A vector has `LANES` lanes and supports ``+ - * /``, ``abs`` and comparisons, with scalars
broadcast. Comparisons give masks, which support ``& | ~``. All of it exists in compiled code only.
"""

import ctypes
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 8 if "+avx512f" in _FEATURES else 4 if "+avx2" in _FEATURES else 2

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
DOUBLE = ir.DoubleType()
VECTOR = ir.VectorType(DOUBLE, LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)


class _Lanes(types.Type):
    def __init__(self, name: str, llvm_type: ir.Type) -> None:
        self.llvm_type = llvm_type
        super().__init__(f"{name}{LANES}")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, lanes.llvm_type)


vector = _Lanes("Vector", VECTOR)
mask = _Lanes("Mask", _MASK)

Vector = Any
"""The annotation for a vector or a mask."""


def _define(key: Any, typer: Callable[..., Any], emit: Callable[..., Any], *match: Any) -> None:
    class Template(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            args = tuple(map(types.unliteral, args))
            result = typer(*args)
            return None if result is None else signature(result, *args)

    Template.key = staticmethod(key)
    infer_global(key, types.Function(Template))
    lower_builtin(key, *match)(emit)


def primitive(
    typer: Callable[..., Any], python: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Define a function of compiled code by the LLVM instructions that it emits.

    `typer` maps argument types to the result's type, or is that type. Python callers run `python`.
    Unlike `numba.extending.intrinsic`, this loads none of Numba's registries at import.
    """

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def function(*args: Any) -> Any:
            if python is None:
                raise TypeError(f"{emit.__name__} exists in compiled code only")
            return python(*args)

        function.__name__ = function.__qualname__ = emit.__name__
        function.__module__, function.__doc__ = emit.__module__, emit.__doc__
        result = (lambda *_: typer) if isinstance(typer, types.Type) else typer
        _define(function, result, emit, types.VarArg(types.Any))
        return function

    return decorate


def call_llvm(builder: Any, name: str, result: ir.Type, *args: Any) -> Any:
    """Emit a call of an LLVM intrinsic or of an external symbol."""
    kind = ir.FunctionType(result, [argument.type for argument in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def suffix(kind: ir.Type) -> str:
    """Return the part of an LLVM intrinsic's name that stands for a type."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    """Emit a choice of lanes from two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(picks))(picks))


def broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector with `scalar` in each lane."""
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, I32(0))
    return shuffle(builder, first, first, [0] * LANES)


def lanes_below(builder: Any, count: Any) -> Any:
    """Emit the mask of the first `count` lanes."""
    numbers = ir.VectorType(I64, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", numbers, broadcast(builder, count))


def masked_load(builder: Any, pointer: Any, kind: ir.VectorType, wanted: Any) -> Any:
    """Emit a load that touches only the `wanted` lanes' memory, and gives zero in the others."""
    pointer = builder.bitcast(pointer, kind.as_pointer())
    name = f"llvm.masked.load.{suffix(kind)}.p0"
    return call_llvm(builder, name, kind, pointer, I32(1), wanted, kind(None))


def _widen(context: Any, builder: Any, value: Any, kind: Any, to: Any = vector) -> Any:
    if kind == vector:
        return value
    value = context.cast(builder, value, kind, types.float64)
    return broadcast(builder, value) if to == vector else value


def _widest(*args: Any) -> Any:
    return vector if vector in args else types.float64


def _operands(context: Any, builder: Any, sig: Any, args: Any) -> list[Any]:
    to = _widest(*sig.args)
    return [_widen(context, builder, *pair, to) for pair in zip(args, sig.args, strict=True)]


def _define_operator(keys: list[Any], result: Any, emit: Callable[..., Any]) -> None:
    def typer(*args: Any) -> Any:
        numeric = all(arg == vector or isinstance(arg, types.Number) for arg in args)
        return result if numeric and vector in args else None

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return emit(builder, *_operands(context, builder, sig, args))

    for key in keys:
        if key in (abs, operator.neg):
            _define(key, typer, lower, vector)
        else:
            _define(key, typer, lower, vector, vector)
            lower_builtin(key, vector, types.Number)(lower)
            lower_builtin(key, types.Number, vector)(lower)


def _define_mask_operator(key: Any, emit: Callable[..., Any], arity: int) -> None:
    masks = (mask,) * arity
    _define(key, lambda *a: mask if a == masks else None, lambda c, b, s, a: emit(b, *a), *masks)


def _math(name: str) -> Callable[..., Any]:
    return lambda b, *x: call_llvm(b, f"llvm.{name}.{suffix(x[0].type)}", x[0].type, *x)


def _compare(symbol: str) -> Callable[..., Any]:
    return lambda builder, x, y: builder.fcmp_ordered(symbol, x, y)


_define_operator([operator.add, operator.iadd], vector, ir.IRBuilder.fadd)
_define_operator([operator.sub, operator.isub], vector, ir.IRBuilder.fsub)
_define_operator([operator.mul, operator.imul], vector, ir.IRBuilder.fmul)
_define_operator([operator.truediv, operator.itruediv], vector, ir.IRBuilder.fdiv)
_define_operator([operator.neg], vector, ir.IRBuilder.fneg)
_define_operator([abs], vector, _math("fabs"))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_operator([getattr(operator, _name)], mask, _compare(_symbol))
_define_mask_operator(operator.and_, ir.IRBuilder.and_, 2)
_define_mask_operator(operator.or_, ir.IRBuilder.or_, 2)
_define_mask_operator(operator.invert, ir.IRBuilder.not_, 1)


@primitive(vector)
def splat(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``splat(x)``: x in every lane."""
    return _widen(context, builder, args[0], sig.args[0])


@primitive(_widest)
def fma(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``fma(a, b, c)``: a·b + c with one rounding, of vectors or scalars."""
    return _math("fma")(builder, *_operands(context, builder, sig, args))


@primitive(_widest)
def sqrt(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``sqrt(x)``, of a vector or a scalar."""
    return _math("sqrt")(builder, *_operands(context, builder, sig, args))


@primitive(lambda _, *options: _widest(*options))
def select(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``select(mask, a, b)``: a where the mask is set, b elsewhere; at least one is a vector."""
    a, b = (_widen(context, builder, args[i], sig.args[i]) for i in (1, 2))
    return builder.select(args[0], a, b)


@primitive(mask)
def first_lanes(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``first_lanes(count)``: the mask of the lanes below `count`, which may be out of range."""
    return lanes_below(builder, args[0])


@primitive(types.int64)
def bits(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``bits(mask)``: an integer whose bit k is lane k."""
    return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), I64)


@primitive(types.float64)
def lane(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``lane(v, k)``: lane k of a vector."""
    return builder.extract_element(*args)


@primitive(types.float64)
def total(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``total(v)``: the sum of the lanes, in a fixed order."""
    value = args[0]
    while (half := value.type.count // 2) > 0:
        low, high = (shuffle(builder, value, value, list(range(k, k + half))) for k in (0, half))
        value = builder.fadd(low, high)
    return builder.extract_element(value, I32(0))


def _locate(context: Any, builder: Any, sig: Any, args: Any, whole: bool) -> Any:
    """Emit the pointer to an array's element. Under bounds checks, a whole vector must fit."""
    kind = sig.args[0]
    array = context.make_array(kind)(context, builder, args[0])
    index = cgutils.unpack_tuple(builder, args[1]) if kind.ndim > 1 else [args[1]]
    if whole and context.enable_boundscheck:
        for step in (0, LANES - 1):
            at = [*index[:-1], builder.add(index[-1], I64(step))]
            cgutils.get_item_pointer(context, builder, kind, array, at, boundscheck=True)
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(pointer, VECTOR.as_pointer())


def _on_contiguous(result: Any) -> Callable[..., Any]:
    return lambda array, *_: result if (array.dtype, array.layout) == (types.float64, "C") else None


@primitive(_on_contiguous(vector))
def load(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``load(a, index[, count])``: `LANES` values from a[index] on, or `count` and then zeros."""
    pointer = _locate(context, builder, sig, args, whole=len(args) == 2)
    if len(args) == 2:
        return builder.load(pointer, align=8)
    return masked_load(builder, pointer, VECTOR, lanes_below(builder, args[2]))


@primitive(_on_contiguous(types.none))
def store(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``store(a, index, v[, count])``: write v, or its first `count` lanes, from a[index] on."""
    pointer = _locate(context, builder, sig, args, whole=len(args) == 3)
    if len(args) == 3:
        builder.store(args[2], pointer, align=8)
        return context.get_dummy_value()
    # Before AVX-512, AMD's masked stores take many cycles, so a whole vector does without.
    is_whole = builder.icmp_signed(">=", args[3], I64(LANES)) if LANES < 8 else cgutils.false_bit
    with builder.if_else(is_whole) as (whole, part):
        with whole:
            builder.store(args[2], pointer, align=8)
        with part:
            name, wanted = f"llvm.masked.store.{suffix(VECTOR)}.p0", lanes_below(builder, args[3])
            call_llvm(builder, name, ir.VoidType(), args[2], pointer, I32(1), wanted)
    return context.get_dummy_value()


def _address_in_python(array: Any) -> int:
    """Read the first field of NumPy's array structure, in a fifth of `ctypes.data`'s time."""
    return ctypes.c_int64.from_address(id(array) + object.__basicsize__).value


@primitive(types.int64, python=_address_in_python)
def address(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``address(a[, index])``: where an array, or a[index], lies in memory."""
    if len(args) == 1:
        return builder.ptrtoint(
            context.make_array(sig.args[0])(context, builder, args[0]).data, I64
        )
    return builder.ptrtoint(_locate(context, builder, sig, args, whole=False), I64)


@primitive(types.none)
def keep_rolled(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``keep_rolled()``: no instruction, but a loop around it of unknown length is not unrolled.

    Loops over a few columns otherwise spend more on their remainders than on their work, and
    a tile that fills the registers would spill them.
    """
    call_llvm(builder, "llvm.sideeffect", ir.VoidType()).attributes.add("convergent")
    return context.get_dummy_value()


def emit_prefetch(builder: Any, at: Any, write: bool = False) -> None:
    """Emit a hint to bring an integer address into the first-level cache."""
    pointer = builder.inttoptr(at, I8.as_pointer())
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(int(write)), I32(3), I32(1))


@primitive(types.none)
def prefetch(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``prefetch(address)``: a hint, harmless at any address."""
    emit_prefetch(builder, args[0])
    return context.get_dummy_value()


@primitive(types.none)
def claim(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``claim(address)``: like `prefetch`, but other cores also give up their copies."""
    emit_prefetch(builder, args[0], write=True)
    return context.get_dummy_value()


@primitive(types.none)
def touch(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``touch(address)``: read a byte, which must exist. A run of mere hints is mostly dropped."""
    builder.load_atomic(builder.inttoptr(args[0], I8.as_pointer()), "monotonic", 1)
    return context.get_dummy_value()
