"""Reading a `Matrix` as float64: a cell, a vector, a column or a block of rows."""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from fastreg_kernels.jit import inline, jitable, kernel, subroutine
from fastreg_kernels.matrix import COLUMNS, DTYPES, FLOAT16, FLOAT32, FLOAT64, INT64, PIECES, Matrix
from fastreg_kernels.scratch import Floats, padded, stack_room, view
from fastreg_kernels.simd import (
    DOUBLE,
    I32,
    I64,
    LANES,
    VECTOR,
    Vector,
    address,
    first_lanes,
    lanes_below,
    masked_load,
    prefetch,
    primitive,
    select,
    shuffle,
    splat,
    store,
    vector,
)
from fastreg_kernels.tile import CACHE_LINE, VECTOR_BYTES, transposed

BLOCK = 128
"""Rows read at a time: enough to pay for a tile's set-up, few enough to stay in cache."""

# Up to this many columns, rows that follow each other are dealt out, for less than a transpose.
_NARROW = 4
# About what memory delivers while one request is under way, with a margin.
_AHEAD_BYTES = 8192


def _widen_half(builder: Any, bits: Any, result: Any) -> Any:
    """Emit float16s, given as their bits, as float64s. Not every processor has that instruction."""
    wide = ir.VectorType(I64, LANES) if result == VECTOR else I64
    bits = builder.zext(bits, wide)
    size = builder.and_(bits, wide(0x7FFF))
    beyond = builder.icmp_unsigned(">=", size, wide(0x7C00))
    bias = builder.select(beyond, wide((2047 - 31) << 52), wide((1023 - 15) << 52))
    normal = builder.bitcast(builder.add(builder.shl(size, wide(42)), bias), result)
    # Below the normal range, the bits were read as if they had a leading one.
    subnormal = builder.fsub(builder.fadd(normal, normal), result(2.0**-14))
    value = builder.select(builder.icmp_unsigned("<", size, wide(0x400)), subnormal, normal)
    return builder.select(builder.icmp_unsigned("==", size, bits), value, builder.fneg(value))


def _widen_long(builder: Any, values: Any, result: Any) -> Any:
    """Emit a vector of int64s as float64s, which before AVX-512 LLVM would do one by one.

    Each half goes into the fraction of a power of two. Only the last sum rounds.
    """
    whole = values.type
    low = builder.or_(builder.and_(values, whole(0xFFFFFFFF)), whole(0x433 << 52))
    high = builder.xor(builder.lshr(values, whole(32)), whole(0x453 << 52 | 1 << 31))
    upper = builder.fsub(builder.bitcast(high, result), result(2.0**84 + 2.0**63 + 2.0**52))
    return builder.fadd(upper, builder.bitcast(low, result))


def _emit_by_kind(builder: Any, kind: Any, dtypes: list[Any], result: Any, read: Any) -> Any:
    """Emit a switch that reads a value of the stored type and widens it to float64."""
    value = cgutils.alloca_once(builder, result)
    done = builder.append_basic_block()
    blocks = [builder.append_basic_block() for _ in dtypes]
    switch = builder.switch(kind, blocks[0])
    for code, (dtype, block) in enumerate(zip(dtypes, blocks, strict=True)):
        switch.add_case(I64(code), block)
        builder.position_at_end(block)
        floats = {8: DOUBLE, 4: ir.FloatType(), 2: ir.IntType(16)}
        stored = floats[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
        widen = {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[dtype.kind]
        widen = partial(_widen_half, builder) if code == FLOAT16 else widen
        if code == INT64 and result == VECTOR and LANES == 4:
            widen = partial(_widen_long, builder)
        builder.store(widen(read(stored), result), value)
        builder.branch(done)
    builder.position_at_end(done)
    return builder.load(value)


@primitive(types.float64)
def read(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``read(address, kind)``: one stored value."""

    def scalar(stored: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], stored.as_pointer()), align=1)

    return _emit_by_kind(builder, args[1], DTYPES, DOUBLE, scalar)


def _emit_vector(builder: Any, at: Any, kind: Any, count: Any = None) -> Any:
    def lanes(stored: Any) -> Any:
        values = ir.VectorType(stored, LANES)
        pointer = builder.inttoptr(at, values.as_pointer())
        if count is None:
            return builder.load(pointer, align=1)
        return masked_load(builder, pointer, values, lanes_below(builder, count))

    return _emit_by_kind(builder, kind, DTYPES[: INT64 + 1], VECTOR, lanes)


@primitive(vector)
def read_vector(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``read_vector(address, kind[, count])``: adjacent values of a kind that `is_dense` allows.

    With `count`, only that many are touched, and the other lanes are zero.
    """
    return _emit_vector(builder, *args)


@primitive(vector)
def read_spaced(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``read_spaced(address, kind, step, count)``: values of any kind, `step` bytes apart.

    If `count` is less than `LANES`, the last value fills the other lanes.
    """
    at, _, step, count = args
    last = builder.sub(count, I64(1))

    def lanes(stored: Any) -> Any:
        kind = ir.VectorType(stored, LANES)
        result, values = cgutils.alloca_once(builder, kind), kind(None)
        adjacent = builder.icmp_signed("==", step, I64(context.get_abi_sizeof(stored)))
        adjacent = builder.and_(adjacent, builder.icmp_signed(">=", count, I64(LANES)))
        with builder.if_else(adjacent) as (together, apart):
            with together:
                builder.store(builder.load(builder.inttoptr(at, result.type), align=1), result)
            with apart:
                for k in range(LANES):
                    index = builder.select(builder.icmp_signed("<", last, I64(k)), last, I64(k))
                    place = builder.add(at, builder.mul(step, index))
                    value = builder.load(builder.inttoptr(place, stored.as_pointer()), align=1)
                    values = builder.insert_element(values, value, I32(k))
                builder.store(values, result)
        return builder.load(result)

    return _emit_by_kind(builder, args[1], DTYPES, VECTOR, lanes)


@primitive(types.none)
def _deal(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``_deal(address, kind, size, d, to, step)``: store the columns of `LANES` adjacent rows.

    A row has 2 to `_NARROW` dense values of `size` bytes. The columns go `step` bytes apart.
    """
    at, kind, size, width, to, step = args
    done = builder.append_basic_block()
    switch = builder.switch(width, done)
    for d in range(2, _NARROW + 1):
        builder.position_at_end(block := builder.append_basic_block())
        switch.add_case(I64(d), block)
        vectors = [
            _emit_vector(builder, builder.add(at, builder.mul(size, I64(k * LANES))), kind)
            for k in range(d)
        ]
        vectors += vectors[-1:] * (_NARROW - d)
        low, high = (
            shuffle(builder, a, b, [*range(2 * LANES)]) for a, b in (vectors[:2], vectors[2:])
        )
        for j in range(d):
            target = builder.inttoptr(
                builder.add(to, builder.mul(step, I64(j))), VECTOR.as_pointer()
            )
            builder.store(shuffle(builder, low, high, [*range(j, d * LANES, d)]), target, align=8)
        builder.branch(done)
    builder.position_at_end(done)
    return context.get_dummy_value()


@inline
def is_dense(kind: int, step: int) -> bool:
    """Tell whether values `step` bytes apart can be read a vector at a time."""
    return (kind >= FLOAT64) & (kind <= INT64) & (step == (4 if kind == FLOAT32 else 8))


@inline
def read_some(at: int, kind: int, step: int, count: int) -> Vector:
    """Return up to `count` values that lie in any way. The caller gives other lanes no weight."""
    return (
        read_vector(at, kind, count) if is_dense(kind, step) else read_spaced(at, kind, step, count)
    )


@inline
def stored_row(M: Matrix, i: int) -> int:
    """Return which stored row is row i."""
    return view(0, M.order, (M.first + M.n,))[M.first + i] if M.order else M.first + i


@inline
def column(M: Matrix, j: int) -> tuple[int, int, int]:
    """Return the address of column j's stored row 0, the bytes between its rows, and its kind."""
    if M.kind == COLUMNS:
        table = view(0, M.address, (M.d, 3))
        return table[j, 0], table[j, 1], table[j, 2]
    return M.address + j * M.column_step, M.row_step, M.kind


@jitable
def _find_piece(directory: int, row: int) -> tuple[int, int, int]:
    """Return the entry of the piece that holds a stored row; see `PIECES`."""
    low, high = 1, view(0, directory, (1,))[0]
    pieces = view(0, directory, (high + 1, 3))
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if row < pieces[middle, 0] else (middle + 1, high)
    return pieces[low, 0], pieces[low, 1], pieces[low, 2]


@jitable
def cell(M: Matrix, i: int, j: int) -> float:
    """Return M[i, j]."""
    (at, step, kind), row = column(M, j), stored_row(M, i)
    if step == PIECES:
        _, at, step = _find_piece(at, row)
    return read(at + row * step, kind)


@subroutine
def _read_any_column(M: Matrix, j: int, start: int, count: int, out: Floats) -> None:
    (at, step, kind), first, whole = column(M, j), M.first + start, count - count % LANES
    if M.order and step != PIECES:
        order = view(0, M.order + 8 * first, (count,))
        if kind == FLOAT64:  # A constant kind spares a jump.
            for i in range(count):
                out[i] = read(at + order[i] * step, FLOAT64)
        else:
            for i in range(count):
                out[i] = read(at + order[i] * step, kind)
        for i in range(count, padded(count)):
            out[i] = 0.0
        return
    if M.order:
        whole = 0
    elif step == PIECES and count:
        stop, at, step = _find_piece(at, first)
        whole = min(whole, (stop - first) // LANES * LANES)
    for i in range(0, whole, LANES):
        here = at + (first + i) * step
        prefetch(here + 2 * BLOCK * step)
        for k in range(1, LANES if abs(step) > 8 else 1):
            prefetch(here + (2 * BLOCK + k) * step)
        store(out, i, read_spaced(here, kind, step, LANES))
    for i in range(whole, padded(count)):
        out[i] = cell(M, start + i, j) if i < count else 0.0


@jitable
def read_column(M: Matrix, j: int, start: int, count: int, out: Floats) -> None:
    """out[:count] = M[start : start + count, j], then zeros up to a whole vector."""
    at, step, kind = column(M, j)
    if is_dense(kind, step) and not M.order:
        at += (M.first + start) * step
        for i in range(0, count, LANES):
            prefetch(at + (i + 2 * BLOCK) * step)
            store(out, i, read_vector(at + i * step, kind, count - i))
    else:
        _read_any_column(M, j, start, count, out)


@inline
def read_weights(w: Matrix, start: int, count: int, out: Floats) -> None:
    """Like `read_column`, for weights that are 1 if they are absent."""
    if w.d:
        read_column(w, 0, start, count, out)
    else:
        for i in range(0, count, LANES):
            store(out, i, select(first_lanes(count - i), splat(1.0), 0.0))


@inline
def dense_run(M: Matrix, j: int, start: int, count: int, spare: Floats) -> tuple[int, int, int]:
    """Return the address, step and kind of M[start : start + count, j], for `read_vector`.

    Values that do not lie so are first read into `spare`.
    """
    at, step, kind = column(M, j)
    if is_dense(kind, step) and not M.order:
        return at + (M.first + start) * step, step, kind
    _read_any_column(M, j, start, count, spare)
    return address(spare), 8, FLOAT64


@inline
def _transpose_rows(
    M: Matrix, kind: int, ordered: bool, span: tuple[int, int], out: Floats
) -> None:
    """Like `read_block`, for a (start, count) of whole vectors of dense rows."""
    (start, count), ahead = span, min(BLOCK, max(LANES, _AHEAD_BYTES // (8 * M.d))) * M.row_step
    square = view(0.0, stack_room(LANES * LANES), (LANES, LANES))
    order = view(0, M.order + 8 * (M.first + start), (count,))
    for i in range(0, count, LANES):
        for j in range(0, M.d, LANES):
            corner, to = M.address + j * M.column_step, address(out, (j, i))
            at = corner + (M.first + start + i) * M.row_step
            for k in range(LANES):
                if ordered:
                    at = corner + order[np.uint64(i + k)] * M.row_step
                else:
                    prefetch(at + ahead)
                store(square, (k, 0), read_vector(at, kind, M.d - j))
                at += M.row_step
            columns = transposed(address(square), VECTOR_BYTES)
            for k in range(LANES):
                if k < M.d - j:
                    store(view(0.0, to, (LANES,)), 0, columns[k])
                to += out.strides[0]


@kernel
def read_block(M: Matrix, start: int, count: int, out: Floats) -> None:
    """out[j, :count] = M[start : start + count, j] for each j, then zeros up to a whole vector.

    `out` is C-ordered, with at least d rows that are each whole vectors long.
    """
    square = view(0.0, stack_room(LANES * LANES), (LANES, LANES))
    if M.d == 1 or not is_dense(M.kind, M.column_step):
        for j in range(M.d):
            read_column(M, j, start, count, out[j])
        return
    whole = count // LANES * LANES
    if M.order:
        _transpose_rows(M, M.kind, True, (start, whole), out)
    elif M.d <= _NARROW and M.row_step == M.d * M.column_step:
        for i in range(0, whole, LANES):
            at = M.address + (M.first + start + i) * M.row_step
            for line in range(0, _NARROW * VECTOR_BYTES, CACHE_LINE):
                prefetch(at + line + BLOCK * M.row_step)
            _deal(at, M.kind, M.column_step, M.d, address(out, (0, i)), out.strides[0])
    elif M.kind == FLOAT64:
        _transpose_rows(M, FLOAT64, False, (start, whole), out)
    else:
        _transpose_rows(M, M.kind, False, (start, whole), out)
    for i in range(whole, count, LANES):
        last = count - 1 - i
        for j in range(0, M.d, LANES):
            at = M.address + j * M.column_step
            for k in range(LANES):
                row = at + stored_row(M, start + i + min(k, last)) * M.row_step
                store(square, (k, 0), read_vector(row, M.kind, M.d - j if k <= last else 0))
            columns = transposed(address(square), VECTOR_BYTES)
            for k in range(min(LANES, M.d - j)):
                store(out, (j + k, i), columns[k])
