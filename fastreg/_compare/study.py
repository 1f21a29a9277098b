"""The study: every method on every scenario, along each dial and over several seeds."""

import itertools
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastreg as fr
from fastreg import metrics
from fastreg._compare.entrants import LEAST_SQUARES
from fastreg._compare.results import LEVEL, Comparison, listing
from fastreg._compare.run import Progress, compare
from fastreg._document import Document, Grid, Printable, number, plain
from fastreg._settings import check_count
from fastreg.scenarios import Scenario, collinear, drift, linear, nonlinear, outliers, sparse
from fastreg_kernels.scratch import Floats

SEEDS = 10
MEASURES = ("rmse", "mae", "distance", "cohens_d", "significant")
# A method whose distance from the truth is within this factor of the best shares its place.
_TIED = 1.1


class Dial(NamedTuple):
    """A scenario, and the settings of one of its arguments."""

    title: str
    make: Callable[..., Scenario]
    argument: str
    values: tuple[float, ...]
    headline: float
    """The setting that the tables and the verdict report."""
    ordered: bool = False

    def data(self, value: float, seed: int) -> Scenario:
        return self.make(**{self.argument: value}, seed=seed)

    @property
    def label(self) -> str:
        return {"n": "rows", "d": "columns"}.get(self.argument, self.argument)

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.label}: {self.headline:,})"


_ABRUPT, _WIDE = partial(drift, abrupt=True), partial(collinear, 100)
_MOVES = 0, 0.25, 0.5, 1, 2
DIALS = (
    Dial("Linear", linear, "n", (50, 200, 1000, 5000, 50_000), 50_000),
    Dial("Outliers", outliers, "share", (0, 0.02, 0.1, 0.2, 0.4), 0.1),
    Dial("Outliers", outliers, "size", (0, 2, 5, 20, 50), 5),
    Dial("Non-linear", nonlinear, "curvature", (0, 0.25, 0.5, 1, 1.5), 1),
    Dial("Zero targets", sparse, "share", (0, 0.3, 0.5, 0.7, 0.9), 0.7),
    Dial("Collinear", collinear, "correlation", (0, 0.5, 0.9, 0.99), 0.99),
    Dial("Wide, 100 rows", _WIDE, "d", (10, 40, 80, 150, 300), 150),
    Dial("Gradual drift", drift, "amount", _MOVES, 1, ordered=True),
    Dial("Abrupt drift", _ABRUPT, "amount", _MOVES, 1, ordered=True),
)

TIMED_ROWS, TIMED_COLUMNS = 10_000, 10
TIMED_SHAPES = {
    "rows": [(n, TIMED_COLUMNS) for n in (100, 1000, 10_000, 100_000)],
    "columns": [(TIMED_ROWS, d) for d in (3, 10, 30, 100)],
}


class Sweep(NamedTuple):
    """What happened along one dial."""

    dial: Dial
    names: list[str]
    figures: Floats
    """(settings, seeds, models, `MEASURES`)."""
    example: Comparison
    """The first seed at the headline setting."""

    def mean(self, measure: str) -> Floats:
        """Return (settings, models): a measure's mean over the seeds."""
        return self.figures[..., MEASURES.index(measure)].mean(axis=1)

    def headline(self, measure: str) -> Floats:
        return self.mean(measure)[self.dial.values.index(self.dial.headline)]

    @property
    def verdict(self) -> str:
        distance, rmse = self.headline("distance"), self.headline("rmse")
        best = [self.names[k] for k in np.flatnonzero(distance <= _TIED * distance.min())]
        if len(best) == len(self.names):
            return "All the methods are about equally far from the truth."
        text = f"{listing(best)} {'is' if len(best) == 1 else 'are'} closest to the truth."
        if LEAST_SQUARES in best:
            worst, excess = self.names[rmse.argmax()], rmse.max() / rmse.min() - 1.0
            if round(excess, 3) == 0.0:
                return "All the methods are practically equal: their held-out RMSE is within 0.1%."
            return f"{text} The held-out RMSE of the worst, {worst}, is {excess:.1%} higher."
        plain_fit = self.names.index(LEAST_SQUARES)
        excess = rmse[plain_fit] / rmse[distance.argmin()] - 1.0
        return (
            f"{text} Least squares is {distance[plain_fit] / distance.min():.1f} times as far, and "
            f"its held-out RMSE is {abs(excess):.1%} {'higher' if excess >= 0 else 'lower'}."
        )

    def table(self) -> Grid:
        rmse, mae, distance, d, significant = map(self.headline, MEASURES)
        seeds = self.figures.shape[1]
        wins = [f"{share * seeds:.0f} of {seeds}" for share in significant]
        rows = [
            [name, number(rmse[k]), number(mae[k]), number(distance[k], 3), f"{d[k]:z.3f}", wins[k]]
            for k, name in enumerate(self.names)
        ]
        return Grid(["Model", "RMSE", "MAE", "To truth", "d", f"p < {LEVEL}"], rows)


def _measure(result: Comparison, data: Scenario) -> list[list[float]]:
    rows = []
    for name, score in result.scores.items():
        distance = metrics.rmse(data.signal[result.rows], result.predictions[name])
        pair = None if name == LEAST_SQUARES else result.pair(name, LEAST_SQUARES)
        versus = [pair.cohens_d, float(pair.significant)] if pair else [0.0, 0.0]
        rows.append([score.rmse, score.mae, distance, *versus])
    return rows


def _sweep(dial: Dial, seeds: range, step: Callable[[], None]) -> Sweep:
    figures = []
    for value, seed in itertools.product(dial.values, seeds):
        data = dial.data(value, seed)
        result = compare(data.X, data.y, ordered=dial.ordered, seed=seed)
        figures.append(_measure(result, data))
        if (value, seed) == (dial.headline, seeds[0]):
            example = result
        step()
    shape = len(dial.values), len(seeds), -1, len(MEASURES)
    return Sweep(dial, list(example.scores), np.reshape(figures, shape), example)


def _time_fits(n: int, d: int, seed: int) -> dict[str, float]:
    """Return the least of three times for one fit at fixed settings."""
    data = linear(n, d, seed=seed)
    models: dict[str, Any] = {
        LEAST_SQUARES: fr.LinearRegression(),
        "Ridge": fr.Ridge(),
        "PLS": fr.PLSRegression(2),
        "LAD": fr.LADRegression(),
        "RLS": fr.RecursiveLeastSquares(),
    }
    return {
        name: min(timeit.repeat(partial(model.fit, data.X, data.y), number=1, repeat=3))
        for name, model in models.items()
    }


@dataclass(frozen=True, repr=False, eq=False)
class Study(Printable):
    """The sweeps, and the seconds of a fit for each of `TIMED_SHAPES`."""

    seeds: range
    sweeps: list[Sweep]
    times: dict[tuple[int, int], dict[str, float]]

    @property
    def key(self) -> str:
        return (
            f"Figures are means over {len(self.seeds)} seeds, on held-out rows. “To truth” is the "
            "RMSE against the noise-free signal. d is Cohen's d of the squared errors against "
            "least squares, and the last column counts the seeds in which that difference was "
            "significant after Holm's correction. A model that keeps learning predicts each "
            "held-out row and then learns from it, so it sees rows that the others do not."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the means over the seeds, for each model and setting, as JSON data."""
        sweeps = [
            {"name": s.dial.title, "dial": s.dial.argument, "values": s.dial.values}
            | {"verdict": s.verdict, "models": s.names}
            | {measure: s.mean(measure).T for measure in MEASURES}
            for s in self.sweeps
        ]
        times = [{"n": n, "d": d, "seconds": each} for (n, d), each in self.times.items()]
        return plain({"seeds": list(self.seeds), "scenarios": sweeps, "times": times})

    def to_html(self, title: str | None = None) -> str:
        """Return a self-contained page with the verdict, tables and figures."""
        from fastreg._compare.report import study_page

        return study_page(self, title or "Which regression method suits which data?")

    def _document(self) -> Document:
        parts: Document = []
        for sweep in self.sweeps:
            parts += f"{sweep.dial.heading}. {sweep.verdict}", sweep.table()
        return [*parts, self.key]


def run_study(seed: int = 0, progress: Progress = None, *, seeds: int = SEEDS) -> Study:
    """Run each setting of each dial on `seeds` seeds from `seed` on."""
    numbers = range(check_count("seed", seed, least=0), seed + check_count("seeds", seeds))
    total, done = seeds * sum(len(dial.values) for dial in DIALS), itertools.count(1)

    def step() -> None:
        if progress:
            progress(next(done), total)

    sweeps = [_sweep(dial, numbers, step) for dial in DIALS]
    shapes = dict.fromkeys(itertools.chain(*TIMED_SHAPES.values()))
    return Study(numbers, sweeps, {shape: _time_fits(*shape, seed) for shape in shapes})
