"""Matplotlib figures. Each function draws on `ax`, or on a new figure, and returns the `Axes`."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError("fastreg.plot needs Matplotlib; install it, or fastreg's `plot` extra")

from fastreg.plot._data import correlation, features
from fastreg.plot._errors import errors, predicted, qq, residuals
from fastreg.plot._models import coefficients, cv_curve, loadings, ridge_path, vip

__all__ = [
    "coefficients",
    "correlation",
    "cv_curve",
    "errors",
    "features",
    "loadings",
    "predicted",
    "qq",
    "residuals",
    "ridge_path",
    "vip",
]
