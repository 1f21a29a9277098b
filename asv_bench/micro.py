"""The microsecond calls under pytest-benchmark: ``pytest asv_bench/micro.py``."""

import pytest

from asv_bench.latency import CALLS


@pytest.mark.parametrize(
    "name", ["update array", "predict_one array", "predict ols", "fit ols 100x8"]
)
def test_microsecond_call(benchmark, name):
    call = CALLS[name]()
    call()
    benchmark(call)
