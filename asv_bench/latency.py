"""Time each of many microsecond calls, and give the median and the tail."""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from asv_bench import ours, task
from asv_bench.data import Data
from asv_bench.timing import format_seconds
from asv_bench.workloads import Workload

PERCENTILES = (50, 99, 99.9)
_ROW_KINDS = {"array": np.array, "list": list, "tuple": tuple}


def _data(model: str) -> Data:
    return Data(Workload("fit", model, 100, 8, components=3))


def _on_a_stream(method: str, kind: str) -> Callable[[], Any]:
    data = _data("rls")
    model, x = ours.fit(data).run(), _ROW_KINDS[kind](data.X[0].tolist())
    return partial(model.update, x, 1.0) if method == "update" else partial(model.predict_one, x)


def _one_row(model: str) -> Callable[[], Any]:
    data = _data(model)
    return partial(ours.fit(data).run().predict, data.X[:1])


def _one_row_in_sklearn() -> Callable[[], Any]:
    from sklearn.linear_model import LinearRegression

    data = _data("ols")
    return partial(LinearRegression().fit(data.X, data.y).predict, data.X[:1])


CALLS = {
    **{
        f"{method} {kind}": partial(_on_a_stream, method, kind)
        for method in ("update", "predict_one")
        for kind in _ROW_KINDS
    },
    **{f"predict {m}": partial(_one_row, m) for m in ("ols", "ridge", "rls", "pls", "lad")},
    "predict in scikit-learn": _one_row_in_sklearn,
    "fit ols 100x8": lambda: ours.fit(_data("ols")).run,
    "the clock alone": lambda: tuple,
}
"""Each value sets up a call, on 8 features."""


def percentiles(call: Callable[[], Any], count: int) -> list[float]:
    clock, nanoseconds = time.perf_counter_ns, np.ones(count)
    call()
    for i in range(count):
        start = clock()
        call()
        nanoseconds[i] = clock() - start
    return (np.percentile(nanoseconds, PERCENTILES) / 1e9).tolist()


def cells(row: dict[str, Any]) -> list[str]:
    return [row["name"], *map(format_seconds, row["seconds"])]


def main() -> None:
    options = task.parser(__doc__).parse_args()
    task.restart_in()
    names = [name for name in CALLS if re.search(options.filter, name)]
    line = "{:26}{:>10}{:>10}{:>10}"
    print(line.format("", *(f"{percentile}%" for percentile in PERCENTILES)))
    for name in names:
        count = 1 if options.smallest else 100_000
        row = {"name": name, "seconds": percentiles(CALLS[name](), count)}
        print(line.format(*cells(row)), flush=True)
        task.save(options, "latency", row)
    task.finish(len(names), [], "")


if __name__ == "__main__":
    main()
