"""The kernel tests again in a process of their own: with other vector widths, and bounds checks."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ON_X86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")
GRAM = "tests/kernels/test_gram.py"


def run(environment, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@ON_X86
@pytest.mark.parametrize(
    ("lanes", "cpu", "features"), [(4, "haswell", "+avx2,+fma"), (2, "x86-64", "+fma")]
)
def test_narrower_vectors(lanes, cpu, features):
    environment = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    assert (
        int(run(environment, "-c", "from fastreg_kernels.simd import LANES; print(LANES)")) == lanes
    )
    run(environment, "-m", "pytest", "-q", GRAM, "tests/fastreg/test_least_squares.py")


def test_no_index_is_out_of_bounds():
    run(
        {"NUMBA_BOUNDSCHECK": "1"},
        "-m",
        "pytest",
        "-q",
        GRAM,
        "tests/fastreg/test_least_squares.py",
    )
