import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def reference_data():
    """The folder of published data sets, which are not ours to distribute."""
    folder = os.environ.get("FASTREG_REFERENCE_DATA")
    if not folder:
        pytest.skip("FASTREG_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="module", autouse=True)
def _own_variables():
    """Dask's cluster sets OMP_NUM_THREADS=1 in this process, which would unthread later tests."""
    with mock.patch.dict(os.environ):
        yield
