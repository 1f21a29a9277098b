import os
from pathlib import Path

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
