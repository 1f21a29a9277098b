import pytest

from asv_bench.regress import confirmed


def comparisons(*results):
    results = iter(results)
    return lambda rows: {row: ratio for row, ratio in next(results).items() if row in rows}


def test_a_slowdown_that_repeats_is_named():
    again = comparisons({"a": 1.28, "b": 1.0}, {"a": 1.3}, {"a": 1.35})
    assert confirmed({"a": 1.3, "b": 1.2, "c": 1.0}, again) == {"a": 1.3}


@pytest.mark.parametrize("repeats", [0, 1, 2])
def test_one_normal_comparison_clears_a_suspect(repeats):
    again = comparisons(*[{"a": 1.4}] * repeats, {"a": 1.02})
    assert confirmed({"a": 1.5}, again) == {}


def test_a_speedup_is_not_measured_again():
    assert confirmed({"a": 0.5}, comparisons()) == {}
