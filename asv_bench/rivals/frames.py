"""The Polars plugins, polars-ds and polars-ols. Both put the intercept last."""

from collections.abc import Callable
from typing import Any

import numpy as np

from asv_bench import ours
from asv_bench.data import Data, Entry, column_names, joined
from asv_bench.rivals.arrays import as_floats
from asv_bench.rivals.estimators import WEAK_PRIOR

_CHOLESKY = "choleskey"  # As polars-ds spells it.


def _table(data: Data) -> Callable[[], Any]:
    import polars as pl

    work = data.work

    def convert(X: Any, y: Any) -> Any:
        if isinstance(X, np.ndarray):
            X = pl.from_numpy(X, column_names(work.d), orient="row")
        target = pl.Series(y, nan_to_null="missing" in work.traits)
        columns = {"y": target, "w": data.w, "group": data.groups if work.members > 1 else None}
        return pl.DataFrame(X).hstack(
            [pl.Series(k, v) for k, v in columns.items() if v is not None]
        )

    return data.feed(convert)


def _evaluated(data: Data, expression: Any, unpack: Callable[[Any], Any]) -> Entry:
    """Time an expression. `unpack` takes the coefficients out of one of its values."""
    table, expression, call = _table(data), expression.alias("fit"), data.work.call

    def answer(result: Any) -> np.ndarray:
        fits = (result.sort("group") if call == "groups" else result)["fit"]
        chosen = fits.gather(data.checked) if call in ("groups", "rolling") else fits.tail(1)
        return np.roll(
            [np.array(unpack(fit), float).ravel() for fit in chosen.to_list()], 1, axis=-1
        )

    if call == "groups":
        return Entry(lambda: table().group_by("group").agg(expression), answer)
    return Entry(lambda: table().select(expression), answer)


def ds_arrays(data: Data) -> Entry:
    from polars_ds.linear_models import LR

    model = LR(has_bias=True, lambda_=data.work.alpha, solver=_CHOLESKY)
    arrays = data.feed(lambda X, y: [np.asarray(array, float) for array in as_floats(X, y)])
    return Entry(lambda: model.fit(*arrays()), lambda _: joined(model.bias(), model.coeffs()))


def ds_fit(data: Data) -> Entry:
    import polars_ds

    work, names = data.work, column_names(data.work.d)
    options = {"target": "y", "add_bias": True, "weights": None if data.w is None else "w"}
    options["null_policy"] = "skip" if "missing" in work.traits else "ignore"
    if "stats" in work.traits:
        report = polars_ds.lin_reg_report(*names, **options)
        return _evaluated(data, report, lambda rows: [row["beta"] for row in rows])
    fit = polars_ds.lin_reg(*names, l2_reg=work.alpha, solver=_CHOLESKY, **options)
    return _evaluated(data, fit, np.asarray)


def ds_path(data: Data) -> Entry:
    import polars_ds

    work, names = data.work, column_names(data.work.d)
    options = {"target": "y", "add_bias": True, "l2_reg": work.alpha}
    if work.window:
        path = polars_ds.rolling_lin_reg(*names, window_size=work.window, **options)
    else:
        path = polars_ds.recursive_lin_reg(*names, start_with=2 * work.d + 2, **options)
    return _evaluated(data, path, lambda fit: fit["coeffs"])


def ds_online(data: Data) -> Entry:
    from polars_ds.linear_models import OnlineLR

    model = OnlineLR(has_bias=True).fit(data.X, data.y[:, None])
    return ours.streaming(
        model.update, data.X, data.y[:, None], lambda: joined(model.bias(), model.coeffs())
    )


def _polars_ols(data: Data, method: str, **options: Any) -> Entry:
    import polars as pl
    import polars_ols  # noqa: F401  (It registers the namespace.)

    expression = getattr(pl.col("y").least_squares, method)(
        *column_names(data.work.d),
        add_intercept=True,
        sample_weights=None if data.w is None else "w",
        mode="coefficients",
        **options,
    )
    return _evaluated(data, expression, lambda fit: list(fit.values()))


def ols_fit(data: Data) -> Entry:
    policy = "drop" if "missing" in data.work.traits else "ignore"
    options = {"alpha": data.work.alpha, "solve_method": "chol", "null_policy": policy}
    return _polars_ols(data, "least_squares", **options)


def ols_path(data: Data) -> Entry:
    work = data.work
    if work.window:
        return _polars_ols(data, "rolling_ols", window_size=work.window, alpha=work.alpha)
    return _polars_ols(data, "rls", initial_state_covariance=1 / WEAK_PRIOR)
