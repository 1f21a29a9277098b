"""Parallel loops inside kernels, for work as short as some microseconds.

A Python thread borrows the crew, and its kernels then share their parts with it. The crew's threads
spin briefly after a job, so the next one reaches them at once. The caller takes parts too, and
never waits for a thread to wake. A kernel that runs without the crew does all its parts in turn.
"""

from collections.abc import Callable
from threading import get_ident
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from fastreg_kernels.board import (
    ARGUMENTS,
    BUSY,
    COUNT,
    DONE,
    FAILED,
    FUNCTION,
    HIRED,
    MOST_SEATS,
    OFFER,
    OWNER,
    SEATS,
    board,
    furnish,
    increase,
    read,
    replace,
    start_thread,
    this_thread,
    wait,
    wake,
    write,
)
from fastreg_kernels.jit import brief_kernel, inline, jitable, subroutine
from fastreg_kernels.simd import I32, I64, primitive
from fastreg_kernels.threads import thread_count

# An offer is the parts that are left times this, plus the seats that may take one.
_PART = 2 * MOST_SEATS
_TASK = ir.FunctionType(I32, [I64] * 3)


def _emit_callback(
    context: Any, builder: Any, kind: Any, task: Any, signature: Any, unpack: Callable[..., Any]
) -> Any:
    """Emit a C function that calls a jitable and returns whether it raised. Return its address."""
    task.compile(signature)
    compiled = task.overloads[signature]
    context.add_linking_libs([compiled.library])
    function = ir.Function(builder.module, kind, builder.module.get_unique_name("callback"))
    function.linkage = "internal"
    inner = ir.IRBuilder(function.append_basic_block())
    arguments = unpack(inner, *function.args)
    status, _ = context.call_internal_no_propagate(
        inner, compiled.fndesc, compiled.signature, arguments
    )
    inner.ret(inner.zext(status.is_error, I32))
    return builder.ptrtoint(function, I64)


@primitive(types.int64)
def _call(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``_call(function, arguments, part, seat)``: run one part, and return 1 if it raised."""
    return builder.zext(builder.call(builder.inttoptr(args[0], _TASK.as_pointer()), args[1:]), I64)


@jitable
def _take_parts(seat: int) -> int:
    """Do parts while any are on offer to this seat, and return the offer as it then stands."""
    while True:
        offer = read(OFFER)
        if offer < _PART or seat >= offer % _PART:
            return offer
        # The job cannot end while a part is taken, so the entries that describe it then hold.
        if replace(OFFER, offer, offer - _PART):
            if _call(read(FUNCTION), read(ARGUMENTS), read(COUNT) - offer // _PART, seat):
                write(FAILED, 1)
            increase(DONE, 1)
            wake(0)


@jitable
def _serve(seat: int) -> None:
    while True:
        offer = _take_parts(seat)
        wait(seat, OFFER, offer, seat < offer % _PART)


@primitive(types.int64)
def _address_of_serve(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    kind = ir.FunctionType(I32, [I64])
    return _emit_callback(context, builder, kind, _serve, (types.int64,), lambda _, seat: [seat])


@brief_kernel
def _hire(seats: int) -> None:
    """Start threads for the seats from 1 on. If one cannot start, the others do its parts."""
    for seat in range(read(HIRED), seats):
        furnish(seat)
        if seat:
            start_thread(_address_of_serve(), seat)
        write(HIRED, seat + 1)


class borrowed:
    """``with borrowed() as threads``: let this thread's kernels use that many threads.

    It is a class since a generator would cost a microsecond more.
    """

    def __enter__(self) -> int:
        threads = min(thread_count(), MOST_SEATS)
        self._nested = board[OWNER] == get_ident()
        if threads > 1:
            if board[HIRED] < threads:
                _hire(threads)
            board[SEATS], board[OWNER] = threads, get_ident()
        return threads

    def __exit__(self, *_: object) -> None:
        if not self._nested and board[OWNER] == get_ident():
            board[OWNER] = 0


@inline
def crew_size() -> int:
    """Return how many threads, this one included, a shared loop could use now."""
    return read(SEATS) if read(OWNER) == this_thread() and not read(BUSY) else 1


@subroutine
def _share(function: int, arguments: int, count: int, seats: int) -> None:
    seats, failed = min(seats, count, crew_size()), 0
    if seats > 1 and replace(BUSY, 0, 1):
        write(FUNCTION, function)
        write(ARGUMENTS, arguments)
        write(COUNT, count)
        write(DONE, 0)
        write(FAILED, 0)
        write(OFFER, count * _PART + seats)
        for seat in range(1, seats):
            wake(seat)
        _take_parts(0)
        done = 0
        while done < count:
            wait(0, DONE, done, True)
            done = read(DONE)
        failed = read(FAILED)
        write(BUSY, 0)
    else:
        for part in range(count):
            failed |= _call(function, arguments, part, 0)
    if failed:
        raise RuntimeError("a part of a shared loop failed")


def shared(task: Callable[..., None]) -> Callable[..., None]:
    """Return ``loop(count, seats, *arguments)``, for compiled code.

    It calls the jitable ``task(part, seat, *arguments)`` for each part below `count`, on at most
    `seats` threads, and returns when all are done. Parts that run at once have different seats,
    each below `seats`, so a seat can own scratch. No result may depend on the seat.
    """

    def loop(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        packed = cgutils.make_anonymous_struct(builder, args[2:])
        stored = cgutils.alloca_once_value(builder, packed)

        def unpack(inner: Any, at: Any, part: Any, seat: Any) -> list[Any]:
            values = inner.load(inner.inttoptr(at, stored.type))
            return [part, seat, *cgutils.unpack_tuple(inner, values, len(args) - 2)]

        signature = (types.int64, types.int64, *sig.args[2:])
        function = _emit_callback(context, builder, _TASK, task, signature, unpack)
        kind = types.Dispatcher(_share)
        share = context.get_function(
            kind, kind.get_call_type(context.typing_context, (types.int64,) * 4, {})
        )
        share(builder, [function, builder.ptrtoint(stored, I64), *args[:2]])
        return context.get_dummy_value()

    return primitive(types.none)(loop)
