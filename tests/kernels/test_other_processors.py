"""The kernel tests again in a process of their own: with other vector widths, and bounds checks."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ON_X86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")
LEAST_SQUARES = ["tests/kernels/test_gram.py", "tests/fastreg/test_least_squares.py"]
OTHER_METHODS = [f"tests/kernels/test_{name}.py" for name in ("rls", "pls_driver", "lad")]
MANY_FITS = [
    f"tests/fastreg/test_many_{name}.py" for name in ("rolling", "window_routes", "groups")
]


def run(environment, *arguments):
    command, environment = [sys.executable, *arguments], os.environ | environment
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@ON_X86
@pytest.mark.parametrize(
    ("lanes", "cpu", "features"), [(4, "haswell", "+avx2,+fma"), (2, "x86-64", "+fma")]
)
def test_narrower_vectors(lanes, cpu, features):
    environment = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    width = run(environment, "-c", "from fastreg_kernels.simd import LANES; print(LANES)")
    assert int(width) == lanes
    run(environment, "-m", "pytest", "-q", *LEAST_SQUARES, *OTHER_METHODS)


def test_no_index_is_out_of_bounds():
    run(
        {"NUMBA_BOUNDSCHECK": "1"}, "-m", "pytest", "-q", *LEAST_SQUARES, *OTHER_METHODS, *MANY_FITS
    )
