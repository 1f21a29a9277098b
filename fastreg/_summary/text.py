"""How a `Summary` reads."""

from typing import TYPE_CHECKING

import numpy as np

from fastreg._document import Document, Grid, number, p_value
from fastreg_kernels.scratch import Floats

if TYPE_CHECKING:
    from fastreg._summary.results import Summary

_HEADS = ["estimate", "std err", "t", "p", "2.5%", "97.5%"]


def _target(summary: Summary, columns: list[Floats], k: int) -> Document:
    def figure(name: str, digits: int = 5) -> str:
        return number(np.ravel(getattr(summary, name))[k], digits)

    estimate, std_err, t, p, lower, upper = (column[k] for column in columns)
    rows = [[term, number(b, 6)] for term, b in zip(summary.terms, estimate, strict=True)]
    for j, row in enumerate(rows if summary._covariance else []):
        row += (
            number(std_err[j]),
            number(t[j], 3),
            p_value(p[j]),
            number(lower[j]),
            number(upper[j]),
        )
    r2 = "uncentred R²" if summary._uncentred else "R²"
    parts: Document = [
        Grid(["", *_HEADS[: len(rows[0]) - 1]], rows),
        f"MSE {figure('mse')}, RMSE {figure('rmse')}, MAE {figure('mae')}, "
        f"{r2} {figure('r2')}, adjusted R² {figure('adj_r2')}",
    ]
    if summary._least_squares and summary.df_resid > 0:
        f_test = f"F {figure('f_statistic')} (p {p_value(np.ravel(summary.f_p)[k])})"
        criteria = f"AIC {figure('aic', 7)}, BIC {figure('bic', 7)}"
        parts.append(f"σ {figure('sigma')}, {f_test}, {criteria}")
    return parts


def describe(summary: Summary) -> Document:
    """Return the heading, each target's table and figures, and the notes."""
    plural = "s" * (summary.n_rows != 1)
    parts: Document = [f"{summary._model!r} on {summary.n_rows:,} row{plural}"]
    if summary._covariance and summary.df_resid > 0:
        name, df = summary._covariance.name, summary.df_resid
        parts.append(f"Standard errors: {name}; {df:,} residual degrees of freedom")
    if np.isfinite(summary.effective_df):
        parts.append(f"Effective degrees of freedom of the slopes: {number(summary.effective_df)}")
    columns = [np.atleast_2d(column) for column in summary._columns().values()]
    for k in range(count := len(summary._sample.y)):
        parts += ["", f"Target {k}"] * (count > 1) + _target(summary, columns, k)
    return parts + [""] * bool(summary.notes) + list(summary.notes)
