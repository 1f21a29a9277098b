"""The design matrix in orthonormal coordinates, from which every standard error follows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, lru_cache

import numpy as np
import scipy.linalg

from fastreg._inputs import Array, Table, rows_of
from fastreg._least_squares import LinearRegression
from fastreg._summary.sample import Sample
from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE
from fastreg_kernels.inference import covariance_root_entry, invert_factor_entry
from fastreg_kernels.measuring import measure
from fastreg_kernels.moments import FACTOR, FORM, HEAD, OFFSET, SQUARES, floor, moments_shape
from fastreg_kernels.qr import factor_rows
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.sandwich import Bread, white_meat
from fastreg_kernels.scratch import NO_SCRATCH, Floats, padded
from fastreg_kernels.threads import one_blas_thread
from fastreg_kernels.triangular import factor_shape

# Cholesky loses about the digits of the summed variance inflation. Beyond this, use QR.
_MOST_INFLATION = 1e4
# How many of its rounding errors a point may lie from the span of the rows, and count as within.
_SPAN_MARGIN = 4.0
# The unit of a column of zeros, so small that any other value lies outside the span.
_TINY = 1e-150
_BLOCK_VALUES = 1 << 15
# OpenBLAS keeps to one thread up to so many values of a matrix, and terms of a product of two.
_UNTHREADED_VALUES, _UNTHREADED_TERMS = 1 << 13, 1 << 18


@lru_cache(maxsize=64)
def _factor_shapes(d: int) -> tuple[tuple[int, int], tuple[int, int]]:
    return factor_shape(d, 0), (d, padded(d))


class Design:
    """Z = √w [1 X] · root has orthonormal columns, so (XᵀWX)⁻¹ = root · rootᵀ.

    `root` is (1 + d, 1 + rank). Without an intercept, its first row and column are zero.
    """

    def __init__(
        self, sample: Sample, intercept: bool, fit: LinearRegression | None = None
    ) -> None:
        """`fit` is least squares on the sample, if that is at hand."""
        if fit is None:
            fit = LinearRegression(fit_intercept=intercept)
            fit.fit(sample.X, sample.y[0], sample.weights)
        d = sample.X.shape[1]
        self.sample, self.intercept, self.rank = sample, intercept, fit.rank_
        self.df_resid = sample.n - self.rank - intercept
        self._moments = self._factor() if fit._moments is None else fit._moments
        if self.rank < d:
            inverse = self._invert_basis()
        else:
            self._R, inverse = map(np.empty, _factor_shapes(d))
            inflation = invert_factor_entry()(self._moments, self._R, inverse)
            if inflation > _MOST_INFLATION and self._moments[FORM] != FACTOR:
                self._moments = self._factor(self._moments)
                invert_factor_entry()(self._moments, self._R, inverse)
        self._inverse = inverse
        self.root = np.empty((1 + d, 1 + self.rank))
        covariance_root_entry()(self._moments, inverse, intercept, self.root)

    def _factor(self, products: Floats | None = None) -> Floats:
        """Return the moments with their factor from QR; wide data has only their head.

        `products` are the sample's moments, if they are at hand.
        """
        rows = rows_of(self.sample.X, self.sample.y[0], self.sample.weights)
        if products is None:
            moments = np.empty(moments_shape(rows.X.n, rows.X.d, 1))
            measure(rows, self.intercept, 0.0, moments, NO_SCRATCH)
        else:
            moments = products[:, : rows.X.d + 1].copy()
        if len(moments) > HEAD:
            factor_rows(rows, moments, NO_SCRATCH)
        return moments

    def _invert_basis(self) -> Floats:
        """Return the inverse factor of a basis of columns, with zero rows for the others."""
        sample, rank, d = self.sample, self.rank, self.sample.X.shape[1]
        if len(self._moments) > HEAD and self._moments[FORM] != FACTOR:
            self._moments = self._factor(self._moments)
        if len(self._moments) > HEAD:
            self._R = np.triu(self._moments[HEAD:, :d])
        else:
            roots = sample.roots[:, None] * np.sqrt(self._moments[WEIGHT_SCALE])
            self._R = self._centre(sample.X[sample.kept]) * self._moments[SCALE, :d] * roots
        units = np.array([floor(self._moments, j) or _TINY for j in range(d)])
        with self.steady_blas():
            R, order = scipy.linalg.qr(self._R / units, mode="r", pivoting=True)
            basic, others = order[:rank], order[rank:]
            inverse = np.zeros((d, padded(rank)))
            inverse[basic, :rank] = scipy.linalg.solve_triangular(R[:rank, :rank], np.eye(rank))
            self._shares = inverse[basic, :rank] @ R[:rank, rank:]
        self._basic, self._others = basic, others
        self._per_unit = self._moments[SCALE, :d] * np.sqrt(self._moments[WEIGHT_SCALE]) / units
        return inverse / units[:, None]

    def _centre(self, X: Table) -> Floats:
        head = self._moments[:HEAD, : X.shape[1]]
        centred = np.asarray(X) - head[ORIGIN] / head[SCALE]
        centred -= head[OFFSET] / head[SCALE]
        return centred

    def coordinates(self, X: Table) -> Floats:
        """Return [1 X] · root, without the cancellation of large means."""
        with self.steady_blas(X.shape[0]):
            Z = self._centre(X) @ self.root[1:]
        Z[:, 0] = self.root[0, 0]
        return Z

    def steady_blas(self, rows: int | None = None) -> AbstractContextManager[None]:
        """Hold BLAS to one thread, unless `rows`, or the sample's, are too few for it to use more.

        Its threads change the last digits, and a fork during their work hangs.
        """
        width = 1 + self.sample.X.shape[1]
        values = max(self.sample.n if rows is None else rows, width) * width
        small = values <= _UNTHREADED_VALUES and values * width <= _UNTHREADED_TERMS
        return nullcontext() if small else one_blas_thread()

    def blocks(self, least: int = 1) -> Iterator[tuple[slice, Floats]]:
        """Yield Z for the rows of positive weight, `least` or more at a time, with their places."""
        sample = self.sample
        step = max(least, BLOCK, _BLOCK_VALUES // len(self.root))
        with self.steady_blas():
            for start in range(0, sample.n, step):
                part = slice(start, start + step)
                Z = self.coordinates(
                    sample.X[part if isinstance(sample.kept, slice) else sample.kept[part]]
                )
                if sample.weights is not None:
                    Z *= sample.roots[part, None]
                yield part, Z

    def fill_meat(self, units: Floats, power: int, meat: Floats) -> None:
        """Fill the meat of White's covariance, for errors in those units; see `sandwich`."""
        sample = self.sample
        bread = Bread(self._moments, self._inverse, self.intercept, units, power)
        white_meat(rows_of(sample.X, sample.residuals.T, sample.weights), bread, meat, NO_SCRATCH)

    def identifies(self, X: Table) -> Array:
        """Tell for each row of X whether the data determines its prediction."""
        if self.rank == X.shape[1]:
            return np.ones(X.shape[0], bool)
        points = self._centre(X) * self._per_unit
        with self.steady_blas(len(points)):
            gaps = np.abs(points[:, self._others] - points[:, self._basic] @ self._shares)
        return gaps.max(axis=1) <= _SPAN_MARGIN * np.hypot.reduce(self.coordinates(X), axis=1)

    @cached_property
    def unidentified(self) -> list[int]:
        """The places in [1 X] of the coefficients that the data does not determine."""
        d = len(self.root) - 1
        if self.rank == d:
            return []
        shares = np.abs(self._shares).max(axis=1, initial=0.0) * self._per_unit[self._basic]
        errors = np.hypot.reduce(self.root[1 + self._basic], axis=1)
        slopes = np.r_[self._others, self._basic[shares > _SPAN_MARGIN * errors]]
        places = sorted((1 + slopes).tolist())
        return places if self.identifies(np.zeros((1, d)))[0] else [0, *places]

    @cached_property
    def factor(self) -> Floats:
        """A matrix with the cross-products of the centred √w X."""
        d, moments = len(self.root) - 1, self._moments
        return self._R[:d, :d] / moments[SCALE, :d] / np.sqrt(moments[WEIGHT_SCALE])

    def effective_df(self, alpha: float) -> float:
        """Return Σ s² / (s² + α) over the singular values of the centred √w X.

        An SVD would lose the small ones beside a column in far larger units. Pivoting leaves the
        units in R's rows, and QR does not depend on those of its columns.
        """
        with self.steady_blas():
            R = scipy.linalg.qr(self.factor, mode="r", pivoting=True)[0][: self.rank]
            Q = np.linalg.qr(np.r_[alpha**0.5 * np.eye(self.rank), R.T]).Q
        return float(np.square(Q[self.rank :]).sum())

    @cached_property
    def column_norms(self) -> Floats:
        """The norms of the centred columns of √w X."""
        head = self._moments[:HEAD, : len(self.root) - 1]
        return np.sqrt(head[SQUARES]) / head[SCALE] / np.sqrt(self._moments[WEIGHT_SCALE])
