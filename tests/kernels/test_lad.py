import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg_kernels.lad import driver, exchange, levels, pace
from fastreg_kernels.lad.folding import WIDEST, Band, fold_and_verify
from fastreg_kernels.lad.problem import (
    EXCHANGES,
    NO_LIMIT,
    NO_ROW,
    ROUNDS,
    VERTEX,
    Problem,
    Progress,
)
from fastreg_kernels.lad.reweighting import irls_round
from fastreg_kernels.lad.selection import weighted_quantile
from fastreg_kernels.lad.sift import reduce_rows
from fastreg_kernels.lad.survey import DUAL, KEY, RESIDUAL, carve_survey, survey_space, take_survey
from fastreg_kernels.matrix import Rows, absent, matrix, rows_between, take_rows
from fastreg_kernels.scratch import NO_SCRATCH, new_scratch
from fastreg_kernels.status import Status
from tests.naive.irls import least_loss, pinball

MEDIAN = Problem(0.5, True, NO_LIMIT)


def problem(rng, n, d):
    X = rng.standard_normal((n, d))
    y = X.sum(axis=1) + rng.standard_t(2, n)
    return X, y, Rows(matrix(X), matrix(y), absent(n))


def fit(rows, record=None, run=driver.fit, scratch=NO_SCRATCH):
    coef = np.empty((1, 1 + rows.X.d))
    record = np.full((1, VERTEX + 1 + rows.X.d), NO_ROW) if record is None else record
    return run(rows, MEDIAN, coef, record, scratch), coef[0], record


def surveyed(rows, plane):
    n, d = rows.X.n, rows.X.d
    frame = np.tile([[0.0], [1.0], [0.0], [1.0], [1.0]], d + 2)
    survey, rest = carve_survey(n, new_scratch(survey_space(n, d)))
    take_survey(rows, frame, plane, 0.0, survey, rest)
    survey[DUAL] = 0
    return frame, survey


@pytest.mark.parametrize("guess", [0.0, 1e-250, 1.0, 1e250, np.nan])
def test_a_weighted_quantile_is_that_of_sorting_at_any_scale(rng, guess):
    keys = rng.choice([0, 1e-200, 1e-16, 1, 1e100, np.inf], 400, p=[0.1, 0.2, 0.2, 0.2, 0.2, 0.1])
    keys *= rng.integers(1, 50, 400)
    mass = np.where(keys < np.inf, rng.integers(1, 9, 400), 0.0)
    order = np.argsort(keys)
    running = np.cumsum(mass[order])
    for need in np.arange(1, running[-1] + 20, 7):
        expected = keys[order][np.searchsorted(running, min(need, running[-1]))]
        assert weighted_quantile(keys, mass, need, 0.0, guess) == expected
        earliest = keys[order][np.searchsorted(running, min(need - 30, running[-1]))]
        assert earliest <= weighted_quantile(keys, mass, need, 30.0, guess) <= expected


def test_each_round_of_irls_lowers_the_loss(rng):
    X, y, rows = problem(rng, 2000, 4)
    plane = np.zeros(5)
    frame, survey = surveyed(rows, plane)
    losses = [pinball(y)]
    for epsilon in 1.0, 0.3, 0.1, 0.03:
        irls_round(rows, frame, MEDIAN, epsilon, False, survey, plane, NO_SCRATCH)
        assert_allclose(survey[RESIDUAL], y - plane[0] - X @ plane[1:], atol=1e-12)
        losses.append(pinball(survey[RESIDUAL]))
    assert np.all(np.diff(losses) < 0)
    assert losses[-1] == pytest.approx(least_loss(X, y), rel=1e-4)


@pytest.mark.parametrize("error", [0.0, 0.1, 0.2, 50.0])
def test_folding_around_a_wrong_plane_finds_the_optimum_or_gives_up(rng, error):
    X, y, rows = problem(rng, 3000, 2)
    progress = Progress(np.array([0, 1 + error, 1]), np.full(3, NO_ROW), np.zeros(2, np.int64))
    frame, survey = surveyed(rows, progress.plane)
    fold = fold_and_verify(reduce_rows, exchange.solve_by_exchange)
    band = Band(3000, 0, 0.01, WIDEST, 0.0, survey[KEY])
    status = fold(rows, frame, MEDIAN, band, progress, NO_SCRATCH)
    assert status == (Status.OK if error < 1 else Status.TOO_FEW_ROWS)
    if status == Status.OK:
        r = y - progress.plane[0] - X @ progress.plane[1:]
        assert pinball(r) == pytest.approx(least_loss(X, y), rel=1e-12)


@pytest.mark.parametrize(("n", "d"), [(300, 4), (4000, 20), (60_000, 3)])
def test_the_record_names_the_rows_on_the_plane_of_a_reordered_window(rng, n, d):
    X, y, rows = problem(rng, n + 50, d)
    order = rng.permutation(n + 50)
    _, coef, record = fit(rows_between(take_rows(rows, order), 50, n + 50))
    on_plane = order[50:][record[0, VERTEX:]]
    assert len(set(on_plane)) == 1 + d
    assert_allclose(coef[0] + X[on_plane] @ coef[1:], y[on_plane], atol=1e-12)
    assert record[0, ROUNDS] > (d == 20)


@pytest.mark.parametrize(("n", "d"), [(300, 100), (900, 100), (3000, 40)])
def test_a_few_rounds_leave_few_exchanges(rng, n, d):
    _, _, rows = problem(rng, n, d)
    record = fit(rows)[2]
    assert record[0, ROUNDS] <= 7
    assert record[0, EXCHANGES] < 2 * d


def test_a_plane_of_ties_is_found_in_a_few_rounds(rng):
    X, slopes = np.round(rng.standard_normal((5000, 20))), rng.integers(-3, 4, 20)
    y = X @ slopes + np.round(rng.standard_t(2, 5000))
    _, coef, record = fit(Rows(matrix(X), matrix(y), absent(5000)))
    assert_allclose(coef, [0, *slopes], atol=1e-13)
    assert record[0, ROUNDS] <= 12


def test_ties_at_zero_are_found_from_another_plane(rng):
    X, y = rng.standard_normal((20_000, 30)), 1.0 * (rng.random(20_000) < 0.485)
    _, coef, record = fit(Rows(matrix(X), matrix(y), absent(20_000)))
    assert_allclose(coef, 0, atol=1e-15)
    assert record[0, ROUNDS] <= 30


def test_rows_that_no_plane_moves_do_not_hold_up_the_rounds(rng):
    groups = rng.integers(0, 11, 4000)
    X = np.eye(11)[groups][:, 1:].copy()
    y = X @ rng.integers(1, 4, 10) + rng.integers(-1, 2, 4000) * (groups > 0)
    coef, record = np.empty((1, 11)), np.full((1, VERTEX + 11), NO_ROW)
    rows = Rows(matrix(X), matrix(y), absent(4000))
    driver.fit(rows, MEDIAN._replace(intercept=False), coef, record, NO_SCRATCH)
    assert_allclose(coef[0, 1:], [np.median(y[groups == k]) for k in range(1, 11)], atol=1e-13)
    assert record[0, ROUNDS] <= 30


def test_irls_needs_no_column(rng):
    y = rng.standard_normal(40_001)
    rows = Rows(absent(len(y)), matrix(y), absent(len(y)))
    progress = Progress(np.zeros(1), np.full(1, NO_ROW), np.zeros(2, np.int64))
    frame = surveyed(rows, progress.plane)[0]
    assert levels.solve_by_irls(rows, frame, MEDIAN, progress, NO_SCRATCH) == Status.OK
    assert progress.plane[0] == np.median(y)


def test_a_warm_start_saves_exchanges_and_changes_no_answer(rng):
    _, _, rows = problem(rng, 400, 4)
    record, warm, cold = np.array([[0, 0, 5, 5, 10**9, -7, 251]]), 0, 0
    for start in range(150):
        window = rows_between(rows, start, start + 251)
        record[0, VERTEX:] -= 1
        _, expected, fresh = fit(window)
        assert_allclose(fit(window, record)[1], expected, rtol=1e-12)
        warm, cold = warm + record[0, EXCHANGES], cold + fresh[0, EXCHANGES]
    assert 4 * warm < cold


def test_a_long_fit_returns_to_python_where_ctrl_c_is_heard(rng, monkeypatch):
    _, _, rows = problem(rng, 300, 8)
    expected, advance, calls = fit(rows)[1], exchange.advance, []
    monkeypatch.setattr(pace, "BRIEF_WORK", 0)
    monkeypatch.setattr(exchange, "_ENTRIES_A_CALL", 1)
    monkeypatch.setattr(exchange, "advance", lambda *args: calls.append(1) or advance(*args))
    _, coef, record = fit(rows)
    assert len(calls) == record[0, EXCHANGES]
    assert_allclose(coef, expected, rtol=1e-12)


def test_the_compiled_driver_agrees_and_its_scratch_serves_fewer_rows(rng):
    compiled = numba.njit(lambda *args: driver.fit(*args))
    X, y, rows = problem(rng, 40_000, 6)
    assert levels.suits_sample(40_000, 6)
    deficient = Rows(matrix(X[:, [0, 1, 2, 3, 4, 4]]), matrix(np.round(y)), rows.w)
    for n in 1, 3, 7, 64, 500, 14_000, 40_000:
        for whole in rows, deficient:
            part = rows_between(whole, 0, n)
            status, expected, _ = fit(part)
            for most in n, 40_000:
                scratch = new_scratch(driver.fit_space(most, 6, 1))
                scratch.fill(np.nan)
                got = fit(part, run=compiled, scratch=scratch)
                assert got[0] == status
                assert_allclose(got[1], expected, atol=1e-12)
