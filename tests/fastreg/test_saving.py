import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold

import fastreg as fr
from fastreg import _saving

SAMPLES = Path(__file__).parent / "format_1"
MODELS = {
    "LinearRegression": {},
    "Ridge": {"alpha": 0.3, "fit_intercept": False},
    "RecursiveLeastSquares": {"half_life": 50.0},
    "LADRegression": {"quantile": 0.3},
    "PLSRegression": {"n_components": 3},
    "RidgeCV": {"alphas": [0.1, 1.0, 10.0]},
    "PLSRegressionCV": {"max_components": 3, "cv": 4},
}
every_model = pytest.mark.parametrize("name", MODELS)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Searches of noise end at an edge.


def fitted(name, rng, n=40, d=3, targets=()):
    X = pd.DataFrame(rng.standard_normal((n, d)), columns=[f'é"[{j}' for j in range(d)])
    y = rng.standard_normal((n, *targets))
    return getattr(fr, name)(**MODELS[name]).fit(X, y), X, y


def rewrite(path, document):
    """Write an edited document with a checksum that matches, so that the later checks run."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    path.write_text(json.dumps({**content, "checksum": _saving._checksum(content)}))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@every_model
@pytest.mark.parametrize("shape", [(40, 3, ()), (40, 1, (1,)), (40, 9, (2,)), (12, 20, ())])
def test_every_attribute_survives_exactly(name, shape, rng, path):
    model, X, _ = fitted(name, rng, *shape)
    model.save(path)
    for twin in (fr.load(path), pickle.loads(pickle.dumps(model))):
        assert type(twin) is type(model)
        assert vars(twin).keys() == vars(model).keys()
        for key in {*vars(model), *(k for k in dir(model) if k[0] != "_" == k[-1])} - {"_lock"}:
            assert_array_equal(getattr(twin, key), getattr(model, key), err_msg=key, strict=True)
        assert_array_equal(twin.predict(X), model.predict(X))


@pytest.mark.parametrize("name", ["Ridge", "RecursiveLeastSquares", "PLSRegression"])
def test_a_loaded_model_learns_on_with_the_same_bits(name, rng, path):
    model, X, y = fitted(name, rng, n=100)
    model.save(path)
    assert_array_equal(fr.load(path).partial_fit(X, -y).coef_, model.partial_fit(X, -y).coef_)


def test_a_fit_with_no_components_survives(path):
    fr.PLSRegression().fit([[1.0], [2.0], [3.0]], [5, 5, 5]).save(path)
    assert fr.load(path).predict([[9.0]]) == 5


def test_a_splitter_is_not_saved_and_a_refit_says_so(rng, path):
    X, y = rng.standard_normal((20, 2)), rng.standard_normal(20)
    model = fr.RidgeCV(np.array([1.0, 2.0]), cv=KFold(4, shuffle=True, random_state=0)).fit(X, y)
    model.save(path)
    assert_array_equal(fr.load(path).predict(X), model.predict(X))
    with pytest.raises((TypeError, ValueError), match="not saved"):
        fr.load(path).fit(X, y)


@pytest.mark.parametrize("labels", [[("a", 1), 7], [1.5, np.nan]])
def test_labels_that_are_not_text_survive(rng, path, labels):
    X = pd.DataFrame(rng.standard_normal((9, 2)), columns=labels)
    fr.Ridge(np.float32(2)).fit(X, np.arange(9)).save(path)
    assert fr.load(path).predict(X).shape == (9,)
    with pytest.raises(ValueError, match="other columns"):
        fr.load(path).predict(X.rename(columns=str))


def test_extra_data_comes_back_and_indenting_is_harmless(rng, path):
    _saving.write(fitted("Ridge", rng)[0], path, {"note": ["[" * 99, None]})
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True))
    assert _saving.read(path)[1] == {"note": ["[" * 99, None]}


def test_a_failed_save_keeps_the_old_file(rng, path, monkeypatch):
    path.write_text("old")
    with pytest.raises(ValueError, match="not fitted"):
        fr.Ridge().save(path)
    with pytest.raises(ValueError, match="not one of fastreg's own"):
        type("Ridge", (fr.Ridge,), {})().fit([[1], [2]], [1, 2]).save(path)
    monkeypatch.setattr(_saving, "MOST_BYTES", 100)
    with pytest.raises(ValueError, match="too large"):
        fitted("Ridge", rng)[0].save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: b"", "bad JSON"),
        (lambda text: text[:200], "bad JSON"),
        (lambda text: pickle.dumps(fr.Ridge()), "bad JSON"),
        (lambda text: b'"' + b'\\"' * 100_000, "bad JSON"),
        (lambda text: b"[1, 2]", "not a fastreg model"),
        (lambda text: text.replace(b"0.3", b"0.4"), "checksum"),
        (lambda text: text.replace(b'format":1', b'format":2'), "newer"),
        (lambda text: b"[" * 1_000_000, "nested"),
        (lambda text: b'{"a":' * 1_000, "nested"),
    ],
)
def test_a_spoilt_file_gets_a_clear_error(rng, path, spoil, message):
    fitted("Ridge", rng)[0].save(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=f"cannot load .*model.json.*{message}"):
        fr.load(path)


def test_an_oversized_file_is_refused(path):
    with path.open("wb") as file:
        file.truncate(_saving.MOST_BYTES + 1)
    with pytest.raises(ValueError, match="too large"):
        fr.load(path)


def is_numbers(value):
    return isinstance(value, list) and isinstance(value[0], float)


def wrong_values(value):
    yield from ("text", {"a": 1}, 10**400, [[1.0], []])
    if isinstance(value, list):
        yield from (value[:-1], value + value[:1], [value], 1.0)
        if isinstance(value[0], list):
            yield [row[:-1] for row in value]


@every_model
def test_every_size_and_type_in_a_file_is_checked(name, rng, path):
    fitted(name, rng, targets=(2,))[0].save(path)
    good = json.loads(path.read_text())
    places = [("fit", key) for key in good["fit"]] + [(None, k) for k in ("model", "settings")]
    for section, key in places:
        for wrong in wrong_values((good[section] if section else good)[key]):
            if (name, key) == ("PLSRegressionCV", "cv_errors") and is_numbers(wrong):
                continue  # Nothing else has its length.
            document = copy.deepcopy(good)
            (document[section] if section else document)[key] = wrong
            rewrite(path, document)
            with pytest.raises(ValueError, match="damaged"):
                fr.load(path)
    rewrite(path, {**good, "columns": ["a", "b"]})
    with pytest.raises(ValueError, match="3 names"):
        fr.load(path)


def test_a_stream_cannot_claim_more_features_than_it_holds(rng, path):
    fitted("RecursiveLeastSquares", rng)[0].save(path)
    document = json.loads(path.read_text())
    document["fit"]["head"][0][0] = 4000.0
    rewrite(path, document)
    with pytest.raises(ValueError, match="damaged"):
        fr.load(path)


@every_model
def test_format_1_samples_still_open(name):
    """Each sample was fitted to these rows, on which y = 1 + 2a − b exactly. Never rewrite them."""
    X = pd.DataFrame({"a": np.arange(12.0), "b": np.arange(12.0) ** 2 % 7})
    y = 1 + 2 * X.a - X.b
    model = fr.load(SAMPLES / f"{name}.json")
    assert type(model).__name__ == name
    assert_allclose(model.predict(X), y, atol=1e-6)
    if hasattr(model, "coef_path_"):
        assert_allclose(model.coef_path_[-1], [2, -1])
        assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-9)
    if hasattr(model, "partial_fit"):
        model.partial_fit(X, y + 2 * X.b)
        assert_allclose([model.intercept_, *model.coef_], [1, 2, 0], atol=1e-6)
