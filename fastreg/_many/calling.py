"""Calls of kernels whose arguments always have the same types."""

from collections.abc import Callable
from typing import Any

from numba import typeof

_compiled: dict[Any, Callable[..., Any]] = {}


def call_typed(kernel: Any, *arguments: Any) -> Any:
    """Call a kernel as typed at its first call. Numba takes 10 µs to type each named tuple."""
    if kernel not in _compiled:
        _compiled[kernel] = kernel.compile(tuple(map(typeof, arguments)))
    return _compiled[kernel](*arguments)
