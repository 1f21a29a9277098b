"""The one table of workloads, from which the race, the regression gate and asv all draw."""

import math
import re
from typing import NamedTuple

import numpy as np

MANY_FITS = ("batch", "groups", "rolling")
OWN_PROCESSES = ("start", "command", "dask")
RIDGE_ALPHA = 1.0
_FEW_MEMBERS = 4


class Workload(NamedTuple):
    """A public call, and the data that it is given."""

    call: str
    model: str
    n: int
    """Rows; in a batch or in groups, the rows of one member."""
    d: int
    goal: float | None = None
    """The ratio to reach: the fastest peer's time over ours."""
    members: int = 1
    targets: int = 1
    components: int = 0
    folds: int = 0
    """0 is leave-one-out."""
    window: int = 0
    condition: float = 1.0
    traits: tuple[str, ...] = ()
    interface: str = ""
    """The kind of object that both sides start from. Without one, each gets its own layout."""

    @property
    def rows(self) -> int:
        return self.n * self.members

    @property
    def alpha(self) -> float:
        return RIDGE_ALPHA if self.model == "ridge" else 0.0

    @property
    def alphas(self) -> np.ndarray:
        """The penalties that cross-validation tries. The few are scikit-learn's default."""
        return np.logspace(-1, 1, 3) if "few-alphas" in self.traits else np.logspace(-3, 3, 50)

    @property
    def name(self) -> str:
        shape = [self.members] * (self.call in ("batch", "groups")) + [self.n, self.d]
        details = (
            self.targets > 1 and f"targets={self.targets}",
            self.components and f"components={self.components}",
            self.folds and f"folds={self.folds}",
            self.window and f"window={self.window}",
            self.condition > 1 and f"condition=1e{math.log10(self.condition):.0f}",
            *self.traits,
            self.interface,
        )
        return " ".join([self.call, self.model, "x".join(map(str, shape)), *filter(None, details)])

    def shrunk(self, factor: float) -> Workload:
        """Return the same work on fewer members or rows, staying tall if it is tall."""
        if self.members > _FEW_MEMBERS:
            return self._replace(members=max(int(self.members / factor), _FEW_MEMBERS))
        fewest = max(60, 2 * self.window, 4 * self.d if self.n > self.d else 0)
        return self._replace(n=max(int(self.n / factor), min(self.n, fewest)))

    def smallest(self) -> Workload:
        """Return the same call at a size that only shows that it runs."""
        d = min(self.d, 4)
        return self._replace(
            n=min(self.n, 60),
            d=d,
            goal=None,
            members=min(self.members, 4),
            targets=min(self.targets, 2),
            components=min(self.components, d),
            window=min(self.window, 30),
        )


_SHAPES = [
    (100, 5, 1.5),
    (10_000, 20, 2),
    (1_000_000, 10, 4),
    (1_000_000, 50, 4),
    (100_000, 200, 2.5),
    (20_000, 1_000, 1),
]
_LAD_SHAPES = [(100, 4), (1_000, 5), (10_000, 10), (100_000, 20), (1_000_000, 10), (20_000, 100)]
_MEMBERS = [(100_000, 32, 4, 5, 50), (20_000, 100, 8, 4, 25), (2_000, 500, 24, 3, 8)]
# On independent columns PLS converges in a few components, and the rest would be no work.
_SPECTRA = ("correlated",)

TABLE = (
    *(Workload("fit", model, *shape) for model in ("ols", "ridge") for shape in _SHAPES),
    Workload("fit", "ols", 1_000_000, 10, 8, condition=1e4),
    Workload("fit", "ols", 1_000_000, 10, 3, condition=1e8),
    Workload("fit", "ols", 10_000, 20, targets=50, condition=1e4),
    Workload("fit", "ols", 2_520, 5, targets=1_000),
    Workload("fit", "ridge", 300, 100, targets=3_000),
    Workload("fit", "pls", 2_000, 300, targets=300, components=10, traits=_SPECTRA),
    Workload("update", "rls", 1_000, 8, 15),
    Workload("filter", "rls", 100_000, 4, 10),
    Workload("filter", "rls", 100_000, 8, 10),
    Workload("filter", "rls", 50_000, 32, 6),
    Workload("filter", "rls", 100_000, 8, traits=("path",)),
    Workload("fit", "pls", 60, 401, 5, components=10, traits=_SPECTRA),
    Workload("fit", "pls", 10_000, 500, 2.5, components=20, traits=_SPECTRA),
    Workload("fit", "pls", 100_000, 100, 5, targets=10, components=20, traits=_SPECTRA),
    Workload("fit", "pls", 500, 10_000, 4, components=10, traits=_SPECTRA),
    *(Workload("fit", "lad", n, d, 10) for n, d in _LAD_SHAPES),
    Workload("cv", "ridge", 10_000, 50, 20),
    Workload("cv", "ridge", 200_000, 50, 20),
    Workload("cv", "ridge", 600, 1_500),
    Workload("cv", "pls", 60, 401, 4, components=10, traits=_SPECTRA),
    Workload("cv", "pls", 5_000, 200, 4, components=20, folds=10, traits=_SPECTRA),
    *(Workload("batch", "ols", n, d, goal, members=m) for m, n, d, goal, _ in _MEMBERS),
    Workload("batch", "ols", 32, 4, members=100_000, condition=1e4),
    *(Workload("groups", "ols", n, d, goal, members=m) for m, n, d, _, goal in _MEMBERS),
    Workload("rolling", "ols", 200_000, 4, 25, window=250),
    Workload("rolling", "ols", 200_000, 8, 15, window=250),
    Workload("rolling", "ols", 50_000, 32, 4, window=250),
    Workload("start", "ols", 100, 5, 1.5),
    Workload("predict_row", "ols", 100, 8, 30),
    Workload("predict_row", "pls", 100, 8, 30, components=8),
    Workload("score", "ols", 1_000_000, 5),
    Workload("transform", "pls", 100_000, 20, components=3),
    Workload("batch", "pls", 100, 8, 10, members=1_000, components=3, traits=_SPECTRA),
    Workload("batch", "lad", 100, 4, 10, members=1_000),
    Workload("rolling", "lad", 1_000, 4, 10, window=250),
    *(
        Workload("groups", "ols", 100, 8, members=5_000, traits=(trait,))
        for trait in ("shuffled", "strings", "skewed", "missing", "stats")
    ),
    Workload("groups", "ols", 10_000, 3, members=100, traits=("shuffled",)),
    Workload("summary", "ols", 1_000, 5, 5),
    Workload("summary", "ols", 1_000_000, 20, 5),
    Workload("chunks", "ols", 1_000_000, 20, 1 / 1.5),
    Workload("dask", "ols", 2_000_000, 20, 3),
    Workload("command", "ols", 2_500_000, 20, 2),
)


def select(pattern: str, workloads: tuple[Workload, ...] = TABLE) -> list[Workload]:
    """Return the workloads in whose names the regular expression is found."""
    return [workload for workload in workloads if re.search(pattern, workload.name)]
