"""A `Matrix` or `Rows` straight from the user's arrays, for calls of microseconds."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import NativeValue, models, register_model, unbox

from fastreg_kernels.matrix import KINDS, MATRIX, Matrix, Rows
from fastreg_kernels.simd import I8, I32, I64


class _AnyMatrix(types.NamedUniTuple):
    def __init__(self) -> None:
        super().__init__(types.int64, len(Matrix._fields), Matrix)
        self.name = "any matrix"


class _AnyRows(types.NamedUniTuple):
    def __init__(self) -> None:
        super().__init__(MATRIX, len(Rows._fields), Rows)
        self.name = "any rows"


ANY_MATRIX = _AnyMatrix()
"""For `entry`: a table, which the kernel turns into ``Matrix(*given)``.

It is an array of one or two dimensions and of a dtype in `KINDS`, or an object whose attribute
`matrix` is a `Matrix`.
"""
ANY_ROWS = _AnyRows()
"""Likewise a tuple (X, y, w) for ``Rows(*given)``, where w may be None."""
register_model(_AnyMatrix)(models.UniTupleModel)
register_model(_AnyRows)(models.UniTupleModel)

# The leading fields of NumPy's C structures, which are part of its stable ABI.
_OBJECT = ir.ArrayType(I8, object.__basicsize__)
_DTYPE = ir.LiteralStructType([_OBJECT, I64, ir.ArrayType(I8, 4), I32])
_ARRAY = ir.LiteralStructType(
    [_OBJECT, I64, I32, I64.as_pointer(), I64.as_pointer(), I64, _DTYPE.as_pointer()]
)
_DATA, _NDIM, _SHAPE, _STRIDES, _DESCR, _TYPE_NUMBER = 1, 2, 3, 4, 6, 3
_KIND_OF_NUMBER = {np.dtype(c).num: KINDS[np.dtype(c)] for c in "?bBhHiIlLqQefd"}


def _describe_array(builder: Any, array: Any) -> Any:
    def field(structure: Any, index: int) -> Any:
        return builder.load(cgutils.gep_inbounds(builder, structure, 0, index))

    array = builder.bitcast(array, _ARRAY.as_pointer())
    last = builder.sub(field(array, _NDIM), I32(1))
    shape, strides = field(array, _SHAPE), field(array, _STRIDES)
    width, column_step = (builder.load(builder.gep(each, [last])) for each in (shape, strides))
    d = builder.select(builder.trunc(last, cgutils.bool_t), width, I64(1))
    number, kind = field(field(array, _DESCR), _TYPE_NUMBER), I64(0)
    for known, code in _KIND_OF_NUMBER.items():
        kind = builder.select(builder.icmp_signed("==", number, I32(known)), I64(code), kind)
    at, row_step = field(array, _DATA), builder.load(strides)
    described = Matrix(builder.load(shape), d, at, row_step, column_step, kind, I64(0), I64(0))
    return cgutils.pack_array(builder, described)


def _describe(given: Any, n: Any, c: Any) -> Any:
    builder, api = c.builder, c.pyapi
    absent = cgutils.pack_array(builder, [n] + [I64(0)] * (len(Matrix._fields) - 1))
    result = cgutils.alloca_once_value(builder, absent)
    room = builder.bitcast(cgutils.alloca_once(builder, I64, 16), api.voidptr)
    with builder.if_then(builder.icmp_unsigned("!=", given, api.borrow_none())):
        is_array = cgutils.is_null(builder, api.numba_array_adaptor(given, room))
        with builder.if_else(is_array) as (array, other):
            with array:
                builder.store(_describe_array(builder, given), result)
            with other, cgutils.if_likely(builder, builder.not_(api.c_api_error())):
                matrix = api.object_getattr_string(given, "matrix")
                with api.if_object_ok(matrix):
                    builder.store(c.unbox(MATRIX, matrix).value, result)
                    api.decref(matrix)
    return builder.load(result)


@unbox(_AnyMatrix)
def _unbox_matrix(kind: _AnyMatrix, given: Any, c: Any) -> Any:
    return NativeValue(_describe(given, I64(0), c), is_error=c.pyapi.c_api_error())


@unbox(_AnyRows)
def _unbox_rows(kind: _AnyRows, given: Any, c: Any) -> Any:
    matrices, n = [], I64(0)
    for index in range(len(kind)):
        matrices.append(_describe(c.pyapi.tuple_getitem(given, index), n, c))
        n = c.builder.extract_value(matrices[0], 0)
    return NativeValue(cgutils.pack_array(c.builder, matrices), is_error=c.pyapi.c_api_error())
