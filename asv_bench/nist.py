"""Print the correct digits on NIST's linear regression sets, beside the peers, as Markdown."""

import os
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from asv_bench.suite import DESIGNS


def _models(X: np.ndarray, y: np.ndarray, intercept: bool) -> dict[str, Any]:
    from sklearn.linear_model import LinearRegression
    from statsmodels.regression.linear_model import OLS

    import fastreg as fr

    A = np.c_[np.ones(len(X)), X] if intercept else X
    solutions = {
        "`lstsq`": np.linalg.lstsq(A, y)[0],
        "statsmodels": OLS(y, A).fit().params,
        "statsmodels, QR": OLS(y, A).fit(method="qr").params,
        "Normal equations": np.linalg.solve(A.T @ A, A.T @ y),
    }
    by_rows = fr.LinearRegression(fit_intercept=intercept)
    for i in range(len(X)):
        by_rows.partial_fit(X[i : i + 1], y[i : i + 1])
    return {
        "fastreg": fr.LinearRegression(fit_intercept=intercept).fit(X, y),
        "fastreg, row by row": by_rows,
        "scikit-learn": LinearRegression(fit_intercept=intercept).fit(X, y),
        **{name: SimpleNamespace(intercept_=[], coef_=b) for name, b in solutions.items()},
    }


def main() -> None:
    if not (folder := os.environ.get("FASTREG_REFERENCE_DATA")):
        sys.exit("FASTREG_REFERENCE_DATA must name the folder of published data sets")
    for number, name in enumerate(DESIGNS["NIST"]):
        X, y, intercept, certified = DESIGNS["nist"](Path(folder), name)
        with warnings.catch_warnings(action="ignore"):
            models = _models(X, y, intercept)
        if not number:
            print(f"| Set | {' | '.join(models)} |\n| --- |{' --: |' * len(models)}")
        digits = (DESIGNS["nist_digits"](model, certified) for model in models.values())
        print(f"| {name} | {' | '.join(f'{min(max(x, 0.0), 15.0) + 0.0:.1f}' for x in digits)} |")


if __name__ == "__main__":
    main()
