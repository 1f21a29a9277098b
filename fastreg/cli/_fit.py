"""`fastreg fit` for one model, on rows in memory or on a stream of them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

import numpy as np
import polars as pl

from fastreg.cli._dataset import Dataset, Rows
from fastreg.cli._models import model_for, needs_tuning, tuned
from fastreg.cli._options import Method, Outputs, Reading, Roles, Settings
from fastreg.cli._predict import save_model
from fastreg.cli._result import Fit, Scores, write_fit
from fastreg.cli._sources import open_table
from fastreg.cli._table import ROW
from fastreg.cli._terminal import counted, notice, progress

# A stream is cross-validated on a sample of about this many values.
_SAMPLE_CELLS = 4_000_000
# Past these sizes, diagnostics take longer than reading and fitting together.
_DIAGNOSED_CELLS, _DIAGNOSED_COLUMNS = 5_000_000, 2_000


def run_fit(
    reading: Reading, roles: Roles, settings: Settings, memory: float, outputs: Outputs
) -> None:
    # An exact LAD fit and a sort by time both need every row at once.
    if settings.method == Method.lad or roles.time is not None:
        memory = np.inf
    with progress("fitting") as report, open_table(reading, [roles.target]) as table:
        # Importing Numba and SciPy takes half a second, which reading the rows can hide.
        with ThreadPoolExecutor(1) as importer:
            importer.submit(import_module, "fastreg._summary.methods")
            data = Dataset(table, reading, roles, memory, report)
        if data.whole:
            fit = _fit_whole(data, settings)
            _diagnose(fit, outputs.diagnostics)
        else:
            fit = _fit_stream(data, settings)
    if settings.components and fit.model.n_components_ < settings.components:
        notice(f"the data supports only {counted(fit.model.n_components_, 'component')}")
    if outputs.model:
        save_model(fit.model, outputs.model, data.design, reading, data.cells.decimal_comma)
    write_fit(fit, data, outputs)


def _in_order(data: Dataset, settings: Settings) -> bool:
    """Tell whether the rows are a series, whose last rows are the ones to hold out."""
    return settings.method == Method.rls or data.parts.time is not None


def _test_count(n: int, share: float) -> int:
    count = max(round(share * n), 1)
    if count >= n:
        raise ValueError(f"--test-size {share:g} of {counted(n, 'row')} leaves none to fit")
    return count


def _fit_whole(data: Dataset, settings: Settings) -> Fit:
    from fastreg._summary.methods import summarise

    (frame,) = data.chunks()
    train, test, numbers = data.rows(frame), None, frame[ROW]
    data.report_losses()
    if settings.test_size:
        n = len(train.y)
        rng = np.random.default_rng(settings.seed)
        place = np.arange(n) if _in_order(data, settings) else rng.permutation(n)
        held_out = pl.Series(place >= n - _test_count(n, settings.test_size))
        train, test = train.filter(~held_out), train.filter(held_out)
        numbers = numbers.filter(~held_out)
    chosen = tuned(settings, train) if needs_tuning(settings) else settings
    model = model_for(chosen).fit(*train)
    summary = summarise(model, *train, str(settings.cov_type), None, sure=True)
    fit = Fit(model, chosen, needs_tuning(settings), summary.n_rows, summary, row_numbers=numbers)
    if test:
        fit.test.add(model, test)
    return fit


def _diagnose(fit: Fit, wanted: bool | None) -> None:
    n, d = fit.n_rows, len(fit.model.coef_)
    if wanted is None and (n * d > _DIAGNOSED_CELLS or d > _DIAGNOSED_COLUMNS):
        notice("diagnostics take a while on a table of this size; --diagnostics computes them")
    elif wanted is not False:
        fit.diagnostics = fit.summary.diagnostics


def _fit_stream(data: Dataset, settings: Settings) -> Fit:
    parts = _Parts(data, settings)
    chosen = tuned(settings, _sample(data, parts)) if needs_tuning(settings) else settings
    model, count = model_for(chosen), 0
    for train, _ in parts:
        if len(train.y):
            model.partial_fit(*train)
            count += len(train.weighty().y)
    data.report_losses()
    if not count:
        raise ValueError("no row of positive weight is left to fit")
    # As in a summary, R² is uncentred for plain least squares without an intercept.
    plain = not chosen.alpha and chosen.forgetting in (None, 1.0)
    scores = Scores(centred=chosen.intercept or not plain)
    fit = Fit(model, chosen, needs_tuning(settings), count, train=scores)
    absent = "standard errors or diagnostics"
    if data.table.rereadable:
        for train, test in parts:
            fit.train.add(model, train)
            fit.test.add(model, test)
    else:
        absent = f"metrics (MSE, RMSE, MAE, R²), {absent}: it cannot be read again for residuals"
    notice(f"the table is larger than --memory and was streamed, so there are no {absent}")
    return fit


class _Parts:
    """The training and test rows of each chunk; every pass splits them alike."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self._data, self._share, self._seed = data, settings.test_size or 0.0, settings.seed
        self._first_test_row: int | None = None
        if self._share and not data.table.rereadable:
            raise ValueError(
                "--test-size needs to read the rows twice, and this input is larger than "
                "--memory. Give a file, or raise --memory"
            )
        if self._share and _in_order(data, settings):
            n = sum(frame.height for frame in data.chunks())
            self._first_test_row = n - _test_count(n, self._share)

    def __iter__(self) -> Iterator[tuple[Rows, Rows]]:
        rng, start = np.random.default_rng(self._seed), 0
        for frame in self._data.chunks():
            if not self._share:
                yield self._data.rows(frame), self._data.rows(frame.clear())
                continue
            if self._first_test_row is None:
                held_out = pl.Series(rng.random(frame.height) < self._share)
            else:
                held_out = pl.Series(start + np.arange(frame.height) >= self._first_test_row)
            start += frame.height
            rows = self._data.rows(frame)
            yield rows.filter(~held_out), rows.filter(held_out)


def _sample(data: Dataset, parts: _Parts) -> Rows:
    """Return training rows drawn evenly from a file, or the first rows of a pipe."""
    if not data.table.rereadable:
        rows = data.first_rows()
        notice(f"cross-validated on the first {counted(len(rows.y), 'row')}")
        return rows
    rng, share = np.random.default_rng(0), 1.0
    kept: list[Rows] = []
    for train, _ in parts:
        kept.append(train.filter(pl.Series(rng.random(len(train.y)) < share)))
        if sum(len(rows.y) for rows in kept) * train.X.width > 2 * _SAMPLE_CELLS:
            share /= 2
            kept = [rows.filter(pl.Series(rng.random(len(rows.y)) < 0.5)) for rows in kept]
    columns: list[Any] = list(zip(*kept, strict=True))
    rows = Rows._make(None if part[0] is None else pl.concat(part) for part in columns)
    if share < 1:
        notice(f"cross-validated on a random sample of {counted(len(rows.y), 'row')}")
    return rows
