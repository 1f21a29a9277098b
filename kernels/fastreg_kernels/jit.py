"""The decorators that own every compiler flag.

Kernels release the GIL, keep IEEE arithmetic exactly as written, and run without Numba's runtime:
they cannot allocate, and so they spend nothing on reference counts. Callers bring the scratch.
"""

import functools
import gc
import itertools
import os
from collections.abc import Callable
from typing import Any, cast

from numba.core import types
from numba.core.caching import NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from fastreg_kernels.cache import KernelCache
from fastreg_kernels.linking import Link
from fastreg_kernels.pipeline import ForKernels, ForLinking

_FLAGS = {
    "nopython": True,
    "nogil": True,
    "_nrt": False,
    "fastmath": False,  # It would remove NaN checks and reorder compensated sums.
    "error_model": "numpy",
    "forceinline": False,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": False,
}

# Compiling makes millions of long-lived objects, and each full collection would walk them all.
_SELDOM = 1 << 30

# A child forked while another thread compiles would wait for ever for that thread's lock.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class Kernel(CPUDispatcher):
    """A lazily compiled function with a disk cache."""

    def __init__(self, function: Callable[..., Any], **flags: bool) -> None:
        super().__init__(function, targetoptions=_FLAGS | flags)
        self._compiler.pipeline_class = ForKernels
        self._cache = KernelCache(function, _FLAGS | flags)

    def compile(self, signature: Any) -> Any:
        """Compile or load one signature, without the full collections that take a tenth of that."""
        with global_compiler_lock:
            young, middle, old = gc.get_threshold()
            gc.set_threshold(young, middle, _SELDOM)
            try:
                return super().compile(signature)
            finally:
                gc.set_threshold(young, middle, old)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Type a compiled call, without a further copy for each constant argument."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class _Linked(Kernel):
    """A kernel that compiled callers reach by symbol."""

    def __init__(self, function: Callable[..., Any], **flags: bool) -> None:
        super().__init__(function, **flags)
        self._links: set[Link] = set()

    def get_overload(self, arguments: Any) -> Link:
        """Return the key under which Numba finds how to lower a call."""
        link = Link(self.py_func.__module__, self.py_func.__name__, tuple(arguments))
        if link not in self._links:
            link.register(self.targetctx)
            self._links.add(link)
        return link


class _Twofold(Kernel):
    """Compiled when compiled code calls it; when Python calls it, a Python function runs."""

    def __init__(self, function: Callable[..., Any], python: Callable[..., Any], **flags: bool):
        super().__init__(function, no_cpython_wrapper=True, **flags)
        self._python = python

    def __call__(self, *args: Any) -> Any:
        return self._python(*args)


class _Driver(_Twofold, _Linked):
    pass


class _Inner(_Twofold):
    """Code that exists only within its callers, which optimise and cache it."""

    def __init__(self, function: Callable[..., Any], python: Callable[..., Any], **flags: bool):
        super().__init__(function, python, **flags)
        self._compiler.pipeline_class, self._cache = ForLinking, NullCache()

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result
        self.targetctx.insert_user_function(result.fndesc, result.fndesc, [result.library])

    def get_overload(self, arguments: Any) -> Any:
        """Return the key under which Numba finds how to lower a call."""
        return self.overloads[tuple(arguments)].fndesc


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. Compiled callers share its one copy."""
    is_global = function.__qualname__ == function.__name__
    return cast(F, _Linked(function) if is_global else Kernel(function))


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for a global function that only compiled code calls.

    It has no wrapper for Python, which can take as long to compile as the function.
    """

    def refuse(*args: Any) -> None:
        raise TypeError(f"{function.__name__} exists in compiled code only")

    return cast(F, _Driver(function, refuse))


def brief_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for calls of microseconds, which keep the GIL rather than queue for it."""
    return cast(F, Kernel(function, nogil=False))


def jitable[F: Callable[..., Any]](function: F) -> F:
    """Compile a function only into compiled callers. Called from Python, it runs as Python.

    This suits inner steps, which need no Python wrapper.
    """
    return cast(F, _Inner(function, function))


def sizing[F: Callable[..., Any]](function: F) -> F:
    """Like `jitable`, for a sum of scratch, which Python remembers: it can outlast a small fit."""
    return cast(F, _Inner(function, functools.lru_cache(256)(function)))


def driver[F: Callable[..., Any]](function: F) -> F:
    """Like `jitable`, for a global function that calls kernels; compiled callers share one copy.

    Run as Python, it compiles only the kernels that the data calls for, and hears Ctrl-C.
    """
    return cast(F, _Driver(function, function))


def inline[F: Callable[..., Any]](function: F) -> F:
    """Like `jitable`, for a few lines that must melt into a hot loop."""
    return cast(F, _Inner(function, function, forceinline=True))


def in_python[F: Callable[..., Any]](python: Callable[..., Any]) -> Callable[[F], F]:
    """Like `jitable`, but Python callers run `python` instead, for example to use threads."""

    def decorate(function: F) -> F:
        return cast(F, _Inner(function, python))

    return decorate


def made_for[F: Callable[..., Any]](step: Any) -> Callable[[F], F]:
    """Name a closure after the step that it wraps, before it is compiled.

    The name keys the disk cache and the linker's symbols, so each step needs its own.
    """

    def decorate(function: F) -> F:
        maker = function.__qualname__.replace(".<locals>", "")
        function.__qualname__ = f"{maker}.{step.__module__}.{step.__name__}"
        return function

    return decorate


def entry(function: Callable[..., Any], *arguments: types.Type) -> Callable[[], Callable[..., Any]]:
    """Return a getter of the machine code of a kernel for one signature.

    That code is called without dispatch, which saves time, and lets writable, read-only, C,
    Fortran and strided arrays share one compilation. It trusts dtypes and dimensions.
    """
    return functools.cache(lambda: cast(Kernel, function).compile(arguments))


def shortcut(
    function: Callable[..., Any], *arguments: types.Type
) -> Callable[[], Callable[..., Any] | None]:
    """Like `entry`, for a kernel that gives the bits of a driver run in Python, only sooner.

    With an empty cache, the getter's first answer is None. The driver then compiles only the steps
    that the data reaches, which spares a script of one fit some seconds.
    """
    compiled, calls, target = entry(function, *arguments), itertools.count(), cast(Kernel, function)
    return lambda: (
        compiled() if next(calls) or target._cache.holds(arguments, target.targetctx) else None
    )


def readonly(ndim: int) -> types.Array:
    """Return the type that accepts every float64 array of `ndim` dimensions, for `entry`."""
    return types.Array(types.float64, ndim, "A", readonly=True)
