"""What format 1 holds of each model. A change to these arrays' meaning needs a new format."""

import copy
import inspect
import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

import fastreg
from fastreg._saving.fields import Fields, damaged, plain
from fastreg_kernels.gram import SCALE, WEIGHT_SCALE
from fastreg_kernels.moments import COUNT, FACTOR, FORM, HEAD, PRODUCTS, SQUARES, WEIGHT
from fastreg_kernels.rls import packing
from fastreg_kernels.rls import state as stream
from fastreg_kernels.scratch import Floats

# It stands for folds that were an object, so that a refit fails until `cv` is set again.
_UNSAVED_FOLDS = "the folds were not saved: set cv again"

Attributes = dict[str, Any]


class Shape(NamedTuple):
    d: int
    t: int


def _moments(fit: Fields, name: str, height: int, shape: Shape) -> Floats:
    moments = fit.floats(name, height, shape.d + shape.t)
    if not (
        moments[FORM] in (PRODUCTS, FACTOR)
        and 1 <= moments[COUNT] <= 2**53
        and min(moments[WEIGHT], moments[WEIGHT_SCALE], moments[SCALE].min()) > 0.0
        and moments[SQUARES].min() >= 0.0
    ):
        raise damaged(f"{name} holds values that no rows can give")
    return moments


def _optional_moments(fit: Fields, shape: Shape) -> Floats | None:
    return None if fit.any("moments") is None else _moments(fit, "moments", HEAD + shape.d, shape)


def _least_squares(fit: Fields, shape: Shape) -> Attributes:
    return {
        "rank_": fit.count("rank", 0, shape.d),
        "_centred": fit.flag("centred"),
        "_moments": _optional_moments(fit, shape),
    }


def _lad(fit: Fields, shape: Shape) -> Attributes:
    rows, weight = fit.floats("totals", 2, finite=False).tolist()
    if not 1 <= rows < math.inf:
        raise damaged("totals must start with a number of rows")
    return {"n_iter_": fit.count("n_iter"), "_totals": (int(rows), weight)}


def _pls(fit: Fields, shape: Shape) -> Attributes:
    (d, t), count = shape, fit.count("n_components", 0, shape.d)
    return {
        "n_components_": count,
        "_asked": fit.count("asked", count),
        "_scaled": fit.flag("scaled"),
        "_variation": fit.number("variation", finite=False),
        "_units": fit.floats("units", d + t),
        "_components": fit.floats("components", count, 3 * d + t + 1),
        "_head": _moments(fit, "head", HEAD, shape),
        "_moments": _optional_moments(fit, shape),
    }


def _ridge_cv(fit: Fields, shape: Shape) -> Attributes:
    alphas = fit.floats("alphas", None)
    errors = fit.floats("cv_errors", len(alphas), finite=False)
    return {"alpha_": fit.number("alpha"), "alphas_": alphas, "cv_errors_": errors}


def _pls_cv(fit: Fields, shape: Shape) -> Attributes:
    return {**_pls(fit, shape), "cv_errors_": fit.floats("cv_errors", None, finite=False)}


_LEAST_SQUARES = _least_squares, ("rank_", "_centred", "_moments")
_PLS_KEPT = ("n_components_", "_asked", "_scaled", "_variation", "_units", "_components", "_head")

# For each model: what checks and restores its attributes, and which they are. A file names each
# without its underscores. A stream is apart, since its state gives all else.
_MODELS: dict[str, tuple[Callable[[Fields, Shape], Attributes], tuple[str, ...]]] = {
    "LinearRegression": _LEAST_SQUARES,
    "Ridge": _LEAST_SQUARES,
    "RidgeCV": (_ridge_cv, ("alpha_", "alphas_", "cv_errors_")),
    "LADRegression": (_lad, ("n_iter_", "_totals")),
    "PLSRegression": (_pls, (*_PLS_KEPT, "_moments")),
    "PLSRegressionCV": (_pls_cv, (*_PLS_KEPT, "_moments", "cv_errors_")),
}
_STREAM = "RecursiveLeastSquares"
_NAMES = (*_MODELS, _STREAM)


def _stream_states(fit: Fields, shape: Shape) -> list[Floats]:
    d, t = shape
    if d > stream.MOST_FEATURES:
        raise damaged(f"a stream takes at most {stream.MOST_FEATURES} features")
    heads, vectors = (
        fit.floats("head", t, len(stream.SCALARS)),
        fit.floats("vectors", t, stream.VECTORS, d),
    )
    pairs = d * (d - 1) // 2
    uppers = fit.floats("upper", t * pairs).reshape(t, pairs)
    targets = list(map(packing.Parts, heads, vectors, uppers, strict=True))
    if not all(map(packing.is_sound, targets)):
        raise damaged("the stream holds values that no rows can give")
    return list(map(packing.pack, targets))


def _saved_setting(name: str, value: Any) -> Any:
    if name == "cv" and not (value is None or isinstance(value, Integral)):
        return _UNSAVED_FOLDS
    return plain(np.asarray(value) if hasattr(value, "__array__") else value)


def _saved_targets(model: Any) -> Any:
    """Return the targets' names, which only guard their order, if JSON can hold them."""
    try:
        return plain(model._targets)
    except ValueError:
        return None


def describe(model: Any) -> dict[str, Any]:
    """Return a fitted model as JSON data."""
    name = type(model).__name__
    if name not in _NAMES or type(model) is not getattr(fastreg, name):
        raise ValueError(f"{name} is not one of fastreg's own models")
    model = copy.copy(model)  # A stream may be learning on another thread.
    fit = {"coef": model.coef_, "intercept": model.intercept_}
    if name == _STREAM:
        heads, vectors, uppers = zip(*map(packing.unpack, np.atleast_2d(model.state_)), strict=True)
        fit |= {"head": heads, "vectors": vectors, "upper": np.concatenate(uppers)}
    else:
        fit |= {kept.strip("_"): getattr(model, kept) for kept in _MODELS[name][1]}
    return {
        "model": name,
        "settings": {key: _saved_setting(key, value) for key, value in model.get_params().items()},
        "columns": plain(model._names),
        "targets": _saved_targets(model),
        "fit": {key: plain(value) for key, value in fit.items()},
    }


def _label(value: Any) -> Any:
    if isinstance(value, dict):
        raise damaged("a column's name cannot be an object")
    return tuple(map(_label, value)) if isinstance(value, list) else value


def _labels(names: Any, member: str, count: int) -> list[Any] | None:
    if names is not None and (not isinstance(names, list) or len(names) != count):
        raise damaged(f"{member} must list {count} names")
    return None if names is None else list(map(_label, names))


def _unfitted(whole: Fields) -> Any:
    name, settings = whole.any("model"), Fields(whole.any("settings"), "settings").members
    if name not in _NAMES:
        raise damaged(f"model must be one of {', '.join(_NAMES)}")
    kind = getattr(fastreg, name)
    if set(settings) != set(known := inspect.signature(kind).parameters):
        raise damaged(f"the settings of {name} must be {', '.join(known)}")
    return kind(**{key: math.inf if value == "inf" else value for key, value in settings.items()})


def rebuild(document: dict[str, Any]) -> Any:
    """Return the model that `describe` gave, with every shape checked against the others."""
    whole = Fields(document, "the file")
    model, fit, names = _unfitted(whole), Fields(whole.any("fit"), "fit"), whole.any("columns")
    one_target = not isinstance(fit.any("intercept"), list)
    intercept = fit.floats("intercept") if one_target else fit.floats("intercept", None)
    slopes = fit.floats("coef", *intercept.shape, None)
    shape = Shape(slopes.shape[-1], intercept.size)
    names = _labels(names, "columns", shape.d)
    model._targets = _labels(document.get("targets"), "targets", shape.t)
    if whole.any("model") == _STREAM:
        model._adopt(_stream_states(fit, shape), one_target)
        model._names = names
    else:
        vars(model).update(_MODELS[whole.any("model")][0](fit, shape))
        model._keep(np.c_[intercept.ravel(), np.atleast_2d(slopes)], one_target, names)
    return model
