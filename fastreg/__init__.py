"""Fast, accurate linear regression: least squares, ridge, RLS, PLS and LAD."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastreg._compare.run import compare as compare
    from fastreg._lad import LADRegression as LADRegression
    from fastreg._least_squares import LinearRegression as LinearRegression
    from fastreg._least_squares import Ridge as Ridge
    from fastreg._many.functions import fit_batch as fit_batch
    from fastreg._many.functions import fit_groups as fit_groups
    from fastreg._many.functions import fit_rolling as fit_rolling
    from fastreg._pls import PLSRegression as PLSRegression
    from fastreg._pls_cv import PLSRegressionCV as PLSRegressionCV
    from fastreg._ridge_cv import RidgeCV as RidgeCV
    from fastreg._rls import RecursiveLeastSquares as RecursiveLeastSquares
    from fastreg._saving import load as load
    from fastreg._warmup import warmup as warmup
    from fastreg_kernels.status import Status as Status
    from fastreg_kernels.threads import set_num_threads as set_num_threads

__version__ = "0.1.0"

# Names load on first use, so that `import fastreg` and `fastreg --help` do not wait for Numba.
_HOMES = {
    "LADRegression": "fastreg._lad",
    "LinearRegression": "fastreg._least_squares",
    "RecursiveLeastSquares": "fastreg._rls",
    "PLSRegression": "fastreg._pls",
    "PLSRegressionCV": "fastreg._pls_cv",
    "Ridge": "fastreg._least_squares",
    "RidgeCV": "fastreg._ridge_cv",
    "Status": "fastreg_kernels.status",
    "load": "fastreg._saving",
    "fit_batch": "fastreg._many.functions",
    "fit_groups": "fastreg._many.functions",
    "fit_rolling": "fastreg._many.functions",
    "compare": "fastreg._compare.run",
    "set_num_threads": "fastreg_kernels.threads",
    "warmup": "fastreg._warmup",
}
_SUBMODULES = ("dask", "embed", "metrics", "plot", "scenarios")

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"fastreg.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastreg' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_SUBMODULES, "__version__"])
