"""What the loops over members need to know of each model."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import fastreg
from fastreg._settings import check_flag
from fastreg_kernels.gram import gram_nanoseconds
from fastreg_kernels.many.members import Rule
from fastreg_kernels.scratch import LINE


class Method(NamedTuple):
    loops: tuple[Any, ...]
    """From `member_loop`. Each fits what the ones before it left."""
    setting: Any
    fit_space: Callable[[int, int, int, Any], int]
    """The scratch for n rows or fewer, d features, t targets and the setting."""
    rule: Rule
    """By default."""
    nanoseconds: tuple[float, float]
    """The rough cost of a fit of one target, and of each of its rows."""
    memory: int = 0
    """The length of what one window hands to the next."""
    in_lanes: bool = False
    """Whether the setting is a least squares problem, whose targets share their factor."""
    std_err: bool = False
    resumes: bool = False
    """Whether a window that extends the last one costs only its new rows."""
    longest: float = math.inf
    """The first loop gets no member of more rows, and so may not have to be compiled."""


@functools.lru_cache(256)
def _for_problem(alpha: float, intercept: bool, plain: bool, d: int) -> Method:
    from fastreg_kernels.least_squares.problem import Problem
    from fastreg_kernels.many.least_squares import fit_space, loop

    problem, min_rows = Problem(alpha, intercept), d + intercept if plain else 1
    cost = 3000.0 + 0.2 * d**3, 5.0 * gram_nanoseconds(d, 1)
    return Method(
        (loop,), problem, fit_space, Rule(min_rows, 0), cost, in_lanes=True, std_err=plain
    )


def _linear(plain: bool, model: Any, d: int) -> Method:
    return _for_problem(model._alpha(), check_flag("fit_intercept", model.fit_intercept), plain, d)


def _recursive(model: Any, d: int) -> Method:
    from fastreg_kernels.many.rls import Setting, fit_space, loop
    from fastreg_kernels.rls.stream import row_nanoseconds, rows_at_once

    fresh, row = model._fresh_state(d), row_nanoseconds(d)
    setting = Setting(fresh, rows_at_once(d))
    rule, cost = Rule(d + bool(model.fit_intercept), 0), (200.0 + row, row)
    return Method((loop,), setting, fit_space, rule, cost, LINE + len(fresh), resumes=True)


def _partial(model: Any, d: int) -> Method:
    from fastreg_kernels.many.pls import loop
    from fastreg_kernels.pls.driver import fit_coef_space

    setting = model._setting()
    cost = 1000.0 + min(setting.n_components, d) * (300.0 + 0.2 * d * d), gram_nanoseconds(d, 1)
    return Method((loop,), setting, fit_coef_space, Rule(setting.n_components + 1, 0), cost)


def _least_absolute(model: Any, d: int) -> Method:
    from fastreg_kernels.lad.levels import most_small_rows
    from fastreg_kernels.lad.problem import Problem
    from fastreg_kernels.many.lad import fit_space, loops

    problem = Problem(*model._setting())
    cost = 1500.0 + d * d * (15.0 + 0.3 * d), 10.0 + d * (4.0 + 0.06 * d)
    rule = Rule(d + problem.intercept, 0)
    return Method(loops, problem, fit_space, rule, cost, memory=1 + d, longest=most_small_rows(d))


_MAKERS: dict[str, Callable[[Any, int], Method]] = {
    "LinearRegression": functools.partial(_linear, True),
    "Ridge": functools.partial(_linear, False),
    "RecursiveLeastSquares": _recursive,
    "PLSRegression": _partial,
    "LADRegression": _least_absolute,
}


@functools.lru_cache(64)
def _maker_of(own: type) -> Callable[[Any, int], Method] | None:
    known = (k for k in own.__mro__ if k.__name__ in _MAKERS and k is getattr(fastreg, k.__name__))
    return next((_MAKERS[kind.__name__] for kind in known), None)


def method_of(model: Any, d: int) -> Method:
    """Check a model's settings, and return its method for d features."""
    if make := _maker_of(model.__class__):
        return make(model, d)
    given = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
    raise TypeError(f"model must be an instance of fastreg's {', '.join(_MAKERS)}, not {given}")
