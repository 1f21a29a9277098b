"""Many fits as a Python loop over single ones."""

import copy

import numpy as np

import fastreg as fr


def fit_alone(model, X, y, w=None, min_rows=None):
    """Return the intercept and slopes, the status and the row count of one member's target."""
    d, w = X.shape[1], np.ones(len(y)) if w is None else w
    kept = ~(np.isnan(X).any(axis=1) | np.isnan(y) | np.isnan(w))
    X, y, w = X[kept], y[kept], w[kept]
    count, blank = np.count_nonzero(w), np.full(1 + d, np.nan)
    if min_rows is None:
        needs = (
            model.n_components if hasattr(model, "n_components") else d - 1 + model.fit_intercept
        )
        min_rows = 1 if isinstance(model, fr.Ridge) else needs + 1
    if count < min_rows:
        return blank, fr.Status.TOO_FEW_ROWS, count
    if not np.isfinite(np.c_[X, y, w]).all():
        return blank, fr.Status.NON_FINITE, count
    fit = copy.deepcopy(model).fit(X, y, sample_weight=w)
    full = getattr(fit, "rank_", d) == d and getattr(fit, "ready_", True)
    full &= getattr(fit, "n_components_", None) == getattr(fit, "n_components", None)
    return (
        np.r_[fit.intercept_, fit.coef_],
        fr.Status.OK if full else fr.Status.RANK_DEFICIENT,
        count,
    )


def check_members(fits, model, members, min_rows=None, tolerance=1e-9):
    """Compare with each of the members, (index, X, y, weights), fitted alone."""
    for index, X, y, w in members:
        truth, status, count = fit_alone(model, X, y, w, min_rows)
        ours = np.r_[fits.intercept[index], fits.coef[index]]
        assert fits.n_rows[index] == count, index
        if isinstance(model, fr.LADRegression) and status == fr.Status.OK:
            assert fits.status[index] in (fr.Status.OK, fr.Status.RANK_DEFICIENT), index
            weights = 1.0 if w is None else w
            r = [y - b[0] - X @ b[1:] for b in (ours, truth)]
            losses = [np.nansum(weights * e * (model.quantile - (e < 0))) for e in r]
            assert np.isfinite(ours).all(), index
            assert abs(losses[0] - losses[1]) <= tolerance * np.nansum(weights * abs(y)), index
        else:
            assert fits.status[index] == status, index
            bound = tolerance * np.abs(np.nan_to_num(truth)).max()
            np.testing.assert_allclose(ours, truth, rtol=0, atol=bound, err_msg=str(index))


def windows(X, y, window, w=None, groups=None, times=None, half_life=None, every=1):
    """Yield the window of every so many rows, as a member."""
    n = len(y)
    w, groups = np.ones(n) if w is None else w, np.zeros(n) if groups is None else groups
    for i in range(0, n, every):
        rows = np.flatnonzero(groups == groups[i])
        ages = (
            np.searchsorted(rows, i) - np.arange(len(rows))
            if times is None
            else times[i] - times[rows]
        )
        inside = (ages >= 0) & (ages < (np.inf if window is None else window))
        rows, decay = rows[inside], 0.5 ** (ages[inside] / (half_life or np.inf))
        yield i, X[rows], y[rows], w[rows] * decay
