"""The results of many fits."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._frames import check_same_order
from fastreg._inputs import Array, Table, as_numbers, check_features, matrix_of
from fastreg._many.frames import Layout, build_frame, column_names, named
from fastreg._many.groups import Groups, match_rows
from fastreg._many.labels import Labels, check_paired, read_labels
from fastreg._many.members import NONE
from fastreg._model import check_same_columns
from fastreg._settings import check_count
from fastreg_kernels.many.members import R2, RMSE, STD_ERR, Results
from fastreg_kernels.many.predicting import list_earlier, predict_by_slots, predict_stack
from fastreg_kernels.predict import predict
from fastreg_kernels.scratch import Floats, Integers
from fastreg_kernels.status import Status


class Fits:
    """Many fits. Each array has an axis of members, and then one of targets if y had that.

    Attributes
    ----------
    coef : ndarray, (members, features)
    intercept : ndarray, (members,)
    n_rows : ndarray of int, (members,)
        The kept rows of positive weight.
    status : ndarray of int, (members,)
        Values of `fastreg.Status`.
    r2, rmse : ndarray, (members,)
        With ``stats=True``.
    std_err : ndarray, (members, 1 + features)
        With ``stats=True``, for least squares. The intercept's is first.
    """

    _stacked = True

    def __init__(self, results: Results, layout: Layout) -> None:
        self._results, self._layout = results, layout

    @property
    def _axes(self) -> tuple[Any, Any]:
        if not self._layout.has_targets:
            return slice(None), 0
        return slice(None) if self._stacked else 0, slice(None)

    @cached_property
    def coef(self) -> Floats:
        return self._results.coef[(*self._axes, slice(1, None))]

    @cached_property
    def intercept(self) -> Floats:
        return self._results.coef[(*self._axes, 0)]

    @cached_property
    def n_rows(self) -> Integers:
        return self._results.n_rows[self._axes]

    @cached_property
    def status(self) -> Array:
        return self._results.status[self._axes]

    def _figures(self, name: str, which: Any, needs: int) -> Floats:
        if self._results.stats.shape[2] <= needs:
            also = " and LinearRegression" if needs == STD_ERR else ""
            raise AttributeError(f"{name} needs stats=True{also}")
        return self._results.stats[(*self._axes, which)]

    @property
    def r2(self) -> Floats:
        return self._figures("r2", R2, R2)

    @property
    def rmse(self) -> Floats:
        return self._figures("rmse", RMSE, RMSE)

    @property
    def std_err(self) -> Floats:
        return self._figures("std_err", slice(STD_ERR, None), STD_ERR)

    def __len__(self) -> int:
        return len(self.status) if self.status.ndim else 1

    def __repr__(self) -> str:
        status = self._results.status
        counts = [(np.count_nonzero(status == kind), kind.name) for kind in Status]
        shown = ", ".join(f"{count:,} {name}" for count, name in counts if count) or "none"
        return f"<{type(self).__name__} of {self._layout.model_text()}: {shown}>"

    def _check_columns(self, count: int, names: Any) -> None:
        check_same_columns(
            type(self).__name__, self.coef.shape[-1], self._layout.names, count, names
        )

    def _check_features(self, X: Any) -> Table:
        table, names = check_features(X)
        self._check_columns(table.shape[1], names)
        return table

    def _predict(self, X: Table, slots: Integers) -> Floats:
        """Predict each row by the fit in its slot, or NaN if that is negative."""
        return predict_by_slots(matrix_of(X), self._results.coef, slots)[:, self._axes[1]]

    def _residuals(self, X: Any, y: Any, prediction: Floats) -> Floats:
        check_same_order(X=X, y=y)
        targets = np.asarray(as_numbers(y, "y")[0])
        if targets.shape != prediction.shape:
            raise ValueError(f"y must have shape {prediction.shape}, not {targets.shape}")
        known, names = self._layout.target_names, column_names(y)
        if known and names and names != known:
            raise ValueError(f"y has the columns {names}, but the fits had {known}")
        with np.errstate(all="ignore"):
            return targets - prediction


class BatchFits(Fits):
    """The result of `fit_batch`; see `Fits`. With a 2-D X, the targets are the members."""

    def __init__(self, results: Results, layout: Layout, stacked: bool) -> None:
        self._results, self._layout, self._stacked = results, layout, stacked

    def predict(self, X: Any) -> Floats:
        """Predict each row by its own fit. X is laid out as in the fit, with any number of rows."""
        if not self._stacked:
            table, coef = self._check_features(X), self._results.coef[0]
            out = np.empty((table.shape[0], len(coef)))
            predict(table, coef[:, 1:], coef[:, 0], out)
            return out[:, self._axes[1]]
        stack = np.asarray(as_numbers(X, "X")[0])
        if stack.ndim != 3 or len(stack) != len(self):
            raise ValueError(f"X must be ({len(self)}, rows, features), not {stack.shape}")
        self._check_columns(stack.shape[2], None)
        return predict_stack(stack, self._results.coef)

    def residuals(self, X: Any, y: Any) -> Floats:
        """Return y minus `predict(X)`."""
        return self._residuals(X, y, self.predict(X))

    def to_frame(self) -> Any:
        """Return a data frame with a row for each fit."""
        index = self._layout.row_index if self._stacked else None
        return build_frame(self._results, self._layout, [], index)


class GroupFits(Fits):
    """The result of `fit_groups`; see `Fits`."""

    def __init__(self, results: Results, layout: Layout, keys: Callable[[], list[Labels]]) -> None:
        super().__init__(results, layout)
        self._get_keys = keys

    @cached_property
    def _keys(self) -> list[Labels]:
        return self._get_keys()

    @property
    def keys(self) -> Array:
        """The groups' labels, sorted; tuples, if there were several columns of them."""
        arrays = [key.to_numpy() for key in self._keys]
        if len(arrays) == 1:
            return arrays[0]
        plain = [array if array.dtype.kind in "mM" else array.tolist() for array in arrays]
        return np.fromiter(zip(*plain, strict=True), object, len(self))

    def predict(self, X: Any, groups: Any) -> Floats:
        """Predict each row by its group's fit. An unseen group gives NaN."""
        table = self._check_features(X)
        n = table.shape[0]
        labels = read_labels(groups, "groups", n)
        check_paired(labels, X=X)
        if n == 0:
            return self._predict(table, np.empty(0, np.int64))
        return self._predict(table, match_rows(self._keys, labels))

    def residuals(self, X: Any, y: Any, groups: Any) -> Floats:
        """Return y minus `predict(X, groups)`."""
        return self._residuals(X, y, self.predict(X, groups))

    def to_frame(self) -> Any:
        """Return a data frame with a row for each group and target, and the keys first."""
        return build_frame(self._results, self._layout, named(self._keys, "group"), None)


class RollingFits(Fits):
    """The result of `fit_rolling`; see `Fits`. Its members are the rows, in their own order."""

    def __init__(
        self,
        results: Results,
        layout: Layout,
        groups: Groups,
        stops: Integers | None,
        keys: list[Labels],
    ) -> None:
        super().__init__(results, layout)
        self._groups, self._stops, self._keys = groups, stops, keys

    def _earlier(self, lag: int) -> Integers:
        """Return, for each row, a row that has the fit from `lag` fits before its own, or −1."""
        (_, bounds, order), slots = self._groups, np.full(len(self), -1)
        order, stops = (NONE if listed is None else listed for listed in (order, self._stops))
        list_earlier(bounds, order, stops, lag, slots)
        return slots

    def predict(self, X: Any, lag: int) -> Floats:
        """Predict each row of the fitted series.

        Parameters
        ----------
        X : array-like or table, (rows, features)
            One row for each row of the fit, in the same order.
        lag : int
            1 takes the last earlier fit in the row's group, which has seen neither the row nor
            another at its time. 0 takes the row's own fit, which has seen it.
        """
        table, lag = self._check_features(X), check_count("lag", lag, 0)
        if table.shape[0] != len(self):
            raise ValueError(f"X has {table.shape[0]} rows, but the fits had {len(self)}")
        if (index := self._layout.row_index) is not None:
            check_same_order(training_X=index.to_series(), X=X)
        return self._predict(table, self._earlier(min(lag, len(self))))

    def residuals(self, X: Any, y: Any, lag: int) -> Floats:
        """Return y minus `predict(X, lag)`."""
        return self._residuals(X, y, self.predict(X, lag))

    def to_frame(self) -> Any:
        """Return a data frame with a row for each row and target, and any labels and times."""
        return build_frame(self._results, self._layout, self._keys, self._layout.row_index)
