"""Working arrays cut from the flat float64 scratch that a kernel's caller owns.

A function `f` that needs scratch has a twin `f_space` that gives its length, as a sum of `space`.
"""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numpy.typing import NDArray

from fastreg_kernels.jit import in_python, inline
from fastreg_kernels.simd import DOUBLE, I64, LANES, address, primitive

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_FLOATS = types.float64[::1]

NO_SCRATCH = np.empty(0)

# Windows has no sysconf, and needs none: it refuses what it cannot commit.
_MEMORY_BYTES = (
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
)

LINE = 8
"""The float64 values in a cache line. Arrays are cut in whole lines, so they stay aligned."""


@inline
def space(count: int) -> int:
    """Return the scratch that an array of `count` values takes."""
    return (count + LINE - 1) // LINE * LINE


@inline
def padded(count: int) -> int:
    """Return `count` rounded up to whole vectors."""
    return (count + LANES - 1) // LANES * LANES


def _emit_array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """Emit a C-ordered array of 8-byte values that owns nothing."""
    from numba.np.arrayobj import populate_array

    array, strides = context.make_array(kind)(context, builder), [I64(8)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(data, array.data.type)
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=I64(8), meminfo=None)
    return array._getvalue()


@primitive(lambda like, _, shape: types.Array(like, len(shape), "C"))
def view(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``view(like, address, shape)``: a C-ordered array of 8-byte values of the type of `like`."""
    data, shape = (
        builder.inttoptr(args[1], I64.as_pointer()),
        cgutils.unpack_tuple(builder, args[2]),
    )
    return _emit_array(context, builder, sig.return_type, data, shape)


@primitive(lambda array: _FLOATS if array.layout == "C" else None, python=np.ravel)
def flat(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``flat(a)``: a C-ordered float64 array as one dimension."""
    array = context.make_array(sig.args[0])(context, builder, args[0])
    return _emit_array(context, builder, _FLOATS, array.data, [array.nitems])


def _carver(dtype: str) -> Callable[..., Any]:
    def typer(_: Any, shape: Any) -> Any:
        return types.Tuple((types.Array(getattr(types, dtype), len(shape), "C"), _FLOATS))

    def python(scratch: Floats, shape: tuple[int, ...]) -> tuple[Any, Floats]:
        count = math.prod(shape)
        return scratch[:count].view(dtype).reshape(shape), scratch[-(-count // LINE) * LINE :]

    return primitive(typer, python)


def _emit_carve(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    scratch = context.make_array(_FLOATS)(context, builder, args[0])
    shape = cgutils.unpack_tuple(builder, args[1])
    used = builder.and_(
        builder.add(functools.reduce(builder.mul, shape), I64(LINE - 1)), I64(-LINE)
    )
    with cgutils.if_unlikely(builder, builder.icmp_unsigned(">", used, scratch.nitems)):
        context.call_conv.return_user_exc(builder, ValueError, ("the scratch is too short",))
    rest, length = builder.gep(scratch.data, [used]), builder.sub(scratch.nitems, used)
    front = _emit_array(context, builder, sig.return_type[0], scratch.data, shape)
    pair = front, _emit_array(context, builder, _FLOATS, rest, [length])
    return context.make_tuple(builder, sig.return_type, pair)


@_carver("float64")
def carve(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``carve(scratch, shape)``: an uninitialised array from the front of scratch, and the rest."""
    return _emit_carve(context, builder, sig, args)


@_carver("int64")
def carve_integers(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``carve_integers(scratch, shape)``: like `carve`, for int64."""
    return _emit_carve(context, builder, sig, args)


@primitive(types.int64)
def stack_room(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``stack_room(count)``: the address of aligned room for float64s, until the caller returns.

    Call it before any loop or branch. Room of a constant size may then become registers.
    """
    room = builder.alloca(DOUBLE, size=args[0])
    room.align = 8 * LINE
    return builder.ptrtoint(room, I64)


@inline
def misalignment(scratch: Floats) -> int:
    """Return how many values, fewer than `LINE`, come before the first cache line of `scratch`."""
    return -address(scratch) // 8 % LINE


def check_memory(length: int) -> None:
    """Refuse float64 working arrays that exceed the machine's memory.

    The system may grant such a request, and then kill the process when the pages are touched.
    """
    if 8 * length > _MEMORY_BYTES:
        raise MemoryError(
            f"this problem needs {8 * length / 2**30:,.1f} GiB of working memory, "
            f"and the machine has {_MEMORY_BYTES / 2**30:,.1f} GiB"
        )


def new_scratch(length: int) -> Floats:
    """Allocate aligned scratch, from Python."""
    check_memory(length)
    scratch = np.empty(length + LINE)
    return scratch[misalignment(scratch) :]


@primitive(
    _FLOATS, python=lambda have, length: have if len(have) >= length else new_scratch(length)
)
def reserve(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``reserve(scratch, length)``: the scratch itself, but Python allocates it if it is too short.

    So Python calls a driver with `NO_SCRATCH`, and pays only for the steps that the data needs.
    """
    return args[0]


@in_python(np.ndarray.fill)
def fill(array: Floats, value: float) -> None:
    """Set every entry of a C-ordered array."""
    cells = flat(array)
    for i in range(len(cells)):
        cells[i] = value


@in_python(np.copyto)
def copy(target: Floats, source: Floats) -> None:
    """Copy a C-ordered array to another of its shape."""
    to, cells = flat(target), flat(source)
    for i in range(len(cells)):
        to[i] = cells[i]
