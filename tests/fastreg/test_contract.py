"""What every model promises, run over every model."""

import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastreg as fr
from tests.designs import LAYOUTS

NAMES = ["LinearRegression", "Ridge", "RecursiveLeastSquares", "PLSRegression", "LADRegression"]
COLUMNS = ["a", "b", "c"]


@pytest.fixture(params=[*NAMES, "RidgeCV", "PLSRegressionCV"])
def model(request):
    return getattr(fr, request.param)()


@pytest.fixture
def data(rng):
    X = rng.integers(0, 100, (40, 3)).astype(float)
    return X, X @ [1, -2, 3] + rng.standard_normal(40)


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")
@pytest.mark.parametrize("name", NAMES[:2])
def test_scikit_learn_accepts_the_estimator(name):
    check_estimator(getattr(fr, name)(), on_skip=None)


def test_a_pipeline_can_be_searched(model, data):
    name, values = (
        ("scale", [True, False]) if "PLS" in repr(model) else ("fit_intercept", [True, False])
    )
    pipeline = make_pipeline(StandardScaler(), model)
    search = GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__{name}": values}, cv=2).fit(*data)
    assert search.best_score_ > 0.9


def test_an_unfitted_model_raises_scikit_learns_error(model, data):
    with pytest.raises(NotFittedError):
        model.predict(data[0])


def test_every_kind_of_input_gives_the_same_fit(model, data, tmp_path):
    X, y = data
    expected = clone(model).fit(X, y)
    np.save(tmp_path / "X.npy", X)
    columns = {"a": X[:, 0], "b": X[:, 1].astype("i2"), "c": X[:, 2].astype("f4")}
    kinds = [layout(X) for layout in LAYOUTS.values()]
    kinds += [X.astype(dtype) for dtype in ("f4", "f2", "i8", "u1", ">f8", "g", "O")]
    kinds += [X.tolist(), np.load(tmp_path / "X.npy", mmap_mode="r"), np.ma.masked_invalid(X)]
    kinds += [pd.DataFrame(X), pd.DataFrame(columns), pd.DataFrame(columns).convert_dtypes()]
    kinds += [pl.DataFrame(columns), pl.DataFrame(X).cast(pl.Decimal(9, 2)), pa.table(columns)]
    for features, target in zip(
        kinds, [y.tolist(), pd.Series(y), pl.Series(y), pa.array(y)] * 6, strict=False
    ):
        assert_allclose(model.fit(features, target).coef_, expected.coef_, rtol=1e-10)
        assert_allclose(model.predict(features), X @ model.coef_ + model.intercept_, atol=1e-11)


def test_targets_shape_the_coefficients(model, data):
    X, y = data
    for target in y[:, None], np.c_[y, -y], pl.DataFrame({"u": y, "v": -y}):
        t = target.shape[1]
        assert model.fit(X, target).coef_.shape == (t, 3)
        assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, atol=1e-11)
        assert model.predict(X[:0]).shape == (0, t)


@pytest.mark.parametrize("name", [n for n in NAMES if n != "Ridge"])
def test_read_only_strided_input_is_left_untouched(rng, name):
    X = rng.standard_normal((40, 6))[::2, ::-2]
    y, before = X.sum(1), X.copy()
    X.flags.writeable = y.flags.writeable = False
    model = fr.PLSRegression(3) if name == "PLSRegression" else getattr(fr, name)()
    assert_allclose(model.fit(X, y).coef_, 1)
    assert_array_equal(X, before)


def changed(array, index, value):
    array = array.astype(object if isinstance(value, str) else array.dtype)
    array[index] = value
    return array


BAD_INPUT = {
    "X has infinity at row 7, column 2": lambda X, y: (changed(X, (7, 2), -np.inf), y),
    r"X has a missing value \(NaN.* at row 39, column 0": lambda X, y: (
        changed(X, (39, 0), np.nan),
        y,
    ),
    "masked.* at row 0, column 0": lambda X, y: (np.ma.masked_equal(X, X[0, 0]), y),
    "null.* at row 0, column 'column_0'": lambda X, y: (pl.DataFrame(X).cast(int).shift(), y),
    "y has a missing value .* at row 3": lambda X, y: (X, changed(y, 3, np.nan)),
    "y has infinity at row 3": lambda X, y: (X, changed(y, 3, np.inf), changed(y**2, 3, 0)),
    "sample_weight has a negative value, -1.0, at row 5": lambda X, y: (X, y, changed(y**2, 5, -1)),
    "sample_weight has infinity at row 5": lambda X, y: (X, y, changed(y**2, 5, np.inf)),
    "sample_weight is zero for every row": lambda X, y: (X, y, 0 * y),
    r"sample_weight must have shape \(40,\)": lambda X, y: (X, y, np.ones(39)),
    "X has 40 rows, but y has 39": lambda X, y: (X, y[1:]),
    "X has 0 rows": lambda X, y: (X[:0], y[:0]),
    "X must be 2-D": lambda X, y: (y, y),
    "X must be rectangular": lambda X, y: ([[1, 2], [3]], y[:2]),
    "X has text at row 4, column 1: '7'": lambda X, y: (changed(X, (4, 1), "7").tolist(), y),
    "column 'name' of X holds text": lambda X, y: (pd.DataFrame(X).assign(name="x"), y),
    "X holds dates": lambda X, y: (X.astype(int).astype("M8[D]"), y),
    "Complex data": lambda X, y: (X, y + 0j),
    "X is a sparse matrix": lambda X, y: (scipy.sparse.csr_array(X), y),
    "same index labels in another order": lambda X, y: (pd.DataFrame(X), pd.Series(y)[::-1]),
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_is_named_and_changes_nothing(model, data, message):
    before = pickle.dumps(model.fit(*data))
    with pytest.raises(TypeError if "sparse" in message else ValueError, match=message):
        model.fit(*BAD_INPUT[message](*data))
    assert pickle.dumps(model) == before


def test_predict_refuses_other_columns_and_bad_values(model, data):
    X, y = pd.DataFrame(data[0], columns=COLUMNS), data[1]
    assert list(model.fit(X, y).feature_names_in_) == COLUMNS
    for message, bad in {
        r"another order, \['c', 'b', 'a'\]": X[COLUMNS[::-1]],
        r"missing \['a'\], unknown \['z'\]": X.rename(columns={"a": "z"}),
        "X has 2 features": data[0][:, :2],
        "row 1, column 1": changed(data[0], (1, 1), np.nan),
    }.items():
        with pytest.raises(ValueError, match=message):
            model.predict(bad)


def test_a_problem_too_large_for_memory_is_refused(model):
    X = np.broadcast_to(1.0, (3_000_000, 1_000_000))
    with pytest.raises((MemoryError, ValueError), match=r"memory|limit|at most"):
        model.fit(X, X[:, 0])


def test_a_pickle_predicts_the_same_and_holds_no_rows(model, rng):
    X, y = rng.standard_normal((3000, 3)), rng.standard_normal(3000)
    saved = pickle.dumps(model.fit(X, y))
    assert_array_equal(pickle.loads(saved).predict(X), model.predict(X))
    assert len(saved) < y.nbytes / 2


@pytest.mark.parametrize(
    "setting", [{"alpha": -1}, {"alpha": np.nan}, {"alpha": "1"}, {"fit_intercept": "no"}]
)
def test_bad_settings_are_named(data, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        fr.Ridge(**setting).fit(*data)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_targets_that_have_changed_places_are_refused(model, data, table, tmp_path):
    X, y = data
    targets, swapped = table({"u": y, "v": y * y}), table({"v": y * y, "u": y})
    model.fit(X, targets).save(tmp_path / "model.json")
    for fitted in (model, fr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert fitted.score(X, targets) == fitted.score(X, table({"p": y, "q": y * y})) > 0
        for name in {"score", "summary", "partial_fit", "filter"} & set(dir(type(model))):
            with pytest.raises(ValueError, match="y has its columns in another order"):
                getattr(fitted, name)(X, swapped)
    assert model.fit(X, np.c_[y * y, y]).score(X, swapped) > 0


def test_the_rounding_of_float16_is_not_signal(rng):
    a, b, noise = rng.standard_normal((3, 200))
    X, y = np.c_[a, b, a + b].astype("f2"), a + 2 * b + noise
    smallest = np.linalg.lstsq(np.c_[a, b, a + b] - np.mean([a, b, a + b], 1), y, rcond=1e-10)[0]
    for given in (X, X.astype(">f2"), pd.DataFrame(X), pa.table(list(X.T), list("abc"))):
        for model in (fr.LinearRegression(), fr.PLSRegression(3, scale=False)):
            assert_allclose(model.fit(given, y).coef_, smallest, atol=2e-3)
    for model in (fr.RecursiveLeastSquares(), fr.LADRegression()):
        assert np.abs(model.fit(X, y).coef_).max() < 3
    assert fr.fit_batch(fr.LinearRegression(), X[None], y[None]).status == fr.Status.RANK_DEFICIENT
    years = np.c_[2000 + np.arange(200) % 8, rng.standard_normal((200, 40))].astype("f2")
    assert fr.LinearRegression().fit(years, y).rank_ == 41


def test_every_float16_is_read_exactly():
    values = np.arange(2**16, dtype="u2").view("f2")
    finite, model = np.isfinite(values), fr.LinearRegression().fit([[0], [1]], [0, 1])
    model.coef_, model.intercept_ = np.ones(1), 0.0
    assert_array_equal(model.predict(values[finite, None]), values[finite])
    for bad in (np.inf, -np.inf, np.nan):
        with pytest.raises(ValueError, match="row 0"):
            model.predict(np.full((9, 1), bad, "f2"))


def test_every_public_method_has_a_signature_that_tools_can_read(model):
    methods = inspect.getmembers(type(model), inspect.isfunction)
    signatures = {name: inspect.signature(f) for name, f in methods if not name.startswith("_")}
    assert list(signatures["summary"].parameters)[:3] == ["self", "X", "y"]
