"""`fit_groups`: labels of every kind, predictions and frames."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm

import fastreg as fr
from tests.designs import LAYOUTS
from tests.fastreg.test_many_batches import MODELS, OLS
from tests.naive.many import check_members

WORDS = np.array(["", "ant", "bee", "été", "日本"])
DAYS = np.datetime64("2020-01-01") + np.arange(5)
KINDS = {
    "int8": lambda g: g.astype("i1") - 2,
    "large integers": lambda g: g + 2**62,
    "floats": lambda g: np.where(np.arange(len(g)) % 2, -1.0, 1.0) * 0 + g * 0.5,
    "long doubles": lambda g: g.astype(np.longdouble) / 3,
    "text": lambda g: WORDS[g],
    "bytes": lambda g: np.array([b"a", b"ab", b"abc", b"abcde", b"b"])[g],
    "variable text": lambda g: WORDS[g].astype(np.dtypes.StringDType()),
    "list": lambda g: WORDS[g].tolist(),
    "dates": lambda g: DAYS[g],
    "date objects": lambda g: DAYS[g].tolist(),
    "pandas text": lambda g: pd.Series(WORDS[g]),
    "pandas category": lambda g: pd.Categorical(WORDS[g], [*WORDS[::-1], "unused"]),
    "pandas nullable": lambda g: pd.Series(g, dtype="Int64"),
    "pandas zoned": lambda g: pd.DatetimeIndex(DAYS[g]).tz_localize("Asia/Tokyo"),
    "polars text": lambda g: pl.Series(WORDS[g]),
    "polars category": lambda g: pl.Series(WORDS[g]).cast(pl.Categorical),
    "polars dates": lambda g: pl.Series(DAYS[g]),
    "arrow text": lambda g: pa.array(WORDS[g]),
    "arrow category": lambda g: pa.array(WORDS[g]).dictionary_encode(),
    "two arrays": lambda g: [g // 2, WORDS[g % 2]],
    "tuples": lambda g: [(int(k) // 2, str(WORDS[k % 2])) for k in g],
    "polars table": lambda g: pl.DataFrame({"a": g // 2, "b": WORDS[g % 2]}),
    "multi-index": lambda g: pd.MultiIndex.from_arrays([g // 2, DAYS[g % 2]]),
}


@pytest.fixture
def data(rng):
    g, X = rng.integers(0, 5, 90), rng.standard_normal((90, 2))
    return X, X @ [1, 2] * g + rng.standard_normal(90), g


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_each_group_and_target_equals_the_model_fitted_alone(rng, model):
    g = rng.permutation(np.repeat(np.arange(11), [1, 2, 3, 7, 8, 9, 30, 127, 128, 129, 400]))
    X, Y, w = rng.standard_normal((844, 3)), rng.standard_normal((844, 3)), rng.random(844)
    X[g == 5, 2] = X[g == 5, 1]
    X[::37, 0] = Y[::11, 1] = np.nan
    Y[np.flatnonzero(g == 6)[:3], 2] = np.inf
    fits = fr.fit_groups(model, X, Y, g, w)
    members = (((m, k), X[g == m], Y[g == m, k], w[g == m]) for m in range(11) for k in range(3))
    check_members(fits, model, members)


def test_a_bad_group_affects_no_other(rng):
    g, X = np.repeat(np.arange(5), [30, 1, 30, 30, 30]), rng.standard_normal((121, 2))
    X[g == 2, 1] = 3 * X[g == 2, 0]
    y = X @ [1, 2]
    y[g == 3] = np.nan
    fits = fr.fit_groups(OLS, X, y, g)
    assert fits.status.tolist() == [0, 2, 1, 2, 0]
    np.testing.assert_allclose(fits.coef[[0, 2, 4]], [[1, 2], [0.7, 2.1], [1, 2]], rtol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("arrange", [np.array, np.sort, lambda g: np.sort(g)[::-1]])
def test_labels_of_every_kind_give_sorted_keys(data, kind, arrange):
    X, y, g = data
    g = arrange(g)
    fits = fr.fit_groups(OLS, X, y, KINDS[kind](g))
    check_members(fits, OLS, ((m, X[g == m], y[g == m], None) for m in range(5)))
    assert len(fits.to_frame()) == len(fits.keys) == 5
    assert list(fits.keys) == sorted(fits.keys)
    expected = (X * fits.coef[g]).sum(1) + fits.intercept[g]
    np.testing.assert_allclose(fits.predict(X[:9], KINDS[kind](g[:9])), expected[:9], atol=1e-12)


def test_thousands_of_shuffled_labels_keep_their_rows(rng):
    g = rng.permutation(np.repeat(np.arange(20_000), 4))
    X = rng.standard_normal((len(g), 1))
    fits = fr.fit_groups(OLS, X, (g + 1) * X[:, 0], g * 1024.0)
    np.testing.assert_allclose(fits.coef[:, 0], 1 + np.arange(20_000), rtol=1e-10)


@pytest.mark.parametrize(
    "make",
    [
        lambda g: np.array(g, float),
        lambda g: [k if k is None else f"g{k}" for k in g],
        lambda g: [np.nan if k is None else f"g{k}" for k in g],
        lambda g: [np.nan if k is None else k + 2**62 for k in g],
        lambda g: np.array(g, "M8[D]"),
        lambda g: np.ma.masked_invalid(np.array(g, float)),
        lambda g: pd.Series(g, dtype="Int64"),
        lambda g: pd.Series(g, dtype="category"),
        lambda g: pl.Series([k if k is None else k + 2**60 for k in g]),
        lambda g: pl.Series([k if k is None else k + 2**70 for k in g], dtype=pl.Int128),
        lambda g: pl.Series(g).cast(pl.String),
        lambda g: [np.zeros(len(g)), pl.Series(g)],
    ],
)
def test_a_missing_label_is_a_missing_row(data, make):
    X, y, g = data
    labels = make([None if k == 1 else int(k) for k in g])
    fits = fr.fit_groups(OLS, X, y, labels)
    check_members(fits, OLS, ((i, X[g == m], y[g == m], None) for i, m in enumerate([0, 2, 3, 4])))
    assert np.array_equal(np.isnan(fits.residuals(X, y, labels)), g == 1)
    with pytest.raises(ValueError, match=f"groups has a missing value at row {np.argmax(g == 1)}"):
        fr.fit_groups(OLS, X, y, labels, missing="raise")


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), "polars"])
@pytest.mark.parametrize("arrange", [np.array, np.sort])
def test_texts_in_pieces_differ_by_any_one_byte(rng, kind, arrange):
    words = sorted({"a" * k + c + "a" * j for k in range(27) for j in range(27) for c in "abé"})
    g, X = arrange(rng.permutation(40_000) % len(words)), rng.standard_normal((40_000, 1))
    texts = [None if i % 41 == 0 else words[k] for i, k in enumerate(g)]
    whole = pa.array(texts, None if kind == "polars" else kind)
    labels = pa.chunked_array([whole[:13], whole[13:13], whole[13:]])
    labels = pl.from_arrow(labels, rechunk=False) if kind == "polars" else labels
    fits = fr.fit_groups(OLS, X, (g + 1) * X[:, 0], labels)
    assert fits.keys.tolist() == words
    assert fits.n_rows.sum() == 40_000 - texts.count(None)
    np.testing.assert_allclose(fits.coef[:, 0], 1 + np.arange(len(words)), rtol=1e-10)


def test_labels_may_all_be_missing(data):
    X, y, _ = data
    labels = np.full(90, np.nan)
    fits = fr.fit_groups(OLS, X, y, labels)
    assert fits.coef.shape == (0, 2)
    assert np.isnan(fits.predict(X, labels)).all()
    assert np.isnan(fr.fit_rolling(OLS, X, y, 5, groups=labels).predict(X, 1)).all()


def test_predictions_match_keys_by_value(data):
    X, y, g = data
    fits = fr.fit_groups(OLS, X, y, pd.Series(DAYS[g]))
    expected = fits.predict(X, DAYS[g].astype("M8[ns]"))
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(fits.predict(X, DAYS[g].tolist()), expected)
    assert np.isnan(fits.predict(X[:1], [datetime.date(1999, 1, 1)])).all()
    assert np.isnan(fr.fit_groups(OLS, X, y, g).predict(X, g.astype(str))).all()


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_keep_the_library_keys_and_names(data, make):
    X, y, g = data
    features = make({"size": X[:, 0], "status": X[:, 1]})
    fits = fr.fit_groups(
        OLS, features, make({"p": y, "q": -y}), make({"firm": WORDS[g]}), stats=True
    )
    frame = fits.to_frame()
    assert type(frame) is type(features)
    columns = pa.table(frame).to_pydict()
    assert list(columns) == [
        *["firm", "target", "intercept", "size", "status", "n_rows", "status_", "r2", "rmse"],
        *["std_err_intercept", "std_err_size", "std_err_status"],
    ]
    assert columns["firm"] == np.repeat(WORDS, 2).tolist()
    assert columns["target"] == ["p", "q"] * 5
    assert columns["status"] == fits.coef[..., 1].ravel().tolist()
    with pytest.raises(ValueError, match="another order"):
        fits.predict(make({"status": X[:, 1], "size": X[:, 0]}), WORDS[g])


def test_labels_that_do_not_pair_with_the_rows_are_refused(data):
    X, y, g = data
    with pytest.raises(ValueError, match="X has 90 rows, but groups has 89"):
        fr.fit_groups(OLS, X, y, g[1:])
    with pytest.raises(ValueError, match="groups must have a value for each row, not 'firm'"):
        fr.fit_groups(OLS, X, y, "firm")
    with pytest.raises(ValueError, match="another order"):
        fr.fit_groups(OLS, pd.DataFrame(X), y, pd.Series(g)[::-1])
    with pytest.raises(TypeError, match="cannot be sorted"):
        fr.fit_groups(OLS, X, y, [1, "1"] * 45)


def test_grunfeld_firms_agree_with_statsmodels(reference_data):
    table = pd.read_csv(reference_data / "series/grunfeld.csv")
    features = ["value", "capital"]
    fits = fr.fit_groups(OLS, table[features], table["invest"], table["firm"], stats=True)
    for m, (firm, rows) in enumerate(table.groupby("firm")):
        peer = sm.OLS(rows["invest"], sm.add_constant(rows[features])).fit()
        assert fits.keys[m] == firm
        np.testing.assert_allclose(np.r_[fits.intercept[m], fits.coef[m]], peer.params, rtol=1e-9)
        np.testing.assert_allclose(fits.std_err[m], peer.bse, rtol=1e-9)


def test_keys_with_a_time_zone_match_python_datetimes(rng):
    days = pd.Series(pd.date_range("2020", periods=2, tz="Asia/Tokyo").repeat(5))
    X = rng.standard_normal((10, 1))
    fits = fr.fit_groups(fr.LinearRegression(), X, 2 * X[:, 0], days)
    np.testing.assert_allclose(fits.predict(X, list(days)), 2 * X[:, 0])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8", "u8"])
def test_whole_labels_at_the_ends_of_their_range_stay_apart(rng, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for keys in ([low, low + 1, high], [high - 200, high - 1, high], [low, low + 1, low + 200]):
        which = rng.integers(0, 3, 60)
        fits = fr.fit_groups(OLS, rng.random((60, 1)), which, np.array(keys, dtype)[which])
        assert fits.keys.tolist() == keys
        np.testing.assert_allclose(fits.intercept, [0, 1, 2], atol=1e-12)


@pytest.mark.parametrize("n", [300, 9000])
@pytest.mark.parametrize(
    "make",
    [
        pl.Series,
        lambda texts: pl.Series(texts, dtype=pl.Categorical),
        lambda texts: pl.Series(texts, dtype=pl.Enum(["z", "b", "", "a"])),
        pd.Series,
        pa.array,
    ],
)
def test_short_and_long_columns_of_text_give_the_same_groups(rng, make, n):
    which = rng.integers(0, 4, n)
    labels = make([["", "a", "b", None][k] for k in which])
    fits = fr.fit_groups(OLS, rng.random((n, 1)), which, labels)
    assert fits.keys.tolist() == ["", "a", "b"]
    assert fits.n_rows.tolist() == np.bincount(which)[:3].tolist()
    np.testing.assert_allclose(fits.intercept, [0, 1, 2], atol=1e-12)


def in_pieces(X):
    return pl.concat([pl.DataFrame(X[:7]), pl.DataFrame(X[7:])], rechunk=False)


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), np.float32, pl.DataFrame, in_pieces])
@pytest.mark.parametrize(
    ("groups", "d", "weighted"), [(3, 1, 0), (50, 3, 1), (41, 9, 0), (90, 40, 1)]
)
def test_long_groups_whose_rows_are_mixed_equal_the_model_alone(rng, layout, groups, d, weighted):
    n = 70_001
    g = np.minimum(rng.geometric(2 / groups, n), groups) - 1
    g[:100] = groups  # One group ends before the others start.
    X = np.round(100 + 10 * rng.standard_normal((n, d)))
    y, w = X[:, 0] * g + rng.standard_normal(n), rng.integers(0, 3, n) if weighted else None
    X[g == 1, -1], X[np.flatnonzero(g == 2)[::150], 0], y[np.flatnonzero(g == 0)[0]] = (
        5,
        np.nan,
        np.nan,
    )
    given, rows = layout(X), [g == m for m in range(groups + 1)]
    fits, X = fr.fit_groups(OLS, given, y, g, w), np.asarray(given)
    check_members(
        fits, OLS, ((m, X[i], y[i], w[i] if weighted else None) for m, i in enumerate(rows))
    )
    fr.set_num_threads(1)
    try:
        np.testing.assert_array_equal(fr.fit_groups(OLS, given, y, g, w).coef, fits.coef)
    finally:
        fr.set_num_threads(None)


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), np.float32, pl.DataFrame, in_pieces])
@pytest.mark.parametrize("mixed", [True, False])
def test_many_rows_are_each_predicted_by_their_own_groups_fit(rng, layout, mixed):
    n = 20_003
    g, X = rng.integers(0, 30, n), np.round(10 * rng.standard_normal((n, 5)))
    g, Y = g if mixed else np.sort(g), X[:, :2] + rng.standard_normal((n, 2))
    X[::101, 3] = np.nan
    fits = fr.fit_groups(OLS, X[g != 7], Y[g != 7], g[g != 7])
    own = g - (g > 7)
    truth = np.einsum("nd,ntd->nt", X, fits.coef[own]) + fits.intercept[own]
    truth[g == 7] = np.nan
    np.testing.assert_allclose(fits.predict(layout(X), g), truth, atol=1e-12)
    together = fr.fit_batch(OLS, X, Y)
    truth = X @ together.coef.T + together.intercept
    np.testing.assert_allclose(together.predict(layout(X)), truth, atol=1e-12)


@pytest.mark.parametrize(
    "layout", [*LAYOUTS.values(), np.float32, np.float16, pl.DataFrame, in_pieces]
)
@pytest.mark.parametrize("mixed", [True, False])
def test_a_lone_missing_feature_is_found_wherever_it_lies(rng, layout, mixed):
    groups, y = np.arange(22) % 2 if mixed else np.arange(22) // 11, rng.standard_normal(22)
    for i, j in np.ndindex(22, 5):
        X = rng.standard_normal((22, 5))
        X[i, j] = np.nan
        fits = fr.fit_groups(fr.PLSRegression(), layout(X), y, groups)
        assert fits.n_rows.tolist() == [11 - (groups[i] == m) for m in (0, 1)]
        assert (fits.status == fr.Status.OK).all()


def test_a_column_may_have_the_name_of_a_method():
    X = pd.DataFrame({"to_native": [0.0, 1.0, 0.0, 1.0]})
    fits = fr.fit_groups(fr.LinearRegression(), X, [1, 3, 0, -1], [0, 0, 1, 1])
    assert fits.to_frame()["to_native"].tolist() == pytest.approx([2, -1])


@pytest.mark.parametrize("dtype", ["i8", "u1", "f4", "M8[D]"])
def test_a_row_is_predicted_alike_among_its_group_or_others(rng, dtype):
    g = np.repeat(np.arange(10), [3, 50, 9, 17, 1, 130, 33, 8, 21, 5])
    X, Y, seen = rng.standard_normal((len(g), 2)), rng.standard_normal((len(g), 3)), g % 3 > 0
    labels, order = g.astype(dtype), rng.permutation(len(g))
    fits = fr.fit_groups(fr.Ridge(), X[seen], Y[seen], labels[seen])
    found = fits.predict(X, labels)
    np.testing.assert_array_equal(np.isfinite(found).all(axis=1), seen)
    np.testing.assert_array_equal(fits.predict(X[order], labels[order]), found[order])
