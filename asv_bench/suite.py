"""The asv suite. With FASTREG_BENCH_SMALLEST set, every benchmark runs at its smallest size."""

import os
import runpy
from collections.abc import Iterable
from pathlib import Path

import fastreg as fr
from asv_bench import budgets, laws, ours, scaling, task
from asv_bench.data import Data
from asv_bench.workloads import OWN_PROCESSES, TABLE, Workload

_SMALLEST = bool(os.environ.get("FASTREG_BENCH_SMALLEST"))
_LAWS = {law.name: law for law in laws.LAWS if not law.control}
# asv lets this package be imported, but nothing beside it.
DESIGNS = runpy.run_path(str(task.ROOT / "tests" / "designs.py"))


def _by_name(workloads: Iterable[Workload]) -> dict[str, Workload]:
    sized = (work.smallest() if _SMALLEST else work for work in workloads)
    return {work.name: work for work in sized}


class _Workloads:
    workloads: dict[str, Workload]
    param_names = ("workload",)

    @property
    def params(self) -> list[str]:
        return list(self.workloads)

    def setup(self, name: str) -> None:
        self.data = Data(self.workloads[name])
        self.run = ours.enter(self.data).run
        self.run()

    def teardown(self, _: str) -> None:
        self.data.close()


class Calls(_Workloads):
    workloads = _by_name(work for work in TABLE if work.call not in OWN_PROCESSES)
    repeat = (5, 10, 2.0)  # Over two rounds, enough samples for asv's test of significance.

    def time_call(self, _: str) -> None:
        self.run()


class Memory(_Workloads):
    workloads = _by_name(budgets.MEMORY)

    def peakmem_call(self, _: str) -> None:
        self.run()

    def track_share_of_budget(self, name: str) -> float:
        return budgets.extra_memory(self.run) / budgets.memory_budget(self.workloads[name])

    track_share_of_budget.unit = "share"


def timeraw_import() -> str:
    return "import fastreg"


class FirstFit:
    params = (list(budgets.FIRST_FIT_SECONDS)[: 1 if _SMALLEST else None], ["warm", "empty"])
    param_names = ("model", "cache")
    number, repeat, rounds, warmup_time = 1, 3, 1, 0

    def setup(self, model: str, _: str) -> None:
        ours.python("-c", budgets.first_fit_script(model) + "print(0)")

    def timeraw_first_fit(self, model: str, cache: str) -> tuple[str, str]:
        empty = (
            "import os, tempfile; folder = tempfile.TemporaryDirectory()\n"
            "os.environ['NUMBA_CACHE_DIR'] = folder.name"
        )
        return budgets.first_fit_script(model), empty if cache == "empty" else "pass"


class Scaling:
    params = (list(_LAWS),)
    param_names = ("law",)

    def track_exponent(self, name: str) -> float:
        fr.set_num_threads(1)
        if _SMALLEST:
            return scaling.measure(scaling.smallest(_LAWS[name]), 2)["slope"]
        return scaling.measure(_LAWS[name])["slope"]

    track_exponent.unit = "exponent"


class LADSteps:
    params = ([1_000] if _SMALLEST else [1_000, 100_000, 1_000_000],)
    param_names = ("rows",)

    def track_rounds(self, n: int) -> int:
        return laws.lad_steps(n)[0]

    def track_exchanges(self, n: int) -> int:
        return laws.lad_steps(n)[1]

    track_rounds.unit = track_exchanges.unit = "steps"


class NIST:
    params = (DESIGNS["NIST"],)
    param_names = ("set",)

    def setup(self, _: str) -> None:
        if not os.environ.get("FASTREG_REFERENCE_DATA"):
            raise NotImplementedError("FASTREG_REFERENCE_DATA is not set")  # asv shows a skip.

    def track_error(self, name: str) -> float:
        """The largest relative error of a coefficient."""
        folder = Path(os.environ["FASTREG_REFERENCE_DATA"])
        X, y, intercept, certified = DESIGNS["nist"](folder, name)
        model = fr.LinearRegression(fit_intercept=intercept).fit(X, y)
        return 10 ** -DESIGNS["nist_digits"](model, certified)

    track_error.unit = "relative error"
