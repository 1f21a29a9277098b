import json
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.utils.estimator_checks import check_estimator

import fastreg as fr
from tests.designs import LAYOUTS, conditioned
from tests.naive.pls import pls

pytestmark = pytest.mark.filterwarnings("ignore:the least error is at")

ALPHAS = [0.01, 1.0, 100.0]
SPLITTERS = {
    "leave-one-out": (None, ms.LeaveOneOut()),
    "contiguous": (4, ms.KFold(4)),
    "more than a group of folds": (19, ms.KFold(19)),
    "shuffled": 2 * (ms.KFold(3, shuffle=True, random_state=0),),
    "repeated": 2 * (ms.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),),
    "in time": 2 * (ms.TimeSeriesSplit(2),),
    "one hold-out": 2 * (ms.ShuffleSplit(1, test_size=0.3, random_state=0),),
}


def ridge(X, y, alpha, w, intercept=True):
    """Return a predictor, from LAPACK's least squares on rows with the penalty stacked below."""
    x_mean, y_mean = (intercept * np.average(a, axis=0, weights=w) for a in (X, y))
    A = np.r_[np.sqrt(w)[:, None] * (X - x_mean), np.sqrt(alpha) * np.eye(X.shape[1])]
    b = np.r_[(np.sqrt(w) * (y - y_mean).T).T, np.zeros((X.shape[1], *y.shape[1:]))]
    norms = np.linalg.norm(A, axis=0) if alpha else 1.0
    slopes = (np.linalg.lstsq(A / norms, b, rcond=1e-14)[0].T / norms).T
    return lambda new: (new - x_mean) @ slopes + y_mean


def textbook_pls(X, y, components, w, scale=True):
    model = pls(X, y, components, scale, w)
    return lambda new: new @ model.coef_.T + model.intercept_


def refits(fit, candidates, splitter, X, y, w=None, groups=None, **options):
    """Return each candidate's mean squared error, by fitting every fold afresh."""
    w = np.ones(len(X)) if w is None else w
    squares, weight = np.zeros(len(candidates)), 0.0
    for train, test in splitter.split(X, y, groups):
        weight += w[test].sum()
        for i, candidate in enumerate(candidates):
            errors = y[test] - fit(X[train], y[train], candidate, w[train], **options)(X[test])
            squares[i] += w[test] @ (errors**2).reshape(len(test), -1).mean(1)
    return squares / weight


def problem(rng, n, d, targets=()):
    X = 3 + rng.standard_normal((n, d)) * rng.uniform(0.5, 3, d)
    return X, X @ rng.standard_normal((d, *targets)) + rng.standard_normal((n, *targets))


@pytest.fixture
def meats(reference_data):
    table = np.loadtxt(reference_data / "pls/meats.csv", delimiter=",", skiprows=1)
    return table[:, :100], table[:, 100:]


@pytest.mark.parametrize("folds", SPLITTERS)
@pytest.mark.parametrize(("n", "d"), [(41, 5), (22, 21), (23, 37)])
@pytest.mark.parametrize("plain", [True, False])
def test_errors_equal_those_of_refits(rng, folds, n, d, plain):
    (cv, splitter), (X, y) = SPLITTERS[folds], problem(rng, n, d, () if plain else (3,))
    w = None if plain else rng.uniform(0.2, 3, n) * (np.arange(n) % 9 != 4)
    for intercept in True, False:
        model = fr.RidgeCV(ALPHAS, fit_intercept=intercept, cv=cv).fit(X, y, w)
        expected = refits(ridge, ALPHAS, splitter, X, y, w, intercept=intercept)
        assert_allclose(model.cv_errors_, expected, rtol=1e-9)
        assert model.alpha_ == ALPHAS[np.argmin(expected)]
        chosen = fr.Ridge(model.alpha_, fit_intercept=intercept).fit(X, y, w)
        assert_allclose(model.predict(X), chosen.predict(X), atol=1e-9, rtol=0)
    model = fr.PLSRegressionCV(4, scale=plain, cv=cv).fit(X, y, w)
    expected = refits(textbook_pls, range(1, 5), splitter, X, y, w, scale=plain)
    assert_allclose(model.cv_errors_, expected, rtol=1e-9)
    assert model.n_components_ == np.argmin(expected) + 1
    assert_allclose(model.vip_, pls(X, y, model.n_components_, plain, w).vip_, rtol=1e-8)


@pytest.mark.parametrize(("n", "d"), [(60, 1500), (330, 300), (3000, 250)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_folds_of_many_columns_equal_refits(rng, n, d, order):
    X, y = problem(rng, n, d)
    with pytest.warns(UserWarning, match="raise max_components"):
        model = fr.PLSRegressionCV(1, cv=2).fit(np.asarray(X, order=order), y)
    assert_allclose(model.cv_errors_, refits(textbook_pls, [1], ms.KFold(2), X, y), rtol=1e-10)
    assert_allclose(model.predict(X), textbook_pls(X, y, 1, None)(X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.filterwarnings("ignore:the least error")
def test_folds_of_tall_data_do_not_copy_it(rng, order):
    X, y = problem(rng, 20_000, 250)
    X, model = np.asarray(X, np.float32, order), fr.PLSRegressionCV(1, cv=2)
    model.fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize(("n", "d"), [(30, 1), (41, 5), (23, 37)])
@pytest.mark.parametrize("unit", [1.0, 1e-120])
def test_leave_one_out_of_more_targets_than_features_equals_refits(rng, n, d, unit):
    X, Y = problem(rng, n, d, (60,))
    X[0] *= 1e3  # Its leverage is so near 1 that it is refitted.
    Y[:, 1], Y[:, 2], Y[:, 3] = 5.0, 1e-200 * Y[:, 2], 1e4 + Y[:, 3]
    w = rng.uniform(0.2, 3, n) * (np.arange(n) % 9 != 4)
    for intercept in True, False:
        model = fr.RidgeCV(ALPHAS, fit_intercept=intercept).fit(X, unit * Y, w)
        expected = refits(ridge, ALPHAS, ms.LeaveOneOut(), X, Y, w, intercept=intercept)
        assert_allclose(model.cv_errors_, unit**2 * expected, rtol=1e-9)


def test_leave_one_out_of_many_close_fits_keeps_its_digits(rng):
    X = rng.standard_normal((40, 3))
    Y = X @ rng.standard_normal((3, 50)) + 1e-5 * rng.standard_normal((40, 50))
    expected = refits(ridge, [1e-9, 1e-3], ms.LeaveOneOut(), X, Y)
    assert_allclose(fr.RidgeCV([1e-9, 1e-3]).fit(X, Y).cv_errors_, expected, rtol=1e-9)


def test_leave_one_out_on_integers(rng):
    X = rng.integers(-4, 5, (25, 3))
    y = X @ [2, 1, -3] + rng.integers(-2, 3, 25)
    expected = refits(ridge, ALPHAS, ms.LeaveOneOut(), X, y)
    assert_allclose(fr.RidgeCV(ALPHAS).fit(X, y).cv_errors_, expected, rtol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_many_blocks_of_rows_on_any_threads_give_the_hat_matrix_errors(rng, layout):
    X, y = problem(rng, 9001, 19)
    X[7777, 3] = 1e4
    Z, expected = np.c_[np.ones(len(X)), X], []
    for alpha in ALPHAS:
        Q = np.linalg.qr(np.r_[Z, np.sqrt(alpha) * np.eye(20)[1:]])[0][: len(X)]
        expected.append(np.mean(((y - Q @ (Q.T @ y)) / (1 - (Q**2).sum(1))) ** 2))
    models = fr.RidgeCV(ALPHAS), fr.RidgeCV(cv=5), fr.PLSRegressionCV()
    errors = [model.fit(LAYOUTS[layout](X), y).cv_errors_ for model in models]
    assert_allclose(errors[0], expected, rtol=1e-9)
    fr.set_num_threads(1)
    try:
        for model, threaded in zip(models, errors, strict=True):
            assert_array_equal(model.fit(LAYOUTS[layout](X), y).cv_errors_, threaded)
    finally:
        fr.set_num_threads(None)


@pytest.mark.parametrize(
    ("n", "folds"),
    [(215, "contiguous"), (110, "leave-one-out"), (40, "leave-one-out"), (80, "shuffled")],
)
def test_collinear_spectra_equal_refits(meats, n, folds):
    (cv, splitter), X, y, alphas = SPLITTERS[folds], meats[0][:n], meats[1][:n], [1e-9, 1e-4, 1]
    expected = refits(ridge, alphas, splitter, X, y)
    assert_allclose(fr.RidgeCV(alphas, cv=cv).fit(X, y).cv_errors_, expected, rtol=1e-8)
    counts = np.array([1, 10, 20])
    expected = refits(textbook_pls, counts, splitter, X, y)
    errors = fr.PLSRegressionCV(20, cv=cv).fit(X, y).cv_errors_
    assert_allclose(errors[counts - 1], expected, rtol=1e-8)


@pytest.mark.parametrize("folds", ["leave-one-out", "contiguous", "more than a group of folds"])
@pytest.mark.parametrize("unit", [1.0, 2.0**-600])
def test_weak_components_of_weighted_rows_equal_refits(rng, folds, unit):
    (cv, splitter), X = SPLITTERS[folds], 2 + conditioned(rng, 150, 6, 1e4)
    Y = np.linalg.qr(X - 2)[0] @ rng.standard_normal((6, 2)) + 0.01 * rng.standard_normal((150, 2))
    w = rng.uniform(0.2, 3, 150) * (np.arange(150) % 9 != 4)
    expected = refits(textbook_pls, range(1, 7), splitter, X, Y, w)
    assert_allclose(
        fr.PLSRegressionCV(6, cv=cv).fit(unit * X, Y, w).cv_errors_, expected, rtol=1e-9
    )


@pytest.mark.parametrize("folds", ["leave-one-out", "contiguous"])
@pytest.mark.parametrize("d", [4, 40])
@pytest.mark.parametrize("where", ["X", "y", "both"])
def test_an_outlier_leaves_no_trace_in_the_fit_without_it(rng, folds, d, where):
    (cv, splitter), (X, y) = SPLITTERS[folds], problem(rng, 30, d)
    if where != "y":
        X[11, 2] = 3e9
    if where != "X":
        y[11] = -2e9
    expected = refits(ridge, ALPHAS, splitter, X, y)
    assert_allclose(fr.RidgeCV(ALPHAS, cv=cv).fit(X, y).cv_errors_, expected, rtol=1e-8)
    expected = refits(textbook_pls, [1, 2, 3], splitter, X, y)
    assert_allclose(fr.PLSRegressionCV(3, cv=cv).fit(X, y).cv_errors_, expected, rtol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("outliers", [0, 2])
def test_categories_of_one_row_need_no_refits(rng, monkeypatch, intercept, outliers):
    X, Y = problem(rng, 60, 3, (2,))
    X = np.c_[X, np.eye(9)[np.r_[np.arange(7), 7 + np.arange(53) % 2]]]
    X[np.arange(outliers) + 20, np.arange(outliers)] = 4e5
    w, alphas = rng.uniform(0.2, 3, 60), [1e-7, 1e-3, 10]
    expected = refits(ridge, alphas, ms.LeaveOneOut(), X, Y, w, intercept=intercept)
    monkeypatch.delattr("fastreg._cross_validation.Validation.squares")
    model = fr.RidgeCV(alphas, fit_intercept=intercept).fit(X, Y, w)
    assert_allclose(model.cv_errors_, expected, rtol=1e-9)


AWKWARD = {
    "mixed units": lambda rng, X: X * np.geomspace(1e-6, 1e9, X.shape[1]),
    "a repeated and a constant column": lambda rng, X: np.c_[X, X[:, 0], np.full(len(X), 0.1)],
    "a dummy of one row": lambda rng, X: np.c_[X, np.arange(len(X)) == 3],
    "repeated rows": lambda rng, X: X[np.arange(len(X)) % 25],
    "far from zero": lambda rng, X: np.round(X * 64) + 2**20,
}


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("folds", ["leave-one-out", "contiguous"])
@pytest.mark.parametrize("d", [6, 36])
def test_ridge_on_awkward_designs_equals_refits(rng, kind, folds, d):
    (cv, splitter), (X, y), alphas = SPLITTERS[folds], problem(rng, 30, d), [1e-6, 1e-2, 1e3]
    X = AWKWARD[kind](rng, X)
    expected = refits(ridge, alphas, splitter, X, y)
    assert_allclose(fr.RidgeCV(alphas, cv=cv).fit(X, y).cv_errors_, expected, rtol=1e-8)


@pytest.mark.parametrize("d", [5, 40])
@pytest.mark.parametrize("folds", ["leave-one-out", "contiguous"])
def test_no_penalty_is_least_squares_of_smallest_norm(rng, d, folds):
    (cv, splitter), (X, y) = SPLITTERS[folds], problem(rng, 20, d)
    X = np.c_[X, X[:, 0]]
    expected = refits(ridge, [0.0, 1.0], splitter, X, y)
    assert_allclose(fr.RidgeCV([0, 1], cv=cv).fit(X, y).cv_errors_, expected, rtol=1e-9)


@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize("d", [8, 70])
def test_the_choice_does_not_depend_on_units(rng, cv, d):
    X, y = problem(rng, 50, d)
    y += 8 * rng.standard_normal(50)
    plain, latent = fr.RidgeCV(cv=cv).fit(X, y), fr.PLSRegressionCV(cv=cv).fit(X, y)
    assert plain.cv_errors_.min() < plain.cv_errors_[-1]
    for x_unit, y_unit, weight in (1e-7, 1e5, 1), (1e120, 1e170, 1e-3), (1e-60, 1e-170, 1e150):
        model = fr.RidgeCV(cv=cv).fit(X * x_unit, y * y_unit, weight)
        assert_allclose(model.alphas_, plain.alphas_ * x_unit**2 * weight, rtol=1e-9)
        assert_allclose(model.coef_ * x_unit / y_unit, plain.coef_, rtol=1e-8)
        model = fr.PLSRegressionCV(cv=cv).fit(X * x_unit, y * y_unit, weight)
        assert_allclose(model.coef_ * x_unit / y_unit, latent.coef_, rtol=1e-8)


def test_the_default_grid_reaches_the_weakest_direction(rng):
    X = conditioned(rng, 200, 6, 1e7)
    y = X @ np.linalg.svd(X)[2][-1] * 1e7 + 1e-3 * rng.standard_normal(200)
    assert fr.RidgeCV().fit(X, y).cv_errors_.min() < 2e-6


def test_gasoline_has_the_published_leave_one_out_errors(reference_data):
    table = np.loadtxt(reference_data / "pls/gasoline.csv", delimiter=",", skiprows=1)[:50]
    published = json.loads((reference_data / "pls/published.json").read_text())["gasoline"]
    model = fr.PLSRegressionCV(10, scale=False, cv=None).fit(table[:, 1:], table[:, 0])
    assert [f"{e:.4g}" for e in np.sqrt(model.cv_errors_)] == published["rmsep_loo_0_to_10"][1:]


def test_components_are_tried_up_to_thirty_or_the_rank(rng):
    X, y = problem(rng, 60, 3)
    assert len(fr.PLSRegressionCV().fit(np.c_[X, X @ X[:3]], y).cv_errors_) == 3
    assert len(fr.PLSRegressionCV().fit(*problem(rng, 60, 45)).cv_errors_) == 30


def test_only_a_winning_cap_warns(rng):
    X, y = problem(rng, 4000, 40)
    with pytest.warns(UserWarning, match="at 2 components.*raise max_components"):
        fr.PLSRegressionCV(2).fit(X, y)
    with warnings.catch_warnings(action="error"):
        assert fr.PLSRegressionCV().fit(X[:, :3], X[:, :3].sum(1)).n_components_ == 3
        assert fr.PLSRegressionCV().fit(X, X.sum(1)).n_components_ < 30


@pytest.fixture(params=["RidgeCV", "PLSRegressionCV"])
def kind(request):
    return getattr(fr, request.param)


def test_groups_reach_the_splitter_and_pairs_may_be_masks(rng, kind):
    (X, y), groups = problem(rng, 40, 3), rng.integers(0, 4, 40)
    model = kind(cv=ms.LeaveOneGroupOut()).fit(X, y, groups=groups)
    by_hand = kind(cv=[(groups != g, groups == g) for g in range(4)]).fit(X, y)
    assert_array_equal(model.cv_errors_, by_hand.cv_errors_)
    with pytest.raises(ValueError, match="groups needs cv to be a splitter"):
        kind(cv=4).fit(X, y, groups=groups)


@pytest.mark.parametrize("cv", [None, 2])
@pytest.mark.parametrize("d", [1, 5])
def test_two_rows_or_constant_columns_predict_the_other_rows_mean(kind, cv, d):
    assert_allclose(kind(cv=cv).fit(np.arange(2 * d).reshape(2, d), [1, 4]).cv_errors_, 9)
    model = kind(cv=cv).fit(np.ones((4, d)), [1, 4, 4, 1])
    assert_allclose(model.cv_errors_, 2.25 if cv else 4)
    assert_allclose(model.predict(np.zeros((1, d))), 2.5)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (1, "cv must be a whole number of at least 2"),
        (True, "cv must be a whole number"),
        (2.5, "cv must be None, a count"),
        ("loo", "cv must be None, a count"),
        (11, "at least 11 rows, but X has 10"),
        ([], "holds out no row"),
        ([1, 2], "fold 0 of cv must be a .train, test. pair"),
        ([([0, 1], [10])], "test set of fold 0 of cv has row 10"),
        ([([0, 1], [2]), ([-1], [2])], "training set of fold 1 of cv has row -1"),
        ([([0.5], [2])], "list of row numbers"),
        ([([], [2])], "no training row"),
        ([([], range(10))], "no training row"),
    ],
)
def test_bad_folds_are_named(rng, kind, cv, message):
    with pytest.raises(ValueError, match=message):
        kind(cv=cv).fit(*problem(rng, 10, 2))


@pytest.mark.parametrize("alphas", [[], [1, -1], [np.nan], [[1, 2]], "big"])
def test_bad_penalties_are_named(rng, alphas):
    with pytest.raises(ValueError, match="alphas"):
        fr.RidgeCV(alphas).fit(*problem(rng, 10, 2))


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")
def test_scikit_learn_accepts_the_estimator(kind):
    check_estimator(kind(), on_skip=None)
