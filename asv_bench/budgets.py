"""Check the budgets of memory, allocations and compile time."""

import os
import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

from asv_bench import ours, task
from asv_bench.data import Data
from asv_bench.workloads import MANY_FITS, Workload
from fastreg_kernels.threads import thread_count

MB = 2**20
_MB_A_THREAD = 4

MEMORY = (
    Workload("fit", "ols", 1_000_000, 50),
    Workload("fit", "ols", 1_000_000, 50, interface="float32"),
    Workload("fit", "ols", 1_000_000, 10, condition=1e8),
    Workload("fit", "ols", 3_000, 128, targets=15, condition=1e4),
    Workload("fit", "ridge", 20_000, 1_000),
    Workload("fit", "ridge", 1_000_000, 10, traits=("weights",), interface="pandas"),
    Workload("fit", "pls", 100_000, 100, targets=10, components=20, traits=("correlated",)),
    Workload("fit", "lad", 1_000_000, 10),
    Workload("fit", "lad", 1_000_000, 2, traits=("ties",)),
    Workload("batch", "ols", 32, 4, members=100_000),
    Workload("groups", "ols", 100, 8, members=20_000),
    Workload("groups", "ols", 100, 8, members=20_000, traits=("shuffled",)),
    Workload("groups", "ols", 2_000, 8, members=1_000, traits=("shuffled",)),
    Workload("rolling", "ols", 200_000, 8, window=250),
)

FIRST_FIT_SECONDS = {
    "LinearRegression": 10,
    "RecursiveLeastSquares": 10,
    "Ridge": 20,
    "PLSRegression": 20,
    "LADRegression": 20,
    "RidgeCV": 20,
    "PLSRegressionCV": 20,
}

_COUNT_ALLOCATIONS = """
import numba, numpy
from numba.core.runtime import rtsys
from fastreg import embed

@numba.njit
def feed(state, x):
    for i in range(1000):
        embed.rls_update(state, x, 1.0)

state, x, counts = embed.rls_state(8, 0.99), numpy.ones(8), []
for function in (feed, numba.njit(lambda state, x: None)):  # Passing an array allocates.
    function(state, x)
    before = rtsys.get_allocation_stats().alloc
    function(state, x)
    counts.append(rtsys.get_allocation_stats().alloc - before)
print(counts[0] - counts[1])
"""


def memory_budget(work: Workload) -> float:
    """Return the bytes that a call may use beyond its input and its output."""
    X = work.rows * work.d * (4 if work.interface == "float32" else 8)
    gram = 8 * (1 + work.d + work.targets) ** 2
    if work.call in MANY_FITS:
        order = 16 * work.rows * ("shuffled" in work.traits)
        return order + thread_count() * (_MB_A_THREAD * MB + work.window * gram)
    if work.model == "lad":
        return max(X / 2, 40 * work.n)
    return 0.05 * X + 4 * MB + (thread_count() + 4) * gram


def extra_memory(run: Callable[[], Any]) -> int:
    """Return the peak bytes beyond the result. Kernels cannot allocate, so NumPy sees them all."""
    run()
    tracemalloc.start()
    try:
        _result = run()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak - kept


def first_fit_script(model: str, n: int = 100, d: int = 5) -> str:
    return (
        "import numpy, fastreg\n"
        f"rows = numpy.random.default_rng(0).standard_normal(({n}, {d + 1}))\n"
        f"fastreg.{model}().fit(rows[:, 1:].copy(), rows[:, 0].copy())\n"
    )


def _memory(work: Workload, smallest: bool) -> tuple[float, float, str]:
    work = work.smallest() if smallest else work
    return extra_memory(ours.enter(Data(work)).run) / MB, memory_budget(work) / MB, "MB"


def _allocations(_: bool) -> tuple[float, float, str]:
    env = os.environ | {"NUMBA_NRT_STATS": "1"}
    return ours.python("-c", _COUNT_ALLOCATIONS, env=env), 0, "allocations"


def _cold(limit: float, arguments: list[str], smallest: bool) -> tuple[float, float, str]:
    with tempfile.TemporaryDirectory() as empty:
        env = os.environ | ({} if smallest else {"NUMBA_CACHE_DIR": empty})
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], env=env, cwd=task.ROOT, check=True)
        return time.perf_counter() - start, limit, "s"


BUDGETS = {
    **{f"memory of {work.name}": partial(_memory, work) for work in MEMORY},
    "allocations in 1,000 compiled RLS updates": _allocations,
    **{
        f"empty cache: first {model} {n}x{d}": partial(
            _cold, limit, ["-c", first_fit_script(model, n, d)]
        )
        for model, limit in FIRST_FIT_SECONDS.items()
        for n, d in ((100, 5), (3000, 20))
    },
    "empty cache: warmup": partial(_cold, 120, ["-c", "import fastreg; fastreg.warmup()"]),
}
_TESTS = {"empty cache: the tests": partial(_cold, 600, ["-m", "pytest", "-q", "-n", "auto"])}


def cells(row: dict[str, Any]) -> list[str]:
    used, limit = (f"{row[key]:.3g} {row['unit']}" for key in ("used", "limit"))
    return [row["name"], used, limit, "within" if row["used"] <= row["limit"] else "OVER"]


def main() -> None:
    parser = task.parser(__doc__)
    parser.add_argument("--tests", action="store_true", help="also time the whole test suite")
    options = parser.parse_args()
    task.restart_in()
    budgets = BUDGETS | (_TESTS if options.tests else {})
    names, over = [name for name in budgets if re.search(options.filter, name)], []
    for name in names:
        used, limit, unit = budgets[name](options.smallest)
        if options.smallest:
            print(f"{name}: runs")
            continue
        row = {"name": name, "used": used, "limit": limit, "unit": unit}
        print("{:70}{:>15} of {:15}{}".format(*cells(row)), flush=True)
        task.save(options, "budgets", row)
        over += [name] * (used > limit)
    task.finish(len(names), over, "Over budget")


if __name__ == "__main__":
    main()
