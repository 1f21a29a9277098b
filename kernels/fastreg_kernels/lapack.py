"""SciPy's LAPACK and BLAS, called by symbol name so that callers can be cached."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import get_cython_function_address

from fastreg_kernels.jit import Kernel, in_python
from fastreg_kernels.linking import run_before_loading
from fastreg_kernels.simd import I8, I32, call_llvm, primitive
from fastreg_kernels.threads import one_blas_thread

UNSPLIT_COLUMNS = 64
"""Compiled code cannot hold BLAS to one thread, so it gives LAPACK only problems this narrow."""

_HOMES = {"dgebrd": "lapack", "dgesvd": "lapack", "dtrtri": "lapack", "dtrsm": "blas"}


@functools.cache
def _link() -> None:
    # Importing a submodule first would deadlock with another thread's import of the package.
    import scipy.linalg  # noqa: F401

    for name, home in _HOMES.items():
        at = get_cython_function_address(f"scipy.linalg.cython_{home}", name)
        binding.add_symbol(f"fastreg_{name}", at)


def _routine(name: str) -> Callable[..., int]:
    """Return a routine that takes Fortran's arguments but `info`, which it returns.

    Arrays and scalars are passed by reference. An option is an integer, such as ``ord("U")``.
    """

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        _link()
        run_before_loading(context, _link)
        pointers = []
        for kind, value in zip(sig.args, args, strict=True):
            if isinstance(kind, types.Array):
                pointers.append(context.make_array(kind)(context, builder, value).data)
            else:
                value = builder.trunc(value, I32) if isinstance(kind, types.Integer) else value
                pointers.append(cgutils.alloca_once_value(builder, value))
        info = cgutils.alloca_once_value(builder, I32(0))
        pointers += [info] * (_HOMES[name] == "lapack")
        opaque = [builder.bitcast(pointer, I8.as_pointer()) for pointer in pointers]
        call_llvm(builder, f"fastreg_{name}", ir.VoidType(), *opaque)
        return builder.load(info)

    emit.__name__ = name
    return primitive(types.int32)(emit)


dgebrd, dgesvd, dtrtri, dtrsm = map(_routine, _HOMES)


def lapack_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for one that calls LAPACK: Python runs it with BLAS held to one thread."""
    compiled = Kernel(function)

    def limited(*args: Any) -> Any:
        with one_blas_thread():
            return compiled(*args)

    return in_python(limited)(function)
