"""Steps that Python runs in one compiled call if they are brief, and else piece by piece."""

from collections.abc import Callable
from typing import Any

from fastreg_kernels.jit import in_python, made_for
from fastreg_kernels.matrix import Rows
from fastreg_kernels.scratch import reserve

BRIEF_WORK = 3e8
"""Up to this n·(1 + d)², one compiled call ends too soon for anyone to miss Ctrl-C."""


def in_one_call_if_brief(step: Any, space: Callable[[int, int], int]) -> Callable[..., Any]:
    """Return a jitable for a kernel ``step(rows, …, scratch)`` that takes `space(n, d)`."""

    def from_python(rows: Rows, *rest: Any) -> Any:
        n, d = rows.X.n, rows.X.d
        run = step if n * (1 + d) ** 2 <= BRIEF_WORK else step.py_func
        return run(rows, *rest[:-1], reserve(rest[-1], space(n, d)))

    @made_for(step)
    def compiled(rows: Rows, *rest: Any) -> Any:
        return step(rows, *rest)

    compiled.__name__ = step.__name__  # So that what is made for this step is named after it.
    return in_python(from_python)(compiled)
