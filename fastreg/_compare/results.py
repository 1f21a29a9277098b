"""The result of `compare`, and its verdict in words."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from fastreg._document import Document, Grid, Printable, number, p_value, plain
from fastreg._to_frame import make_frame
from fastreg_kernels.scratch import Floats, Integers

LEVEL = 0.05
# For normal errors, these values of |d| are a mean squared error about 3% and 33% higher.
NEGLIGIBLE, SMALL = 0.02, 0.2

_GAPS = dict.fromkeys(("same", "unclear"), "These rows cannot tell it from {}.") | {
    "negligible": "It beats {}, but by too little to matter.",
    "small": "It beats {} by a small margin.",
    "doubtful": "It is well ahead of {}, but on these rows that could be chance.",
    "matters": "It beats {} by enough to matter.",
}
_SCORE_HEADS = ["Model", "MSE", "RMSE", "SD of r²", "MAE", "R²", "adj. R²", "Fit ms"]


class Score(NamedTuple):
    """A model's figures on the pooled held-out rows."""

    mse: float
    rmse: float
    squared_error_std: float
    mae: float
    r2: float
    adjusted_r2: float
    fit_time: float
    """The median seconds of a fold's tuning and fit."""


class Pair(NamedTuple):
    """Two models' squared errors. Negative figures favour `a`."""

    a: str
    b: str
    mse_difference: float
    p: float
    p_holm: float
    cohens_d: float

    @property
    def significant(self) -> bool:
        return self.p_holm < LEVEL

    @property
    def reading(self) -> str:
        """One word that tells a real difference from one that is large enough to matter."""
        if not self.significant:
            return "unclear" if self.p < 1.0 or self.cohens_d else "same"
        size = abs(self.cohens_d)
        return "negligible" if size < NEGLIGIBLE else "small" if size < SMALL else "matters"


def listing(names: list[str]) -> str:
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Printable):
    """Models scored on held-out rows.

    Attributes
    ----------
    scores : dict of Score
        By name: `mse`, `rmse`, `squared_error_std`, `mae`, `r2`, `adjusted_r2` and `fit_time`.
    pairs : list of Pair
        `a`, `b`, `mse_difference`, `p`, `p_holm`, `cohens_d`, `significant` and `reading`.
    rows, y : ndarray, (held-out rows,)
        The row numbers, fold by fold, and their targets.
    predictions : dict of ndarray
        Each model's predictions for those rows.
    learners : list of str
        The models that keep learning from the held-out rows, after predicting each.
    """

    scores: dict[str, Score]
    pairs: list[Pair]
    rows: Integers
    y: Floats
    predictions: dict[str, Floats]
    learners: list[str]
    n_folds: int
    ordered: bool
    notes: list[str]

    @property
    def _ranking(self) -> list[str]:
        # Models that differ only by rounding keep their order.
        return sorted(self.scores, key=lambda name: float(f"{self.scores[name].rmse:.9e}"))

    @property
    def best(self) -> str:
        """The name of the model with the lowest held-out MSE."""
        return self._ranking[0]

    def pair(self, a: str, b: str) -> Pair:
        """Return the test of two models, with negative figures favouring `a`."""
        for pair in self.pairs:
            if (pair.a, pair.b) == (a, b):
                return pair
            if (pair.a, pair.b) == (b, a):
                return Pair(
                    a, b, 0.0 - pair.mse_difference, pair.p, pair.p_holm, 0.0 - pair.cohens_d
                )
        raise KeyError(f"there is no pair {a!r} and {b!r}; the models are {list(self.scores)}")

    def _gap(self, a: str, b: str) -> str:
        pair = self.pair(a, b)
        return "doubtful" if not pair.significant and abs(pair.cohens_d) >= SMALL else pair.reading

    @property
    def verdict(self) -> str:
        """The outcome in a few sentences."""
        best, *others = self._ranking
        score = self.scores[best]
        sentences = [
            f"{best} has the lowest error (RMSE {number(score.rmse)}, R² {score.r2:z.3f})."
        ]
        gaps = {name: _GAPS[self._gap(best, name)] for name in others}
        for sentence in dict.fromkeys(_GAPS.values()):
            if names := [name for name in others if gaps[name] == sentence]:
                sentences.append(sentence.format(listing(names)))
        once = [name for name in others if name not in self.learners]
        if best in self.learners and once:
            sentences.append(f"Of the models fitted once, {once[0]} has the lowest error.")
        typical = min(self._ranking, key=lambda name: self.scores[name].mae)
        if self.scores[typical].mae < 0.99 * score.mae:
            sentences.append(f"By mean absolute error, {typical} is best.")
        if score.r2 <= 0.0 and others:
            sentences.append("No model predicts better than the mean of the held-out targets.")
        return " ".join(sentences)

    def to_frame(self) -> Any:
        """Return the scores as a table, with a row for each model."""
        columns = zip(Score._fields, zip(*self.scores.values(), strict=True), strict=True)
        return make_frame({"model": list(self.scores)} | {k: list(v) for k, v in columns})

    def to_dict(self) -> dict[str, Any]:
        """Return all but the predictions as JSON data, with None for what is not finite."""
        names = "verdict", "best", "n_folds", "ordered", "learners", "notes"
        return plain(
            {name: getattr(self, name) for name in names}
            | {
                "n_held_out": len(self.rows),
                "models": {name: score._asdict() for name, score in self.scores.items()},
                "pairs": [pair._asdict() | {"reading": pair.reading} for pair in self.pairs],
            }
        )

    def to_html(self, title: str | None = None) -> str:
        """Return a self-contained page with the verdict, tables and figures. Needs Matplotlib."""
        from fastreg._compare.report import comparison_page

        return comparison_page(self, title or "Which method suits this data?")

    def _scores(self) -> Document:
        rows = []
        for name in self._ranking:
            *errors, r2, adjusted, seconds = self.scores[name]
            shares = [f"{v:z.4f}" if abs(v) < 100 else number(v, 3) for v in (r2, adjusted)]
            rows.append([name, *map(number, errors), *shares, number(1e3 * seconds, 2)])
        kind = "each trained on the past only" if self.ordered else "pooled"
        parts: Document = [
            f"{len(self.rows):,} held-out rows in {self.n_folds:,} folds, {kind}; r is the error.",
            Grid(_SCORE_HEADS, rows),
        ]
        if self.learners:
            parts.append(
                "A model that keeps learning predicts each held-out row and then learns from it, "
                "so it sees rows that the others do not."
            )
        return parts + list(self.notes)

    def _tests(self) -> Document:
        order, rows = self._ranking, []
        for k, a in enumerate(order):
            for pair in (self.pair(a, b) for b in order[k + 1 :]):
                rows.append(
                    [a, pair.b, p_value(pair.p_holm), f"{pair.cohens_d:z.3f}", pair.reading]
                )
        test = "Diebold–Mariano tests" if self.ordered else "paired t tests"
        key = (
            f"p is from {test} of the squared errors, with Holm's correction; d is Cohen's. "
            f"A difference with p < {LEVEL} is negligible if |d| < {NEGLIGIBLE}, small if "
            f"|d| < {SMALL}, and otherwise matters."
        )
        return (
            [Grid(["Lower error", "Higher error", "p", "d", "Gap"], rows, 2), key] if rows else []
        )

    def _document(self) -> Document:
        return [self.verdict, "", *self._scores(), *self._tests()]
