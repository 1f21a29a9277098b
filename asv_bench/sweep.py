"""Race the peers on problems drawn from a seed, and list the worst ratios first."""

import argparse
import itertools
import math
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from asv_bench import task
from asv_bench.race import is_wrong, race_each, show
from asv_bench.workloads import MANY_FITS, Workload

_CALLS = {
    "fit": ("ols", "ols", "ols", "ridge", "ridge", "pls", "pls", "lad", "lad", "rls"),
    "predict": ("ols", "pls"),
    "score": ("ols",),
    "transform": ("pls",),
    "filter": ("rls",),
    "update": ("rls",),
    "cv": ("ridge", "pls"),
    "summary": ("ols",),
    "batch": ("ols", "ridge", "pls", "lad"),
    "groups": ("ols", "ridge", "pls", "lad"),
    "rolling": ("ols", "ridge", "pls", "lad"),
    "embed": ("ols", "ridge", "pls", "lad"),
    "chunks": ("ols",),
    "dask": ("ols",),
    "command": ("ols",),
}
_KINDS = [(call, model) for call, models in _CALLS.items() for model in models]
_MOST_ROUNDS = 100
_ARRAYS = ("C", "Fortran", "strided", "float32", "integers")
_TABLES = ("pandas", "polars", "pyarrow")
_SEVERAL_TARGETS = ("fit", "predict", "score", "cv")
_OWN_INPUT = ("update", "embed", "chunks", "dask", "command")

# These keep one problem to a few seconds, with its truth and its peers.
_MOST_VALUES = 3e7
_MOST_PRODUCTS = 2e10


def _fits_in_time(work: Workload) -> bool:
    looped = work.call in MANY_FITS and work.model in ("pls", "lad")
    fits = work.n if work.window else work.members
    values = work.rows * (work.d + work.targets) * (work.window if looped and work.window else 1)
    directions = work.components * work.targets * work.d * min(work.targets, work.d)
    products = values * min(work.n, work.d) + directions
    dearer = {"lad": 20, "rls": 10, "pls": 1 + work.components / 4}.get(work.model, 1)
    if work.call == "cv":
        dearer *= (work.folds or work.n) if work.model == "pls" else 10
    dearer *= 10 if work.call in ("rolling", "groups", "summary", "command") else 1
    return (
        values * dearer <= _MOST_VALUES
        and work.d * work.targets * dearer <= _MOST_VALUES
        and products * dearer <= _MOST_PRODUCTS
        and not (looped and fits > 2_000)
        and not (work.call == "update" and work.n > 5_000)
        and not (work.call == "chunks" and work.n < 200_000)
    )


def _is_well_posed(work: Workload) -> bool:
    may_be_wide = work.call in ("fit", "embed", "cv") and work.model in ("ols", "ridge", "pls")
    rows = work.window or work.n
    if may_be_wide:
        return work.components <= rows // 2
    if work.model == "rls" and work.interface == "float32" and "collinear" in work.traits:
        return False  # A stream's first rows lose what is below float32's rounding, by design.
    # Only PLS with every component reproduces the targets, by which predictions are judged.
    whole = work.call != "predict" or work.model != "pls" or work.components == work.d
    return whole and rows >= 4 * work.d + 20 and work.n >= 2 * work.window


def _draw(call: str, model: str, rng: np.random.Generator) -> Workload:
    def between(low: float, high: float) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    def one_of(*options: Any) -> Any:
        return options[rng.integers(len(options))]

    traits = ["correlated", "collinear", "offset", "dummies", "ties", "weak"]
    traits += ["weights"] * (call in ("fit", "summary", "score", *MANY_FITS))
    traits += ["shuffled", "strings"] * (call == "groups")
    traits += ["few-alphas"] * ((call, model) == ("cv", "ridge"))
    several = call in _SEVERAL_TARGETS and model not in ("lad", "rls") and rng.random() < 0.25
    interfaces = _ARRAYS if call == "batch" else ("",) if call in _OWN_INPUT else _ARRAYS + _TABLES
    d = between(1, 5_000)
    return Workload(
        call,
        model,
        between(10, 1e7),
        d,
        members=between(2, 1e5) if call in ("batch", "groups") else 1,
        targets=between(2, 5_000) if several else 1,
        components=min(d, between(1, 20)) if model == "pls" else 0,
        folds=one_of(0, 5, 10) if (call, model) == ("cv", "pls") else 0,
        window=between(20, 2_000) if call == "rolling" else 0,
        traits=tuple(trait for trait in traits if rng.random() < 0.3),
        interface=one_of(*interfaces),
    )


def problems(seed: list[int]) -> Iterator[Workload]:
    """Yield problems without end, going through every call and model in a shuffled order."""
    rng = np.random.default_rng(seed)
    while True:
        for call, model in rng.permutation(_KINDS).tolist():
            drawn = (_draw(call, model, rng) for _ in itertools.count())
            yield next(work for work in drawn if _is_well_posed(work) and _fits_in_time(work))


def worst_first(rows: Any) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda row: 0 if is_wrong(row) else row["ratio"] or math.inf)


def _chosen(options: argparse.Namespace) -> Iterator[Workload]:
    deadline, drawn = time.monotonic() + options.seconds, problems([options.seed, options.threads])
    for work in itertools.islice(drawn, len(_KINDS) * (1 if options.smallest else _MOST_ROUNDS)):
        if re.search(options.filter, work.name) and (work.call != "embed" or options.threads == 1):
            yield work.smallest() if options.smallest else work
        if time.monotonic() > deadline and not options.smallest:
            return


def _sweep(options: argparse.Namespace) -> None:
    task.restart_in(options.threads, options.avx2)
    table = "sweep-avx2" if options.avx2 else "sweep"

    def keep(row: dict[str, Any]) -> None:
        row |= {"name": f"{row['name']} threads={options.threads or 'all'}", "seed": options.seed}
        show(row, everyone=False)
        task.save(options, table, row, "seed")

    outcome = race_each(_chosen(options), 0 if options.smallest else 0.25, keep)
    if not options.smallest:
        print("\nThe worst ratios so far:")
        for row in worst_first(task.load(options.results, table).values())[:15]:
            show(row, everyone=False)
        print(flush=True)
    task.finish(*outcome, "fastreg is wrong")


def main() -> None:
    parser = task.parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=300, help="after which no problem starts")
    parser.add_argument("--threads", type=int, help="0 for all; by default 1, and then all")
    parser.add_argument("--avx2", action="store_true", help="hold Numba and BLAS to AVX2")
    options = parser.parse_args()
    if options.smallest:
        options.threads = 1
    if options.threads is not None:
        return _sweep(options)
    command = [sys.executable, *sys.orig_argv[1:], f"--seconds={options.seconds / 2}"]
    codes = [subprocess.run([*command, f"--threads={threads}"]).returncode for threads in (1, 0)]
    sys.exit(any(codes))


if __name__ == "__main__":
    main()
