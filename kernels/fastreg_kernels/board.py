"""The board through which threads hand each other work, and their ways to wait on it.

It is an array of integers at a fixed symbol, read and written atomically. Locks and threads are
CPython's own, which are portable and need no GIL.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import types

from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.simd import I32, I64, call_llvm, primitive

MOST_SEATS = 256

# Entries that different threads write at the same time lie in different cache lines.
OFFER, FUNCTION, ARGUMENTS, COUNT = range(4)
DONE, FAILED = range(16, 18)
OWNER, SEATS, HIRED, BUSY = range(32, 36)
_ASLEEP, _LOCK = 48, 48 + MOST_SEATS

board = np.zeros(_LOCK + MOST_SEATS, np.int64)
_SYMBOL = "fastreg_board"
binding.add_symbol(_SYMBOL, board.ctypes.data)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(board))  # Threads may read it until the process ends.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: board.fill(0))

# Each is about 0.2 ms: longer than Python takes between two calls, and than waking a thread.
_READS, _YIELDS = 500_000, 500
_UNSIGNED_LONG = ir.IntType(8 * ctypes.sizeof(ctypes.c_ulong))


def _entry(builder: Any, index: Any) -> Any:
    module = builder.module
    start = module.globals.get(_SYMBOL) or ir.GlobalVariable(module, I64, _SYMBOL)
    return builder.gep(start, [index])


@primitive(types.int64)
def read(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``read(index)``: board[index]."""
    return builder.load_atomic(_entry(builder, args[0]), "seq_cst", 8)


@primitive(types.none)
def write(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``write(index, value)``: board[index] = value."""
    builder.store_atomic(args[1], _entry(builder, args[0]), "seq_cst", 8)
    return context.get_dummy_value()


@primitive(types.int64)
def increase(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``increase(index, step)``: board[index] += step. Return what it was."""
    return builder.atomic_rmw("add", _entry(builder, args[0]), args[1], "seq_cst")


@primitive(types.boolean)
def replace(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``replace(index, old, new)``: write `new` if board[index] is `old`, and tell whether so."""
    outcome = builder.cmpxchg(_entry(builder, args[0]), args[1], args[2], "seq_cst")
    return builder.extract_value(outcome, 1)


def _external(name: str, result: ir.Type, *parameters: ir.Type) -> Callable[..., int]:
    """Return a function of C. Pointers come and go as integers."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        passed = [builder.trunc(*pair) for pair in zip(args, parameters, strict=True)]
        value = call_llvm(builder, name, result, *passed)
        return I64(0) if result == ir.VoidType() else builder.zext(value, I64)

    emit.__name__ = name
    return primitive(types.int64)(emit)


this_thread = _external("PyThread_get_thread_ident", _UNSIGNED_LONG)
start_thread = _external("PyThread_start_new_thread", _UNSIGNED_LONG, I64, I64)
_new_lock = _external("PyThread_allocate_lock", I64)
_acquire = _external("PyThread_acquire_lock", I32, I64, I32)
_release = _external("PyThread_release_lock", ir.VoidType(), I64)
_yield = _external("SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)


@inline
def furnish(seat: int) -> None:
    """Give a seat the lock on which its thread sleeps."""
    write(_LOCK + seat, _new_lock())
    _acquire(read(_LOCK + seat), 1)


@jitable
def wait(seat: int, index: int, value: int, eager: bool) -> None:
    """Wait until board[index] is not `value`, or for a `wake`. An `eager` thread spins first."""
    for _ in range((_YIELDS if seat else _READS) if eager else 0):
        if read(index) != value:
            return
        if seat:  # It may share its core with a thread that has work. The caller keeps its core.
            _yield()
    write(_ASLEEP + seat, 1)
    # If another thread cleared the flag first, it releases the lock, which must be taken again.
    if read(index) == value or not replace(_ASLEEP + seat, 1, 0):
        _acquire(read(_LOCK + seat), 1)


@inline
def wake(seat: int) -> None:
    if read(_ASLEEP + seat) and replace(_ASLEEP + seat, 1, 0):
        _release(read(_LOCK + seat))
