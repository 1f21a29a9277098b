"""C function pointers to the embedded kernels. Pointers arrive here as integer addresses."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
from numba.core import types

from fastreg_kernels import embedded
from fastreg_kernels.embedded import BAD_ARGUMENT, can_stream, ridge_space
from fastreg_kernels.rls.state import start, state_space
from fastreg_kernels.scratch import view
from fastreg_kernels.status import Status

_TYPES = {"int32_t": types.int32, "int64_t": types.int64, "double": types.float64}
_FUNCTIONS: dict[str, tuple[Callable[..., Any], str, str]] = {}

# Below this, no length computed from n and d overflows 64 bits.
_MOST_COLUMNS, _MOST_VALUES = 2**24, 2**48


def _exported[F: Callable[..., Any]](result: str, parameters: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        _FUNCTIONS[function.__name__] = function, result, parameters
        return function

    return register


@_exported("int64_t", "int64_t d")
def rls_state_length(d: int) -> int:
    """The doubles in a state of d features, or FASTREG_BAD_ARGUMENT."""
    return state_space(d) if can_stream(d, 1.0, 0.0) else BAD_ARGUMENT


@_exported(
    "int32_t",
    "double *state, int64_t length, int64_t d, double forgetting, double alpha, int32_t intercept",
)
def rls_start(state: int, length: int, d: int, forgetting: float, alpha: float, flag: int) -> int:
    """Begin a stream in the caller's memory."""
    if not (state and can_stream(d, forgetting, alpha) and length == state_space(d)):
        return BAD_ARGUMENT
    start(view(0.0, state, (length,)), d, forgetting, alpha, flag != 0)
    return Status.OK.value


@_exported(
    "int32_t",
    "double *state, int64_t length, const double *x, int64_t d, double y, double weight, "
    "double *error",
)
def rls_update(state: int, length: int, x: int, d: int, y: float, weight: float, error: int) -> int:
    """Learn one row. error, which may be NULL, gets y minus the prediction made before."""
    if not (state and x):
        return BAD_ARGUMENT
    status, found = embedded.rls_update(view(0.0, state, (length,)), view(0.0, x, (d,)), y, weight)
    if error:
        view(0.0, error, (1,))[0] = found
    return status


@_exported("double", "const double *state, int64_t length, const double *x, int64_t d")
def rls_predict(state: int, length: int, x: int, d: int) -> float:
    """The prediction for one row, or NaN after a bad argument."""
    if not (state and x):
        return math.nan
    return embedded.rls_predict(view(0.0, state, (length,)), view(0.0, x, (d,)))


@_exported("int32_t", "const double *state, int64_t length, double *out, int64_t d")
def rls_coef(state: int, length: int, out: int, d: int) -> int:
    """Write 1 + d values: the intercept, then the slopes."""
    if not (state and out):
        return BAD_ARGUMENT
    return embedded.rls_coef(view(0.0, state, (length,)), view(0.0, out, (1 + d,)))


@numba.extending.register_jitable
def _is_shape(n: int, d: int) -> bool:
    return 1 <= d <= _MOST_COLUMNS and 0 <= n <= _MOST_VALUES // d


@_exported("int64_t", "int64_t n, int64_t d")
def least_squares_scratch_length(n: int, d: int) -> int:
    """The doubles of scratch for d features and at most n rows, or FASTREG_BAD_ARGUMENT."""
    return ridge_space(n, d) if _is_shape(n, d) else BAD_ARGUMENT


@_exported(
    "int32_t",
    "const double *X, const double *y, int64_t n, int64_t d, int32_t intercept, double *out, "
    "double *scratch, int64_t length",
)
def least_squares(
    X: int, y: int, n: int, d: int, flag: int, out: int, scratch: int, length: int
) -> int:
    """Fit n rows, one after another in X. Write 1 + d values: the intercept, then the slopes."""
    if not (X and y and out and scratch and _is_shape(n, d) and length >= 0):
        return BAD_ARGUMENT
    data, room = (view(0.0, X, (n, d)), view(0.0, y, (n,))), view(0.0, scratch, (length,))
    return embedded.least_squares(data[0], data[1], view(0.0, out, (1 + d,)), room, flag != 0)


_STATUSES = {"BAD_ARGUMENT": BAD_ARGUMENT} | {status.name: status.value for status in Status}

C_HEADER = "\n".join(
    [
        "#pragma once\n#include <stdint.h>\n",
        "enum fastreg_status {",
        *(f"    FASTREG_{name} = {value}," for name, value in _STATUSES.items()),
        "};\n",
        *(
            f"/* {function.__doc__} */\ntypedef {result} (*fastreg_{name})({parameters});\n"
            for name, (function, result, parameters) in _FUNCTIONS.items()
        ),
    ]
)
"""The text of a C header: the statuses, and the type ``fastreg_NAME`` of each function pointer."""


@functools.cache
def _compiled(name: str) -> Any:
    function, result, parameters = _FUNCTIONS[name]
    arguments = [types.intp if "*" in p else _TYPES[p.split()[0]] for p in parameters.split(",")]
    return numba.cfunc(_TYPES[result](*arguments), error_model="numpy")(function)


def c_pointer(name: str) -> int:
    """Return the address of a C function, whose type in `C_HEADER` is ``fastreg_NAME``.

    It needs no GIL and no Python thread state, and stays valid while the interpreter lives.

    Examples
    --------
    >>> import ctypes
    >>> ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(c_pointer("rls_state_length"))(0)
    -1
    """
    if name not in _FUNCTIONS:
        raise ValueError(f"there is no C function {name!r}; there are {list(_FUNCTIONS)}")
    return int(_compiled(name).address)
